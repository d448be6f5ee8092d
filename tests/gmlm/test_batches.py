import numpy as np
import pytest
from planted import planted
from reference import assert_close

import mtjax
from mtjax import fit_gmlm, fit_gmlm_batches
from mtjax.gmlm import _batch_source


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    monkeypatch.setattr(_batch_source, "_SAMPLE_ENTRIES", 0)
    monkeypatch.setattr(_batch_source, "_BATCH_ENTRIES", 9000)


def test_memory_mapped_arrays(tmp_path, tol):
    x, y, _ = planted("gamma", 1500)
    for name, array in (("x", x + 3), ("y", y)):
        np.save(tmp_path / name, array)
    mapped = tuple(np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "xy")
    ours, whole = (
        fit_gmlm_batches(mapped, 2, family="gamma", ridge=5),
        fit_gmlm(x + 3, y, 2, family="gamma", ridge=5),
    )
    for name in ("objective", "log_likelihood", "bic"):
        assert_close(getattr(ours, name), getattr(whole, name), max(tol, 1e-4))
    assert_close(ours.model.predict(x + 3), whole.model.predict(x + 3), 0.02)


def test_an_iterator_sorted_by_class():
    x, y, _ = planted("multinomial", 1200, right=(3,))
    order, weights = np.argsort(y), 1 + np.arange(1200) % 2
    labels = np.array(list("abc"))[y.astype(int)]
    batches = ({"x": x[k], "y": labels[k], "weights": weights[k]} for k in np.array_split(order, 7))
    ours = fit_gmlm_batches(batches, 2, family="multinomial")
    assert_close(
        ours.deviance, fit_gmlm(x, labels, 2, family="multinomial", weights=weights).deviance, 1e-5
    )


def test_bad_batches():
    for data, message in (
        ([], "no batches"),
        ([{"x": np.ones(3)}], "A batch is"),
        ((np.ones(3), np.ones(4)), "first axis"),
    ):
        with pytest.raises(ValueError, match=message):
            mtjax.fit_gmlm_batches(data, 1)
    spent = iter([planted(samples=300)[:2]])
    with pytest.raises(ValueError, match="a later one 0"):
        fit_gmlm_batches(lambda: spent, 1)
