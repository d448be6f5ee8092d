"""What a tensor regression returns, and how it is worked out."""

import math
from typing import final

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from .._jit import jit
from .._modules import replace
from .._status import AbstractFit, Status
from ._conditioning import uncentred
from ._implicit import at_optimum
from ._likelihood import Observations
from ._loop import Run
from ._model import GMLM
from ._problem import Problem
from ._samples import total


@final
class GMLMFit(AbstractFit):
    """A fitted `model` and its diagnostics.

    - `objective` is `deviance + ridge * |B|^2`, and `history` holds it before each step of the
      winning start, and after the last. Under jit, `history` is padded with NaN.
    - `log_likelihood` has all its constants. It is taken at `model.dispersion`, which is Pearson's
      estimate, or the maximum likelihood one for Gaussian errors with the identity link.
    - `degrees_of_freedom`, behind `aic` and `bic`, counts the parameters that the mean depends on,
      and an estimated negative binomial `alpha`.
    - `starts` is the number of starts that were tried.
    """

    model: GMLM
    status: Status
    objective: Float[Array, ""]
    deviance: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    aic: Float[Array, ""]
    bic: Float[Array, ""]
    degrees_of_freedom: Int[Array, ""]
    observations: Float[Array, ""]
    history: Float[Array, " steps"]
    steps: Int[Array, ""]
    starts: Int[Array, ""]

    def _facts(self) -> tuple[str, dict[str, object]]:
        model, tensor = self.model, self.model.parameters
        facts: dict[str, object] = {
            "family": f"{type(model.family).__name__}, {type(model.link).__name__} link",
            "coefficients": f"{tensor.covariate_shape} -> {tensor.response_shape}, CP rank "
            f"{tensor.rank}{', non-negative' * model.nonnegative}",
            "observations": f"{self.observations:.0f}",
            "degrees of freedom": self.degrees_of_freedom,
            "deviance": f"{self.deviance:.8g}",
            "objective": f"{self.objective:.8g}",
            "log-likelihood": f"{self.log_likelihood:.8g}",
            "AIC, BIC": f"{self.aic:.8g}, {self.bic:.8g}",
        }
        if model.family.has_dispersion:
            facts["dispersion"] = f"{model.dispersion:.4g}"
        facts["steps"] = f"{self.steps}, from the best of {self.starts} starts"
        return "Tensor regression", facts


def _degrees_of_freedom(model: GMLM) -> int:
    tensor, shape = model.parameters, model.parameters.response_shape
    if model.family.classes_coupled > 1:
        # Adding one number to all classes changes nothing.
        shape = (*shape[:-1], shape[-1] - 1)
    intercept = 0 if model.bias is None else math.prod(shape)
    return replace(tensor, response_shape=shape).degrees_of_freedom + intercept


def _separated(problem: Problem, model: GMLM, earlier: GMLM) -> Array:
    """Whether the end of the descent was spent driving some labels' deviance toward zero."""

    def visit(data: Observations, part: GMLM, *scores: Array) -> tuple[Array, Array]:
        now, then = (
            data.deviances(part.family, part.link, one.predictor(own, data.offset))
            for one, own in zip((model, earlier), scores, strict=True)
        )
        return jnp.where(now < then / 10, then, 0).sum(), (then - now).sum()

    vanishing, fall = total(visit, problem.data, model, *map(problem.scores, (model, earlier)))
    return (problem.ridge is None or problem.ridge == 0) & (vanishing > abs(fall) / 10)


def _errors(data: Observations, model: GMLM, scores: Array) -> tuple[Array, Array]:
    """The deviance and Pearson's statistic."""
    family, eta = model.family, model.predictor(scores, data.offset)
    mean = family.mean(data.guarded(eta, model.link), model.link)
    pearson = (
        data.total((data.y - mean) ** 2 / family.variance(mean)) if family.has_dispersion else 0
    )
    return data.deviances(family, model.link, eta).sum(), jnp.asarray(pearson)


@jit()
def report(
    problem: Problem,
    run: Run,
    starts: Array,
    level: Array | None,
    centre: Array | None,
    valid: Array,
) -> GMLMFit:
    """`level` is the intercept, if the loop ran without it, and `centre` that of the covariates."""
    flat = run.progress.parameters if level is None else jnp.append(run.progress.parameters, level)
    model = problem.model(flat)
    flat = problem.flatten(replace(model, parameters=model.parameters.normalised()))
    model = problem.model(at_optimum(problem, lax.stop_gradient(flat)))
    family, freedom = model.family, _degrees_of_freedom(model)
    deviance, pearson = total(_errors, problem.data, model, problem.scores(model))
    deviance, count = jnp.maximum(deviance, 0), problem.data.count(family)
    if family.has_dispersion:
        dispersion = pearson / (count if problem.is_gaussian else jnp.maximum(count - freedom, 1))
        least = float(jnp.finfo(flat.dtype).tiny) ** 0.9
        model = replace(model, log_dispersion=jnp.log(jnp.maximum(dispersion, least)))

    def saturated(data: Observations, model: GMLM) -> Array:
        return data.log_likelihood(model.family, 0 * deviance, model.dispersion)

    log_likelihood = total(saturated, problem.data, model) - deviance / (2 * model.dispersion)
    objective = deviance + problem.penalty(model)
    history = run.history
    if family.free_parameter is not None:
        freedom, history = freedom + 1, history + (objective - run.progress.objective)

    status = Status.where(run.progress.stalled, Status.stalled, Status.out_of_steps)
    status = Status.where(run.converged, Status.success, status)
    if family.separable:
        separated = _separated(problem, model, problem.model(run.earlier))
        status = Status.where(separated, Status.separation, status)
    status = Status.where(jnp.isfinite(objective), status, Status.not_finite)
    model = replace(model, family=family.for_prediction())
    return GMLMFit(
        model=model if centre is None else uncentred(model, centre),
        status=Status.where(valid, status, Status.invalid_input),
        objective=objective,
        deviance=deviance,
        log_likelihood=log_likelihood,
        aic=2 * freedom - 2 * log_likelihood,
        bic=jnp.log(count) * freedom - 2 * log_likelihood,
        degrees_of_freedom=jnp.asarray(freedom),
        observations=count,
        history=jnp.where(jnp.arange(len(history)) < run.steps, history, jnp.nan),
        steps=run.steps - 1,
        starts=starts,
    )
