"""Least squares on a few well-conditioned features, over all rows, a chunk at a time.

Explicit coefficients, truncation and ALI differ only in the features that they choose.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..._batches import chunk_size
from ..._jit import after
from ..._linalg import cholesky, cholesky_solve, epsilon, probe, smallest_eigenvalue
from ..._modules import replace
from ..._sharding import mesh_of, on_shards
from .._bases.base import Points
from .._gram import Cores, gram
from .._models import KernelModel
from .._problem import Diagnostics, Problem
from .._result import MTensorFit

Features = Callable[[Points], Float[Array, "features samples"]]
Visit = Callable[[Any, Array, Array, Array], tuple[Any, Any]]


@jax.custom_jvp
def _replace(formula: Array, value: Array) -> Array:
    """`value`, with the derivative of `formula`."""
    return value


_replace.defjvp(lambda primals, tangents: (_replace(*primals), tangents[0]))


def scan_chunks(problem: Problem, features: Features, count: int, visit: Visit, carry: Any) -> Any:
    """A `lax.scan` of `visit(carry, features, y, weights)` over chunks of rows."""
    size = max(chunk_size(count + problem.basis.scale.size), 1024)
    if problem.samples <= size:
        return visit(carry, features(problem.x), problem.y, problem.weights)

    def step(carry: Any, chunk: tuple[Array, Array, Array]) -> Any:
        return visit(carry, features(chunk[0]), *chunk[1:])

    carry, rows = lax.scan(jax.checkpoint(step), carry, problem.chunks(size))
    return carry, jax.tree.map(lambda a: jnp.concatenate(a)[: problem.samples], rows)


def _summer(
    problem: Problem, features: Features, count: int, known: Array | None
) -> Callable[[Visit, Any], Any]:
    """`scan_chunks` for a carry that is a sum, so that each device can take its own rows.

    If the features' values on all rows are `known`, their formula serves only for derivatives.
    """
    at_once = known is not None or problem.samples <= chunk_size(count + problem.basis.scale.size)
    if at_once and mesh_of(problem.x, problem.y) is None:
        values = features(problem.x) if known is None else _replace(features(problem.x), known)
        return lambda visit, start: visit(start, values, problem.y, problem.weights)

    def add(visit: Visit, start: Any) -> Any:
        def local(rows: tuple[Array, ...]) -> Any:
            own = replace(problem, x=rows[0], y=rows[1], weights=rows[2])
            zeros = jax.tree.map(lambda array: jnp.zeros(array.shape, array.dtype), start)
            return scan_chunks(own, features, count, visit, zeros)

        sums, each = on_shards(local, (problem.x, problem.y, problem.weights))
        return jax.tree.map(jnp.add, start, sums), each

    return add


def fit_features(
    problem: Problem,
    features: Features,
    used: Array,
    metric: Float[Array, "features features"],
    alpha: Array | None,
    known: Array | None = None,
) -> tuple[Float[Array, "features outputs"], Diagnostics, Array]:
    """Minimise the weighted squared error plus `alpha * a.T @ metric @ a`.

    Features that are not `used` must be zero. The last result is the smallest eigenvalue of the
    normal matrix, per unit weight, which is small if features of unit size are nearly dependent.
    """
    count, dtype = len(used), problem.y.dtype
    scan = _summer(problem, features, count, known)
    zeros = jnp.zeros((count, problem.y.shape[1]), dtype)

    def moments(carry: Any, values: Array, y: Array, weights: Array) -> Any:
        return (carry[0] + (values * weights) @ values.T, carry[1] + (values * weights) @ y), None

    total = problem.weights.sum()
    (normal, right), _ = scan(moments, (jnp.diag(jnp.where(used, 0, total)), zeros))
    size = total
    if alpha is not None:
        normal, size = normal + alpha * metric, total + alpha * jnp.diag(metric)
    factor, factored = cholesky(normal)

    def solve(vectors: Array) -> Array:
        return cholesky_solve(lambda v: normal @ v, factor, vectors)

    noise, root = probe(count, dtype), lax.stop_gradient(jnp.sqrt(size))
    solution = solve(jnp.column_stack([right, noise * root]))
    rough, smallest = solution[:, :-1], smallest_eigenvalue(noise, solution[:, -1] * root)

    # One step of refinement wins back the digits that the normal equations lose.
    def residuals(carry: Any, values: Array, y: Array, weights: Array) -> Any:
        residual = y - values.T @ rough
        return (carry[0] + (values * weights) @ residual, carry[1] + weights @ residual**2), None

    start = zeros if alpha is None else -alpha * (metric @ rough)
    (gradient, squared_error), _ = scan(residuals, (start, zeros[0]))
    coefficients = rough + solve(gradient)

    def left_out(_: None, values: Array, y: Array, weights: Array) -> Any:
        influence = solve(after(coefficients, values))
        slack = 1 - weights * (influence * values).sum(axis=0)
        # Only its own row settles a direction, so r / slack is 0 / 0: take the limit of no ridge.
        alone, pull = slack < epsilon(slack) ** 0.5, metric @ influence
        slack = jnp.where(alone, weights * (pull * influence).sum(axis=0), slack)
        residual = jnp.where(alone[:, None], pull.T @ coefficients, y - values.T @ coefficients)
        return None, residual / slack[:, None] * (weights[:, None] > 0)

    loo = scan(left_out, None)[1] if problem.leave_one_out else None
    return coefficients, Diagnostics(factored, used.sum(), squared_error, loo), factored * smallest


class Span(NamedTuple):
    """The features `constants + mixing.T @ E(rows, x)`, E being the Gram matrix less one."""

    rows: Int[Array, " rows"]
    cores: Cores
    mixing: Float[Array, "rows features"]
    constants: Float[Array, " features"]

    def features(self, cores: Cores) -> Float[Array, "features samples"]:
        return self.constants[:, None] + self.mixing.T @ gram(self.cores, cores, excess=True)

    def model(self, problem: Problem, coefficients: Array) -> KernelModel:
        constant, z = self.constants @ coefficients, self.mixing @ coefficients
        return problem.kernel_model(constant, self.cores, z)


def fit_span(
    problem: Problem, span: Span, alpha: Array | None, known: Array | None = None
) -> MTensorFit:
    rows, cores, mixing, constants = span
    metric = mixing.T @ gram(cores, excess=True) @ mixing
    if not problem.intercept:
        metric += jnp.outer(constants, constants)
    used = mixing.any(axis=0) | (constants != 0)
    coefficients, diagnostics, _ = fit_features(
        problem, lambda x: span.features(problem.basis(x)), used, metric, alpha, known
    )
    return problem.report(span.model(problem, coefficients), diagnostics, alpha, rows)
