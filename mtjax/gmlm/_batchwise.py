"""A fit to more data than memory holds, a batch at a time.

Starts race on a random sample that does fit. L-BFGS then goes on with the exact gradient, summed
over the batches, so the result depends neither on their order nor on a learning rate.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array
from tqdm.auto import tqdm

from .._batches import padded_samples
from .._inputs import as_array, as_count, as_nonnegative, by_name, column_names, per_entry
from .._jit import jit
from .._modules import replace
from .._status import Status, announce
from ._checks import pose
from ._conditioning import centred, uncentred
from ._covariates.base import AbstractCovariates
from ._model import GMLM
from ._problem import AbstractProblem, Flat
from ._report import with_likelihood
from ._result import GMLMFit
from ._solve import Settings, solve

Batch = dict[str, Any]

_KEYS = "x", "y", "weights", "offset", "mask"
# The numbers in the sample that starts race on, and in a batch that is cut from arrays.
_SAMPLE_ENTRIES, _BATCH_ENTRIES = 2**23, 2**22


def _as_batch(item: Any) -> Batch:
    batch: Any = dict(item) if isinstance(item, Mapping) else dict(zip(_KEYS, item, strict=False))
    if not {"x", "y"} <= batch.keys() <= set(_KEYS):
        raise ValueError(f"A batch is `(x, y)`, or a dict with some of the keys {_KEYS}.")
    return batch


def _as_arrays(batch: Batch, names: Any) -> Batch:
    """Plain arrays, each with the samples on its first axis."""
    y = np.asarray(batch["y"])
    arrays = {
        "x": as_array("x", by_name(batch["x"], names)),
        "y": y.astype(str) if y.dtype == object else y,
    }
    for name in batch.keys() - arrays.keys():
        value = per_entry(name, batch[name], y.shape)
        arrays[name] = np.broadcast_to(value, (len(y), *value.shape[1:]))
    if np.ma.isMaskedArray(batch["y"]):
        arrays["mask"] = arrays.get("mask", True) & ~np.ma.getmaskarray(batch["y"])
    if len(arrays["x"]) != len(y):
        raise ValueError(f"A batch has {len(arrays['x'])} samples of `x`, but {len(y)} of `y`.")
    return arrays


class _Source:
    """Batches that can be gone through again. An iterator's are kept in `folder` for that."""

    def __init__(self, data: Any, folder: Path):
        self.data, self.folder, self.names, self.kept = data, folder, None, 0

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
        for index in range(self.kept):
            with np.load(self.folder / f"{index}.npz") as batch:
                yield dict(batch)
        for item in map(_as_batch, self._given()):
            self.names = self.names or column_names(item["x"])
            if len((batch := _as_arrays(item, self.names))["y"]) == 0:
                continue
            if isinstance(self.data, Iterator):
                np.savez(self.folder / f"{self.kept}.npz", allow_pickle=False, **batch)
                self.kept += 1
            yield batch


