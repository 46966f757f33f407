"""Estimating each band's noise from the spectra themselves."""

import numpy as np

MIN_SPECTRA, MIN_BANDS = 30, 20
_MAX_SPECTRA = 2000
_MAX_MISSING_FRACTION = 0.2  # of a spectrum's bands
_MAX_SQUARED_RESIDUAL = 50.0  # times the median squared residual: 4.8 standard deviations
MIN_RELATIVE_NOISE = 1e-3  # of the mean reflectance: few instruments do better
_SIGNAL_THRESHOLD = 2.86  # times the median singular value: Gavish & Donoho's (2014) threshold at its most cautious


def estimate_noise(spectra: np.ndarray) -> np.ndarray | None:
    """Return the standard deviation of what the main components leave of spectra (sample, band).

    Values may be missing, here and there. Returns None if the spectra are too few to tell noise from signal.
    """
    spectra = spectra[np.isnan(spectra).mean(axis=1) <= _MAX_MISSING_FRACTION]
    values = spectra[:: 1 + len(spectra) // _MAX_SPECTRA].astype(float)
    (count, bands), missing = values.shape, np.isnan(values)
    if count < MIN_SPECTRA or bands < MIN_BANDS or (missing.mean(axis=0) > 0.5).any():
        return None
    for row in np.flatnonzero(missing.any(axis=1)):
        present = np.flatnonzero(~missing[row])
        values[row] = np.interp(np.arange(bands), present, values[row, present])
    floor = 1e-7 * np.abs(values).max() + 1e-30
    values -= values.mean(axis=0)
    # Begin from each band's roughness, so that one very noisy band cannot pass for a component.
    noise = np.maximum(np.pad(np.diff(values, 2).std(axis=0), 1, mode="edge"), floor)
    for _ in range(8 if missing.any() else 3):
        scaled = values / noise
        eigenvalues, axes = (array[..., -min(count, bands) :] for array in np.linalg.eigh(scaled.T @ scaled))
        axes = axes[:, eigenvalues > max(_SIGNAL_THRESHOLD**2 * np.median(eigenvalues), 1e-14 * eigenvalues[-1])]
        residuals = np.where(missing, np.nan, scaled - scaled @ axes @ axes.T)
        values[missing] = (scaled @ axes @ axes.T * noise)[missing]  # each pass fills the gaps better
        residuals = np.minimum(residuals**2, _MAX_SQUARED_RESIDUAL * np.nanmedian(residuals**2, axis=0))
        degrees_of_freedom = np.maximum((~missing).sum(axis=0) - 1 - axes.shape[1], 1) * np.maximum(
            1 - (axes**2).sum(axis=1), 0.3
        )
        noise = np.maximum(noise * np.sqrt(np.nansum(residuals, axis=0) / degrees_of_freedom), floor)
    return noise
