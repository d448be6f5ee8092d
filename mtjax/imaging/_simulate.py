"""A phantom, and noisy scans."""

import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._inputs import as_array, as_count, require_nonnegative
from .._sharding import follows_data
from ..gmlm._families.count_draws import poisson
from ._projector import Projector
from ._scan import correction

# Centre, semi-axes, tilt in radians, and uptake at the first and the last frame. Later ellipsoids
# replace earlier ones.
_ELLIPSOIDS = [
    ((0, 0, 0), (0.88, 0.7, 1.1), 0, (0.7, 1)),
    ((0, 0, 0), (0.72, 0.55, 0.9), 0, (0.3, 0.35)),
    ((-0.05, -0.2, 0), (0.32, 0.1, 0.5), 0.3, (0.1, 0.02)),
    ((-0.05, 0.2, 0), (0.32, 0.1, 0.5), -0.3, (0.1, 0.02)),
    ((0.45, 0.1, 0.1), (0.12, 0.18, 0.4), 0.5, (0.5, 1.6)),
    ((-0.5, -0.1, -0.1), (0.08, 0.08, 0.3), 0, (1.5, 0.6)),
]


def phantom(
    size: int = 64, slices: int = 16, frames: int = 4
) -> Float[np.ndarray, "size size slices frames"]:
    """A head of ellipsoids, whose uptakes rise or fall over the frames.

    >>> mtjax.imaging.phantom(32, 8, 2).shape
    (32, 32, 8, 2)
    """
    counts = map(as_count, ("size", "size", "slices", "frames"), (size, size, slices, frames))
    *axes, time = ((2 * np.arange(n) + 1) / n - 1 for n in counts)
    volume, grid = np.zeros((size, size, slices, frames)), np.ix_(*axes)
    for centre, (a, b, c), tilt, uptake in _ELLIPSOIDS:
        x, y, z = (axis - middle for axis, middle in zip(grid, centre, strict=True))
        x, y = x * np.cos(tilt) + y * np.sin(tilt), y * np.cos(tilt) - x * np.sin(tilt)
        volume[(x / a) ** 2 + (y / b) ** 2 + (z / c) ** 2 < 1] = np.interp(time, (-1, 1), uptake)
    return volume


@follows_data()
def simulate_scan(
    key: PRNGKeyArray,
    projector: Projector,
    volume: ArrayLike,
    *,
    attenuation: ArrayLike | None = None,
    background: ArrayLike | None = None,
) -> Float[Array, "bins ..."]:
    """Poisson counts of mean `attenuation * projector(volume) + background`.

    >>> projector = mtjax.imaging.Projector(16, 10, detectors=20)
    >>> mtjax.imaging.simulate_scan(jax.random.key(0), projector, np.ones((16, 16, 3))).shape
    (200, 3)
    """
    volume = as_array("volume", volume)
    require_nonnegative("volume", volume)
    mean = projector(volume)
    if attenuation is not None:
        mean *= correction("attenuation", attenuation, projector, mean.shape, mean.dtype)
    if background is not None:
        mean += correction("background", background, projector, mean.shape, mean.dtype)
    return poisson(key, mean)
