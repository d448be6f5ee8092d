"""The fit that is given no solver."""

import jax
import numpy as np
import pytest
from reference import assert_close, slope
from sklearn.datasets import load_diabetes

import mtjax
from mtjax import LeastSquares, Legendre, Ridge, fit_mtensor
from mtjax.problems import DOMAINS, borehole, latin_hypercube, rosenbrock

# A kernel model, and one of explicit terms.
INPUTS = [6, 2]


def truth(x):
    return 2 * x[:, 0] + x[:, -1] ** 2


def noisy(inputs, samples=120, noise=0.2):
    rng = np.random.default_rng(inputs)
    x, new = rng.uniform(size=(samples, inputs)), rng.uniform(size=(500, inputs))
    return x, truth(x) + noise * rng.normal(size=samples), new


def rms(values):
    return np.sqrt(np.mean(np.asarray(values, float) ** 2))


def linear_regression(x, y, new):
    return (new - x.mean(0)) @ np.linalg.lstsq(x - x.mean(0), y - y.mean())[0] + y.mean()


def test_a_measured_table_is_predicted_as_well_as_by_linear_regression(tol):
    x, y = load_diabetes(return_X_y=True)
    error = rms(fit_mtensor(x[:300], y[:300]).model.predict(x[300:]) - y[300:])
    assert error < 1.05 * rms(linear_regression(x[:300], y[:300], x[300:]) - y[300:])


@pytest.mark.parametrize("inputs", INPUTS)
def test_noise_is_smoothed_and_its_size_is_known(inputs, tol):
    x, y, new = noisy(inputs)
    fit = fit_mtensor(x, y)
    assert rms(fit.model.predict(new) - truth(new)) < 0.1
    assert abs(np.median(fit.predict_std(new)) - 0.21) < 0.04
    low, high = fit.predict_interval(new, noise=False)
    assert np.mean((low < truth(new)) & (truth(new) < high)) > 0.85
    assert "noise" in fit.summary()


@pytest.mark.parametrize("inputs", INPUTS)
def test_pure_noise_gives_about_the_mean(inputs):
    x, y, new = noisy(inputs)
    y -= truth(x)
    assert rms(fit_mtensor(x, y).model.predict(new) - y.mean()) < 0.2 * y.std()


@pytest.mark.parametrize("samples", [120, 3000])
@pytest.mark.parametrize("inputs", INPUTS)
def test_with_noise_predictions_go_on_linearly(inputs, samples):
    x, y, _ = noisy(inputs, min(samples, 3000 if inputs == 2 else 400))
    model = fit_mtensor(x, y).model
    for direction in (np.ones(inputs), -np.eye(inputs)[-1]):
        along = np.asarray(model.predict(0.5 + np.outer([100, 200, 300], direction)))
        assert abs(np.diff(along, 2)) < 1e-2 * abs(along).max()
        assert abs(along).max() < 5 * 300
    assert model(np.full(inputs, 2.0)) > model(np.ones(inputs)) + 2
    point, direction = np.full(inputs, 1.5) + np.arange(inputs) / 7, x[0]
    assert_close(jax.grad(model)(point) @ direction, slope(model, point, direction), 1e-6)
    with pytest.raises(ValueError, match="linearly"):
        mtjax.sobol_indices(model, domain=(-1, 2))


def test_a_periodic_basis_stays_periodic():
    x, y, new = noisy(2)
    model = fit_mtensor(x, y, [mtjax.Fourier(2, period=3.0), Legendre(2)]).model
    assert_close(model.predict(new + np.array([6, 0])), model.predict(new), 1e-9)


@pytest.mark.parametrize(("function", "inputs"), [(rosenbrock, 20), (borehole, 8)])
def test_exact_data_is_fitted_as_well_as_by_the_interpolant(function, inputs, tol):
    x, new = (latin_hypercube(400, inputs, DOMAINS[function], seed=seed) for seed in (0, 1))
    default, interpolant = (
        rms(fit_mtensor(x, function(x), solver=solver).model.predict(new) - function(new))
        for solver in (None, LeastSquares())
    )
    assert default <= (1 + tol) * interpolant


def test_a_smooth_misfit_is_not_taken_for_noise():
    x = np.linspace(0, 2, 120)
    expected = np.polyval(np.polyfit(x, np.exp(x), 4), [-1, 3])
    assert_close(fit_mtensor(x, np.exp(x)).model.predict([-1, 3]), expected, 1e-2)


