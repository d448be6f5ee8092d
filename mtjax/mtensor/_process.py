"""A ridge fit read as a Gaussian process: its marginal likelihood, and its error bars.

The coefficients are independent normals of one variance, the noise has `alpha` times that
variance, and the intercept has a flat prior. The variance is estimated for each output.
"""

import math
from typing import NamedTuple, Self, final

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from .._jit import after, jit, precise
from .._linalg import crossproduct, epsilon, inverse_diagonal
from .._modules import replace
from ._bases.base import Points
from ._bases.waves import Fourier
from ._error_bars import AbstractSpread
from ._gram import Cores, excess_diagonal, gram
from ._models import KernelModel, TermModel, term_values
from ._problem import Problem
from ._product_basis import ProductBasis
from ._rows import even_sample
from ._solve import rounding_level
from ._solvers.explicit import design
from ._solvers.features import scan_chunks

_CALIBRATION_ROWS = 256


class _Conditioned(NamedTuple):
    factor: Float[Array, "samples samples"]
    # The solutions for a right-hand side of ones, and for y less its estimated constant.
    unit: Float[Array, " samples"]
    z: Float[Array, "samples outputs"]
    constant: Float[Array, " outputs"]
    variance: Float[Array, " outputs"]
    log_likelihood: Float[Array, ""]


def _covariance(problem: Problem, cores: Cores, alpha: Array) -> tuple[Array, Array]:
    """Samples of zero weight become the identity. The flat prior cancels the shift."""
    live = problem.weights > 0
    cores = cores * live
    shift = lax.stop_gradient(excess_diagonal(cores).mean())
    noise = jnp.where(live, alpha / jnp.where(live, problem.weights, 1), 1)
    return gram(cores, excess=True) + shift * jnp.outer(live, live) + jnp.diag(noise), shift


def _condition(matrix: Array, y: Array, live: Array) -> _Conditioned:
    factor, y = lax.linalg.cholesky(matrix.T, symmetrize_input=False), y * live[:, None]
    solved = cho_solve((factor, True), jnp.column_stack([live, y]))
    unit, freedom = solved[:, 0], jnp.maximum(live.sum() - 1, 1)
    constant = solved[:, 1:].sum(axis=0) / unit.sum()
    z = solved[:, 1:] - jnp.outer(unit, constant)
    variance = jnp.maximum((y * z).sum(axis=0) / freedom, jnp.finfo(y.dtype).tiny ** 0.9)
    volume = 2 * jnp.log(jnp.diag(factor)).sum() + jnp.log(unit.sum())
    each = freedom * (1 + jnp.log(2 * math.pi * variance)) + volume
    return _Conditioned(factor, unit, z, constant, variance, -each.sum() / 2)


@jax.custom_jvp
def _log_likelihood(matrix: Array, y: Array, live: Array) -> Array:
    return _condition(matrix, y, live).log_likelihood


@_log_likelihood.defjvp
@precise
def _log_likelihood_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    # One inverse, where differentiating the factorisation would take several times the work.
    factor, unit, z, _, variance, value = _condition(*primals)
    root = solve_triangular(factor, jnp.eye(len(factor), dtype=z.dtype), lower=True)
    projector = crossproduct(root, root) - jnp.outer(unit, unit) / unit.sum()
    slope = (z / variance) @ z.T - z.shape[1] * projector
    return value, (slope * tangents[0]).sum() / 2 - (z / variance * tangents[1]).sum()


@jit()
def log_likelihood(problem: Problem, alpha: Array) -> Float[Array, ""]:
    matrix, _ = _covariance(problem, problem.basis(problem.x), alpha)
    value = _log_likelihood(matrix, problem.y, (problem.weights > 0).astype(matrix.dtype))
    return jnp.where(problem.valid, value, jnp.nan)


@final
class KernelSpread(AbstractSpread):
    """The posterior variance of a kernel model, in units of `variance`."""

    basis: ProductBasis
    rows: Cores
    factor: Float[Array, "samples samples"]
    unit: Float[Array, " samples"]
    # The constant's part in the covariance with each row, and with the point itself.
    shifts: Float[Array, " samples"]
    noise: Float[Array, ""]
    variance: Float[Array, " outputs"]

    def factored(self) -> Self:
        return self

    def __call__(self, x: Points) -> Float[Array, " samples"]:
        if isinstance(self.basis.groups[0].basis, Fourier):
            # Farther out the period brings the data round again, which is no ground for trust.
            reach = 2 / self.basis.slope
            x = jnp.clip(x, self.basis.centre - reach, self.basis.centre + reach)
        cores = self.basis(x)
        cross = gram(self.rows, cores, excess=True) + self.shifts[:, None]
        explained = (solve_triangular(self.factor, cross, lower=True) ** 2).sum(axis=0)
        of_constant = (1 - self.unit @ cross) ** 2 / self.unit.sum()
        return jnp.maximum(excess_diagonal(cores) + self.shifts.max() - explained, 0) + of_constant


