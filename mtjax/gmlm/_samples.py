"""Passes over the samples, in chunks, so that no temporary is the size of a large response."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._jit import for_backend
from .._modules import replace
from .._sharding import on_shards
from ._likelihood import Observations
from ._model import GMLM

_CHUNK_ENTRIES = 2**19, 2**26


def _is_per_sample(leaf: Array, data: Observations) -> bool:
    return leaf.ndim == data.y.ndim and len(leaf) == len(data.y)


def subset(
    data: Observations, model: GMLM, take: Callable[[Array], Array], share: Array
) -> tuple[Observations, GMLM]:
    """The samples that `take` picks, their weights multiplied by `share`."""

    def part(leaf: Array) -> Array:
        return take(leaf) if _is_per_sample(leaf, data) else leaf

    some, family = jax.tree.map(part, (data, model.family))
    share = share.astype(data.y.dtype).reshape(-1, *[1] * (data.y.ndim - 1))
    weights = share if some.weights is None else share * some.weights
    return replace(some, weights=weights), replace(model, family=family)


def over_samples(
    visit: Callable[..., tuple[Any, Any]], data: Observations, model: GMLM, *rows: Array
) -> tuple[Any, Any]:
    """`visit(data, model, *rows)`, which returns sums over its samples and values for each.

    Samples of weight zero must add nothing to the sums.
    """
    leaves, structure = jax.tree.flatten((data, model.family))
    own = {k: leaf for k, leaf in enumerate(leaves) if _is_per_sample(leaf, data)}

    def local(arrays: tuple[dict[int, Array], Any]) -> tuple[Any, Any]:
        some, family = structure.unflatten([arrays[0].get(*pair) for pair in enumerate(leaves)])
        return _over_chunks(visit, some, replace(model, family=family), *arrays[1])

    return on_shards(local, (own, rows))


def _over_chunks(
    visit: Callable[..., tuple[Any, Any]], data: Observations, model: GMLM, *rows: Array
) -> tuple[Any, Any]:
    samples = len(data.y)
    count = min(samples, -(-data.y.size // for_backend(*_CHUNK_ENTRIES)))
    if count == 1:
        return visit(data, model, *rows)
    size = -(-samples // count)

    @jax.checkpoint
    def chunk(start: Array) -> tuple[Any, Any]:
        def take(array: Array) -> Array:
            return lax.dynamic_slice_in_dim(array, start, size)

        # The last chunk is moved back to fit, and what it repeats gets no weight.
        fresh = jnp.arange(size) >= start + size - samples
        return visit(*subset(data, model, take, fresh), *map(take, rows))

    def step(total: Any, start: Array) -> tuple[Any, Any]:
        sums, each = chunk(start)
        return jax.tree.map(jnp.add, total, sums), each

    def joined(each: Array) -> Array:
        return jnp.concatenate([jnp.concatenate(each[:-1]), each[-1, -samples % size :]])

    starts = jnp.arange(0, samples, size)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, starts[0])[0])
    total, each = lax.scan(step, zeros, starts)
    return total, jax.tree.map(joined, each)


def total(visit: Callable[..., Any], data: Observations, model: GMLM, *rows: Array) -> Any:
    """`over_samples`, for sums alone."""
    return over_samples(lambda *arguments: (visit(*arguments), None), data, model, *rows)[0]
