"""Families of labels."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..._inputs import Data, as_array, as_count, as_parameter, per_entry, require
from ..._jit import array_library, is_concrete, is_traced
from ..._modules import replace
from ..._trainable import FROZEN
from .._links import AbstractLink, CLogLog, Logit, Probit
from .base import LEAST_CURVATURE, AbstractFamily, count_deviance, poisson_saturated, safe_log
from .count_draws import binomial


def _share_deviance(share: Array, log_share: Array, log_chance: Array) -> Array:
    """One outcome's part of the deviance of one trial."""
    return count_deviance(share, jnp.exp(log_chance), log_share - log_chance)


@final
class Binomial(AbstractFamily):
    """Successes out of `trials`; without them, labels 0 and 1, or proportions.

    The mean is `trials` times the probability. Trials that differ between samples belong to the
    data, so the fitted model drops them and predicts the probability.

    >>> x, y = np.arange(5.0), np.array([1, 3, 5, 7, 9])
    >>> fit = mtjax.fit_gmlm(x, y, 1, family=mtjax.Binomial(trials=10))
    >>> round(float(fit.model(2.0)), 6)
    5.0
    """

    default_link: ClassVar[str] = "logit"
    support: ClassVar[str] = (
        "it must lie between 0 and the number of trials; code labels as 0 and 1, "
        "or pass `family=mtjax.Binomial(trials=...)`"
    )
    separable: ClassVar[bool] = True
    deviance_cancels: ClassVar[bool] = False

    trials: Data | None = eqx.field(metadata=FROZEN)
    per_sample: bool = eqx.field(static=True, repr=False)
    binary: bool = eqx.field(static=True, repr=False)

    def __init__(self, trials: ArrayLike | None = None):
        self.trials = None if trials is None else as_parameter("trials", trials)
        self.per_sample = self.binary = False
        if self.trials is not None:
            require("trials", self.trials, self.trials >= 0, "it cannot be negative")

    def for_response(self, y: Any) -> "Binomial":
        if self.trials is None:
            return self
        trials = per_entry("trials", self.trials, as_array("y", y).shape)
        return replace(self, trials=trials, per_sample=len(trials) > 1)

    def for_fitting(self, y: Data) -> "Binomial":
        binary = self.trials is None and is_concrete(y) and bool(((y == 0) | (y == 1)).all())
        return replace(self, binary=binary)

    def for_prediction(self) -> "Binomial":
        return Binomial() if self.per_sample else replace(self, binary=False)

    @property
    def _trials(self) -> Any:
        return 1.0 if self.trials is None else self.trials

    def supports(self, y: Data) -> Data:
        return (y >= 0) & (y <= self._trials)

    def per_trial(self, y: Array) -> tuple[Array, Array | float]:
        if self.trials is None:
            return y, 1.0
        share = y / jnp.where(self.trials > 0, self.trials, 1)
        return jnp.where(share > 1, 1, share), self._trials

    def allows_any_predictor(self, link: AbstractLink) -> bool:
        return isinstance(link, Logit | Probit | CLogLog)

    def is_extreme(self, y: Array) -> Array:
        return (y == 0) | (y == self._trials)

    def interior(self, mean: Array, margin: float) -> Array:
        return jnp.clip(mean, margin, 1 - margin)

    def mean(self, eta: Array, link: AbstractLink) -> Array:
        return self._trials * link.mean(eta)

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        share, trials = self.per_trial(y)
        success, failure = link.log_mean(eta), link.log_complement(eta)
        if self.binary:
            return -2 * (share * success + (1 - share) * failure)
        deviance = _share_deviance(share, safe_log(share), success)
        log_rest = jnp.log1p(-jnp.where(share < 1, share, 0))
        return trials * (deviance + _share_deviance(1 - share, log_rest, failure))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def response_variance(self, mean: Array) -> Array:
        return mean * (1 - self.per_trial(mean)[0])

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        share, trials = self.per_trial(mean)
        return binomial(key, trials, share)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        if self.binary:
            return jnp.zeros((), y.dtype)
        trials = jnp.asarray(self._trials, y.dtype)
        return poisson_saturated(y) + poisson_saturated(trials - y) - poisson_saturated(trials)

    def derivatives(self, y: Array, eta: Array, link: AbstractLink) -> tuple[Array, Array]:
        share, trials = self.per_trial(y)
        if isinstance(link, Logit):
            small = jax.nn.sigmoid(-abs(eta))
            up, down = jnp.where(eta > 0, small, 1 - small), jnp.where(eta > 0, 1 - small, small)
        else:
            up = jax.jvp(link.log_mean, (eta,), (jnp.ones_like(eta),))[1]
            down = jax.jvp(link.log_complement, (eta,), (-jnp.ones_like(eta),))[1]
        slope = share * up - (1 - share) * down
        return trials * slope, trials * jnp.maximum(up * down, LEAST_CURVATURE * abs(slope))


