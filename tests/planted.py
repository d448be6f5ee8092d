"""Tensor regression data from a known model, and dense NumPy formulas for it."""

import functools

import numpy as np
from scipy import linalg, special


def dense(factors):
    product = functools.reduce(linalg.khatri_rao, factors)
    return product.sum(axis=1).reshape([len(factor) for factor in factors])


def predictor(x, coefficients):
    return np.tensordot(x, np.asarray(coefficients), x.ndim - 1)


def planted(family="gaussian", samples=80, left=(4, 3), right=(3, 2), rank=2, seed=0):
    """x, y and B. The family "ptotr" has a positive B and the identity link."""
    rng = np.random.default_rng(seed)
    draw = rng.exponential if family == "ptotr" else rng.normal
    x, sizes = draw(size=(samples, *left)), (1, *left, *right)
    coefficients = dense([draw(size=(size, rank)) for size in sizes])[0]
    coefficients = coefficients / predictor(x, coefficients).std() * (8 if family == "ptotr" else 1)
    eta = predictor(x, coefficients)
    y = {
        "gaussian": lambda: eta + 0.3 * rng.normal(size=eta.shape),
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "ptotr": lambda: rng.poisson(eta),
        "gamma": lambda: rng.gamma(10, np.exp(eta) / 10),
        "inverse_gaussian": lambda: rng.wald(np.exp(eta), 30),
        "negative_binomial": lambda: rng.poisson(rng.gamma(4, np.exp(eta) / 4)),
        "multinomial": lambda: (2 * eta + rng.gumbel(size=eta.shape)).argmax(axis=-1),
    }[family]()
    return x, y.astype(float), coefficients
