"""Solving for the coefficients themselves, when there are no more of them than rows."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._jit import jit, unless
from ..._linalg import epsilon
from .._bases.base import Points
from .._models import TermModel, all_terms, term_values
from .._problem import Problem
from .._result import MTensorFit
from .features import fit_features, scan_chunks


def design(problem: Problem, x: Points) -> Float[Array, "features samples"]:
    """Every feature at the points, the constant first."""
    return _with_constant(term_values(problem.basis(x), all_terms(problem.basis.sizes)))


def _with_constant(values: Array) -> Array:
    return jnp.pad(values, [(1, 0), (0, 0)], constant_values=1)


def _inverse_sizes(problem: Problem) -> Float[Array, " features"]:
    """One over the size that each feature would have on independent inputs.

    Its size on the data would not do: that would blow up a feature that is only rounding error.
    """
    basis, share = problem.basis, problem.weights / problem.weights.sum()
    rms = jnp.sqrt(basis.unscaled(problem.x) ** 2 @ share)
    rms = jnp.where(rms > 100 * epsilon(rms), rms, 1) * abs(basis.scale)
    sizes = _with_constant(term_values(rms[..., None], all_terms(basis.sizes)))[:, 0]
    return lax.stop_gradient(jnp.where(sizes > jnp.finfo(sizes.dtype).tiny, 1 / sizes, 0))


def _penalised(problem: Problem, values: Float[Array, "features ..."]) -> Array:
    """The part of some coefficients that the ridge weighs, kept small enough to square."""
    limit = 1e-4 * float(jnp.finfo(values.dtype).max) ** 0.5
    values = jnp.clip(values, -limit, limit)
    return values.at[0].set(0) if problem.intercept else values


def fit_directions(problem: Problem, directions: Array, alpha: Array | None) -> MTensorFit:
    """Fit coefficients in the span of `directions`, of which columns of zeros do not count."""
    penalised = _penalised(problem, directions)
    amounts, diagnostics, _ = fit_features(
        problem,
        lambda x: directions.T @ design(problem, x),
        (directions != 0).any(axis=0),
        penalised.T @ penalised,
        alpha,
    )
    return problem.report(_model(problem, directions @ amounts), diagnostics, alpha)


def _model(problem: Problem, coefficients: Array) -> TermModel:
    terms = jnp.asarray(all_terms(problem.basis.sizes))
    return problem.term_model(coefficients[0], terms, coefficients[1:])


@jit()
def _by_cholesky(problem: Problem, alpha: Array | None) -> tuple[Array, MTensorFit]:
    inverse = _inverse_sizes(problem)
    amounts, diagnostics, smallest = fit_features(
        problem,
        lambda x: inverse[:, None] * design(problem, x),
        inverse > 0,
        jnp.diag(_penalised(problem, inverse) ** 2),
        alpha,
    )
    fit = problem.report(_model(problem, inverse[:, None] * amounts), diagnostics, alpha)
    return smallest > epsilon(inverse) ** 0.5, fit


def _independent_directions(problem: Problem, alpha: Array | None) -> Array:
    """Coefficients whose features are orthonormal and span all that the data can tell apart."""
    inverse, count = _inverse_sizes(problem), problem.features
    penalty = _penalised(problem, inverse)

    def absorb(triangle: Array, values: Array, _: Array, weights: Array) -> tuple[Array, None]:
        rows = (inverse[:, None] * values * jnp.sqrt(weights)).T
        return jnp.linalg.qr(jnp.concatenate([triangle, rows]), mode="r"), None

    zeros = jnp.zeros((count, count), inverse.dtype)
    _, values, right = jnp.linalg.svd(
        scan_chunks(problem, lambda x: design(problem, x), count, absorb, zeros)[0]
    )
    eps = epsilon(values)
    null = values <= 2 * count**0.5 * eps * values[0]
    kept = right.T * jnp.where(null, 0, values[0] / values)

    # Of the equally good fits, take the one of least norm, as the kernel form does. Very unequal
    # weights in that norm would magnify the rounding error of the null vectors.
    least = jnp.where(inverse > 0, inverse, jnp.inf)[1:].min()
    norm = jnp.minimum(penalty / least, eps**-0.25)[:, None]
    free = right.T * null
    normal = (norm * free).T @ (norm * free) + jnp.diag(jnp.where(null, eps, 1))
    kept -= free @ jnp.linalg.solve(normal, (norm * free).T @ (norm * kept))
    if alpha is not None:
        # A ridge can outweigh the data by far, so the features are made orthonormal with it.
        data = jnp.diag(jnp.where(null, 1, values[0]))
        stacked = jnp.concatenate([jnp.sqrt(alpha) * penalty[:, None] * kept, data])
        triangle = jnp.linalg.qr(stacked, mode="r")
        kept = lax.linalg.triangular_solve(triangle, kept) * values[0] * ~null
    return inverse[:, None] * kept


@jit()
def _by_rank(problem: Problem, alpha: Array | None) -> MTensorFit:
    directions = _independent_directions(*lax.stop_gradient((problem, alpha)))
    return fit_directions(problem, directions, alpha)


def explicit_memory(problem: Problem) -> int:
    return 10 * problem.features**2 + 3 * problem.samples * problem.basis.scale.size


def solve_explicit(problem: Problem, alpha: Array | None) -> MTensorFit:
    """By the normal equations where they are safe, else on the directions that an SVD finds."""
    problem.require_memory(
        explicit_memory(problem),
        "Use a smaller basis, or `solver=mtjax.ALI(max_rows=...)`.",
    )
    return unless(*_by_cholesky(problem, alpha), lambda: _by_rank(problem, alpha))
