"""Working through many samples in bounded memory and with few compilations."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ._inputs import Data, filled
from ._jit import is_concrete, is_eager, jit
from ._memory import require_memory
from ._sharding import map_shards

Model = TypeVar("Model")

_SIZES = (8, 128, 2048)
_CHUNK_ENTRIES = 2**24


def chunk_size(width: int) -> int:
    """How many samples to take at once, when each takes `width` numbers."""
    return max(1, _CHUNK_ENTRIES // max(width, 1))


def padded_samples(weights: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    """The arrays and then the weights, filled up at weight zero to one of few sizes."""
    step = 2 ** max(len(weights).bit_length() - 4, 5)
    return [*(filled(array, step, repeat=True) for array in arrays), filled(weights, step)]


def split(tree: PyTree, size: int) -> PyTree:
    """Cut the first axis into equal chunks of at most `size`, repeating the last sample."""

    def cut(array: Array) -> Array:
        count = -(-len(array) // size)
        array = filled(array, count, repeat=True)
        return array.reshape(count, len(array) // count, *array.shape[1:])

    return jax.tree.map(cut, tree)


def map_chunks(function: Callable[[Any], Array], tree: PyTree, size: int) -> Array:
    """Apply a function of a batch to chunks of it. Reverse mode keeps one chunk at a time."""
    samples = len(jax.tree.leaves(tree)[0])
    if samples <= size:
        return function(tree)
    values = jax.lax.map(jax.checkpoint(function), split(tree, size))
    return values.reshape(-1, *values.shape[2:])[:samples]


@jit("function", "size")
def _apply(function: Callable[[Any, Any], Array], model: Any, batch: PyTree, size: int) -> Array:
    def of_chunk(chunk: PyTree) -> Array:
        return function(model, chunk)

    samples = jax.tree.leaves(batch)[0].shape[0]
    if not jax.export.is_symbolic_dim(samples):
        return map_shards(lambda rows: map_chunks(of_chunk, rows, size), batch)
    size = min(size, _SIZES[1])
    rows = jnp.arange((samples + size - 1) // size * size).reshape(-1, size)
    values = jax.lax.map(
        lambda r: of_chunk(jax.tree.map(lambda a: jnp.take(a, r, 0, mode="clip"), batch)), rows
    )
    return values[jnp.divmod(jnp.arange(samples), size)]


def in_batches(
    function: Callable[[Model, Any], Array], model: Model, batch: PyTree[Data], width: int
) -> Array:
    """`function(model, batch)`, where a sample takes `width` numbers of working memory.

    Concrete input is padded to one of three sizes and trimmed on the host, so a new batch size
    compiles nothing.
    """
    sizes = [min(size, chunk_size(width)) for size in _SIZES]
    samples = jax.tree.leaves(batch)[0].shape[0]
    if not (is_eager() and is_concrete(batch)) or samples == 0:
        return _apply(function, model, batch, sizes[-1])
    batch, pieces, start = jax.tree.map(np.asarray, batch), [], 0
    while (left := samples - start) > 0:
        size = next((size for size in sizes if left <= 8 * size), sizes[-1])
        rows: Any = slice(start, start + size)
        if left < size:
            # Repeating the last sample pads with input that is known to be valid.
            rows = np.minimum(np.arange(start, start + size), samples - 1)
        pieces.append(_apply(function, model, jax.tree.map(lambda a, r=rows: a[r], batch), size))
        if start == 0:
            # The pieces, their join and its copy on the device are held at once.
            total = 3 * samples * pieces[0].nbytes // size
            require_memory(total, "The prediction", "Predict fewer samples at a time.")
        start += size
    return jax.device_put(np.concatenate(pieces)[:samples])
