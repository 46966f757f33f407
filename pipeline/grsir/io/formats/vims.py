"""The geometry of a Cassini VIMS cube, computed with pyvims from the pointing tables that ISIS attaches to it."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from grsir.core.cube import Plane, Window
from grsir.core.errors import InputError
from grsir.io.formats.backplanes import BandPlane
from grsir.io.storage.arrays import from_array
from grsir.io.storage.raster import Raster

TABLE_NAMES_KEY = "table_names"  # in `Raster.keywords`: the names of the tables attached to an ISIS cube
_REQUIRED_TABLES = {"InstrumentPointing", "InstrumentPosition", "BodyRotation", "SunPosition"}
_ALTERNATIVE = "give the angles with `geometry=` or `incidence=`"


@dataclass(frozen=True)
class UnavailablePlane:
    """A backplane that could not be computed. Reading it raises InputError; work that needs only the bands goes on."""

    reason: str

    def read(self, window: Window) -> np.ndarray:
        raise InputError(self.reason)


def has_vims_pointing(raster: Raster) -> bool:
    """Return whether `raster` is an unprojected VIMS cube with the tables that ISIS's spiceinit attaches."""
    is_vims = raster.keywords.get("instrumentid") == "VIMS"
    return is_vims and raster.grid is None and _REQUIRED_TABLES.issubset(raster.keywords.get(TABLE_NAMES_KEY, ()))


def compute_vims_geometry(raster: Raster) -> dict[str, Plane]:
    """Return latitude, longitude, incidence and emergence, with NaN off the limb."""
    path = Path(raster.name).absolute()
    if "alphasamples" in raster.keywords:  # the AlphaCube group, which ISIS adds on cropping or resampling
        raise InputError(
            f"{raster.name} was cropped, so pyvims cannot locate it. Use the whole cube, or {_ALTERNATIVE}."
        )
    try:
        arrays = _run_pyvims(path, path.stat().st_mtime_ns)
    except ImportError:
        raise InputError(
            f"Computing the angles of {raster.name} needs pyvims. Install it with: pip install pyvims, "
            f"or {_ALTERNATIVE}."
        ) from None
    except Exception as error:  # pyvims raises its own errors, and KeyError or ValueError for an unexpected label
        cause = f"{type(error).__name__}: {error}"
        raise InputError(
            f"pyvims cannot compute the angles of {raster.name} ({cause}). Instead, {_ALTERNATIVE}."
        ) from None
    return {name: BandPlane.from_raster(from_array(values)) for name, values in arrays.items()}


@lru_cache(maxsize=256)
def _run_pyvims(path: Path, mtime_ns: int) -> dict[str, np.ndarray]:
    """Cached, because a run opens each cube several times and pyvims takes 0.4 s to parse a label."""
    with warnings.catch_warnings(action="ignore"):
        from pyvims import VIMS

        # The constructor accepts only names with an image number, so the real name is set afterwards.
        cube = VIMS("0000000000_1", root=path.parent, download=False)
        cube.fname = path.name
        arrays = {"latitude": cube.lat, "longitude": cube.lon_e, "incidence": cube.inc, "emergence": cube.eme}
        return {name: np.where(cube.limb, np.nan, values).astype(np.float32) for name, values in arrays.items()}
