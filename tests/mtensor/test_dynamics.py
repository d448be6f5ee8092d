import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from reference import assert_close, slope
from scipy.integrate import solve_ivp

import mtjax
from mtjax import fit_dynamics, simulate
from mtjax.problems import kuramoto, lorenz, lorenz96

RNG = np.random.default_rng(0)
POINTS = RNG.uniform([-20, -25, 0], [20, 25, 45], size=(200, 3))


def orbit(field, x0, ts):
    settings = {"method": "DOP853", "t_eval": ts, "rtol": 1e-11, "atol": 1e-11}
    return solve_ivp(field, (ts[0], ts[-1]), x0, **settings).y.T


def lorenz_orbit(ts, x0=(-8, 7, 27)):
    return orbit(lambda _, x: lorenz(x), x0, ts)


@pytest.fixture(scope="module")
def model():
    return fit_dynamics(POINTS, lorenz(POINTS)).model


@pytest.mark.parametrize("solver", [None, mtjax.LeastSquares()])
def test_the_papers_lorenz_experiment(solver):
    truth = [np.array([0, 1, 1.05])]
    for _ in range(20_000):
        truth.append(truth[-1] + 1e-3 * lorenz(truth[-1]))
    x = np.array(truth[:500])
    fit = fit_dynamics(x, lorenz(x), mtjax.Monomial(1), solver)
    states = simulate(fit.model, x[0], 1e-3 * np.arange(20_001), diffrax.Euler())
    assert_close(states, np.array(truth), 1e-6)


@pytest.mark.parametrize("solver", [mtjax.Ridge(1e-12), mtjax.Truncated(8), mtjax.ALI()])
def test_every_solver(solver):
    fit = fit_dynamics(POINTS, lorenz(POINTS), mtjax.Legendre(1), solver)
    assert_close(fit.model.predict(POINTS / 2), lorenz(POINTS / 2), 1e-7)
    assert "3 states" in fit.summary()


def test_simulation_agrees_with_scipy_and_diffrax(tol):
    model, ts = fit_dynamics(POINTS, lorenz(POINTS)).model, np.linspace(0, 1, 11)
    assert_close(simulate(model, [-8, 7, 27], 1e6 + ts), lorenz_orbit(ts), 100 * tol**1.2 + 1e-7)
    term = diffrax.ODETerm(model.vector_field)
    end = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 1, 0.002, jnp.array([-8.0, 7, 27])).ys[0]
    assert_close(end, lorenz_orbit(ts)[-1], tol)


def test_batches_backward_times_and_gradients(model):
    ts, starts = np.linspace(0, 0.3, 31), POINTS[:4]
    together = simulate(model, starts, ts, diffrax.Dopri5(), adaptive=False)
    assert_close(together, [lorenz_orbit(ts, x0) for x0 in starts], 1e-6)
    assert_close(jax.vmap(lambda x0: simulate(model, x0, ts))(starts), together, 1e-6)
    assert_close(simulate(model, together[0, -1], ts[::-1])[-1], starts[0], 1e-3)
    both = jax.jit(jax.value_and_grad(lambda x0: simulate(model, x0, ts)[-1, 0]))
    assert_close(both(starts[0])[1].sum(), slope(lambda x: both(x)[0], starts[0], np.ones(3)), 1e-4)


def test_refining_on_trajectory_error():
    x, ts = RNG.normal(size=(30, 2)), np.linspace(0, 2, 21)
    model = fit_dynamics(
        x, x @ [[0, -1.2], [1.2, 0]], mtjax.Legendre(1), mtjax.LeastSquares()
    ).model
    parameters, fixed = eqx.partition(model, mtjax.trainable(model))
    optimizer = optax.adam(0.1)

    @jax.jit
    def step(carry, _):
        def loss(parameters):
            states = simulate(
                eqx.combine(parameters, fixed), [1, 0], ts, diffrax.Heun(), adaptive=False
            )
            return ((states - np.c_[np.cos(ts), -np.sin(ts)]) ** 2).sum()

        value, gradient = jax.value_and_grad(loss)(carry[0])
        updates, state = optimizer.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], updates), state), value

    losses = jax.lax.scan(step, (parameters, optimizer.init(parameters)), length=200)[1]
    assert losses[-1] < 1e-3 * losses[0]


