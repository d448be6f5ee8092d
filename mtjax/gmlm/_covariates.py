"""How solvers see the covariates."""

import abc
import math
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._jit import array_library
from .._linalg import crossproduct

Factors = Sequence[Float[Array, "_ rank"]]


def khatri_rao(factors: Sequence[Any]) -> Any:
    """The column-wise Kronecker product, with rows in C order."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor).reshape(-1, factor.shape[-1])
    return product


def khatri_rao_adjoint(factors: Factors, mode: int, values: Array) -> Float[Array, "size rank"]:
    """The transpose of `khatri_rao`, as a linear function of one factor, applied to `values`."""

    def product(factor: Array) -> Array:
        return khatri_rao([*factors[:mode], factor, *factors[mode + 1 :]])

    return jax.linear_transpose(product, factors[mode])(values)[0]


class AbstractCovariates(eqx.Module):
    """A batch of covariate tensors, as a linear map from flattened tensors to samples."""

    @abc.abstractmethod
    def project(self, columns: Float[Array, "entries rank"]) -> Float[Array, "samples rank"]:
        """Each sample's inner product with each column."""

    @abc.abstractmethod
    def backproject(self, scores: Float[Array, "samples rank"]) -> Float[Array, "entries rank"]:
        """The adjoint of `project`."""

    @abc.abstractmethod
    def partial(self, factors: Factors, mode: int) -> Float[Array, "samples rank size"]:
        """The contraction with the factors' columns over every mode but one."""

    @abc.abstractmethod
    def magnitudes(self) -> Float[Array, "*modes"]:
        """The largest absolute value of each entry."""


@final
class DenseCovariates(AbstractCovariates):
    array: Float[Array, "samples *modes"]

    def project(self, columns: Array) -> Array:
        return self.array.reshape(len(self.array), len(columns)) @ columns

    def backproject(self, scores: Array) -> Array:
        return crossproduct(scores, self.array.reshape(len(scores), -1)).T

    def magnitudes(self) -> Array:
        return array_library(self).maximum(self.array.max(axis=0), -self.array.min(axis=0))

    def partial(self, factors: Factors, mode: int) -> Array:
        samples, (size, rank) = len(self.array), factors[mode].shape
        before, after = factors[:mode], factors[mode + 1 :]
        x = self.array.reshape(samples, math.prod(map(len, before)), size, -1)
        if after:
            rest = jnp.einsum("nbsa,ar->nbsr", x, khatri_rao(after))
            rest = (rest * khatri_rao(before)[:, None]).sum(axis=1) if before else rest[:, 0]
            return rest.mT
        if before:
            # Batched over samples, since one product over the middle axis would copy x.
            return jnp.broadcast_to(khatri_rao(before).T, (samples, rank, x.shape[1])) @ x[..., 0]
        return jnp.broadcast_to(x[..., 0], (samples, rank, size))
