import jax
import numpy as np
import pytest
import statsmodels.api as sm
from planted import planted, predictor
from reference import assert_close
from scipy import stats

import mtjax
from mtjax import fit_gmlm, fit_totr, nested_test

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("gaussian", sm.families.Gaussian()),
        ("binomial", sm.families.Binomial()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_errors_and_intervals_are_statsmodels(name, family):
    x, y, _ = planted(name, 200, (3,), ())
    x, weights = x + 5, 1 + np.arange(200) % 2
    fit = fit_gmlm(x, y, 1, family=name, weights=weights, inference=True)
    peer = sm.GLM(y, sm.add_constant(x), family, var_weights=weights).fit(tol=1e-13)
    assert_close(fit.standard_errors(), peer.bse[1:], 1e-6)
    assert_close(fit.standard_errors(lambda model: model.intercept), peer.bse[0], 1e-6)
    assert_close(fit.standard_errors([[1, -1, 0]]), peer.t_test([0, 1, -1, 0]).sd[0], 1e-6)
    expected = peer.get_prediction(sm.add_constant(x[:5]))
    assert_close(fit.predict_interval(x[:5], noise=False), expected.conf_int().T, 1e-6)
    assert_close(fit.predict_std(x[:5], noise=False), expected.se_mean, 1e-6)


@pytest.mark.parametrize(("family", "format"), [("gaussian", "tucker"), ("gamma", "cp")])
def test_intervals_cover(family, format):
    x, y, truth = planted(family, 150, format=format)
    eta, entries, responses = predictor(x, truth), [], []
    for _ in range(40):
        y, new = (
            eta + RNG.normal(size=(2, *eta.shape))
            if family == "gaussian"
            else RNG.gamma(10, np.exp(eta) / 10, (2, *eta.shape))
        )
        fit = fit_gmlm(x, y, 2, family=family, format=format, inference=True)
        entries.append(abs(fit.model.coefficients.full() - truth) < 1.96 * fit.standard_errors())
        low, high = fit.predict_interval(x[:8])
        responses.append((low < new[:8]) & (new[:8] < high))
    assert 0.92 < np.mean(entries) < 0.98
    assert 0.92 < np.mean(responses) < 0.98


def test_what_the_data_cannot_settle_has_a_huge_error():
    x = np.eye(3)[np.arange(60) % 3]
    fit = fit_totr(x, x @ [1, 2, 4] + RNG.normal(size=60), 1, inference=True)
    assert fit.degrees_of_freedom == 3
    assert (fit.standard_errors() > 1e3).all()
    assert_close(fit.standard_errors([1, -1, 0]), (fit.deviance / 57 / 10) ** 0.5, 1e-6)
    with pytest.raises(ValueError, match="inference=True"):
        fit_totr(x, x[:, 0], 1).standard_errors()


@pytest.mark.parametrize(
    "family",
    [
        "poisson",
        "inverse_gaussian",
        mtjax.NegativeBinomial(0.5),
        mtjax.Binomial(6),
        mtjax.Multinomial(3),
    ],
)
def test_draws_have_the_familys_mean_and_variance(family):
    model = mtjax.GMLM((), (), 1, family=family, key=jax.random.key(0))
    draws, mean = model.sample(jax.random.key(1), np.ones(40_000)), model(1.0)
    assert_close(draws.mean(axis=0), mean, 0.03)
    assert_close(draws.var(axis=0), model.dispersion * model.family.response_variance(mean), 0.08)


def test_nested_test_is_the_analysis_of_variance():
    groups = np.arange(45) % 3
    x, y = np.eye(3)[groups], 0.3 * groups + RNG.normal(size=45)
    fits = [lambda y, x=x: fit_totr(x, y, 1) for x in (0 * x, x)]
    expected = stats.f_oneway(*(y[groups == k] for k in range(3))).pvalue
    assert_close(nested_test(*fits, 0 * x, y, resamples=0).p_value, expected, 1e-8)
    assert abs(nested_test(*fits, 0 * x, y).p_value - expected) < 0.08
    with pytest.raises(ValueError, match="more parameters"):
        nested_test(*fits[::-1], x, y)


def test_the_rank_is_found():
    x, y, _ = planted("gaussian", 200)
    fit = fit_totr(x, y, "auto")
    assert fit.rank == 2
    assert fit.path.ranks[:3] == (1, 2, 3)
    assert_close(fit.path.scores.min(), fit.bic, 1e-4)
    x, y, _ = planted("gaussian", 200, (4,), (3, 2), (2, 2, 1), format="tucker")
    assert fit_totr(x, y, format="tucker").rank == (2, 2, 1)
    with pytest.raises(ValueError, match="jit"):
        jax.jit(lambda y: fit_totr(x, y, "auto"))(y)


@pytest.mark.parametrize("criterion", ["cv", "bic"])
def test_a_chosen_ridge_helps_and_follows_the_units(criterion):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1040, 30))
    y = x.mean(axis=1) * 5 + rng.normal(size=1040)
    fits = [fit_totr(x[:40], y[:40], 1, ridge=r, criterion=criterion) for r in (0, "auto")]
    plain, chosen = (fit.model.deviance(x[40:], y[40:]) for fit in fits)
    assert chosen < 0.7 * plain
    scaled = fit_totr(1e3 * x[:40], y[:40], 1, ridge="auto", criterion=criterion)
    assert_close(scaled.ridge, 1e6 * fits[1].ridge, 1e-6)
