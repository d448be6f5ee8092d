"""The generalised multilinear model."""

import math
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._batches import in_batches
from .._inputs import (
    Names,
    as_array,
    as_shape,
    by_keyword,
    by_name,
    cast,
    column_names,
    finite,
    in_dtype,
    like_responses,
    per_entry,
    require,
)
from .._jit import array_library, jit
from .._memory import require_memory
from .._modules import AbstractModule, replace
from .._sharding import follows_data
from ._covariates import as_structured
from ._covariates.base import AbstractCovariates
from ._covariates.dense import DenseCovariates
from ._families import FAMILIES, Multinomial
from ._families.base import AbstractFamily
from ._formats import FORMATS
from ._formats.base import AbstractFormat, bonds
from ._likelihood import Observations
from ._links import LINKS, AbstractLink, Logit


def family_and_link(family: Any, link: Any) -> tuple[AbstractFamily, AbstractLink]:
    family = by_keyword("family", family, FAMILIES, AbstractFamily)
    link = by_keyword("link", family.default_link if link is None else link, LINKS, AbstractLink)
    if isinstance(family, Multinomial) and not isinstance(link, Logit):
        raise ValueError("The multinomial family has the logit link (a softmax) and no other.")
    return family, link


@final
class GMLM(AbstractModule):
    """link(mean of Y) = <X|B> + intercept + offset, with B in a low-rank `format`.

    The constructor gives an untrained model, from the shapes of one covariate and one response.
    With `nonnegative`, as in PToTR, `parameters` and `bias` are the square roots of B's factors
    and of the intercept, so no update makes them negative. Otherwise they are those themselves.
    A model that was fitted with an offset `needs_offset`, and refuses to predict without one.

    >>> model = mtjax.GMLM((4, 3), (5,), rank=2, family="poisson", key=jax.random.key(0))
    >>> x, y = jnp.ones((10, 4, 3)), jnp.ones((10, 5))
    >>> gradient = eqx.filter_grad(lambda model: model.log_likelihood(x, y))(model)
    >>> model.predict(x).shape, gradient.bias.shape
    ((10, 5), (5,))
    """

    parameters: AbstractFormat
    bias: Float[Array, "*response"] | None
    log_dispersion: Float[Array, ""] | None
    family: AbstractFamily
    link: AbstractLink
    nonnegative: bool = eqx.field(static=True)
    names: Names = eqx.field(static=True)
    response_names: Names = eqx.field(static=True)
    needs_offset: bool = eqx.field(static=True)

    def __init__(
        self,
        covariate_shape: int | Sequence[int],
        response_shape: int | Sequence[int],
        rank: int | Sequence[int],
        *,
        format: str = "cp",
        family: str | AbstractFamily = "gaussian",
        link: str | AbstractLink | None = None,
        intercept: bool = True,
        nonnegative: bool = False,
        key: PRNGKeyArray | None,
        dtype: Any = float,
        names: Names = None,
    ):
        """With `key=None` the factors are zero: a model to fill in, not to train."""
        family, self.link = family_and_link(family, link)
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        left = as_shape("covariate_shape", covariate_shape)
        right = as_shape("response_shape", response_shape)
        right += (family.classes_coupled,) if isinstance(family, Multinomial) else ()
        self.family, self.nonnegative, self.names = in_dtype(family, dtype), nonnegative, names
        self.response_names = None
        self.needs_offset = False
        self.log_dispersion = np.zeros((), dtype) if family.has_dispersion else None  # pyright: ignore
        if format not in FORMATS:
            raise ValueError(f"`format` is {format!r}, which is not one of {', '.join(FORMATS)}.")
        tensor, level = FORMATS[format].zeros(left, right, rank, dtype), np.zeros((), dtype)
        if key is not None:
            # Covariates of unit size then move the predictor by about a tenth.
            terms = math.prod(left) * math.prod(tensor.lengths[b] for b in bonds(*tensor.wiring))
            spread = (0.1 / math.sqrt(terms)) ** (1 / len(tensor.arrays))
            flat, unravel = ravel_pytree(tensor)
            noise = jax.random.normal(key, flat.shape, dtype)
            tensor = unravel(
                jnp.sqrt(spread * jnp.exp(noise / 2)) if nonnegative else spread * noise
            )
            level = self.link.predictor(jnp.asarray(0.5, dtype))
            level = jnp.sqrt(abs(level) + 0.01) if nonnegative else level
        self.parameters = tensor
        self.bias = array_library(level).full(right, level) if intercept else None
        if key is not None:
            self.log_dispersion, self.family = jax.device_put((self.log_dispersion, self.family))
            self.bias = jax.device_put(self.bias)

    @property
    def coefficients(self) -> Any:
        """B, in its low-rank form; `.full()` expands it."""
        return jax.tree.map(jnp.square, self.parameters) if self.nonnegative else self.parameters

    @property
    def intercept(self) -> Float[Array, "*response"] | None:
        return self.bias**2 if self.nonnegative and self.bias is not None else self.bias

    @property
    def dispersion(self) -> Float[Array, ""]:
        if self.log_dispersion is None:
            return jnp.ones((), self.dtype)
        return jnp.exp(self.log_dispersion)

    @property
    def dtype(self) -> np.dtype:
        return self.parameters.arrays[0].dtype

    @property
    def description(self) -> str:
        tensor, sign = self.parameters, "non-negative " * self.nonnegative
        kind = f"{sign}{type(tensor).__name__} of rank {tensor.rank}"
        return f"a map {tensor.covariate_shape} -> {tensor.response_shape}, {kind}"

    def _shown(self) -> dict[str, Any]:
        names = "parameters", "family", "link"
        flags = {"intercept": self.bias is not None, "nonnegative": self.nonnegative or None}
        return {name: getattr(self, name) for name in names} | flags

    def with_coefficients(self, tensor: AbstractFormat) -> "GMLM":
        """The same model with another B of its shape, in any format."""
        own = self.parameters
        if (tensor.covariate_shape, tensor.shape) != (own.covariate_shape, own.shape):
            raise ValueError(f"`tensor` must map {own.covariate_shape} to {own.response_shape}.")
        for array in tensor.arrays if self.nonnegative else ():
            require("tensor", array, array >= 0, "this model's factors cannot be negative")
        tensor = in_dtype(tensor, self.dtype)
        return replace(
            self, parameters=jax.tree.map(jnp.sqrt, tensor) if self.nonnegative else tensor
        )

    def with_family(self, family: AbstractFamily) -> "GMLM":
        """The same model with other settings of its family, such as new binomial trials."""
        return replace(self, family=in_dtype(family, self.dtype))

    def predictor(self, scores: Float[Array, "samples rank"], offset: Array | None) -> Array:
        """The linear predictor, from `coefficients.scores` of a batch."""
        eta = self.coefficients.expand(scores, self.intercept)
        return eta if offset is None else eta + offset

    def _covariates(
        self, x: Any, *, sample: bool = False, unused: Any = False
    ) -> AbstractCovariates:
        shape = self.parameters.covariate_shape
        if (structured := as_structured(x)) is not None and not sample:
            if structured.shape != shape:
                raise ValueError(f"`x` holds samples of shape {structured.shape}, not {shape}.")
            return in_dtype(structured, self.dtype)
        x = as_array("x", by_name(x, self.names, sample=sample))
        if (x.shape if sample else x.shape[1:]) != shape or not (sample or x.ndim):
            raise ValueError(
                f"`x` has shape {x.shape}. Call `model(x)` on one sample, of shape {shape}, and "
                "`model.predict(x)` on a batch of them along the first axis."
            )
        if unused is not False:
            x = array_library(x, unused).where(unused.reshape(-1, *[1] * len(shape)), 0, x)
        require("x", x, finite(x), "covariates must be finite")
        if self.nonnegative:
            require("x", x, x >= 0, "this model's covariates cannot be negative")
        return DenseCovariates(cast("x", x[None] if sample else x, self.dtype))

    def require_offset(self, offset: Any) -> None:
        if offset is None and self.needs_offset:
            raise ValueError(
                "This model was fitted with an `offset`, so pass the one for these samples. "
                "`offset=0` leaves it out, which for a log exposure gives the rate."
            )

    def _offset(self, offset: Any, samples: int) -> Array | None:
        self.require_offset(offset)
        if offset is None:
            return None
        offset = like_responses(offset, self.response_names)
        offset = per_entry("offset", offset, (samples, *self.parameters.response_shape))
        require("offset", offset, finite(offset), "an offset must be finite")
        offset = cast("offset", offset, self.dtype)
        xp = jnp if jax.export.is_symbolic_dim(samples) else array_library(offset)
        return xp.broadcast_to(offset, (samples, *offset.shape[1:]))

    @follows_data()
    def __call__(self, x: ArrayLike, offset: ArrayLike | None = None) -> Float[Array, "*response"]:
        """The mean response to one sample."""
        return _mean_of_one(self, (self._covariates(x, sample=True), self._offset(offset, 1)))

    def predict(
        self, x: ArrayLike, offset: ArrayLike | None = None
    ) -> Float[Array, "samples *response"]:
        """The mean response to each sample of a batch."""
        return self.over_batch(mean_of, x, offset)

    def linear_predictor(
        self, x: ArrayLike, offset: ArrayLike | None = None
    ) -> Float[Array, "samples *response"]:
        """The link of the mean, for each sample of a batch."""
        return self.over_batch(predictor_of, x, offset)

    @follows_data(per_sample=True)
    def over_batch(
        self,
        function: Callable[..., Array],
        x: Any,
        offset: Any,
        extra: Any = None,
        copies: int = 1,
    ) -> Array:
        """`function((model, extra), (covariates, offset))`, holding `copies` of a response."""
        x, tensor = self._covariates(x), self.parameters
        batch = x, self._offset(offset, x.samples)
        dense, entries = isinstance(x, DenseCovariates), copies * math.prod(tensor.response_shape)
        size = (1 if dense else x.samples) * entries * self.dtype.itemsize
        require_memory(size, "The prediction", "Predict fewer samples or entries at a time.")
        if not dense:
            return _whole(function, (self, extra), batch)
        return in_batches(function, (self, extra), batch, math.prod(x.shape) + entries)

    @follows_data(per_sample=True)
    def sample(
        self,
        key: PRNGKeyArray,
        x: ArrayLike,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Float[Array, "samples *response"]:
        """Draw a response for each sample of a batch. `weights` divide the dispersion."""
        mean = self.predict(x, offset)
        weights = 1.0 if weights is None else per_entry("weights", weights, mean.shape)
        return _sample(self, key, mean, weights)

    @follows_data()
    def deviance(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Float[Array, ""]:
        """The deviance of a batch. The keywords are those of a fit."""
        return _deviance(*self._batch(x, y, offset, weights, mask))

    @follows_data()
    def log_likelihood(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> Float[Array, ""]:
        """The log-likelihood of a batch, constants included. The keywords are those of a fit."""
        return _log_likelihood(*self._batch(x, y, offset, weights, mask))

    def _batch(
        self, x: Any, y: Any, offset: Any, weights: Any, mask: Any
    ) -> tuple["GMLM", AbstractCovariates, Observations]:
        self.require_offset(offset)
        y = by_name(y, self.response_names, "y")
        weights, mask, offset = (
            like_responses(a, column_names(y)) for a in (weights, mask, offset)
        )
        family = in_dtype(self.family.for_response(y), self.dtype)
        data = Observations.checked(y, family.encode(y), family, self.dtype, weights, mask, offset)
        structured = as_structured(x)
        samples = np.shape(x)[:1] if structured is None else (structured.samples,)
        expected = (*samples, *self.parameters.response_shape)
        if data.y.shape != expected:
            raise ValueError(f"`y` has shape {data.y.shape}, but the mean has shape {expected}.")
        return self.with_family(family), self._covariates(x, unused=data.unused_samples()), data


Batch = tuple[AbstractCovariates, Array | None]


def predictor_of(state: tuple[GMLM, Any], batch: Batch) -> Array:
    return state[0].predictor(state[0].coefficients.scores(batch[0]), batch[1])


def mean_of(state: tuple[GMLM, Any], batch: Batch) -> Array:
    return state[0].family.mean(predictor_of(state, batch), state[0].link)


@jit("function")
def _whole(function: Callable[..., Array], state: Any, batch: Batch) -> Array:
    return function(state, batch)


@jit()
def _mean_of_one(model: GMLM, batch: Batch) -> Array:
    return mean_of((model, None), batch)[0]


@jit()
def _sample(model: GMLM, key: PRNGKeyArray, mean: Array, weights: Any) -> Array:
    dispersion = model.dispersion / jnp.where(weights > 0, weights, 1).astype(mean.dtype)
    return model.family.sample(key, mean, dispersion)


@jit()
def _deviance(model: GMLM, x: AbstractCovariates, data: Observations) -> Array:
    eta = predictor_of((model, None), (x, data.offset))
    return data.deviances(model.family, model.link, eta).sum()


@jit()
def _log_likelihood(model: GMLM, x: AbstractCovariates, data: Observations) -> Array:
    return data.log_likelihood(model.family, _deviance(model, x, data), model.dispersion)
