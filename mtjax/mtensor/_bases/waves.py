"""Bases of sines and cosines."""

import math
from typing import Any, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._inputs import as_count, as_parameter, require
from .base import AbstractBasis, Domain, Points, Scalar, Weights
from .polynomials import AbstractPolynomial


def _angle(name: str, origin: float, slope: float) -> str:
    shifted = f"({name} - {origin:.12g})" if abs(origin * slope) > 1e-12 else name
    return f"{math.pi / 2 * slope:.12g}*{shifted}"


def _half_period(period: Any, domain: Domain | None, start: float) -> Domain | None:
    """The domain that spans half a period, from `start` periods on."""
    if period is None:
        return domain
    if domain is not None:
        raise ValueError("Give `period` or `domain` (which is half a period), not both.")
    period = as_parameter("period", period)
    require("period", period, period > 0, "a period is positive")
    return start * period, (start + 0.5) * period


@final
class CosinePowers(AbstractPolynomial):
    """Powers of cos(2 pi x / period). Without a period, the cosine falls once over the domain.

    >>> mtjax.CosinePowers(2).functions(jnp.array(1.0)).tolist()
    [-1.0, 1.0]
    """

    bounded: ClassVar[bool] = True

    def __init__(
        self,
        degree: int,
        *,
        period: ArrayLike | None = None,
        domain: Domain | None = None,
        scale: ArrayLike | None = None,
    ):
        super().__init__(degree, domain=_half_period(period, domain, 0), scale=scale)

    def _values(self, t: Any) -> list[Any]:
        cosine = -jnp.sin(math.pi / 2 * t)
        return self._recur(cosine, lambda _, last, __: cosine * last)

    def written(self, name: str, centre: float, slope: float) -> tuple[list[str], np.ndarray]:
        cosine = f"cos({_angle(name, centre - 1 / slope, slope)})"
        return [cosine, *(f"{cosine}**{n}" for n in range(2, self.size))], np.eye(self.size)[1:]


@final
class Fourier(AbstractBasis):
    """The cosine and then the sine of 2 pi k x / period, for k from 1 to `harmonics`.

    Without a period the domain is half of one, so the function need not be periodic.

    >>> mtjax.Fourier(2, period=24.0).functions(jnp.array(0.0)).tolist()
    [1.0, 0.0, 1.0, 0.0]
    """

    bounded: ClassVar[bool] = True

    harmonics: int = eqx.field(static=True)

    def __init__(
        self,
        harmonics: int,
        period: ArrayLike | None = None,
        *,
        domain: Domain | None = None,
        scale: ArrayLike | None = None,
    ):
        super().__init__(domain=_half_period(period, domain, -0.25), scale=scale)
        self.harmonics = as_count("harmonics", harmonics)

    @property
    def size(self) -> int:
        return 2 * self.harmonics + 1

    def functions(self, t: Scalar) -> Array:
        angles = math.pi / 2 * t * jnp.arange(1, self.harmonics + 1, dtype=t.dtype)
        return jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1).ravel()

    @property
    def degrees(self) -> np.ndarray:
        return np.repeat(np.arange(1, self.harmonics + 1), 2)

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        return 1 / self.degrees

    def written(self, name: str, centre: float, slope: float) -> tuple[list[str], np.ndarray]:
        angles = (_angle(name, centre, k * slope) for k in range(1, self.harmonics + 1))
        return [f"{f}({angle})" for angle in angles for f in ("cos", "sin")], np.eye(self.size)[1:]
