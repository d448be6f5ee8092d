"""Changing a field of a frozen module."""

import copy
from typing import Any, TypeVar

import equinox as eqx

Module = TypeVar("Module", bound=eqx.Module)


def replace(module: Module, **fields: Any) -> Module:
    """A copy with other values for some fields, static ones too, without calling `__init__`."""
    module = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(module, name, value)
    return module
