"""Every public call beside its nearest peer, on sizes that nothing was tuned to.

A cell is the warm time, then the first call. Peers run in float64.
"""

import os
import statistics
import subprocess
import sys
import warnings

import _calls_gmlm as gmlm
import _calls_mtensor as mtensor
import _recipe
import jax
from _harness import row, seconds, start, table, timed
from sklearn.model_selection import cross_val_score

import mtjax
from mtjax.sklearn import GMLMRegressor, MTensorRegressor

_POINTS, _TENSORS = ((130, 7), (1700, 43)), ((70, (3, 5), (4, 3)), (900, (14, 9), (17, 11)))
# Each group of calls, with its small and its large sizes.
GROUPS = {
    mtensor.solvers: _POINTS,
    mtensor.models: _POINTS,
    mtensor.streams: _POINTS,
    mtensor.sparse: ((130, 7), (1700, 33)),
    mtensor.surrogates: ((130, 5), (700, 9)),
    mtensor.dynamics: ((700, 3), (2500, 14)),
    gmlm.fits: _TENSORS,
    gmlm.models: _TENSORS,
    gmlm.inference: ((150, 4), (50_000, 30)),
    gmlm.scans: ((40, 3), (150, 20)),
}


def cell(call, repeats=9):
    timing = timed(call, repeats, budget=0.3)
    return timing.warm, f"{seconds(timing.warm)} ({timing.first:.1f} s)"


def in_float32(group, sizes):
    """The group's eager cells with float64 off, so that its models are narrow too."""
    with jax.enable_x64(False):
        for call in group(*sizes):
            narrow = [array.astype("f") for array in call.data]
            yield cell(lambda call=call, narrow=narrow: call.ours(*narrow))[1]


def measure(call, sizes, narrow):
    warm, eager = cell(lambda: call.ours(*call.data))
    cells = [eager, narrow, "", "", ""]
    if call.traced:
        arrays, whole = jax.device_put(call.data), jax.jit(call.ours)
        gradient = jax.jit(jax.grad(lambda *arrays: call.ours(*arrays).sum()))
        cells[2:4] = cell(lambda: whole(*arrays))[1], cell(lambda: gradient(*arrays))[1]
    if call.estimator:
        cells[4] = cell(lambda: call.estimator.fit(*call.data))[1]
    peer = cell(call.peer)[0]
    ratio = f"{peer / warm:.{1 if peer > warm else 2}f}x"
    row(call.name, sizes, *cells, f"{call.peer_name}, {seconds(peer)}", ratio)


def compilations():
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.extend([event] * event.endswith("backend_compile_duration"))
    )
    x, y = _recipe.sample(403, 9)
    model = mtjax.fit_mtensor(x, y).model
    table("compilations", "count")
    for name, run in {
        "`predict` on sixty batch sizes": lambda: [
            model.predict(x[:n]) for n in range(1, 400, 6)[:60]
        ],
        "ten folds through `MTensorRegressor`, with `LeastSquares()`": lambda: cross_val_score(
            MTensorRegressor(solver=mtjax.LeastSquares()), x, y, cv=10
        ),
        "one such fold": lambda: (
            MTensorRegressor(solver=mtjax.LeastSquares()).fit(x[:362], y[:362]).predict(x[362:])
        ),
        "ten folds through `GMLMRegressor`": lambda: cross_val_score(GMLMRegressor(1), x, y, cv=10),
        "one of those": lambda: GMLMRegressor(1).fit(x[:362], y[:362]).predict(x[362:]),
    }.items():
        jax.clear_caches()
        events.clear()
        run()
        row(name, len(events))


def importing():
    script = (
        "import time, equinox, jax, optax; start = time.perf_counter(); "
        "import mtjax; print(time.perf_counter() - start)"
    )
    # An installed package has its bytecode.
    command, env = [sys.executable, "-c", script], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    times = [float(subprocess.check_output(command, env=env)) for _ in range(5)]
    table("after JAX, equinox and optax", "time")
    row("`import mtjax`", seconds(statistics.median(times)))


if __name__ == "__main__":
    start(__doc__)
    warnings.simplefilter("ignore")
    for large, name in enumerate(("small", "large")):
        table(name, "sizes", "eager", "float32", "jit", "grad", "scikit-learn", "peer", "ratio")
        for group, sizes in GROUPS.items():
            narrow = list(in_float32(group, sizes[large]))
            for call, other in zip(group(*sizes[large]), narrow, strict=True):
                measure(call, ", ".join(map(str, sizes[large])), other)
    compilations()
    importing()
