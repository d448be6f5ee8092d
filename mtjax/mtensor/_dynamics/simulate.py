"""Running a learned system forward."""

import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..._inputs import (
    as_array,
    as_count,
    as_nonnegative,
    by_name,
    cast,
    column_names,
    finite,
    require,
)
from ..._jit import is_concrete, precise
from ..._memory import require_memory
from ..._sharding import follows_data
from .model import DynamicalSystem


class SimulationWarning(RuntimeWarning):
    """An eager simulation ended before its last time."""


@follows_data()
def simulate(
    model: DynamicalSystem,
    x0: ArrayLike,
    ts: ArrayLike,
    solver: Any = None,
    *,
    controls: ArrayLike | Callable[[Array], ArrayLike] | None = None,
    adaptive: bool = True,
    tol: ArrayLike | None = None,
    max_steps: int = 200_000,
) -> Float[Array, "... times states"]:
    """The states at `ts`, from `x0` at `ts[0]`. It runs under jit, vmap and grad.

    From where the system blows up, or `max_steps` run out, states are NaN, and an eager call gives
    a `SimulationWarning` with that time.

    Args:
        model: A learned system. A discrete one takes a step for each entry of `ts`.
        x0: One state, or a batch of them.
        ts: Rising or falling times.
        solver: A diffrax solver, by default `Tsit5()`. One that cannot adapt steps along `ts`.
        controls: A function of time; one value; or a value for each of `ts`, joined linearly.
            While they vary, no step passes over one of `ts`; and for a function, none is longer
            than a thousandth of the run.
        adaptive: False makes any solver step along `ts`, which also allows forward derivatives.
        tol: The error of an adaptive step, relative to each state's size and range. The default
            is 1e-9, or 1e-5 in float32.
        max_steps: The most adaptive steps, besides those that `controls` demand.

    >>> x = np.linspace(0, 1, 20)
    >>> model = mtjax.fit_dynamics(x, -x).model
    >>> mtjax.simulate(model, 1.0, [0, np.log(2), np.log(4)]).round(6).tolist()
    [1.0, 0.5, 0.25]
    """
    import diffrax  # it is slow to import, and nothing else needs it

    model = getattr(model, "model", model)
    if not isinstance(model, DynamicalSystem):
        raise TypeError(f"`model` must come from `fit_dynamics`, not be a {type(model).__name__}.")
    solver = diffrax.Tsit5() if solver is None else solver
    if not isinstance(solver, diffrax.AbstractSolver):
        raise TypeError(f"`solver` must be from diffrax, as `diffrax.Euler()` is; got {solver!r}.")
    dtype, shape, names = model.field.intercept.dtype, model.state_shape, model.field.names
    names = names and names[: model.field.intercept.size]
    x0, ts = as_array("x0", by_name(x0, names, sample=np.ndim(x0) == 1)), as_array("ts", ts)
    if shape not in (x0.shape, x0.shape[1:]):
        raise ValueError(f"`x0` has shape {x0.shape}; give one state of shape {shape}, or a batch.")
    if ts.ndim != 1 or len(ts) == 0:
        raise ValueError(f"`ts` must be a vector of times, but has shape {ts.shape}.")
    require("x0", x0, finite(x0), "a start must be finite")
    # Counted from the first, so that float32 keeps the steps of late times.
    origin, times = ts[0].astype(dtype), cast("ts", ts - ts[0], dtype)
    if is_concrete(times):
        ordered = np.r_[True, np.diff(times) * times[-1] > 0] & finite(times)
        require("ts", ts, ordered, "times must be finite, and all rise or all fall")
    tol = as_nonnegative("tol", (1e-9 if dtype == np.float64 else 1e-5) if tol is None else tol)
    adaptive = adaptive and isinstance(solver, diffrax.AbstractAdaptiveSolver) and len(ts) > 1
    limit = as_count("max_steps", max_steps) if adaptive and not model.discrete else None
    controls = _checked_controls(model, controls, len(ts))
    size = 2 * x0.size * len(ts) * dtype.itemsize
    require_memory(size, "The simulation", "Take fewer starts or times at once.")
    states, reached, tired = _simulate(
        model,
        cast("x0", x0, dtype),
        origin,
        times,
        solver,
        controls,
        cast("tol", tol, dtype),
        limit,
    )
    if is_concrete(reached, ts):
        _report(np.ravel(reached), np.ravel(tired), np.asarray(ts))
    return states


