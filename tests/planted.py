"""Tensor regression data from a known model, and dense NumPy formulas for it."""

import functools

import numpy as np
from scipy import linalg, special

import mtjax


def dense(factors):
    product = functools.reduce(linalg.khatri_rao, factors)
    return product.sum(axis=1).reshape([len(factor) for factor in factors])


def expanded(tensor):
    """B by each format's own definition."""
    arrays, kind = [np.asarray(a) for a in tensor.arrays], type(tensor).__name__
    if kind == "CP":
        full = dense(arrays)
    elif kind == "Tucker":
        full = functools.reduce(np.kron, arrays[:-1]) @ arrays[-1].ravel()
    elif kind == "OuterProduct":
        full = functools.reduce(np.kron, arrays)
    else:
        full = np.trace(functools.reduce(lambda a, b: np.tensordot(a, b, 1), arrays), 0, 0, -1)
    return full.reshape(tensor.shape)


def predictor(x, coefficients):
    return np.tensordot(x, np.asarray(coefficients), x.ndim - 1)


def planted(family="gaussian", samples=80, left=(4, 3), right=(3, 2), rank=2, seed=0, format="cp"):
    """x, y and B. The family "ptotr" has a positive B and the identity link."""
    rng = np.random.default_rng(seed)
    draw = rng.exponential if family == "ptotr" else rng.normal
    x, sizes = draw(size=(samples, *left)), (1, *left, *right)
    if format == "cp":
        coefficients = dense([draw(size=(size, rank)) for size in sizes])[0]
    else:
        tensor = mtjax.GMLM(left, right, rank, format=format, key=None).parameters
        coefficients = expanded(tensor.with_arrays(draw(size=a.shape) for a in tensor.arrays))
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
