"""Fit the band tables of forward_models/materials/endmembers.py to measured spectra in ../shared.

Usage: python scripts/preparation/fit_endmembers.py

The bands are shared by all the spectra of a family, and each spectrum has its own parameters. Hexahydrite is held
out, to show how well the bands describe another salt.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from forward_models.materials.endmembers import compute_hydrate_reflectance, compute_vegetation_reflectance

ROOT = Path(__file__).resolve().parents[2]
REAL = ROOT.parent / "shared" / "data" / "real"
SOURCES = {
    "hydrates": "Epsomite, mirabilite and kieserite in USGS splib06a (Clark et al. 2007, Data Series 231)",
    "leaves": "The ANGERS leaf optical properties database (INRA, 2003)",
}

# Initial bands: (centre in um, standard deviation in cm-1, absorption). The centres are the overtones and combinations
# of the stretching and bending of water, and the bands of chlorophyll and cellulose.
HYDRATE_BANDS = {
    "weak_bonds": [(0.98, 250, 0.005), (1.19, 200, 0.03), (1.45, 160, 1), (1.95, 90, 4)],
    "strong_bonds": [(1.04, 300, 0.005), (1.28, 300, 0.03), (1.57, 220, 1), (2.08, 130, 4)],
    "hydrate": [(1.72, 250, 0.3), (1.5, 900, 0.05), (2.2, 300, 0.5), (2.5, 180, 4)],
}
LEAF_BANDS = {
    "pigments": [(0.45, 1500, 5), (0.6, 900, 1.5), (0.67, 330, 4)],
    "leaf_water": [
        *[(0.975, 200, 0.001), (1.19, 250, 0.004), (1.44, 130, 0.3), (1.53, 250, 0.1)],
        *[(1.79, 150, 0.05), (1.93, 70, 2), (2.02, 130, 0.5), (2.5, 250, 2)],
    ],
    "dry_matter": [(1.7, 900, 0.01), (2.25, 300, 0.1)],
}
BAND_PRIOR_STD = (0.02, 0.5, 2.0)  # of the logarithms of a band's three numbers
# Each parameter of a spectrum: its prior mean and standard deviation, and its bounds.
HYDRATE_PRIORS = {
    "brightness": (0.85, 0.1, 0.3, 1.05),
    "absorption": (1, 1, 0.02, 20),
    "bonding": (0.4, 0.3, 0, 1),
    "shift": (0, 0.005, -0.03, 0.03),
    "broadening": (1, 0.15, 0.5, 2),
    "acidity": (0, 0.02, 0, 1),
    "contrast": (1, 0.15, 0.5, 2),
}
LEAF_PRIORS = {"brightness": (0.5, 0.1, 0.1, 1), "water": (1, 0.5, 0.02, 20), "dry_matter": (1, 0.5, 0.02, 20)}
MISFIT_STD = 0.02  # the tolerated misfit of one band, which sets the weight of the priors


def fit_family(model, spectra, initial_bands, priors, fit_bands=True):
    """Return the band tables, and a DataFrame of each spectrum's parameters and RMS misfit."""
    wavelength, measured = spectra.index.to_numpy(), spectra.to_numpy().T
    initial = np.vstack(list(initial_bands.values()))
    splits = np.cumsum([len(bands) for bands in initial_bands.values()])[:-1]
    mean, std, low, high = (np.tile(column, len(measured)) for column in np.array(list(priors.values())).T)
    band_std = np.tile(BAND_PRIOR_STD, len(initial)) if fit_bands else np.empty(0)

    def unpack(x):
        bands = initial * np.exp(x[mean.size :].reshape(initial.shape)) if fit_bands else initial
        columns = x[: mean.size].reshape(len(measured), -1).T[..., None]
        return dict(zip(initial_bands, np.split(bands, splits), strict=True)), dict(zip(priors, columns, strict=True))

    def compute_misfit(x):
        tables, parameters = unpack(x)
        return np.nan_to_num(model(wavelength, tables, **parameters) - measured)

    def compute_residuals(x):
        return np.r_[compute_misfit(x).ravel() / MISFIT_STD, (x[: mean.size] - mean) / std, x[mean.size :] / band_std]

    start = np.r_[np.clip(mean, low + 1e-3, high), 0 * band_std]
    bounds = np.r_[low, -4 * band_std], np.r_[high, 4 * band_std]
    solution = least_squares(compute_residuals, start, bounds=bounds, x_scale=np.r_[std, band_std], max_nfev=60).x
    tables, parameters = unpack(solution)
    table = pd.DataFrame({name: column[:, 0] for name, column in parameters.items()}, spectra.columns)
    return tables, table.assign(rms=np.sqrt(np.mean(compute_misfit(solution) ** 2, axis=1)))


def main():
    salts = pd.read_csv(REAL / "laboratory" / "hydrated_salts.csv", index_col=0)
    held_out = pd.read_csv(REAL / "laboratory" / "nontronite_pure.csv", index_col=0).loc[0.9:, ["hexahydrite"]]
    leaves = pd.read_csv(REAL / "leaves" / "angers_spectra.csv", index_col=0).iloc[::2, 5::20]
    leaves.index = leaves.index / 1000

    hydrate_tables, salt_fits = fit_family(compute_hydrate_reflectance, salts, HYDRATE_BANDS, HYDRATE_PRIORS)
    _, held_out_fit = fit_family(compute_hydrate_reflectance, held_out, hydrate_tables, HYDRATE_PRIORS, fit_bands=False)
    leaf_tables, leaf_fits = fit_family(compute_vegetation_reflectance, leaves, LEAF_BANDS, LEAF_PRIORS)
    print(*(table.round(3).to_string() for table in (salt_fits, held_out_fit, leaf_fits.describe())), sep="\n\n")

    lines = [
        f'    "{name}": {json.dumps([[float(f"{value:.4g}") for value in band] for band in bands])}'
        for name, bands in (hydrate_tables | leaf_tables).items()
    ]
    text = f'{{\n  "fitted_to": {json.dumps(SOURCES)},\n  "bands": {{\n' + ",\n".join(lines) + "\n  }\n}\n"
    (ROOT / "forward_models" / "data" / "materials" / "endmembers.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
