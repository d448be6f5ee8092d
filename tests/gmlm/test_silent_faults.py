"""Calls that could give a wrong answer without a word."""

import jax
import numpy as np
import pandas as pd
import pytest
from planted import planted
from reference import assert_close, spoiled

import mtjax
from mtjax import FitWarning, Status, fit_gmlm, fit_totr

X, Y, _ = planted(left=(4,), right=(3,))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_group_of_zero_counts_has_no_maximum(family, tol):
    x, y, _ = planted(family, 200, (3,), (), 1)
    group = np.arange(200) < 30
    with pytest.warns(FitWarning, match="no maximum"):
        fit = fit_gmlm(np.c_[x, group], y * ~group, 1, family=family)
    assert fit.status == Status.separation
    assert fit_gmlm(np.c_[x, group], y * ~group, 1, family=family, ridge=0.1).converged


def test_a_model_fitted_with_an_offset_asks_for_it():
    fit = fit_totr(X, Y, 2, offset=np.ones(80), inference=True)
    model, key = fit.model, jax.random.key(0)
    for call in (
        lambda: model(X[0]),
        lambda: model.predict(X),
        lambda: model.linear_predictor(X),
        lambda: model.sample(key, X),
        lambda: model.deviance(X, Y),
        lambda: model.log_likelihood(X, Y),
        lambda: fit.predict_std(X),
        lambda: fit.predict_interval(X),
        lambda: fit_totr(X, Y, 2, init=fit, max_steps=0),
    ):
        with pytest.raises(ValueError, match="offset"):
            call()
    assert_close(model.predict(X, offset=0) + 1, fit_totr(X, Y, 2).model.predict(X), 1e-6)


def test_frames_are_read_by_name_wherever_a_model_meets_them():
    x, y = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(Y, columns=list("uvw"))
    weights = pd.DataFrame(1 + abs(Y), columns=list("uvw"))
    fit = fit_totr(x, y, 2, weights=weights)
    x_turned, y_turned, turned = (frame.iloc[:, ::-1] for frame in (x, y, weights))
    again = fit_totr(x_turned, y_turned, 2, weights=turned, init=fit, max_steps=0)
    assert_close(again.deviance, fit.deviance, 1e-9)
    assert_close(fit.model.deviance(x_turned, y_turned, weights=turned), fit.deviance, 1e-9)
    batches = [(x[:40], y[:40]), (x_turned[40:], y_turned[40:])]
    assert_close(mtjax.fit_gmlm_batches(batches, 2).deviance, fit_totr(X, Y, 2).deviance, 1e-8)


@pytest.mark.parametrize("format", ["cp", "tucker", "train", "ring", "outer"])
def test_one_hot_codes_have_the_same_freedom_under_jit(format, tol):
    x = np.eye(4)[np.arange(80) % 4]

    def freedom(x, ridge):
        return fit_totr(x, Y, 3, format=format, ridge=ridge, starts=1).degrees_of_freedom

    traced = jax.jit(freedom)
    # A mean for each level and response; with a ridge, B is settled beside the intercept.
    assert freedom(x, 0.0) == traced(x, 0.0) == 12
    assert freedom(x, 1.0) == traced(x, 1.0) == 15


def test_traced_labels_do_not_pass_for_indicators():
    labels = np.digitize(Y, [-0.5, 0.5])
    fit = jax.jit(lambda y: fit_gmlm(X, y, 1, family=mtjax.Multinomial(3), starts=1))(labels)
    assert fit.status == Status.invalid_input


def test_a_masked_label_is_no_class():
    labels = spoiled(np.digitize(Y[:, 0], [-0.5, 0.5]), 0, -99)
    fit = fit_gmlm(X, labels, 1, family="multinomial", mask=labels >= 0, ridge=1)
    assert fit.model.family.classes == (0, 1, 2)


def test_copies_share_a_fold():
    x, y = X[:12], Y[:12]
    once, twice = (
        fit_totr(np.tile(x, (k, 1)), np.tile(y, (k, 1)), 2, ridge="auto") for k in (1, 2)
    )
    assert_close(twice.model.predict(X), once.model.predict(X), 1e-5)


@pytest.mark.parametrize("shape", [(80,), (80, 1)])
def test_zero_covariates_stand_for_no_effect(shape):
    nothing = np.zeros(shape)
    small, large = (lambda y, x=x: fit_totr(x, y, 1) for x in (nothing, X[:, 0]))
    test = mtjax.nested_test(small, large, nothing, Y + X[:, :1], resamples=9)
    assert (test.degrees_of_freedom, test.p_value) == (3, 0.1)
