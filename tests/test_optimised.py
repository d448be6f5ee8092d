"""Programs as users compile them, with XLA's optimisations on, against NumPy.

XLA fuses a sum with what feeds it only from 4096 entries up, so these shapes are not small.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from planted import dense, predictor
from reference import assert_close, basis, coefficients, design

import mtjax


@pytest.fixture(autouse=True, scope="module")
def _optimised():
    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


def shapes(seed):
    """A generator, a number of samples, the two sides of B, and a rank."""
    rng = np.random.default_rng(seed)
    left, right = (tuple(rng.integers(2, 12, rng.integers(1, 3)).tolist()) for _ in range(2))
    samples = int(rng.integers(4096, 40_000) / np.prod(right)) + 1
    return rng, samples, left, right, int(rng.integers(2, 5))


@pytest.mark.parametrize("seed", range(12))
def test_sums_of_a_contraction_and_their_gradients(seed, tol):
    rng, samples, left, right, rank = shapes(seed)
    x = rng.uniform(size=(samples, *left))
    factors = [rng.uniform(size=(size, rank)) for size in left + right]

    def total(x, factors):
        return mtjax.kernels.contract(x, factors).sum()

    def of_ones(x):
        return total(x, [jnp.ones((size, rank)) for size in left + right])

    assert_close(jax.jit(of_ones)(x), rank * np.prod(right) * x.sum(), tol)
    value, slopes = jax.jit(jax.value_and_grad(total, 1))(x, factors)
    assert_close(value, predictor(x, dense(factors)).sum(), tol)
    # The total is linear in each factor.
    for factor, slope in zip(factors, slopes, strict=True):
        assert_close(np.vdot(slope, factor), value, tol)


@pytest.mark.parametrize("seed", range(12))
def test_the_ridges_that_are_tried_have_the_scale_of_the_data(seed, tol):
    rng, samples, left, right, rank = shapes(seed)
    x, y = (rng.normal(size=(samples, *shape)) for shape in (left, right))
    problem = mtjax.gmlm._checks.pose(x, y, rank, "gaussian", None, False, {"intercept": True})
    assert_close(mtjax.gmlm._selection._curvature(problem), samples * np.mean(x**2), tol)


@pytest.mark.parametrize("samples", [16_385, 40_000])
def test_few_features_on_many_rows(samples, tol):
    x, noise = np.random.default_rng(samples).uniform(-1, 1, (2, samples, 1))
    y = np.c_[x**2 + noise, x - noise, noise]
    leverage = (np.linalg.qr(design(x))[0] ** 2).sum(axis=1, keepdims=True)
    residuals = y - design(x) @ coefficients(x, y)

    def squared_error(weights):
        fit = mtjax.fit_mtensor(x, y, basis(), mtjax.Ridge(0), weights=weights, leave_one_out=True)
        return fit.mse.sum() * weights.sum(), fit.loo_residuals

    slope, left_out = jax.jit(jax.grad(squared_error, has_aux=True))(np.ones(samples))
    assert_close(left_out, residuals / (1 - leverage), tol)
    assert_close(slope, (residuals**2).sum(axis=1), tol)


@pytest.mark.parametrize("format", ["cp", "tucker"])
def test_a_full_rank_fit_is_least_squares_and_fuses_no_product_with_a_sum(format):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(700, 3)), rng.normal(size=(700, 9))
    inverse = np.linalg.pinv(x)

    def total(y):
        fit = mtjax.fit_totr(x, y, 3, format=format, intercept=False, starts=1)
        return fit.model.predict(x).sum()

    program = jax.jit(jax.value_and_grad(total)).lower(y).compile()
    value, slope = program(y)
    assert_close(value, (x @ inverse @ y).sum(), 1e-6)
    assert_close(slope, x @ inverse @ np.ones_like(y), 1e-5)
    fusions = re.findall(r"^%fused_computation.*?^}", program.as_text(), re.MULTILINE | re.DOTALL)
    assert fusions
    mixed = [text for text in fusions if " dot(" in text and " reduce(" in text]
    assert mixed == [] or jax.__version_info__ >= (0, 12)
