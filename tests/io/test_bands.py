import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cube_files import make_random_cube, write_envi
from grsir.core.bands import can_resample, match_bands, resample
from grsir.core.cube import Bands
from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.planes import open_mask
from grsir.io.cubes.survey import find_usable_bands, sample_spectra
from grsir.io.tables.text import read_table

COARSE = 1 + 0.0135 * np.arange(100)
# Three overlapping detectors, stored in OMEGA's order.
DETECTORS = np.concatenate(
    [0.92813 + 0.0139 * np.arange(128), 2.528 + 0.0202 * np.arange(128), 0.364 + 0.0074 * np.arange(96)]
)


def make_bands(centres, fwhm=None, good=None):
    count = len(centres)
    return Bands(
        np.array(centres), fwhm and np.full(count, fwhm), np.ones(count, bool) if good is None else np.array(good)
    )


@given(st.integers(0, 999))
def test_match_bands_finds_any_subset_in_any_order(seed):
    rng = np.random.default_rng(seed)
    order, selected = rng.permutation(352), rng.choice(352, rng.integers(1, 352), replace=False)
    assert_array_equal(
        order[match_bands(make_bands(DETECTORS[selected]), make_bands(DETECTORS[order].astype("f4")))], selected
    )


def test_match_bands_tolerates_small_fraction_of_width():
    assert_array_equal(match_bands(make_bands(COARSE), make_bands(COARSE + 0.001)), np.arange(100))
    assert (match_bands(make_bands(COARSE), make_bands(COARSE + 0.004)) == -1).all()


def test_match_bands_does_not_substitute_neighbour():
    assert match_bands(make_bands(COARSE), make_bands(np.delete(COARSE, 5)))[4:7].tolist() == [4, -1, 5]


def test_match_bands_pairs_duplicates_one_to_one_and_prefers_good_ones():
    available = make_bands([1.0, 1.1, 1.1, 1.2], good=[True, False, True, True])
    assert match_bands(make_bands([1.0, 1.1]), available).tolist() == [0, 2]
    assert match_bands(make_bands([1.0, 1.2, 1.2]), available).tolist() == [0, 3, -1]


@pytest.mark.parametrize(
    "available",
    [
        make_bands(np.arange(1, 2.5, 0.00655)),
        make_bands(COARSE, 0.0066),
        make_bands(np.arange(1, 2.5, 0.0005)),
        make_bands(COARSE + 2),
    ],
)
def test_match_bands_rejects_another_instrument(available):
    assert (match_bands(make_bands(COARSE, 0.0135), available) == -1).all()


def compute_absorption(wavelength, sigma):
    """A Gaussian absorption of fixed area, which a Gaussian response widens by adding variances."""
    return 0.8 - 0.002 / sigma * np.exp(-0.5 * ((wavelength - 1.435) / sigma) ** 2)


def test_resample_equals_analytic_convolution():
    fine = np.random.default_rng(0).permutation(np.arange(0.9, 2.5, 0.002))
    resampled = resample(
        compute_absorption(fine, np.hypot(0.005, 0.004 / 2.3548)), make_bands(fine, 0.004), make_bands(COARSE, 0.0135)
    )
    assert_allclose(resampled, compute_absorption(COARSE, np.hypot(0.005, 0.0135 / 2.3548)), atol=1e-4)


def test_resample_gives_nan_outside_coverage():
    fine = np.concatenate([np.arange(1.05, 1.5, 0.002), np.arange(1.7, 2.5, 0.002)])
    values = np.where(np.abs(fine - 2) < 0.02, np.nan, 0.5)
    resampled = resample(values[None], make_bands(fine), make_bands([1.0, 1.2, 1.6, 2.0], 0.01))
    assert_allclose(resampled, [[np.nan, 0.5, np.nan, np.nan]], rtol=1e-6)
    assert can_resample(make_bands(fine), make_bands([1.0, 1.2, 1.6], 0.01)).tolist() == [False, True, False]


def test_cannot_resample_to_finer_bands():
    assert not can_resample(make_bands(COARSE), make_bands(np.arange(1.05, 1.5, 0.002))).any()


def test_dead_outlying_and_bad_bands_are_not_usable(tmp_path):
    values, centres = make_random_cube(20, 30, 10)
    values[1], values[2], values[3], values[4, ::2] = 65535, 0, 0.3, 500
    values[6, :3], values[:, :, :6] = np.nan, -9999  # a few missing values, and a wide margin of fill, are harmless
    path = write_envi(tmp_path / "a.img", values[::-1], centres[::-1], bbl=(np.arange(20) != 5)[::-1] * 1)
    assert_array_equal(find_usable_bands(path).wavelength, np.delete(centres, [1, 2, 3, 4, 5]))


def check_one_detector_in_each_overlap(centres):
    short = centres[:128]
    expected = np.sort(np.concatenate([short, centres[(centres < short[0] - 0.007) | (centres > short[-1] + 0.007)]]))
    for order in (np.arange(352), np.arange(352)[::-1], np.argsort(centres), np.random.default_rng(0).permutation(352)):
        assert_array_equal(find_usable_bands(make_bands(centres[order])).wavelength, expected)


def test_usable_bands_keep_one_detector_in_each_overlap():
    check_one_detector_in_each_overlap(DETECTORS)


def test_usable_bands_of_omega_keep_one_detector_in_each_overlap(shared):
    check_one_detector_in_each_overlap(
        read_table(shared / "data/instruments/omega_channels.csv").column("wavelength_um")
    )
    assert len(find_usable_bands(shared / "bench/polar_test_ideal.nc").wavelength) == 184


@given(st.integers(0, 999))
def test_single_detector_with_gaps_and_step_change_keeps_all_bands(seed):
    centres = np.concatenate([np.arange(100) * 0.01 + 1, np.arange(100) * 0.005 + 2])
    centres = np.delete(centres, np.random.default_rng(seed).choice(200, 12))
    assert_array_equal(find_usable_bands(make_bands([*centres, centres[7]])).wavelength, centres)


def test_sample_is_spread_over_large_cube():
    values = np.broadcast_to(np.linspace(0.1, 0.9, 3000, dtype="f4")[:, None], (4, 3000, 1000))
    sample = sample_spectra(open_cube(values, wavelengths=COARSE[:4]), 100)
    assert 50 < len(sample) <= 100
    assert np.histogram(sample[:, 0], 4, (0.1, 0.9))[0].min() > 10


def test_sample_lies_in_window_and_mask():
    line_values = np.linspace(0.1, 0.9, 3000, dtype="f4")
    values = np.broadcast_to(line_values[:, None] + np.arange(1000, dtype="f4") / 1e7, (4, 3000, 1000))
    cube = open_cube(values, wavelengths=COARSE[:4])
    mask = open_mask(np.broadcast_to(np.arange(3000)[:, None] % 500 == 7, (3000, 1000)), cube)
    sample = sample_spectra(cube, 100, window=(slice(1000, 2000), slice(0, 20)), mask=mask)
    assert set(np.searchsorted(line_values, sample[:, 0], side="right") - 1) == {1007, 1507}
