"""The leave-one-out error of every ridge, from one eigendecomposition."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..._jit import jit
from ..._linalg import epsilon
from .._gram import Cores
from .._problem import Problem, Responses
from .._solve import rounding_level
from .explicit import design
from .spectral import require_spectral_memory, significant, whitened, whitened_gram

# More outputs than this are judged by so many random combinations of them.
_MOST_OUTPUTS = 64


class RidgePath(NamedTuple):
    """Rising ridges, per unit of the mean weight, and the error of each as a share of y's variance.

    The ridges are fixed powers of ten, so a small change of the data leaves the best one as it is.
    `freedom` is the effective number of parameters, the intercept aside, and `departures` the mean
    square by which the left-out predictions differ from the mean, on the scale of the errors.
    """

    ridges: Float[Array, " ridges"]
    errors: Float[Array, " ridges"]
    freedom: Float[Array, " ridges"]
    departures: Float[Array, " ridges"]


class _Spectrum(NamedTuple):
    vectors: Float[Array, "samples directions"]
    values: Float[Array, " directions"]
    # The least ridge that rounding lets a solver tell from none.
    least: Float[Array, ""]
    # Whether the directions span all the samples, so that nothing is residual for every ridge.
    complete: bool


def in_units_of_spread(problem: Problem, values: Responses) -> Responses:
    """Errors in y, scaled so that those of predicting the mean have a sum of squares of one."""
    y = whitened(problem, problem.y.T).T
    largest = jnp.where(y.any(axis=0), abs(y).max(axis=0), 1)
    norms = largest * jnp.maximum(jnp.linalg.norm(y / largest, axis=0), 1)
    return values / norms / y.shape[1] ** 0.5


def _constant_direction(problem: Problem) -> Float[Array, " samples"]:
    return jnp.sqrt(problem.weights / problem.weights.sum()) * problem.intercept


def _path(problem: Problem, spectrum: _Spectrum, decades: int, per_decade: int) -> RidgePath:
    vectors, values, least, complete = spectrum
    y = in_units_of_spread(problem, whitened(problem, problem.y.T).T)
    if y.shape[1] > _MOST_OUTPUTS:
        mixing = np.random.default_rng(0).normal(size=(y.shape[1], _MOST_OUTPUTS))
        y = y @ (mixing / _MOST_OUTPUTS**0.5).astype(y.dtype)
    squares = vectors**2
    projected = vectors.T @ y
    outside = slack = 0
    if not complete:
        outside = y - vectors @ projected
        slack = jnp.maximum(1 - _constant_direction(problem) ** 2 - squares.sum(axis=1), 0)

    def error(ridge: Array) -> tuple[Array, Array]:
        shrunk = 1 / (1 + values / problem.mean_weight / ridge)
        residual = outside + vectors @ (shrunk[:, None] * projected)
        left_out = residual / (slack + squares @ shrunk)[:, None]
        left_out = jnp.where(problem.weights[:, None] > 0, left_out, 0)
        return (left_out**2).sum(), ((y - left_out) ** 2).sum()

    lowest = jnp.ceil(per_decade * jnp.log10(jnp.where(least > 0, least / problem.mean_weight, 1)))
    ridges = 10 ** ((lowest + jnp.arange(decades * per_decade, dtype=y.dtype)) / per_decade)
    errors, departures = lax.map(error, ridges, batch_size=decades)
    freedom = (values / (values + ridges[:, None] * problem.mean_weight)).sum(axis=1)
    return RidgePath(ridges, jnp.where(jnp.isnan(errors), jnp.inf, errors), freedom, departures)


def _decades(least: float) -> int:
    """From this share of the largest eigenvalue, to a ridge that leaves only the mean."""
    return 3 - int(np.log10(least))


def gram_path(problem: Problem, cores: Cores, solved_rows: Array, per_decade: int) -> RidgePath:
    """No ridge is so small that a Gram matrix of `solved_rows` rows would be singular with it."""
    values, vectors = jnp.linalg.eigh(whitened_gram(problem, cores))
    values = jnp.maximum(values, 0)
    constant = _constant_direction(problem)
    vectors -= jnp.outer(constant, constant @ vectors)
    diagonal = values.sum() / problem.live_samples
    eps = epsilon(values)
    least = 4 * jnp.maximum(rounding_level(solved_rows, values) * diagonal, eps * values.max())
    return _path(problem, _Spectrum(vectors, values, least, True), _decades(eps), per_decade)


def _design_path(problem: Problem, per_decade: int) -> RidgePath:
    features = whitened(problem, design(problem, problem.x)).T
    vectors, singular, _ = jnp.linalg.svd(features, full_matrices=False)
    share = epsilon(singular) ** 1.5
    values = singular**2
    spectrum = _Spectrum(vectors * significant(singular), values, share * values.max(), False)
    return _path(problem, spectrum, _decades(share), per_decade)


def choose_alpha(problem: Problem) -> Array:
    """The ridge of least leave-one-out error, each output counting relative to its spread."""
    require_spectral_memory(problem)
    return _choose_alpha(problem)


@jit()
def _choose_alpha(problem: Problem) -> Array:
    fixed = lax.stop_gradient(problem)
    if problem.few_features:
        path = _design_path(fixed, per_decade=8)
    else:
        path = gram_path(fixed, fixed.basis(fixed.x), fixed.live_samples, per_decade=8)
    return path.ridges[jnp.argmin(path.errors)] * problem.mean_weight
