"""Penalties on the coefficient tensor. None can be escaped by moving scale between its arrays."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._inputs import as_nonnegative, cast
from .._jit import is_concrete
from .._modules import AbstractModule
from ._formats.base import AbstractFormat, Node, bonds, primed


def as_rows(tensor: AbstractFormat, index: int, array: Array) -> Float[Array, "rows bonds"]:
    """One of the tensor's arrays with a row for each slice of its mode; a core has one row."""
    mode = tensor.mode(index)
    if mode is None:
        return array.reshape(1, -1)
    return jnp.moveaxis(array, tensor.wiring[index].index(mode), 0).reshape(
        tensor.lengths[mode], -1
    )


def from_rows(tensor: AbstractFormat, index: int, rows: Float[Array, "rows bonds"]) -> Array:
    mode, shape = tensor.mode(index), tensor.arrays[index].shape
    axis = 0 if mode is None else tensor.wiring[index].index(mode)
    return jnp.moveaxis(rows.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)


def laplacian(size: int, dtype: Any) -> np.ndarray:
    differences = np.diff(np.eye(size, dtype=dtype), axis=0)
    return differences.T @ differences


class BlockPenalty(NamedTuple):
    """A bound on the penalty that touches it at the present rows F of one array.

    It is tr(F `own` F^T) + tr(dF `rough` dF^T) + sum(`l1` * |F|), dF being the rows' differences.
    """

    own: Float[Array, "bonds bonds"] | None
    rough: Float[Array, "bonds bonds"] | None
    l1: Float[Array, " bonds"] | None

    def slope(self, rows: Array) -> Array | float:
        """Half the gradient of the quadratic part."""
        slope = 0.0 if self.own is None else rows @ self.own
        if self.rough is None:
            return slope
        return (
            slope - jnp.diff(jnp.pad(jnp.diff(rows, axis=0), [(1, 1), (0, 0)]), axis=0) @ self.rough
        )

    def matrix(self, rows: int) -> Array | None:
        """The quadratic part, over the flattened rows."""
        parts = [] if self.own is None else [(np.eye(rows, dtype=self.own.dtype), self.own)]
        parts += [] if self.rough is None else [(laplacian(rows, self.rough.dtype), self.rough)]
        return sum(jnp.kron(*part) for part in parts) if parts else None  # pyright: ignore[reportReturnType]


def _root(square: Array) -> Array:
    return jnp.sqrt(jnp.where(square > 0, square, 1)) * (square > 0)


@final
class Penalty(AbstractModule):
    """ridge * |B|^2, and for chosen modes a smoothness and an l1 term.

    Smoothness weighs |differences of B along the mode|^2. The l1 term weighs each entry of the
    mode's factor by the norm of all that multiplies it in B.
    """

    ridge: Float[Array, ""] | None
    smoothness: dict[int, Float[Array, ""]]
    l1: dict[int, Float[Array, ""]]

    @classmethod
    def checked(cls, tensor: AbstractFormat, ridge: Any, smoothness: Any, l1: Any) -> "Penalty":
        order, dtype = len(tensor.shape), tensor.arrays[0].dtype

        def per_mode(name: str, value: Any) -> dict[int, Array]:
            if not isinstance(value, Mapping):
                value = {} if value is None else dict.fromkeys(range(order), value)
            strengths = {}
            for axis, strength in value.items():
                mode, strength = (
                    tensor.label(axis),
                    cast(name, as_nonnegative(name, strength), dtype),
                )
                if not is_concrete(strength) or strength > 0:
                    strengths[mode] = strength
            return strengths

        ridge = None if ridge is None else cast("ridge", as_nonnegative("ridge", ridge), dtype)
        return cls(ridge, per_mode("smoothness", smoothness), per_mode("l1", l1))

    @property
    def is_empty(self) -> bool:
        return self.ridge is None and not self.smoothness and not self.l1

    @property
    def bounds_coefficients(self) -> Any:
        """Whether B cannot grow for ever at no cost."""
        strengths = jax.tree.leaves((self.ridge, self.l1))
        return functools.reduce(operator.or_, (strength > 0 for strength in strengths), False)

    def _quadratic_terms(self) -> list[tuple[int | None, Array]]:
        return [*([] if self.ridge is None else [(None, self.ridge)]), *self.smoothness.items()]

    def _l1_terms(self, tensor: AbstractFormat) -> list[tuple[int, Array, Array, Array]]:
        """The array, the strength, and for each bond the sum of sizes and their multiplier."""
        terms, grams = [], tensor.grams(tensor) if self.l1 else []
        for mode, strength in self.l1.items():
            index, (array, labels) = next(p for p in enumerate(tensor.nodes) if mode in p[1][1])
            axes = tuple(axis for axis, label in enumerate(labels) if isinstance(label, int))
            sizes = (array * jnp.sign(array)).sum(axis=axes).ravel()
            terms.append(
                (index, strength, sizes, _root(jnp.diag(tensor.environment(index, grams))))
            )
        return terms

    def bilinear(self, a: AbstractFormat, b: AbstractFormat) -> Array | float:
        """The quadratic terms are this, of B with itself."""
        return sum(strength * a.inner(b, mode) for mode, strength in self._quadratic_terms())

    def value(self, tensor: AbstractFormat) -> Array | float:
        l1 = (strength * sizes @ norms for _, strength, sizes, norms in self._l1_terms(tensor))
        return self.bilinear(tensor, tensor) + sum(l1)

    def diagonal(self, squared: AbstractFormat) -> Array | float:
        """Of a tensor of squared arrays: the function whose gradient is about the curvature."""
        strength = sum((1 if mode is None else 2) * s for mode, s in self._quadratic_terms())
        return strength * squared.total() if self._quadratic_terms() else 0.0

    def block(self, tensor: AbstractFormat, index: int) -> BlockPenalty:
        mode, labels, dtype = tensor.mode(index), tensor.wiring[index], tensor.arrays[0].dtype
        # An outer product's matrix has a second mode, in the place of bonds.
        inner = next((x for x in labels if isinstance(x, int) and x != mode), None)
        size, own, rough, l1 = 1 if inner is None else tensor.lengths[inner], [], None, []

        def matrix(grams: list[list[Node]], differenced: bool = False) -> Array:
            environment = tensor.environment(index, grams)
            if inner is None:
                return environment
            return environment * (
                laplacian(size, dtype) if differenced else np.eye(size, dtype=dtype)
            )

        for other, strength in self._quadratic_terms():
            term = strength * matrix(tensor.grams(tensor, other), other == inner)
            if other is not None and other == mode:
                rough = term
            else:
                own.append(term)
        for other, strength, sizes, norms in self._l1_terms(tensor):
            if other == index:
                l1.append(strength * jnp.tile(norms, size))
                continue
            # A norm is bounded by the parabola that touches it.
            weights = jnp.where(norms > 0, strength * sizes / (2 * norms), 0)
            grams, shared = tensor.grams(tensor), bonds(tensor.wiring[other])
            shape = [tensor.lengths[bond] for bond in shared]
            diagonal = jnp.diag(weights).reshape(shape * 2)
            grams[other] = [(diagonal, shared + primed(shared))]
            own.append(matrix(grams))
        return BlockPenalty(sum(own) if own else None, rough, sum(l1) if l1 else None)  # pyright: ignore[reportArgumentType]
