"""How time and memory grow when one size is made ten times larger.

Memory is the rise of a new process's peak in a warm call, so under some 20 MB it is noise.
"""

import warnings

import _planted
import _recipe
import jax
import numpy as np
from _harness import peak_memory, row, seconds, start, table, timed

import mtjax
from mtjax import imaging, problems


def mtensor(solver):
    def prepare(m=1000, N=30, outputs=3):
        x, y = _recipe.sample(m, N)
        y = np.outer(y, np.arange(1, outputs + 1))
        return lambda: mtjax.fit_mtensor(x, y, solver=solver).mse

    return prepare


def prediction(m=1000, N=30, points=2000):
    model, new = mtjax.fit_mtensor(*_recipe.sample(m, N)).model, _recipe.sample(points, N, 1)[0]
    return lambda: model.predict(new)


def stream(m=2000, N=10, rows=50):
    x, y = _recipe.sample(m, N)
    fit = mtjax.fit_stream(
        x[:10], y[:10], mtjax.Legendre(4, domain=(-5, 10)), mtjax.ALI(max_rows=rows)
    )
    return lambda: fit.update(x, y)


def surrogate(m=300, N=6):
    x = problems.latin_hypercube(m, N)
    return lambda: mtjax.fit_surrogate(x, np.exp(x[:, 0] * x[:, 1]) + abs(x[:, 2] - 0.4))


def dynamics(m=1000, N=10):
    x = np.random.default_rng(0).normal(size=(m, N))
    return lambda: mtjax.fit_dynamics(x, problems.lorenz96(x))


def sweeps(family, **options):
    """Twenty from one start, so that the difficulty of a draw does not count."""

    def prepare(n=400, covariates=8, responses=12, rank=2):
        x, y = _planted.planted(family, n, (covariates, 20), (responses, 20), 6)
        return lambda: _planted.fit(family, x, y, rank, starts=1, max_steps=20, tol=0, **options)

    return prepare


def pet(slices=8, rank=8, bins=1500):
    projector = imaging.Projector(64, 256, 64).subset(bins / 64 / 256)
    counts = imaging.simulate_scan(jax.random.key(0), projector, imaging.phantom(64, slices, 4))
    return lambda: imaging.reconstruct(projector, counts, rank, iterations=20)


# For each size: its larger value, and the most that the documented cost lets the time grow.
_SIZES = {"n": (4000, 10), "responses": (120, 10)}
_IRLS = _SIZES | {"covariates": (80, 100), "rank": (20, 100)}
_LINEAR = _SIZES | {"covariates": (80, 10), "rank": (20, 10)}
CASES = {
    "`LeastSquares`": (
        mtensor(mtjax.LeastSquares()),
        {"m": (10_000, 1000), "N": (300, 10), "outputs": (30, 10)},
    ),
    "`ALI(max_rows=200)`": (mtensor(mtjax.ALI(max_rows=200)), {"m": (10_000, 10), "N": (300, 10)}),
    "`Iterative(rank=200)`": (
        mtensor(mtjax.Iterative(rank=200)),
        {"m": (10_000, 100), "N": (300, 10)},
    ),
    "`predict`": (prediction, {"m": (10_000, 10), "N": (300, 10), "points": (20_000, 10)}),
    "a stream": (stream, {"m": (20_000, 10), "N": (100, 10), "rows": (500, 100)}),
    "`fit_surrogate`": (surrogate, {"m": (3000, 1000), "N": (60, 100)}),
    "`fit_dynamics`": (dynamics, {"m": (10_000, 10), "N": (100, 1000)}),
    "Gaussian CP": (sweeps("gaussian"), _IRLS),
    "Gaussian Tucker": (sweeps("gaussian", format="tucker"), _SIZES),
    "logit CP": (sweeps("binomial"), _IRLS),
    "logit train": (sweeps("binomial", format="train"), _SIZES),
    "logit CP, `Gradient`": (sweeps("binomial", solver=mtjax.Gradient()), _LINEAR),
    "PToTR": (sweeps("ptotr"), _LINEAR),
    "`reconstruct`": (pet, {"slices": (80, 10), "rank": (80, 10), "bins": (15_000, 10)}),
}


def warm(name, sizes):
    warnings.simplefilter("ignore", mtjax.FitWarning)
    call = CASES[name][0](**sizes)
    jax.block_until_ready(call())
    return call


def measure(name, **sizes):
    return timed(CASES[name][0](**sizes), budget=0.5).warm, peak_memory(warm, name, sizes)


if __name__ == "__main__":
    start(__doc__)
    warnings.simplefilter("ignore", mtjax.FitWarning)
    table("call", "ten times the", "time", "grows by", "allowed", "memory, before and after")
    for name, (_, larger) in CASES.items():
        time, memory = measure(name)
        for size, (value, allowed) in larger.items():
            longer, more = measure(name, **{size: value})
            megabytes = f"{memory / 1e6:.0f}, {more / 1e6:.0f} MB"
            row(name, size, seconds(longer), f"{longer / time:.1f}", allowed, megabytes)
