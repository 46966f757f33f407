"""The table of formats: how each kind of file is recognised, and what reads it."""

import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grsir.core.errors import InputError
from grsir.io.storage.arrays import from_array, from_cube_array
from grsir.io.storage.damage import wrap_parser_errors
from grsir.io.storage.raster import Raster, reject_variable
from grsir.io.storage.sidecars import find_sidecar

SPECTRA_KINDS = ("library", "database", "table")
_NETCDF = rb"\A(\x89HDF|CDF[\1\2\5])"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MAX_USER_BLOCK_BYTES = 2**20  # each possible size costs every file one read
_MATLAB = rb"\AMATLAB 5\.0 MAT-file"
_LABEL = rb"PDS_VERSION_ID|ODL_VERSION_ID|Object\s*=\s*IsisCube"
_SPECTRA_MESSAGE = "holds separate spectra, not an image cube. Invert them with `grsir.predict()`."
_QUBE_MESSAGE = (
    "is a PDS qube. OMEGA's hold raw counts, not reflectance: calibrate it with omegapy and pass the OMEGAdata to "
    "grsir.map_cube, or download the cube from PSUP. Import other qubes with ISIS."
)
_PICKLE_MESSAGE = (
    "is a pickle, which grsir never loads because one can run any code. If you trust it, load it in Python "
    "(for omegapy, with omega_data.load_omega) and pass the result to grsir.run or grsir.map_cube."
)


class Format(NamedTuple):
    """A file is of this kind if it has one of the `suffixes` or starts with `content`, and passes the `check`.

    `reader` is "module.function", imported on first use. It takes the path and the keywords in `option_names`, and
    returns a Raster, or the Variables of a file that can hold many images. A kind that holds no cube has an
    `error_message` instead.
    """

    kind: str
    suffixes: tuple[str, ...] = ()
    content: bytes | None = None
    check: str = ""
    reader: str = ""
    option_names: tuple[str, ...] = ()
    error_message: str = ""


FORMATS = (
    Format("qube", (".qub",), rb"\^QUBE\s*=", error_message=_QUBE_MESSAGE),
    Format("zarr", reader="datasets.read_zarr"),
    Format("database", content=_NETCDF, check="netcdf.is_database", error_message=_SPECTRA_MESSAGE),
    Format("database", content=_MATLAB, check="matlab.is_database", error_message=_SPECTRA_MESSAGE),
    Format("database", (".npy", ".npz"), check="identify.is_array_archive", error_message=_SPECTRA_MESSAGE),
    Format("hdf5", content=rb"\A\x89HDF", check="netcdf.is_plain_hdf5", reader="netcdf.read_netcdf"),
    Format("netcdf", content=_NETCDF, reader="netcdf.read_netcdf"),
    Format("matlab", content=_MATLAB, reader="matlab.read_matlab"),
    Format("fits", (".fits.gz", ".fit.gz"), rb"\ASIMPLE  =", reader="fits.read_fits"),
    Format("enmap", content=rb"\A[^<]*+(<[?!][^>]*>\s*)*<level_X", reader="geotiff.open_enmap"),
    Format("geotiff", content=rb"\A(II[*+]\0|MM\0[*+])", reader="geotiff.open_geotiff"),
    Format("vrt", content=rb"\A[^<]*+(<[?!][^>]*>\s*)*<VRTDataset", reader="geotiff.open_vrt"),
    Format("idl", content=rb"\ASR\0[\4\6]", reader="omega.open_idl", option_names=("variable",)),
    Format("library", (".hdr",), check="envi.is_library", error_message=_SPECTRA_MESSAGE),
    Format("envi", (".hdr",), reader="envi.open_envi", option_names=("data",)),
    Format("labelled", content=_LABEL, reader="planetary.open_labelled"),
    Format("pds4", content=rb"pds\.nasa\.gov/pds4", reader="pds4.open_pds4"),
    Format("model", (".npz",), error_message="is a model, not an image cube. Check the order of the arguments."),
    Format("pickle", (".pkl", ".pickle"), error_message=_PICKLE_MESSAGE),
    Format("table", (".csv", ".tsv", ".txt", ".tab", ".asc", ".xlsx"), error_message=_SPECTRA_MESSAGE),
)
_BY_KIND = {format.kind: format for format in FORMATS}


def _import_function(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"grsir.io.formats.{module}"), function)


