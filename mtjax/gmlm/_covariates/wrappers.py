"""Covariates that are defined by a function, or by other covariates."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._inputs import as_shape
from .base import AbstractCovariates, Shape


@final
class OperatorCovariates(AbstractCovariates):
    """Covariates given as a linear JAX function, from a tensor T of `shape` to every <X_i, T>.

    JAX derives its adjoint. A function that is an equinox module or a `jax.tree_util.Partial` has
    its arrays traced, and fits are differentiable with respect to them.

    >>> x = mtjax.OperatorCovariates(lambda t: jnp.cumsum(t.ravel()), shape=(3, 2))
    >>> fit = mtjax.fit_totr(x, np.arange(1.0, 7), rank=1, intercept=False)
    >>> fit.model.coefficients.full().round(3).tolist()
    [[1.0, 1.0], [1.0, 1.0], [1.0, 1.0]]
    """

    arrays: Any
    rest: Any = eqx.field(static=True)
    shape: Shape = eqx.field(static=True)
    samples: int = eqx.field(static=True)

    def __init__(self, function: Callable[[Array], Array], shape: int | Sequence[int]):
        self.shape = as_shape("shape", shape)
        self.arrays, rest = eqx.partition(function, eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        self.rest = tuple(leaves), structure
        try:
            with jax.ensure_compile_time_eval():
                at_zero = jnp.asarray(function(jnp.zeros(self.shape)))
            jax.eval_shape(
                jax.linear_transpose(lambda t: function(t), jnp.zeros(self.shape)), at_zero
            )
        except (AssertionError, NotImplementedError, jax.errors.JAXTypeError) as error:
            raise TypeError("`function` must be linear, and written in JAX.") from error
        if not isinstance(at_zero, jax.core.Tracer) and np.any(at_zero):  # pyright: ignore
            raise ValueError("`function` must be linear, but is not 0 at 0; pass that as `offset`.")
        self.samples = at_zero.size

    def project(self, columns: Array) -> Array:
        function = eqx.combine(self.arrays, jax.tree.unflatten(self.rest[1], self.rest[0]))
        scores = jax.vmap(lambda column: function(column.reshape(self.shape)).ravel(), 1, 1)
        return scores(columns).astype(columns.dtype)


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
