"""Check three synthetic swaths of one known cap, through `grsir run`, `mosaic` and `stats`.

    python scripts/validation/swaths.py DIR

The swaths are simulated from the measured optical constants in ../shared, and the model from the built-in ones.
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import xarray as xr

import grsir
from forward_models import Recipe, shipped_recipe
from forward_models.recipe.text import revise
from grsir.cli.printing import print_table
from grsir.figures.maps import maps_figure
from grsir.figures.saving import save_figure
from grsir.io.maps.files import open_map
from grsir.simulation import spectra_at

CONSTANTS = Path(__file__).resolve().parents[3] / "shared" / "data" / "optical_constants"
GRAIN = "co2_grain_um"
MARS_RADIUS_KM = 3396.19
SWATH_KM = (600, 192)
CAP_RADIUS_KM = 270
FEATURE_KM, FEATURE_RADIUS_KM, FEATURE_CONTRAST = (110, 60), 18, 3  # on the south polar stereographic plane
REGIONS = {"around the pole": (0, 360, -90, -88.6), "across 0/360": (-20, 75, -88.4, -87.0)}  # W, E, S, N


@dataclass(frozen=True)
class Swath:
    name: str
    heading: float
    incidence: tuple[float, float]
    noise: float  # a multiple of the database's noise
    gain: float
    atmosphere: float  # exponent of the residual atmospheric transmittance
    dead_um: tuple[float, ...]
    ls: float


SWATHS = [
    Swath("a", 61, (64, 72), 1.0, 1.00, 0.3, (1.39,), 228),  # over the pole
    Swath("b", 126, (55, 64), 0.7, 1.08, -0.4, (1.20, 2.29, 3.30), 233),
    Swath("c", 176, (72, 80), 1.5, 0.92, 0.8, (1.10, 1.90, 2.15, 3.05), 238),
]


def compute_true_grain(x, y, *, feature=True):
    smooth = 12_000 * np.exp(0.7 * np.sin(x / 70) * np.cos(y / 90) + 0.5 * np.cos(np.hypot(x, y) / 85))
    is_feature = feature & (np.hypot(x - FEATURE_KM[0], y - FEATURE_KM[1]) < FEATURE_RADIUS_KM)
    return smooth * np.where(is_feature, FEATURE_CONTRAST, 1)


def compute_true_parameters(x, y):
    radial_fraction = np.hypot(x, y) / CAP_RADIUS_KM
    return {
        GRAIN: compute_true_grain(x, y),
        "h2o_fraction": 3e-4 * 6**radial_fraction,
        "dust_fraction": 6e-5 * 12 ** (radial_fraction**2),
        "h2o_grain_um": 160 * np.exp(0.5 * np.sin(y / 110)),
    }


def build_measured_recipe() -> Recipe:
    def read_table(name, from_um=0.0):
        wavelength, n, k = np.loadtxt(CONSTANTS / name, delimiter=",", skiprows=1).T.tolist()
        return {"wavelength_um": wavelength, "n": n, "k": k, "from_um": from_um}

    constants = {
        "co2": [read_table("co2_ice_hansen.csv")],
        "h2o": [read_table("h2o_ice_warren_brandt_266K.csv"), read_table("h2o_ice_mastrapa_120K.csv", 1.4)],
        "dust": [read_table("mars_dust_wolff.csv")],
    }
    recipe = shipped_recipe("polar_cap")
    materials = {name: dict(material) | {"constants": constants[name]} for name, material in recipe.materials.items()}
    return revise(recipe, materials=materials)


def write_swath(path, swath, database, pixel_km, rng):
    """Write a cube in the layout of PSUP's OMEGA products."""
    along, across = np.meshgrid(*(np.arange(pixel_km - km, km, 2 * pixel_km) / 2 for km in SWATH_KM))
    sin, cos = np.sin(np.radians(swath.heading)), np.cos(np.radians(swath.heading))
    x, y = FEATURE_KM[0] + along * sin + across * cos, FEATURE_KM[1] + along * cos - across * sin
    angles = {"incidence": np.interp(along, [along.min(), along.max()], swath.incidence), "emergence": abs(across) / 20}

    is_ice = np.hypot(x, y) < CAP_RADIUS_KM
    spectra = np.tile(database["background"].mean("kind").to_numpy(), (*x.shape, 1))
    spectra[is_ice] = spectra_at(
        database, {name: values[is_ice] for name, values in (compute_true_parameters(x, y) | angles).items()}
    )
    spectra *= swath.gain * database["atmosphere"].to_numpy() ** swath.atmosphere
    spectra += swath.noise * database["noise"].to_numpy() * rng.normal(size=spectra.shape)
    wavelength = database["wavelength"].to_numpy()
    spectra[..., [np.abs(wavelength - um).argmin() for um in swath.dead_um]] = np.nan

    backplanes = {
        "latitude": np.degrees(2 * np.arctan(np.hypot(x, y) / (2 * MARS_RADIUS_KM))) - 90,
        "longitude": np.degrees(np.arctan2(x, y)) % 360,
        **{f"{name}_g": values for name, values in angles.items()},
    }
    variables = {name: (("pixel_x", "pixel_y"), values, {"units": "degree"}) for name, values in backplanes.items()}
    variables["Reflectance"] = (("wavelength", "pixel_x", "pixel_y"), np.moveaxis(spectra, -1, 0).astype("float32"))
    attributes = {"title": "Synthetic swath of a south polar cap", "solar_longitude": swath.ls}
    xr.Dataset(variables, {"wavelength": ("wavelength", wavelength, {"units": "um"})}, attributes).to_netcdf(path)
    return path


