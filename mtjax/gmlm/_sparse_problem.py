"""PToTR on counts that are mostly zero, at a cost that follows the others.

A count of zero adds only its rate to the deviance, and the sum of all rates has a closed form.
"""

import math
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._jit import jit
from .._linalg import epsilon
from .._modules import AbstractModule
from ._covariates.base import Scores, modes
from ._covariates.sparse import AbstractSparse
from ._families.base import AbstractFamily, poisson_saturated, safe_log
from ._model import GMLM
from ._problem import AbstractProblem, Baseline, Shares


@final
class ListedCounts(AbstractModule):
    """Like `Observations`, with a weight and an offset for each sample at most."""

    y: AbstractSparse
    weights: Array | None
    offset: Array | None

    def count(self, family: AbstractFamily) -> Array:
        seen = self.y.samples if self.weights is None else (self.weights > 0).sum()
        return jnp.asarray(seen * float(math.prod(self.y.shape)), self.y.values.dtype)

    def unused_samples(self) -> Any:
        return False if self.weights is None else self.weights.ravel() == 0

    def weighted(self, chunk: AbstractSparse) -> Array:
        """Some counts times their weights."""
        weights = 1 if self.weights is None else self.weights.ravel()[chunk.rows]
        return weights * chunk.values


def _rates(model: Any, scores: Scores, offset: Array | None, chunk: AbstractSparse) -> Array:
    rates = (scores[chunk.rows] * chunk.product(model.coefficients.response_factors)).sum(axis=1)
    if model.bias is not None:
        rates += model.intercept.ravel()[chunk.flat()]
    return rates if offset is None else rates + offset.ravel()[chunk.rows]


@final
class SparseProblem(AbstractProblem):
    data: ListedCounts

    def _all_rates(self, model: GMLM, scores: Scores, offset: Array | None) -> Array:
        """Their weighted sum."""
        each = model.coefficients.summed(scores)
        if model.intercept is not None:
            each += model.intercept.sum()
        if offset is not None:
            each += offset.ravel() * float(math.prod(self.data.y.shape))
        return self.sample_weights @ each

    def _listed(self, chunk: AbstractSparse, rates: Array) -> Array:
        """Half the deviance of some counts, but for the sum of their rates."""
        counts = self.data.weighted(chunk)
        return counts @ (
            jnp.log(jnp.where(counts > 0, chunk.values, 1) / jnp.where(counts > 0, rates, 1)) - 1
        )

    def misfit(self, model: GMLM) -> Array:
        scores, offset = self.scores(model), self.data.offset

        def add(total: Array, chunk: AbstractSparse) -> Array:
            return total + self._listed(chunk, _rates(model, scores, offset, chunk))

        return 2 * self.data.y.accumulate(add, self._all_rates(model, scores, offset))

    @jit()
    def baseline(self) -> Baseline:
        y, counts = self.data.y, self.data.weighted(self.data.y)
        entries = self.sample_weights.sum() * float(math.prod(y.shape))
        level = jnp.maximum(counts.sum(), 1e-9) / entries
        margins = [
            jnp.zeros(size, counts.dtype).at[index].add(counts) * size / entries + 1e-9 * level
            for size, index in zip(modes(y.shape), y.indices, strict=True)
        ]
        deviance = 2 * (counts * (safe_log(y.values) - jnp.log(level))).sum()
        mean = level if self.template.bias is None else jnp.full(y.shape, level)
        rounding = 16 * epsilon(level) * (abs(deviance) + counts.sum())
        pooled = self.covariates.pooled(self.sample_weights)
        return Baseline(mean, mean, abs(deviance), rounding, 0 * level, pooled, margins)

    def errors(self, model: GMLM) -> tuple[Array, Array]:
        deviance = self.misfit(model)
        return deviance, deviance

    def saturated(self, model: GMLM) -> Array:
        y = self.data.y
        return (self.sample_weights[y.rows] * poisson_saturated(y.values)).sum()

    def curved(self, model: GMLM, baseline: Baseline | None, other: GMLM, scores: Scores) -> Array:
        """Every entry gets the curvature of the mean rate."""
        mean = self.data.weighted(self.data.y).sum() / self.sample_weights.sum()
        return self._all_rates(other, scores, None) * float(math.prod(self.data.y.shape)) / mean

    def shares(self, model: Any) -> Shares:
        scores, factors, offset = (
            self.scores(model),
            model.coefficients.response_factors,
            self.data.offset,
        )

        def add(sums: Shares, chunk: AbstractSparse) -> Shares:
            rates = _rates(model, scores, offset, chunk)
            least = jnp.maximum(epsilon(rates) ** 2 * chunk.values, np.finfo(rates.dtype).tiny)
            ratio = (self.data.weighted(chunk) / jnp.maximum(rates, least))[:, None]
            return Shares(
                sums.deviance + 2 * self._listed(chunk, rates),
                sums.scores.at[chunk.rows].add(ratio * chunk.product(factors)),
                chunk.scattered(sums.response_factors, factors, ratio * scores[chunk.rows]),
                None
                if sums.intercept is None
                else sums.intercept.at[chunk.flat()].add(ratio[:, 0]),
            )

        own = None if model.bias is None else model.bias.ravel()
        zeros = jax.tree.map(jnp.zeros_like, (scores, list(factors), own))
        return self.data.y.accumulate(
            add, Shares(2 * self._all_rates(model, scores, offset), *zeros)
        )
