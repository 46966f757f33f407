"""Synthetic cubes among named variables: band families, MATLAB files, user blocks and leftover attributes."""

import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import cube_files as files
from cube_files import decode_cube
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube
from grsir.io.formats.datasets import from_xarray
from grsir.io.formats.identify import identify_format
from grsir.io.formats.matlab import read_matlab
from grsir.io.formats.named_axes import find_cube_axes
from grsir.io.formats.netcdf import read_netcdf

VALUES, CENTRES = files.make_random_cube()
DIMS = ("wavelength", "y", "x")
EPSILON = np.finfo("f4").eps


def make_band_dataset(template, numbers, values=VALUES):
    images = {template.format(number): (DIMS[1:], image) for number, image in zip(numbers, values, strict=True)}
    return xr.Dataset(dict(sorted(images.items())))  # in the order of text, not of numbers


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_band_variables_keep_their_own_packing(tmp_path, format):
    expected = np.where(VALUES < 0.1, np.nan, VALUES)
    dataset = make_band_dataset("rho_{}", 950 + 10 * np.arange(12), expected)
    encoding = {
        name: {"dtype": "i2", "scale_factor": 1e-4 / (1 + index % 2), "_FillValue": -1 - index}
        for index, name in enumerate(dataset)
    }
    dataset.to_netcdf(tmp_path / "a.nc", format=format, encoding=encoding)
    cube = pickle.loads(pickle.dumps(open_cube(tmp_path / "a.nc")))
    assert_allclose(decode_cube(cube), expected, atol=EPSILON)
    assert_allclose(cube.bands.wavelength, 0.95 + 0.01 * np.arange(12))


def test_band_variables_in_plain_hdf5_keep_backplanes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"r{centre * 1000:.1f}nm": image for centre, image in zip(CENTRES, VALUES, strict=True)})
        file["sza"] = VALUES[0] * 80
    cube = open_cube(tmp_path / "a.h5")
    assert_array_equal(decode_cube(cube), VALUES)
    assert_allclose(cube.bands.wavelength, CENTRES)
    assert_array_equal(cube.geometry["incidence"].read((slice(0, 7), slice(0, 5))), VALUES[0] * 80)


def test_band_numbers_are_not_wavelengths():
    dataset = make_band_dataset("Band{}", range(1, 13))
    with pytest.raises(InputError, match="gives no wavelengths"):
        open_cube(dataset)
    assert_array_equal(decode_cube(open_cube(dataset, wavelengths=CENTRES)), VALUES)


def test_variable_selects_band_family():
    numbers = range(1000, 1120, 10)
    dataset = make_band_dataset("rhos_{}", numbers).merge(make_band_dataset("rhot_{}", numbers, VALUES / 2))
    with pytest.raises(InputError, match="from: rhos, rhot"):
        open_cube(dataset)
    assert_array_equal(decode_cube(open_cube(dataset, variable="rhot")), VALUES / 2)


def test_matlab_structure_is_read_with_metadata(tmp_path):
    scene = {
        "cube": VALUES.transpose(1, 2, 0),
        "wavelength": CENTRES,
        "lat": VALUES[0],
        "incidence": 40,
        "body": "Mars",
    }
    savemat(tmp_path / "a.mat", {"scene": scene}, do_compression=True)
    cube = open_cube(tmp_path / "a.mat")
    assert_array_equal(decode_cube(cube), VALUES)
    assert_array_equal(cube.geometry["latitude"].read((slice(0, 7), slice(0, 5))), VALUES[0])
    assert (cube.geometry["incidence"].value, cube.body) == (40, "Mars")


def write_matlab_73(path, **arrays):
    """Write arrays with their axes reversed, text as UTF-16 codes and a list as a cell array, as MATLAB does."""

    def write_array(file, name, value):
        if isinstance(value, list):
            references = [write_array(file, f"#refs#/{name}{index}", text).ref for index, text in enumerate(value)]
            kind, data = "cell", np.array([references], h5py.ref_dtype)
        else:
            kind, data = ("char", np.array([*map(ord, value)], "u2")) if isinstance(value, str) else ("double", value)
        dataset = file.create_dataset(name, data=np.atleast_2d(data).T, compression=None if kind == "cell" else "gzip")
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in arrays.items():
            write_array(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def test_matlab_73_keeps_orientation_of_square_image(tmp_path):
    values = VALUES[:, :5]
    path = write_matlab_73(tmp_path / "a.mat", cube=values.transpose(1, 2, 0), wvl=CENTRES, lat=values[0], body="Mars")
    cube = open_cube(path)
    assert_array_equal(decode_cube(cube), values)
    assert_array_equal(cube.geometry["latitude"].read((slice(0, 5), slice(0, 5))), values[0])
    assert cube.body == "Mars"


def test_matlab_cell_array_is_list_of_strings(tmp_path):
    savemat(tmp_path / "a.mat", {"names": np.array(["dust", "grain"], object)})
    contents = [
        read_matlab(tmp_path / "a.mat"),
        read_netcdf(write_matlab_73(tmp_path / "b.mat", names=["dust", "grain"])),
    ]
    assert [item.members["names"].values.tolist() for item in contents] == [["dust", "grain"]] * 2


@pytest.mark.parametrize("size", [512, 8192])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}, {"compression": "lzf"}])
def test_hdf5_user_block_is_skipped(tmp_path, size, storage):
    path = files.write_hdf5(tmp_path / "a.h5", VALUES, CENTRES, userblock_size=size, **storage)
    assert_array_equal(decode_cube(open_cube(path)), VALUES)


