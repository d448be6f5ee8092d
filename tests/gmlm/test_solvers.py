import jax
import numpy as np
import optax
import pytest
from planted import planted, predictor
from reference import assert_close
from scipy import optimize

import mtjax
from mtjax import IRLS, FitWarning, Gradient, Multiplicative, Status, fit_gmlm, fit_ptotr, fit_totr


def fit(family, x, y, rank=2, **options):
    if family == "ptotr":
        return fit_ptotr(x, y, rank, **options)
    return fit_gmlm(x, y, rank, family=family, **options)


def assert_monotone(result):
    assert result.converged
    assert (np.diff(result.history) <= 0).all()
    assert_close(result.history[-1], result.objective, 1e-4)


@pytest.mark.parametrize(
    "family", ["gaussian", "binomial", "gamma", "inverse_gaussian", "negative_binomial", "ptotr"]
)
def test_planted_coefficients_are_recovered(family, tol):
    x, y, coefficients = planted(family, samples=3000)
    result = fit(family, x, y)
    assert_monotone(result)
    assert_close(result.model.coefficients.full(), coefficients, 0.15)
    assert_close(result.model.deviance(x, y), result.deviance, tol)
    expected = {"gaussian": 0.09, "gamma": 0.1, "inverse_gaussian": 1 / 30}.get(family, 1)
    assert_close(result.model.dispersion, expected, 0.1)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "ptotr"])
def test_every_option_against_scipy(family):
    """No direction improves on the fit, by an objective written out densely."""
    x, y, _ = planted(family)
    rng = np.random.default_rng(1)
    weights, offset = rng.uniform(0.5, 2, (80, 1, 1)), rng.uniform(size=(80, 3, 1))
    mask = rng.random(y.shape) > 0.2 if family == "poisson" else np.ones((80, 1, 1), bool)
    options = dict(weights=weights, offset=offset, mask=mask, ridge=3.0, intercept=True, tol=1e-13)
    result = fit(family, x, np.where(mask, y, np.nan), **options)
    start, unravel = jax.flatten_util.ravel_pytree(
        (result.model.coefficients.factors, result.model.intercept)
    )

    def objective(flat):
        factors, intercept = unravel(flat)
        coefficients = np.einsum("ar,br,cr,dr->abcd", *factors)
        eta = predictor(x, coefficients) + np.asarray(intercept) + offset
        mean = np.exp(eta) if family == "poisson" else eta
        if family == "gaussian":
            deviance = (y - mean) ** 2
        else:
            deviance = 2 * (y * np.log(np.maximum(y, 1) / mean) - y + mean)
        return (mask * weights * deviance).sum() + 3 * (coefficients**2).sum()

    assert_monotone(result)
    assert_close(result.objective, objective(start), 1e-10)
    bounds = [(0 if family == "ptotr" else None, None)] * len(start)
    assert optimize.minimize(objective, start, bounds=bounds).fun > result.objective * (1 - 1e-8)


@pytest.mark.parametrize("family", ["binomial", "gamma", "ptotr"])
def test_chunks_of_samples_change_nothing(family, monkeypatch):
    x, y, _ = planted(family, samples=83)
    options = dict(weights=np.arange(83) % 3, offset=np.arange(83) / 100, starts=1)
    family = mtjax.Binomial(1 + np.arange(83) % 4) if family == "binomial" else family
    whole = fit(family, x, y, **options)
    monkeypatch.setattr(mtjax.gmlm._samples, "_CHUNK_ENTRIES", (100, 100))
    jax.clear_caches()
    chunked = fit(family, x, y, **options)
    assert_close(chunked.history, whole.history, 1e-9)
    assert_close(chunked.log_likelihood, whole.log_likelihood, 1e-9)


def test_reduced_rank_regression_has_a_closed_form(tol):
    x, y, _ = planted(samples=200, left=(6,), right=(5,), rank=4)
    full = np.linalg.lstsq(x, y)[0]
    directions = np.linalg.svd(x @ full)[2][:2]
    result = fit_totr(x, y, 2, intercept=False, tol=1e-18)
    assert_close(result.model.coefficients.full(), full @ directions.T @ directions, tol)


