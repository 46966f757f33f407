"""A synthetic season: ten swaths of a retreating cap, through one model, `map` and `stats`.

The spectra have the demo's physics, which is not the recipe's. Pixels on a boundary mix their terrains. The true
areas are those of caps on a sphere, so they owe nothing to the pixels.
"""

from functools import cache

import numpy as np
import xarray as xr

import grsir
from grsir.scene import GRANULAR, GROUND, SLAB, WATER_ICE, simulate_observation
from validation.measures import Result, train_shipped_model

MARS_RADIUS_KM = 3396.19
PIXELS, PIXEL_KM = 160, 10  # coarser than OMEGA's, so that the boundaries weigh more than they would
CENTRE_KM = (-60, 45)  # of the cap, on a plane that touches the pole
SOLAR_LONGITUDES = np.linspace(200, 290, 10)
INCIDENCE = (55, 78)
WATER_RING_KM, BANDS = 60, 184
_SUBPIXELS = 5  # across a pixel, to find each terrain's fraction of it


def compute_radii_km(ls):
    """Return how far the granular CO2, the slab around it and the ring of water ice reach from the cap's centre."""
    remaining = 1 / (1 + np.exp((ls - 250) / 14))
    granular = 170 + 230 * remaining
    slab = granular + 260 * remaining**2
    return np.array([granular, slab, slab + WATER_RING_KM])


def compute_true_areas_km2(ls):
    return np.diff(2 * np.pi * MARS_RADIUS_KM**2 * (1 - np.cos(compute_radii_km(ls) / MARS_RADIUS_KM)), prepend=0)


def to_unit_vectors(x, y):
    """Return unit vectors for points of the polar stereographic plane."""
    vectors = np.array([x, y, np.full_like(x, MARS_RADIUS_KM) - (x**2 + y**2) / (4 * MARS_RADIUS_KM)])
    return vectors / np.linalg.norm(vectors, axis=0)


def compute_swath_points(count, heading):
    along, across = np.meshgrid(*[((np.arange(count) + 0.5) / count - 0.5) * PIXELS * PIXEL_KM] * 2)
    return along * np.sin(heading) + across * np.cos(heading), along * np.cos(heading) - across * np.sin(heading)


def write_swath(path, ls, rng):
    """Write a cube in the layout of PSUP's OMEGA products, with a heading, a Sun and a haze of its own."""
    heading, centre = rng.uniform(0, 2 * np.pi), to_unit_vectors(*np.array(CENTRE_KM, float))
    distance = MARS_RADIUS_KM * np.arccos(
        np.tensordot(centre, to_unit_vectors(*compute_swath_points(PIXELS * _SUBPIXELS, heading)), 1)
    )
    zones = np.digitize(distance, compute_radii_km(ls)).reshape(PIXELS, _SUBPIXELS, PIXELS, _SUBPIXELS)
    x, y = compute_swath_points(PIXELS, heading)
    waves = np.sin(x / 170 + ls / 20) * np.cos(y / 210)
    values = {
        "incidence": np.interp(ls, SOLAR_LONGITUDES[[0, -1]], (74, 59)) + x / 300,
        "haze": rng.uniform(0.1, 0.5) * np.exp(0.2 * waves),
        "co2_grain_um": 15_000 * np.exp(1.2 * waves),
        "h2o_fraction": 6e-4 * np.exp(np.cos(y / 130)),
        "dust_fraction": 2e-4 * np.exp(np.sin(x / 150)),
        "h2o_grain_um": 160 * np.exp(0.5 * waves),
        "co2_slab_um": 200_000 * np.exp(waves),
        "ice_grain_um": 200 * np.exp(waves),
        "ice_dust_fraction": 2e-3 * np.exp(-waves),
        "ground_mix": 0.5 + 0.4 * waves,
        "ground_temperature_k": 220 + 20 * waves,
    }
    spectra = np.zeros((*x.shape, BANDS))
    for zone, code in enumerate((GRANULAR, SLAB, WATER_ICE, GROUND)):
        fraction = (zones == zone).mean(axis=(1, 3))
        if (is_present := fraction > 0).any():
            zone_values = {name: array[is_present] for name, array in values.items()}
            pure, channels = simulate_observation(np.full(is_present.sum(), code), zone_values, rng)
            spectra[is_present] += fraction[is_present, None] * pure

    planes = {
        "latitude": -np.degrees(np.arcsin(to_unit_vectors(x, y)[2])),
        "longitude": np.degrees(np.arctan2(x, y)) % 360,
        "incidence_g": values["incidence"],
        "emergence_g": np.zeros_like(x),
    }
    variables = {name: (("pixel_x", "pixel_y"), array, {"units": "degree"}) for name, array in planes.items()}
    variables["Reflectance"] = (("wavelength", "pixel_x", "pixel_y"), np.moveaxis(spectra, -1, 0).astype("float32"))
    attributes = {"title": "Synthetic swath of a south polar cap", "solar_longitude": ls}
    xr.Dataset(variables, {"wavelength": ("wavelength", channels.centre, {"units": "um"})}, attributes).to_netcdf(path)
    return path


@cache
def write_swaths(directory):
    rng = np.random.default_rng(0)
    return [write_swath(directory / f"season-ls{ls:.0f}.nc", ls, rng) for ls in SOLAR_LONGITUDES]


def validate_season(indices, directory):
    model, cubes = train_shipped_model("polar_cap", indices, incidence=INCIDENCE), write_swaths(directory.parent)
    records = grsir.map_archive(model, cubes, directory / f"season-{indices}", overwrite=True, quantity="reflectance")
    table = grsir.region_stats([record["map"] for record in records], targets=["co2_grain_um"])
    areas = table[["area_km2_co2_granular", "area_km2_co2_slab", "area_km2_water_ice"]].to_numpy()
    true_areas = np.array([compute_true_areas_km2(ls) for ls in table.ls])
    errors = (areas - true_areas) / true_areas[:, :2].sum(axis=1).max()
    worst = np.abs(errors[:, :2].sum(axis=1)).max()
    yield Result("largest error in the CO2 cap's area, over its largest", worst, None, 0.03, ".1%")
    yield Result("largest error in any one ice's area, over the same", np.abs(errors).max(), None, 0.03, ".1%")
