"""Streaming ALI: kernel recursive least squares (Engel, Mannor and Meir 2004) on a row budget.

A new sample updates the coefficients at once, by recursive least squares. It then waits, and a
block of samples competes with the kept rows for their places. Past samples live on in normal
equations. When the rows change, a reservoir of samples tells how to carry those over.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from .._inputs import as_array, cast, finite, require
from .._jit import array_library, is_concrete, is_eager, jit
from .._linalg import cholesky, cholesky_solve, epsilon
from .._modules import replace
from .._status import AbstractFit, Status
from .._trainable import FROZEN
from ._bases import AbstractBasis, Legendre, Points
from ._fit import pose
from ._models import KernelModel
from ._product_basis import ProductBasis, group_inputs
from ._solvers.ali import ALI
from ._solvers.base import Problem
from ._solvers.features import Span
from ._solvers.rows import select_rows, span_of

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


@final
class StreamFit(AbstractFit):
    """A fit that takes more samples. Its shapes never change, so `lax.scan` can carry it."""

    status: Status
    samples: Int[Array, ""]
    memory: Memory = eqx.field(metadata=FROZEN, repr=False)

    @property
    def model(self) -> KernelModel:
        """The model of all samples so far."""
        return _model(self.memory)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of rows that are kept."""
        return (self.memory.kept.weights > 0).sum()

    def update(self, x: Any, y: Any, weights: Any = 1.0) -> "StreamFit":
        """The fit with one more sample, or a batch.

        For r rows kept, a sample costs O(r * (inputs * functions + r)) on average. Under jit, a
        sample that is not finite is left out, and the status becomes `invalid_input`.
        """
        kept, y = self.memory.kept, as_array("y", y)
        shape, dtype, sample = kept.offset.shape, kept.x.dtype, y.shape == kept.offset.shape
        x, weights = kept.basis.points(x, kept.names, sample=sample), as_array("weights", weights)
        batch = () if sample else (len(x),)
        if y.shape != batch + shape or weights.shape not in ((), batch):
            raise ValueError(
                f"`y` and `weights` have shapes {y.shape} and {weights.shape}, not "
                f"{batch + shape} and {batch}."
            )
        require("y", y, finite(y), "fill it in or drop that sample")
        require("weights", weights, finite(weights) & (weights >= 0), "weights are finite and >= 0")
        y, weights = cast("y", y, dtype), cast("weights", weights, dtype)
        if sample:
            return _with_one(self, Samples(x[None], y.reshape(1, -1), weights.reshape(1)))
        xp, size = array_library(x, y, weights), max(2 * kept.samples, 256)
        arrays = x, y.reshape(len(x), kept.offset.size), xp.broadcast_to(weights, batch)
        padded = (xp.pad(a, [(0, -len(a) % size)] + [(0, 0)] * (a.ndim - 1)) for a in arrays)
        chunks = Samples(*(a.reshape(-1, size, *a.shape[1:]) for a in padded))
        if not is_eager():
            return lax.scan(lambda fit, chunk: (_with_many(fit, chunk), None), self, chunks)[0]
        for chunk in zip(*chunks, strict=True):
            self = _with_many(self, Samples(*chunk))
        return self

    def _facts(self) -> tuple[str, dict[str, object]]:
        rows = f"{self.rank} of at most {self.memory.kept.samples}"
        return "Streamed m-tensor regression", {"samples": self.samples, "rows": rows}


def fit_stream(
    x: ArrayLike,
    y: ArrayLike,
    basis: AbstractBasis | Sequence[AbstractBasis] = Legendre(4),
    solver: ALI = ALI(max_rows=200),
    *,
    weights: ArrayLike | None = None,
) -> StreamFit:
    """Begin an `ALI` fit that `update` can add samples to. The arguments are `fit_mtensor`'s.

    The first samples settle the basis, so give it a `domain` unless they span the inputs' range.

    >>> x = np.random.default_rng(0).uniform(size=(300, 2))
    >>> y = x[:, 0] * x[:, 1]
    >>> fit = mtjax.fit_stream(x[:1], y[:1], mtjax.Legendre(2, domain=(0, 1)))
    >>> fit, _ = jax.lax.scan(lambda fit, row: (fit.update(*row), None), fit, (x[1:], y[1:]))
    >>> round(float(fit.model([0.5, 0.2])), 8), int(fit.rank)
    (0.1, 9)
    """
    if not isinstance(solver, ALI) or solver.max_rows is None:
        raise ValueError("A stream needs a budget of rows: `solver=mtjax.ALI(max_rows=...)`.")
    problem = pose(x, y, weights, basis, solver)
    capacity = min(solver.max_rows, problem.features)
    problem.require_memory(30 * capacity**2, "Lower `max_rows`.")
    fit = _begin(problem, group_inputs(basis, problem.x.shape[1]), solver.tol, capacity)
    if is_concrete(fit) and not (used := np.any(fit.memory.kept.basis.scale, axis=1)).all():
        raise ValueError(
            f"Input {used.argmin()} does not vary in the first samples; give the basis a `domain`."
        )
    return fit


