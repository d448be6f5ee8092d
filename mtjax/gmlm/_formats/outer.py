"""The outer product of matrices."""

import itertools
import math
from typing import Any, final

import numpy as np
from jaxtyping import Array, Float

from .._covariates.base import AbstractCovariates, Scores, Shape, modes
from .base import AbstractFormat, Labels, as_ranks, einsum, least


@final
class OuterProduct(AbstractFormat):
    """`B[i, j, ..., a, b, ...] = factors[0][i, a] * factors[1][j, b] * ...` (Hoff 2015).

    It has no rank. The side with fewer modes is filled up with modes of size 1. W is the whole
    predictor, and K the identity.

    >>> x = np.random.default_rng(0).normal(size=(60, 4, 3))
    >>> fit = mtjax.fit_totr(x, 2 * x[:, :2], format="outer")
    >>> [factor.shape for factor in fit.model.coefficients.factors]
    [(4, 2), (3, 3)]
    """

    factors: tuple[Float[Array, "_ _"], ...]

    @classmethod
    def zeros(
        cls, covariate_shape: Shape, response_shape: Shape, rank: Any, dtype: Any
    ) -> "OuterProduct":
        as_ranks(rank, 1, "fit; the outer product ignores it")
        pairs = itertools.zip_longest(modes(covariate_shape), response_shape, fillvalue=1)
        factors: Any = tuple(np.zeros(shape, dtype) for shape in pairs)
        return cls(covariate_shape, response_shape, factors)

    @property
    def rank(self) -> int:
        return 1

    @property
    def split(self) -> int:
        return len(self.factors)

    @property
    def wiring(self) -> list[Labels]:
        return [(mode, self.split + mode) for mode in range(self.split)]

    @property
    def width(self) -> int:
        return math.prod(self.response_shape)

    def products(self, covariates: AbstractCovariates, matrices: list[Array]) -> Array:
        """Each sample times some matrices in the factors' places, flattened."""
        count = len(modes(self.covariate_shape))
        values = covariates.multiply(matrices[:count])
        for row in matrices[count:]:
            values = (values[..., None] * row[0]).reshape(
                values.shape[0], values.shape[1] * row.size
            )
        return values

    def scores(self, covariates: AbstractCovariates) -> Scores:
        return self.products(covariates, self.arrays)

    def expand(self, scores: Scores, intercept: Array | None = None) -> Array:
        values = scores.reshape(scores.shape[0], *self.response_shape)
        return values if intercept is None else values + intercept

    def summed(self, scores: Scores) -> Array:
        return scores.sum(axis=1)

    def _unfolded(self) -> Array:
        return einsum(self.nodes, tuple(range(2 * self.split)))

    def freedom(self, sizes: Shape) -> Any:
        pairs = zip(sizes[: self.split], sizes[self.split :], strict=True)
        return (sum(map(math.prod, pairs)) - self.split + 1) * (least(*sizes) > 0)
