"""Measured samples of known size or composition."""

import json

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut

import grsir
from validation.measures import REAL, SETTINGS, Evaluation, Result, measure_fraction, train_shipped_model

LABORATORY = REAL / "laboratory"
BENCH = """
[geometry]
incidence = 30
emergence = 0

[instrument]
noise = 0.005
{wavelengths}

[sampling]
samples = 4000
"""
NEAR_INFRARED = "wavelengths_um = [0.8, 2.5]"
SNOW_DIAMETER_UM = 245
DENSITIES = {"olivine": 3.32, "enstatite": 3.20, "anorthite": 2.73, "nontronite": 2.3, "hexahydrite": 1.76}
DENSITIES |= {"basalt": 2.9, "chlorite": 2.8, "epidote": 3.4, "calcite": 2.71}
KNOWN_SAMPLES, DRAWS = 10, 5


def quote_path(name):
    return json.dumps(str(LABORATORY / name), ensure_ascii=False)


def train_on_materials(materials, like, indices, directory, wavelengths=""):
    """Write a recipe of these materials, and train on it with default settings."""
    recipe = directory / "recipe.toml"
    recipe.write_text(materials + BENCH.format(wavelengths=wavelengths), encoding="utf-8")
    return grsir.train(grsir.simulate(recipe, like=LABORATORY / like), indices=indices, seed=SETTINGS.seed)


def format_powder(table, column, size, n, sizes):
    constants = f"{{ reflectance = {quote_path(table)}, column = {json.dumps(column)}, grain_um = {size}, n = {n} }}"
    return f"[materials.powder]\nconstants = {constants}\ngrain_um = {sizes}\n"


def validate_sieves(indices, directory, series=slice(None)):
    """Each series' k comes from its reference fraction, and its other fractions are scored."""
    truth, table = pd.read_csv(LABORATORY / "sieves_truth.csv", index_col=0), "sieves_spectra.csv"
    parts = []
    for name, reference in truth[truth.reference == 1][series].iterrows():
        model = train_on_materials(
            format_powder(table, name, reference.size_um, 1.6, [5, 3000]), table, indices, directory
        )
        others = truth[(truth.series == reference.series) & (truth.reference == 0)]
        parts.append(grsir.predict(model, LABORATORY / table).set_index("spectrum").loc[others.index])
    predictions = pd.concat(parts)
    evaluation, default = Evaluation(predictions, "powder_grain_um", truth.size_um[predictions.index]), indices == 1
    predictions.assign(truth=evaluation.truth).to_csv(directory / f"sieves-{indices}.csv")
    yield measure_fraction("fractions that keep a value", evaluation.has_value, 0.8)
    yield Result("coverage", evaluation.coverage, 0.75, form=".0%")
    yield Result("error", evaluation.error, None, 0.33 if default else None)
    yield Result("width", evaluation.width, None, 0.8 if default else None)


def validate_hypersthene(indices, directory):
    table = "hypersthene_spectra.csv"
    model = train_on_materials(
        format_powder(table, "PYX02.e", 34, 1.69, [3, 600]), table, indices, directory, NEAR_INFRARED
    )
    truth = pd.read_csv(LABORATORY / "hypersthene_truth.csv", index_col=0).query("23 <= grain_size_um <= 180")
    predictions = grsir.predict(model, LABORATORY / table).set_index("spectrum").loc[truth.index]
    evaluation = Evaluation(predictions, "powder_grain_um", truth.grain_size_um)
    yield measure_fraction("coverage, 23 to 180 µm", evaluation.is_covered, 1)
    yield Result("error", evaluation.error)


def validate_field_snow(indices, directory):
    table = LABORATORY / "snow_spectra.csv"
    predictions = grsir.predict(train_shipped_model("snow", indices, like=table), table, quantity="reflectance")
    evaluation = Evaluation(
        predictions[predictions.spectrum.str.contains("undisturbed")], "ice_grain_um", SNOW_DIAMETER_UM
    )
    yield measure_fraction("coverage", evaluation.is_covered, 1)
    yield Result(
        "worst of five scans, off the micro-CT size",
        np.abs(evaluation.estimate / evaluation.truth - 1).max(),
        None,
        0.2,
        ".0%",
    )


def format_mixture(constants, size=""):
    return "".join(
        f"[materials.{name}]\nconstants = {source}\ndensity = {DENSITIES[name]}\nfraction = [0, 1]\n{size}\n"
        for name, source in constants.items()
    )


