"""Alternating iteratively reweighted least squares."""

from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._linalg import crossproduct
from ..._memory import require_memory
from ..._modules import replace
from .._formats import modes
from .._likelihood import Observations
from .._model import GMLM
from .._problem import Baseline, Flat, Problem, linearise, misfit, predictor_for
from .._samples import over_samples, total
from .base import AbstractAlternating
from .blocks import (
    ScoreQuadratic,
    update_covariate_factors,
    update_response_factors,
    update_responses_and_intercept,
)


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

    def default_tol(self, problem: Problem) -> float:
        # An ordinary GLM's coefficients are wanted to many digits, and its steps are cheap.
        return 1e-18 if problem.is_one_block else 1e-10

    def check(self, problem: Problem) -> None:
        model, y = problem.template, problem.data.y
        if model.nonnegative:
            raise ValueError("`IRLS` cannot keep factors non-negative; use `Multiplicative()`.")
        rank, classes = model.parameters.rank, model.family.classes_coupled
        block = rank * max(*modes(model.parameters.covariate_shape), classes)
        numbers = 4 * block**2 + 3 * len(y) * block + 2 * y.size
        if not problem.is_least_squares:
            numbers += 3 * rank**2 * (len(y) + classes * y[0].size)
        remedy = "Lower the rank, or use `solver=mtjax.Gradient(...)`."
        require_memory(numbers * y.dtype.itemsize, f"IRLS at rank {rank}", remedy)

    def sweep(
        self, problem: Problem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        model = problem.model(flat)
        first = problem.covariates.partial(model.parameters.covariate_factors, 0)
        scores = (first * model.parameters.factors[0].T).sum(axis=-1)
        if problem.is_least_squares:
            rest, model, gain = _gram_sweep(problem, baseline, model, first, scores, damping)
        else:
            rest, model, gain = _sweep(problem, baseline, model, first, scores, damping, cold)
        return problem.penalised(problem.model(flat), rest), problem.flatten(model), gain


def _gram_sweep(
    problem: Problem, baseline: Baseline, model: GMLM, first: Array, scores: Array, damping: Array
) -> tuple[Array, GMLM, Array]:
    """Plain least squares, in which Gram matrices stand in for the residual."""
    y, loadings = problem.data.y.reshape(len(scores), -1), model.parameters.loadings()
    projected, hessian = y @ loadings, loadings.T @ loadings
    quadratic = ScoreQuadratic(projected - scores @ hessian, hessian, None)
    deviance = baseline.sum_of_squares - (scores * (projected + quadratic.gradient)).sum()
    tensor, moved, _, gain = update_covariate_factors(
        problem, model.parameters, first, quadratic, damping
    )
    if len(loadings) > 1:
        scores += moved
        hessian = scores.T @ scores
        gradient = crossproduct(scores, y).T - loadings @ hessian
        tensor, more = update_response_factors(problem, tensor, gradient, hessian, damping)
        gain += more
    return jnp.maximum(deviance, 0), replace(model, parameters=tensor), gain


def _sweep(
    problem: Problem,
    baseline: Baseline,
    model: GMLM,
    first: Array,
    scores: Array,
    damping: Array,
    cold: Array,
) -> tuple[Array, GMLM, Array]:
    """Replace the deviance by a quadratic, once, and minimise that over each factor in turn."""
    loadings, classes = model.parameters.loadings(), model.family.classes_coupled
    grouped = loadings.reshape(-1, classes, model.parameters.rank)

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
    tensor, moved, shift, gain = update_covariate_factors(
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
        tensor, more = update_response_factors(problem, tensor, sums[0], sums[1], damping)
        gain += more
    elif len(loadings) > 1 and bias is not None:
        mean = quadratic.mean(design)
        design = jnp.pad(design - mean, [(0, 0), (0, 1)], constant_values=1)
        sums = total(in_loadings, problem.data, model, scores, moved, design)
        tensor, shift, more = update_responses_and_intercept(
            problem, tensor, sums[0], sums[1], damping
        )
        bias, gain = bias + shift - (tensor.loadings() - loadings) @ mean, gain + more
    family = model.family
    if family.free_parameter is not None:
        value, more = _family_step(problem, model, scores, damping)
        family, gain = family.with_free_parameter(value), gain + more
    return deviance, replace(model, parameters=tensor, bias=bias, family=family), gain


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
    problem: Problem, model: GMLM, scores: Array, damping: Array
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