@jit()
def condition(problem: Problem, alpha: Array) -> tuple[KernelModel, KernelSpread]:
    live = (problem.weights > 0).astype(problem.x.dtype)
    cores = problem.basis(problem.x) * live
    matrix, shift = _covariance(problem, cores, alpha)
    factor, unit, z, constant, variance, _ = _condition(matrix, problem.y, live)
    spread = KernelSpread(problem.basis, cores, factor, unit, shift * live, alpha, variance)
    return problem.kernel_model(constant, cores, z), spread


@final
class DeferredSpread(AbstractSpread):
    """The samples behind a `KernelSpread`, whose factor is too large to keep with every fit."""

    problem: Problem
    alpha: Float[Array, ""]

    @classmethod
    def of(cls, problem: Problem, alpha: Array) -> "DeferredSpread":
        """A new observation is taken to have the mean weight."""
        weights = problem.weights / problem.mean_weight
        return cls(replace(problem, weights=weights), alpha / problem.mean_weight)

    def factored(self) -> KernelSpread:
        remedy = "Free some memory before asking for error bars."
        self.problem.require_memory(4 * self.problem.samples**2, remedy)
        return _factored(self.problem, self.alpha)


@jit()
def _factored(problem: Problem, alpha: Array) -> KernelSpread:
    size = (excess_diagonal(problem.basis(problem.x)) * problem.weights).max()
    least = rounding_level(problem.live_samples, size) * jnp.where(size > 0, size, 1)
    model, spread = condition(problem, jnp.maximum(alpha, least))
    # The scales were not chosen by the likelihood, so its variance can be far off. This one suits
    # the leave-one-out errors.
    rows, used = even_sample(problem, _CALIBRATION_ROWS, _CALIBRATION_ROWS)
    precisions = inverse_diagonal(spread.factor, after(spread.unit, rows))
    precisions -= spread.unit[rows] ** 2 / spread.unit.sum()
    squares = model.z.reshape(problem.y.shape)[rows] ** 2
    shares = used / jnp.maximum(precisions, jnp.finfo(size.dtype).tiny ** 0.5) / used.sum()
    # A level, a decay and a ridge were chosen to lower those errors, and an estimated variance
    # makes them Student's, which takes two more degrees of freedom.
    count = used.sum().astype(size.dtype)
    variance = shares @ squares * count / jnp.maximum(count - 5, 1)
    variance = jnp.maximum(variance, jnp.finfo(size.dtype).tiny ** 0.9)
    return replace(spread, variance=variance)


@final
class TermSpread(AbstractSpread):
    """The variance of a least squares fit on some terms, in units of `variance`."""

    basis: ProductBasis
    terms: Array
    factor: Float[Array, "terms+1 terms+1"]
    noise: Float[Array, ""]
    variance: Float[Array, " outputs"]

    def factored(self) -> Self:
        return self

    def __call__(self, x: Points) -> Float[Array, " samples"]:
        values = term_values(self.basis(x), self.terms)
        return (solve_triangular(self.factor, values, lower=True) ** 2).sum(axis=0)


@jit()
def term_spread(problem: Problem, model: TermModel, mse: Array) -> TermSpread:
    terms, count = jnp.pad(model.terms, [(1, 0), (0, 0)]), (problem.weights > 0).sum()
    values = term_values(model.basis(problem.x), terms)
    normal = (values * problem.weights) @ values.T
    # The terms that only pad the model repeat the constant, and are held at zero.
    eps, padding = epsilon(normal), ~terms.any(axis=1) & (jnp.arange(len(terms)) > 0)
    normal += jnp.diag(jnp.diag(normal) * jnp.where(padding, 1 / eps, len(terms) * eps))
    used = 1 + (model.coefficients != 0).sum(axis=0).ravel()
    variance = mse.ravel() * problem.weights.sum() / jnp.maximum(count - used, 1)
    return TermSpread(
        model.basis, terms, jnp.linalg.cholesky(normal), jnp.ones_like(mse).max(), variance
    )


@jit()
def ridge_spread(problem: Problem, model: TermModel, alpha: Array, mse: Array) -> TermSpread:
    """The posterior of a ridge fit on all terms. A new observation has the mean weight."""

    def add(normal: Array, values: Array, _: Array, weights: Array) -> tuple[Array, None]:
        return normal + (values * weights) @ values.T, None

    count = problem.features
    zeros = jnp.zeros((count, count), alpha.dtype)
    normal, _ = scan_chunks(problem, lambda x: design(problem, x), count, add, zeros)
    diagonal = jnp.diag(normal)
    prior = jnp.full(count, alpha).at[0].set(0) + count * epsilon(normal) * diagonal
    prior = jnp.where(diagonal + prior > 0, prior, 1)
    factor = jnp.linalg.cholesky(normal + jnp.diag(prior))
    inverse = solve_triangular(factor, jnp.diag(jnp.sqrt(prior)), lower=True)
    fitted = count - (inverse**2).sum()
    variance = mse.ravel() * problem.weights.sum() / jnp.maximum(problem.live_samples - fitted, 1)
    terms = jnp.pad(model.terms, [(1, 0), (0, 0)])
    return TermSpread(model.basis, terms, factor, 1 / problem.mean_weight, variance)
