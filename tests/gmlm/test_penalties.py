import numpy as np
import pytest
from planted import planted, predictor
from reference import assert_close
from sklearn.linear_model import Lasso

import mtjax
from mtjax import fit_gmlm, fit_ptotr, fit_totr

RNG = np.random.default_rng(0)


def test_l1_on_a_vector_is_the_lasso():
    x = RNG.normal(size=(60, 12)) @ (np.eye(12) + 0.2)
    y = 2 * x[:, 0] - x[:, 5] + RNG.normal(size=60)
    expected = Lasso(40 / 120, tol=1e-14, max_iter=10**6).fit(x, y).coef_
    full = fit_totr(x, y, 1, l1={0: 40}).model.coefficients.full()
    assert_close(full, expected, 1e-7)
    assert ((full == 0) == (expected == 0)).all()


@pytest.mark.parametrize("format", ["cp", "tucker", "train", "ring", "outer"])
def test_l1_finds_the_slices_that_matter(format):
    truth = np.einsum("a,b,c,d->abcd", [1, 0, -1, 0], [1, 1, 1], [0, 1, 1], [1, -1]) / 4
    x = RNG.normal(size=(400, 4, 3))
    y = RNG.poisson(np.exp(predictor(x, truth)))
    fit = fit_gmlm(x, y, 1, family="poisson", format=format, l1={0: 100, 2: 100})
    assert ((fit.model.coefficients.full() == 0) == (truth == 0)).all()
    assert (np.diff(fit.history) <= 0).all()


def test_smoothness_on_a_vector_is_tikhonov():
    x, y, differences = RNG.normal(size=(30, 8)), RNG.normal(size=30), np.diff(np.eye(8), axis=0)
    expected = np.linalg.solve(x.T @ x + 7 * differences.T @ differences, x.T @ y)
    fit = fit_totr(x, y, 1, smoothness=7, intercept=False)
    assert_close(fit.model.coefficients.full(), expected, 1e-9)


def test_multiplicative_updates_reach_the_penalised_optimum():
    x, y, _ = planted("ptotr")
    penalties = {"smoothness": {0: 50, 2: 20}, "l1": {1: 5}, "ridge": 3}
    fit = fit_ptotr(x, y, 2, **penalties)
    further = fit_ptotr(x, y, 2, solver=mtjax.Gradient(), init=fit, tol=1e-8, **penalties)
    assert_close(further.objective, fit.objective, 1e-4)


def test_bad_penalties():
    x, y, _ = planted()
    for options in ({"l1": {4: 1}}, {"smoothness": -1}, {"l1": 1, "solver": mtjax.Gradient()}):
        with pytest.raises(ValueError, match=r"l1|smoothness|no mode"):
            fit_totr(x, y, 1, **options)
