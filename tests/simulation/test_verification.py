"""Every edit to a simulated database reaches the training set, or stops the recipe from being used."""

import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grsir
from grsir.io.tables.database_writing import write_database
from grsir.learn import physics
from grsir.learn.config import RANDOMIZED_PHYSICS
from grsir.learn.dataset import TrainingSet
from grsir.simulation.verification import RESIDUAL_VARIABLE, verify_recipe

QUADRATURE_ERROR = 0.004  # the largest in any channel; the edits are ten times as large


@pytest.fixture(scope="module")
def database():
    return grsir.read_database(grsir.simulate("water_ice", samples=60))


@pytest.fixture
def messages(caplog):
    caplog.set_level(logging.INFO, "grsir")
    return lambda: [record.getMessage() for record in caplog.records]


def build_examples(database, recipe, strength=1.0):
    spectra, rows = database.spectra.values, np.arange(database.sizes["sample"])
    noise, config = database.noise.values, physics.resolve_augmentation(grsir.Errors(), strength, recipe)
    truth = database.ice_grain_um.values[:, None]
    return TrainingSet(
        database.wavelength.values, spectra, truth, {}, 0 * rows, rows, rows, noise, noise, None, None, config
    )


def randomize(database, strength=1.0):
    database, recipe = verify_recipe(database)
    examples = build_examples(database, recipe, strength)
    return physics.randomize_physics(examples, database, recipe, None, np.random.default_rng(0))


def add_to_spectra(database, index, change):
    edited = database.copy(deep=True)
    edited.spectra.values[index] += change
    return edited


@pytest.mark.parametrize("recipe_name", ["snow", "mars_ices"])
def test_unedited_file_is_verified_without_simulating(recipe_name, tmp_path, monkeypatch):
    write_database(grsir.simulate(recipe_name, samples=30, wavelengths=(1.2, 1.3)), tmp_path / "db.nc")
    monkeypatch.setattr("grsir.simulation.verification.compute_spectra", None)
    verified, recipe = verify_recipe(grsir.read_database(tmp_path / "db.nc"))
    assert recipe is not None and RESIDUAL_VARIABLE not in verified


@given(st.integers(0, 59), st.integers(0, 100), st.sampled_from([-0.05, 1e-5, 1e-3, 0.2]))
def test_edit_of_one_value_reaches_its_randomised_copies(database, row, band, change):
    before, after = randomize(database), randomize(add_to_spectra(database, (row, band), change))
    expected = np.zeros_like(before.spectra)
    expected[before.group == row, band] = change
    assert expected.any()
    np.testing.assert_allclose(after.spectra - before.spectra, expected, atol=4 * np.finfo(np.float32).eps)


def test_edit_is_reported_in_one_line(database, messages):
    verify_recipe(add_to_spectra(database, np.s_[:7, 40], 0.03))
    assert messages() == [
        "7 of the 60 spectra differ from the recorded recipe's, by up to 0.03. Training keeps these differences."
    ]


def test_edited_parameter_keeps_its_rows_spectrum(database):
    edited = database.copy(deep=True)
    edited.ice_grain_um.values[5] *= 1.3
    examples = randomize(edited, strength=1e-6)
    assert np.abs(examples.spectra[examples.group == 5] - database.spectra.values[5]).max() < QUADRATURE_ERROR


def test_appended_row_keeps_its_spectrum(database):
    examples = randomize(add_to_spectra(database.isel(sample=[*range(60), 0]), 60, 0.04), strength=1e-6)
    assert np.abs(examples.spectra[examples.group == 60] - database.spectra.values[0] - 0.04).max() < QUADRATURE_ERROR


def test_edited_row_survives_subsampling(database, monkeypatch):
    monkeypatch.setitem(vars(RANDOMIZED_PHYSICS), "randomized_samples", (20, 20))
    for row in range(5):
        assert row in randomize(add_to_spectra(database, (row, 3), 0.01)).group


@pytest.mark.parametrize(
    "edit",
    [
        lambda database: add_to_spectra(database, ..., 0.05),
        lambda database: database.rename(ice_grain_um="size"),
        lambda database: database.assign(ice_grain_um=-database.ice_grain_um),
    ],
    ids=["offset", "renamed target", "impossible size"],
)
def test_large_edit_stops_recipe_from_being_used(database, messages, edit):
    assert verify_recipe(edit(database))[1] is None
    assert len(messages()) == 1 and "not" in messages()[0]


@pytest.mark.parametrize("selection", [{"sample": slice(0, None, 2)}, {"wavelength": slice(10, 60)}])
def test_selection_is_not_an_edit(database, messages, selection):
    assert verify_recipe(database.isel(selection))[1] is not None
    assert messages() == []


def test_database_without_checksum_is_verified_by_simulation(database):
    old = database.copy().drop_attrs(deep=False).assign_attrs(recipe=database.recipe)
    assert RESIDUAL_VARIABLE not in verify_recipe(old)[0]
    assert RESIDUAL_VARIABLE in verify_recipe(add_to_spectra(old, (0, 0), 1e-3))[0]


@pytest.mark.parametrize("has_recipe", [True, False])
def test_pairs_share_physics_but_not_rows(database, has_recipe):
    identical = database.isel(sample=[7] * 60)
    recipe = verify_recipe(identical)[1] if has_recipe else None
    examples = build_examples(identical, recipe)
    first, second = physics.sample_shared_physics_pairs(examples, identical, recipe, None, 50, np.random.default_rng(0))
    assert (first.group != second.group).mean() > 0.8
    assert (first.spectra == second.spectra).all() and first.spectra.std(axis=0).min() > 1e-3
