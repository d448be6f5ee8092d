"""The linear system of an m-tensor fit."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._jit import after, jit
from .._linalg import (
    cholesky,
    cholesky_solve,
    epsilon,
    inverse_diagonal,
    probe,
    smallest_eigenvalue,
)
from ._gram import Cores, excess_diagonal, gram, gram_matvec, upper_excess


class Solution(NamedTuple):
    """The fit is `constant + gram_matvec(new_cores, cores, z, excess=True)`.

    It can be trusted only if `reliable`; otherwise the Gram matrix is singular to rounding.
    """

    z: Float[Array, "samples outputs"]
    constant: Float[Array, " outputs"]
    reliable: Bool[Array, ""]
    loo_residuals: Float[Array, "samples outputs"] | None


def rounding_level(samples: Array | int, like: Array) -> Array:
    """The eigenvalue, relative to the diagonal, below which a Gram matrix counts as singular."""
    return 8 * jnp.sqrt(jnp.maximum(samples, 16).astype(like.dtype)) * epsilon(like)


@jit("intercept", "leave_one_out")
def solve(
    cores: Cores,
    y: Float[Array, "samples outputs"],
    ridge: Float[ArrayLike, "*samples"] = 0.0,
    live: Bool[Array, " samples"] | None = None,
    *,
    intercept: bool = True,
    leave_one_out: bool = False,
    only: Int[Array, " rows"] | None = None,
) -> Solution:
    """Solve (K + diag(ridge)) z = y on the `live` rows, by one Cholesky factor for all outputs.

    The cores leave out the constant function. With `intercept`, that function is not penalised.
    Time is O(samples^2 * (inputs * functions + samples)), and memory one Gram matrix.
    `only` limits `leave_one_out` to some rows, which is quicker but has no derivative.

    >>> cores = jnp.array([[[0.0, 1.0]]])  # the function x, at 0 and at 1
    >>> solution = mtjax.kernels.solve(cores, jnp.array([[2.0], [5.0]]))
    >>> solution.constant.round(9).tolist(), solution.z.round(9).tolist()
    ([2.0], [[-3.0], [3.0]])
    """
    samples = len(y)
    live = jnp.ones(samples, bool) if live is None else live
    ones, cores = live.astype(y.dtype), cores * live

    # K = 1 + E is factored as shift + E, with a shift of E's own size, and the rest of the
    # constant is put back as a rank-one update. So E keeps its digits.
    diagonal = lax.stop_gradient(excess_diagonal(cores))
    logs = jnp.log(jnp.where(diagonal > 0, diagonal, 1))
    shift = jnp.exp(logs.sum() / jnp.maximum((diagonal > 0).sum(), 1))
    shift = shift if intercept else jnp.minimum(shift, 0.5)
    ridge = jnp.where(live, ridge, shift).astype(y.dtype)

    column = jnp.sqrt(shift) * ones

    def product(v: Array) -> Array:
        # A tile at a time is quickest for a few vectors, and the whole matrix for many.
        many = v.shape[1] >= samples
        varying = gram(cores, excess=True) @ v if many else gram_matvec(cores, None, v, excess=True)
        return varying + jnp.outer(column, column @ v) + ridge[:, None] * v

    # The upper triangle's transpose is the lower one in LAPACK's order, so nothing is copied.
    factor, factored = cholesky(upper_excess(*lax.stop_gradient((cores, column, ridge))).T)
    noise, root = probe(samples, y.dtype), lax.stop_gradient(jnp.sqrt(diagonal + shift + ridge))
    right = jnp.column_stack([jnp.where(live[:, None], y, 0), ones, noise * root])
    solved = cholesky_solve(product, factor, right)
    z, unit = solved[:, :-2], solved[:, -2]
    smallest = smallest_eigenvalue(noise, solved[:, -1] * root)
    reliable = factored & (smallest > rounding_level(live.sum(), y))

    denominator = unit.sum() + (0 if intercept else 1 / (1 - shift))
    update = z.sum(axis=0) / denominator
    z = z - jnp.outer(unit, update)
    loo = None
    if leave_one_out and only is not None:
        precisions = inverse_diagonal(factor, after(solved, only)) - unit[only] ** 2 / denominator
        loo = lax.stop_gradient(jnp.zeros_like(z).at[only].set(z[only] / precisions[:, None]))
    elif leave_one_out:
        inverse = cholesky_solve(product, factor, after(solved, jnp.eye(samples, dtype=y.dtype)))
        loo = z / (jnp.diag(inverse) - unit**2 / denominator)[:, None]
    return Solution(z, update if intercept else update / (1 - shift), reliable, loo)
