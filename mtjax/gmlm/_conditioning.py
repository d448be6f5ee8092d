"""Equivalent problems that are quicker to solve. Concrete data is handled on the host."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from .._jit import array_library, is_concrete
from .._modules import replace
from ._covariates import DenseCovariates
from ._likelihood import Observations
from ._model import GMLM
from ._problem import Problem


def constant(tree: Any) -> Any:
    return tree if is_concrete(tree) else jax.lax.stop_gradient(tree)


def _mean(array: Any, weights: Any) -> Any:
    if weights is None:
        return array.mean(axis=0)
    xp = array_library(array, weights)
    weights = xp.broadcast_to(weights.ravel(), len(array))
    return xp.tensordot(weights / weights.sum(), array, 1)


def centred(problem: Problem, x: Any) -> tuple[Problem, Array]:
    """The problem in covariates less a centre, which the intercept makes up for; and that centre.

    Least squares needs the mean. Otherwise it is a median, which an outlier does not drag off.
    """
    fixed, weights = constant((x, problem.data.weights))
    xp = array_library(fixed, weights)
    if problem.is_least_squares:
        centre = _mean(fixed, weights)
    else:
        some = fixed[:: -(-len(x) // 31)]
        centre = xp.sort(some, axis=0)[len(some) // 2]
    low, high = fixed.min(axis=0), fixed.max(axis=0)
    varies = high - low > 8 * np.finfo(x.dtype).eps * xp.maximum(abs(low), abs(high))
    x = x - centre
    if not is_concrete(varies) or not varies.all():
        x = x * varies
    return replace(problem, covariates=DenseCovariates(x)), centre


def uncentred(model: GMLM, centre: Array, sign: int = 1) -> GMLM:
    """The model in the user's covariates; or, with `sign=-1`, the reverse."""
    shift = model.coefficients.contract(DenseCovariates(centre[None]))[0]
    return replace(model, bias=model.bias - sign * shift)  # pyright: ignore[reportOptionalOperand]


def plain_least_squares(problem: Problem) -> tuple[Problem, Array | None]:
    """A centred least squares problem without weights, offset or intercept; and its intercept.

    With many more samples than covariates, the samples are compressed to as many as covariates.
    """
    x, data = problem.covariates.array, problem.data  # pyright: ignore[reportAttributeAccessIssue]
    xp = array_library(x, data)
    y, level = data.y if data.offset is None else data.y - data.offset, None
    if problem.template.bias is not None:
        level = _mean(y, data.weights)
        y = y - level
    samples, shapes = len(x), (x.shape[1:], y.shape[1:])
    x, y = x.reshape(samples, -1), y.reshape(samples, -1)
    if data.weights is not None:
        root = xp.sqrt(data.weights.reshape(-1, 1))
        x, y = root * x, root * y
    rest, rank = problem.constant, problem.template.parameters.rank
    if samples >= 4 * x.shape[1] and x.shape[1] <= 64 * rank and not problem.is_one_block:
        basis, x = xp.linalg.qr(x)
        whole, y = xp.vdot(y, y), basis.T @ y
        rest = xp.maximum(whole - xp.vdot(y, y), 0)
    return Problem(
        DenseCovariates(x.reshape(len(x), *shapes[0])),
        Observations(y.reshape(len(y), *shapes[1]), None, None),
        problem.ridge,
        rest,
        replace(problem.template, bias=None),
    ), level
