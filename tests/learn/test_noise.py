import numpy as np
import pytest

from grsir.learn.noise import estimate_noise


def test_noise_is_estimated_for_each_band(unseen):
    ratio = estimate_noise(unseen.spectra.values) / unseen.noise.values
    assert np.median(ratio) == pytest.approx(1, abs=0.05)
    # In the few bands that make a component almost alone, noise cannot be told from signal, and comes out high.
    assert np.sum(np.abs(ratio - 1) > 0.25) <= 4 and 0.75 < ratio.min() < ratio.max() < 2


def test_noise_of_simulated_spectra_is_negligible(polar):
    assert estimate_noise(polar.spectra.values).max() < 1e-4


def test_noise_needs_enough_spectra(unseen):
    assert estimate_noise(unseen.spectra.values[:10]) is None


def test_noise_is_estimated_with_missing_values_in_every_spectrum(unseen):
    spectra = np.where(np.random.default_rng(0).random(unseen.spectra.shape) < 0.03, np.nan, unseen.spectra.values)
    assert np.isnan(spectra).any(axis=1).mean() > 0.99
    assert np.median(estimate_noise(spectra) / unseen.noise.values) == pytest.approx(1, abs=0.08)
