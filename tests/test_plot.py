import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from saved_models import FOLDER, X, Y

import mtjax
from mtjax import plot


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.savefig(io.BytesIO())
    plt.close(figure)


def kept(name):
    return mtjax.load(FOLDER / f"v1_{name}.mtjax")["fit"]


def test_predictions(ax):
    fit = kept("kernel")
    assert plot.predictions(fit, X, Y, ax) is ax
    drawn = np.sort(ax.collections[0].get_offsets(), axis=0)
    np.testing.assert_allclose(drawn.T, np.sort([Y.ravel(), fit.model.predict(X).ravel()]))


def test_convergence(ax):
    fit = kept("ring")
    assert plot.convergence(fit, ax).lines[0].get_ydata()[0] == fit.history[0] - fit.history[-1]


def test_sobol_keeps_names_as_text(ax):
    names = ["$\\oops{$", "_b", "c"]
    plot.sobol(kept("terms"), ax, names=names, output=1)
    assert {label.get_text() for label in ax.get_yticklabels()} == set(names)
    assert ax.patches[2].get_width() == mtjax.sobol_indices(kept("terms")).total[:, 1].max()


def test_factors(ax):
    fit = kept("tucker")
    lines = plot.factors(fit, -2, ax).lines
    np.testing.assert_array_equal(
        [line.get_ydata() for line in lines], fit.model.coefficients.factors[1].T
    )


def test_trajectories(ax):
    plot.trajectories(np.arange(40), [Y, 2 * Y], ax, reference=Y, names=["_a", "$\\b$"])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", "$\\b$", "reference"]
    assert len(ax.lines) == 6


def test_slices(ax):
    volume = mtjax.imaging.phantom(8, 4, 2)
    image = plot.slices(volume, ax, count=2, frame=1).images[0].get_array()
    np.testing.assert_array_equal(image, np.hstack([volume[..., 1, 1], volume[..., 3, 1]]))
