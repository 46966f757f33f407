"""An image and its file's metadata, before validation as a cube, a mask or a set of backplanes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.cube import Bands, Encoding, Grid, Plane, Source
from grsir.core.errors import InputError
from grsir.io.storage.units import MAX_BANDS, make_bands
from grsir.io.storage.values import CUSTOMARY_FILL, MAX_REFLECTANCE, make_encoding

MAX_SIDE = 10_000_000


@dataclass(frozen=True, eq=False)
class Raster:
    """The result of a format's reader, in the file's own units. None means that the file has no such metadata."""

    name: str
    format: str
    shape: tuple[int, ...]  # bands, lines, samples
    dtype: np.dtype
    source: Source
    files: tuple[Path, ...] = ()
    wavelength: Any = None
    wavelength_unit: str | None = None
    fwhm: Any = None
    fwhm_unit: str | None = None
    good: Any = None
    scale: Any = None
    offset: Any = None
    fill: Sequence[Any] = ()  # each is one value, or one a band
    band_names: tuple[str, ...] = ()
    grid: Grid | None = None
    geometry: Mapping[str, Plane] = field(default_factory=dict)
    statement: str = ""  # the unit or title of the values
    unit: str = ""  # the declared unit alone, where the format has a field for it
    keywords: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    datum: str = ""  # any text that describes the reference frame of the latitudes and longitudes
    default_body: str | None = None  # the body of this product type, used if the file names none
    column_wavelengths: np.ndarray | None = None  # (band, sample) in micrometres, if they vary across the track

    def __post_init__(self) -> None:
        check_shape(self.shape, self.name)
        if self.dtype.kind not in "iuf":
            raise InputError(f"{self.name} holds values of type {self.dtype}. Only real numbers can be read.")

    def build_bands(self) -> tuple[Bands, list[str]]:
        """Return the bands in micrometres, and notes on any assumption."""
        if self.wavelength is None:
            raise InputError(
                f"{self.name} gives no wavelengths. Pass them, or a file of them, with `open_cube(wavelengths=)`, "
                "or restore the .hdr or .aux.xml that came with it."
            )
        self._check_length("wavelengths", self.wavelength, allow_scalar=False)
        self._check_length("bad-band flags", self.good, allow_scalar=False)
        self._check_length("band widths", self.fwhm)
        return make_bands(
            self.wavelength, self.wavelength_unit, self.name, fwhm=self.fwhm, fwhm_unit=self.fwhm_unit, good=self.good
        )

    def build_encoding(self, customary: Sequence[float] = CUSTOMARY_FILL) -> Encoding:
        """Return the scale, offset and fill of each band, including the `customary` fill values."""
        for label, values in [
            ("scales", self.scale),
            ("offsets", self.offset),
            *(("fills", fill_values) for fill_values in self.fill),
        ]:
            self._check_length(label, values)
        fill = [*self.fill, *(value for value in customary if not self._is_packed_value(value))]
        encoding = make_encoding(self.shape[0], self.dtype, self.scale, self.offset, fill)
        if not (np.isfinite(encoding.scale + encoding.offset).all() and encoding.scale.any()):
            raise InputError(f"{self.name} has a scale of zero, or one that is not a number. Give it with `scale=`.")
        return encoding

    def _is_packed_value(self, stored: float) -> bool:
        """Return whether `stored` decodes to a reflectance: in packed integers, -9999 can be valid data."""
        if self.dtype.kind not in "iu" or self.scale is None:
            return False
        limits = np.iinfo(self.dtype)
        decoded = np.median(stored * np.asarray(self.scale) + (0 if self.offset is None else self.offset))
        return bool(limits.min + 1 < stored < limits.max and 0 <= decoded <= MAX_REFLECTANCE)

    def _check_length(self, label: str, values: Any, *, allow_scalar: bool = True) -> None:
        if values is not None and np.size(values) != self.shape[0] and not (allow_scalar and np.size(values) == 1):
            raise InputError(
                f"{self.name} has {self.shape[0]} bands but {np.size(values)} {label}. "
                "Correct the list, so that it has one for each band."
            )


def check_shape(shape: Sequence[int], source_name: object) -> None:
    """Raise InputError if `shape` (bands, lines, samples) is empty or exceeds the limits."""
    bands, lines, samples = shape
    if not (0 < bands <= MAX_BANDS and 0 < lines <= MAX_SIDE and 0 < samples <= MAX_SIDE):
        raise InputError(
            f"{source_name} claims {bands} bands, {lines} lines and {samples} samples. The limits are 1 to {MAX_BANDS} "
            f"bands and 1 to {MAX_SIDE} lines or samples. Check its header."
        )


def reject_variable(source_name: object, variable: str | None) -> None:
    """Raise InputError if a `variable` was requested from a source that holds one cube."""
    if variable is not None:
        raise InputError(
            f"{source_name} holds one cube, so `variable=` does not apply, got {variable!r}. Leave it out."
        )


def parse_numbers(text: str, key: str, source_name: object) -> np.ndarray | None:
    """Return the numbers that a header or a tag lists under `key`, or None if `text` is empty."""
    try:
        return np.array(tokens, dtype=float) if (tokens := text.strip("{}[]() ").replace(",", " ").split()) else None
    except ValueError as error:
        raise InputError(f"{source_name}: {key!r} must hold numbers ({error}). Correct it.") from None


def parse_integer(value: Any, key: str, source_name: object) -> int:
    """Return the size, count or code that a header or a label must give under `key`."""
    with suppress(ValueError, TypeError):
        if float(value).is_integer() and float(value) >= 0:
            return int(float(value))
    raise InputError(f"{source_name} must give {key!r} as a whole number, not {value or ''!r}. Correct it.")


def check_size(path: Path, actual: int, expected: int) -> None:
    """Raise InputError if the `actual` size in bytes is less than the size `expected` from the header."""
    if actual < expected:
        raise InputError(
            f"{path} is incomplete: it holds {actual} bytes but its header implies {expected}. "
            "Download or copy it again, or correct the header's dimensions and data type."
        )
