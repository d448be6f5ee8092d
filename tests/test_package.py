"""Promises about the package as a whole."""

import concurrent.futures
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
import threadpoolctl
from planted import planted

import mtjax

POINTS = np.random.default_rng(0).random((60, 6))
X, Y, _ = planted("ptotr", 30)
PROJECTOR = mtjax.imaging.Projector(8, 5)


def mtensor(solver, degree=2):
    basis = mtjax.Legendre(degree)
    return lambda x: mtjax.fit_mtensor(x, x[:, 0], basis, solver).model.predict(x), POINTS


def inferred(x):
    fit = mtjax.fit_totr(x, Y, 2, format="tucker", covariance="ar1", inference=True)
    return fit.predict_std(x) + fit.standard_errors().sum() + fit.model.family.covariances[0].sum()


PROGRAMS = {
    "gram": (lambda x: mtjax.kernels.gram(x.reshape(2, 30, 6)), POINTS),
    "default": mtensor(None),
    "ridge": mtensor(mtjax.Ridge(1e-3)),
    "ali": mtensor(mtjax.ALI(max_rows=9)),
    "truncated": mtensor(mtjax.Truncated(5)),
    "iterative": mtensor(mtjax.Iterative(rank=9)),
    "stream": (
        lambda x: (
            mtjax.fit_stream(x, x, solver=mtjax.ALI(max_rows=9)).update(x[0], x[0]).model(x[0])
        ),
        POINTS,
    ),
    "dynamics": (
        lambda x: mtjax.simulate(
            mtjax.fit_dynamics(x[:, :2], x[:, 2:4], solver=mtjax.LeastSquares()).model,
            x[0, :2],
            [0, 1],
            adaptive=False,
        ),
        POINTS,
    ),
    "inference": (inferred, X),
    "ring": (lambda x: mtjax.fit_gmlm(x, Y, 2, family="poisson", format="ring", l1=1).deviance, X),
    "ptotr": (lambda x: mtjax.fit_ptotr(x, Y, 2, smoothness=1).model.coefficients.full(), X),
    "imaging": (
        lambda c: (
            mtjax.imaging.reconstruct(PROJECTOR, c, 2).deviance + mtjax.imaging.mlem(PROJECTOR, c)
        ),
        POINTS,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_float32_keeps_its_precision_on_accelerators(name):
    program, data = PROGRAMS[name]
    with jax.enable_x64(False):
        traced = jax.jit(program).trace(data)
        for platform in ("cuda", "tpu"):
            products = re.findall(
                r"dot_general.*", traced.lower(lowering_platforms=(platform,)).as_text()
            )
            assert products
            assert [line for line in products if "HIGHEST, HIGHEST" not in line] == []


def test_importing_changes_and_loads_nothing_optional():
    script = """if True:
        import sys, jax
        before = dict(jax.config.values)
        import mtjax
        assert {name: jax.config.values[name] for name in before} == before
        assert not {"sklearn", "matplotlib", "pandas", "diffrax", "skimage"} & sys.modules.keys()
        jax.config.update("jax_num_cpu_devices", 2)  # too late, had a backend started
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_reprs_are_short():
    x = np.random.default_rng(0).random((20, 300))
    fit = mtjax.fit_mtensor(x, x[:, 0])
    assert (
        repr(fit.model) == "KernelModel(inputs=300, outputs=(), basis=Legendre(degree=4), rows=20)"
    )
    others = fit, fit.model.basis, fit.model.mtensor, mtjax.sobol_indices(fit), PROJECTOR
    assert max(len(repr(one)) for one in others) < 400


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is read from /proc")
def test_a_fit_past_a_memory_cap_is_refused():
    script = """if True:
        import resource, jax, numpy, psutil, pytest, mtjax
        x = numpy.random.default_rng(0).random((30_000, 10))
        mtjax.fit_mtensor(x[:9], x[:9, 0], solver=mtjax.LeastSquares())
        cap = psutil.Process().memory_info().vms + 2 * 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        with pytest.raises(MemoryError, match="ALI"):
            mtjax.fit_mtensor(x, x[:, 0], solver=mtjax.LeastSquares())
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_fits_in_several_threads_leave_blas_as_it_was():
    mtjax.fit_totr(X, Y, 1)
    before = threadpoolctl.threadpool_info()
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: mtjax.fit_totr(X, Y, 1), range(12)))
    assert len({float(fit.deviance) for fit in fits}) == 1
    assert threadpoolctl.threadpool_info() == before
