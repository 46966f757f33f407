"""Checking that a sample of a cube's values can be reflectances, and diagnosing those that cannot."""

import numpy as np

from grsir.core.cube import Encoding, Source, Window
from grsir.core.errors import InputError
from grsir.io.cubes.sampling import is_bright_fill, sample_source
from grsir.io.storage.raster import Raster
from grsir.io.storage.values import (
    MAX_REFLECTANCE,
    MIN_REFLECTANCE,
    WrappedSource,
    is_too_bright,
    make_too_bright_error,
)

_SAMPLE_PIXELS, _SAMPLE_BANDS = 64, 16  # enough for a diagnosis, and quick to read from any format


def check_values(raster: Raster, encoding: Encoding, good: np.ndarray) -> None:
    """Raise InputError if the decoded values of the `good` bands cannot be reflectances."""
    bands = slice(0, raster.shape[0], max(1, int(good.sum()) // _SAMPLE_BANDS))

    def sample(source: Source) -> np.ndarray:
        return sample_source(source, raster.shape, encoding, _SAMPLE_PIXELS, bands)[:, good[bands]]

    values = sample(raster.source)
    # Byte-swapped floats can all be too small to count as data. An empty sample of integers is only missing data.
    is_suspect = _measure_plausible_fraction(values) < 0.6 and (values.size or raster.dtype.kind == "f")
    if is_suspect and _measure_plausible_fraction(sample(_ByteSwappedSource(raster.source))) > 0.9:
        raise InputError(
            f"{raster.name} holds reflectances only if its bytes are swapped, so its header gives "
            "the wrong byte order. Change 'byte order' in an ENVI header, or SAMPLE_TYPE in a PDS label."
        )
    if is_too_bright(values):
        hint = "give the multiplier, such as `scale=0.0001`"
        if is_bright_fill(values).all():
            hint += ". If this value marks missing pixels, give it as `fill=`"
        raise make_too_bright_error(values, raster.name, hint)
    if encoding.scale.max() < 1 and 0 < np.nanmax(values, initial=0) < MIN_REFLECTANCE:
        raise InputError(
            f"{raster.name} has no value above {np.nanmax(values):.2g} once its scale of {encoding.scale.max():g} is "
            "applied, so it seems to be scaled already. Give the right multiplier, such as `scale=1`."
        )
    if raster.dtype.kind in "iu" and raster.scale is None:
        raise InputError(f"{raster.name} holds integers and no scale. Give the multiplier, such as `scale=0.0001`.")


def _measure_plausible_fraction(values: np.ndarray) -> float:
    """Return the fraction of `values` in the range of reflectances. For random bits it is at most a third."""
    values = values[np.isfinite(values) & (values != 0)]
    is_plausible = (values > -0.2) & (values <= MAX_REFLECTANCE) & (np.abs(values) > 1e-7)
    return float(is_plausible.mean()) if values.size else 0


class _ByteSwappedSource(WrappedSource):
    def read(self, window: Window, bands: slice) -> np.ndarray:
        stored = self.source.read(window, bands)
        return stored.view(stored.dtype.newbyteorder())
