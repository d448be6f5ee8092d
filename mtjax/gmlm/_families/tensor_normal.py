"""Gaussian errors with a covariance along each mode of the response."""

import math
import re
from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..._inputs import by_keyword
from ..._jit import precise
from ..._linalg import crossproduct
from ..._memory import require_memory
from ..._modules import replace
from .._covariance import ARMA, STRUCTURES, AbstractStructure, along_modes, precisions
from .._links import AbstractLink
from .continuous import AbstractNormal


def _structure(value: Any) -> AbstractStructure:
    if isinstance(value, str) and (orders := re.fullmatch(r"arma\((\d+), ?(\d+)\)", value.lower())):
        return ARMA(*map(int, orders.groups()))
    return by_keyword("covariance", value, STRUCTURES, AbstractStructure)


@final
class TensorNormal(AbstractNormal):
    """A flattened response has the covariance `dispersion * kron(*covariances)`.

    `covariance` is "identity", "unstructured", "ar1", "equicorrelation" or an `ARMA`, for all
    modes of `shape` or for each. The deviance is the squared Mahalanobis distance.
    """

    independent: ClassVar[bool] = False

    parameters: Float[Array, " parameters"]
    structures: tuple[AbstractStructure, ...] = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, covariance: Any, shape: tuple[int, ...]):
        each = covariance if isinstance(covariance, list | tuple) else [covariance] * len(shape)
        if len(each) != len(shape):
            raise ValueError(
                f"`covariance` has {len(each)} entries; give one for each mode of a response, "
                f"whose shape is {shape}."
            )
        self.structures, self.shape = tuple(map(_structure, each)), tuple(shape)
        longest = max((size for size, n in zip(shape, self.counts, strict=True) if n), default=0)
        what = f"A `covariance` along a mode of size {longest:,}"
        require_memory(160 * longest**2, what, 'Give that mode "identity".')
        self.parameters = np.zeros(sum(self.counts))  # pyright: ignore[reportAttributeAccessIssue]

    @property
    def counts(self) -> list[int]:
        return [one.count(size) for one, size in zip(self.structures, self.shape, strict=True)]

    def _modes(self) -> list[tuple[AbstractStructure, Array, int]]:
        parts = jnp.split(self.parameters, np.cumsum(self.counts[:-1], dtype=int))
        return list(zip(self.structures, parts, self.shape, strict=True))

    @property
    @precise
    def whiteners(self) -> list[Array | None]:
        """For each mode the inverse Cholesky factor, or None for the identity."""
        return [one.whitener(own, size) if len(own) else None for one, own, size in self._modes()]

    def _roots(self) -> list[Array]:
        pairs = zip(self.whiteners, self.shape, strict=True)
        dtype = self.parameters.dtype
        return [jnp.eye(n, dtype=dtype) if w is None else jnp.linalg.inv(w) for w, n in pairs]

    @property
    def covariances(self) -> tuple[Float[Array, "_ _"], ...]:
        """The matrix of each mode, scaled to determinant 1."""
        return tuple(jnp.matmul(root, root.T, precision="highest") for root in self._roots())

    @property
    def correlations(self) -> tuple[Float[Array, "_ _"], ...]:
        return tuple(c / jnp.sqrt(jnp.outer(jnp.diag(c), jnp.diag(c))) for c in self.covariances)

    @property
    def free_parameter(self) -> Array:
        return self.parameters

    def with_free_parameter(self, value: Array) -> "TensorNormal":
        return replace(self, parameters=value)

    def deviance(self, y: Array, eta: Array, link: AbstractLink) -> Array:
        return along_modes(self.whiteners, y - link.mean(eta)) ** 2

    def variance(self, mean: Array) -> Array:
        diagonals = [jnp.diag(jnp.diag(matrix)) for matrix in self.covariances]
        return along_modes(diagonals, jnp.ones_like(mean))

    def information(self, curvature: Array, change: Array) -> Array:
        return curvature * along_modes(precisions(self.whiteners), change)

    def sample(self, key: PRNGKeyArray, mean: Array, dispersion: Array) -> Array:
        noise = along_modes(self._roots(), jax.random.normal(key, mean.shape, mean.dtype))
        return mean + jnp.sqrt(dispersion) * noise

    def improved(self, residual: Float[Array, "samples *response"]) -> tuple["TensorNormal", Array]:
        """After an update of each mode in turn, and the fall of the deviance."""
        roots, parts, gain = self.whiteners, [], jnp.zeros((), residual.dtype)
        for mode, (structure, own, size) in enumerate(self._modes()):
            if (old := roots[mode]) is not None:
                white = along_modes([*roots[:mode], None, *roots[mode + 1 :]], residual)
                white = jnp.moveaxis(white, mode + 1, -1).reshape(-1, size)
                scatter = crossproduct(white, white)
                own = structure.improved(own, scatter)
                new = roots[mode] = structure.whitener(own, size)
                gain += ((old - new) @ scatter * (old + new)).sum()
            parts.append(own)
        return self.with_free_parameter(jnp.concatenate(parts)), jnp.maximum(gain, 0)

    def require_samples(self, samples: int) -> None:
        for mode, (count, size) in enumerate(zip(self.counts, self.shape, strict=True)):
            if count >= size and samples * math.prod(self.shape) < size**2:
                raise ValueError(
                    f"Mode {mode} of the response, of size {size}, has too few samples for an "
                    'unstructured `covariance`; use a structure such as "ar1".'
                )
