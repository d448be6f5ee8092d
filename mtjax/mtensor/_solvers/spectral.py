"""Truncation to the leading singular directions."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ..._inputs import as_count
from ..._jit import jit
from ..._linalg import epsilon, leading_subspace
from .._gram import Cores, gram
from .._problem import Problem
from .._result import MTensorFit
from .base import AbstractMTensorSolver
from .explicit import design, fit_directions
from .features import Span, fit_span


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
        require_spectral_memory(problem)
        return _truncate(problem, min(self.rank, problem.samples, problem.features))


def require_spectral_memory(problem: Problem) -> None:
    problem.require_memory(
        problem.samples * (5 * min(problem.samples, problem.features) + problem.basis.scale.size),
        "Use `solver=mtjax.ALI(max_rows=...)`, which needs no eigendecomposition.",
    )


def whitened(problem: Problem, values: Array) -> Array:
    """Weigh the last axis by root weights, after taking out its mean if there is an intercept."""
    weights, live = problem.weights, problem.weights > 0
    if problem.intercept:
        values = values - (values @ weights / weights.sum())[..., None]
    return values * jnp.sqrt(jnp.where(live, weights, 1)) * live


def whitened_gram(problem: Problem, cores: Cores) -> Array:
    matrix = gram(cores, excess=True) + (0 if problem.intercept else 1)
    return whitened(problem, whitened(problem, matrix).T)


def significant(values: Array) -> Array:
    return values > 16 * epsilon(values) * values.max()


@jit("rank")
def _truncate(problem: Problem, rank: int) -> MTensorFit:
    if problem.few_features:
        features = whitened(problem, design(problem, problem.x))
        values, vectors = leading_subspace(features @ features.T, rank)
        directions = vectors * significant(values)
        if problem.intercept:
            mean = design(problem, problem.x) @ problem.weights / problem.weights.sum()
            directions = directions.at[0].add(-mean @ directions)
            directions = jnp.column_stack([jnp.arange(len(mean)) == 0, directions])
        return fit_directions(problem, directions, None)

    cores, live = problem.basis(problem.x), problem.weights > 0
    values, vectors = leading_subspace(whitened_gram(problem, cores), rank)
    root = jnp.sqrt(jnp.where(live, problem.weights, 1)) * live
    mixing = root[:, None] * vectors / jnp.where(significant(values), values, jnp.inf)
    constants = mixing.sum(axis=0)
    if problem.intercept:
        share = problem.weights / problem.weights.sum()
        mixing = mixing - jnp.outer(share, constants)
        constants = jnp.append(1, -share @ gram(cores, excess=True) @ mixing)
        mixing = jnp.pad(mixing, [(0, 0), (1, 0)])
    rows = jnp.where(live, jnp.arange(problem.samples, dtype=jnp.int32), -1)
    return fit_span(problem, Span(rows, cores, mixing, constants), None)
