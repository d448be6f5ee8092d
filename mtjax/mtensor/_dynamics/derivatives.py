"""States and their derivatives from a sampled trajectory, by splines of degree seven."""

from typing import Any, NamedTuple

import numpy as np
import scipy

_DEGREE = 7
# The spacings of knots that are tried, in samples, begin here and grow by this factor.
_FINEST, _GROWTH = 1.5, 1.2
LEAST_SAMPLES = 4


class Estimate(NamedTuple):
    states: np.ndarray
    derivatives: np.ndarray
    weights: np.ndarray
    # About the error that coarse sampling leaves in each derivative; zero for a smoothed state.
    doubts: np.ndarray


def _spline(ts: np.ndarray, values: np.ndarray, spacing: float, degree: int = _DEGREE) -> Any:
    """The least squares spline with a knot every so many samples, which for few interpolates."""
    samples = len(ts)
    degree, count = min(degree, samples - 1 - samples % 2), int(samples / spacing)
    if spacing < _FINEST or count <= degree:
        return scipy.interpolate.make_interp_spline(ts, values, degree)
    sites = np.interp(np.linspace(0, samples - 1, count), np.arange(samples), ts)
    inner = sites[(degree + 1) // 2 : -(degree + 1) // 2]
    knots = np.r_[[ts[0]] * (degree + 1), inner, [ts[-1]] * (degree + 1)]
    return scipy.interpolate.make_lsq_spline(ts, values, knots, degree)


def _spacings(ts: np.ndarray, states: np.ndarray) -> np.ndarray:
    """For each state, that of least estimated error; or 1, if no noise shows even at the finest."""
    scores, spacings, samples = [], [], len(ts)
    for spacing in _FINEST * _GROWTH ** np.arange(100):
        stale = len(scores) > 8 and np.argmin(scores, axis=0).max() < len(scores) - 8
        if stale or (count := int(samples / spacing)) <= _DEGREE:
            break
        residual = states - _spline(ts, states, spacing)(ts)
        scores.append((residual**2).sum(axis=0) / (samples - count) * (1 + 3 * count / samples))
        spacings.append(spacing if spacings else 1.0)
    return np.array(spacings)[np.argmin(scores, axis=0)] if scores else np.ones(states.shape[1])


def differentiate(ts: np.ndarray, states: np.ndarray, smooth: bool) -> Estimate:
    """The smoothed states, their derivatives, and a weight for each sample.

    Derivatives are smoothed far less than states. Their noise cancels from one sample to the
    next, and left in, it keeps a sparse search from taking the ripples of smoothing for terms. It
    cannot cancel at the ends, so the weights taper off there.
    """
    ts, level = ts - ts[0], np.median(states, axis=0)
    centred, values, slopes = states - level, states.copy(), np.empty_like(states)
    spacings = _spacings(ts, centred) if smooth else np.ones(len(level))
    for spacing in np.unique(spacings):
        own = spacings == spacing
        slopes[:, own] = _spline(ts, centred[:, own], 0.55 * spacing ** (2 / 3))(ts, 1)
        if spacing > 1:
            values[:, own] = _spline(ts, centred[:, own], spacing)(ts) + level[own]
    inside = np.minimum(np.arange(len(ts)), np.arange(len(ts))[::-1]) + 1 - min(3, len(ts) // 10)
    width = len(ts) / 10 if spacings.max() > 1 else 1
    weights = np.sin(np.pi / 2 * np.clip(inside / width, 0, 1)) ** 2
    # A spline of a higher degree moves the derivative by a third of its error, or more.
    doubts = 3 * (slopes - _spline(ts, centred, 1, _DEGREE + 2)(ts, 1)) * (spacings == 1)
    return Estimate(values, slopes, weights, doubts)
