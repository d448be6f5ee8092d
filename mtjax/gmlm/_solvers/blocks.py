"""Minimising a quadratic model of the deviance over each CP factor in turn.

With the predictor W K^T, the covariate factors need the model's slope and curvature in each row
of W, and the response factors those in each row of K. So no design matrix is formed.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._batches import chunk_size, map_chunks
from ..._linalg import crossproduct, epsilon
from .._formats import CP, modes
from .._problem import Problem


class ScoreQuadratic(NamedTuple):
    """The model in W. Sample i has the curvature `hessian[i]`, or else `weights[i] * hessian`."""

    gradient: Float[Array, "samples rank"]
    hessian: Float[Array, "*samples rank rank"]
    weights: Float[Array, " samples"] | None

    def mean(self, values: Float[Array, "samples ..."]) -> Array:
        """The average that decouples a factor from the intercept."""
        assert self.weights is not None
        return jnp.tensordot(self.weights / jnp.maximum(self.weights.sum(), 1e-37), values, 1)

    def normal_matrix(self, design: Float[Array, "samples rank size"]) -> Array:
        samples, rank, size = design.shape
        if self.hessian.ndim == 3:
            return map_chunks(
                lambda rows: jnp.einsum("ran,rnsb->rasb", rows[0], rows[1][..., None] * design),
                (lax.optimization_barrier(design.transpose(1, 2, 0)), self.hessian.swapaxes(0, 1)),
                chunk_size(design.size),
            )
        if self.weights is not None:
            design = design * jnp.sqrt(self.weights)[:, None, None]
        products = crossproduct(*[design.reshape(samples, -1)] * 2)
        return products.reshape(rank, size, rank, size) * self.hessian[:, None, :, None]

    def after(self, change: Float[Array, "samples rank"]) -> "ScoreQuadratic":
        if self.hessian.ndim == 3:
            used = (self.hessian * change[:, None]).sum(axis=-1)
        else:
            used = change @ self.hessian * (1 if self.weights is None else self.weights[:, None])
        return self._replace(gradient=self.gradient - used)


def _solve(matrix: Array, right: Array, damping: Array) -> Array:
    """A Newton step, on the last axes. Directions without curvature are left alone."""
    size = matrix.shape[-1]
    jitter = 4 * max(size, 32) * epsilon(matrix) * damping
    diagonal = jnp.where(matrix > 0, matrix * (1 + jitter), 1)
    if size == 1:
        return right / diagonal
    matrix = jnp.where(np.eye(size, dtype=bool), diagonal, matrix)
    factor = lax.linalg.cholesky(matrix.mT, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), right)


def update_covariate_factors(
    problem: Problem, tensor: CP, first: Array, quadratic: ScoreQuadratic, damping: Array
) -> tuple[CP, Array, Array, Array]:
    """Update each covariate factor, whole, given the `first` partial contraction.

    A shift of all scores, which stands for a change of the intercept, is solved for with each.
    Also return the change of W with that shift in it, the shift, and the gain.
    """
    moved = jnp.zeros_like(quadratic.gradient)
    shift, gain, shifts = moved[0], moved[0, 0], problem.template.bias is not None
    sizes = modes(tensor.covariate_shape)
    for mode in (mode for mode, size in enumerate(sizes) if size > 1 or mode == 0):
        factor = tensor.factors[mode]
        design = problem.covariates.partial(tensor.covariate_factors, mode) if mode else first
        mean = quadratic.mean(design) if shifts else 0
        design = jnp.pad(design - mean, [(0, 0), (0, 0), (0, int(shifts))], constant_values=1)
        normal = quadratic.normal_matrix(design)
        right = (design * quadratic.gradient[..., None]).sum(axis=0)
        if problem.ridge is not None:
            penalty, own = (
                problem.ridge * tensor.gram(mode),
                np.arange(right.shape[1]) < len(factor),
            )
            normal += penalty[:, None, :, None] * np.diag(own)[:, None, :]
            right -= jnp.pad(penalty @ factor.T, [(0, 0), (0, int(shifts))])
        step = _solve(normal.reshape(right.size, -1), right.reshape(-1, 1), damping)
        step = step.reshape(right.shape)
        change = (design * step).sum(axis=-1)
        if shifts:
            shift += step[:, -1] - (mean * step[:, :-1]).sum(axis=1)
        tensor = tensor.with_factor(mode, factor + step[:, : len(factor)].T)
        quadratic, moved, gain = (
            quadratic.after(change),
            moved + change,
            gain + (step * right).sum(),
        )
    return tensor, moved, shift, gain


def update_responses_and_intercept(
    problem: Problem,
    tensor: CP,
    gradient: Float[Array, "groups classes rank+1"],
    hessian: Float[Array, "groups classes rank+1 classes rank+1"],
    damping: Array,
) -> tuple[CP, Array, Array]:
    """Like `update_response_factors`, with the intercept as a last column of K.

    Also return the intercept's change.
    """
    before, rank, (groups, classes, _) = tensor.loadings(), tensor.rank, gradient.shape
    # Each group's intercept is eliminated: its best change is `alone - follows @ change of K`.
    cross, own = hessian[:, :, rank, :, :rank].reshape(groups, classes, -1), gradient[..., rank:]
    solved = _solve(hessian[:, :, rank, :, rank], jnp.concatenate([own, cross], axis=-1), damping)
    alone, follows = solved[..., :1], solved[..., 1:]
    gradient = gradient[..., :rank] - (cross * alone).sum(axis=1).reshape(groups, classes, rank)
    hessian = hessian[:, :, :rank, :, :rank]
    hessian -= (cross[..., None] * follows[:, :, None]).sum(axis=1).reshape(hessian.shape)
    tensor, gain = update_response_factors(problem, tensor, gradient, hessian, damping)
    change = tensor.loadings() - before
    shift = alone[..., 0] - (follows * change.reshape(groups, 1, -1)).sum(axis=-1)
    return tensor, shift.ravel(), gain + (alone * own).sum()


def update_response_factors(
    problem: Problem, tensor: CP, gradient: Array, hessian: Array, damping: Array
) -> tuple[CP, Array]:
    """Update each response factor, row by row; but that of coupled classes whole.

    The Hessian in K is one matrix for all rows, or one for each group of coupled classes.
    """
    shape, rank, first = tensor.response_shape, tensor.rank, len(tensor.covariate_factors)
    classes = problem.template.family.classes_coupled
    gradient, gain = gradient.reshape(*shape, rank), 0

    def along(factor: Array, mode: int) -> Array:
        return jnp.expand_dims(factor, [axis for axis in range(len(shape)) if axis != mode])

    for mode in (mode for mode, size in enumerate(shape) if size > 1):
        factors, factor = tensor.response_factors, tensor.factors[first + mode]
        others = [along(f, axis) for axis, f in enumerate(factors) if axis != mode]
        design = jnp.broadcast_to(
            math.prod(others, start=jnp.ones((), factor.dtype)), gradient.shape
        )
        axes = tuple(axis for axis in range(len(shape)) if axis != mode)
        right, penalty = (design * gradient).sum(axis=axes), jnp.zeros((rank, rank), factor.dtype)
        if problem.ridge is not None:
            penalty = problem.ridge * tensor.gram(first + mode)
            right -= factor @ penalty
        if hessian.ndim == 2:
            normal = math.prod((f.T @ f for a, f in enumerate(factors) if a != mode), start=hessian)
            step = _solve(normal + penalty, right.T, damping).T
            gradient -= (design * along(step, mode)) @ hessian
        else:
            grouped = design.reshape(-1, classes, rank)
            normal = grouped[..., None, None] * hessian * grouped[:, None, None]
            if classes > 1 and mode == len(shape) - 1:
                normal = normal.sum(axis=0).reshape(right.size, -1)
                normal += jnp.kron(jnp.eye(classes, dtype=normal.dtype), penalty)
                step = _solve(normal, right.reshape(-1, 1), damping).reshape(right.shape)
            else:
                normal = normal.sum(axis=3).reshape(*shape, rank, rank).sum(axis=axes)
                step = _solve(normal + penalty, right[..., None], damping)[..., 0]
            change = (design * along(step, mode)).reshape(-1, 1, 1, classes, rank)
            gradient -= (hessian * change).sum(axis=(3, 4)).reshape(gradient.shape)
        tensor, gain = tensor.with_factor(first + mode, factor + step), gain + (step * right).sum()
    return tensor, jnp.asarray(gain)
