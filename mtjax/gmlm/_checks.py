"""From the arguments of a fit to a problem."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from .._inputs import (
    as_array,
    cast,
    column_names,
    finite,
    float_type,
    in_dtype,
    like_responses,
    per_entry,
    require,
    require_same_samples,
    require_weights,
    response_columns,
)
from .._jit import array_library, is_concrete, jit
from .._modules import replace
from .._sharding import row
from ._covariates import as_structured
from ._covariates.base import AbstractCovariates
from ._covariates.dense import DenseCovariates
from ._covariates.sparse import AbstractSparse, SparseCounts, SparseCovariates
from ._dense_problem import DenseProblem
from ._families import Multinomial
from ._families.base import AbstractFamily
from ._families.tensor_normal import TensorNormal
from ._formats import CP
from ._likelihood import Observations
from ._model import GMLM, family_and_link
from ._penalty import Penalty
from ._problem import AbstractProblem
from ._resolution import require_float32_resolves
from ._sparse_problem import ListedCounts, SparseProblem


def pose(
    x: Any, y: Any, rank: Any, family: Any, link: Any, nonnegative: bool, options: Any
) -> AbstractProblem:
    """`options` holds the fit's other keywords."""
    family, link = family_and_link(family, link)
    response_names = response_columns(y)
    names, structured, intercept = column_names(x), as_structured(x), bool(options["intercept"])
    x = as_array("x", x) if structured is None else structured
    floats = [leaf for leaf in jax.tree.leaves(x) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    extras = [
        like_responses(options.get(name), response_names) for name in ("weights", "mask", "offset")
    ]
    listed = nonnegative and (isinstance(y, AbstractSparse) or scipy.sparse.issparse(y))
    if listed:
        y = encoded = y if isinstance(y, AbstractSparse) else SparseCounts(y)
        require_same_samples(_outline(x), _outline(y))
        dtype = float_type(*floats, y.values)
        data, shape = _listed(in_dtype(y, dtype), *extras), y.shape
    else:
        y = _observed(y, family, options.get("mask"))
        family = family.for_response(y)
        encoded, labels = family.encode(y), isinstance(family, Multinomial)
        require_same_samples(_outline(x), encoded)
        dtype = float_type(*floats) if labels else float_type(*floats, encoded)
        shape = encoded.shape[1 : -1 if labels else None]
        family = _with_covariance(family, options.get("covariance"), shape)
        data = Observations.checked(y, encoded, in_dtype(family, dtype), dtype, *extras)
        family = family.for_fitting(data.y)

    unused = data.unused_samples()
    if is_concrete(unused) and np.all(unused):
        raise ValueError("Nothing is observed: `mask` and `weights` leave out every entry.")
    if isinstance(family, TensorNormal):
        samples = len(_outline(x))
        left_out = np.broadcast_to(unused, samples).sum() if is_concrete(unused) else 0
        family.require_samples(samples - int(left_out) - intercept)
    x = x if structured else _filled_in(x, unused)
    # One batch of sorted data has little spread, so batches are judged by their joint sample.
    if dtype == np.float32 and not options.get("is_batch"):
        require_float32_resolves(x, encoded, data, family, link)
    covariates = in_dtype(x, dtype) if structured else DenseCovariates(cast("x", x, dtype))
    if nonnegative:
        _require_possible(covariates, data, intercept, dtype)
    template = GMLM(
        covariates.shape,
        shape,
        rank,
        format=options.get("format", "cp"),
        family=family,
        link=link,
        intercept=intercept,
        nonnegative=nonnegative,
        key=None,
        dtype=dtype,
        names=names,
    )
    needs_offset = options.get("offset") is not None
    template = replace(template, response_names=response_names, needs_offset=needs_offset)
    if listed and not isinstance(template.parameters, CP):
        raise ValueError('Sparse counts need `format="cp"`; for another, pass a dense `y`.')
    penalty = Penalty.checked(template.parameters, *map(options.get, ("ridge", "smoothness", "l1")))
    kind: Any = SparseProblem if listed else DenseProblem
    zero = np.zeros((), dtype)
    return kind(covariates=covariates, data=data, penalty=penalty, constant=zero, template=template)


def _outline(value: Any) -> Any:
    """An array of the same shape."""
    if isinstance(value, AbstractCovariates | AbstractSparse):
        return np.broadcast_to(False, (value.samples, *value.shape))
    return value


def _observed(y: Any, family: AbstractFamily, mask: Any) -> Any:
    """Labels with their mask, so that what it hides is not taken for a class."""
    if mask is None or not isinstance(family, Multinomial) or not is_concrete(y, mask):
        return y
    if np.shape(mask) == np.shape(y)[:-1]:
        mask = np.asarray(mask)[..., None]
    hidden = np.broadcast_to(per_entry("mask", mask, np.shape(y)) == 0, np.shape(y))
    return np.ma.array(y, mask=hidden) if hidden.any() else y


def _with_covariance(
    family: AbstractFamily, covariance: Any, shape: tuple[int, ...]
) -> AbstractFamily:
    if covariance is None:
        return family
    correlated = TensorNormal(covariance, shape)
    return correlated if correlated.parameters.size else family


def _filled_in(x: Any, unused: Any) -> Any:
    """Finite covariates, those of a used sample standing in for the unused ones."""
    if not is_concrete(unused) or np.any(unused):
        xp = array_library(x, unused)
        unused = xp.broadcast_to(unused, len(x))
        x = xp.where(unused.reshape(-1, *[1] * (x.ndim - 1)), row(x, xp.argmin(unused)), x)
    require("x", x, finite(x), "fill it in, drop that sample or give it weight 0")
    return x


def _require_listed_nonnegative(name: str, listed: AbstractSparse, remedy: str) -> None:
    if is_concrete(listed) and (values := np.ravel(listed.values)).min() < 0:
        place = (int(np.ravel(a)[values.argmin()]) for a in (listed.rows, *listed.indices))
        raise ValueError(f"`{name}{list(place)}` is {values.min()}; {remedy}.")


def _listed(y: AbstractSparse, weights: Any, mask: Any, offset: Any) -> ListedCounts:
    _require_listed_nonnegative("y", y, "counts cannot be negative")

    def per_sample(name: str, value: Any) -> Any:
        if value is None:
            return None
        value = per_entry(name, value, (y.samples, *y.shape))
        if value.size > len(value):
            raise ValueError(f"With sparse counts, `{name}` has one value for each sample at most.")
        require(name, value, finite(value), "it must be finite")
        value = cast(name, value, y.values.dtype)
        return array_library(value).broadcast_to(value, (y.samples, *value.shape[1:]))

    weights, mask = per_sample("weights", weights), per_sample("mask", mask)
    weights = weights if mask is None else (mask != 0) * (mask if weights is None else weights)
    if weights is not None:
        require_weights(weights)
    return ListedCounts(y, weights, per_sample("offset", offset))


@jit("dtype")
def _row_sums(covariates: AbstractCovariates, dtype: np.dtype) -> Any:
    return covariates.contract([jnp.ones((n, 1), dtype) for n in covariates.shape or (1,)])[:, 0]


def _require_possible(x: AbstractCovariates, data: Any, intercept: bool, dtype: np.dtype) -> None:
    """PToTR's rates must be able to be positive wherever a count is."""
    remedy = "PToTR needs covariates >= 0; `fit_gmlm` takes any"
    if data.offset is not None:
        require("offset", data.offset, data.offset >= 0, "it is a rate, and cannot be negative")
    if isinstance(x, DenseCovariates):
        require("x", x.array, x.array >= 0, remedy)
    elif isinstance(x, SparseCovariates):
        _require_listed_nonnegative("x", x, remedy)
    if not is_concrete(x, data):
        return
    dense = isinstance(x, DenseCovariates)
    sums = x.array.reshape(x.samples, -1).any(axis=1) if dense else _row_sums(x, dtype)
    require("x's sums", sums, sums >= 0, remedy)
    if intercept or not is_concrete(sums) or np.all(sums):
        return
    y = data.y
    if isinstance(y, AbstractSparse):
        y = np.bincount(np.ravel(y.rows), np.ravel(y.values), y.samples)
        y = y.reshape(-1, *[1] * len(data.y.shape))
    possible = np.reshape(sums, (-1, *[1] * (y.ndim - 1))) > 0
    possible = possible | (y == 0) | (data.weights == 0)
    require(
        "y",
        y,
        possible if data.offset is None else possible | (data.offset > 0),
        "that sample's covariates are all 0, so the log-likelihood is -inf for any "
        "coefficients; pass `intercept=True`",
    )


def is_valid(problem: AbstractProblem) -> Any:
    """For input that cannot be read here, what `pose` could not check."""
    return np.True_ if is_concrete(problem) else _is_valid(problem)


@jit()
def _is_valid(problem: AbstractProblem) -> Any:
    data, x = problem.data, problem.covariates
    checks = [jnp.isfinite(leaf) for leaf in jax.tree.leaves(problem)]
    checks += [leaf >= 0 for leaf in jax.tree.leaves((problem.penalty, data.weights))]
    checks += [~jnp.all(data.unused_samples())]
    if problem.template.nonnegative:
        stored = x if isinstance(x, DenseCovariates | SparseCovariates) else None
        checks += [leaf >= 0 for leaf in jax.tree.leaves((stored, data.offset))]
    return jnp.stack([jnp.all(check) for check in checks]).all()
