"""`python -m mtjax.demo`: fit a function of 100 inputs, and print the error and the time."""

import time
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

import mtjax
from mtjax.problems import latin_hypercube, rosenbrock

T = TypeVar("T")


def _timed(what: str, call: Callable[[], T]) -> T:
    start = time.perf_counter()
    jax.block_until_ready(call())
    middle = time.perf_counter()
    result = jax.block_until_ready(call())
    warm = time.perf_counter() - middle
    print(f"  {what}: {warm:.3f} s ({middle - start:.1f} s the first time, with compilation)")
    return result


def _surrogate() -> None:
    print("Rosenbrock's function of 100 inputs, from 2,000 points")
    x, x_new = (latin_hypercube(2000, 100, (-5, 10), seed=seed) for seed in (0, 1))
    y, y_new = rosenbrock(x), rosenbrock(x_new)
    fit = _timed("fit time", lambda: mtjax.fit_mtensor(x, y))
    prediction = _timed("time to predict 2,000 new points", lambda: fit.model.predict(x_new))
    error, of_mean = (
        np.linalg.norm(np.asarray(guess) - y_new) / np.linalg.norm(y_new)
        for guess in (prediction, y.mean())
    )
    print(f"  relative error: {error:.4f} (predicting the mean gives {of_mean:.4f})")


def main() -> None:
    _surrogate()


if __name__ == "__main__":
    main()
