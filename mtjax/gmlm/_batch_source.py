"""Reading data a batch at a time, pass after pass."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs import (
    Names,
    as_array,
    by_name,
    column_names,
    like_responses,
    per_entry,
    response_columns,
)
from .._modules import replace
from ._result import GMLMFit

Batch = dict[str, Any]

_KEYS = "x", "y", "weights", "offset", "mask"
# The numbers in the sample that starts race on, and in a batch that is cut from arrays.
_SAMPLE_ENTRIES, _BATCH_ENTRIES = 2**23, 2**22


def _as_batch(item: Any) -> Batch:
    batch: Any = dict(item) if isinstance(item, Mapping) else dict(zip(_KEYS, item, strict=False))
    if not {"x", "y"} <= batch.keys() <= set(_KEYS):
        raise ValueError(f"A batch is `(x, y)`, or a dict with some of the keys {_KEYS}.")
    return batch


def _as_arrays(batch: Batch, names: Names, response_names: Names) -> Batch:
    """Plain arrays, each with the samples on its first axis."""
    y = np.asarray(by_name(batch["y"], response_names, "y"))
    arrays = {
        "x": as_array("x", by_name(batch["x"], names)),
        "y": y.astype(str) if y.dtype == object else y,
    }
    for name in batch.keys() - arrays.keys():
        value = per_entry(name, like_responses(batch[name], response_names), y.shape)
        arrays[name] = np.broadcast_to(value, (len(y), *value.shape[1:]))
    if np.ma.isMaskedArray(batch["y"]):
        arrays["mask"] = arrays.get("mask", True) & ~np.ma.getmaskarray(batch["y"])
    if len(arrays["x"]) != len(y):
        raise ValueError(f"A batch has {len(arrays['x'])} samples of `x`, but {len(y)} of `y`.")
    return arrays


class Source:
    """Batches that can be gone through again. An iterator's are kept in `folder` for that."""

    def __init__(self, data: Any, folder: Path):
        self.data = data
        self.folder = folder
        self.names = self.response_names = None
        self.kept = self.samples = 0

    def named(self, fit: GMLMFit) -> GMLMFit:
        """The fit, with the columns of any data frames among the batches."""
        model = replace(fit.model, names=self.names, response_names=self.response_names)
        return replace(fit, model=model)

    def _given(self) -> Iterable[Any]:
        data: Any = self.data() if callable(self.data) else self.data
        if not (
            isinstance(data, Mapping) or (isinstance(data, tuple) and hasattr(data[0], "shape"))
        ):
            return data
        whole = _as_batch(data)
        if len({len(array) for array in whole.values()}) > 1:
            raise ValueError("All arrays must have the samples along their first axis.")
        size = max(1, _BATCH_ENTRIES // sum(math.prod(a.shape[1:]) for a in whole.values()))
        cuts = range(0, len(whole["y"]), size)
        return ({name: array[k : k + size] for name, array in whole.items()} for k in cuts)

    def __iter__(self) -> Iterator[Batch]:
        samples = 0
        for batch in self._batches():
            samples += len(batch["y"])
            yield batch
        if self.samples not in (0, samples):
            raise ValueError(
                f"One pass over the batches gave {self.samples} samples, and a later one "
                f"{samples}; pass the iterator itself, or a function that makes a new one."
            )
        self.samples = samples

    def _batches(self) -> Iterator[Batch]:
        for index in range(self.kept):
            with np.load(self.folder / f"{index}.npz") as batch:
                yield dict(batch)
        for item in map(_as_batch, self._given()):
            self.names = self.names or column_names(item["x"])
            self.response_names = self.response_names or response_columns(item["y"])
            batch = _as_arrays(item, self.names, self.response_names)
            if len(batch["y"]) == 0:
                continue
            if isinstance(self.data, Iterator):
                np.savez(self.folder / f"{self.kept}.npz", allow_pickle=False, **batch)
                self.kept += 1
            yield batch


def draw_sample(source: Source) -> Batch:
    """Samples drawn evenly from all batches."""
    rng, keys, sample = np.random.default_rng(0), np.zeros(0), {}
    for batch in source:
        if sample and sample.keys() != batch.keys():
            raise ValueError(f"One batch holds {list(sample)}, and another {list(batch)}.")
        size = max(256, _SAMPLE_ENTRIES // sum(array[0].size for array in batch.values()))
        keys = np.append(keys, rng.random(len(batch["y"])))
        kept = np.flatnonzero(keys <= np.partition(keys, min(size, len(keys)) - 1)[:size].max())
        sample = {
            k: np.concatenate([sample[k] if sample else a[:0], a])[kept] for k, a in batch.items()
        }
        keys = keys[kept]
    if not sample:
        raise ValueError("There are no batches.")
    return sample
