"""Learning a scale for each input and function, and the noise, by marginal likelihood."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float

from ..._jit import jit
from ..._linalg import epsilon
from ..._modules import replace
from .._gram import excess_diagonal
from .._problem import Problem
from .._process import log_likelihood

STEPS = 7
_ADAM = optax.scale_by_adam(b1=0.7, b2=0.9)


class Scales(NamedTuple):
    """log scale = level - decay * (n - 1) - power * log(n) + detail, for a function of degree n.

    Level and decay are a shared part plus one for each input. Noise is the logarithm of `alpha`
    over the mean prior variance.
    """

    level: Float[Array, ""]
    decay: Float[Array, ""]
    power: Float[Array, ""]
    noise: Float[Array, ""]
    levels: Float[Array, " inputs"]
    decays: Float[Array, " inputs"]
    details: Float[Array, "inputs functions"]


# Prior standard deviations; and step sizes, relative to the learning rate.
_SPREADS = Scales._make(np.array([3.0, 2.0, 2.0, 30.0, 4.0, 0.6, 0.5]))
_PACES = Scales._make(np.array([0.7, 0.3, 0.5, 3.0, 1.0, 0.3, 0.6]))


class Tuning(NamedTuple):
    scales: Scales
    state: Any
    best: Scales
    loss: Float[Array, ""]


def begin(problem: Problem) -> Tuning:
    shape, dtype = problem.basis.scale.shape, problem.x.dtype
    scales = Scales(*(np.zeros(shape[:axes], dtype) for axes in (0, 0, 0, 0, 1, 1, 2)))  # pyright: ignore
    state = optax.ScaleByAdamState(np.int32(0), scales, scales)  # pyright: ignore
    return Tuning(scales, state, scales, np.asarray(np.inf, dtype))  # pyright: ignore


@jit()
def applied(problem: Problem, scales: Scales, degrees: Array) -> tuple[Problem, Array]:
    """The problem with these scales, and its `alpha`."""
    used = problem.basis.scale != 0
    level = scales.level + scales.levels - jnp.log(jnp.maximum(used[:, 0].sum(), 1)) / 2 - 0.3
    decay = 0.3 + scales.decay + scales.decays
    logs = level[:, None] - decay[:, None] * (degrees - 1) - (1 + scales.power) * jnp.log(degrees)
    basis = replace(
        problem.basis, scale=used * jnp.exp(logs + scales.details).astype(degrees.dtype)
    )
    size = jnp.average(excess_diagonal(basis(problem.x)), weights=problem.weights)
    # The floor keeps the Cholesky factor clear of rounding error.
    floor = problem.samples**0.5 * epsilon(size) * 30
    alpha = jnp.where(size > 0, size, 1) * (jnp.exp(scales.noise - 4) + floor)
    return replace(problem, basis=basis), alpha


@jit()
def advance(problem: Problem, degrees: Array, tuning: Tuning, rate: Array) -> Tuning:
    """Some steps of Adam. One that fails is taken back, with more noise."""

    def loss(scales: Scales) -> Array:
        prior = sum(((a / s) ** 2).sum() for a, s in zip(scales, _SPREADS, strict=True)) / 2
        return (prior - log_likelihood(*applied(problem, scales, degrees))).astype(rate.dtype)

    def step(_: int, tuning: Tuning) -> Tuning:
        value, slope = jax.value_and_grad(loss)(tuning.scales)
        sound = jnp.isfinite(value + sum(part.sum() for part in slope))
        direction, state = _ADAM.update(
            jax.tree.map(lambda a: jnp.where(sound, a, 0), slope), tuning.state
        )
        moved = jax.tree.map(
            lambda a, d, pace: a - rate * float(pace) * d, tuning.scales, direction, _PACES
        )
        retreat = tuning.best._replace(
            noise=jnp.maximum(tuning.best.noise, tuning.scales.noise) + 1
        )
        better = sound & (value < tuning.loss)
        return Tuning(
            jax.tree.map(lambda a, b: jnp.where(sound, a, b), moved, retreat),
            state,
            jax.tree.map(lambda a, b: jnp.where(better, a, b), tuning.scales, tuning.best),
            jnp.where(better, value, tuning.loss),
        )

    return lax.fori_loop(0, STEPS, step, tuning)
