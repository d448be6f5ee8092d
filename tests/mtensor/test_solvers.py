import jax
import numpy as np
import pytest
from reference import assert_close, basis, coefficients, data, design

import mtjax
from mtjax import ALI, LeastSquares, Ridge, Truncated, fit_mtensor
from mtjax.problems import latin_hypercube, rosenbrock

KERNEL, EXPLICIT = (30, 4), (30, 2)
WEIGHTS = np.random.default_rng(0).integers(0, 4, 30).astype(float)


@pytest.mark.parametrize("shape", [KERNEL, EXPLICIT])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("solver", "settings"),
    [(LeastSquares(), {}), (Ridge(0.3), {"alpha": 0.3}), (Truncated(5), {"rank": 5}), (ALI(), {})],
)
def test_against_the_dense_solution(shape, intercept, solver, settings, tol):
    x, y, new = data(*shape)
    y = np.c_[y, x[:, 0] ** 3]
    options = dict(weights=WEIGHTS, intercept=intercept)
    expected = coefficients(x, y, **options, **settings)
    fit = fit_mtensor(x, y, basis(), solver, **options)
    assert fit.converged
    assert_close(fit.model.predict(new), design(new) @ expected, tol)
    squares = np.average((design(x) @ expected - y) ** 2, 0, WEIGHTS)
    np.testing.assert_allclose(fit.mse, squares, atol=tol)
    for flat in (0, 1, 5, len(expected) - 1):
        index = np.unravel_index(flat, (3,) * shape[1])
        np.testing.assert_allclose(fit.model.coefficient(index), expected[flat], atol=tol)


@pytest.mark.parametrize(
    ("shape", "alpha", "intercept", "repeat"),
    [
        (KERNEL, 0, True, False),
        (KERNEL, 0, False, False),
        (KERNEL, 0, True, True),
        (KERNEL, 0.1, True, False),
        (EXPLICIT, 0, True, False),
        (EXPLICIT, 0.1, False, False),
    ],
)
def test_leave_one_out_equals_refitting(shape, alpha, intercept, repeat, tol):
    x, y, _ = data(*shape)
    if repeat:
        x[np.flatnonzero(WEIGHTS)[:3]] = 0.5
    options, expected = dict(alpha=alpha, intercept=intercept), np.zeros(30)
    for row in np.flatnonzero(WEIGHTS):
        without = WEIGHTS * (np.arange(30) != row)
        expected[row] = y[row] - design(x)[row] @ coefficients(x, y, weights=without, **options)
    options = dict(weights=WEIGHTS, intercept=intercept, leave_one_out=True)
    fit = fit_mtensor(x, y, basis(), Ridge(alpha), **options)
    assert_close(fit.loo_residuals, expected, tol)
    assert_close(fit.loo_error, np.sqrt(np.average(expected**2, weights=WEIGHTS)), tol)
    assert "leave-one-out" in fit.summary()


@pytest.mark.parametrize("shape", [KERNEL, EXPLICIT])
def test_automatic_ridge_has_the_least_leave_one_out_error(shape, tol):
    x, y, _ = data(*shape)
    y = y + 0.3 * np.random.default_rng(1).normal(size=30)

    def error(solver):
        return fit_mtensor(x, y, basis(), solver, weights=WEIGHTS, leave_one_out=True).loo_error

    assert error(Ridge("auto")) <= 1.003 * min(error(Ridge(a)) for a in np.logspace(-5, 3, 40))


@pytest.mark.parametrize("samples", [60, 400])
@pytest.mark.parametrize("alpha", [0, 1e-13, 0.5])
def test_deficient_designs_get_the_least_squares_fit(samples, alpha, tol):
    x, y, new = data(samples, 3)
    x[:, 1:], new[:, 1:] = np.sign(x[:, 1:]), np.sign(new[:, 1:])
    fit = fit_mtensor(x, y, basis(4), Ridge(alpha))
    assert_close(
        fit.model.predict(new), design(new, 4) @ coefficients(x, y, degree=4, alpha=alpha), 2 * tol
    )
    assert alpha or fit.rank == 20


