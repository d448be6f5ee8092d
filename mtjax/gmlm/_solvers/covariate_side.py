"""Minimising a quadratic model of the deviance in W over each array that W depends on."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._formats.base import AbstractFormat, einsum
from .._penalty import as_rows, from_rows
from .._problem import AbstractProblem
from .design import Block, Design, covariate_design, from_block
from .newton import newton_step, solve


class ScoreQuadratic(NamedTuple):
    """The model in W. Sample i has the curvature `hessian[i]`, or else `weights[i] * hessian`."""

    gradient: Float[Array, "samples rank"]
    hessian: Float[Array, "*samples rank rank"]
    weights: Float[Array, " samples"] | None

    def mean(self, values: Float[Array, "samples ..."]) -> Array:
        """The average that decouples a factor from the intercept."""
        assert self.weights is not None
        return jnp.tensordot(self.weights / jnp.maximum(self.weights.sum(), 1e-37), values, 1)

    def after(self, change: Float[Array, "samples rank"]) -> "ScoreQuadratic":
        if self.hessian.ndim == 3:
            used = (self.hessian * change[:, None]).sum(axis=-1)
        else:
            used = change @ self.hessian * (1 if self.weights is None else self.weights[:, None])
        return self._replace(gradient=self.gradient - used)


def as_block(tensor: AbstractFormat, index: int, design: Design, array: Array) -> Block:
    """An array of the covariates' side, in the order of its design."""
    return einsum([(array, tensor.wiring[index])], design.labels).reshape(design.tied, -1)


def update_covariate_side(
    problem: AbstractProblem,
    tensor: AbstractFormat,
    first: Design,
    quadratic: ScoreQuadratic,
    damping: Array,
) -> tuple[AbstractFormat, Array, Array, Array]:
    """Update each array, whole, given the `first` one's design.

    A shift of all scores, which stands for a change of the intercept, is solved for with each.
    Also return the change of W with that shift in it, the shift, and the gain.
    """
    moved = jnp.zeros_like(quadratic.gradient)
    shift, gain, shifts = moved[0], moved[0, 0], problem.template.bias is not None
    for index in (index for index in tensor.side(False) if not tensor.is_redundant(index)):
        design = covariate_design(tensor, problem.covariates, index) if index else first
        values, (*_, free, own) = design.values, design.values.shape
        mean = quadratic.mean(values) if shifts else values[0]
        if shifts:
            ones = jnp.broadcast_to(np.eye(free, dtype=values.dtype), (*values.shape[:-1], free))
            design = design._replace(values=jnp.concatenate([values - mean, ones], axis=-1))
        step, more = _covariate_step(problem, tensor, index, design, own, quadratic, damping)
        change = design.apply(step)
        if shifts:
            shift += design.mixed((step[:, own:] - (mean * step[:, None, :own]).sum(-1)).ravel())
        array = tensor.arrays[index] + from_block(tensor, index, design.labels, step[:, :own])
        tensor, quadratic = tensor.with_array(index, array), quadratic.after(change)
        moved, gain = moved + change, gain + more
    return tensor, moved, shift, gain


def _covariate_step(
    problem: AbstractProblem,
    tensor: AbstractFormat,
    index: int,
    design: Design,
    own: int,
    quadratic: ScoreQuadratic,
    damping: Array,
) -> tuple[Block, Array]:
    (gradient, hessian, weights), penalty = quadratic, problem.penalty.block(tensor, index)
    right, rows = design.adjoint(gradient), as_rows(tensor, index, tensor.arrays[index])
    plain = all(part is None for part in penalty)
    if plain and hessian.ndim == 2 and design.shared and design.values.shape[2] == 1:
        # The normal matrix is a Kronecker product.
        step = solve(design.unmixed(design.unmixed(hessian).T), right, damping)
        step = solve(design.gram(weights).reshape(right.shape[1], -1), step.T, damping).T
        return step, (step * right).sum()

    def arranged(flat: Array) -> Array:
        block = as_block(tensor, index, design, from_rows(tensor, index, flat))
        return jnp.pad(block, [(0, 0), (0, right.shape[1] - own)]).ravel()

    normal, flat = design.normal(hessian, weights), right.ravel()
    if (matrix := penalty.matrix(len(rows))) is not None:
        normal += jax.vmap(arranged, 1)(jax.vmap(arranged)(matrix))
        flat -= arranged(jnp.asarray(penalty.slope(rows)))
    l1 = None if penalty.l1 is None else arranged(jnp.broadcast_to(penalty.l1, rows.shape))
    step, gain = newton_step(normal, flat, damping, arranged(rows), l1)
    return step.reshape(right.shape), gain
