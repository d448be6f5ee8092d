"""Ordinary inputs that tools of this kind get wrong."""

import jax
import numpy as np
import pandas as pd
import pytest
from reference import assert_close, data, spoiled

import mtjax
from mtjax import ALI, LeastSquares, Ridge, Status, Truncated, fit_mtensor

X, Y, NEW = data(30, 4)
SOLVERS = [None, LeastSquares(), Ridge(1e-3), Ridge("auto"), Truncated(12), ALI(tol=0.02)]


def predict(x=X, y=Y, new=NEW, **options):
    return np.asarray(fit_mtensor(x, y, **options).model.predict(new))


def test_containers_and_dtypes(tol):
    x, y = np.round(9 * X), np.round(9 * Y)
    expected = predict(x, y)
    for convert in (
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.array,
        jax.numpy.asarray,
        lambda a: a.astype(np.int8),
        lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a).convert_dtypes(),
    ):
        assert_close(predict(convert(x), convert(y)), expected, tol)
    assert_close(predict(x, y > 18), predict(x, 1.0 * (y > 18)), tol)


@pytest.mark.parametrize("shape", [(1,), (3, 2)])
def test_predictions_keep_the_trailing_shape(shape):
    factors = np.arange(1, np.prod(shape) + 1).reshape(shape)
    model = fit_mtensor(X, np.multiply.outer(Y, factors)).model
    assert_close(model.predict(NEW), np.multiply.outer(predict(), factors), 1e-9)
    assert_close(model(NEW[0]), predict()[0] * factors, 1e-9)
    assert model.predict(NEW[:0]).shape == (0, *shape)


def test_float32_input_stays_float32():
    model = fit_mtensor(X.astype("float32"), Y.astype("float32"), solver=Ridge(1e-3)).model
    assert {leaf.dtype for leaf in jax.tree.leaves(model)} == {np.dtype("float32")}


def test_columns_are_matched_by_name():
    frame, new = (pd.DataFrame(a, columns=list("abcd")) for a in (X, NEW))
    model = fit_mtensor(frame, Y).model
    assert_close(model.predict(new[list("dbca")].assign(label="text")), predict(), 1e-12)
    assert_close(model(new[list("dbca")].iloc[0]), predict()[0], 1e-9)
    with pytest.raises(ValueError, match=r"\['a'\]"):
        model.predict(new.rename(columns={"a": "z"}))


@pytest.mark.parametrize("solver", SOLVERS)
def test_units_and_order_do_not_matter(solver, tol):
    expected, units = predict(solver=solver), np.array([1e-8, 1e8, 1, -3])
    for factor in (1e-8, 1e8):
        moved = predict(X * units, Y * factor, NEW * units, solver=solver)
        assert_close(moved, expected * factor, tol)
    assert_close(predict(X[::-1, ::-1], Y[::-1], NEW[:, ::-1], solver=solver), expected, tol)
    shift = 1e6 if tol < 1e-6 else 1e3
    assert_close(predict(y=Y + shift, solver=solver) - shift, expected, tol)


@pytest.mark.parametrize("solver", SOLVERS)
def test_rows_of_zero_weight_have_no_effect(solver):
    x, y = np.r_[np.full((1, 4), np.nan), X, np.full((1, 4), 1e30)], np.r_[5, Y, np.nan]
    padded = predict(x, y, solver=solver, weights=np.r_[0, np.ones(30), 0])
    assert_close(padded, predict(solver=solver), 1e-9)


@pytest.mark.parametrize("solver", [LeastSquares(), ALI(), Truncated(30)])
def test_repeated_point_predicts_the_mean(solver, tol):
    x, y = X.copy(), Y.copy()
    x[1:3], y[1:3] = x[0], [1.1 * y[0], 0.9 * y[0]]
    fit = fit_mtensor(x, y, solver=solver)
    assert_close(fit.model.predict(x[2:]), np.r_[Y[0], Y[3:]], tol)
    assert fit.rank == 28
    assert isinstance(solver, Truncated) or np.isin(fit.rows, [0, 1, 2]).sum() == 1


@pytest.mark.parametrize("inputs", [1, 2, 4])
def test_constant_column_is_ignored(inputs, tol):
    x, new = np.c_[X[:, :inputs], np.full(30, -0.087)], np.c_[NEW[:, :inputs], np.arange(10) * 1e9]
    x[0, -1] = np.nextafter(-0.087, 0)
    expected = predict(X[:, :inputs], Y, NEW[:, :inputs], basis=mtjax.Legendre(3))
    assert_close(predict(x, Y, new, basis=mtjax.Legendre(3)), expected, tol)


