"""From the arguments of a fit to a `Problem`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._inputs import (
    as_array,
    as_count,
    as_nonnegative,
    cast,
    column_names,
    finite,
    float_type,
    require,
    require_resolution,
    require_same_samples,
)
from .._jit import array_library, is_concrete
from ._covariates import DenseCovariates
from ._families import Multinomial
from ._likelihood import Observations, in_dtype
from ._model import GMLM, family_and_link
from ._problem import Problem


def _rank(rank: Any) -> int:
    if np.ndim(rank):
        raise ValueError(f"A CP tensor has one `rank` for all its modes, not {rank}.")
    return as_count("rank", rank)


def pose(
    x: Any,
    y: Any,
    rank: Any,
    family: Any,
    link: Any,
    nonnegative: bool,
    *,
    intercept: bool,
    offset: Any,
    weights: Any,
    mask: Any,
    ridge: Any,
) -> Problem:
    rank, (family, link) = _rank(rank), family_and_link(family, link)
    names, x = column_names(x), as_array("x", x)
    family = family.for_response(y)
    encoded = family.encode(y)
    require_same_samples(x, encoded)
    labels = isinstance(family, Multinomial)
    dtype = float_type(x) if labels else float_type(x, encoded)
    data = Observations.checked(y, in_dtype(family, dtype), dtype, weights, mask, offset)

    unused = data.unused_samples()
    if is_concrete(unused) and np.all(unused):
        raise ValueError("Nothing is observed: `mask` and `weights` leave out every entry.")
    if not is_concrete(unused) or np.any(unused):
        xp = array_library(x, unused)
        unused = xp.broadcast_to(unused, len(x))
        x = xp.where(unused.reshape(-1, *[1] * (x.ndim - 1)), x[xp.argmin(unused)], x)
    require("x", x, finite(x), "fill it in, drop that sample or give it weight 0")
    require_resolution("x", x, dtype, 1e-3)
    if family.has_dispersion and data.weights is None:
        require_resolution("y", encoded, dtype, 2e-2)
    x = cast("x", x, dtype)
    if nonnegative:
        _require_possible(x, data, intercept)

    shape = data.y.shape[1 : -1 if labels else None]
    template = GMLM(
        x.shape[1:],
        shape,
        rank,
        family=family.for_fitting(data.y),
        link=link,
        intercept=bool(intercept),
        nonnegative=nonnegative,
        key=None,
        dtype=dtype,
        names=names,
    )
    ridge = None if ridge is None else cast("ridge", as_nonnegative("ridge", ridge), dtype)
    return Problem(DenseCovariates(x), data, ridge, np.zeros((), dtype), template)  # pyright: ignore


def _require_possible(x: Any, data: Observations, intercept: bool) -> None:
    """PToTR's rates must be able to be positive wherever a count is."""
    require("x", x, x >= 0, "PToTR needs covariates >= 0; `fit_gmlm` takes any")
    if data.offset is not None:
        require("offset", data.offset, data.offset >= 0, "it is a rate, and cannot be negative")
    if intercept or not is_concrete(x, data):
        return
    possible = x.reshape(len(x), -1).any(axis=1).reshape(-1, *[1] * (data.y.ndim - 1))
    if not possible.all():
        possible = possible | (data.y == 0) | (data.weights == 0)
        require(
            "y",
            data.y,
            possible if data.offset is None else possible | (data.offset > 0),
            "that sample's covariates are all 0, so the log-likelihood is -inf for any "
            "coefficients; pass `intercept=True`",
        )


def is_valid(problem: Problem) -> Any:
    """For traced input, what `pose` could not check."""
    if is_concrete(problem):
        return np.True_
    data = problem.data
    checks = [jnp.isfinite(leaf) for leaf in jax.tree.leaves(problem)]
    checks += [leaf >= 0 for leaf in jax.tree.leaves((problem.ridge, data.weights))]
    checks += [~jnp.all(data.unused_samples())]
    if problem.template.nonnegative:
        checks += [leaf >= 0 for leaf in jax.tree.leaves((problem.covariates, data.offset))]
    return jnp.stack([jnp.all(check) for check in checks]).all()
