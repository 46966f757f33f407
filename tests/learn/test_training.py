"""Training on synthetic truth."""

import os

import numpy as np
import pytest

import grsir
from forward_models import revise, shipped_recipe
from grsir.core.cube import Bands
from grsir.core.flags import OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT
from grsir.estimators.priors import PRIORS
from grsir.learn import training
from synthetic_tables import add_noise, make_band, make_table

SIZE = "co2_grain_um"
DEPTH = np.random.default_rng(0).uniform(0.1, 0.3, 2000)
ONE_BAND = make_table(0.6 - np.outer(DEPTH, make_band(1.5)), depth=DEPTH)
NOISE_LIMIT = 0.004 / np.linalg.norm(make_band(1.5))  # the standard deviation of the matched filter's estimate


@pytest.fixture(scope="module")
def one_band_model():
    return grsir.train(ONE_BAND, ideal=True)


@pytest.fixture(scope="module")
def small_polar(polar):
    return polar.isel(sample=slice(200), wavelength=slice(60))


def test_linear_direction_matches_band_shape():
    direction = grsir.train(ONE_BAND, ideal=True, linear=True).link.directions[0]
    assert -direction @ make_band(1.5) > 0.99 * np.linalg.norm(direction) * np.linalg.norm(make_band(1.5))


def test_error_reaches_noise_limit(one_band_model):
    (score,) = grsir.evaluate(one_band_model, add_noise(ONE_BAND))
    assert score["error"] == pytest.approx(NOISE_LIMIT / DEPTH.std(), rel=0.1)
    assert score["rmse"] == pytest.approx(NOISE_LIMIT, rel=0.1)
    assert 1 - score["r2"] == pytest.approx(NOISE_LIMIT**2 / DEPTH.var(), rel=0.2)


def test_coverage_is_nominal_with_known_physics(one_band_model):
    assert grsir.evaluate(one_band_model, add_noise(ONE_BAND))[0]["coverage"] == pytest.approx(0.9, abs=0.03)


def test_precision_equals_noise_limit(one_band_model):
    assert one_band_model.scores[0]["precision"] == pytest.approx(NOISE_LIMIT, rel=0.15)


def test_contrast_equals_interval_of_two_noisy_estimates(one_band_model):
    assert one_band_model.scores[0]["contrast"] == pytest.approx(1.645 * np.sqrt(2) * NOISE_LIMIT, rel=0.15)


def test_neighbour_baseline_reaches_noise_limit_in_one_dimension(one_band_model):
    assert one_band_model.scores[0]["knn_error"] == pytest.approx(NOISE_LIMIT / DEPTH.std(), rel=0.15)


def test_spectrum_past_trained_range_is_flagged_with_open_interval(one_band_model):
    spectrum = 0.6 - 0.5 * make_band(1.5)[None]
    default, unmasked = (one_band_model.predict(spectrum, keep_flagged=keep).iloc[0] for keep in (False, True))
    assert np.isnan(default.depth) and default.quality & OUT_OF_RANGE
    assert unmasked.depth <= 0.3 and unmasked.depth_high == np.inf


def test_interval_stops_at_zero_for_positive_parameter(one_band_model):
    assert one_band_model.predict(0.6 - 0.1 * make_band(1.5)[None], keep_flagged=True).depth_low[0] == 0


def test_interval_stops_at_declared_bounds():
    table = ONE_BAND.isel(sample=slice(300)).copy(deep=True)
    table.depth.attrs |= {"valid_min": 0.05, "valid_max": 0.5}
    predictions = grsir.train(table, ideal=True).predict(table)
    assert (predictions.depth_low.min(), predictions.depth_high.max()) == pytest.approx((0.05, 0.5))


@pytest.mark.parametrize("prior", PRIORS)
def test_every_prior_but_plain_sir_withstands_noise(polar, unseen, prior):
    (score,) = grsir.evaluate(grsir.train(polar.isel(sample=slice(1200)), SIZE, prior=prior, ideal=True), unseen)
    assert score["error"] > 0.6 if prior == "none" else score["error"] < 0.17


