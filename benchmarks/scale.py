"""Past one Gram matrix: ALI on a million samples, conjugate gradients, and data on disk."""

import tempfile
import time
from pathlib import Path

import _recipe
import numpy as np
from _harness import peak_memory, row, seconds, start, table

import mtjax

CASES = {
    "`ALI(max_rows=500)`": (1_000_000, mtjax.ALI(max_rows=500)),
    "`Iterative()`": (30_000, mtjax.Iterative()),
}


def large(name):
    samples, solver = CASES[name]
    (x, y), (new, truth) = _recipe.sample(samples, 20), _recipe.sample(2000, 20, seed=1)

    def run():
        began = time.perf_counter()
        fit = mtjax.fit_mtensor(x, y, solver=solver)
        error = _recipe.relative_error(fit.model.predict(new), truth)
        took = seconds(time.perf_counter() - began)
        print(
            f"| {name} | {samples:,} | {took} | {error:.4f} | {fit.converged} ", end="", flush=True
        )

    return run


def on_disk():
    with tempfile.TemporaryDirectory() as folder:
        samples, rng = 500_000, np.random.default_rng(0)
        x = np.lib.format.open_memmap(Path(folder) / "x.npy", "w+", "f", (samples, 16, 16))
        rng.standard_normal(dtype="f", out=x)
        y = rng.poisson(np.exp(np.multiply.outer(x[:, 0, :4].sum(axis=1), [0.2, -0.3, 0.1])))
        table("Poisson regression on 512 MB of covariates", "first call", "deviance")
        for name, fit in (
            ("`fit_gmlm_batches`", lambda: mtjax.fit_gmlm_batches((x, y), 1, family="poisson")),
            ("`fit_gmlm`", lambda: mtjax.fit_gmlm(x, y, 1, family="poisson")),
        ):
            began = time.perf_counter()
            deviance = float(fit().deviance)
            row(name, seconds(time.perf_counter() - began), f"{deviance:.7g}")


if __name__ == "__main__":
    start(__doc__)
    table("Rosenbrock, N = 20", "samples", "first call", "error", "converged", "the process's peak")
    for name in CASES:
        print(f"| {peak_memory(large, name, whole=True) / 1e9:.2f} GB |", flush=True)
    x, y = _recipe.sample(5000, 20)
    ours, direct = (
        mtjax.fit_mtensor(x[:4000], y[:4000], solver=kind(1e-6)).model.predict(x[4000:])
        for kind in (mtjax.Iterative, mtjax.Ridge)
    )
    table("at m = 4000 and alpha = 1e-6", "relative difference")
    row("`Iterative` from `Ridge`", f"{_recipe.relative_error(ours, direct):.0e}")
    on_disk()
