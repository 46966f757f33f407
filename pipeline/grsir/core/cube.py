"""`Cube`, the format-independent description of a hyperspectral image, and its parts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

import numpy as np

from grsir.core.errors import InputError

if TYPE_CHECKING:
    from affine import Affine

Window = tuple[slice, slice]
"""Lines and samples, each with an explicit start and stop."""

Quantity = Literal["iof", "reflectance", "albedo"]
"""What a spectrum holds: I/F, reflectance factor (I/F over the cosine of the incidence), or plane albedo."""

QUANTITIES = get_args(Quantity)
ANGLES = ("incidence", "emergence")
GEOMETRY = ("latitude", "longitude", *ANGLES)


def check_quantity(quantity: object) -> None:
    """Raise InputError unless `quantity` is None or one of `QUANTITIES`."""
    if quantity is not None and quantity not in QUANTITIES:
        raise InputError(f"`quantity=` must be 'iof', 'reflectance' or 'albedo', got {quantity!r}.")


class Source(Protocol):
    """Stored values, read a window at a time. It can be pickled, and shared between threads.

    A source whose blocks do not fit in memory also has `strip`, the number of lines to read at a time.
    """

    @property
    def block(self) -> tuple[int, int]:
        """Lines and samples of the storage blocks. Windows aligned to them are cheapest."""

    def read(self, window: Window, bands: slice) -> np.ndarray:
        """Return stored values indexed (band, line, sample), laid out in memory as the file has them.

        The array may be a read-only view, valid until this thread's next read.
        """


def split_into_strips(source: Source, window: Window) -> list[Window]:
    """Split a window into strips of `source.strip` lines. One thread must read them, in order."""
    lines, samples = window
    step = getattr(source, "strip", None) or lines.stop - lines.start
    return [(slice(top, min(top + step, lines.stop)), samples) for top in range(lines.start, lines.stop, step)]


class Plane(Protocol):
    """One value for each pixel, read a window at a time. It can be pickled, and shared between threads."""

    def read(self, window: Window) -> np.ndarray:
        """Return float32 values indexed (line, sample), with NaN for missing."""


@dataclass(frozen=True)
class Grid:
    """The georeferencing of an image. `transform` takes (sample, line) of a pixel's corner to (x, y)."""

    transform: Affine
    crs_wkt: str | None

    def shift_origin(self, line: float, sample: float) -> Grid:
        """Return the grid whose first pixel is this one's pixel at `line` and `sample`."""
        a, b, c, d, e, f = self.transform[:6]
        transform = type(self.transform)(a, b, c + a * sample + b * line, d, e, f + d * sample + e * line)
        return Grid(transform, self.crs_wkt)


@dataclass(frozen=True, eq=False)
class Bands:
    """Centres and widths in micrometres, in the file's order. `good` is False where the file marks a band bad."""

    wavelength: np.ndarray
    fwhm: np.ndarray | None
    good: np.ndarray


@dataclass(frozen=True, eq=False)
class Encoding:
    """How stored values become reflectances: fill is masked, then ``stored * scale + offset``.

    `scale` and `offset` have one value for each band. `fill` is (values, bands) in stored units: the declared
    fill values and the customary ones that the data type can hold, with NaN where a band has fewer.
    """

    scale: np.ndarray
    offset: np.ndarray
    fill: np.ndarray

    def select_bands(self, bands: slice | np.ndarray) -> Encoding:
        return Encoding(self.scale[bands], self.offset[bands], self.fill[:, bands])

    def to_provenance(self) -> dict[str, Any]:
        """Return the entries for a map's provenance. A scale or offset that every band shares is one number."""
        scale, offset = (float(row[0]) if np.ptp(row) == 0 else row.tolist() for row in (self.scale, self.offset))
        return {"scale": scale, "offset": offset, "fill": np.unique(self.fill[np.isfinite(self.fill)]).tolist()}

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """Return float32 reflectances, with NaN for missing, from stored values indexed (band, pixel)."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(np.float32)
            # Each comparison is a pass over the values, so fills outside their range are skipped.
            low, high = (ufunc.reduce(values, axis=None, initial=np.nan) for ufunc in (np.fmin, np.fmax))
            infinities = np.full((2, len(values)), [[np.inf], [-np.inf]])
            for fill in np.vstack([self.fill, infinities]).astype(np.float32):
                if ((low <= fill) & (fill <= high)).any():
                    values[values == fill[:, None]] = np.nan
            if (self.scale != 1).any() or self.offset.any():
                values *= self.scale.astype(np.float32)[:, None]
                values += self.offset.astype(np.float32)[:, None]
        return values


@dataclass(frozen=True, eq=False)
class Cube:
    """A hyperspectral image and its metadata. It holds no open file and can be pickled."""

    name: str
    lines: int
    samples: int
    bands: Bands
    encoding: Encoding
    source: Source
    files: tuple[Path, ...] = ()
    grid: Grid | None = None
    # Any of latitude, longitude (east), incidence and emergence, in degrees.
    geometry: Mapping[str, Plane] = field(default_factory=dict)
    quantity: Quantity | None = None
    # Any of orbit, time (ISO 8601), ls (degrees) and corrections.
    observation: Mapping[str, Any] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()
    body: str | None = None  # such as "Mars"
    # Band centres for each column, (band, sample) in micrometres, if they vary across the track (spectral smile).
    # `bands.wavelength` then holds those of the central columns.
    column_wavelengths: np.ndarray | None = None

    def __repr__(self) -> str:
        centres = self.bands.wavelength
        details = [
            f"{self.lines} lines x {self.samples} samples",
            f"{len(centres)} bands from {np.nanmin(centres):.3g} to {np.nanmax(centres):.3g} um",
            *filter(None, (self.quantity, self.body)),
        ]
        return f"<Cube {Path(self.name).name!r}: {', '.join(details)}>"
