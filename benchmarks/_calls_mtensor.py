"""The calls of m-tensor regression, for `calls.py`. Each function takes the sizes to run at."""

import os
import tempfile

import _recipe
import jax
import numpy as np
import pysindy
from _call import Call
from scipy import integrate, linalg, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import OrthogonalMatchingPursuit
from sklearn.preprocessing import PolynomialFeatures

import mtjax
from mtjax import problems
from mtjax.sklearn import MTensorRegressor


def solvers(samples, inputs):
    x, y = data = _recipe.sample(samples, inputs)

    def gram():
        return _recipe.gram(*[_recipe.cores(x)] * 2)

    def direct():
        return _recipe.fit_by_cholesky(x, y)

    def pivoted():
        matrix = gram()
        rows = linalg.lapack.dpstrf(matrix)[1][:100] - 1
        return linalg.lstsq(matrix[:, rows], y, lapack_driver="gelsy")

    for name, solver, peer in (
        ("LeastSquares()", mtjax.LeastSquares(), ("NumPy", direct)),
        ("Ridge(1e-6)", mtjax.Ridge(1e-6), ("NumPy", direct)),
        ("Ridge('auto')", mtjax.Ridge(), ("`eigh`", lambda: linalg.eigh(gram()))),
        ("Truncated(50)", mtjax.Truncated(50), ("`eigh`", lambda: linalg.eigh(gram()))),
        ("ALI(max_rows=100)", mtjax.ALI(max_rows=100), ("pivoted Cholesky", pivoted)),
        ("Iterative()", mtjax.Iterative(), ("NumPy", direct)),
    ):

        def fit(x, y, solver=solver):
            return mtjax.fit_mtensor(x, y, solver=solver).model.intercept

        yield Call(f"`{name}`", data, fit, *peer, True, MTensorRegressor(solver=solver))
    yield Call(
        "`leave_one_out`",
        data,
        lambda x, y: (
            mtjax.fit_mtensor(x, y, solver=mtjax.LeastSquares(), leave_one_out=True).loo_mse
        ),
        "`inv`",
        lambda: linalg.inv(gram() + 1e-10 * np.eye(samples), assume_a="pos"),
        True,
    )


def models(samples, inputs):
    (x, y), new = _recipe.sample(samples, inputs), _recipe.sample(samples, inputs, 1)[0]
    model, theirs = mtjax.fit_mtensor(x, y).model, _recipe.fit_by_cholesky(x, y)
    cores, z = theirs[0], theirs[1]
    stacked = (np.ascontiguousarray(cores.mT),)
    for name, data, ours, peer in (
        ("`predict`", (new,), model.predict, lambda: _recipe.predict(theirs, new)),
        ("`model(x)`", (new[0],), model.__call__, lambda: _recipe.predict(theirs, new[:1])),
        ("`kernels.gram`", stacked, mtjax.kernels.gram, lambda: _recipe.gram(cores, cores)),
        (
            "`kernels.gram_matvec`",
            (*stacked, z),
            lambda a, z: mtjax.kernels.gram_matvec(a, None, z),
            lambda: _recipe.gram(cores, cores) @ z,
        ),
        (
            "`kernels.evaluate_basis`",
            (new,),
            lambda x: mtjax.kernels.evaluate_basis(model.basis, x),
            lambda: _recipe.cores(new),
        ),
    ):
        yield Call(name, data, ours, "NumPy", peer, True)

    with tempfile.TemporaryDirectory() as folder:

        def by_mtjax():
            mtjax.save(f"{folder}/model", model)
            return mtjax.load(f"{folder}/model").z

        def by_numpy():
            with open(f"{folder}/arrays", "wb") as file:
                np.savez(file, *jax.tree.leaves(model))
                file.flush()
                os.fsync(file.fileno())
            return dict(np.load(f"{folder}/arrays"))

        yield Call("`save` and `load`", (), by_mtjax, "`np.savez`, synced", by_numpy)


