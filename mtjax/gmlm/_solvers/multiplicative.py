"""Multiplicative updates for Poisson tensor-on-tensor regression."""

from typing import ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._linalg import epsilon
from ..._memory import require_memory
from ..._modules import replace
from .._covariates import khatri_rao
from .._problem import Baseline, Flat, Problem
from .base import AbstractAlternating

# An entry that wants to grow is first raised to this share of its column's largest.
_REVIVAL = 1e-7


@final
class Multiplicative(AbstractAlternating):
    """The updates of Llosa-Vite and Dunlavy (arXiv:2604.07377): the default of `fit_ptotr`.

    Each multiplies one factor by a ratio that cannot lower the likelihood, and as in CP-APR an
    entry stuck at zero can recover. By default sweeps get momentum in the logarithm, kept only
    where it helps; `accelerate=False` gives the published method. A sweep costs
    O(modes * rank * (size of x + size of y)).

    >>> x = np.random.default_rng(0).uniform(size=(50, 3))
    >>> solver = mtjax.Multiplicative(accelerate=False)
    >>> fit = mtjax.fit_ptotr(x, np.round(x @ [9, 0, 20]), rank=1, solver=solver)
    >>> bool((np.diff(fit.history) <= 0).all())
    True
    """

    default_max_steps: ClassVar[int] = 10_000

    def default_tol(self, problem: Problem) -> float:
        return 1e-16 if problem.is_one_block else 1e-9

    def check(self, problem: Problem) -> None:
        if not problem.template.nonnegative:
            raise ValueError("`Multiplicative` solves `fit_ptotr`'s model and no other.")
        y, rank = problem.data.y, problem.template.parameters.rank
        numbers = 3 * y.size + 3 * rank * (len(y) + y[0].size)
        require_memory(numbers * y.dtype.itemsize, f"A fit at rank {rank}", "Lower the rank.")

    def push(self, new: Flat, old: Flat, momentum: Array) -> Flat:
        return new * jnp.clip(jnp.where(old > 0, new / old, 1), 0.1, 10) ** momentum

    def sweep(
        self, problem: Problem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        model, covariates, data = problem.model(flat), problem.covariates, problem.data
        tensor, intercept, samples = model.coefficients, model.intercept, len(data.y)
        split, gain = len(tensor.covariate_factors), 0

        def rates(scores: Array) -> Array:
            terms = (term for term in (intercept, data.offset) if term is not None)
            return sum(terms, (scores @ tensor.loadings().T).reshape(data.y.shape))

        def ratios(mean: Array) -> Array:
            quotient = data.y / jnp.maximum(mean, epsilon(mean) * data.y)
            return data.weighted(jnp.where(data.y > 0, quotient, 0)).reshape(samples, -1)

        def update(old: Array, above: Array, below: Array, pull: Array | float) -> Array:
            """Minimise the majoriser, in which the ridge pulls each entry down by `pull`."""
            nonlocal gain
            divisor = below + jnp.sqrt(below**2 + 4 * above * pull)
            ratio = jnp.where(divisor > 0, 2 * above / divisor, 0)
            old = jnp.where(ratio > 1, jnp.maximum(old, _REVIVAL / damping * old.max(axis=0)), old)
            gain += (old * (below + pull) * (ratio - 1) ** 2).sum()
            return old * ratio

        def exposure(matrix: Array, axis: int) -> Array:
            """The weights times a matrix, summed over one of their two axes."""
            if data.weights is None:
                length = data.y[0].size if axis == 0 else samples
                return jnp.broadcast_to(matrix.sum(axis=0), (length, matrix.shape[1]))
            weights = jnp.broadcast_to(data.weights, data.y.shape).reshape(samples, -1)
            return jnp.tensordot(weights, matrix, (axis, 0))

        scores = tensor.scores(covariates)
        objective = problem.objective(model, rates(scores))
        for mode, factor in enumerate(tensor.factors):
            if len(factor) == 1 and mode > 0:
                continue
            ratio = ratios(rates(scores))
            if mode < split:
                sides = ratio @ tensor.loadings(), exposure(tensor.loadings(), 1)
                sums = [covariates.adjoint(tensor.covariate_factors, mode, side) for side in sides]
            else:
                sides = (scores.T @ ratio).T, exposure(scores, 0)
                sums = [_adjoint(tensor.response_factors, mode - split, side) for side in sides]
            pull = problem.ridge * factor @ tensor.gram(mode)
            tensor = tensor.with_factor(mode, update(factor, sums[0], sums[1], pull))
            scores = tensor.scores(covariates) if mode < split else scores
        if intercept is not None:
            above, below = (
                ratios(rates(scores)).sum(axis=0),
                exposure(jnp.ones_like(scores[:, :1]), 0),
            )
            floor = _REVIVAL / damping * baseline.mean.ravel()
            old = jnp.where(
                above > below[:, 0], jnp.maximum(intercept.ravel(), floor), intercept.ravel()
            )
            intercept = update(old, above, below[:, 0], 0.0)
        swept = problem.flatten(replace(model, parameters=tensor, bias=intercept))
        return objective, jnp.sqrt(swept), jnp.asarray(gain)


def _adjoint(factors: tuple[Array, ...], mode: int, values: Array) -> Array:
    """The transpose of the Khatri-Rao product, as a linear function of one factor."""

    def product(factor: Array) -> Array:
        return khatri_rao([*factors[:mode], factor, *factors[mode + 1 :]])

    return jax.linear_transpose(product, factors[mode])(values)[0]
