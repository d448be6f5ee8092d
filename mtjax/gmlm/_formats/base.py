"""A format is a network of arrays. How it contracts follows from the labels of their axes."""

import abc
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._inputs import as_count
from ..._jit import is_concrete, precise
from ..._memory import require_memory
from ..._modules import AbstractModule
from .._covariates.base import AbstractCovariates, Scores, Shape, modes

# A number is a mode of B, and a string a bond between arrays.
Labels = tuple[int | str, ...]
Node = tuple[Array, Labels]
Rank = int | tuple[int, ...]


def einsum(nodes: Iterable[Node], output: Labels) -> Array:
    numbers, operands = {}, []
    for array, labels in nodes:
        operands += [array, [numbers.setdefault(label, len(numbers)) for label in labels]]
    return jnp.einsum(
        *operands, [numbers[label] for label in output], optimize="greedy", precision="highest"
    )


def bonds(*groups: Labels) -> Labels:
    return tuple(dict.fromkeys(x for labels in groups for x in labels if isinstance(x, str)))


def primed(labels: Labels, keep: Labels = ()) -> Labels:
    return tuple(label if label in keep else f"{label}'" for label in labels)


def as_ranks(rank: Any, count: int, each: str) -> list[int]:
    """One number for all, or a list of `count`."""
    if np.ndim(rank) == 0:
        return [as_count("rank", rank)] * count
    if np.shape(rank) != (count,):
        raise ValueError(f"`rank` is {rank}; give one number, or {count}, one for each {each}.")
    return [as_count("rank", one) for one in rank]


def least(*counts: Any) -> Any:
    """`min`, for counts that may be traced."""
    return min(counts) if is_concrete(counts) else functools.reduce(jnp.minimum, counts)


