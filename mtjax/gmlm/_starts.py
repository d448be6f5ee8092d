"""Where fits begin."""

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
from ._covariates import khatri_rao, khatri_rao_adjoint
from ._formats import CP, modes
from ._model import GMLM
from ._problem import Baseline, Flat, Problem, diagonal_curvature

_POWER_ITERATIONS = 6


class Draws(NamedTuple):
    """The randomness of all starts, and a size for each row of a factor.

    That size undoes the units of a covariate's slice, and is zero for a row that no data reaches.
    """

    noise: Float[Array, "starts rows rank"]
    reach: Float[Array, " rows"]


def draw(problem: Problem, count: int, key: Any) -> Draws:
    x, data, tensor = problem.covariates.magnitudes(), problem.data, problem.template.parameters
    xp = array_library(x, data.weights)
    seen = True if data.weights is None else data.weights.any(axis=0)
    seen = xp.broadcast_to(seen, modes(tensor.response_shape)).astype(x.dtype)
    sizes = xp.concatenate(
        [
            xp.moveaxis(side, mode, 0).reshape(size, -1).max(axis=1) / xp.maximum(side.max(), 1e-37)
            for side in (x.reshape(modes(tensor.covariate_shape)), seen)
            for mode, size in enumerate(side.shape)
        ]
    )
    shape = count, len(sizes), tensor.rank
    if key is None:
        noise = np.random.default_rng(0).normal(size=shape).astype(x.dtype)
    else:
        noise = jax.random.normal(key, shape, x.dtype)
    return Draws(noise, (sizes > 0) / xp.where(sizes > 0, sizes, 1))  # pyright: ignore[reportArgumentType]


def _unit_columns(factor: Array) -> Array:
    largest = abs(factor).max(axis=0)
    return factor / jnp.where(largest > 0, largest, 1)


@jit("at_zero")
def cold_start(
    problem: Problem, baseline: Baseline, draws: Draws, index: Array, at_zero: bool
) -> Flat:
    """Starts 0, 3, ... are taken from the data, and the rest are random.

    `at_zero` makes the first factor zero, for a solver that begins by solving for it.
    """
    model, data = problem.template, problem.data
    cuts = np.cumsum([len(factor) for factor in model.parameters.factors[:-1]])
    reach = jnp.split(draws.reach[:, None], cuts)
    tensor = model.parameters.with_factors(
        jnp.split(draws.noise[index] * draws.reach[:, None], cuts)
    )
    if model.nonnegative:
        return problem.flatten(_positive_start(problem, baseline, tensor, index % 3 == 0))

    y = model.family.per_trial(data.y)[0]
    residual = y if problem.is_gaussian and model.bias is None else y - baseline.mean
    residual = data.weighted(residual).reshape(len(y), -1)
    if not problem.is_one_block:
        tensor = lax.fori_loop(
            0,
            jnp.where(index % 3 == 0, _POWER_ITERATIONS, 0),
            lambda _, tensor: _power_iteration(problem, residual, reach, tensor),
            tensor,
        )
    if at_zero:
        tensor = tensor.with_factor(0, jnp.zeros_like(tensor.factors[0]))
    else:
        tensor = _modest(problem, baseline, residual, tensor)
    bias = None if model.bias is None else baseline.eta
    return problem.flatten(replace(model, parameters=tensor, bias=bias))


def _power_iteration(problem: Problem, residual: Array, reach: list[Array], tensor: CP) -> CP:
    """A round of orthogonalised ALS (Sharan and Valiant 2017) on the covariance of x and y.

    Orthogonal columns keep the components from crowding onto the strongest signal.
    """

    def refit(factors: tuple[Array, ...], reach: list[Array], target: Array) -> tuple[Array, ...]:
        for mode, size in enumerate(reach):
            factor = size * khatri_rao_adjoint(factors, mode, target)
            if len(factor) >= tensor.rank:
                factor = jnp.linalg.qr(factor)[0]
            else:
                # A zero column would stay zero in every later sweep.
                factor = jnp.where(factor.any(axis=0), _unit_columns(factor), factors[mode])
            factors = (*factors[:mode], size * factor, *factors[mode + 1 :])
        return factors

    split, covariates = len(tensor.covariate_factors), problem.covariates
    target = covariates.backproject(residual @ tensor.loadings())
    left = refit(tensor.covariate_factors, reach[:split], target)
    target = crossproduct(covariates.project(khatri_rao(left)), residual).T
    return tensor.with_factors(left + refit(tensor.response_factors, reach[split:], target))


def _modest(problem: Problem, baseline: Baseline, residual: Array, tensor: CP) -> CP:
    """Turn each component downhill, and size it to a fraction of the predictor's likely spread."""
    tensor = tensor.with_factors(map(_unit_columns, tensor.factors))
    scores, loadings = tensor.scores(problem.covariates), tensor.loadings()
    curvature = diagonal_curvature(problem.data, problem.template, baseline.at(problem.data))
    spread = jnp.sqrt((baseline.deviance + baseline.rounding) / curvature.sum() / tensor.rank)
    rising = jax.grad(lambda eta: problem.template.link.mean(eta).sum())(baseline.eta).sum() >= 0
    downhill = jnp.where(((scores * (residual @ loadings)).sum(axis=0) >= 0) == rising, 1, -1)
    size = jnp.sqrt((scores**2).mean(axis=0) * (loadings**2).mean(axis=0))
    change = 0.2 * downhill * spread / jnp.where(size > 0, size, 1)
    return tensor.with_factor(0, tensor.factors[0] * change).normalised()


def _positive_start(problem: Problem, baseline: Baseline, noise: CP, informed: Array) -> GMLM:
    """Random positive factors, the response's around its margins, that match the mean count."""
    model, split = problem.template, len(noise.covariate_factors)
    mean = baseline.mean.reshape(modes(noise.response_shape))
    factors = [abs(factor) for factor in noise.factors]
    for mode, size in enumerate(mean.shape):
        margin = jnp.moveaxis(mean, mode, 0).reshape(size, -1).mean(axis=1, keepdims=True)
        factors[split + mode] *= margin ** jnp.where(informed, 1, 0.5)
    tensor = noise.with_factors(map(_unit_columns, factors))
    size = math.prod(a.mean(axis=0) for a in (tensor.scores(problem.covariates), tensor.loadings()))
    change = mean.mean() / tensor.rank / jnp.where(size > 0, size, 1)
    tensor = tensor.with_factor(0, tensor.factors[0] * change).normalised()
    bias = None if model.bias is None else jnp.sqrt(baseline.mean / 100)
    return replace(model, parameters=jax.tree.map(jnp.sqrt, tensor), bias=bias)


@jit()
def warm_start(problem: Problem, init: GMLM, centre: Array | None) -> Flat:
    model = replace(problem.template, parameters=init.parameters)
    if model.bias is not None:
        model = replace(model, bias=model.bias if init.bias is None else init.bias)
        model = model if centre is None else uncentred(model, centre, -1)
    free = init.family.free_parameter
    if free is not None and model.family.free_parameter is not None:
        model = replace(model, family=model.family.with_free_parameter(free))
    flat = problem.flatten(model)
    return abs(flat) if model.nonnegative else flat
