"""Albedos, against numerical integrals of the reflectance factor and against values from another code."""

import numpy as np
import pytest

import grsir
from forward_models import Channels, Grains, Hapke, Surface, compute_spectra, shipped_recipe, varied_spectra
from forward_models.optics.surface import build_gauss_rule
from forward_models.recipe.text import build_recipe
from grsir.io.tables.database import get_database_bands
from grsir.simulation import build_channels, load_recorded_recipe, spectra_at

CHANNELS = Channels(np.array([1.03, 1.3, 1.5]), np.full(3, 0.002))
ICE = {"ice": {"constants": "h2o_ice_warm", "grain_um": 200}}
SURFACES = {
    "isotropic": {"materials": ICE},
    "anisotropic": {"materials": ICE, "model": {"asymmetry": 0.4, "mirrored": 0.2, "opposition": 0.5}},
    "shkuratov": {"materials": ICE, "model": {"name": "shkuratov"}},
    "frost": {"ground": {"brightness": 0.2}, "layers": {"a": ICE["ice"] | {"frost_um": 150, "asymmetry": 0.3}}},
    "haze": {"ground": {"brightness": 0.2}, "scene": {"haze": 0.5}},
}
COSINES, WEIGHTS = build_gauss_rule(8)
ANGLES, FLUX = np.degrees(np.arccos(COSINES)), 2 * COSINES * WEIGHTS
H_TOLERANCE = 0.03  # the reflectance has two H functions and the albedo one, each approximated to 1 %


def compute_albedo(keys, quantity, parameters=None):
    return compute_spectra(build_recipe(keys | {"geometry": {"quantity": quantity}}), parameters or {}, CHANNELS)


@pytest.mark.parametrize("name", SURFACES)
def test_plane_albedo_is_hemispherical_mean_of_reflectance(name):
    emergence, azimuth = np.meshgrid(ANGLES, np.arange(9, 180, 18), indexing="ij")
    # Nearer the horizon, the series in the azimuth needs many terms, all of which integrate to 0.
    angles = {"incidence": 20, "emergence": emergence, "azimuth": azimuth}
    reflectance = compute_spectra(build_recipe(SURFACES[name]), angles, CHANNELS).reshape(*emergence.shape, -1)
    albedo = compute_albedo(SURFACES[name], "plane_albedo", {"incidence": 20})[0]
    assert albedo == pytest.approx(FLUX @ reflectance.mean(axis=1), rel=H_TOLERANCE)


@pytest.mark.parametrize("name", SURFACES)
def test_spherical_albedo_is_flux_weighted_mean_of_plane_albedo(name):
    expected = FLUX @ compute_albedo(SURFACES[name], "plane_albedo", {"incidence": ANGLES})
    assert compute_albedo(SURFACES[name], "spherical_albedo")[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("quantity", ["plane_albedo", "spherical_albedo"])
def test_transparent_slab_on_white_ground_conserves_energy(quantity):
    transparent = {"constants": {"wavelength_um": [1, 2], "n": 1.4, "k": [0, 0]}, "slab_um": 1e4}
    keys = {"ground": {"brightness": 1}, "layers": {"a": transparent}}
    assert compute_albedo(keys, quantity) == pytest.approx(1, abs=0.005)


def test_albedo_with_added_asymmetry_is_mean_of_its_reflectance():
    grains = {"ice": Grains(np.full(3, 1.3), np.array([1e-6, 1e-4, 1e-3]), 1, 1, 100)}
    emergence, azimuth = (axis.reshape(-1, 1) for axis in np.meshgrid(ANGLES, np.arange(9, 180, 18), indexing="ij"))
    reflectance = Hapke().compute_with_asymmetry(Surface(np.ones(3), grains, 50.0, emergence, azimuth), 0.5)
    albedo = Hapke().compute_with_asymmetry(Surface(np.ones(3), grains, 50.0, 0.0, quantity="plane_albedo"), 0.5)
    assert albedo[0] == pytest.approx(FLUX @ reflectance.reshape(8, 10, 3).mean(axis=1), rel=H_TOLERANCE)


@pytest.mark.parametrize(("incidence", "escape"), [(None, 1), (60, 6 / 7), (0, 9 / 7)])
def test_snow_albedo_follows_asymptotic_theory(incidence, escape):
    database = grsir.simulate("snow", quantity="albedo", incidence=incidence, wavelengths=(1.3, 1.3), samples=2)
    y = np.sqrt(13 * 1000 * 4 * np.pi * 1.32e-5 / 1.3)  # Warren & Brandt's k at 1.3 um, for grains of 1 mm
    assert spectra_at(database, {"ice_grain_um": 1000, "soot_ppm": 0}) == pytest.approx(np.exp(-y * escape), rel=0.01)
    assert database.attrs["quantity"] == "albedo"
    assert {"incidence", "emergence"} & set(database.coords) == (set() if incidence is None else {"incidence"})


def test_randomised_spectra_of_albedo_database_are_albedos():
    database = grsir.simulate("snow", quantity="albedo", samples=20)
    recipe, parameters = load_recorded_recipe(database), {name: database[name].values for name in database.variables}
    channels = build_channels(recipe, get_database_bands(database))
    spectra = varied_spectra(recipe, parameters, channels, strength=np.zeros(20), rng=np.random.default_rng(0))
    assert spectra == pytest.approx(database.spectra.values, abs=0.002)


@pytest.mark.parametrize("quantity", ["iof", "reflectance"])
def test_other_quantities_give_reflectance_factors(quantity):
    database = grsir.simulate("snow", quantity=quantity, samples=3)
    assert database.equals(grsir.simulate("snow", samples=3)) and "quantity" not in database.attrs


def test_command_simulates_albedo(cli, tmp_path):
    cli("simulate", "snow", "--quantity", "albedo", "--samples", 30, "-o", tmp_path / "db.nc")
    assert grsir.read_database(tmp_path / "db.nc").attrs["quantity"] == "albedo"


def test_python_model_cannot_give_albedo():
    recipe = shipped_recipe("water_ice").with_function(lambda surface: 0.5)
    with pytest.raises(grsir.InputError, match="cannot give an albedo"):
        grsir.simulate(recipe, quantity="albedo")


def test_unknown_quantity_is_rejected():
    with pytest.raises(grsir.InputError, match="must be one of iof, reflectance, albedo, got 'radiance'"):
        grsir.simulate(quantity="radiance")
