"""What mtjax adds to equinox's modules."""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

import equinox as eqx
import jax
import numpy as np
import wadler_lindig

Module = TypeVar("Module", bound=eqx.Module)

# The methods that users hand to JAX's transformations or to diffrax.
_PASSED_AROUND = frozenset(
    {"adjoint", "coefficient", "deviance", "full", "linear_predictor", "log_likelihood", "predict"}
    | {"predict_interval", "predict_std", "sample", "update", "vector_field"}
)


def replace(module: Module, **fields: Any) -> Module:
    """A copy with other values for some fields, static ones too, without calling `__init__`."""
    changed = object.__new__(type(module))
    vars(changed).update(vars(module), **fields)
    return changed


def brief(value: Any) -> str:
    """A number as itself, an array as its type and shape, and a long tuple in part."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.ndim or isinstance(value, jax.core.Tracer):  # pyright: ignore[reportAttributeAccessIssue]
            return f"{value.dtype}{list(value.shape)}"
        return f"{value.item():.6g}"
    if type(value) is tuple:
        parts = [*map(brief, value[:6]), *["..."] * (len(value) > 6)]
        return f"({', '.join(parts)}{',' * (len(value) == 1)})"
    return repr(value)


class AbstractModule(eqx.Module):
    """A module that prints on one line, also inside a larger one, and whose calls are quick."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            # Equinox makes each bound method a pytree, which takes longer than a small kernel.
            return (eqx.Module if name in _PASSED_AROUND else object).__getattribute__(self, name)

    def __hash__(self) -> int:
        # Arrays count by identity, so that plain `jax.jit` takes a model or its method.
        leaves, structure = jax.tree.flatten(self)
        return hash((structure, *(id(leaf) if eqx.is_array(leaf) else leaf for leaf in leaves)))

    def _shown(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}  # pyright: ignore[reportArgumentType]

    def __repr__(self) -> str:
        shown = (f"{name}={brief(one)}" for name, one in self._shown().items() if one is not None)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __pdoc__(self, **_: Any) -> wadler_lindig.AbstractDoc:
        return wadler_lindig.TextDoc(repr(self))
