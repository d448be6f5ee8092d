import jax
import numpy as np
import pytest
from reference import assert_close, slope
from skimage.transform import radon

from mtjax.imaging import Projector, mlem, phantom, reconstruct, simulate_scan

RNG = np.random.default_rng(0)
SMALL = Projector((9, 6), 12).subset(0.7)


def error(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("shape", [(40, 40), (33, 33), (31, 44)])
def test_projection_agrees_with_scikit_image(shape):
    rows, columns = np.indices(shape)
    image = np.exp(-((rows - 12) ** 2 / 20 + (columns - 20) ** 2 / 30))
    angles = np.arange(0, 360, 7.5)
    expected, projector = radon(image, angles, circle=False), Projector(shape, angles)
    assert error(projector(image).reshape(expected.shape), expected) < 0.005
    mask = RNG.random(expected.shape) < 0.3
    assert_close(projector.subset(mask)(image), projector(image)[mask.ravel()], 1e-12)


def test_the_adjoint_is_exact(tol):
    volume, values = RNG.normal(size=(9, 6, 2, 3)), RNG.normal(size=(SMALL.samples, 2, 3))
    assert_close(np.vdot(SMALL(volume), values), np.vdot(volume, SMALL.adjoint(values)), tol)
    gradient = jax.grad(lambda volume: (SMALL(volume) * values).sum())(volume)
    assert_close(gradient, SMALL.adjoint(values), tol)


def test_the_geometry_is_differentiable():
    image = RNG.random((9, 6))
    both = jax.jit(jax.value_and_grad(lambda angles: (Projector((9, 6), angles)(image) ** 2).sum()))
    angles = np.array([10.3, 70.9])
    assert_close(both(angles)[1].sum(), slope(lambda a: both(a)[0], angles, np.ones(2)), 1e-5)


def test_mlem_is_the_textbook_iteration():
    matrix = np.asarray(SMALL(np.eye(54).reshape(9, 6, 54)))
    survival, counts = RNG.uniform(0.5, 1, SMALL.samples), RNG.poisson(9, (SMALL.samples, 2))
    matrix, volume = survival[:, None] * matrix, np.ones((54, 2))
    for _ in range(5):
        volume *= matrix.T @ (counts / (matrix @ volume + 0.5)) / matrix.sum(axis=0)[:, None]
    ours = mlem(SMALL, counts, 5, attenuation=survival, background=0.5, init=np.ones((9, 6, 2)))
    assert_close(ours.reshape(54, 2), volume, 1e-10)


def test_ordered_subsets_are_quicker_and_unseen_pixels_are_zero():
    projector, image = Projector(16, 24), phantom(16, 1, 1)[..., 0, 0]
    plain, ordered = (mlem(projector, projector(image), 4, subsets=k) for k in (1, 5))
    assert error(ordered, image) < 0.6 * error(plain, image)
    narrow = Projector(16, [0], detectors=4)
    assert not mlem(narrow, narrow(image))[:, :6].any()


def test_a_low_rank_volume_beats_mlem(tol):
    projector, volume = Projector(32, 64).subset(0.3), phantom(32, 6, 3)
    corrections = {
        "attenuation": projector.attenuation(0.02 * (volume[..., 0] > 0)),
        "background": 0.5,
    }
    counts = simulate_scan(jax.random.key(0), projector, volume, **corrections)
    fit = reconstruct(projector, counts, 20, **corrections)
    best = min(error(mlem(projector, counts, k, **corrections), volume) for k in (5, 10, 20))
    assert error(fit.model.coefficients.full(), volume) < best
    assert (np.diff(fit.history) <= 0).all()


def test_bad_scans():
    with pytest.raises(ValueError, match="detectors, angles"):
        reconstruct(SMALL, np.ones((5, 3)), 2)
    with pytest.raises(ValueError, match=r"counts\[0\]"):
        mlem(SMALL, -np.ones(SMALL.samples))
    with pytest.raises(ValueError, match="must begin with"):
        SMALL(np.ones((6, 9)))


@pytest.mark.parametrize("activity", [0.01, 0.1])
def test_ordered_subsets_keep_a_faint_volume(activity):
    projector, volume = Projector(32, 48), activity * phantom(32, 4, 2)
    counts = np.random.default_rng(0).poisson(projector(volume))
    ordered = mlem(projector, counts, 2, subsets=16)
    assert_close(projector(ordered).sum(axis=0), counts.sum(axis=0), 0.15)
    assert error(ordered, volume) < 1.1 * error(mlem(projector, counts, 32), volume)
