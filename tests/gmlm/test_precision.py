"""Large values and long sums in float32, against float64."""

import jax
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from planted import dense, predictor
from reference import assert_close
from scipy import special

import mtjax
from mtjax import fit_gmlm, fit_ptotr, fit_totr


@pytest.fixture(autouse=True)
def _float32():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize("form", ["eager", "weighted", "traced", "sparse"])
def test_a_million_rows_of_years_and_pressures(form):
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(2015, 2025, 10**6), rng.normal(size=10**6)]
    y = 101_325 + np.outer(0.5 * (x[:, 0] - 2020) + x[:, 1], [1, 2]) + rng.normal(size=x.shape)
    weights = np.ones(10**6) if form == "weighted" else None

    def fit(x, y):
        return fit_totr(x, y, 1, weights=weights, starts=1).model

    given = scipy.sparse.csr_array(x) if form == "sparse" else x
    model = (jax.jit(fit) if form == "traced" else fit)(given, y)
    assert_close(model.coefficients.full(), [[0.5, 1], [1, 2]], 2e-3)
    assert abs(np.mean(np.asarray(model.predict(x), float) - y)) < 0.03


@pytest.mark.parametrize("seed", [0, 7])
def test_one_large_response_column_does_not_end_the_descent(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 5, 4))
    mean = predictor(x, dense([rng.normal(size=(size, 2)) for size in (5, 4, 3)]))
    y = (mean + 0.1 * rng.normal(size=mean.shape)) * [1, 30, 1]
    fit = fit_totr(x, y, 2)
    with jax.enable_x64(True):
        best = float(fit_totr(x, y, 2, tol=1e-14).deviance)
    assert fit.converged
    assert fit.deviance < 1.001 * best


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize("family", ["poisson", "ptotr", "binomial", "negative_binomial"])
def test_large_counts_have_the_right_deviance(family):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(400, 3))
    eta, design, families = x @ [0.3, 0.2, 0.5], sm.add_constant(x), sm.families
    if family == "poisson":
        y = rng.poisson(1e8 * np.exp(eta))
        fit = fit_gmlm(x, y, 1, family=family)
        peer = sm.GLM(y, design, families.Poisson())
    elif family == "ptotr":
        y = rng.poisson(1e7 * eta)
        fit = fit_ptotr(x, y, 1)
        peer = sm.GLM(y, x, families.Poisson(families.links.Identity()))
    elif family == "binomial":
        y = rng.binomial(10**7, special.expit(eta))
        fit = fit_gmlm(x, y, 1, family=mtjax.Binomial(10**7))
        peer = sm.GLM(np.c_[y, 10**7 - y], design, families.Binomial())
    else:
        y = rng.poisson(rng.gamma(2, 1e7 * np.exp(eta)))
        fit = fit_gmlm(x, y, 1, family=family)
        assert abs(fit.model.family.alpha - 0.5) < 0.1
        peer = sm.GLM(y, design, families.NegativeBinomial(alpha=float(fit.model.family.alpha)))
    assert fit.converged
    assert_close(fit.deviance, peer.fit().deviance, 5e-3)


def test_counts_past_float32_are_refused():
    x = np.linspace(1, 2, 50)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        fit_gmlm(x, 1e13 * x, 1, family="poisson")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        fit_ptotr(x, scipy.sparse.csr_array(1e7 * x[:, None]), 1)


@pytest.mark.parametrize("keyword", ["weights", "mask", "offset"])
def test_no_keyword_turns_off_the_check_of_resolution(keyword):
    x = np.random.default_rng(0).normal(size=(50, 2))
    y, value = 1e9 + 3 * x[:, 0], np.arange(50) > 0
    y[0] = 0
    if keyword == "offset":
        value = np.linspace(0, 1e9, 50)
        y = value + 3 * x[:, 0]
    with pytest.raises(ValueError, match="jax_enable_x64"):
        fit_totr(x, y, 1, **{keyword: value})