def test_dimension_scale_identifies_band_axis(tmp_path):
    values, centres = files.make_random_cube(6, 6, 6)
    with h5py.File(files.write_hdf5(tmp_path / "a.h5", values.transpose(1, 0, 2), centres), "a") as file:
        file["wavelength"].make_scale()
        file["reflectance"].dims[1].attach_scale(file["wavelength"])
    assert_array_equal(decode_cube(open_cube(tmp_path / "a.h5")), values)


def test_packed_range_of_saved_floats_is_ignored(tmp_path):
    attrs = {"valid_range": np.array([1, 10000], "i2")}
    xr.Dataset({"cube": (DIMS, VALUES, attrs)}, {"wavelength": CENTRES}).to_netcdf(tmp_path / "a.nc")
    cube = open_cube(tmp_path / "a.nc")
    assert_array_equal(decode_cube(cube), VALUES)
    assert "valid range of cube was ignored" in " ".join(cube.assumptions)


def test_integer_range_of_reflectances_is_applied():
    array = xr.DataArray(VALUES * 1.5, {"wavelength": CENTRES}, DIMS, attrs={"valid_range": np.array([0, 1], "i2")})
    assert_array_equal(np.isnan(decode_cube(open_cube(array))), VALUES * 1.5 > 1)


def test_zarr2_packed_cube_keeps_zero_fill(tmp_path):
    values = np.where(VALUES < 0.1, np.nan, VALUES)
    encoding = {"cube": {"dtype": "u2", "scale_factor": 1e-4, "add_offset": 0.05, "_FillValue": 0}}
    dataset = xr.Dataset({"cube": (DIMS, values)}, {"wavelength": CENTRES})
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=False, encoding=encoding)
    assert_allclose(decode_cube(open_cube(tmp_path / "a.zarr")), values, atol=2 * EPSILON)


@pytest.mark.parametrize("coords", [{}, {"wavelength": ("band", CENTRES)}])
def test_wavelengths_by_column_are_read(coords):
    shifts = np.tile(0.001 * np.arange(-2, 3)[:, None], 12)
    columns = {"wavelength_shift": (("x", "band"), shifts), "wavelength_map": (("x", "band"), CENTRES + shifts)}
    dataset = xr.Dataset({"cube": (("band", "y", "x"), VALUES), **columns}, coords)
    assert_allclose(open_cube(dataset).column_wavelengths, (CENTRES + shifts).T)


def test_find_cube_axes_lists_extra_dimensions():
    array = xr.DataArray(np.zeros((5, 2, 12, 7, 3)), dims=("x", "time", "wavelength", "y", "member"), name="cube")
    assert find_cube_axes(from_xarray(array)) == ("cube", ("wavelength", "y", "x"), ["time", "member"])


def test_tables_of_spectra_are_identified_as_databases(tmp_path):
    np.savez(tmp_path / "a.npz", table=VALUES[:, 0].T)
    savemat(tmp_path / "a.mat", {"table": VALUES[:, 0].T, "wavelength": CENTRES})
    files.write_hdf5(tmp_path / "a.h5", VALUES[:, 0].T, CENTRES)
    assert {identify_format(path)[0] for path in tmp_path.iterdir()} == {"database"}


def test_modified_netcdf_is_described_again(tmp_path):
    path = files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES)
    open_cube(path)
    with netCDF4.Dataset(path, "a") as file:
        file["wavelength"][:] = CENTRES + 1
    assert_allclose(open_cube(path).bands.wavelength, CENTRES + 1)


def test_array_of_many_axes_is_described(tmp_path):
    table = np.zeros((2, 3, 4, 5, 12))
    savemat(tmp_path / "a.mat", {"reflectance": table})
    contents = [read_matlab(tmp_path / "a.mat"), read_netcdf(files.write_hdf5(tmp_path / "a.h5", table, CENTRES))]
    assert [item.members["reflectance"].shape for item in contents] == [table.shape] * 2
