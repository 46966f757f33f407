import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grsir import InputError
from grsir.model.curve import Curve, fit_curve


@given(st.integers(0, 1000), st.integers(2, 40))
def test_interpolation_matches_numpy(seed, size):
    rng = np.random.default_rng(seed)
    values, index = rng.normal(size=size), np.append(rng.uniform(-3, 5, 50), [-1, 3, np.inf, -np.inf, np.nan])
    expected = np.interp(index, np.linspace(-1, 3, size), values)
    np.testing.assert_allclose(Curve(-1, 3, values)(index), expected, atol=1e-12)


def test_float32_stays_float32_and_the_input_is_untouched():
    index = np.float32([[0.25, 7], [np.nan, -1]])
    curve = Curve(np.float64(0), np.float64(1), np.array([0.0, 4.0]))
    assert curve(index).dtype == np.float32
    assert index[0].tolist() == [0.25, 7]
    assert curve.outside(index).tolist() == [[False, True], [False, True]]


@given(st.integers(0, 1000), st.integers(2, 300), st.sampled_from([1e-9, 1, 1e9]))
def test_a_line_is_reproduced_in_any_units(seed, n, unit):
    index = np.random.default_rng(seed).normal(50, 1, n)
    np.testing.assert_allclose(fit_curve(unit * index, 3 * index)(unit * index), 3 * index, atol=1e-3)


@pytest.mark.parametrize(("n", "limit"), [(50, 0.06), (12_000, 0.01)])
def test_noise_is_averaged_away(n, limit):
    rng = np.random.default_rng(0)
    index = rng.normal(size=n)
    curve = fit_curve(index, np.sin(2 * index) + rng.normal(0, 0.1, n))
    assert np.sqrt(np.mean((curve(index) - np.sin(2 * index)) ** 2)) < limit


def test_dense_centre_does_not_bias_sparse_tails():
    rng = np.random.default_rng(0)
    index = rng.standard_t(2, 12_000)
    curve = fit_curve(index, np.tanh(index) + rng.normal(0, 0.02, len(index)))
    grid = np.linspace(curve.start, curve.stop, 500)
    assert np.abs(curve(grid) - np.tanh(grid)).max() < 0.1


def test_tied_indices_give_their_means():
    index = np.repeat([0.0, 1, 2, 3], 200)
    curve = fit_curve(index, index**2 + np.tile([-1, 1], 400))
    np.testing.assert_allclose(curve([0, 1, 2, 3]), [0, 1, 4, 9], atol=0.1)
    assert fit_curve([2, 2, 2], [1, 2, 6])([0, 2]).tolist() == [3, 3]


def test_a_wide_bandwidth_gives_the_least_squares_line():
    index = np.linspace(0, 10, 101)
    line = np.polynomial.Polynomial.fit(index, index**2, 1)
    assert fit_curve(index, index**2, bandwidth=1e4)(5.0) == pytest.approx(line(5.0), rel=1e-4)


@pytest.mark.parametrize(("index", "bandwidth"), [([0, np.nan], "auto"), ([0, 1], 0), ([0, 1], "wide")])
def test_bad_input_is_refused(index, bandwidth):
    with pytest.raises(InputError):
        fit_curve(index, [0, 1], bandwidth)
