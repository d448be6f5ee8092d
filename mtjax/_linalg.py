"""Symmetric linear algebra that knows when it has failed, and stays differentiable."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ._jit import precise


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)


def crossproduct(a: Float[Array, "n p"], b: Float[Array, "n q"]) -> Float[Array, "p q"]:
    """`a.T @ b`. A transpose folded into the product sends XLA to a far slower CPU kernel."""
    keep = lax.optimization_barrier
    return keep(keep(keep(a).T) @ b)


def cholesky(matrix: Float[Array, "n n"]) -> tuple[Float[Array, "n n"], Array]:
    """The lower factor, read from the lower triangle with no derivative, and whether it exists.

    If it does not, minus the identity stands in: NaN would reach the gradient even from a result
    that is not used.
    """
    factor = lax.linalg.cholesky(lax.stop_gradient(matrix), symmetrize_input=False)
    factor = jnp.where(jnp.isnan(factor), -jnp.eye(len(factor), dtype=factor.dtype), factor)
    return factor, factor[-1, -1] > 0


def cholesky_solve(
    product: Callable[[Float[Array, "n k"]], Float[Array, "n k"]],
    factor: Float[Array, "n n"],
    right: Float[Array, "n k"],
) -> Float[Array, "n k"]:
    """Solve with a matrix's factor. Derivatives go through `product`, with no cubic work."""

    def solve(_: object, vectors: Array) -> Array:
        return jax.scipy.linalg.cho_solve((factor, True), vectors)

    return lax.custom_linear_solve(product, right, solve, symmetric=True)


def inverse_diagonal(factor: Float[Array, "n n"], rows: Array) -> Float[Array, " rows"]:
    """Some diagonal entries of the inverse of the matrix that has this lower factor."""
    columns = (rows[:, None] == jnp.arange(len(factor))).astype(factor.dtype).T
    return (jax.scipy.linalg.solve_triangular(factor, columns, lower=True) ** 2).sum(axis=0)


def probe(size: int, dtype: np.dtype) -> Float[Array, " n"]:
    """A fixed right-hand side that no structure in the data is orthogonal to."""
    return jnp.asarray(np.random.default_rng(0).normal(size=size), dtype)


def smallest_eigenvalue(right: Float[Array, " n"], solution: Float[Array, " n"]) -> Array:
    """Estimate it from the solution for a `probe`: one step of inverse iteration.

    Cholesky factors many singular matrices without complaint; this does not miss them.
    """
    return lax.stop_gradient(right @ solution / (solution @ solution))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def leading_subspace(
    matrix: Float[Array, "n n"], rank: int
) -> tuple[Float[Array, " rank"], Float[Array, "n rank"]]:
    """The largest eigenvalues, held constant, and their eigenvectors.

    The derivative moves the subspace and never rotates within it. So it is finite at repeated
    eigenvalues, and right for whatever depends on the subspace alone.
    """
    values, vectors = jnp.linalg.eigh(matrix)
    return values[-rank:], vectors[:, -rank:]


@leading_subspace.defjvp
@precise
def _leading_subspace_jvp(
    rank: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = jnp.linalg.eigh(primals[0])
    kept, dropped = vectors[:, -rank:], vectors[:, :-rank]
    gaps = values[-rank:] - values[:-rank, None]
    gaps = jnp.where(gaps > epsilon(values) * values[-1], gaps, jnp.inf)
    motion = dropped @ (dropped.T @ (tangents[0] @ kept) / gaps)
    return (values[-rank:], kept), (jnp.zeros(rank, values.dtype), motion)
