"""Fit the built-in materials' band models to the measured optical constants in ../shared.

    python scripts/preparation/fit_materials.py [NAME]...

Each of ln k and n becomes a continuum plus Lorentzian bands, added greedily at the largest residual. The residual of k
is measured as a grain's absorption, which weights each wavelength by its effect on a spectrum.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from forward_models.materials.constants import BandModel

ROOT = Path(__file__).resolve().parents[2]
MEASURED_DIRECTORY = ROOT.parent / "shared" / "data" / "optical_constants"
MIN_WAVENUMBER, MAX_WAVENUMBER = 2003, 31250  # cm-1, or 4.99 and 0.32 um


@dataclass(frozen=True)
class MaterialFit:
    credit: str
    tables: dict[str, float]  # each file, and the wavelength from which it is used
    paths_mm: tuple[float, ...]  # path lengths in a grain that matter
    step: float  # cm-1, where the spectrum has fine structure
    k_bands: int
    n_bands: int


WARREN = "h2o_ice_warren_brandt_266K.csv"
MATERIAL_FITS = {
    "co2_ice": MaterialFit("Hansen (1997, 2005)", {"co2_ice_hansen.csv": 0}, (0.2, 2, 20, 200), 0.5, 200, 16),
    "h2o_ice": MaterialFit(
        "Warren & Brandt (2008) below 1.4 um; Mastrapa et al. (2008, 2009), crystalline at 120 K, above",
        {WARREN: 0, "h2o_ice_mastrapa_120K.csv": 1.4},
        (0.005, 0.05, 0.5, 5),
        4,
        30,
        10,
    ),
    "h2o_ice_warm": MaterialFit("Warren & Brandt (2008), near 266 K", {WARREN: 0}, (0.005, 0.05, 0.5, 5), 4, 24, 8),
    "mars_dust": MaterialFit("Wolff et al. (2009, 2010)", {"mars_dust_wolff.csv": 0}, (0.002, 0.02), 8, 6, 2),
}


def read_constants(material, wavenumber):
    """Return n and ln k of the joined tables."""
    wavelength = 1e4 / wavenumber
    n, log_k = np.empty((2, wavenumber.size))
    for name, start in material.tables.items():
        table = np.loadtxt(MEASURED_DIRECTORY / name, delimiter=",", skiprows=1)
        is_used = wavelength >= start
        n[is_used] = np.interp(wavelength[is_used], table[:, 0], table[:, 1])
        log_k[is_used] = np.interp(wavelength[is_used], table[:, 0], np.log(table[:, 2]))
    return n, log_k


def make_absorption_transform(wavenumber, paths_mm):
    """Return the function of ln k that is fitted, with its slope: the mean of sqrt(1 - T) over the paths."""
    depth_per_k = 0.4 * np.pi * np.outer(paths_mm, wavenumber)

    def transform(log_k):
        depth = depth_per_k * np.exp(np.clip(log_k, -40, 5))
        root = np.sqrt(-np.expm1(-depth))
        slope = depth * np.exp(-depth) / (2 * root)
        # The small term keeps k near its measured value where every grain is opaque, or clear.
        return root.mean(0) + 0.02 * log_k, slope.mean(0) + 0.02

    return transform


def apply_identity(values):
    return values, np.ones_like(values)


def fit_band_model(wavenumber, values, transform, knot_count, band_count):
    """Return the least-squares band model of `values` under `transform`, which returns values and derivatives."""
    knots = np.round(np.interp(np.linspace(0, 1, knot_count), np.linspace(0, 1, wavenumber.size), wavenumber))
    linear_basis = np.column_stack([np.interp(wavenumber, knots, row) for row in np.eye(knot_count)])
    target_values = transform(values)[0]

    def unpack(x):
        centre, log_width, strength = x[knot_count:].reshape(-1, 3).T
        bands = np.column_stack([centre, np.exp(np.clip(log_width, -1.5, 8)), strength])
        return BandModel(np.column_stack([knots, x[:knot_count]]), bands)

    def compute_jacobian(x):
        model = unpack(x)
        centre, width, strength = model.bands.T
        offset = (wavenumber[:, None] - centre) / width
        shape = 1 / (1 + offset**2)
        shift = 2 * strength * offset * shape**2
        by_band = np.stack([shift / width, shift * offset, shape], axis=2).reshape(wavenumber.size, -1)
        return np.hstack([linear_basis, by_band]) * transform(model(wavenumber))[1][:, None]

    def compute_residuals(x):
        return transform(unpack(x)(wavenumber))[0] - target_values

    x = np.linalg.lstsq(linear_basis, values)[0]
    for batch in np.array_split(np.arange(band_count), 4):
        current = unpack(x)(wavenumber)
        for _ in batch:
            centre, width, strength = fit_next_band(wavenumber, current, target_values, transform)
            current += strength / (1 + ((wavenumber - centre) / width) ** 2)
            x = np.append(x, [centre, np.log(width), strength])
        x = least_squares(compute_residuals, x, compute_jacobian, x_scale="jac", max_nfev=14).x
    print(f"  {band_count} bands: RMS residual {np.sqrt(np.mean(compute_residuals(x) ** 2)):.4f}", flush=True)
    return unpack(x)


def fit_next_band(wavenumber, current, target_values, transform):
    """Return the centre, half width and strength of the one band that most reduces the residual."""
    transformed, slope = transform(current)
    widths = [1, 2, 4, 8, 16, 32, 64]  # in points
    smooth = np.array([gaussian_filter1d(target_values - transformed, width) for width in widths])
    width_index, centre_index = np.unravel_index(np.argmax(smooth**2 * np.array(widths)[:, None]), smooth.shape)
    start = [
        wavenumber[centre_index],
        widths[width_index] * np.gradient(wavenumber)[centre_index],
        np.clip(smooth[width_index, centre_index] / slope[centre_index], -3, 3),
    ]

    def compute_residuals(band):
        return transform(current + band[2] / (1 + ((wavenumber - band[0]) / band[1]) ** 2))[0] - target_values

    bounds = ([MIN_WAVENUMBER - 500, 0.25, -15], [MAX_WAVENUMBER + 500, 1e4, 15])
    return least_squares(compute_residuals, start, bounds=bounds, x_scale="jac", max_nfev=10).x


def format_json(model):
    def format_rows(array):
        return ",\n".join("    " + json.dumps([round(value, 4) for value in row]) for row in sorted(array.tolist()))

    return f'{{\n  "knots": [\n{format_rows(model.knots)}],\n  "bands": [\n{format_rows(model.bands)}]}}'


def main(names):
    for name in names or MATERIAL_FITS:
        print(name, flush=True)
        material = MATERIAL_FITS[name]
        wavenumber = np.concatenate(
            [np.arange(MIN_WAVENUMBER, 9800, material.step), np.linspace(9800, MAX_WAVENUMBER, 500)]
        )
        n, log_k = read_constants(material, wavenumber)
        k_model = fit_band_model(
            wavenumber, log_k, make_absorption_transform(wavenumber, material.paths_mm), 60, material.k_bands
        )
        n_model = fit_band_model(wavenumber, n, apply_identity, 30, material.n_bands)
        text = f'{{"fitted_to": "{material.credit}",\n"log_k": {format_json(k_model)},\n"n": {format_json(n_model)}}}\n'
        (ROOT / "forward_models" / "data" / "materials" / f"{name}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
