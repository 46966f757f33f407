import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from grsir.core.column_resampling import build_column_resampler
from grsir.core.cube import Bands

STEP, COLUMNS = 0.00655, np.arange(21)
CENTRES = 1 + STEP * np.arange(60)
SMILE = 2.3 * STEP * np.linspace(-1, 1, len(COLUMNS)) ** 2


def build_resampler(centres=CENTRES, shifts=SMILE, good=None):
    """Return the resampler, and each column's wavelengths (column, band)."""
    wavelengths = centres[:, None] + shifts
    bands = Bands(centres, None, np.ones(len(centres), bool) if good is None else good)
    return build_column_resampler(wavelengths, bands), wavelengths.T


def evaluate_cubic(wavelength):
    return (0.5 + 10 * (wavelength - 1.2) ** 3 - wavelength / 10).astype("float32")


@given(st.integers(0, 999))
def test_cubic_is_reproduced_in_any_band_order(seed):
    rng = np.random.default_rng(seed)
    centres, good = rng.permutation(CENTRES), np.arange(60) != rng.integers(60)
    resampler, wavelengths = build_resampler(centres, SMILE * rng.uniform(-1, 1), good)
    actual = resampler.resample(np.where(good, evaluate_cubic(wavelengths), np.float32(65535)), COLUMNS)
    is_covered = resampler.is_covered
    assert is_covered.sum() >= 55
    assert_allclose(actual[:, is_covered] / evaluate_cubic(centres[is_covered]), 1, rtol=20 * np.finfo("float32").eps)


def test_bands_outside_a_column_are_not_extrapolated():
    assert np.flatnonzero(~build_resampler()[0].is_covered).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("gap", "second_smile"), [(0.1, SMILE), (0, -SMILE)], ids=["gap", "detector join"])
def test_interpolation_stays_within_a_detector(gap, second_smile):
    is_second = np.arange(60) >= 30
    resampler, _ = build_resampler(CENTRES + gap * is_second, np.where(is_second[:, None], second_smile, SMILE))
    levels = np.where(is_second, 0.8, 0.2).astype("float32")
    actual = resampler.resample(np.tile(levels, (len(COLUMNS), 1)), COLUMNS)
    assert resampler.is_covered.sum() >= 54
    assert np.nanmax(np.abs(actual - levels)) < 1e-6


def test_missing_value_removes_only_the_bands_beside_it():
    resampler, wavelengths = build_resampler(shifts=np.array([STEP / 2]))
    spectra = evaluate_cubic(wavelengths)
    spectra[0, 20] = np.nan
    actual = resampler.resample(spectra, np.array([0]))[0]
    assert np.flatnonzero(np.isnan(actual)).tolist() == [0, 20, 21]
    assert np.nanmax(np.abs(actual - evaluate_cubic(CENTRES))) < 1e-3


def test_composed_matrix_equals_resampling_then_product():
    rng = np.random.default_rng(0)
    resampler, input_bands = build_resampler()[0].select_bands(np.arange(10, 50, 7))
    spectra, matrix = rng.random((len(COLUMNS), 60), "float32"), rng.random((3, 6), "float32")
    composed = resampler.compose(matrix, input_bands)
    expected = resampler.resample(spectra[:, input_bands], COLUMNS) @ matrix.T
    assert_allclose(np.einsum("cb,cbr->cr", spectra[:, : composed.shape[1]], composed), expected, rtol=1e-5)
