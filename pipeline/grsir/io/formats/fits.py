"""FITS cubes, described by astropy. Uncompressed images are then memory-mapped."""

import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.errors import InputError
from grsir.io.formats.variables import Variable, Variables
from grsir.io.storage.raw import RawLayout, RawSource
from grsir.io.storage.units import find_unit, is_wavelength_name, is_width_name

_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX
_DEFAULT_CUBE_NAMES = ("reflectance", "iof", "primary", "sci", "data")
_SPECTRAL_TYPE = re.compile(r"(WAVE|AWAV|WAVN|FREQ|ENER)(-\w+)?")  # Greisen et al. (2006), table 1
_FLUX_UNIT = re.compile(
    r"jy\b|\b(ergs?|[munkµ]?w|watts?|ph(otons?)?|electrons?|e-|adu|dn|ct|counts?|rayleighs?)(?![a-z])"
)


def read_fits(path: Path) -> Variables:
    """Describe each image extension as a variable, under its name."""
    try:
        from astropy.io import fits
    except ImportError:
        raise InputError(f"{path} is a FITS file, which needs astropy. Run: pip install astropy") from None
    with warnings.catch_warnings(record=True) as caught, path.open("rb") as file:
        warnings.simplefilter("always")
        is_uncompressed = file.read(6) == b"SIMPLE"
        file.seek(0)
        with fits.open(file, memmap=False, do_not_scale_image_data=True, lazy_load_hdus=False) as hdus:
            members = _read_band_lists(hdus)
            for index, hdu in enumerate(hdus):
                is_image = hdu.is_image and len(getattr(hdu, "shape", ())) > 1 and 0 not in hdu.shape
                if is_image and not _is_band_list_name(hdu.name):
                    is_mapped = is_uncompressed and not isinstance(hdu, fits.CompImageHDU)
                    array = _map_image(path, hdu, hdus.fileinfo(index)["datLoc"]) if is_mapped else np.array(hdu.data)
                    name = hdu.name if hdu.name and hdu.name not in members else f"{hdu.name or 'HDU'}{index}"
                    members[name] = _describe_image(hdu, hdus, array, members.get("wavelength"))
            keywords = _read_keywords(hdus[0].header)
            has_celestial_wcs = any(re.match(r"RA--|.LON-|..LN-", str(hdu.header.get("CTYPE1"))) for hdu in hdus)
    if damage := [warning for warning in caught if re.search("validating header|truncated", str(warning.message))]:
        cause = str(damage[0].message).splitlines()[0]
        raise InputError(f"{path} is incomplete or damaged ({cause}). Download or copy it again.")
    members = _select_planetocentric(members, keywords)
    is_unused = has_celestial_wcs and not any(name.upper().startswith("LAT") for name in members)
    notes = ("The spatial WCS was not used. Add latitude and longitude backplanes, as PlanetMapper does.",) * is_unused
    return Variables(str(path), "FITS", members, keywords, (path,), notes, _DEFAULT_CUBE_NAMES)


def _is_band_list_name(name: str) -> bool:
    return is_wavelength_name(name) or is_width_name(name)


def _read_band_lists(hdus: Any) -> dict[str, Variable]:
    """Return the wavelengths and widths from extensions so named: images of one axis, or tables."""
    members: dict[str, Variable] = {}
    for hdu in hdus:
        if not _is_band_list_name(hdu.name) or hdu.data is None:
            continue
        if hdu.is_image:
            columns = [(hdu.name, hdu.data, _read_value_attributes(hdu.header))]
        else:
            names = [name for name in hdu.columns.names if _is_band_list_name(name)] or hdu.columns.names[:1]
            columns = [(f"{name} {hdu.name}", hdu.data[name], {"units": hdu.columns[name].unit}) for name in names]
        for name, data, attrs in columns:
            if (values := np.array(data).squeeze()).ndim in (1, 2):
                attrs["units"] = attrs.get("units") or find_unit(name)
                variable = Variable(("band", "x")[: values.ndim], values.shape, values, attrs)
                members.setdefault("fwhm" if is_width_name(name) else "wavelength", variable)
    return members


def _map_image(path: Path, hdu: Any, offset: int) -> RawSource:
    dtype = np.dtype(_DTYPES[hdu.header["BITPIX"]])
    return RawSource(path, RawLayout.from_packed_order(hdu.shape, dtype, offset, range(len(hdu.shape))))


def _read_value_attributes(header: Any) -> dict[str, Any]:
    """Return BSCALE, BZERO, BLANK and BUNIT as CF attributes."""
    keys = {"scale_factor": "BSCALE", "add_offset": "BZERO", "units": "BUNIT", "long_name": "ABOUT"}
    attrs = {name: header[key] for name, key in keys.items() if key in header}
    attrs["_FillValue"] = header.get("BLANK", ()) if header["BITPIX"] > 0 else ()
    if _FLUX_UNIT.search(str(attrs.get("units", "")).lower()):
        attrs["quantity"] = "radiance"
    return attrs


