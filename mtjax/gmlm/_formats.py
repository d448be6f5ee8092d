"""Low-rank forms of the coefficient tensor."""

import abc
import math
from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._memory import require_memory
from ._covariates import AbstractCovariates, khatri_rao

Shape = tuple[int, ...]


class AbstractFormat(eqx.Module):
    """A tensor B of shape `covariate_shape + response_shape`, for which <X_i|B> = (W K^T)_i.

    A scalar covariate or response has one mode, of size 1, that `shape` does not show.
    """

    covariate_shape: Shape = eqx.field(static=True)
    response_shape: Shape = eqx.field(static=True)

    @property
    def shape(self) -> Shape:
        return self.covariate_shape + self.response_shape

    @abc.abstractmethod
    def scores(self, covariates: AbstractCovariates) -> Float[Array, "samples rank"]:
        """W."""

    @abc.abstractmethod
    def loadings(self) -> Float[Array, "entries rank"]:
        """K, with a row for each entry of a response."""

    @abc.abstractmethod
    def squared_norm(self) -> Float[Array, ""]:
        """|B|^2, without forming B."""

    @abc.abstractmethod
    def normalised(self) -> Self:
        """The same tensor, with factors of even size."""

    @abc.abstractmethod
    def full(self) -> Array:
        """B itself."""

    @property
    @abc.abstractmethod
    def degrees_of_freedom(self) -> int:
        """The number of parameters, less those that leave B unchanged."""

    def contract(self, covariates: AbstractCovariates) -> Float[Array, "samples *response"]:
        scores = self.scores(covariates)
        return (scores @ self.loadings().T).reshape(len(scores), *self.response_shape)


def modes(shape: Shape) -> Shape:
    """The sizes of the factors for one side of B."""
    return shape or (1,)


@final
class CP(AbstractFormat):
    """A sum of `rank` outer products. `factors` has one (size, rank) matrix for each mode.

    >>> tensor = mtjax.CP((2,), (3,), (jnp.array([[1.0], [2.0]]), jnp.ones((3, 1))))
    >>> tensor.full().tolist()
    [[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]
    """

    factors: tuple[Float[Array, "_ rank"], ...]

    @property
    def rank(self) -> int:
        return self.factors[0].shape[-1]

    @property
    def covariate_factors(self) -> tuple[Array, ...]:
        return self.factors[: len(modes(self.covariate_shape))]

    @property
    def response_factors(self) -> tuple[Array, ...]:
        return self.factors[len(modes(self.covariate_shape)) :]

    def with_factors(self, factors: Any) -> "CP":
        return CP(self.covariate_shape, self.response_shape, tuple(factors))

    def with_factor(self, mode: int, factor: Array) -> "CP":
        return self.with_factors([*self.factors[:mode], factor, *self.factors[mode + 1 :]])

    def scores(self, covariates: AbstractCovariates) -> Array:
        return covariates.project(khatri_rao(self.covariate_factors))

    def loadings(self) -> Array:
        return khatri_rao(self.response_factors)

    def gram(self, without: int | None = None) -> Float[Array, "rank rank"]:
        """The inner products of the components, leaving out one mode."""
        grams = (f.T @ f for mode, f in enumerate(self.factors) if mode != without)
        return jnp.asarray(math.prod(grams))

    def squared_norm(self) -> Array:
        return self.gram().sum()

    def normalised(self) -> "CP":
        norms = jnp.stack([jnp.linalg.norm(factor, axis=0) for factor in self.factors])
        even = jnp.exp(jnp.log(norms).mean(axis=0))
        changes = jnp.where(even > 0, even / norms, 1)
        return self.with_factors(
            f * change for f, change in zip(self.factors, changes, strict=True)
        )

    def full(self) -> Array:
        size = math.prod(self.shape) * self.factors[0].dtype.itemsize
        require_memory(size, "The full tensor", "Use its `factors`.")
        left = khatri_rao(self.covariate_factors)
        return jnp.matmul(left, self.loadings().T, precision="highest").reshape(self.shape)

    @property
    def degrees_of_freedom(self) -> int:
        sizes = [size for size in self.shape if size > 1]
        if len(sizes) == 2:
            rank = min(self.rank, *sizes)
            return rank * (sum(sizes) - rank)
        return min(self.rank * (sum(sizes) - len(sizes) + 1), math.prod(sizes))