class AbstractFormat(AbstractModule):
    """A tensor B of shape `covariate_shape + response_shape`, for which <X_i|B> = (W K^T)_i.

    A subclass holds arrays, and says how they are wired and normalised. A scalar covariate or
    response has one mode, of size 1, that `shape` does not show.
    """

    covariate_shape: Shape = eqx.field(static=True)
    response_shape: Shape = eqx.field(static=True)

    # Whether each bond of a fit that chooses its rank can be narrowed on its own.
    has_many_ranks: ClassVar[bool] = False

    @classmethod
    @abc.abstractmethod
    def zeros(cls, covariate_shape: Shape, response_shape: Shape, rank: Any, dtype: Any) -> Self:
        """The zero tensor of a user's `rank`, less any part of it that the shape cannot hold."""

    @property
    @abc.abstractmethod
    def rank(self) -> Rank: ...

    @property
    @abc.abstractmethod
    def wiring(self) -> list[Labels]:
        """The labels of each array's axes. Those on the covariates' side come first."""

    @abc.abstractmethod
    def freedom(self, sizes: Shape) -> Any:
        """`degrees_of_freedom`, if the modes had these sizes, which may be traced."""

    def normalised(self) -> Self:
        """The same tensor in its standard form."""
        return self.balanced()

    def balanced(self) -> Self:
        """The same tensor with arrays of even size; signs and zeros stay."""
        return self._evened(None)

    def _evened(self, axis: int | None) -> Self:
        norms = jnp.stack([jnp.sqrt((array**2).sum(axis=axis)) for array in self.arrays])
        even = jnp.exp(jnp.log(norms).mean(axis=0))
        changes = jnp.where(even > 0, even / norms, 1)
        return self.with_arrays(a * change for a, change in zip(self.arrays, changes, strict=True))

    @property
    def shape(self) -> Shape:
        return self.covariate_shape + self.response_shape

    @property
    def split(self) -> int:
        """The number of covariate modes, which are the first."""
        return len(modes(self.covariate_shape))

    @property
    def arrays(self) -> list[Array]:
        return jax.tree.leaves(self)

    @property
    def nodes(self) -> list[Node]:
        return list(zip(self.arrays, self.wiring, strict=True))

    @property
    def lengths(self) -> dict[int | str, int]:
        return {x: n for a, labels in self.nodes for x, n in zip(labels, a.shape, strict=True)}

    @property
    def sizes(self) -> Shape:
        """Of the modes, hidden ones included."""
        return tuple(n for _, n in sorted(p for p in self.lengths.items() if type(p[0]) is int))

    @property
    def degrees_of_freedom(self) -> int:
        """The number of parameters, less those that leave B unchanged."""
        return self.freedom(self.sizes)

    def with_arrays(self, arrays: Iterable[Any]) -> Self:
        return jax.tree.unflatten(jax.tree.structure(self), list(arrays))

    def with_array(self, index: int, array: Array) -> Self:
        return self.with_arrays([*self.arrays[:index], array, *self.arrays[index + 1 :]])

    def label(self, axis: Any) -> int:
        """The number that `wiring` gives to an axis of `shape`."""
        order, split = len(self.shape), len(self.covariate_shape)
        if not isinstance(axis, int | np.integer) or not -order <= axis < order:
            raise ValueError(f"There is no mode {axis!r} in B, which has shape {self.shape}.")
        axis = int(axis) % order
        return axis if axis < split else axis - split + self.split

    def mode(self, index: int) -> int | None:
        """The last mode that an array carries; None for a core."""
        return max((x for x in self.wiring[index] if isinstance(x, int)), default=None)

    def side(self, response: bool) -> list[int]:
        """The arrays of the covariates' or of the response's side."""
        lasts = (max((x for x in own if isinstance(x, int)), default=0) for own in self.wiring)
        return [index for index, last in enumerate(lasts) if (last >= self.split) == response]

    def is_redundant(self, index: int) -> bool:
        """Whether the other arrays can make up for any change of this one."""
        mode, lengths = self.mode(index), self.lengths
        others = {lengths[label] for label in self.wiring[index] if label != mode}
        square = len(others) == 1 and len(bonds(self.wiring[index])) > 0
        return bool(mode) and lengths[mode] == 1 and square

    @property
    def cut(self) -> Labels:
        """The bonds between the two sides, whose values number the columns of W and K."""
        wiring = self.wiring
        left, right = (bonds(*(wiring[i] for i in self.side(s))) for s in (False, True))
        return tuple(bond for bond in right if bond in left)

    @property
    def width(self) -> int:
        """The number of columns of W."""
        return math.prod(map(self.lengths.__getitem__, self.cut))

    def joined(self, indices: Sequence[int], open_bonds: Labels) -> Float[Array, "entries bonds"]:
        """The contraction of some arrays, with a row for each entry of their modes."""
        nodes = [self.nodes[index] for index in indices]
        own = sorted(x for _, labels in nodes for x in labels if isinstance(x, int))
        if not nodes:
            return jnp.ones((1, 1), self.arrays[0].dtype)
        width = math.prod(self.lengths[bond] for bond in open_bonds)
        return einsum(nodes, (*own, *open_bonds)).reshape(-1, width)

    def scores(self, covariates: AbstractCovariates) -> Scores:
        """W."""
        return covariates.project(self.joined(self.side(False), self.cut))

    def loadings(self) -> Float[Array, "entries rank"]:
        """K, with a row for each entry of a response."""
        return self.joined(self.side(True), self.cut)

    def expand(self, scores: Scores, intercept: Array | None = None) -> Array:
        """W K^T plus an intercept, as (samples, *response_shape)."""
        loadings = self.loadings()
        if intercept is not None:
            # As one more column of the product, it leaves later loops flat and quick.
            scores = jnp.pad(scores, [(0, 0), (0, 1)], constant_values=1)
            loadings = jnp.column_stack([loadings, intercept.ravel()])
        return (scores @ loadings.T).reshape(scores.shape[0], *self.response_shape)

    def summed(self, scores: Scores) -> Float[Array, " samples"]:
        """The sum of each sample's entries of W K^T, without forming K."""
        return scores @ einsum([self.nodes[index] for index in self.side(True)], self.cut).ravel()

    def contract(self, covariates: AbstractCovariates) -> Float[Array, "samples *response"]:
        return self.expand(self.scores(covariates))

    def full(self) -> Array:
        """B itself."""
        size = math.prod(self.shape) * self.arrays[0].dtype.itemsize
        require_memory(size, "The full tensor", "Use its factors.")
        return precise(self._unfolded)().reshape(self.shape)

    def _unfolded(self) -> Array:
        return self.joined(self.side(False), self.cut) @ self.loadings().T

    def scaled(self, vectors: Sequence[Array]) -> Self:
        """With each slice of each mode multiplied by a number. Missing modes have size 1."""
        split, arrays = len(modes(self.covariate_shape)), []
        by_mode = dict(enumerate(vectors[:split])) | dict(enumerate(vectors[split:], self.split))
        for array, labels in self.nodes:
            for axis, mode in enumerate(labels):
                if mode in by_mode:
                    array = array * by_mode[mode].reshape(-1, *[1] * (array.ndim - axis - 1))  # pyright: ignore
            arrays.append(array)
        return self.with_arrays(arrays)

    def total(self) -> Float[Array, ""]:
        """The sum of B's entries."""
        return einsum(self.nodes, ())

    def grams(self, other: Self, rough: int | None = None) -> list[list[Node]]:
        """For each array, its product with `other`'s over their modes, with those bonds primed.

        Along the mode `rough`, both are first differenced.
        """
        grams = []
        for (a, labels), b in zip(self.nodes, other.arrays, strict=True):
            if rough in labels:
                a, b = (jnp.diff(one, axis=labels.index(rough)) for one in (a, b))
            own = bonds(labels)
            pair = [(a, labels), (b, primed(labels, tuple(x for x in labels if x not in own)))]
            both = own + primed(own)
            grams.append(pair if own == labels else [(einsum(pair, both), both)])
        return grams

    def inner(self, other: Self, rough: int | None = None) -> Float[Array, ""]:
        """The inner product with a tensor of the same format, without forming either."""
        return einsum([node for nodes in self.grams(other, rough) for node in nodes], ())

    def squared_norm(self) -> Float[Array, ""]:
        return self.inner(self)

    def environment(self, index: int, grams: list[list[Node]]) -> Float[Array, "bonds bonds"]:
        """The contraction of all `grams` but one array's: a matrix over that array's bonds."""
        own, dtype = bonds(self.wiring[index]), self.arrays[0].dtype
        nodes = [node for other, nodes in enumerate(grams) if other != index for node in nodes]
        size = math.prod(self.lengths[bond] for bond in own)
        return einsum([*nodes, (jnp.ones((), dtype), ())], own + primed(own)).reshape(size, size)
