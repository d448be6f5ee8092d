"""One small fit of each kind. Run this file to add a new format version's files to `saved`."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

import mtjax

FOLDER = Path(__file__).parent / "saved"
X = np.cos(np.arange(120.0) ** 2).reshape(40, 3)
Y = np.sin(3 * X[:, :2]) + X[:, 2:]
TENSOR = X[:, :, None] * Y[:, None] + np.sin(np.arange(240.0) ** 2).reshape(40, 3, 2)
BASES = [mtjax.Fourier(1), mtjax.BSpline(2), mtjax.Hermite(3)]

FITS = {
    "kernel": lambda: mtjax.fit_mtensor(X, Y, BASES, mtjax.Ridge(1e-3), leave_one_out=True),
    "terms": lambda: mtjax.fit_mtensor(
        pd.DataFrame(X, columns=["a", "b $", 3]), Y, mtjax.Monomial(1)
    ),
    "noisy_kernel": lambda: mtjax.fit_mtensor(X, X[:, :2] + TENSOR[:, 0] / 3),
    "sparse_surrogate": lambda: mtjax.fit_surrogate(X, X[:, 0] * X[:, 1]),
    "kernel_surrogate": lambda: mtjax.fit_surrogate(X, np.exp(X.sum(axis=1))),
    "sum": lambda: mtjax.SumModel(
        *(mtjax.fit_mtensor(X, Y, mtjax.Chebyshev(d)).model for d in (1, 4))
    ),
    "dynamics": lambda: mtjax.fit_dynamics(X, mtjax.problems.lorenz(X)),
    "stream": lambda: mtjax.fit_stream(X, Y, mtjax.CosinePowers(2), mtjax.ALI(max_rows=5)),
    "cp": lambda: mtjax.fit_gmlm(
        X, Y > 0, family="binomial", link="probit", ridge=1, inference=True
    ),
    "tucker": lambda: mtjax.fit_totr(
        X, TENSOR, 2, format="tucker", covariance=("unstructured", "ar1")
    ),
    "train": lambda: mtjax.fit_gmlm(X, list("abca" * 10), 1, family="multinomial", format="train"),
    "ring": lambda: mtjax.fit_gmlm(X, np.exp(Y), 1, family="gamma", format="ring", offset=X[:, 0]),
    "outer": lambda: mtjax.fit_gmlm(
        X, np.round(np.exp(2 * Y)), family="negative_binomial", format="outer"
    ),
    "ptotr": lambda: mtjax.fit_ptotr(abs(X), np.round(3 * abs(Y)), 1, intercept=True),
}


def predict(model, x):
    return model.predict(x, 0.5) if getattr(model, "needs_offset", False) else model.predict(x)


def outputs(fit):
    """All that a saved object can say at some points, as one vector."""
    model, x = getattr(fit, "model", fit), abs(X[:5]) / 2
    values = [predict(model, x)]
    if getattr(fit, "spread", None) or getattr(fit, "uncertainty", None):
        values.append(fit.predict_std(x))
    if isinstance(fit, mtjax.StreamFit):
        values.append(fit.update(x, x[:, :2]).model.predict(x))
    return np.concatenate([np.ravel(value) for value in values])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for name, make in FITS.items():
        path = FOLDER / f"v{mtjax._saving.VERSION}_{name}.mtjax"
        if not path.exists():
            fit = make()
            mtjax.save(path, {"fit": fit, "outputs": outputs(fit)})