def streams(samples, inputs):
    x, y = data = _recipe.sample(samples, inputs)
    settings = mtjax.Legendre(4, domain=(-5, 10)), mtjax.ALI(max_rows=100)
    rows = _recipe.cores(x[:100])

    def recursive():
        """Recursive least squares on fixed rows, which is the cheap part of the job."""
        inverse, z = 1e6 * np.eye(100), np.zeros(100)
        for features, value in zip(_recipe.gram(_recipe.cores(x), rows), y, strict=True):
            pull = inverse @ features
            gain = pull / (1 + features @ pull)
            inverse -= np.outer(gain, pull)
            z += gain * (value - features @ z)
        return z

    def stream(x, y):
        return mtjax.fit_stream(x[:10], y[:10], *settings).update(x[10:], y[10:]).model.intercept

    yield Call("`fit_stream` and `update`", data, stream, "NumPy", recursive, True)


def sparse(samples, inputs):
    x = np.random.default_rng(0).normal(size=(samples, inputs))
    y, expand = x[:, 0] * x[:, 5] ** 2 - x[:, 3], PolynomialFeatures(3).fit_transform
    settings = mtjax.Legendre(3), mtjax.Sparse()
    yield Call(
        "`Sparse()`",
        (x, y),
        lambda x, y: mtjax.fit_mtensor(x, y, *settings).rank,
        "matching pursuit",
        lambda: OrthogonalMatchingPursuit(tol=1e-12).fit(expand(x), y),
        estimator=MTensorRegressor(*settings),
    )


def surrogates(samples, inputs):
    x, new = (problems.latin_hypercube(n, inputs, seed=n) for n in (samples, 3000))
    y = np.exp(-x[:, :5].prod(axis=1)) + abs(x[:, 0] - 0.3)
    kernel = kernels.ConstantKernel() * kernels.Matern([1.0] * inputs, nu=2.5)
    process = GaussianProcessRegressor(kernel + kernels.WhiteKernel(1e-3), normalize_y=True)
    fit, name = mtjax.fit_surrogate(x, y), "Gaussian process"
    process.fit(x, y)
    yield Call(
        "`fit_surrogate`",
        (x, y),
        lambda x, y: mtjax.fit_surrogate(x, y).estimated_error,
        name,
        lambda: process.fit(x, y),
    )
    yield Call(
        "`predict_std`, 3000 points",
        (new,),
        fit.predict_std,
        name,
        lambda: process.predict(new, return_std=True),
        True,
    )
    yield Call(
        "`log_marginal_likelihood`",
        (x, y),
        lambda x, y: mtjax.log_marginal_likelihood(x, y, mtjax.Legendre(6), 1e-3),
        name,
        lambda: process.log_marginal_likelihood(process.kernel_.theta),
        True,
    )
    yield Call(
        "`sobol_indices`",
        (),
        lambda: mtjax.sobol_indices(fit).total,
        "SciPy",
        lambda: stats.sobol_indices(
            func=lambda x: process.predict(x.T), n=1024, dists=[stats.uniform()] * inputs
        ),
    )


def dynamics(samples, states):
    field, ts = problems.lorenz if states == 3 else problems.lorenz96, np.arange(samples) / 100
    x0 = 3 + np.random.default_rng(0).normal(size=states)

    def integrated():
        span = ts[[0, -1]]
        return integrate.solve_ivp(
            lambda _, x: field(x), span, x0, "DOP853", ts, rtol=1e-9, atol=1e-9
        )

    def sindy(**data):
        return pysindy.SINDy(pysindy.STLSQ(), pysindy.PolynomialLibrary(3)).fit(x, 0.01, **data)

    x = integrated().y.T
    dx, model = field(x), mtjax.fit_dynamics(x, field(x)).model
    yield Call(
        "`fit_dynamics`",
        (x, dx),
        lambda x, dx: mtjax.fit_dynamics(x, dx).rmse,
        "PySINDy",
        lambda: sindy(x_dot=dx),
    )
    yield Call(
        "the same, from states",
        (x,),
        lambda x: mtjax.fit_dynamics(x, ts=0.01).rmse,
        "PySINDy",
        sindy,
    )
    yield Call(
        "`simulate`", (x0,), lambda x0: mtjax.simulate(model, x0, ts), "SciPy", integrated, True
    )
