"""Derivatives of a fit, from the condition that its gradient is zero."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from .._jit import precise
from .._linalg import epsilon
from ._problem import AbstractProblem, Flat


@jax.custom_jvp
def at_optimum(problem: AbstractProblem, flat: Flat) -> Flat:
    """`flat`, moving with the problem as its minimiser does.

    The Hessian is singular along rescalings of the factors. Those leave B alone, so derivatives
    of B and of predictions are right, while those of a single factor are arbitrary.
    """
    return flat


@at_optimum.defjvp
@precise
def _at_optimum_jvp(
    primals: tuple[AbstractProblem, Flat], tangents: tuple[AbstractProblem, Flat]
) -> tuple[Flat, Flat]:
    problem, flat = primals[0], at_optimum(*primals)
    gradient, eps = jax.grad(AbstractProblem.value, 1), epsilon(flat)
    push = jax.jvp(lambda problem: gradient(problem, flat), (problem,), (tangents[0],))[1]
    slope, hessian = jax.linearize(lambda flat: gradient(problem, flat), flat)
    diagonal = lax.stop_gradient(2 * problem.curvatures(flat))
    # What an l1 term holds at zero stays there.
    moves = (diagonal > 0) & ((flat != 0) | (not problem.penalty.l1))
    units = jnp.where(moves, lax.rsqrt(diagonal), 0)
    # Short of the exact optimum, those singular directions curve either way by less than this.
    size = jnp.sqrt((diagonal * flat**2).sum())
    doubt = lax.stop_gradient(
        6 * jnp.linalg.norm(units * slope) / jnp.where(size > 0, size, jnp.inf)
    )
    damping = eps**0.75 + jnp.minimum(doubt, 1e-2)

    def product(vector: Flat) -> Flat:
        return units * hessian(units * vector) + damping * vector

    def solve(product: Callable[[Flat], Flat], right: Flat) -> Flat:
        return cg(product, right, tol=eps**0.625, maxiter=10 * len(flat) + 100)[0]

    # `cg` cannot itself be transposed, since it ties its first guess to the right-hand side.
    return flat, units * lax.custom_linear_solve(product, -units * push, solve, symmetric=True)
