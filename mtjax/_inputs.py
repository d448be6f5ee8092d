"""From what users pass to checked arrays. Concrete data is checked on the host, uncompiled."""

import numbers
import re
import statistics
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._jit import array_library, is_concrete, is_eager, is_traced

Data = np.ndarray | jax.Array
Names = tuple[Hashable, ...] | None


def as_array(name: str, value: Any) -> Data:
    """A real NumPy array, or a traced one. Masked entries become NaN."""
    # Asking SciPy would import its sparse arrays, which takes longer than importing mtjax.
    if hasattr(value, "toarray"):
        raise TypeError(f"`{name}` is a sparse matrix; pass `{name}.toarray()`.")
    if value is None:
        raise TypeError(f"`{name}` is None; pass an array of numbers.")
    if isinstance(value, np.ma.MaskedArray):
        value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
    try:
        array = (
            value if isinstance(value, jax.Array) and not is_concrete(value) else np.asarray(value)
        )
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` is ragged; give every sample the same shape.") from error
    if array.dtype == object:
        return _from_objects(name, np.asarray(array))
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(f"`{name}` has dtype {array.dtype}; convert it to real numbers.")
    return array


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    kinds = numbers.Number | np.bool_
    if bad := {kind for kind in set(map(type, array.flat)) if not issubclass(kind, kinds)}:
        index = next(index for index, entry in np.ndenumerate(array) if type(entry) in bad)
        raise ValueError(
            f"{_place(name, index)} is {array[index]!r}, which is not a number; "
            "convert it, fill it in or drop that sample."
        )
    return array.astype(float)


def as_parameter(name: str, value: Any) -> Data:
    """A numeric setting as a float array, so that a new value does not compile anew."""
    array = as_array(name, value)
    if is_concrete(array) or not jnp.issubdtype(array.dtype, jnp.floating):
        array = array.astype(float)
    require(name, array, finite(array), "pass a finite number")
    return array


def as_nonnegative(name: str, value: Any) -> Data:
    """A setting that is one number, zero or more."""
    array = as_parameter(name, value)
    if array.ndim:
        raise ValueError(f"`{name}` must be one number, but has shape {array.shape}.")
    require(name, array, array >= 0, "it cannot be negative")
    return array


def as_count(name: str, value: Any, least: int = 1) -> int:
    """A setting that is a size."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` must be a Python integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, not {value}.")
    return int(value)


def normal_reach(level: float) -> float:
    """How many standard deviations to either side hold this share of a normal distribution."""
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, not {level}.")
    return statistics.NormalDist().inv_cdf((1 + level) / 2)


def as_shape(name: str, shape: Any) -> tuple[int, ...]:
    return tuple(as_count(name, size) for size in np.atleast_1d(np.asarray(shape, object)))


def float_type(*arrays: Data) -> np.dtype:
    """The widest float type among the arrays, at least float32 and at most what JAX allows."""
    floats = [array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    narrow = floats and max(dtype.itemsize for dtype in floats) <= 4
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64))


def cast(name: str, array: Data, dtype: np.dtype) -> Any:
    """The array in the given float type, which must be able to hold it, ready for a kernel."""
    if not isinstance(array, np.ndarray):
        return array.astype(dtype)
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype, order="C", copy=False)
    except FloatingPointError:
        raise ValueError(f"`{name}` is too large for float32. {USE_FLOAT64}") from None


def finite(array: Data) -> Data:
    return array_library(array).isfinite(array)


def filled(array: Any, step: int, *, axis: int = 0, repeat: bool = False) -> Any:
    """Made a multiple of `step` long, with zeros or by a `repeat` of its last row."""
    xp, shape = np if isinstance(array, np.ndarray) else jnp, list(array.shape)
    shape[axis] = -shape[axis] % step
    if shape[axis] == 0:
        return array
    filler = array[-1:] if repeat else xp.zeros((), array.dtype)
    return xp.concatenate([array, xp.broadcast_to(filler, shape)], axis)


def _place(name: str, index: tuple[int, ...]) -> str:
    return f"`{name}[{', '.join(map(str, index))}]`" if index else f"`{name}`"


def require(name: str, array: Data, good: Any, remedy: str) -> None:
    """Name the first entry that is not good. Traced input is left to the fit's status."""
    xp = array_library(array, good)
    if not is_traced(array, good) and (xp is np or is_eager()) and not xp.all(good):
        first = int(xp.argmin(xp.broadcast_to(good, array.shape)))
        index = tuple(map(int, np.unravel_index(first, array.shape)))
        raise ValueError(f"{_place(name, index)} is {array[index]}; {remedy}.")


def require_same_samples(x: Data, y: Data) -> int:
    """The number of samples, which both arrays must have on their first axis."""
    for name, array in (("x", x), ("y", y)):
        if array.ndim == 0 or array.size == 0:
            raise ValueError(
                f"`{name}` has shape {array.shape}; it needs at least one sample on its first "
                "axis, and no empty axis."
            )
    if len(x) != len(y):
        last = len(y) == x.shape[-1] or y.shape[-1] in (len(x), x.shape[-1])
        raise ValueError(
            f"`x` has {len(x)} samples (shape {x.shape}) but `y` has {len(y)} (shape {y.shape}); "
            + ("move the samples to the first axis." if last else "give one `y` for each `x`.")
        )
    return len(x)