def test_gain_augmentation_makes_estimate_withstand_gain():
    depth, gain = np.random.default_rng(0).uniform([0.02, 0.85], [0.06, 1.15], (2000, 2)).T
    table = make_table(0.6 - np.outer(depth, make_band(1.5, 0.1)), depth=depth)
    miscalibrated = add_noise(table.assign(spectra=table.spectra * gain[:, None]))
    ideal, default = (grsir.evaluate(grsir.train(table, ideal=x, physics=0), miscalibrated)[0] for x in (True, False))
    assert ideal["error"] > 1 and default["error"] < 0.45 and default["coverage"] > 0.87


@pytest.mark.parametrize("indices", [1, 6])
def test_fractions_stay_within_their_composition(indices):
    fractions = np.random.default_rng(0).dirichlet([1, 1, 1], 1000)
    spectra = 0.6 - 0.1 * fractions @ [make_band(1.2), make_band(1.5), make_band(1.8)]
    table = make_table(spectra, 0.01, {"fraction_of": "rock"}, **dict(zip("abc", fractions.T, strict=True)))
    model, noisy = grsir.train(table, indices=indices, ideal=True), add_noise(table)
    predictions = model.predict(noisy, keep_flagged=True)
    values = predictions[[name + suffix for name in "abc" for suffix in ("", "_low", "_high")]]
    assert values.min().min() >= 0 and values.max().max() <= 1
    assert predictions[["a", "b", "c"]].astype(float).sum(axis=1).max() <= 1
    assert (predictions.a_low <= predictions.a).all() and (predictions.a <= predictions.a_high).all()
    assert np.abs(predictions.a - fractions[:, 0]).mean() < 0.06
    np.testing.assert_allclose(model.predict(noisy, targets="a", keep_flagged=True).a, predictions.a, atol=1e-6)


@pytest.mark.parametrize("indices", [1, "auto"])
def test_hundred_measured_spectra_train_well(polar, unseen, indices):
    measured = add_noise(polar.isel(sample=slice(100))).drop_vars(["noise", "background", "atmosphere"])
    (score,) = grsir.evaluate(grsir.train(measured, SIZE, indices=indices), unseen)
    assert score["error"] < 0.22
    assert score["coverage"] > 0.85 and score["flagged"] < 0.05


def test_classifier_accepts_smooth_spectra_of_its_table_only():
    depth = np.random.default_rng(0).uniform(0.05, 0.3, 1500)
    table = make_table(0.5 - np.outer(depth, make_band(1.5, 0.25)), depth=depth)
    model = grsir.train(table)
    assert np.mean(model.predict(add_noise(table)).quality & OUT_OF_DISTRIBUTION > 0) < 0.03
    other = model.predict(add_noise(make_table(0.5 - np.outer(depth, make_band(1.3)), depth=depth)))
    assert other.depth.isna().mean() > 0.99  # the shallowest bands are within the augmentation of a flat spectrum


def test_seed_fixes_model_on_any_number_of_cores(small_polar, monkeypatch):
    first, other_seed = (grsir.train(small_polar, SIZE, seed=seed).fingerprint for seed in (3, 4))
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    assert grsir.train(small_polar, SIZE, seed=3).fingerprint == first != other_seed


def test_changing_one_stage_leaves_later_stages_alone(small_polar, monkeypatch):
    before, fit_classifier = grsir.train(small_polar, SIZE, seed=3), training.fit_classifier

    def draw_then_fit(dataset, projection, link, rng):
        rng.random(10)
        return fit_classifier(dataset, projection, link, rng)

    monkeypatch.setattr(training, "fit_classifier", draw_then_fit)
    after = grsir.train(small_polar, [SIZE], seed=3)
    assert not np.array_equal(after.classifier.layers[0], before.classifier.layers[0])
    np.testing.assert_array_equal(after.imputer.mean, before.imputer.mean)
    np.testing.assert_array_equal(after.fit_tests[0].axes, before.fit_tests[0].axes)


