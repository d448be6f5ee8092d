"""Line integrals through an image, by Joseph's method (IEEE Trans. Med. Imaging, 1982)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from .._batches import split
from .._inputs import as_array, as_count, as_parameter, as_shape, cast, finite, float_type, require
from .._jit import for_backend, jit
from .._memory import require_memory
from .._sharding import follows_data
from .._trainable import FROZEN
from ..gmlm._covariates.base import AbstractCovariates, Scores, Shape

# The lines of the image that one fused step crosses, and the numbers that it takes at once.
_LINES, _GATHERED, _SCATTERED = 4, (2**17, 2**25), (2**15, 2**25)
_INSIDE = "promise_in_bounds"


class _Rays(NamedTuple):
    """A ray crosses each row of the image once, or if it is `flat` each column.

    A line holds a row and then a column, each with one zero before it and two after.
    """

    start: Array
    slope: Array
    flat: Array

    def crossings(self, heights: Array, side: int) -> tuple[Array, Array]:
        """In each line, the place before each ray, and the share of the next place."""
        position = jnp.clip(self.start + self.slope * heights[:, None], 0, side + 1)
        index = jnp.floor(position).astype(jnp.int32)
        low, far = index + self.flat * (side + 3), position - index.astype(position.dtype)
        return lax.optimization_barrier((low, far[..., None]))


@final
class Projector(AbstractCovariates):
    """The Radon transform at some bins of a sinogram. It also serves as the covariates of a fit.

    The geometry is scikit-image's: the sinogram is (detectors, angles), in pixels and degrees,
    about the pixel `size // 2`. No matrix is stored.

    Args:
        size: Of the image; one number, or (rows, columns).
        angles: In degrees; or how many, spread evenly over 180.
        detectors: How many; by default enough to span the diagonal.
        spacing: Of the detectors.

    >>> projector = mtjax.imaging.Projector(2, angles=[0], detectors=2)
    >>> projector([[1, 2], [3, 4]]).tolist()
    [4.0, 6.0]
    """

    # For each bin: its flat place in the sinogram, its angle in radians, and its detector's offset.
    bins: Int[Array, " bins"]
    angles: Float[Array, " bins"] = eqx.field(metadata=FROZEN)
    offsets: Float[Array, " bins"] = eqx.field(metadata=FROZEN)
    shape: Shape = eqx.field(static=True)
    sinogram_shape: tuple[int, int] = eqx.field(static=True)

    def __init__(
        self,
        size: int | Sequence[int],
        angles: int | ArrayLike,
        detectors: int | None = None,
        spacing: float = 1.0,
    ):
        self.shape = as_shape("size", [size, size] if np.ndim(size) == 0 else size)
        if len(self.shape) != 2:
            raise ValueError(f"`size` must be one number or (rows, columns), not {size}.")
        if np.ndim(angles) == 0:
            angles = np.linspace(0, 180, as_count("angles", angles), endpoint=False)
        degrees, step = as_parameter("angles", angles).ravel(), as_parameter("spacing", spacing)
        require("spacing", step, step > 0, "it must be positive")
        if detectors is None:
            detectors = math.ceil(math.sqrt(2) * max(self.shape) / spacing)
        self.sinogram_shape = as_count("detectors", detectors), len(degrees)
        bins = np.arange(math.prod(self.sinogram_shape), dtype=np.int32)
        detector, view = np.divmod(bins, len(degrees))
        arrays: Any = bins, degrees[view] * (np.pi / 180), (detector - detectors // 2) * step
        self.bins, self.angles, self.offsets = arrays

    @property
    def samples(self) -> int:
        return len(self.bins)

    @property
    def cost(self) -> int:
        return 2 * max(self.shape) * self.samples

    def subset(self, bins: float | ArrayLike, *, seed: int = 0) -> "Projector":
        """On a random share of its bins; or on those of a mask, or of a list of their places."""
        chosen = np.asarray(bins)
        if chosen.ndim == 0:
            if not 0 < chosen <= 1:
                raise ValueError(f"A share of the bins lies between 0 and 1, not at {bins}.")
            count = max(1, round(float(chosen) * self.samples))
            chosen = np.sort(np.random.default_rng(seed).permutation(self.samples)[:count])
        elif chosen.dtype == bool:
            chosen = np.flatnonzero(self.select(chosen))
        require("bins", chosen, (chosen >= 0) & (chosen < self.samples), "there is no such bin")
        return jax.tree.map(lambda array: array[chosen.ravel()], self)

    def select(self, values: Any) -> Any:
        """Its bins of whole sinograms, (detectors, angles, ...); or its own values."""
        values = as_array("counts", values)
        whole = values.shape[:2] == self.sinogram_shape
        if whole and len(values) != self.samples:
            return values.reshape(-1, *values.shape[2:])[self.bins]
        if values.shape[:1] != (self.samples,):
            raise ValueError(
                f"Values of shape {values.shape} begin neither with the {self.samples} bins nor "
                f"with (detectors, angles) = {self.sinogram_shape}."
            )
        return values

    @follows_data()
    def __call__(self, volume: ArrayLike) -> Float[Array, "bins ..."]:
        """The line integrals of each image of a volume."""
        array = as_array("volume", volume)
        if array.shape[:2] != self.shape:
            raise ValueError(f"`volume` has shape {array.shape}; it must begin with {self.shape}.")
        require("volume", array, finite(array), "it must be finite")
        return _forward(self, cast("volume", array, float_type(array)))

    @follows_data()
    def adjoint(self, values: ArrayLike) -> Float[Array, "rows columns ..."]:
        """The exact transpose: the unfiltered backprojection."""
        array = self.select(values)
        return _backward(self, cast("values", array, float_type(array)))

    def attenuation(self, coefficients: ArrayLike) -> Float[Array, "bins ..."]:
        """The share of photons that survive each line, from attenuation coefficients per pixel."""
        return jnp.exp(-self(coefficients))

    @property
    def _square(self) -> tuple[int, list[tuple[int, int]]]:
        """The side of a square of whole steps, and the padding that centres the image in it."""
        side = max(self.shape) + -max(self.shape) % _LINES
        return side, [(side // 2 - n // 2, side - side // 2 - n + n // 2) for n in self.shape]

    def _require_memory(self, columns: Array) -> None:
        images = columns.shape[1]
        size = (4 * self._square[0] ** 2 + 3 * self.samples) * images * columns.dtype.itemsize
        require_memory(size, f"Projecting {images:,} images", "Take fewer, or lower the rank.")

    def _rays(self, dtype: np.dtype, chunk: int) -> tuple[_Rays, Float[Array, "bins 1"], Array]:
        """The rays in chunks; the length of each across one line; and each step's heights."""
        side = self._square[0]
        cosine, sine = (wave(self.angles).astype(dtype) for wave in (jnp.cos, jnp.sin))
        flat = abs(sine) > abs(cosine)
        major, minor = jnp.where(flat, sine, cosine), jnp.where(flat, cosine, sine)
        start = jnp.where(flat, -self.offsets, self.offsets).astype(dtype) / major + (side // 2 + 1)
        rays = split(_Rays(start, minor / major, flat.astype(jnp.int32)), max(chunk, 64))
        heights = (jnp.arange(side, dtype=dtype) - side // 2).reshape(-1, _LINES)
        return rays, 1 / abs(major)[:, None], heights

    def project(self, columns: Array) -> Scores:
        dtype, rank, (side, padding) = columns.dtype, columns.shape[1], self._square
        self._require_memory(columns)
        rays, lengths, heights = self._rays(dtype, for_backend(*_GATHERED) // rank)
        image = jnp.pad(columns.reshape(*self.shape, rank), [*padding, (0, 0)])
        lines = jnp.stack([image, image.swapaxes(0, 1)], 1)
        lines = jnp.pad(lines, [(0, 0), (0, 0), (1, 2), (0, 0)]).reshape(*heights.shape, -1, rank)

        def cross(totals: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            @jax.checkpoint
            def some(chunk: tuple[Array, _Rays]) -> Array:
                total, rays = chunk
                for line, low, far in zip(step[0], *rays.crossings(step[1], side), strict=True):
                    before, after = (line.at[i].get(mode=_INSIDE) for i in (low, low + 1))
                    total += before * (1 - far) + after * far
                return total

            return lax.map(some, (totals, rays)), None

        zeros = jnp.zeros((*rays.start.shape, rank), dtype)
        totals = lax.scan(jax.checkpoint(cross), zeros, (lines, heights))[0]
        return totals.reshape(-1, rank)[: self.samples] * lengths

    def backproject(self, scores: Scores) -> Array:
        """Sums each ray whole and its far part, which is quicker than the transpose JAX derives."""
        dtype, rank, (side, padding) = scores.dtype, scores.shape[1], self._square
        self._require_memory(scores)
        rays, lengths, heights = self._rays(dtype, for_backend(*_SCATTERED) // rank)
        values = jnp.pad(scores * lengths, [(0, rays.start.size - self.samples), (0, 0)])
        chunks = values.reshape(*rays.start.shape, rank)

        @jax.checkpoint
        def cross(heights: Array) -> Array:
            def add(sums: list, chunk: tuple[Array, _Rays]) -> tuple[list, None]:
                (values, rays), added = chunk, []
                for line, low, far in zip(sums, *rays.crossings(heights, side), strict=True):
                    whole = line[0].at[low].add(values, mode=_INSIDE)
                    part = line[1].at[low].add(far * values, mode=_INSIDE)
                    added.append((whole, part))
                return added, None

            zeros = jnp.zeros((2 * (side + 3), rank), dtype)
            sums = lax.scan(add, [(zeros, zeros)] * _LINES, (chunks, rays))[0]
            return jnp.stack([whole - part + jnp.roll(part, 1, 0) for whole, part in sums])

        lines = lax.map(cross, heights).reshape(side, 2, side + 3, rank)[:, :, 1:-2]
        inside = tuple(slice(before, side - after) for before, after in padding)
        return (lines[:, 0] + lines[:, 1].swapaxes(0, 1))[inside].reshape(-1, rank)

    def magnitudes(self, dtype: np.dtype) -> list[Any]:
        return [jnp.ones(size, dtype) for size in self.shape]


@jit()
def _forward(projector: Projector, volume: Array) -> Array:
    values = projector.project(volume.reshape(math.prod(projector.shape), -1))
    return values.reshape(projector.samples, *volume.shape[2:])


@jit()
def _backward(projector: Projector, values: Array) -> Array:
    volume = projector.backproject(values.reshape(len(values), -1))
    return volume.reshape(*projector.shape, *values.shape[1:])
