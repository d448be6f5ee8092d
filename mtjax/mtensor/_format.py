"""The m-tensor format."""

import math
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._inputs import as_array, cast, finite, float_type, require
from .._jit import array_library, is_concrete, jit
from .._memory import require_memory
from .._modules import AbstractModule
from .._sharding import follows_data
from ._bases.base import AbstractBasis, Points
from ._gram import Cores, gram
from ._product_basis import Group, ProductBasis, group_inputs


def as_index(index: Any, sizes: tuple[int, ...]) -> Int[Array, " inputs"]:
    """One function number for each input, checked because JAX clips a bad index silently."""
    index = as_array("index", index)
    if index.shape != (len(sizes),) or not jnp.issubdtype(index.dtype, jnp.integer):
        raise ValueError(f"`index` must be {len(sizes)} integers, one for each input.")
    require("index", index, (index >= 0) & (index < np.array(sizes)), "there is no such function")
    return jnp.asarray(index)


@jit()
def _evaluate(groups: tuple[Group, ...], x: Points) -> tuple[ProductBasis, Cores]:
    basis = ProductBasis.from_data(groups, x, jnp.ones(len(x), x.dtype))
    return basis, basis(x)


@final
class MTensor(AbstractModule):
    """The row-wise tensor product of cores, of shape (samples, p_1, ..., p_N), never formed.

    Core i has shape (samples, p_i), and entry (k, j_1, ..., j_N) is the product over i of
    `cores[i][k, j_i]`. `stacked` holds the cores as `mtjax.kernels` takes them.

    >>> tensor = mtjax.MTensor([[[1.0, 2.0], [1.0, 3.0]], [[1.0, 4.0, 5.0], [1.0, 6.0, 7.0]]])
    >>> tensor.shape
    (2, 2, 3)
    >>> tensor.fibre([1, 2]).tolist()
    [10.0, 21.0]
    >>> float(tensor.entry(1, [1, 1]))
    18.0
    """

    stacked: Cores
    sizes: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, cores: Sequence[ArrayLike] | Cores, *, sizes: tuple[int, ...] | None = None):
        """Take a list of cores; or, with their `sizes`, the stacked cores."""
        if sizes is not None:
            self.stacked, self.sizes = jnp.asarray(cores), sizes
            return
        arrays = [as_array(f"cores[{i}]", core) for i, core in enumerate(cores)]
        if not arrays or any(a.ndim != 2 or len(a) != len(arrays[0]) for a in arrays):
            shapes = [array.shape for array in arrays]
            raise ValueError(f"`cores` must be matrices with equally many rows; got {shapes}.")
        self.sizes = tuple(array.shape[1] for array in arrays)
        library = array_library(arrays)
        padded = [library.pad(a.T, [(0, max(self.sizes) - a.shape[1]), (0, 0)]) for a in arrays]
        self.stacked = jnp.asarray(library.stack(padded), float_type(*arrays))

    @classmethod
    def with_constant(cls, cores: Cores, sizes: tuple[int, ...]) -> "MTensor":
        """From stacked cores that leave out the constant function."""
        return cls(jnp.pad(cores, [(0, 0), (1, 0), (0, 0)], constant_values=1), sizes=sizes)

    @classmethod
    @follows_data()
    def from_points(cls, x: ArrayLike, basis: AbstractBasis | Sequence[AbstractBasis]) -> "MTensor":
        """Evaluate a basis at points of shape (samples, inputs), with the defaults of a fit."""
        points = as_array("x", x)
        if points.ndim != 2 or points.size == 0:
            raise ValueError(f"`x` must have shape (samples, inputs), not {points.shape}.")
        require("x", points, finite(points), "the points must be finite")
        groups = group_inputs(basis, points.shape[1])
        points = cast("x", points, float_type(points))
        size = 2 * points.nbytes * max(group.basis.size for group in groups)
        require_memory(size, "The m-tensor", "Take fewer points at a time.")
        settled, cores = _evaluate(groups, points)
        return cls.with_constant(cores, settled.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.sizes)

    @property
    def cores(self) -> tuple[Float[Array, "samples _"], ...]:
        return tuple(core[:size].T for core, size in zip(self.stacked, self.sizes, strict=True))

    def __len__(self) -> int:
        return self.stacked.shape[-1]

    def __getitem__(self, rows: Any) -> "MTensor":
        """The m-tensor of some rows: one number, a slice, a list of numbers or a mask."""
        if isinstance(rows, tuple):
            raise TypeError("An m-tensor is indexed by rows alone; use `entry` or `fibre`.")
        rows = np.arange(len(self))[rows] if is_concrete(rows) else rows
        return MTensor(self.stacked[..., jnp.atleast_1d(rows)], sizes=self.sizes)

    def fibre(self, index: Sequence[int] | Array) -> Float[Array, " samples"]:
        """The column that takes function `index[i]` from core i."""
        return self.stacked[jnp.arange(len(self.sizes)), as_index(index, self.sizes)].prod(axis=0)

    def entry(self, row: int | Array, index: Sequence[int] | Array) -> Float[Array, ""]:
        return self[row].fibre(index)[0]

    def inner(self, other: "MTensor | None" = None) -> Float[Array, "samples other_samples"]:
        """The inner products of these rows with another m-tensor's; alone, the Gram matrix."""
        if other is not None and other.sizes != self.sizes:
            raise ValueError(f"The m-tensors' rows have shapes {self.sizes} and {other.sizes}.")
        columns = len(self if other is None else other)
        size = len(self) * columns * self.stacked.dtype.itemsize
        require_memory(size, f"A {len(self)} x {columns} matrix", "Use `kernels.gram_matvec`.")
        return gram(self.stacked, None if other is None else other.stacked)

    def row_norms(self) -> Float[Array, " samples"]:
        return jnp.linalg.norm(self.stacked, axis=1).prod(axis=0)

    def norm(self) -> Float[Array, ""]:
        """The Frobenius norm."""
        return jnp.linalg.norm(self.row_norms())

    def singular_values(self) -> Float[Array, " _"]:
        """Those of the (samples, p_1 ... p_N) matrix, largest first.

        With more columns than rows they come from the Gram matrix, and those below the square
        root of the precision, relative to the largest, are rounding error.
        """
        if math.prod(self.sizes) <= len(self):
            return jnp.linalg.svdvals(self.full().reshape(len(self), -1))
        return jnp.sqrt(jnp.maximum(jnp.linalg.eigvalsh(self.inner())[::-1], 0))

    def full(self) -> Float[Array, "samples ..."]:
        """The dense tensor, for small cases."""
        size = 2 * math.prod(self.shape) * self.stacked.dtype.itemsize
        require_memory(size, "The full tensor", "Use `fibre`, `entry` or `inner`.")
        dense = jnp.ones(len(self), self.stacked.dtype)
        for core in self.cores:
            dense = dense[..., None] * jnp.expand_dims(core, range(1, dense.ndim))
        return dense
