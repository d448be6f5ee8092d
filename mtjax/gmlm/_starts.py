"""Where fits begin."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._jit import array_library, jit
from .._linalg import crossproduct
from .._modules import replace
from ._conditioning import uncentred
from ._covariates.base import AbstractCovariates, khatri_rao_adjoint, modes, slice_maxima
from ._covariates.dense import DenseCovariates
from ._formats import CP, Tucker
from ._formats.base import AbstractFormat
from ._model import GMLM
from ._problem import AbstractProblem, Baseline, Flat

_POWER_ITERATIONS = 6


class Draws(NamedTuple):
    """The randomness of all starts, and a size for each slice of each mode.

    That size undoes the units of a covariate's slice, and is zero for one that no data reaches.
    """

    noise: Float[Array, "starts parameters"]
    reach: list[Array]


@jit("dtype")
def _magnitudes(covariates: AbstractCovariates, dtype: np.dtype) -> list[Array]:
    return covariates.magnitudes(dtype)


def draw(problem: AbstractProblem, count: int, key: Any) -> Draws:
    x, dtype, tensor = problem.covariates, problem.template.dtype, problem.template.parameters
    sizes = x.magnitudes(dtype) if isinstance(x, DenseCovariates) else _magnitudes(x, dtype)
    if problem.has_entrywise_weights:
        seen = problem.data.weights.any(axis=0).astype(dtype)
        sizes += slice_maxima(array_library(seen).broadcast_to(seen, tensor.response_shape))
    else:
        sizes += [np.ones(size, dtype) for size in modes(tensor.response_shape)]
    xp, shape = array_library(sizes), (count, sum(array.size for array in tensor.arrays))
    if key is None:
        noise = np.random.default_rng(0).normal(size=shape).astype(dtype)
    else:
        noise = jax.random.normal(key, shape, dtype)
    sizes = [xp.asarray(size) for size in sizes]
    reach = [(size > 0) * size.max() / xp.where(size > 0, size, 1) for size in sizes]
    return Draws(noise, reach)  # pyright: ignore[reportArgumentType]


def _unit(array: Array, axis: int | None = None) -> Array:
    largest = abs(array).max(axis=axis)
    return array / jnp.where(largest > 0, largest, 1)


@jit("at_zero")
def cold_start(
    problem: AbstractProblem, baseline: Baseline, draws: Draws, index: Array, at_zero: bool
) -> Flat:
    """CP's starts 0, 3, ... and Tucker's first are taken from the data. The rest are random.

    `at_zero` makes the first array zero, for a solver that begins by solving for it.
    """
    model, data, tensor = problem.template, problem.data, problem.template.parameters
    cuts = np.cumsum([array.size for array in tensor.arrays[:-1]], dtype=int)
    pieces = zip(jnp.split(draws.noise[index], cuts), tensor.arrays, strict=True)
    tensor = tensor.with_arrays(new.reshape(old.shape) for new, old in pieces).scaled(draws.reach)
    if model.nonnegative:
        return problem.flatten(_positive_start(problem, baseline, tensor, index % 3 == 0))

    y = model.family.per_trial(data.y)[0]
    residual = y if problem.is_gaussian and model.bias is None else y - baseline.mean
    residual = data.weighted(residual).reshape(len(y), -1)
    if isinstance(tensor, CP) and not problem.is_one_block:
        tensor = lax.fori_loop(
            0,
            jnp.where(index % 3 == 0, _POWER_ITERATIONS, 0),
            lambda _, tensor: _power_iteration(problem, residual, draws.reach, tensor),
            tensor,
        )
    if isinstance(tensor, Tucker) and not problem.is_one_block:
        tensor = lax.cond(
            index == 0, lambda: _hosvd(problem, residual, draws.reach, tensor), lambda: tensor
        )
    if at_zero:
        tensor = tensor.with_array(0, jnp.zeros_like(tensor.arrays[0]))
    else:
        tensor = _modest(problem, baseline, residual, tensor)
    bias = None if model.bias is None else baseline.eta
    return problem.flatten(replace(model, parameters=tensor, bias=bias))


def _power_iteration(
    problem: AbstractProblem, residual: Array, reach: list[Array], tensor: CP
) -> CP:
    """A round of orthogonalised ALS (Sharan and Valiant 2017) on the covariance of x and y.

    Orthogonal columns keep the components from crowding onto the strongest signal.
    """

    def refit(factors: tuple[Array, ...], reach: list[Array], target: Array) -> tuple[Array, ...]:
        for mode, size in enumerate(reach):
            factor = size[:, None] * khatri_rao_adjoint(factors, target)[mode]
            if len(factor) >= tensor.rank:
                factor = jnp.linalg.qr(factor)[0]
            else:
                # A zero column would stay zero in every later sweep.
                factor = jnp.where(factor.any(axis=0), _unit(factor, 0), factors[mode])
            factors = (*factors[:mode], size[:, None] * factor, *factors[mode + 1 :])
        return factors

    split, covariates = tensor.split, problem.covariates
    target = covariates.backproject(residual @ tensor.loadings())
    left = refit(tensor.covariate_factors, reach[:split], target)
    target = crossproduct(covariates.contract(left), residual).T
    return tensor.with_arrays(left + refit(tensor.response_factors, reach[split:], target))


def _hosvd(problem: AbstractProblem, residual: Array, reach: list[Array], tensor: Any) -> Tucker:
    """The leading directions of each mode of the covariance of x and y, and its core in those."""

    def directions(target: Array, first: int, count: int) -> list[Array]:
        factors = list(tensor.factors[first : first + count])
        target = target.reshape(*map(len, factors), -1)
        for mode, (factor, size) in enumerate(zip(factors, reach[first:], strict=False)):
            rows = size[:, None] * jnp.moveaxis(target, mode, 0).reshape(len(size), -1)
            found = jnp.linalg.svd(_unit(rows), full_matrices=False)[0][:, : factor.shape[1]]
            factors[mode] = factor.at[:, : found.shape[1]].set(size[:, None] * found)
        return factors

    split, covariates = tensor.split, problem.covariates
    left = directions(covariates.backproject(residual @ tensor.loadings()), 0, split)
    target = crossproduct(residual, covariates.project(functools.reduce(jnp.kron, left)))
    right = directions(target, split, len(tensor.factors) - split)
    core = _unit(crossproduct(target, functools.reduce(jnp.kron, right))).reshape(tensor.core.shape)
    # A core of too low a rank would keep that rank.
    return tensor.with_arrays([*left, *right, core + 1e-3 * tensor.core])


def _parts(tensor: AbstractFormat, slope: AbstractFormat) -> Array:
    """What each bond of the first array adds to a linear function that has this slope."""
    axes = tuple(axis for axis, label in enumerate(tensor.wiring[0]) if isinstance(label, int))
    return (tensor.arrays[0] * slope.arrays[0]).sum(axis=axes, keepdims=True)


def _modest(
    problem: AbstractProblem, baseline: Baseline, residual: Array, tensor: AbstractFormat
) -> AbstractFormat:
    """Turn each component downhill, and size all to a fraction of the predictor's likely spread."""
    tensor, model = tensor.with_arrays(map(_unit, tensor.arrays)), problem.template
    eta, pull = jax.vjp(lambda tensor: tensor.contract(problem.covariates), tensor)
    rising = jax.grad(lambda eta: model.link.mean(eta).sum())(baseline.eta).sum() >= 0
    downhill = (_parts(tensor, pull(residual.reshape(eta.shape))[0]) >= 0) == rising
    constant = replace(model, bias=jnp.ones(tensor.response_shape, eta.dtype))
    curvature = problem.curved(model, baseline, constant, problem.scores(model))
    spread, size = (
        jnp.sqrt((baseline.deviance + baseline.rounding) / curvature),
        jnp.sqrt((eta**2).mean()),
    )
    change = (
        jnp.where(downhill, 0.2, -0.2).astype(eta.dtype) * spread / jnp.where(size > 0, size, 1)
    )
    return tensor.with_array(0, tensor.arrays[0] * change).balanced()


