"""Families of counts."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..._inputs import Data, as_nonnegative, require
from ..._modules import replace
from ..._trainable import FROZEN
from .._links import AbstractLink, Log
from .base import LEAST_CURVATURE, AbstractFamily, poisson_saturated, safe_log
from .continuous import Gamma
from .poisson_draws import poisson

_LEAST_LOG_ALPHA = -25.0


class _AbstractCount(AbstractFamily):
    support: ClassVar[str] = "counts cannot be negative"

    def supports(self, y: Data) -> Data:
        return y >= 0

    def _log_ratio(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        """y log(y / mean): zero for a count of 0 at a rate of 0, and NaN at a negative rate."""
        if isinstance(link, Log):
            return y * (safe_log(y) - eta)
        mean = link.mean(eta)
        return y * jnp.log(jnp.where(y > 0, y, 1) / jnp.where((y == 0) & (mean == 0), 1, mean))


@final
class Poisson(_AbstractCount):
    """Counts whose variance is their mean."""

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return 2 * (self._log_ratio(y, eta, link) + link.mean(eta) - y)

    def variance(self, mean: Array) -> Array:
        return mean

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        return poisson(key, mean)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        return poisson_saturated(y)

    def derivatives(self, y: Array, eta: Array, link: AbstractLink) -> tuple[Array, Array]:
        if not isinstance(link, Log):
            return super().derivatives(y, eta, link)
        return y - jnp.exp(eta), jnp.maximum(jnp.exp(eta), LEAST_CURVATURE * y)


@final
class NegativeBinomial(_AbstractCount):
    """Counts of variance `mean + alpha * mean**2`.

    Unless `alpha` is given, a fit estimates it by maximum likelihood, and it is trainable.

    >>> float(mtjax.NegativeBinomial(0.5).variance(jnp.array(2.0)))
    4.0
    """

    given_alpha: Data | None = eqx.field(metadata=FROZEN)
    log_alpha: Data | None

    def __init__(self, alpha: ArrayLike | None = None):
        self.given_alpha = None if alpha is None else as_nonnegative("alpha", alpha)
        self.log_alpha = np.zeros(()) if alpha is None else None
        if self.given_alpha is not None:
            require("alpha", self.given_alpha, self.given_alpha > 0, "use the Poisson family")

    @property
    def alpha(self) -> Array:
        if self.log_alpha is None:
            return jnp.asarray(self.given_alpha)
        return jnp.exp(jnp.maximum(self.log_alpha, _LEAST_LOG_ALPHA))

    @property
    def free_parameter(self) -> Any:
        return self.log_alpha

    def with_free_parameter(self, value: Array) -> "NegativeBinomial":
        return replace(self, log_alpha=value)

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        if isinstance(link, Log):
            spread = jax.nn.softplus(jnp.log(self.alpha) + eta)
        else:
            spread = jnp.log1p(self.alpha * link.mean(eta))
        excess = (y + 1 / self.alpha) * (jnp.log1p(self.alpha * y) - spread)
        return 2 * (self._log_ratio(y, eta, link) - excess)

    def variance(self, mean: Array) -> Array:
        return mean + self.alpha * mean**2

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        first, second = jax.random.split(key)
        return Poisson().sample(first, Gamma().sample(second, mean, self.alpha), dispersion)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        size = 1 / self.alpha
        whole = poisson_saturated(y) + poisson_saturated(size) - poisson_saturated(y + size)
        return whole - jnp.log1p(self.alpha * y)
