"""Finding the samples that are copies of one another, which must be held out together."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ._jit import jit

Rows = Float[Array, "samples _"]


def _hashes(rows: Rows) -> Int[Array, " samples"]:
    """Integer arithmetic gives equal rows equal sums, in whatever order it adds."""
    unsigned_zeros = jnp.where(rows == 0, 0, rows)
    words = lax.bitcast_convert_type(unsigned_zeros, jnp.uint32).reshape(len(rows), -1)
    multipliers = np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype=np.uint32)
    mixed = (words ^ (words >> 15)) * (multipliers | 1)
    return (mixed ^ (mixed >> 13)).sum(axis=1, dtype=jnp.uint32)


def _changes(rows: Rows) -> Bool[Array, " samples"]:
    """Whether each row differs from the one before it."""
    return jnp.append(True, (rows[1:] != rows[:-1]).any(axis=1))


@jit()
def first_copies(x: Rows, y: Rows, live: Bool[Array, " samples"]) -> Int[Array, " samples"]:
    """For each sample, the first of the `live` samples that it is a copy of, or else itself.

    Equal samples are copies, unless their `x` also occurs with another `y`. Then that point was
    measured again and again, as happens with counts or labels on a few levels, and the values can
    agree by chance. Such samples count as copies only as often as the whole table is repeated.
    """
    places = jnp.arange(len(x), dtype=jnp.int32)
    *_, order = lax.sort((~live, _hashes(x), _hashes(y), places), num_keys=4)
    new_point = _changes(x[order]) | ~live[order]
    new_sample = new_point | _changes(y[order])
    point_start = lax.cummax(places * new_point)
    sample_start = lax.cummax(places * new_sample)

    values_at_point = jnp.zeros_like(places).at[point_start].add(new_sample.astype(jnp.int32))
    counts = jnp.zeros_like(places).at[sample_start].add(live[order].astype(jnp.int32))
    repeats = jnp.maximum(_common_divisor(counts), 1)
    pack_start = places - (places - sample_start) % repeats
    start = jnp.where(values_at_point[point_start] > 1, pack_start, sample_start)
    return places.at[order].set(order[start])


def _common_divisor(counts: Int[Array, " _"]) -> Int[Array, ""]:
    """Euclid's algorithm: a remainder is a multiple of the answer too, and a smaller one."""

    def remainder(divisor: Array) -> Array:
        return (counts % jnp.maximum(divisor, 1)).max()

    def reduce(divisor: Array) -> Array:
        return jnp.gcd(divisor, remainder(divisor))

    return lax.while_loop(lambda divisor: remainder(divisor) > 0, reduce, counts.max())
