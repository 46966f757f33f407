"""Databases: their spectra against independent ones, their channels, and their files."""

import json
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import grsir
from forward_models import Channels, Hapke, compute_spectra, draw_parameters, recipe_channels, shipped_recipe
from forward_models.recipe.text import build_recipe, revise
from grsir.core.cube import Bands
from grsir.simulation import load_recorded_recipe, spectra_at

POLAR = ["co2_grain_um", "h2o_fraction", "h2o_grain_um", "dust_fraction"]
TYPICAL = dict(zip(POLAR, [2e4, 1e-3, 200, 1e-4], strict=True))


def make_bands(centres, fwhm=None):
    return Bands(np.asarray(centres), fwhm, np.ones(len(centres), bool))


def make_table(wavelength, k, n=1.5):
    return {"wavelength_um": list(map(float, wavelength)), "n": n, "k": list(map(float, k))}


@pytest.fixture(scope="module")
def database():
    return grsir.simulate(incidence=(50, 80), samples=1500)


def test_default_database_has_omega_channels_and_scene(database):
    assert database.spectra.shape == (1500, 184)
    assert [name for name in database.data_vars if database[name].dims == ("sample",)] == POLAR
    assert database.co2_grain_um.attrs == {"units": "um", "scale": "log", "terrain": "co2_granular"}
    assert database.h2o_fraction.fraction_of == database.dust_fraction.fraction_of
    assert database.coords["incidence"].dims == ("sample",)
    assert database.coords["emergence"] == 0
    assert database.noise.sel(wavelength=[1, 3], method="nearest").values.tolist() == [0.003, 0.006]
    assert (database.background.sel(kind="bright") > database.background.sel(kind="dark")).all()
    assert float(database.atmosphere.sel(wavelength=slice(1, 2.6)).idxmin()) == pytest.approx(2.01, abs=0.01)


def test_spectra_match_plain_equations(database):
    plain = runpy.run_path(str(Path(__file__).parents[2] / "scripts/benchmarks/plain_hapke.py"))[
        "compute_plain_spectra"
    ]
    last = database.isel(sample=slice(-300, None))
    expected = plain({name: last[name] for name in [*POLAR, "incidence"]}, last.wavelength.values, last.fwhm.values)
    assert np.abs(last.spectra.values - expected).max() < 1e-4


def test_built_in_materials_reproduce_independent_database(shared):
    other = xr.load_dataset(shared / "bench" / "polar_train.nc")
    built_in = grsir.simulate(samples=1)
    assert built_in.wavelength.values == pytest.approx(other.wavelength.values)
    spectra = spectra_at(built_in, {name: other[name].values for name in POLAR})
    assert np.sqrt(np.mean((spectra - other.spectra.values) ** 2)) < 0.003


def test_interpolation_is_accurate_for_outlying_samples():
    recipe = shipped_recipe()
    channels, values = recipe_channels(recipe, (1.3, 1.7)), draw_parameters(recipe)
    values["co2_grain_um"][:20] = np.geomspace(5, 5e6, 20)
    values["h2o_fraction"][10:30] = np.geomspace(1e-7, 0.9, 20)
    exact = compute_spectra(recipe, {name: column[:30] for name, column in values.items()}, channels, exact=True)
    assert np.abs(compute_spectra(recipe, values, channels)[:30] - exact).max() < 5e-4


def test_interpolation_is_accurate_for_wide_recipe():
    names = ("co2_ice", "h2o_ice", "mars_dust")
    materials = {name: {"constants": name, "fraction": [0, 1], "grain_um": [5, 5000]} for name in names}
    keys = {"materials": materials, "model": {"name": "shkuratov"}, "sampling": {"samples": 3000}}
    recipe = build_recipe(keys | {"instrument": {"name": "omega", "step_per_cm": 4.0}})
    values, channels = draw_parameters(recipe), recipe_channels(recipe, (1, 4.9))
    difference = compute_spectra(recipe, values, channels) - compute_spectra(recipe, values, channels, exact=True)
    assert 0 < np.abs(difference).max() < 1e-4


def test_channels_average_reflectance_and_not_absorption():
    # Opaque over a tenth of the channel and clear elsewhere. The mean k would be opaque throughout.
    wavelength = np.linspace(1.8, 2.2, 8001)
    material = {"constants": make_table(wavelength, 0.01 * (np.abs(wavelength - 2) < 0.0025)), "grain_um": 1e4}
    recipe = build_recipe({"materials": {"a": material}, "instrument": {"step_per_cm": 0.1}})
    opaque, mixed, clear = compute_spectra(recipe, {}, Channels(np.array([2, 2, 2.1]), np.array([1e-3, 0.047, 0.01])))[
        0
    ]
    assert mixed == pytest.approx(0.9 * clear + 0.1 * opaque, abs=0.003)


