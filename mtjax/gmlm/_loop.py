"""The loop that every solver runs in: race some starts, then take the best one to the end.

An eager fit keeps the race on the host, where it compiles nothing, and comes back from the
descent now and then to show progress and to be interruptible.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._jit import is_eager, jit, unless
from .._linalg import epsilon
from ._pacer import Pacer
from ._problem import AbstractProblem, Baseline, Flat
from ._solvers.base import AbstractGMLMSolver, Progress

# A start leaves the race when its steps gain less than this share of the objective.
_RACE_TOL = 1e-6
# Below this many operations a step all starts run; then three that agree suffice, and then two.
_CHEAP, _COSTLY = 3e4, 1e6


class Run(NamedTuple):
    """The descent from one start. `history` has the objective at each of its `steps`."""

    progress: Progress
    steps: Array
    history: Float[Array, " max_steps+1"]
    # The last parameters that were far from converged; separation shows as drift from them.
    earlier: Flat
    converged: Array
    over: Array


class _Limits(NamedTuple):
    tol: Array
    steps: Array
    max_steps: Array
    # The objective to catch up with.
    rival: Array


def _within(change: Any, tol: Any, objective: Any, baseline: Baseline) -> Any:
    """The second term serves exact fits, whose objective goes to zero."""
    return (change <= tol * (abs(objective) + tol * baseline.deviance)) & (objective < np.inf)


@jit()
def _init(
    problem: AbstractProblem,
    solver: AbstractGMLMSolver,
    baseline: Baseline,
    flat: Flat,
    cold: Array,
) -> Progress:
    return solver.init(problem, baseline, flat, cold)


@jit()
def _descend(
    problem: AbstractProblem,
    solver: AbstractGMLMSolver,
    baseline: Baseline,
    limits: _Limits,
    run: Run,
    pause: Array,
) -> Run:
    def step(run: Run) -> Run:
        progress, steps, earlier = (
            solver.step(problem, baseline, run.progress),
            run.steps,
            run.earlier,
        )
        objective, gain = progress.objective, progress.gain
        if problem.can_separate:
            least = jnp.maximum(100 * limits.tol, min(1e-6, epsilon(gain) ** 0.5))
            far = gain > least * baseline.deviance
            earlier = jnp.where(
                far & (2 * steps <= limits.max_steps + 1), progress.parameters, earlier
            )
        converged = _within(gain, limits.tol, objective, baseline)
        hopeless = (objective - limits.rival > solver.horizon * gain) & (steps > 2)
        over = converged | progress.stalled | hopeless | (steps >= limits.steps)
        history = lax.dynamic_update_index_in_dim(run.history, objective, steps, 0)
        return Run(progress, steps + 1, history, earlier, converged, over)

    return lax.while_loop(lambda run: ~run.over & (run.steps < pause), step, run)


class _Race(NamedTuple):
    best: Run
    starts: Any
    agreements: Any
    racing: Any
    finished: Any


def minimise(
    problem: AbstractProblem,
    solver: AbstractGMLMSolver,
    baseline: Baseline,
    start: Callable[[Any], Flat],
    starts: int,
    cold: bool,
    swift: int,
    tol: Any,
    max_steps: int,
) -> tuple[Run, Any]:
    """The winning run, and how many of the starts `start(0)`, `start(1)`, ... were tried.

    No others are, if the first converges within `swift` steps.
    """
    numbers = problem.covariates.cost + problem.stored + problem.size
    work = problem.template.parameters.width * numbers
    dtype, eager = problem.template.dtype, is_eager()
    xp: Any = np if eager else jnp
    race_tol = max(_RACE_TOL, 16 * float(np.finfo(dtype).eps))
    enough = starts if work < _CHEAP else 3 if work < _COSTLY else 2
    pacer, scale = Pacer(work), baseline._replace(pooled=None, margins=None)
    scale = jax.tree.map(xp.asarray, scale)

    def one_run(race: _Race) -> _Race:
        best, racing = race.best, race.racing
        anew = racing | (race.starts == 0)
        flat = unless(~anew, best.progress.parameters, lambda: start(race.starts))
        limits = _Limits(
            xp.where(racing, xp.maximum(race_tol, tol), tol).astype(dtype),
            xp.int32(xp.where(racing, min(solver.race_steps, max_steps), max_steps)),
            np.int32(max_steps),  # pyright: ignore[reportArgumentType]
            xp.where(racing, best.progress.objective, np.inf).astype(dtype),
        )
        # The winner goes on from its last step, which it takes again.
        run = best._replace(
            progress=_init(problem, solver, baseline, flat, anew & cold),
            steps=xp.int32(xp.where(anew, 0, best.steps - 1)),
            earlier=xp.where(anew, flat, best.earlier),
            over=np.False_,
        )

        def descend(run: Run, pause: Any) -> Run:
            return _descend(problem, solver, baseline, limits, run, pause)

        run = pacer(descend, run) if eager else descend(run, 2**31 - 1)
        run = run._replace(progress=run.progress._replace(memory=None))
        run = jax.tree.map(xp.asarray, run)
        objective, rival = run.progress.objective, best.progress.objective
        lead = xp.minimum(rival, np.finfo(dtype).max) - objective
        agrees = _within(abs(lead) - scale.rounding, 30 * race_tol, objective, scale)
        # A tie goes to the earlier start, so that rounding does not pick the winner.
        ahead = (lead > 0) & ~_within(lead, 3 * race_tol, objective, scale)
        wins = ahead | ~racing | (race.starts == 0)
        agreements = xp.where(agrees, race.agreements + 1, xp.where(wins, 1, race.agreements))
        tried = xp.int32(race.starts + anew)
        plain = (tried == 1) & run.converged & (run.steps <= swift)
        more = racing & (tried < starts) & (agreements < enough) & ~plain
        return _Race(unless(wins, run, lambda: best), tried, xp.int32(agreements), more, ~racing)

    flat, infinity, zero = np.zeros(problem.size, dtype), dtype.type("inf"), np.int32(0)
    nothing = Progress(flat, infinity, infinity, np.False_, None)  # pyright: ignore[reportArgumentType]
    # An eager fit trims its history, so a lower `max_steps` need not compile anew.
    history = np.full(max(max_steps, solver.default_max_steps * eager) + 1, np.nan, dtype)
    best = Run(nothing, zero, history, flat, np.False_, np.False_)  # pyright: ignore[reportArgumentType]
    race = _Race(best, zero, zero, np.bool_(starts > 1), np.False_)
    if not eager:
        race = lax.while_loop(lambda race: ~race.finished, one_run, race)
    with contextlib.closing(pacer):
        while eager and not race.finished:
            race = one_run(race)
    return race.best, race.starts
