"""The corrections of a scan, checked."""

from typing import Any

import numpy as np

from .._inputs import as_array, cast, require_nonnegative
from ._projector import Projector


def nonnegative(name: str, value: Any, dtype: np.dtype) -> Any:
    require_nonnegative(name, value)
    return cast(name, value, dtype)


def correction(
    name: str, value: Any, projector: Projector, shape: tuple[int, ...], dtype: np.dtype
) -> Any:
    """None, or an array that broadcasts to such counts; it may lack their last axes."""
    if value is None:
        return None
    value = as_array(name, value)
    value = projector.select(value) if value.ndim else value
    value = value.reshape(value.shape + (1,) * (len(shape) - value.ndim))
    if value.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(value.shape, shape, strict=True)
    ):
        raise ValueError(f"`{name}` has shape {value.shape}, and the counts {shape}.")
    return nonnegative(name, value, dtype)
