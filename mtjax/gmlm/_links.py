"""Links between a response's mean and the linear predictor."""

import abc
import math
from typing import final

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array

from .._modules import AbstractModule


class AbstractLink(AbstractModule):
    """A subclass gives `mean` and `predictor`, each entry by entry.

    Likelihoods use `log_mean` and `log_complement`; override them to stay exact in the tails.

    >>> class Softplus(mtjax.AbstractLink):
    ...     def mean(self, eta): return jax.nn.softplus(eta)
    ...     def predictor(self, mean): return mean + jnp.log(-jnp.expm1(-mean))
    >>> x, y = np.arange(6.0), np.array([1, 1, 4, 5, 9, 9])
    >>> bool(mtjax.fit_gmlm(x, y, 1, family="poisson", link=Softplus()).converged)
    True
    """

    @abc.abstractmethod
    def mean(self, eta: Array) -> Array:
        """The inverse link."""

    @abc.abstractmethod
    def predictor(self, mean: Array) -> Array:
        """The link itself."""

    def log_mean(self, eta: Array) -> Array:
        return jnp.log(self.mean(eta))

    def log_complement(self, eta: Array) -> Array:
        """The logarithm of one less the mean."""
        return jnp.log1p(-self.mean(eta))


@final
class Identity(AbstractLink):
    """mean = eta."""

    def mean(self, eta: Array) -> Array:
        return eta

    def predictor(self, mean: Array) -> Array:
        return mean


@final
class Log(AbstractLink):
    """log(mean) = eta."""

    def mean(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def predictor(self, mean: Array) -> Array:
        return jnp.log(mean)

    def log_mean(self, eta: Array) -> Array:
        return eta


@final
class Logit(AbstractLink):
    """log(mean / (1 - mean)) = eta."""

    def mean(self, eta: Array) -> Array:
        return jax.nn.sigmoid(eta)

    def predictor(self, mean: Array) -> Array:
        return special.logit(mean)

    # Both share one logarithm, and take the same side at 0 so that derivatives are right there.
    def log_mean(self, eta: Array) -> Array:
        return jnp.where(eta > 0, 0, eta) - self._tail(eta)

    def log_complement(self, eta: Array) -> Array:
        return jnp.where(eta > 0, -eta, 0) - self._tail(eta)

    def _tail(self, eta: Array) -> Array:
        """log1p(exp(-|eta|)), by `log` and its rounding error, as XLA's `log1p` is slow."""
        # Without this, XLA in JAX 0.10 sums the terms below to NaN if `eta` is a broadcast number.
        eta = jax.lax.optimization_barrier(eta)
        small = jnp.exp(jnp.where(eta > 0, -eta, eta))
        rounded = jax.lax.optimization_barrier(1 + small)
        return jnp.log(rounded) + (small - (rounded - 1)) / rounded


@final
class Probit(AbstractLink):
    """The mean is the normal distribution function of eta."""

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def predictor(self, mean: Array) -> Array:
        return special.ndtri(mean)

    def log_mean(self, eta: Array) -> Array:
        return special.log_ndtr(eta)

    def log_complement(self, eta: Array) -> Array:
        return special.log_ndtr(-eta)


@final
class CLogLog(AbstractLink):
    """log(-log(1 - mean)) = eta."""

    def mean(self, eta: Array) -> Array:
        return -jnp.expm1(self.log_complement(eta))

    def predictor(self, mean: Array) -> Array:
        return jnp.log(-jnp.log1p(-mean))

    def log_mean(self, eta: Array) -> Array:
        far = eta < -20
        return jnp.where(
            far, eta + self.log_complement(eta) / 2, jnp.log(self.mean(jnp.where(far, 0, eta)))
        )

    def log_complement(self, eta: Array) -> Array:
        # Capped, since a weight of zero times infinity would be NaN.
        return -jnp.exp(jnp.minimum(eta, math.log(jnp.finfo(eta.dtype).max) / 2))


@final
class Inverse(AbstractLink):
    """1 / mean = eta."""

    def mean(self, eta: Array) -> Array:
        return 1 / eta

    def predictor(self, mean: Array) -> Array:
        return 1 / mean


@final
class Sqrt(AbstractLink):
    """sqrt(mean) = eta."""

    def mean(self, eta: Array) -> Array:
        return eta**2

    def predictor(self, mean: Array) -> Array:
        return jnp.sqrt(mean)


LINKS = {
    "identity": Identity,
    "log": Log,
    "logit": Logit,
    "probit": Probit,
    "cloglog": CLogLog,
    "inverse": Inverse,
    "sqrt": Sqrt,
}
