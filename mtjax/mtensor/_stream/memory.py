"""Streaming ALI: kernel recursive least squares (Engel, Mannor and Meir 2004) on a row budget.

A new sample updates the coefficients at once, by recursive least squares. It then waits, and a
block of samples competes with the kept rows for their places. Past samples live on in normal
equations. When the rows change, a reservoir of samples tells how to carry those over.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ..._linalg import cholesky, cholesky_solve, epsilon
from ..._modules import replace
from .._bases.base import Points
from .._problem import Problem
from .._solvers.features import Span
from .._solvers.rows import select_rows, span_of

# A new row takes a kept row's place only if it is this many times farther from the span, in
# squared distance, since every exchange blurs the past samples a little.
_INCUMBENCY = 3.0
# Samples in the reservoir, for each kept row.
_RESERVOIR = 8


class Samples(NamedTuple):
    x: Points
    y: Float[Array, "samples outputs"]
    weights: Float[Array, " samples"]


class Reservoir(NamedTuple):
    """Of the `seen` samples, those of the greatest keys, which spread evenly over the stream."""

    samples: Samples
    keys: Float[Array, " samples"]
    seen: Int[Array, ""]

    def offered(self, new: Samples) -> "Reservoir":
        live = new.weights > 0
        hashes = (self.seen + live.cumsum()).astype(jnp.uint32) * np.uint32(2654435769)
        keys = jnp.append(self.keys, jnp.where(live, hashes.astype(self.keys.dtype), -1))
        keys, best = lax.top_k(keys, len(self.keys))
        samples = Samples(*(array[best] for array in _joined(self.samples, new)))
        return Reservoir(samples, keys, self.seen + live.sum(dtype=jnp.int32))


def _joined(*parts: Samples) -> Samples:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


class Memory(NamedTuple):
    # The kept points, with weight one, and their span.
    kept: Problem
    span: Span
    reservoir: Reservoir
    normal: Float[Array, "features features"]
    right: Float[Array, "features outputs"]
    # These two also hold the waiting samples.
    inverse: Float[Array, "features features"]
    coefficients: Float[Array, "features outputs"]
    waiting: Samples
    place: Int[Array, ""]
    tol: Float[Array, ""]


def _features(kept: Problem, span: Span, x: Points) -> Float[Array, "features samples"]:
    return span.features(kept.basis(x)) * (span.rows >= 0)[:, None]


def _solve(normal: Array, used: Array, right: Array) -> Array:
    """NaN if the features that are `used` are dependent."""
    normal += jnp.diag(jnp.where(used, len(used) * epsilon(normal) * jnp.diag(normal), 1))
    factor, factored = cholesky(normal)
    return jnp.where(factored, cholesky_solve(lambda v: normal @ v, factor, right), jnp.nan)


def _carried(memory: Memory, span: Span) -> tuple[Array, Array]:
    """The past samples' normal equations in a new span.

    The new features are regressed on the old over the reservoir. What that explains comes from the
    old equations, which hold every sample, and only the rest is estimated from the reservoir.
    """
    kept, (past, keys, seen) = memory.kept, memory.reservoir
    x, y, weights = _joined(past, Samples(kept.x, kept.y, 0 * kept.weights))
    old, new = (_features(kept, one, x) for one in (memory.span, span))
    # Once samples are missing, the kept rows join in so that no old feature is unseen.
    anchored = old * jnp.append(past.weights, kept.weights * (seen > len(keys)) * weights.max())
    change = _solve(anchored @ old.T, kept.weights > 0, anchored @ new.T).T
    rest = new - change @ old
    weighted = rest * weights * jnp.maximum(seen / len(keys), 1).astype(x.dtype)
    return (
        change @ memory.normal @ change.T + weighted @ rest.T,
        change @ memory.right + weighted @ (y - old.T @ memory.coefficients),
    )


def merged(memory: Memory, *more: Samples) -> Memory:
    """Choose rows anew among the kept, the waiting and any more, and solve afresh."""
    kept, capacity, waiting = memory.kept, memory.kept.samples, memory.waiting
    new = _joined(waiting, *more)
    priority = jnp.append(_INCUMBENCY * kept.weights, new.weights > 0)
    pool = replace(kept, x=jnp.vstack([kept.x, new.x]), weights=priority)
    # Rows that differ by little more than rounding would fill the budget, and then be exchanged.
    tol = jnp.maximum(memory.tol, epsilon(kept.x) ** 0.7)
    span = span_of(pool, *select_rows(pool, tol, capacity))
    used, values = span.rows >= 0, _features(kept, span, new.x)
    normal, right = _carried(memory, span)
    normal += values * new.weights @ values.T
    right += values * new.weights @ new.y
    inverse = _solve(normal, used, jnp.eye(capacity, dtype=normal.dtype))
    coefficients = inverse @ right
    coefficients += inverse @ (right - normal @ coefficients)
    return Memory(
        replace(kept, x=pool.x[span.rows], weights=used.astype(normal.dtype)),
        span,
        memory.reservoir.offered(new),
        normal,
        right,
        inverse,
        coefficients,
        waiting._replace(weights=0 * waiting.weights),
        0 * memory.place,
        memory.tol,
    )


def empty(problem: Problem, tol: Any, capacity: int) -> Memory:
    """With the problem's basis, and none of its samples."""
    x = problem.x

    def none(count: int) -> Samples:
        zeros = jnp.zeros((count, problem.y.shape[1]), x.dtype)
        return Samples(jnp.tile(x[:1], (count, 1)), zeros, zeros[:, 0])

    kept, zero = replace(problem, **none(capacity)._asdict()), jnp.zeros((), jnp.int32)
    nothing, past = jnp.zeros((capacity, capacity), x.dtype), none(_RESERVOIR * capacity)
    span = Span(jnp.full(capacity, -1, jnp.int32), kept.basis(kept.x), nothing, kept.weights)
    waiting = none(max(capacity // 4, 4))
    reservoir, tol = Reservoir(past, past.weights - 1, zero), jnp.asarray(tol, x.dtype)
    return Memory(kept, span, reservoir, nothing, kept.y, nothing, kept.y, waiting, zero, tol)


def extended(memory: Memory, one: Samples) -> Memory:
    """After a step of recursive least squares; and merged, if the waiting samples fill a block."""
    features, weight = _features(memory.kept, memory.span, one.x)[:, 0], one.weights[0]
    pull = memory.inverse @ features
    gain = weight * pull / (1 + weight * features @ pull)
    error = one.y[0] - features @ memory.coefficients
    memory = memory._replace(
        inverse=memory.inverse - jnp.outer(gain, pull),
        coefficients=memory.coefficients + jnp.outer(gain, error),
        waiting=jax.tree.map(lambda a, b: a.at[memory.place].set(b[0]), memory.waiting, one),
        place=memory.place + 1,
    )
    return lax.cond(memory.place == len(memory.waiting.x), merged, lambda memory: memory, memory)
