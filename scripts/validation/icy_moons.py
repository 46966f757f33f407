"""Real cubes: Enceladus by Cassini VIMS, and Ganymede and Europa by Galileo NIMS against published maps."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import generic_filter
from scipy.spatial import KDTree
from scipy.stats import spearmanr

import grsir
from grsir.io.maps.files import open_map
from grsir.simulation import spectra_at
from validation.measures import REAL, SETTINGS, Evaluation, Result, measure_fraction, to_table, train_shipped_model

MOONS = REAL / "icy_moons"
ENCELADUS, GEOMETRY = MOONS / "C1711573513_1_ir.cub", MOONS / "C1711573513_1_geometry.img"
HIGH_PHASE, HIGH_PHASE_GEOMETRY = MOONS / "C1597180162_1_ir.cub", MOONS / "C1597180162_1_geometry.img"
GANYMEDE, EUROPA = MOONS / "ganymede_nims.img", MOONS / "europa_nims.nc"
ICE, ICE_FRACTION = "ice_grain_um", "ice_share"
BIN_SIZES_UM = (17, 55, 173, 548, 1732)
MAX_ANGLE = 70  # of a well-lit pixel
MAX_SEPARATION = np.radians(3)  # between two pixels that show the same ground


def map_file(cube, directory, recipe, indices, **options):
    """Run the pipeline with default settings, unless that has been done, and return the map's path."""
    path = directory / f"{recipe}-{cube.stem}-{indices}" / f"{cube.stem}.tif"
    if not path.exists():
        grsir.run(cube, path.parent, recipe=recipe, training={"indices": indices, "seed": SETTINGS.seed}, **options)
    return path


def read_layers(*arguments, **options):
    """Return the layers of the map that `map_file` makes."""
    with open_map(map_file(*arguments, **options)) as reader:
        return {name: reader.read(name, reader.layout.full_window) for name in reader.layout.names}


def read_values(path):
    """Return a cube's wavelengths, and its stored values (band, line, sample)."""
    cube = grsir.open_cube(path)
    window = slice(0, cube.lines), slice(0, cube.samples)
    return cube.bands.wavelength, np.array(cube.source.read(window, slice(0, len(cube.bands.good))))


def read_geometry(path, shape):
    """Return the incidence, a mask of the well-lit pixels, and each pixel's position as a unit vector."""
    incidence, emergence, _, latitude, longitude = np.fromfile(path, "<f4").reshape(-1, *shape)[:5]
    latitude, longitude = np.radians(latitude), np.radians(longitude)
    position = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    return incidence, (incidence < MAX_ANGLE) & (emergence < MAX_ANGLE), np.stack(position, axis=-1)


def compute_band_depth():
    """Return the depth of the 1.5 and 2.0 um bands on Enceladus, which depends on no model."""
    wavelength, values = read_values(ENCELADUS)

    def compute_level(low, high):
        return np.median(values[(wavelength >= low) & (wavelength <= high)], axis=0)

    bands, continuum = ((1.48, 1.58), (1.97, 2.07)), ((1.76, 1.85), (2.19, 2.28))
    return 1 - sum(compute_level(*span) for span in bands) / sum(compute_level(*span) for span in continuum)


def validate_enceladus(indices, directory):
    layers = read_layers(ENCELADUS, directory, "water_ice", indices, geometry=GEOMETRY)
    incidence, is_lit, _ = read_geometry(GEOMETRY, layers[ICE].shape)
    size = np.where(is_lit, layers[ICE], np.nan)
    has_value, is_default = np.isfinite(size), indices == 1
    limb, centre = (np.median(size[has_value & (incidence >= low) & (incidence <= low + 20)]) for low in (50, 0))
    neighbours = generic_filter(size, lambda box: np.nanmedian(np.delete(box, 4)), 3, mode="constant", cval=np.nan)
    depth_correlation = spearmanr(size[has_value], compute_band_depth()[has_value])[0]

    yield measure_fraction("well-lit pixels that keep a value", has_value[is_lit], 0.95)
    yield Result("median grain size, µm", np.median(size[has_value]), 10, 100, ".0f")
    yield Result("size at 50-70° of incidence over that at 0-20°", limb / centre, 0.7, 1.3)
    yield Result("rank correlation with the incidence", spearmanr(size[has_value], incidence[has_value])[0])
    yield Result("rank correlation with the band depth", depth_correlation, 0.8 if is_default else None)
    is_outlier = np.abs(size / neighbours - 1)[has_value] > 0.25
    yield Result("pixels 25 % off their neighbours", is_outlier.mean(), None, 0.02, ".1%")
    if not is_default:
        default = read_layers(ENCELADUS, directory, "water_ice", 1, geometry=GEOMETRY)
        yield measure_fraction("intervals that overlap the default's", find_overlaps(layers, default)[is_lit], 0.9)


def find_overlaps(first, second):
    return (first[f"{ICE}_low"] <= second[f"{ICE}_high"]) & (second[f"{ICE}_low"] <= first[f"{ICE}_high"])


