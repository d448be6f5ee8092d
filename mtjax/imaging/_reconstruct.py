"""From counts to a volume, of low rank or of full rank."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._batches import split
from .._inputs import as_array, as_count, as_nonnegative, float_type
from .._jit import array_library, is_eager, jit
from .._memory import require_memory
from .._modules import replace
from .._sharding import follows_data
from .._status import Status, announce, progress
from ..gmlm._checks import pose
from ..gmlm._model import GMLM
from ..gmlm._result import GMLMFit
from ..gmlm._solve import Settings, solve
from ._projector import Projector
from ._scan import correction, nonnegative

# Of one subset, on the lines through an average pixel. The chance that there is none is then 5e-5.
_COUNTS_FOR_FULL_STEP = 10


def _checked(projector: Projector, counts: Any, attenuation: Any, background: Any) -> list[Any]:
    counts = projector.select(counts)
    dtype, names = float_type(counts), ("attenuation", "background")
    pairs = zip(names, (attenuation, background), strict=True)
    corrections = (correction(*pair, projector, counts.shape, dtype) for pair in pairs)
    return [nonnegative("counts", counts, dtype), *corrections]


@jit()
def _lengths(projector: Projector, counts: Array) -> Array:
    """Of each line within the image, shaped to broadcast to the counts."""
    ones = jnp.ones((math.prod(projector.shape), 1), counts.dtype)
    return projector.project(ones).reshape(-1, *[1] * (counts.ndim - 1))


def _mean_activity(lengths: Any, counts: Any, attenuation: Any) -> Any:
    exposure = (lengths if attenuation is None else lengths * attenuation).mean()
    return array_library(counts, exposure).maximum(counts.mean(), 1e-9) / exposure


def _bumps(template: GMLM, level: Any) -> GMLM:
    """A start of smooth blobs. Roughness where few lines cross would stay in the result."""
    tensor, rng = template.parameters, np.random.default_rng(0)
    rank, factors = tensor.width, []
    for mode, size in enumerate(tensor.sizes):
        distance = (np.arange(size)[:, None] + 0.5) / size - rng.random(rank)
        width = 0.5 / rank ** (1 / 3) if mode < 3 else 1
        factors.append(np.exp(-((distance / width) ** 2) / 2) + 0.01)
    mean = np.prod([factor.mean(axis=0) for factor in factors], axis=0).sum()
    change = (level / mean) ** (1 / len(factors))
    return template.with_coefficients(tensor.with_arrays(factor * change for factor in factors))


@follows_data()
def reconstruct(
    projector: Projector,
    counts: Any,
    rank: int,
    *,
    attenuation: Any = None,
    background: Any = None,
    smoothness: ArrayLike = 0.05,
    iterations: int = 120,
    init: GMLMFit | None = None,
) -> GMLMFit:
    """Fit a non-negative CP volume to a scan, by PToTR. The volume is not formed.

    `fit.model.coefficients.full()` expands it. An iteration projects `rank` images, whatever the
    number of slices and frames. Taking all `iterations` is usual, and gives no warning.

    Args:
        projector: Of the bins that were measured.
        counts: For those bins, (bins, ...); or whole sinograms, (detectors, angles, ...).
        rank: Of the volume.
        attenuation: The share of photons that survive: a number, or in the form of the counts,
            without any of their last axes.
        background: The mean count of scattered and random events, likewise.
        smoothness: Weighs squared differences between neighbouring rows, columns and slices,
            relative to the squared mean activity. With 0 the fit is by maximum likelihood.
        iterations: The most to take.
        init: A fit to go on from.

    >>> projector, volume = mtjax.imaging.Projector(16, 20), 1e3 * mtjax.imaging.phantom(16, 2, 1)
    >>> fit = mtjax.imaging.reconstruct(projector, projector(volume), rank=12)
    >>> bool(np.linalg.norm(fit.model.coefficients.full() - volume) < 0.2 * np.linalg.norm(volume))
    True
    """
    counts, attenuation, background = _checked(projector, counts, attenuation, background)
    lengths = _lengths(projector, counts)
    xp = array_library(lengths, counts, attenuation, background)
    lengths = xp.asarray(lengths)
    level = _mean_activity(lengths, counts, attenuation)
    strength = as_nonnegative("smoothness", smoothness) / level**2
    # A count of mean a * rate has the deviance of count / a, with weight a. A line that misses the
    # image says nothing.
    weights = (lengths > 0) * (1 if attenuation is None else attenuation)
    if attenuation is not None:
        divisor = xp.where(attenuation > 0, attenuation, np.inf)
        counts, background = counts / divisor, None if background is None else background / divisor
    modes = range(min(counts.ndim + 1, 3))
    options = {
        "weights": weights,
        "offset": background,
        "smoothness": dict.fromkeys(modes, strength),
    }
    problem = pose(
        projector, counts, rank, "poisson", "identity", True, options | {"intercept": False}
    )
    start = _bumps(problem.template, level) if init is None else init
    fit = solve(problem, Settings(max_steps=as_count("iterations", iterations, 0), init=start))
    announce(fit.status, depth=2, expected=Status.out_of_steps)
    # The background belongs to the scan, and the model is the volume.
    return replace(fit, model=replace(fit.model, needs_offset=False))


@follows_data()
def mlem(
    projector: Projector,
    counts: Any,
    iterations: int = 20,
    *,
    subsets: int = 1,
    attenuation: Any = None,
    background: Any = None,
    init: ArrayLike | None = None,
) -> Float[Array, "rows columns ..."]:
    """The full-rank volume by ML-EM (Shepp and Vardi 1982), with `reconstruct`'s arguments.

    With `subsets`, each iteration takes them in turn (Hudson and Larkin 1994). A full step would
    wipe every pixel that one subset has no count for, so an image of few counts takes a part of
    each step (Browne and De Pierro 1996). Noise grows with the iterations, so stop early. `init` is
    a volume to go on from.

    >>> projector = mtjax.imaging.Projector(2, angles=[0], detectors=2)
    >>> mtjax.imaging.mlem(projector, [4, 6]).round(6).tolist()
    [[2.0, 3.0], [2.0, 3.0]]
    """
    counts, attenuation, background = _checked(projector, counts, attenuation, background)
    shape, subsets = (*projector.shape, *counts.shape[1:]), as_count("subsets", subsets)
    if subsets > projector.samples:
        raise ValueError(f"There cannot be more `subsets` than the {projector.samples} bins.")
    size = ((8 + subsets) * math.prod(shape) + 4 * counts.size) * counts.dtype.itemsize
    require_memory(size, "ML-EM", "Take fewer slices at a time, or use `reconstruct`.")
    parts, volume = _prepared(projector, counts, attenuation, background, subsets)
    if init is not None:
        if (start := as_array("init", init)).shape != shape:
            raise ValueError(f"`init` has shape {start.shape}, not {shape}.")
        volume = nonnegative("init", start, volume.dtype)
    iterations = as_count("iterations", iterations, 0)
    if not is_eager():
        return _iterate(parts, volume, iterations)
    # Iterations in one call share their working memory, which the system is slow to hand out.
    stretch = max(1, 2**31 // (projector.cost * math.prod(shape[2:])))
    with progress("ML-EM", "iterations", total=iterations) as bar:
        for done in range(0, iterations, stretch):
            count = min(stretch, iterations - done)
            volume = jax.block_until_ready(_iterate_eagerly(parts, volume, count))
            bar.update(count)
    return jnp.asarray(volume)


@jit("subsets")
def _prepared(
    projector: Projector, counts: Array, attenuation: Any, background: Any, subsets: int
) -> tuple[Any, Array]:
    """Each subset's data and sensitivity, along a first axis; and an even volume."""
    lengths = _lengths(projector, counts)
    level = _mean_activity(lengths, counts, attenuation)
    attenuation = jnp.ones_like(lengths) * (1 if attenuation is None else attenuation)
    background = jnp.zeros_like(lengths) + (0 if background is None else background)
    # Views are dealt out in turn, so that each subset sees the image from all sides.
    views = projector.bins % projector.sinogram_shape[1]
    order = split(jnp.argsort(views % subsets, stable=True), -(-len(views) // subsets))
    real = (jnp.arange(order.size) < len(views)).reshape(order.shape + (1,) * (counts.ndim - 1))
    part, *scan = jax.tree.map(lambda a: a[order], (projector, counts, attenuation, background))
    sensitivity = lax.map(lambda pair: pair[0].adjoint(pair[1]), (part, scan[1] * real))
    seen = jnp.broadcast_to(sensitivity.any(axis=0), projector.shape + counts.shape[1:])
    crossing = counts.sum(axis=0) / subsets / max(projector.shape)
    pace = jnp.clip(crossing / _COUNTS_FOR_FULL_STEP, 1 / subsets, 1)
    paces = jnp.broadcast_to(pace, (len(order), *pace.shape))
    return (part, scan[0] * real, *scan[1:], sensitivity, paces), seen * level


def _iterate(parts: Any, volume: Array, count: int) -> Array:
    def step(volume: Array, part: Any) -> tuple[Array, None]:
        projector, counts, attenuation, background, sensitivity, pace = part
        mean = attenuation * projector(volume) + background
        above = projector.adjoint(attenuation * counts / jnp.where(mean > 0, mean, jnp.inf))
        seen = sensitivity > 0
        ratio = jnp.where(seen, above / jnp.where(seen, sensitivity, 1), 1)
        return volume * (1 - pace + pace * ratio), None

    return lax.fori_loop(0, count, lambda _, volume: lax.scan(step, volume, parts)[0], volume)


_iterate_eagerly = jit()(_iterate)
