"""The NumPy core against dense solutions of the formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grsir.estimators.bases import Custom, Slices, compute_slice_edges
from grsir.estimators.covariance import decompose
from grsir.estimators.priors import PRIORS, WITH_CUTOFF, WITH_TAU, list_candidate_penalties


def compute_slice_labels(y, slices):
    return np.searchsorted(compute_slice_edges(y, slices), y)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(2, 9))
def test_slices_are_ordered_never_empty_and_keep_ties_together(values, count):
    y = np.sort(values)
    labels = compute_slice_labels(y, count)
    assert np.unique(labels).tolist() == list(range(min(count, len(set(values)))))
    assert (np.diff(labels) >= 0).all()
    assert not np.diff(labels)[np.diff(y) == 0].any()


def test_slices_are_even_and_edges_are_inclusive():
    assert np.bincount(compute_slice_labels(np.arange(100), 10)).tolist() == [10] * 10
    assert compute_slice_labels(np.arange(6), [-3, 1, 1.5, 3]).tolist() == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("n", [40, 20_000])
def test_the_slice_basis_gives_the_between_slice_covariance(n):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, n)
    X = rng.normal(size=(n, 3)) + labels[:, None] ** [0, 1, 2]
    means = np.array([X[labels == label].mean(axis=0) for label in range(4)])
    for basis in Slices(4), Custom(lambda y: np.eye(4)[y]):
        factor = basis.fit(labels).compute_factor(X, labels)
        np.testing.assert_allclose(factor.T @ factor, np.cov(means[labels].T, bias=True), atol=1e-10)


@pytest.mark.parametrize(("n", "p"), [(30, 5), (8, 40), (30_000, 20)])
def test_decomposition_reconstructs_the_covariance(n, p):
    X = (1000 + np.random.default_rng(0).normal(size=(n, p))).astype(np.float32)
    variances, axes = decompose(X)
    assert len(variances) == min(n - 1, p)
    np.testing.assert_allclose((axes * variances) @ axes.T, np.cov(X.T.astype(float), bias=True), atol=1e-10)


@pytest.mark.parametrize("prior", PRIORS)
def test_candidates_vary_just_the_settings_of_the_prior(prior):
    taus, cutoffs = map(set, zip(*list_candidate_penalties(np.geomspace(1, 1e-6, 40), prior), strict=True))
    assert len(taus) > 10 if prior in WITH_TAU else taus == {None}
    assert {1, 40} < cutoffs if prior in WITH_CUTOFF else cutoffs == {None}
