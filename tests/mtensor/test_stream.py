import jax
import numpy as np
import pandas as pd
import pytest
from reference import assert_close

import mtjax
from mtjax import ALI, Legendre, fit_mtensor, fit_stream

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(1000, 6))


@jax.jit
def feed(fit, *rows):
    return jax.lax.scan(lambda fit, row: (fit.update(*row), None), fit, rows)[0]


def test_a_stream_that_spans_the_features_is_least_squares(tol):
    x, y, weights = X[:203, :2], RNG.normal(size=(203, 2)), RNG.integers(3, size=203)
    first = fit_stream(x[:40], y[:40], Legendre(2), ALI(max_rows=20), weights=weights[:40])
    design, root = np.polynomial.polynomial.polyvander2d(*x.T, (2, 2)), weights[:, None] ** 0.5
    expected = design @ np.linalg.lstsq(root * design, root * y)[0]
    rest = x[40:], y[40:], weights[40:]
    for fit in (feed(first, *rest), first.update(*rest)):
        assert_close(fit.model.predict(x), expected, tol)
        assert fit.converged
        assert fit.samples == np.count_nonzero(weights)


def test_a_sorted_stream_predicts_as_well_as_the_batch():
    x = np.r_[X[np.argsort(X[:800, 0])], X[800:]]
    y = np.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2]
    settings = Legendre(4, domain=(0, 1)), ALI(max_rows=60)
    stream = feed(fit_stream(x[:1], y[:1], *settings), x[1:800], y[1:800])
    fits = stream, fit_mtensor(x[:800], y[:800], *settings)
    ours, batch = (np.linalg.norm(fit.model.predict(x[800:]) - y[800:]) for fit in fits)
    assert ours < 1.2 * batch
    assert "60 of at most 60" in stream.summary()


def test_bad_samples():
    fit = fit_stream(X[:40, :2], X[:40, :2], Legendre(2), ALI(max_rows=20))
    spoilt = jax.jit(lambda fit, y: fit.update(X[50, :2], y))(fit, np.full(2, np.nan))
    assert spoilt.status == mtjax.Status.invalid_input
    assert_close(spoilt.model.predict(X[:, :2]), X[:, :2], 1e-9)
    with pytest.raises(ValueError, match="shapes"):
        fit.update(X[:5, :2], X[:4, :2])
    with pytest.raises(ValueError, match="domain"):
        fit_stream(X[:1], X[:1, 0])


def test_responses_are_matched_by_name():
    x = np.random.default_rng(0).uniform(size=(40, 2))
    y = pd.DataFrame(x * [1, 5], columns=["u", "v"])
    fit = mtjax.fit_stream(x[:20], y[:20], mtjax.Legendre(1))
    fit = fit.update(x[20:], y[20:][["v", "u"]]).update(x[0], y.iloc[0][["v", "u"]])
    assert_close(fit.model.predict(x), y, 1e-8)
