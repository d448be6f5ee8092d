import functools
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import assert_close, data, slope, train

import mtjax
from mtjax import ALI, LeastSquares, Legendre, Ridge, Truncated, fit_mtensor


@pytest.mark.parametrize("inputs", [2, 7])
def test_derivatives_of_a_prediction(inputs):
    x, y, new = data(30, inputs)
    model = fit_mtensor(x, y, mtjax.Monomial(3, domain=(-1, 1))).model
    gradient, hessian = jax.jit(jax.grad(model)), jax.jit(jax.hessian(model))
    for point in (np.zeros(inputs), x[3]):
        assert_close(gradient(point) @ new[0], slope(model, point, new[0]), 1e-6)
        assert_close(hessian(point) @ new[0], slope(gradient, point, new[0]), 1e-6)
    assert_close(jax.vmap(model)(new), model.predict(new), 1e-10)
    batch = jax.jit(jax.grad(lambda x: model.predict(x).sum()))(np.tile(new, (500, 1)))
    assert_close(batch[-10:], jax.vmap(jax.jacfwd(model))(new), 1e-9)


@pytest.mark.parametrize(
    ("inputs", "solver"),
    [
        (4, Ridge),
        (2, Ridge),
        (4, lambda _: Truncated(9)),
        (2, lambda _: Truncated(4)),
        (4, lambda _: ALI(max_rows=12)),
    ],
)
def test_both_modes_through_the_fit(inputs, solver):
    x, y, new = data(25, inputs)
    start, unravel = jax.flatten_util.ravel_pytree((x, y, np.full((inputs, 2), 0.5), 0.1))
    weights = np.arange(25) % 4

    def loss(flat):
        x, y, scale, alpha = unravel(flat)
        options = dict(weights=weights, leave_one_out=solver is Ridge)
        fit = fit_mtensor(x, y, Legendre(2, scale=scale), solver(alpha), **options)
        return jnp.sin(fit.model.predict(new)).sum() + (fit.loo_error if solver is Ridge else 0)

    direction = np.random.default_rng(1).normal(size=len(start))
    forward = jax.jit(lambda flat: jax.jvp(loss, (flat,), (direction,)))
    expected = slope(lambda flat: forward(flat)[0], start, direction, 1e-6)
    assert_close(forward(start)[1], expected, 1e-5)
    assert_close(jax.jit(jax.grad(loss))(start) @ direction, expected, 1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_gradient_when_the_gram_matrix_is_singular(transform):
    x, y, new = data(20, 3)
    x[1] = x[0]

    def loss(scale):
        return fit_mtensor(x, y, Legendre(2, scale=scale), LeastSquares()).model(new[0])

    assert_close(transform(jax.grad(loss))(0.5), slope(loss, 0.5, 1.0), 1e-6)


def test_vmap_over_data_sets_one_of_them_singular():
    xs, ys, new = (np.stack(a) for a in zip(data(20, 4), data(20, 4, seed=1), strict=True))
    xs[1, 0] = xs[1, 1]
    fit = functools.partial(fit_mtensor, solver=LeastSquares())
    fits = jax.jit(jax.vmap(fit))(xs, ys)
    assert fits.converged.all()
    expected = [fit(x, y).model.predict(new[0]) for x, y in zip(xs, ys, strict=True)]
    assert_close(jax.vmap(lambda model: model.predict(new[0]))(fits.model), expected, 1e-8)


def test_ali_needs_a_budget_to_be_traced():
    with pytest.raises(ValueError, match="max_rows"):
        jax.jit(lambda x, y: fit_mtensor(x, y, solver=ALI(tol=0.1)))(*data(20, 4)[:2])


def test_backward_pass_keeps_no_matrix_per_input():
    gradient = jax.jit(
        jax.grad(lambda x: fit_mtensor(x, x[:, 0], solver=LeastSquares()).model.z.var())
    )
    memory = gradient.lower(jax.ShapeDtypeStruct((3000, 100), float)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 15 * 3000**2 * 8


@pytest.mark.parametrize(
    ("inputs", "solver"), [(2, LeastSquares()), (5, Ridge()), (5, Truncated(3))]
)
def test_float32_products_keep_their_precision_on_a_gpu(inputs, solver):
    def loss(x):
        return fit_mtensor(x, x[:, 0], solver=solver).model.predict(x).sum()

    traced = jax.jit(jax.grad(loss)).trace(jax.ShapeDtypeStruct((30, inputs), "float32"))
    products = re.findall(r"dot_general.*", traced.lower(lowering_platforms=("cuda",)).as_text())
    assert products
    assert all("HIGHEST, HIGHEST" in product for product in products)


def test_training_a_network_through_the_fit(tol):
    x, y, _ = data(120, 6)

    def loss(network):
        features = jax.vmap(network)(x)
        model = fit_mtensor(features[:60], y[:60], solver=Ridge(1e-2)).model
        return ((model.predict(features[60:]) - y[60:]) ** 2).mean()

    network = eqx.nn.MLP(6, 3, 8, 1, jnp.tanh, key=jax.random.key(0))
    assert train(network, loss, optax.adam(2e-2), 100)[1] < 0.1


@pytest.mark.parametrize("inputs", [2, 4])
def test_training_a_network_around_a_fitted_model(inputs, tol):
    x, y, _ = data(60, inputs)
    model = fit_mtensor(x, y).model
    tree = {"layer": eqx.nn.Linear(inputs, inputs, key=jax.random.key(0)), "model": model}

    def loss(tree):
        return ((jax.vmap(lambda x: tree["model"](tree["layer"](x)))(x) - y) ** 2).mean()

    trained, ratio = train(tree, loss, optax.adamw(2e-2), 200)
    assert ratio < 0.2
    assert eqx.tree_equal(trained["model"].basis, model.basis)
    if isinstance(model, mtjax.KernelModel):
        assert eqx.tree_equal((trained["model"].rows, trained["model"].z), (model.rows, model.z))
