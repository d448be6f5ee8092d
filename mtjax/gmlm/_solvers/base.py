"""What a solver does, and the step control that the alternating ones share."""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._linalg import epsilon
from ..._modules import AbstractModule
from .._problem import AbstractProblem, Baseline, Flat

# A gain is followed up if this many steps of it would show in the objective.
_VALLEY_STEPS = 256


class Progress(NamedTuple):
    """The best parameters so far and their objective, and what the solver needs to go on.

    `gain` is the decrease that one more step promises, and zero if that is lost in rounding.
    """

    parameters: Flat
    objective: Float[Array, ""]
    gain: Float[Array, ""]
    stalled: Bool[Array, ""]
    memory: Any


class AbstractGMLMSolver(AbstractModule):
    """One step of a descent. Starts, stopping and reporting are the shared loop's."""

    default_max_steps: ClassVar[int] = 2000
    default_starts: ClassVar[int] = 10
    # The most steps that a start gets before the best one is chosen.
    race_steps: ClassVar[int] = 200
    # A start is dropped if this many steps at its present pace would not catch up with the best.
    horizon: ClassVar[float] = math.inf
    # Whether it can start from B = 0, and so from the model without covariates.
    starts_at_zero: ClassVar[bool] = False

    def default_tol(self, problem: AbstractProblem) -> float:
        return 1e-10

    def check(self, problem: AbstractProblem) -> None:
        """Refuse a problem that this solver cannot take."""

    @abc.abstractmethod
    def init(
        self, problem: AbstractProblem, baseline: Baseline, flat: Flat, cold: Array
    ) -> Progress:
        """Begin at `flat`, which is `cold` unless it has been fitted before."""

    @abc.abstractmethod
    def step(
        self, problem: AbstractProblem, baseline: Baseline, progress: Progress
    ) -> Progress: ...


def is_rounding(gain: Array, objective: Array, baseline: Baseline) -> Array:
    """Whether a promised decrease is too small to show in the objective."""
    return gain <= epsilon(gain) ** 0.75 * abs(objective) + baseline.rounding


class _Memory(NamedTuple):
    candidate: Flat
    # The sweep from the best parameters, without momentum.
    plain: Flat
    # Steps in a row that succeeded, or -1 to sweep from the best parameters again; and whether
    # the candidate has momentum.
    streak: Array
    pushed: Array
    damping: Array
    cold: Array
    # The objective when it last fell by more than rounding, and the gains promised since.
    mark: Array
    owed: Array


class AbstractAlternating(AbstractGMLMSolver):
    """Sweeps over the factors, with momentum, under a safeguard: the objective never rises.

    A step that fails is retried without momentum, and then with ever more damping.
    """

    accelerate: bool = eqx.field(static=True, default=True, kw_only=True)

    @abc.abstractmethod
    def sweep(
        self, problem: AbstractProblem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        """The objective at `flat`, the parameters a sweep on, and the decrease it promises."""

    def push(self, new: Flat, old: Flat, momentum: Array) -> Flat:
        return new + momentum * (new - old)

    def init(
        self, problem: AbstractProblem, baseline: Baseline, flat: Flat, cold: Array
    ) -> Progress:
        one, no = jnp.ones((), flat.dtype), jnp.array(False)
        memory = _Memory(flat, flat, 0 * one, no, one, cold, jnp.inf * one, 0 * one)
        return Progress(flat, jnp.inf * one, jnp.inf * one, no, memory)

    def step(self, problem: AbstractProblem, baseline: Baseline, progress: Progress) -> Progress:
        candidate, plain, streak, pushed, damping, cold, mark, owed = progress.memory
        objective, swept, gain = self.sweep(problem, baseline, candidate, damping, cold)
        gain = jnp.where(cold | ~jnp.isfinite(gain + objective), jnp.inf, abs(gain) * damping)
        # Where rounding hides the change in the objective, a shrinking gain shows progress. A
        # steady one may too, in a long flat valley; it is believed until the sum should have shown.
        resolution = problem.resolution(progress.objective, baseline)
        shown = objective < mark - resolution
        mark = jnp.where(shown, objective, mark)
        owed = jnp.where(shown, 0, owed + gain)
        creeping = (_VALLEY_STEPS * gain > resolution) & (owed < 4 * resolution)
        level = objective <= progress.objective + resolution
        hidden = level & ((gain < progress.gain) | creeping)
        retry = streak < 0
        better = (objective < progress.objective) | jnp.isinf(progress.objective) | hidden | retry
        failed = ~better & ~pushed

        # Nesterov's schedule, held down to what the observed rate of convergence calls for.
        rate = jnp.sqrt(jnp.minimum(gain / progress.gain, 1))
        momentum = jnp.minimum((streak - 1) / (streak + 2), rate / (2 - rate))
        pushed = better & (momentum > 0.1) & self.accelerate
        parameters = jnp.where(better, candidate, progress.parameters)
        candidate = jnp.where(
            better,
            jnp.where(pushed, self.push(swept, plain, momentum), swept),
            jnp.where(failed, parameters, plain),
        )
        gain = jnp.where(better, gain, progress.gain)
        objective = jnp.minimum(objective, progress.objective)
        memory = _Memory(
            candidate,
            jnp.where(better, swept, plain),
            jnp.where(better, streak + 1, -1.0 * failed),
            pushed,
            jnp.where(failed, 4 * damping, jnp.where(retry, damping, jnp.maximum(damping / 2, 1))),
            jnp.array(False),
            mark,
            owed,
        )
        gain = jnp.where(failed & is_rounding(gain, objective, baseline), 0, gain)
        return Progress(parameters, objective, gain, damping > 1 / epsilon(gain), memory)
