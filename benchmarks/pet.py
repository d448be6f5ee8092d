"""PET: low-rank volumes beside ML-EM, on two MRI volumes, and once at the paper's full size."""

import itertools
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from _csr import system_matrix
from _harness import peak_memory, row, seconds, start, table
from scipy import ndimage
from skimage.transform import resize

from mtjax.imaging import Projector, mlem, phantom, reconstruct, simulate_scan

RANKS, SHARES, CHECKS = (2, 5, 21, 84, 336), (0.02, 0.04, 0.08, 0.16), (3, 10, 30, 60, 120)
MEAN_COUNT = 10
DOCS, RESULTS = (Path(__file__).parent.parent / name for name in ("docs", "results"))


def volumes(folder):
    if folder is None:
        return {"phantom": phantom(64, 24, 4)}
    template, head = (np.load(folder / f"mri_{name}.npz") for name in ("icbm152", "epi4d"))
    whole, grey, white = (template[key] / template[key].max() for key in ("x", "gm", "wm"))
    # Uptake moves from white to grey matter, so the four scans are no multiples of one another.
    scans = np.stack([whole + t * grey + (1 - t) * white for t in np.linspace(0, 1, 4)])
    return {
        "template": resize(scans.transpose(2, 3, 1, 0), (54, 64, 24, 4)),
        "head": resize(head["x"].transpose(2, 3, 1, 0).astype(float), (64, 48, 24, 2)),
    }


def error(estimate, truth):
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def scan(projector, volume):
    volume = (volume * MEAN_COUNT / float(projector(volume.mean(axis=(2, 3))).mean())).astype("f")
    return volume, np.asarray(simulate_scan(jax.random.key(0), projector, volume))


def by_mlem(projector, counts, truth):
    """Each iterate's error; and the last, the best, and the best after Gaussian smoothing."""
    iterates = [np.asarray(mlem(projector, counts, 1))]
    while len(iterates) < 120:
        iterates.append(np.asarray(mlem(projector, counts, 1, init=iterates[-1])))
    errors = [error(one, truth) for one in iterates]
    settings = itertools.product((2, 4, 7, 11, 16, 24, 40), (0.5, 0.75, 1, 1.5, 2))
    smoothed = (ndimage.gaussian_filter(iterates[k], (s, s, s, 0)) for k, s in settings)
    return errors, [
        iterates[-1],
        iterates[np.argmin(errors)],
        min(smoothed, key=lambda v: error(v, truth)),
    ]


def sweep(folder):
    data = volumes(folder)
    curves, axes = plt.subplots(
        len(data), 4, figsize=(12, 5.5), sharey=True, squeeze=False, layout="constrained"
    )
    slices, panels = plt.subplots(
        len(data), 8, figsize=(13, 4), squeeze=False, layout="constrained"
    )
    names = "ML-EM", "its best", "best, smoothed", *(f"rank {r}" for r in RANKS), "rank 84, smooth"
    table("relative RMSE after 120 iterations", *names)
    for (name, volume), line, pictures in zip(data.items(), axes, panels, strict=True):
        for share, axis in zip(SHARES, line, strict=True):
            projector = Projector(volume.shape[:2], 256, 64).subset(share)
            truth, counts = scan(projector, volume)
            errors, results = by_mlem(projector, counts, truth)
            axis.loglog(range(1, 121), errors, "k", label="ML-EM")
            for label, rank, smoothness in zip(
                names[3:], (*RANKS, 84), [{"smoothness": 0}] * 5 + [{}], strict=True
            ):
                fits = (
                    reconstruct(projector, counts, rank, iterations=k, **smoothness) for k in CHECKS
                )
                found = [fit.model.coefficients.full() for fit in fits]
                axis.loglog(CHECKS, [error(one, truth) for one in found], ".-", label=label)
                results.append(found[-1])
            row(f"{name}, {share:.0%}", *(f"{error(one, truth):.3f}" for one in results))
            axis.set(title=f"{name}, {share:.0%} of the bins", xlabel="iteration")
            jax.clear_caches()
        shown = {"truth": truth, **dict(zip(names, results, strict=True))}
        for panel, label in zip(
            pictures, [k for k in shown if k not in ("rank 2", "rank 336")], strict=True
        ):
            panel.imshow(shown[label][:, :, 12, 0], cmap="gray", vmin=0, vmax=truth[..., 0].max())
            panel.set(title=label, xticks=[], yticks=[])
        line[0].set_ylabel("relative RMSE")
    axes[0, 0].legend(fontsize=7)
    curves.savefig(DOCS / "pet_curves.png", dpi=80)
    # The slices show outside data, so they stay out of the manual.
    RESULTS.mkdir(exist_ok=True)
    slices.savefig(RESULTS / "pet_slices.png", dpi=80)


def full_scan():
    projector = Projector(256, 1024, 256).subset(0.16)
    return projector, *scan(projector, phantom(256, 240, 4))


def full_run():
    projector, truth, counts = full_scan()
    some = truth[:, :, ::16].copy()
    del truth

    def run():
        began = time.perf_counter()
        fit = reconstruct(projector, counts, 84)
        took, factors = time.perf_counter() - began, list(fit.model.coefficients.factors)
        estimate = np.einsum(
            "ar,br,cr,dr->abcd", *factors[:2], factors[2][::16], factors[3], optimize=True
        )
        row("120 iterations, with compilation", seconds(took))
        row("an iteration", seconds(took / int(fit.steps)))
        row("relative RMSE, on every 16th slice", f"{error(estimate, some):.3f}")

    return run


def csr_iteration():
    """ML-EM on the same weights, held as a matrix and its transpose."""
    projector, _, counts = full_scan()
    matrix, counts = system_matrix(projector, "f"), counts.reshape(len(counts), -1)
    transpose, volume = matrix.T.tocsr(), np.ones((256**2, 960), "f")
    sensitivity, times = transpose.sum(axis=1)[:, None] + 1e-9, []
    for _ in range(2):
        began = time.perf_counter()
        volume *= transpose @ (counts / (matrix @ volume + 1e-9)) / sensitivity
        times.append(time.perf_counter() - began)
    row("an ML-EM iteration with SciPy's CSR", seconds(min(times)))


def full_size():
    table("256 x 256 x 240 x 4, rank 84, 16% of 256 x 1024 bins, float32", "")
    row("the process's peak memory", f"{peak_memory(full_run, whole=True) / 1e9:.1f} GB")
    csr_iteration()


if __name__ == "__main__":
    sweep(start(__doc__))
    full_size()
