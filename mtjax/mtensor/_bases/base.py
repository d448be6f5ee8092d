"""What a basis of one input must say."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._inputs import Data, as_parameter
from ..._jit import is_concrete
from ..._modules import AbstractModule
from ..._trainable import FROZEN

Domain = tuple[ArrayLike, ArrayLike]
Scalar = Float[Array, ""]
Points = Float[Array, "samples inputs"]
Weights = Float[Array, " samples"]


def as_domain(domain: Any) -> tuple[Data, Data] | None:
    if domain is None:
        return None
    try:
        low, high = domain
    except (TypeError, ValueError):
        raise ValueError(
            "`domain` must be `(low, high)`, each a number or one number per input."
        ) from None
    low, high = as_parameter("domain", low), as_parameter("domain", high)
    if max(low.ndim, high.ndim) > 1 or len({low.size, high.size} - {1}) > 1:
        raise ValueError(f"`domain` has ends of shapes {low.shape} and {high.shape}.")
    if is_concrete(low, high) and np.any(low >= high):
        raise ValueError(f"`domain` must have low < high, but is ({low}, {high}).")
    return low, high


def _as_scale(scale: Any) -> Data | None:
    return None if scale is None else as_parameter("scale", scale)


def extent(x: Points, weights: Weights) -> tuple[Array, Array]:
    """The least and greatest value of each input, over the samples of positive weight."""
    live = weights[:, None] > 0
    return jnp.where(live, x, jnp.inf).min(axis=0), jnp.where(live, x, -jnp.inf).max(axis=0)


class AbstractBasis(AbstractModule):
    """The functions of one input, the first being 1. A subclass gives `size` and `functions`.

    `domain=(low, high)` is mapped to [-1, 1], and by default comes from the data. `scale`
    multiplies the non-constant functions; it broadcasts to (inputs, size - 1), and its default
    suits the number of inputs. A basis is continued outside its domain, not clipped.
    """

    domain: tuple[Data, Data] | None = eqx.field(
        metadata=FROZEN, converter=as_domain, default=None, kw_only=True
    )
    scale: Data | None = eqx.field(converter=_as_scale, default=None, kw_only=True)

    # Whether the functions stay bounded outside the domain.
    bounded: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of functions, the constant included."""

    @abc.abstractmethod
    def functions(self, t: Scalar) -> Float[Array, " size-1"]:
        """The non-constant functions, unscaled, at a point `t` in the units of [-1, 1]."""

    @property
    def degrees(self) -> np.ndarray:
        """The degree or harmonic of each non-constant function, from 1."""
        return np.arange(1, self.size)

    def default_domain(self, x: Points, weights: Weights) -> tuple[Array, Array]:
        return extent(x, weights)

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        """The default scale of each function, before allowing for the number of inputs."""
        return 0.5 ** np.minimum(self.degrees - 1, 10)

    def written(self, name: str, centre: float, slope: float) -> tuple[list[str], np.ndarray]:
        """Labels of expressions in the input, and each function as a sum of 1 and those."""
        t = f"{slope:.12g}*({name} - {centre:.12g})"
        labels = [f"{type(self).__name__}_{j}({t})" for j in range(1, self.size)]
        return labels, np.eye(self.size)[1:]
