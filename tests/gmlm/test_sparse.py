import jax
import numpy as np
import pytest
from planted import planted, predictor
from reference import assert_close
from scipy import sparse

import mtjax
from mtjax import OperatorCovariates, SparseCounts, SparseCovariates, fit_gmlm, fit_ptotr, fit_totr

RNG = np.random.default_rng(0)


def wrapped(kind, array):
    flat = array.reshape(len(array), -1)
    if kind is OperatorCovariates:
        return kind(lambda tensor: flat @ tensor.ravel(), array.shape[1:])
    return kind(sparse.csr_array(flat), shape=array.shape[1:])


@pytest.mark.parametrize("kind", [SparseCovariates, OperatorCovariates])
@pytest.mark.parametrize(
    ("fit", "family", "options"),
    [
        (fit_totr, "gaussian", {"format": "tucker", "weights": np.arange(200) % 3}),
        (fit_gmlm, "poisson", {"family": "poisson"}),
        (fit_gmlm, "poisson", {"family": "poisson", "solver": mtjax.Gradient(), "format": "outer"}),
        (fit_ptotr, "ptotr", {"intercept": True}),
    ],
)
def test_covariates_fit_as_their_dense_form_does(kind, fit, family, options):
    x, _, truth = planted(family, 200)
    x *= RNG.random(x.shape) < 0.4
    eta = predictor(x, truth)
    y = RNG.poisson(np.exp(eta) if family == "poisson" else 1 + abs(eta))
    ours, dense = fit(wrapped(kind, x), y, 2, **options), fit(x, y, 2, **options)
    assert_close(ours.deviance, dense.deviance, 1e-5)
    assert_close(ours.model.predict(wrapped(kind, x)), dense.model.predict(x), 2e-2)
    assert_close(
        ours.model.deviance(wrapped(kind, x), y, weights=options.get("weights")),
        ours.deviance,
        1e-9,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": True, "weights": np.arange(300) % 3, "offset": 0.01, "ridge": 2},
        {"solver": mtjax.Gradient(), "tol": 1e-7},
    ],
)
def test_sparse_counts_fit_as_dense_ones_do(options):
    x, _, truth = planted("ptotr", 300)
    y = RNG.poisson(predictor(x, truth) / 40)
    ours, dense = (fit_ptotr(x, one, 1, **options) for one in (wrapped(SparseCounts, y), y))
    for name in ("objective", "log_likelihood", "bic"):
        assert_close(getattr(ours, name), getattr(dense, name), 1e-5)


def test_a_vast_autoregression_follows_its_non_zeros(tol):
    shape, times = (3000, 2000, 1000), 30
    where = np.repeat(np.arange(times), 200), *RNG.integers(4, size=(3, 200 * times))
    counts = (
        sparse.coo_array((np.ones(200 * times), where), (times, *shape)).reshape(times, -1).tocsr()
    )
    fit = fit_ptotr(SparseCovariates(counts[:-1], shape), SparseCounts(counts[1:], shape), 1)
    factors = [np.asarray(f[:, 0]) for f in fit.model.coefficients.factors]
    assert not any(f[4:].any() for f in factors)
    scores = np.prod([f[i] for f, i in zip(factors, where[1:], strict=False)], axis=0)[:-200]
    assert_close(scores.sum() * np.prod([f.sum() for f in factors[3:]]), 200 * 29, 1e-3)


def test_a_fit_is_differentiable_in_its_operator():
    x, y, _ = planted("gaussian", 40, (3,), ())

    def total(scale):
        operator = OperatorCovariates(lambda tensor: scale * (x @ tensor), 3)
        return fit_totr(operator, y, 1).model.coefficients.full().sum()

    value, derivative = jax.value_and_grad(total)(1.0)
    assert_close(derivative, -value, 1e-6)


def test_bad_sparse_input():
    x = sparse.csr_array([[1.0, 0], [0, -2], [0, 0]])
    with pytest.raises(ValueError, match=r"x\[1, 1\]"):
        fit_ptotr(x, [1, 1, 0], 1)
    with pytest.raises(ValueError, match="intercept=True"):
        fit_ptotr(abs(x), sparse.csr_array(np.ones((3, 2))), 1)
    with pytest.raises(ValueError, match="samples"):
        fit_totr(x, [1, 2], 1)
    with pytest.raises(ValueError, match="C order"):
        SparseCovariates(x, (3, 3))
    with pytest.raises(ValueError, match=r"matrix\[0, 0\]"):
        SparseCovariates(x * np.nan)
    with pytest.raises(TypeError, match="linear"):
        OperatorCovariates(lambda t: t * t, 3)
    with pytest.raises(ValueError, match="offset"):
        OperatorCovariates(lambda t: t + 1, 3)
