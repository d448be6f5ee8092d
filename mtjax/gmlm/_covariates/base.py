"""The interface of covariates, and all that follows from one linear map."""

import abc
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jit import array_library
from ..._modules import AbstractModule

Shape = tuple[int, ...]
Factors = Sequence[Float[Array, "_ rank"]]
Scores = Float[Array, "samples rank"]


def modes(shape: Shape) -> Shape:
    """A scalar has one mode, of size 1."""
    return shape or (1,)


def khatri_rao(factors: Sequence[Any]) -> Any:
    """The column-wise Kronecker product, with rows in C order."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor).reshape(-1, factor.shape[-1])
    return product


def khatri_rao_adjoint(factors: Factors, values: Float[Array, "entries rank"]) -> list[Array]:
    """For each factor, the transpose of `khatri_rao` as a function of it, applied to `values`."""
    return jax.vjp(khatri_rao, list(factors))[1](values)[0]


def slice_maxima(array: Any) -> list[Any]:
    """For each mode, the greatest entry of each of its slices."""
    array, xp = array.reshape(modes(array.shape)), array_library(array)
    return [xp.moveaxis(array, k, 0).reshape(n, -1).max(axis=1) for k, n in enumerate(array.shape)]


class AbstractCovariates(AbstractModule):
    """A batch of covariate tensors, as a linear map from flattened tensors to samples.

    A subclass gives `shape`, `samples` and `project`. The rest it may override, for speed.
    """

    # A type checker would take abstract variables for arguments of `__init__`.
    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...
        @property
        def samples(self) -> int: ...
    else:
        shape: eqx.AbstractVar[Shape]
        samples: eqx.AbstractVar[int]

    @abc.abstractmethod
    def project(self, columns: Float[Array, "entries rank"]) -> Scores:
        """Each sample's inner product with each column."""

    def _shown(self) -> dict[str, Any]:
        return {"samples": self.samples, "shape": self.shape}

    @property
    def cost(self) -> int:
        """About how many multiplications the projection of one column takes."""
        return self.samples * math.prod(self.shape)

    def backproject(self, scores: Scores) -> Float[Array, "entries rank"]:
        """The adjoint of `project`."""
        columns = jnp.zeros((math.prod(self.shape), scores.shape[1]), scores.dtype)
        return jax.vjp(self.project, columns)[1](scores)[0]

    def contract(self, factors: Factors) -> Scores:
        """Each sample's inner product with each outer product of the factors' columns."""
        return self.project(khatri_rao(factors))

    def contract_adjoint(self, factors: Factors, scores: Scores) -> list[Array]:
        """For each factor, the gradient of `(contract(factors) * scores).sum()`."""
        return khatri_rao_adjoint(factors, self.backproject(scores))

    def partial(self, columns: Float[Array, "others rank"], mode: int) -> Array:
        """The contraction over every mode but one, as (samples, rank, size of that mode)."""
        sizes, rank = modes(self.shape), columns.shape[1]
        columns = columns.reshape(math.prod(sizes[:mode]), 1, -1, rank)

        def one(unit: Array) -> Array:
            return self.project((columns * unit[:, None, None]).reshape(-1, rank))

        return jax.lax.map(one, jnp.eye(sizes[mode], dtype=columns.dtype)).transpose(1, 2, 0)

    def multiply(self, matrices: Sequence[Array]) -> Float[Array, "samples products"]:
        """Each sample times a matrix along each mode, flattened."""
        return self.project(functools.reduce(jnp.kron, matrices))

    def pooled(self, weights: Float[Array, " samples"]) -> "AbstractCovariates":
        """The weighted sum of the samples, as one sample."""
        from .dense import DenseCovariates

        return DenseCovariates(self.backproject(weights[:, None]).reshape(1, *self.shape))

    def _mean_squares(self, dtype: np.dtype) -> Float[Array, " entries"]:
        """Of each entry over the samples, estimated from a few random projections."""
        noise = jax.random.normal(jax.random.key(0), (self.samples, 16), dtype)
        return (self.backproject(noise) ** 2).mean(axis=1) / self.samples

    def squared(self, dtype: np.dtype) -> "AbstractCovariates":
        """Each entry squared. It only preconditions, so here all samples stand for their mean."""
        from .dense import DenseCovariates
        from .wrappers import Rescaled

        mean = DenseCovariates(self._mean_squares(dtype).reshape(1, *self.shape))
        return Rescaled(mean, None, jnp.ones(self.samples, dtype))

    def magnitudes(self, dtype: np.dtype) -> list[Any]:
        """For each mode, the size of the largest entries in each of its slices."""
        return slice_maxima(jnp.sqrt(self._mean_squares(dtype)).reshape(self.shape))
