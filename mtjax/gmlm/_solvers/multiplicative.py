"""Multiplicative updates for Poisson tensor-on-tensor regression."""

from typing import ClassVar, NamedTuple, final

import jax.numpy as jnp
from jaxtyping import Array

from ..._linalg import crossproduct, epsilon
from ..._memory import require_memory
from ..._modules import replace
from .._covariates import khatri_rao, khatri_rao_adjoint
from .._formats import CP
from .._likelihood import Observations
from .._model import GMLM
from .._problem import Baseline, Flat, Problem, misfit
from .._samples import over_samples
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

    def default_tol(self, problem: Problem) -> float:
        return 1e-16 if problem.is_one_block else 1e-8

    def check(self, problem: Problem) -> None:
        if not problem.template.nonnegative:
            raise ValueError("`Multiplicative` solves `fit_ptotr`'s model and no other.")
        y, rank = problem.data.y, problem.template.parameters.rank
        numbers = 2 * y.size + 3 * rank * (len(y) + y[0].size)
        require_memory(numbers * y.dtype.itemsize, f"A fit at rank {rank}", "Lower the rank.")

    def push(self, new: Flat, old: Flat, momentum: Array) -> Flat:
        return new * jnp.clip(jnp.where(old > 0, new / old, 1), 0.1, 10) ** momentum

    def sweep(
        self, problem: Problem, baseline: Baseline, flat: Flat, damping: Array, cold: Array
    ) -> tuple[Array, Flat, Array]:
        model, covariates = problem.model(flat), problem.covariates
        tensor, intercept = model.coefficients, model.intercept
        split, gain = len(tensor.covariate_factors), jnp.zeros((), flat.dtype)
        objective, shares = _share_out(problem, tensor, intercept)

        def update(
            old: Array, above: Array, below: Array, pull: Array | float, least: Array
        ) -> Array:
            """Minimise the majoriser, in which the ridge pulls each entry down by `pull`."""
            nonlocal gain
            divisor = below + jnp.hypot(below, 2 * jnp.sqrt(above) * jnp.sqrt(pull))
            ratio = jnp.where(divisor > 0, 2 * above / divisor, 0)
            old = jnp.where(ratio > 1, jnp.maximum(old, _REVIVAL / damping * least), old)
            gain += (old * (below + pull) * (ratio - 1) ** 2).sum()
            return old * ratio

        for mode, factor in enumerate(tensor.factors):
            if len(factor) == 1 and mode > 0:
                continue
            if mode > 0 and not self.accelerate:
                shares = _share_out(problem, tensor, intercept)[1]
            if mode < split:
                side, own, (above, then) = tensor.covariate_factors, mode, shares.covariate
                below = covariates.backproject(_exposure(problem, tensor.loadings(), 1))
            else:
                side, own, (above, then) = tensor.response_factors, mode - split, shares.response
                below = _exposure(problem, tensor.scores(covariates), 0)
            now = khatri_rao(side)
            above = above * jnp.where(now > 0, then / now, 1)
            above, below = (khatri_rao_adjoint(side, own, sums) for sums in (above, below))
            pull = 0.0 if problem.ridge is None else problem.ridge * factor @ tensor.gram(mode)
            tensor = tensor.with_factor(
                mode, update(factor, above, below, pull, factor.max(axis=0))
            )
        if intercept is not None:
            if not self.accelerate:
                shares = _share_out(problem, tensor, intercept)[1]
            below = _exposure(problem, jnp.ones((len(problem.data.y), 1), flat.dtype), 0)[:, 0]
            intercept = update(
                intercept.ravel(), shares.intercept, below, 0.0, baseline.mean.ravel()
            )
        swept = problem.flatten(replace(model, parameters=tensor, bias=intercept))
        return objective, jnp.sqrt(swept), gain


class _Shares(NamedTuple):
    """The counts that fall to each component, as pairs whose product they are.

    The second of a pair is the Khatri-Rao product of that side's factors.
    """

    covariate: tuple[Array, Array]
    response: tuple[Array, Array]
    intercept: Array


def _share_out(problem: Problem, tensor: CP, intercept: Array | None) -> tuple[Array, _Shares]:
    """The objective, and the expectation step."""
    model = replace(problem.template, parameters=tensor, bias=intercept, nonnegative=False)
    loadings = tensor.loadings()

    def visit(data: Observations, model: GMLM, scores: Array) -> tuple[tuple[Array, ...], Array]:
        mean = model.predictor(scores, data.offset)
        ratio = jnp.where(data.y > 0, data.y / jnp.maximum(mean, epsilon(mean) * data.y), 0)
        ratio = data.weighted(ratio).reshape(len(scores), -1)
        sums = misfit(data, model, scores), crossproduct(scores, ratio).T, ratio.sum(axis=0)
        return sums, ratio @ loadings

    (deviance, response, own), each = over_samples(
        visit, problem.data, model, problem.scores(model)
    )
    covariate = problem.covariates.backproject(each), khatri_rao(tensor.covariate_factors)
    return problem.penalised(model, deviance), _Shares(covariate, (response, loadings), own)


def _exposure(problem: Problem, matrix: Array, axis: int) -> Array:
    """The (samples, entries) matrix of weights times another, summed over the given axis."""
    y, weights = problem.data.y, problem.data.weights
    if weights is None:
        return jnp.broadcast_to(matrix.sum(axis=0), ((y[0].size, len(y))[axis], matrix.shape[1]))
    weights = jnp.broadcast_to(weights, y.shape).reshape(len(y), -1)
    return weights @ matrix if axis else crossproduct(matrix, weights).T
