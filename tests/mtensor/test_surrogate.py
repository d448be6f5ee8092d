import jax
import numpy as np
import pytest
from reference import assert_close, basis, data, design, slope
from scipy import linalg, stats

import mtjax
from mtjax import fit_mtensor, fit_surrogate, log_marginal_likelihood, sobol_indices
from mtjax.mtensor._surrogate import forms
from mtjax.problems import ishigami, latin_hypercube

X, NEW = (latin_hypercube(n, 3, (-np.pi, np.pi), seed=n) for n in (200, 2000))
NOISE = np.random.default_rng(0).normal(size=2200)


def test_marginal_likelihood_is_that_of_the_contrasts(tol):
    (x, y, _), weights = data(20, 3), np.arange(20) % 4
    live = weights > 0
    contrasts, features = linalg.null_space(np.ones((1, 15))), design(x[live])
    covariance = contrasts.T @ (features @ features.T + np.diag(0.1 / weights[live])) @ contrasts
    values = contrasts.T @ y[live]
    variance = values @ np.linalg.solve(covariance, values) / 14
    expected = stats.multivariate_normal(cov=variance * covariance).logpdf(values) - np.log(15) / 2
    assert_close(log_marginal_likelihood(x, y, basis(), 0.1, weights=weights), expected, tol)


def test_marginal_likelihood_gradient():
    x, y, _ = data(20, 3)
    start, unravel = jax.flatten_util.ravel_pytree((x, np.c_[y, y**2], np.full((3, 2), 0.5), 0.1))

    @jax.jit
    @jax.value_and_grad
    def both(flat):
        x, y, scale, alpha = unravel(flat)
        return log_marginal_likelihood(x, y, mtjax.Legendre(2, scale=scale), alpha)

    direction = NOISE[: len(start)]
    assert_close(both(start)[1] @ direction, slope(lambda p: both(p)[0], start, direction), 1e-5)


def test_ishigami_and_its_sobol_indices(tol):
    fit = fit_surrogate(X, ishigami(X), domain=(-np.pi, np.pi))
    assert np.std(fit.model.predict(NEW) - ishigami(NEW)) < 0.02
    indices = sobol_indices(fit.model)
    np.testing.assert_allclose(indices.first, [0.3139, 0.4424, 0], atol=0.005)
    np.testing.assert_allclose(indices.total, [0.5576, 0.4424, 0.2437], atol=0.005)
    np.testing.assert_allclose(indices.pairs[0], [0, 0, 0.2437], atol=0.005)


def test_kinks_levels_and_noise_get_honest_error_bars():
    def truth(x):
        return 3 * abs(x[:, 0]) * (1 + (x[:, 1] > 0)) + np.sin(x[:, 2])

    x, new = (np.c_[a[:, 0], np.sign(a[:, 1]), a[:, 2]] for a in (X, NEW))
    y, observed = truth(x) + 0.2 * NOISE[:200], truth(new) + 0.2 * NOISE[200:]
    fit = fit_surrogate(x, y)
    errors = fit.model.predict(new) - observed
    assert 0.7 < fit.estimated_error / errors.std() < 1.4
    assert errors.std() < 0.25
    low, high = fit.predict_interval(new)
    assert 0.88 < np.mean((low < observed) & (observed < high)) < 0.99
    assert_close(high - low, 2 * 1.959964 * fit.predict_std(new), 1e-6)
    assert (fit.predict_std(new, noise=False) < fit.predict_std(new)).all()
    assert (fit.predict_std(new[:9] + np.array([4 * np.pi, 0, 0])) > 1).all()  # far outside
    scaled = fit_surrogate(x * [1e-8, 1, 1e8], 1e6 + 1e3 * y)
    assert_close(scaled.predict_std(new * [1e-8, 1, 1e8]), 1e3 * fit.predict_std(new), 0.05)


def test_several_outputs_keep_their_axis():
    y = np.stack([X[:, 0] * X[:, 1], 1e6 * X[:, 2] ** 2], axis=1)[:, None]
    fit = fit_surrogate(X, y)
    assert_close(fit.model.predict(X), y, 1e-10)
    assert fit.predict_std(NEW).shape == (2000, 1, 2)
    assert (fit.predict_std(NEW) >= 0).all()


