"""Short runs of the simulation studies."""

import numpy as np

from grsir import SPCR
from studies import sir_studies, spcr_simulation


def test_priors_recover_direction_where_sir_fails():
    best_scores = {prior: scores.max() for prior, scores in sir_studies.compute_mean_scores(100).items()}
    assert best_scores.pop("none") < 0.05 < best_scores.pop("pca-sir")
    assert min(best_scores.values()) > 0.6


def test_default_settings_recover_direction():
    assert sir_studies.compute_default_score(5) > 0.6


def test_spcr_approaches_least_squares_on_true_predictors():
    model = SPCR().fit(*spcr_simulation.draw_sample(0, 200))
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 10, 11, 20]
    # Five slopes and an intercept, from 200 samples with unit noise, have an expected error of 6 / 200.
    assert spcr_simulation.compute_curve_error(model) < 2 * 6 / 200
