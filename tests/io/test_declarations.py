"""Declared metadata is applied: missing values, groups, units, georeferencing and the body."""

import h5py
import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cube_files as files
import grsir
from cube_files import MARS_POLAR, decode_cube
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

VALUES, CENTRES = files.make_random_cube()
COUNTS = np.round(VALUES * 1e4).astype("i2")
LOW, HIGH = np.sort(COUNTS, axis=None)[[40, -40]]
CLIPPED = np.where((COUNTS < LOW) | (COUNTS > HIGH), np.nan, VALUES)
DIMS = "wavelength", "y", "x"
ATOL = 2 * np.finfo("f4").eps  # rounding of the scale, the product and the expected value, all below 1


def assert_reads_as(path, expected):
    """Check the values by path, and through xarray with and without unpacking."""
    for source in (path, xr.load_dataset(path), xr.load_dataset(path, mask_and_scale=False)):
        assert_allclose(decode_cube(open_cube(source)), expected, atol=ATOL)


@pytest.mark.parametrize(
    ("stored", "attrs"),
    [
        (COUNTS, {"scale_factor": 1e-4, "valid_range": [LOW, HIGH]}),
        (COUNTS, {"scale_factor": 1e-4, "valid_min": LOW, "valid_max": HIGH}),
        (COUNTS, {"scale_factor": 1e-4, "valid_range": np.float32([LOW / 1e4, HIGH / 1e4])}),
        (VALUES, {"valid_range": [LOW / 1e4, HIGH / 1e4]}),
        (COUNTS * 5, {"scale_factor": 2e-5, "_Unsigned": "true", "valid_range": np.array([LOW, HIGH]) * 5}),
    ],
)
def test_netcdf_valid_range_masks_values(tmp_path, stored, attrs):
    assert_reads_as(files.write_netcdf(tmp_path / "a.nc", stored, CENTRES, attrs=attrs), CLIPPED)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "u4"])
def test_netcdf_default_fill_is_masked(tmp_path, dtype):
    stored = np.where(np.isnan(CLIPPED), np.array(netCDF4.default_fillvals[dtype], dtype), COUNTS.astype(dtype) * 2)
    assert_reads_as(files.write_netcdf(tmp_path / "a.nc", stored, CENTRES, attrs={"scale_factor": 5e-5}), CLIPPED)


def test_unsigned_fill_is_masked(tmp_path):
    attrs = {"scale_factor": 2e-5, "_Unsigned": "true", "_FillValue": np.int16(-7)}
    stored = np.where(np.isnan(CLIPPED), np.int16(-7), COUNTS * 5)
    assert_reads_as(files.write_netcdf(tmp_path / "a.nc", stored, CENTRES, attrs=attrs), CLIPPED)


def test_label_valid_range_masks_values(tmp_path):
    entries = f"SCALING_FACTOR = 0.0001\nVALID_MINIMUM = {LOW}\nVALID_MAXIMUM = {HIGH}"
    pds3 = files.write_pds3(tmp_path / "a.img", COUNTS, CENTRES, image=entries)
    pds4 = files.write_pds4(tmp_path / "b.img", COUNTS, CENTRES, scale=1e-4)
    limits = f"<valid_maximum>{HIGH}</valid_maximum><valid_minimum>{LOW}</valid_minimum></Special"
    pds4.write_text(pds4.read_text().replace("</Special", limits))
    for path in (pds3, pds4):
        assert_allclose(decode_cube(open_cube(path)), CLIPPED, atol=ATOL)


@pytest.mark.parametrize("profile", [{}, {"compress": "deflate"}, {"compress": "lzw", "interleave": "band"}])
def test_geotiff_mask_and_alpha_band_mask_values(tmp_path, profile):
    is_valid = VALUES[0] > 0.3
    masked = files.write_geotiff(tmp_path / "a.tif", COUNTS, CENTRES, scale=1e-4, **profile)
    with rasterio.open(masked, "r+") as file:
        file.write_mask(is_valid)
    alpha = files.write_geotiff(tmp_path / "b.tif", np.r_[VALUES, [is_valid * 255]], CENTRES, **profile)
    with rasterio.open(alpha, "r+") as file:
        file.colorinterp = [*file.colorinterp[:-1], rasterio.enums.ColorInterp.alpha]
    for path in (masked, alpha):
        assert_allclose(decode_cube(open_cube(path)), np.where(is_valid, VALUES, np.nan), atol=ATOL)


