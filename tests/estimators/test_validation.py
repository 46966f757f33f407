import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grsir.estimators.validation import compute_conformal_quantile, split_groups


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40), st.integers(2, 6))
def test_split_groups_partitions_whole_groups(labels, fold_count):
    labels = np.array(labels)
    folds = split_groups(labels, fold_count, np.random.default_rng(0))
    assert len(folds) == min(fold_count, len(set(labels)))
    assert sorted(np.concatenate([validation for _, validation in folds])) == list(range(len(labels)))
    for train, validation in folds:
        assert len(train) + len(validation) == len(labels)
        assert not set(labels[train]) & set(labels[validation])


@pytest.mark.parametrize(("count", "expected"), [(9, 9 / 10), (14, 14 / 15), (19, 18 / 20)])
def test_conformal_quantile_has_exact_finite_sample_coverage(count, expected):
    scores = np.random.default_rng(0).random((20_000, count))  # a new uniform score is below q with probability q
    assert compute_conformal_quantile(scores, 0.9).mean() == pytest.approx(expected, abs=0.002)


def test_conformal_quantile_ignores_nan():
    scores = np.column_stack([np.arange(20.0), np.r_[np.arange(9.0), np.full(11, np.nan)]])
    assert compute_conformal_quantile(scores, 0.9, axis=0).tolist() == [18, 8]


def test_conformal_quantile_is_unbounded_with_too_few_independent_samples():
    assert compute_conformal_quantile(np.arange(100), 0.9, sample_count=5) == np.inf
    assert compute_conformal_quantile(np.arange(100), 0.9, sample_count=5, clip=True) == 99
