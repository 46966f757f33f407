"""Database output, as netCDF or CSV.

Importing xarray, and dask with it, takes longer than a simulation, so the netCDF writer works on plain arrays.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from grsir.core.cube import ANGLES
from grsir.io.storage.netcdf_lock import lock_netcdf_for_writing
from grsir.io.storage.output import Overwrite, PathLike, wrap_write_errors, write_atomically
from grsir.io.tables.writing import write_table

if TYPE_CHECKING:
    import xarray as xr

Variable = tuple[tuple[str, ...], np.ndarray, dict[str, Any]]
"""Dimensions, values and attributes."""


class DatabaseArrays(NamedTuple):
    """A database as plain arrays. `coordinates` names the variables that describe a sample but are not targets."""

    variables: Mapping[str, Variable]
    attributes: Mapping[str, Any]
    coordinates: Sequence[str] = ()

    def to_dataset(self) -> xr.Dataset:
        import xarray as xr

        # Without fastpath, xarray imports dask to check each array's type.
        variables = {name: xr.Variable(*variable, fastpath=True) for name, variable in self.variables.items()}
        return xr.Dataset(variables, attrs=self.attributes).set_coords(self.coordinates)


def write_database(database: xr.Dataset | DatabaseArrays, path: PathLike, *, overwrite: Overwrite = True) -> None:
    """Write `database` to `path` as netCDF or, if the suffix is .csv, as a table with one spectrum in each row."""
    if Path(path).suffix.lower() == ".csv":
        return _write_csv(database.to_dataset() if isinstance(database, DatabaseArrays) else database, path, overwrite)
    if not isinstance(database, DatabaseArrays):
        variables: Any = {name: (array.dims, array.values, array.attrs) for name, array in database.variables.items()}
        database = DatabaseArrays(variables, database.attrs, [str(name) for name in database.coords])
    _write_netcdf(database, path, overwrite)


def _write_netcdf(database: DatabaseArrays, path: PathLike, overwrite: Overwrite) -> None:
    import netCDF4

    with (
        write_atomically(path, overwrite=overwrite) as temporary_path,
        wrap_write_errors(path),
        lock_netcdf_for_writing(),
        netCDF4.Dataset(temporary_path, "w") as file,
    ):
        file.setncatts(dict(database.attributes))
        for name, (dimensions, values, attributes) in database.variables.items():
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            variable = file.createVariable(
                name, str if values.dtype == object else values.dtype, dimensions, fill_value=False
            )
            variable.setncatts(attributes)
            variable[...] = values
        if coordinates := [name for name in database.coordinates if name not in file.dimensions]:
            file["spectra"].coordinates = " ".join(coordinates)


def _write_csv(database: xr.Dataset, path: PathLike, overwrite: Overwrite) -> None:
    table = database["spectra"].transpose("sample", "wavelength").to_pandas()
    if database.attrs.get("quantity") == "albedo":  # only the header can carry it
        table = table.add_prefix("albedo_")
    parameters = [name for name, variable in database.data_vars.items() if variable.dims == ("sample",)]
    # Any other numeric column would be read back as a parameter, so nuisance variables are omitted.
    metadata = [name for name in (*ANGLES, "terrain", "label", "group") if name in database.coords]
    for index, name in enumerate([*parameters, *metadata]):
        table.insert(index, "sample" if name == "group" else name, database[name].values[()])
    record = json.loads(database.attrs.get("provenance", "{}")) | {"recipe": database.attrs.get("recipe")}
    write_table(table, path, record, digits=9, overwrite=overwrite)
