"""The demo's synthetic scene: a south polar cap as OMEGA would see it, and the truth behind it.

No real surface follows its recipe, so this one does not either. Its optical constants, scattering, size distribution
and channel widths all differ from those of the database, and it lies under a haze that the models are not given.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from forward_models import Channels, Hapke, Recipe, Surface, recipe_channels, shipped_recipe
from forward_models.mixture import Mixture
from forward_models.observation.haze import add_haze
from forward_models.quadrature import Quadrature
from forward_models.stack import get_geometry, stack_reflectance
from grsir.core.cube import Grid
from grsir.core.provenance import build_provenance
from grsir.io.maps.files import open_map_writer
from grsir.io.maps.layout import Layer, MapLayout
from grsir.io.storage.output import PathLike, write_atomically

CUBE_NAME = "synthetic_cap.img"
TERRAINS = ("co2_granular", "co2_slab", "water_ice", "ground")
GRANULAR, SLAB, WATER_ICE, GROUND = range(1, 5)  # their codes in a map

_CRS = "IAU_2015:49935"  # Mars, south polar stereographic
_WIDTH_KM = 510
_CAP_CENTRE_KM = (-60, 45)  # the residual cap lies off the pole, toward 315 degrees east
_DEAD_CHANNEL_UM = 1.79
_TRUTH_LAYERS = (
    Layer("co2_grain_um", "um", "log", terrain="co2_granular"),
    Layer("h2o_fraction", "1", "log", terrain="co2_granular"),
    Layer("dust_fraction", "1", "log", terrain="co2_granular"),
    Layer("h2o_grain_um", "um", "log", terrain="co2_granular"),
    Layer("co2_slab_um", "um", "log", terrain="co2_slab"),
    Layer("ice_grain_um", "um", "log", terrain="water_ice"),
    Layer("ice_dust_fraction", "1", "log", terrain="water_ice"),
)

# How the scene's physics departs from the recipe's.
_CHANNEL_WIDTH_FACTOR = 1.15  # of every channel
_K_ERROR_AMPLITUDE, _K_ERROR_PERIOD_UM = 0.2, 0.7  # ln k is wrong by a sine of this height and period
_SIZE_DISTRIBUTION = ((0.25, 0.4), (0.5, 0.9), (0.25, 1.8))  # fractions of the cross-section, and sizes whose mean is 1
_ASYMMETRY = 0.15

_BLOCK_PIXELS = 200  # pixels at a time: they stay in cache


def write_scene(folder: PathLike, seed: int = 0, *, size: int = 300) -> tuple[Path, Path]:
    """Write an ENVI cube and the map of its truth, and return their paths.

    The truth has each terrain's parameters, which are NaN on the other terrains, and then a layer `terrain`.

    Parameters
    ----------
    folder
        The output directory.
    seed
        The seed of the scene's texture and noise.
    size
        The number of lines, and of samples.
    """
    rng = np.random.default_rng(seed)
    pixel = 1000 * _WIDTH_KM / size
    left, top = (1000 * (centre + side * _WIDTH_KM / 2) for centre, side in zip(_CAP_CENTRE_KM, (-1, 1), strict=True))
    grid = Grid(Affine(pixel, 0, left, 0, -pixel, top), CRS.from_user_input(_CRS).to_wkt())
    terrain, values = _generate_landscape(size, rng)

    cube, truth_map = Path(folder, CUBE_NAME), Path(folder, "synthetic_cap_truth.tif")
    spectra, channels = simulate_observation(terrain, values, rng)
    _write_cube(cube, spectra, channels, grid, seed)
    truth = [
        np.where(terrain == 1 + TERRAINS.index(str(layer.terrain)), values[layer.name], np.nan)
        for layer in _TRUTH_LAYERS
    ]
    layers, provenance = (
        [*_TRUTH_LAYERS, Layer("terrain", role="terrain")],
        build_provenance([], {"scene": "synthetic polar cap"}, seed),
    )
    layout = MapLayout(size, size, layers, grid, {}, provenance, "Mars", TERRAINS)
    with open_map_writer(truth_map, layout) as write:
        write(layout.full_window, np.array([*truth, terrain], np.float32))
    return cube, truth_map


def _sample_random_field(size: int, km: float, rng: np.random.Generator) -> np.ndarray:
    """Return a Gaussian random field of unit variance, with features about `km` across."""
    field = gaussian_filter(rng.normal(size=(size, size)), km * size / _WIDTH_KM, mode="wrap")
    return (field - field.mean()) / field.std()


def _generate_landscape(size: int, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each pixel's terrain code, and its parameters.

    The cap is coarse and clean in the middle, and finer and dirtier at its margins and along spiral troughs. A slab
    lies against one side of it, and an outlier of water ice stands apart.
    """
    south, east = (np.indices((size, size)) + 0.5 - size / 2) * _WIDTH_KM / size
    broad, medium, fine, secondary, haze_field = (_sample_random_field(size, km, rng) for km in (45, 16, 4, 25, 70))
    radius = np.hypot(east + 0.2 * south, 1.1 * south) / 235
    spiral = np.cos(3 * np.arctan2(south, east) + 20 * radius + 0.7 * broad + 0.35 * medium)
    trough = expit(9 * (spiral - 0.75)) * expit(9 * (radius - 0.42))
    edge_noise = 0.07 * broad + 0.035 * medium + 0.012 * fine
    # Each of these is 1 in the middle of its terrain, and 0 at the edge.
    cap = 1 - radius + edge_noise - 0.36 * trough
    slab = 1 - np.hypot(east - 150, south - 150) / 105 + 2 * edge_noise
    outlier = 1 - np.hypot(east + 150, 1.5 * (south + 222)) / 45 + 2 * edge_noise
    margin = np.exp(-np.maximum(cap, 0) / 0.22)

    def interpolate_log(low: float, high: float, logit: np.ndarray) -> np.ndarray:
        return low * (high / low) ** expit(logit)

    return np.select([outlier > 0, cap > 0, slab > 0], [WATER_ICE, GRANULAR, SLAB], GROUND), {
        "co2_grain_um": interpolate_log(2500, 110_000, 4.6 * cap - 1.8 + 0.35 * secondary + 0.1 * fine),
        "h2o_fraction": interpolate_log(1.5e-4, 3.5e-3, 3 * margin - 1.5 + 0.5 * broad),
        "dust_fraction": interpolate_log(3e-5, 1.5e-3, 4 * margin - 2 + 0.3 * medium + 0.15 * fine),
        "h2o_grain_um": interpolate_log(70, 400, 0.8 * secondary - 0.4 * medium),
        "co2_slab_um": interpolate_log(50_000, 800_000, 4 * slab - 2 + 0.3 * medium),
        "ice_grain_um": interpolate_log(60, 900, 3 * outlier - 1.5 + 0.3 * fine),
        "ice_dust_fraction": interpolate_log(3e-4, 8e-3, 1 - 3 * outlier),
        "ground_mix": expit(1.5 * secondary + 0.4 * fine),
        "ground_brightness": interpolate_log(0.85, 1.15, medium),
        "ground_temperature_k": interpolate_log(170, 240, 4 * (radius - 1)),
        "haze": interpolate_log(0.08, 0.4, 1.2 * haze_field),
    }


