"""The entry points of tensor-on-tensor regression."""

from typing import Any, TypedDict, Unpack

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from .._inputs import as_count, as_nonnegative, cast
from .._jit import is_eager
from .._modules import replace
from .._status import announce
from ._checks import is_valid, pose
from ._conditioning import centred, constant, plain_least_squares
from ._families.base import AbstractFamily
from ._likelihood import in_dtype
from ._links import AbstractLink
from ._loop import minimise
from ._model import GMLM
from ._problem import Problem
from ._result import GMLMFit, report
from ._solvers.base import AbstractGMLMSolver
from ._solvers.irls import IRLS
from ._solvers.multiplicative import Multiplicative
from ._starts import cold_start, draw, warm_start


class Options(TypedDict, total=False):
    """The keywords that the three fits share; see `fit_gmlm`."""

    format: str
    offset: ArrayLike | None
    weights: ArrayLike | None
    mask: ArrayLike | None
    ridge: ArrayLike
    solver: AbstractGMLMSolver | None
    max_steps: int | None
    tol: ArrayLike | None
    init: GMLM | GMLMFit | None
    starts: int | None
    key: PRNGKeyArray | None


def fit_gmlm(
    x: ArrayLike,
    y: ArrayLike,
    rank: int,
    *,
    family: str | AbstractFamily = "gaussian",
    link: str | AbstractLink | None = None,
    intercept: bool = True,
    **options: Unpack[Options],
) -> GMLMFit:
    """Fit link(mean of Y_i) = <X_i|B> + intercept + offset, where B has low rank.

    Args:
        x: The covariates, (samples, ...), of any order.
        y: The responses, (samples, ...), of any order; for the multinomial family, labels.
        rank: The CP rank of B.
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian",
            "negative_binomial", "multinomial", or a family object.
        link: "identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt", or a link object.
            The default is the canonical link, but the log for positive responses.
        intercept: Whether each response entry has an unpenalised constant.
        offset: A known part of the predictor. Like `weights` and `mask` it has one value for each
            sample, or broadcasts to `y`.
        weights: Of each entry's deviance.
        mask: True where `y` is observed. Other entries may hold anything.
        ridge: The objective is `deviance + ridge * |B|^2`. It has units, and defaults to 0.
        solver: `IRLS()`, the default, or `Gradient(...)`.
        max_steps: The most steps from one start.
        tol: Stop when a step promises less than this share of the objective.
        init: A model, or a fit, to go on from instead of racing new starts.
        starts: The most starts to race. Fewer run if they agree.
        key: A JAX random key for the starts; without one they are the same every time.

    The fit runs under `jax.jit` and `jax.vmap`. B, predictions and the deviance are
    differentiable with respect to `x`, `y`, `offset`, `weights` and `ridge`.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(400, 5, 4))
    >>> y = rng.poisson(np.exp(np.multiply.outer(x[:, 0, 1], [0.5, -0.5, 1.0])))
    >>> fit = mtjax.fit_gmlm(x, y, rank=1, family="poisson")
    >>> fit.model.coefficients.full()[0, 1].round(1).tolist()
    [0.5, -0.5, 1.0]
    """
    return _fit(x, y, rank, family, link, False, intercept, options)


def fit_totr(
    x: ArrayLike, y: ArrayLike, rank: int, *, intercept: bool = True, **options: Unpack[Options]
) -> GMLMFit:
    """Fit Y_i = <X_i|B> + intercept + independent Gaussian errors, with `fit_gmlm`'s keywords.

    >>> x = np.random.default_rng(0).normal(size=(60, 4, 3))
    >>> mtjax.fit_totr(x, x.transpose(0, 2, 1), rank=2).model.coefficients.shape
    (4, 3, 3, 4)
    """
    return _fit(x, y, rank, "gaussian", "identity", False, intercept, options)


def fit_ptotr(
    x: ArrayLike, y: ArrayLike, rank: int, *, intercept: bool = False, **options: Unpack[Options]
) -> GMLMFit:
    """Fit Poisson counts of mean <X_i|B>, with `fit_gmlm`'s keywords.

    The covariates, the factors, and any intercept or offset are non-negative. The solver is
    `Multiplicative()`, the default, or `Gradient(...)`.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(size=(2000, 2))
    >>> y = rng.poisson(np.outer(x @ [10, 0], [1, 2]))
    >>> mtjax.fit_ptotr(x, y, rank=1).model.coefficients.full().round().tolist()
    [[10.0, 20.0], [0.0, 0.0]]
    """
    return _fit(x, y, rank, "poisson", "identity", True, intercept, options)


def _fit(
    x: Any,
    y: Any,
    rank: Any,
    family: Any,
    link: Any,
    nonnegative: bool,
    intercept: bool,
    options: Any,
) -> GMLMFit:
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"There is no keyword `{unknown.pop()}` here; there are {known}.")
    if options.get("format", "cp") != "cp":
        raise ValueError(f'`format` must be "cp", not {options["format"]!r}.')
    max_steps, tol, init, starts, key = map(
        options.get, ("max_steps", "tol", "init", "starts", "key")
    )
    solver = options.get("solver") or (Multiplicative() if nonnegative else IRLS())
    if not isinstance(solver, AbstractGMLMSolver):
        raise TypeError(f"`solver` must be a solver such as `mtjax.IRLS()`; got {solver!r}.")
    data = {name: options.get(name) for name in ("offset", "weights", "mask", "ridge")}
    problem = pose(x, y, rank, family, link, nonnegative, intercept=intercept, **data)
    solver.check(problem)
    max_steps = (
        solver.default_max_steps if max_steps is None else as_count("max_steps", max_steps, 0)
    )
    tol = as_nonnegative("tol", solver.default_tol(problem) if tol is None else tol)
    if starts is None:
        starts = 1 if problem.is_one_block else solver.default_starts
    starts = as_count("starts", starts) if init is None else 1

    valid, centre, level = is_valid(problem), None, None
    if intercept and not nonnegative:
        problem, centre = centred(problem, problem.covariates.array)  # pyright: ignore
    working = constant(problem)
    if problem.is_least_squares and solver.starts_at_zero:
        working, level = plain_least_squares(working)
    tol = constant(cast("tol", tol, problem.template.dtype))
    draws = draw(working, starts, key) if init is None else None
    working, draws = jax.device_put((working, draws))
    baseline = working.baseline()

    def start(index: Any) -> Any:
        if draws is None:
            return warm_start(working, constant(_compatible(init, problem)), centre)
        return cold_start(working, baseline, draws, index, solver.starts_at_zero)

    run, tried = minimise(working, solver, baseline, start, starts, init is None, tol, max_steps)
    fit = report(problem, run, tried, level, centre, valid)
    if is_eager():
        history = jax.device_put(np.asarray(fit.history)[: int(fit.steps) + 1])
        fit = replace(fit, history=history)
    announce(fit.status, depth=2)
    return fit


def _compatible(init: Any, problem: Problem) -> GMLM:
    model, template = init.model if isinstance(init, GMLMFit) else init, problem.template
    if not isinstance(model, GMLM):
        raise TypeError(f"`init` must be a model or a fit, not {type(init).__name__}.")

    def form(model: GMLM) -> str:
        tensor, sign = model.parameters, " non-negative" * model.nonnegative
        return f"a{sign} rank-{tensor.rank} map {tensor.covariate_shape} -> {tensor.response_shape}"

    if form(model) != form(template):
        raise ValueError(f"`init` is {form(model)}, but this fit needs {form(template)}.")
    return in_dtype(model, template.dtype)
