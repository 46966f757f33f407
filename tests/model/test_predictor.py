from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import grsir
from grsir.core.cube import Encoding
from grsir.core.flags import IMPUTED, NO_DATA, OUT_OF_DISTRIBUTION, OUT_OF_RANGE
from grsir.model.imputer import FactorImputer
from grsir.model.predictor import BlockPredictor
from rounding import estimate_rounding_tolerance

SIZE, BAND_COUNT = "co2_grain_um", 184
RELEASED = Path(__file__).parents[1] / "released" / "format_2"


@pytest.fixture(scope="module", params=["polar_model", "polar_network"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def spectra(unseen):
    return unseen.spectra.values.copy()


def invert(model, spectra, geometry=None, **options):
    """Return the grain size, the ends of its interval and the quality."""
    return BlockPredictor(model, targets=SIZE, **options).invert(np.asarray(spectra, "float32"), geometry or {})[:4]


def compute_coverage(layers, unseen):
    return np.mean((layers[1] <= unseen[SIZE].values) & (unseen[SIZE].values <= layers[2]))


def compute_log_widths(layers):
    """Return the width of each interval, or NaN if it is open."""
    with np.errstate(divide="ignore"):
        widths = np.log(layers[2] / layers[1])
    return np.where(np.isfinite(widths), widths, np.nan)


def corrupt_bands(spectra, count, value):
    bands = np.random.default_rng(0).random(spectra.shape).argsort(axis=1)[:, :count]
    np.put_along_axis(spectra, bands, value, axis=1)
    return spectra


def add_noise(spectra, deviation):
    return (spectra + np.random.default_rng(0).normal(0, deviation, spectra.shape)).astype("float32")


def test_estimates_match_synthetic_truth(model, unseen):
    estimate, *_, quality = invert(model, unseen.spectra)
    assert np.mean(quality == 0) > 0.98
    assert np.nanmedian(np.abs(np.log(estimate / unseen[SIZE].values))) < (0.2 if model.index_count == 1 else 0.04)


def test_intervals_cover_synthetic_truth(model, unseen):
    assert compute_coverage(invert(model, unseen.spectra), unseen) > 0.87


def test_interval_width_varies_between_spectra(model, spectra):
    widths = compute_log_widths(invert(model, spectra))
    assert np.nanmax(widths) - np.nanmin(widths) > 0.3 * np.nanmedian(widths)


@pytest.mark.parametrize("value", [np.nan, np.inf, 65535, -9999, -1.23e34, 1.6])
def test_tenth_of_bands_is_imputed(model, unseen, spectra, value):
    clean = invert(model, spectra)[0]
    layers = invert(model, corrupt_bands(spectra, 18, value))
    assert np.mean(layers[3] == IMPUTED) > 0.97
    assert np.nanmedian(np.abs(np.log(layers[0] / clean))) < 0.03
    assert compute_coverage(layers, unseen) > 0.85


def test_outliers_in_over_a_tenth_of_bands_give_no_value(model, spectra):
    assert np.isnan(invert(model, corrupt_bands(spectra, 24, 1.6))[0]).all()


@pytest.mark.parametrize("value", [np.nan, -9999])
def test_over_half_of_bands_missing_is_no_data(model, spectra, value):
    assert (invert(model, corrupt_bands(spectra, 93, value))[3] == NO_DATA).all()


@pytest.mark.parametrize("gap", [slice(0, 40), slice(30, 70), slice(121, None)])
def test_wide_gap_gives_wider_interval_that_covers(polar_model, unseen, spectra, gap):
    clean_widths = compute_log_widths(invert(polar_model, spectra))
    spectra[:, gap] = np.nan
    layers = invert(polar_model, spectra)
    assert np.mean(layers[3] == IMPUTED) > 0.9
    assert compute_coverage(layers, unseen) > 0.85
    assert np.nanmedian(compute_log_widths(layers) / clean_widths) > 1


def test_contiguous_gap_adds_more_variance_than_its_bands_alone(polar_model, spectra):
    is_missing = np.arange(BAND_COUNT)[None] >= 100
    added_variance = polar_model.imputer.impute(spectra[:1], is_missing)[:, 0]
    assert (added_variance > polar_model.imputer.band_variances @ is_missing[0]).all()


def test_gap_over_the_only_absorption_band_is_no_data():
    wavelength, rng = np.linspace(1, 2, 60), np.random.default_rng(0)
    depth = rng.uniform(0.05, 0.5, 600)
    values = rng.uniform(0.5, 0.8, (600, 1)) * (1 - np.outer(depth, np.exp(-(((wavelength - 1.5) / 0.04) ** 2))))
    model = grsir.train(grsir.make_database(values, {"depth": depth}, wavelength), linear=True, ideal=True, noise=0.005)
    is_missing = np.abs(wavelength - np.array([[1.5], [1.15]])) < 0.13  # equally many bands
    quality = BlockPredictor(model).invert(np.where(is_missing, np.nan, values[np.argsort(depth)[300]]), {})[3]
    assert quality.tolist() == [NO_DATA, IMPUTED]


def test_format_2_model_keeps_limit_of_a_tenth():
    model = grsir.load_model(RELEASED / "one_index.npz")
    spectrum = grsir.read_database(RELEASED / "database.nc").spectra.values[0]
    counts = len(spectrum) // 10 + np.array([[0], [1]])
    spectra = np.where(np.arange(len(spectrum))[::-1] < counts, np.nan, spectrum)
    assert (invert(model, spectra)[3].astype(int) & NO_DATA).tolist() == [0, NO_DATA]


def test_one_spiking_band_is_imputed(model, unseen, polar):
    spectrum = unseen.spectra.values[unseen[SIZE].values.argsort()[100]]
    is_clear = polar.atmosphere.values > 0.5  # in the four deepest gas bands a spike can pass for gas
    estimate, *_, quality = invert(model, (spectrum + 0.5 * np.eye(BAND_COUNT))[is_clear])
    assert is_clear.sum() == 180 and (quality == IMPUTED).all()
    assert_allclose(estimate, invert(model, [spectrum])[0, 0], rtol=0.1)


def test_one_zero_band_is_imputed(model, unseen):
    spectrum = unseen.spectra.values[unseen[SIZE].values.argsort()[100]]
    estimate, *_, quality = invert(model, (spectrum * (1 - np.eye(BAND_COUNT)))[spectrum > 0.45])
    assert len(quality) > 40 and (quality == IMPUTED).all()
    assert_allclose(estimate, invert(model, [spectrum])[0, 0], rtol=0.1)


def test_run_of_zeros_equals_run_of_nan(polar_model, spectra):
    with_zeros, with_nan = (np.where(np.arange(BAND_COUNT) < 18, value, spectra) for value in (0, np.nan))
    tolerance = estimate_rounding_tolerance(polar_model, with_nan)
    assert_allclose(invert(polar_model, with_zeros), invert(polar_model, with_nan), rtol=tolerance)


@pytest.mark.parametrize("bands", [[0, 33, 34, 150], list(range(40, 70))])
def test_bands_absent_from_source_equal_bands_missing_in_each_pixel(model, spectra, bands):
    positions = np.arange(BAND_COUNT)
    positions[bands], spectra[:, bands] = -1, np.nan
    tolerance = estimate_rounding_tolerance(model, spectra)
    assert_allclose(invert(model, spectra, positions=positions), invert(model, spectra), rtol=tolerance)


@pytest.mark.parametrize("fill", [0, 4000, -9999, 32767])
def test_declared_fill_is_masked_whatever_it_decodes_to(polar_model, spectra, fill):
    stored = np.round(spectra[:50] * 1e4).astype("int16")
    stored[stored == fill] += 1
    stored[0], stored[1, 100] = fill, fill
    encoding = Encoding(np.full(BAND_COUNT, 1e-4), np.zeros(BAND_COUNT), np.full((1, BAND_COUNT), fill, float))
    quality = BlockPredictor(polar_model, encoding=encoding, targets=SIZE).invert(stored, {})[3].astype(int)
    assert quality[:2].tolist() == [NO_DATA, IMPUTED]
    assert not (quality[2:] & (NO_DATA | IMPUTED)).any()


@pytest.fixture(scope="module")
def other_surfaces(polar):
    """A flat spectrum, bare ground with and without gas, and random values."""
    rng, ground = np.random.default_rng(0), polar.background.values
    spectra = np.vstack([np.full((1, BAND_COUNT), 0.4), ground, ground * polar.atmosphere.values]).repeat(40, axis=0)
    return np.vstack([spectra + rng.normal(size=spectra.shape) * polar.noise.values, rng.random((200, BAND_COUNT))])


def test_other_surfaces_are_out_of_distribution(model, other_surfaces):
    *values, quality = invert(model, other_surfaces)
    assert np.isnan(values).all()
    assert (quality.astype(int) & OUT_OF_DISTRIBUTION).all()


def test_keep_flagged_keeps_out_of_distribution_values(model, other_surfaces):
    assert np.isfinite(invert(model, other_surfaces, keep_flagged=True)[0]).all()


def test_zero_spectrum_is_no_data_despite_keep_flagged(model):
    layers = invert(model, np.zeros((1, BAND_COUNT)), keep_flagged=True)[:, 0]
    assert layers == pytest.approx([np.nan] * 3 + [NO_DATA], nan_ok=True)


def invert_iof(model, spectrum, incidence):
    return invert(model, spectrum * np.cos(np.radians(incidence))[:, None], {"incidence": incidence}, iof=True)


def test_iof_is_divided_by_cosine_of_incidence(polar_model, spectra):
    expected = invert(polar_model, spectra[[0, 0]], {"incidence": np.float32([65, 63])})
    tolerance = estimate_rounding_tolerance(polar_model, spectra)
    assert_allclose(invert_iof(polar_model, spectra[0], np.float32([65, 63])), expected, rtol=tolerance)


def test_untrained_or_invalid_incidence_is_flagged(polar_model, spectra):
    layers = invert_iof(polar_model, spectra[0], np.float32([40, 95, np.nan]))
    assert layers[3].tolist() == [OUT_OF_RANGE, NO_DATA | OUT_OF_RANGE, NO_DATA]
    assert np.isnan(layers[0]).all()


def test_one_target_equals_that_target_among_all(model, spectra):
    spectra = corrupt_bands(spectra, 3, np.nan)
    all_layers = BlockPredictor(model, keep_flagged=True).invert(spectra, {})
    layers = BlockPredictor(model, targets="dust_fraction", keep_flagged=True).invert(spectra, {})
    first = 3 * model.names.index("dust_fraction")
    assert_allclose(layers[:3], all_layers[first : first + 3], rtol=estimate_rounding_tolerance(model, spectra))


def test_misfit_equals_added_noise(model, unseen, spectra):
    predictor = BlockPredictor(model)
    clean, noisy = (predictor.invert(add_noise(spectra, deviation), {}) for deviation in (0, 0.02))
    index = predictor.layer_names.index("misfit")
    assert np.median(clean[index]) == pytest.approx(unseen.noise.values.mean(), rel=0.3)
    assert np.median(noisy[index]) == pytest.approx(0.02, rel=0.2)


def test_noise_widens_interval(model, spectra):
    clean, noisy = (invert(model, add_noise(spectra, deviation), keep_flagged=True) for deviation in (0, 0.03))
    assert np.nanmedian(compute_log_widths(noisy) / compute_log_widths(clean)) > 1.1


@pytest.fixture
def searched_counts(monkeypatch):
    """The number of pixels in each call of the iterative outlier search."""
    counts, repair = [], FactorImputer.repair

    def count_pixels(imputer, spectra, *limits):
        counts.append(len(spectra))
        return repair(imputer, spectra, *limits)

    monkeypatch.setattr(FactorImputer, "repair", count_pixels)
    return counts


def test_noisy_scene_skips_outlier_search(polar_model, spectra, searched_counts):
    noisy, classifier = add_noise(spectra, 0.03), polar_model.classifier
    assert classifier.mark_outlier_candidates(classifier.projection @ noisy.T).mean() > 0.3
    invert(polar_model, noisy)
    assert sum(searched_counts) < 0.05 * len(spectra)


def test_out_of_distribution_scene_skips_outlier_search(polar_model, spectra, searched_counts):
    ripples, classifier = add_noise(spectra * 0 + 0.5 + 0.05 * np.sin(np.arange(184)), 0.003), polar_model.classifier
    assert classifier.mark_outlier_candidates(classifier.projection @ ripples.T).mean() > 0.3
    assert (invert(polar_model, ripples)[3] == OUT_OF_DISTRIBUTION).mean() > 0.95
    assert sum(searched_counts) < 0.05 * len(spectra)


def test_spike_is_found_in_noisy_scene(polar_model, spectra):
    noisy = add_noise(spectra, 0.015)
    noisy[:, 40] += 1
    assert np.mean(invert(polar_model, noisy)[3].astype(int) & IMPUTED > 0) > 0.97


@given(st.integers(0, 999))
def test_pixel_does_not_depend_on_other_pixels(polar_model, unseen, seed):
    rng = np.random.default_rng(seed)
    pixels, clean = np.split(unseen.spectra.values[rng.permutation(600)[:240]], [40])
    pixels = pixels + rng.normal(size=pixels.shape) * rng.choice([0, 0.03], (40, 1))
    pixels += rng.choice([0, 0.3, 1, np.nan], pixels.shape, p=[0.994, 0.002, 0.002, 0.002])
    tolerance = estimate_rounding_tolerance(polar_model, pixels)
    among_clean, among_noisy = (
        invert(polar_model, np.vstack([pixels, others]))[:, :40] for others in (clean, add_noise(clean, 0.08))
    )
    assert_allclose(among_noisy, among_clean, rtol=tolerance)
