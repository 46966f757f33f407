"""Snow: synthetic spectra from another code, field spectra with cover mixed in, and the albedos of MOSAiC."""

from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

import grsir
from validation.measures import REAL, Evaluation, Result, measure_fraction, train_shipped_model

LABORATORY = REAL / "laboratory"
SIZE = "ice_grain_um"
ICE_KG_M3 = 917
FIELD_DIAMETER_UM = 245  # by micro-CT
SIZES_UM, INCIDENCES = np.geomspace(100, 1000, 7), np.linspace(20, 75, 12)
VAPOUR_UM, VAPOUR_STD_UM, VAPOUR_DEPTH = np.array([[0.94], [1.13], [1.38]]), 0.02, 0.1


def predict_size(model, wavelength, spectra, truth, **options):
    table = xr.Dataset({"spectra": (("sample", "wavelength"), spectra)}, {"wavelength": wavelength})
    return Evaluation(grsir.predict(model, table, quantity="reflectance", **options), SIZE, truth)


def compute_max_error(evaluation):
    return np.abs(evaluation.estimate / evaluation.truth - 1).max()


def validate_snowoptics(indices, directory):
    """Invert synthetic snow from the snowoptics package (Picard and others), under a high Sun and a low one.

    It implements the same formula as the recipe, but independently and with its own table of ice. So this checks the
    inversion and the handling of angles, and not the formula. It needs `pip install grsir[validation]`.
    """
    from snowoptics import brf_KB12

    model, wavelength = train_shipped_model("snow", indices), np.arange(0.75, 1.85, 0.002)
    size, incidence = np.array(list(product(SIZES_UM, INCIDENCES))).T
    areas = 6 / (ICE_KG_M3 * size * 1e-6)  # the specific surface area, in m2/kg
    arguments = zip(np.radians(incidence), areas, strict=True)
    spectra = np.array([brf_KB12(wavelength * 1e-6, angle, 0, 0, area) for angle, area in arguments])

    dry = predict_size(model, wavelength, spectra, size, incidence=incidence)
    yield Result("worst size, for 100-1,000 µm and a Sun at 20-75°", compute_max_error(dry), None, 0.2, ".0%")
    yield measure_fraction("coverage", dry.is_covered, 0.9)
    yield Result("width", dry.width)

    bands = np.exp(-0.5 * ((wavelength - VAPOUR_UM) / VAPOUR_STD_UM) ** 2)
    factors = [1 + VAPOUR_DEPTH * np.array(signs) @ bands for signs in product((-1, 1), repeat=3)]
    humid = [predict_size(model, wavelength, spectra * factor, size, incidence=incidence) for factor in factors]
    yield measure_fraction("10 % residual water vapour bands: keep a value", [case.has_value for case in humid], 0.95)
    yield measure_fraction("the same: coverage", [case.is_covered for case in humid], 0.9)
    yield Result("the same: worst size", np.max([compute_max_error(case) for case in humid]), form=".0%")


def validate_covered_snow(indices, directory):
    """Invert real field snow, mixed half and half with real leaves and with real rock and mineral powders."""
    path = LABORATORY / "snow_spectra.csv"
    model, snow = train_shipped_model("snow", indices, like=path), pd.read_csv(path, index_col=0)
    wavelength, snow = snow.index.to_numpy(), snow.filter(like="undisturbed").to_numpy().T
    # None of these leaves is among those that the recipe's vegetation is fitted to.
    leaves = pd.read_csv(REAL / "leaves" / "angers_spectra.csv", index_col=0).iloc[:, ::20]
    rocks = pd.read_csv(LABORATORY / "sieves_spectra.csv", index_col=0).iloc[:, ::4]

    for name, covers in ("leaves", leaves.set_axis(leaves.index / 1000)), ("rock", rocks):
        resampled = np.array([np.interp(wavelength, covers.index, covers[column]) for column in covers])
        mixtures = ((snow[:, None] + resampled) / 2).reshape(-1, wavelength.size)
        size = predict_size(model, wavelength, mixtures, FIELD_DIAMETER_UM)
        yield measure_fraction(f"half {name}: keep a value", size.has_value, 0.7)
        yield measure_fraction(f"half {name}: withheld or covered", size.is_safe, 0.85, spread=0.1)
        yield Result(f"half {name}: median size, µm, for {FIELD_DIAMETER_UM}", np.nanmedian(size.estimate), form=".0f")


def validate_mosaic_albedo(indices, directory):
    """Invert the albedos of melting snow and sea ice on six days of MOSAiC, against micro-CT."""
    path, truth = LABORATORY / "albedo_spectra.csv", pd.read_csv(LABORATORY / "albedo_truth.csv", index_col="spectrum")
    model = train_shipped_model("snow", indices, like=path, quantity="albedo")
    predictions = grsir.predict(model, path, quantity="albedo").join(truth, on="spectrum")
    size = Evaluation(predictions, SIZE, predictions.diameter_um)
    daily = predictions.groupby("site_day").median(numeric_only=True)

    yield measure_fraction("spectra that keep a value", size.has_value, 0.9)
    yield Result("error", size.error, None, 0.38)
    yield Result(
        "days of six whose median interval covers",
        Evaluation(daily, SIZE, daily.diameter_um).is_covered.sum(),
        4,
        form=".0f",
    )
