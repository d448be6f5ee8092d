"""Tensor analysis of variance: whether a larger model fits better than chance would have it."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import ArrayLike, PRNGKeyArray

from .._inputs import as_count
from .._status import FitWarning, progress
from ._result import GMLMFit


class NestedTest(NamedTuple):
    """Twice the gain in log-likelihood, the gain in parameters, the p-value, and the two fits."""

    statistic: float
    degrees_of_freedom: int
    p_value: float
    restricted: GMLMFit
    full: GMLMFit


def nested_test(
    restricted: Callable[[Any], GMLMFit],
    full: Callable[[Any], GMLMFit],
    x: Any,
    y: ArrayLike,
    *,
    resamples: int = 199,
    key: PRNGKeyArray | None = None,
    **data: Any,
) -> NestedTest:
    """The likelihood ratio test of a model against a larger one that holds it.

    The p-value comes from responses drawn from the restricted fit. Unlike the chi-squared one, it
    stays valid when the models differ in rank, or the restricted one has no effect at all.

    Args:
        restricted: Fits the smaller model to given responses.
        full: Fits the larger one.
        x: The restricted model's covariates.
        y: The responses.
        resamples: How many to draw. With 0 the p-value is the F or chi-squared one.
        key: A JAX random key for the draws.
        data: Any `offset`, `weights` and `family` of binomial trials that the fits use.

    >>> rng = np.random.default_rng(0)
    >>> x, y = rng.normal(size=(50, 3)), rng.normal(size=(50, 4))
    >>> small, large = (lambda y, x=x: mtjax.fit_totr(x, y, 1) for x in (x[:, :2], x))
    >>> mtjax.nested_test(small, large, x[:, :2], y + x[:, 2:], resamples=19).p_value
    0.05
    """
    resamples, fits = as_count("resamples", resamples, 0), (restricted(y), full(y))
    model, freedom = (
        fits[0].model,
        int(fits[1].degrees_of_freedom) - int(fits[0].degrees_of_freedom),
    )
    if freedom <= 0 or fits[0].observations != fits[1].observations:
        raise ValueError("`full` must have more parameters than `restricted`, and the same data.")
    statistic, count = _statistic(*fits), float(fits[1].observations)
    if resamples == 0 and model.family.has_dispersion and model.family.independent:
        left = count - int(fits[1].degrees_of_freedom)
        ratio = (float(fits[0].deviance) / float(fits[1].deviance) - 1) * left / freedom
        return NestedTest(
            statistic, freedom, float(scipy.special.fdtrc(freedom, left, max(ratio, 0))), *fits
        )
    if resamples == 0:
        return NestedTest(
            statistic, freedom, float(scipy.special.chdtrc(freedom, statistic)), *fits
        )

    data.pop("mask", None)  # the fits ignore what is drawn there
    if "family" in data:
        model = model.with_family(data.pop("family").for_response(y))
    keys = jax.random.split(jax.random.key(0) if key is None else key, resamples)
    with warnings.catch_warnings():
        # With nothing to find, the larger model often converges slowly.
        warnings.simplefilter("ignore", FitWarning)
        draws = (np.asarray(model.sample(one, x, **data)) for one in keys)
        draws = progress("resampling", "draws", draws, total=resamples)
        above = sum(not _statistic(restricted(new), full(new)) < statistic for new in draws)
    return NestedTest(statistic, freedom, (1 + above) / (1 + resamples), *fits)


def _statistic(restricted: GMLMFit, full: GMLMFit) -> float:
    return max(2 * (float(full.log_likelihood) - float(restricted.log_likelihood)), 0)
