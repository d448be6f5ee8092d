"""What a family must say, and what follows from it."""

import abc
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ..._inputs import Data, as_array
from ..._modules import AbstractModule
from .._covariates.sparse import AbstractSparse
from .._links import AbstractLink, Log

# Far on the wrong side the curvature underflows and the slope does not; this bounds the step.
LEAST_CURVATURE = 1e-4
_SERIES_REACH = 0.4


class AbstractFamily(AbstractModule):
    """An exponential dispersion family. A subclass gives three functions, each entry by entry.

    The log density is `saturated - deviance / (2 * dispersion)`. A subclass may also set
    `default_link`, `has_dispersion`, and `support` with `supports`.

    >>> class Exponential(mtjax.AbstractFamily):
    ...     def deviance(self, y, eta, link):
    ...         ratio = y / link.mean(eta)
    ...         return 2 * (ratio - 1 - jnp.log(ratio))
    ...     def variance(self, mean): return mean**2
    ...     def saturated(self, y, dispersion): return -1 - jnp.log(y)
    >>> x, y = np.arange(6.0), np.array([1, 1, 4, 5, 9, 9])
    >>> bool(mtjax.fit_gmlm(x, y, 1, family=Exponential()).converged)
    True
    """

    default_link: ClassVar[str] = "log"
    has_dispersion: ClassVar[bool] = False
    support: ClassVar[str] = "this family cannot give that value"
    # Whether responses are labels, which a fit may be able to separate.
    separable: ClassVar[bool] = False
    # False if the entries of a response are correlated.
    independent: ClassVar[bool] = True
    # Whether the deviance may be a difference of large terms, which blurs that of a close fit.
    deviance_cancels: ClassVar[bool] = True

    @abc.abstractmethod
    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        """The unit deviance; not finite where the mean is impossible."""

    @abc.abstractmethod
    def variance(self, mean: Array) -> Array:
        """The variance at unit dispersion."""

    @abc.abstractmethod
    def saturated(self, y: Array, dispersion: Array) -> Array:
        """The log density of `y` when it is its own mean."""

    def supports(self, y: Data) -> Data | bool:
        return True

    def allows_any_predictor(self, link: AbstractLink) -> bool:
        """Whether every real predictor gives a possible mean, and has no units."""
        return isinstance(link, Log)

    def mean(self, eta: Array, link: AbstractLink) -> Array:
        return link.mean(eta)

    def predictor(self, mean: Array, link: AbstractLink) -> Array:
        """The predictor that gives a mean per trial."""
        return link.predictor(mean)

    def derivatives(self, y: Array, eta: Array, link: AbstractLink) -> tuple[Array, Array]:
        """The slope in eta of minus half the deviance, and its expected curvature."""
        slope = -jax.grad(lambda eta: self.deviance(y, eta, link).sum())(eta) / 2
        mean, change = jax.jvp(link.mean, (eta,), (jnp.ones_like(eta),))
        return slope, jnp.nan_to_num(change / self.variance(mean) * change, posinf=0)

    def information(self, curvature: Array, change: Array) -> Array:
        """The Fisher information in the predictor, of weighted `curvature`, times a change."""
        return curvature * change

    def response_variance(self, mean: Array) -> Array:
        """That of a response of this mean, at unit dispersion."""
        return self.variance(mean)

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        """Responses of the given means."""
        raise TypeError(f"Give {type(self).__name__} a `sample` method to draw responses from it.")

    @property
    def classes_coupled(self) -> int:
        """The length of a last axis whose entries are not independent; 1 if there is none."""
        return 1

    @property
    def free_parameter(self) -> Array | None:
        """Unconstrained numbers in the deviance that a fit is to estimate, if there are any."""
        return None

    def with_free_parameter(self, value: Array) -> Self:
        return self

    def for_response(self, y: Any) -> Self:
        """This family, with whatever it takes from the responses of a fit."""
        return self

    def encode(self, y: Any) -> Data:
        """The responses as numbers in the shape of the mean, NaN where missing."""
        if isinstance(y, AbstractSparse):
            raise TypeError(
                "Only `fit_ptotr` takes sparse counts; pass a dense `y`. To score a model on "
                "them, call `fit_ptotr` with `init=model, max_steps=0`."
            )
        return as_array("y", y)

    def can_separate(self, link: AbstractLink) -> bool:
        """Whether some responses are fitted best by an infinite predictor."""
        return self.separable

    def is_extreme(self, y: Array) -> Array:
        """Which responses those are."""
        return jnp.ones(y.shape, bool)

    def for_fitting(self, y: Data) -> Self:
        """An equivalent on these responses that is quicker to evaluate."""
        return self

    def for_prediction(self) -> Self:
        """This family, without what belongs to the fitted samples."""
        return self

    def per_trial(self, y: Array) -> tuple[Array, Array | float]:
        """The responses on the scale of the link's mean, and how many trials each stands for."""
        return y, 1.0

    def interior(self, mean: Array, margin: float) -> Array:
        """The mean, moved off the boundary of what the family allows."""
        return jnp.maximum(mean, margin * jnp.where(mean.any(), mean.mean(), 1))


def safe_log(y: Array) -> Array:
    """A logarithm to be multiplied by `y`; zero at zero, with a finite derivative."""
    return jnp.log(jnp.where(y > 0, y, 1))


def count_deviance(count: Array, mean: Array, log_ratio: Array) -> Array:
    """2 (count * log(count / mean) + mean - count), given that logarithm; the mean may be 0 with 0.

    For a large count near its mean those terms cancel, so there it is a series in the logarithm.
    """
    near = (abs(log_ratio) < _SERIES_REACH) & (count > 0)
    small = jnp.where(near, log_ratio, 0)
    series = 0.0
    for order in range(14 if small.dtype == jnp.float64 else 8, 1, -1):
        series = 1 / math.factorial(order) - small * series
    return 2 * jnp.where(near, count * small**2 * series, count * log_ratio + (mean - count))


def stirling_error(x: Array) -> Array:
    """log(x!) less Stirling's formula. Densities built on it cancel no large terms."""
    large, small = jnp.where(x < 15, 15, x), jnp.where(x < 15, x, 1)
    square = 1 / large**2
    series = 1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))
    direct = jax.lax.lgamma(small + 1) - (small + 0.5) * jnp.log(small) + small
    return jnp.where(x < 15, direct - math.log(2 * math.pi) / 2, series / large)


def poisson_saturated(y: Array) -> Array:
    """y log y - y - log(y!), from which the counting families' constants follow."""
    positive = jnp.where(y > 0, y, 1)
    return jnp.where(y > 0, -stirling_error(positive) - jnp.log(2 * math.pi * positive) / 2, 0)
