"""The m-tensor paper's sweep over Rosenbrock's function, drawn to docs/sweep.png."""

from pathlib import Path

import _recipe as recipe
import matplotlib.pyplot as plt
import numpy as np
from _harness import row, seconds, start, table, timed

import mtjax

INPUTS = (2, 5, 10, 20, 50, 100, 200, 300)
MULTIPLES = (5, 10, 20, 40)
SOLVERS = {
    "Least squares": lambda inputs: mtjax.LeastSquares(),
    "ALI, 5N rows": lambda inputs: mtjax.ALI(max_rows=5 * inputs),
}


def measure(name, inputs, multiple):
    x, y = recipe.sample(multiple * inputs, inputs)
    new, truth = recipe.sample(5 * len(x), inputs, seed=1)
    fit = timed(lambda: mtjax.fit_mtensor(x, y, solver=SOLVERS[name](inputs)), budget=0.5)
    error = recipe.relative_error(fit.result.model.predict(new), truth)
    each = timed(lambda: fit.result.model.predict(new[:2000]), budget=0.5).warm / len(new[:2000])
    of_mean = recipe.relative_error(y.mean(), truth)
    row(name, inputs, len(x), f"{error:.2g}", f"{of_mean:.2g}", seconds(fit.warm), seconds(each))
    return error, fit.warm, each, of_mean


if __name__ == "__main__":
    start(__doc__)
    table("solver", "N", "m", "error", "error of the mean", "fit", "per prediction")
    figure, grid = plt.subplots(
        2, 3, figsize=(11, 6), sharex=True, sharey="col", layout="constrained"
    )
    for axes, name in zip(grid, SOLVERS, strict=True):
        for multiple, colour in zip(MULTIPLES, plt.cm.viridis([0.85, 0.6, 0.35, 0]), strict=True):
            *curves, of_mean = np.array([measure(name, n, multiple) for n in INPUTS]).T
            curves[0] = np.maximum(curves[0], 1e-5)
            for ax, curve in zip(axes, curves, strict=True):
                ax.loglog(INPUTS, curve, "o-", ms=3, color=colour, label=f"{multiple}N points")
        axes[0].loglog(INPUTS, of_mean, "--", color="grey", label="predicting the mean")
        labels = ("relative error (cut off at 1e-5)", "fit time (s)", "time per prediction (s)")
        for ax, label in zip(axes, labels, strict=True):
            ax.set(title=name, ylabel=label)
            ax.grid(alpha=0.3)
    for ax in grid[1]:
        ax.set_xlabel("inputs N")
    grid[0, 0].legend(loc="lower right")
    figure.savefig(Path(__file__).parent.parent / "docs" / "sweep.png", dpi=100)
