"""Models and fits in one file: a NumPy archive, with a JSON text of how its arrays nest."""

import dataclasses
import io
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ._modules import replace
from ._saved_kinds import KINDS, STATUSES
from ._status import Status
from .gmlm._families.base import AbstractFamily
from .gmlm._links import AbstractLink
from .mtensor._bases.base import AbstractBasis
from .mtensor._bases.custom import CustomBasis

# Raise it when a saved kind's fields change, and migrate in `_Reader`.
VERSION = 2
# For each later version, the fields that it added to some kinds, and their values in older files.
_ADDED_FIELDS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "gmlm": {"response_names": None, "needs_offset": False},
        "kernel model": {"linear_tails": None},
        "term model": {"linear_tails": None},
        "sum model": {"linear_tails": None},
        "m-tensor fit": {"spread": None},
        "stream fit": {"response_names": None},
    },
}

_NAMES = {kind: name for name, kind in KINDS.items()}
# A user's function is recognised by its values here.
_PROBES = np.array([0.37, -0.61, 1.9], np.float32)


def _fields(kind: Any) -> list[str]:
    return (
        list(kind._fields)
        if hasattr(kind, "_fields")
        else [f.name for f in dataclasses.fields(kind)]
    )


def _fingerprint(function: Any) -> np.ndarray:
    return np.array([function(jnp.asarray(probe)) for probe in _PROBES], float)


def _encoded(value: Any, arrays: dict[int, Any]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | jax.Array):
        name = arrays.setdefault(id(value), (str(len(arrays)), value))[0]
        return {"array": name, "dtype": value.dtype.name}
    if issubclass(kind, np.generic) and type(value.item()) in (bool, int, float, str):
        return value.item()
    if kind is type(Status.success):
        return {"status": next(name for name in STATUSES if value == getattr(Status, name))}
    if kind in (tuple, list, dict):
        return {
            kind.__name__: [
                _encoded(one, arrays) for one in (value.items() if kind is dict else value)
            ]
        }
    if kind not in _NAMES and not isinstance(value, eqx.Module):
        raise TypeError(
            f"A {kind.__name__} cannot be saved. mtjax saves its models and fits, whose column "
            "names and class labels must be strings or numbers."
        )
    fields = {name: getattr(value, name) for name in _fields(kind)}
    if isinstance(value, CustomBasis):
        fields["function"] = _fingerprint(value.function).tolist()
    label = {"kind": _NAMES[kind]} if kind in _NAMES else {"custom": kind.__name__}
    return label | {"fields": {name: _encoded(one, arrays) for name, one in fields.items()}}


def save(path: str | os.PathLike, model: Any) -> None:
    """Write a model or a fit, or a tuple, list or dict of them. A failure spares any old file.

    >>> import tempfile
    >>> model = mtjax.fit_mtensor([0, 1, 2], [1, 3, 5], mtjax.Legendre(1)).model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mtjax.save(f"{folder}/line.mtjax", model)
    ...     print(mtjax.load(f"{folder}/line.mtjax"))
    y = 1 + 2*x0
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError("The path comes first: `mtjax.save(path, model)`.")
    arrays: dict[int, Any] = {}
    text = json.dumps({"format": "mtjax", "version": VERSION, "content": _encoded(model, arrays)})
    entries: Any = {name: np.asarray(array) for name, array in arrays.values()}
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(
                file, allow_pickle=False, mtjax=np.frombuffer(text.encode(), np.uint8), **entries
            )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class _Unusable(ValueError):
    """The file is sound, but this program cannot use it as it stands."""


def _supplied_function(values: list, custom: list[Any]) -> Any:
    functions = (one.function if isinstance(one, CustomBasis) else one for one in custom)
    for function in functions:
        if callable(function) and not isinstance(function, type):
            own = _fingerprint(function)
            if own.shape == np.shape(values) and np.allclose(
                own, values, 1e-4, 1e-6, equal_nan=True
            ):
                return function
    raise _Unusable(
        "The model has a `CustomBasis`; pass the same function, as `custom=[function]`."
    )


def _supplied_kind(name: str, custom: list[Any]) -> type:
    for kind in (one if isinstance(one, type) else type(one) for one in custom):
        if kind.__name__ == name and issubclass(kind, eqx.Module):
            return kind
    raise _Unusable(f"The model uses your class {name!r}; pass it in `custom=[...]`.")


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """The entry is read to its end first, since only then is its checksum compared."""
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)


class _Reader(NamedTuple):
    archive: zipfile.ZipFile
    version: int
    custom: list[Any]

    def decoded(self, node: Any, is_setting: bool = False) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return self._array(node, is_setting)
        if "status" in node:
            return getattr(Status, STATUSES[STATUSES.index(node["status"])])
        for container in (tuple, list, dict):
            if container.__name__ in node:
                return container(self.decoded(one, is_setting) for one in node[container.__name__])
        return self._object(node)

    def _array(self, node: dict[str, Any], is_setting: bool) -> Any:
        array = _read_array(self.archive, node["array"])
        if array.dtype.kind == "V":
            # NumPy writes JAX's own types as bytes, and version 1 did not name them.
            array = array.view(jnp.dtype(node.get("dtype", "bfloat16")))
        if array.dtype != np.float64 or jax.dtypes.canonicalize_dtype(float) == np.float64:
            return jax.device_put(array)
        if is_setting:
            return array
        raise _Unusable(
            "The file holds float64 numbers, which JAX would round. Call "
            '`jax.config.update("jax_enable_x64", True)` at start-up.'
        )

    def _object(self, node: dict[str, Any]) -> Any:
        is_custom = "custom" in node
        kind = _supplied_kind(node["custom"], self.custom) if is_custom else KINDS[node["kind"]]
        # These keep their numbers on the host in float64, whatever the precision of a fit.
        is_setting = issubclass(kind, AbstractBasis | AbstractFamily | AbstractLink)
        fields = {name: self.decoded(one, is_setting) for name, one in node["fields"].items()}
        for version in range(self.version + 1, VERSION + 1):
            fields |= _ADDED_FIELDS[version].get(node.get("kind", ""), {})
        if set(fields) != set(_fields(kind)):
            raise _Unusable(
                f"The file's {kind.__name__} has the fields {list(fields)}, not {_fields(kind)}."
            )
        if kind is CustomBasis:
            fields["function"] = _supplied_function(fields["function"], self.custom)
        if issubclass(kind, tuple):
            return kind(**fields)
        return replace(object.__new__(kind), **fields)


def load(path: str | os.PathLike, *, custom: Any = ()) -> Any:
    """Read what `save` wrote. Nothing in the file is run, and it names no code to import.

    Args:
        path: The file.
        custom: Your own basis, family or link classes that the model uses, and the function of any
            `CustomBasis`.
    """
    supplied = list(custom) if isinstance(custom, Iterable) else [custom]
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(_read_array(archive, "mtjax").tobytes())
            if header["version"] > VERSION:
                raise _Unusable(
                    f"{path} has format version {header['version']}, which is newer than this "
                    f"mtjax's {VERSION}; upgrade mtjax."
                )
            return _Reader(archive, header["version"], supplied).decoded(header["content"])
        except _Unusable as error:
            raise ValueError(str(error)) from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is not an mtjax file, or is cut short or damaged.") from error
