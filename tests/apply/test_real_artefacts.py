"""Saturation, spectral smile and missing channels, on the reference data."""

import numpy as np
import pytest

import grsir
from grsir.apply.table_input import prepare_spectra
from grsir.io.tables.spectra import read_spectra
from grsir.model.predictor import BlockPredictor


@pytest.fixture(scope="module")
def enceladus(shared):
    """A real VIMS cube's values and wavelengths, and a function from such values to the well-lit pixels' layers."""
    directory = shared / "data/real/icy_moons"
    cube = grsir.open_cube(directory / "C1711573513_1_ir.cub")
    incidence, emergence = np.fromfile(directory / "C1711573513_1_geometry.img", "<f4").reshape(6, 26, 50)[:2]
    database = grsir.simulate("water_ice", like=cube, samples=1500, incidence=(0, 75), emergence=(0, 75))
    model, wavelength = grsir.train(database, like=cube), cube.bands.wavelength

    def map_values(values):
        angles = {"incidence": incidence, "emergence": emergence}
        result = grsir.map_cube(model, values, wavelengths=wavelength, quantity="iof", **angles).compute()
        is_lit = (incidence < 70) & (emergence < 70)
        return [result[f"ice_grain_um{suffix}"].values[is_lit] for suffix in ("", "_low", "_high")]

    return np.array(cube.source.read((slice(0, 26), slice(0, 50)), slice(0, 256))), wavelength, map_values


@pytest.mark.parametrize(("level", "exponent"), [(0.7, 0), (0.55, 0), (0.35, 0), (0.5, 1.5), (0.25, 1.5)])
def test_clipped_enceladus_is_withheld_or_covers_unclipped_size(enceladus, level, exponent):
    values, wavelength, map_values = enceladus
    ceilings = np.float32(level * wavelength**exponent)  # a ceiling in counts rises as the sunlight falls
    expected, (estimate, low, high) = map_values(values)[0], map_values(np.minimum(values, ceilings[:, None, None]))
    assert np.isfinite(expected).mean() > 0.9
    assert np.mean(np.isnan(estimate) | ((low <= expected) & (expected <= high))) > 0.95


def test_lightly_clipped_enceladus_keeps_its_sizes(enceladus):
    values, _, map_values = enceladus
    ratios = map_values(np.minimum(values, np.float32(0.72)))[0] / map_values(values)[0]
    assert np.mean(np.abs(ratios - 1) < 0.2) > 0.9


def test_crism_smile_leaves_under_one_percent_across_track(shared):
    directory = shared / "data/awkward/crism_smile"
    cube = grsir.open_cube(
        directory / "cube.lbl", wavelengths=directory / "wa.npy", incidence=65, quantity="reflectance"
    )
    model = grsir.train(grsir.simulate(like=cube, samples=1500, incidence=65), "co2_grain_um", like=cube)
    sizes = grsir.map_cube(model, cube)["co2_grain_um"].values
    assert np.mean(sizes[:, np.r_[:4, -4:0]]) / np.mean(sizes[:, 28:36]) == pytest.approx(1, abs=0.01)


def test_snow_albedos_keep_a_value_without_their_water_vapour_channels(shared):
    path = shared / "data/real/laboratory/albedo_spectra.csv"
    model = grsir.train(grsir.simulate("snow", like=path, samples=1000, quantity="albedo"), like=path)
    values = prepare_spectra(model, read_spectra(path), quantity="albedo").values
    wavelength, predictor = model.bands.wavelength, BlockPredictor(model, targets="ice_grain_um")
    is_missing = (np.abs(wavelength - 1.165) < 0.046) | (np.abs(wavelength - 1.35) < 0.005)
    expected, (estimate, low, high) = (
        predictor.invert(values, {})[0],
        predictor.invert(values + np.where(is_missing, np.nan, 0), {})[:3],
    )
    assert is_missing.mean() > 0.1
    assert np.isfinite(estimate).mean() >= 0.9
    assert np.mean((low <= expected) & (expected <= high)) >= 0.85
