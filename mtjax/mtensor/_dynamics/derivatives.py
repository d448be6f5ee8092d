"""States and their derivatives from a sampled trajectory, by splines of degree seven."""

import numpy as np
import scipy

_DEGREE = 7
# The spacings of knots that are tried, in samples, grow by this factor.
_GROWTH = 1.2
LEAST_SAMPLES = 4


def differentiate(
    ts: np.ndarray, states: np.ndarray, smooth: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The smoothed states, their derivatives, and which samples are far enough from the ends.

    Each state gets the spacing of knots that generalised cross-validation prefers. If that is the
    finest, there is no noise to speak of, and the spline interpolates.
    """
    samples, ts = len(ts), ts - ts[0]
    degree = min(_DEGREE, samples - 1 - samples % 2)
    slopes = scipy.interpolate.make_interp_spline(ts, states, degree)(ts, 1)
    values, spacings = states.copy(), np.ones(states.shape[1])
    centred = states - states.mean(axis=0)
    count, best, stale = int(samples / 1.5), None, 0
    while smooth and count > degree and stale < 8:
        sites = np.interp(np.linspace(0, samples - 1, count), np.arange(samples), ts)
        inner = sites[(degree + 1) // 2 : -(degree + 1) // 2]
        knots = np.r_[[0] * (degree + 1), inner, [ts[-1]] * (degree + 1)]
        spline = scipy.interpolate.make_lsq_spline(ts, centred, knots, degree)
        residual = centred - spline(ts)
        # Derivatives want more smoothing than values, so a parameter counts for more than one.
        score = (residual**2).sum(axis=0) / (samples - count) * (1 + 2 * count / samples) ** 1.5
        if best is not None:
            wins = score < best
            stale = 0 if wins.any() else stale + 1
            if wins.any():
                values[:, wins], slopes[:, wins] = (
                    (states - residual)[:, wins],
                    spline(ts, 1)[:, wins],
                )
                spacings[wins] = samples / count
        best = score if best is None else np.minimum(best, score)
        count = int(count / _GROWTH)
    margin = min(int(1.5 * np.median(spacings)) + 1, samples // 10)
    return values, slopes, np.minimum(np.arange(samples), np.arange(samples)[::-1]) >= margin
