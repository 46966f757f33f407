"""Domain randomisation: strength 0 gives the recipe's spectra, and each perturbation has its documented effect."""

import numpy as np
import pytest

from forward_models import (
    Channels,
    Grains,
    Hapke,
    RecipeError,
    Surface,
    compute_spectra,
    draw_parameters,
    recipe_channels,
    shipped_recipe,
    varied_spectra,
)
from forward_models.optics.hapke import compute_mixture_albedo
from forward_models.optics.scattering_layer import compute_layer_optics
from forward_models.randomization import OTHER_DUST_PROBABILITY, SIEVE_ERROR
from forward_models.recipe.text import build_recipe

DISABLED = {"asymmetry": [0, 0], "widths": [1, 1], "effective_size": 1, "dust": 1}
DISABLED |= dict.fromkeys(
    ["absorption", "other_law", "size_spread", "fines", "slope", "roughness", "haze", "ice_temperature"], 0
)
CHANNELS = Channels(np.array([1.1, 1.3, 1.435, 1.5, 1.65, 2.0, 4.0]), np.full(7, 0.015))
ICE = {"ice": {"constants": "h2o_ice", "grain_um": 100}}
CO2 = {"co2": {"constants": "co2_ice", "grain_um": 2e4}}
TERRAINS = [("mars_ices", name) for name in shipped_recipe("mars_ices").terrain_names]
TERRAINS += [("dirty_ice", "main"), ("snow", "main")]


def sample_spectra(recipe, parameters=None, channels=CHANNELS, strength=1.0, count=400, seed=0, **options):
    rng = np.random.default_rng(seed)
    return varied_spectra(recipe, parameters or {}, channels, strength=np.full(count, strength), rng=rng, **options)


def sample_isolated(materials, keys=None, count=400, **allowances):
    """Return spectra with only these perturbations, and the unperturbed spectrum."""
    recipe = build_recipe({"materials": materials, "allowances": DISABLED | allowances} | (keys or {}))
    return sample_spectra(recipe, count=count), sample_spectra(recipe, strength=0.0, count=1)[0]


def invert_size(spectra, band, constants="h2o_ice", max_size=3000):
    """Return the diameter at which the unperturbed physics gives this band."""
    sizes = max_size * np.geomspace(1e-3, 1, 200)
    recipe = build_recipe({"materials": {"a": {"constants": constants, "grain_um": [sizes[0].item(), max_size]}}})
    return np.interp(-spectra[:, band], -compute_spectra(recipe, {"a_grain_um": sizes}, CHANNELS)[:, band], sizes)


def make_derived_powder(k, **keys):
    constants = {"wavelength_um": [1.0, 4.1], "n": 1.6, "k": [k, k], "derived": True}
    return {"constants": constants, "grain_um": 50, "density": 3} | keys


@pytest.fixture(scope="module", params=TERRAINS, ids="-".join)
def shipped_terrain(request):
    """Randomised spectra at strengths 0 and 3, and the exact ones, each (strength, sample, channel)."""
    recipe = shipped_recipe(request.param[0]).select_terrain(request.param[1])
    channels, parameters = recipe_channels(recipe), draw_parameters(recipe, samples=60)
    spectra = sample_spectra(recipe, parameters, channels, np.repeat([0.0, 3.0], 30), count=60)
    return spectra.reshape(2, 30, -1), compute_spectra(recipe, parameters, channels, exact=True).reshape(2, 30, -1)


def test_strength_0_gives_exact_spectra(shipped_terrain):
    spectra, exact = shipped_terrain
    assert spectra.dtype == np.float32
    assert np.sqrt(np.mean((spectra - exact)[0] ** 2)) < 0.001


def test_strength_3_gives_different_but_physical_spectra(shipped_terrain):
    spectra, exact = shipped_terrain
    assert np.sqrt(np.mean((spectra - exact)[1] ** 2)) > 0.01
    assert spectra.min() >= 0 and spectra.max() < 3


def test_spectra_depend_on_seed_and_not_on_thread_count(monkeypatch):
    recipe = shipped_recipe()
    arguments = recipe, draw_parameters(recipe, samples=400)
    expected = sample_spectra(*arguments, seed=3)
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    assert (sample_spectra(*arguments, seed=3) == expected).all()
    assert (sample_spectra(*arguments, seed=4) != expected).any(axis=1).all()


def test_omitted_nuisances_are_sampled():
    parameters = {"ice_grain_um": 100, "ice_share": 0, "ground_hydrate_share": 0}
    brightness = sample_spectra(shipped_recipe("dirty_ice"), parameters, strength=0.0)[:, 3]
    assert [brightness.min(), brightness.max()] == pytest.approx([0.03, 0.7], abs=0.01)