@pytest.mark.parametrize("domain", [None, "IMAGERY"])
def test_widths_and_centres_keep_separate_units(tmp_path, domain):
    with rasterio.open(files.write_geotiff(tmp_path / "a.tif", VALUES, CENTRES * 1000), "r+") as file:
        for band in file.indexes:
            file.update_tags(band, ns=domain, FWHM_UM=0.012)
    assert_allclose(open_cube(tmp_path / "a.tif").bands.fwhm, 0.012)


def write_groups(path, arrays):
    """Write arrays under their paths, as netCDF or, for .h5, as plain HDF5."""
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
        return path
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip(("band", "y", "x"), VALUES.shape, strict=True):
            file.createDimension(dim, size)
        for name, values in arrays.items():
            file.createVariable(name, values.dtype, ("band", "y", "x")[: values.ndim])[:] = values
    return path


@pytest.fixture(scope="module", params=["a.nc", "a.h5"])
def grouped_file(request, tmp_path_factory):
    arrays = {"vnir/cube": VALUES, "vnir/wavelength": CENTRES, "bare/cube": VALUES}
    arrays |= {"swir/l2/cube": VALUES / 2, "swir/bands/wavelength": CENTRES + 1}
    return write_groups(tmp_path_factory.mktemp("groups") / request.param, arrays)


def test_group_takes_nearest_wavelengths(grouped_file):
    for variable, values, centres in [("/vnir/cube", VALUES, CENTRES), ("l2/cube", VALUES / 2, CENTRES + 1)]:
        cube = open_cube(grouped_file, variable=variable)
        assert_array_equal(decode_cube(cube), values)
        assert_allclose(cube.bands.wavelength, centres)


@pytest.mark.parametrize("variable", [None, "cube"])
def test_ambiguous_variable_is_rejected(grouped_file, variable):
    with pytest.raises(InputError, match=r"several cubes.*swir/l2/cube"):
        open_cube(grouped_file, variable=variable)


def test_group_does_not_take_wavelengths_of_another(grouped_file):
    with pytest.raises(InputError, match="wavelengths="):
        open_cube(grouped_file, variable="bare/cube")
    assert_array_equal(decode_cube(open_cube(grouped_file, variable="bare/cube", wavelengths=CENTRES)), VALUES)


@pytest.mark.parametrize(
    ("units", "time"), [("months since 2004-01-01", "2004-06-01T00:00:00"), ("sols since landing", None)]
)
def test_time_in_nonstandard_units(tmp_path, units, time):
    coords = {"wavelength": CENTRES, "time": ((), 5, {"units": units})}
    xr.Dataset({"cube": (DIMS, VALUES)}, coords).to_netcdf(tmp_path / "a.nc")
    assert open_cube(tmp_path / "a.nc").observation.get("time") == time


@pytest.mark.parametrize("crs_unit", ["m", "km"])
@pytest.mark.parametrize("as_wkt", [True, False])
def test_coordinates_in_kilometres_are_converted(crs_unit, as_wkt):
    crs = pyproj.CRS(MARS_POLAR.replace("units=m", f"units={crs_unit}"))
    mapping = {key: value for key, value in crs.to_cf().items() if as_wkt or key != "crs_wkt"}
    coords = {dim: (dim, 100 + 2.0 * np.arange(size), {"units": "km"}) for dim, size in [("y", 7), ("x", 5)]}
    grid = open_cube(xr.DataArray(VALUES, coords | {"wavelength": CENTRES, "crs": ((), 0, mapping)}, DIMS)).grid
    to_metres = pyproj.Transformer.from_crs(grid.crs_wkt, MARS_POLAR, always_xy=True).transform
    assert_allclose(to_metres(*rasterio.transform.xy(grid.transform, 1, 3)), (106e3, 102e3))


@given(
    angle=st.floats(-179, 179), reference=st.tuples(*[st.floats(1, 40)] * 2), size=st.tuples(*[st.floats(1, 90)] * 2)
)
def test_envi_grid_rotates_about_reference_pixel(tmp_path_factory, angle, reference, size):
    info = ["UTM", *reference, 5e5, 4e6, *size, 12, "North", "WGS-84", f"rotation={angle}"]
    path = files.write_envi(tmp_path_factory.mktemp("cube") / "a.img", VALUES, CENTRES, map_info=info)
    grid = open_cube(path).grid

    def to_map_point(samples, lines):
        return complex(
            *rasterio.transform.xy(grid.transform, reference[1] - 1 + lines, reference[0] - 1 + samples, offset="ul")
        )

    rotation = np.exp(1j * np.radians(angle))
    expected = 5e5 + 4e6j + np.array([0, size[0], -1j * size[1]]) * rotation
    assert_allclose([to_map_point(0, 0), to_map_point(1, 0), to_map_point(0, 1)], expected, rtol=0, atol=1e-5)


