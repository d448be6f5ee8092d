"""Equivalent problems that are quicker to solve. Concrete data is handled on the host."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._inputs import apart, extremes
from .._jit import array_library, constant, is_concrete, jit, precise
from .._modules import replace
from .._sharding import mesh_of
from ._covariates.base import AbstractCovariates
from ._covariates.dense import DenseCovariates
from ._covariates.wrappers import Rescaled
from ._likelihood import Observations
from ._model import GMLM
from ._problem import AbstractProblem


def _mean(array: Any, weights: Any) -> Any:
    """The mean over the samples. Added up plainly, a million float32 years are off by several."""
    xp = array_library(array, weights)
    weights = xp.broadcast_to(1 if weights is None else weights.ravel(), len(array))
    if xp is np:
        total = np.einsum("n,n...->...", weights, array, dtype=float)
        return (total / weights.sum(dtype=float)).astype(array.dtype)
    shares = (weights / weights.sum()).astype(array.dtype)
    mean = jax.lax.stop_gradient(array).max(axis=0)
    for _ in range(2):
        mean += jnp.tensordot(shares, array - mean, 1, precision="highest")
    return mean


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
        compressed = (np.matmul if xp is np else precise(jnp.matmul))(basis.T, y)
        rest = xp.maximum((y**2).sum() - (compressed**2).sum(), 0)
        x = DenseCovariates(triangle.reshape(-1, *x.shape))
        y = compressed
    data, template = Observations(y.reshape(len(y), *shape), None, None), replace(model, bias=None)
    return replace(problem, covariates=x, data=data, constant=rest, template=template), level
