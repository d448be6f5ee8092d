"""Covariates that are defined by a function, or by other covariates."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._inputs import as_shape
from ..._jit import is_concrete, precise
from .base import AbstractCovariates, Shape


@final
class OperatorCovariates(AbstractCovariates):
    """Covariates given as a linear JAX function, from a tensor T of `shape` to every <X_i, T>.

    JAX derives its adjoint, and fits are differentiable with respect to what it closes over. Each
    new object compiles anew, so keep one for many fits.

    >>> x = mtjax.OperatorCovariates(lambda t: jnp.cumsum(t.ravel()), shape=(3, 2))
    >>> fit = mtjax.fit_totr(x, np.arange(1.0, 7), rank=1, intercept=False)
    >>> fit.model.coefficients.full().round(3).tolist()
    [[1.0, 1.0], [1.0, 1.0], [1.0, 1.0]]
    """

    arrays: list[Any]
    jaxpr: Any = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)
    samples: int = eqx.field(static=True)

    def __init__(self, function: Callable[[Array], Array], shape: int | Sequence[int]):
        self.shape = as_shape("shape", shape)
        zeros, flat = jnp.zeros(self.shape), precise(lambda tensor: jnp.ravel(function(tensor)))
        try:
            traced, at_zero = jax.make_jaxpr(flat)(zeros), flat(zeros)
            jax.eval_shape(jax.linear_transpose(flat, zeros), at_zero)
        except (AssertionError, NotImplementedError, jax.errors.JAXTypeError) as error:
            raise TypeError("`function` must be linear, and written in JAX.") from error
        if is_concrete(at_zero) and np.any(at_zero):
            raise ValueError("`function` must be linear, but is not 0 at 0; pass that as `offset`.")
        self.arrays, self.jaxpr, self.samples = list(traced.consts), traced.jaxpr, at_zero.size

    def project(self, columns: Array) -> Array:
        def one(column: Array) -> Array:
            variables = *self.jaxpr.constvars, *self.jaxpr.invars
            values = zip((*self.arrays, column.reshape(self.shape)), variables, strict=True)
            *arrays, tensor = (
                jnp.asarray(value, variable.aval.dtype) for value, variable in values
            )
            return jax.core.eval_jaxpr(self.jaxpr, arrays, tensor)[0]

        return jax.vmap(one, 1, 1)(columns).astype(columns.dtype)


@final
class Rescaled(AbstractCovariates):
    """`scale[i] * (X_i - centre)`, which is never formed, so sparse covariates stay sparse."""

    inner: AbstractCovariates
    centre: AbstractCovariates | None
    scale: Float[Array, " samples"]

    @property
    def shape(self) -> Shape:
        return self.inner.shape

    @property
    def samples(self) -> int:
        return len(self.scale)

    @property
    def cost(self) -> int:
        return self.inner.cost

    def _each(self, method: Callable[[AbstractCovariates], Array]) -> Array:
        values = method(self.inner) - (0 if self.centre is None else method(self.centre))
        return values * self.scale.reshape(-1, *[1] * (values.ndim - 1))

    def project(self, columns: Array) -> Array:
        return self._each(lambda part: part.project(columns))

    def partial(self, columns: Array, mode: int) -> Array:
        return self._each(lambda part: part.partial(columns, mode))

    def squared(self, dtype: np.dtype) -> "Rescaled":
        return Rescaled(self.inner.squared(dtype), None, self.scale**2)

    def magnitudes(self, dtype: np.dtype) -> list[Any]:
        return self.inner.magnitudes(dtype)
