import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from planted import planted
from reference import assert_close
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mtjax
from mtjax.sklearn import GMLMClassifier, GMLMRegressor, MTensorRegressor


@pytest.mark.filterwarnings("ignore::mtjax.FitWarning")
@pytest.mark.parametrize("kind", [MTensorRegressor, GMLMRegressor, GMLMClassifier])
def test_scikit_learns_own_checks(kind):
    with jax.enable_x64(False):
        results = check_estimator(kind(), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_a_search_over_tensors_compiles_once_for_each_rank(compilations):
    x, y, _ = planted("gaussian", 103)
    search = GridSearchCV(GMLMRegressor(), {"rank": [1, 2]}).fit(x, y)
    assert search.best_params_ == {"rank": 2}
    compilations.clear()
    assert cross_val_score(GMLMRegressor(2), x, y, cv=7).min() > 0.8
    assert compilations == []


def test_string_labels_in_a_pipeline():
    x, y, _ = planted("multinomial", 300, (4,), (3,))
    frame, labels = pd.DataFrame(x, columns=list("abcd")), np.array(["u", "v", "w"])[y.astype(int)]
    ours, peer = (
        make_pipeline(StandardScaler(), last).fit(frame, labels)
        for last in (GMLMClassifier(2, ridge=1, tol=1e-14), LogisticRegression(tol=1e-10))
    )
    with jax.enable_x64(False):
        ours = pickle.loads(pickle.dumps(ours))
    assert_close(ours.predict_proba(frame), peer.predict_proba(frame), 1e-5)
    assert ours.score(frame, labels) == peer.score(frame, labels)


def test_tensors_of_labels_and_flat_rows():
    x, y, _ = planted("binomial", 300)
    labels = np.where(y, "yes", "no")
    classifier = GMLMClassifier(2, covariate_shape=(4, 3)).fit(x.reshape(300, 12), labels)
    expected = mtjax.fit_gmlm(x, y, 2, family="binomial").model.predict(x)
    assert_close(classifier.predict_proba(x.reshape(300, 12))[..., 1], expected, 1e-3)
    assert classifier.score(x.reshape(300, 12), labels) == pytest.approx(
        float(np.mean((expected > 0.5) == y)), abs=1e-3
    )


def test_equal_samples_stay_separate_and_weights_are_copies():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(256, 3)).astype(float)
    y, weights = np.round(x[:, 0] + rng.normal(size=256)), np.arange(256) % 3
    for given, copies in ((None, 1), (weights, weights)):
        peer = sm.OLS(np.repeat(y, copies), sm.add_constant(np.repeat(x, copies, axis=0))).fit()
        ours = GMLMRegressor(1).fit(x, y, given)
        assert_close(ours.coef_, peer.params[1:], 1e-8)
        assert_close(ours.model_.dispersion, peer.ssr / peer.nobs, 1e-8)


def test_coefficients_are_laid_out_as_scikit_learns():
    x, y, _ = planted(left=(4,), right=(3,))
    assert_close(GMLMRegressor(3).fit(x, y).coef_, LinearRegression().fit(x, y).coef_, 1e-6)


def test_a_tpu_computes_in_float32(monkeypatch):
    x, y, _ = planted(left=(4,), right=(3,))
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert GMLMRegressor(1).fit(x, y).predict(x).dtype == np.float32
