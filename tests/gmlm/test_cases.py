"""Ordinary inputs that tools of this kind get wrong."""

import jax
import numpy as np
import pandas as pd
import pytest
from planted import planted, predictor
from reference import assert_close, spoiled

import mtjax
from mtjax import FitWarning, Status, fit_gmlm, fit_ptotr, fit_totr

X, Y, _ = planted()
POSITIVE, COUNTS, _ = planted("ptotr")


@pytest.mark.parametrize(
    ("left", "right"),
    [((), ()), ((), (3,)), ((1,), (1,)), ((3, 1), (1, 2)), ((1, 3, 2, 2), ()), ((2,), (2, 3, 2))],
)
def test_every_order_is_recovered(left, right):
    x, _, coefficients = planted("ptotr", left=left, right=right, rank=1)
    mean = predictor(x, coefficients)
    for fit in (fit_gmlm(x, np.exp(mean / 30), 1, family="gamma"), fit_ptotr(x, mean, 1)):
        assert fit.converged
        full = fit.model.coefficients.full()
        assert_close(full * (1 if fit.model.nonnegative else 30), coefficients, 1e-5)
        assert fit.model(x[0]).shape == right
        assert fit.model.predict(x).shape == mean.shape


def test_containers_and_dtypes(tol):
    x, y = np.round(3 * X), Y > 0
    expected = fit_totr(x, 1.0 * y, 2).model.predict(X)
    for convert in (np.ndarray.tolist, np.asfortranarray, jax.numpy.asarray, np.int8, np.ma.array):
        assert_close(fit_totr(convert(x), convert(y), 2).model.predict(X), expected, tol / 1e4)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X[:, :, 0], columns=list("abcd"))
    model = fit_totr(frame, pd.Series(Y[:, 0, 0]), 1).model
    assert_close(model.predict(frame[list("dcab")]), model.predict(X[:, :, 0]), 1e-12)


def test_labels_of_any_kind():
    x, y, _ = planted("multinomial", right=(3,))
    y, options = y.astype(int), dict(family="multinomial", ridge=1.0)
    expected = fit_gmlm(x, y, 2, **options).model.predict(x)
    names = np.array(["a", "b", "c"])[y]
    for labels in (2 * y - 1, names, pd.Series(names, dtype="category"), np.eye(3)[y]):
        assert_close(fit_gmlm(x, labels, 2, **options).model.predict(x), expected, 1e-9)
    hidden = np.ma.array(spoiled(y, 0, 7), mask=np.arange(80) == 0)
    expected = fit_gmlm(x[1:], y[1:], 2, **options).objective
    assert_close(fit_gmlm(x, hidden, 2, **options).objective, expected, 1e-8)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "ptotr"])
def test_units_do_not_matter(family, tol):
    x, y, _ = planted(family, seed=1)

    def predict(x, y):
        fit = fit_ptotr(x, y, 2) if family == "ptotr" else fit_gmlm(x, y, 2, family=family)
        return np.asarray(fit.model.predict(x))

    expected, tol = predict(x, y), max(5 * tol, 2e-3 if family == "ptotr" else 1e-4)
    for factor in (1e-8, 1e8):
        assert_close(predict(x / factor, y * factor), expected * factor, tol)
    assert_close(predict(x * [1e-4, 1, 1e4] * np.c_[[1e3, 1, 1, 1e-3]], y), expected, tol)
    if family == "gaussian":
        shift = 1e6 if tol < 1e-3 else 1e2
        assert_close(predict(x + shift, y + shift) - shift, expected, tol)


def test_masked_entries_do_not_matter(tol):
    mask = np.random.default_rng(0).random(Y.shape) > 0.3
    mask[0] = False
    expected = fit_totr(X, Y, 2, weights=1.0 * mask).model.predict(X)
    x, y = spoiled(X, 0, np.nan), np.where(mask, Y, np.nan)
    assert_close(fit_totr(x, y, 2, mask=mask).model.predict(X), expected, 1e-12)
    assert_close(fit_totr(x, np.ma.masked_invalid(y), 2).model.predict(X), expected, 1e-12)


@pytest.mark.parametrize("fit", [fit_totr, fit_ptotr])
def test_more_rank_than_the_data_holds(fit, tol):
    ones = fit(np.ones_like(X), np.ones_like(Y), 2)
    assert_close(ones.model.predict(np.ones_like(X)), np.ones_like(Y), tol)
    assert np.isfinite(ones.log_likelihood)
    x, _, coefficients = planted("ptotr", left=(3,), right=(2,), rank=1)
    y = predictor(x, coefficients)
    assert_close(fit(x, y, 9).model.predict(x), y, max(tol, 1e-4))


