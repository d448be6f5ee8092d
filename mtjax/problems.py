"""Test functions and samplers."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.stats import qmc


def latin_hypercube(
    samples: int, inputs: int, domain: tuple[ArrayLike, ArrayLike] = (0.0, 1.0), *, seed: int = 0
) -> Float[np.ndarray, "samples inputs"]:
    """Random points, one in each of `samples` equal slices of every input's range.

    >>> x = mtjax.problems.latin_hypercube(4, 2, (0, 4))
    >>> sorted(x[:, 0].astype(int).tolist())
    [0, 1, 2, 3]
    """
    low, high = (np.asarray(end, float) for end in domain)
    return low + (high - low) * qmc.LatinHypercube(inputs, rng=seed).random(samples)


def rosenbrock(x: Any) -> Any:
    """The sum of 100 (x_{i+1} - x_i^2)^2 + (x_i - 1)^2 along the last axis; usually on [-5, 10].

    >>> float(mtjax.problems.rosenbrock(np.ones(5)))
    0.0
    """
    return (100 * (x[..., 1:] - x[..., :-1] ** 2) ** 2 + (x[..., :-1] - 1) ** 2).sum(axis=-1)
