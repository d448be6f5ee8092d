"""Observed responses, and their deviance and likelihood given a linear predictor."""

from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._inputs import Data, cast, finite, in_dtype, per_entry, require, require_nonnegative
from .._jit import array_library, is_concrete, jit
from .._modules import AbstractModule
from ._families.base import AbstractFamily
from ._links import AbstractLink


@final
class Observations(AbstractModule):
    """Responses with their weights and offset, which broadcast to them.

    An entry that was not observed has weight zero and a harmless value.
    """

    y: Float[Array, "samples *response"]
    weights: Array | None
    offset: Array | None

    @classmethod
    def checked(
        cls,
        given: Any,
        y: Any,
        family: AbstractFamily,
        dtype: np.dtype,
        weights: Any,
        mask: Any,
        offset: Any,
    ) -> "Observations":
        """From a user's arrays, `y` being the `given` responses encoded.

        Bad values are refused or, if traced, become NaN.
        """
        masks = [] if mask is None else [("mask", mask)]
        if isinstance(given, np.ma.MaskedArray):
            masks.append(("y", ~np.ma.getmaskarray(given)))
        coupled = family.classes_coupled > 1

        def spread(name: str, value: Any) -> Data:
            """Weights and masks are per label, not per class."""
            if not coupled:
                return per_entry(name, value, y.shape)
            if np.shape(value) == y.shape:
                return array_library(value).min(value, axis=-1, keepdims=True)
            return per_entry(name, value, y.shape[:-1])[..., None]

        xp = array_library(y, family, weights, mask, offset)
        good: Any = finite(y) & family.supports(y)
        if weights is not None:
            weights = cast("weights", spread("weights", weights), dtype)
        for name, value in masks:
            seen = spread(name, value)
            require(name, seen, (seen == 0) | (seen == 1), "a mask is True where observed")
            if not (is_concrete(seen) and seen.all()):
                weights = xp.where(seen, dtype.type(1) if weights is None else weights, 0)
        if weights is not None and weights.size > len(weights) and not family.independent:
            rows = weights.reshape(len(weights), -1)
            if not (is_concrete(rows) and (rows == rows[:, :1]).all()):
                raise ValueError(
                    "A `covariance` takes a `mask` or `weights` for whole samples only: the "
                    "covariance of some of a response's entries is no Kronecker product."
                )
            weights = rows[:, 0].reshape(-1, *[1] * (y.ndim - 1))
        unseen: Any = False
        if weights is not None:
            require_nonnegative("weights", weights)
            good, unseen = good & finite(weights) & (weights >= 0), weights == 0
        remedy = "fill it in, or leave it out with `mask` (True where observed)"
        require("y", y, finite(y) | unseen, remedy)
        require("y", y, good | unseen, family.support)
        y = cast("y", y, dtype)
        if xp is not np:
            y = xp.where(good, y, np.nan)
        if weights is not None:
            y = xp.where(unseen, xp.where(good & ~unseen, y, -np.inf).max(), y)
        if offset is not None:
            offset = cast("offset", per_entry("offset", offset, y.shape), dtype)
            offset = offset if weights is None else xp.where(unseen & ~finite(offset), 0, offset)
            require("offset", offset, finite(offset), "an offset must be finite")
        return cls(y, weights, offset)

    def unused_samples(self) -> Any:
        """Which samples have no observed entry; False if none can."""
        if self.weights is None:
            return False
        return ~self.weights.reshape(len(self.weights), -1).any(axis=1)

    def weighted(self, values: Array) -> Array:
        """Values of the entries, times their weights."""
        if self.weights is None:
            return values
        weights = self.weights.reshape(self.weights.shape + (1,) * (values.ndim - self.y.ndim))
        return jnp.where(weights == 0, 0, weights * values)

    def total(self, values: Array) -> Float[Array, ""]:
        return self.weighted(jnp.broadcast_to(values, self.y.shape)).sum()

    def count(self, family: AbstractFamily) -> Array:
        """The number of observed responses."""
        seen = 1 if self.weights is None else (self.weights > 0).mean(dtype=self.y.dtype)
        return jnp.asarray(seen * (self.y.size / family.classes_coupled), self.y.dtype)

    def guarded(self, eta: Array, link: AbstractLink) -> Array:
        """The predictor, made harmless where nothing was observed."""
        if self.weights is None:
            return eta
        return jnp.where(self.weights == 0, link.predictor(jnp.asarray(0.5, eta.dtype)), eta)

    def deviances(self, family: AbstractFamily, link: AbstractLink, eta: Array) -> Array:
        """The weighted deviance of each entry, where `eta` includes the offset."""
        return self.weighted(family.deviance(self.y, self.guarded(eta, link), link))

    def log_likelihood(self, family: AbstractFamily, deviance: Array, dispersion: Array) -> Array:
        """Weights divide the dispersion of a family that has one, and otherwise repeat entries."""
        if not family.has_dispersion or self.weights is None:
            saturated = self.total(family.saturated(self.y, dispersion))
        else:
            seen = self.weights > 0
            each = family.saturated(self.y, dispersion / jnp.where(seen, self.weights, 1))
            saturated = jnp.broadcast_to(seen * each, self.y.shape).sum()
        return saturated - deviance / (2 * dispersion)


@jit()
def log_likelihood(
    y: Array,
    eta: Array,
    family: AbstractFamily,
    link: AbstractLink,
    dispersion: Array | float = 1.0,
    weights: Array | None = None,
) -> Float[Array, ""]:
    """The log-likelihood of responses with the linear predictor `eta`, constants included.

    >>> y, eta = jnp.array([0.0]), jnp.array([0.0])
    >>> float(mtjax.kernels.log_likelihood(y, eta, mtjax.Poisson(), mtjax.Log()))
    -1.0
    """
    y, family = y.astype(eta.dtype), in_dtype(family, eta.dtype)
    if weights is not None:
        weights = jnp.asarray(per_entry("weights", weights, y.shape))
        y = jnp.where(weights == 0, 1, y)
    data = Observations(y, weights, None)
    deviance = data.deviances(family, link, eta).sum()
    return data.log_likelihood(family, deviance, jnp.asarray(dispersion, eta.dtype))
