import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grsir
from grsir.model.serialization import FORMAT_VERSION


@pytest.fixture(scope="module")
def model_path(polar_model, tmp_path_factory):
    polar_model.save(path := tmp_path_factory.mktemp("model") / "model.npz")
    return path


def write_modified(path, **changes):
    with np.load(path) as arrays:
        np.savez(path.with_name("modified.npz"), **dict(arrays) | changes)
    return path.with_name("modified.npz")


@pytest.mark.parametrize("name", ["polar_model", "polar_network"])
def test_saved_model_round_trips(name, request, unseen, tmp_path):
    model = request.getfixturevalue(name)
    model.save(tmp_path / "model.npz")
    loaded = grsir.load_model(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(grsir.predict(loaded, unseen), grsir.predict(model, unseen))
    assert (loaded.fingerprint, loaded.scores, loaded.recipe) == (model.fingerprint, model.scores, model.recipe)
    assert loaded.provenance["version"] == grsir.__version__


def test_save_refuses_to_overwrite(polar_model, model_path):
    with pytest.raises(grsir.InputError, match="already exists"):
        polar_model.save(model_path)


def test_load_refuses_truncated_or_corrupt_file(model_path, tmp_path):
    data = model_path.read_bytes()
    for damaged in (b"", b"text", data[: len(data) // 2], data[:90_000] + b"x" * 50 + data[90_050:]):
        (tmp_path / "damaged.npz").write_bytes(damaged)
        with pytest.raises(grsir.InputError, match="damaged"):
            grsir.load_model(tmp_path / "damaged.npz")


def test_random_damage_is_refused_or_harmless(polar_model, model_path, tmp_path):
    data, rng = model_path.read_bytes(), np.random.default_rng(0)
    with zipfile.ZipFile(model_path) as archive:
        header_offsets = [member.header_offset for member in archive.infolist()] + [archive.start_dir]
    refusal_count = 0
    for offset in [*rng.integers(len(data), size=20), *(rng.choice(header_offsets, 80) + rng.integers(200, size=80))]:
        block = rng.bytes(int(rng.integers(1, 40)))
        (tmp_path / "damaged.npz").write_bytes(data[:offset] + block + data[offset + len(block) :])
        try:
            assert grsir.load_model(tmp_path / "damaged.npz").fingerprint == polar_model.fingerprint
        except grsir.InputError:
            refusal_count += 1
    assert refusal_count > 50


def test_load_refuses_arrays_of_wrong_shape(model_path):
    with np.load(model_path) as arrays:
        members = list(arrays)[:6]
    for member in members:
        with pytest.raises(grsir.InputError, match="damaged"):
            grsir.load_model(write_modified(model_path, **{member: np.zeros((2, 2))}))


def test_load_refuses_newer_format(model_path):
    with pytest.raises(grsir.InputError, match=rf"format {FORMAT_VERSION + 1}.*Upgrade"):
        grsir.load_model(write_modified(model_path, format_version=FORMAT_VERSION + 1))


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_load_never_unpickles(model_path, tmp_path):
    with pytest.raises(grsir.InputError, match="damaged"):
        grsir.load_model(write_modified(model_path, model=np.array([TouchOnUnpickle(tmp_path / "marker")])))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("name", ["polar_model", "polar_network"])
def test_fingerprint_depends_on_every_array_but_held_out_sample(name, request, tmp_path):
    model = request.getfixturevalue(name)
    model.save(path := tmp_path / "model.npz")
    with np.load(path) as stored:
        arrays = {key: stored[key] for key in stored if key.startswith("array_") and stored[key].dtype.kind == "f"}
    ignored_shapes = []
    for key, array in arrays.items():
        perturbed = array * array.dtype.type(1.001) + array.dtype.type(1e-6)
        if grsir.load_model(write_modified(path, **{key: perturbed})).fingerprint == model.fingerprint:
            ignored_shapes.append(array.shape)
    assert ignored_shapes == [array.shape for array in model.held_out.values()]
