"""Tensors held as lists of their non-zero entries."""

import math
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array, Float, Int

from ..._inputs import as_array, as_shape
from ..._jit import for_backend
from ..._modules import AbstractModule, replace
from .base import AbstractCovariates, Factors, Scores, Shape, modes

_CHUNK = 2**12, 2**18


class AbstractSparse(AbstractModule):
    """The entries lie in chunks along the first axis, filled up with zeros."""

    rows: Int[Array, "chunks length"]
    indices: tuple[Int[Array, "chunks length"], ...]
    values: Float[Array, "chunks length"]
    shape: Shape = eqx.field(static=True)
    samples: int = eqx.field(static=True)

    def __init__(self, matrix: Any, shape: int | Sequence[int] | None = None):
        if not scipy.sparse.issparse(matrix):
            raise TypeError(f"`matrix` must be a SciPy sparse array, not {type(matrix).__name__}.")
        self.samples, own = matrix.shape[0], tuple(matrix.shape[1:])
        self.shape = own if shape is None else as_shape("shape", shape)
        if math.prod(self.shape) != math.prod(own) or self.samples == 0:
            raise ValueError(
                f"`matrix` has shape {matrix.shape}; it needs a row for each sample, which holds "
                f"a tensor of shape {self.shape} in C order."
            )
        entries = scipy.sparse.coo_array(matrix).reshape(self.samples, -1).tocsr().tocoo()
        (rows, columns), values = entries.coords, np.asarray(as_array("matrix", entries.data))
        if not (good := np.isfinite(values)).all():
            first = good.argmin()
            raise ValueError(f"`matrix[{rows[first]}, {columns[first]}]` is {values[first]}.")
        # Rounded up to a few sizes, so that similar data compiles once.
        step = 2 ** max(len(values).bit_length() - 3, 4)
        size = len(values) + step - len(values) % step
        length = min(size, for_backend(*_CHUNK))
        size += -size % length

        def chunked(array: np.ndarray, dtype: Any) -> Any:
            return np.pad(array.astype(dtype), (0, size - len(array))).reshape(-1, length)

        indices = np.unravel_index(columns, modes(self.shape))
        self.rows = chunked(rows, np.int32)
        self.indices = tuple(chunked(index, np.int32) for index in indices)
        self.values = chunked(values, values.dtype if values.dtype == np.float32 else float)

    def accumulate(self, add: Callable[[Any, Any], Any], start: Any) -> Any:
        """Fold `add(total, chunk)` over the chunks, each a flat version of this object."""
        return lax.scan(
            jax.checkpoint(lambda total, chunk: (add(total, chunk), None)), start, self
        )[0]

    def flat(self, without: int | None = None) -> Array:
        """Each entry's place in its flattened sample, leaving out one mode."""
        place = jnp.zeros_like(self.rows)
        for mode, (index, size) in enumerate(zip(self.indices, modes(self.shape), strict=True)):
            place = place if mode == without else place * size + index
        return place

    def product(self, factors: Factors, without: int | None = None) -> Any:
        """Each entry's row of the Khatri-Rao product, leaving out one mode."""
        pairs = enumerate(zip(factors, self.indices, strict=True))
        return math.prod(factor[index] for mode, (factor, index) in pairs if mode != without)

    def scattered(self, sums: list[Array], factors: Factors, amounts: Array) -> list[Array]:
        """`sums` plus the gradient of `(amounts * product(factors)).sum()` in each factor."""
        pairs = enumerate(zip(sums, self.indices, strict=True))
        return [one.at[index].add(amounts * self.product(factors, k)) for k, (one, index) in pairs]


@final
class SparseCounts(AbstractSparse):
    """Counts for `fit_ptotr`, from a SciPy sparse array with one flattened response in each row.

    >>> import scipy.sparse
    >>> y = mtjax.SparseCounts(scipy.sparse.csr_array([[0, 0, 0, 3], [0, 0, 0, 6]]), shape=(2, 2))
    >>> mtjax.fit_ptotr([1, 2], y, rank=1).model.coefficients.full().round(3).tolist()
    [[0.0, 0.0], [0.0, 3.0]]
    """

    def __init__(self, matrix: Any, shape: int | Sequence[int] | None = None):
        super().__init__(matrix, shape)


