"""Minimising a quadratic model of the deviance in K over each array that K depends on."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._covariance import along_modes, precisions
from .._formats.base import AbstractFormat
from .._penalty import BlockPenalty, as_rows
from .._problem import AbstractProblem
from .design import Design, from_block, response_design
from .newton import newton_step, solve


def update_responses_and_intercept(
    problem: AbstractProblem,
    tensor: AbstractFormat,
    gradient: Float[Array, "groups classes rank+1"],
    hessian: Float[Array, "groups classes rank+1 classes rank+1"],
    damping: Array,
) -> tuple[AbstractFormat, Array, Array]:
    """Like `update_response_side`, with the intercept as a last column of K.

    Also return the intercept's change.
    """
    before, rank, (groups, classes, _) = tensor.loadings(), tensor.width, gradient.shape
    # Each group's intercept is eliminated: its best change is `alone - follows @ change of K`.
    cross, own = hessian[:, :, rank, :, :rank].reshape(groups, classes, -1), gradient[..., rank:]
    solved = solve(hessian[:, :, rank, :, rank], jnp.concatenate([own, cross], axis=-1), damping)
    alone, follows = solved[..., :1], solved[..., 1:]
    gradient = gradient[..., :rank] - (cross * alone).sum(axis=1).reshape(groups, classes, rank)
    hessian = hessian[:, :, :rank, :, :rank]
    hessian -= (cross[..., None] * follows[:, :, None]).sum(axis=1).reshape(hessian.shape)
    tensor, _, gain = update_response_side(problem, tensor, gradient, hessian, damping)
    change = tensor.loadings() - before
    shift = alone[..., 0] - (follows * change.reshape(groups, 1, -1)).sum(axis=-1)
    return tensor, shift.ravel(), gain + (alone * own).sum()


def update_response_side(
    problem: AbstractProblem,
    tensor: AbstractFormat,
    gradient: Float[Array, "... rank"],
    hessian: Array,
    damping: Array,
    whiteners: Sequence[Array | None] = (),
) -> tuple[AbstractFormat, Array, Array]:
    """Update each array, row by row unless something couples its rows.

    The Hessian in K is one matrix for each group of coupled classes; or one for all rows, times
    the precision of each mode that has a whitener. Also return the gradient left, and the gain.
    """
    shape, rank = tensor.sizes[tensor.split :], gradient.shape[-1]
    gradient, gain = gradient.reshape(-1, *shape, rank), jnp.zeros((), gradient.dtype)
    roots = [*whiteners, *[None] * (len(shape) - len(whiteners))]
    inverses = precisions(roots)
    for index in (index for index in tensor.side(True) if not tensor.is_redundant(index)):
        mode = (tensor.mode(index) or 0) - tensor.split
        design, size = response_design(tensor, problem.covariates, index), shape[mode]
        by_row = jnp.moveaxis(gradient, mode + 1, 0)
        right = jax.vmap(design.adjoint)(by_row.reshape(size, -1, rank)).reshape(size, -1)
        if hessian.ndim == 2:
            white = design.values.reshape(*by_row.shape[1:-1], -1)
            white = along_modes(roots[:mode] + roots[mode + 1 :], white)
            normal = design._replace(values=white.reshape(design.values.shape)).normal(hessian)
        else:
            normal = _row_normals(tensor, mode, design, hessian)
        step, more = _row_step(
            problem, tensor, index, design, normal, inverses[mode], right, damping
        )
        change = jax.vmap(design.apply)(step.reshape(size, design.tied, -1))
        change = jnp.moveaxis(change.reshape(by_row.shape), 0, mode + 1)
        if hessian.ndim == 2:
            gradient -= along_modes(inverses, change @ hessian)
        else:
            change = change.reshape(len(hessian), 1, 1, -1, rank)
            gradient -= (hessian * change).sum(axis=(3, 4)).reshape(gradient.shape)
        step = from_block(tensor, index, (mode + tensor.split, *design.labels), step)
        tensor, gain = tensor.with_array(index, tensor.arrays[index] + step), gain + more
    return tensor, gradient, gain


def _row_normals(tensor: AbstractFormat, mode: int, design: Design, hessian: Array) -> Array:
    """A matrix for each row of an array; but one for all, flattened, in the mode of the classes."""
    shape, size, classes = (
        tensor.response_shape,
        tensor.sizes[tensor.split + mode],
        hessian.shape[1],
    )
    values, tied, free = design.values, design.tied, design.values.shape[2]
    hessian = design.unmixed(design.unmixed(hessian).swapaxes(2, 4)).swapaxes(2, 4)
    width = classes * tied * free
    if classes > 1 and mode == len(shape) - 1:
        values = values if values.shape[1] == 1 else jnp.tile(values, (1, classes, 1, 1))
        return Design(values, None, classes * tied, ()).normal(hessian.reshape(-1, width, width))
    # The classes count among the free bonds.
    values = values.reshape(-1, classes, *values.shape[1:]).swapaxes(1, 2)
    grouped = Design(values.reshape(*values.shape[:2], classes * free, -1), None, tied, ())
    hessian = hessian.reshape(-1, *(classes, tied, free) * 2).transpose(0, 2, 1, 3, 5, 4, 6)
    by_row = hessian.reshape(
        -1, size, max(math.prod(shape[mode + 1 :]) // classes, 1), width, width
    )
    return jax.vmap(lambda own: grouped.normal(own.reshape(-1, width, width)), 1)(by_row)


def _row_step(
    problem: AbstractProblem,
    tensor: AbstractFormat,
    index: int,
    design: Design,
    normal: Array,
    precision: Array | None,
    right: Float[Array, "rows bonds"],
    damping: Array,
) -> tuple[Array, Array]:
    """`normal` is for each row, for all rows alike but for a `precision`, or for the whole."""
    size, width = right.shape
    if precision is not None and problem.penalty.is_empty:
        step = solve(precision, solve(normal, right.T, damping).T, damping)
        return step, (step * right).sum()
    # From the order of the array's own axes to that of the design.
    labels = [label for label in tensor.wiring[index] if label != tensor.mode(index)]
    order = np.arange(width).reshape([tensor.lengths[label] for label in labels])
    order = order.transpose([labels.index(label) for label in design.labels]).ravel()
    penalty, rows = (
        problem.penalty.block(tensor, index),
        as_rows(tensor, index, tensor.arrays[index]),
    )
    if (np.diff(order) < 0).any():
        parts = (None if p is None else p[np.ix_(*[order] * p.ndim)] for p in penalty)
        penalty, rows = BlockPenalty(*parts), rows[:, order]
    right -= penalty.slope(rows)
    if precision is None and penalty.rough is None and normal.shape[-1] == width:
        normal = normal if penalty.own is None else normal + penalty.own
        return newton_step(normal, right, damping, rows, penalty.l1)
    if normal.shape[-1] == width:
        coupling = jnp.eye(size, dtype=right.dtype) if precision is None else precision
        normal = coupling[:, None, :, None] * normal.reshape(-1, width, 1, width)
    normal, matrix = normal.reshape(right.size, -1), penalty.matrix(size)
    l1 = None if penalty.l1 is None else jnp.tile(penalty.l1, size)
    normal = normal if matrix is None else normal + matrix
    step, gain = newton_step(normal, right.ravel(), damping, rows.ravel(), l1)
    return step.reshape(right.shape), gain
