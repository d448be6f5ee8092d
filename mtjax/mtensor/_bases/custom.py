"""A user's own functions as a basis."""

from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._jit import is_concrete
from .base import AbstractBasis, Points, Scalar, Weights


@final
class CustomBasis(AbstractBasis):
    """A JAX function from one number to a vector whose first entry is 1.

    It sees the input itself, unless a `domain` is given. The default scale evens out the sizes
    that the functions have on the data.

    >>> mtjax.CustomBasis(lambda x: jnp.array([1, x, jnp.exp(x)])).size
    3
    """

    function: Callable[[Scalar], ArrayLike] = eqx.field(static=True)

    def __check_init__(self):
        with jax.ensure_compile_time_eval():
            values = jnp.asarray(self.function(jnp.asarray(0.37)))
            if values.ndim != 1 or len(values) < 2 or (is_concrete(values) and values[0] != 1):
                raise ValueError(
                    "`function` must map one number to a vector of two or more whose first entry "
                    f"is 1, as `lambda x: jnp.array([1, x, x**2])` does; it gave {values}."
                )

    @property
    def size(self) -> int:
        return len(jax.eval_shape(self.functions, jnp.asarray(0.37))) + 1

    def functions(self, t: Scalar) -> Array:
        return jnp.asarray(self.function(t), t.dtype)[1:]

    def default_domain(self, x: Points, weights: Weights) -> tuple[Array, Array]:
        return -jnp.ones_like(x[0]), jnp.ones_like(x[0])

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        values = jax.vmap(jax.vmap(self.functions))(t)
        square = jnp.tensordot(weights / weights.sum(), values**2, 1) * (self.size - 1)
        return jax.lax.rsqrt(jnp.where(square > 0, square, 1))
