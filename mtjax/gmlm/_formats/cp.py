"""The CP format."""

import math
from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._inputs import as_count
from ..._jit import jit
from .._covariates.base import AbstractCovariates, Scores, Shape, khatri_rao, modes
from .._covariates.dense import DenseCovariates
from .base import AbstractFormat, Labels, least


def with_hidden_modes(
    factors: Sequence[Any], covariate_modes: int, hidden: Array
) -> tuple[Shape, Shape, tuple[Array, ...], tuple[Array, ...]]:
    """The shapes and the factors of the two sides, from a factor for each visible mode."""
    if not 0 <= covariate_modes <= len(factors):
        raise ValueError(f"`covariate_modes` must be between 0 and {len(factors)}.")
    arrays = tuple(map(jnp.asarray, factors))
    left, right = arrays[:covariate_modes], arrays[covariate_modes:]
    return tuple(map(len, left)), tuple(map(len, right)), left or (hidden,), right or (hidden,)


@final
class CP(AbstractFormat):
    """A sum of `rank` outer products. `factors` has one (size, rank) matrix for each mode.

    >>> tensor = mtjax.CP((2,), (3,), (jnp.array([[1.0], [2.0]]), jnp.ones((3, 1))))
    >>> tensor.full().tolist()
    [[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]
    """

    factors: tuple[Float[Array, "_ rank"], ...]

    @classmethod
    def zeros(cls, covariate_shape: Shape, response_shape: Shape, rank: Any, dtype: Any) -> "CP":
        if np.ndim(rank):
            raise ValueError(f"A CP tensor has one `rank` for all its modes, not {rank}.")
        sizes, rank = modes(covariate_shape) + modes(response_shape), as_count("rank", rank)
        factors: Any = tuple(np.zeros((size, rank), dtype) for size in sizes)
        return cls(covariate_shape, response_shape, factors)

    @classmethod
    def from_tensorly(cls, tensor: Any, covariate_modes: int) -> "CP":
        """From TensorLy's `(weights, factors)`, whose first modes are the covariates'."""
        weights, (first, *rest) = tensor
        first = jnp.asarray(first) * (1 if weights is None else jnp.asarray(weights))
        parts = with_hidden_modes([first, *rest], covariate_modes, jnp.ones_like(first[:1]))
        return cls(*parts[:2], parts[2] + parts[3])

    def to_tensorly(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """TensorLy's `(weights, factors)`."""
        factors = [np.array(factor) for factor in self.factors]
        weights = np.ones(self.rank, factors[0].dtype)
        for shape, place in ((self.response_shape, -1), (self.covariate_shape, 0)):
            weights = weights if shape else weights * factors.pop(place)[0]
        return weights, factors

    @property
    def rank(self) -> int:
        return self.factors[0].shape[-1]

    @property
    def wiring(self) -> list[Labels]:
        return [(mode, "r") for mode in range(len(self.factors))]

    @property
    def width(self) -> int:
        return self.rank

    @property
    def covariate_factors(self) -> tuple[Array, ...]:
        return self.factors[: self.split]

    @property
    def response_factors(self) -> tuple[Array, ...]:
        return self.factors[self.split :]

    def joined(self, indices: Sequence[int], open_bonds: Labels) -> Array:
        if not indices:
            return super().joined(indices, open_bonds)
        return khatri_rao([self.factors[index] for index in indices])

    def scores(self, covariates: AbstractCovariates) -> Scores:
        return covariates.contract(self.covariate_factors)

    def balanced(self) -> "CP":
        return self._evened(0)

    def freedom(self, sizes: Shape) -> Any:
        entries = math.prod(sizes)
        length = sum(sizes) - len(sizes) + 1
        # With two long modes B is a matrix, whose factors can also be mixed with one another.
        is_matrix = sum(1 * (size > 1) for size in sizes) == 2
        shorter = least(*(size + entries * (size <= 1) for size in sizes))
        rank = least(self.rank, shorter + self.rank * (1 - is_matrix))
        return least(rank * (length - is_matrix * (rank - 1)), entries) * (entries > 0)


@jit()
def contract(
    x: Float[Array, "samples *covariate"], factors: Sequence[Float[Array, "_ rank"]]
) -> Float[Array, "samples *response"]:
    """<X_i|B> for each sample, where B has the CP `factors`, those of the covariates first.

    It costs O(rank * (size of x + size of the result)).

    >>> x = jnp.array([[1.0, 2.0]])
    >>> mtjax.kernels.contract(x, [jnp.ones((2, 1)), jnp.array([[1.0], [10.0]])]).tolist()
    [[3.0, 30.0]]
    """
    one, split = jnp.ones((1, factors[0].shape[1]), x.dtype), x.ndim - 1
    left, right = factors[:split], factors[split:]
    shapes = [tuple(map(len, side)) for side in (left, right)]
    if shapes[0] != x.shape[1:]:
        raise ValueError(f"`x` has samples of shape {x.shape[1:]}, but the factors {shapes[0]}.")
    tensor = CP(shapes[0], shapes[1], (*(left or [one]), *(right or [one])))
    return tensor.contract(DenseCovariates(x))
