"""The entry points of streaming."""

from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from ..._inputs import (
    Names,
    as_array,
    by_name,
    cast,
    column_names,
    filled,
    finite,
    require,
    require_nonnegative,
    response_columns,
)
from ..._jit import array_library, is_concrete, is_eager, jit
from ..._modules import replace
from ..._sharding import follows_data
from ..._status import AbstractFit, Status
from ..._threads import threads_for
from ..._trainable import FROZEN
from .._bases.base import AbstractBasis
from .._bases.polynomials import Legendre
from .._checks import pose
from .._models import KernelModel
from .._problem import Problem
from .._product_basis import ProductBasis, group_inputs
from .._solvers.ali import ALI
from .memory import Memory, Samples, empty, extended, merged


@final
class StreamFit(AbstractFit):
    """A fit that takes more samples. Its shapes never change, so `lax.scan` can carry it."""

    status: Status
    samples: Int[Array, ""]
    memory: Memory = eqx.field(metadata=FROZEN, repr=False)
    response_names: Names = eqx.field(static=True, default=None)

    @property
    def model(self) -> KernelModel:
        """The model of all samples so far."""
        return _model(self.memory)

    @property
    def rank(self) -> Int[Array, ""]:
        """The number of rows that are kept."""
        return (self.memory.kept.weights > 0).sum()

    @follows_data()
    def update(self, x: Any, y: Any, weights: Any = 1.0) -> "StreamFit":
        """The fit with one more sample, or a batch.

        For r rows kept, a sample costs O(r * (inputs * functions + r)) on average. Under jit, a
        sample that is not finite is left out, and the status becomes `invalid_input`.
        """
        kept = self.memory.kept
        y = as_array("y", by_name(y, self.response_names, "y", sample=not column_names(y)))
        shape, dtype, sample = kept.offset.shape, kept.x.dtype, y.shape == kept.offset.shape
        x, weights = kept.basis.points(x, kept.names, sample=sample), as_array("weights", weights)
        batch = () if sample else (len(x),)
        if y.shape != batch + shape or weights.shape not in ((), batch):
            raise ValueError(
                f"`y` and `weights` have shapes {y.shape} and {weights.shape}, not "
                f"{batch + shape} and {batch}."
            )
        require("y", y, finite(y), "fill it in or drop that sample")
        require_nonnegative("weights", weights)
        y, weights = cast("y", y, dtype), cast("weights", weights, dtype)
        if sample:
            return _with_one(self, Samples(x[None], y.reshape(1, -1), weights.reshape(1)))
        xp, size = array_library(x, y, weights), _batch_size(kept.samples)
        arrays = x, y.reshape(len(x), kept.offset.size), xp.broadcast_to(weights, batch)
        chunks = Samples(*(filled(a, size).reshape(-1, size, *a.shape[1:]) for a in arrays))
        if not is_eager():
            return lax.scan(lambda fit, chunk: (_with_many(fit, chunk), None), self, chunks)[0]
        with threads_for(kept.samples**2):
            for chunk in zip(*chunks, strict=True):
                self = _with_many(self, Samples(*chunk))
            return jax.block_until_ready(self)

    def _facts(self) -> tuple[str, dict[str, object]]:
        rows = f"{self.rank} of at most {self.memory.kept.samples}"
        return "Streamed m-tensor regression", {"samples": self.samples, "rows": rows}


@follows_data()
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
    numbers = 30 * capacity**2 + 2 * problem.samples * (capacity + problem.basis.scale.size)
    problem.require_memory(numbers, "Lower `max_rows`, or begin with fewer samples.")
    groups, size = group_inputs(basis, problem.x.shape[1]), _batch_size(capacity)
    begun = _begin(problem, groups, solver.tol, capacity, max(size, problem.samples))
    with threads_for(capacity**2):
        fit = jax.block_until_ready(_with_many(*begun))
    if is_concrete(fit) and not (used := np.any(fit.memory.kept.basis.scale, axis=1)).all():
        raise ValueError(
            f"Input {used.argmin()} does not vary in the first samples; give the basis a `domain`."
        )
    return replace(fit, response_names=response_columns(y))


def _batch_size(capacity: int) -> int:
    return max(2 * capacity, 256)


@jit("capacity", "size")
def _begin(
    problem: Problem, groups: Any, tol: Any, capacity: int, size: int
) -> tuple[StreamFit, Samples]:
    """An empty fit, and its first samples filled up to `size`, as `update` would pass them."""
    # The corners of a given domain stand in for the samples to come.
    x, weights = (
        jnp.vstack([problem.x, problem.basis.box]),
        jnp.pad(problem.weights, (0, 2), "maximum"),
    )
    problem = replace(problem, basis=ProductBasis.from_data(groups, x, weights))

    status = Status.where(problem.valid, Status.success, Status.invalid_input)
    first = problem.x, problem.y + problem.offset.ravel(), problem.weights
    fit = StreamFit(status, jnp.zeros((), jnp.int32), empty(problem, tol, capacity))
    return fit, Samples(*(filled(array, size) for array in first))


def _checked(status: Status, memory: Memory) -> Status:
    sound = jnp.isfinite(memory.coefficients).all() | (status != Status.success)
    return Status.where(sound, status, Status.not_finite)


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
    memory = merged(fit.memory, new)
    return replace(fit, status=_checked(fit.status, memory), memory=memory)


@jit()
def _with_one(fit: StreamFit, new: Samples) -> StreamFit:
    fit, new = _admitted(fit, new)
    memory = extended(fit.memory, new)
    return replace(fit, status=_checked(fit.status, memory), memory=memory)


@jit()
def _model(memory: Memory) -> KernelModel:
    return memory.span.model(memory.kept, memory.coefficients)
