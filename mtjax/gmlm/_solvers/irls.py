"""Alternating iteratively reweighted least squares.

A sweep replaces the deviance by its quadratic model, and minimises that over each factor in
turn. With the predictor W K^T, the covariate factors need one rank x rank matrix per sample, and
the response factors one per entry; no design matrix is formed. A shift of the intercept is solved
for together with every factor.
"""

import math
from typing import ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._batches import chunk_size, map_chunks
from ..._linalg import crossproduct, epsilon
from ..._memory import require_memory
from ..._modules import replace
from .._formats import CP, modes
from .._model import GMLM
from .._problem import Baseline, Flat, Problem
from .base import AbstractAlternating

# Entries are in groups of coupled classes, of one class unless the family is multinomial.
# None stands for a curvature of one everywhere.
Curvature = Float[Array, "samples groups classes classes"] | None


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
        numbers = 4 * block**2 + 3 * len(y) * block + (2 + 2 * classes) * y.size
        if not problem.is_least_squares:
            numbers += 3 * rank**2 * (len(y) + classes * y[0].size)
        remedy = "Lower the rank, or use `solver=mtjax.Gradient(...)`."
        require_memory(numbers * y.dtype.itemsize, f"IRLS at rank {rank}", remedy)

    def sweep(
        self, problem: Problem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        model = problem.model(flat)
        tensor, loadings = model.parameters, model.parameters.loadings()
        first = problem.covariates.partial(tensor.covariate_factors, 0)
        scores = (first * tensor.factors[0].T).sum(axis=-1)
        eta = model.predictor(scores, problem.data.offset)
        if problem.is_least_squares:
            # Gram matrices stand in for the residual, which is never formed.
            slope, curvature = problem.data.y.reshape(len(eta), -1), None
            projected, fitted = slope @ loadings, scores @ (loadings.T @ loadings)
            gradient = projected - fitted
            rest = baseline.sum_of_squares - (scores * (projected + gradient)).sum()
            objective = problem.penalised(model, jnp.maximum(rest, 0))
        else:
            objective = problem.objective(model, eta)
            cold |= jnp.isinf(objective)
            slope, curvature = _quadratic(problem, baseline, model, eta, cold)
            gradient, curvature = slope @ loadings, damping * curvature

        tensor, moved, shift, gain = _covariate_side(
            problem, tensor, first, gradient, curvature, damping
        )
        bias = None if model.bias is None else model.bias.ravel() + loadings @ shift
        scores += moved - shift
        if len(loadings) > 1 and curvature is None:
            hessian = scores.T @ scores
            gradient = crossproduct(scores, slope).T - loadings @ hessian
            tensor, more = _response_factors(problem, tensor, gradient, hessian, damping)
            gain += more
        elif len(loadings) > 1 and curvature is not None:
            slope -= _times(curvature, moved @ loadings.T)
            tensor, shift, more = _response_side(problem, tensor, scores, slope, curvature, damping)
            bias, gain = None if bias is None else bias + shift, gain + more
        family = model.family
        if family.free_parameter is not None:
            value, more = _family_step(problem, model, eta, damping)
            family, gain = family.with_free_parameter(value), gain + more
        return (
            objective,
            problem.flatten(replace(model, parameters=tensor, bias=bias, family=family)),
            gain,
        )


def _times(curvature: Array, change: Array) -> Float[Array, "samples entries"]:
    change = change.reshape(*curvature.shape[:2], 1, -1)
    return (curvature * change).sum(axis=-1).reshape(len(change), -1)


def _quadratic(
    problem: Problem, baseline: Baseline, model: GMLM, eta: Array, cold: Array
) -> tuple[Array, Array]:
    """The slope and curvature at `eta`; without a usable fit, of a model made near the data."""

    def near_the_data() -> Array:
        mean = (model.family.per_trial(problem.data.y)[0] + baseline.mean) / 2
        possible = jnp.isfinite(problem.data.deviances(model.family, model.link, eta))
        unfitted = ~model.parameters.factors[0].any()
        return jnp.where(possible & ~unfitted, eta, problem.predictor_for(mean))

    point = lax.cond(cold, near_the_data, lambda: eta)
    slope, curvature = problem.linearise(model, point)
    classes = model.family.classes_coupled
    curvature = curvature.reshape(len(eta), -1, classes, classes)
    return slope.reshape(len(eta), -1) + _times(curvature, point - eta), curvature


def _solve(matrix: Array, right: Array, damping: Array) -> Array:
    """A Newton step, on the last axes. Directions without curvature are left alone."""
    size = matrix.shape[-1]
    jitter = 4 * max(size, 32) * epsilon(matrix) * damping
    diagonal = jnp.where(matrix > 0, matrix * (1 + jitter), 1)
    if size == 1:
        return right / diagonal
    matrix = jnp.where(np.eye(size, dtype=bool), diagonal, matrix)
    factor = lax.linalg.cholesky(matrix.mT, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), right)


