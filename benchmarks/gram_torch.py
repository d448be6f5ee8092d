"""The Gram matrix in float32, beside a loop of matrix products in PyTorch on the same device."""

import os

# PyTorch needs room on the card too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import torch
from _harness import compare, start, table, timed

import mtjax


def loop(cores):
    matrix = torch.ones(cores.shape[-1], cores.shape[-1], device=cores.device)
    for core in cores:
        matrix *= core.T @ core
    matrix[0, 0].item()  # waits for the device
    return matrix


if __name__ == "__main__":
    start(__doc__)
    on_gpu = jax.default_backend() == "gpu"
    samples = 12_000 if on_gpu else 3000
    cores = np.random.default_rng(0).normal(0, 0.01, (300, 5, samples)).astype("f")
    cores[:, 0] = 1
    ours, theirs = (
        jax.device_put(cores[:, 1:]),
        torch.tensor(cores, device="cuda" if on_gpu else "cpu"),
    )
    ours, theirs = (
        timed(lambda c=ours: mtjax.kernels.gram(c, excess=True)),
        timed(lambda c=theirs: loop(c), 2),
    )
    assert np.allclose(1 + ours.result[:50], theirs.result[:50].cpu(), atol=1e-4)
    table("Gram", "mtjax", "PyTorch", "ratio", "first call", "TFLOP/s")
    compare(
        f"N = 300, m = {samples}", ours, theirs, f"{300 * 10 * samples**2 / 2e12 / ours.warm:.2f}"
    )
