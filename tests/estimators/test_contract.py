"""Both estimators against the scikit-learn API."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from grsir import GRSIR, SPCR

pytestmark = pytest.mark.filterwarnings("ignore::grsir.estimators.grsir.ExtrapolationWarning")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 4)) * [5, 3, 2, 1], columns=list("abcd"))
    return X, X["d"] + rng.normal(0, 0.1, 150)


@parametrize_with_checks([GRSIR(), SPCR()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "name", "bad", "good"),
    [(GRSIR(tau=0.1, slices=8), "grsir__cutoff", 1, 4), (SPCR(1), "spcr__alpha", 100.0, 0.01)],
)
def test_grid_search_tunes_a_pipeline(table, estimator, name, bad, good):
    search = GridSearchCV(make_pipeline(StandardScaler(), estimator, LinearRegression()), {name: [bad, good]})
    assert search.fit(*table).best_params_ == {name: good}
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("estimator", [GRSIR(2, prior="none", basis="spline"), SPCR()])
def test_feature_names_are_stored_and_validated(table, estimator):
    X, y = table
    with config_context(transform_output="pandas"):
        assert estimator.fit(X, y).feature_names_in_.tolist() == list("abcd")
        assert estimator.transform(X).columns[0] == f"{type(estimator).__name__.lower()}0"
        assert estimator.score(X, y) > 0.9
    with pytest.raises(ValueError, match="feature names"):
        estimator.predict(X[list("badc")])