def _covariate_side(
    problem: Problem,
    tensor: CP,
    first: Array,
    gradient: Array,
    curvature: Curvature,
    damping: Array,
) -> tuple[CP, Array, Array, Array]:
    """Update each covariate factor, whole, given the `first` partial contraction.

    Also return the change of W that the fit sees, the part of it that is the same for all
    samples and belongs in the intercept, and the gain.
    """
    loadings, rank, samples = tensor.loadings(), tensor.rank, len(gradient)
    shifts = problem.template.bias is not None
    # The curvature of sample i in its scores is weights[i] * hessian, or hessian[i].
    weights, hessian = None, loadings.T @ loadings
    if curvature is not None:
        weights = jnp.trace(curvature, axis1=2, axis2=3).sum(axis=1)
        if len(loadings) > 1:
            grouped = loadings.reshape(*curvature.shape[1:3], rank)
            pairs = grouped[:, :, None, :, None] * grouped[:, None, :, None, :]
            hessian = jnp.tensordot(curvature, pairs, 3)

    moved, shift, gain = jnp.zeros_like(gradient), jnp.zeros_like(gradient[0]), 0
    sizes = modes(tensor.covariate_shape)
    for mode in (mode for mode, size in enumerate(sizes) if size > 1 or mode == 0):
        factor = tensor.factors[mode]
        design = problem.covariates.partial(tensor.covariate_factors, mode) if mode else first
        if shifts:
            assert weights is not None
            mean = jnp.tensordot(weights / jnp.maximum(weights.sum(), 1e-37), design, 1)
            design = jnp.pad(design - mean, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        size = design.shape[-1]
        if hessian.ndim == 2:
            rooted = design if weights is None else design * jnp.sqrt(weights)[:, None, None]
            normal = crossproduct(*[rooted.reshape(samples, -1)] * 2)
            normal = normal.reshape(rank, size, rank, size) * hessian[:, None, :, None]
        else:
            normal = map_chunks(
                lambda rows, design=design: jnp.einsum(
                    "ran,rnsb->rasb", rows[0], rows[1][..., None] * design
                ),
                (lax.optimization_barrier(design.transpose(1, 2, 0)), hessian.swapaxes(0, 1)),
                chunk_size(design.size),
            )
        right = (design * gradient[..., None]).sum(axis=0)
        if problem.ridge is not None:
            penalty, own = problem.ridge * tensor.gram(mode), np.arange(size) < len(factor)
            normal += penalty[:, None, :, None] * np.diag(own)[:, None, :]
            right -= jnp.pad(penalty @ factor.T, [(0, 0), (0, size - len(factor))])
        step = _solve(normal.reshape(right.size, -1), right.reshape(-1, 1), damping)
        step = step.reshape(rank, size)

        change = (design * step).sum(axis=-1)
        if hessian.ndim == 2:
            gradient -= change @ hessian * (1 if weights is None else weights[:, None])
        else:
            gradient -= (hessian * change[:, None]).sum(axis=-1)
        if shifts:
            shift += step[:, -1] - (mean * step[:, :-1]).sum(axis=1)  # pyright: ignore[reportPossiblyUnboundVariable]
        tensor = tensor.with_factor(mode, factor + step[:, : len(factor)].T)
        moved, gain = moved + change, gain + (step * right).sum()
    return tensor, moved, shift, jnp.asarray(gain)


def _response_side(
    problem: Problem, tensor: CP, scores: Array, slope: Array, curvature: Array, damping: Array
) -> tuple[CP, Array | float, Array]:
    """Update each response factor, row by row. Also return the intercept's change and the gain."""
    before, rank, (samples, groups, classes, _) = tensor.loadings(), tensor.rank, curvature.shape
    shifts, mean = problem.template.bias is not None, jnp.zeros_like(scores[0])
    if shifts:
        weights = jnp.trace(curvature, axis1=2, axis2=3).sum(axis=1)
        mean = weights / jnp.maximum(weights.sum(), 1e-37) @ scores
        scores = jnp.pad(scores - mean, [(0, 0), (0, 1)], constant_values=1)
    gradient = crossproduct(scores, slope).T.reshape(groups, classes, -1)
    pairs = (scores[:, :, None] * scores[:, None]).reshape(samples, -1)
    hessian = crossproduct(pairs, curvature.reshape(samples, -1))
    hessian = hessian.reshape(*scores.shape[1:] * 2, groups, classes, classes).transpose(
        2, 3, 0, 4, 1
    )
    if not shifts:
        tensor, gain = _response_factors(problem, tensor, gradient, hessian, damping)
        return tensor, 0.0, gain

    # Each group's intercept is eliminated: its best change is `alone - follows @ change of K`.
    cross, own = hessian[:, :, rank, :, :rank].reshape(groups, classes, -1), gradient[..., rank:]
    solved = _solve(hessian[:, :, rank, :, rank], jnp.concatenate([own, cross], axis=-1), damping)
    alone, follows = solved[..., :1], solved[..., 1:]
    gradient = gradient[..., :rank] - (cross * alone).sum(axis=1).reshape(groups, classes, rank)
    hessian = hessian[:, :, :rank, :, :rank]
    hessian -= (cross[..., None] * follows[:, :, None]).sum(axis=1).reshape(hessian.shape)
    tensor, gain = _response_factors(problem, tensor, gradient, hessian, damping)
    change = tensor.loadings() - before
    shift = alone[..., 0] - (follows * change.reshape(groups, 1, -1)).sum(axis=-1)
    return tensor, shift.ravel() - change @ mean, gain + (alone * own).sum()


def _response_factors(
    problem: Problem, tensor: CP, gradient: Array, hessian: Array, damping: Array
) -> tuple[CP, Array]:
    """Minimise a quadratic in K, whose Hessian is one matrix for all rows or one for each group."""
    shape, rank, first = tensor.response_shape, tensor.rank, len(tensor.covariate_factors)
    classes = problem.template.family.classes_coupled
    gradient, gain = gradient.reshape(*shape, rank), 0

    def along(factor: Array, mode: int) -> Array:
        return jnp.expand_dims(factor, [axis for axis in range(len(shape)) if axis != mode])

    for mode in (mode for mode, size in enumerate(shape) if size > 1):
        factors, factor = tensor.response_factors, tensor.factors[first + mode]
        others = [along(f, axis) for axis, f in enumerate(factors) if axis != mode]
        design = jnp.broadcast_to(
            math.prod(others, start=jnp.ones((), factor.dtype)), gradient.shape
        )
        axes = tuple(axis for axis in range(len(shape)) if axis != mode)
        right, penalty = (design * gradient).sum(axis=axes), jnp.zeros((rank, rank), factor.dtype)
        if problem.ridge is not None:
            penalty = problem.ridge * tensor.gram(first + mode)
            right -= factor @ penalty
        if hessian.ndim == 2:
            normal = math.prod((f.T @ f for a, f in enumerate(factors) if a != mode), start=hessian)
            step = _solve(normal + penalty, right.T, damping).T
            gradient -= (design * along(step, mode)) @ hessian
        else:
            grouped = design.reshape(-1, classes, rank)
            normal = grouped[..., None, None] * hessian * grouped[:, None, None]
            if classes > 1 and mode == len(shape) - 1:
                normal = normal.sum(axis=0).reshape(right.size, -1)
                normal += jnp.kron(jnp.eye(classes, dtype=normal.dtype), penalty)
                step = _solve(normal, right.reshape(-1, 1), damping).reshape(right.shape)
            else:
                normal = normal.sum(axis=3).reshape(*shape, rank, rank).sum(axis=axes)
                step = _solve(normal + penalty, right[..., None], damping)[..., 0]
            change = (design * along(step, mode)).reshape(-1, 1, 1, classes, rank)
            gradient -= (hessian * change).sum(axis=(3, 4)).reshape(gradient.shape)
        tensor, gain = tensor.with_factor(first + mode, factor + step), gain + (step * right).sum()
    return tensor, jnp.asarray(gain)


def _family_step(problem: Problem, model: GMLM, eta: Array, damping: Array) -> tuple[Array, Array]:
    """A Newton step of at most 1 in the family's own parameter, and its gain."""

    def misfit(value: Array) -> Array:
        return problem.misfit(model.with_family(model.family.with_free_parameter(value)), eta)

    def slope(value: Array) -> Array:
        return jax.jvp(misfit, (value,), (jnp.ones_like(value),))[1]

    value = jnp.asarray(model.family.free_parameter)
    first, second = jax.jvp(slope, (value,), (jnp.ones_like(value),))
    step = jnp.nan_to_num(-first / jnp.maximum(second, abs(first)) / damping)
    return value + step, jnp.nan_to_num(-first * step / 2)
