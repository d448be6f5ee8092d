"""The calls of tensor regression and imaging, for `calls.py`, at the sizes given."""

import _gtotr
import _planted
import jax
import numpy as np
import statsmodels.api as sm
from _call import Call
from _csr import system_matrix
from scipy import special
from skimage.transform import iradon, radon

import mtjax
from mtjax import imaging
from mtjax.sklearn import GMLMClassifier, GMLMRegressor


def fits(samples, left, right):
    """Where no peer has the format, the covariance or the choice, it is gtotr's CP fit."""
    for name, family, options, estimator in (
        ("`fit_totr`", "gaussian", {}, GMLMRegressor(2)),
        *(
            (f"`fit_totr`, {f}", "gaussian", {"format": f}, None)
            for f in ("tucker", "train", "ring", "outer")
        ),
        ("`fit_totr`, AR(1) errors", "gaussian", {"covariance": "ar1"}, None),
        ("`fit_gmlm`, Poisson", "poisson", {}, GMLMRegressor(2, family="poisson")),
        ("`fit_gmlm`, logit", "binomial", {}, GMLMClassifier(2)),
        ("the same, by `Gradient()`", "binomial", {"solver": mtjax.Gradient()}, None),
        ("`fit_ptotr`", "ptotr", {}, None),
    ):
        data = _planted.planted(family, samples, left, right, 2, seed=5)
        peer, tolerance = _gtotr.model(*data, family), 1e-8 if family == "gaussian" else 1e-6
        yield Call(
            name,
            data,
            lambda x, y, f=family, o=options: _planted.fit(f, x, y, 2, **o).deviance,
            "gtotr",
            lambda peer=peer, tolerance=tolerance: peer.fit(rank=2, tolerance=tolerance),
            not options,
            estimator,
        )
    data = _planted.planted("gaussian", samples, left, right, 2, seed=5)
    peer = _gtotr.model(*data, "gaussian")
    yield Call(
        "`rank='auto'`",
        data,
        lambda x, y: mtjax.fit_totr(x, y).deviance,
        "gtotr at four ranks",
        lambda: [peer.fit(rank=rank, tolerance=1e-6) for rank in range(1, 5)],
    )


def models(samples, left, right):
    x, y = _planted.planted("poisson", samples, left, right, 2, seed=5)
    model, key = mtjax.fit_gmlm(x, y, 2, family="poisson").model, jax.random.key(0)
    tensor, level = model.coefficients, np.asarray(model.intercept)
    scores, loadings = (np.asarray(tensor.joined(tensor.side(s), tensor.cut)) for s in (0, 1))

    def predictor():
        return (x.reshape(samples, -1) @ scores @ loadings.T).reshape(y.shape)

    def likelihood():
        eta = predictor() + level
        return (y * eta - np.exp(eta) - special.gammaln(y + 1)).sum()

    for name, data, ours, peer in (
        ("`GMLM.predict`", (x,), model.predict, lambda: np.exp(predictor() + level)),
        ("`GMLM.log_likelihood`", (x, y), model.log_likelihood, likelihood),
        (
            "`GMLM.sample`",
            (x,),
            lambda x: model.sample(key, x),
            lambda: np.random.default_rng(0).poisson(np.exp(predictor() + level)),
        ),
        (
            "`kernels.contract`",
            (x,),
            lambda x: mtjax.kernels.contract(x, tensor.factors),
            predictor,
        ),
    ):
        yield Call(name, data, ours, "NumPy", peer, name != "`GMLM.sample`")


def inference(samples, inputs):
    x, y = data = _planted.planted("binomial", samples, (inputs,), (), 1)

    def ours(x, y, **options):
        return mtjax.fit_gmlm(x, y, 1, family="binomial", **options)

    def theirs(x):
        return sm.GLM(y, sm.add_constant(x), sm.families.Binomial()).fit()

    def tested(x, y):
        fits = (lambda y, x=one: ours(x, y) for one in (x[:, 1:], x))
        return mtjax.nested_test(*fits, x[:, 1:], y, resamples=0).p_value

    fit, result, design = ours(x, y, inference=True), theirs(x), sm.add_constant(x)
    for name, arrays, call, peer in (
        (
            "logit with `standard_errors`",
            data,
            lambda x, y: ours(x, y, inference=True).standard_errors(),
            lambda: theirs(x).bse,
        ),
        (
            "`predict_interval`",
            (x,),
            lambda x: fit.predict_interval(x, noise=False)[0],
            lambda: result.get_prediction(design).conf_int(),
        ),
        ("`nested_test`", data, tested, lambda: theirs(x).llf - theirs(x[:, 1:]).llf),
        (
            "`fit_gmlm_batches`",
            data,
            lambda x, y: mtjax.fit_gmlm_batches((x, y), 1, family="binomial").deviance,
            lambda: theirs(x).params,
        ),
    ):
        yield Call(name, arrays, call, "statsmodels", peer)


def scans(size, slices):
    image, angles = imaging.phantom(size, 1, 1)[..., 0, 0], np.arange(0, 180, 1.5)
    projector, sinogram = imaging.Projector(size, angles), radon(image, angles, circle=False)
    peer = "scikit-image"
    yield Call(
        "`Projector`", (image,), projector.__call__, peer, lambda: radon(image, angles, False), True
    )
    yield Call(
        "its `adjoint`",
        (sinogram,),
        projector.adjoint,
        peer,
        lambda: iradon(sinogram, angles, size, None, circle=False),
        True,
    )
    some, key = projector.subset(0.3), jax.random.key(0)
    volume, matrix = imaging.phantom(size, slices, 2), system_matrix(some, float)
    counts, transpose = np.asarray(imaging.simulate_scan(key, some, volume)), matrix.T.tocsr()
    flat = counts.reshape(len(counts), -1)

    def by_csr():
        estimate, sensitivity = (
            np.ones((size**2, 2 * slices)),
            transpose.sum(axis=1)[:, None] + 1e-9,
        )
        for _ in range(20):
            estimate *= transpose @ (flat / (matrix @ estimate + 1e-9)) / sensitivity
        return estimate

    peer = "SciPy's CSR"
    yield Call(
        "`simulate_scan`",
        (volume,),
        lambda volume: imaging.simulate_scan(key, some, volume),
        peer,
        lambda: np.random.default_rng(0).poisson(matrix @ volume.reshape(size**2, -1)),
    )
    yield Call("`mlem`, 20 iterations", (counts,), lambda c: imaging.mlem(some, c), peer, by_csr)
    yield Call(
        "`reconstruct`, rank 8, as many",
        (counts,),
        lambda counts: imaging.reconstruct(some, counts, 8, iterations=20).deviance,
        peer,
        by_csr,
    )
