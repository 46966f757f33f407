"""The factor algebra against the textbook conditional Gaussian, on synthetic spectra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from grsir.model.imputer import GaussianImputer, fit_factor_imputer

BAND_COUNT, FACTOR_COUNT, NOISE = 60, 5, 0.01
RNG = np.random.default_rng(0)
LOADINGS = 0.05 * np.cos(np.outer(np.arange(FACTOR_COUNT), np.linspace(0, np.pi, BAND_COUNT)))
GRADIENTS = RNG.normal(0, 10, (2, 3, BAND_COUNT))
CLEAN = 0.6 + RNG.normal(size=(2000, FACTOR_COUNT)) @ LOADINGS
SPECTRA = (CLEAN + RNG.normal(0, NOISE, CLEAN.shape)).astype("float32")
MEAN, COVARIANCE = CLEAN.mean(axis=0), np.cov(CLEAN.T) + NOISE**2 * np.eye(BAND_COUNT)
IMPUTER = fit_factor_imputer(CLEAN, np.full(BAND_COUNT, NOISE), GRADIENTS)
TOLERANCE = 1e-2 * NOISE  # float32 rounding, amplified by the condition number of a wide gap


def compute_conditional(spectrum, is_missing):
    """Return the conditional mean of the missing bands, and the variance that their error adds."""
    cross = COVARIANCE[is_missing][:, ~is_missing]
    coefficients = cross @ np.linalg.inv(COVARIANCE[~is_missing][:, ~is_missing])
    covariance, gradients = COVARIANCE[is_missing][:, is_missing] - coefficients @ cross.T, GRADIENTS[..., is_missing]
    mean = MEAN[is_missing] + coefficients @ (spectrum - MEAN)[~is_missing]
    return mean, np.einsum("pai,ij,paj->p", gradients, covariance, gradients)


def test_factor_model_recovers_covariance():
    assert IMPUTER.factors.shape[1] == FACTOR_COUNT
    assert_allclose(IMPUTER.precision @ COVARIANCE, np.eye(BAND_COUNT), atol=1e-8)


@given(st.integers(0, 999))
def test_impute_gives_conditional_mean_and_variance(seed):
    rng = np.random.default_rng(seed)
    is_missing = rng.random((40, BAND_COUNT)) < rng.choice([0.02, 0.06, 0.4], (40, 1))
    is_missing[:10] = np.abs(np.arange(BAND_COUNT) - rng.integers(BAND_COUNT)) < 9  # one gap, with a shared solve
    spectra = np.where(is_missing, np.float32("nan"), SPECTRA[:40])
    variances = IMPUTER.impute(spectra, is_missing)
    for actual, measured, mask, variance in zip(spectra, SPECTRA, is_missing, variances.T, strict=False):
        expected_mean, expected_variance = compute_conditional(measured, mask)
        assert_allclose(actual[mask], expected_mean, atol=TOLERANCE)
        assert (actual[~mask] == measured[~mask]).all()
        assert_allclose(variance, expected_variance, rtol=1e-5)


def test_dropping_bands_then_imputing_equals_imputing_all():
    is_dropped, is_missing = np.arange(BAND_COUNT) < 10, np.arange(BAND_COUNT) < 14
    marginal, spectra = IMPUTER.drop_bands(is_dropped), SPECTRA[:1, ~is_dropped].copy()
    variance = marginal.imputer.impute(spectra, is_missing[None, ~is_dropped])[:, 0] + marginal.added_variance
    actual = np.append(marginal.coefficients @ spectra[0] + marginal.intercepts, spectra[0, :4])
    expected_mean, expected_variance = compute_conditional(SPECTRA[0], is_missing)
    assert_allclose(actual, expected_mean, atol=TOLERANCE)
    assert_allclose(variance, expected_variance, rtol=1e-5)


@pytest.mark.parametrize(
    "imputer", [IMPUTER, GaussianImputer(MEAN, np.linalg.inv(COVARIANCE), IMPUTER.deviation)], ids=["factor", "dense"]
)
def test_repair_finds_exactly_the_spikes(imputer):
    is_spike = np.random.default_rng(1).random(SPECTRA.shape).argsort(axis=1) < 3
    repaired, is_imputed = imputer.repair(SPECTRA + np.float32(0.4) * is_spike, limit=6)
    assert (is_imputed == is_spike).all()
    assert np.std((repaired - CLEAN)[is_spike]) < NOISE / 2
