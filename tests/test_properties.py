"""Invariants that every fit must keep, on seeded random problems."""

import numpy as np
import pandas as pd
import pytest
from planted import expanded, planted, predictor
from reference import assert_close

import mtjax

SEEDS = range(4)
SETTINGS = mtjax.Legendre(2), mtjax.Ridge(1e-3)
SURFACES = {
    "ridge": lambda x, y: mtjax.fit_mtensor(x, y, *SETTINGS),
    "iterative": lambda x, y: mtjax.fit_mtensor(x, y, SETTINGS[0], mtjax.Iterative(1e-3, rank=20)),
    "sparse": lambda x, y: mtjax.fit_mtensor(x, y, SETTINGS[0], mtjax.Sparse()),
    "stream": lambda x, y: mtjax.fit_stream(x, y, SETTINGS[0], mtjax.ALI(max_rows=30)),
    "dynamics": lambda x, y: mtjax.fit_dynamics(x, y, *SETTINGS),
}
TENSORS = {
    "cp": {"covariance": "ar1"},
    "tucker": {"format": "tucker"},
    "train": {"format": "train"},
    "outer": {"format": "outer"},
}


@pytest.mark.parametrize("name", SURFACES)
def test_a_surface_ignores_units_order_and_container(name, tmp_path):
    for rng in map(np.random.default_rng, SEEDS):
        x, new = rng.uniform(size=(2, 80, 5))
        y = x @ rng.normal(size=(5, 5)) + x[:, :1] * x[:, 3:4]
        expected = SURFACES[name](x, y).model.predict(new)
        rows, columns = rng.permutation(80), rng.permutation(5)
        units, size, shift = 10.0 ** rng.integers(-8, 9, 5), 10.0 ** rng.integers(-8, 9), 1e4

        def frame(x, units=units, columns=columns):
            return pd.DataFrame((x + 3) * units, columns=list("abcde")).iloc[:, columns]

        fit = SURFACES[name](frame(x[rows]), np.asfortranarray((y[rows] + shift) * size))
        mtjax.save(tmp_path / "fit", fit)
        predicted = mtjax.load(tmp_path / "fit").model.predict(frame(new).iloc[:, ::-1])
        assert_close(predicted / size - shift, expected, 1e-6)


@pytest.mark.parametrize("format", TENSORS)
def test_a_tensor_fit_ignores_units_and_order_and_never_worsens(format):
    for seed in SEEDS:
        (x, y, _), rng = planted(format=format, seed=seed), np.random.default_rng(seed)
        fit = mtjax.fit_totr(x, y, 2, tol=1e-13, **TENSORS[format])
        dense = predictor(x, expanded(fit.model.coefficients)) + fit.model.intercept
        assert_close(fit.model.predict(x), dense, 1e-10)
        assert (np.diff(fit.history) <= 0).all()

        rows, slices = rng.permutation(80), rng.permutation(4)
        other, size = (
            (x[:, slices] + 5) * 10.0 ** rng.integers(-6, 7, (4, 1)),
            10.0 ** rng.integers(-8, 9),
        )
        moved = mtjax.fit_totr(other[rows], (y[rows] + 1e3) * size, 2, tol=1e-13, **TENSORS[format])
        assert_close(moved.model.predict(other) / size - 1e3, dense, 1e-3)


@pytest.mark.parametrize("solver", [mtjax.Sparse(), mtjax.ALI(tol=0.1)])
def test_folds_share_their_programs_whatever_the_solver_keeps(solver, compilations):
    rng, sizes = np.random.default_rng(0), set()
    x = rng.uniform(size=(200, 6))
    y = np.exp(x[:, 0] * x[:, 1]) + abs(x[:, 2] - 0.3) + 0.02 * rng.normal(size=200)
    for fold in range(5):
        held = np.arange(200) % 5 == fold
        fit = mtjax.fit_mtensor(x[~held], y[~held], solver=solver)
        assert np.std(np.asarray(fit.model.predict(x[held])) - y[held]) < 0.5 * y.std()
        sizes.add(int(fit.rank))
        if fold == 0:
            compilations.clear()
    assert len(sizes) > 1
    assert compilations == []
