import jax
import numpy as np
import pytest
from planted import planted, predictor
from reference import assert_close
from scipy import linalg, stats
from statsmodels.tsa.arima_process import arma_acf

import mtjax
from mtjax import fit_totr

ARMA = linalg.toeplitz(arma_acf([1, -0.5, 0.3], [1, 0.4], 6))
EQUAL = 1.15 * np.eye(4) - 0.15
AR1 = linalg.toeplitz(0.6 ** np.arange(4))


def correlated(first, second, samples=600, format="cp"):
    x, _, truth = planted(samples=samples, right=(6, 4), format=format)
    noise = np.random.default_rng(1).multivariate_normal(
        np.zeros(24), np.kron(first, second), samples
    )
    return x, predictor(x, truth) + noise.reshape(-1, 6, 4)


@pytest.mark.parametrize(
    ("covariance", "matrices", "format"),
    [
        ((mtjax.ARMA(2, 1), "equicorrelation"), (ARMA, EQUAL), "cp"),
        (("unstructured", "ar1"), (ARMA, AR1), "tucker"),
        (("identity", "unstructured"), (np.eye(6), AR1), "outer"),
        (("arma(2, 1)", "identity"), (ARMA, np.eye(4)), "ring"),
    ],
)
def test_structures_are_estimated_by_maximum_likelihood(covariance, matrices, format):
    x, y = correlated(*matrices, format=format)
    fit = fit_totr(x, y, 2, covariance=covariance, format=format)
    for estimate, truth in zip(fit.model.family.correlations, matrices, strict=True):
        np.testing.assert_allclose(estimate, truth, atol=0.06)
    whole = fit.model.dispersion * np.kron(*fit.model.family.covariances)
    residual = (y - fit.model.predict(x)).reshape(len(y), -1)
    assert_close(
        fit.log_likelihood, stats.multivariate_normal(cov=whole).logpdf(residual).sum(), 1e-10
    )
    assert_close(fit.model.log_likelihood(x, y), fit.log_likelihood, 1e-10)
    gradient = jax.jit(jax.grad(lambda model: model.log_likelihood(x, y)))(fit.model)
    assert max(abs(leaf).max() for leaf in jax.tree.leaves(gradient)) < 0.5
    assert "correlation" in fit.summary()


def test_penalties_weights_and_draws(tol):
    x, y = correlated(ARMA, AR1, 100)
    options = {"covariance": "ar1", "ridge": 30, "smoothness": {2: 10}}
    fit = fit_totr(
        x, y, 2, mask=np.broadcast_to(np.arange(100)[:, None, None] < 80, y.shape), **options
    )
    other = fit_totr(
        x[:80], y[:80], 2, solver=mtjax.Gradient(), init=fit, tol=1e-4 * tol**0.5, **options
    )
    assert_close(other.objective, fit.objective, max(tol, 1e-7))
    draws = fit.model.sample(jax.random.key(0), np.zeros((20_000, 4, 3))).reshape(20_000, -1)
    assert_close(
        np.cov(draws.T), fit.model.dispersion * np.kron(*fit.model.family.covariances), 0.06
    )


def test_what_a_covariance_cannot_take():
    x, y = correlated(ARMA, AR1, 20)
    with pytest.raises(ValueError, match="Kronecker"):
        fit_totr(x, y, 1, covariance="ar1", mask=y > 0)
    with pytest.raises(ValueError, match="each mode"):
        fit_totr(x, y, 1, covariance=["ar1"])
    with pytest.raises(ValueError, match="too few samples"):
        fit_totr(x, y.reshape(20, 24), 1, covariance="unstructured")