def test_exact_data_is_fitted_to_rounding(tol):
    x, _, coefficients = planted(samples=30)
    result = fit_totr(x, predictor(x, coefficients), 2)
    assert result.converged
    assert_close(result.model.coefficients.full(), coefficients, tol / 10)


@pytest.mark.parametrize(
    ("family", "solver"),
    [
        ("poisson", IRLS(accelerate=False)),
        ("multinomial", Gradient()),
        ("negative_binomial", Gradient()),
        ("ptotr", Multiplicative(accelerate=False)),
        ("ptotr", Gradient()),
    ],
)
def test_solvers_agree(family, solver):
    x, y, _ = planted(family, samples=200, right=(2, 3))
    result = fit(family, x, y, solver=solver, ridge=0.1, max_steps=30_000)
    assert_monotone(result)
    assert_close(result.objective, fit(family, x, y, ridge=0.1).objective, 1e-4)


def test_minibatches_in_any_units():
    x, y, _ = planted(samples=500)
    solver = Gradient(optax.adam(optax.cosine_decay_schedule(0.05, 1500)), batch_size=64)
    result = fit_totr(1e6 * x, 1e-6 * y, 2, solver=solver, starts=1)
    assert_close(result.deviance, 1e-12 * fit_totr(x, y, 2).deviance, 1e-3)


def test_published_updates_are_the_em_step():
    x, y, _ = planted("ptotr", left=(4,), right=(3,))
    model = mtjax.GMLM(4, 3, 2, nonnegative=True, intercept=False, key=jax.random.key(0))
    v, u = map(np.asarray, model.coefficients.factors)
    v = v * (x.T @ (y / (x @ v @ u.T)) @ u) / np.outer(x.sum(axis=0), u.sum(axis=0))
    u = u * ((y / (x @ v @ u.T)).T @ x @ v) / (x @ v).sum(axis=0)
    with pytest.warns(FitWarning, match="max_steps"):
        result = fit_ptotr(
            x, y, 2, init=model, max_steps=1, solver=Multiplicative(accelerate=False)
        )
    assert result.status == Status.out_of_steps
    assert_close(result.model.coefficients.full(), v @ u.T, 1e-12)


def test_zeros_recover():
    x, y, _ = planted("ptotr")
    best = fit_ptotr(x, y, 2)
    spoiled = jax.tree.map(lambda f: f.at[abs(f).argmax(axis=0)[0]].set(0), best.model)
    assert_close(fit_ptotr(x, y, 2, init=spoiled).deviance, best.deviance, 1e-4)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_warm_start_goes_on_from_the_fit(family):
    x, y, _ = planted(family)
    first = fit(family, x + 3, y)
    second = fit(family, x + 3, y, init=first)
    assert second.steps <= 2
    assert_close(second.history[0], first.objective, 1e-10)


def test_restarts_find_what_one_start_misses():
    x, y, _ = planted(samples=25, left=(8, 7), right=(3, 4), seed=3)
    keys = jax.random.split(jax.random.key(0), 12)
    single, raced = (
        np.array([fit_totr(x, y, 2, key=key, starts=starts).objective for key in keys])
        for starts in (1, None)
    )
    assert single.max() > 1.01 * single.min()
    assert raced.max() < single.min() * (1 + 1e-6)


def test_a_hopeless_optimiser_stalls():
    x, y, _ = planted()
    with pytest.warns(FitWarning, match="stalled"):
        result = fit_totr(x, y, 2, solver=Gradient(optax.sgd(1e6)), starts=1)
    assert result.status == Status.stalled
    assert np.isfinite(result.deviance)


def test_progress_bar_on_long_fits_only(monkeypatch, capsys):
    x, y, _ = planted()
    assert "converged" in fit_totr(x, y, 2).summary()
    assert not capsys.readouterr().err
    monkeypatch.setattr(mtjax.gmlm._pacer, "_SECONDS_BEFORE_BAR", 0)
    fit_totr(x, y, 2)
    assert "fitting" in capsys.readouterr().err
