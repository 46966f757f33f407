import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh, subspace_angles, toeplitz
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from grsir import SPCR, InputError

T = np.linspace(0, 1, 15) ** 2  # uneven


def make_sample(n=80, p=10, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    X = 5 + rng.normal(size=(n, p)) @ toeplitz(0.3 ** np.arange(p))
    beta = np.zeros((p, len(T)))
    beta[[1, 2]], beta[6] = np.cos(np.pi * T), 2 * T
    return X, 1 + T + X @ beta + rng.normal(0, noise, (n, len(T))), beta


def compute_dense_moments(X, Y):
    X = X - X.mean(axis=0)
    cross = X.T @ Y / len(X)
    return X.T @ X / len(X), np.trapezoid(cross[:, None] * cross, T)


def test_the_exact_form_solves_the_generalised_eigenproblem():
    X, Y, _ = make_sample()
    Sx, Sxy = compute_dense_moments(X, Y)
    expected = eigh(Sxy, Sx)[1][:, :-4:-1]
    np.testing.assert_allclose(abs(SPCR(3, solver="exact").fit(X, Y, T).directions_.T), abs(expected), atol=1e-8)


@pytest.mark.parametrize(("noise", "angle"), [(0, 1e-7), (0.3, 0.01)])
def test_both_forms_span_one_space_when_sxy_has_rank_k(noise, angle):
    X, Y, _ = make_sample(noise=noise)
    exact, convex = SPCR(2, solver="exact").fit(X, Y, T), SPCR(2, alpha=0).fit(X, Y, T)
    assert subspace_angles(exact.directions_.T, convex.directions_.T).max() < angle


@given(st.integers(0, 99), st.sampled_from([10, 60]), st.floats(0.002, 0.3), st.sampled_from([1e-5, 1, 1e5]))
def test_the_lasso_form_meets_its_optimality_conditions(seed, p, fraction, unit):
    X, Y, _ = make_sample(30, p, seed=seed)
    Sx, Sxy = compute_dense_moments(unit * X, Y)
    values, vectors = np.linalg.eigh(Sxy)
    U = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1])
    alpha = fraction * np.abs(Sx @ U).max()

    V = SPCR(2, alpha=alpha, refit=False).fit(unit * X, Y, T).directions_.T

    U *= np.where((V * (Sx @ U)).sum(axis=0) < 0, -1, 1)  # an eigenvector's sign is arbitrary
    slope = Sx @ (U - Sx @ V) / alpha
    assert np.abs(slope).max() < 1 + 1e-5
    np.testing.assert_allclose(slope[V != 0], np.sign(V[V != 0]), atol=1e-5)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_fit_recovers_true_curves_when_p_exceeds_n(noise):
    X, Y, beta = make_sample(80, 120, noise)
    model = SPCR().fit(X, Y, T)
    assert model.n_components_ == 2
    assert np.flatnonzero(model.support_).tolist() == [1, 2, 6]
    np.testing.assert_allclose(model.coef_, beta.T, atol=1e-8 + noise / 2)
    np.testing.assert_allclose(model.predict(X + 1), (X + 1) @ model.coef_.T + model.intercept_)
    np.testing.assert_allclose(model.predict(X), 1 + T + X @ beta, atol=1e-8 + 2 * noise)


def test_fit_recovers_a_signal_orthogonal_to_the_leading_components():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 20)) * np.repeat([3, 1], [5, 15])
    Y = np.outer(X[:, 12], 1 + T) + rng.normal(0, 0.2, (400, len(T)))
    assert SPCR().fit(X[:200], Y[:200], T).score(X[200:], Y[200:]) > 0.9
    assert make_pipeline(PCA(5), LinearRegression()).fit(X[:200], Y[:200]).score(X[200:], Y[200:]) < 0.1


def test_pure_noise_gives_the_mean_curve():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(40, 60)), rng.normal(size=(40, 6))
    model = SPCR().fit(X, Y)
    assert not model.support_.any()
    np.testing.assert_allclose(model.predict(X[:1])[0], Y.mean(axis=0))


def test_times_are_weighted_by_their_spacing():
    X = np.random.default_rng(0).normal(size=(200, 2))
    # The first predictor drives most columns, but they cover little time.
    t, Y = np.array([0, 0.01, 0.02, 0.03, 0.04, 0.05, 1]), X[:, [0, 0, 0, 0, 0, 1, 1]]
    order = [6, 2, 0, 5, 1, 4, 3]
    assert abs(SPCR(1, alpha=0).fit(X, Y).directions_).argmax() == 0
    assert abs(SPCR(1, alpha=0).fit(X, Y[:, order], t[order]).directions_).argmax() == 1


def test_scaling_makes_the_fit_independent_of_units():
    X, Y, _ = make_sample()
    units = np.geomspace(1e-4, 1e4, 10)
    first, second = SPCR(scale=True).fit(X, Y), SPCR(scale=True).fit(X * units, Y)
    np.testing.assert_allclose(second.coef_ * units, first.coef_, atol=1e-8)


def test_constant_and_repeated_columns_change_no_prediction():
    X, Y, _ = make_sample()
    padded = np.column_stack([X, X[:, 6], np.full(len(X), 0.1)])
    np.testing.assert_allclose(SPCR().fit(padded, Y).predict(padded), SPCR().fit(X, Y).predict(X), atol=0.05)


@pytest.mark.parametrize(
    ("settings", "t", "message"),
    [
        ({"alpha": -1}, T, "alpha must"),
        ({"n_components": 11}, T, "only 10"),
        ({"solver": "newton"}, T, "solver must"),
        ({"solver": "exact", "alpha": 0.1}, T, "no penalty"),
        ({}, T[1:], "one time for each"),
        ({}, T.round(1), "distinct"),
    ],
)
def test_bad_settings_are_named(settings, t, message):
    with pytest.raises(InputError, match=message):
        SPCR(**settings).fit(*make_sample()[:2], t)


def test_the_exact_form_refuses_a_wide_table():
    with pytest.raises(InputError, match="fewer predictors"):
        SPCR(solver="exact").fit(*make_sample(10, 10)[:2])
