"""The objective that solvers minimise, as a function of one flat vector."""

import math
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jit import array_library, jit
from .._linalg import epsilon
from .._modules import replace
from ._covariates import AbstractCovariates
from ._families import Gaussian
from ._likelihood import Observations
from ._links import Identity
from ._model import GMLM

Flat = Float[Array, " parameters"]


class Baseline(NamedTuple):
    """The model without covariates, which gives starts their level and tolerances their scale."""

    mean: Float[Array, "*response"]
    eta: Float[Array, "*response"]
    deviance: Float[Array, ""]
    # A change of the objective that may be rounding error.
    rounding: Float[Array, ""]
    sum_of_squares: Float[Array, ""]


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

    def flatten(self, model: GMLM) -> Flat:
        parts = jax.tree.leaves((model.parameters, model.bias, model.family.free_parameter))
        return array_library(parts).concatenate([part.ravel() for part in parts])

    def model(self, flat: Flat) -> GMLM:
        template = self.template
        parts = template.parameters, template.bias, template.family.free_parameter
        leaves, structure = jax.tree.flatten(parts)
        pieces = jnp.split(flat, np.cumsum([leaf.size for leaf in leaves[:-1]]))
        pieces = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
        tensor, bias, free = jax.tree.unflatten(structure, pieces)
        family = template.family if free is None else template.family.with_free_parameter(free)
        return replace(template, parameters=tensor, bias=bias, family=family)

    def eta(self, model: GMLM) -> Array:
        return model.predictor(model.coefficients.scores(self.covariates), self.data.offset)

    def misfit(self, model: GMLM, eta: Array) -> Array:
        """The deviance; but a parameter of the family needs the rest of the likelihood too."""
        deviance = self.data.deviances(model.family, model.link, eta).sum()
        if model.family.free_parameter is None:
            return deviance
        return -2 * self.data.log_likelihood(model.family, deviance, jnp.ones_like(deviance))

    def penalty(self, model: GMLM) -> Array | float:
        return 0.0 if self.ridge is None else self.ridge * model.coefficients.squared_norm()

    def penalised(self, model: GMLM, misfit: Array) -> Array:
        value = misfit + self.penalty(model) + self.constant
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def objective(self, model: GMLM, eta: Array) -> Array:
        """Infinite where a mean is impossible."""
        return self.penalised(model, self.misfit(model, eta))

    def value(self, flat: Flat) -> Array:
        model = self.model(flat)
        return self.objective(model, self.eta(model))

    def linearise(self, model: GMLM, eta: Array) -> tuple[Array, Array]:
        """The weighted slope and curvature of each entry; see `AbstractFamily.derivatives`."""
        data = self.data
        slope, curvature = model.family.derivatives(
            data.y, data.guarded(eta, model.link), model.link
        )
        return data.weighted(slope), data.weighted(curvature)

    def predictor_for(self, mean: Array) -> Array:
        """The predictor of a mean, or of its typical size where the link cannot give it."""
        family, link = self.template.family, self.template.link
        eta, fallback = family.predictor(mean, link), family.predictor(abs(mean).mean(), link)
        return jnp.where(jnp.isfinite(eta), eta, jnp.where(jnp.isfinite(fallback), fallback, 1))

    @jit()
    def baseline(self) -> Baseline:
        data, family = self.data, self.template.family
        y, trials = family.per_trial(data.y)
        weights = data.weighted(jnp.broadcast_to(jnp.asarray(trials, y.dtype), y.shape))
        totals, sums = weights.sum(axis=0), (weights * y).sum(axis=0)
        mean = jnp.where(totals > 0, sums / totals, sums.sum() / totals.sum())
        mean = family.interior(mean, epsilon(y) ** 0.75)
        eta = self.predictor_for(mean)
        deviance = data.deviances(family, self.template.link, jnp.broadcast_to(eta, y.shape)).sum()
        if data.offset is not None:
            eta -= (weights * data.offset).sum(axis=0) / jnp.where(totals > 0, totals, 1)
        level = jnp.sqrt((mean**2).mean()) if self.is_gaussian else abs(mean).mean()
        size = totals.sum() * (1 if family.separable else level / family.variance(level) * level)
        deviance = abs(deviance) + self.constant
        return Baseline(mean, eta, deviance, 16 * epsilon(y) * (deviance + size), jnp.vdot(y, y))

    def baseline_eta(self, baseline: Baseline) -> Array:
        offset = 0 if self.data.offset is None else self.data.offset
        return jnp.broadcast_to(baseline.eta + offset, self.data.y.shape)

    def diagonal_curvature(self, model: GMLM, eta: Array) -> Array:
        """The curvature of each entry on its own."""
        curvature = self.linearise(model, eta)[1]
        return curvature if curvature.ndim == eta.ndim else jnp.diagonal(curvature, 0, -2, -1)

    def curvatures(self, flat: Flat, eta: Array) -> Flat:
        """The diagonal of the Gauss-Newton matrix of half the objective, linearised at `eta`."""
        model = self.model(flat)
        curvature = self.diagonal_curvature(model, eta)

        # A derivative is a sum of products; dropping the cross terms of its square leaves the
        # derivative of the same model in squared covariates and parameters.
        def squared(flat: Flat) -> Array:
            model = self.model(flat)
            scores = model.coefficients.scores(jax.tree.map(jnp.square, self.covariates))
            eta = model.predictor(scores, None)
            entries = math.prod(jax.tree.map(lambda f: f.sum(axis=0), model.coefficients.factors))
            return (curvature * eta).sum() + (
                0 if self.ridge is None else self.ridge * jnp.sum(entries)
            )

        diagonal = jax.grad(squared)(flat**2) * (2 if model.nonnegative else 1)
        free = model.family.free_parameter is not None
        return diagonal.at[-1].set(self.data.count(model.family) / 4) if free else diagonal
