"""From trajectories to a regression of derivatives on states."""

from collections.abc import Sequence
from typing import Any, final

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._inputs import Data, Names, as_array, by_name, column_names, finite, float_type, require
from ..._jit import array_library, is_concrete, is_eager
from ..._modules import replace
from ..._sharding import follows_data
from ..._status import AbstractFit, Status, announce
from .._bases.base import AbstractBasis
from .._bases.polynomials import Legendre
from .._checks import checked_solver, pose
from .._result import MTensorFit
from .._rows import merged
from .._solvers.base import AbstractMTensorSolver
from .._solvers.sparse import Sparse, fit_sparse
from .._sparse.search import Effort
from .derivatives import LEAST_SAMPLES, differentiate
from .model import DynamicalSystem

Trajectories = ArrayLike | Sequence[ArrayLike]


@final
class DynamicsFit(AbstractFit):
    """A fitted `model`, and the `regression` of derivatives on states that gave it."""

    model: DynamicalSystem
    status: Status
    regression: MTensorFit

    @property
    def rmse(self) -> Float[Array, "*state"]:
        return self.regression.rmse

    def _facts(self) -> tuple[str, dict[str, object]]:
        kind = "Discrete map" if self.model.discrete else "Vector field"
        size = f"{self.model.field.intercept.size} states and {self.model.controls} controls"
        return f"{kind} of {size}", self.regression._facts()[1]


@follows_data()
def fit_dynamics(
    states: Trajectories,
    derivatives: Trajectories | None = None,
    basis: AbstractBasis | Sequence[AbstractBasis] = Legendre(3),
    solver: AbstractMTensorSolver | None = None,
    *,
    ts: Trajectories | None = None,
    controls: Trajectories | None = None,
    weights: Trajectories | None = None,
    discrete: bool = False,
    smooth: bool = True,
) -> DynamicsFit:
    """Learn dx/dt = f(x, u), or a map from one state to the next.

    Args:
        states: One trajectory, (times, states); or several, as a list or along a first axis.
        derivatives: In the form of `states`. For a map they are the next states, and by default
            each state's successor in its trajectory.
        basis: One basis for all inputs, or one for each state and then each control.
        solver: Any m-tensor solver. The default is `Sparse()`, which cannot be traced; so under
            jit, vmap or grad, name another.
        ts: In place of `derivatives`: the time step, the times, or times for each trajectory.
            Derivatives are then estimated, eagerly, and those near the ends count for less.
        controls: The control inputs at each time, in the form of `states`.
        weights: Of each time's squared error.
        discrete: Learn a map.
        smooth: Whether estimation may smooth states in which it finds noise.

    >>> ts = np.linspace(0, 10, 200)
    >>> fit = mtjax.fit_dynamics(np.exp(-ts / 2), ts=ts)
    >>> round(float(fit.model(0.4)), 6)
    -0.2
    """
    if discrete and ts is not None:
        raise ValueError("A discrete map takes one step from each state, and no `ts`.")
    if not discrete and (derivatives is None) == (ts is None):
        raise ValueError("Give either `derivatives` or `ts`; or `discrete=True`, for a map.")
    if solver is None and not is_eager():
        raise ValueError(
            "`fit_dynamics` searches for its terms, which cannot run under jit, vmap or grad. "
            "Fit it outside, or name a solver, such as `solver=mtjax.LeastSquares()`."
        )
    if states is None:
        raise TypeError("`states` is None; pass an array of numbers.")
    several = _are_several(states)
    runs, names = _runs("states", states, several, None)
    shape = runs[0].shape[1:]
    if len(shape) > 1 or any(run.shape[1:] != shape for run in runs):
        raise ValueError(f"Each trajectory must be (times, states), not {[r.shape for r in runs]}.")
    targets = _runs("derivatives", derivatives, several, runs, names)[0]
    inputs, control_names = _runs("controls", controls, several, runs, spare=int(discrete))
    shares = _runs("weights", weights, several, runs, spare=int(discrete))[0]
    shares = shares or [np.ones(len(run)) for run in runs]
    if any(one.size != run.size for one, run in zip(targets, runs, strict=False)):
        raise ValueError(f"`derivatives` must have the shape of `states`, {runs[0].shape}.")
    errors = 0.0
    if ts is not None:
        runs, targets, shares, errors = _estimated(runs, _times(ts, runs), shares, smooth)
    elif not targets:
        runs, targets = [run[:-1] for run in runs], [run[1:] for run in runs]

    def joined(parts: list[Data]) -> Data:
        columns = max(parts[0][:1].size, 1)
        cut = [part[: len(run)].reshape(-1, columns) for part, run in zip(parts, runs, strict=True)]
        return array_library(cut).concatenate(cut)

    x = joined(runs)
    if inputs:
        count, x = x.shape[1], array_library(x, inputs).hstack([x, joined(inputs)])
        if names or control_names:
            names = (
                *(names or (f"x{i}" for i in range(count))),
                *(control_names or (f"u{i}" for i in range(x.shape[1] - count))),
            )
    solver = checked_solver(Sparse() if solver is None else solver)
    problem = pose(x, joined(targets).reshape(-1, *shape), joined(shares)[:, 0], basis, solver)
    problem = replace(problem, names=names)
    if solver.chooses:
        problem, _ = merged(problem)
    if isinstance(solver, Sparse):
        fit = fit_sparse(problem, Effort(), errors, own_units=True)
    else:
        fit = solver.solve(problem)
    announce(fit.status, depth=2)
    return DynamicsFit(
        model=DynamicalSystem(fit.model, bool(discrete)), status=fit.status, regression=fit
    )