def grid_maps(maps, path, pixel_km):
    """Mosaic the maps, and return the grain sizes with x and y in kilometres."""
    grsir.mosaic(maps, path, resolution=1000 * pixel_km, targets=[GRAIN], overwrite=True)
    grain = xr.load_dataset(path)[GRAIN]
    return grain.assign_coords(x=grain.x / 1000, y=grain.y / 1000)


def measure_feature_offset(grain):
    """Return the distance in km from the centroid of the coarse-grained patch to its true position."""
    is_near = np.hypot(grain.x - FEATURE_KM[0], grain.y - FEATURE_KM[1]) < 3 * FEATURE_RADIUS_KM
    excess = (grain / compute_true_grain(grain.x, grain.y, feature=False)).where(is_near)
    is_patch = excess > excess.median() * FEATURE_CONTRAST**0.5
    x, y = (float(grain[axis].where(is_patch).mean()) for axis in "xy")
    return np.hypot(x - FEATURE_KM[0], y - FEATURE_KM[1])


def measure_overlap_difference(first, second):
    first, second = xr.align(first, second)
    is_shared = first.notnull() & second.notnull()
    return float(first.where(is_shared).median() / second.where(is_shared).median()) - 1


def compute_errors_by_incidence(maps):
    """Return the incidence and the log of estimate over truth, at every mapped pixel of every swath."""
    errors = []
    for path in maps:
        with open_map(path) as map_file:
            grain, lat, lon, incidence = (
                map_file.read(name, map_file.layout.full_window)
                for name in (GRAIN, "latitude", "longitude", "incidence")
            )
        radius = 2 * MARS_RADIUS_KM * np.tan(np.radians(90 + lat) / 2)
        log_error = np.log(
            grain / compute_true_grain(radius * np.sin(np.radians(lon)), radius * np.cos(np.radians(lon)))
        )
        errors.append(np.array([incidence, log_error])[:, np.isfinite(log_error)])
    return errors


def compute_area_errors(path):
    errors = {}
    for name, (west, east, south, north) in REGIONS.items():
        box = {"type": "Polygon", "coordinates": [[[west, south], [east, south], [east, north], [west, north]]]}
        exact = MARS_RADIUS_KM**2 * np.radians(east - west) * np.diff(np.sin(np.radians([south, north])))[0]
        errors[name] = grsir.region_stats(path, box)["area_km2"][0] / exact - 1
    return errors


def run_checks(maps, output_directory, pixel_km):
    """Return a row for each check: its value, and the limit on its magnitude if there is one."""
    grids = {
        s.name: grid_maps([m], output_directory / f"gridded_{s.name}.nc", pixel_km)
        for s, m in zip(SWATHS, maps, strict=True)
    }
    mosaic = grid_maps(maps, output_directory / "mosaic.nc", pixel_km)
    errors = compute_errors_by_incidence(maps)
    slope = np.polyfit(*np.concatenate(errors, axis=1), 1)[0]
    rows = [("feature's offset in the mosaic, pixels", measure_feature_offset(mosaic) / pixel_km, 1)]
    rows += [(f"feature's offset in {n}, pixels", measure_feature_offset(g) / pixel_km, 1) for n, g in grids.items()]
    for first, second in combinations(grids, 2):
        rows += [
            (f"median of {first} over {second}, %", 100 * measure_overlap_difference(grids[first], grids[second]), 10)
        ]
    rows += [("trend from 55 to 80 degrees of incidence, %", 100 * np.expm1(25 * slope), 5)]
    for name, (_, log_error) in zip(grids, errors, strict=True):
        rows += [(f"median bias of {name}, %", 100 * np.expm1(np.median(log_error)), None)]
    rows += [
        (f"area {name}, %", 100 * error, 1)
        for name, error in compute_area_errors(output_directory / "mosaic.nc").items()
    ]
    return [{"check": check, "value": float(value), "limit": limit} for check, value, limit in rows]


def validate_swaths(output_directory, *, pixel_km=3.0, seed=0, measured=True, run_options=("--indices", "auto")):
    output_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    database = grsir.simulate(build_measured_recipe() if measured else None, samples=10)
    cubes = [write_swath(output_directory / f"swath_{s.name}.nc", s, database, pixel_km, rng) for s in SWATHS]
    options = ["--target", GRAIN, "--seed", str(seed), "--quantity", "reflectance", "--overwrite", *run_options]
    subprocess.run([sys.executable, "-m", "grsir", "run", *cubes, "-o", output_directory / "run", *options], check=True)
    return run_checks(
        [next((output_directory / "run").rglob(f"{cube.stem}*.tif")) for cube in cubes], output_directory, pixel_km
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--indices", default="auto")
    parser.add_argument("--physics", default="0", help="the limits are for swaths that follow the recipe's physics")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not CONSTANTS.is_dir():
        parser.error("this needs the measured optical constants in ../shared")
    output_directory = arguments.output_directory
    rows = validate_swaths(
        output_directory,
        seed=arguments.seed,
        run_options=("--indices", arguments.indices, "--physics", arguments.physics),
    )
    print_table(rows)
    titles = [f"{s.name}: incidence {s.incidence[0]} to {s.incidence[1]}°" for s in SWATHS]
    paths = [output_directory / f"gridded_{s.name}.nc" for s in SWATHS]
    save_figure(
        maps_figure([*paths, output_directory / "mosaic.nc"], [*titles, "mosaic"]), output_directory / "swaths.png"
    )
    return int(any(row["limit"] and not abs(row["value"]) <= row["limit"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
