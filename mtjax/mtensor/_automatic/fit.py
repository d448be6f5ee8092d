"""Deciding between the interpolant and the survey's best ridge fit.

A sample of the rows can mistake for noise what all of them would resolve. So unless the noise is
plain, the interpolant is fitted on all rows, and must lose there before it is given up.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..._jit import is_concrete, jit, unless
from ..._linalg import epsilon
from ..._modules import replace
from ..._threads import threads_for
from .._error_bars import AbstractSpread
from .._models import TermModel
from .._problem import Problem
from .._process import DeferredSpread, ridge_spread
from .._product_basis import Group
from .._result import MTensorFit
from .._rows import even_sample, on_rows
from .._solvers.explicit import explicit_memory, solve_explicit
from .._solvers.least_squares import by_cholesky, gram_memory
from .._solvers.ridge_path import in_units_of_spread
from .._solvers.rows import fit_independent_rows, rows_memory
from .survey import Survey, survey

# A mean squared error this many times another is worse beyond doubt.
_FAR_WORSE = 2.0
# Residuals of less than this share of y's variance are not taken for noise.
_LEAST_NOISE = 1e-6
# The rows that a model keeps when the Gram matrix does not fit, and that error bars rest on.
_KEPT_ROWS, _SPREAD_ROWS = 2048, 4096

# Fits a problem at a ridge, with the leave-one-out residuals of at least the given rows.
_Solver = Callable[[Problem, Array, Array | None], MTensorFit]


class _Verdict(NamedTuple):
    error: Float[Array, ""]
    # Whether a first trial needs no second.
    settled: Bool[Array, ""]
    linear_tails: Float[Array, " inputs"]


def _solver_that_fits(problem: Problem) -> _Solver:
    """The most exact solver that the free memory allows."""
    capacity = problem.samples
    if not problem.fits_memory(rows_memory(problem, capacity)):
        capacity = min(capacity, _KEPT_ROWS)
    while capacity > 1 and not problem.fits_memory(rows_memory(problem, capacity)):
        capacity //= 2

    def on_kept_rows(problem: Problem, alpha: Array, _: Array | None) -> MTensorFit:
        return fit_independent_rows(problem, 0.0, capacity, alpha)

    def on_all_rows(problem: Problem, alpha: Array, rows: Array | None) -> MTensorFit:
        reliable, fit = by_cholesky(problem, alpha, rows)
        return unless(reliable, fit, lambda: _as_long_as(fit, on_kept_rows(problem, alpha, rows)))

    if problem.few_features and problem.fits_memory(explicit_memory(problem)):
        return lambda problem, alpha, _: solve_explicit(problem, alpha)
    if problem.fits_memory(gram_memory(problem)):
        return on_all_rows
    capacity = min(capacity, _KEPT_ROWS)
    return on_kept_rows


def _as_long_as(whole: MTensorFit, part: MTensorFit) -> MTensorFit:
    """A fit on some rows, filled up with empty places so that it can stand in for one on all."""

    def filled(long: Array, short: Array, empty: int = 0) -> Array:
        room = [(0, a - b) for a, b in zip(long.shape, short.shape, strict=True)]
        return jnp.pad(short, room, constant_values=empty) if room else short

    if is_concrete(whole.rank):
        return part
    model = jax.tree.map(filled, whole.model, part.model)
    return replace(part, model=model, rows=filled(whole.rows, part.rows, -1))  # pyright: ignore[reportArgumentType]


def _has_plain_noise(found: Survey) -> Bool[Array, ""]:
    return found.error_without_ridge > _FAR_WORSE * found.error


@jit()
def _posed(problem: Problem, found: Survey, second_trial: bool) -> tuple[Problem, Array]:
    """The problem and the ridge of a trial. The interpolant goes first, unless noise is plain."""
    of_survey = second_trial | _has_plain_noise(found)
    scale = problem.basis.scale * jnp.where(of_survey, found.factors, 1)
    posed = replace(problem, basis=replace(problem.basis, scale=scale), leave_one_out=True)
    return posed, of_survey * found.ridge * problem.mean_weight


def _is_rough(sample: Problem, residuals: Array) -> Bool[Array, ""]:
    """Whether residuals differ between nearest neighbours, as noise does and a misfit does not."""
    t = (sample.x - sample.basis.centre) * sample.basis.slope
    squares = (t**2).sum(axis=1)
    others = (sample.weights > 0) & ~jnp.eye(len(t), dtype=bool)
    nearest = jnp.argmin(jnp.where(others, squares - 2 * t @ t.T, jnp.inf), axis=1)
    differences = (residuals - residuals[nearest]) * (sample.weights > 0)[:, None]
    # For noise the ratio is two.
    return (differences**2).sum() > (residuals**2).sum() / 2


@jit()
def _judged(problem: Problem, found: Survey, residuals: Array, mse: Array) -> _Verdict:
    """From a fit's leave-one-out residuals on the survey's rows, and its training error."""
    problem, residuals, mse = lax.stop_gradient((problem, residuals, mse))
    sample = on_rows(problem, found.rows, found.used)
    residuals = residuals.reshape(problem.y.shape)[found.rows] * jnp.sqrt(sample.weights)[:, None]
    residuals = in_units_of_spread(sample, jnp.where(found.used[:, None], residuals, 0))
    error = jnp.nan_to_num((residuals**2).sum(), nan=jnp.inf)

    exact = error < (100 * epsilon(error)) ** 2
    # If the survey saw only some rows, the others must have halved its best root mean square.
    gained = (error <= found.error / 4) & (found.error_of_interpolant <= _FAR_WORSE * found.error)
    saw_all = found.used.sum() == problem.live_samples
    unrivalled = jnp.where(saw_all, error <= found.allowance * found.error, gained)

    misfit = in_units_of_spread(sample, jnp.sqrt(mse.ravel() * sample.weights.sum()))
    noisy = ((misfit**2).sum() > _LEAST_NOISE) & _is_rough(sample, residuals)
    tails = (noisy & ~problem.basis.bounded).astype(error.dtype)
    return _Verdict(error, _has_plain_noise(found) | exact | unrivalled, tails)


@jit()
def _kernel_spread(problem: Problem, alpha: Array) -> DeferredSpread:
    sample = on_rows(problem, *even_sample(problem, _SPREAD_ROWS, _SPREAD_ROWS))
    return DeferredSpread.of(sample, alpha)


def _spread(problem: Problem, fit: MTensorFit) -> AbstractSpread:
    problem = replace(problem, basis=fit.model.basis)
    if isinstance(fit.model, TermModel):
        return ridge_spread(problem, fit.model, fit.alpha, fit.mse)
    return _kernel_spread(problem, fit.alpha)


def _free_scales(groups: tuple[Group, ...]) -> tuple[bool, ...]:
    free = {index: group.basis.scale is None for group in groups for index in group.inputs}
    return tuple(free[index] for index in sorted(free))


def fit_automatic(groups: tuple[Group, ...], problem: Problem) -> MTensorFit:
    """`groups` hold the bases as the caller gave them. The problem's copies must be merged."""
    solver = _solver_that_fits(problem)
    with threads_for(0):
        found = jax.block_until_ready(survey(problem, _free_scales(groups)))

    def trial(second: bool) -> tuple[MTensorFit, _Verdict]:
        fit = solver(*_posed(problem, found, second), None if problem.leave_one_out else found.rows)
        assert fit.loo_residuals is not None
        verdict = _judged(problem, found, fit.loo_residuals, fit.mse)
        return replace(fit, model=replace(fit.model, linear_tails=verdict.linear_tails)), verdict

    first, verdict = trial(second=False)

    def better_of_both() -> MTensorFit:
        second, rival = trial(second=True)
        return unless(verdict.error <= found.allowance * rival.error, first, lambda: second)

    fit = unless(verdict.settled, first, better_of_both)
    fit = replace(fit, spread=_spread(problem, fit))
    return fit if problem.leave_one_out else replace(fit, loo_mse=None, loo_residuals=None)