def per_entry(name: str, value: Any, shape: tuple[int, ...]) -> Data:
    """An array with as many axes as `y`, to which it broadcasts. A vector is per sample."""
    array = as_array(name, value)
    if array.shape == shape[:1]:
        return array.reshape(-1, *[1] * (len(shape) - 1))
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if array.ndim > len(shape) or any(n not in (1, m) for n, m in zip(padded, shape, strict=True)):
        raise ValueError(
            f"`{name}` has shape {array.shape}; give one value for each sample, or a shape that "
            f"broadcasts to that of `y`, {shape}."
        )
    return array.reshape(padded)


def by_keyword(name: str, value: Any, table: dict[str, Any], kind: type) -> Any:
    """An object of the given kind, which may be passed by its name in the table."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, str):
        raise TypeError(
            f"`{name}` must be a name or an instance of {kind.__name__}, not {value!r}."
        )
    key = re.sub(r"[\s-]", "_", value.lower())
    if key not in table:
        raise ValueError(f"`{name}` is {value!r}, which is not one of {', '.join(table)}.")
    return table[key]()


def require_nonnegative(name: str, array: Data) -> None:
    require(name, array, finite(array) & (array >= 0), "it must be finite, and cannot be negative")


def require_weights(weights: Data) -> None:
    require_nonnegative("weights", weights)
    if is_concrete(weights) and not np.any(weights):
        raise ValueError("`weights` are all zero; give at least one sample a positive weight.")


USE_FLOAT64 = (
    'Turn on float64 with `jax.config.update("jax_enable_x64", True)` at start-up and pass '
    "float64 arrays, or shift and rescale the values."
)


def extremes(array: Any) -> tuple[Any, Any]:
    """The least and the greatest of each entry over the samples, ignoring NaN."""
    if not is_concrete(array):
        return jnp.nanmin(array, 0), jnp.nanmax(array, 0)
    array = np.asarray(array)
    # NumPy is slow along short rows, so many are laid side by side first.
    fold = max(1, min(len(array), 2048 // array[0].size))
    whole = array[: len(array) - len(array) % fold].reshape(-1, fold, *array.shape[1:])
    low, high = (
        f.reduce(np.concatenate([f.reduce(whole), array[-fold:]])) for f in (np.fmin, np.fmax)
    )
    return low, high


def apart(low: Any, high: Any) -> Any:
    """Whether two values differ by more than rounding."""
    size = array_library(low, high).maximum(abs(low), abs(high))
    return high - low > 8 * np.finfo(size.dtype).eps * size


def require_resolution(
    name: str, array: Data, dtype: np.dtype, error: float, offset: Data | None = None
) -> None:
    """Refuse a column that float32 rounds by more than `error` times its spread about `offset`."""
    if dtype != np.float32 or not (is_concrete(array) or is_eager()):
        return
    low, high = (np.asarray(end, float).ravel() for end in extremes(array))
    size = np.maximum(abs(low), abs(high))
    if offset is not None:
        low, high = (np.asarray(end, float).ravel() for end in extremes(array - offset))
    spread = high - low
    varies = spread > 8 * np.finfo(float).eps * size
    lost = varies & (error * spread < np.finfo(dtype).eps / 2 * size)
    if lost.any():
        column = int(np.argmax(lost))
        raise ValueError(
            f"Column {column} of `{name}` varies by only {spread[column]:.3g} around "
            f"{size[column]:.6g}, which float32 cannot resolve. {USE_FLOAT64}"
        )


def column_names(x: Any) -> Names:
    """The labels of a data frame's columns."""
    return tuple(x.columns) if hasattr(x, "columns") else None


def response_columns(y: Any) -> Names:
    """`column_names`, unless they are such as dates, which would keep a model from being saved."""
    names = column_names(y)
    return names if all(isinstance(name, str | numbers.Real) for name in names or ()) else None


def by_name(x: Any, names: Names, argument: str = "x", *, sample: bool = False) -> Any:
    """Order a data frame's columns, or one sample's entries, as they were in the fit."""
    labels = getattr(x, "index" if sample else "columns", None)
    if names is None or labels is None or callable(labels) or tuple(labels) == names:
        return x
    if missing := [name for name in names if name not in labels]:
        raise ValueError(f"`{argument}` lacks the columns {missing}, which the fit has.")
    if len(set(names)) < len(names):
        raise ValueError(f"`{argument}` has repeated column names; keep the order of the fit.")
    return x[list(names)]


def like_responses(value: Any, names: Names) -> Any:
    """Weights, a mask or an offset; if it is a frame with the columns of y, in their order."""
    return by_name(value, names) if set(column_names(value) or ()) == set(names or ()) else value


def in_dtype(tree: Any, dtype: np.dtype) -> Any:
    """With every array of floats converted."""

    def convert(leaf: Any) -> Any:
        floats = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        if isinstance(leaf, jax.Array):
            return leaf.astype(dtype) if floats and leaf.dtype != dtype else leaf
        return np.asarray(leaf, dtype) if floats else leaf

    return jax.tree.map(convert, tree)
