"""From the arguments of a fit to a problem."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._inputs import (
    Names,
    as_array,
    cast,
    column_names,
    finite,
    float_type,
    require,
    require_resolution,
    require_same_samples,
    require_weights,
)
from .._jit import array_library, is_concrete, is_traced, jit
from .._sharding import row
from ._problem import Problem
from ._product_basis import Group, ProductBasis, group_inputs
from ._solvers.base import AbstractMTensorSolver


def checked_solver(solver: Any) -> AbstractMTensorSolver:
    if not isinstance(solver, AbstractMTensorSolver):
        raise TypeError(f"`solver` must be a solver such as `mtjax.Ridge(1e-6)`; got {solver!r}.")
    return solver


def pose(
    x: Any,
    y: Any,
    weights: Any,
    basis: Any,
    settings: Any = None,
    intercept: bool = True,
    leave_one_out: bool = False,
) -> Problem:
    """Check a user's data. Any traced `settings` must not be negative."""
    data = _checked(x, y, weights)
    if leave_one_out and is_concrete(data[2]) and np.count_nonzero(data[2]) < 2:
        raise ValueError("`leave_one_out` needs at least two samples of positive weight.")
    groups = group_inputs(basis, data[0].shape[1])
    return _pose(*data, groups, settings, column_names(x), intercept, leave_one_out)


def _checked(x: Any, y: Any, weights: Any) -> tuple[Array, Array, Array]:
    x, y = as_array("x", x), as_array("y", y)
    samples, dtype = require_same_samples(x, y), float_type(x, y)
    if x.ndim > 2:
        raise ValueError(f"`x` must have shape (samples, inputs), not {x.shape}; flatten each one.")
    weights = np.ones(samples) if weights is None else as_array("weights", weights)
    if weights.shape != (samples,):
        raise ValueError(f"`weights` must have shape ({samples},), not {weights.shape}.")
    require_weights(weights)
    dead = weights == 0
    # A prediction is no finer than float32 anyway, so y may lose more than x.
    for name, array, error in (("x", x, 1e-3), ("y", y, 2e-2)):
        if not is_traced(array, weights):
            unused = dead.reshape(-1, *[1] * (array.ndim - 1))
            require(
                name,
                array,
                finite(array) | unused,
                "fill it in, drop that sample or give it weight 0",
            )
            live = (
                array_library(array, dead).where(unused, np.nan, array)
                if dtype == np.float32
                else array
            )
            require_resolution(name, live, dtype, error)
    x = x.reshape(samples, -1)
    return cast("x", x, dtype), cast("y", y, dtype), cast("weights", weights, dtype)


@jit("names", "intercept", "leave_one_out")
def _pose(
    x: Array,
    y: Array,
    weights: Array,
    groups: tuple[Group, ...],
    settings: Any,
    names: Names,
    intercept: bool,
    leave_one_out: bool,
) -> Problem:
    shape, y = y.shape[1:], y.reshape(len(y), -1)
    live, heaviest = weights[:, None] > 0, jnp.argmax(weights)
    level = row(y, heaviest)
    x, y = jnp.where(live, x, row(x, heaviest)), jnp.where(live, y, level)
    basis = ProductBasis.from_data(groups, x, weights)
    offset = jnp.zeros_like(level)
    if intercept:
        # Taken from a sample, so that a constant y leaves exact zeros.
        offset = level + weights @ (y - level) / weights.sum()
    checks = [jnp.isfinite(a) for a in (x, y, weights, basis.scale, basis.slope)]
    checks += [a >= 0 for a in (weights, basis.slope, *jax.tree.leaves(settings))] + [live.any()]
    valid = jnp.stack([check.all() for check in checks]).all()
    y, offset = y - offset, offset.reshape(shape)
    return Problem(basis, x, y, weights, offset, valid, names, intercept, leave_one_out)
