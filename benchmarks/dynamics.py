"""Dynamics: the paper's Lorenz experiment, Lorenz-96, Kuramoto, noisy states, and streams."""

import time
import warnings
from pathlib import Path

import _recipe
import diffrax
import jax
import matplotlib.pyplot as plt
import numpy as np
import pysindy
from _harness import row, seconds, start, table, timed
from scipy.integrate import solve_ivp
from sklearn.linear_model import OrthogonalMatchingPursuit

import mtjax
from mtjax.problems import kuramoto, lorenz, lorenz96

STEP, STEPS = 1e-3, 20_000


def error(estimate, truth):
    return np.linalg.norm(np.asarray(estimate) - truth) / np.linalg.norm(truth)


def euler(field, x):
    states = [x]
    for _ in range(STEPS):
        states.append(states[-1] + STEP * field(states[-1]))
    return np.moveaxis(states, 0, -2)


def orbit(field, x0, ts):
    settings = {"method": "DOP853", "t_eval": ts, "rtol": 1e-11, "atol": 1e-11}
    return solve_ivp(lambda _, x: field(x), (0, ts[-1]), x0, **settings).y.T


def paper_lorenz():
    truth, ts = euler(lorenz, np.array([0, 1, 1.05])), STEP * np.arange(STEPS + 1)
    x, dx = truth[:500], lorenz(truth[:500])
    z = np.linalg.lstsq((1 + x[:, None] * x).prod(axis=-1), dx)[0]

    def recipe(state):
        return (1 + x * state).prod(axis=1) @ z

    def drift(states, truth):
        return np.linalg.norm(states - truth, axis=-1) / np.linalg.norm(truth, axis=-1)

    solvers = {
        "default": None,
        "least squares": mtjax.LeastSquares(),
        "ridge 1e-12": mtjax.Ridge(1e-12),
        "truncation to 7": mtjax.Truncated(7),
        "ALI": mtjax.ALI(),
    }
    basis = mtjax.Monomial(1)
    models = {name: mtjax.fit_dynamics(x, dx, basis, one).model for name, one in solvers.items()}
    runs = {k: mtjax.simulate(m, truth[0], ts, diffrax.Euler()) for k, m in models.items()}
    runs["the authors' recipe"] = euler(recipe, truth[0])
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), sharey=True, layout="constrained")
    table("Lorenz, 20,000 steps", "greatest relative error")
    for name, states in runs.items():
        row(name, f"{drift(states, truth).max():.0e}")
        left.semilogy(ts[1:], drift(states, truth)[1:], label=name, lw=0.8)

    starts = np.random.default_rng(0).uniform([-15, -20, 5], [15, 20, 40], size=(50, 3))
    ours = timed(lambda: mtjax.simulate(models["default"], starts, ts, diffrax.Euler()))
    began = time.perf_counter()
    for one in starts:
        euler(recipe, one)
    loop = time.perf_counter() - began
    errors = drift(ours.result, euler(lorenz, starts))[:, 1:]
    table("50 random starts", "mtjax", "NumPy loop", "ratio", "first call", "median, worst error")
    worst = f"{np.median(errors.max(axis=1)):.0e}, {errors.max():.0e}"
    times = seconds(ours.warm), seconds(loop), f"{loop / ours.warm:.0f}x", seconds(ours.first)
    row("20,000 steps each", *times, worst)
    right.fill_between(ts[1:], errors.min(axis=0), errors.max(axis=0), alpha=0.3)
    right.semilogy(ts[1:], np.median(errors, axis=0))
    left.set(
        xlabel="time", ylabel="relative error", title="From the training start", ylim=(1e-17, 9)
    )
    right.set(xlabel="time", title="50 random starts, default solver: range and median")
    left.legend(fontsize=7, loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs" / "lorenz.png", dpi=90)


def sindy(optimizer, x, t, **data):
    smoothed = pysindy.SmoothedFiniteDifference()
    return pysindy.SINDy(optimizer, pysindy.PolynomialLibrary(2), smoothed).fit(x, t, **data)


def high_dimension():
    rng = np.random.default_rng(0)
    x = orbit(lorenz96, 8 + rng.normal(size=100), 5 + 0.1 * np.arange(1000))
    away = rng.uniform(-20, 20, size=(500, 100))
    table("Lorenz-96, 100 states, 1000 samples", "time", "field error", "terms (400 are true)")
    for degree in (2, 3):
        basis = mtjax.Legendre(degree)
        ours = timed(lambda b=basis: mtjax.fit_dynamics(x, lorenz96(x), b, mtjax.Sparse()), 2)
        model = ours.result.model
        terms = np.count_nonzero(list(model.expand().values()))
        name = f"`Sparse()`, degree {degree} (first call {seconds(ours.first)})"
        row(name, seconds(ours.warm), f"{error(model.predict(away), lorenz96(away)):.0e}", terms)
    pursuit = OrthogonalMatchingPursuit(tol=1e-12, fit_intercept=False)
    peers = {
        "STLSQ, its default": pysindy.STLSQ(),
        "STLSQ, threshold 0.02": pysindy.STLSQ(threshold=0.02, alpha=1e-6),
        "SR3": pysindy.SR3(unbias=True),
        "FROLS": pysindy.FROLS(max_iter=6, alpha=0),
        "wrapping scikit-learn's matching pursuit": pysindy.WrappedOptimizer(
            pursuit, normalize_columns=True
        ),
    }
    for name, optimizer in peers.items():
        began = time.perf_counter()
        model = sindy(optimizer, x, 0.1, x_dot=lorenz96(x))
        took, terms = time.perf_counter() - began, (abs(model.coefficients()) > 1e-9).sum()
        # The wrapper's own `predict` forgets that the columns were normalised.
        features = np.asarray(model.feature_library.transform(away))
        miss = error(features @ model.coefficients().T, lorenz96(away))
        row(f"PySINDy, {name}", seconds(took), f"{miss:.0e}", terms)


def oscillators():
    errors = "field error", "trajectory error: a seen start", "unseen starts"
    table("Kuramoto oscillators", "starts x samples", "fit", *errors)
    for count, runs, length in ((3, 5, 40), (10, 20, 25), (100, 1500, 1)):
        rng, ts = np.random.default_rng(0), np.linspace(0, 10, 101)
        frequencies = rng.normal(size=count)

        def field(x, frequencies=frequencies):
            return kuramoto(x, frequencies, 2.0)

        starts = rng.uniform(-np.pi, np.pi, size=(runs + 5, count))
        x = np.stack([orbit(field, one, ts[::2])[:length] for one in starts[:runs]])
        began = time.perf_counter()
        model = mtjax.fit_dynamics(x, field(x), mtjax.Fourier(1, period=2 * np.pi)).model
        took, tried = time.perf_counter() - began, starts[[0, -5, -4, -3, -2, -1]]
        states = mtjax.simulate(model, tried, ts)
        truth = np.stack([orbit(field, one, ts) for one in tried])
        new = rng.uniform(-np.pi, np.pi, size=(500, count))
        pairs = (model.predict(new), field(new)), (states[0], truth[0]), (states[1:], truth[1:])
        row(count, f"{runs} x {length}", seconds(took), *(f"{error(*pair):.0e}" for pair in pairs))


def noisy_states():
    table("Lorenz, 1% noise: step, samples", "mtjax", "PySINDy", "draws of 5 that mtjax wins")
    for step, samples in ((0.002, 5000), (0.01, 2000), (0.01, 500), (0.03, 1000)):
        x, errors = orbit(lorenz, [-8, 7, 27], step * np.arange(samples)), []
        new = orbit(lorenz, [5, 5, 25], 0.01 * np.arange(2000))
        for seed in range(5):
            noisy = x + 0.01 * x.std(axis=0) * np.random.default_rng(seed).normal(size=x.shape)
            models = mtjax.fit_dynamics(noisy, ts=step).model, sindy(pysindy.STLSQ(), noisy, step)
            errors.append([error(model.predict(new), lorenz(new)) for model in models])
        wins = sum(ours <= peer for ours, peer in errors)
        row(f"{step}, {samples}", *(f"{e:.2%}" for e in np.mean(errors, axis=0)), wins)


def streams():
    table("stream", "rows kept", "batch ALI", "one at a time", "in batches", "time a sample")
    path = orbit(lorenz, [-8, 7, 27], 0.01 * np.arange(6000))
    wave = np.sin(path[:, 0] / 5) * path[:, 2]
    x, y = _recipe.sample(6000, 20)
    order = np.r_[np.argsort(x[:4000, 0]), 4000:6000]
    cases = {
        "Rosenbrock, N = 20": (x, y, (-5, 10), 200),
        "the same, sorted by an input": (x[order], y[order], (-5, 10), 200),
        "Rosenbrock, N = 5": (*_recipe.sample(6000, 5), (-5, 10), 100),
        "along a Lorenz orbit": (path, wave, (path.min(axis=0), path.max(axis=0)), 40),
    }
    feed = jax.jit(lambda *a: jax.lax.scan(lambda fit, one: (fit.update(*one), None), *a)[0])
    for name, (x, y, domain, rows) in cases.items():
        settings = mtjax.Legendre(4, domain=domain), mtjax.ALI(max_rows=rows)
        first, rest = mtjax.fit_stream(x[:10], y[:10], *settings), (x[10:4000], y[10:4000])
        single = timed(lambda first=first, rest=rest: feed(first, rest), repeats=1)
        fits = mtjax.fit_mtensor(x[:4000], y[:4000], *settings), single.result, first.update(*rest)
        errors = (f"{error(fit.model.predict(x[4000:]), y[4000:]):.3g}" for fit in fits)
        row(name, rows, *errors, seconds(single.warm / 3990))


if __name__ == "__main__":
    start(__doc__)
    warnings.simplefilter("ignore", UserWarning)
    for part in (paper_lorenz, high_dimension, oscillators, noisy_states, streams):
        part()