def test_omitted_target_is_rejected():
    with pytest.raises(RecipeError, match="needs values of ice_share"):
        sample_spectra(shipped_recipe("dirty_ice"), {"ice_grain_um": 100})


def test_k_error_is_larger_in_weak_bands_and_partly_common():
    spectra, _ = sample_isolated(ICE, count=4000, absorption=1.0)
    weak, strong = (np.log(invert_size(spectra, band) / 100) for band in (0, 3))  # an error of k acts as one of size
    assert [weak.mean(), strong.mean()] == pytest.approx([0, 0], abs=0.03)
    # The tabulated deviations at these k, times the RMS of the amplitude, which is uniform in [0, 2].
    assert [weak.std(), strong.std()] == pytest.approx(np.sqrt(4 / 3) * np.array([0.385, 0.215]), rel=0.1)
    assert 0.15 < np.corrcoef(weak, strong)[0, 1] < 0.55


def test_dust_absorption_varies_in_a_minority_of_samples():
    spectra, _ = sample_isolated({"a": {"constants": "mars_dust", "grain_um": 10}}, count=4000, dust=4.0)
    exponent = np.log(invert_size(spectra, 0, "mars_dust", 100) / 10) / np.log(4)
    is_other_dust = np.abs(exponent - np.median(exponent)) > 1e-4
    assert is_other_dust.mean() == pytest.approx(OTHER_DUST_PROBABILITY, abs=0.03)
    # A level that is uniform in [-0.3, 1], plus a shape with a standard deviation of 0.2.
    expected = [0.35, np.sqrt(1.3**2 / 12 + 0.2**2)]
    assert [exponent[is_other_dust].mean(), exponent[is_other_dust].std()] == pytest.approx(expected, abs=0.04)


def test_size_distribution_keeps_optical_diameter():
    spectra, nominal = sample_isolated(ICE, size_spread=0.8)
    assert invert_size(spectra, 0) == pytest.approx(100, rel=0.02)  # weak absorption depends on nothing else
    assert spectra[:, 5].max() > 1.1 * nominal[5]


def test_one_sided_asymmetry_changes_every_sample():
    spectra, nominal = sample_isolated(ICE, asymmetry=[0, 0.5])
    assert (spectra[:, 3] < nominal[3]).all()


def test_two_sided_asymmetry_leaves_most_samples_unchanged():
    spectra, nominal = sample_isolated(ICE, asymmetry=[-0.5, 0.5])
    assert np.isclose(spectra[:, 3], nominal[3], rtol=1e-6).mean() == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize("asymmetry", [-0.2, 0.35, 0.6])
@pytest.mark.parametrize("angles", [(65.0, 0.0), (30.0, 0.0), (70.0, 60.0)])
def test_similarity_scaling_matches_exact_transfer(asymmetry, angles):
    wavelength = np.full(9, 2.0)
    surface = Surface(wavelength, {"ice": Grains(np.full(9, 1.3), np.geomspace(1e-8, 1e-3, 9), 1, 1, 100)}, *angles)
    exact = compute_layer_optics(1e9, compute_mixture_albedo(surface), asymmetry, surface).reflectance[0]
    assert exact.max() > 5 * exact.min()
    assert Hapke().compute_with_asymmetry(surface, asymmetry) == pytest.approx(exact, rel=0.08)


def test_shkuratov_replaces_hapke_with_its_probability():
    spectra, nominal = sample_isolated(CO2, other_law=0.25)
    assert np.mean(np.abs(spectra - nominal).max(axis=1) > 1e-4) == pytest.approx(0.25, abs=0.06)


def test_shkuratov_samples_weight_materials_by_cross_section():
    dust = {"dust": {"constants": "mars_dust", "grain_um": 10, "fraction": 1e-4}}
    dusty, clean = (sample_isolated(materials, count=1, other_law=1.0)[0][0, 0] for materials in (CO2 | dust, CO2))
    assert dusty < 0.94 * clean  # weighted by volume, this dust would hardly show


def test_ices_have_no_fines():
    spectra, nominal = sample_isolated(ICE, fines=None)
    assert np.abs(spectra - nominal).max() < 1e-5


def test_fines_brighten_powders():
    spectra, nominal = sample_isolated({"a": {"constants": "mars_dust", "grain_um": 100}}, fines=None)
    assert (spectra >= nominal - 1e-5).all() and (spectra[:, 0] > 1.1 * nominal[0]).mean() > 0.3


