"""The default m-tensor fit on measured tables, beside linear regression and the mean."""

import jax
import numpy as np
import pandas as pd
from _harness import row, start, table
from scipy.stats import gmean
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtjax

SPLITS, ROWS, MOST_TESTED = 10, 400, 2000


def tables(folder):
    for file in sorted(folder.glob("uci_*.npz")):
        data = np.load(file)
        yield file.stem[4:], data["x"].astype(float), data["y"].astype(float).ravel()
    cars = pd.read_csv(folder / "auto_mpg.csv").dropna().select_dtypes("number")
    yield "auto MPG", cars.drop(columns="mpg").to_numpy(), cars["mpg"].to_numpy()


def scores(x, y, seed):
    """Test errors over linear regression's, and the share that the 95% intervals cover."""
    order = np.random.default_rng(seed).permutation(len(x))
    count = min(ROWS, 3 * len(x) // 4)
    train, test = order[:count], order[count : count + MOST_TESTED]
    inside = ((x[test] >= x[train].min(axis=0)) & (x[test] <= x[train].max(axis=0))).all(axis=1)
    linear = make_pipeline(StandardScaler(), LinearRegression(tol=1e-12)).fit(x[train], y[train])

    def ratio(prediction, rows=inside):
        errors = (np.asarray(one, float) - y[test] for one in (prediction, linear.predict(x[test])))
        ours, theirs = (np.linalg.norm(error[rows]) for error in errors)
        return ours / theirs

    fit = mtjax.fit_mtensor(x[train], y[train])
    interpolant = mtjax.fit_mtensor(x[train], y[train], solver=mtjax.LeastSquares())
    with jax.enable_x64(False):
        narrow = mtjax.fit_mtensor(x[train], y[train]).model.predict(x[test])
    low, high = fit.predict_interval(x[test])
    return (
        ratio(fit.model.predict(x[test])),
        ratio(narrow),
        ratio(fit.model.predict(x[test]), slice(None)),
        ratio(interpolant.model.predict(x[test])),
        ratio(y[train].mean()),
        np.mean((low < y[test]) & (y[test] < high)),
    )


if __name__ == "__main__":
    if folder := start(__doc__):
        errors = "default", "in float32", "all test rows", "`LeastSquares()`", "the mean"
        table("table", *errors, "default's worst split", "95% coverage")
        means = []
        for name, x, y in tables(folder):
            found = np.array([scores(x, y, seed) for seed in range(SPLITS)])
            means.append(gmean(found[:, :-1]))
            cells = (f"{value:.3g}" for value in (*means[-1], found[:, :2].max()))
            row(name, *cells, f"{found[:, -1].mean():.0%}")
        row("geometric mean", *(f"{value:.3g}" for value in gmean(means)), "", "")
