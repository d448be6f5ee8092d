import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from mtjax import Poisson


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
