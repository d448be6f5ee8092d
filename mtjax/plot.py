"""Plots, with matplotlib. Each draws on `ax`, or on a new figure's, and returns it."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ._inputs import as_array, as_count, by_name
from .gmlm._formats.base import AbstractFormat
from .gmlm._result import GMLMFit
from .mtensor._sobol import SobolIndices, sobol_indices

__all__ = ["convergence", "factors", "predictions", "slices", "sobol", "trajectories"]

_MOST_POINTS, _MOST_LABELS = 20_000, 10


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, lines: Sequence[Any], labels: Sequence[Any]) -> None:
    if 1 < len(lines) <= _MOST_LABELS:
        for text in ax.legend(lines, list(map(str, labels)), fontsize="small").get_texts():
            text.set_parse_math(False)


def predictions(
    model: Any, x: Any, y: ArrayLike, ax: Axes | None = None, *, offset: ArrayLike | None = None
) -> Axes:
    """A model's or a fit's predictions at `x`, with any `offset`, against the observed `y`."""
    model = getattr(model, "model", model)
    observed = as_array("y", by_name(y, getattr(model, "response_names", None), "y"))
    predicted = np.asarray(model.predict(x) if offset is None else model.predict(x, offset))
    if observed.size != predicted.size:
        raise ValueError(f"`y` has shape {observed.shape}, and the prediction {predicted.shape}.")
    ax, some = _axes(ax), np.random.default_rng(0).permutation(observed.size)[:_MOST_POINTS]
    ax.scatter(np.ravel(observed)[some], predicted.ravel()[some], s=8, alpha=0.5, linewidths=0)
    ax.axline((float(predicted.mean()),) * 2, slope=1, color="black", linewidth=0.8)  # pyright: ignore[reportArgumentType]
    ax.set(xlabel="observed", ylabel="predicted")
    return ax


def convergence(fit: GMLMFit, ax: Axes | None = None) -> Axes:
    """How far a tensor regression's objective lay above its last value, at each step."""
    if not isinstance(fit, GMLMFit):
        raise TypeError(f"A {type(fit).__name__} has no steps; pass a tensor regression's fit.")
    ax, history = _axes(ax), np.asarray(fit.history)[: int(fit.steps) + 1]
    excess = history - history[-1]
    ax.plot(np.where(excess > 0, excess, np.nan), marker="." if len(excess) < 60 else None)
    ax.set(xlabel="step", ylabel="objective less its last value", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def sobol(
    indices: Any,
    ax: Axes | None = None,
    *,
    names: Sequence[str] | None = None,
    top: int = 15,
    output: int | tuple[int, ...] = 0,
) -> Axes:
    """The `top` inputs' first-order and total indices; from `SobolIndices`, a model or a fit."""
    if not isinstance(indices, SobolIndices):
        names = getattr(indices, "model", indices).names if names is None else names
        indices = sobol_indices(indices)
    place = (slice(None), *np.ravel(output)) if indices.first.ndim > 1 else ...
    first, total, ax = indices.first[place], indices.total[place], _axes(ax)
    labels = [f"x{k}" for k in range(len(total))] if names is None else list(map(str, names))
    order = np.argsort(-total, kind="stable")[: as_count("top", top)][::-1]
    bars = [
        ax.barh(np.arange(len(order)), one[order], height)
        for one, height in ((total, 0.8), (first, 0.45))
    ]
    ax.set_yticks(np.arange(len(order)), [labels[k] for k in order], parse_math=False)
    ax.set_xlabel("share of the variance")
    _legend(ax, bars, ["total", "first order"])
    return ax


def _tensor(value: Any) -> Any:
    model = getattr(value, "model", value)
    return model.coefficients if hasattr(model, "parameters") else value


def factors(model: Any, mode: int = 0, ax: Axes | None = None) -> Axes:
    """The columns of the factor, or fibres of the core, along one mode of B."""
    tensor = _tensor(model)
    if not isinstance(tensor, AbstractFormat):
        raise TypeError(f"A {type(model).__name__} has no factors; pass a tensor regression.")
    label, ax = tensor.label(mode), _axes(ax)
    array, labels = next(node for node in tensor.nodes if label in node[1])
    columns = np.moveaxis(np.asarray(array), labels.index(label), 0)
    lines = ax.plot(columns.reshape(len(columns), -1), marker="." if len(columns) < 60 else None)
    _legend(ax, lines, [f"component {k}" for k in range(len(lines))])
    ax.set(xlabel=f"index along mode {mode}", ylabel="factor")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def trajectories(
    ts: ArrayLike,
    states: ArrayLike,
    ax: Axes | None = None,
    *,
    reference: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> Axes:
    """Each state against time, for one run or a batch; a `reference` is dashed."""
    ax, times, lines = _axes(ax), np.asarray(ts), []
    for values, dashed in ((states, False), (reference, True)):
        if values is None:
            continue
        runs = np.asarray(as_array("states", values))
        runs = runs[:, None] if runs.ndim == 1 else runs
        if runs.shape[-2] != len(times):
            raise ValueError(f"States of shape {runs.shape} do not match {len(times)} times.")
        for k, state in enumerate(runs.reshape(-1, *runs.shape[-2:]).T):
            lines.append(ax.plot(times, state, "k--" if dashed else f"C{k % 10}", linewidth=0.9)[0])
    count = len(lines) // (1 if reference is None else 2)
    labels = [f"x{k}" for k in range(count)] if names is None else list(names)
    _legend(ax, lines[: count + 1], [*labels, "reference"][: len(lines)])
    ax.set(xlabel="time", ylabel="state")
    return ax


def slices(
    volume: Any, ax: Axes | None = None, *, count: int = 4, frame: int = 0, **style: Any
) -> Axes:
    """Evenly spaced slices of a (rows, columns, slices, frames) volume, or of a fit's, in a row."""
    volume = _tensor(volume)
    values = np.asarray(volume.full() if isinstance(volume, AbstractFormat) else volume)
    if values.ndim < 2:
        raise ValueError(f"A volume has rows and columns, but this has shape {values.shape}.")
    values = np.atleast_3d(values)
    values, ax = values.reshape(*values.shape[:3], -1)[..., frame], _axes(ax)
    count = min(as_count("count", count), values.shape[2])
    chosen = ((np.arange(count) + 0.5) * values.shape[2] / count).astype(int)
    style.setdefault("cmap", "gray")
    ax.imshow(np.hstack([values[..., k] for k in chosen]), **style)
    ax.set_xticks((np.arange(count) + 0.5) * values.shape[1], [f"slice {k}" for k in chosen])
    ax.set_yticks([])
    return ax
