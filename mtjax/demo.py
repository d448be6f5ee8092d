"""`python -m mtjax.demo`: a surrogate of 100 inputs and a tensor regression, timed."""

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


def _tensor_regression() -> None:
    print("Poisson counts of shape 12 x 10 on covariates of shape 8 x 6, from 200 samples")
    rng = np.random.default_rng(0)
    truth = np.einsum("ar,br,cr,dr->abcd", *(rng.normal(size=(n, 3)) for n in (8, 6, 12, 10))) / 16
    x = rng.normal(size=(200, 8, 6))
    y = rng.poisson(np.exp(1 + np.tensordot(x, truth, 2)))
    fit = _timed("fit time", lambda: mtjax.fit_gmlm(x, y, rank=3, family="poisson"))
    error = np.linalg.norm(fit.model.coefficients.full() - truth) / np.linalg.norm(truth)
    print(f"  relative error of the {truth.size:,} coefficients: {error:.3f}")


def main() -> None:
    _surrogate()
    _tensor_regression()


if __name__ == "__main__":
    main()
