"""Every public call beside its nearest peer, on sizes that nothing was tuned to.

A cell is the warm time, then the first call. Peers run in float64.
"""

import warnings
from typing import NamedTuple

import _gtotr
import _planted
import _recipe
import jax
import numpy as np
import statsmodels.api as sm
from _harness import row, seconds, start, table, timed
from scipy import integrate, linalg, stats
from skimage.transform import iradon, radon
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import OrthogonalMatchingPursuit
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import PolynomialFeatures

import mtjax
from mtjax import imaging, problems
from mtjax.sklearn import GMLMRegressor, MTensorRegressor


class Call(NamedTuple):
    """`ours(x, y)` gives an array. `estimator` is the same through scikit-learn."""

    name: str
    data: tuple
    ours: object
    peer_name: str
    peer: object
    traced: bool = True
    estimator: object = None


def fits(samples, inputs):
    x, y = data = _recipe.sample(samples, inputs)
    size, new = f"{samples} x {inputs}", _recipe.sample(samples, inputs, 1)[0]

    def by(solver):
        return lambda x, y: mtjax.fit_mtensor(x, y, solver=solver).model.intercept

    def gram():
        return _recipe.gram(*[_recipe.cores(x)] * 2)

    def recipe():
        return _recipe.fit_by_cholesky(x, y)

    plain, estimator = mtjax.LeastSquares(), MTensorRegressor()
    yield Call(f"`fit_mtensor`, {size}", data, by(plain), "NumPy", recipe, True, estimator)
    yield Call(
        f"`Ridge('auto')`, {size}",
        data,
        by(mtjax.Ridge()),
        "eigh",
        lambda: linalg.eigh(gram()),
        False,
    )
    yield Call(
        f"`Truncated`, {size}",
        data,
        by(mtjax.Truncated(50)),
        "eigh",
        lambda: linalg.eigh(gram()),
        False,
    )
    yield Call(f"`ALI`, {size}", data, by(mtjax.ALI(max_rows=100)), "NumPy", recipe, False)
    model, theirs = mtjax.fit_mtensor(x, y).model, recipe()
    yield Call(
        f"`predict`, {size}",
        (new, y),
        lambda x, _: model.predict(x),
        "NumPy",
        lambda: _recipe.predict(theirs, new),
    )


def regressions(samples, left, right):
    size = f"{samples} x {left} -> {right}"
    for family, tolerance in (("gaussian", 1e-8), ("poisson", 1e-6), ("ptotr", 1e-6)):
        x, y = data = _planted.planted(family, samples, left, right, 2, seed=5)
        peer = _gtotr.model(x, y, family)
        yield Call(
            f"tensor fit, {family}, {size}",
            data,
            lambda x, y, family=family: _planted.fit(family, x, y, 2).deviance,
            "gtotr",
            lambda peer=peer, tolerance=tolerance: peer.fit(rank=2, tolerance=tolerance),
            family == "poisson",
            GMLMRegressor(2, family=family) if family == "poisson" else None,
        )
    model = mtjax.fit_totr(x, y, 2).model
    full, flat = np.reshape(model.coefficients.full(), (x[0].size, -1)), np.ravel(model.intercept)
    yield Call(
        f"`GMLM.predict`, {size}",
        data,
        lambda x, _: model.predict(x),
        "NumPy",
        lambda: x.reshape(samples, -1) @ full + flat,
    )


