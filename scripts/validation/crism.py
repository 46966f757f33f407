"""CRISM: real type spectra, a real archive cube with synthetic ice multiplied in, and a synthetic spectral smile."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

import grsir
from grsir.simulation import spectra_at
from validation.icy_moons import map_file, read_layers
from validation.measures import REAL, SETTINGS, SHARED, SIZE, Result, measure_fraction, train_shipped_model

ICE_FREE = ("gypsum", "lcp", "hcp", "plagioclase")
ICE_FREE_CUBE = REAL / "cubes" / "frt0000932c_07_if164j_mtr3_subsampled.tif"
ARCHIVE = REAL / "crism_archive"
ARCHIVE_CUBE = ARCHIVE / "frs00031442_01_if168l_trr3.lbl"
SIZES_UM = (5000, 10_000, 20_000, 50_000)
TRACES = {"h2o_fraction": 7e-4, "h2o_grain_um": 150, "dust_fraction": 2e-4}  # the middle of the recipe's ranges
CONTINUUM_BANDS = 8  # the standard deviation of the smoothing that separates the soil from the gas bands


def get_type_spectrum(name):
    return REAL / "crism" / f"crism_typespec_{name}.tab"


def validate_type_spectra(indices, directory):
    like = get_type_spectrum("co2_ice")
    cap, ices = (train_shipped_model(recipe, indices, like=like) for recipe in ("polar_cap", "mars_ices"))

    def predict(model, name):  # the type spectra are photometrically corrected
        return grsir.predict(model, get_type_spectrum(name), column=3, quantity="reflectance").iloc[0]

    ice = predict(cap, "co2_ice")
    yield Result("CO2 ice: grain size, mm", ice[SIZE] / 1000, 5, 70, ".1f")
    yield Result("CO2 ice: low end of the interval, mm", ice[f"{SIZE}_low"] / 1000, None, 70, ".1f")
    yield Result("CO2 ice: high end, mm", ice[f"{SIZE}_high"] / 1000, 5, None, ".1f")
    yield Result("CO2 ice: `mars_ices` over `polar_cap`", predict(ices, "co2_ice")[SIZE] / ice[SIZE])
    count = sum(np.isfinite(predict(cap, name)[SIZE]) for name in ("h2o_ice", *ICE_FREE))
    count += int(grsir.map_cube(cap, ICE_FREE_CUBE, quantity="reflectance")[SIZE].notnull().sum())
    yield Result("other spectra and pixels given a CO2 size, of 292", count, None, 0, ".0f")

    is_right = [
        predict(ices, "h2o_ice").terrain == "water_ice",
        str(predict(ices, "co2_ice").terrain).startswith("co2"),
    ]
    is_right += [predict(ices, name).terrain not in set(ices.terrains) - {"ground"} for name in ICE_FREE]
    yield Result("`mars_ices`: type spectra classified rightly, of 6", sum(is_right), 6, form=".0f")
    codes = grsir.map_cube(ices, ICE_FREE_CUBE, quantity="reflectance").terrain.values
    is_ice = np.isfinite(codes) & (codes != 1 + ices.terrains.index("ground"))
    yield Result("`mars_ices`: pixels of the ice-free cube classified as ice", is_ice.sum(), None, 0, ".0f")


def read_cube(cube):
    stored = cube.source.read((slice(0, cube.lines), slice(0, cube.samples)), slice(0, len(cube.bands.good)))
    return cube.encoding.decode(stored.reshape(len(stored), -1)).reshape(stored.shape)


def validate_archive_cube(indices, directory):
    layers = read_layers(ARCHIVE_CUBE, directory, "polar_cap", indices)
    yield Result("pixels given a CO2 size, of 1,920", np.isfinite(layers[SIZE]).sum(), None, 0, ".0f")

    # Dividing by the soil's smooth spectrum leaves the real gas bands, spikes and noise.
    model, cube = (
        grsir.load_model(map_file(ARCHIVE_CUBE, directory, "polar_cap", indices).with_name("model.npz")),
        grsir.open_cube(ARCHIVE_CUBE),
    )
    database = grsir.simulate(like=model.bands, incidence=55, samples=10)
    bands = np.nanargmin(np.abs(cube.bands.wavelength - model.bands.wavelength[:, None]), axis=1)
    values, is_clear = read_cube(cube)[bands], database.atmosphere.values > 0.97
    mean = np.nanmedian(values, axis=(1, 2))
    soil = gaussian_filter1d(
        np.interp(model.bands.wavelength, model.bands.wavelength[is_clear], mean[is_clear]), CONTINUUM_BANDS
    )
    sizes = np.repeat(SIZES_UM, cube.lines // len(SIZES_UM))
    ice = spectra_at(database, TRACES | {SIZE: sizes}).T[..., None]
    spectra = values / soil[:, None, None] * ice
    estimates = grsir.map_cube(
        model, spectra.transpose(1, 2, 0), wavelengths=model.bands.wavelength, quantity="reflectance"
    )[SIZE].values
    yield measure_fraction("with synthetic ice: pixels that keep a value", np.isfinite(estimates), 0.9)
    errors = [np.nanmedian(estimates[sizes == size]) / size - 1 for size in SIZES_UM]
    yield Result("with synthetic ice: worst median size, 5-50 mm", np.abs(errors).max(), None, 0.1, ".0%")


def validate_smile(indices, directory):
    source = SHARED / "data" / "awkward" / "crism_smile"
    options = {"wavelengths": source / "centres.txt", "incidence": 65, "quantity": "reflectance"}
    output_directory = directory / f"smile-{SETTINGS.seed}"
    for label, changes in {"": {}, "with its wavelength file: ": {"wavelengths": source / "wa.npy"}}.items():
        layers = read_layers(
            source / "cube.lbl", output_directory / str(bool(changes)), "polar_cap", indices, **options | changes
        )
        columns = np.nanmedian(layers[SIZE], axis=0)
        edge, centre = np.mean([columns[:4], columns[-4:]]), columns[28:36].mean()
        yield Result(f"{label}edge against centre", abs(edge / centre - 1), None, 0.04, ".1%")
        yield Result(f"{label}median size, mm (truth 20)", np.median(columns) / 1000, 18, 22, ".1f")
