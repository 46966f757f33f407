import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import subspace_angles, toeplitz

from grsir import GRSIR, InputError
from grsir.estimators.grsir import ExtrapolationWarning

pytestmark = pytest.mark.filterwarnings("ignore::grsir.estimators.grsir.ExtrapolationWarning")


def make_sample(n=120, p=8, seed=0):
    rng = np.random.default_rng(seed)
    X = 3 + rng.normal(size=(n, p)) @ toeplitz(0.6 ** np.arange(p))
    return X, np.exp((X[:, 0] - X[:, 3]) / 2) + rng.normal(0, 0.1, n)


def build_dense_prior(name, S, tau, cutoff):
    d, q = np.linalg.eigh(S)
    d, q = d[-cutoff:], q[:, -cutoff:]
    return {
        "ridge": np.eye(len(S)) / tau,
        "pca-sir": (q / d) @ q.T,
        "pca-ridge": q @ q.T / tau,
        "tikhonov": S / tau,
        "pca-tikhonov": (q * d) @ q.T / tau,
        "matrix": toeplitz(0.9 ** np.arange(len(S))),
    }[name]


@pytest.mark.parametrize("shape", [(120, 8), (20, 45)])
@pytest.mark.parametrize("name", ["ridge", "pca-sir", "pca-ridge", "tikhonov", "pca-tikhonov", "matrix"])
def test_each_prior_agrees_with_its_dense_formulas(name, shape):
    X, y = make_sample(*shape)
    s = np.eye(4)[np.argsort(np.argsort(y)) * 4 // len(y)][:, :3]
    joint = np.cov(s.T, X.T, bias=True)
    W, M, S = joint[:3, :3], joint[:3, 3:], joint[3:, 3:]
    G, prior = M.T @ np.linalg.solve(W, M), build_dense_prior(name, S, 0.7, 5)
    values, vectors = np.linalg.eig(np.linalg.solve(prior @ S + np.eye(len(S)), prior @ G))
    order = np.argsort(-values.real)[:2]

    settings = {"prior": prior} if name == "matrix" else {"prior": name, "tau": 0.7, "cutoff": 5}
    model = GRSIR(2, slices=4, **settings).fit(X, y)

    np.testing.assert_allclose(model.eigenvalues_, values.real[order], rtol=1e-8)
    np.testing.assert_allclose(np.abs(np.diag(model.directions_ @ vectors[:, order].real)), 1, rtol=1e-8)
    b, value = model.directions_[0], values.real[order[0]]
    V = S - value * np.outer(S @ b, S @ b) / (b @ S @ b)
    eta = b @ np.linalg.pinv(prior, hermitian=True, rtol=1e-10) @ b / (b @ S @ b)
    c = np.linalg.solve(W, M @ b) / ((1 + eta) * b @ V @ b)
    np.testing.assert_allclose(model.covariance_, V, atol=1e-9)
    np.testing.assert_allclose(model.coordinate(y), s @ c, atol=1e-7)
    np.testing.assert_allclose(model.mean_, X.mean(axis=0) - (s.mean(axis=0) @ c) * V @ b, atol=1e-7)
    np.testing.assert_allclose(model.explained_share_, [row @ G @ row / (row @ S @ row) for row in model.directions_])


def test_vanishing_ridge_gives_sir():
    X, y = make_sample()
    sir = GRSIR(prior="none", slices=6).fit(X, y)
    np.testing.assert_allclose(
        GRSIR(prior="ridge", tau=1e-10, slices=6).fit(X, y).directions_, sir.directions_, atol=1e-8
    )


def test_pca_sir_halves_the_eigenvalue():
    X, y = make_sample()
    sir = GRSIR(prior="none", slices=6).fit(X, y)
    np.testing.assert_allclose(GRSIR(prior="pca-sir", cutoff=8, slices=6).fit(X, y).eigenvalues_, sir.eigenvalues_ / 2)


@pytest.mark.parametrize("basis", [lambda y: np.column_stack([y, y**2]), "polynomial", "spline"])
def test_fit_recovers_cooks_model(basis):
    rng = np.random.default_rng(0)
    mu, b, V = np.array([1.0, -2, 3, 0]), np.array([0.6, 0, 0.8, 0]), toeplitz([1, 0.5, 0.2, 0])
    y = rng.uniform(-1, 2, 40_000)
    c = y + 0.5 * y**2
    X = mu + np.outer(c, V @ b) + rng.multivariate_normal(np.zeros(4), V, len(y))

    model = GRSIR(prior="none", basis=basis).fit(X, y)

    np.testing.assert_allclose(model.directions_[0], b, atol=0.02)
    np.testing.assert_allclose(model.covariance_, V, atol=0.03)
    assert model.signal_to_noise_ == pytest.approx(c.var() * b @ V @ b, rel=0.03)
    # A constant can move between c(y) and mu. The true basis has c(0) = 0.
    shift = 0 if callable(basis) else model.coordinate(0.0)[0]
    np.testing.assert_allclose(model.coordinate(y) - shift, c, atol=0.1)
    np.testing.assert_allclose(model.mean_ + shift * V @ b, mu, atol=0.05)


def test_athletes_match_the_published_analysis(shared):
    table = pd.read_csv(shared / "data/real/tables/ais.csv")
    published = json.loads((shared / "data/real/tables/ais_sir_published.json").read_text())
    X = np.log(table[[name[4:-1] for name in published["predictors"]]])

    model = GRSIR(4, prior="none", slices=[51.75, 54.78, 58, 63.04, 68, 75, 82, 106]).fit(X, table["LBM"])

    assert [float(f"{value:.4g}") for value in model.eigenvalues_] == published["eigenvalues"]
    signs = np.sign((model.directions_ * published["directions"]).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(model.directions_ * signs, published["directions"], atol=1e-5)
    actual, tests = model.dimension_test()[:4], pd.DataFrame(published["dimension_tests"])
    assert [float(f"{value:.4g}") for value in actual["statistic"]] == tests["statistic"].tolist()
    assert actual["df"].tolist() == tests["df"].tolist()
    np.testing.assert_allclose(actual["p_value"], tests["p_value"], atol=1e-7)


def test_octane_is_predicted_about_as_well_as_by_published_pls(shared):
    table = pd.read_csv(shared / "data/real/tables/gasoline.csv")
    X, y = table.drop(columns="octane"), table["octane"]
    assert np.sqrt(np.mean((GRSIR().fit(X[:50], y[:50]).predict(X[50:]) - y[50:]) ** 2)) < 1.5 * 0.234


@pytest.mark.parametrize("dimension", [1, 2])
def test_auto_selects_the_true_dimension(dimension):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 5))
    truth = X[:, 0] / (0.5 + (X[:, 1] + 1.5) ** 2) if dimension == 2 else np.tanh(X[:, 0])
    y = truth + rng.normal(0, 0.1, len(X))

    model = GRSIR("auto", prior="ridge").fit(X[:800], y[:800])

    assert model.n_components_ == dimension
    assert subspace_angles(model.directions_.T, np.eye(5)[:, :dimension]).max() < 0.2
    assert model.score(X[800:], truth[800:]) > 0.93
    p_values = GRSIR(prior="none", slices=10).fit(X, y).dimension_test()["p_value"]
    assert (p_values < 0.01).sum() == dimension


