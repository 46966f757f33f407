"""Fitting the augmentation of a look-up table to unlabelled spectra."""

import numpy as np
import pytest

import grsir
from synthetic_tables import WAVELENGTH, make_band, make_table

RNG = np.random.default_rng(0)
BANDS = np.array([make_band(1.5, 0.08), make_band(1.52, 0.08)])  # only a well-calibrated spectrum separates them
DEPTHS, TRUE_DEPTHS = RNG.uniform(0.05, 0.15, (1500, 2)), RNG.uniform(0.06, 0.14, (200, 2))
TABLE = make_table(0.6 - DEPTHS @ BANDS, noise=0.001, depth=DEPTHS[:, 0], other=DEPTHS[:, 1])
SCENE = RNG.normal(0.6 - TRUE_DEPTHS @ BANDS, 0.001)


def train_for(spectra):
    return grsir.train(TABLE, like=grsir.read_spectra(spectra, wavelengths=WAVELENGTH))


def compute_error(model):
    return np.abs(model.predict(SCENE, keep_flagged=True).depth - TRUE_DEPTHS[:, 0]).mean()


@pytest.fixture(scope="module")
def default_model():
    return grsir.train(TABLE)


def test_well_calibrated_scene_lowers_error(default_model):
    model = train_for(SCENE)
    assert compute_error(model) < 0.7 * compute_error(default_model)
    assert "residuals of 200 of your spectra" in model.provenance["settings"]["augmentation"]


def test_scene_of_another_surface_is_not_learnt(default_model):
    other_surface = SCENE - 0.4 * make_band(1.2, 0.1)
    assert train_for(other_surface).fingerprint == default_model.fingerprint


def test_interval_covers_error_that_mimics_parameter():
    size = np.geomspace(10, 3000, 1500)

    def simulate(sizes):
        return 0.7 * np.exp(-np.outer(np.sqrt(sizes / 3000), make_band(1.5, 0.08)))

    model, truth = (
        grsir.train(make_table(simulate(size), attrs={"scale": "log"}, size=size)),
        np.geomspace(100, 500, 50),
    )
    predictions = model.predict(simulate(1.5 * truth))  # the table's absorption is too weak by a third
    assert ((predictions.size_low <= truth) & (truth <= predictions.size_high)).all()