def _are_several(states: Any) -> bool:
    """A list of rows is one trajectory; of tables, or of vectors of unequal length, several."""
    if not isinstance(states, list | tuple) or not states:
        return np.ndim(states) == 3
    return np.ndim(states[0]) == 2 or len({np.shape(one) for one in states}) > 1


def _runs(
    name: str,
    value: Any,
    several: bool,
    like: list[Data] | None,
    names: Names = None,
    spare: int = 0,
) -> tuple[list[Data], Names]:
    """An array for each trajectory, and its columns' names. The last `spare` may be absent."""
    if value is None:
        return [], None
    parts, runs = [*(value if several else [value])], []
    if like is not None and len(parts) != len(like):
        raise ValueError(f"`{name}` must hold {len(like)} trajectories, as `states` does.")
    own = column_names(parts[0])
    order = names if names and set(names) == set(own or ()) else own
    for index, part in enumerate(parts):
        label = f"{name}[{index}]" if several else name
        run = as_array(label, by_name(part, order))
        if run.ndim == 0 or run.size == 0:
            raise ValueError(f"`{label}` has shape {run.shape}; it needs times on its first axis.")
        if like is not None and not 0 <= len(like[index]) - len(run) <= spare:
            raise ValueError(
                f"`{label}` has {len(run)} times, and its states {len(like[index])}; "
                "times go along the first axis."
            )
        require(label, run, finite(run), "fill it in, or split the trajectory there")
        runs.append(run)
    return runs, own


def _times(ts: Any, runs: list[Data]) -> list[np.ndarray]:
    if not is_concrete(ts, runs):
        raise ValueError(
            "Derivatives are estimated eagerly; under jit or grad, pass `derivatives`."
        )
    own = np.ndim(ts[0]) > 0 if isinstance(ts, list | tuple) and ts else np.ndim(ts) == 2
    if own and len(ts) != len(runs):
        raise ValueError(f"`ts` holds the times of {len(ts)} trajectories, not {len(runs)}.")
    times = []
    for given, run in zip(ts if own else [ts] * len(runs), runs, strict=True):
        one = np.asarray(as_array("ts", given), float)
        one = one * np.arange(len(run)) if one.ndim == 0 else one
        if one.shape != (len(run),):
            raise ValueError(
                f"`ts` has shape {one.shape}, for states of shape {run.shape}; give one time for "
                "each state, along the first axis."
            )
        if len(run) < LEAST_SAMPLES:
            raise ValueError(f"Derivatives need {LEAST_SAMPLES} states or more in each trajectory.")
        rising = np.isfinite(one) & np.r_[True, np.diff(one) > 0]
        require("ts", one, rising, "times must rise; pass several trajectories as a list")
        times.append(one)
    return times


def _estimated(
    runs: list[Data], times: list[np.ndarray], shares: list[Data], smooth: bool
) -> tuple[list[Data], list[Data], list[Data], np.ndarray]:
    """The states, derivatives and weights of each trajectory, and each derivative's RMS error."""
    dtype, pairs = float_type(*runs), zip(runs, times, strict=True)
    found = [
        differentiate(ts, np.asarray(run, float).reshape(len(run), -1), smooth) for run, ts in pairs
    ]
    shares = [share.ravel() * one.weights for share, one in zip(shares, found, strict=True)]
    doubts, weights = np.vstack([one.doubts for one in found]), array_library(shares).hstack(shares)
    errors = (weights @ doubts**2 / (weights.sum() + np.finfo(dtype).tiny)) ** 0.5
    states: list[Data] = [one.states.astype(dtype) for one in found]
    return states, [one.derivatives.astype(dtype) for one in found], shares, errors