def test_roughness_can_cancel_limb_weakening_of_bands():
    def compute_depth(spectra):
        return 1 - spectra[..., 3] / spectra[..., 0]

    centre, limb = (
        sample_isolated(ICE, {"geometry": {"incidence": angle, "emergence": angle}}, roughness=1.0)
        for angle in (10, 75)
    )
    assert compute_depth(centre[1]) > compute_depth(limb[1]) + 0.1
    assert compute_depth(centre[0]).min() < compute_depth(limb[0]).max()


def test_slope_changes_illumination():
    spectra, nominal = sample_isolated({}, {"ground": {"brightness": 0.3}, "geometry": {"incidence": 60}}, slope=6.0)
    assert [spectra.min(), spectra.max()] == pytest.approx(nominal[0] * np.cos(np.radians([66, 54])) / 0.5, rel=0.01)


def test_width_factor_matches_wider_instrument():
    channels = Channels(np.linspace(1.38, 1.49, 12), np.full(12, 0.012))
    recipe = build_recipe({"materials": CO2, "allowances": DISABLED | {"widths": [np.exp(0.3).item()] * 2}})
    expected = compute_spectra(recipe, {}, Channels(channels.centre, channels.fwhm * np.exp(0.3)))
    assert sample_spectra(recipe, channels=channels, count=1) == pytest.approx(expected, abs=0.003)
    assert np.abs(compute_spectra(recipe, {}, channels) - expected).max() > 0.015


def test_default_haze_applies_only_on_mars():
    on_europa, nominal = sample_isolated(ICE, {"body": "Europa", "instrument": {"name": "omega"}}, haze=None)
    on_mars, _ = sample_isolated(ICE, {"instrument": {"name": "omega"}}, haze=None)
    assert np.abs(on_europa - nominal).max() < 1e-5 < 0.01 < np.abs(on_mars - nominal).max()


def test_explicit_haze_applies_at_strength_0():
    recipe = build_recipe({"materials": ICE})
    expected = compute_spectra(build_recipe({"materials": ICE, "scene": {"haze": 0.5}}), {}, CHANNELS)[0, 0]
    spectra = sample_spectra(recipe, strength=0.0, haze=(0.5, 0.5))
    assert np.abs(spectra[:, 0] - expected).max() < 0.002 < abs(compute_spectra(recipe, {}, CHANNELS)[0, 0] - expected)


def test_martian_water_ice_spans_cold_and_warm_tables():
    cold, mars, warm = ({"ice": {"constants": f"h2o_ice{name}", "grain_um": 100}} for name in ("", "_mars", "_warm"))
    spectra, _ = sample_isolated(mars, {"body": "Mars"}, ice_temperature=None)
    expected = [sample_isolated(materials, count=1)[1][4] for materials in (cold, warm)]
    assert [spectra[:, 4].min(), spectra[:, 4].max()] == pytest.approx(expected, abs=0.008)


def test_frost_adds_water_bands_with_its_probability():
    spectra, nominal = sample_isolated(CO2, frost=1.0, frost_share=0.25)
    assert (spectra[:, 3] < nominal[3] - 0.002).mean() == pytest.approx(0.25, abs=0.07)


def test_warm_ground_emits_only_at_long_wavelengths():
    spectra, nominal = sample_isolated(CO2, warm_ground=280.0)
    assert np.abs(spectra - nominal)[:, :5].max() < 1e-4 < 0.05 < (spectra - nominal)[:, -1].max()


def test_derived_material_has_uncertain_size():
    powder = make_derived_powder(1e-3)
    sizes = invert_size(sample_isolated({"a": powder}, effective_size=2.0)[0], 0, powder["constants"], 500)
    assert np.log(sizes).std() == pytest.approx(SIEVE_ERROR * np.log(2), rel=0.12)


def test_derived_material_has_uncertain_weight_in_mixture(monkeypatch):
    monkeypatch.setattr("forward_models.randomization.SIEVE_ERROR", 0)
    mixture = {"a": make_derived_powder(1e-3, fraction=0.5), "b": make_derived_powder(1e-5)}
    fractions = np.linspace(0.001, 0.999, 300)
    curve = compute_spectra(build_recipe({"materials": mixture}), {"a_fraction": fractions}, CHANNELS)[:, 0]
    inverted = np.interp(-sample_isolated(mixture, effective_size=2.0)[0][:, 0], -curve, fractions)
    assert np.log(inverted / (1 - inverted)).std() == pytest.approx(2**0.5 * np.log(2), rel=0.12)