def make_swath(**crs_attrs):
    return xr.Dataset({"cube": (DIMS, VALUES)}, {"wavelength": CENTRES, "crs": ((), 0, crs_attrs)})


def write_projected(directory, crs):
    return files.write_geotiff(directory / "a.tif", VALUES, CENTRES, crs=crs, transform=(2, 0, 0, 0, -2, 0))


@pytest.mark.parametrize(("crs", "body"), [(MARS_POLAR, "Mars"), ("EPSG:3413", "Earth"), ("IAU_2015:50210", "Europa")])
def test_body_from_crs(tmp_path, crs, body):
    assert open_cube(write_projected(tmp_path, crs)).body == body


@pytest.mark.parametrize(("target", "body"), [('"MOON"', "Moon"), ("SKY", None)])
def test_body_from_label_target(tmp_path, target, body):
    assert open_cube(files.write_pds3(tmp_path / "a.img", VALUES, CENTRES, top=f"TARGET_NAME = {target}")).body == body


@pytest.mark.parametrize(
    ("swath", "body"),
    [
        (make_swath(crs_wkt=pyproj.CRS(4326).to_wkt()), "Earth"),
        (
            make_swath(grid_mapping_name="latitude_longitude", semi_major_axis=6378137.0, inverse_flattening=298.257),
            "Earth",
        ),
        (make_swath().assign_attrs(geospatial_bounds_crs="EPSG:4326"), "Earth"),
        (make_swath(), None),
    ],
)
def test_body_from_datum(swath, body):
    assert open_cube(swath).body == body


def test_body_from_geometry_file(tmp_path):
    geometry = files.write_envi(tmp_path / "c.img", VALUES[:2], band_names=["Longitude (WGS-84)", "Latitude (WGS-84)"])
    assert open_cube(make_swath(), geometry=geometry).body == "Earth"


@pytest.mark.parametrize(("argument", "body"), [(None, "Mars"), ("phobos", "Phobos")])
def test_body_argument_overrides_product_default(tmp_path, argument, body):
    planes = dict.fromkeys(("latitude", "longitude", "incidence", "emergence"), VALUES[0])
    assert open_cube(files.write_psup(tmp_path / "a.nc", VALUES, CENTRES, **planes), body=argument).body == body


def test_misspelled_body_gets_suggestion():
    with pytest.raises(InputError, match="such as Enceladus"):
        open_cube(make_swath(), body="Encelados")


def test_body_that_contradicts_crs_is_rejected(tmp_path):
    with pytest.raises(InputError, match="CRS on Earth, not Mars"):
        open_cube(write_projected(tmp_path, "EPSG:3413"), body="Mars")


def test_map_records_scale_and_fill(tmp_path, polar_model, unseen):
    from grsir.io.maps.files import read_layout

    stored = np.round(unseen.spectra.values[:4].T.reshape(-1, 2, 2) * 1e4).astype("i2")
    path = files.write_envi(tmp_path / "a.img", stored, unseen.wavelength.values)
    grsir.write_map(polar_model, path, tmp_path / "map.tif", scale=1e-4, fill=7, quantity="reflectance")
    settings = read_layout(tmp_path / "map.tif").provenance["settings"]
    assert (settings["scale"], settings["offset"], 7 in settings["fill"]) == (1e-4, 0, True)


@pytest.mark.parametrize(("first", "unit"), [(0, 1), (1, 1000), (200, 1000)])
def test_column_of_band_numbers_is_skipped(tmp_path, first, unit):
    np.savetxt(tmp_path / "a.txt", np.c_[first + np.arange(12), CENTRES * unit, np.full(12, 0.01 * unit)], fmt="%g")
    assert_allclose(open_cube(VALUES, wavelengths=tmp_path / "a.txt").bands.wavelength, CENTRES, rtol=1e-6)


