"""Finding bands that are clipped at a ceiling, or stuck at one value, with no flag in the file."""

import numpy as np

_MIN_STUCK_PIXELS = 8
_MIN_CLIPPED_PIXELS = 4
_LEVEL_COUNT = 16  # distinct values below a band's maximum, which show how often values tie by quantisation
_MIN_TIE_RATIO = 4  # of the ties at a ceiling to the most at any of those levels
_REFERENCE_BAND_COUNT = 16


def mark_stuck_bands(spectra: np.ndarray) -> np.ndarray:
    """Mark the bands of a sample (pixel, band) that hold one value. In a uniform scene none is stuck."""
    maximum = np.fmax.reduce(spectra, initial=np.nan)
    has_enough_values = np.isfinite(spectra).sum(axis=0) >= _MIN_STUCK_PIXELS  # a lone value is always constant
    is_constant = has_enough_values & (maximum == np.fmin.reduce(spectra, initial=np.nan))
    has_signal = np.isfinite(maximum) & ~(is_constant & (maximum == 0))
    is_varied_scene = 2 * np.sum(is_constant & has_signal) < has_signal.sum()
    return is_constant & is_varied_scene


def mark_clipped_bands(spectra: np.ndarray) -> np.ndarray:
    """Mark the bands of a sample (pixel, band) whose maximum is a ceiling.

    The density of measured values falls towards their maximum, whereas clipping piles them up on it. Ties that
    quantisation or duplicated pixels explain do not count.
    """
    is_maximum = spectra == np.fmax.reduce(spectra, initial=np.nan)
    is_clipped = is_maximum.sum(axis=0) >= _MIN_CLIPPED_PIXELS
    if not is_clipped.any():
        return is_clipped
    ordered = np.sort(spectra, axis=0)
    references = spectra[:, np.argsort(_count_distinct(ordered), kind="stable")[-_REFERENCE_BAND_COUNT:]]
    for band in np.flatnonzero(is_clipped):
        values = ordered[np.isfinite(ordered[:, band]), band]
        *lower_counts, tie_count = np.unique(values, return_counts=True)[1][-_LEVEL_COUNT - 1 :]
        # Duplicates of one spectrum tie in the reference bands too.
        distinct_count = np.median(_count_distinct(np.sort(references[is_maximum[:, band]], axis=0)))
        is_clipped[band] = (
            len(lower_counts) >= _MIN_CLIPPED_PIXELS
            and distinct_count >= _MIN_CLIPPED_PIXELS
            and tie_count >= _MIN_TIE_RATIO * max(lower_counts)
        )
    return is_clipped


def _count_distinct(ordered: np.ndarray) -> np.ndarray:
    """Count the distinct values in each sorted column, ignoring NaN."""
    return 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
