"""Standard deviations and intervals of an m-tensor model's predictions."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._batches import in_batches
from .._inputs import normal_reach
from .._sharding import follows_data
from .._status import AbstractFit
from ._bases.base import Points
from ._models import AbstractMTensorModel

Values = Float[Array, "samples *outputs"]


class AbstractSpread(eqx.Module):
    """What a fit keeps for its error bars."""

    @abc.abstractmethod
    def factored(self) -> Any:
        """A function from points to their variance, in units of its field `variance`.

        It also has the fields `basis`, `factor` and `noise`, the variance of an observation.
        """


def _of_function(spread: Any, x: Points) -> Array:
    return jnp.sqrt(spread(x))[:, None] * jnp.sqrt(spread.variance)


def _of_observation(spread: Any, x: Points) -> Array:
    return jnp.sqrt(spread(x) + spread.noise)[:, None] * jnp.sqrt(spread.variance)


def deviations(model: AbstractMTensorModel, spread: AbstractSpread, x: Any, noise: bool) -> Values:
    points = model.basis.points(x, model.names)
    factored = spread.factored()
    width = len(factored.factor) + factored.basis.scale.size
    values = in_batches(_of_observation if noise else _of_function, factored, points, width)
    return values.reshape(len(values), *model.intercept.shape)


class AbstractFitWithErrorBars(AbstractFit):
    model: eqx.AbstractVar[AbstractMTensorModel]
    spread: eqx.AbstractVar[AbstractSpread | None]

    @follows_data(per_sample=True)
    def predict_std(self, x: ArrayLike, *, noise: bool = True) -> Values:
        """The standard deviation of a new observation; with `noise=False`, of the function."""
        if self.spread is None:
            raise ValueError("This fit has no error bars; fit again without naming a `solver`.")
        return deviations(self.model, self.spread, x, noise)

    def predict_interval(
        self, x: ArrayLike, *, level: float = 0.95, noise: bool = True
    ) -> tuple[Values, Values]:
        """The low and high ends for a new observation; with `noise=False`, for the function."""
        mean = self.model.predict(x)
        reach = normal_reach(level) * self.predict_std(x, noise=noise)
        return mean - reach, mean + reach
