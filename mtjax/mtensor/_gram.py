"""Gram matrices of m-tensors, tile by tile, with a derivative that keeps no factor.

Cores are stacked as (inputs, functions, samples), padded with zeros where an input has fewer
functions. With `excess=True` they leave out the constant function, and the result is the Gram
matrix less one: that keeps the digits which `1 + small` loses.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._jit import for_backend, jit, precise
from .._linalg import epsilon

Cores = Float[Array, "inputs functions samples"]
State = TypeVar("State")

# On a CPU, a tile and the core rows of one fused step stay in a core's cache, and their row
# entries in its registers.
_TILE = 256, 2048
_FUSED_FUNCTIONS = 20


def _factor(a: Array, b: Array, start: float = 0.0) -> Array:
    """One input's Gram factor, plus `start`."""
    if len(a) > _FUSED_FUNCTIONS:
        return a.T @ b + start
    # XLA fuses a sum of outer products into its neighbours, but not a matrix product.
    return sum((a[j, :, None] * b[j] for j in range(len(a))), jnp.asarray(start, a.dtype))


def _fold(step: Callable[..., Array], start: float, *cores: Array) -> Array:
    """Update a tile with `step(tile, *one_input)` for each input, a fused group at a time."""

    def group(tile: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        # Fused with the slicing of the scan, the loop over the tile is not vectorised.
        for one_input in zip(*map(lax.optimization_barrier, inputs), strict=True):
            tile = step(tile, *one_input)
        return tile, None

    tile = jnp.full((cores[0].shape[-1], cores[1].shape[-1]), start, cores[0].dtype)
    return lax.scan(jax.checkpoint(group, prevent_cse=False), tile, cores)[0]


def _product_tile(a: Array, b: Array) -> Array:
    return _fold(lambda tile, a, b: tile * _factor(a, b), 1, a, b)


def _plain_excess_tile(a: Array, b: Array) -> Array:
    def step(tile: Array, a: Array, b: Array) -> Array:
        small = _factor(a, b)
        return tile + small + tile * small

    return _fold(step, 0, a, b)


_excess_tile = jax.custom_jvp(_plain_excess_tile)


def _divisor(a: Array, b: Array) -> Array:
    """A factor k_i, moved just off zero so that K / k_i is the product of the others."""
    factor, floor = _factor(a, b, 1), epsilon(a) ** (2 / 3)
    return jnp.where(jnp.abs(factor) < floor, factor + 2 * floor, factor)


@_excess_tile.defjvp
@precise
def _excess_tile_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # dK = K * sum_i dk_i / k_i. Transposed, a term is one division and two matrix products.
    def add_term(total: Array, a: Array, b: Array, da: Array, db: Array) -> Array:
        return total + (da.T @ b + a.T @ db) / _divisor(a, b)

    @jax.checkpoint
    def tangent(a: Array, b: Array, da: Array, db: Array) -> Array:
        # K is formed from the divisors themselves, so that a small one cancels exactly.
        whole = _fold(lambda tile, a, b: tile * _divisor(a, b), 1, a, b)
        return whole * _fold(add_term, 0, a, b, da, db)

    return _excess_tile(*primals), tangent(*primals, *tangents)


def _tile(a: Array, b: Array, excess: bool) -> Array:
    if not excess:
        return jax.checkpoint(_product_tile)(a, b)
    # For one point plain autodiff is as fast, and exact to every order at a zero factor.
    return (_plain_excess_tile if a.shape[-1] == 1 else _excess_tile)(a, b)


def _grouped(cores: Cores, excess: bool) -> Array:
    """Stack the inputs as (steps, group), filling up with inputs whose factor is one."""
    inputs, functions, samples = cores.shape
    steps = -(-inputs // min(max(1, _FUSED_FUNCTIONS // functions), 10))
    group = -(-inputs // steps)
    filler = jnp.zeros((steps * group - inputs, functions, samples), cores.dtype)
    filler = filler if excess else filler.at[:, 0].set(1)
    return jnp.concatenate([cores, filler]).reshape(steps, group, functions, samples)


def _tile_length(samples: int, target: int) -> int:
    """A whole number of vectors, near the target, that covers the samples with little over."""
    count = max(1, round(samples / target))
    return min(samples, 16 * -(-samples // (16 * count)))


def _over_tiles(
    visit: Callable[[State, Array, Array, Array], State],
    state: State,
    a: Cores,
    b: Cores | None,
    excess: bool,
) -> State:
    """Call `visit(state, tile, row, column)` on each tile; without `b`, on the upper ones.

    The last tile of each row and column is moved back to fit, so it overlaps its neighbour.
    """
    symmetric, b = b is None, a if b is None else b
    rows, columns = a.shape[-1], b.shape[-1]
    # Tall tiles are shared better between threads, but would waste work along the diagonal.
    side = for_backend(*_TILE)
    height = _tile_length(rows, side if symmetric else 8 * side**2 // min(columns, side))
    width = height if symmetric else _tile_length(columns, side * max(1, 32 // height) ** 2)
    corners = np.mgrid[:rows:height, :columns:width].reshape(2, -1).T.astype(np.int32)
    if symmetric:
        corners = corners[corners[:, 0] <= corners[:, 1]]
    a, b = _grouped(a, excess), _grouped(b, excess)

    def step(state: State, corner: Array) -> tuple[State, None]:
        left = lax.dynamic_slice_in_dim(a, corner[0], height, -1)
        right = lax.dynamic_slice_in_dim(b, corner[1], width, -1)
        return visit(state, _tile(left, right, excess), corner[0], corner[1]), None

    return lax.scan(jax.checkpoint(step, prevent_cse=False), state, jnp.asarray(corners))[0]


def upper_excess(
    cores: Cores, column: Float[Array, " samples"], diagonal: Float[Array, " samples"]
) -> Float[Array, "samples samples"]:
    """The Gram matrix less one, plus `outer(column, column) + diag(diagonal)`, in one buffer.

    It is right on and above the diagonal only.
    """

    def store(matrix: Array, tile: Array, *corner: Array) -> Array:
        left, right = (lax.dynamic_slice_in_dim(column, start, len(tile)) for start in corner)
        return lax.dynamic_update_slice(matrix, tile + left[:, None] * right, corner)

    # A fill of zeros would be shared with the Cholesky factor's, and copied to change its layout.
    matrix = _over_tiles(store, jnp.ones((len(column),) * 2, cores.dtype), cores, None, True)
    return matrix.at[jnp.diag_indices_from(matrix)].add(diagonal)


@jit("excess")
def gram(a: Cores, b: Cores | None = None, *, excess: bool = False) -> Float[Array, "rows columns"]:
    """The inner products of the rows of two m-tensors, or of one with itself.

    This is the elementwise product over inputs of `a[i].T @ b[i]`, at a cost of
    O(rows * columns * inputs * functions), halved without `b`.

    >>> cores = jnp.array([[[1.0, 1.0], [2.0, 3.0]]] * 2)
    >>> mtjax.kernels.gram(cores).tolist()
    [[25.0, 49.0], [49.0, 100.0]]
    >>> mtjax.kernels.gram(cores[:, 1:], excess=True).tolist()
    [[24.0, 48.0], [48.0, 99.0]]
    """

    def store(matrix: Array, tile: Array, row: Array, column: Array) -> Array:
        matrix = lax.dynamic_update_slice(matrix, tile, (row, column))
        return lax.dynamic_update_slice(matrix, tile.T, (column, row)) if b is None else matrix

    shape = (a.shape[-1], (a if b is None else b).shape[-1])
    matrix = jnp.zeros(shape, a.dtype)
    return _over_tiles(store, matrix, a, b, excess) if matrix.size else matrix


@jit("excess")
def gram_matvec(
    a: Cores, b: Cores | None, vectors: Float[Array, "columns ..."], *, excess: bool = False
) -> Float[Array, "rows ..."]:
    """`gram(a, b) @ vectors`, holding one tile of the matrix at a time.

    >>> cores = jnp.array([[[1.0, 1.0], [2.0, 3.0]]] * 2)
    >>> mtjax.kernels.gram_matvec(cores, None, jnp.array([1.0, -1.0])).tolist()
    [-24.0, -51.0]
    """
    flat = vectors.reshape(len(vectors), -1)

    def add(total: Array, tile: Array, row: Array, column: Array, wanted: Array | bool) -> Array:
        def fresh(start: Array, length: int, size: int) -> Array:
            """Which lines of a tile that was moved back its neighbour has not covered."""
            return (jnp.arange(length) >= start + length - size)[:, None]

        height, width = tile.shape
        part = lax.dynamic_slice_in_dim(flat, column, width)
        part = tile @ jnp.where(wanted & fresh(column, width, len(flat)), part, 0)
        part = jnp.where(fresh(row, height, len(total)), part, 0)
        part += lax.dynamic_slice_in_dim(total, row, height)
        return lax.dynamic_update_slice_in_dim(total, part, row, 0)

    def visit(total: Array, tile: Array, row: Array, column: Array) -> Array:
        total = add(total, tile, row, column, True)
        return add(total, tile.T, column, row, row != column) if b is None else total

    total = jnp.zeros((a.shape[-1], flat.shape[1]), jnp.result_type(a, flat))
    total = _over_tiles(visit, total, a, b, excess) if total.size else total
    return total.reshape(len(total), *vectors.shape[1:])


def excess_diagonal(cores: Cores) -> Float[Array, " samples"]:
    """The diagonal of `gram(cores, excess=True)`."""
    return jnp.expm1(jnp.log1p((cores**2).sum(axis=1)).sum(axis=0))
