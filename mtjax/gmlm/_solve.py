"""From a problem to a fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._inputs import as_count, as_nonnegative, cast, in_dtype
from .._jit import array_library, constant, is_eager
from .._modules import replace
from .._threads import threads_for
from ._checks import is_valid
from ._conditioning import centred, plain_least_squares
from ._covariates.dense import DenseCovariates
from ._covariates.sparse import SparseCovariates
from ._formats import CP, Tucker
from ._freedom import degrees_of_freedom
from ._inference import Uncertainty
from ._loop import minimise
from ._model import GMLM
from ._problem import AbstractProblem
from ._report import report
from ._result import GMLMFit
from ._solvers.base import AbstractGMLMSolver
from ._solvers.gradient import Gradient
from ._solvers.irls import IRLS
from ._solvers.multiplicative import Multiplicative
from ._starts import cold_start, draw, warm_start

_SWIFT = 8


class Settings(NamedTuple):
    """A fit's keywords of these names."""

    solver: Any = None
    max_steps: Any = None
    tol: Any = None
    init: Any = None
    starts: Any = None
    key: Any = None
    inference: Any = False


def _default_solver(problem: AbstractProblem) -> AbstractGMLMSolver:
    tensor, x = problem.template.parameters, problem.covariates
    if problem.template.nonnegative:
        return Multiplicative() if isinstance(tensor, CP) else Gradient()
    # IRLS solves for each array whole, on a dense design, which can outweigh many gradients.
    block = max((tensor.arrays[index].size for index in tensor.side(False)), default=1)
    passes = 1 if isinstance(x, DenseCovariates | SparseCovariates) else max(x.shape, default=1)
    work = passes * x.cost * tensor.width + block**2 * (x.samples + block / 3)
    light = work < max(2e10, 30 * x.cost * tensor.width) and passes * x.cost < max(1e8, 2 * x.cost)
    return IRLS() if light or problem.penalty.l1 else Gradient()


def solve(problem: AbstractProblem, settings: Settings) -> GMLMFit:
    block = max(array.size for array in problem.template.parameters.arrays)
    with threads_for(max(block**2, problem.covariates.cost // 16)):
        return _solve(problem, settings)


def _solve(problem: AbstractProblem, settings: Settings) -> GMLMFit:
    solver, max_steps, tol, init, starts, key, inference = settings
    solver = _default_solver(problem) if solver is None else solver
    if not isinstance(solver, AbstractGMLMSolver):
        raise TypeError(f"`solver` must be a solver such as `mtjax.IRLS()`; got {solver!r}.")
    solver.check(problem)
    if inference:
        Uncertainty.check(problem)
    if problem.penalty.l1 and init is None and not problem.template.nonnegative:
        # B = 0 is a local minimum under an l1 term, so the descent begins without it.
        smooth = replace(constant(problem), penalty=replace(constant(problem.penalty), l1={}))
        init = solve(smooth, settings._replace(inference=False, tol=1e-5))
    max_steps = solver.default_max_steps if max_steps is None else max_steps
    max_steps = as_count("max_steps", max_steps, 0)
    tol = as_nonnegative("tol", solver.default_tol(problem) if tol is None else tol)
    # In least squares, Tucker's first start is close to the best fit wherever the signal stands
    # clear of the noise, and only then does it converge in a few steps.
    spectral = problem.is_least_squares and isinstance(problem.template.parameters, Tucker)
    swift = _SWIFT * (spectral and starts is None)
    if starts is None:
        starts = 1 if problem.is_one_block else solver.default_starts
    starts = as_count("starts", starts) if init is None else 1

    valid, level = is_valid(problem), None
    problem, centre = centred(problem)
    working = constant(problem)
    if problem.is_least_squares and solver.starts_at_zero:
        working, level = plain_least_squares(working)
    tol = constant(cast("tol", tol, problem.template.dtype))
    draws = draw(working, starts, key) if init is None else None
    freedom, unchanged = degrees_of_freedom(problem), working is problem
    # Once, rather than at each call of the descent. Sharded arrays stay where they are.
    working, draws = jax.tree.map(jnp.asarray, (working, draws))
    problem, baseline = working if unchanged else problem, working.baseline()

    def start(index: Any) -> Any:
        if draws is None:
            return warm_start(working, constant(_compatible(init, problem)), centre)
        return cold_start(working, baseline, draws, index, solver.starts_at_zero)

    run, tried = minimise(
        working, solver, baseline, start, starts, init is None, swift, tol, max_steps
    )
    fit = report(problem, run, tried, level, centre, valid, array_library(freedom).int32(freedom))
    if inference:
        fit = replace(fit, uncertainty=Uncertainty.of(problem, fit, centre))
    if is_eager():
        history = np.asarray(fit.history)[: int(fit.steps) + 1]
        fit = replace(fit, history=jax.device_put(history))
    return fit


def model_of(init: Any) -> GMLM:
    model = init.model if isinstance(init, GMLMFit) else init
    if not isinstance(model, GMLM):
        raise TypeError(f"`init` must be a model or a fit, not {type(init).__name__}.")
    return model


def _compatible(init: Any, problem: AbstractProblem) -> GMLM:
    model, template = model_of(init), problem.template
    if model.description != template.description:
        raise ValueError(
            f"`init` is {model.description}, but this fit needs {template.description}."
        )
    return in_dtype(model, template.dtype)
