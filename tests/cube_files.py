"""Small synthetic cubes in each format that grsir reads. Values are indexed (band, line, sample).

The raw formats are written here from their specifications, with none of grsir's code.
"""

import gzip
import struct
import warnings
from pathlib import Path

import numpy as np

MARS_POLAR = "+proj=stere +lat_0=-90 +lon_0=0 +k=1 +x_0=0 +y_0=0 +R=3376200 +units=m +no_defs"
_ORDERS = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}
_ENVI_TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13}


def make_random_cube(bands=12, lines=7, samples=5, seed=0):
    """Return reflectances that are whole multiples of 0.0001, and their wavelengths in micrometres."""
    counts = np.random.default_rng(seed).integers(500, 9000, (bands, lines, samples))
    return (counts / 1e4).astype("float32"), (1 + 0.0135 * np.arange(bands)).round(5)


def decode_cube(cube):
    """Return all the reflectances of an open cube, in the file's band order."""
    stored = cube.source.read((slice(0, cube.lines), slice(0, cube.samples)), slice(0, len(cube.bands.wavelength)))
    return cube.encoding.decode(stored.reshape(len(stored), -1)).reshape(stored.shape)


def _format_list(values):
    return ", ".join(map(str, np.asarray(values).tolist()))


def write_envi(path, values, wavelengths=None, *, interleave="bil", offset=0, compress=False, header=None, **entries):
    """Write `values` in their own type and byte order. `entries` are header keys, with _ for spaces."""
    path = Path(path)
    data = b"\7" * offset + values.transpose(_ORDERS[interleave]).tobytes()
    path.write_bytes(gzip.compress(data) if compress else data)
    fields = {
        **dict(zip(("bands", "lines", "samples"), values.shape, strict=True)),
        "header_offset": offset,
        "file_type": "ENVI Standard",
        "data_type": _ENVI_TYPES[values.dtype.str[1:]],
        "interleave": interleave,
        "byte_order": int(values.dtype.str[0] == ">"),
        "file_compression": 1 if compress else None,
        "wavelength": wavelengths,
        **entries,
    }
    lines = [
        f"{key.replace('_', ' ')} = {'{' + _format_list(value) + '}' if np.ndim(value) else value}"
        for key, value in fields.items()
        if value is not None
    ]
    Path(header or path.with_suffix(".hdr")).write_text("\n".join(["ENVI", *lines, ""]), encoding="utf-8")
    return path


def write_geotiff(path, values, wavelengths=None, *, scale=None, offset=None, names=None, tags=None, **profile):
    import rasterio

    size = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", **{"driver": "GTiff", **size, "dtype": values.dtype.name, **profile}) as file:
            file.write(values.astype(values.dtype.name))
            for band, wavelength in enumerate([] if wavelengths is None else wavelengths, 1):
                file.update_tags(band, wavelength=wavelength)
            if scale is not None:
                file.scales, file.offsets = np.full(len(values), scale), np.full(len(values), offset or 0.0)
            if names:
                file.descriptions = names
            file.update_tags(**(tags or {}))
    return Path(path)


def write_netcdf(path, values, wavelengths, *, order=(0, 1, 2), attrs=None, format="NETCDF4", **storage):
    """Write the stored `values` as they are, with the dimensions (wavelength, y, x) taken in `order`."""
    import netCDF4

    dims, attrs = ("wavelength", "y", "x"), dict(attrs or {})
    with netCDF4.Dataset(path, "w", format=format) as file:
        for dim, size in zip(dims, values.shape, strict=True):
            file.createDimension(dim, size)
        file.createVariable("wavelength", "f8", dims[:1])[:] = wavelengths
        storage |= {
            "fill_value": attrs.pop("_FillValue", None),
            "endian": "big" if values.dtype.str[0] == ">" else "native",
        }
        variable = file.createVariable("cube", values.dtype, [dims[axis] for axis in order], **storage)
        variable.set_auto_maskandscale(False)
        variable.setncatts(attrs)
        variable[:] = values.transpose(order)
    return Path(path)


