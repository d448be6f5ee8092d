"""The problem of responses that are held as an array."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array

from .._jit import jit
from .._linalg import crossproduct, epsilon
from ._covariates.base import Scores, khatri_rao_adjoint, modes
from ._formats import CP
from ._likelihood import Observations
from ._model import GMLM
from ._problem import AbstractProblem, Baseline, Shares
from ._samples import over_samples, total


@final
class DenseProblem(AbstractProblem):
    data: Observations

    def misfit(self, model: GMLM) -> Array:
        return total(misfit, self.data, model, self.scores(model))

    @jit()
    def baseline(self) -> Baseline:
        family, eps = self.template.family, epsilon(self.data.y)

        def moments(data: Observations, model: GMLM) -> list[Array]:
            y, trials = model.family.per_trial(data.y)
            offset = 0 * y if data.offset is None else data.offset + 0 * y
            values = jnp.ones_like(y), y, y**2, offset
            return [data.weighted(trials * value).sum(axis=0) for value in values]

        counts, sums, squares, offsets = total(moments, self.data, self.template)
        mean = jnp.where(counts > 0, sums / counts, sums.sum() / counts.sum())
        mean = family.interior(mean, eps**0.75)
        eta = predictor_for(self.template, mean)

        def misfit(data: Observations, model: GMLM) -> Array:
            everywhere = jnp.broadcast_to(eta, data.y.shape)
            return data.deviances(model.family, model.link, everywhere).sum()

        deviance = abs(total(misfit, self.data, self.template)) + self.constant
        if self.is_gaussian:
            size = (mean**2).mean()
        else:
            level = abs(mean).mean()
            size = 1 if family.separable else level / family.variance(level) * level
        rounding, pooled, margins = 16 * eps * (deviance + counts.sum() * size), None, None
        if self.template.nonnegative:
            table = mean.reshape(modes(mean.shape))
            margins = [
                jnp.moveaxis(table, k, 0).reshape(n, -1).mean(1) for k, n in enumerate(table.shape)
            ]
            if not self.has_entrywise_weights:
                pooled = self.covariates.pooled(self.sample_weights)
        eta -= offsets / jnp.where(counts > 0, counts, 1)
        return Baseline(mean, eta, deviance, rounding, squares.sum(), pooled, margins)

    def resolution(self, objective: Array, baseline: Baseline) -> Array:
        """Where the deviance is summed from residuals, a close fit has a finer resolution."""
        if self.template.family.deviance_cancels:
            return super().resolution(objective, baseline)
        eps, size = epsilon(objective), abs(objective)
        of_residuals = jnp.sqrt(eps * size) * jnp.sqrt(baseline.rounding)
        return eps**0.75 * size + of_residuals + 16 * eps * baseline.rounding

    def errors(self, model: GMLM) -> tuple[Array, Array]:
        def visit(data: Observations, model: GMLM, scores: Array) -> tuple[Array, Array]:
            family, eta = model.family, model.predictor(scores, data.offset)
            deviance = data.deviances(family, model.link, eta).sum()
            if self.is_gaussian or not family.has_dispersion:
                return deviance, deviance
            mean = family.mean(data.guarded(eta, model.link), model.link)
            return deviance, data.total((data.y - mean) ** 2 / family.variance(mean))

        return total(visit, self.data, model, self.scores(model))

    def saturated(self, model: GMLM) -> Array:
        def visit(data: Observations, model: GMLM) -> Array:
            return data.log_likelihood(model.family, 0 * model.dispersion, model.dispersion)

        return total(visit, self.data, model)

    def curved(self, model: GMLM, baseline: Baseline | None, other: GMLM, scores: Scores) -> Array:
        def visit(data: Observations, model: GMLM, own: Array, scores: Array) -> Array:
            if baseline is None:
                eta = model.predictor(own, data.offset)
            else:
                eta = baseline.eta + (0 if data.offset is None else data.offset)
            eta = jnp.broadcast_to(eta, data.y.shape)
            curvature = linearise(data, model, eta)[1]
            if curvature.ndim > eta.ndim:
                curvature = jnp.diagonal(curvature, 0, -2, -1)
            return (curvature * other.predictor(scores, None)).sum()

        return total(visit, self.data, model, self.scores(model), scores)

    def shares(self, model: GMLM) -> Shares:
        tensor = model.coefficients
        assert isinstance(tensor, CP)
        loadings = tensor.loadings()

        def visit(data: Observations, model: GMLM, scores: Array) -> tuple[tuple, Array]:
            mean = model.predictor(scores, data.offset)
            ratio = jnp.where(data.y > 0, data.y / jnp.maximum(mean, epsilon(mean) * data.y), 0)
            ratio = data.weighted(ratio).reshape(len(scores), -1)
            own = None if model.bias is None else ratio.sum(axis=0)
            return (
                misfit(data, model, scores),
                crossproduct(scores, ratio).T,
                own,
            ), ratio @ loadings

        (deviance, response, own), each = over_samples(visit, self.data, model, self.scores(model))
        return Shares(deviance, each, khatri_rao_adjoint(tensor.response_factors, response), own)


def misfit(data: Observations, model: GMLM, scores: Array) -> Array:
    deviance = data.deviances(model.family, model.link, model.predictor(scores, data.offset)).sum()
    if model.family.free_parameter is None or not model.family.independent:
        return deviance
    return -2 * data.log_likelihood(model.family, deviance, jnp.ones_like(deviance))


def linearise(data: Observations, model: GMLM, eta: Array) -> tuple[Array, Array]:
    """The weighted slope and curvature of each entry; see `AbstractFamily.derivatives`."""
    slope, curvature = model.family.derivatives(data.y, data.guarded(eta, model.link), model.link)
    return data.weighted(slope), data.weighted(curvature)


def predictor_for(model: GMLM, mean: Array) -> Array:
    """The predictor of a mean, or of its typical size where the link cannot give it."""
    eta, fallback = (model.family.predictor(m, model.link) for m in (mean, abs(mean).mean()))
    return jnp.where(jnp.isfinite(eta), eta, jnp.where(jnp.isfinite(fallback), fallback, 1))
