"""Databases and spectra that are legitimate, but not like the usual ones."""

import numpy as np
import pytest
import xarray as xr

import grsir
from grsir.core.flags import NO_DATA
from grsir.learn.scores import compute_scores
from grsir.model.parameter import Parameter

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
WAVELENGTH = np.linspace(1, 2.5, 30)


def make_measured_table(y, **coordinates):
    """Synthetic spectra with noise, whose one band deepens with `y`."""
    spectra = 0.6 - 0.3 * np.outer(y, np.exp(-(((WAVELENGTH - 1.9) / 0.2) ** 2)))
    spectra += np.random.default_rng(0).normal(0, 0.002, spectra.shape)
    return xr.Dataset(
        {"spectra": (("sample", "wavelength"), spectra), "y": ("sample", y, {"scale": "linear"})},
        {"wavelength": WAVELENGTH} | {name: ("sample", values) for name, values in coordinates.items()},
    )


Y = np.random.default_rng(1).uniform(0, 1, 40)


def assert_recovers_y(database, rows=slice(None)):
    assert grsir.train(database).predict(database).y[rows].to_numpy() == pytest.approx(Y[rows], abs=0.1)


def test_train_ignores_terrain_labels():
    assert_recovers_y(make_measured_table(Y, terrain=["dune", "crust"] * 20))


def test_train_drops_zero_bands():
    database = make_measured_table(Y)
    database.spectra[:, :5] = 0
    assert_recovers_y(database)


def test_train_accepts_incidence_90():
    assert_recovers_y(make_measured_table(Y, incidence=np.linspace(0, 90, 40)), slice(-1))


def test_two_indices_find_faint_band_among_stronger_ones():
    rng = np.random.default_rng(2)
    y = rng.uniform(0, 0.1, 1200)
    database = make_measured_table(y)
    for centre in (1.1, 1.4):
        database["spectra"] -= np.outer(rng.uniform(0, 0.3, len(y)), np.exp(-(((WAVELENGTH - centre) / 0.1) ** 2)))
    (score,) = grsir.evaluate(grsir.train(database, indices=2, ideal=True), database)
    assert score["error"] < 0.3


def test_train_refuses_single_sample():
    with pytest.raises(grsir.InputError, match="of one sample"):
        grsir.train(make_measured_table(Y, group=["a"] * 40))


def test_train_refuses_shared_and_exclusive_targets_together():
    database = make_measured_table(Y, terrain=["dune", "crust"] * 20)
    with pytest.raises(grsir.InputError, match="`targets=`"):
        grsir.train(database.assign(z=database.y.where(database.terrain == "dune")))


def test_train_refuses_haze_off_mars():
    with pytest.raises(grsir.InputError, match="dust of Mars"):
        grsir.train(grsir.simulate("snow", samples=20), haze=0.3)


def test_pure_material_is_within_range():
    y = np.linspace(0.05, 0.95, 60)
    database = make_measured_table(y)
    database.y.attrs["fraction_of"] = "mass"
    predictions = grsir.predict(grsir.train(database, ideal=True), make_measured_table(np.array([0.0, 1.0])))
    assert predictions.y.to_numpy() == pytest.approx([0, 1], abs=0.1)
    assert (predictions.y_low[0], predictions.y_high[1]) == (0, 1)


@pytest.mark.parametrize("level", [-0.97, 1e-6])
def test_a_spectrum_with_no_light_has_no_data(polar_model, unseen, level):
    predictions = grsir.predict(polar_model, unseen.assign(spectra=xr.full_like(unseen.spectra, level)))
    assert (predictions.quality == NO_DATA).all() and predictions.terrain.isna().all()


def test_scores_skip_undefined_errors():
    size, unflagged = Parameter("size", "um", "log", 1, 100), np.zeros(3, bool)
    values = np.array([[5.0, 2, 20], [1, 1, 10], [9, 3, 30]])
    assert compute_scores(size, np.array([0.0, 1, 10]), values, unflagged)["bias"] == pytest.approx(1)
    assert np.isnan(compute_scores(size, np.array([1.0, 2, 3]), values * np.nan, ~unflagged)["error"])


def test_subset_of_one_terrain_still_classifies_others():
    database = grsir.simulate("mars_ices", samples=450, wavelengths=(1.2, 2.4))
    model = grsir.train(database.isel(sample=database.terrain.values == "co2_granular"), "co2_grain_um")
    predictions = grsir.predict(model, database)[database.terrain.values == "water_ice"]
    assert (predictions.terrain == "water_ice").mean() > 0.8 and predictions.co2_grain_um.isna().mean() > 0.95
