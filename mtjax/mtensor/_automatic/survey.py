"""Trying every candidate for the scales, with every ridge, on a sample of the rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..._jit import jit
from .._problem import Problem
from .._product_basis import ProductBasis, default_level
from .._rows import even_sample, on_rows
from .._solvers.ridge_path import RidgePath, gram_path

# The sample is an eighth of the rows, within these bounds. So the survey costs less than one fit
# from 2000 rows up.
_FEWEST_ROWS, _MOST_ROWS, _SHARE = 256, 1024, 8
# The candidates besides the default scales: the root of the sum of the inputs' squared first
# scales, and a factor for each degree beyond the basis's own decay.
_CANDIDATES = [(level, decay) for level in (0.01, 0.3, 1.0) for decay in (0.3, 1.0)]
# Mean squared errors within this factor count as equal, or within a wider one on few rows.
_TIE = 1.1
# The strength of `_handicaps`.
_LUCK = 4.0


class Survey(NamedTuple):
    """The best setting on the sample. Errors are mean squares, as a share of y's variance."""

    rows: Int[Array, " rows"]
    used: Bool[Array, " rows"]
    # What multiplies the default scales, and the ridge per unit of the mean weight.
    factors: Float[Array, "inputs functions"]
    ridge: Float[Array, ""]
    error: Float[Array, ""]
    # With the least ridge that rounding allows: at the best scales, and at the default ones.
    error_without_ridge: Float[Array, ""]
    error_of_interpolant: Float[Array, ""]
    # The interpolant gives way if its error is more than this many times the best setting's.
    allowance: Float[Array, ""]


def _handicaps(paths: RidgePath, rows: Array) -> Array:
    """Among hundreds of settings on a few rows, some flexible one has a low error by luck.

    So errors are multiplied by this factor, which tends to one as the rows grow. A fit that hardly
    departs from the mean has little room for luck, however flexible it is.
    """
    boldness = jnp.fmin(2 * paths.departures / paths.errors, 1)
    return (1 + paths.freedom) ** (_LUCK * boldness / rows.astype(boldness.dtype))


def _candidate_factors(basis: ProductBasis, free: tuple[bool, ...]) -> Array:
    """For each candidate, what multiplies the default scales. The first changes nothing."""
    ones = jnp.ones_like(basis.scale)
    if not any(free):
        return ones[None]
    inputs = jnp.maximum(basis.scale.any(axis=1).sum(), 1).astype(ones.dtype)
    default = default_level(inputs) * jnp.sqrt(inputs)
    # As in the default profile, scales stop falling before they can underflow.
    steps = np.clip(basis.degrees - 1, 0, 10).astype(ones.dtype)
    others = [level / default * decay**steps for level, decay in _CANDIDATES]
    return jnp.where(np.array(free)[:, None], jnp.stack([ones, *others]), 1)


def _sample_size(samples: Array | int) -> Array:
    return jnp.clip(samples // _SHARE, _FEWEST_ROWS, _MOST_ROWS)


@jit("free")
def survey(problem: Problem, free: tuple[bool, ...]) -> Survey:
    """`free` marks the inputs whose scales the caller left out. The result has no derivative."""
    problem = lax.stop_gradient(problem)
    room = min(max(problem.samples // _SHARE, _FEWEST_ROWS), _MOST_ROWS)
    rows, used = even_sample(problem, room, _sample_size(problem.live_samples))
    sample = on_rows(problem, rows, used)
    cores = sample.basis(sample.x)

    def path(factors: Array) -> RidgePath:
        return gram_path(sample, cores * factors[..., None], problem.live_samples, per_decade=4)

    factors = _candidate_factors(problem.basis, free)
    paths = lax.map(path, factors)
    ridges, errors = paths.ridges, paths.errors
    handicaps = _handicaps(paths, used.sum())
    scales, ridge = jnp.unravel_index(jnp.argmin(errors * handicaps), errors.shape)
    tie = _TIE + 2 / used.sum().astype(errors.dtype)
    return Survey(
        rows,
        used,
        factors[scales],
        ridges[scales, ridge],
        error=errors[scales, ridge],
        error_without_ridge=errors[scales, 0],
        error_of_interpolant=errors[0, 0],
        allowance=tie * handicaps[scales, ridge] / handicaps[0, 0],
    )
