"""The entry points of tensor-on-tensor regression."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from jaxtyping import ArrayLike, PRNGKeyArray

from .._inputs import by_name
from .._modules import replace
from .._sharding import follows_data
from .._status import Status, announce
from ._checks import pose
from ._families.base import AbstractFamily
from ._links import AbstractLink
from ._model import GMLM
from ._problem import AbstractProblem
from ._result import GMLMFit
from ._selection import choose
from ._solve import Settings, model_of, solve
from ._solvers.base import AbstractGMLMSolver

Rank = int | Sequence[int] | Literal["auto"]


class Options(TypedDict, total=False):
    """The keywords that the three fits share; see `fit_gmlm`."""

    format: str
    offset: ArrayLike | None
    weights: ArrayLike | None
    mask: ArrayLike | None
    ridge: ArrayLike | Literal["auto"]
    smoothness: ArrayLike | Mapping[int, ArrayLike] | None
    l1: ArrayLike | Mapping[int, ArrayLike] | None
    criterion: Literal["bic", "cv"] | None
    inference: bool
    solver: AbstractGMLMSolver | None
    max_steps: int | None
    tol: ArrayLike | None
    init: GMLM | GMLMFit | None
    starts: int | None
    key: PRNGKeyArray | None


def fit_gmlm(
    x: Any,
    y: ArrayLike,
    rank: Rank = "auto",
    *,
    family: str | AbstractFamily = "gaussian",
    link: str | AbstractLink | None = None,
    intercept: bool = True,
    **options: Unpack[Options],
) -> GMLMFit:
    """Fit link(mean of Y_i) = <X_i|B> + intercept + offset, where B has low rank.

    Args:
        x: The covariates, (samples, ...), of any order; or `SparseCovariates` or
            `OperatorCovariates`.
        y: The responses, (samples, ...), of any order; for the multinomial family, labels.
        rank: Of B: one number, or one for each mode or bond that the format has.
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian",
            "negative_binomial", "multinomial", or a family object.
        link: "identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt", or a link object.
            The default is the canonical link, but the log for positive responses.
        intercept: Whether each response entry has an unpenalised constant.
        format: "cp", "tucker", "train", "ring" or "outer".
        offset: A known part of the predictor. Like `weights` and `mask` it has one value for each
            sample, or broadcasts to `y`.
        weights: Of each entry's deviance.
        mask: True where `y` is observed. Other entries may hold anything.
        ridge: The objective is `deviance + ridge * |B|^2`. It has units, and defaults to 0.
        smoothness: Weighs B's squared differences along every mode, or `{mode: strength}`.
        l1: Likewise, weighs the sizes of the factors' entries, and sets many to zero.
        criterion: How `rank="auto"` and `ridge="auto"` choose: "bic", the default for the rank
            alone, or "cv", five-fold cross-validation.
        inference: Also compute the Fisher information, for standard errors and intervals.
        solver: `IRLS()`, the default, or `Gradient(...)`.
        max_steps: The most steps from one start.
        tol: Stop when a step promises less than this share of the objective.
        init: A model, or a fit, to go on from instead of racing new starts.
        starts: The most starts to race. Fewer run if they agree.
        key: A JAX random key for the starts; without one they are the same every time.

    Unless it is to choose, the fit runs under `jax.jit` and `jax.vmap`. B, predictions and the
    deviance are differentiable with respect to `x`, `y`, `offset`, `weights` and the penalties.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(400, 5, 4))
    >>> y = rng.poisson(np.exp(np.multiply.outer(x[:, 0, 1], [0.5, -0.5, 1.0])))
    >>> fit = mtjax.fit_gmlm(x, y, rank=1, family="poisson")
    >>> fit.model.coefficients.full()[0, 1].round(1).tolist()
    [0.5, -0.5, 1.0]
    """
    return _fit(x, y, rank, family, link, False, options, intercept=intercept)


def fit_totr(
    x: Any,
    y: ArrayLike,
    rank: Rank = "auto",
    *,
    covariance: Any = None,
    intercept: bool = True,
    **options: Unpack[Options],
) -> GMLMFit:
    """Fit Y_i = <X_i|B> + intercept + Gaussian errors, with `fit_gmlm`'s keywords.

    `covariance` is "identity", "unstructured", "ar1", "equicorrelation" or an `ARMA(p, q)`, for
    every mode of a response or in a tuple for each. The estimates are in `fit.model.family`.

    >>> x = np.random.default_rng(0).normal(size=(60, 4, 3))
    >>> mtjax.fit_totr(x, x.transpose(0, 2, 1), rank=2).model.coefficients.shape
    (4, 3, 3, 4)
    """
    own = {"intercept": intercept, "covariance": covariance}
    return _fit(x, y, rank, "gaussian", "identity", False, options, **own)


def fit_ptotr(
    x: Any,
    y: ArrayLike,
    rank: Rank = "auto",
    *,
    intercept: bool = False,
    **options: Unpack[Options],
) -> GMLMFit:
    """Fit Poisson counts of mean <X_i|B>, with `fit_gmlm`'s keywords.

    The covariates, the factors, and any intercept or offset are non-negative. `y` may be
    `SparseCounts`. The solver is `Multiplicative()`, the default for CP, or `Gradient(...)`.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(size=(2000, 2))
    >>> y = rng.poisson(np.outer(x @ [10, 0], [1, 2]))
    >>> mtjax.fit_ptotr(x, y, rank=1).model.coefficients.full().round().tolist()
    [[10.0, 20.0], [0.0, 0.0]]
    """
    return _fit(x, y, rank, "poisson", "identity", True, options, intercept=intercept)


@follows_data()
def _fit(
    x: Any,
    y: Any,
    rank: Any,
    family: Any,
    link: Any,
    nonnegative: bool,
    options: Any,
    **own: Any,
) -> GMLMFit:
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"There is no keyword `{unknown.pop()}` here; there are {known}.")
    options = options | own
    settings = Settings(**{name: options[name] for name in Settings._fields if name in options})
    any_rank, any_ridge = _is_auto("rank", rank), _is_auto("ridge", options.get("ridge"))
    if any_ridge:
        options["ridge"] = None
    if settings.init is not None:
        earlier = model_of(settings.init)
        earlier.require_offset(options.get("offset"))
        x, y = by_name(x, earlier.names), by_name(y, earlier.response_names, "y")
    problem = pose(x, y, 1 if any_rank else rank, family, link, nonnegative, options)
    if settings.init is not None:
        problem = _with_names_of(model_of(settings.init), problem)
    any_rank = any_rank and options.get("format") != "outer"
    if any_rank or any_ridge:
        fit = choose(problem, settings, any_rank, any_ridge, options.get("criterion"))
    else:
        fit = solve(problem, settings)
    only_scoring = settings.max_steps == 0
    announce(fit.status, 3, Status.out_of_steps if only_scoring else Status.success)
    return fit


def _with_names_of(earlier: GMLM, problem: AbstractProblem) -> AbstractProblem:
    """A fit that goes on with plain arrays still knows its columns."""
    model = problem.template
    names = model.names or earlier.names
    response_names = model.response_names or earlier.response_names
    return replace(problem, template=replace(model, names=names, response_names=response_names))


def _is_auto(name: str, value: Any) -> bool:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f'`{name}` must be a number or "auto", not {value!r}.')
    return isinstance(value, str)
