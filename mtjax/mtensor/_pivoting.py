"""Choosing rows that nearly span the rest, by pivoted Cholesky in blocks.

The first row, the anchor, is eliminated by formula. With an intercept it stands for the constant
function, and what remains is the Gram matrix of the other rows' differences from it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .._sharding import map_shards
from ._gram import Cores, excess_diagonal, gram
from ._solve import rounding_level

_BLOCK = 128
_CANDIDATES = 256
# A block ends when its pivots have fallen this far, since better ones then wait elsewhere.
_DECAY = 0.05


class Pivots(NamedTuple):
    """The chosen rows, -1 for empty places, and the upper Cholesky factor of their Gram matrix.

    `columns` is the factor over all rows, the anchor's column first, where it was kept.
    """

    rows: Int[Array, " capacity"]
    factor: Float[Array, "capacity capacity"]
    columns: Float[Array, "capacity+1 samples"] | None


def _pivot_block(
    matrix: Array, remaining: Array, weights: Array, floor: Array, room: Array, block: int
) -> tuple[Array, Array]:
    """Pick up to `block` candidates greedily. Return them, -1 if not, and their inverse factor.

    The inverse is built in extra columns, since a call to LAPACK here would leave its threads
    spinning while the next Gram tiles are computed.
    """
    count, dtype = len(matrix), matrix.dtype
    least = _DECAY * jnp.where(remaining > floor, weights * remaining, 0).max()

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        picks, factor, remaining = state
        score = jnp.where(remaining > floor, weights * remaining, 0)
        pick = jnp.argmax(score).astype(jnp.int32)
        take = (score[pick] > least) & (j < room)
        line = jnp.append(matrix[pick], jnp.arange(block) == j) - factor[:, pick] @ factor
        line = jnp.where(take, line * lax.rsqrt(remaining[pick]), 0)
        remaining = (remaining - line[:count] ** 2).at[pick].multiply(~take)
        return picks.at[j].set(jnp.where(take, pick, -1)), factor.at[j].set(line), remaining

    start = jnp.full(block, -1, jnp.int32), jnp.zeros((block, count + block), dtype), remaining
    picks, factor, _ = lax.fori_loop(0, block, step, start)
    return picks, factor[:, count:]


def _columns(cores: Cores, few: Cores) -> Float[Array, "samples few"]:
    def of_rows(rows: Array) -> Array:
        return gram(jnp.moveaxis(rows, 0, -1), few, excess=True)

    return map_shards(of_rows, jnp.moveaxis(cores, -1, 0))


def pivoted_cholesky(
    cores: Cores, weights: Array, anchor: Cores, intercept: bool, tol: Array, capacity: int
) -> Pivots:
    """Choose rows while one is farther than `tol` from the span of the anchor and the chosen.

    That is its squared distance, over the squared norm of its non-constant features. The row of
    the greatest weighted distance goes first. Memory is O(samples * capacity).
    """
    samples = cores.shape[-1]
    block, candidates = min(_BLOCK, capacity, samples), min(_CANDIDATES, samples)
    own, edge = excess_diagonal(anchor)[0], _columns(cores, anchor)[:, 0]

    def eliminated(excess: Array, left: Array, right: Array) -> Array:
        shared = left + right - own
        return excess - (shared if intercept else (shared + left * right) / (1 + own))

    def residual(factor: Array, count: Array, rows: Array, columns: Array | slice) -> Array:
        def subtract(index: Array, matrix: Array) -> Array:
            lines = lax.dynamic_slice_in_dim(factor, 1 + index * block, block)
            return matrix - lines[:, rows].T @ lines[:, columns]

        excess = _columns(cores[..., columns], cores[..., rows]).T
        matrix = eliminated(excess, edge[rows, None], edge[columns])
        return lax.fori_loop(0, -(-count // block), subtract, matrix)

    diagonal = excess_diagonal(cores)
    rounding = rounding_level(capacity, cores) * jnp.maximum(diagonal, own)
    floor = jnp.where(weights > 0, jnp.maximum(tol * diagonal, rounding), jnp.inf)

    def scores(remaining: Array) -> Array:
        return jnp.where(remaining > floor, weights * remaining, 0)

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, rows, factor, remaining = state
        best = lax.top_k(scores(remaining), candidates)[1]
        matrix, room = residual(factor, count, best, best), capacity - count
        picks, inverse = _pivot_block(
            matrix, remaining[best], weights[best], floor[best], room, block
        )
        taken, picked = picks >= 0, best[picks]
        lines = inverse @ residual(factor, count, picked, slice(None))
        remaining = (remaining - (lines**2).sum(axis=0)).at[picked].multiply(~taken)
        return (
            count + taken.sum(dtype=count.dtype),
            lax.dynamic_update_slice_in_dim(rows, jnp.where(taken, picked, -1), count, 0),
            lax.dynamic_update_slice_in_dim(factor, lines, count + 1, 0),
            remaining,
        )

    first = jnp.ones_like(edge) if intercept else (1 + edge) / (1 + own)
    _, rows, factor, _ = lax.while_loop(
        lambda state: (state[0] < capacity) & (scores(state[3]).max() > 0),
        extend,
        (
            jnp.zeros((), jnp.int32),
            jnp.full(capacity + block, -1, jnp.int32),
            jnp.pad(first[None], [(0, capacity + block), (0, 0)]),
            eliminated(diagonal, edge, edge),
        ),
    )
    rows, columns = rows[:capacity], factor[: capacity + 1]
    factor = jnp.where(rows >= 0, columns[1:, rows], jnp.eye(capacity, dtype=bool))
    # Rows whose norms overflow would only be passed over; this makes the fit report them.
    return Pivots(rows, jnp.where(jnp.isfinite(diagonal).all(), factor, jnp.nan), columns)
