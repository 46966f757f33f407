"""The reflectance models against published values, exact integrals and physical constraints."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from forward_models import Grains, Hapke, Shkuratov, Surface
from forward_models.materials.constants import Constants
from forward_models.materials.derivation import derive_k
from forward_models.optics.hapke import compute_h_function, compute_surface_reflection

WAVELENGTH = np.linspace(0.5, 4, 30)
MODELS = [Hapke(), Hapke(asymmetry=-0.3, mirrored=0.2, opposition=0.5), Shkuratov()]

indices = st.floats(1.05, 3)
absorptions = st.floats(-9, -2).map(lambda power: 10**power)
sizes = st.floats(0.5, 5).map(lambda power: 10**power)
angles = st.floats(0, 80)


def make_grains(n=1.5, k=1e-4, diameter=100.0, fraction=1.0, density=2.0):
    return Grains(np.full(WAVELENGTH.size, n), np.full(WAVELENGTH.size, k), density, fraction, diameter)


def compute_reflectance(model, *materials, incidence=30.0, emergence=0.0, azimuth=90.0):
    return model(Surface(WAVELENGTH, dict(enumerate(materials)), incidence, emergence, azimuth))


@pytest.mark.parametrize(("n", "external", "internal"), [(1.31, 0.0627, 0.4538), (1.5, 0.0918, 0.5963)])
def test_surface_reflection_matches_fresnel_integrals(n, external, internal):
    assert compute_surface_reflection(np.array(n), np.array(0.0)) == pytest.approx((external, internal), abs=0.015)


def test_h_function_matches_chandrasekhar():
    exact = [1.25126, 1.59822, 1.85010, 2.47279]
    assert compute_h_function(1.0, np.array([0.5, 0.8, 0.9, 0.99])) == pytest.approx(exact, rel=0.01)


def test_phase_function_has_unit_mean_and_stated_asymmetry():
    def compute_moment(model, power):
        # The scattering angle is the supplement of the phase angle.
        return quad(lambda c: (-c) ** power * model.compute_phase_function(np.degrees(np.arccos(c))) / 2, -1, 1)[0]

    assert compute_moment(Hapke(asymmetry=0.6), 0) == pytest.approx(1)
    assert compute_moment(Hapke(asymmetry=0.6), 1) == pytest.approx(0.6)
    assert compute_moment(Hapke(asymmetry=0.6, mirrored=0.25), 1) == pytest.approx(0.3)


def test_opposition_surge_has_stated_amplitude_and_width():
    def compute_surge(emergence):
        dark = make_grains(k=0.01, diameter=1e4)
        geometry = {"incidence": 20.0, "emergence": emergence, "azimuth": 0.0}
        return (
            compute_reflectance(Hapke(opposition=1.0, opposition_width=0.05), dark, **geometry)
            / compute_reflectance(Hapke(), dark, **geometry)
            - 1
        )

    # Multiple scattering, a few percent here, has no surge.
    assert compute_surge(20.0) == pytest.approx(1, abs=0.08)
    assert compute_surge(20 + 2 * np.degrees(np.arctan(0.05))) == pytest.approx(compute_surge(20.0) / 2, rel=0.01)


def test_shkuratov_matches_explicit_sum_of_layers():
    n, k, path, q = 1.6, 2e-4, 80.0, 0.4
    outer, inner, e = ((n - 1) / (n + 1)) ** 2 + 0.05, 1.04 - 1 / n**2, np.exp(-4 * np.pi * k * path / WAVELENGTH)
    bounces = sum((1 - outer) * (1 - inner) * inner**count * e ** (count + 1) for count in range(1, 200))
    back = q * ((0.28 * n - 0.2) * outer + bounces / 2)
    forward = q * ((1.2 - 0.28 * n) * outer + (1 - outer) * (1 - inner) * e + bounces / 2) + 1 - q
    stack = np.zeros(WAVELENGTH.size)
    for _ in range(2000):
        stack = back + forward**2 * stack / (1 - back * stack)
    assert compute_reflectance(Shkuratov(filling=q), make_grains(n, k, path)) == pytest.approx(stack, abs=1e-9)


@given(st.floats(0.4, 4), st.floats(0, 3), sizes, angles, angles)
def test_reflectance_is_within_physical_bounds(n, k, size, incidence, emergence):
    material = make_grains(n, k, size)
    geometry = {"incidence": incidence, "emergence": emergence}
    white = compute_reflectance(Hapke(), make_grains(k=0.0), **geometry)
    assert (
        (compute_reflectance(Hapke(), material, **geometry) > 0)
        & (compute_reflectance(Hapke(), material, **geometry) <= white + 1e-6)
    ).all()
    assert ((compute_reflectance(Shkuratov(), material) > 0) & (compute_reflectance(Shkuratov(), material) <= 1)).all()


def test_non_absorbing_grains_conserve_energy():
    cosines, weights = np.polynomial.legendre.leggauss(24)
    mu = (cosines[:, None] + 1) / 2
    returned = (
        weights[:, None] * mu * compute_reflectance(Hapke(), make_grains(k=0.0), emergence=np.degrees(np.arccos(mu)))
    ).sum(axis=0)
    assert returned == pytest.approx(1, abs=0.02)
    assert compute_reflectance(Shkuratov(), make_grains(k=0.0)) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("model", MODELS)
@given(n=indices, k=absorptions, size=st.floats(3, 50))
def test_reflectance_decreases_with_grain_size(model, n, k, size):
    assert (
        compute_reflectance(model, make_grains(n, k, 1.5 * size)) < compute_reflectance(model, make_grains(n, k, size))
    ).all()


@pytest.mark.parametrize("model", MODELS)
@given(n=indices, k=absorptions, size=sizes, fraction=st.floats(0.01, 0.99))
def test_splitting_material_does_not_change_reflectance(model, n, k, size, fraction):
    other, half = make_grains(1.3, 1e-3, 20.0, 1 - fraction, 0.9), make_grains(n, k, size, fraction / 2)
    assert compute_reflectance(model, half, other, half) == pytest.approx(
        compute_reflectance(model, make_grains(n, k, size, fraction), other), abs=1e-7
    )


@pytest.mark.parametrize("model", MODELS)
def test_derive_k_recovers_known_k(model):
    truth = Grains(np.full(30, 1.7), np.geomspace(1e-6, 3e-3, 30), 3.0, 1.0, 40.0)
    reflectance = compute_reflectance(model, truth, incidence=45.0)
    reflectance[:2] = 1.6, np.nan
    k = derive_k(model, Constants(reflectance="x", n=1.7, grain_um=40.0, incidence=45.0), WAVELENGTH, reflectance)
    assert np.isnan(k[:2]).all()
    assert k[2:] == pytest.approx(truth.k[2:], rel=1e-5)