def validate_ternary(indices, directory):
    names, table = ("olivine", "enstatite", "anorthite"), "ternary_mixture_spectrum.csv"
    materials = format_mixture({name: quote_path(f"ternary_nk_{name}.csv") for name in names}, "grain_um = 60")
    predictions = grsir.predict(
        train_on_materials(materials, table, indices, directory, NEAR_INFRARED), LABORATORY / table
    )
    evaluation = [Evaluation(predictions, f"{name}_fraction", 1 / 3) for name in names]
    yield measure_fraction("coverage", [fraction.is_covered for fraction in evaluation], 1)
    yield Result("worst error in a fraction", np.max([np.abs(fraction.estimate - 1 / 3) for fraction in evaluation]))


def train_from_end_members(kind, indices, directory):
    """Return a model that knows only the pure spectra, and the weighed mixtures."""
    names = pd.read_csv(LABORATORY / f"{kind}_pure.csv").columns[1:]
    constants = {name: f'{{ reflectance = {quote_path(f"{kind}_pure.csv")}, column = "{name}" }}' for name in names}
    model = train_on_materials(format_mixture(constants), f"{kind}_pure.csv", indices, directory)
    return model, grsir.read_database(LABORATORY / f"{kind}_mixtures.csv", least_rows=5)


def score_fractions(model, mixtures):
    """Return the mean absolute error, flagged values included, and the share of coverage unflagged."""
    all_values, default = (grsir.predict(model, mixtures, keep_flagged=keep) for keep in (True, False))
    errors = [np.abs(all_values[name].to_numpy() - mixtures[name].values) for name in model.names]
    return np.mean(errors), np.mean([Evaluation(default, name, mixtures[name]).is_covered for name in model.names])


def compute_pls_error(known, unknown, names):
    X, Y = known.spectra.values, known[names].to_dataframe()[names]
    search = GridSearchCV(
        PLSRegression(scale=False),
        {"n_components": range(1, 7)},
        cv=LeaveOneGroupOut(),
        scoring="neg_mean_absolute_error",
    )
    estimates = search.fit(X, Y, groups=known.group.values).predict(unknown.spectra.values)
    return np.abs(np.clip(estimates, 0, 1) - unknown[names].to_dataframe()[names]).to_numpy().mean()


def validate_nontronite(indices, directory):
    model, mixtures = train_from_end_members("nontronite", indices, directory)
    error, coverage = score_fractions(model, mixtures)
    yield Result("from the end-members: mean error in a fraction", error, form=".3f")
    yield Result("from the end-members: coverage", coverage, 0.75, form=".0%")
    draws, rng = [], np.random.default_rng(0)
    for _ in range(DRAWS):
        is_known = np.isin(mixtures.group, rng.choice(np.unique(mixtures.group), KNOWN_SAMPLES, replace=False))
        known, unknown = mixtures.isel(sample=is_known), mixtures.isel(sample=~is_known)
        draws.append(
            [*score_fractions(grsir.calibrate(model, known), unknown), compute_pls_error(known, unknown, model.names)]
        )
    error, coverage, pls = np.mean(draws, axis=0)
    yield Result("calibrated on ten: mean error", error, None, 0.035, ".3f")
    yield Result("calibrated on ten: that error over PLS's", error / pls, None, 1)
    yield Result("calibrated on ten: coverage", coverage, 0.85, form=".0%")
    pure = grsir.predict(grsir.calibrate(model, mixtures), LABORATORY / "nontronite_pure.csv")
    is_covered = [Evaluation(pure, name, pure.spectrum + "_fraction" == name).is_covered for name in model.names]
    yield measure_fraction("calibrated on the mixtures: coverage of the pure materials", is_covered, 0.85)


def validate_chlorite(indices, directory):
    model, mixtures = train_from_end_members("chlorite", indices, directory)
    before, rows = score_fractions(model, mixtures)[0], np.arange(mixtures.sizes["sample"])
    calibrated = (grsir.calibrate(model, mixtures.isel(sample=rows != row)) for row in rows)
    after = np.mean([score_fractions(fold, mixtures.isel(sample=[row]))[0] for row, fold in enumerate(calibrated)])
    yield Result("from the end-members: mean error in a fraction", before, form=".3f")
    yield Result("calibrated, leaving one out: error over that", after / before, None, 1)
