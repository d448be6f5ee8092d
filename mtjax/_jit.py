"""How kernels are compiled, and how code that runs both eagerly and traced tells which."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ._fences import fenced

P = ParamSpec("P")
T = TypeVar("T")

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()

# XLA stops at 256-bit vectors unless told; 512 take a third off the Gram matrix.
_COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def is_eager() -> bool:
    """Whether the caller runs outside every JAX transformation."""
    return get_opaque_trace_state() == _TOP_LEVEL


def require_eager(what: str) -> None:
    if not is_eager():
        raise ValueError(
            f"{what} chooses from the data, so it cannot run under jit, vmap or grad. "
            "Fit it outside; its model can then be traced."
        )


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_concrete(*trees: Any) -> bool:
    """Whether the host can read all leaves, without gathering any from several devices."""
    arrays = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, jax.Array)]
    return not is_traced(arrays) and all(array.is_fully_replicated for array in arrays)


def for_backend(cpu: int, accelerator: int) -> int:
    """A size of tile or chunk: a CPU's fits its cache, and an accelerator's fills its cores."""
    return cpu if jax.default_backend() == "cpu" else accelerator


def array_library(*trees: Any) -> Any:
    """NumPy if it can serve, since it compiles nothing; else `jax.numpy`."""
    return np if is_concrete(*trees) else jnp


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Make the function's matrix products right on every backend.

    GPUs and TPUs would run float32 products on fewer bits, and CPUs need `fenced`.
    """
    guarded = fenced(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return guarded(*args, **kwargs)

    return call


def jit(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`jax.jit` at full precision, with the named arguments static."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        # JAX accepts compiler options on the outermost call only.
        compiled = functools.partial(jax.jit, precise(function), static_argnames=static)
        inner, outermost = compiled(), compiled(compiler_options=_COMPILER_OPTIONS)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            return (outermost if is_eager() else inner)(*args, **kwargs)

        return call

    return decorate


@jax.custom_batching.custom_vmap
def _in_whole_batch(good: jax.Array) -> jax.Array:
    """Whether a condition holds for every member of any `vmap` around the caller."""
    return good


_in_whole_batch.def_vmap(lambda _, __, good: (_in_whole_batch(good.all()), False))


def unless(good: jax.Array, result: T, fallback: Callable[[], T]) -> T:
    """`result` if it is good, else `fallback()`, which an eager call compiles only if needed."""
    if is_concrete(good):
        return result if good else fallback()

    def chosen() -> T:
        return jax.tree.map(functools.partial(jnp.where, good), result, fallback())

    # A condition that differs within a batch would run the fallback always, and alongside the work
    # on `result`; see `after`. Without the checkpoint, reverse mode would fill the unused branch's
    # residuals with zeros.
    return jax.lax.cond(_in_whole_batch(good), lambda: result, jax.checkpoint(chosen))


def after(earlier: jax.Array, value: jax.Array) -> jax.Array:
    """`value`, once `earlier` is computed; NaN if that is.

    On a CPU a batched LAPACK call holds one of XLA's threads while it waits for the others, so
    under `vmap` two calls at once can wait for ever.
    """
    return jnp.where(jnp.isnan(earlier).all(), jnp.nan, value)


def constant(tree: Any) -> Any:
    """`stop_gradient`, which leaves concrete arrays as they are."""
    return tree if is_concrete(tree) else jax.lax.stop_gradient(tree)