@pytest.mark.parametrize("family", ["poisson", "ptotr"])
def test_zero_slices_and_samples(family, tol):
    x, y, _ = planted(family)
    y[:, 0], y[3], x[3], x[:, 1] = 0, 0, 0, 0

    def fit(y):
        return fit_ptotr(x, y, 2) if family == "ptotr" else fit_gmlm(x, y, 2, family=family)

    result = fit(y)
    assert result.converged
    assert abs(result.model.predict(x)[:, 0]).max() < 1e-4
    assert not result.model.coefficients.full()[1].any()
    gradient = jax.grad(lambda model: model.log_likelihood(x, y))(result.model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@pytest.mark.parametrize("kind", ["complete", "partial", "matrix", "classes"])
def test_separation(kind, tol):
    x, y, family = X[:, 0], X[:, 0, 0] > 0, "binomial"
    if kind == "partial":
        x, y = np.c_[X[:, 0, :2], np.arange(80) < 5], (Y[:, 1, 1] > 0) | (np.arange(80) < 5)
    elif kind == "matrix":
        x = X
    elif kind == "classes":
        y, family = np.digitize(X[:, 0, 0], [-0.5, 0.5]), "multinomial"
    with pytest.warns(FitWarning, match="separation"):
        fit = fit_gmlm(x, y, 1, family=family)
    assert fit.status == Status.separation
    assert np.isfinite(fit.model.coefficients.full()).all()
    expected, rows = np.eye(3)[y] if kind == "classes" else y, 5 if kind == "partial" else 80
    assert_close(fit.model.predict(x)[:rows], 1.0 * expected[:rows], 1e-3)
    assert fit_gmlm(x, y, 1, family=family, ridge=0.1).converged


def test_exact_poisson_fit_is_not_separation(tol):
    fit = fit_gmlm(np.eye(4)[:, 1:], [1, 5, 20, 300], 1, family="poisson")
    assert fit.converged
    assert_close(fit.model.predict(np.eye(4)[:, 1:]), [1, 5, 20, 300], tol)


def test_count_without_covariates_needs_an_intercept():
    x = spoiled(POSITIVE, 4, 0)
    with pytest.raises(ValueError, match=r"y\[4, 0, 0\].*-inf.*intercept=True"):
        fit_ptotr(x, COUNTS + 1, 2)
    assert np.isfinite(fit_ptotr(x, COUNTS + 1, 2, intercept=True).log_likelihood)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(x=spoiled(X, (3, 2, 1), np.nan)), r"x\[3, 2, 1\]` is nan"),
        (dict(y=spoiled(Y, (7, 0, 1), np.inf)), r"y\[7, 0, 1\]` is inf.*mask"),
        (dict(y=Y[1:]), "80 samples.*79"),
        (dict(x=X.T, y=Y.T), "first axis"),
        (dict(x=X[:0], y=Y[:0]), "at least one sample"),
        (dict(rank=0), "rank"),
        (dict(rank=[2, 2]), "one `rank`"),
        (dict(family="poison"), "poisson"),
        (dict(link="logti"), "logit"),
        (dict(format="pc"), "cp"),
        (dict(rigde=1), "rigde"),
        (dict(ridge=-1), "ridge"),
        (dict(weights=np.ones(7)), "weights"),
        (dict(weights=-np.ones(80)), r"weights\[0"),
        (dict(mask=np.zeros(80, bool)), "Nothing is observed"),
        (dict(offset=np.nan), "offset"),
        (dict(y=np.sign(Y), family="binomial"), "is -1.0.*0 and 1"),
        (dict(y=COUNTS, family=mtjax.Binomial(3)), "trials"),
        (dict(family="poisson"), "negative"),
        (dict(y=0 * COUNTS, family="gamma"), "positive"),
        (dict(y=Y[:, 0, 0], family="multinomial"), "labels"),
        (dict(solver=mtjax.Multiplicative()), "fit_ptotr"),
        (dict(solver=mtjax.Ridge(1)), "solver"),
        (dict(init=mtjax.GMLM((4, 3), (3, 2), 1, key=None)), "of rank 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit_gmlm(**(dict(x=X, y=Y, rank=2) | options))


def test_ptotr_refuses_negative_covariates():
    with pytest.raises(ValueError, match=r"x\[0, 0, 1\].*>= 0"):
        fit_ptotr(X, COUNTS, 2)


def test_spread_that_float32_loses():
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        fit_totr(X + 1.7e9, Y, 2)


def test_too_large_a_problem_is_refused():
    with pytest.raises(MemoryError, match=r"GB.*Gradient"):
        fit_totr(np.ones((3, 100_000)), np.ones((3, 50)), 20, solver=mtjax.IRLS())


def test_repeats_and_sweeps_compile_nothing(compilations):
    first = fit_totr(X, Y, 2, ridge=1.0)
    compilations.clear()
    for ridge in (0, 0.1, 10):
        fit_totr(X, Y, 2, ridge=ridge, tol=1e-6)
    assert np.array_equal(fit_totr(X, Y, 2, ridge=1.0).history, first.history)
    assert not compilations
