import jax
import numpy as np
import pandas as pd
import pytest
from reference import assert_close, data

import mtjax
from mtjax import Sparse, fit_mtensor
from mtjax.problems import latin_hypercube, rosenbrock


def fit(x, y, basis=mtjax.Legendre(4), **options):
    return fit_mtensor(x, y, basis, Sparse(), **options)


def test_rosenbrock_is_recovered_whatever_the_order_of_columns(tol):
    x, new = (latin_hypercube(400, 20, (-5, 10), seed=seed) for seed in (0, 1))
    order = np.random.default_rng(0).permutation(20)
    model = fit(x[:, order], rosenbrock(x)).model
    assert_close(model.predict(new[:, order]), rosenbrock(new), tol / 100)
    gradient = jax.grad(model)(new[0, order])
    assert_close(gradient, np.asarray(jax.grad(rosenbrock)(new[0]))[order], tol)


@pytest.mark.parametrize("factors", [[3, 11, 17], [0, 5, 9, 22]])
def test_a_product_that_nothing_hints_at(factors):
    x = data(500, 25)[0]
    terms = fit(x, x[:, factors].prod(axis=1)).model.expand()
    assert terms == pytest.approx({"*".join(f"x{i}" for i in factors): 1})


def test_equation_is_in_the_users_units_and_names():
    x = pd.DataFrame(data(80, 3)[0] * [1, 50, 1e-3] + [3, 0, 0], columns=["a", "b", "flow rate"])
    y = np.c_[2 - 3 * x.a * x.b**2, 500 * x["flow rate"]]
    assert str(fit(x, y).model) == "y[0] = 2 - 3*a*b**2\ny[1] = 500*'flow rate'"


def test_equation_evaluates_to_the_model():
    x, y, new = data(200, 3)
    model = fit(x, y, [mtjax.Fourier(2), mtjax.CosinePowers(3), mtjax.Hermite(3)]).model
    names = dict(zip(["x0", "x1", "x2"], new.T, strict=True), cos=np.cos, sin=np.sin)
    assert_close(eval(model.equation(digits=15)[4:], names), model.predict(new), 1e-9)


def test_noise_is_not_fitted():
    (x, _, new), noise = data(300, 20), np.random.default_rng(1).normal(size=300)
    result = fit(x, x[:, 2] * x[:, 7] + x[:, 4] ** 2 + 0.05 * noise, leave_one_out=True)
    assert_close(result.model.predict(new), new[:, 2] * new[:, 7] + new[:, 4] ** 2, 0.03)
    assert 0.04 < result.loo_error < 0.06
    assert len(fit(x, noise).model.terms) <= 2


def test_more_inputs_than_samples_with_odd_columns():
    x, _, new = data(121, 200)
    x[:, 0], x[:, 1], x[:, 2], x[0] = -0.087, np.sign(x[:, 1]), x[:, 3], np.nan
    model = fit(x, x[:, 1] * x[:, 9] + x[:, 30] ** 3, weights=np.arange(121)).model
    new[:, 1] = np.sign(new[:, 1])
    assert_close(model.predict(new), new[:, 1] * new[:, 9] + new[:, 30] ** 3, 1e-10)


def test_constant_response():
    x = data(30, 4)[0]
    assert str(fit(x, np.full(30, 0.1)).model) == "y = 0.1"
    assert_close(fit(x[:1], [0.1]).model.predict(x), np.full(30, 0.1), 1e-15)


def test_it_says_that_it_cannot_be_traced():
    with pytest.raises(ValueError, match="jit"):
        jax.jit(fit)(*data(30, 4)[:2])
