"""Maps as netCDF."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import netCDF4
import numpy as np

from grsir.core.cube import Window
from grsir.core.errors import InputError
from grsir.io.maps import cf
from grsir.io.maps.datasets import make_dataset_reader
from grsir.io.maps.layout import FormatWriter, MapLayout, Read
from grsir.io.storage.netcdf_lock import NETCDF_LOCK, lock_netcdf_for_writing


@contextmanager
def open_writer(path: Path, layout: MapLayout) -> Iterator[FormatWriter]:
    """Create a netCDF file of this `layout` at `path`, and yield the functions that fill it."""
    with lock_netcdf_for_writing():
        file = netCDF4.Dataset(path, "w")
    try:
        with lock_netcdf_for_writing():
            variables = _define_variables(file, layout)

        def write_block(window: Window, block: np.ndarray) -> None:
            with lock_netcdf_for_writing():
                for variable, plane in zip(variables, block, strict=True):
                    variable[window] = plane

        def update_tags(tags: Mapping[str, str]) -> None:
            with lock_netcdf_for_writing():
                file.setncatts(tags)

        yield FormatWriter(write_block, update_tags)
    except BaseException:
        with suppress(OSError), lock_netcdf_for_writing():  # the first error is the one to report
            file.close()
        raise
    with lock_netcdf_for_writing():
        file.close()


def _define_variables(file: netCDF4.Dataset, layout: MapLayout) -> list[netCDF4.Variable]:
    file.set_fill_off()  # every pixel is about to be written
    file.setncatts(cf.build_global_attributes(layout))
    for dimension, size in zip(cf.DIMENSIONS, (layout.lines, layout.samples), strict=True):
        file.createDimension(dimension, size)
    grid = cf.build_grid_variables(layout)
    positions = cf.list_position_layers(layout)
    coordinates = " ".join(positions + ([cf.GRID_MAPPING] if grid else []))
    variables = []
    for layer in layout.layers:
        attributes, dtype = cf.build_layer_attributes(layout, layer), np.dtype(cf.get_stored_type(layer))
        if coordinates and layer.name not in positions:
            attributes["coordinates"] = coordinates
        fill = np.nan if dtype.kind == "f" else None
        variables.append(file.createVariable(layer.name, dtype, cf.DIMENSIONS, fill_value=fill, contiguous=True))
        variables[-1].setncatts(attributes)
    for name, (dimensions, values, attributes) in grid.items():
        variable = file.createVariable(name, values.dtype, dimensions)
        variable.setncatts(attributes)
        variable[...] = values
    file.set_auto_maskandscale(False)
    return variables


@contextmanager
def open_reader(path: Path) -> Iterator[tuple[MapLayout, Read]]:
    """Open the netCDF file at `path`, and yield its layout and a function that reads it."""
    import xarray as xr

    from grsir.io.formats.netcdf import check_netcdf  # writing a map does not need it

    path.stat()  # raises the error of a missing file
    try:
        check_netcdf(path)  # the HDF5 library can hang on a damaged file
    except InputError as error:
        raise OSError("it is damaged, or is not netCDF") from error
    with NETCDF_LOCK, xr.open_dataset(path, engine="netcdf4", cache=False, decode_timedelta=False) as dataset:
        yield make_dataset_reader(dataset, str(path))
