"""Sparse recovery: Rosenbrock's function with shuffled columns, and terms that nothing hints at."""

from unittest import mock

import _recipe as recipe
import numpy as np
from _harness import compare, row, start, table, timed

import mtjax
from mtjax.mtensor._sparse.dictionary import Dictionary


def fit(x, y):
    return mtjax.fit_mtensor(x, y, solver=mtjax.Sparse()).model


def recovery(inputs, multiple, seed, noise=0.0):
    """The centred error; the noise is a share of the standard deviation of y."""
    (x, y), (new, truth) = (
        recipe.sample(multiple * inputs, inputs, seed),
        recipe.sample(2000, inputs, 99),
    )
    rng = np.random.default_rng(seed)
    order = rng.permutation(inputs)
    model = fit(x[:, order], y + noise * y.std() * rng.normal(size=len(y)))
    return np.linalg.norm(model.predict(new[:, order]) - truth) / np.linalg.norm(
        truth - truth.mean()
    )


def finds_product(order, inputs, samples, seed):
    x, new = (mtjax.problems.latin_hypercube(samples, inputs, (-1, 1), seed=s) for s in (seed, 99))
    factors = np.random.default_rng(seed).choice(inputs, order, replace=False)
    prediction = fit(x, x[:, factors].prod(axis=1)).predict(new)
    return recipe.relative_error(prediction, new[:, factors].prod(axis=1)) < 1e-8


if __name__ == "__main__":
    start(__doc__)
    table("N", "draws of 5 under 1e-8: 10N points", "15N", "20N", "worst at 20N", "with 1% noise")
    for inputs in (20, 100, 300):
        errors = [
            [recovery(inputs, k, seed) for seed in range(5)] if inputs < 300 or k > 10 else None
            for k in (10, 15, 20)
        ]
        counts = ["not run" if each is None else int(np.less(each, 1e-8).sum()) for each in errors]
        row(inputs, *counts, f"{max(errors[2]):.0e}", f"{recovery(inputs, 20, 0, 0.01):.2%}")

    table("N = 300, m = 6000", "mtjax", "NumPy, dense", "ratio", "mtjax's first call")
    x, y = recipe.sample(6000, 300)
    ours, peer = timed(lambda: fit(x, y), 1), timed(lambda: recipe.fit_by_cholesky(x, y), 1)
    compare("fit", ours, peer)
    one = (
        timed(lambda: ours.result(x[0]), 50),
        timed(lambda: recipe.predict(peer.result, x[:1]), 50),
    )
    compare("one prediction", *one)

    table("a lone product of", "inputs", "points", "found in 5 draws: by leverage", "uniformly")
    for case in ((3, 100, 1000), (4, 100, 1000), (5, 50, 1000)):
        found = sum(finds_product(*case, seed) for seed in range(5))
        with mock.patch.object(Dictionary, "leverage", lambda self, _: np.ones(len(self.usable))):
            row(*case, found, sum(finds_product(*case, seed) for seed in range(5)))