def test_many_rows_and_the_sum_form(monkeypatch):
    def truth(x):
        return 30 * x[:, 0] * x[:, 1] + abs(x[:, 2] - x[:, 0])

    monkeypatch.setattr(forms, "_EXACT_ROWS", 180)
    monkeypatch.setattr(forms, "_KEPT_ROWS", 150)
    fit = fit_surrogate(X, truth(X))
    assert isinstance(fit.model, mtjax.SumModel)
    assert len(fit.model.kernel.z) == 150
    errors = fit.model.predict(NEW) - truth(NEW)
    assert errors.std() < 0.3
    assert np.mean(abs(errors) < 1.96 * fit.predict_std(NEW)) > 0.85


def test_pure_noise_and_a_constant():
    fit = fit_surrogate(X, NOISE[:200])
    assert "found nothing" in fit.summary()
    assert not sobol_indices(fit.model).total.any()
    assert_close(fit.model.predict(NEW), np.full(2000, NOISE[:200].mean()), 1e-9)
    assert_close(fit_surrogate(X, np.full(200, 3.0)).model(NEW[0]), 3, 1e-15)


def test_it_says_what_it_cannot_do():
    with pytest.raises(ValueError, match="jit"):
        jax.jit(fit_surrogate)(X, X[:, 0])
    with pytest.raises(ValueError, match="5 samples"):
        fit_surrogate(X[:4], X[:4, 0])


def test_sobol_indices_of_fifteen_equal_inputs():
    x = latin_hypercube(100, 15)
    indices = sobol_indices(
        fit_mtensor(x, x.sum(axis=1), solver=mtjax.Sparse()).model, domain=(0, 1)
    )
    assert_close([indices.first, indices.total], np.full((2, 15), 1 / 15), 1e-10)


def test_sobol_indices_of_every_form_against_quadrature():
    x, y, _ = data(30, 3)
    kernel, terms = (fit_mtensor(x, y, solver=s).model for s in (mtjax.Ridge(1e-3), mtjax.Sparse()))
    nodes, weights = np.polynomial.legendre.leggauss(6)
    grid, weights = np.stack(np.meshgrid(*[(nodes + 1) / 2] * 3, indexing="ij"), -1), weights / 2
    mass = np.einsum("a,b,c->abc", weights, weights, weights)
    for model in (kernel, terms, mtjax.SumModel(terms, kernel)):
        values = np.asarray(model.predict(grid.reshape(-1, 3))).reshape(6, 6, 6)
        values = values - (mass * values).sum()

        def share(*dropped, values=values):
            mean = (mass * values).sum(dropped, keepdims=True) / mass.sum(dropped, keepdims=True)
            return (mass * mean**2).sum() / (mass * values**2).sum()

        indices = sobol_indices(model, domain=(0, 1))
        assert_close(indices.first, [share(1, 2), share(0, 2), share(0, 1)], 1e-8)
        assert_close(indices.total, [1 - share(i) for i in range(3)], 1e-8)
        assert indices.pairs[2, 0] == pytest.approx(share(1) - share(1, 2) - share(0, 1), abs=1e-9)


def test_the_mean_scores_one():
    # The wild value is not held out, so the held-out samples vary far less than all do.
    y = NOISE[:200] + 50 * (np.arange(200) == 0)
    fit = fit_surrogate(X, y)
    assert "mean" in fit.form
    assert fit.relative_error == 1


def test_copies_and_equal_weights_change_nothing():
    x, y = X[:100], np.tanh(X[:100]).prod(axis=1) + 0.05 * NOISE[:100]
    x, y, once = np.tile(x, (2, 1)), np.tile(y, 2), np.arange(200) < 100
    expected = fit_surrogate(x, y, weights=once)
    for fit in (fit_surrogate(x, y), fit_surrogate(x, y, weights=400 * once)):
        assert_close(fit.model.predict(NEW), expected.model.predict(NEW), 1e-9)
        assert_close(fit.predict_std(NEW), expected.predict_std(NEW), 1e-9)
