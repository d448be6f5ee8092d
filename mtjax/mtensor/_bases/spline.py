"""Piecewise polynomials."""

import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._inputs import as_count
from .base import AbstractBasis, Points, Scalar, Weights


@final
class BSpline(AbstractBasis):
    """Splines of the given degree on equal intervals; the end pieces continue outside.

    The `intervals + degree` B-splines are combined by a cosine transform, which makes the first
    function 1 and orders the rest from smooth to rough.

    >>> mtjax.BSpline(5, degree=3).size
    8
    """

    intervals: int = eqx.field(static=True, converter=lambda n: as_count("intervals", n), default=5)
    degree: int = eqx.field(static=True, converter=lambda n: as_count("degree", n), default=3)

    @property
    def size(self) -> int:
        return self.intervals + self.degree

    def functions(self, t: Scalar) -> Array:
        position = (t + 1) * (self.intervals / 2)
        interval = jnp.clip(jnp.floor(position).astype(int), 0, self.intervals - 1)
        local = position - interval.astype(t.dtype)
        # De Boor's recurrence, for the splines that are not zero on this interval.
        pieces: list[Any] = [1]
        for k in range(1, self.degree + 1):
            pairs = enumerate(zip([0, *pieces], [*pieces, 0], strict=True))
            pieces = [((local + k - j) * a + (j + 1 - local) * b) / k for j, (a, b) in pairs]
        angles = np.outer(np.arange(self.size) + 0.5, np.arange(1, self.size)) * np.pi / self.size
        transform = jnp.asarray(math.sqrt(2) * np.cos(angles), t.dtype)
        return jnp.stack(pieces) @ jax.lax.dynamic_slice_in_dim(transform, interval, len(pieces))

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        return 1 / np.arange(1, self.size)
