"""Fitting on the span of some rows, chosen to be almost linearly independent."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from ..._jit import is_concrete, is_eager, jit
from ..._modules import replace
from ..._sharding import row
from ..._threads import threads_for
from .._gram import gram
from .._pivoting import Pivots, pivoted_cholesky
from .._problem import Problem
from .._result import MTensorFit
from .features import Span, fit_span

_CHUNK = 16384
_FIRST_CAPACITY = 256


def rows_memory(problem: Problem, capacity: int) -> int:
    pool = min(problem.samples, capacity + _chunk_size(capacity))
    return pool * (capacity + 3 * problem.basis.scale.size) + 6 * capacity**2


def fit_independent_rows(
    problem: Problem, tol: ArrayLike, max_rows: int | None, alpha: Array | None
) -> MTensorFit:
    limit = min(problem.samples, problem.features, max_rows or problem.samples)
    capacity = limit if max_rows else min(limit, _FIRST_CAPACITY)
    while True:
        problem.require_memory(
            rows_memory(problem, capacity),
            f"That is for {capacity:,} rows; use `mtjax.ALI` with a smaller `max_rows`.",
        )
        with threads_for(capacity**2):
            fit = jax.block_until_ready(_fit(problem, tol, capacity, alpha))
        if max_rows is None and not is_concrete(fit.rank):
            raise ValueError("To be traced by jit or vmap, `ALI` needs `max_rows`.")
        if capacity == limit or int(fit.rank) < capacity:
            return _trimmed(fit) if is_eager() else fit
        capacity = min(limit, 4 * capacity)


@jit("capacity")
def _fit(problem: Problem, tol: ArrayLike, capacity: int, alpha: Array | None) -> MTensorFit:
    anchor, pivots = select_rows(problem, tol, capacity)
    return fit_span(problem, span_of(problem, anchor, pivots), alpha, pivots.columns)


def _chunk_size(capacity: int) -> int:
    return max(_CHUNK, 4 * capacity)


def anchor_row(problem: Problem) -> Array:
    """The most central of the heaviest rows."""
    basis, weights = problem.basis, problem.weights
    distance = (((problem.x - basis.centre) * basis.slope * basis.scale.any(axis=1)) ** 2).sum(
        axis=1
    )
    return jnp.argmin(jnp.where(weights == weights.max(), distance, jnp.inf)).astype(jnp.int32)


def select_rows(problem: Problem, tol: ArrayLike, capacity: int) -> tuple[Array, Pivots]:
    """Each chunk of rows competes with the winners so far, so memory does not grow with rows."""
    problem, tol = lax.stop_gradient((problem, tol))
    basis, x, weights = problem.basis, problem.x, problem.weights / problem.weights.max()
    tol = jnp.asarray(tol, x.dtype)
    anchor = anchor_row(problem)
    if capacity == 1:
        return anchor, Pivots(jnp.zeros(0, jnp.int32), jnp.zeros((0, 0), x.dtype), None)

    def choose(x: Array, pool: Array) -> Pivots:
        live = jnp.where((pool >= 0) & (pool != anchor), weights[pool], 0)
        first = basis(row(problem.x, anchor)[None])
        return pivoted_cholesky(basis(x), live, first, problem.intercept, tol, capacity - 1)

    def compete(kept: Pivots, chunk: Array) -> tuple[Pivots, None]:
        pool = jnp.concatenate([kept.rows, chunk])
        rows, factor, _ = choose(x[pool], pool)
        return Pivots(jnp.where(rows >= 0, pool[rows], -1), factor, None), None

    rows = jnp.arange(problem.samples, dtype=jnp.int32)
    count = -(-problem.samples // _chunk_size(capacity))
    if count == 1:
        return anchor, choose(x, rows)
    # Interleaved chunks each cover the whole domain, even if the rows are sorted.
    chunks = jnp.pad(rows, (0, -len(rows) % count), constant_values=-1).reshape(-1, count).T
    empty = Pivots(
        jnp.full(capacity - 1, -1, jnp.int32), jnp.eye(capacity - 1, dtype=x.dtype), None
    )
    return anchor, lax.scan(compete, empty, chunks)[0]


def span_of(problem: Problem, anchor: Array, pivots: Pivots) -> Span:
    """The columns of the Cholesky factor, which are a well-conditioned basis of the rows' span."""
    rows = jnp.append(anchor, pivots.rows)
    cores = problem.basis(problem.x[jnp.where(rows >= 0, rows, anchor)])
    edge = lax.stop_gradient(gram(cores[..., :1], cores, excess=True)[0])
    own, edge = edge[0], edge[1:]
    chosen = jnp.diag(pivots.rows >= 0).astype(edge.dtype)
    inverse = lax.linalg.triangular_solve(pivots.factor, chosen)

    # Feature 0 is the anchor's. The others are combinations of rows less their share of it.
    first = jnp.ones_like(own) if problem.intercept else 1 / (1 + own)
    share = jnp.ones_like(edge) if problem.intercept else (1 + edge) * first
    top = jnp.append(0 if problem.intercept else first, -share @ inverse)
    mixing = jnp.concatenate([top[None], jnp.pad(inverse, [(0, 0), (1, 0)])])
    constants = jnp.append(first, first * (own - edge) @ inverse)
    return Span(rows, cores, mixing, constants)


def _trimmed(fit: MTensorFit) -> MTensorFit:
    """Drop the empty places, on the host, where a new length compiles nothing."""
    rows, model = jax.device_get((fit.rows, fit.model))
    count = int((rows >= 0).sum())
    rows, cores, z = jax.device_put((rows[:count], model.rows[..., :count], model.z[:count]))
    return replace(fit, rows=rows, model=replace(fit.model, rows=cores, z=z))