def test_finer_database_is_resampled_to_requested_bands():
    fine = Bands(np.arange(1.3, 2.5, 0.002), np.full(600, 0.002), np.ones(600, bool))
    coarse = Bands(np.arange(1.35, 2.45, 0.0131), np.full(84, 0.0135), np.ones(84, bool))
    model = grsir.train(grsir.simulate(like=fine, samples=1200), SIZE, like=coarse, noise=0.003, ideal=True)
    np.testing.assert_allclose(model.bands.wavelength, coarse.wavelength)
    assert grsir.evaluate(model, grsir.simulate(like=coarse, samples=200, seed=1))[0]["error"] < 0.3


def get_augmentation(database, **options):
    return grsir.train(database, "ice_share", **options).provenance["settings"]["allowed"]


@pytest.fixture(scope="module")
def dirty_ice():
    return grsir.simulate("dirty_ice", samples=300)


def test_recipe_sets_perturbations_that_user_leaves_out(dirty_ice):
    expected = {"physics": 1, "gain": 0.05, "tilt": 0.01, "shade": 0}
    assert get_augmentation(dirty_ice, errors=grsir.Errors(tilt=0.01)).items() >= expected.items()


def test_physics_is_randomized_for_simulated_spectra_only(dirty_ice):
    assert get_augmentation(dirty_ice.drop_attrs(deep=False)).items() >= {"physics": 1, "gain": 0.1}.items()
    assert get_augmentation(add_noise(dirty_ice).drop_attrs(deep=False))["physics"] == 0


def test_areal_fraction_depends_on_brightness_and_grain_size_does_not(dirty_ice):
    assert grsir.train(dirty_ice).brightness_targets == ("ice_share",)


def test_ground_fraction_as_target_gets_no_further_ground():
    database = grsir.simulate(revise(shipped_recipe(), scene={"ground_share": [0, 0.7]}), samples=1200)
    (score,) = grsir.evaluate(grsir.train(database, "ground_share", physics=0), add_noise(database))
    assert abs(score["bias"]) < 0.01 and score["median_error"] < 0.05


def test_reduced_chi2_flags_error_within_principal_components():
    """Two bands always deepen together in the table, though gain and tilt make room for any ratio of them."""
    rng = np.random.default_rng(0)
    depth, other = rng.uniform(0.05, 0.3, (2, 2000))
    bands = np.array([make_band(1.2), make_band(1.5), make_band(1.8)])
    model = grsir.train(
        make_table(0.6 - np.c_[depth, depth**2 * 3, other] @ bands, depth=depth, other=other), physics=0
    )
    good, bad = (
        model.predict(rng.normal(0.6 - np.tile([0.17, x, 0.2], (100, 1)) @ bands, 0.004)) for x in (0.087, 0.15)
    )
    assert good.reduced_chi2.median() < 1 and good.depth.notna().all()
    assert bad.misfit.median() < 1.5 * good.misfit.median()
    assert bad.reduced_chi2.median() > 2 * good.reduced_chi2.median()


def test_poor_fit_is_flagged_and_withheld(polar_model, unseen):
    ripple = 1 + 0.2 * np.sin(unseen.wavelength.values * 15)
    default, unmasked = (polar_model.predict(unseen.spectra.values * ripple, keep_flagged=x) for x in (False, True))
    is_poor = default.quality & POOR_FIT > 0
    assert is_poor.any() and (default.reduced_chi2[is_poor] > 3).all()
    assert default[SIZE][is_poor].isna().all() and unmasked[SIZE][is_poor].notna().all()


def test_unconstrained_estimate_is_nan_and_keeps_its_interval():
    hidden = np.random.default_rng(1).uniform(1, 2, len(DEPTH))  # it has no effect on the spectra
    table = ONE_BAND.assign(hidden=("sample", hidden, {"scale": "linear"}))
    predictions = grsir.train(table).predict(add_noise(table))
    predictions = predictions[predictions.quality == 0]
    assert predictions.depth.notna().all() and predictions.hidden.isna().mean() > 0.95
    unconstrained = predictions[predictions.hidden.isna()]
    assert (unconstrained.hidden_low == 0).all() and (unconstrained.hidden_high == np.inf).all()