def write_psup(path, values, wavelengths, *, latitude, longitude, incidence, emergence, **attrs):
    """Write PSUP's layout of an OMEGA swath, from planes indexed (line, sample)."""
    import xarray as xr

    planes = {"latitude": latitude, "longitude": longitude, "incidence_g": incidence, "emergence_g": emergence}
    variables = {name: (("pixel_x", "pixel_y"), plane.T) for name, plane in planes.items()}
    variables["Reflectance"] = ("wavelength", "pixel_x", "pixel_y"), values.transpose(0, 2, 1)
    xr.Dataset(variables, {"wavelength": wavelengths}, attrs).to_netcdf(path)
    return Path(path)


def write_pds3(path, values, wavelengths=None, *, interleave="bsq", attached=False, suffix=0, image="", top=""):
    """Write an image and its label, and return the file with the label. `image` and `top` are more lines of it."""
    path = Path(path)
    storage = {"bsq": "BAND_SEQUENTIAL", "bil": "LINE_INTERLEAVED", "bip": "SAMPLE_INTERLEAVED"}[interleave]
    big = values.dtype.str[0] == ">"
    kinds = {"f": "IEEE_REAL" if big else "PC_REAL", "i": "INTEGER", "u": "UNSIGNED_INTEGER"}
    sample_type = ("" if values.dtype.kind == "f" else "MSB_" if big else "LSB_") + kinds[values.dtype.kind]
    if wavelengths is not None:
        centres = _format_list(wavelengths)
        image += f"\nGROUP = BAND_BIN\nBAND_BIN_UNIT = MICROMETER\nBAND_BIN_CENTER = ({centres})\nEND_GROUP"
    label = f"""PDS_VERSION_ID = PDS3
RECORD_TYPE = FIXED_LENGTH
RECORD_BYTES = 512
^IMAGE = {17 if attached else '"' + path.name.upper() + '"'}
{top}
OBJECT = IMAGE
BANDS = {values.shape[0]}
LINES = {values.shape[1]}
LINE_SAMPLES = {values.shape[2]}
SAMPLE_TYPE = {sample_type}
SAMPLE_BITS = {8 * values.itemsize}
BAND_STORAGE_TYPE = {storage}
LINE_SUFFIX_BYTES = {suffix}
{image}
END_OBJECT = IMAGE
END
""".replace("\n", "\r\n").encode()
    ordered = values.transpose(_ORDERS[interleave])
    rows = ordered.reshape(values.shape[1], -1) if interleave == "bip" else ordered.reshape(-1, values.shape[2])
    data = b"".join(row.tobytes() + b"\7" * suffix for row in rows)
    path.write_bytes(label.ljust(16 * 512) + data if attached else data)
    if attached:
        return path
    path.with_suffix(".lbl").write_bytes(label)
    return path.with_suffix(".lbl")


