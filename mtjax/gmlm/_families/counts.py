"""Families of counts."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..._inputs import Data, as_nonnegative, require
from ..._jit import is_concrete
from ..._modules import replace
from ..._trainable import FROZEN
from .._links import AbstractLink, Log
from .base import LEAST_CURVATURE, AbstractFamily, count_deviance, poisson_saturated, safe_log
from .continuous import Gamma
from .count_draws import poisson

_LEAST_LOG_ALPHA = -25.0


class _AbstractCount(AbstractFamily):
    support: ClassVar[str] = "counts cannot be negative"
    deviance_cancels: ClassVar[bool] = False

    def supports(self, y: Data) -> Data:
        return y >= 0

    def can_separate(self, link: AbstractLink) -> bool:
        return isinstance(link, Log)

    def is_extreme(self, y: Array) -> Array:
        return y == 0


class _AbstractPoisson(_AbstractCount):
    def _log_ratio(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        """log(y / mean): finite for a count of 0, even at a rate of 0; NaN at a negative rate."""
        if isinstance(link, Log):
            return safe_log(y) - eta
        mean = link.mean(eta)
        return jnp.log(jnp.where(y > 0, y, 1) / jnp.where((y == 0) & (mean == 0), 1, mean))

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
class Poisson(_AbstractPoisson):
    """Counts whose variance is their mean."""

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return count_deviance(y, link.mean(eta), self._log_ratio(y, eta, link))

    def for_fitting(self, y: Data) -> Any:
        small = is_concrete(y) and np.max(y) < np.finfo(y.dtype).eps ** -0.4
        return _SmallPoisson() if small else self


@final
class _SmallPoisson(_AbstractPoisson):
    """For counts too small to lose digits that matter, the plain formula takes half the time."""

    deviance_cancels: ClassVar[bool] = True

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return 2 * (y * self._log_ratio(y, eta, link) + link.mean(eta) - y)

    def for_prediction(self) -> Any:
        return Poisson()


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
        """That of `y` successes and `1 / alpha` failures, a form in which nothing large cancels."""
        size, counted = 1 / self.alpha, y > 0
        if isinstance(link, Log):
            log_odds = jnp.log(self.alpha) + eta
            log_failure, log_success = jax.nn.log_sigmoid(-log_odds), jax.nn.log_sigmoid(log_odds)
            success = jnp.exp(log_success)
        else:
            odds = self.alpha * link.mean(eta)
            log_failure, success = -jnp.log1p(odds), odds / (1 + odds)
            log_success = -jnp.log1p(1 / jnp.where(~counted & (odds == 0), 1, odds))
            log_success = jnp.where(odds < 0, jnp.nan, log_success)
        of_successes = -jnp.log1p(size / jnp.where(counted, y, 1)) - log_success
        of_failures = -jnp.log1p(self.alpha * y) - log_failure
        deviance = count_deviance(y, (y + size) * success, of_successes)
        return deviance + count_deviance(size, (y + size) * jnp.exp(log_failure), of_failures)

    def variance(self, mean: Array) -> Array:
        return mean + self.alpha * mean**2

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        first, second = jax.random.split(key)
        return Poisson().sample(first, Gamma().sample(second, mean, self.alpha), dispersion)

    def saturated(self, y: Array, dispersion: Array) -> Array:
        size = 1 / self.alpha
        whole = poisson_saturated(y) + poisson_saturated(size) - poisson_saturated(y + size)
        return whole - jnp.log1p(self.alpha * y)
