"""The parametric hydrates, vegetation and rock, against measured spectra and in the shipped recipes."""

import numpy as np
import pandas as pd
import pytest

import grsir
from forward_models import Channels, compute_spectra, draw_parameters, shipped_recipe
from forward_models.recipe.text import build_recipe
from grsir.simulation import spectra_at


def measure_nearest_distances(recipe_name, measured, parameters):
    """Return each measured spectrum's RMS distance to the nearest of the recipe's random grounds."""
    recipe = shipped_recipe(recipe_name)
    channels = Channels(measured.index.to_numpy(), np.full(len(measured), 0.01))
    library = compute_spectra(recipe, draw_parameters(recipe, samples=3000) | parameters, channels)
    return np.sqrt(np.mean((library[:, None] - measured.to_numpy().T) ** 2, axis=-1)).min(axis=0)


def test_hydrate_family_contains_salt_held_out_of_its_fit(shared):
    measured = pd.read_csv(shared / "data/real/laboratory/nontronite_pure.csv", index_col=0).loc[0.95::4]
    parameters = {"ice_share": 0}
    hydrate, rock = (
        measure_nearest_distances(
            "dirty_ice", measured[["hexahydrite"]], parameters | {"ground_hydrate_share": fraction}
        )
        for fraction in (1, 0)
    )
    assert hydrate < 0.05 and rock > 3 * hydrate


def test_vegetation_family_contains_leaves_held_out_of_its_fit(shared):
    measured = pd.read_csv(shared / "data/real/leaves/angers_spectra.csv", index_col=0).loc[800:1800:4].iloc[:, ::20]
    parameters = {"ground_share": 1, "ground_vegetation_share": 1}
    assert measure_nearest_distances("snow", measured.set_axis(measured.index / 1000), parameters).max() < 0.025


def test_ground_is_areal_mixture_of_rock_and_covers():
    ground = {"brightness": 0.2, "hydrate": {"share": [0, 1]}, "vegetation": {"share": [0, 1]}}
    parameters = {"ground_hydrate_share": [0, 1, 0, 0.5], "ground_vegetation_share": [0, 0, 1, 0.2]}
    channels = Channels(np.array([0.67, 1.1, 1.95]), np.full(3, 0.01))
    rock, hydrate, vegetation, mixture = compute_spectra(build_recipe({"ground": ground}), parameters, channels)
    assert mixture == pytest.approx(0.4 * rock + 0.4 * hydrate + 0.2 * vegetation)
    assert vegetation[1] > 4 * vegetation[[0, 2]].max() and hydrate[1] > 4 * hydrate[2]


def test_rock_band_has_its_depth_at_its_centre():
    recipe = build_recipe({"ground": {"brightness": 0.4, "band_depth": 0.25, "band_um": 0.9}})
    assert compute_spectra(recipe, {}, Channels(np.array([0.9, 2]), np.full(2, 0.01)))[0] == pytest.approx(
        [0.3, 0.4], abs=2e-4
    )


def test_snow_database_has_cover_only_where_its_fraction_is_positive():
    database = grsir.simulate("snow", samples=200)
    is_covered = database.ground_share.values > 0
    pure = spectra_at(database, {name: database[name].values for name in ("ice_grain_um", "soot_ppm", "incidence")})
    assert is_covered.mean() == pytest.approx(0.3, abs=0.02)
    assert (np.abs(pure - database.spectra.values).max(axis=1) > 1e-5).tolist() == is_covered.tolist()
