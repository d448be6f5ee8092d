"""Where fits begin. Concrete data is handled on the host, which compiles nothing."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from .._jit import array_library
from ._problem import Problem


def _noise(key: Any, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    if key is None:
        return np.random.default_rng(0).normal(size=shape).astype(dtype)
    noise = jax.random.normal(key, shape, dtype)
    return array_library(noise).asarray(noise)


def cold_starts(
    problem: Problem, count: int, key: Any, at_zero: bool
) -> Float[Array, "starts parameters"]:
    model, x, y = problem.template, problem.covariates.array, problem.data.y
    sizes, rank = [len(f) for f in model.parameters.factors], model.parameters.rank
    noise = _noise(key, (count, sum(sizes), rank), x.dtype)
    xp = array_library(noise, x, y)
    factors = xp.split(noise, np.cumsum(sizes[:-1]), axis=1)
    factors = [f / xp.linalg.norm(f, axis=1, keepdims=True) for f in factors]
    if model.nonnegative:
        factors = [xp.sqrt(abs(f)) for f in factors]
    if at_zero:
        factors[0] = 0 * factors[0]
    rest = problem.flatten(model)[sum(sizes) * rank :]
    return xp.concatenate([*(f.reshape(count, -1) for f in factors), xp.tile(rest, (count, 1))], 1)
