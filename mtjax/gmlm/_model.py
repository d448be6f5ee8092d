"""The generalised multilinear model."""

import math
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._batches import in_batches
from .._inputs import (
    Names,
    as_array,
    as_count,
    by_keyword,
    by_name,
    cast,
    finite,
    per_entry,
    require,
)
from .._jit import array_library, jit
from .._modules import replace
from ._covariates import DenseCovariates
from ._families import FAMILIES, Multinomial
from ._families.base import AbstractFamily
from ._formats import CP, modes
from ._likelihood import Observations, in_dtype, log_likelihood
from ._links import LINKS, AbstractLink, Logit


def family_and_link(family: Any, link: Any) -> tuple[AbstractFamily, AbstractLink]:
    family = by_keyword("family", family, FAMILIES, AbstractFamily)
    link = by_keyword("link", family.default_link if link is None else link, LINKS, AbstractLink)
    if isinstance(family, Multinomial) and not isinstance(link, Logit):
        raise ValueError("The multinomial family has the logit link (a softmax) and no other.")
    return family, link


def _as_shape(name: str, shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(as_count(name, size) for size in np.atleast_1d(np.asarray(shape, object)))


@final
class GMLM(eqx.Module):
    """link(mean of Y) = <X|B> + intercept + offset, with B in CP form.

    The constructor gives an untrained model, from the shapes of one covariate and one response.
    With `nonnegative`, as in PToTR, `parameters` and `bias` are the square roots of B's factors
    and of the intercept, so no update makes them negative. Otherwise they are those themselves.

    >>> model = mtjax.GMLM((4, 3), (5,), rank=2, family="poisson", key=jax.random.key(0))
    >>> x, y = jnp.ones((10, 4, 3)), jnp.ones((10, 5))
    >>> gradient = eqx.filter_grad(lambda model: model.log_likelihood(x, y))(model)
    >>> model.predict(x).shape, gradient.bias.shape
    ((10, 5), (5,))
    """

    parameters: CP
    bias: Float[Array, "*response"] | None
    log_dispersion: Float[Array, ""] | None
    family: AbstractFamily
    link: AbstractLink
    nonnegative: bool = eqx.field(static=True)
    names: Names = eqx.field(static=True)

    def __init__(
        self,
        covariate_shape: int | Sequence[int],
        response_shape: int | Sequence[int],
        rank: int,
        *,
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
        dtype, rank = jax.dtypes.canonicalize_dtype(dtype), as_count("rank", rank)
        left = _as_shape("covariate_shape", covariate_shape)
        right = _as_shape("response_shape", response_shape)
        right += (family.classes_coupled,) if isinstance(family, Multinomial) else ()
        self.family, self.nonnegative, self.names = in_dtype(family, dtype), nonnegative, names
        self.log_dispersion = np.zeros((), dtype) if family.has_dispersion else None  # pyright: ignore
        sizes = modes(left) + modes(right)
        factors, level = [np.zeros((size, rank), dtype) for size in sizes], np.zeros((), dtype)
        if key is not None:
            # Covariates of unit size then move the predictor by about a tenth.
            spread = (0.1 / math.sqrt(rank * math.prod(left))) ** (1 / len(sizes))
            noise = jax.random.normal(key, (sum(sizes), rank), dtype)
            noise = jnp.sqrt(spread * jnp.exp(noise / 2)) if nonnegative else spread * noise
            factors = jnp.split(noise, np.cumsum(sizes[:-1]))
            level = self.link.predictor(jnp.asarray(0.5, dtype))
            level = jnp.sqrt(abs(level) + 0.01) if nonnegative else level
        self.parameters = CP(left, right, tuple(factors))  # pyright: ignore[reportArgumentType]
        self.bias = array_library(level).full(right, level) if intercept else None
        if key is not None:
            self.log_dispersion, self.family = jax.device_put((self.log_dispersion, self.family))
            self.bias = jax.device_put(self.bias)

    @property
    def coefficients(self) -> CP:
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
        return self.parameters.factors[0].dtype

    def with_family(self, family: AbstractFamily) -> "GMLM":
        """The same model with other settings of its family, such as new binomial trials."""
        return replace(self, family=in_dtype(family, self.dtype))

    def predictor(self, scores: Float[Array, "samples rank"], offset: Array | None) -> Array:
        """The linear predictor, from `coefficients.scores` of a batch."""
        tensor, intercept = self.coefficients, self.intercept
        loadings = tensor.loadings()
        if intercept is not None:
            # As one more column of the product, it leaves later loops flat and quick.
            scores = jnp.pad(scores, [(0, 0), (0, 1)], constant_values=1)
            loadings = jnp.column_stack([loadings, intercept.ravel()])
        eta = (scores @ loadings.T).reshape(len(scores), *tensor.response_shape)
        return eta if offset is None else eta + offset

    def _covariates(self, x: Any, *, sample: bool = False, unused: Any = False) -> Array:
        x, shape = (
            as_array("x", by_name(x, self.names, sample=sample)),
            self.parameters.covariate_shape,
        )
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
        return cast("x", x[None] if sample else x, self.dtype)

    def _offset(self, offset: Any, samples: int) -> Array | None:
        if offset is None:
            return None
        offset = per_entry("offset", offset, (samples, *self.parameters.response_shape))
        require("offset", offset, finite(offset), "an offset must be finite")
        offset = cast("offset", offset, self.dtype)
        return array_library(offset).broadcast_to(offset, (samples, *offset.shape[1:]))

    def __call__(self, x: ArrayLike, offset: ArrayLike | None = None) -> Float[Array, "*response"]:
        """The mean response to one sample."""
        return _mean_of_one(self, (self._covariates(x, sample=True), self._offset(offset, 1)))

    def predict(
        self, x: ArrayLike, offset: ArrayLike | None = None
    ) -> Float[Array, "samples *response"]:
        """The mean response to each sample of a batch."""
        return self._in_batches(_mean, x, offset)

    def linear_predictor(
        self, x: ArrayLike, offset: ArrayLike | None = None
    ) -> Float[Array, "samples *response"]:
        """The link of the mean, for each sample of a batch."""
        return self._in_batches(_predictor, x, offset)

    def _in_batches(self, function: Any, x: Any, offset: Any) -> Array:
        x = self._covariates(x)
        width = math.prod(x.shape[1:]) + math.prod(self.parameters.response_shape)
        return in_batches(function, self, (x, self._offset(offset, len(x))), width)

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
    ) -> tuple["GMLM", Array, Observations]:
        family = in_dtype(self.family.for_response(y), self.dtype)
        data = Observations.checked(y, family, self.dtype, weights, mask, offset)
        expected = (*np.shape(x)[:1], *self.parameters.response_shape)
        if data.y.shape != expected:
            raise ValueError(f"`y` has shape {data.y.shape}, but the mean has shape {expected}.")
        return self.with_family(family), self._covariates(x, unused=data.unused_samples()), data


def _predictor(model: GMLM, batch: tuple[Array, Array | None]) -> Array:
    return model.predictor(model.coefficients.scores(DenseCovariates(batch[0])), batch[1])


def _mean(model: GMLM, batch: tuple[Array, Array | None]) -> Array:
    return model.family.mean(_predictor(model, batch), model.link)


@jit()
def _mean_of_one(model: GMLM, batch: tuple[Array, Array | None]) -> Array:
    return _mean(model, batch)[0]


@jit()
def _deviance(model: GMLM, x: Array, data: Observations) -> Array:
    return data.deviances(model.family, model.link, _predictor(model, (x, data.offset))).sum()


@jit()
def _log_likelihood(model: GMLM, x: Array, data: Observations) -> Array:
    eta = _predictor(model, (x, data.offset))
    return log_likelihood(data.y, eta, model.family, model.link, model.dispersion, data.weights)
