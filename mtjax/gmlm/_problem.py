"""The objective that solvers minimise, as a function of one flat vector."""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jit import jit
from .._linalg import epsilon
from .._modules import replace
from ._covariates import AbstractCovariates
from ._families import Gaussian
from ._likelihood import Observations
from ._links import Identity
from ._model import GMLM
from ._samples import total

Flat = Float[Array, " parameters"]


class Baseline(NamedTuple):
    """The model without covariates, which gives starts their level and tolerances their scale."""

    mean: Float[Array, "*response"]
    eta: Float[Array, "*response"]
    deviance: Float[Array, ""]
    # A change of the objective that may be rounding error.
    rounding: Float[Array, ""]
    sum_of_squares: Float[Array, ""]

    def at(self, data: Observations) -> Array:
        """Its predictor for some samples."""
        return jnp.broadcast_to(
            self.eta + (0 if data.offset is None else data.offset), data.y.shape
        )


@final
class Problem(eqx.Module):
    """Minimise `deviance + ridge * |B|^2 + constant` over models like `template`."""

    covariates: AbstractCovariates
    data: Observations
    ridge: Float[Array, ""] | None
    constant: Float[Array, ""]
    template: GMLM

    @property
    def is_gaussian(self) -> bool:
        model = self.template
        return isinstance(model.family, Gaussian) and isinstance(model.link, Identity)

    @property
    def is_least_squares(self) -> bool:
        """Whether all entries of a response share one curvature, whatever the parameters."""
        weights = self.data.weights
        return self.is_gaussian and (weights is None or weights.size == len(weights))

    @property
    def is_one_block(self) -> bool:
        """Whether B is a vector and the response a scalar, as in an ordinary GLM."""
        tensor = self.template.parameters
        long_modes = sum(size > 1 for size in tensor.covariate_shape)
        return long_modes <= 1 and math.prod(tensor.response_shape) == 1

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(_free(self.template)))

    def flatten(self, model: GMLM) -> Flat:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(_free(model))])

    def model(self, flat: Flat) -> GMLM:
        template = self.template
        leaves, structure = jax.tree.flatten(_free(template))
        pieces = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves[:-1]]))
        pieces = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
        tensor, bias, free = jax.tree.unflatten(structure, pieces)
        family = template.family if free is None else template.family.with_free_parameter(free)
        return replace(template, parameters=tensor, bias=bias, family=family)

    def scores(self, model: GMLM) -> Float[Array, "samples rank"]:
        return model.coefficients.scores(self.covariates)

    def penalty(self, model: GMLM) -> Array | float:
        return 0.0 if self.ridge is None else self.ridge * model.coefficients.squared_norm()

    def penalised(self, model: GMLM, misfit: Array) -> Array:
        """The objective, which is infinite where a mean is impossible."""
        value = misfit + self.penalty(model) + self.constant
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def value(self, flat: Flat) -> Array:
        model = self.model(flat)
        return self.penalised(model, total(misfit, self.data, model, self.scores(model)))

    @jit()
    def baseline(self) -> Baseline:
        family, eps = self.template.family, epsilon(self.data.y)

        def moments(data: Observations, model: GMLM) -> list[Array]:
            y, trials = model.family.per_trial(data.y)
            values = (
                jnp.ones_like(y),
                y,
                y**2,
                0 * y if data.offset is None else data.offset + 0 * y,
            )
            return [data.weighted(trials * value).sum(axis=0) for value in values]

        counts, sums, squares, offsets = total(moments, self.data, self.template)
        mean = family.interior(
            jnp.where(counts > 0, sums / counts, sums.sum() / counts.sum()), eps**0.75
        )
        eta = predictor_for(self.template, mean)

        def misfit(data: Observations, model: GMLM) -> Array:
            return data.deviances(
                model.family, model.link, jnp.broadcast_to(eta, data.y.shape)
            ).sum()

        deviance = abs(total(misfit, self.data, self.template)) + self.constant
        level = jnp.sqrt((mean**2).mean()) if self.is_gaussian else abs(mean).mean()
        size = counts.sum() * (1 if family.separable else level / family.variance(level) * level)
        eta -= offsets / jnp.where(counts > 0, counts, 1)
        return Baseline(mean, eta, deviance, 16 * eps * (deviance + size), squares.sum())

    def curvatures(self, flat: Flat, baseline: Baseline | None = None) -> Flat:
        """The diagonal of the Gauss-Newton matrix of half the objective.

        The deviance is linearised at `flat`, or else at the baseline.
        """
        model = self.model(flat)

        # A derivative is a sum of products; dropping the cross terms of its square leaves the
        # derivative of the same model in squared covariates and parameters.
        def weighed(flat: Flat) -> Array:
            squared = self.model(flat)

            def visit(data: Observations, model: GMLM, scores: Array, squares: Array) -> Array:
                eta = (
                    model.predictor(scores, data.offset) if baseline is None else baseline.at(data)
                )
                return (
                    diagonal_curvature(data, model, eta) * squared.predictor(squares, None)
                ).sum()

            squares = squared.coefficients.scores(jax.tree.map(jnp.square, self.covariates))
            entries = math.prod(factor.sum(axis=0) for factor in squared.coefficients.factors)
            penalty = 0 if self.ridge is None else self.ridge * jnp.sum(entries)
            return total(visit, self.data, model, self.scores(model), squares) + penalty

        diagonal = jax.grad(weighed)(flat**2) * (2 if model.nonnegative else 1)
        free = model.family.free_parameter is not None
        return diagonal.at[-1].set(self.data.count(model.family) / 4) if free else diagonal


def _free(model: GMLM) -> tuple[Any, ...]:
    """What the objective is minimised over."""
    return model.parameters, model.bias, model.family.free_parameter


def misfit(data: Observations, model: GMLM, scores: Array) -> Array:
    """The deviance; but a parameter of the family needs the rest of the likelihood too."""
    deviance = data.deviances(model.family, model.link, model.predictor(scores, data.offset)).sum()
    if model.family.free_parameter is None:
        return deviance
    return -2 * data.log_likelihood(model.family, deviance, jnp.ones_like(deviance))


def linearise(data: Observations, model: GMLM, eta: Array) -> tuple[Array, Array]:
    """The weighted slope and curvature of each entry; see `AbstractFamily.derivatives`."""
    slope, curvature = model.family.derivatives(data.y, data.guarded(eta, model.link), model.link)
    return data.weighted(slope), data.weighted(curvature)


def diagonal_curvature(data: Observations, model: GMLM, eta: Array) -> Array:
    """The curvature of each entry on its own."""
    curvature = linearise(data, model, eta)[1]
    return curvature if curvature.ndim == eta.ndim else jnp.diagonal(curvature, 0, -2, -1)


def predictor_for(model: GMLM, mean: Array) -> Array:
    """The predictor of a mean, or of its typical size where the link cannot give it."""
    eta, fallback = (model.family.predictor(m, model.link) for m in (mean, abs(mean).mean()))
    return jnp.where(jnp.isfinite(eta), eta, jnp.where(jnp.isfinite(fallback), fallback, 1))
