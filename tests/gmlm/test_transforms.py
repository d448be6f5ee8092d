import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from planted import planted
from reference import assert_close, slope

import mtjax
from mtjax import Status, fit_gmlm, fit_ptotr, fit_totr


def test_jit_and_vmap_match_the_eager_fit():
    xs, ys, _ = map(np.stack, zip(*(planted("poisson", seed=s) for s in range(3)), strict=True))
    ys[2, 0, 0, 0] = -1
    keys = jax.random.split(jax.random.key(0), 3)

    def fit(x, y, key):
        return fit_gmlm(x, y, 2, family="poisson", key=key)

    fits = jax.jit(jax.vmap(fit))(xs, ys, keys)
    assert (fits.status == Status.invalid_input).tolist() == [False, False, True]
    expected = [fit(xs[i], ys[i], keys[i]).deviance for i in range(2)]
    assert_close(fits.deviance[:2], expected, 1e-8)


def test_labels_under_jit(tol):
    x, y, _ = planted("multinomial", right=(3,))
    fit = jax.jit(lambda x, y: fit_gmlm(x, y, 1, family=mtjax.Multinomial(3), ridge=1.0))
    assert_close(
        fit(x, y).deviance, fit_gmlm(x, y, 1, family="multinomial", ridge=1).deviance, 100 * tol
    )


@pytest.mark.parametrize("family", ["gaussian", "negative_binomial", "ptotr"])
def test_derivatives_through_the_fit(family):
    x, y, _ = planted(family, samples=60)
    start, unravel = jax.flatten_util.ravel_pytree((x, y + 0.1, 0.5))

    def loss(flat):
        x_, y_, ridge = unravel(flat)
        options = dict(ridge=ridge, tol=1e-20, starts=1)
        if family == "ptotr":
            fit = fit_ptotr(x_, y_, 2, intercept=True, **options)
        else:
            fit = fit_gmlm(x_, y_, 2, family=family, **options)
        return jnp.log(1 + fit.model.predict(x[:5]) ** 2).sum()

    both = jax.jit(jax.value_and_grad(loss))
    gradient, change = both(start)[1], start * np.random.default_rng(0).normal(size=len(start))
    parts = slice(x.size), slice(x.size, -1), slice(-1, None)
    directions = np.stack([jnp.zeros_like(start).at[part].set(change[part]) for part in parts])
    expected = [slope(lambda flat: both(flat)[0], start, direction) for direction in directions]
    np.testing.assert_allclose(
        directions @ gradient, expected, rtol=1e-4, atol=1e-4 * (family == "ptotr")
    )


def test_forward_mode_without_jit(tol):
    x, y, _ = planted()

    def predict(factor):
        return fit_totr(x, factor * y, 2).model.predict(x)

    prediction, tangent = jax.jvp(predict, (1.0,), (1.0,))
    assert_close(tangent, prediction, max(tol, 1e-4))


def test_float32_products_keep_their_precision_on_a_gpu():
    def loss(x, y):
        return fit_gmlm(x, y, 2, family="poisson", ridge=1.0).model.predict(x).sum()

    x, y = (a.astype("float32") for a in planted("poisson")[:2])
    text = jax.jit(jax.grad(loss)).trace(x, y).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"dot_general.*", text)
    assert products
    assert all("HIGHEST, HIGHEST" in product and "f64" not in product for product in products)


def test_coefficients_are_never_formed():
    x, y = (jax.ShapeDtypeStruct((20, 100, 100), float) for _ in range(2))
    compiled = jax.jit(lambda x, y: fit_gmlm(x, y, 2, family="poisson")).lower(x, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100**4 * 8 / 20