def _describe_image(hdu: Any, hdus: Any, array: Any, wavelengths: Variable | None) -> Variable:
    attrs, shape = _read_keywords(hdu.header) | _read_value_attributes(hdu.header), hdu.shape
    dtype = array.layout.dtype if isinstance(array, RawSource) else array.dtype
    if (
        dtype.kind == "i"
        and attrs.get("add_offset") == 2 ** (8 * dtype.itemsize - 1)
        and hdu.header.get("BSCALE", 1) == 1
    ):
        # This BZERO is how FITS marks unsigned integers. It is no offset, so a user's scale must multiply it too.
        attrs["_FillValue"] = [blank + attrs["add_offset"] for blank in np.ravel(attrs["_FillValue"]).tolist()]
        array, attrs["add_offset"] = _ImageArray(array, np.dtype(f"u{dtype.itemsize}")), 0
    else:
        array = _ImageArray(array, dtype)
    dims = [f"axis{len(shape) - axis}" for axis in range(len(shape))]
    if len(shape) > 2:
        band_axis = _find_spectral_axis(hdu.header, len(shape))
        if band_axis is None:  # by convention NAXIS3, unless only another axis has one value for each wavelength
            axes = [axis for axis, size in enumerate(shape) if wavelengths and size == wavelengths.shape[0]]
            band_axis = axes[0] if len(axes) == 1 else len(shape) - 3
        elif wavelengths is None:
            attrs |= _compute_wcs_wavelengths(hdu.header, hdus, len(shape) - band_axis)
        dims[band_axis] = "band"
    line_axis, sample_axis = [axis for axis, dim in enumerate(dims) if dim != "band"][-2:]
    dims[line_axis], dims[sample_axis] = "y", "x"
    return Variable(tuple(dims), shape, array, attrs)


def _find_spectral_axis(header: Any, axis_count: int) -> int | None:
    """Return the NumPy axis whose CTYPE is spectral. FITS numbers its axes from 1, in the reverse order."""
    for number in range(1, axis_count + 1):
        axis_type = str(header.get(f"CTYPE{number}", ""))
        is_untyped = not axis_type and find_unit(header.get(f"CUNIT{number}")) and number == 3
        if _SPECTRAL_TYPE.fullmatch(axis_type) or is_wavelength_name(axis_type) or is_untyped:
            return axis_count - number
    return None


def _compute_wcs_wavelengths(header: Any, hdus: Any, number: int) -> dict[str, Any]:
    """Return the attributes that give the wavelengths along the FITS axis `number`."""
    from astropy import units
    from astropy.wcs import WCS

    header = header.copy()
    axis_type, unit = str(header.get(f"CTYPE{number}", "")), header.get(f"CUNIT{number}")
    if not any(key in header for key in (f"CDELT{number}", f"CD{number}_{number}", f"PS{number}_0")):
        return {}
    is_wavelength = not re.match("WAVN|FREQ|ENER|WAVENUMBER", axis_type.upper())
    if not _SPECTRAL_TYPE.fullmatch(axis_type):
        header[f"CTYPE{number}"] = "WAVE" if is_wavelength else "WAVN"
    if is_wavelength:  # wcslib knows few spellings of units, so it is told metres, which leaves the numbers as they are
        header[f"CUNIT{number}"] = "m"
    wcs = WCS(header, hdus).sub([number]) if axis_type.endswith("-TAB") else WCS(header, naxis=[number])
    values = wcs.wcs_pix2world(np.arange(header[f"NAXIS{number}"]), 0)[0]
    if not is_wavelength:
        values, unit = (values * wcs.wcs.cunit[0]).to_value("um", units.spectral()), "um"
    elif not unit and np.median(values) < 1e-3:  # the standard's default, which many writers ignore
        unit = "m"
    return {"wavelength": values, "wavelength_units": unit}


def _read_keywords(header: Any) -> dict[str, Any]:
    """Return the scalar cards, with the target and the time also under the names that other formats use."""
    keywords = {}
    for card in header.cards:
        card.verify("silentfix+ignore")
        if card.keyword not in ("", "COMMENT", "HISTORY", "TIME") and isinstance(card.value, str | int | float):
            keywords[card.keyword] = card.value
    targets = [keywords[key] for key in ("PLANMAP TARGET", "TARGET", "TARGNAME", "OBJECT") if key in keywords]
    time = str(keywords.get("PLANMAP UTC-OBS") or keywords.get("DATE-OBS", ""))
    time += f"T{keywords['TIME-OBS']}" if "TIME-OBS" in keywords and "T" not in time else ""
    return keywords | ({"target": targets[0]} if targets else {}) | ({"time": time} if time else {})


def _select_planetocentric(members: dict[str, Variable], keywords: dict[str, Any]) -> dict[str, Variable]:
    """Keep PlanetMapper's planetocentric backplanes, or else convert its planetographic ones."""
    members = dict(members)
    longitude, latitude = members.pop("LON-GRAPHIC", None), members.pop("LAT-GRAPHIC", None)
    if longitude and "LON-CENTRIC" not in members:
        is_west = keywords.get("PLANMAP LON-DIRECTION") == "W" or "positive W" in longitude.attrs.get("long_name", "")
        members["LON-CENTRIC"] = replace(longitude, attrs={"units": "degrees_west" if is_west else "degrees_east"})
    if latitude and "LAT-CENTRIC" not in members:
        axis_ratio = keywords.get("PLANMAP R POLAR", 1) / keywords.get("PLANMAP R EQ", 1)
        values = np.degrees(np.arctan(axis_ratio**2 * np.tan(np.radians(latitude.decode(latitude.array[:, :])))))
        members["LAT-CENTRIC"] = replace(latitude, array=values, attrs={"units": "degrees_north"})
    return members


@dataclass(frozen=True, eq=False)
class _ImageArray:
    """An image's stored values as `dtype`, which is unsigned if the file stores them offset into a signed type."""

    array: Any
    dtype: np.dtype

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        values = self.array[index]
        if values.dtype.kind == self.dtype.kind:
            return values
        return values.astype(self.dtype) ^ self.dtype.type(2 ** (8 * self.dtype.itemsize - 1))