def _positive_start(
    problem: AbstractProblem, baseline: Baseline, noise: AbstractFormat, informed: Array
) -> GMLM:
    """Random positive arrays, the response's around its margins, that match the mean count."""
    model, power = problem.template, jnp.where(informed, 1, 0.5)
    ones = [jnp.ones(size, model.dtype) for size in modes(noise.covariate_shape)]
    tensor = noise.scaled(ones + [margin**power for margin in baseline.margins or ()])
    tensor = tensor.with_arrays(_unit(abs(array)) for array in tensor.arrays)
    parts = _parts(tensor, jax.grad(problem.total_rate)(tensor, baseline.pooled))
    weights = 1 if problem.data.weights is None else problem.data.weights.mean()
    entries = float(problem.covariates.samples * math.prod(noise.response_shape))
    change = baseline.mean.mean() * weights * entries / parts.size / jnp.where(parts > 0, parts, 1)
    tensor = tensor.with_array(0, tensor.arrays[0] * change).balanced()
    bias = None if model.bias is None else jnp.sqrt(baseline.mean / 100)
    return replace(model, parameters=jax.tree.map(jnp.sqrt, tensor), bias=bias)


@jit()
def warm_start(problem: AbstractProblem, init: GMLM, centre: AbstractCovariates | None) -> Flat:
    model = replace(problem.template, parameters=init.parameters)
    if model.bias is not None:
        model = replace(model, bias=model.bias if init.bias is None else init.bias)
        model = uncentred(model, centre, -1)
    free, own = init.family.free_parameter, model.family.free_parameter
    if free is not None and own is not None and free.shape == own.shape:
        model = replace(model, family=model.family.with_free_parameter(free))
    flat = problem.flatten(model)
    return abs(flat) if model.nonnegative else flat