def simulate_observation(
    terrain: np.ndarray, values: Mapping[str, np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, Channels]:
    """Return noisy reflectance factors (line, sample, band) by the scene's physics, and OMEGA's stated channels.

    Parameters
    ----------
    terrain
        The code of each pixel: 1 + its position in `TERRAINS`.
    values
        Images of the `haze`'s optical depth and of the parameters of the recipe `mars_ices`, angles included.
    rng
        The source of the noise.
    """
    recipe = shipped_recipe("mars_ices")
    channels = recipe_channels(recipe)
    spectra = np.empty((*terrain.shape, channels.centre.size), np.float32)
    for code in np.unique(terrain):
        terrain_values = {name: image[terrain == code, None].astype(np.float32) for name, image in values.items()}
        surface = _compute_surface_spectra(recipe.select_terrain(TERRAINS[code - 1]), terrain_values, channels)
        spectra[terrain == code] = add_haze(
            surface, terrain_values["haze"], get_geometry(recipe, channels.centre, terrain_values)
        )
    spectra += rng.standard_normal(spectra.shape, np.float32) * np.asarray(channels.noise)
    return spectra, channels


def _compute_surface_spectra(recipe: Recipe, values: Mapping[str, np.ndarray], channels: Channels) -> np.ndarray:
    points = Quadrature(Mixture.from_recipe(recipe, channels, {}), channels)
    response, phase = points.build_response(_CHANNEL_WIDTH_FACTOR), 2 * np.pi * points.wavelength / _K_ERROR_PERIOD_UM
    indices = {
        name: (n, k * np.exp(_K_ERROR_AMPLITUDE * np.sin(phase + shift)))  # each material's error has its own phase
        for shift, (name, (n, k)) in enumerate(points.indices.items())
    }

    def compute_block(start: int) -> np.ndarray:
        block = {name: column[start : start + _BLOCK_PIXELS] for name, column in values.items()}
        return response(stack_reflectance(recipe, points.wavelength, indices, block, _compute_grain_reflectance))

    return np.vstack([compute_block(start) for start in range(0, len(values["haze"]), _BLOCK_PIXELS)])


def _compute_grain_reflectance(surface: Surface) -> np.ndarray:
    """Apply Hapke's model to grains of several sizes that scatter forward."""
    grains = {name: replace(grain, spread=_SIZE_DISTRIBUTION) for name, grain in surface.grains.items()}
    return Hapke().compute_with_asymmetry(replace(surface, grains=grains), _ASYMMETRY)


def _write_cube(path: Path, spectra: np.ndarray, channels: Channels, grid: Grid, seed: int) -> None:
    wavelength = channels.centre
    is_valid = np.arange(wavelength.size) != np.abs(wavelength - _DEAD_CHANNEL_UM).argmin()
    spectra[..., ~is_valid] = 0
    transform = grid.transform

    def format_list_value(*values: object) -> str:
        return "{" + ", ".join(map(str, values)) + "}"

    header = {
        "description": format_list_value(
            f"Synthetic OMEGA-style scene of the south polar cap of Mars: reflectance. Seed {seed}."
        ),
        **dict(zip(("lines", "samples", "bands"), spectra.shape, strict=True)),
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 4,
        "interleave": "bil",
        "byte order": 0,
        "map info": format_list_value("Polar Stereographic", 1, 1, transform.c, transform.f, transform.a, -transform.e),
        "coordinate system string": format_list_value(grid.crs_wkt),
        "data units": "reflectance factor",
        "wavelength units": "Micrometers",
        "wavelength": format_list_value(*wavelength),
        "fwhm": format_list_value(*channels.fwhm),
        "bbl": format_list_value(*is_valid.astype(int)),
    }
    with write_atomically(path) as temporary_path:
        np.ascontiguousarray(spectra.transpose(0, 2, 1), "<f4").tofile(temporary_path)
    with write_atomically(path.with_suffix(".hdr")) as temporary_path:
        temporary_path.write_text("ENVI\n" + "".join(f"{key} = {value}\n" for key, value in header.items()))