def test_areal_mixture_is_linear_and_brighter_than_intimate():
    materials = {
        "ice": {"constants": "h2o_ice", "grain_um": 200},
        "dust": {"constants": "mars_dust", "grain_um": 100, "fraction": [0, 1]},
    }
    channels = Channels(np.array([1.0, 1.3]), np.full(2, 0.02))
    areal, intimate = (
        compute_spectra(
            build_recipe({"materials": materials, "mixing": mixing}), {"dust_fraction": [0, 0.3, 1]}, channels
        )
        for mixing in ("areal", "intimate")
    )
    assert areal[[0, 2]] == pytest.approx(intimate[[0, 2]])
    assert areal[1] == pytest.approx(0.7 * areal[0] + 0.3 * areal[2])
    assert (intimate[1] < areal[1] - 0.1).all()


def test_memory_grows_only_with_result():
    def measure_memory(samples):
        tracemalloc.start()
        size = grsir.simulate("water_ice", samples=samples, wavelengths=(1.1, 1.55)).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([size, peak])

    more_result, more_peak = measure_memory(260_000) - measure_memory(130_000)
    assert more_peak < 1.15 * more_result


def test_omega_channels_depend_on_orbit():
    def get_centres(orbit):
        return recipe_channels(revise(shipped_recipe(), instrument={"orbit": orbit})).centre

    assert np.setdiff1d(get_centres(166), get_centres(167)) == pytest.approx([1.414], abs=1e-3)  # channel 34
    assert get_centres(9000).min() > 2.7  # the short-wave detector was off


def test_like_uses_whole_range_on_omega(database):
    omega = grsir.simulate(like=make_bands(database.wavelength.values + 0.001), wavelengths=None, samples=2)
    assert omega.wavelength.max() > 4.1
    assert omega.fwhm.values == pytest.approx(database.fwhm.values[: omega.fwhm.size])


def test_like_uses_narrower_range_on_other_instrument():
    centres = np.delete(np.arange(0.5, 3.9, 0.00655), np.s_[150:160])
    other = grsir.simulate(like=make_bands(centres[::-1]), samples=2)
    assert other.wavelength.values == pytest.approx(centres[(centres > 1.05) & (centres < 2.6)])
    assert other.fwhm.values == pytest.approx(0.00655)
    assert grsir.simulate(like=make_bands(centres), wavelengths=(3, 3.5), samples=2).noise.values == pytest.approx(
        0.006
    )


def test_stated_widths_override_assumed_ones():
    recipe, centres = revise(shipped_recipe(), instrument={"other_fwhm_um": 0.011}), np.linspace(1.2, 1.5, 40)
    assert grsir.simulate(recipe, like=make_bands(centres), samples=1).fwhm.values == pytest.approx(0.011)
    assert grsir.simulate(recipe, like=make_bands(centres, np.full(40, 0.02)), samples=1).fwhm.values == pytest.approx(
        0.02
    )


def test_recorded_recipe_includes_overrides():
    database = grsir.simulate(like=make_bands(np.linspace(1.2, 3.1, 30)), wavelengths=(1.3, 3), incidence=20, samples=4)
    again = spectra_at(database.recipe, {name: database[name].values for name in POLAR})
    assert again == pytest.approx(database.spectra.values)


def test_spectra_at_gives_nan_for_invalid_samples(database):
    spectra = spectra_at(database, TYPICAL | {"incidence": [60, np.nan, 95, 60], "co2_grain_um": [1e6, 1, 1, -1]})
    assert np.isnan(spectra).all(axis=1).tolist() == [False, True, True, True]


def test_spectra_at_names_missing_target(database):
    with pytest.raises(grsir.InputError, match="needs values of co2_grain_um"):
        spectra_at(database, {name: TYPICAL[name] for name in POLAR[1:]})


def test_spectra_at_defaults_angle_to_middle_of_range(database):
    assert spectra_at(database, TYPICAL) == pytest.approx(spectra_at(database, TYPICAL | {"incidence": 65}))


def test_spectra_at_names_unknown_parameter(database):
    with pytest.raises(grsir.InputError, match="co2_size is not in this recipe"):
        spectra_at(database, TYPICAL | {"incidence": 60, "co2_size": 1})


@pytest.mark.parametrize("name", ["db.nc", "db.csv"])
def test_command_writes_same_database_as_function(cli, tmp_path, name):
    cli("simulate", "-o", tmp_path / name, "--samples", 60, "--incidence", "40:60", "--seed", 3)
    written, expected = grsir.read_database(tmp_path / name), grsir.simulate(samples=60, incidence=(40, 60), seed=3)
    for variable in ["spectra", "incidence", *POLAR]:
        assert written[variable].values == pytest.approx(expected[variable].values)
    if name.endswith(".nc"):
        xr.testing.assert_identical(xr.load_dataset(tmp_path / name).drop_attrs(), expected.drop_attrs())
        assert json.loads(written.provenance)["seed"] == 3
    assert "--overwrite" in cli("simulate", "-o", tmp_path / name, fails=True).output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--samples", 9_000_000], "Take at most 5,434,782"),
        (["--wavelengths", "950:2600"], "no channel lies within"),
        (["--wavelengths", "1:5.1"], "never extrapolated"),
        (["--incidence", "70:50"], "must be below max"),
        (["--incidence", "95"], "geometry.incidence"),
        (["polar"], "Choose from polar_cap, snow"),
    ],
)
def test_invalid_options_are_rejected_without_output(cli, tmp_path, arguments, message):
    assert message in cli("simulate", "-o", tmp_path / "db.nc", *arguments, fails=True).output
    assert not list(tmp_path.iterdir())


