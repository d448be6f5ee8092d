"""Data drawn from a CP model, and mtjax's default call on it."""

import numpy as np
from scipy import linalg, special

import mtjax

# family, samples, covariate shape, response shape, rank
PROBLEMS = {
    "Gaussian": ("gaussian", 500, (20, 15), (30, 25), 8),
    "logit": ("binomial", 200, (8, 6), (12, 10), 3),
    "Poisson-log": ("poisson", 200, (8, 6), (12, 10), 3),
    "Poisson-identity": ("ptotr", 200, (10, 8), (20, 20), 5),
    "scalar Gaussian": ("gaussian", 2000, (32, 32), (), 4),
}


def planted(family, samples, covariate_shape, response_shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    draw = rng.uniform if family == "ptotr" else rng.normal
    x = draw(size=(samples, *covariate_shape))
    sides = []
    for shape in (covariate_shape, response_shape):
        sides.append(np.ones((1, rank)))
        for size in shape:
            sides[-1] = linalg.khatri_rao(sides[-1], draw(size=(size, rank)))
    eta = (x.reshape(samples, -1) @ sides[0] @ sides[1].T).reshape(samples, *response_shape)
    if family == "ptotr":
        return x, rng.poisson(eta * (10 / eta.mean())).astype(float)
    eta /= eta.std()
    if family == "binomial":
        return x, rng.binomial(1, special.expit(1.5 * eta)).astype(float)
    if family == "poisson":
        return x, rng.poisson(np.exp(0.5 * eta)).astype(float)
    return x, eta + 0.5 * rng.normal(size=eta.shape)


def fit(family, x, y, rank, **options):
    if family == "ptotr":
        return mtjax.fit_ptotr(x, y, rank, **options)
    if family == "gaussian":
        return mtjax.fit_totr(x, y, rank, **options)
    return mtjax.fit_gmlm(x, y, rank, family=family, **options)
