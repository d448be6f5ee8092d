"""Estimators for scikit-learn. They compute in float64 whatever JAX's setting, except on a TPU."""

import math
from contextlib import AbstractContextManager
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from ._batches import padded_samples
from ._inputs import require_weights
from .gmlm._families import Multinomial
from .gmlm._fit import fit_gmlm
from .mtensor._bases.polynomials import Legendre
from .mtensor._fit import fit_mtensor

__all__ = ["GMLMClassifier", "GMLMRegressor", "MTensorRegressor"]


# The most numbers that the copies of weighted samples may take.
_MOST_COPIED = 2**24


def _widest_floats() -> AbstractContextManager:
    return jax.enable_x64(jax.default_backend() != "tpu")


def _steady_order(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With too few samples for a unique optimum, their order would pick one; so they are sorted."""
    rows = np.hstack([x.reshape(len(x), -1), y.reshape(len(y), -1)])
    whole = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    distinct, places = np.unique(whole, return_inverse=True)
    return np.argsort(places, stable=True) if len(distinct) <= x[0].size else np.arange(len(x))


class _Estimator(BaseEstimator):
    """`result_` is mtjax's fit and `model_` its model, with NumPy arrays so that they pickle."""

    def _x(self, X: Any, *, reset: bool) -> np.ndarray:
        return np.asarray(validate_data(self, X, reset=reset, dtype=np.float64, allow_nd=True))

    def _checked(self, X: Any, y: Any, sample_weight: Any, dtype: Any) -> list[np.ndarray]:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        x, y = (
            self._x(X, reset=True),
            check_array(y, ensure_2d=False, allow_nd=True, dtype=dtype, input_name="y"),
        )
        weights = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, float)
        check_consistent_length(x, y)
        if weights.shape != (len(x),):
            raise ValueError(f"`sample_weight` must have shape ({len(x)},), not {weights.shape}.")
        require_weights(weights)
        return [x, y, weights]

    def _run(self, fit: Any, x: np.ndarray, y: np.ndarray, weights: Any, **keywords: Any) -> Self:
        x, y, weights = padded_samples(weights, x, y)
        with _widest_floats():
            self.result_ = jax.device_get(fit(x, y, weights=weights, **keywords))
        self.model_ = self.result_.model
        return self

    def _mean(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with _widest_floats():
            return np.array(self.model_.predict(self._x(X, reset=False)))


class _Regressor(MultiOutputMixin, RegressorMixin, _Estimator):
    def predict(self, X: Any) -> np.ndarray:
        return self._mean(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2, averaged over the entries of a response."""
        truth, predicted = (np.reshape(a, (len(a), -1)) for a in (np.asarray(y), self.predict(X)))
        return float(r2_score(truth, predicted, sample_weight=sample_weight))


class MTensorRegressor(_Regressor):
    """`fit_mtensor`. A `basis` or `solver` of None is its default. Tensor samples are flattened.

    >>> x = np.random.default_rng(0).uniform(size=(50, 2))
    >>> round(mtjax.sklearn.MTensorRegressor().fit(x, x.prod(axis=1)).score(x, x.prod(axis=1)), 9)
    1.0
    """

    def __init__(self, basis: Any = None, solver: Any = None, *, intercept: bool = True):
        self.basis, self.solver, self.intercept = basis, solver, intercept

    def _x(self, X: Any, *, reset: bool) -> np.ndarray:
        x = super()._x(X, reset=reset)
        return x.reshape(len(x), -1)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        basis = Legendre(4) if self.basis is None else self.basis
        data = self._checked(X, y, sample_weight, np.float64)
        return self._run(
            fit_mtensor, *data, basis=basis, solver=self.solver, intercept=self.intercept
        )


class _GMLM(_Estimator):
    def __init__(
        self,
        rank: Any = "auto",
        *,
        family: Any = None,
        link: Any = None,
        format: str = "cp",
        intercept: bool = True,
        ridge: Any = None,
        smoothness: Any = None,
        l1: Any = None,
        criterion: Any = None,
        solver: Any = None,
        max_steps: int | None = None,
        tol: float | None = None,
        starts: int | None = None,
        key: Any = None,
        covariate_shape: tuple[int, ...] | None = None,
    ):
        self.rank, self.family, self.link, self.format = rank, family, link, format
        self.intercept, self.ridge, self.smoothness, self.l1 = intercept, ridge, smoothness, l1
        self.criterion, self.solver, self.max_steps, self.tol = criterion, solver, max_steps, tol
        self.starts, self.key, self.covariate_shape = starts, key, covariate_shape

    def _x(self, X: Any, *, reset: bool) -> np.ndarray:
        x, shape = super()._x(X, reset=reset), self.covariate_shape
        if shape is not None and math.prod(shape) != x[0].size:
            raise ValueError(f"`covariate_shape` is {shape}, but a sample has {x[0].size} entries.")
        return x if shape is None else x.reshape(len(x), *shape)

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, family: Any) -> Self:
        # To scikit-learn a weight is a number of copies, which a dispersion and a BIC would show.
        if not (weights % 1).any() and weights.sum() * (x[0].size + y[0].size) <= _MOST_COPIED:
            x, y = (np.repeat(array, weights.astype(int), axis=0) for array in (x, y))
            weights = np.ones(len(x))
        order = _steady_order(x, y)
        keywords = self.get_params(deep=False) | {"family": self.family or family}
        del keywords["covariate_shape"]
        return self._run(fit_gmlm, x[order], y[order], weights[order], **keywords)

    @property
    def coef_(self) -> np.ndarray:
        """B, with the response's modes first, as scikit-learn has them."""
        with _widest_floats():
            tensor = self.model_.coefficients
            full = np.array(tensor.full())
        covariate_axes = np.arange(len(tensor.covariate_shape))
        return np.moveaxis(full, covariate_axes, covariate_axes + len(tensor.response_shape))


class GMLMRegressor(_Regressor, _GMLM):
    """`fit_gmlm`, with its keywords; Gaussian by default. X and y may be tensors.

    `covariate_shape` turns flat rows, as a data frame or a transformer gives them, into tensors.

    >>> x = np.random.default_rng(0).normal(size=(64, 3, 4))
    >>> mtjax.sklearn.GMLMRegressor(1).fit(x, x[:, :2, :2]).coef_.shape
    (2, 2, 3, 4)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y, weights = self._checked(X, y, sample_weight, np.float64)
        return self._fit(x, y, weights, "gaussian")


class GMLMClassifier(ClassifierMixin, _GMLM):
    """`GMLMRegressor` for labels of any kind: binomial for two classes, else multinomial.

    `y` may also hold a tensor of labels for each sample, all from one set of classes.

    >>> x = np.random.default_rng(0).normal(size=(64, 3, 4))
    >>> y = np.where(x[:, 0, 0] > 0, "high", "low")
    >>> mtjax.sklearn.GMLMClassifier(1, ridge=0.1).fit(x, y).classes_.tolist()
    ['high', 'low']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y, weights = self._checked(X, y, sample_weight, None)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        check_classification_targets(y.ravel())
        self.classes_, labels = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError("`y` has one class; a classifier needs two or more.")
        family = "binomial" if count == 2 else Multinomial(count)
        labels = labels.reshape(y.shape)
        return self._fit(x, labels if count == 2 else np.eye(count)[labels], weights, family)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, on the last axis."""
        mean = self._mean(X)
        coupled = self.model_.family.classes_coupled > 1
        return mean if coupled else np.stack([1 - mean, mean], axis=-1)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=-1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labels that are right."""
        predicted = self.predict(X)
        right = (predicted == np.reshape(np.asarray(y), predicted.shape)).reshape(
            len(predicted), -1
        )
        return float(np.average(right.mean(axis=1), weights=sample_weight))
