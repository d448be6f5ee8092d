import jax
import numpy as np
import pytest
from reference import assert_close

import mtjax
from mtjax import Iterative, Ridge, fit_mtensor

X = np.random.default_rng(0).uniform(size=(350, 8))
Y = np.c_[np.sin(X.sum(axis=1)), 1e6 * X[:, 0] * X[:, 1]]


@pytest.mark.parametrize("intercept", [True, False])
def test_it_is_ridge(intercept, tol):
    options = {"weights": np.arange(300) % 3, "intercept": intercept}
    ours, direct = (
        fit_mtensor(X[:300], Y[:300], solver=solver, **options)
        for solver in (Iterative(1e-3, rank=40), Ridge(1e-3))
    )
    sizes = Y.std(axis=0)
    assert_close(ours.model.predict(X) / sizes, direct.model.predict(X) / sizes, 10 * tol)
    assert_close(ours.rmse / sizes, direct.rmse / sizes, 10 * tol)


def test_its_gradient_is_that_of_ridge():
    def gradient(solver):
        def loss(x, alpha):
            return (
                fit_mtensor(x, Y[:60, 0], solver=solver(alpha)).model.predict(X[60:70]) ** 2
            ).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(X[:60], 1e-3)

    for ours, direct in zip(
        gradient(lambda a: Iterative(a, rank=10)), gradient(Ridge), strict=True
    ):
        assert_close(ours, direct, 1e-6)


def test_stopping_short_is_reported():
    with pytest.warns(mtjax.FitWarning, match="max_steps"):
        fit = fit_mtensor(X, Y, solver=Iterative(rank=2, max_steps=2))
    assert fit.status == mtjax.Status.out_of_steps


def test_it_holds_no_gram_matrix():
    fit = jax.jit(lambda x: fit_mtensor(x, x[:, 0], solver=Iterative(rank=200)).model.z)
    memory = fit.lower(jax.ShapeDtypeStruct((30_000, 8), float)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 30_000**2 * 8 / 20
