"""M-tensor regression: speed and memory beside the authors' recipe in NumPy."""

import _recipe as recipe
import jax
import numpy as np
from _harness import compare, peak_memory, row, seconds, start, table, timed

import mtjax

INTERPOLANT = mtjax.LeastSquares()


def dense(inputs, samples):
    (x, y), (new, _) = recipe.sample(samples, inputs), recipe.sample(2000, inputs, seed=1)
    size = f"N = {inputs}, m = {samples}"
    fit = timed(lambda: mtjax.fit_mtensor(x, y, solver=INTERPOLANT))
    peer = timed(lambda: recipe.fit_by_cholesky(x, y))
    model, rows = fit.result.model, peer.result[0]
    compare(
        f"Gram, {size}",
        timed(lambda: mtjax.kernels.gram(model.rows, excess=True)),
        timed(lambda: recipe.gram(rows, rows)),
    )
    compare(f"`LeastSquares()`, {size}", fit, peer)
    compare(
        f"`predict` on 2000 points, {size}",
        timed(lambda: model.predict(new)),
        timed(lambda: recipe.predict(peer.result, new)),
    )


def choosing(inputs, samples, noise):
    x, y = recipe.sample(samples, inputs)
    y = y + noise * y.std() * np.random.default_rng(0).normal(size=samples)
    default = timed(lambda: mtjax.fit_mtensor(x, y), repeats=21)
    plain = timed(lambda: mtjax.fit_mtensor(x, y, solver=INTERPOLANT), repeats=21)
    name = f"N = {inputs}, m = {samples}, noise {noise:.0%}"
    times = seconds(default.warm), seconds(plain.warm)
    row(name, *times, f"{default.warm / plain.warm:.1f}", seconds(default.first))


def ali(inputs, samples, threshold):
    x, y = recipe.sample(samples, inputs)
    peer = timed(lambda: recipe.fit_ali(x, y, threshold))
    solver = mtjax.ALI(max_rows=len(peer.result[1]))
    ours = timed(lambda: mtjax.fit_mtensor(x, y, solver=solver))
    compare(f"ALI keeping {solver.max_rows} rows, N = {inputs}, m = {samples}", ours, peer)


def gradient(inputs, samples):
    (x, y), (new, truth) = recipe.sample(samples, inputs), recipe.sample(100, inputs, seed=1)

    def loss(x, y, scale, alpha):
        fit = mtjax.fit_mtensor(x, y, mtjax.Legendre(4, scale=scale), mtjax.Ridge(alpha))
        return ((fit.model.predict(new) - truth) ** 2).sum()

    fit = timed(lambda: mtjax.fit_mtensor(x, y, solver=INTERPOLANT))
    slope = jax.jit(jax.grad(loss, (0, 1, 2, 3)))
    ours = timed(lambda: slope(x, y, fit.result.model.basis.scale, 1e-6))
    size = f"N = {inputs}, m = {samples}"
    row(size, seconds(ours.warm), f"{ours.warm / fit.warm:.1f}", seconds(ours.first))


def large_fit():
    x, y = recipe.sample(12_000, 300)
    return lambda: mtjax.fit_mtensor(x, y, solver=INTERPOLANT)


if __name__ == "__main__":
    start(__doc__)
    table("measure", "mtjax", "NumPy", "ratio", "mtjax's first call")
    for size in ((100, 2000), (101, 1999), (89, 2311), (20, 400), (300, 3000)):
        dense(*size)
    for size in ((100, 4000, 6e-11), (101, 4001, 6e-11)):
        ali(*size)
    table("the cost of choosing", "default", "`LeastSquares()`", "ratio", "default's first call")
    for case in ((100, 2000, 0), (101, 1999, 0), (100, 2000, 0.5), (20, 400, 0), (300, 3000, 0)):
        choosing(*case)
    table("gradient through the fit", "time", "in fits", "first call")
    for size in ((100, 2000), (101, 1999)):
        gradient(*size)
    grams = peak_memory(large_fit) / (8 * 12_000**2)
    print(f"\nPeak memory of a fit at N = 300, m = 12,000: {grams:.2f} Gram matrices")
