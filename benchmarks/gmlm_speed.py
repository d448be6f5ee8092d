"""Tensor regression: the default call, restarts included, beside gtotr and TensorLy."""

import _gtotr
from _harness import compare, peak_memory, row, seconds, start, table, timed
from _planted import PROBLEMS, fit, planted
from tensorly.regression import CPRegressor

TOLERANCES = {"gaussian": 1e-8, "binomial": 1e-6, "poisson": 1e-6, "ptotr": 1e-10}


def race(name, seed):
    family, *_, rank = problem = PROBLEMS[name]
    x, y = planted(*problem, seed=seed)
    ours = timed(lambda: fit(family, x, y, rank))
    if y.ndim == 1:
        peer = timed(lambda: CPRegressor(rank, verbose=0, random_state=0).fit(x, y), budget=2)
        deviance = ((peer.result.predict(x) - y) ** 2).sum()
    else:
        model = _gtotr.model(x, y, family)
        peer = timed(lambda: model.fit(rank=rank, tolerance=TOLERANCES[family]), budget=2)
        deviance = peer.result.fit_info["deviance"]
    # The peers have no intercept, so the like-for-like deviance is given too.
    deviances = ours.result.deviance, fit(family, x, y, rank, intercept=False).deviance, deviance
    compare(f"{name}, draw {seed}", ours, peer, *(f"{value:.2f}" for value in deviances))


def larger(name):
    """Ten times the samples, and ten times the entries of a response."""
    family, samples, left, (rows, columns), rank = PROBLEMS[name]
    x, y = planted(family, 10 * samples, left, (5 * rows, 2 * columns), rank)
    return lambda: fit(family, x, y, rank), x.nbytes + y.nbytes


def larger_call(name):
    call = larger(name)[0]
    call()  # so that the compiler's memory is not counted
    return call


if __name__ == "__main__":
    start(__doc__)
    deviances = "deviance", "without intercept", "peer's deviance"
    table("problem", "mtjax", "peer", "ratio", "mtjax's first call", *deviances)
    for name in PROBLEMS:
        for seed in range(3):
            race(name, seed)
    table("ten times larger in n and in Y", "data", "fit", "first call", "peak memory / data")
    for name in list(PROBLEMS)[:4]:
        call, size = larger(name)
        timing, peak = timed(call, repeats=2), 1 + peak_memory(larger_call, name) / size
        row(
            name, f"{size / 1e6:.0f} MB", seconds(timing.warm), seconds(timing.first), f"{peak:.1f}"
        )
