"""Equivalent problems that are quicker to solve. Concrete data is handled on the host."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._inputs import apart, extremes
from .._jit import array_library, constant, is_concrete, jit
from .._modules import replace
from .._sharding import mesh_of
from ._covariates.base import AbstractCovariates
from ._covariates.dense import DenseCovariates
from ._covariates.wrappers import Rescaled
from ._likelihood import Observations
from ._model import GMLM
from ._problem import AbstractProblem

_LARGEST_RANKED_MODE = 512


def _mean(array: Any, weights: Any) -> Any:
    if weights is None:
        return array.mean(axis=0)
    xp = array_library(array, weights)
    weights = xp.broadcast_to(weights.ravel(), len(array))
    return xp.tensordot(weights / weights.sum(), array, 1)


@jit()
def _pooled_mean(problem: AbstractProblem) -> AbstractCovariates:
    weights = problem.sample_weights
    return problem.covariates.pooled(weights / weights.sum())


def centred(problem: AbstractProblem) -> tuple[AbstractProblem, AbstractCovariates | None]:
    """The problem in covariates less a centre, which the intercept makes up for; and that centre.

    Least squares needs the mean. Otherwise it is a median, which an outlier does not drag off,
    and which for sparse covariates is zero.
    """
    covariates = problem.covariates
    if problem.template.bias is None or problem.template.nonnegative:
        return problem, None
    if not isinstance(covariates, DenseCovariates):
        if not problem.is_least_squares:
            return problem, None
        centre, ones = (
            _pooled_mean(constant(problem)),
            np.ones(covariates.samples, problem.template.dtype),
        )
        return replace(problem, covariates=Rescaled(covariates, centre, ones)), centre  # pyright: ignore[reportArgumentType]
    x = covariates.array
    fixed, weights = constant((x, problem.data.weights))
    xp = array_library(fixed, weights)
    if problem.is_least_squares:
        centre = _mean(fixed, weights)
    else:
        some = fixed[np.arange(0, len(x), -(-len(x) // 31))]
        centre = xp.sort(some, axis=0)[len(some) // 2]
    x, varies = x - centre, apart(*extremes(fixed))
    if not is_concrete(varies) or not varies.all():
        x = x * varies
    return replace(problem, covariates=DenseCovariates(x)), DenseCovariates(centre[None])


def uncentred(model: GMLM, centre: AbstractCovariates | None, sign: int = 1) -> GMLM:
    """The model in the user's covariates; or, with `sign=-1`, the reverse."""
    if centre is None or model.bias is None:
        return model
    return replace(model, bias=model.bias - sign * model.coefficients.contract(centre)[0])


def plain_least_squares(problem: AbstractProblem) -> tuple[AbstractProblem, Array | None]:
    """A centred least squares problem without weights, offset or intercept; and its intercept.

    With many more samples than covariates, the samples are compressed to as many as covariates.
    """
    x, data, model = problem.covariates, problem.data, problem.template
    xp, dense = array_library(x, data), isinstance(x, DenseCovariates)
    y, level, rest = data.y if data.offset is None else data.y - data.offset, None, problem.constant
    if model.bias is not None:
        level = _mean(y, data.weights)
        y = y - level
    shape, entries = y.shape[1:], math.prod(x.shape)
    y = y.reshape(len(y), -1)
    if data.weights is not None:
        root = xp.broadcast_to(xp.sqrt(data.weights.reshape(-1, 1)), (len(y), 1))
        y = root * y
        if isinstance(x, DenseCovariates):
            x = DenseCovariates(root.reshape(-1, *[1] * len(x.shape)) * x.array)
        else:
            x = Rescaled(x, None, root[:, 0])
    worthwhile = (
        4 * entries <= len(y) and entries <= 64 * model.parameters.width and not mesh_of(x, y)
    )
    if dense and worthwhile and model.family.independent and not problem.is_one_block:
        basis, triangle = xp.linalg.qr(x.array.reshape(len(y), -1))  # pyright: ignore
        whole, y = xp.vdot(y, y), basis.T @ y
        x, rest = (
            DenseCovariates(triangle.reshape(-1, *x.shape)),
            xp.maximum(whole - xp.vdot(y, y), 0),
        )
    data, template = Observations(y.reshape(len(y), *shape), None, None), replace(model, bias=None)
    return replace(problem, covariates=x, data=data, constant=rest, template=template), level


def degrees_of_freedom(problem: AbstractProblem) -> int:
    """Of the mean. Where centred covariates can be read, a mode counts only with its rank."""
    model, x, penalty = problem.template, problem.covariates, problem.penalty
    tensor, shape = model.parameters, list(model.parameters.response_shape)
    sizes = list(tensor.sizes)
    if model.family.classes_coupled > 1:
        # Adding one number to all classes changes nothing.
        sizes[tensor.split + len(shape) - 1] = shape[-1] = shape[-1] - 1
    if (
        isinstance(x, DenseCovariates)
        and is_concrete(x, penalty)
        and not penalty.bounds_coefficients
    ):
        for mode, size in enumerate(x.shape):
            if size <= _LARGEST_RANKED_MODE:
                # A few samples usually show that the rank is full.
                few = x.array[: 4 * size**2 // math.prod(x.shape) + 4]
                sizes[mode] = size if _rank(few, mode) == size else _rank(x.array, mode)
    return tensor.freedom(tuple(sizes)) + (0 if model.bias is None else math.prod(shape))


def _rank(x: Any, mode: int) -> int:
    slices = np.moveaxis(np.asarray(x), mode + 1, -1).reshape(-1, x.shape[mode + 1])
    sizes = abs(slices).max(axis=0)
    slices = slices / np.where(sizes > 0, sizes, 1).astype(float)
    values = np.linalg.eigvalsh(np.einsum("na,nb->ab", slices, slices, optimize=len(slices) > 999))
    return int((values > max(1e-14, 16 * float(jnp.finfo(x.dtype).eps) ** 2) * values.sum()).sum())