def others():
    for samples, inputs in ((150, 4), (50_000, 30)):
        x, y = _planted.planted("binomial", samples, (inputs,), (), 1)
        yield Call(
            f"logit with standard errors, {samples} x {inputs}",
            (x, y),
            lambda x, y: mtjax.fit_gmlm(
                x, y, 1, family="binomial", inference=True
            ).standard_errors(),
            "statsmodels",
            lambda x=x, y=y: sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit().bse,
            False,
        )
    x = np.random.default_rng(0).normal(size=(700, 23))
    y, expand = x[:, 0] * x[:, 5] ** 2 - x[:, 7], PolynomialFeatures(3).fit_transform
    pursuit = OrthogonalMatchingPursuit(tol=1e-12)
    yield Call(
        "`Sparse`, 700 x 23",
        (x, y),
        lambda x, y: mtjax.fit_mtensor(x, y, mtjax.Legendre(3), mtjax.Sparse()).rank,
        "matching pursuit",
        lambda: pursuit.fit(expand(x), y),
        False,
    )

    points = problems.latin_hypercube(350, 5)
    values = np.exp(-points.prod(axis=1)) + abs(points[:, 0] - 0.3)
    surrogate, process = (
        mtjax.fit_surrogate(points, values),
        GaussianProcessRegressor(
            kernels.ConstantKernel() * kernels.Matern([1.0] * 5, nu=2.5)
            + kernels.WhiteKernel(1e-3),
            normalize_y=True,
        ),
    )
    data, new = (points, values), problems.latin_hypercube(3000, 5, seed=1)
    yield Call(
        "`fit_surrogate`, 350 x 5",
        data,
        lambda x, y: mtjax.fit_surrogate(x, y).estimated_error,
        "Gaussian process",
        lambda: process.fit(*data),
        False,
    )
    yield Call(
        "`predict_std`, 3000 points",
        (new, values),
        lambda x, _: surrogate.predict_std(x),
        "Gaussian process",
        lambda: process.predict(new, return_std=True),
    )
    yield Call(
        "`log_marginal_likelihood`",
        data,
        lambda x, y: mtjax.log_marginal_likelihood(x, y, mtjax.Legendre(6), 1e-3),
        "Gaussian process",
        lambda: process.log_marginal_likelihood(process.kernel_.theta),
    )
    yield Call(
        "`sobol_indices`",
        data,
        lambda *_: mtjax.sobol_indices(surrogate).total,
        "SciPy, 7168 draws",
        lambda: stats.sobol_indices(
            func=lambda x: process.predict(x.T), n=1024, dists=[stats.uniform()] * 5
        ),
        False,
    )

    states = 10 * x[:, :3]
    field, ts = mtjax.fit_dynamics(states, problems.lorenz(states)).model, np.linspace(0, 7, 500)
    yield Call(
        "`simulate`, Lorenz",
        (np.ones(3), ts),
        lambda x, _: mtjax.simulate(field, x, ts),
        "SciPy",
        lambda: integrate.solve_ivp(
            lambda _, x: problems.lorenz(x), (0, 7), np.ones(3), "DOP853", ts, rtol=1e-9, atol=1e-9
        ),
    )

    image, angles = imaging.phantom(150, 1, 1)[..., 0, 0], np.arange(0, 180, 1.5)
    projector, sinogram = imaging.Projector(150, angles), radon(image, angles, circle=False)
    yield Call(
        "`Projector`, 150 x 150",
        (image, angles),
        lambda x, _: projector(x),
        "scikit-image",
        lambda: radon(image, angles, circle=False),
    )
    yield Call(
        "its adjoint",
        (sinogram, angles),
        lambda x, _: projector.adjoint(x),
        "scikit-image",
        lambda: iradon(sinogram, angles, 150, None, circle=False),
    )


def cell(call, repeats=5):
    timing = timed(call, repeats, budget=0.7)
    return timing.warm, f"{seconds(timing.warm)} ({timing.first:.1f} s)"


def measure(call):
    warm, eager = cell(lambda: call.ours(*call.data))
    narrow = [array.astype("f") for array in call.data]
    cells = [eager, cell(lambda: call.ours(*narrow))[1], "", "", ""]
    if call.traced:
        arrays, whole = jax.device_put(call.data), jax.jit(call.ours)
        gradient = jax.jit(jax.grad(lambda x, y: call.ours(x, y).sum()))
        cells[2:4] = cell(lambda: whole(*arrays))[1], cell(lambda: gradient(*arrays))[1]
    if call.estimator:
        cells[4] = cell(lambda: call.estimator.fit(*call.data))[1]
    peer = cell(call.peer, 3)[0]
    row(call.name, *cells, f"{call.peer_name}, {seconds(peer)}", f"{peer / warm:.1f}x")


def compilations():
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.extend([event] * event.endswith("backend_compile_duration"))
    )
    x, y = _recipe.sample(403, 9)
    model = mtjax.fit_mtensor(x, y).model
    table("compilations", "count")
    for name, run in {
        "`predict` on sixty batch sizes": lambda: [
            model.predict(x[:n]) for n in range(1, 400, 6)[:60]
        ],
        "ten folds through `MTensorRegressor`": lambda: cross_val_score(
            MTensorRegressor(), x, y, cv=10
        ),
        "one such fold": lambda: MTensorRegressor().fit(x[:362], y[:362]).predict(x[362:]),
    }.items():
        jax.clear_caches()
        events.clear()
        run()
        row(name, len(events))


if __name__ == "__main__":
    start(__doc__)
    warnings.simplefilter("ignore")
    table("call", "eager", "float32", "jit", "grad", "scikit-learn", "peer", "ratio")
    groups = (
        fits(130, 7),
        fits(1700, 43),
        regressions(70, (3, 5), (4, 3)),
        regressions(350, (9, 7), (11, 6)),
    )
    for group in (*groups, others()):
        for one in group:
            measure(one)
    compilations()
