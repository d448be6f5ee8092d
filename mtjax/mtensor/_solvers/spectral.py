"""What the eigenvectors give: truncation, and the leave-one-out error of every ridge."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ..._inputs import as_count
from ..._jit import jit
from ..._linalg import epsilon, leading_subspace
from .._gram import Cores, gram
from .._problem import Problem
from .._result import MTensorFit
from .._solve import rounding_level
from .base import AbstractMTensorSolver
from .explicit import design, fit_directions
from .features import Span, fit_span

_ALPHAS = 128


@final
class Truncated(AbstractMTensorSolver):
    """Fit within the leading `rank` singular directions of the weighted m-tensor.

    With an intercept they are those of the centred m-tensor, and the constant comes on top.
    Directions that are only rounding error are left out. The cost is an eigendecomposition.

    >>> x = np.random.default_rng(0).uniform(size=(40, 6))
    >>> int(mtjax.fit_mtensor(x, x.sum(axis=1), solver=mtjax.Truncated(10)).rank)
    11
    """

    rank: int = eqx.field(static=True, converter=lambda rank: as_count("rank", rank))

    def solve(self, problem: Problem) -> MTensorFit:
        _require_memory(problem)
        return _truncate(problem, min(self.rank, problem.samples, problem.features))


def _require_memory(problem: Problem) -> None:
    problem.require_memory(
        problem.samples * (5 * min(problem.samples, problem.features) + problem.basis.scale.size),
        "Use `solver=mtjax.ALI(max_rows=...)`, which needs no eigendecomposition.",
    )


def _whitened(problem: Problem, values: Array) -> Array:
    """Weigh the last axis by root weights, after taking out its mean if there is an intercept."""
    weights, live = problem.weights, problem.weights > 0
    if problem.intercept:
        values = values - (values @ weights / weights.sum())[..., None]
    return values * jnp.sqrt(jnp.where(live, weights, 1)) * live


def _whitened_gram(problem: Problem, cores: Cores) -> Array:
    matrix = gram(cores, excess=True) + (0 if problem.intercept else 1)
    return _whitened(problem, _whitened(problem, matrix).T)


def _significant(values: Array) -> Array:
    return values > 16 * epsilon(values) * values.max()


@jit("rank")
def _truncate(problem: Problem, rank: int) -> MTensorFit:
    if problem.few_features:
        whitened = _whitened(problem, design(problem, problem.x))
        values, vectors = leading_subspace(whitened @ whitened.T, rank)
        directions = vectors * _significant(values)
        if problem.intercept:
            mean = design(problem, problem.x) @ problem.weights / problem.weights.sum()
            directions = directions.at[0].add(-mean @ directions)
            directions = jnp.column_stack([jnp.arange(len(mean)) == 0, directions])
        return fit_directions(problem, directions, None)

    cores, live = problem.basis(problem.x), problem.weights > 0
    values, vectors = leading_subspace(_whitened_gram(problem, cores), rank)
    root = jnp.sqrt(jnp.where(live, problem.weights, 1)) * live
    mixing = root[:, None] * vectors / jnp.where(_significant(values), values, jnp.inf)
    constants = mixing.sum(axis=0)
    if problem.intercept:
        share = problem.weights / problem.weights.sum()
        mixing = mixing - jnp.outer(share, constants)
        constants = jnp.append(1, -share @ gram(cores, excess=True) @ mixing)
        mixing = jnp.pad(mixing, [(0, 0), (1, 0)])
    rows = jnp.where(live, jnp.arange(problem.samples, dtype=jnp.int32), -1)
    return fit_span(problem, Span(rows, cores, mixing, constants), None)


def choose_alpha(problem: Problem) -> Array:
    """The ridge of least leave-one-out error, each output counting relative to its spread."""
    _require_memory(problem)
    return _choose_alpha(problem)


@jit()
def _choose_alpha(problem: Problem) -> Array:
    problem = lax.stop_gradient(problem)
    weights, y = problem.weights, _whitened(problem, problem.y.T).T
    y = y / jnp.where(y.any(axis=0), abs(y).max(axis=0), 1)
    y = y / jnp.maximum(jnp.linalg.norm(y, axis=0), 1)
    constant = jnp.sqrt(weights / weights.sum()) * problem.intercept
    if problem.few_features:
        whitened = _whitened(problem, design(problem, problem.x)).T
        vectors, values, _ = jnp.linalg.svd(whitened, full_matrices=False)
        vectors, values = vectors * _significant(values), values**2
        # What lies outside the span of the features is residual for every ridge.
        outside = y - vectors @ (vectors.T @ y)
        slack = jnp.maximum(1 - constant**2 - (vectors**2).sum(axis=1), 0)
    else:
        values, vectors = jnp.linalg.eigh(_whitened_gram(problem, problem.basis(problem.x)))
        vectors, values = vectors - jnp.outer(constant, constant @ vectors), jnp.maximum(values, 0)
        outside = slack = 0
    squares, projected = vectors**2, vectors.T @ y

    def error(alpha: Array) -> Array:
        shrunk = alpha / (values + alpha)
        residual = outside + vectors @ (shrunk[:, None] * projected)
        loo = residual / (slack + squares @ shrunk)[:, None]
        return jnp.where(weights[:, None] > 0, loo**2, 0).sum()

    top = jnp.where(values.max() > 0, values.max(), 1)
    least = jnp.maximum(
        4 * rounding_level(problem.samples, y) * values.sum() / problem.samples,
        4 * epsilon(y) * top,
    )
    least = epsilon(y) ** 1.5 * top if problem.few_features else least
    alphas = jnp.geomspace(least, 1e3 * top, _ALPHAS, dtype=y.dtype)
    errors = lax.map(error, alphas, batch_size=16)
    return alphas[jnp.argmin(jnp.where(jnp.isnan(errors), jnp.inf, errors))]
