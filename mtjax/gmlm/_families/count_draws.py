"""Poisson and binomial draws, by inversion.

JAX's samplers are slower, and with large means their float32 arithmetic gives the wrong variance.
"""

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
    return _counts(key, mean, 0.0, -mean)


@jit()
def binomial(key: PRNGKeyArray, trials: Array | float, chance: Array) -> Array:
    """Counts in the dtype of the chance of a success. The rarer outcome is the one drawn."""
    trials, chance = lax.stop_gradient((jnp.floor(trials).astype(chance.dtype), chance))
    rarer = jnp.minimum(chance, 1 - chance)
    counts = jnp.minimum(_counts(key, trials * rarer, rarer, trials * jnp.log1p(-rarer)), trials)
    return jnp.where(chance > 0.5, trials - counts, counts)


def _counts(key: PRNGKeyArray, mean: Array, chance: Array | float, log_of_none: Array) -> Array:
    """Binomial counts, which at a `chance` of zero are Poisson."""
    # Past this, the probability of a count of zero would underflow.
    small = (mean >= 0) & (log_of_none > 0.7 * math.log(jnp.finfo(mean.dtype).tiny))
    share = jax.random.uniform(key, mean.shape, mean.dtype)
    of_none = jnp.exp(jnp.where(small, log_of_none, 0))
    counts = _inverted(share, jnp.where(small, mean, 0), chance, of_none)

    def with_large() -> Array:
        normal = jax.random.normal(jax.random.fold_in(key, 1), mean.shape, mean.dtype)
        return jnp.where(small, counts, _of_large_mean(normal, mean, chance))

    return lax.cond(small.all(), lambda: counts, with_large)


def _of_large_mean(normal: Array, mean: Array, chance: Array | float) -> Array:
    """The count at the quantile of a normal draw, by its Cornish-Fisher expansion.

    Where it is used, the distribution function is off by about 2e-5 at most.
    """
    deviation = jnp.sqrt(mean * (1 - chance))
    both = chance * (1 - chance)
    skew = (2 + 2 * chance + (1 - 2 * chance) * normal**2) / 6
    tails = normal * (14 * both - 2 - (1 + 2 * both) * normal**2) / (72 * deviation)
    whole = jnp.floor(mean)
    return jnp.maximum(whole + jnp.floor(mean - whole + deviation * normal + skew + tails), 0)


def _inverted(share: Array, mean: Array, chance: Array | float, of_none: Array) -> Array:
    """The least count whose cumulative probability exceeds `share`."""
    least = epsilon(mean) / 100

    def steps(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # While a draw is open, `left` is what remains of its share; then it is -1 - count.
        count, probability, left = state
        for _ in range(_UNROLLED):
            done = (left < probability) | ((count > mean) & (probability < least))
            left = jnp.where(left < 0, left, jnp.where(done, -1 - count, left - probability))
            probability *= (mean - chance * count) * (1 / ((1 - chance) * (count + 1)))
            count += 1
        return count, probability, left

    start = jnp.zeros((), mean.dtype), of_none, share
    return -1 - lax.while_loop(lambda state: (state[2] >= 0).any(), steps, start)[2]
