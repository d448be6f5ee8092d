"""Data drawn from a CP model."""

import numpy as np
from scipy import linalg, special

PROBLEMS = {
    "gaussian": (500, (20, 15), (30, 25), 8),
    "logit": (200, (8, 6), (12, 10), 3),
    "poisson-log": (200, (8, 6), (12, 10), 3),
    "poisson-identity": (200, (10, 8), (20, 20), 5),
    "scalar": (2000, (32, 32), (), 4),
}


def planted(kind, samples, covariate_shape, response_shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    draw = rng.uniform if kind == "poisson-identity" else rng.normal
    x = draw(size=(samples, *covariate_shape))
    sides = []
    for shape in (covariate_shape, response_shape):
        sides.append(np.ones((1, rank)))
        for size in shape:
            sides[-1] = linalg.khatri_rao(sides[-1], draw(size=(size, rank)))
    eta = (x.reshape(samples, -1) @ sides[0] @ sides[1].T).reshape(samples, *response_shape)
    if kind == "poisson-identity":
        return x, rng.poisson(eta * (10 / eta.mean())).astype(float)
    eta /= eta.std()
    if kind == "logit":
        return x, rng.binomial(1, special.expit(1.5 * eta)).astype(float)
    if kind == "poisson-log":
        return x, rng.poisson(np.exp(0.5 * eta)).astype(float)
    return x, eta + 0.5 * rng.normal(size=eta.shape)
