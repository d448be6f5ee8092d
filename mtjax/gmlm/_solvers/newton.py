"""The step that minimises a quadratic, with or without an l1 term."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._linalg import epsilon

Matrix = Float[Array, "*batch size size"]
Vectors = Float[Array, "*batch size count"]

_PROXIMAL_STEPS = 60


def solve(matrix: Matrix, right: Vectors, damping: Array) -> Vectors:
    """A Newton step. Directions without curvature are left alone."""
    size = matrix.shape[-1]
    jitter = 4 * max(size, 32) * epsilon(matrix) * damping
    diagonal = jnp.where(matrix > 0, matrix * (1 + jitter), 1)
    if size == 1:
        return right / diagonal
    matrix = jnp.where(np.eye(size, dtype=bool), diagonal, matrix)
    factor = lax.linalg.cholesky(matrix.mT, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), right)


def solve_lasso(
    matrix: Matrix, right: Array, damping: Array, point: Array, l1: Array
) -> tuple[Array, Array]:
    """The step s that lowers s'Ms - 2 s'right + l1'|point + s|, on the last axis, and the fall.

    FISTA (Beck and Teboulle 2009) finds the signs, and a Newton step on them the sizes.
    """

    def times(vector: Array) -> Array:
        return (matrix * vector[..., None, :]).sum(axis=-1)

    def fall(new: Array) -> Array:
        step = new - point
        change = step * (2 * right - times(step)) - l1 * (abs(new) - abs(point))
        return change.sum(axis=-1, keepdims=True)

    # Gershgorin's bound on the matrix scaled to a unit diagonal.
    root = jnp.sqrt(jnp.diagonal(matrix, 0, -2, -1))
    bound = root * (abs(matrix) * jnp.where(root > 0, 1 / root, 0)[..., None, :]).sum(axis=-1)
    pace = jnp.where(bound > 0, 1 / bound, 0)

    def advance(count: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        ahead = pair[0] + (count / (count + 3)).astype(point.dtype) * (pair[0] - pair[1])
        moved = ahead + pace * (right - times(ahead - point))
        return jnp.sign(moved) * jnp.maximum(abs(moved) - pace * l1 / 2, 0), pair[0]

    rough = lax.fori_loop(0, _PROXIMAL_STEPS, advance, (point, point))[0]
    active = (rough != 0) | (l1 == 0)
    slope = (right - times(rough - point) - l1 / 2 * jnp.sign(rough)) * active
    on_signs = matrix * active[..., None] * active[..., None, :]
    exact = rough + solve(on_signs, slope[..., None], damping)[..., 0]
    exact = jnp.where((exact * rough > 0) | (l1 == 0), exact, 0)
    best = jnp.where(fall(exact) >= fall(rough), exact, rough)
    best = jnp.where(fall(best) >= 0, best, point)
    return best - point, fall(best).sum()


def newton_step(
    normal: Array, right: Array, damping: Array, point: Array, l1: Array | None
) -> tuple[Array, Array]:
    """The step on the last axis, and the fall that it promises."""
    if l1 is not None:
        return solve_lasso(normal, right, damping, point, l1)
    if normal.ndim < right.ndim + 1:
        step = solve(normal, right.T, damping).T
    else:
        step = solve(normal, right[..., None], damping)[..., 0]
    return step, (step * right).sum()