def write_isis(path, values, wavelengths, *, tile=None, scale=1.0, offset=0.0, groups=""):
    bands, lines, samples = values.shape
    pixel_type = {"f4": "Real", "i2": "SignedWord", "u2": "UnsignedWord"}[values.dtype.str[1:]]
    label = f"""Object = IsisCube
Object = Core
StartByte = 65537
Format = {f"Tile{chr(10)}TileSamples = {tile}{chr(10)}TileLines = {tile}" if tile else "BandSequential"}
Group = Dimensions
Samples = {samples}
Lines = {lines}
Bands = {bands}
End_Group
Group = Pixels
Type = {pixel_type}
ByteOrder = {"Msb" if values.dtype.str[0] == ">" else "Lsb"}
Base = {offset}
Multiplier = {scale}
End_Group
End_Object
Group = BandBin
Center = ({_format_list(wavelengths)}) <micrometers>
End_Group
{groups}
End_Object
End
"""
    if tile:
        padded = np.pad(values, [(0, 0), (0, -lines % tile), (0, -samples % tile)])
        values = padded.reshape(bands, -1, tile, padded.shape[2] // tile, tile).transpose(0, 1, 3, 2, 4)
    Path(path).write_bytes(label.encode().ljust(65536, b"\0") + values.tobytes())
    return Path(path)


def write_pds4(path, values, wavelengths, *, interleave="bsq", scale=1.0, missing=-1):
    path = Path(path)
    path.write_bytes(b"\7" * 16 + values.transpose(_ORDERS[interleave]).tobytes())
    order = "MSB" if values.dtype.str[0] == ">" else "LSB"
    types = {"f4": f"IEEE754{order}Single", "i2": f"Signed{order}2", "u2": f"Unsigned{order}2"}
    axes = "".join(
        f"<Axis_Array><axis_name>{('Band', 'Line', 'Sample')[axis]}</axis_name><elements>{values.shape[axis]}"
        f"</elements><sequence_number>{number}</sequence_number></Axis_Array>"
        for number, axis in enumerate(_ORDERS[interleave], 1)
    )
    bins = "".join(
        f'<sp:center_wavelength unit="nm">{1000 * wavelength:.3f}</sp:center_wavelength>' for wavelength in wavelengths
    )
    path.with_suffix(".xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<Product_Observational xmlns="http://pds.nasa.gov/pds4/pds/v1" xmlns:sp="http://pds.nasa.gov/pds4/sp/v1">
<Observation_Area><Time_Coordinates><start_date_time>2007-06-01T12:00:00Z</start_date_time></Time_Coordinates>
<Discipline_Area><sp:Spectral_Characteristics>{bins}</sp:Spectral_Characteristics></Discipline_Area></Observation_Area>
<File_Area_Observational><File><file_name>{path.name}</file_name></File>
<Array_3D_Spectrum><offset unit="byte">16</offset><axes>3</axes><axis_index_order>Last Index Fastest</axis_index_order>
<Element_Array><data_type>{types[values.dtype.str[1:]]}</data_type><scaling_factor>{scale}</scaling_factor>
</Element_Array>{axes}<Special_Constants><missing_constant>{missing}</missing_constant></Special_Constants>
</Array_3D_Spectrum></File_Area_Observational></Product_Observational>""")
    return path.with_suffix(".xml")


def write_fits(path, values, wavelengths=None, *, header=None, extensions=()):
    """Write the stored `values` as the primary image, with any `wavelengths` (um) in an extension."""
    from astropy.io import fits

    hdus = fits.HDUList([fits.PrimaryHDU(values), *extensions])
    hdus[0].header.update(header or {})
    if wavelengths is not None:
        hdus.append(fits.ImageHDU(np.asarray(wavelengths), fits.Header({"BUNIT": "um"}), "WAVELENGTH"))
    hdus.writeto(path)
    return Path(path)


def write_hdf5(path, values, wavelengths, *, userblock_size=None, **storage):
    import h5py

    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("reflectance", data=values, **storage).attrs["long_name"] = "reflectance"
        file["wavelength"] = wavelengths
    return Path(path)


def write_matlab(path, values, wavelengths, **options):
    from scipy.io import savemat

    savemat(path, {"cube": values.transpose(1, 2, 0), "wavelength": wavelengths}, **options)
    return Path(path)


def write_zarr(path, values, wavelengths, version=3):
    import xarray as xr

    dataset = xr.Dataset({"cube": (("wavelength", "y", "x"), values)}, {"wavelength": wavelengths})
    dataset.to_zarr(path, zarr_format=version, consolidated=False)
    return Path(path)


def write_idl(path, **variables):
    """Write float32 arrays as an IDL save file."""
    data = b"SR\0\4"

    def pack_record(kind, body):
        return struct.pack(">iIIi", kind, len(data) + 16 + len(body), 0, 0) + body

    for name, values in variables.items():
        values = np.atleast_1d(values).astype(">f4")
        body = struct.pack(">i", len(name)) + name.upper().encode().ljust(-(-len(name) // 4) * 4, b"\0")
        body += struct.pack(">10i", 4, 4, 8, 4, values.nbytes, values.size, values.ndim, 0, 0, 8)
        body += struct.pack(">9i", *values.shape[::-1], *[1] * (8 - values.ndim), 7)
        data += pack_record(2, body + values.tobytes())
    Path(path).write_bytes(data + pack_record(6, b""))
    return Path(path)
