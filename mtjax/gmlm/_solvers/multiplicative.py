"""Multiplicative updates for Poisson tensor-on-tensor regression."""

from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._modules import replace
from .._formats import CP
from .._penalty import BlockPenalty
from .._problem import AbstractProblem, Baseline, Flat
from .base import AbstractAlternating

# An entry that wants to grow is first raised to this share of its column's largest.
_REVIVAL = 1e-7


@final
class Multiplicative(AbstractAlternating):
    """The updates of Llosa-Vite and Dunlavy (arXiv:2604.07377): the default of `fit_ptotr`.

    Each multiplies one factor by a ratio that cannot lower the likelihood, and as in CP-APR an
    entry stuck at zero can recover. `accelerate=False` gives that published method, in which the
    counts are shared out among the components anew for each factor. By default they are shared
    out once a sweep, at a cost of O(rank * (size of x + size of y)), and sweeps get momentum in
    the logarithm, kept only where it helps.

    >>> x = np.random.default_rng(0).uniform(size=(50, 3))
    >>> solver = mtjax.Multiplicative(accelerate=False)
    >>> fit = mtjax.fit_ptotr(x, np.round(x @ [9, 0, 20]), rank=1, solver=solver)
    >>> bool((np.diff(fit.history) <= 0).all())
    True
    """

    default_max_steps: ClassVar[int] = 10_000
    default_starts: ClassVar[int] = 4
    race_steps: ClassVar[int] = 100

    def default_tol(self, problem: AbstractProblem) -> float:
        return 1e-16 if problem.is_one_block else 1e-8

    def check(self, problem: AbstractProblem) -> None:
        tensor = problem.template.parameters
        if not problem.template.nonnegative or not isinstance(tensor, CP):
            raise ValueError(
                "`Multiplicative` solves `fit_ptotr`'s model in CP form, and no other."
            )
        scores = tensor.rank * problem.covariates.samples
        problem.require_memory(2 * problem.stored + 3 * scores + 12 * problem.size)

    def push(self, new: Flat, old: Flat, momentum: Array) -> Flat:
        return new * jnp.clip(jnp.where(old > 0, new / old, 1), 0.1, 10) ** momentum

    def sweep(
        self, problem: AbstractProblem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        model = problem.model(flat)
        tensor, intercept, gain = model.coefficients, model.intercept, jnp.zeros((), flat.dtype)

        def share_out(tensor: Any) -> tuple[Array, list[Array], Any]:
            """The objective, and the expectation step for each factor and the intercept."""
            plain = replace(model, parameters=tensor, bias=intercept, nonnegative=False)
            deviance, scores, right, own = problem.shares(plain)
            left = problem.covariates.contract_adjoint(tensor.covariate_factors, scores)
            return problem.penalised(plain, deviance), [*left, *right], own

        def update(old: Array, above: Array, below: Array, pull: Any, least: Array) -> Array:
            """Minimise the majoriser, in which penalties pull each entry down by `pull`."""
            nonlocal gain
            divisor = below + jnp.hypot(below, 2 * jnp.sqrt(above) * jnp.sqrt(pull))
            ratio = jnp.where(divisor > 0, 2 * above / divisor, 0)
            old = jnp.where(ratio > 1, jnp.maximum(old, _REVIVAL / damping * least), old)
            gain += (old * (below + pull) * (ratio - 1) ** 2).sum()
            return old * ratio

        objective, shares, own = share_out(tensor)
        for mode, factor in enumerate(tensor.arrays):
            if tensor.is_redundant(mode):
                continue
            if mode > 0 and not self.accelerate:
                shares = share_out(tensor)[1]
            below = jax.grad(problem.total_rate)(tensor, baseline.pooled).arrays[mode]
            penalty = problem.penalty.block(tensor, mode)
            pull, push = _signed_parts(penalty, factor)
            below = below if penalty.l1 is None else below + penalty.l1 / 2
            factor = update(factor, shares[mode] + push, below, pull, factor.max(axis=0))
            tensor = tensor.with_array(mode, factor)
        if intercept is not None:
            own = own if self.accelerate else share_out(tensor)[2]
            weights = (
                problem.data.weights if problem.has_entrywise_weights else problem.sample_weights
            )
            below = weights.sum(axis=0) * (problem.covariates.samples / len(weights))
            intercept = update(
                intercept, jnp.reshape(own, intercept.shape), below, 0.0, baseline.mean
            )  # pyright: ignore[reportArgumentType]
        swept = problem.flatten(replace(model, parameters=tensor, bias=intercept))
        return objective, jnp.sqrt(swept), gain


def _signed_parts(penalty: BlockPenalty, factor: Array) -> tuple[Any, Any]:
    """Half the quadratic penalty's gradient is the first less the second, and both are >= 0."""
    pull = push = 0.0
    if penalty.own is not None:
        pull, push = factor @ jnp.maximum(penalty.own, 0), factor @ jnp.maximum(-penalty.own, 0)
    if penalty.rough is not None:
        values = jnp.pad(factor @ penalty.rough, [(1, 1), (0, 0)], "edge")
        pull, push = pull + 2 * values[1:-1], push + values[:-2] + values[2:]
    return pull, push
