"""The objective that solvers minimise, as a function of one flat vector."""

import abc
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._linalg import epsilon
from .._memory import require_memory
from .._modules import AbstractModule, replace
from ._covariates.base import AbstractCovariates, Scores
from ._families.continuous import AbstractNormal
from ._formats.base import AbstractFormat
from ._links import Identity
from ._model import GMLM
from ._penalty import Penalty

Flat = Float[Array, " parameters"]


class Baseline(NamedTuple):
    """The model without covariates, which gives starts their level and tolerances their scale."""

    mean: Float[Array, "*response"]
    eta: Float[Array, "*response"]
    deviance: Float[Array, ""]
    # What rounding does to an objective that is a difference of sums of the data's size.
    rounding: Float[Array, ""]
    sum_of_squares: Float[Array, ""]
    # For non-negative models: the covariates' weighted sum, and the mean in each response slice.
    pooled: AbstractCovariates | None
    margins: list[Array] | None


class Shares(NamedTuple):
    """A Poisson model's deviance, and the gradient of sum(weight * count * log(rate))."""

    deviance: Float[Array, ""]
    scores: Scores
    response_factors: list[Array]
    intercept: Float[Array, " entries"] | None


class AbstractProblem(AbstractModule):
    """Minimise `deviance + penalty + constant` over models like `template`.

    `data.weights` broadcast to the responses. A subclass knows how those are stored.
    """

    covariates: AbstractCovariates
    data: eqx.AbstractVar[Any]
    penalty: Penalty
    constant: Float[Array, ""]
    template: GMLM

    @abc.abstractmethod
    def misfit(self, model: GMLM) -> Float[Array, ""]:
        """The deviance; but a parameter of a family's variance needs the whole likelihood."""

    @abc.abstractmethod
    def baseline(self) -> Baseline: ...

    @abc.abstractmethod
    def errors(self, model: GMLM) -> tuple[Array, Array]:
        """The deviance and Pearson's statistic."""

    @abc.abstractmethod
    def saturated(self, model: GMLM) -> Float[Array, ""]:
        """The log-likelihood if each response were its own mean."""

    @abc.abstractmethod
    def curved(self, model: GMLM, baseline: Baseline | None, other: GMLM, scores: Scores) -> Array:
        """The sum over entries of the curvature at `model`, or the baseline, times the predictor
        of `other`, whose scores are given."""

    @abc.abstractmethod
    def shares(self, model: GMLM) -> Shares: ...

    def resolution(self, objective: Array, baseline: Baseline) -> Array:
        """The least change of the objective that is not rounding error."""
        return epsilon(objective) ** 0.75 * abs(objective) + baseline.rounding

    @property
    def is_gaussian(self) -> bool:
        model = self.template
        return isinstance(model.family, AbstractNormal) and isinstance(model.link, Identity)

    @property
    def can_separate(self) -> bool:
        return self.template.family.can_separate(self.template.link)

    @property
    def has_entrywise_weights(self) -> bool:
        weights = self.data.weights
        return weights is not None and weights.size > len(weights)

    @property
    def is_least_squares(self) -> bool:
        """Whether all samples share one curvature, whatever the parameters, but for a weight."""
        return self.is_gaussian and not self.has_entrywise_weights

    @property
    def is_one_block(self) -> bool:
        """Whether B is a vector and the response a scalar, as in an ordinary GLM."""
        tensor = self.template.parameters
        long_modes = sum(size > 1 for size in tensor.covariate_shape)
        return long_modes <= 1 and math.prod(tensor.response_shape) == 1

    @property
    def sample_weights(self) -> Float[Array, " samples"]:
        """Unless weights are entrywise."""
        weights = 1 if self.data.weights is None else self.data.weights.ravel()
        return jnp.ones(self.covariates.samples, self.template.dtype) * weights

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(_free(self.template)))

    @property
    def stored(self) -> int:
        """The numbers that the responses take."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.data))

    def require_memory(self, numbers: int, remedy: str = "Lower the rank.") -> None:
        what = f"A fit at rank {self.template.parameters.rank} by this solver"
        require_memory(numbers * self.template.dtype.itemsize, what, remedy)

    def reweighted(self, factors: Any) -> Self:
        factors = factors.reshape(-1, *[1] * len(self.template.parameters.response_shape))
        weights = factors if self.data.weights is None else factors * self.data.weights
        return replace(self, data=replace(self.data, weights=weights))

    def flatten(self, model: GMLM) -> Flat:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(_free(model))])

    def model(self, flat: Flat) -> GMLM:
        template = self.template
        leaves, structure = jax.tree.flatten(_free(template))
        pieces = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves[:-1]], dtype=int))
        pieces = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
        free, tensor, bias = jax.tree.unflatten(structure, pieces)
        family = template.family if free is None else template.family.with_free_parameter(free)
        return replace(template, parameters=tensor, bias=bias, family=family)

    def scores(self, model: GMLM) -> Scores:
        return model.coefficients.scores(self.covariates)

    def penalised(self, model: GMLM, misfit: Array) -> Array:
        """The objective, which is infinite where a mean is impossible."""
        value = misfit + self.penalty.value(model.coefficients) + self.constant
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def value(self, flat: Flat) -> Array:
        model = self.model(flat)
        return self.penalised(model, self.misfit(model))

    def total_rate(self, tensor: AbstractFormat, pooled: AbstractCovariates | None) -> Array:
        """The weighted sum of every entry of every <X_i|B>."""
        if pooled is not None:
            return tensor.summed(tensor.scores(pooled))[0]
        return (tensor.contract(self.covariates) * self.data.weights).sum()

    def curvatures(self, flat: Flat, baseline: Baseline | None = None) -> Flat:
        """About the diagonal of the Gauss-Newton matrix of half the objective.

        The deviance is linearised at `flat`, or else at the baseline.
        """
        model, squares = self.model(flat), self.covariates.squared(flat.dtype)

        # A derivative is a sum of products; dropping the cross terms of its square leaves the
        # derivative of the same model in squared covariates and parameters.
        def weighed(flat: Flat) -> Array:
            squared = self.model(flat)
            tensor = squared.coefficients
            penalty = self.penalty.diagonal(tensor)
            return self.curved(model, baseline, squared, tensor.scores(squares)) + penalty

        diagonal = jax.grad(weighed)(flat**2) * (2 if model.nonnegative else 1)
        if (free := model.family.free_parameter) is None:
            return diagonal
        scale = self.data.count(model.family) if model.family.independent else self.misfit(model)
        return diagonal.at[: free.size].set(scale / 4)


def _free(model: GMLM) -> tuple[Any, ...]:
    """What the objective is minimised over."""
    return model.family.free_parameter, model.parameters, model.bias