@final
class SparseCovariates(AbstractSparse, AbstractCovariates):
    """Covariates from a SciPy sparse array with one flattened sample in each row, in C order.

    >>> import scipy.sparse
    >>> x = mtjax.SparseCovariates(scipy.sparse.eye_array(6), shape=(3, 2))
    >>> fit = mtjax.fit_totr(x, [1, 2, 2, 4, 3, 6], rank=1, intercept=False)
    >>> fit.model.coefficients.full().round(6).tolist()
    [[1.0, 2.0], [2.0, 4.0], [3.0, 6.0]]
    """

    def __init__(self, matrix: Any, shape: int | Sequence[int] | None = None):
        super().__init__(matrix, shape)

    @property
    def cost(self) -> int:
        return self.values.size

    @property
    def _is_vast(self) -> bool:
        """Whether a sample has too many entries to hold a number for each."""
        return 2 * math.prod(self.shape) > self.values.size

    def _sum(self, shape: Shape, dtype: Any, place: Callable, amounts: Callable) -> Array:
        def add(total: Array, chunk: "SparseCovariates") -> Array:
            parts = chunk.values[:, None].astype(dtype) * amounts(chunk)
            if total.size > parts.size:
                return total.at[place(chunk)].add(parts)
            # Few places take many entries each, and a sum by chunks loses fewer digits. Without the
            # barrier, XLA would add each entry to the total again.
            own = jnp.zeros_like(total).at[place(chunk)].add(parts)
            return total + lax.optimization_barrier(own)

        return self.accumulate(add, jnp.zeros(shape, dtype))

    def project(self, columns: Array) -> Scores:
        shape = self.samples, columns.shape[1]
        return self._sum(shape, columns.dtype, lambda c: c.rows, lambda c: columns[c.flat()])

    def backproject(self, scores: Scores) -> Array:
        shape = math.prod(self.shape), scores.shape[1]
        return self._sum(shape, scores.dtype, lambda c: c.flat(), lambda c: scores[c.rows])

    def partial(self, columns: Array, mode: int) -> Array:
        return self._sum(
            (self.samples, modes(self.shape)[mode], columns.shape[1]),
            columns.dtype,
            lambda chunk: (chunk.rows, chunk.indices[mode]),
            lambda chunk: columns[chunk.flat(mode)],
        ).mT

    def contract(self, factors: Factors) -> Scores:
        if not self._is_vast:
            return super().contract(factors)
        shape = self.samples, factors[0].shape[1]
        return self._sum(shape, factors[0].dtype, lambda c: c.rows, lambda c: c.product(factors))

    def contract_adjoint(self, factors: Factors, scores: Scores) -> list[Array]:
        if not self._is_vast:
            return super().contract_adjoint(factors, scores)

        def add(sums: list[Array], chunk: "SparseCovariates") -> list[Array]:
            return chunk.scattered(sums, factors, chunk.values[:, None] * scores[chunk.rows])

        return self.accumulate(add, [jnp.zeros_like(factor) for factor in factors])

    def pooled(self, weights: Array) -> AbstractCovariates:
        if math.prod(self.shape) <= 2 * self.values.size:
            return super().pooled(weights)
        values = self.values * jnp.asarray(weights)[self.rows]
        return replace(self, rows=0 * self.rows, values=values, samples=1)

    def squared(self, dtype: np.dtype) -> "SparseCovariates":
        return replace(self, values=self.values**2)

    def magnitudes(self, dtype: np.dtype) -> list[Any]:
        pairs = zip(modes(self.shape), self.indices, strict=True)
        return [jnp.zeros(size, dtype).at[index].max(abs(self.values)) for size, index in pairs]