def _checked_controls(model: DynamicalSystem, controls: Any, times: int) -> Any:
    """None, a function, one value, or a value for each time."""
    model.require_controls(controls)
    if controls is None or callable(controls):
        return controls
    names = model.field.names and model.field.names[-model.controls :]
    one_value = model.controls > 1 and column_names(controls) is None
    values = as_array("controls", by_name(controls, names, "controls", sample=one_value))
    require("controls", values, finite(values), "controls must be finite")
    values = cast("controls", values, model.field.intercept.dtype)
    if values.size == model.controls:
        return values.reshape(-1)
    if not 0 <= times - len(values) <= model.discrete or values[0].size != model.controls:
        raise ValueError(f"`controls` has shape {values.shape}, not {(times, model.controls)}.")
    return values.reshape(len(values), -1)


def _report(reached: np.ndarray, tired: np.ndarray, ts: np.ndarray) -> None:
    if np.isnan(reached).all():
        return
    first = np.nanargmin(abs(reached))
    what = "ran out of steps" if tired[first] else "blew up"
    remedy = " Raise `max_steps`, or try a stiff solver such as `diffrax.Kvaerno5()`."
    many = f" ({np.isfinite(reached).sum()} of {len(reached)} starts ended early)"
    warnings.warn(
        f"The system {what} at t = {ts[0] + reached[first]:.6g}{many * (len(reached) > 1)}; "
        f"later states are NaN.{remedy * bool(tired[first])}",
        SimulationWarning,
        stacklevel=4,
    )


@eqx.filter_jit
@precise
def _simulate(
    model: DynamicalSystem,
    x0: Array,
    origin: Array,
    ts: Array,
    solver: Any,
    controls: Any,
    tol: Array,
    max_steps: int | None,
) -> tuple[Array, Array, Array]:
    """The states; the time of an early end, or NaN; and whether steps ran out."""
    import diffrax

    from .step_control import step_control

    ts = jnp.asarray(ts)

    def control(t: Any) -> Any:
        if controls is None or callable(controls):
            return controls and controls(origin + t)
        if controls.ndim == 1:
            return controls
        sign, known = jnp.sign(ts[-1]), ts[: len(controls)]
        return jax.vmap(jnp.interp, (None, None, 1))(sign * t, sign * known, controls)

    term = diffrax.ODETerm(lambda t, y, _: model(y, control(t)))

    def along_ts(x0: Array) -> tuple[Array, Array, Array]:
        def step(carry: tuple[Array, Any], span: tuple[Array, Array]) -> Any:
            y, memory = carry
            if model.discrete:
                y = model(y, control(span[0]))
            else:
                y, _, _, memory, _ = solver.step(term, *span, y, None, memory, False)
            return (y, memory), y

        memory = None if model.discrete else solver.init(term, ts[0], ts[:2][-1], x0, None)
        states = jnp.concatenate([x0[None], lax.scan(step, (x0, memory), (ts[:-1], ts[1:]))[1]])
        sound = jnp.isfinite(states).reshape(len(ts), -1).all(axis=1)
        reached = jnp.where(sound[-1], jnp.nan, ts[jnp.argmin(sound)])
        return jnp.where(sound, states.T, jnp.nan).T, reached, jnp.array(False)

    def adaptively(x0: Array) -> tuple[Array, Array, Array]:
        box = lax.stop_gradient(model.field.basis.box)[:, : x0.size]
        size = jnp.where(box[1] > box[0], box[1] - box[0], 1).reshape(x0.shape)
        controller, demanded = step_control(ts, tol, size, controls)
        solution = diffrax.diffeqsolve(
            term,
            solver,
            ts[0],
            ts[-1],
            None,
            x0,
            saveat=diffrax.SaveAt(subs=[diffrax.SubSaveAt(ts=ts), diffrax.SubSaveAt(t1=True)]),
            stepsize_controller=controller,
            max_steps=(max_steps or 0) + demanded,
            throw=False,
        )
        (states, _), (_, end), result = solution.ys, solution.ts, solution.result  # pyright: ignore
        reached = jnp.where(result == diffrax.RESULTS.successful, jnp.nan, end[0])  # pyright: ignore
        tired = jnp.asarray(result == diffrax.RESULTS.max_steps_reached)
        return jnp.where(jnp.isfinite(states), states, jnp.nan), reached, tired

    run = along_ts if max_steps is None else adaptively
    states, reached, tired = (run if x0.shape == model.state_shape else jax.vmap(run))(x0)
    return states, lax.stop_gradient(reached), tired
