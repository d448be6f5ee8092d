"""The loop that every solver runs in: race some starts, then take the best one to the end."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float
from tqdm.auto import tqdm

from .._jit import is_eager, jit
from .._linalg import epsilon
from .._modules import replace
from ._problem import Baseline, Flat, Problem
from ._solvers.base import AbstractGMLMSolver, Progress

# A start leaves the race when its steps gain less than this share of the objective, ...
_RACE_TOL = 1e-6
# ... or when this many steps at its present pace would not catch up, or after this many steps.
_HORIZON = 100
_RACE_STEPS = 200
# The race ends early once this many starts have reached the best objective.
_AGREEMENTS = 3


class Run(NamedTuple):
    """One start's parameters and objective, with the objective at each of its steps."""

    parameters: Flat
    objective: Array
    steps: Array
    history: Float[Array, " max_steps"]
    # The last parameters that were far from converged; separation shows as drift from them.
    earlier: Flat


class State(NamedTuple):
    baseline: Baseline
    progress: Progress
    run: Run
    best: Run
    # The number of starts that have finished, and of those that reached the best objective.
    starts: Array
    agreements: Array
    racing: Array
    converged: Array
    done: Array


def _select(condition: Array, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)


def _levelled(problem: Problem, baseline: Baseline, start: Flat, cold: Array) -> Flat:
    """A cold start, with the intercept of the model without covariates."""
    model = problem.model(start)
    if model.bias is None or model.nonnegative:
        return start
    return problem.flatten(replace(model, bias=jnp.where(cold, baseline.eta, model.bias)))


@jit("max_steps")
def _begin(
    problem: Problem, solver: AbstractGMLMSolver, starts: Array, cold: Array, max_steps: int
) -> State:
    baseline, zero, no = problem.baseline(), jnp.zeros((), jnp.int32), jnp.array(False)
    progress = solver.init(problem, baseline, _levelled(problem, baseline, starts[0], cold), cold)
    history = jnp.full(max_steps + 1, jnp.nan, starts.dtype)
    run = Run(progress.parameters, progress.objective, zero, history, progress.parameters)
    return State(baseline, progress, run, run, zero, zero, jnp.array(len(starts) > 1), no, no)


@jit()
def _advance(
    problem: Problem,
    solver: AbstractGMLMSolver,
    starts: Array,
    tol: Array,
    state: State,
    steps: Array,
) -> State:
    baseline, limit = state.baseline, len(state.run.history)

    def step(state: State) -> State:
        progress, run, best = solver.step(problem, baseline, state.progress), state.run, state.best
        objective, gain = progress.objective, progress.gain

        def within(change: Array, tol: Array | float) -> Array:
            """The second term serves exact fits, whose objective goes to zero."""
            return change <= tol * (objective + tol * baseline.deviance)

        far = (gain > epsilon(gain) ** 0.375 * baseline.deviance) & (2 * run.steps <= limit)
        run = Run(
            progress.parameters,
            objective,
            run.steps + 1,
            run.history.at[run.steps].set(objective),
            jnp.where(far, progress.parameters, run.earlier),
        )
        converged = within(gain, tol) & jnp.isfinite(objective)
        ended = converged | progress.stalled | (run.steps >= limit)
        state = state._replace(progress=progress, run=run, converged=converged, done=ended)
        if len(starts) == 1:
            return state

        race_tol = max(_RACE_TOL, 16 * epsilon(gain))
        hopeless = (objective - best.objective > _HORIZON * gain) & (run.steps > 3)
        leaves = ended | within(gain, race_tol) | hopeless | (run.steps >= _RACE_STEPS)
        agrees = within(abs(objective - best.objective), 30 * race_tol) & jnp.isfinite(objective)
        wins = (objective < best.objective) | (state.starts == 0)
        best = _select(wins, run, best)
        agreements = jnp.where(agrees, state.agreements + 1, jnp.where(wins, 1, state.agreements))
        count = state.starts + 1
        racing = (count < len(starts)) & (agreements < _AGREEMENTS)

        fresh = _levelled(problem, baseline, starts[count], racing)
        progress = solver.init(problem, baseline, jnp.where(racing, fresh, best.parameters), racing)
        # The winner goes on from its last step, which is taken again.
        run = best._replace(steps=jnp.where(racing, 0, best.steps - 1))
        no = jnp.array(False)
        following = State(baseline, progress, run, best, count, agreements, racing, no, no)
        return _select(state.racing & leaves, following, state)

    return lax.while_loop(
        lambda carry: (carry[0] > 0) & ~carry[1].done,
        lambda carry: (carry[0] - 1, step(carry[1])),
        (steps, state),
    )[1]


def minimise(
    problem: Problem,
    solver: AbstractGMLMSolver,
    starts: Float[Array, "starts parameters"],
    cold: Any,
    tol: Any,
    max_steps: int,
) -> State:
    """Eager fits come back to Python now and then, to show progress and to be interruptible."""
    state = _begin(problem, solver, starts, cold, max_steps)
    if not is_eager():
        return _advance(problem, solver, starts, tol, state, 2**31 - 1)  # pyright: ignore
    work = problem.template.parameters.rank * sum(a.size for a in jax.tree.leaves(problem))
    steps = max(1, min(2**30 // work, 2000))
    state = _advance(problem, solver, starts, tol, state, steps)
    if state.done:
        return state
    with tqdm(desc="fitting", unit=" steps", delay=2, leave=False) as bar:
        while not state.done:
            began = time.perf_counter()
            state = jax.block_until_ready(_advance(problem, solver, starts, tol, state, steps))
            stage = f"start {int(state.starts) + 1}" if state.racing else "final run"
            bar.set_postfix_str(f"{stage}, objective {state.run.objective:.8g}", refresh=False)
            bar.update(steps)
            steps = max(1, int(steps * min(4, 0.3 / (time.perf_counter() - began))))
    return state
