"""Problems on fewer rows: with copies merged, or on an even sample."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from .._copies import first_copies
from .._jit import jit
from .._modules import replace
from ._problem import Problem
from ._result import MTensorFit


@jit()
def merged(problem: Problem) -> tuple[Problem, Int[Array, " samples"]]:
    """The problem in which a sample's first copy has the weight of all; and each one's first copy.

    Least squares fits are the same. But a sample that is left out now takes its copies along.
    """
    x, y, weights = lax.stop_gradient((problem.x, problem.y, problem.weights))
    first = first_copies(x, y, weights > 0)
    totals = jnp.zeros_like(weights).at[first].add(problem.weights)
    shares = problem.weights / jnp.where(weights > 0, totals[first], 1)

    def averaged(rows: Array) -> Array:
        """This changes no value, and gives each copy its share of the derivative."""
        return rows.at[first].add(shares[:, None] * (rows - rows[first]))

    return replace(problem, x=averaged(problem.x), y=averaged(problem.y), weights=totals), first


def fit_without_copies(solve: Callable[[Problem], MTensorFit], problem: Problem) -> MTensorFit:
    distinct, first = merged(problem)
    fit = solve(distinct)
    if fit.loo_residuals is None:
        return fit
    return replace(fit, loo_residuals=fit.loo_residuals[first])


def even_sample(
    problem: Problem, size: int, wanted: Array | int
) -> tuple[Int[Array, " size"], Bool[Array, " size"]]:
    """`wanted` rows of positive weight, spread evenly over the order of y, or all there are.

    They fill the first of `size` places, and the second result marks those. Sorting makes the
    sample the same whatever the order of the rows, and whatever rows of zero weight lie between.
    """
    live = problem.weights > 0
    order = jnp.argsort(jnp.where(live, lax.stop_gradient(problem.y[:, 0]), jnp.inf))
    count = jnp.maximum(jnp.minimum(live.sum(), wanted), 1)
    places = jnp.arange(min(size, problem.samples))
    # Split so that no product overflows 32 bits.
    stride, rest = jnp.divmod(live.sum(), count)
    ranks = places * stride + stride // 2 + places * rest // count
    return order[jnp.where(places < count, ranks, 0)], places < count


def on_rows(problem: Problem, rows: Int[Array, " rows"], used: Bool[Array, " rows"]) -> Problem:
    weights = problem.weights[rows] * used
    return replace(problem, x=problem.x[rows], y=problem.y[rows], weights=weights)
