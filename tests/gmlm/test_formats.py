import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorly
from planted import expanded, planted, predictor
from reference import assert_close, slope

import mtjax
from mtjax import GMLM, fit_gmlm, fit_ptotr, fit_totr

FORMATS = ["tucker", "train", "ring", "outer"]
FAMILIES = ["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial"]
SHAPES = [((), ()), ((3,), ()), ((), (3, 2)), ((3, 1, 2), (4,)), ((2, 3), (1, 3, 2))]


def random_model(format, left=(4, 3), right=(3, 2), rank=2, **settings):
    model, rng = (
        GMLM(left, right, rank, format=format, key=None, **settings),
        np.random.default_rng(1),
    )
    tensor = jax.tree.map(lambda a: rng.normal(size=a.shape) / 2, model.parameters)
    return model.with_coefficients(tensor)


@pytest.mark.parametrize("format", ["cp", *FORMATS])
@pytest.mark.parametrize(("left", "right"), [*SHAPES, ((4, 5, 4), (5,))])
def test_algebra_agrees_with_the_dense_tensor(format, left, right):
    model = random_model(format, left, right)
    tensor, x = model.coefficients, np.random.default_rng(0).normal(size=(5, *left))

    @jax.jit
    def everything(tensor):
        jacobian = jax.tree.leaves(jax.jacfwd(lambda tensor: tensor.full().ravel())(tensor))
        jacobian = jnp.hstack([part.reshape(len(part), -1) for part in jacobian])
        return tensor.normalised().full(), tensor.squared_norm(), model.predict(x), jacobian

    full, (normalised, square, mean, jacobian) = expanded(tensor), everything(tensor)
    assert_close(normalised, full, 1e-10)
    assert_close(square, (full**2).sum(), 1e-10)
    assert_close(mean, predictor(x, full), 1e-10)
    assert tensor.degrees_of_freedom == np.linalg.matrix_rank(jacobian)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("family", [*FAMILIES, "multinomial", "ptotr"])
def test_a_planted_tensor_is_recovered_at_a_stationary_point(format, family):
    x, y, truth = planted(family, 3000, format=format)
    if family == "ptotr":
        fit = fit_ptotr(x, y, 2, format=format, tol=1e-6, starts=3)
    else:
        fit = fit_gmlm(x, y, 2, family=family, format=format)
    full = expanded(fit.model.coefficients)
    if family == "multinomial":
        full, truth = np.diff(full), 2 * np.diff(truth)
    assert np.linalg.norm(full - truth) < 0.15 * np.linalg.norm(truth)

    # The gradient in the arrays, against differences of the likelihood of the dense tensor.
    flat, unravel = jax.flatten_util.ravel_pytree(fit.model.coefficients)
    flat, direction, y = 1.1 * flat, np.cos(np.arange(len(flat))) * flat, fit.model.family.encode(y)
    model = fit.model

    def dense(flat):
        eta = predictor(x, expanded(unravel(flat))) + (0 if model.bias is None else model.intercept)
        return mtjax.kernels.log_likelihood(y, eta, model.family, model.link, model.dispersion)

    gradient = jax.jit(jax.grad(lambda f: model.with_coefficients(unravel(f)).log_likelihood(x, y)))
    assert_close(gradient(flat) @ direction, slope(dense, flat, direction), 1e-5)
    assert abs(gradient(flat / 1.1) @ direction) < 0.02 * abs(gradient(flat) @ direction)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_every_order_of_covariate_and_response(format, left, right):
    x, _, truth = planted("gaussian", 60, left, right, format=format)
    mask = np.random.default_rng(0).random((60, *right)) < 0.9
    fit = fit_totr(x, np.where(mask, 3 + predictor(x, truth), np.nan), 2, format=format, mask=mask)
    assert_close(expanded(fit.model.coefficients), truth, 1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_options_reach_the_optimum_that_gradients_find(format):
    x, y, _ = planted("gaussian", format=format)
    options = {"format": format, "weights": np.arange(80) % 3, "offset": x[:, 0, 0], "ridge": 20.0}
    fit = fit_totr(x, y, 2, smoothness={1: 30.0, -2: 50.0}, **options)
    full = expanded(fit.model.coefficients)
    penalty = 20 * (full**2).sum() + sum(
        s * (np.diff(full, axis=k) ** 2).sum() for k, s in ((1, 30), (2, 50))
    )
    assert_close(fit.objective - fit.deviance, penalty, 1e-9)
    assert (np.diff(fit.history) <= 0).all()
    further = fit_totr(
        x, y, 2, smoothness={1: 30.0, 2: 50.0}, solver=mtjax.Gradient(), init=fit, **options
    )
    assert_close(further.objective, fit.objective, 1e-7)


def test_a_tucker_fit_is_differentiable_in_float32_too(tol):
    x, y, _ = planted("gaussian", format="tucker")

    def total(scale):
        return (
            fit_totr(x, scale * y, (2, 2, 2, 2), format="tucker", tol=tol**2)
            .model.predict(x[:3])
            .sum()
        )

    value, derivative = jax.jit(jax.value_and_grad(total))(1.0)
    assert_close(derivative, value, max(10 * tol, 1e-4))


@pytest.mark.parametrize("left", [(), (4, 3)])
@pytest.mark.parametrize(
    ("format", "expand"), [("cp", tensorly.cp_to_tensor), ("tucker", tensorly.tucker_to_tensor)]
)
def test_tensorly_round_trip(format, expand, left):
    tensor = random_model(format, left).coefficients
    assert_close(expand(tensor.to_tensorly()), expanded(tensor), 1e-12)
    back = type(tensor).from_tensorly(tensor.to_tensorly(), len(left))
    assert_close(back.full(), expanded(tensor), 1e-12)


@pytest.mark.parametrize(("format", "rank"), [("cp", 10**8), ("ring", 3000)])
def test_a_vast_rank_is_refused(format, rank):
    with pytest.raises(MemoryError):
        fit_totr(*planted()[:2], rank, format=format)


def test_ranks_are_checked_and_cut_to_the_shape():
    assert GMLM((4, 3), (2,), 9, format="tucker", key=None).parameters.rank == (4, 3, 2)
    assert GMLM((4, 3), (2,), [1, 9, 9, 1], format="train", key=None).parameters.rank == (4, 2)
    for format, rank in (("tucker", [2, 2]), ("train", [2]), ("ring", [2, 0, 2]), ("trian", 1)):
        with pytest.raises(ValueError, match=r"rank|format"):
            GMLM((4, 3), (2,), rank, format=format, key=None)
