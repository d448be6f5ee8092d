import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from mtjax import Binomial, Gamma, InverseGaussian, NegativeBinomial, Poisson


def test_draws_follow_the_distribution_at_every_size_of_mean(tol):
    means = np.array([0, 1e-3, 0.7, 12, 55, 70, 450, 3000])
    everywhere = jnp.tile(jnp.asarray(means), (20_000, 1))
    draws = np.asarray(Poisson().sample(jax.random.key(0), everywhere, 1.0))
    assert draws.dtype == everywhere.dtype
    assert not draws[:, 0].any()
    for mean, column in zip(means[1:], draws.T[1:], strict=True):
        counts = np.unique(column)
        observed = (column[:, None] <= counts).mean(axis=0)
        assert abs(observed - stats.poisson.cdf(counts, mean)).max() < 0.012
        assert counts.max() < stats.poisson.isf(1e-8, mean)


@pytest.mark.parametrize("trials", [1, 7, 100, 3000])
def test_binomial_draws_follow_the_distribution(trials, tol):
    chances = np.array([0, 0.01, 0.3, 0.5, 0.9, 1])
    means = jnp.tile(jnp.asarray(trials * chances), (20_000, 1))
    draws = np.asarray(Binomial(trials).sample(jax.random.key(0), means, 1.0))
    for chance, column in zip(chances, draws.T, strict=True):
        counts = np.unique(column)
        observed = (column[:, None] <= counts).mean(axis=0)
        assert abs(observed - stats.binom.cdf(counts, trials, chance)).max() < 0.012


@pytest.mark.parametrize(
    ("family", "mean", "dispersion", "variance"),
    [
        (Poisson(), 1e8, 1, 1e8),
        (Poisson(), 1e11, 1, 1e11),
        (NegativeBinomial(1e-8), 1e8, 1, 2e8),
        (Binomial(1e9), 3e8, 1, 2.1e8),
        (Binomial(1e9), 30, 1, 30),
        (Gamma(), 1, 1e-8, 1e-8),
        (InverseGaussian(), 1, 1e-8, 1e-8),
    ],
)
def test_narrow_draws_have_the_right_variance(family, mean, dispersion, variance, tol):
    means = jnp.full(100_000, float(mean))
    draws = np.asarray(family.sample(jax.random.key(0), means, dispersion), float)
    assert abs(draws.var() / variance - 1) < 0.02
    assert abs(draws.mean() - mean) < 0.02 * variance**0.5


def test_skewed_inverse_gaussian_draws(tol):
    draws = InverseGaussian().sample(jax.random.key(0), jnp.full(20_000, 2.0), 1e4)
    assert stats.kstest(np.asarray(draws), stats.invgauss(2e4, scale=1e-4).cdf).statistic < 0.012
