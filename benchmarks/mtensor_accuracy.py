"""M-tensor regression: error beside the hand-tuned recipe, and NIST's certified fits."""

import _recipe as recipe
import numpy as np
from _harness import row, start, table

import mtjax


def rosenbrock(inputs, samples, seed):
    (x, y), (new, truth) = recipe.sample(samples, inputs, seed), recipe.sample(5000, inputs, 99)
    predictions = (
        mtjax.fit_mtensor(x, y).model.predict(new),
        mtjax.fit_mtensor(x, y, solver=mtjax.LeastSquares()).model.predict(new),
        recipe.predict(recipe.fit(x, y), new),
        mtjax.fit_mtensor(x, y, solver=mtjax.ALI(max_rows=5 * inputs)).model.predict(new),
        y.mean(),
    )
    return [recipe.relative_error(prediction, truth) for prediction in predictions]


def nist(file):
    data = np.load(file)
    x, y, degree = data["x"], data["y"], int(data["degree"])
    fit = mtjax.fit_mtensor(x, y, mtjax.Legendre(degree), mtjax.LeastSquares())
    residuals = fit.model.predict(x) - y
    deviation = np.sqrt(residuals @ residuals / (len(y) - degree - 1))
    return -np.log10(max(abs(deviation / data["resid_sd"] - 1), 1e-16))


if __name__ == "__main__":
    folder = start(__doc__)
    contenders = "default", "`LeastSquares()`", "recipe"
    table("N", "points", *contenders, "default / recipe", "ALI, 5N rows", "predicting the mean")
    for inputs in (20, 50, 100, 300):
        for multiple in (10, 20, 40) if inputs < 300 else (10, 20):
            seeds = range(3 if inputs < 300 else 1)
            errors = np.mean([rosenbrock(inputs, multiple * inputs, seed) for seed in seeds], 0)
            cells = [f"{error:.4f}" for error in errors]
            row(inputs, f"{multiple}N", *cells[:3], f"{errors[0] / errors[2]:.2f}", *cells[3:])
    if folder:
        table("NIST data set", "right digits of the residual deviation")
        for name in ("filip", "pontius", "wampler4"):
            row(name.title(), f"{nist(folder / f'nist_{name}.npz'):.1f}")