@pytest.mark.parametrize("sign", [1, -1])
def test_the_index_rises_with_y(sign):
    X, y = make_sample()
    assert np.corrcoef(GRSIR(prior="ridge").fit_transform(X, sign * y)[:, 0], sign * y)[0, 1] > 0.8


@pytest.mark.parametrize("prior", ["pca-ridge", "tikhonov"])
def test_automatic_settings_do_not_depend_on_units(prior):
    X, y = make_sample(60)
    first, second = GRSIR(prior=prior).fit(X, y), GRSIR(prior=prior).fit(X * 1e-7, y * 1e6 + 1e9)
    np.testing.assert_allclose(first.directions_, second.directions_, atol=1e-7)


def test_a_column_in_tiny_units_is_not_penalised_away():
    X = np.random.default_rng(0).normal(size=(100, 4)) * [1e6, 1e3, 1, 1e-3]
    assert GRSIR().fit(X, X[:, 3]).score(X, X[:, 3]) > 0.99


def test_constant_and_repeated_columns_change_no_prediction():
    X, y = make_sample()
    padded = np.column_stack([X, X[:, 0], np.full(len(X), 0.1)])
    model = GRSIR(prior="none", slices=5)
    np.testing.assert_allclose(model.fit(padded, y).predict(padded), model.fit(X, y).predict(X), atol=1e-6)


