"""Covariates held as an array."""

import math
from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._inputs import extremes
from ..._jit import array_library
from ..._linalg import crossproduct
from .base import AbstractCovariates, Shape, modes, slice_maxima


@final
class DenseCovariates(AbstractCovariates):
    array: Float[Array, "samples *modes"]

    @property
    def shape(self) -> Shape:
        return self.array.shape[1:]

    @property
    def samples(self) -> int:
        return self.array.shape[0]

    def project(self, columns: Array) -> Array:
        return self.array.reshape(self.samples, len(columns)) @ columns

    def backproject(self, scores: Array) -> Array:
        return crossproduct(scores, self.array.reshape(len(scores), -1)).T

    def partial(self, columns: Array, mode: int) -> Array:
        sizes, rank = modes(self.shape), columns.shape[1]
        x = self.array.reshape(self.samples, math.prod(sizes[:mode]), sizes[mode], -1)
        if x.shape[-1] == 1 and rank < sizes[mode]:
            # Batched over samples: that copies the columns, where one product would copy x.
            return jnp.broadcast_to(columns.T, (self.samples, rank, x.shape[1])) @ x[..., 0]
        return jnp.einsum("nbsa,bar->nsr", x, columns.reshape(x.shape[1], -1, rank)).mT

    def multiply(self, matrices: Sequence[Array]) -> Array:
        product = self.array.reshape(self.samples, *modes(self.shape))
        for matrix in matrices:
            product = jnp.tensordot(product, matrix, (1, 0))
        return product.reshape(self.samples, math.prod(product.shape[1:]))

    def squared(self, dtype: np.dtype) -> "DenseCovariates":
        return DenseCovariates(self.array**2)

    def magnitudes(self, dtype: np.dtype) -> list[Any]:
        low, high = extremes(self.array)
        return slice_maxima(array_library(low).maximum(high, -low))
