"""Files written by released commits, all from synthetic spectra, with the values that those commits gave.

Format 1 is from commit cb904f0, and format 2 from commit f435237.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grsir
from grsir.io.maps.files import open_map
from grsir.simulation import spectra_at

ROOT = Path(__file__).parent
FORMAT_2_MODELS = ["one_index", "several_indices", "terrains", "angles", "calibration"]
MODEL_NAMES = ["format_1/one_index", "format_1/several_indices", *(f"format_2/{name}" for name in FORMAT_2_MODELS)]
ARCHIVE_MTIME_NS = 17 * 10**17  # of the cubes when they were mapped; git does not store it

parametrize_models = pytest.mark.parametrize("path", [ROOT / f"{name}.npz" for name in MODEL_NAMES], ids=MODEL_NAMES)
parametrize_formats = pytest.mark.parametrize("directory", [ROOT / "format_1", ROOT / "format_2"], ids=["1", "2"])


def assert_stored_predictions(model, path):
    expected = pd.read_csv(path.with_suffix(".csv"))
    actual = grsir.predict(model, path.parent / "spectra.nc")
    assert {0, 1, 2, 8} <= set(expected.quality)
    assert list(actual.columns.drop("flags")) == list(expected.columns.drop("flags", errors="ignore"))
    numeric_columns = expected.columns[1:].drop(["terrain", "flags"], errors="ignore")
    np.testing.assert_allclose(actual[numeric_columns].astype(float), expected[numeric_columns], rtol=2e-4)
    if "terrain" in expected:
        assert actual.terrain.fillna("").tolist() == expected.terrain.fillna("").tolist()


@parametrize_models
def test_model_gives_stored_predictions(path):
    assert_stored_predictions(path, path)


@parametrize_models
def test_model_gives_stored_predictions_after_saving_again(path, tmp_path):
    grsir.load_model(path).save(tmp_path / "copy.npz")
    assert_stored_predictions(tmp_path / "copy.npz", path)


@parametrize_models
def test_model_keeps_fingerprint(path):
    fingerprints = json.loads((ROOT / "format_2" / "fingerprints.json").read_text())
    key = f"format_1/{path.stem}" if path.parent.name == "format_1" else path.stem
    assert grsir.load_model(path).fingerprint == fingerprints[key]


@parametrize_models
def test_commands_accept_model(path, cli, tmp_path):
    assert "co2_grain_um" in cli("inspect", path).stdout
    assert "co2_grain_um" in cli("evaluate", path, path.parent / "database.nc").stdout
    assert "co2_ice" in cli("recipe", path).stdout
    cli("plot", path, "-o", tmp_path / "model.png")
    assert "rms" in cli("compare", path, path.parent / "spectra.nc", "--column", "3", "-o", tmp_path / "one.png").stdout


@parametrize_formats
def test_database_recipe_reproduces_spectra(directory):
    database = grsir.read_database(directory / "database.nc")
    names = ["co2_grain_um", "h2o_fraction", "h2o_grain_um", "dust_fraction"]
    assert {*names, "fwhm", "noise", "background", "atmosphere"} <= set(database)
    simulated = spectra_at(database, {name: database[name].values[:20] for name in [*names, "incidence"]})
    np.testing.assert_allclose(simulated, database.spectra[:20], atol=1e-4)


@parametrize_formats
def test_database_trains(directory):
    assert grsir.train(directory / "database.nc", "co2_grain_um").scores[0]["error"] < 0.6


@parametrize_formats
@pytest.mark.parametrize("suffix", [".tif", ".nc"])
@pytest.mark.parametrize("name", ["projected", "swath", "mosaic"])
def test_map_gives_stored_layers_and_statistics(directory, name, suffix, cli, tmp_path):
    path = directory / (name + suffix)
    with np.load(directory / "map_values.npz") as stored:
        expected = {key.partition("/")[2]: stored[key] for key in stored if key.startswith(name)}
    with open_map(path) as reader:
        # netCDF holds a swath's positions as coordinates, which follow its angles.
        order = sorted if (name, suffix) == ("swath", ".nc") else list
        assert order(reader.layout.names) == order(expected)
        assert reader.layout.parameters == [layer for layer in expected if f"{layer}_low" in expected]
        for layer, values in expected.items():
            np.testing.assert_array_equal(reader.read(layer, reader.layout.full_window), values)
    statistics = pd.read_csv(directory / "stats.csv")
    columns = ["area_km2", "median"]
    expected_statistics = statistics.loc[statistics["map"].str.startswith(name), columns]
    np.testing.assert_allclose(grsir.region_stats([path])[columns], expected_statistics, rtol=0.01)
    cli("plot", path, "-o", tmp_path / "map.png")


def test_released_archive_is_skipped_as_finished(tmp_path):
    archive = shutil.copytree(ROOT / "format_2" / "archive", tmp_path / "archive")
    cubes = sorted((archive / "cubes").iterdir())
    for cube in cubes:
        os.utime(cube, ns=(ARCHIVE_MTIME_NS, ARCHIVE_MTIME_NS))
    records = grsir.map_archive(ROOT / "format_2" / "terrains.npz", cubes, archive / "maps")
    assert [record["status"] for record in records] == ["skipped", "skipped"]