def test_a_wide_table_needs_no_p_by_p_matrix():
    rng = np.random.default_rng(0)
    y = rng.normal(size=25)
    X = rng.normal(size=(25, 20_000)) + y[:, None]
    tracemalloc.start()
    model = GRSIR(tau=1.0, slices=4).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * X.nbytes
    assert model.directions_[0].sum() / np.sqrt(20_000) > 0.9


@pytest.mark.parametrize("count", [1, 2])
def test_prediction_never_extrapolates_silently(count):
    X, y = make_sample()
    model = GRSIR(count, prior="none", slices=6).fit(X, y)
    new = X.mean(axis=0) + np.outer([0, 50, 500], model.directions_[0])
    with pytest.warns(ExtrapolationWarning, match="beyond"):
        predicted = model.predict(new)
    assert model.outside(new).tolist() == [False, True, True]
    assert predicted[0] < predicted[1] == pytest.approx(predicted[2], rel=0.2)
    assert not model.outside(X).any()


def test_link_is_extrapolated_for_a_tenth_of_its_range():
    X = np.linspace(0, 10, 50)[:, None]
    predicted = GRSIR(prior="none").fit(X, 2 * X[:, 0]).predict([[-9], [-0.5], [10.5], [99]])
    np.testing.assert_allclose(predicted, [-2, -1, 21, 22], atol=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "lasso"}, "Choose one of"),
        ({"prior": np.eye(3)}, "8 x 8"),
        ({"prior": np.diag([1.0] * 7 + [-1])}, "semi-definite"),
        ({"prior": np.triu(np.ones((8, 8)))}, "symmetric"),
        ({"noise": -1}, "noise must be finite"),
        ({"noise": [0.1, 0.2]}, "one value or 8"),
        ({"cv": 1}, "cv must"),
        ({"tau": -1}, "tau must"),
        ({"cutoff": 2.5}, "cutoff must"),
        ({"slices": 1}, "at least 2"),
        ({"slices": [3, 1]}, "increasing"),
        ({"slices": [1e9]}, "one slice"),
        ({"slices": 3, "n_components": 3}, "only 2"),
        ({"slices": 3, "basis": "spline"}, "only one of"),
        ({"basis": "fourier"}, "basis must"),
        ({"basis": lambda y: [y, y**2]}, "one row for each"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        GRSIR(**{"prior": "none"} | settings).fit(*make_sample())


def test_plain_sir_warns_on_a_wide_table():
    with pytest.warns(UserWarning, match="Use a prior"):
        GRSIR(prior="none", slices=3).fit(*make_sample(10, 20))


def test_dimension_test_requires_plain_sir():
    with pytest.raises(InputError, match="only for plain SIR"):
        GRSIR(tau=1, cutoff=3, slices=3).fit(*make_sample()).dimension_test()


def test_constant_response_is_refused():
    with pytest.raises(InputError, match="same in every sample"):
        GRSIR().fit(make_sample()[0], np.ones(120))
