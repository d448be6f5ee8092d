import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import chebyshev, hermite_e, legendre
from reference import assert_close, data
from scipy import interpolate

import mtjax

X = np.linspace(-1, 7, 23)  # beyond the domain on both sides
T = (X - 3) / 2
FIXED = dict(domain=(1, 5), scale=1.0)
ANGLE = 2 * np.pi * X / 5
NORMS = np.sqrt([math.factorial(n) for n in range(5)])


def core(basis, x=X):
    return np.asarray(mtjax.MTensor.from_points(x[:, None], basis).cores[0])


@pytest.mark.parametrize(
    ("basis", "expected"),
    [
        (mtjax.Legendre(4, **FIXED), legendre.legvander(T, 4) * np.sqrt([1, 3, 5, 7, 9])),
        (mtjax.Chebyshev(4, **FIXED), chebyshev.chebvander(T, 4)),
        (mtjax.Hermite(4, **FIXED), hermite_e.hermevander(T, 4) / NORMS),
        (mtjax.Monomial(3, domain=(-1, 1), scale=1.0), np.vander(X, 4, increasing=True)),
        (mtjax.CosinePowers(3, period=5, scale=1.0), np.vander(np.cos(ANGLE), 4, increasing=True)),
        (
            mtjax.Fourier(2, period=5, scale=1.0),
            np.c_[X**0, np.cos(ANGLE), np.sin(ANGLE), np.cos(2 * ANGLE), np.sin(2 * ANGLE)],
        ),
        (
            mtjax.CustomBasis(lambda x: jnp.array([1, x, jnp.exp(x)]), scale=[2.0, 3.0]),
            np.c_[X**0, 2 * X, 3 * np.exp(X)],
        ),
    ],
)
def test_values(basis, expected, tol):
    assert_close(core(basis), expected, tol)


@pytest.mark.parametrize("degree", [1, 3])
def test_splines_span_scipys_inside_and_outside(degree):
    knots = np.arange(-degree, 4 + degree + 1) + 1.0
    expected = interpolate.BSpline.design_matrix(X, knots, degree, extrapolate=True).toarray()
    actual = core(mtjax.BSpline(4, degree, **FIXED))
    assert actual.shape == expected.shape
    assert_close(actual @ np.linalg.lstsq(actual, expected)[0], expected, 1e-10)


def test_mixed_bases_of_different_sizes(tol):
    x = data(6, 4)[0]
    bases = [
        mtjax.Legendre(2, domain=(-2, 2), scale=0.5),
        mtjax.Fourier(2, period=3.0, scale=1.0),
        mtjax.Legendre(2, domain=(-3, 1), scale=[1.0, 2.0]),
        mtjax.Monomial(1, scale=1.0),
    ]
    tensor = mtjax.MTensor.from_points(x, bases)
    assert tensor.shape == (6, 3, 5, 3, 2)
    for column, basis, mixed in zip(x.T, bases, tensor.cores, strict=True):
        assert_close(mixed, core(basis, column), tol)


@pytest.mark.parametrize("samples", [40, 400])
def test_every_default_is_free_of_units(samples):
    bases = [
        mtjax.Hermite(2),
        mtjax.Fourier(1),
        mtjax.CosinePowers(2),
        mtjax.BSpline(2, 2),
        mtjax.Chebyshev(1),
    ]
    x, y, new = data(samples, 5)
    units = np.array([1e-8, 1e8, 3, 1e3, 1e-3])
    expected = mtjax.fit_mtensor(x, y, bases).model.predict(new)
    moved = mtjax.fit_mtensor((x + 5) * units, y, bases).model.predict((new + 5) * units)
    assert_close(moved, expected, 1e-6)


def test_custom_basis_of_large_values_does_not_overflow(tol):
    x = 1e3 * (2 + data(30, 200)[0])
    basis = mtjax.CustomBasis(lambda x: jnp.array([1, x**3, jnp.log(x)]))
    assert_close(mtjax.fit_mtensor(x, x[:, 0], basis).model.predict(x), x[:, 0], tol)


def test_second_derivative_at_zero():
    second = jax.jacfwd(jax.jacrev(mtjax.Monomial(3).functions))(jnp.array(0.0))
    assert second.tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mtjax.Legendre(0), "degree"),
        (lambda: mtjax.Legendre(2.5), "degree"),
        (lambda: mtjax.Legendre(2, domain=(1, 1)), "low < high"),
        (lambda: mtjax.Legendre(2, domain=3), "low, high"),
        (lambda: mtjax.Legendre(2, scale=np.nan), "scale"),
        (lambda: mtjax.Fourier(2, period=-1), "period"),
        (lambda: mtjax.CustomBasis(lambda x: jnp.array([x, x**2])), "first entry"),
        (lambda: core(mtjax.Legendre(2, scale=np.ones(3))), "non-constant"),
        (lambda: core([mtjax.Legendre(2)] * 2), "2 entries"),
        (lambda: core("legendre"), "must be a basis"),
    ],
)
def test_bad_basis(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_scale_that_fits_inputs_and_functions_alike_is_refused():
    x, scale = np.random.default_rng(0).uniform(size=(9, 3)), np.array([1.0, 2, 3])
    with pytest.raises(ValueError, match=r"scale\[:, None\]"):
        mtjax.MTensor.from_points(x, mtjax.Legendre(3, scale=scale))
    plain = mtjax.MTensor.from_points(x, mtjax.Legendre(2, scale=1.0)).stacked
    by_input = mtjax.MTensor.from_points(x, mtjax.Legendre(2, scale=scale)).stacked
    assert_close(by_input[:, 1:], plain[:, 1:] * scale[:, None, None], 1e-12)
