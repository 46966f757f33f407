"""The infrared detector of CRISM, on the Mars Reconnaissance Orbiter (Murchie et al. 2007)."""

import numpy as np

# A polynomial in the channel index, fitted to the calibration record CDR410803692813_WA0000000L_3 at mid-field.
_CENTRES_UM = np.polyval([2.5129e-11, 1.01468e-07, 0.00656142, 1.00089], np.arange(445))
_RECORDED_CHANNELS = np.r_[0:259, 267:445]  # the record omits those at a filter boundary, near 2.73 um
# The FWHM in um as a polynomial in wavelength, fitted to the WV table of the product FRT00005850_07_IF167J_MTR3.
_FWHM_POLYNOMIAL = (-3.7522e-4, 4.50815e-3, 5.61304e-3)
_MIN_BAND_COUNT = 30  # needed to recognise the instrument


def get_all_channels() -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and the widths, in micrometres."""
    centre = _CENTRES_UM[_RECORDED_CHANNELS]
    return centre, np.polyval(_FWHM_POLYNOMIAL, centre)


def find_crism_widths(centre: np.ndarray) -> np.ndarray:
    """Return the widths of these bands if they are a subset of CRISM's channels, and NaN if not.

    Spectral smile shifts the centres by more than a channel, so the instrument is recognised by their spacing.
    """
    in_range = (centre > _CENTRES_UM[0]) & (centre < _CENTRES_UM[-1])
    index = np.interp(centre[in_range], _CENTRES_UM, np.arange(_CENTRES_UM.size))
    # This circular mean is near 1 only if the fractional part of the index is the same for every band.
    is_crism = index.size >= _MIN_BAND_COUNT and abs(np.exp(2j * np.pi * index).mean()) > 0.9
    return np.where(in_range & is_crism, np.polyval(_FWHM_POLYNOMIAL, centre), np.nan)
