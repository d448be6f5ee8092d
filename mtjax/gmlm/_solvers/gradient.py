"""Descent by autodiff gradients, with any optax optimiser."""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from ..._inputs import as_count
from ..._modules import replace
from ..._sharding import mesh_of
from .._covariates.dense import DenseCovariates
from .._dense_problem import DenseProblem
from .._formats import OuterProduct
from .._problem import AbstractProblem, Baseline, Flat
from .._samples import subset
from .base import AbstractGMLMSolver, Progress, is_rounding

_LBFGS = optax.lbfgs()
_PATIENCE = 200


class _Memory(NamedTuple):
    # The optimiser moves `point`, and the parameters are `units * point`.
    point: Flat
    units: Flat
    state: Any
    steps: Array
    # Steps since the objective last fell.
    idle: Array


@final
class Gradient(AbstractGMLMSolver):
    """Follow the gradient with an optax optimiser, by default L-BFGS. It forms no matrix.

    With `batch_size`, a step is one pass over the samples in shuffled minibatches. Parameters and
    objective are rescaled so that a learning rate has no units: a change of 1 in a parameter
    moves the predictor by about the size of a residual. The best parameters seen are returned.

    >>> x = np.random.default_rng(0).normal(size=(50, 3, 4))
    >>> fit = mtjax.fit_gmlm(x, x[:, 0, 0], rank=1, solver=mtjax.Gradient())
    >>> bool(fit.deviance < 1e-12)
    True
    """

    optimizer: optax.GradientTransformation = eqx.field(static=True, default=_LBFGS)
    batch_size: int | None = eqx.field(static=True, default=None)

    def __check_init__(self):
        if not isinstance(self.optimizer, optax.GradientTransformation):
            raise TypeError("`optimizer` must come from optax, as `optax.adam(1e-2)` does.")
        if self.batch_size is not None:
            as_count("batch_size", self.batch_size)
            if self.optimizer is _LBFGS:
                raise ValueError(
                    "L-BFGS needs all samples; with `batch_size`, pass an `optimizer`."
                )

    def default_tol(self, problem: AbstractProblem) -> float:
        return 1e-10 if self.batch_size is None else 1e-4

    def check(self, problem: AbstractProblem) -> None:
        if problem.penalty.l1 and not problem.template.nonnegative:
            raise ValueError("Gradients do not settle at the kinks of `l1`; use `IRLS()`.")
        tensor, x = problem.template.parameters, problem.covariates
        entries = math.prod(x.shape), math.prod(tensor.response_shape)
        rows = x.samples + min(entries[0], x.cost) + min(entries[1], problem.stored)
        columns = 1 if isinstance(tensor, OuterProduct) else tensor.width
        problem.require_memory(60 * problem.size + 4 * columns * rows + 2 * problem.stored)
        dense = isinstance(problem, DenseProblem) and isinstance(x, DenseCovariates)
        if self.batch_size is not None and (not dense or mesh_of(problem)):
            raise ValueError("`batch_size` needs `x` and `y` as dense arrays on one device.")

    def init(
        self, problem: AbstractProblem, baseline: Baseline, flat: Flat, cold: Array
    ) -> Progress:
        curvatures = problem.curvatures(flat, baseline)
        units = jnp.where(curvatures > 0, jnp.sqrt(_size(baseline) / curvatures), 1)
        count, infinity = jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, flat.dtype)
        memory = _Memory(flat / units, units, self.optimizer.init(flat / units), count, count)
        return Progress(flat, infinity, infinity, jnp.array(False), memory)

    def step(self, problem: AbstractProblem, baseline: Baseline, progress: Progress) -> Progress:
        point, units, state, steps, idle = progress.memory
        optimizer, size = optax.with_extra_args_support(self.optimizer), _size(baseline)

        def update(carry: tuple[Flat, Any], part: AbstractProblem) -> tuple[tuple[Flat, Any], Any]:
            def loss(point: Flat) -> Array:
                return part.value(units * point) / size

            point, state = carry
            value, slope = jax.value_and_grad(loss)(point)
            change, new = optimizer.update(
                slope, state, point, value=value, grad=slope, value_fn=loss
            )
            new = jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(b)), new, state)
            return (point + jnp.asarray(change), new), (value, slope)

        # With minibatches, only the value and slope are used, and the rest is not computed.
        carry, (value, slope) = update((point, state), problem)
        if self.batch_size is not None:
            carry, _ = lax.scan(
                lambda carry, rows: (update(carry, _minibatch(problem, rows))[0], None),
                (point, state),
                _shuffled(len(problem.data.y), self.batch_size, steps),
            )

        better = value * size < progress.objective
        objective = jnp.where(better, value * size, progress.objective)
        curvatures = problem.curvatures(units * point)
        if problem.template.nonnegative:
            # A square root that is pressed against zero curves by its slope alone.
            curvatures += jnp.where(slope * point > 0, size * slope / point / units**2 / 2, 0)
        gain = jnp.where(curvatures > 0, (size * slope / units / 2) ** 2 / curvatures, 0).sum()
        gain = jnp.where(better, gain, progress.gain)
        idle = jnp.where(better, 0, idle + 1)
        return Progress(
            jnp.where(better, units * point, progress.parameters),
            objective,
            jnp.where((idle >= 5) & is_rounding(gain, objective, baseline), 0, gain),
            (idle >= _PATIENCE) | ~jnp.isfinite(carry[0]).all(),
            _Memory(carry[0], units, carry[1], steps + 1, idle),
        )


def _size(baseline: Baseline) -> Array:
    size = baseline.deviance + baseline.rounding
    return jnp.where(size > 0, size, 1)


def _shuffled(samples: int, batch_size: int, epoch: Array) -> Array:
    """Batches of rows. The few left over wait for another shuffle."""
    batch_size = min(batch_size, samples)
    order = jax.random.permutation(jax.random.key(epoch), samples)
    return order[: samples - samples % batch_size].reshape(-1, batch_size)


def _minibatch(problem: AbstractProblem, rows: Array) -> AbstractProblem:
    """The problem on some samples, weighted to stand for all."""

    def take(leaf: Array) -> Array:
        return leaf[rows]

    share = jnp.asarray(len(problem.data.y) / len(rows))
    data, template = subset(problem.data, problem.template, take, share)
    covariates = jax.tree.map(take, problem.covariates)
    return replace(problem, covariates=covariates, data=data, template=template)
