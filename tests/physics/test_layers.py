"""Frost, slabs, haze, warm ground and snow, against values from other codes and conservation laws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forward_models import Channels, Surface, compute_spectra, revise, shipped_recipe
from forward_models.optics.scattering_layer import compute_layer_optics
from forward_models.optics.slab import compute_slab_reflectance
from forward_models.recipe.text import build_recipe

CHANNELS = Channels(np.array([1.1, 1.435, 1.5, 2.0, 2.3, 3.5]), np.full(6, 0.015))
WATER = {"constants": "h2o_ice", "grain_um": 60}
CO2 = {"co2": {"constants": "co2_ice", "grain_um": 2e4}}


def make_geometry(incidence, emergence=0.0, azimuth=90.0):
    return Surface(np.ones(1), {}, incidence, emergence, azimuth)


def compute_spectrum(parameters=None, **keys):
    return compute_spectra(build_recipe(keys), parameters or {}, CHANNELS)


@pytest.mark.parametrize(
    ("depth", "albedo", "asymmetry", "expected"),
    [
        (0.3, 0.97, 0.63, [0.0493, 0.8344, 0.9557, 0.0971]),
        (1, 0.9, 0, [0.3160, 0.3777, 0.5916, 0.3527]),
        (1e9, 0.99, 0.4, [0.6745, 0, 0, 0.7438]),
    ],
)
def test_layer_optics_match_exact_transfer(depth, albedo, asymmetry, expected):
    actual = compute_layer_optics(depth, np.array([albedo]), asymmetry, make_geometry(65.0))
    assert np.ravel(actual) == pytest.approx(expected, abs=0.002)


# Recorded from PythonicDISORT, with 64 streams: depth, albedo, asymmetry, the three angles, ground, and reflectance.
DISORT = [
    (0.05, 0.999, 0, 30, 0, 0, 0.2, 0.2065),
    (12, 0.9995, 0, 70, 40, 0, 0.5, 0.8882),
    (0.5, 0.8, 0.7, 74, 0, 0, 0.6, 0.3406),
    (0.7, 0.97, 0.7, 80, 5, 90, 0.3, 0.2789),
    (0.4, 0.97, 0.7, 70, 30, 0, 0.5, 0.4287),
    (0.4, 0.97, 0.7, 70, 30, 180, 0.5, 0.5154),
    (0.7, 0.97, 0.7, 70, 60, 180, 0.5, 1.1131),
    (0.7, 0.97, 0.7, 70, 60, 0, 0.5, 0.4018),
]


@pytest.mark.parametrize("case", DISORT)
def test_layer_on_ground_matches_discrete_ordinates(case):
    depth, albedo, asymmetry, *angles, ground, expected = case
    actual = compute_layer_optics(depth, np.array([albedo]), asymmetry, make_geometry(*angles)).add_substrate(ground)
    assert actual == pytest.approx(expected, abs=0.005)


def test_varying_asymmetry_is_interpolated():
    actual = compute_layer_optics(0.3, np.array([0.97]), np.array([[0.63], [0.1]]), make_geometry(65.0))
    assert np.array(actual)[:, 0, 0] == pytest.approx([0.0493, 0.8344, 0.9557, 0.0971], abs=0.003)


@given(st.floats(-3, 2), st.floats(0, 80))
def test_conservative_layer_on_white_ground_conserves_energy(log_depth, incidence):
    nodes, weights = np.polynomial.legendre.leggauss(12)
    mu = (nodes[:, None] + 1) / 2
    reflectance = compute_layer_optics(
        10**log_depth, np.ones(1), 0.0, make_geometry(incidence, np.degrees(np.arccos(mu)))
    ).add_substrate(1.0)
    assert weights @ (mu * reflectance) == pytest.approx(1, abs=0.01)


def test_slab_matches_exact_integral():
    k = np.array([0, 0.1, 1]) / (4 * np.pi)
    assert compute_slab_reflectance(0.3, np.full(3, 1.4), k, 1.0, make_geometry(60.0)) == pytest.approx(
        [0.1641, 0.1221, 0.0143], abs=2e-4
    )


@pytest.mark.parametrize("layer", [WATER | {"frost_um": 0}, {"constants": "co2_ice", "slab_um": 0}])
def test_layer_of_zero_thickness_has_no_effect(layer):
    assert compute_spectrum(materials=CO2, layers={"top": layer}) == pytest.approx(
        compute_spectrum(materials=CO2), abs=1e-6
    )


def test_deep_frost_equals_semi_infinite_grains():
    layers = {"top": WATER | {"frost_um": 1e6}}
    on_ice, on_ground = (
        compute_spectrum(materials=CO2, layers=layers),
        compute_spectrum(ground={"brightness": 0.1}, layers=layers),
    )
    assert on_ice == pytest.approx(on_ground, abs=1e-4)
    assert on_ice == pytest.approx(
        compute_spectrum(materials={"ice": WATER}), rel=0.02
    )  # Hapke's two H are each good to 1 %


def test_layers_are_ordered_from_top():
    frost, slab = WATER | {"frost_um": 1e6}, {"constants": "h2o_ice", "slab_um": 1e7}
    ground = {"brightness": 0.3}
    assert compute_spectrum(layers={"a": frost, "b": slab}, ground=ground)[0, 0] > 0.8
    assert compute_spectrum(layers={"b": slab, "a": frost}, ground=ground).max() < 1e-6


def test_haze_matches_discrete_ordinates():
    keys = {"ground": {"brightness": 0.3}, "geometry": {"incidence": 80, "emergence": 5}, "scene": {"haze": [0, 1]}}
    reflectance = compute_spectra(build_recipe(keys), {"haze": [0, 0.7]}, Channels(np.ones(1), np.full(1, 0.01)))
    assert reflectance.ravel() == pytest.approx([0.3, 0.2789], abs=0.002)


def test_warm_ground_follows_kirchhoffs_law():
    def compute_radiance(kelvin):  # W / (m2 sr um), at 3.5 um
        return 1.191e8 / 3.5**5 / np.expm1(14387.8 / (3.5 * kelvin))

    solar_radiance = 14.6 / np.pi / 1.52**2  # the Sun gives 14.6 W / (m2 um) at 1 AU (ASTM E490)
    cold, warm = compute_spectrum(
        {"ground_temperature_k": [150, 270]}, ground={"brightness": 0.2, "temperature_k": [150, 300]}
    )
    assert cold == pytest.approx(0.2, abs=1e-4)
    assert warm[:3] == pytest.approx(0.2, abs=1e-4)
    assert warm[-1] - 0.2 == pytest.approx(
        0.8 * compute_radiance(270) / (solar_radiance * np.cos(np.radians(30))), rel=0.08
    )


@pytest.mark.parametrize(
    ("size", "angles", "expected"),  # recorded from snowoptics.brf_KB12, with Warren & Brandt's ice
    [
        (100, (20, 0, 0), [0.8306, 0.6086, 0.1574]),
        (300, (50, 30, 40), [0.6842, 0.4466, 0.0699]),
        (1000, (75, 50, 160), [0.7121, 0.4685, 0.0759]),
    ],
)
def test_snow_matches_snowoptics(size, angles, expected):
    recipe = revise(
        shipped_recipe("snow"), geometry=dict(zip(("incidence", "emergence", "azimuth"), angles, strict=True))
    )
    channels = Channels(np.array([1.03, 1.3, 1.7]), np.full(3, 0.002))
    clean, sooty = compute_spectra(recipe, {"ice_grain_um": size, "soot_ppm": [0, 2]}, channels)
    assert clean == pytest.approx(expected, abs=0.002)
    assert clean[0] - sooty[0] > 5 * (clean[2] - sooty[2]) > 0
