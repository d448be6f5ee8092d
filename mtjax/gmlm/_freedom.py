"""Counting the parameters that a model's mean depends on."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._jit import array_library, constant, is_concrete, jit
from ._covariates.base import modes
from ._covariates.dense import DenseCovariates
from ._problem import AbstractProblem

_LARGEST_RANKED_MODE = 512


def degrees_of_freedom(problem: AbstractProblem) -> Any:
    """Without a penalty that bounds B, a mode of dense centred covariates counts with its rank."""
    model, x = problem.template, problem.covariates
    tensor, shape = model.parameters, list(model.parameters.response_shape)
    # Their product can pass what a traced integer holds.
    sizes: list[Any] = list(map(float, tensor.sizes))
    if model.family.classes_coupled > 1:
        # Adding one number to all classes changes nothing.
        sizes[tensor.split + len(shape) - 1] = shape[-1] = shape[-1] - 1
    bounded = constant(problem.penalty).bounds_coefficients
    if isinstance(x, DenseCovariates) and not (is_concrete(bounded) and bounded):
        array = constant(x.array).reshape(x.samples, *modes(x.shape))
        for mode, size in enumerate(modes(x.shape)):
            if size <= _LARGEST_RANKED_MODE:
                rank = _rank(array, mode)
                sizes[mode] = array_library(bounded, rank).where(bounded, float(size), rank)[()]
    return tensor.freedom(tuple(sizes)) + (0 if model.bias is None else math.prod(shape))


def _rank(x: Any, mode: int) -> Any:
    if not is_concrete(x):
        return _traced_rank(x, mode)
    x, size = np.asarray(x), x.shape[mode + 1]
    # A few samples usually show that the rank is full.
    few = x[: 4 * size**2 // x[0].size + 4]
    return size if _independent_slices(few, mode) == size else _independent_slices(x, mode)


def _independent_slices(x: Any, mode: int) -> Any:
    """How many directions of a mode the normal equations can tell apart, in x's precision."""
    xp, eps = array_library(x), jnp.finfo(x.dtype).eps
    slices = xp.moveaxis(x, mode + 1, -1).reshape(-1, x.shape[mode + 1])
    largest = abs(slices).max(axis=0)
    slices = slices / xp.where(largest > 0, largest, 1)
    gram = slices.T @ slices
    norms = xp.sqrt(xp.where(largest > 0, xp.diag(gram), 1))
    values = xp.linalg.eigvalsh(gram / norms / norms[:, None])
    return (values > 64 * eps * values[-1]).sum()


_traced_rank = jit("mode")(_independent_slices)
