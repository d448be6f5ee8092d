"""Bases of one input."""

import abc
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._inputs import Data, as_count, as_parameter, require
from .._jit import is_concrete
from .._modules import AbstractModule
from .._trainable import FROZEN

Domain = tuple[ArrayLike, ArrayLike]
Scalar = Float[Array, ""]
Points = Float[Array, "samples inputs"]
Weights = Float[Array, " samples"]


def as_domain(domain: Any) -> tuple[Data, Data] | None:
    if domain is None:
        return None
    try:
        low, high = domain
    except (TypeError, ValueError):
        raise ValueError(
            "`domain` must be `(low, high)`, each a number or one number per input."
        ) from None
    low, high = as_parameter("domain", low), as_parameter("domain", high)
    if max(low.ndim, high.ndim) > 1 or len({low.size, high.size} - {1}) > 1:
        raise ValueError(f"`domain` has ends of shapes {low.shape} and {high.shape}.")
    if is_concrete(low, high) and np.any(low >= high):
        raise ValueError(f"`domain` must have low < high, but is ({low}, {high}).")
    return low, high


def _as_scale(scale: Any) -> Data | None:
    return None if scale is None else as_parameter("scale", scale)


def extent(x: Points, weights: Weights) -> tuple[Array, Array]:
    """The least and greatest value of each input, over the samples of positive weight."""
    live = weights[:, None] > 0
    return jnp.where(live, x, jnp.inf).min(axis=0), jnp.where(live, x, -jnp.inf).max(axis=0)


class AbstractBasis(AbstractModule):
    """The functions of one input, the first being 1. A subclass gives `size` and `functions`.

    `domain=(low, high)` is mapped to [-1, 1], and by default comes from the data. `scale`
    multiplies the non-constant functions; it broadcasts to (inputs, size - 1), and its default
    suits the number of inputs. A basis is continued outside its domain, not clipped.
    """

    domain: tuple[Data, Data] | None = eqx.field(
        metadata=FROZEN, converter=as_domain, default=None, kw_only=True
    )
    scale: Data | None = eqx.field(converter=_as_scale, default=None, kw_only=True)

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of functions, the constant included."""

    @abc.abstractmethod
    def functions(self, t: Scalar) -> Float[Array, " size-1"]:
        """The non-constant functions, unscaled, at a point `t` in the units of [-1, 1]."""

    def default_domain(self, x: Points, weights: Weights) -> tuple[Array, Array]:
        return extent(x, weights)

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        """The default scale of each function, before allowing for the number of inputs."""
        return 0.5 ** np.minimum(np.arange(self.size - 1), 10)

    def written(self, name: str, centre: float, slope: float) -> tuple[list[str], np.ndarray]:
        """Labels of expressions in the input, and each function as a sum of 1 and those."""
        t = f"{slope:.12g}*({name} - {centre:.12g})"
        labels = [f"{type(self).__name__}_{j}({t})" for j in range(1, self.size)]
        return labels, np.eye(self.size)[1:]


class _AbstractPolynomial(AbstractBasis):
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
class Legendre(_AbstractPolynomial):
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
class Chebyshev(_AbstractPolynomial):
    """Chebyshev polynomials of the first kind, T_n(cos a) = cos(n a).

    >>> mtjax.Chebyshev(3).functions(jnp.array(0.5)).tolist()
    [0.5, -0.5, -1.0]
    """

    def _values(self, t: Any) -> list[Any]:
        return self._recur(t, lambda _, last, before: 2 * t * last - before)


@final
class Hermite(_AbstractPolynomial):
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
        mean = share @ x
        variance = share @ (x - mean) ** 2
        deviation = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        return mean - deviation, mean + deviation


@final
class Monomial(_AbstractPolynomial):
    """Powers t^n. With `domain=(-1, 1), scale=1.0` they are the raw powers of the input.

    >>> mtjax.Monomial(3).functions(jnp.array(2.0)).tolist()
    [2.0, 4.0, 8.0]
    """

    def _values(self, t: Any) -> list[Any]:
        return self._recur(t, lambda _, last, __: t * last)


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
class CosinePowers(_AbstractPolynomial):
    """Powers of cos(2 pi x / period). Without a period, the cosine falls once over the domain.

    >>> mtjax.CosinePowers(2).functions(jnp.array(1.0)).tolist()
    [-1.0, 1.0]
    """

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

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        return 1 / np.repeat(np.arange(1, self.harmonics + 1), 2)

    def written(self, name: str, centre: float, slope: float) -> tuple[list[str], np.ndarray]:
        angles = (_angle(name, centre, k * slope) for k in range(1, self.harmonics + 1))
        return [f"{f}({angle})" for angle in angles for f in ("cos", "sin")], np.eye(self.size)[1:]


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


@final
class CustomBasis(AbstractBasis):
    """A JAX function from one number to a vector whose first entry is 1.

    It sees the input itself, unless a `domain` is given. The default scale evens out the sizes
    that the functions have on the data.

    >>> mtjax.CustomBasis(lambda x: jnp.array([1, x, jnp.exp(x)])).size
    3
    """

    function: Callable[[Scalar], ArrayLike] = eqx.field(static=True)

    def __check_init__(self):
        with jax.ensure_compile_time_eval():
            values = jnp.asarray(self.function(jnp.asarray(0.37)))
            if values.ndim != 1 or len(values) < 2 or (is_concrete(values) and values[0] != 1):
                raise ValueError(
                    "`function` must map one number to a vector of two or more whose first entry "
                    f"is 1, as `lambda x: jnp.array([1, x, x**2])` does; it gave {values}."
                )

    @property
    def size(self) -> int:
        return len(jax.eval_shape(self.functions, jnp.asarray(0.37))) + 1

    def functions(self, t: Scalar) -> Array:
        return jnp.asarray(self.function(t), t.dtype)[1:]

    def default_domain(self, x: Points, weights: Weights) -> tuple[Array, Array]:
        return -jnp.ones_like(x[0]), jnp.ones_like(x[0])

    def default_profile(self, t: Points, weights: Weights) -> ArrayLike:
        values = jax.vmap(jax.vmap(self.functions))(t)
        square = jnp.tensordot(weights / weights.sum(), values**2, 1) * (self.size - 1)
        return jax.lax.rsqrt(jnp.where(square > 0, square, 1))


BASES = {
    "legendre": Legendre,
    "chebyshev": Chebyshev,
    "hermite": Hermite,
    "monomial": Monomial,
    "cosine_powers": CosinePowers,
    "fourier": Fourier,
    "bspline": BSpline,
    "custom": CustomBasis,
}
