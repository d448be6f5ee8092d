"""With a vector covariate and a scalar response, the model is an ordinary GLM."""

import numpy as np
import pytest
import statsmodels.api as sm
from reference import assert_close

import mtjax
from mtjax import fit_gmlm

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
LINKS = {
    "identity": sm.families.links.Identity,
    "log": sm.families.links.Log,
    "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit,
    "cloglog": sm.families.links.CLogLog,
    "inverse": sm.families.links.InversePower,
    "sqrt": sm.families.links.Sqrt,
}


def load(name, rows=None):
    data = getattr(sm.datasets, name).load()
    return np.asarray(data.exog)[:rows], np.asarray(data.endog)[:rows]


def assert_same(fit, x, y, family, tol=1e-6, **options):
    peer = sm.GLM(y, sm.add_constant(x), family, **options).fit(tol=1e-14, maxiter=500)
    assert fit.converged
    ours = np.r_[fit.model.intercept, fit.model.coefficients.full()]
    np.testing.assert_allclose(ours, peer.params, rtol=tol)
    np.testing.assert_allclose(
        [fit.deviance, fit.log_likelihood, fit.aic, fit.bic],
        [peer.deviance, peer.llf, peer.aic, peer.bic_llf],
        rtol=tol,
    )
    return peer


@pytest.mark.parametrize(
    ("name", "family", "peer", "link"),
    [("longley", "gaussian", sm.families.Gaussian, link) for link in ("identity", "log", "inverse")]
    + [("spector", "binomial", sm.families.Binomial, k) for k in ("logit", "probit", "cloglog")]
    + [("randhie", "poisson", sm.families.Poisson, link) for link in ("log", "sqrt", "identity")]
    + [("scotland", "gamma", sm.families.Gamma, link) for link in ("inverse", "log", "identity")]
    + [("scotland", "inverse_gaussian", sm.families.InverseGaussian, "log")]
    + [("randhie", mtjax.NegativeBinomial(1.0), sm.families.NegativeBinomial, "log")],
)
@pytest.mark.filterwarnings("ignore:Negative binomial dispersion")
def test_family_and_link(name, family, peer, link):
    x, y = load(name)
    assert_same(fit_gmlm(x, y, 1, family=family, link=link), x, y, peer(LINKS[link]()))


def test_binomial_counts_and_proportions():
    x, y = load("star98")
    x, trials = x[:, :6], y.sum(axis=1)
    fit = fit_gmlm(x, y[:, 0], 1, family=mtjax.Binomial(trials))
    peer = assert_same(fit, x, y, sm.families.Binomial())
    assert_close(fit.model.predict(x), peer.fittedvalues, 1e-8)
    counting = fit.model.with_family(mtjax.Binomial(trials))
    assert_close(counting.log_likelihood(x, y[:, 0]), peer.llf, 1e-8)
    fit = fit_gmlm(x, y[:, 0] / trials, 1, family="binomial", weights=trials)
    assert_same(fit, x, y[:, 0] / trials, sm.families.Binomial(), var_weights=trials)


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("gaussian", sm.families.Gaussian()),
        ("poisson", sm.families.Poisson()),
        ("gamma", sm.families.Gamma(LINKS["log"]())),
    ],
)
def test_weights_and_offset(family, peer):
    (x, y), rng = load("cpunish"), np.random.default_rng(0)
    weights, offset = rng.uniform(0.5, 2, (2, len(y)))
    fit = fit_gmlm(x, y, 1, family=family, weights=weights, offset=offset)
    peer = assert_same(fit, x, y, peer, var_weights=weights, offset=offset)
    assert_close(fit.model.predict(x, offset), peer.fittedvalues, 1e-7)
    assert_close(fit.model.log_likelihood(x, y, offset=offset, weights=weights), peer.llf, 1e-7)


def test_negative_binomial_alpha_is_estimated():
    x, y = load("randhie", 3000)
    x = x[:, :4]
    peer = sm.NegativeBinomial(y, sm.add_constant(x)).fit(method="newton", disp=0)
    fit = fit_gmlm(x, y, 1, family="negative_binomial")
    ours = np.r_[fit.model.intercept, fit.model.coefficients.full(), fit.model.family.alpha]
    np.testing.assert_allclose(ours, peer.params, rtol=1e-6)
    np.testing.assert_allclose([fit.log_likelihood, fit.aic], [peer.llf, peer.aic], rtol=1e-9)


def test_multinomial(tol):
    x, y = load("anes96")
    peer = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0)
    fit = fit_gmlm(x, y, 5, family="multinomial")
    assert_close(fit.model.predict(x), peer.predict(), max(tol, 1e-5))
    assert_close([fit.log_likelihood, fit.aic], [peer.llf, peer.aic], tol)


@pytest.mark.parametrize("far", [1e3, 1e6, -1e3])
def test_logit_with_one_far_covariate(far, tol):
    rng = np.random.default_rng(0)
    x = np.r_[far, rng.normal(size=99)]
    y = np.r_[1, rng.random(99) < 1 / (1 + np.exp(-2 * x[1:]))]
    fit = fit_gmlm(x, y, 1, family="binomial")
    assert fit.converged
    slopes = np.c_[np.ones(100), x].T * (y - np.asarray(fit.model.predict(x), float))
    assert (abs(slopes.sum(axis=1)) < 10 * tol * abs(slopes).sum(axis=1)).all()


def test_logistic_regression_on_many_samples():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 3))
    y = x[:, 0] + rng.logistic(size=5000) > 0
    fit = mtjax.fit_gmlm(x, y, 1, family="binomial")
    assert fit.converged
    assert fit.steps < 10
    assert_close(fit.log_likelihood, sm.Logit(y, sm.add_constant(x)).fit(disp=0).llf, 1e-10)
