import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from planted import dense, planted, predictor
from reference import assert_close, train
from scipy import special, stats

import mtjax
from mtjax import GMLM
from mtjax.kernels import contract, log_likelihood

KEY = jax.random.key(0)


@pytest.mark.parametrize(("left", "right"), [((), (3,)), ((4,), ()), ((2, 1, 3), (3, 2, 2))])
def test_contraction(left, right, tol):
    rng = np.random.default_rng(0)
    x, factors = rng.normal(size=(5, *left)), [rng.normal(size=(n, 3)) for n in left + right]
    assert_close(contract(x, factors), predictor(x, dense(factors)), tol)


Y = np.array([0.0, 1, 3, 40, 2000])
MEAN = np.array([0.5, 2, 2, 30, 2100])


@pytest.mark.parametrize(
    ("family", "y", "dispersion", "expected"),
    [
        (mtjax.Gaussian(), Y, 9.0, stats.norm(MEAN, 3).logpdf(Y)),
        (mtjax.Poisson(), Y, 1.0, stats.poisson(MEAN).logpmf(Y)),
        (mtjax.NegativeBinomial(0.25), Y, 1.0, stats.nbinom(4, 4 / (4 + MEAN)).logpmf(Y)),
        (mtjax.NegativeBinomial(1e-13), Y, 1.0, stats.poisson(MEAN).logpmf(Y)),
        (mtjax.Gamma(), Y + 1, 0.25, stats.gamma(4, scale=MEAN / 4).logpdf(Y + 1)),
        (mtjax.InverseGaussian(), Y + 1, 0.5, stats.invgauss(MEAN / 2, scale=2).logpdf(Y + 1)),
    ],
)
def test_densities(family, y, dispersion, expected, tol):
    actual = log_likelihood(y, np.log(MEAN), family, mtjax.Log(), dispersion)
    assert_close(actual, expected.sum(), tol)


@pytest.mark.parametrize(
    ("link", "eta", "log_success", "log_failure"),
    [
        (mtjax.Logit(), 800.0, -800.0, -800.0),
        (mtjax.Probit(), 50.0, special.log_ndtr(-50), special.log_ndtr(-50)),
        (mtjax.CLogLog(), 40.0, -40.0, -np.exp(40)),
    ],
)
def test_tails(link, eta, log_success, log_failure, tol):
    value = jax.value_and_grad(lambda eta, y: log_likelihood(y, eta, mtjax.Binomial(), link))
    for y, eta_, expected in ((1.0, -eta, log_success), (0.0, eta, log_failure), (1.0, 1e4, 0)):
        actual, slope = value(eta_, y)
        np.testing.assert_allclose(actual, expected, rtol=tol, atol=tol / 1e3)
        assert np.isfinite(slope)


def test_count_of_zero_at_a_rate_of_zero(tol):
    value = jax.value_and_grad(
        lambda rate: log_likelihood(0.0, rate, mtjax.Poisson(), mtjax.Identity())
    )
    assert value(0.0) == (0, -1)


def test_gradient_against_the_dense_formula():
    x, y, _ = planted("poisson")
    model = GMLM((4, 3), (3, 2), 2, family="poisson", key=KEY)

    def expected(factors, bias):
        eta = jnp.einsum("nab,ar,br,cr,dr->ncd", x, *factors) + bias
        return jax.scipy.stats.poisson.logpmf(y, jnp.exp(eta)).sum()

    value, gradient = eqx.filter_value_and_grad(lambda model: model.log_likelihood(x, y))(model)
    wanted = jax.value_and_grad(expected, (0, 1))(model.parameters.factors, model.bias)
    for ours, theirs in zip(*map(jax.tree.leaves, ((value, gradient), wanted)), strict=True):
        assert_close(ours, theirs, 1e-10)


def test_masked_entries_reach_neither_value_nor_gradient(tol):
    x, y, _ = planted("gamma")
    model, mask = GMLM((4, 3), (3, 2), 2, family="gamma", key=KEY), np.arange(80) < 50

    @jax.jit
    def both(*data, **options):
        return eqx.filter_value_and_grad(lambda m: m.log_likelihood(*data, **options))(model)

    x[50:], y[50:] = np.nan, np.nan
    results = both(x, y, mask=mask), both(x[:50], y[:50])
    for masked, clean in zip(*map(jax.tree.leaves, results), strict=True):
        assert_close(masked, clean, tol)


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial", "ptotr"])
def test_training_inside_a_network(family, tol):
    x, y, _ = planted(family)
    options = dict(family="poisson", link="identity", nonnegative=True)
    model = GMLM(
        (4, 3), (3, 2), 2, key=KEY, **(options if family == "ptotr" else {"family": family})
    )

    def loss(tree):
        return -tree[1].log_likelihood(jnp.exp(tree[0]) * x, y) / len(x)

    (_, trained), ratio = train((jnp.zeros((4, 3)), model), loss, optax.adamw(0.05), 150)
    assert ratio < 0.9
    assert family != "gaussian" or 0.06 < trained.dispersion < 0.12
    assert family != "negative_binomial" or 0.05 < trained.family.alpha < 0.5


def test_any_update_leaves_ptotr_valid():
    x, y, _ = planted("ptotr")
    model = mtjax.fit_ptotr(x, y, 2, intercept=True).model
    parameters, fixed = eqx.partition(model, mtjax.trainable(model))
    moved = eqx.combine(jax.tree.map(lambda a: a - 100, parameters), fixed)
    assert (moved.coefficients.full() >= 0).all()
    assert np.isfinite(moved.log_likelihood(x, y))


def test_given_settings_are_frozen():
    for family in (mtjax.Binomial(5), mtjax.NegativeBinomial(0.5)):
        model = GMLM(3, 2, 1, family=family, key=KEY)
        assert not any(jax.tree.leaves(mtjax.trainable(model).family))
