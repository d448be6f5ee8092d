"""The two image experiments of the GMLM paper, and a sparse Poisson autoregression."""

import time
import warnings
from pathlib import Path

import gtotr
import matplotlib.pyplot as plt
import numpy as np
import pyttb
from _harness import compare, peak_memory, row, seconds, start, table, timed
from scipy import sparse
from skimage import data
from skimage.transform import resize
from sklearn.datasets import load_sample_images

import mtjax

COPIES, NOISE = 150, 1.5
RANKS = 5, 20, 56, 140


def pictures():
    originals = data.astronaut(), data.chelsea(), *load_sample_images().images
    return np.stack([resize(one, (87, 106, 3)) for one in originals]).astype("f")


def noisy(images, seed):
    labels = np.arange(4).repeat(COPIES)
    noise = np.random.default_rng(seed).standard_normal((len(labels), *images.shape[1:]), "f")
    return images[labels] + NOISE * noise, labels


def recovery(images, copies, labels):
    x = np.eye(12, dtype="f")[(3 * labels[:, None] + np.arange(3)).ravel()].reshape(-1, 4, 3)
    y = np.moveaxis(copies, -1, 1).reshape(-1, 87, 106)
    shown = {
        "truth": images,
        "one copy": copies[::COPIES],
        "their mean": copies.reshape(4, COPIES, 87, 106, 3).mean(1),
    }
    times = {}
    for rank in RANKS:
        began = time.perf_counter()
        fit = mtjax.fit_totr(x, y, rank, intercept=False, tol=1e-6)
        shown[f"rank {rank}"] = np.moveaxis(fit.model.coefficients.full(), 1, -1)
        times[f"rank {rank}"] = seconds(time.perf_counter() - began)
    table("image recovery", "RMSE", "first call")
    figure, axes = plt.subplots(4, len(shown), figsize=(10, 5), layout="constrained")
    for (name, estimate), column in zip(shown.items(), axes.T, strict=True):
        if name != "truth":
            row(name, f"{np.sqrt(np.mean((estimate - images) ** 2)):.3f}", times.get(name, ""))
        for axis, image in zip(column, estimate, strict=True):
            axis.imshow(np.clip(image, 0, 1))
            axis.set_axis_off()
        column[0].set_title(name)
    figure.savefig(Path(__file__).parent.parent / "docs" / "images.png", dpi=80)


def classification(images, copies, labels):
    fresh = noisy(images, 1)[0]
    table("classification", "right on 600 fresh copies", "first call")
    for rank in RANKS[2:]:
        began = time.perf_counter()
        fit = mtjax.fit_gmlm(copies, np.eye(4, dtype="f")[labels], rank, family="binomial")
        right = np.mean(np.argmax(fit.model.predict(fresh), axis=1) == labels)
        row(f"rank {rank}", f"{right:.1%}", seconds(time.perf_counter() - began))


def series(times, size, events, rank=5):
    """Counts on a (size, size, size) grid, each component being excited by the next one's."""
    rng = np.random.default_rng(0)
    profiles = rng.dirichlet(np.full(size, 2.0), (3, rank))
    coordinates, amounts = [], np.full(rank, events / rank)
    for step in range(times):
        drawn = [
            [rng.choice(size, n, p=p[r]) for p in profiles]
            for r, n in enumerate(rng.poisson(amounts))
        ]
        where = np.hstack(drawn)
        excitation = np.prod(
            [p[:, index] for p, index in zip(profiles, where, strict=True)], axis=0
        ).sum(1)
        amounts = events * np.roll(excitation, 1) / excitation.sum()
        coordinates.append(np.vstack([np.full(where.shape[1], step), where]))
    where = np.hstack(coordinates)
    counts = sparse.coo_array((np.ones(where.shape[1]), tuple(where)), (times, size, size, size))
    return counts.reshape(times, -1).tocsr()


def autoregression(counts, size, **options):
    x, y = (
        mtjax.SparseCovariates(counts[:-1], [size] * 3),
        mtjax.SparseCounts(counts[1:], [size] * 3),
    )
    return mtjax.fit_ptotr(x, y, 5, **options)


def million():
    counts = series(1001, 100, 1005)

    def run():
        began = time.perf_counter()
        fit = autoregression(counts, 100)
        row(
            f"{counts.nnz:,} non-zeros in 1001 x 100 x 100 x 100",
            seconds(time.perf_counter() - began),
        )
        row("steps of the best start; converged", f"{fit.steps}; {fit.converged}")

    return run


def sparse_counts():
    table("Poisson autoregression, rank 5", "")
    row("rise of the peak memory (dense counts take 8 GB)", f"{peak_memory(million) / 1e9:.2f} GB")
    counts = series(101, 20, 80)

    def listed(part):
        entries = part.tocoo()
        where = np.column_stack([*np.unravel_index(entries.col, [20] * 3), entries.row])
        return pyttb.sptensor(where, entries.data[:, None], (20, 20, 20, 100))

    model = gtotr.ptotr_cp(responses=listed(counts[1:]), covariates=listed(counts[:-1]))
    peer = timed(lambda: model.fit(rank=5), repeats=1)
    theirs = peer.result.fit_info["deviance"]
    ours = timed(lambda: autoregression(counts, 20))
    table("101 x 20 x 20 x 20", "mtjax", "gtotr", "ratio", "first call", "deviance", "gtotr's")
    compare(f"{counts.nnz} non-zeros", ours, peer, f"{ours.result.deviance:.1f}", f"{theirs:.1f}")


if __name__ == "__main__":
    start(__doc__)
    warnings.simplefilter("ignore", mtjax.FitWarning)
    images = pictures()
    recovery(images, *noisy(images, 0))
    classification(images, *noisy(images, 0))
    sparse_counts()
