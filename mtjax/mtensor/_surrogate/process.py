"""A ridge fit read as a Gaussian process: its marginal likelihood, and its error bars.

The coefficients are independent normals of one variance, the noise has `alpha` times that
variance, and the intercept has a flat prior. The variance is estimated for each output.
"""

import math
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from ..._jit import jit, precise
from ..._linalg import crossproduct, epsilon
from .._bases.base import Points
from .._bases.waves import Fourier
from .._gram import Cores, excess_diagonal, gram
from .._models import KernelModel, TermModel, term_values
from .._problem import Problem
from .._product_basis import ProductBasis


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
class KernelSpread(eqx.Module):
    """The posterior variance of a kernel model, in units of `variance`."""

    basis: ProductBasis
    rows: Cores
    factor: Float[Array, "samples samples"]
    unit: Float[Array, " samples"]
    # The constant's part in the covariance with each row, and with the point itself.
    shifts: Float[Array, " samples"]
    noise: Float[Array, ""]
    variance: Float[Array, " outputs"]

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
class TermSpread(eqx.Module):
    """The variance of a least squares fit on some terms, in units of `variance`."""

    basis: ProductBasis
    terms: Array
    factor: Float[Array, "terms+1 terms+1"]
    noise: Float[Array, ""]
    variance: Float[Array, " outputs"]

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