def test_command_avoids_heavy_imports(tmp_path):
    code = (
        "import sys; from grsir.cli import main\n"
        "main(['simulate', '-o', sys.argv[1], '--samples', '5'], standalone_mode=False)\n"
        "print(*{'xarray', 'dask', 'pandas', 'scipy', 'rasterio'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "db.nc"], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == []


def test_ground_share_can_be_parameter():
    recipe = revise(shipped_recipe(), scene={"ground_share": [0, 0.7]})
    database = grsir.simulate(recipe, samples=30)
    fraction = database.ground_share.values[:, None]
    ice = spectra_at(shipped_recipe(), {name: database[name].values for name in POLAR})
    assert 0 <= fraction.min() < 0.1 and 0.6 < fraction.max() <= 0.7
    mixed = (1 - fraction) * ice + fraction * database.background.sel(kind="bright").values
    np.testing.assert_allclose(database.spectra, mixed, atol=1e-6)
    again = spectra_at(database, {name: database[name].values for name in [*POLAR, "ground_share"]})
    np.testing.assert_allclose(again, mixed, atol=1e-6)


def test_ground_share_in_percent_is_rejected():
    with pytest.raises(ValueError, match=r"50 % as 0\.5"):
        revise(shipped_recipe(), scene={"ground_share": [0, 70]})


def test_several_wavelength_ranges_are_recorded(cli, tmp_path):
    cli("simulate", "-o", tmp_path / "db.nc", "--samples", 2, "--wavelengths", "1:1.2", "--wavelengths", "2.2:2.4")
    database, every = xr.load_dataset(tmp_path / "db.nc"), recipe_channels(shipped_recipe()).centre
    expected = every[(abs(every - 1.1) <= 0.1) | (abs(every - 2.3) <= 0.1)]
    assert database.wavelength.values == pytest.approx(expected)
    assert recipe_channels(load_recorded_recipe(database)).centre == pytest.approx(expected)


def test_like_keeps_only_trusted_ranges():
    trusted = grsir.simulate(
        "water_ice", like=make_bands(np.array([1.0, 1.5, 1.65, 2.0, 3.0]), np.full(5, 0.02)), samples=1
    )
    assert trusted.wavelength.values.tolist() == [1.5, 2.0]


def test_crism_is_recognised_by_name_and_by_bands(shared):
    measured = np.loadtxt(shared / "data/instruments/crism_ir_channels.csv", delimiter=",", skiprows=1)[:, 2] / 1000
    named = recipe_channels(revise(shipped_recipe(), instrument={"name": "crism"}))
    assert named.centre == pytest.approx(measured, abs=0.001)
    for centres in measured, measured[::5] + 0.009:  # the second is a few channels at the edge of the field
        database = grsir.simulate(like=make_bands(centres), wavelengths=(1.05, 3.9), samples=1)
        assert database.fwhm.values[[0, -1]] == pytest.approx([0.00997, 0.01748], abs=1e-4)


def test_crism_widths_match_archived_table(shared):
    table = np.loadtxt(shared / "data/real/crism_archive/frt00005850_07_wv167j_mtr3.tab", delimiter=",")
    centres, expected = table[table[:, 0] == 0, 2:4].T / 1000
    database = grsir.simulate(like=make_bands(centres), wavelengths=(1, 3.9), samples=1)
    assert database.fwhm.values == pytest.approx(expected, abs=1e-5)  # the table has two decimals of a nanometre


def test_shkuratov_rejects_angle():
    recipe = revise(
        shipped_recipe("water_ice"), model={"name": "shkuratov"} | dict.fromkeys(Hapke.model_fields.keys() - {"name"})
    )
    assert not recipe.uses_angles
    with pytest.raises(grsir.InputError, match="the incidence would change nothing"):
        grsir.simulate(recipe, incidence=40)


def test_full_disk_gives_one_message_without_output(tmp_path):
    pytest.importorskip("resource")
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2); from grsir.cli import main; main()"
    )
    command = [sys.executable, "-B", "-c", code, "simulate", "snow", "--samples", "300", "-o", tmp_path / "db.nc"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (
        result.returncode == 1 and "Check that its disk has room" in result.stderr and "Traceback" not in result.stderr
    )
    assert not list(tmp_path.iterdir())
