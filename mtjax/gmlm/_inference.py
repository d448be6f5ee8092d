"""Uncertainty from the Fisher information.

The parameters are not identified, but B and the predictions are. So the information is inverted
with a floor under its eigenvalues: a direction that leaves a quantity alone adds nothing to its
variance, and one that the data cannot settle makes it huge.
"""

from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._batches import chunk_size
from .._inputs import filled
from .._jit import constant, jit
from .._linalg import epsilon
from .._memory import require_memory
from .._modules import AbstractModule, replace
from ._conditioning import uncentred
from ._covariates.base import AbstractCovariates
from ._dense_problem import DenseProblem, linearise
from ._model import GMLM
from ._problem import AbstractProblem, Flat


def _information(problem: DenseProblem, flat: Flat) -> tuple[Array, Array]:
    """That of the data at unit dispersion, and that of the quadratic penalties."""
    data, model = problem.data, problem.model(flat)

    def predictor(flat: Flat) -> Array:
        model = problem.model(flat)
        return model.predictor(problem.scores(model), data.offset)

    eta, push = jax.linearize(predictor, flat)
    pull, curvature = jax.linear_transpose(push, flat), linearise(data, model, eta)[1]
    if problem.is_gaussian:
        curvature = data.weighted(jnp.ones_like(eta))

    def of_data(direction: Flat) -> Flat:
        return pull(model.family.information(curvature, push(direction)))[0]

    def penalty(a: Flat, b: Flat) -> Array:
        tensors = (problem.model(one).coefficients for one in (a, b))
        return problem.penalty.bilinear(*tensors) + 0 * a[0] * b[0]

    def of_penalty(direction: Flat) -> Flat:
        return jax.jvp(lambda b: jax.grad(penalty)(flat, b), (flat,), (direction,))[1]

    batch = min(32, chunk_size(32 * data.y.size), len(flat))
    directions = filled(jnp.eye(len(flat), dtype=flat.dtype), batch)
    both = lax.map(lambda one: (of_data(one), of_penalty(one)), directions, batch_size=batch)
    return both[0][: len(flat)], both[1][: len(flat)]


@final
class Uncertainty(AbstractModule):
    """The estimate's covariance is the sum of the outer products of the `directions`.

    Each is a change of a model's parameters and bias. `dispersion` is the unbiased one, and
    `freedom` the effective number of parameters, which a penalty lowers.
    """

    directions: Any
    dispersion: Float[Array, ""]
    freedom: Float[Array, ""]

    @staticmethod
    def check(problem: AbstractProblem) -> None:
        if not isinstance(problem, DenseProblem):
            raise ValueError("`inference` needs the responses as a dense array.")
        size = (8 * problem.size**2 + 4 * problem.data.y.size) * problem.data.y.dtype.itemsize
        require_memory(size, f"Inference on {problem.size:,} parameters", "Lower the rank.")

    @staticmethod
    def of(problem: AbstractProblem, fit: Any, centre: AbstractCovariates | None) -> "Uncertainty":
        return _uncertainty(*constant((problem, fit.model, fit.observations, centre)))

    def deviation(self, function: Callable[[GMLM], Array], model: GMLM) -> Array:
        """The standard deviation of each entry of a function of the model, by the delta method."""
        value, push = jax.linearize(
            lambda tensor, bias: function(replace(model, parameters=tensor, bias=bias)),
            model.parameters,
            model.bias,
        )

        def add(total: Array, direction: Any) -> tuple[Array, None]:
            return total + push(*direction) ** 2, None

        return jnp.sqrt(lax.scan(add, jnp.zeros_like(value), self.directions)[0])


@jit()
def _uncertainty(
    problem: Any, model: GMLM, count: Array, centre: AbstractCovariates | None
) -> Uncertainty:
    flat = problem.flatten(uncentred(model, centre, -1))
    of_data, of_penalty = _information(problem, flat)
    diagonal = jnp.diag(of_data + of_penalty)
    units = lax.rsqrt(jnp.where(diagonal > 0, diagonal, jnp.maximum(diagonal.mean(), 1e-30)))
    values, vectors = jnp.linalg.eigh((of_data + of_penalty) * jnp.outer(units, units))
    floor = epsilon(values) ** 0.75 * len(values) ** 0.25
    root = units[:, None] * vectors * lax.rsqrt(jnp.maximum(values, floor))
    freedom = jnp.where(values > floor, (of_data @ root * root).sum(axis=0), 0).sum()
    dispersion = model.dispersion
    if problem.is_gaussian:
        dispersion *= count / jnp.maximum(count - freedom, 1)

    def in_users_terms(flat: Flat) -> Any:
        moved = uncentred(problem.model(flat), centre)
        return moved.parameters, moved.bias

    push = jax.linearize(in_users_terms, flat)[1]
    return Uncertainty(jax.vmap(push)(root.T * jnp.sqrt(dispersion)), dispersion, freedom)
