"""The random sampler and the Gaussian process, against their analytic distributions."""

import numpy as np
import pytest
from scipy.stats import kstest

from forward_models.observation.errors import InstrumentEffects, apply_instrument_effects
from forward_models.sampling import GaussianProcess, RandomSampler


@pytest.fixture
def sampler():
    return RandomSampler(4001, np.random.default_rng(0))


def test_normal_variates_are_normal_and_independent(sampler):
    values = sampler.sample_normal(2.0, 7)
    assert values.dtype == np.float32
    assert kstest(values.ravel() / 2, "norm").pvalue > 0.01
    assert np.corrcoef(values.T) == pytest.approx(np.eye(7), abs=4 / np.sqrt(sampler.count))


@pytest.mark.parametrize(("low", "high", "neutral"), [(-1, 2, 0), (1, 2, 1), (-3, -2, -2)])
def test_sparse_uniform_is_otherwise_nearest_to_zero(sampler, low, high, neutral):
    values = sampler.sample_sparse_uniform(0.3, low, high)
    assert np.mean(values == neutral) == pytest.approx(0.7, abs=0.03)
    assert kstest(values[values != neutral], "uniform", (low, high - low)).pvalue > 0.01


def test_gaussian_process_has_squared_exponential_covariance(sampler):
    position = np.linspace(0, 1, 250)
    functions = GaussianProcess(position, {0.05: 0.75, np.inf: 0.25}, std=2.0).sample(sampler, 0.5)
    expected = 0.25 + 0.75 * np.exp(-0.5 * ((position[:, None] - position) / 0.05) ** 2)
    assert functions.T @ functions / sampler.count == pytest.approx(expected, abs=0.1)


def test_instrument_effects_follow_their_equation():
    rng = np.random.default_rng(0)
    wavelength, spectra = np.sort(rng.uniform(1, 3, 9)), rng.uniform(0.2, 1, (5, 9))
    ground, transmission = rng.uniform(0.3, 1, (2, 9))
    (fraction, power, shift, gain, tilt, offset), ripple = rng.random((6, 5, 1)), rng.normal(0, 0.1, (5, 9))
    effects = InstrumentEffects(ground, fraction, transmission, power, shift / 100, gain, tilt, ripple, offset)
    mixed = ((1 - fraction) * spectra + fraction * ground) * transmission**power
    shifted = mixed + shift / 100 * np.gradient(mixed, axis=1) / np.gradient(wavelength)
    expected = shifted * np.exp(gain + tilt * (wavelength - wavelength.mean()) + ripple) + offset
    assert apply_instrument_effects(spectra, wavelength, effects) == pytest.approx(expected)
