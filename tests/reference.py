"""Helpers for all tests, and dense NumPy computations to test m-tensor fits against."""

import equinox as eqx
import jax
import numpy as np
import optax
from numpy.polynomial import legendre

import mtjax

SCALE = 0.6


def assert_close(actual, expected, tol):
    """Equal in shape, and in value relative to the largest expected entry."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tol * abs(expected).max(), equal_nan=False
    )


def slope(function, point, direction, step=1e-5):
    """A central difference."""
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def data(samples, inputs, seed=0):
    """Points, a smooth response, and ten more points."""
    x = np.random.default_rng(seed).uniform(-1, 1, (samples + 10, inputs))
    y = 2 + np.sin(x @ np.linspace(1, 2, inputs)) + x[:, 0] * x[:, -1]
    return x[:samples], y[:samples], x[samples:]


def basis(degree=2, scale=SCALE):
    return mtjax.Legendre(degree, domain=(-1, 1), scale=scale)


def design(x, degree=2):
    """Every product of the functions of `basis(degree)`."""
    norms = np.r_[1, SCALE * np.sqrt(2 * np.arange(1, degree + 1) + 1)]
    matrix = np.ones((len(x), 1))
    for column in x.T:
        core = legendre.legvander(column, degree) * norms
        matrix = (matrix[:, :, None] * core[:, None]).reshape(len(x), -1)
    return matrix


def coefficients(x, y, *, degree=2, alpha=0.0, rank=None, weights=None, intercept=True):
    """The least-norm, ridge or truncated solution, by the SVD of the whole design."""
    matrix, weights = design(x, degree), np.ones(len(x)) if weights is None else weights
    mean, offset = (intercept * np.average(a, 0, weights) for a in (matrix, y))
    root = np.sqrt(weights)
    u, s, vt = np.linalg.svd(root[:, None] * (matrix - mean), full_matrices=False)
    kept = min((s > 1e-11 * s[0]).sum(), rank or len(s))
    u, s, vt = u[:, :kept], s[:kept], vt[:kept]
    solution = (vt.T * s / (s**2 + alpha)) @ (u.T * root) @ (y - offset)
    solution[0] += offset - mean @ solution
    return solution


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def train(tree, loss, optimiser, steps):
    parameters, fixed = eqx.partition(tree, mtjax.trainable(tree))

    @jax.jit
    def step(parameters, state):
        value, gradient = jax.value_and_grad(lambda p: loss(eqx.combine(p, fixed)))(parameters)
        updates, state = optimiser.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state, value

    state, values = optimiser.init(parameters), []
    for _ in range(steps):
        parameters, state, value = step(parameters, state)
        values.append(value)
    return eqx.combine(parameters, fixed), values[-1] / values[0]
