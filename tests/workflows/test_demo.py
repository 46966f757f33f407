import json
from pathlib import Path

import numpy as np
import pytest
import rasterio

from grsir.scene import GRANULAR, GROUND, SLAB, WATER_ICE, simulate_observation, write_scene
from grsir.simulation import spectra_at


def test_scene_is_a_cap_whose_spectra_follow_its_truth(tmp_path):
    cube_path, truth_path = write_scene(tmp_path, size=60)
    with rasterio.open(cube_path) as cube, rasterio.open(truth_path) as truth:
        assert (cube.crs, cube.transform) == (truth.crs, truth.transform)
        assert "synthetic" in cube.tags(ns="ENVI")["description"].lower()
        wavelength = np.array([float(cube.tags(band)["wavelength"]) for band in cube.indexes])
        spectra, layers = cube.read(), dict(zip(truth.descriptions, truth.read(), strict=True))

    def compute_depth(band_um, shoulder_um):
        band, shoulder = (spectra[np.abs(wavelength - um).argmin()] for um in (band_um, shoulder_um))
        return 1 - band / shoulder

    terrain = layers["terrain"]
    for name, code in {"co2_grain_um": GRANULAR, "co2_slab_um": SLAB, "ice_grain_um": WATER_ICE}.items():
        assert (terrain == code).sum() > 20
        np.testing.assert_array_equal(np.isfinite(layers[name]), terrain == code)
    ice, co2, water = terrain == GRANULAR, compute_depth(1.435, 1.38), compute_depth(1.5, 1.3)
    assert ice[30, 30] and not ice[0, 0] and 0.2 < ice.mean() < 0.6
    assert (~spectra.any(axis=(1, 2))).sum() == 1  # the dead channel
    assert np.corrcoef(co2[ice], np.log(layers["co2_grain_um"][ice]))[0, 1] > 0.9
    assert np.abs(co2[terrain == GROUND]).mean() < 0.05 and co2[terrain == SLAB].mean() > 0.2
    assert water[terrain == WATER_ICE].mean() > 0.3


def test_scene_physics_differs_slightly_from_the_recipe(polar):
    surface = {"co2_grain_um": 20_000, "h2o_fraction": 7e-4, "dust_fraction": 2e-4, "h2o_grain_um": 150}
    values = {name: np.full((20, 20), value) for name, value in (surface | {"haze": 1e-6}).items()}
    spectra, channels = simulate_observation(np.full((20, 20), GRANULAR), values, np.random.default_rng(0))
    np.testing.assert_allclose(spectra.std(axis=(0, 1)), channels.noise, rtol=0.2)  # one physics for every pixel
    assert 0.01 < np.sqrt(np.mean((spectra.mean(axis=(0, 1)) - spectra_at(polar, surface)) ** 2)) < 0.05


def test_demo_keeps_files_that_are_not_a_demos(cli, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "--overwrite" in cli("demo", tmp_path, fails=True).stderr
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.fixture(scope="module")
def demo(cli, tmp_path_factory):
    return json.loads(cli("demo", tmp_path_factory.mktemp("demo"), "--json").stdout)


def test_demo_ranks_the_methods(demo):
    plain, linear, default, several = (scores["error"] for scores in demo["scores"])
    assert plain > 0.8 and linear < 0.5 and several < 0.25
    assert max(several, default) < linear


def test_default_median_error_is_under_ten_percent(demo):
    assert demo["scores"][2]["median_error"] < 0.1


@pytest.mark.parametrize("index", [2, 3], ids=["default", "indices"])
def test_demo_gives_sizes_to_granular_ice_only(demo, index):
    scores = demo["scores"][index]
    assert scores["coverage"] > 0.85 and scores["flagged"] < 0.01 and scores["named_rightly"] > 0.98
    assert max(scores["slab_mapped"], scores["water_ice_mapped"], scores["bare_ground_mapped"]) <= 0.02


def test_report_calls_the_scene_synthetic(demo):
    assert "The scene is synthetic" in Path(demo["report"]).read_text()
