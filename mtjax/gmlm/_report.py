"""Working out a fit's diagnostics."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._jit import jit
from .._modules import replace
from .._status import Status
from ._conditioning import uncentred
from ._covariates.base import AbstractCovariates
from ._implicit import at_optimum
from ._likelihood import Observations
from ._loop import Run
from ._model import GMLM
from ._problem import AbstractProblem
from ._result import GMLMFit
from ._samples import total


def _separated(problem: AbstractProblem, model: GMLM, earlier: GMLM) -> Array:
    """Whether the descent ended by driving the deviance of some labels or zero counts to zero."""

    def visit(data: Observations, part: GMLM, *scores: Array) -> tuple[Array, Array, Array]:
        now, then = (
            data.deviances(part.family, part.link, one.predictor(own, data.offset))
            for one, own in zip((model, earlier), scores, strict=True)
        )
        extreme = part.family.is_extreme(data.y)
        vanishing = jnp.where(extreme & (now < then / 10), then, 0)
        return vanishing.sum(axis=0), data.weighted(data.y).sum(axis=0), (then - now).sum()

    scores = map(problem.scores, (model, earlier))
    vanishing, counts, fall = total(visit, problem.data, model, *scores)
    if not model.family.separable:
        # An entry that never has a count is rightly predicted as zero, with any ridge.
        vanishing = jnp.where(counts > 0, vanishing, 0)
    vanishing = vanishing.sum()
    return jnp.logical_not(problem.penalty.bounds_coefficients) & (vanishing > abs(fall) / 10)


@jit()
def report(
    problem: AbstractProblem,
    run: Run,
    starts: Array,
    level: Array | None,
    centre: AbstractCovariates | None,
    valid: Array,
    freedom: Any,
) -> GMLMFit:
    """`level` is the intercept, if the loop ran without it, and `centre` that of the covariates."""
    flat = run.progress.parameters if level is None else jnp.append(run.progress.parameters, level)
    model = problem.model(flat)
    tensor, keep_signs = model.parameters, model.nonnegative or problem.penalty.l1
    tensor = tensor.balanced() if keep_signs else tensor.normalised()
    flat = problem.flatten(replace(model, parameters=tensor))
    model = problem.model(at_optimum(problem, lax.stop_gradient(flat)))
    if problem.penalty.l1:
        constants = 0 if model.bias is None else model.bias.size // model.family.classes_coupled
        zeros = sum((array == 0).sum(dtype=freedom.dtype) for array in tensor.arrays)
        freedom = jnp.maximum(freedom - zeros, constants)
    family, zero = model.family, jnp.zeros((), flat.dtype)
    if family.free_parameter is not None:
        freedom += family.free_parameter.size
    numbers = dict.fromkeys(("objective", "deviance", "log_likelihood", "aic", "bic"), zero)
    fit = GMLMFit(
        model=model,
        status=Status.where(run.progress.stalled, Status.stalled, Status.out_of_steps),
        degrees_of_freedom=freedom,
        observations=zero,
        ridge=zero,
        history=jnp.where(jnp.arange(len(run.history)) < run.steps, run.history, jnp.nan),
        steps=run.steps - 1,
        starts=starts,
        **numbers,
    )
    count = problem.data.count(family)
    fit = with_likelihood(fit, problem, *problem.errors(model), count, problem.saturated)

    status = Status.where(run.converged, Status.success, fit.status)
    if problem.can_separate:
        separated = _separated(problem, model, problem.model(run.earlier))
        status = Status.where(separated, Status.separation, status)
    status = Status.where(jnp.isfinite(fit.objective), status, Status.not_finite)
    shift = 0 if family.free_parameter is None else fit.objective - run.progress.objective
    return replace(
        fit,
        model=uncentred(replace(fit.model, family=family.for_prediction()), centre),
        status=Status.where(valid, status, Status.invalid_input),
        history=fit.history + shift,
    )


def with_likelihood(
    fit: GMLMFit,
    problem: AbstractProblem,
    deviance: Any,
    pearson: Any,
    count: Any,
    saturated: Callable[[GMLM], Any],
) -> GMLMFit:
    """The fit with the dispersion, and all that follows from the data's totals."""
    model, freedom, deviance = fit.model, fit.degrees_of_freedom, jnp.maximum(deviance, 0)
    if model.family.has_dispersion:
        dispersion = pearson / (count if problem.is_gaussian else jnp.maximum(count - freedom, 1))
        least = float(jnp.finfo(model.dtype).tiny) ** 0.9
        model = replace(model, log_dispersion=jnp.log(jnp.maximum(dispersion, least)))
    log_likelihood, ridge = (
        saturated(model) - deviance / (2 * model.dispersion),
        problem.penalty.ridge,
    )
    return replace(
        fit,
        model=model,
        objective=deviance + problem.penalty.value(model.coefficients),
        deviance=deviance,
        log_likelihood=log_likelihood,
        aic=2 * freedom - 2 * log_likelihood,
        bic=jnp.log(count) * freedom - 2 * log_likelihood,
        observations=jnp.asarray(count),
        ridge=jnp.asarray(0 if ridge is None else ridge, model.dtype),
    )