@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_response_and_single_row(solver, tol):
    assert_close(predict(y=np.full(30, 0.1), solver=solver), np.full(10, 0.1), tol / 1e3)
    assert_close(predict(X[:1], Y[:1], solver=solver), np.full(10, Y[0]), tol / 1e3)


def test_one_input_is_continued_outside_its_range(tol):
    model = fit_mtensor(X[:, 0], X[:, 0] ** 3).model
    assert_close(model.predict([-1.5, 2.0]), [-3.375, 8], tol)
    assert_close(model(2.0), 8, tol)


def test_a_thousand_inputs(tol):
    x, y, _ = data(20, 1000)
    assert_close(predict(1e6 * x, y, 1e6 * x), y, tol)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(x=spoiled(X, (3, 2), np.nan)), r"x\[3, 2\]` is nan; fill it in"),
        (dict(x=np.ma.masked_equal(X, X[3, 2])), r"x\[3, 2\]"),
        (dict(x=spoiled(X.astype(object), (3, 2), "?")), r"x\[3, 2\]` is '\?'"),
        (dict(y=spoiled(Y, 7, np.inf)), r"y\[7\]` is inf"),
        (dict(y=Y + 1j), "real numbers"),
        (dict(y=Y[:-1]), "30 samples.*29"),
        (dict(x=X.T), "first axis"),
        (dict(x=X[:0], y=Y[:0]), "at least one sample"),
        (dict(x=[[1, 2], [3]]), "ragged"),
        (dict(weights=spoiled(np.ones(30), 4, -1)), r"weights\[4\]"),
        (dict(weights=np.zeros(30)), "all zero"),
        (dict(solver="ridge"), "solver"),
        (dict(solvr=ALI()), "solvr"),
        (dict(new=NEW[:, :3]), r"\(samples, 4\)"),
        (dict(new=spoiled(NEW, (1, 1), np.nan)), r"x\[1, 1\]"),
        (dict(x=1e30 * X, basis=mtjax.Monomial(4, domain=(-1, 1), scale=1)), "overflowed"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        predict(**options)


@pytest.mark.parametrize(
    "make", [lambda: Ridge(-1), lambda: Ridge("atuo"), lambda: ALI(tol=2), lambda: Truncated(0)]
)
def test_bad_solver(make):
    with pytest.raises(ValueError, match=r"alpha|tol|rank"):
        make()


def test_bad_input_under_jit_sets_the_status():
    fit = jax.jit(lambda x, y, w, a: fit_mtensor(x, y, solver=Ridge(a), weights=w))
    good = X, Y, np.ones(30), np.ones(())
    assert fit(*good).converged
    for place, value in enumerate([np.nan, np.inf, -1, -1]):
        bad = [*good]
        bad[place] = spoiled(good[place], (0,) * good[place].ndim, value)
        assert fit(*bad).status == Status.invalid_input


def test_spread_that_float32_loses():
    x = np.c_[X[:, :3], 1.7e9 + 30 * (X[:, 3] + 1)]
    assert_close(predict(x, Y, x, solver=LeastSquares()), Y, 1e-8)
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"Column 3.*jax_enable_x64"):
        fit_mtensor(x, Y)


@pytest.mark.parametrize("solver", [LeastSquares(), Ridge("auto"), Truncated(5)])
def test_too_large_a_problem_is_refused(solver):
    x = np.random.default_rng(0).uniform(size=(600_000, 10))
    with pytest.raises(MemoryError, match=r"600,000 samples.*GB.*ALI"):
        fit_mtensor(x, x[:, 0], solver=solver)


def test_repeats_and_sweeps_compile_nothing(compilations):
    model = fit_mtensor(X, Y, solver=Ridge(1.0)).model
    many = np.tile(NEW, (500, 1))
    expected = np.asarray(model.predict(many[: 4096 + 128 + 8]))
    compilations.clear()
    for alpha in (1, 0.1, np.float32(0.5)):
        fit_mtensor(X, Y, solver=Ridge(alpha))
    for size in (1, 9, 33, 700, 4097):
        assert_close(model.predict(many[:size]), expected[:size], 1e-12)
    assert np.array_equal(fit_mtensor(X, Y, solver=Ridge(1.0)).model.z, model.z)
    assert not compilations