def test_a_fit_is_differentiable():
    def prediction(scale):
        return fit_dynamics(
            POINTS, scale * lorenz(POINTS), mtjax.Legendre(1), mtjax.LeastSquares()
        ).model(POINTS[0])[1]

    assert_close(jax.grad(prediction)(2.0), lorenz(POINTS[0])[1], 1e-9)


def test_unequal_trajectories_uneven_steps_and_controls():
    def field(t, x):
        return np.array([x[1], -x[0] - 0.3 * x[1] + x[0] * np.sin(2 * t)])

    times = [np.cumsum(RNG.uniform(0.01, 0.04, n)) for n in (300, 170)]
    runs = [orbit(field, x0, ts) for x0, ts in zip(([1, 0], [-3, 2]), times, strict=True)]
    frames = [pd.DataFrame(run, columns=["angle", "speed"]) for run in runs]
    frames[1] = frames[1][["speed", "angle"]]
    fit = fit_dynamics(frames, ts=times, controls=[np.sin(2 * ts) for ts in times])
    assert fit.model.equation(digits=4).startswith("dangle/dt = ")
    assert_close(fit.model.expand()["angle*u0"], [0, 1], 1e-6)
    ts = np.linspace(1, 4, 301)
    for controls, error in ((lambda t: jnp.sin(2 * t), 1e-6), (np.sin(2 * ts), 1e-3)):
        states = simulate(fit.model, [0.5, 1], ts, controls=controls)
        assert_close(states, orbit(field, [0.5, 1], ts), error)
    assert_close(fit.model.vector_field(1.0, jnp.ones(2), np.sin(2.0)), field(1, [1, 1]), 1e-6)
    with pytest.raises(ValueError, match="control"):
        simulate(fit.model, [0.5, 1], ts)


def test_noisy_states():
    x = lorenz_orbit(0.01 * np.arange(1500))
    fit = fit_dynamics(x + 0.01 * x.std(axis=0) * RNG.normal(size=x.shape), ts=0.01)
    assert np.linalg.norm(fit.model.predict(x) - lorenz(x)) < 0.01 * np.linalg.norm(lorenz(x))


def test_states_of_very_different_sizes_lose_no_term():
    units = np.array([1e-3, 1, 10])
    model = fit_dynamics(POINTS * units, lorenz(POINTS) * units).model
    assert np.count_nonzero(list(model.expand().values())) == 7
    ts = np.linspace(0, 1, 5)
    assert_close(simulate(model, units * [-8, 7, 27], ts) / units, lorenz_orbit(ts), 1e-6)


def test_a_discrete_map():
    runs = [[0.2], [0.55]]
    for run, length in zip(runs, (30, 19), strict=True):
        for _ in range(length):
            run.append(3.8 * run[-1] * (1 - run[-1]))
    model = fit_dynamics(runs, discrete=True).model
    assert str(model) == "next x0 = 3.8*x0 - 3.8*x0**2"
    assert_close(simulate(model, 0.2, np.arange(10)), runs[0][:10], 1e-10)


def test_high_dimensional_systems():
    x = RNG.normal(2, 4, size=(300, 30))
    model = fit_dynamics(x, lorenz96(x), solver=mtjax.Sparse()).model
    assert np.count_nonzero(list(model.expand().values())) == 4 * 30
    assert_close(model.predict(3 * x), lorenz96(3 * x), 1e-10)
    phases = x[:, :5]
    pairwise = 1 + np.sin(phases[:, None] - phases[..., None]).mean(axis=-1)
    model = fit_dynamics(phases, pairwise, mtjax.Fourier(1, period=2 * np.pi)).model
    assert_close(model.predict(x[:, 5:10]), kuramoto(x[:, 5:10]), 1e-10)


