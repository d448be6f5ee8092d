"""Working out a fit's diagnostics."""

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
    """Whether the end of the descent was spent driving some labels' deviance toward zero."""

    def visit(data: Observations, part: GMLM, *scores: Array) -> tuple[Array, Array]:
        now, then = (
            data.deviances(part.family, part.link, one.predictor(own, data.offset))
            for one, own in zip((model, earlier), scores, strict=True)
        )
        return jnp.where(now < then / 10, then, 0).sum(), (then - now).sum()

    vanishing, fall = total(visit, problem.data, model, *map(problem.scores, (model, earlier)))
    return jnp.logical_not(problem.penalty.bounds_coefficients) & (vanishing > abs(fall) / 10)


@jit()
def report(
    problem: AbstractProblem,
    run: Run,
    starts: Array,
    level: Array | None,
    centre: AbstractCovariates | None,
    valid: Array,
    freedom: Array,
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
    family, (deviance, pearson) = model.family, problem.errors(model)
    deviance, count = jnp.maximum(deviance, 0), problem.data.count(family)
    if family.has_dispersion:
        dispersion = pearson / (count if problem.is_gaussian else jnp.maximum(count - freedom, 1))
        least = float(jnp.finfo(flat.dtype).tiny) ** 0.9
        model = replace(model, log_dispersion=jnp.log(jnp.maximum(dispersion, least)))

    log_likelihood = problem.saturated(model) - deviance / (2 * model.dispersion)
    objective, history = deviance + problem.penalty.value(model.coefficients), run.history
    if family.free_parameter is not None:
        freedom += family.free_parameter.size
        history += objective - run.progress.objective

    status = Status.where(run.progress.stalled, Status.stalled, Status.out_of_steps)
    status = Status.where(run.converged, Status.success, status)
    if family.separable:
        separated = _separated(problem, model, problem.model(run.earlier))
        status = Status.where(separated, Status.separation, status)
    status = Status.where(jnp.isfinite(objective), status, Status.not_finite)
    return GMLMFit(
        model=uncentred(replace(model, family=family.for_prediction()), centre),
        status=Status.where(valid, status, Status.invalid_input),
        objective=objective,
        deviance=deviance,
        log_likelihood=log_likelihood,
        aic=2 * freedom - 2 * log_likelihood,
        bic=jnp.log(count) * freedom - 2 * log_likelihood,
        degrees_of_freedom=freedom,
        observations=count,
        ridge=jnp.zeros_like(deviance) if problem.penalty.ridge is None else problem.penalty.ridge,
        history=jnp.where(jnp.arange(len(history)) < run.steps, history, jnp.nan),
        steps=run.steps - 1,
        starts=starts,
    )
