"""The tensor train and the tensor ring: B's entries as products of one matrix for each mode."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jit import is_concrete
from .._covariates.base import Shape, modes
from .base import AbstractFormat, Labels, as_ranks, least

# The most parameters of a ring for which its degrees of freedom are found exactly.
_MOST_PROBED = 1000


class _AbstractChain(AbstractFormat):
    cores: tuple[Float[Array, "_ _ _"], ...]

    @classmethod
    def _of_bonds(cls, left: Shape, right: Shape, widths: Sequence[int], dtype: Any) -> Self:
        shapes = zip(widths[:-1], modes(left) + modes(right), widths[1:], strict=True)
        return cls(left, right, tuple(np.zeros(shape, dtype) for shape in shapes))  # pyright: ignore[reportArgumentType]

    @property
    def wiring(self) -> list[Labels]:
        count = len(self.cores)
        return [(f"r{mode}", mode, f"r{(mode + 1) % count}") for mode in range(count)]

    @property
    def _widths(self) -> list[int]:
        """Of the bond before each mode, and after the last."""
        return [len(core) for core in (*self.cores, self.cores[0])]


def _attainable(widths: Sequence[int], sizes: Shape) -> list[int]:
    """No bond is wider than its neighbour times the mode between them."""
    widths = list(widths)
    for k, size in enumerate(sizes):
        widths[k + 1] = least(widths[k + 1], widths[k] * size)
    for k, size in reversed(list(enumerate(sizes))):
        widths[k] = least(widths[k], widths[k + 1] * size)
    return widths


def _freedom(widths: Sequence[int], sizes: Shape) -> int:
    """An invertible matrix can be moved across each bond, and only a common scale is left over."""
    entries = sum(map(math.prod, zip(widths[:-1], sizes, widths[1:], strict=True)))
    return entries - sum(width**2 for width in widths[1:]) + 1


@final
class TensorTrain(_AbstractChain):
    """`B[i, j, ...] = cores[0][:, i] @ cores[1][:, j] @ ...`, the outer bonds having width 1.

    `rank` holds the inner bonds' widths. A fit's cores are left-orthonormal but for the last.

    >>> x = np.random.default_rng(0).normal(size=(60, 4, 3))
    >>> fit = mtjax.fit_totr(x, x[:, :2, 0], rank=2, format="train")
    >>> [core.shape for core in fit.model.coefficients.cores]
    [(1, 4, 2), (2, 3, 2), (2, 2, 1)]
    """

    has_many_ranks: ClassVar[bool] = True

    @classmethod
    def zeros(cls, covariate_shape: Shape, response_shape: Shape, rank: Any, dtype: Any) -> Self:
        count = max(len(covariate_shape + response_shape) - 1, 0)
        if np.shape(rank) == (count + 2,) and rank[0] == rank[-1] == 1:
            rank = rank[1:-1]
        sizes = modes(covariate_shape) + modes(response_shape)
        widths = [1] * (1 + (not covariate_shape)) + as_ranks(rank, count, "bond between modes")
        widths = _attainable(widths + [1] * (len(sizes) + 1 - len(widths)), sizes)
        return cls._of_bonds(covariate_shape, response_shape, widths, dtype)

    @property
    def rank(self) -> tuple[int, ...]:
        return tuple(self._widths[1 + (not self.covariate_shape) :][: max(len(self.shape) - 1, 0)])

    def normalised(self) -> Self:
        cores = list(self.cores)
        for k, core in enumerate(self.cores[:-1]):
            orthonormal, triangle = jnp.linalg.qr(cores[k].reshape(-1, core.shape[-1]))
            cores[k : k + 2] = (
                orthonormal.reshape(core.shape),
                jnp.tensordot(triangle, cores[k + 1], 1),
            )
        return self.with_arrays(cores)

    def freedom(self, sizes: Shape) -> Any:
        return _freedom(_attainable(self._widths, sizes), sizes) * (least(*sizes) > 0)


@final
class TensorRing(_AbstractChain):
    """`B[i, j, ...] = trace(cores[0][:, i] @ cores[1][:, j] @ ...)`.

    `rank` holds the width of the bond before each mode.

    >>> x = np.random.default_rng(0).normal(size=(60, 4, 3))
    >>> fit = mtjax.fit_totr(x, x[:, :2, 0], rank=(2, 1, 1), format="ring")
    >>> [core.shape for core in fit.model.coefficients.cores]
    [(2, 4, 1), (1, 3, 1), (1, 2, 2)]
    """

    @classmethod
    def zeros(cls, covariate_shape: Shape, response_shape: Shape, rank: Any, dtype: Any) -> Self:
        count = len(covariate_shape + response_shape)
        if np.shape(rank) == (count + 1,) and rank[0] == rank[-1]:
            rank = rank[:-1]
        widths = as_ranks(rank, count, "bond, that before each mode") or [1]
        hidden = widths[:1] * (not covariate_shape), widths[:1] * (count > 0 and not response_shape)
        widths = hidden[0] + widths + hidden[1] + widths[:1]
        return cls._of_bonds(covariate_shape, response_shape, widths, dtype)

    @property
    def rank(self) -> tuple[int, ...]:
        return tuple(self._widths[not self.covariate_shape :][: len(self.shape)])

    def freedom(self, sizes: Shape) -> Any:
        widths = tuple(self._widths)

        def count(sizes: Shape) -> np.int32:
            return np.int32(_ring_freedom(widths, tuple(map(int, sizes))))

        if is_concrete(sizes):
            return int(count(sizes))
        # It has no formula to trace.
        result = jax.ShapeDtypeStruct((), np.int32)
        return jax.pure_callback(count, result, sizes, vmap_method="sequential")


@functools.cache
def _ring_freedom(widths: Shape, sizes: Shape) -> int:
    """The rank of B's Jacobian at a random ring; the usual count is too high for short modes."""
    shapes = list(zip(widths[:-1], sizes, widths[1:], strict=True))
    count, rng = sum(map(math.prod, shapes)), np.random.default_rng(0)
    if count > _MOST_PROBED or not all(sizes):
        return min(_freedom(widths, sizes), math.prod(sizes)) * all(sizes)
    probes = [rng.normal(size=(count + 8, size)) for size in sizes]
    matrices = [
        np.tensordot(p, rng.normal(size=s), (1, 1)) for p, s in zip(probes, shapes, strict=True)
    ]
    columns = []
    for k, probe in enumerate(probes):
        rest = functools.reduce(np.matmul, matrices[k + 1 :] + matrices[:k])
        columns.append((probe[:, :, None] * rest.reshape(len(rest), 1, -1)).reshape(len(rest), -1))
    return int(np.linalg.matrix_rank(np.hstack(columns)))
