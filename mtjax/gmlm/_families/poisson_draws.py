"""Poisson draws by inversion. JAX's sampler is slower, and always works in float32."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ..._jit import jit
from ..._linalg import epsilon

_UNROLLED = 16


@jit()
def poisson(key: PRNGKeyArray, mean: Array) -> Array:
    """Counts in the dtype of their means."""
    mean = lax.stop_gradient(mean)
    # Past this, the chance of a zero would underflow.
    small = (mean >= 0) & (mean < -0.7 * math.log(jnp.finfo(mean.dtype).tiny))
    counts = _inverted(jax.random.uniform(key, mean.shape, mean.dtype), jnp.where(small, mean, 0))

    def with_large() -> Array:
        normal = jax.random.normal(jax.random.fold_in(key, 1), mean.shape, mean.dtype)
        return jnp.where(small, counts, _of_large_mean(normal, mean))

    return lax.cond(small.all(), lambda: counts, with_large)


def _of_large_mean(normal: Array, mean: Array) -> Array:
    """The count at the quantile of a normal draw, by its Cornish-Fisher expansion.

    From a mean of 60 up, the distribution function is off by less than 1e-5.
    """
    root, square = jnp.sqrt(mean), normal**2
    excess = root * normal + (2 + square) / 6 - normal * (2 + square) / (72 * root)
    excess += (-8 / 405 + square * (7 / 810 + square / 270)) / mean
    whole = jnp.floor(mean)
    return jnp.maximum(whole + jnp.floor(mean - whole + excess), 0)


def _inverted(share: Array, mean: Array) -> Array:
    """The least count whose cumulative probability exceeds `share`."""
    least = epsilon(mean) / 100

    def steps(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # While a draw is open, `left` is what remains of its share; then it is -1 - count.
        count, chance, left = state
        for _ in range(_UNROLLED):
            done = (left < chance) | ((count > mean) & (chance < least))
            left = jnp.where(left < 0, left, jnp.where(done, -1 - count, left - chance))
            count, chance = count + 1, chance * (mean * (1 / (count + 1)))
        return count, chance, left

    start = jnp.zeros((), mean.dtype), jnp.exp(-mean), share
    return -1 - lax.while_loop(lambda state: (state[2] >= 0).any(), steps, start)[2]
