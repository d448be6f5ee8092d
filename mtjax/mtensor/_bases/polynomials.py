"""Polynomial bases, built by recurrence."""

import abc
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..._inputs import as_count
from .base import AbstractBasis, Points, Scalar, Weights


class AbstractPolynomial(AbstractBasis):
    degree: int = eqx.field(static=True, converter=lambda degree: as_count("degree", degree))

    @property
    def size(self) -> int:
        return self.degree + 1

    def written(self, name: str, centre: float, slope: float) -> tuple[list[str], np.ndarray]:
        t = np.polynomial.Polynomial([-float(centre) * float(slope), float(slope)])
        rows = [np.pad(f.coef, (0, self.size - len(f.coef))) for f in self._values(t)]
        return [name, *(f"{name}**{n}" for n in range(2, self.size))], np.array(rows)

    def functions(self, t: Scalar) -> Array:
        return jnp.stack(self._values(t))

    @abc.abstractmethod
    def _values(self, t: Any) -> list[Any]:
        """The functions, by arithmetic alone, so that `t` can itself be a polynomial."""

    def _recur(self, first: Any, step: Callable[[int, Any, Any], Any]) -> list[Any]:
        """Functions 1 to `degree`, where `step(n, f_n, f_{n-1})` gives the next."""
        values = [1.0, first]
        for n in range(1, self.degree):
            values.append(step(n, values[-1], values[-2]))
        return values[1:]


@final
class Legendre(AbstractPolynomial):
    """Legendre polynomials sqrt(2n + 1) P_n, orthonormal for inputs uniform on the domain.

    >>> (mtjax.Legendre(3).functions(jnp.array(1.0)) ** 2).round(9).tolist()
    [3.0, 5.0, 7.0]
    """

    def _values(self, t: Any) -> list[Any]:
        def step(n: int, last: Array, before: Array) -> Array:
            this, following = (k / math.sqrt(4 * k * k - 1) for k in (n, n + 1))
            return t * last * (1 / following) - before * (this / following)

        return self._recur(math.sqrt(3) * t, step)


@final
class Chebyshev(AbstractPolynomial):
    """Chebyshev polynomials of the first kind, T_n(cos a) = cos(n a).

    >>> mtjax.Chebyshev(3).functions(jnp.array(0.5)).tolist()
    [0.5, -0.5, -1.0]
    """

    def _values(self, t: Any) -> list[Any]:
        return self._recur(t, lambda _, last, before: 2 * t * last - before)


@final
class Hermite(AbstractPolynomial):
    """Hermite polynomials He_n / sqrt(n!), orthonormal for normal inputs.

    The domain is the mean less and plus one standard deviation.

    >>> mtjax.Hermite(2).functions(jnp.array(1.0)).tolist()
    [1.0, 0.0]
    """

    def _values(self, t: Any) -> list[Any]:
        def step(n: int, last: Array, before: Array) -> Array:
            return (t * last - math.sqrt(n) * before) * (1 / math.sqrt(n + 1))

        return self._recur(t, step)

    def default_domain(self, x: Points, weights: Weights) -> tuple[Array, Array]:
        share = weights / weights.sum()
        rough = share @ x
        mean = rough + share @ (x - rough)  # a long sum of large values loses digits
        variance = share @ (x - mean) ** 2
        deviation = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        return mean - deviation, mean + deviation


@final
class Monomial(AbstractPolynomial):
    """Powers t^n. With `domain=(-1, 1), scale=1.0` they are the raw powers of the input.

    >>> mtjax.Monomial(3).functions(jnp.array(2.0)).tolist()
    [2.0, 4.0, 8.0]
    """

    def _values(self, t: Any) -> list[Any]:
        return self._recur(t, lambda _, last, __: t * last)
