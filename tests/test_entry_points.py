"""Bad data of the usual kinds, against every call that takes samples."""

import jax
import numpy as np
import pytest
from reference import assert_close, spoiled

import mtjax
from mtjax import imaging

X, Y = np.random.default_rng(0).uniform(1, 2, size=(2, 40, 3))
BASIS, PROJECTOR = mtjax.Legendre(2), imaging.Projector(4, 5, 8)
FITS = {
    "fit_mtensor": mtjax.fit_mtensor,
    "fit_surrogate": mtjax.fit_surrogate,
    "fit_stream": mtjax.fit_stream,
    "fit_dynamics": mtjax.fit_dynamics,
    "log_marginal_likelihood": lambda x, y, **k: mtjax.log_marginal_likelihood(x, y, BASIS, 1, **k),
    "fit_gmlm": mtjax.fit_gmlm,
    "fit_totr": mtjax.fit_totr,
    "fit_ptotr": mtjax.fit_ptotr,
    "fit_gmlm_batches": lambda x, y, **k: mtjax.fit_gmlm_batches((x, y), 1, **k),
    "batches in a list": lambda x, y, **k: mtjax.fit_gmlm_batches([(x, y)], 1, **k),
}
FAULTS = {
    "NaN in x": (spoiled(X, (3, 1), np.nan), Y, r"\[3, 1\]` is nan"),
    "infinity in y": (X, spoiled(Y, (5, 2), np.inf), r"\[5, 2\]` is inf"),
    "counts that differ": (X, Y[1:], "39|first axis"),
    "samples last": (X.T, Y, "first axis|3 samples"),
    "no samples": (X[:0], Y[:0], "first axis|no batches"),
    "text": (X.astype(str), Y, "real numbers"),
    "complex numbers": (X, Y + 1j, "real numbers"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", FITS)
def test_a_fit_names_the_fault(name, fault):
    x, y, message = FAULTS[fault]
    with pytest.raises((TypeError, ValueError), match=message):
        FITS[name](x, y)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_refuses_a_misspelt_keyword_and_a_spread_that_float32_loses(name):
    with pytest.raises(TypeError, match="wieghts"):
        FITS[name](X, Y, wieghts=np.ones(40))
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        FITS[name](X + 1.7e9, Y)


@pytest.mark.parametrize("call", [imaging.mlem, lambda *a: imaging.reconstruct(*a, 2)])
@pytest.mark.parametrize(
    ("counts", "message"),
    [(spoiled(Y, (3, 1), np.nan), r"counts\[3, 1\]"), (-Y, "negative"), (Y.T, "40 bins")],
)
def test_a_reconstruction_names_the_fault(call, counts, message):
    with pytest.raises(ValueError, match=message):
        call(PROJECTOR, counts)


def vast(*shape):
    return np.broadcast_to(np.float64(1), shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: mtjax.GMLM(3, (999, 999), 1, key=None).predict(vast(10**6, 3)),
        lambda: mtjax.fit_mtensor(X, vast(40, 10**5)).model.predict(vast(10**7, 3)),
        lambda: mtjax.fit_totr(X[:2], vast(2, 10**6), 1, covariance="ar1"),
        lambda: mtjax.simulate(mtjax.fit_dynamics(X, Y), vast(10**6, 3), np.arange(10**6)),
        lambda: mtjax.fit_stream(vast(2, 40), [1, 2], solver=mtjax.ALI(max_rows=10**6)),
        lambda: imaging.Projector(10**5, 2, 2).adjoint(vast(4, 100)),
    ],
)
def test_too_large_a_result_is_refused(call):
    with pytest.raises(MemoryError, match="GB of memory"):
        call()


def test_plain_jit_takes_a_model_and_its_methods():
    for fit in (mtjax.fit_mtensor, lambda x, y: mtjax.fit_totr(x, y, 1)):
        for model in (fit(X, Y).model, fit(X, -Y).model):
            expected = np.asarray(model.predict(X))
            assert_close(jax.jit(model)(X[0]), expected[0], 1e-9)
            for _ in range(2):
                assert_close(jax.jit(model.predict)(X), expected, 1e-9)