def test_deficient_explicit_fit_has_the_least_norm():
    x, y, new = data(40, 2)
    x[:, 1] = np.sign(x[:, 1])
    expected = design(new, 4) @ coefficients(x, y, degree=4)
    assert_close(fit_mtensor(x, y, basis(4)).model.predict(new), expected, 1e-9)


def test_one_at_a_time_design_invents_no_interaction(tol):
    steps = np.linspace(0.1, 0.7, 20)
    x = np.r_[np.c_[steps, np.full(20, 0.4)], np.c_[np.full(20, 0.4), steps]]
    model = fit_mtensor(x, x.sum(axis=1), mtjax.Monomial(2)).model
    assert_close(model([0.2, 0.7]), 0.9, tol)


def test_explicit_fit_is_accurate_to_rounding():
    x = np.random.default_rng(0).uniform(-9, -3, 80)
    y = np.polynomial.Polynomial(1 / np.arange(1, 12))(x)
    assert_close(fit_mtensor(x, y, mtjax.Monomial(10)).model.predict(x), y, 1e-14)


def test_many_rows_are_taken_in_chunks(monkeypatch):
    monkeypatch.setattr(mtjax._batches, "_CHUNK_ENTRIES", 1)
    monkeypatch.setattr(mtjax.mtensor._solvers.rows, "_CHUNK", 4096)
    x, y, new = data(9001, 2)
    x = x[np.argsort(x[:, 0])]
    expected = design(new) @ coefficients(x, y)
    leverage = (np.linalg.qr(design(x))[0] ** 2).sum(axis=1)
    for solver in (LeastSquares(), ALI()):
        fit = fit_mtensor(x, y, basis(), solver, leave_one_out=True)
        assert_close(fit.model.predict(new), expected, 1e-9)
        assert_close(fit.loo_residuals, (y - design(x) @ coefficients(x, y)) / (1 - leverage), 1e-9)


@pytest.mark.parametrize("threshold", [0.3, 0.03])
def test_ali_meets_its_tolerance_and_refits_on_all_rows(threshold, tol):
    x, y, new = data(700, 6)
    fit = fit_mtensor(x, y, basis(), ALI(tol=threshold), intercept=False)
    rows, features = np.asarray(fit.rows), design(x)
    assert len(set(rows)) == len(rows) == len(fit.model.z) < 600
    span = np.linalg.qr(features[rows].T)[0]
    distances = ((features - features @ span @ span.T) ** 2).sum(axis=1)
    worst = (distances / (features[:, 1:] ** 2).sum(axis=1)).max()
    assert threshold / 2 < worst < threshold * 1.001
    expected = design(new) @ span @ np.linalg.lstsq(features @ span, y)[0]
    assert_close(fit.model.predict(new), expected, tol)


def test_ali_with_one_row_is_the_mean():
    x, y, new = data(*KERNEL)
    fit = fit_mtensor(x, y, solver=ALI(max_rows=1))
    assert_close(fit.model.predict(new), np.full(10, y.mean()), 1e-12)


def test_ali_forms_no_gram_matrix():
    x, y = (jax.ShapeDtypeStruct(shape, float) for shape in ((200_000, 20), (200_000,)))
    fit = jax.jit(lambda x, y: fit_mtensor(x, y, solver=ALI(max_rows=500)))
    assert fit.lower(x, y).compile().memory_analysis().temp_size_in_bytes < 200_000 * 500 * 8


def test_rosenbrock_with_defaults(tol):
    x, new = (latin_hypercube(600, 30, (-5, 10), seed=seed) for seed in (0, 1))
    y, truth = rosenbrock(x), rosenbrock(new)
    for solver, bound in ((LeastSquares(), 0.031), (ALI(max_rows=150), 0.042)):
        error = fit_mtensor(x, y, solver=solver).model.predict(new) - truth
        assert np.linalg.norm(error) < bound * np.linalg.norm(truth)
