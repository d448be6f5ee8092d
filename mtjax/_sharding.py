"""Data that is spread over devices along its samples.

XLA partitions most work by itself. It would gather an array that a loop cuts into tiles or chunks,
so such loops run on each device's own rows.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jaxtyping import Array, PyTree

from ._inputs import filled
from ._jit import is_eager, is_traced

P = ParamSpec("P")
T = TypeVar("T")


def mesh_of(*trees: Any) -> Any:
    """The mesh of several devices that some of the arrays lie on, or None."""
    for leaf in jax.tree.leaves(trees):
        if isinstance(leaf, jax.Array):
            mesh = jax.typeof(leaf).sharding.mesh
            if mesh.size > 1 and not mesh.manual_axes:
                return mesh
    return None


def on_shards(visit: Callable[[PyTree], tuple[Any, Any]], rows: PyTree) -> tuple[Any, Any]:
    """`visit(rows)`, which returns sums over the rows and values for each, on each device."""
    mesh, leaves = mesh_of(rows), jax.tree.leaves(rows)
    if mesh is None or leaves[0].shape[0] % mesh.size:
        return visit(rows)

    def local(rows: PyTree) -> tuple[Any, Any]:
        sums, each = visit(rows)
        return jax.tree.map(lambda one: jnp.asarray(one)[None], sums), each

    spec = Spec(mesh.axis_names)
    sums, each = jax.shard_map(local, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(
        rows
    )
    return jax.tree.map(lambda one: one.sum(axis=0), sums), each


def map_shards(function: Callable[[PyTree], Array], rows: PyTree) -> Array:
    """A function that treats each row on its own."""
    if (mesh := mesh_of(rows)) is None:
        return function(rows)
    count = jax.tree.leaves(rows)[0].shape[0]
    rows = jax.tree.map(lambda array: filled(array, mesh.size), rows)
    return on_shards(lambda rows: (None, function(rows)), rows)[1][:count]


def around_shards(function: Callable[[PyTree, PyTree | None], Array], rows: PyTree) -> Array:
    """The sum of `function(own rows, others)` as each device's rows go round; None is its own."""
    mesh = mesh_of(rows)
    if mesh is None or jax.tree.leaves(rows)[0].shape[0] % mesh.size:
        return function(rows, None)
    ring = [(device, (device + 1) % mesh.size) for device in range(mesh.size)]

    def visit(own: PyTree) -> tuple[None, Array]:
        def step(carry: tuple[Array, PyTree], _: None) -> tuple[tuple[Array, PyTree], None]:
            others = jax.lax.ppermute(carry[1], mesh.axis_names, ring)
            return (carry[0] + function(own, others), others), None

        return None, jax.lax.scan(step, (function(own, None), own), length=mesh.size - 1)[0][0]

    return on_shards(visit, rows)[1]


def row(array: Any, index: Any) -> Any:
    """`array[index]`, which as a slice would gather the array."""
    if mesh_of(array) is None:
        return array[index]
    chosen = (jnp.arange(len(array)) == index).reshape(-1, *[1] * (array.ndim - 1))
    return jnp.where(chosen, array, 0).sum(axis=0)


def follows_data(*, per_sample: bool = False) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Run a function where its data lies.

    The host's checks would forget the device that an array is committed to, and the explicit axes
    of a mesh must be treated as automatic.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> Any:
            if jax.device_count() == 1:
                return function(*args, **kwargs)
            # A list of numbers can be long, and holds no sharded array.
            leaves, structure = jax.tree.flatten((args, kwargs), lambda node: type(node) is list)
            arrays = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            spread = {place: array for place, array in arrays.items() if mesh_of(array)}
            if not spread and is_eager() and (device := _committed_device(arrays.values())):
                with jax.default_device(device):
                    return _committed(function(*args, **kwargs), device)
            if not spread or not mesh_of(spread).explicit_axes:
                return function(*args, **kwargs)

            def run(spread: dict[int, Any]) -> T:
                args, kwargs = structure.unflatten(spread.get(*pair) for pair in enumerate(leaves))
                return function(*args, **kwargs)  # pyright: ignore[reportCallIssue]

            last: Any = list(spread.values())[-1]
            if is_traced(spread) or not is_eager():
                sharding = jax.typeof(last).sharding
                result = NamedSharding(sharding.mesh, Spec(*sharding.spec[: int(per_sample)]))
                return jax.sharding.auto_axes(
                    run, axes=sharding.mesh.axis_names, out_sharding=result
                )(spread)
            given = last.sharding.mesh
            automatic = given.update(axis_types=(AxisType.Auto,) * len(given.axis_names))
            with jax.set_mesh(automatic):
                result = run(_moved(spread, automatic))
            return _moved(result, given)

        return call

    return decorate


def _committed_device(arrays: Iterable[Array]) -> Any:
    """The device of the last array that is committed to one, or None."""
    devices = [array.devices() for array in arrays if array.committed]
    return next((next(iter(own)) for own in reversed(devices) if len(own) == 1), None)


def _committed(tree: Any, device: Any) -> Any:
    def commit(leaf: Any) -> Any:
        return jax.device_put(leaf, device) if isinstance(leaf, jax.Array) else leaf

    return jax.tree.map(commit, tree)


def _moved(tree: Any, mesh: Any) -> Any:
    def move(leaf: Any) -> Any:
        return (
            jax.device_put(leaf, NamedSharding(mesh, leaf.sharding.spec)) if mesh_of(leaf) else leaf
        )

    return jax.tree.map(move, tree)
