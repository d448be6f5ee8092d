import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from saved_models import FITS, FOLDER, X, Y, outputs, predict

import mtjax

FILES = sorted(FOLDER.glob("*.mtjax"))


def test_each_kind_has_a_file_of_this_version():
    assert {f"v{mtjax._saving.VERSION}_{name}" for name in FITS} <= {file.stem for file in FILES}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_kept_files_open_and_survive_another_round(file, tmp_path):
    kept = mtjax.load(file)
    fit = kept["fit"]
    assert_close(outputs(fit), kept["outputs"], 1e-7)
    mtjax.save(tmp_path / "again", fit)
    again = mtjax.load(tmp_path / "again")
    assert jax.tree.structure(again) == jax.tree.structure(fit)
    assert (outputs(again) == outputs(fit)).all()
    assert repr(again) == repr(fit)
    assert len(repr(fit)) < 400
    assert not hasattr(fit, "summary") or again.summary() == fit.summary()


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_export_with_a_symbolic_batch_size(file):
    fit = mtjax.load(file)["fit"]
    model = getattr(fit, "model", fit)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), float)
    exported = jax.export.export(jax.jit(lambda x: predict(model, x)))(shape)
    x = np.random.default_rng(0).random((131, 3))
    assert_close(exported.call(x), predict(model, x), 1e-9)


@pytest.mark.parametrize("name", ["kernel", "ptotr"])
def test_a_fresh_fit_comes_back_bit_for_bit(name, tol, tmp_path):
    fit = FITS[name]()
    mtjax.save(tmp_path / "fit", fit)
    assert (outputs(mtjax.load(tmp_path / "fit")) == outputs(fit)).all()
    assert [file.name for file in tmp_path.iterdir()] == ["fit"]


class Softplus(mtjax.AbstractLink):
    def mean(self, eta):
        return jax.nn.softplus(eta)

    def predictor(self, mean):
        return jnp.log(jnp.expm1(mean))


def test_the_caller_supplies_their_own_code(tmp_path):
    functions = [lambda x: jnp.array([1, jnp.exp(x)]), lambda x: jnp.array([1, jnp.tanh(x)])]
    basis = [mtjax.CustomBasis(functions[k]) for k in (0, 1, 0)]
    models = (
        mtjax.fit_mtensor(X, Y, basis),
        mtjax.GMLM(3, 2, 1, link=Softplus(), key=jax.random.key(0)),
    )
    mtjax.save(tmp_path / "own", models)
    loaded = mtjax.load(tmp_path / "own", custom=[Softplus, *functions[::-1]])
    assert all((outputs(a) == outputs(b)).all() for a, b in zip(loaded, models, strict=True))
    with pytest.raises(ValueError, match="Softplus"):
        mtjax.load(tmp_path / "own", custom=functions)
    with pytest.raises(ValueError, match="same function"):
        mtjax.load(tmp_path / "own", custom=[Softplus, functions[0]])


def test_bad_files(tmp_path):
    whole, path = FILES[0].read_bytes(), tmp_path / "bad.npz"
    flipped = whole[:-3000] + bytes(byte ^ 1 for byte in whole[-3000:-2000]) + whole[-2000:]
    for content in (b"", whole[: len(whole) // 2], whole[:-5], flipped, pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an mtjax file"):
            mtjax.load(path)
    np.savez(path, other=np.ones(3))
    with pytest.raises(ValueError, match="not an mtjax file"):
        mtjax.load(path)
    np.savez(path, mtjax=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match="newer"):
        mtjax.load(path)
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        mtjax.load(FILES[0])


def test_a_failed_save_leaves_the_old_file(tmp_path):
    mtjax.save(tmp_path / "model", [1])
    for unsaveable in (object(), np.array([object()])):
        with pytest.raises((TypeError, ValueError)):
            mtjax.save(tmp_path / "model", unsaveable)
    assert mtjax.load(tmp_path / "model") == [1]
    assert len(list(tmp_path.iterdir())) == 1


def test_every_flipped_bit_in_a_large_arrays_header_is_caught(tmp_path):
    path = tmp_path / "large"
    mtjax.save(path, np.arange(30_000.0).reshape(-1, 3))
    whole = path.read_bytes()
    start = whole.rindex(b"\x93NUMPY")
    for bit in range(8 * start, 8 * (start + 80)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            mtjax.load(path)


def test_settings_and_narrow_floats_come_back(tmp_path):
    with jax.enable_x64(False):
        model = mtjax.GMLM(3, 2, 1, key=jax.random.key(0), dtype=jnp.bfloat16)
        mtjax.save(tmp_path / "all", (mtjax.Legendre(2, scale=0.3), mtjax.Binomial(7), model))
        basis, family, again = mtjax.load(tmp_path / "all")
        assert (basis.scale, family.trials) == (0.3, 7)
        assert again.dtype == jnp.bfloat16
        assert (again.predict(X) == model.predict(X)).all()


def test_responses_labelled_by_dates_can_be_saved(tmp_path):
    y = pd.DataFrame(Y, columns=pd.date_range("2020-01-01", periods=2))
    model = mtjax.fit_totr(X, y, 1).model
    mtjax.save(tmp_path / "model", model)
    assert (outputs(mtjax.load(tmp_path / "model")) == outputs(model)).all()
