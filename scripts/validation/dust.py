"""Synthetic CO2 ice whose dust is not the built-in one: another published table, with 4.8 times the absorption."""

from functools import cache

import numpy as np

import grsir
from forward_models import Recipe, shipped_recipe
from validation.measures import SHARED, SIZE, Evaluation, Result, measure_fraction, to_table, train_shipped_model

OTHER_DUST = SHARED / "data" / "optical_constants" / "mars_dust_spectribase.csv"
DUSTY_FRACTION = 5e-4


@cache
def simulate_other_dust():
    """Return a database of the polar cap with the other dust, and its spectra with noise."""
    keys = shipped_recipe().to_keys()
    keys["materials"]["dust"]["constants"] = str(OTHER_DUST)
    database = grsir.simulate(Recipe.model_validate(keys), samples=1000, seed=11)
    noise = np.random.default_rng(11).normal(size=database.spectra.shape) * database.noise.values
    return database, to_table(database, database.spectra.values + noise)


def validate_other_dust(indices, directory):
    database, spectra = simulate_other_dust()
    predictions = grsir.predict(train_shipped_model("polar_cap", indices), spectra)
    size, dust = (Evaluation(predictions, name, database[name]) for name in (SIZE, "dust_fraction"))
    is_dusty = database.dust_fraction.values > DUSTY_FRACTION

    yield measure_fraction("CO2 size withheld or covered", size.is_safe, 0.85)
    yield measure_fraction("the same, with over 0.05 % of dust", size.is_safe[is_dusty])
    yield measure_fraction("spectra that keep a value", size.has_value)
    yield Result("error of the size", size.error)
    yield measure_fraction("dust fraction withheld or covered", dust.is_safe)
