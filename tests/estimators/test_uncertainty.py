"""Groups of rows, and intervals, on synthetic data."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from grsir import GRSIR, SPCR, InputError
from grsir.estimators.folds import TrainingData
from studies.estimator_coverage import Design, measure_coverage

pytestmark = pytest.mark.filterwarnings("ignore::grsir.estimators.grsir.ExtrapolationWarning")


@pytest.mark.parametrize("estimator", [GRSIR(), GRSIR(2), GRSIR(cv=GroupKFold(3)), SPCR()], ids=repr)
def test_the_order_of_the_rows_changes_nothing(estimator):
    rng = np.random.default_rng(0)
    X, y, groups = Design(30, 12, 0.8, scans=2).draw_sample(rng, 30)
    y, order = y.round(1), rng.permutation(60)  # with ties
    groups = groups if estimator.cv != 5 else None
    first = estimator.fit(X, y, groups=groups).predict(X)
    second = estimator.fit(X[order], y[order], groups=None if groups is None else groups[order]).predict(X)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    "cv", [4, GroupKFold(4), PredefinedSplit(np.arange(40) // 10)], ids=lambda cv: type(cv).__name__
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_no_group_is_split_between_the_sides_of_a_fold(cv):
    X, y, groups = Design(8, 5, scans=5).draw_sample(np.random.default_rng(0), 8)
    data = TrainingData.from_arguments(X, y, [f"mix {group}" for group in groups], cv)
    folds = data.split(cv, 0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(40))
    assert all(not set(data.y[train]) & set(data.y[test]) for train, test in folds)


def test_repeat_scans_do_not_narrow_the_intervals():
    rng, design = np.random.default_rng(0), Design(30, 40, kind="linear", scans=4)
    (X, y, groups), (new_X, new_y, _) = design.draw_sample(rng, 30), design.draw_sample(rng, 200)
    grouped, ungrouped = (GRSIR(prior="ridge", basis="polynomial", degree=1).fit(X, y, g) for g in (groups, None))
    low, high = grouped.predict_interval(new_X).T
    assert np.mean((low <= new_y) & (new_y <= high)) > 0.8
    # At the training rows, no novelty widens the intervals.
    assert np.diff(grouped.predict_interval(X)).mean() > 2 * np.diff(ungrouped.predict_interval(X)).mean()


@pytest.mark.parametrize("kind", [GRSIR, SPCR])
def test_model_selection_routes_groups(kind):
    X, y, groups = Design(60, 5, kind="linear", scans=2).draw_sample(np.random.default_rng(0), 60)
    estimator, outer = kind(cv=GroupKFold(2)), GroupKFold(2)
    with pytest.raises(InputError, match="needs fit"):
        estimator.fit(X, y)
    assert cross_val_score(estimator, X, y, groups=groups, cv=outer, params={"groups": groups}).mean() > 0.3
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(make_pipeline(StandardScaler(), estimator), {}, cv=outer, error_score="raise")
        assert search.fit(X, y, groups=groups).best_score_ > 0.3


def test_intervals_have_nominal_coverage():
    new_y, coefficients, _ = measure_coverage(
        Design(120, 12, 0.5, "growing noise"), replicates=10, resamples=40, slices=8, cutoff=12
    )
    assert 0.85 <= new_y <= 0.95
    assert 0.85 <= coefficients <= 0.95


@pytest.fixture(scope="module")
def heteroscedastic():
    X, y, _ = Design(300, 5, kind="growing noise").draw_sample(np.random.default_rng(0), 300)
    table = pd.DataFrame(X, columns=list("abcde"))
    return GRSIR(prior="none", slices=8).fit(table, y), table, y


def test_intervals_widen_with_the_noise_of_y(heteroscedastic):
    model, table, _ = heteroscedastic
    narrow, wide = np.diff(
        model.predict_interval(pd.DataFrame([[-1, 1, 0, 0, 0], [1, -1, 0, 0, 0]], columns=table.columns))
    )
    assert wide > 2 * narrow


def test_summary_is_labelled_by_predictor(heteroscedastic):
    model = heteroscedastic[0]
    summary = model.summary(resamples=30).loc[1]
    assert summary["coefficient"].to_dict() == dict(zip("abcde", model.directions_[0], strict=True))
    assert summary.loc["a", "low"] > 0.5 and summary.loc["b", "high"] < -0.5


def test_summary_warns_with_few_samples(heteroscedastic):
    _, X, y = heteroscedastic
    with pytest.warns(UserWarning, match="rests on the prior"):
        GRSIR(tau=1, cutoff=3, slices=3).fit(X[:12], y[:12]).summary(resamples=20)