def validate_enceladus_phase(indices, directory):
    """Compare the same ground at phase angles of 19 and 107 degrees."""
    views = []
    for cube, geometry in (ENCELADUS, GEOMETRY), (HIGH_PHASE, HIGH_PHASE_GEOMETRY):
        layers = read_layers(cube, directory, "water_ice", indices, geometry=geometry)
        _, is_lit, position = read_geometry(geometry, layers[ICE].shape)
        is_usable = is_lit & np.isfinite(layers[ICE])
        views.append((position[is_usable], pd.DataFrame({name: layer[is_usable] for name, layer in layers.items()})))
    (low_position, low_phase), (high_position, high_phase) = views
    separation, nearest = KDTree(low_position).query(high_position)
    low_phase, is_shared = low_phase.iloc[nearest].set_axis(high_phase.index), separation < MAX_SEPARATION

    yield Result(
        "size at a phase angle of 107° over that at 19°", (high_phase[ICE] / low_phase[ICE])[is_shared].median()
    )
    yield measure_fraction("intervals that overlap", find_overlaps(low_phase, high_phase)[is_shared], 0.85)


def validate_saturated_enceladus(indices, directory):
    """Clip the cube at a level that saturates the bands below 1.4 um in three quarters of the well-lit pixels."""
    reference = read_layers(ENCELADUS, directory, "water_ice", indices, geometry=GEOMETRY)[ICE]
    (wavelength, values), (_, is_lit, _) = read_values(ENCELADUS), read_geometry(GEOMETRY, reference.shape)
    level = np.quantile(np.median(values[(wavelength > 1.1) & (wavelength < 1.4)], axis=0)[is_lit], 0.25)
    path = directory / "enceladus_saturated.nc"
    clipped = xr.DataArray(np.minimum(values, level), {"wavelength": wavelength}, ("wavelength", "y", "x"), "iof")
    clipped.to_netcdf(path)
    layers = read_layers(path, directory, "water_ice", indices, geometry=GEOMETRY, quantity="iof")
    is_usable = is_lit & np.isfinite(reference)
    size = Evaluation({name: layer[is_usable] for name, layer in layers.items()}, ICE, reference[is_usable])

    yield measure_fraction("withheld, or cover the unclipped size", size.is_safe, 0.85)
    yield measure_fraction("pixels that keep a value", size.has_value)


def compare_ice_fractions(layers, published, min_kept, max_difference):
    """Yield the figures that Ganymede and Europa share, and return the correlation."""
    has_reference = published >= 0
    selected = {name: layer[has_reference] for name, layer in layers.items()}
    fraction = Evaluation(selected, ICE_FRACTION, published[has_reference])
    estimate, truth = fraction.estimate[fraction.has_value], fraction.truth[fraction.has_value]
    yield measure_fraction("published pixels that keep an ice fraction", fraction.has_value, min_kept)
    yield Result("median difference in that fraction", np.median(np.abs(estimate - truth)), None, max_difference, ".3f")
    yield Result("intervals that cover the published fraction", fraction.coverage, 0.85, form=".0%")
    return np.corrcoef(estimate, truth)[0, 1]


def validate_ganymede(indices, directory):
    layers, is_default = read_layers(GANYMEDE, directory, "dirty_ice", indices, quantity="reflectance"), indices == 1
    published = np.fromfile(MOONS / "ganymede_published_ice.img", "<f4").reshape(18, 138, 120)
    bins, total = published[:5], published[5]
    is_icy = (total > 0.2) & np.isfinite(layers[ICE])
    ln_size = np.log(BIN_SIZES_UM) @ bins[:, is_icy] / bins[:, is_icy].sum(axis=0)

    correlation = yield from compare_ice_fractions(layers, total, 0.95, 0.05 if is_default else None)
    yield Result("correlation of the ice fraction", correlation, 0.98 if is_default else None, form=".3f")
    size_correlation = spearmanr(layers[ICE][is_icy], ln_size)[0]
    yield Result("rank correlation of the grain size", size_correlation, 0.9 if is_default else None)


def validate_europa(indices, directory):
    layers = read_layers(EUROPA, directory, "dirty_ice", indices, quantity="reflectance")
    published = xr.load_dataset(MOONS / "europa_published.nc").ice_fraction.to_numpy()
    correlation = yield from compare_ice_fractions(layers, published, 0.85, 0.1 if indices == 1 else None)
    yield Result("correlation of the ice fraction", correlation, form=".3f")


def validate_hexahydrite(indices, directory):
    """Invert synthetic ice mixed half and half with a measured salt, which the recipe's hydrates are not fitted to."""
    salt = pd.read_csv(REAL / "laboratory" / "nontronite_pure.csv", index_col=0).hexahydrite
    wavelengths = (0.95, 1.6), (1.7, salt.index.max())
    database = grsir.simulate("dirty_ice", wavelengths=wavelengths, samples=1)
    ice = spectra_at(database, {ICE: np.geomspace(30, 1000, 200), ICE_FRACTION: 1})
    noise = np.random.default_rng(0).normal(size=ice.shape) * database.noise.values
    mixtures = to_table(database, (ice + np.interp(database.wavelength, salt.index, salt)) / 2 + noise)
    model = train_shipped_model("dirty_ice", indices, wavelengths=wavelengths)
    fraction = Evaluation(grsir.predict(model, mixtures, quantity="reflectance"), ICE_FRACTION, 0.5)

    yield measure_fraction("withheld or covered", fraction.is_safe, 0.85)
    yield measure_fraction("spectra that keep a value", fraction.has_value)
    yield Result("median ice fraction, for 0.5", np.nanmedian(fraction.estimate))
