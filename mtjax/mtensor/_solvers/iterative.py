"""Ridge regression by preconditioned conjugate gradients, without the Gram matrix."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, ArrayLike

from ..._inputs import Data, as_count, as_nonnegative
from ..._jit import jit
from ..._linalg import epsilon
from ..._modules import replace
from ..._sharding import around_shards, mesh_of, row
from ..._status import Status
from ..._trainable import FROZEN
from .._gram import Cores, excess_diagonal, gram_matvec
from .._pivoting import pivoted_cholesky
from .._problem import Diagnostics, Problem
from .._result import MTensorFit
from .base import AbstractMTensorSolver
from .least_squares import Ridge
from .rows import anchor_row


@final
class Iterative(AbstractMTensorSolver):
    """`Ridge(alpha)` for more samples than a Gram matrix can hold.

    A step recomputes that matrix tile by tile, in O(samples^2 * inputs * functions). `ALI`'s
    pivoted Cholesky factor of `rank` rows preconditions it, and takes most of the memory. The fit
    has converged when the residual is under `tol` times y's spread; by default 1e-9, or 1e-4 in
    float32. With no more samples or features than `rank`, it solves directly.

    >>> x = np.random.default_rng(0).uniform(size=(200, 10))
    >>> fit = mtjax.fit_mtensor(x, x.sum(axis=1), solver=mtjax.Iterative(1e-4, rank=30))
    >>> bool(fit.converged)
    True
    """

    alpha: Data = eqx.field(metadata=FROZEN)
    tol: Data | None = eqx.field(metadata=FROZEN)
    rank: int = eqx.field(static=True)
    max_steps: int = eqx.field(static=True)

    def __init__(
        self,
        alpha: ArrayLike = 1e-4,
        *,
        rank: int = 1000,
        tol: ArrayLike | None = None,
        max_steps: int = 1000,
    ):
        self.alpha = as_nonnegative("alpha", alpha)
        self.tol = None if tol is None else as_nonnegative("tol", tol)
        self.rank, self.max_steps = as_count("rank", rank), as_count("max_steps", max_steps)

    def solve(self, problem: Problem) -> MTensorFit:
        whole = problem.samples <= self.rank and not mesh_of(problem)
        if whole or problem.features <= min(problem.samples, self.rank):
            return Ridge(self.alpha).solve(problem)
        if problem.leave_one_out:
            raise ValueError("`Iterative` has no leave-one-out error; use `Ridge` or `ALI`.")
        width = 4 * min(self.rank, problem.samples) + 6 * problem.basis.scale.size
        problem.require_memory(problem.samples * width, "Lower the `rank` of `Iterative`.")
        return _solve(problem, self)


def _preconditioner(
    problem: Problem, cores: Cores, ridge: Array, rank: int
) -> Callable[[Array], Array]:
    """The inverse of the pivots' part of the matrix plus a diagonal, by Woodbury's identity.

    An intercept is a feature of infinite variance, so the results then sum to zero.
    """
    anchor, live, rank = anchor_row(problem), problem.weights > 0, min(rank, problem.samples)
    first = problem.basis(row(problem.x, anchor)[None])
    others = jnp.where(jnp.arange(problem.samples) == anchor, 0, problem.weights)
    columns = pivoted_cholesky(cores, others, first, problem.intercept, 0 * ridge[0], rank).columns
    assert columns is not None
    diagonal, own = excess_diagonal(cores), excess_diagonal(first)[0]
    # About what the pivots leave of the diagonal is added to it.
    last = (columns[-min(rank, 8) :] ** 2).max(axis=1, where=live, initial=0).mean()
    floor = last / 4 + epsilon(ridge) ** 0.5 * diagonal.max() + jnp.finfo(ridge.dtype).tiny ** 0.5
    inverse = live / (ridge + floor)
    prior = jnp.ones(rank + 1, ridge.dtype).at[0].set(0 if problem.intercept else 1 / (1 + own))
    factor = jnp.linalg.cholesky((columns * inverse) @ columns.T + jnp.diag(prior))

    def apply(vectors: Array) -> Array:
        amounts = jax.scipy.linalg.cho_solve((factor, True), columns @ (inverse[:, None] * vectors))
        return inverse[:, None] * (vectors - (amounts.T @ columns).T)

    return apply


@jit()
def _solve(problem: Problem, solver: Iterative) -> MTensorFit:
    dtype, live = problem.x.dtype, (problem.weights > 0)[:, None]
    cores, alpha = problem.basis(problem.x) * live[:, 0], jnp.asarray(solver.alpha, dtype)
    ridge = alpha / jnp.where(live[:, 0], problem.weights, 1)
    tol = (1e-9 if dtype == jnp.float64 else 1e-4) if solver.tol is None else solver.tol
    precondition = _preconditioner(*lax.stop_gradient((problem, cores, ridge)), solver.rank)

    def part(own: Any, others: Any) -> Array:
        b = None if others is None else jnp.moveaxis(others[0], 0, -1)
        return gram_matvec(jnp.moveaxis(own[0], 0, -1), b, (others or own)[1], excess=True)

    def varying(z: Array) -> Array:
        return around_shards(part, (jnp.moveaxis(cores, -1, 0), z)) + ridge[:, None] * z

    def bordered(unknowns: tuple[Array, Array]) -> tuple[Array, Array]:
        """The constant is a last unknown, whose equation is what z sums to."""
        z, constant = unknowns
        # JAX transposes the solve only if both parts depend on what is differentiated.
        values = varying(z)
        total = (live * z + 0 * values).sum(axis=0)
        return values + live * constant, total if problem.intercept else total - constant

    def mean(values: Array) -> Array:
        return (live * values).sum(axis=0) / live.sum()

    def centred(values: Array) -> Array:
        return live * (values - mean(values)) if problem.intercept else live * values

    def product(z: Array) -> Array:
        return centred(varying(z) if problem.intercept else varying(z) + z.sum(axis=0))

    def solve(_: Any, right: tuple[Array, Array]) -> tuple[Array, Array]:
        y, total = right
        start = live * total / live.sum() if problem.intercept else 0 * y
        rest = centred(y - varying(start) if problem.intercept else y + total)
        size = jnp.where(rest.any(axis=0), abs(rest).max(axis=0), 1)
        rest, steps = rest / size, solver.max_steps
        z = cg(product, rest, tol=tol, maxiter=steps, M=lambda v: centred(precondition(v)))[0]  # pyright: ignore[reportArgumentType]
        z = start + z * size
        return z, mean(y - varying(z)) if problem.intercept else z.sum(axis=0) - total

    y = live * problem.y
    z, constant = lax.custom_linear_solve(bordered, (y, 0 * mean(y)), solve, symmetric=True)  # pyright: ignore[reportGeneralTypeIssues]
    size = jnp.where(y.any(axis=0), abs(y).max(axis=0), 1)
    error = jnp.linalg.norm((y - bordered((z, constant))[0]) / size)
    converged = error <= 30 * tol * jnp.linalg.norm(y / size)
    squared_error = problem.weights @ (ridge[:, None] * z) ** 2
    diagnostics = Diagnostics(jnp.array(True), live.sum(), squared_error, None)
    rows = jnp.where(live[:, 0], jnp.arange(problem.samples, dtype=jnp.int32), -1)
    fit = problem.report(problem.kernel_model(constant, cores, z), diagnostics, alpha, rows)
    return replace(
        fit, status=Status.where(converged | ~fit.converged, fit.status, Status.out_of_steps)
    )