def _read_head(path: Path) -> bytes:
    """Return the first bytes, or HDF5's signature if it follows a user block of 512, 1024, 2048... bytes."""
    with path.open("rb", buffering=0) as file:
        head, size = file.read(4096), os.fstat(file.fileno()).st_size
        for exponent in range(9, min(size.bit_length(), _MAX_USER_BLOCK_BYTES.bit_length())):
            file.seek(2**exponent)
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                return _HDF5_SIGNATURE
    return head


def is_netcdf(path: Path) -> bool:
    """Return whether a file starts as netCDF and HDF5 files do."""
    return bool(re.search(_NETCDF, _read_head(path)))


def is_array_archive(path: Path) -> bool:
    """Return whether a .npy or .npz file holds plain arrays, and not a model."""
    import zipfile

    if path.suffix.lower() == ".npy":
        return True
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        return not {"format_version.npy", "model.npy"} & set(archive.namelist())
    return False


def _detect_kind(path: Path) -> str | None:
    head, name = _read_head(path), path.name.lower()
    for format in FORMATS:
        is_candidate = name.endswith(format.suffixes) or (format.content and re.search(format.content, head))
        if is_candidate and (not format.check or _import_function(format.check)(path)):
            return format.kind
    return None


def identify_format(path: Path) -> tuple[str, Path]:
    """Return the kind of file, and the file to open: its header or label, if it has a separate one."""
    if any((path / name).is_file() for name in ("zarr.json", ".zgroup")):
        return "zarr", path
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the name and the directory.")
    kind = _detect_kind(path)
    table = find_sidecar(path, ".tab") if kind in ("labelled", "pds4") else None
    if table and not find_sidecar(path, ".img", ".cub"):
        return "table", table
    if kind:
        return kind, path
    uncompressed_path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    if header := find_sidecar(uncompressed_path, ".hdr") or find_sidecar(path, ".hdr"):
        return identify_format(header)
    if path.suffix.lower() in (".lbl", ".xml") and (data := find_sidecar(path, ".img", ".cub")):
        raise InputError(f"{path} is damaged, or is not a PDS or ISIS label of {data.name}. Download or copy it again.")
    head = _read_head(path)
    if head and b"\0" not in head and len(re.findall(rb"[ -~\s]", head)) > 0.9 * len(head):
        return "table", path
    if (label := find_sidecar(path, ".lbl", ".xml")) and (kind := _detect_kind(label)):
        return kind, label
    raise InputError(
        f"{path} is {'of no kind that grsir reads' if head else 'empty'}. An ENVI, PDS or ISIS image needs its .hdr, "
        ".lbl or .xml beside it. GeoTIFF, VRT, netCDF, HDF5, Zarr, FITS, MATLAB and IDL .sav are also read."
    )


def open_raster(source: Any, *, variable: str | None = None, band_count: int = 0) -> Raster:
    """Describe the cube in a file or object. `band_count` tells which axis of a bare array holds the bands."""
    with _wrap_file_errors(source):
        is_array = isinstance(source, np.ndarray)
        contents = from_cube_array(source, band_count) if is_array else _read_contents(source, variable)
        if not isinstance(contents, Raster):
            return _import_function("products.describe_product")(contents, variable, band_count)
    if variable is not None and not (_is_path(source) and identify_format(Path(source))[0] == "idl"):
        reject_variable(contents.name, variable)
    return contents


def open_layers(source: Any) -> list[Raster]:
    """Describe the images in a file or object that holds masks, coordinates or angles."""
    with _wrap_file_errors(source):
        contents = _read_contents(source) if _is_path(source) or hasattr(source, "dims") else from_array(source)
        return [contents] if isinstance(contents, Raster) else _import_function("named_axes.list_layers")(contents)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _wrap_file_errors(source: Any) -> AbstractContextManager[None]:
    return wrap_parser_errors(source) if _is_path(source) else nullcontext()


def _read_contents(source: Any, variable: str | None = None) -> Any:
    if hasattr(source, "cube_rf"):
        return _import_function("omega.from_omega")(source)
    if hasattr(source, "dims"):
        return _import_function("datasets.from_xarray")(source)
    if not _is_path(source):
        raise InputError(f"A {type(source).__name__} is not a cube. Give a path, DataArray, NumPy array or OMEGAdata.")
    kind, path = identify_format(Path(source))
    format = _BY_KIND[kind]
    if format.error_message:
        raise InputError(f"{source} {format.error_message}")
    options = {"variable": variable, "data": None if Path(source) == path else Path(source)}
    return _import_function(format.reader)(path, **{name: options[name] for name in format.option_names})
