"""Standard deviations and intervals of predictions, as functions for `GMLM.over_batch`."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ._inference import Uncertainty
from ._model import GMLM, mean_of, predictor_of

# Simulated responses behind an interval that has no closed form.
DRAWS = 2000


def standard_deviation(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, noise, *_) = state
    of_mean = uncertainty.deviation(lambda model: mean_of((model, None), batch), model)
    variance = model.family.response_variance(mean_of((model, None), batch))
    return jnp.sqrt(of_mean**2 + noise * uncertainty.dispersion * variance)


def _ends(centre: Array, reach: Array) -> Array:
    return jnp.stack([centre - reach, centre + reach])


def _predictor(model: GMLM, uncertainty: Uncertainty, batch: Any) -> tuple[Array, Array]:
    """With its standard deviation. Of coupled classes it is each one's own log-odds."""

    def function(model: GMLM) -> Array:
        eta = predictor_of((model, None), batch)
        if (classes := model.family.classes_coupled) == 1:
            return eta
        return eta - jax.nn.logsumexp(eta[..., None, :], -1, where=~jnp.eye(classes, dtype=bool))

    return function(model), uncertainty.deviation(function, model)


def mean_interval(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, _, width) = state
    eta, deviation = _predictor(model, uncertainty, batch)
    ends, family = _ends(eta, width * deviation), model.family
    ends = jax.nn.sigmoid(ends) if family.classes_coupled > 1 else family.mean(ends, model.link)
    return jnp.stack([ends.min(axis=0), ends.max(axis=0)], axis=-1)


def response_interval(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, _, width) = state
    reach = width * standard_deviation((model, (uncertainty, 1)), batch)
    return jnp.moveaxis(_ends(mean_of((model, None), batch), reach), 0, -1)


def simulated_interval(state: tuple[GMLM, Any], batch: Any) -> Array:
    model, (uncertainty, tail, _) = state
    eta, deviation = _predictor(model, uncertainty, batch)
    # Even quantiles of the predictor leave less to chance than draws of it.
    normal = jax.scipy.special.ndtri((jnp.arange(DRAWS, dtype=eta.dtype) + 0.5) / DRAWS)
    means = model.family.mean(eta + deviation * normal.reshape(-1, *[1] * eta.ndim), model.link)
    draws = model.family.sample(jax.random.key(0), abs(means), uncertainty.dispersion)
    ends = jnp.quantile(draws, jnp.stack([tail, 1 - tail]), axis=0, method="nearest")
    return jnp.moveaxis(ends, 0, -1).astype(eta.dtype)