def test_given_scales_are_kept():
    x, y, new = noisy(6)
    bases = [Legendre(4, scale=0.123)] + [Legendre(4)] * 5
    fit = fit_mtensor(x, y, bases)
    assert (fit.model.basis.scale[0] == 0.123).all()
    same = fit_mtensor(x, y, Legendre(4, scale=fit.model.basis.scale), Ridge(fit.alpha))
    inside = 0.1 + 0.8 * new
    assert_close(fit.model.predict(inside), same.model.predict(inside), 1e-9)


@pytest.mark.parametrize("inputs", INPUTS)
def test_copies_weights_padding_and_units_change_nothing(inputs):
    x, y, new = noisy(inputs)

    def results(x, y, unit=1, **options):
        fit = fit_mtensor(x, y, **options)
        return np.c_[fit.model.predict(3 * new - 1), fit.predict_std(new)] / unit

    expected = results(x, y)
    twice, live = np.tile(np.arange(120), 2), np.arange(240) >= 120
    assert_close(results(x[twice], y[twice]), expected, 1e-7)
    assert_close(results(x[twice], np.where(live, y[twice], np.nan), weights=live), expected, 1e-7)
    assert_close(results(x, y, weights=np.full(120, 400)), expected, 1e-7)
    assert_close(results(x[::-1], 1e8 * y[::-1], 1e8), expected, 1e-7)


@pytest.mark.parametrize("solver", [None, Ridge("auto"), Ridge(0.1), mtjax.Sparse()])
def test_copies_are_left_out_together(solver):
    x, y, new = noisy(6)
    rows = np.random.default_rng(0).integers(120, size=120)
    resampled = fit_mtensor(x[rows], y[rows], solver=solver, leave_one_out=True)
    counts = np.bincount(rows, minlength=120)
    weighted = fit_mtensor(x, y, solver=solver, weights=counts, leave_one_out=True)
    assert_close(resampled.model.predict(new), weighted.model.predict(new), 1e-8)
    assert_close(resampled.loo_residuals, weighted.loo_residuals[rows], 1e-8)
    assert resampled.loo_error > 0.15


def test_values_that_agree_by_chance_are_not_copies():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(3000, 2))
    y = rng.random(3000) < 0.4 + 0.2 * x[:, 0]
    assert_close(fit_mtensor(x, y).model.predict([[0, 0], [1, 1]]), [0.4, 0.6], 0.06)


@pytest.mark.parametrize("inputs", INPUTS)
def test_tracing_changes_no_value(inputs):
    x, y, new = noisy(inputs)
    responses, points = np.stack([y, truth(x)]), 2 * new[:5] - 0.5

    def results(y):
        fit = fit_mtensor(x, y)
        return fit.model.predict(points), fit.predict_std(points)

    means, deviations = jax.jit(jax.vmap(results))(responses)
    for one, mean, deviation in zip(responses, means, deviations, strict=True):
        assert_close(mean, results(one)[0], 1e-6)
        np.testing.assert_allclose(deviation, results(one)[1], 1e-6, 1e-6)


@pytest.mark.parametrize("inputs", INPUTS)
def test_the_gradient_is_the_finite_difference(inputs):
    x, y, new = noisy(inputs)
    start, unravel = jax.flatten_util.ravel_pytree((x, y, 1 + x[:, 0]))

    def loss(flat):
        x, y, weights = unravel(flat)
        return fit_mtensor(x, y, weights=weights).model.predict(2 * new[:5] - 0.5).sum()

    direction = np.random.default_rng(1).normal(size=len(start))
    expected = slope(loss, start, direction, 1e-6)
    assert_close(jax.jit(jax.grad(loss))(start) @ direction, expected, 1e-5)


def test_error_bars_keep_the_outputs_and_need_the_default():
    x, y, new = noisy(6)
    deviations = fit_mtensor(x, np.c_[y, -3 * y]).predict_std(new)
    assert_close(deviations, np.outer(fit_mtensor(x, y).predict_std(new), [1, 3]), 1e-8)
    with pytest.raises(ValueError, match="solver"):
        fit_mtensor(x, y, solver=LeastSquares()).predict_std(new)


def test_past_the_gram_matrix_it_takes_a_solver_that_fits(monkeypatch):
    x, y, new = noisy(6, 3000)
    monkeypatch.setattr(mtjax._memory, "_available", lambda: 10**8)
    with pytest.raises(MemoryError):
        fit_mtensor(x, y, solver=LeastSquares())
    fit = fit_mtensor(x, y)
    assert len(fit.model.z) < 2000
    assert rms(fit.model.predict(new) - truth(new)) < 0.03
