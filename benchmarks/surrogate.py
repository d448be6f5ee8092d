"""Surrogates: `fit_surrogate` beside Gaussian processes and sparse polynomial chaos."""

import math
import time
import warnings

import numpy as np
import openturns as ot
from _harness import row, seconds, start, table, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtjax
from mtjax import problems

# function, inputs, points
SUITE = [
    (problems.borehole, 8, 160),
    (problems.ishigami, 3, 150),
    (problems.friedman, 50, 300),
    (problems.piston, 7, 210),
    (problems.robot_arm, 8, 400),
    (problems.otl_circuit, 6, 120),
    (problems.wing_weight, 10, 200),
    (problems.sobol_g, 8, 400),
    (problems.rosenbrock, 10, 300),
    (problems.product_peak, 6, 300),
]
# The RMSE to reach: that of the Matern process, or for kin8nm the published one.
TABLES = {"yacht": 0.316, "energy": 0.483, "concrete": 5.16, "kin8nm": 0.08}


def sample(function, inputs, points, seed):
    x = problems.latin_hypercube(points, inputs, problems.DOMAINS[function], seed=seed)
    return x, function(x)


def centred_error(prediction, y):
    return np.linalg.norm(np.ravel(prediction) - y) / np.linalg.norm(y - y.mean())


def process(x, y, smoothness, length):
    """scikit-learn's ARD process, RBF for an infinite smoothness, and its time."""
    lengths = np.full(x.shape[1], length)
    shape = kernels.RBF(lengths) if smoothness == np.inf else kernels.Matern(lengths, nu=smoothness)
    kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel(1e-3, (1e-10, 1))
    model = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))
    began = time.perf_counter()
    return model.fit(x, y), time.perf_counter() - began


def chaos(function, x, y, most, q):
    """OpenTURNS' LARS chaos, on the highest degree in the q-norm with at most so many terms."""
    inputs = x.shape[1]
    low, high = (np.broadcast_to(end, inputs).astype(float) for end in problems.DOMAINS[function])
    order, size = ot.HyperbolicAnisotropicEnumerateFunction(inputs, q), most
    if q == 1:
        order = ot.LinearEnumerateFunction(inputs)
        size = max(n for d in range(1, 15) if (n := math.comb(inputs + d, d)) <= most)
    basis = ot.OrthogonalProductPolynomialFactory([ot.LegendreFactory()] * inputs, order)
    selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
    algorithm = ot.FunctionalChaosAlgorithm(
        x,
        y[:, None],
        ot.JointDistribution(list(map(ot.Uniform, low, high))),
        ot.FixedStrategy(basis, size),
        ot.LeastSquaresStrategy(selection),
    )
    algorithm.run()
    return algorithm.getResult().getMetaModel()


def functions():
    columns = "mtjax", "its estimate", "given the domain", "RBF", "Matern", "chaos", "over the best"
    table("function, inputs, points", *columns, "time", "process", "first call")
    ratios = []
    for function, inputs, points in SUITE:
        (x, y), (new, truth) = (
            sample(function, inputs, points, 7),
            sample(function, inputs, 4000, 8),
        )
        ours = timed(lambda x=x, y=y: mtjax.fit_surrogate(x, y), repeats=3)

        def error(model, new=new, truth=truth):
            return centred_error(model(new), truth)

        # Each peer gets its best setting, judged on the test points themselves.
        rbf, matern = (
            min((error(model.predict), took) for model, took in runs)
            for runs in (
                [process(x, y, smoothness, length) for length in (1.0, inputs**0.5)]
                for smoothness in (np.inf, 2.5)
            )
        )
        settings = (200, 1), (1500, 1), (5000, 1), (300, 0.5), (1500, 0.5)
        lars = min(error(chaos(function, x, y, *setting)) for setting in settings)
        told = mtjax.fit_surrogate(x, y, domain=problems.DOMAINS[function])
        errors = [error(ours.result.model.predict), rbf[0], matern[0], lars]
        ratios.append(errors[0] / min(errors[1:]))
        ours_too = ours.result.relative_error, error(told.model.predict)
        cells = [f"{e:.1e}" for e in (errors[0], *ours_too, *errors[1:])]
        times = ours.warm, min(rbf, matern)[1], ours.first
        name = f"{function.__name__}, {inputs}, {points}"
        row(name, *cells, f"{ratios[-1]:.2g}", *map(seconds, times))
    for label, some in (("all", ratios), ("all but the best", sorted(ratios)[1:])):
        print(f"\nGeometric mean of {label}: {np.exp(np.log(some).mean()):.2g}")


def tables(folder):
    table("UCI table, first five splits", "RMSE", "to reach", "95% coverage", "time a fit")
    for name, target in TABLES.items():
        data, errors, covered, times = np.load(folder / f"uci_{name}.npz"), [], [], []
        for test in data["test_mask"].T[:5]:
            began = time.perf_counter()
            fit = mtjax.fit_surrogate(data["x"][~test], data["y"][~test])
            times.append(time.perf_counter() - began)
            residuals = np.asarray(fit.model.predict(data["x"][test])) - data["y"][test]
            errors.append(np.sqrt(np.mean(residuals**2)))
            covered.append(np.mean(abs(residuals) < 1.96 * fit.predict_std(data["x"][test])))
        row(
            name,
            f"{np.mean(errors):.3g}",
            target,
            f"{np.mean(covered):.1%}",
            seconds(np.median(times)),
        )


def ishigami_indices():
    first, second, joint = (1 + np.pi**4 / 50) ** 2 / 2, 49 / 8, np.pi**8 * 8 / 22500
    exact = np.array([[first, second, 0], [first + joint, second, joint]]) / (
        first + second + joint
    )
    x, y = sample(problems.ishigami, 3, 200, 7)
    indices = mtjax.sobol_indices(mtjax.fit_surrogate(x, y, domain=(-np.pi, np.pi)).model)
    print(f"\nIshigami's Sobol indices, greatest error: {abs(indices[:2] - exact).max():.0e}")


if __name__ == "__main__":
    folder = start(__doc__)
    warnings.simplefilter("ignore", ConvergenceWarning)
    functions()
    ishigami_indices()
    if folder:
        tables(folder)
