"""The common representation of every table of spectra."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from grsir.core.cube import Bands, Quantity


@dataclass(frozen=True, eq=False, repr=False)
class Spectra:
    """Named spectra on one set of bands. `values` is float32, indexed (spectrum, band), with NaN for missing."""

    names: tuple[str, ...]
    values: np.ndarray
    bands: Bands
    # Any of incidence and emergence, in degrees, with one value for each spectrum.
    geometry: dict[str, np.ndarray] = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    assumptions: tuple[str, ...] = ()
    from_database: bool = False
    quantity: Quantity | None = None  # as declared by a header, a unit or an attribute

    @property
    def origin(self) -> str:
        """The name of the source, for messages."""
        return str(self.files[0]) if self.files else "The database" if self.from_database else "The table"

    def __repr__(self) -> str:
        low, high = np.nanmin(self.bands.wavelength), np.nanmax(self.bands.wavelength)
        return f"<Spectra: {len(self.names)} x {len(self.bands.wavelength)} bands, {low:.4g}-{high:.4g} um>"