def _sample(source: _Source) -> tuple[Batch, int]:
    """An even random sample, and the number of all samples."""
    rng, keys, sample, samples = np.random.default_rng(0), np.zeros(0), {}, 0
    for batch in source:
        if sample and sample.keys() != batch.keys():
            raise ValueError(f"One batch holds {list(sample)}, and another {list(batch)}.")
        size = max(256, _SAMPLE_ENTRIES // sum(array[0].size for array in batch.values()))
        keys, samples = np.append(keys, rng.random(len(batch["y"]))), samples + len(batch["y"])
        kept = np.flatnonzero(keys <= np.partition(keys, min(size, len(keys)) - 1)[:size].max())
        sample = {
            k: np.concatenate([sample[k] if sample else a[:0], a])[kept] for k, a in batch.items()
        }
        keys = keys[kept]
    if not samples:
        raise ValueError("There are no batches.")
    return sample, samples


def _model(problem: AbstractProblem, flat: Flat, centre: AbstractCovariates | None) -> GMLM:
    return uncentred(problem.model(flat), centre)


@jit()
def _misfit(problem: AbstractProblem, flat: Flat, centre: Any) -> tuple[Array, Flat]:
    return jax.value_and_grad(lambda flat: problem.misfit(_model(problem, flat, centre)))(flat)


@jit()
def _penalty(problem: AbstractProblem, flat: Flat) -> tuple[Array, Flat]:
    return jax.value_and_grad(lambda flat: problem.penalised(problem.model(flat), 0 * flat[0]))(
        flat
    )


@jit()
def _begin(problem: AbstractProblem, model: GMLM, centre: Any) -> tuple[Flat, Flat]:
    flat = problem.flatten(uncentred(model, centre, -1))
    return flat, problem.curvatures(flat)


@jit()
def _totals(problem: AbstractProblem, model: GMLM) -> Array:
    count = problem.data.count(model.family)
    return jnp.stack([*problem.errors(model), count, problem.saturated(model)])


def fit_gmlm_batches(
    data: Any,
    rank: Any,
    *,
    family: Any = "gaussian",
    link: Any = None,
    format: str = "cp",
    intercept: bool = True,
    nonnegative: bool = False,
    ridge: Any = None,
    smoothness: Any = None,
    max_steps: int = 200,
    tol: float = 1e-8,
) -> GMLMFit:
    """`fit_gmlm` on data beyond memory. It is eager, and a step is about one pass over the data.

    Args:
        data: `(x, y)` as memory-mapped arrays; or batches, from an iterable, an iterator or a
            function that returns one. A dict in place of `(x, y)` can add "weights", "offset"
            and "mask". An iterator's batches are kept in a temporary folder until the fit ends.
        rank: Of B. The other arguments are those of `fit_gmlm`, too.
        nonnegative: Fit `fit_ptotr`'s model, whatever `family` and `link` say.

    >>> rng = np.random.default_rng(0)
    >>> batches = ((x, x @ [1, 2] + rng.normal(size=500)) for x in rng.normal(size=(20, 500, 2)))
    >>> mtjax.fit_gmlm_batches(batches, rank=1).model.coefficients.full().round(1).tolist()
    [1.0, 2.0]
    """
    max_steps, tol = as_count("max_steps", max_steps), float(as_nonnegative("tol", tol))
    family, link = ("poisson", "identity") if nonnegative else (family, link)
    options = {"format": format, "intercept": intercept, "ridge": ridge, "smoothness": smoothness}

    def posed(batch: Batch, family: Any) -> AbstractProblem:
        batch = dict(batch)
        return pose(
            batch.pop("x"), batch.pop("y"), rank, family, link, nonnegative, options | batch
        )

    with tempfile.TemporaryDirectory() as folder:
        source = _Source(data, Path(folder))
        sample, samples = _sample(source)
        problem, share = posed(sample, family), len(sample["y"]) / samples
        scaled = replace(problem, penalty=jax.tree.map(lambda s: s * share, problem.penalty))
        first = solve(scaled, Settings())
        if share == 1:
            announce(first.status)
            return replace(first, model=replace(first.model, names=source.names))

        def problems() -> Iterator[AbstractProblem]:
            for batch in source:
                ones = np.ones((len(batch["y"]), *[1] * (batch["y"].ndim - 1)), first.model.dtype)
                rest = {name: array for name, array in batch.items() if name != "weights"}
                *arrays, weights = padded_samples(batch.get("weights", ones), *rest.values())
                if np.any(weights * batch.get("mask", ones).any()):
                    yield posed(
                        dict(zip(rest, arrays, strict=True), weights=weights), first.model.family
                    )

        fit = _descend(problem, scaled, problems, first, share, max_steps, tol)
    announce(fit.status)
    return replace(fit, model=replace(fit.model, names=source.names))


def _descend(
    problem: AbstractProblem,
    scaled: AbstractProblem,
    problems: Callable[[], Iterator[AbstractProblem]],
    first: GMLMFit,
    share: float,
    max_steps: int,
    tol: float,
) -> GMLMFit:
    model, dtype = first.model, first.model.dtype
    scaled, centre = (scaled, None) if model.bias is None or model.nonnegative else centred(scaled)
    start, curvatures = (np.asarray(array, float) for array in _begin(scaled, model, centre))
    # In these units the objective is about 1, and so is its curvature.
    size = abs(float(first.objective)) / share or 1.0
    units, history = (
        np.sqrt(size * share / 2 / np.where(curvatures > 0, curvatures, curvatures.mean())),
        [],
    )

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        flat = (start + units * point).astype(dtype)
        value, slope = (np.asarray(part, float) for part in _penalty(problem, flat))  # pyright: ignore[reportArgumentType]
        for part in problems():
            more = jax.device_get(_misfit(part, flat, centre))  # pyright: ignore[reportArgumentType]
            value, slope = value + more[0], slope + more[1]
        bar.update()
        history.append(min(float(value), *history[-1:], np.inf))
        return (
            (float(value) / size, slope * units / size) if np.isfinite(value) else (1e9, 0 * point)
        )

    with tqdm(desc="fitting", unit=" passes", delay=2, leave=False) as bar:
        stop = {
            "maxfun": max_steps,
            "ftol": max(tol, 4 * np.finfo(dtype).eps),
            "gtol": 0,
            "maxcor": 30,
        }
        result = scipy.optimize.minimize(
            objective, 0 * start, jac=True, method="L-BFGS-B", options=stop
        )
    model = _model(problem, jnp.asarray(start + units * result.x, dtype), centre)
    model = replace(model, family=model.family.for_prediction())

    def totals(model: GMLM) -> np.ndarray:
        return np.sum([np.asarray(_totals(part, model), float) for part in problems()], 0).astype(
            dtype
        )

    deviance, pearson, count, _ = totals(model)
    fit = with_likelihood(
        replace(first, model=model), problem, deviance, pearson, count, lambda m: totals(m)[3]
    )
    status = (Status.success, Status.out_of_steps, Status.stalled)[result.status]
    if first.status == Status.separation and deviance < 1e-6 * count:
        status = Status.separation
    values = jnp.asarray(np.array(history) + float(fit.objective) - history[-1], dtype)
    return replace(fit, status=status, history=values, steps=jnp.asarray(len(history) - 1))