@jit("capacity")
def _begin(problem: Problem, groups: Any, tol: Any, capacity: int) -> StreamFit:
    # The corners of a given domain stand in for the samples to come.
    x, weights = (
        jnp.vstack([problem.x, problem.basis.box]),
        jnp.pad(problem.weights, (0, 2), "maximum"),
    )
    problem = replace(problem, basis=ProductBasis.from_data(groups, x, weights))

    def none(count: int) -> Samples:
        zeros = jnp.zeros((count, problem.y.shape[1]), x.dtype)
        return Samples(jnp.tile(x[:1], (count, 1)), zeros, zeros[:, 0])

    kept, zero = replace(problem, **none(capacity)._asdict()), jnp.zeros((), jnp.int32)
    nothing, past = jnp.zeros((capacity, capacity), x.dtype), none(_RESERVOIR * capacity)
    span = Span(jnp.full(capacity, -1), kept.basis(kept.x), nothing, kept.weights)
    waiting = none(max(capacity // 4, 4))
    reservoir, tol = Reservoir(past, past.weights - 1, zero), jnp.asarray(tol, x.dtype)
    memory = Memory(kept, span, reservoir, nothing, kept.y, nothing, kept.y, waiting, zero, tol)
    memory = _merged(memory, Samples(problem.x, problem.y, problem.weights))
    status = Status.where(problem.valid, Status.success, Status.invalid_input)
    return StreamFit(_checked(status, memory), (problem.weights > 0).sum(dtype=jnp.int32), memory)


def _checked(status: Status, memory: Memory) -> Status:
    sound = jnp.isfinite(memory.coefficients).all() | (status != Status.success)
    return Status.where(sound, status, Status.not_finite)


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


def _merged(memory: Memory, *more: Samples) -> Memory:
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


def _admitted(fit: StreamFit, new: Samples) -> tuple[StreamFit, Samples]:
    """Count the samples, and make those that are bad or of weight zero harmless."""
    kept = fit.memory.kept
    good = jnp.isfinite(jnp.column_stack(new)).all(axis=1) & (new.weights >= 0)
    live = good & (new.weights > 0)
    status = Status.where((good | (new.weights == 0)).all(), fit.status, Status.invalid_input)
    x = jnp.where(live[:, None], new.x, kept.x[0])
    y = jnp.where(live[:, None], new.y - kept.offset.ravel(), 0)
    fit = replace(fit, status=status, samples=fit.samples + live.sum(dtype=jnp.int32))
    return fit, Samples(x, y, jnp.where(live, new.weights, 0))


@jit()
def _with_many(fit: StreamFit, new: Samples) -> StreamFit:
    fit, new = _admitted(fit, new)
    memory = _merged(fit.memory, new)
    return replace(fit, status=_checked(fit.status, memory), memory=memory)


@jit()
def _with_one(fit: StreamFit, new: Samples) -> StreamFit:
    fit, new = _admitted(fit, new)
    memory, weight = fit.memory, new.weights[0]
    features = _features(memory.kept, memory.span, new.x)[:, 0]
    pull = memory.inverse @ features
    gain = weight * pull / (1 + weight * features @ pull)
    error = new.y[0] - features @ memory.coefficients
    memory = memory._replace(
        inverse=memory.inverse - jnp.outer(gain, pull),
        coefficients=memory.coefficients + jnp.outer(gain, error),
        waiting=jax.tree.map(lambda a, b: a.at[memory.place].set(b[0]), memory.waiting, new),
        place=memory.place + 1,
    )
    full = memory.place == len(memory.waiting.x)
    memory = lax.cond(full, _merged, lambda memory: memory, memory)
    return replace(fit, status=_checked(fit.status, memory), memory=memory)


@jit()
def _model(memory: Memory) -> KernelModel:
    return memory.span.model(memory.kept, memory.coefficients)