def test_centres_in_steps_of_one_nanometre_are_not_band_numbers(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.c_[350 + np.arange(12), np.linspace(0.3, 0.4, 12)], fmt="%g")
    assert open_cube(VALUES, wavelengths=tmp_path / "a.txt").bands.wavelength[0] == pytest.approx(0.35)


def test_packed_wavelengths_and_coordinates_are_unpacked(tmp_path):
    latitude = -80 - np.arange(7) / 4
    dataset = xr.Dataset({"cube": (DIMS, VALUES)}, {"wavelength": CENTRES, "lat": ("y", latitude)})
    dataset.wavelength.encoding = {"dtype": "i2", "scale_factor": 5e-4, "_FillValue": -1}
    dataset.lat.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": -80.0, "_FillValue": 1}
    dataset.to_netcdf(tmp_path / "a.nc")
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    for source in (tmp_path / "a.nc", tmp_path / "a.zarr", xr.load_dataset(tmp_path / "a.nc", mask_and_scale=False)):
        cube = open_cube(source)
        assert_allclose(cube.bands.wavelength, CENTRES)
        assert_allclose(cube.geometry["latitude"].read((slice(2, 7), slice(1, 3))), np.c_[latitude, latitude][2:])


def test_netcdf_cube_tolerates_unusual_variables(tmp_path):
    with netCDF4.Dataset(files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES), "a") as file:
        file.createDimension("letter", 4)
        file.createVariable("target", "S1", ["letter"]).setncatts({"_Encoding": "ascii"})
        file["target"][:] = np.array("Mars", "S4")
        file.createVariable("ragged", file.createVLType("i4", "numbers"))
        file.createVariable("gain", "i4").scale_factor = "none"
        file.createVariable("covariance", "f4", ["x", "wavelength", "wavelength"])
        file.createVariable("lon", "f4", ["x"]).units = "degrees_west"
        file["lon"][:] = 178 + np.arange(5)
        file.createVariable("crs", "i4").GeoTransform = [10, 2, 0, 50, 0, -2]
    cube = open_cube(tmp_path / "a.nc")
    assert_array_equal(decode_cube(cube), VALUES)
    assert (cube.body, cube.grid.transform[:6]) == ("Mars", (2, 0, 10, 0, -2, 50))
    assert cube.geometry["longitude"].read((slice(3, 4), slice(1, 5))).tolist() == [[-179, -180, 179, 178]]


def test_hdf5_attributes_as_arrays_or_text_are_read(tmp_path):
    with h5py.File(write_groups(tmp_path / "a.h5", {"cube": COUNTS, "wavelength": CENTRES * 1e4}), "a") as file:
        file["wavelength"].attrs["units"] = np.array([b"Angstroms"])
        file["cube"].attrs["scale_factor"] = "0.0001"
        file.attrs["target"] = np.array([b"Europa"])
    cube = open_cube(tmp_path / "a.h5")
    assert_allclose(decode_cube(cube), VALUES, atol=ATOL)
    assert_allclose(cube.bands.wavelength, CENTRES)
    assert cube.body == "Europa"


def test_data_array_time_is_recorded():
    cube = open_cube(xr.DataArray(VALUES, {"wavelength": CENTRES, "time": np.datetime64("2020-02-03T04:05")}, DIMS))
    assert cube.observation == {"time": "2020-02-03T04:05:00"}


@pytest.mark.parametrize("shape", [(1, -1), (-1, 1)])
def test_band_lists_as_row_or_column_vectors_are_read(tmp_path, shape):
    good, widths = np.arange(len(CENTRES)) != 2, np.full(len(CENTRES), 0.012)
    lists = {"wavelength": CENTRES, "fwhm": widths, "bbl": good.astype("u1")}
    path = write_groups(
        tmp_path / "a.h5", {"cube": VALUES} | {key: values.reshape(shape) for key, values in lists.items()}
    )
    bands = open_cube(path).bands
    assert_allclose([bands.wavelength, bands.fwhm, bands.good], [CENTRES, widths, good])


def test_xarray_names_need_not_be_strings():
    cube = xr.DataArray(VALUES, {"wavelength": CENTRES}, ("wavelength", 1, 2), attrs={0: "a", "orbit": 41})
    for source in (cube, xr.Dataset({7: cube}, attrs={(1, 2): "b"})):
        opened = open_cube(source)
        assert_allclose(decode_cube(opened), VALUES)
        assert opened.observation == {"orbit": 41}