def _labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Concrete labels, and where they are missing."""
    labels, missing = np.asarray(y), np.ma.getmaskarray(np.ma.asarray(y))
    absent = y.isna() if hasattr(y, "isna") else (labels != labels) | np.equal(labels, None)  # pyright: ignore
    return labels, missing | np.asarray(absent)


@final
class Multinomial(AbstractFamily):
    """Class labels, whose probabilities are a softmax along one more axis of the prediction.

    `classes` is their number, for labels from 0, or a list of the labels. By default they are
    the sorted labels in `y`. Rows of indicators or proportions that sum to 1 serve as `y` too.

    >>> x, y = np.array([0, 0, 1, 1, 1, 2, 2.0]), ["a", "b", "a", "b", "c", "b", "c"]
    >>> model = mtjax.fit_gmlm(x, y, 1, family="multinomial", ridge=0.1).model
    >>> model.family.classes, model.predict(x).shape
    (('a', 'b', 'c'), (7, 3))
    """

    default_link: ClassVar[str] = "logit"
    support: ClassVar[str] = "it is not one of the classes"
    separable: ClassVar[bool] = True
    deviance_cancels: ClassVar[bool] = False

    classes: tuple[Hashable, ...] | None = eqx.field(static=True)

    def __init__(self, classes: int | Iterable[Hashable] | None = None):
        if isinstance(classes, int | np.integer):
            classes = range(as_count("classes", classes, 2))
        self.classes = None if classes is None else tuple(np.asarray(list(classes)).tolist())
        if self.classes is not None and len(set(self.classes)) < max(len(self.classes), 2):
            raise ValueError(f"There must be two or more distinct classes, not {self.classes}.")

    @property
    def classes_coupled(self) -> int:
        if self.classes is None:
            raise ValueError("Give the number of classes: `mtjax.Multinomial(classes=...)`.")
        return len(self.classes)

    def for_response(self, y: Any) -> "Multinomial":
        if self.classes is not None or is_traced(y):
            return self
        if not is_concrete(y):
            return _of_sharded(y)
        if _are_indicators(y):
            return Multinomial(np.shape(y)[-1])
        labels, missing = _labels(y)
        classes = np.unique(labels[~missing])
        if classes.dtype.kind == "f" and (classes % 1).any():
            raise ValueError("`y` must hold class labels, or rows of proportions that sum to 1.")
        if labels.ndim > 1 and labels.shape[-1] > 1 and labels.dtype.kind in "iuf":
            totals = labels.sum(axis=-1)
            if totals.size > 1 and (totals == totals.flat[0]).all():
                raise ValueError(
                    "The rows of `y` have equal sums, like counts of each class. Pass proportions "
                    "with the totals as `weights`, or labels with `Multinomial(classes=...)`."
                )
        return Multinomial(classes)

    def encode(self, y: Any) -> Data:
        count = self.classes_coupled
        if np.shape(y)[1:][-1:] == (count,) and not is_concrete(y):
            # They cannot be read here, and labels in this shape must not pass for indicators.
            rows = as_array("y", y)
            return jnp.where(abs(rows.sum(axis=-1, keepdims=True) - 1) < 1e-4, rows, jnp.nan)
        if np.shape(y)[1:][-1:] == (count,) and _are_indicators(y):
            return as_array("y", y)
        if is_concrete(y):
            y, missing = _labels(y)
            y = np.where(missing, np.asarray(self.classes)[0], y)
        else:
            y = jnp.asarray(y)
            missing = jnp.zeros(y.shape, bool)
        library = array_library(y)
        match = library.stack([y == label for label in self.classes or ()], axis=-1)
        require("y", y, match.any(axis=-1), f"the classes are {self.classes}")
        unknown = (missing | ~match.any(axis=-1))[..., None]
        return library.where(unknown, np.float32("nan"), match)

    def supports(self, y: Data) -> Data:
        return y >= 0

    def is_extreme(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def mean(self, eta: Array, link: AbstractLink) -> Array:
        return jax.nn.softmax(eta)

    def allows_any_predictor(self, link: AbstractLink) -> bool:
        return True

    def predictor(self, mean: Array, link: AbstractLink) -> Array:
        return jnp.log(mean)

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return _share_deviance(y, safe_log(y), jax.nn.log_softmax(eta))

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        return y * safe_log(y)

    def information(self, curvature: Array, change: Array) -> Array:
        return (curvature * change[..., None, :]).sum(axis=-1)

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        """Rows of indicators."""
        drawn = jax.random.categorical(key, jnp.log(mean))
        return jax.nn.one_hot(drawn, mean.shape[-1], dtype=mean.dtype)

    def derivatives(self, y: Array, eta: Array, link: AbstractLink) -> tuple[Array, Array]:
        """The curvature has one more axis: it is a matrix over the classes."""
        mean, eye = jax.nn.softmax(eta), jnp.eye(eta.shape[-1], dtype=eta.dtype)
        # Summing the other classes keeps the digits that 1 - mean loses.
        others = mean @ (1 - eye)
        slope = y * others - (1 - y) * mean
        diagonal = jnp.maximum(mean * others, LEAST_CURVATURE * abs(slope))
        return slope, jnp.where(eye > 0, diagonal[..., None], -mean[..., None] * mean[..., None, :])


def _are_indicators(y: Any) -> bool:
    labels, missing = _labels(y)
    if labels.ndim < 2 or labels.shape[-1] < 2 or labels.dtype.kind not in "biuf":
        return False
    return np.allclose(labels.sum(axis=-1)[~missing.any(axis=-1)], 1, atol=1e-4)


def _of_sharded(y: Array) -> Multinomial:
    """The classes, found without gathering the labels."""
    if y.ndim > 1 and y.shape[-1] > 1 and jnp.allclose(y.sum(axis=-1), 1, atol=1e-4):
        return Multinomial(y.shape[-1])
    classes = [jnp.nanmin(y).item()]
    while (rest := y > classes[-1]).any():
        if classes[-1] % 1:
            raise ValueError("`y` must hold class labels, or rows of proportions that sum to 1.")
        classes.append(jnp.where(rest, y, jnp.nanmax(y)).min().item())
    return Multinomial(classes)
