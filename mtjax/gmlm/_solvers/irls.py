"""Alternating iteratively reweighted least squares."""

from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._linalg import crossproduct, epsilon
from ..._modules import replace
from .._covariance import along_modes, precisions
from .._dense_problem import linearise, misfit, predictor_for
from .._families.tensor_normal import TensorNormal
from .._formats import OuterProduct
from .._likelihood import Observations
from .._model import GMLM
from .._problem import AbstractProblem, Baseline, Flat
from .._samples import over_samples, total
from .base import AbstractAlternating
from .covariate_side import ScoreQuadratic, as_block, update_covariate_side
from .design import Design, covariate_design
from .newton import solve
from .response_side import update_response_side, update_responses_and_intercept


@final
class IRLS(AbstractAlternating):
    """Alternating reweighted least squares: the default of `fit_gmlm` and `fit_totr`.

    A sweep costs O(rank^2 * size of y + rank * size of x + samples * (rank * N)^2), N being a
    covariate mode's size. With Gaussian errors and no entrywise weights, the first term has one
    factor of the rank less. `accelerate=False` turns off the momentum between sweeps.

    >>> x = np.random.default_rng(0).normal(size=(50, 3, 4))
    >>> fit = mtjax.fit_gmlm(x, x[:, 0, 0], rank=1, solver=mtjax.IRLS())
    >>> bool(fit.deviance < 1e-12)
    True
    """

    horizon: ClassVar[float] = 100
    starts_at_zero: ClassVar[bool] = True

    def default_tol(self, problem: AbstractProblem) -> float:
        # An ordinary GLM's coefficients are wanted to many digits, and its steps are cheap.
        return 1e-18 if problem.is_one_block else 1e-10

    def check(self, problem: AbstractProblem) -> None:
        model, y = problem.template, problem.data.y
        if model.nonnegative:
            raise ValueError("`IRLS` cannot keep factors non-negative; use `Multiplicative()`.")
        tensor, classes = model.parameters, model.family.classes_coupled
        if isinstance(tensor, OuterProduct):
            block = classes * max(map(len, tensor.factors))
            curvatures = y.size * (1 if problem.is_least_squares else block)
        else:
            sizes = [tensor.arrays[index].size for index in tensor.side(False)]
            block, rows = max(*sizes, tensor.width * classes), len(y) + classes * y.size // len(y)
            curvatures = 0 if problem.is_least_squares else tensor.width**2 * rows
        numbers = 4 * block**2 + 3 * len(y) * block + 2 * y.size + 3 * curvatures
        problem.require_memory(numbers, "Lower the rank, or use `solver=mtjax.Gradient(...)`.")

    def sweep(
        self, problem: AbstractProblem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        model = problem.model(flat)
        tensor, family = model.parameters, model.family
        if isinstance(tensor, OuterProduct):
            scores = problem.scores(model)
            rest, new, gain = _outer_sweep(problem, baseline, model, scores, damping, cold)
        else:
            first = covariate_design(tensor, problem.covariates, 0)
            scores = first.apply(as_block(tensor, 0, first, tensor.arrays[0]))
            if problem.is_least_squares:
                rest, new, gain = _gram_sweep(problem, baseline, model, first, scores, damping)
            else:
                rest, new, gain = _sweep(problem, baseline, model, first, scores, damping, cold)
        if isinstance(family, TensorNormal):
            residual = problem.data.y - new.parameters.contract(problem.covariates)
            family, more = family.improved(residual)
            rest, gain = total(misfit, problem.data, model, scores), gain + more
        elif family.free_parameter is not None:
            value, more = _family_step(problem, model, scores, damping)
            family, gain = family.with_free_parameter(value), gain + more
        return problem.penalised(model, rest), problem.flatten(replace(new, family=family)), gain


def _whiteners(model: GMLM) -> list[Array | None]:
    return model.family.whiteners if isinstance(model.family, TensorNormal) else []


def _gram_sweep(
    problem: AbstractProblem,
    baseline: Baseline,
    model: GMLM,
    first: Design,
    scores: Array,
    damping: Array,
) -> tuple[Array, GMLM, Array]:
    """Plain least squares, in which Gram matrices stand in for the residual."""
    y, loadings = problem.data.y.reshape(len(scores), -1), model.parameters.loadings()
    roots, shape = _whiteners(model), (*model.parameters.response_shape, -1)

    def precise(columns: Array) -> Array:
        return along_modes(precisions(roots), columns.reshape(shape), 0).reshape(columns.shape)

    def total_misfit() -> Array:
        return total(misfit, problem.data, model, scores)

    projected, hessian = y @ precise(loadings), loadings.T @ precise(loadings)
    quadratic = ScoreQuadratic(projected - scores @ hessian, hessian, None)
    deviance = baseline.sum_of_squares - (scores * (projected + quadratic.gradient)).sum()
    if model.family.independent:
        # That difference loses the digits of a close fit, which then needs its residual.
        close = epsilon(deviance) ** 0.75 * (deviance + problem.constant) < baseline.rounding
        deviance = jax.lax.cond(close, total_misfit, lambda: deviance)
    tensor, moved, _, gain = update_covariate_side(
        problem, model.parameters, first, quadratic, damping
    )
    if len(loadings) > 1:
        scores += moved
        hessian = scores.T @ scores
        gradient = precise(crossproduct(scores, y).T - loadings @ hessian)
        tensor, _, more = update_response_side(problem, tensor, gradient, hessian, damping, roots)
        gain += more
    return jnp.maximum(deviance, 0), replace(model, parameters=tensor), gain


def _outer_sweep(
    problem: AbstractProblem,
    baseline: Baseline,
    model: GMLM,
    scores: Array,
    damping: Array,
    cold: Array,
) -> tuple[Array, GMLM, Array]:
    """The whole predictor takes the place of K, with one column."""
    data, classes, bias = problem.data, model.family.classes_coupled, model.bias
    if problem.is_least_squares:
        hessian = jnp.ones((1, 1), scores.dtype)
        slope = model.family.information(hessian[0, 0], data.y - model.predictor(scores, None))
    else:
        slope, hessian = _quadratic(data, model, scores, baseline, damping, cold)
        hessian = hessian.reshape(-1, classes, 1, classes, 1)
    tensor, slope, gain = update_response_side(
        problem, model.parameters, slope[..., None], hessian, damping, _whiteners(model)
    )
    if bias is not None:
        slope = slope.sum(axis=0).reshape(-1, classes, 1)
        step = solve(hessian.reshape(len(scores), -1, classes, classes).sum(axis=0), slope, damping)
        bias, gain = bias.ravel() + step.ravel(), gain + (step * slope).sum()
    return misfit(data, model, scores), replace(model, parameters=tensor, bias=bias), gain


def _sweep(
    problem: AbstractProblem,
    baseline: Baseline,
    model: GMLM,
    first: Design,
    scores: Array,
    damping: Array,
    cold: Array,
) -> tuple[Array, GMLM, Array]:
    """Replace the deviance by a quadratic, once, and minimise that over each factor in turn."""
    loadings, classes = model.parameters.loadings(), model.family.classes_coupled
    grouped = loadings.reshape(-1, classes, model.parameters.width)

    def in_scores(data: Observations, model: GMLM, scores: Array) -> tuple[Array, tuple[Any, ...]]:
        slope, curvature = _quadratic(data, model, scores, baseline, damping, cold)
        pairs = grouped[:, :, None, :, None] * grouped[:, None, :, None, :]
        hessian = jnp.tensordot(curvature, pairs, 3) if len(loadings) > 1 else None
        weights = (curvature * jnp.eye(classes, dtype=slope.dtype)).sum(axis=(1, 2, 3))
        return misfit(data, model, scores), (slope @ loadings, hessian, weights)

    deviance, (gradient, hessian, weights) = over_samples(in_scores, problem.data, model, scores)
    quadratic = ScoreQuadratic(
        gradient, loadings.T @ loadings if hessian is None else hessian, weights
    )
    tensor, moved, shift, gain = update_covariate_side(
        problem, model.parameters, first, quadratic, damping
    )
    bias = None if model.bias is None else model.bias.ravel() + loadings @ shift

    def in_loadings(
        data: Observations, model: GMLM, scores: Array, moved: Array, design: Array
    ) -> tuple[Array, Array]:
        slope, curvature = _quadratic(data, model, scores, baseline, damping, cold)
        change = (moved @ loadings.T).reshape(len(slope), -1, 1, classes)
        slope -= (curvature * change).sum(axis=-1).reshape(slope.shape)
        pairs = (design[:, :, None] * design[:, None]).reshape(len(slope), -1)
        hessian = crossproduct(pairs, curvature.reshape(len(slope), -1))
        hessian = hessian.reshape(*design.shape[1:] * 2, -1, classes, classes)
        gradient = crossproduct(design, slope).T.reshape(len(grouped), classes, -1)
        return gradient, hessian.transpose(2, 3, 0, 4, 1)

    design = scores + moved - shift
    if len(loadings) > 1 and bias is None:
        sums = total(in_loadings, problem.data, model, scores, moved, design)
        tensor, _, more = update_response_side(problem, tensor, sums[0], sums[1], damping)
        gain += more
    elif len(loadings) > 1 and bias is not None:
        mean = quadratic.mean(design)
        design = jnp.pad(design - mean, [(0, 0), (0, 1)], constant_values=1)
        sums = total(in_loadings, problem.data, model, scores, moved, design)
        tensor, shift, more = update_responses_and_intercept(
            problem, tensor, sums[0], sums[1], damping
        )
        bias, gain = bias + shift - (tensor.loadings() - loadings) @ mean, gain + more
    return deviance, replace(model, parameters=tensor, bias=bias), gain


def _quadratic(
    data: Observations, model: GMLM, scores: Array, baseline: Baseline, damping: Array, cold: Array
) -> tuple[Float[Array, "samples entries"], Float[Array, "samples groups classes classes"]]:
    """The slope and damped curvature in the predictor, made safe for a `cold` step.

    Entries are in groups of coupled classes, of one class unless the family is multinomial.
    """
    family, link, classes = model.family, model.link, model.family.classes_coupled
    eta = model.predictor(scores, data.offset)
    if family.allows_any_predictor(link):
        slope, curvature = linearise(data, model, eta)
        if classes == 1:
            # The predictor is a logarithm or the like, and should move by a few units at most.
            curvature = jnp.maximum(curvature, cold * abs(slope) / 3)
    else:
        # With no fit yet, or an impossible mean, the quadratic is taken near the data instead.
        possible = jnp.isfinite(data.deviances(family, link, eta)) & ~cold
        mean = (family.per_trial(data.y)[0] + baseline.mean) / 2
        point = jnp.where(possible, eta, predictor_for(model, mean))
        slope, curvature = linearise(data, model, point)
        slope += curvature * (point - eta)
    return slope.reshape(len(eta), -1), damping * curvature.reshape(len(eta), -1, classes, classes)


def _family_step(
    problem: AbstractProblem, model: GMLM, scores: Array, damping: Array
) -> tuple[Array, Array]:
    """A Newton step of at most 1 in the family's own parameter, and its gain."""

    def at(value: Array) -> Array:
        changed = model.with_family(model.family.with_free_parameter(value))
        return total(misfit, problem.data, changed, scores)

    def slope(value: Array) -> Array:
        return jax.jvp(at, (value,), (jnp.ones_like(value),))[1]

    value = jnp.asarray(model.family.free_parameter)
    first, second = jax.jvp(slope, (value,), (jnp.ones_like(value),))
    step = jnp.nan_to_num(-first / jnp.maximum(second, abs(first)) / damping)
    return value + step, jnp.nan_to_num(-first * step / 2)
