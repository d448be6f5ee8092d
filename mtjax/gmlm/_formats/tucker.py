"""The Tucker format."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._covariates.base import Shape, modes
from .base import AbstractFormat, Labels, as_ranks, least
from .cp import with_hidden_modes


def _attainable(ranks: Sequence[int], sizes: Shape) -> list[int]:
    """No rank exceeds its mode, or the product of the others."""
    ranks = [least(*pair) for pair in zip(ranks, sizes, strict=True)]
    return [least(rank, math.prod(ranks[:k] + ranks[k + 1 :])) for k, rank in enumerate(ranks)]


@final
class Tucker(AbstractFormat):
    """A `core` multiplied along each mode by one of the `factors`; a fit's are orthonormal.

    >>> x = np.random.default_rng(0).normal(size=(60, 4, 3))
    >>> fit = mtjax.fit_totr(x, x[:, :2, 0], rank=(2, 1, 2), format="tucker")
    >>> fit.model.coefficients.core.shape, bool(fit.deviance < 1e-12)
    ((2, 1, 2), True)
    """

    factors: tuple[Float[Array, "_ _"], ...]
    core: Array

    has_many_ranks: ClassVar[bool] = True

    @classmethod
    def zeros(
        cls, covariate_shape: Shape, response_shape: Shape, rank: Any, dtype: Any
    ) -> "Tucker":
        ranks = as_ranks(rank, len(covariate_shape + response_shape), "mode of B")
        sizes = modes(covariate_shape) + modes(response_shape)
        ranks = _attainable([1] * (not covariate_shape) + ranks + [1] * (not response_shape), sizes)
        factors: Any = tuple(np.zeros(shape, dtype) for shape in zip(sizes, ranks, strict=True))
        return cls(covariate_shape, response_shape, factors, np.zeros(ranks, dtype))  # pyright: ignore[reportArgumentType]

    @classmethod
    def from_tensorly(cls, tensor: Any, covariate_modes: int) -> "Tucker":
        """From TensorLy's `(core, factors)`, whose first modes are the covariates'."""
        core, factors = tensor
        core = jnp.asarray(core)
        parts = with_hidden_modes(factors, covariate_modes, jnp.ones((1, 1), core.dtype))
        factors = parts[2] + parts[3]
        return cls(*parts[:2], factors, core.reshape([factor.shape[1] for factor in factors]))

    def to_tensorly(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """TensorLy's `(core, factors)`."""
        core, factors = np.array(self.core), [np.array(factor) for factor in self.factors]
        for shape, place in ((self.response_shape, -1), (self.covariate_shape, 0)):
            core = core if shape else core.squeeze(place) * factors.pop(place).item()
        return core, factors

    @property
    def rank(self) -> tuple[int, ...]:
        return self.core.shape[not self.covariate_shape :][: len(self.shape)]

    @property
    def wiring(self) -> list[Labels]:
        names = [f"r{mode}" for mode in range(len(self.factors))]
        return [*enumerate(names), tuple(names)]

    def normalised(self) -> "Tucker":
        core, factors = self.core, []
        for factor in self.factors:
            orthonormal, triangle = jnp.linalg.qr(factor)
            core, factors = jnp.tensordot(core, triangle, (0, 1)), [*factors, orthonormal]
        return self.with_arrays([*factors, core])

    def freedom(self, sizes: Shape) -> Any:
        ranks = _attainable(self.core.shape, sizes)
        return math.prod(ranks) + sum(r * (n - r) for r, n in zip(ranks, sizes, strict=True))