@pytest.mark.parametrize("solver", [None, diffrax.Euler()])
def test_a_blow_up_is_timed(solver):
    x, ts = np.linspace(-2, 2, 30), np.linspace(0, 2, 2001)
    with pytest.warns(mtjax.SimulationWarning, match=r"blew up at t = 0\.5"):
        states = simulate(fit_dynamics(x, x**2).model, 1.99, ts, solver)
    assert np.isfinite(states[:500]).all()
    assert np.isnan(states[530:]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"derivatives": POINTS[1:]}, "199 times"),
        ({"derivatives": POINTS[:, :2]}, "shape of `states`"),
        ({"ts": np.arange(200) % 100}, r"ts\[100\].*as a list"),
        ({"ts": np.arange(3)}, "one time for each"),
        ({"ts": 0.1, "controls": np.full(200, np.nan)}, r"controls\[0\]"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_dynamics(POINTS, **arguments)


@pytest.mark.parametrize(("step", "rtol"), [(0.01, 1e-3), (0.03, 1e-9)])
def test_an_integrators_error_or_a_coarse_step_adds_no_terms(step, rtol):
    ts = step * np.arange(1000)
    x = solve_ivp(lambda _, x: lorenz(x), ts[[0, -1]], [-8, 7, 27], "DOP853", ts, rtol=rtol).y.T
    terms = fit_dynamics(x, ts=ts).model.expand("xyz")
    assert set(terms) == {"x", "y", "z", "x*y", "x*z"}
    assert np.count_nonzero(list(terms.values())) == 7


def test_a_weak_term_stays_if_the_data_show_it():
    ts = 0.02 * np.arange(800)
    x = orbit(lambda _, x: [x[1], -x[0] - x[0] ** 3 - 1e-5 * x[1]], [2, 0], ts)
    assert_close(fit_dynamics(x, ts=ts).model.expand()["x1"][1], -1e-5, 1e-3)


def test_noise_in_given_derivatives_leaves_the_terms_of_the_law():
    noisy = lorenz(POINTS) + np.random.default_rng(1).normal(size=POINTS.shape)
    assert np.count_nonzero(list(fit_dynamics(POINTS, noisy).model.expand().values())) == 7


def test_random_times_and_a_glitch_of_weight_zero_lose_no_term():
    ts = np.random.default_rng(0).exponential(0.01, 1500).cumsum()
    x, far = lorenz_orbit(ts), abs(np.arange(1500) - 700) > 40
    x[700] += 1e-2
    for states, times, weights in ((x[:690], ts[:690], None), (x, ts, far)):
        terms = fit_dynamics(states, ts=times, weights=weights, smooth=False).model.expand("xyz")
        assert_close(terms["y"], [10, -1, 0], 1e-4)


@pytest.mark.parametrize("form", ["values", "backward", "function"])
def test_a_short_pulse_in_the_controls_is_felt(form, tol):
    x, u = np.random.default_rng(0).uniform(size=(2, 100, 1))
    sign = -1 if form == "backward" else 1
    model = mtjax.fit_dynamics(x, sign * (u - x), controls=u).model
    ts = np.linspace(0, 100, 1001)
    if form == "function":
        states = mtjax.simulate(
            model, [0], [0, 61], controls=lambda t: 1.0 * (abs(t - 60) < 0.5)[None]
        )
        expected = np.exp(-0.5) - np.exp(-1.5)
    else:
        states = mtjax.simulate(model, [0], sign * ts, controls=np.arange(1001) == 600)[:611]
        expected = np.exp(-1) * 2 * (np.cosh(0.1) - 1) / 0.1
    assert_close(states[-1, 0], expected, max(tol, 1e-6))


def test_the_default_search_refuses_to_be_traced():
    x = np.random.default_rng(0).uniform(size=(30, 2))
    with pytest.raises(ValueError, match="LeastSquares"):
        jax.jit(lambda x: mtjax.fit_dynamics(x, -x).rmse)(x)


def test_a_blow_up_is_reported_under_controls_too(tol):
    x, u = np.random.default_rng(0).uniform(size=(2, 100, 1))
    model = mtjax.fit_dynamics(x, x**2 + u, controls=u).model
    with pytest.warns(mtjax.SimulationWarning, match=r"blew up at t = 1\.57"):
        mtjax.simulate(model, [0], np.linspace(0, 3, 31), controls=np.ones(31))
