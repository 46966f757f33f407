"""GRSIR fitted to a noise-free synthetic table, and applied to noisy samples."""

import numpy as np
import pytest
import xarray as xr
from sklearn.model_selection import KFold

from grsir import GRSIR

pytestmark = pytest.mark.filterwarnings("ignore::grsir.estimators.grsir.ExtrapolationWarning")

BANDS = np.linspace(0, 1, 30)
SETTINGS = {"prior": "ridge", "slices": 10}


def make_spectra(count, seed, noise=0.0):
    """Return spectra with two overlapping absorption bands on a sloping continuum, and the first band's depth."""
    rng = np.random.default_rng(seed)
    depth, other_depth, slope = rng.uniform(0, 1, (3, count, 1))
    first, second = np.exp(-(((BANDS - np.array([[0.45], [0.5]])) / 0.15) ** 2))
    spectra = (0.6 + 0.2 * slope * BANDS) * np.exp(-0.5 * depth * first - 0.5 * other_depth * second)
    return spectra + noise * rng.normal(size=spectra.shape), depth[:, 0]


def measure_intervals(model, X, y):
    """Return the coverage and the median width."""
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high)), np.median(high - low)


@pytest.fixture(scope="module")
def noise_free_model():
    return GRSIR(**SETTINGS).fit(*make_spectra(600, 0))


@pytest.mark.parametrize("noise", [0.01, np.geomspace(0.002, 0.1, BANDS.size)], ids=["scalar", "by column"])
def test_noise_gives_nominal_coverage_and_a_lower_error(noise_free_model, noise):
    model, (X, y) = GRSIR(noise=noise, **SETTINGS).fit(*make_spectra(600, 0)), make_spectra(2000, 1, noise)
    assert measure_intervals(model, X, y)[0] == pytest.approx(0.9, abs=0.03)
    assert model.score(X, y) > max(0.8, noise_free_model.score(X, y))


def test_noise_gives_the_optimal_linear_direction():
    """With X = y s + noise, the optimal direction is s / noise²."""
    y, signal, noise = np.linspace(0, 1, 100), np.array([1.0, 1, 2]), np.array([0.1, 0.2, 0.4])
    direction = GRSIR(prior="none", noise=noise).fit(np.outer(y, signal), y).directions_[0]
    np.testing.assert_allclose(direction, signal / noise**2 / np.linalg.norm(signal / noise**2), atol=0.05)


@pytest.mark.parametrize("cv", [5, KFold(3)], ids=repr)
def test_noise_replicates_of_a_small_table_do_not_narrow_the_intervals(cv):
    model = GRSIR(noise=0.003, cv=cv, tau=1e-6, **SETTINGS).fit(*make_spectra(60, 0))
    assert measure_intervals(model, *make_spectra(2000, 1, 0.003))[0] > 0.85


@pytest.mark.parametrize("noise", [1e-4, 1e-3, 0.03])
def test_intervals_cover_undeclared_noise(noise_free_model, noise):
    assert measure_intervals(noise_free_model, *make_spectra(2000, 1, noise))[0] > 0.85


@pytest.mark.parametrize("count", [1, 2])
def test_intervals_cover_noise_above_the_declared_level(count):
    model = GRSIR(count, noise=0.003, tau=1e-6, **SETTINGS).fit(*make_spectra(600, 0))
    assert 0.85 < measure_intervals(model, *make_spectra(300, 1, 0.015))[0] < 0.97


def test_intervals_do_not_widen_within_the_training_span(noise_free_model):
    assert measure_intervals(noise_free_model, *make_spectra(2000, 1))[0] == pytest.approx(0.9, abs=0.03)


def test_intervals_cover_a_linear_response_beyond_the_training_range():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (200, 1))
    model = GRSIR(prior="none").fit(X, 2 * X[:, 0] + rng.normal(0, 0.01, 200))
    assert measure_intervals(model, [[-3.0], [1.5], [10.0]], np.array([-6, 3, 20]))[0] == 1


@pytest.mark.parametrize("is_declared", [True, False])
def test_intervals_cover_the_noisy_benchmark(shared, is_declared):
    train, test = (xr.load_dataset(shared / f"bench/polar_{name}.nc") for name in ("train", "test_ideal"))
    train, noise = train.isel({train.spectra.dims[0]: slice(2000)}), train.noise.values if is_declared else None
    model = GRSIR(noise=noise, slices=20, prior="ridge").fit(train.spectra.values, np.log(train.co2_grain_um.values))
    coverage, width = measure_intervals(model, test.spectra.values, np.log(test.co2_grain_um.values))
    assert coverage > 0.85
    assert not is_declared or (coverage < 0.95 and width < np.log(test.co2_grain_um.values).std())
