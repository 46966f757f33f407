"""Awkward synthetic cubes from the reference data, against their control files."""

import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import xy

import cube_files as files
import grsir
from cube_files import decode_cube
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube

FIRST_PIXEL = slice(0, 1), slice(0, 1)


@pytest.fixture
def awkward(shared):
    return shared / "data" / "awkward"


@pytest.mark.parametrize(
    ("directory", "bad", "control", "options"),
    [
        ("deep_group", "bad.h5", "twin.h5", {"scale": 1e-4}),
        ("vrt", "bad.vrt", "twin.tif", {}),
        ("m3_label", "bad.LBL", "twin.LBL", {"wavelengths": "centres.txt"}),
        ("m3_label", "bad.IMG", "twin.IMG", {"wavelengths": "centres.txt"}),
        ("prisma", "bad.he5", "twin.img", {}),
        ("enmap", "bad-SPECTRAL_IMAGE.TIF", "twin.tif", {}),
        ("enmap", "bad-METADATA.XML", "twin.tif", {}),
        ("rioxarray_round_trip", "bad.tif", "twin.img", {}),
        ("matlab", "bad.mat", "twin.h5", {}),
        ("matlab", "bad_v5.mat", "twin.h5", {}),
        ("band_per_variable", "bad.nc", "twin.nc", {}),
        ("hdfeos_grid", "bad.h5", "twin.tif", {}),
    ],
)
def test_cube_matches_control_file(awkward, monkeypatch, directory, bad, control, options):
    monkeypatch.chdir(awkward / directory)
    cube, expected = open_cube(bad, **options), open_cube(control, **options)
    order = np.argsort(cube.bands.wavelength)
    assert_allclose(cube.bands.wavelength[order], expected.bands.wavelength, atol=1e-4)
    assert_allclose(decode_cube(cube)[order], decode_cube(expected), atol=1e-4)


@pytest.mark.parametrize(("name", "first"), [("sw.tab", 2.6), ("sw.lbl", 2.6), ("wv.tab", 0.98)])
def test_crism_wavelength_table_is_read(awkward, name, first):
    cube = open_cube(files.make_random_cube()[0], wavelengths=awkward / "crism_wavelengths" / name)
    assert cube.bands.wavelength[0] == pytest.approx(first)


def test_psup_swath_has_incidence(awkward):
    swath = open_cube(awkward / "psup/l2.sav")
    assert swath.geometry["incidence"].read((slice(0, 1), slice(0, 1))) == 60


def test_psup_projected_cube_has_positions_and_season(awkward):
    projected, corner = open_cube(awkward / "psup/l3.sav"), (slice(0, 1), slice(0, 1))
    assert [projected.geometry[name].read(corner) for name in ("latitude", "longitude")] == [-85, 10]
    assert (projected.observation, projected.body) == ({"ls": 300}, "Mars")


@pytest.mark.parametrize("suffix", ["lbl", "img"])
def test_crism_mtrdr_has_grid_and_corrections(awkward, suffix):
    cube = open_cube(awkward / f"mtrdr_label/m_if_mtr3.{suffix}")
    lonlat = pyproj.Proj(cube.grid.crs_wkt)(*xy(cube.grid.transform, 0, 0), inverse=True)
    assert_allclose(lonlat, (77.192502, 18.428946), rtol=0, atol=2e-5)
    assert cube.observation["corrections"] == "atmosphere, photometry"


def test_declared_eastward_longitude_overrides_remark(awkward):
    longitude = open_cube(awkward / "west_is_negative/bad.nc").geometry["longitude"].read(FIRST_PIXEL)
    assert longitude == pytest.approx(-119, abs=0.1)


def test_scalar_incidence_in_radians_is_converted(awkward):
    incidence = open_cube(awkward / "scalar_radians/cube.nc").geometry["incidence"].read(FIRST_PIXEL)
    assert incidence == pytest.approx(60, abs=1e-3)  # the file has 1.0472


@pytest.mark.parametrize(
    "name", ["cf_sphere/cube.nc", "cf_polar_origin/cube.nc", "cf_extended_mapping/cube.nc", "gdal_zarr/cube.zarr"]
)
def test_crs_is_south_polar_stereographic_on_mars(awkward, name):
    cube = open_cube(awkward / name, wavelengths=files.make_random_cube()[1])
    expected = pyproj.Proj("+proj=stere +lat_0=-90 +R=3396190")(30, -80)
    assert_allclose(pyproj.Proj(cube.grid.crs_wkt)(30, -80), expected)
    assert cube.body == "Mars"


@pytest.mark.parametrize(
    ("name", "epsg", "corner"),
    [
        ("prisma_l2d/PRS_L2D.he5", 32632, (499985, 5100015)),
        ("hdfeos_grid/bad.h5", 32611, (500000, 4200000)),
        ("control_points/bad.tif", 32611, (500000, 4200000)),
    ],
)
def test_utm_grid_is_read(awkward, name, epsg, corner):
    grid = open_cube(awkward / name).grid
    assert pyproj.CRS(grid.crs_wkt).to_epsg() == epsg
    assert grid.transform[:6] == (30, 0, corner[0], 0, -30, corner[1])


def test_prisma_error_matrix_alone_marks_missing_values(awkward):
    cube = open_cube(awkward / "prisma_l2d/PRS_L2D.he5")
    expected = np.zeros((12, 7, 5), bool)
    expected[cube.bands.wavelength > 1.35, 2, 2] = True  # the SWIR detector; pixel (3, 3) has a valid zero
    assert_array_equal(np.isnan(decode_cube(cube)), expected)


def test_enmap_off_nadir_angle_is_emergence(awkward):
    cube = open_cube(awkward / "enmap_off_nadir/L2A-SPECTRAL_IMAGE.TIF")
    assert cube.geometry["emergence"].value == pytest.approx(28)


def test_xarray_where_keeps_values(awkward):
    array = xr.load_dataset(awkward / "xarray_where/cube.nc").reflectance
    assert_allclose(decode_cube(open_cube(array.where(array > 0))), array.values, rtol=np.finfo("f4").eps)


def test_zarr2_default_fill_is_data(awkward):
    cube = open_cube(awkward / "zarr2_zero_fill/cube.zarr")
    assert (cube.grid.transform.a, cube.grid.transform.e) == (100, -100)
    assert cube.geometry["emergence"].read(FIRST_PIXEL) == 0


@pytest.mark.parametrize("directory", ["hdf5_one_scale", "hdf5_user_block"])
def test_hdf5_variant_is_read(awkward, directory):
    with h5py.File(awkward / directory / "cube.h5") as file:
        assert_array_equal(decode_cube(open_cube(awkward / directory / "cube.h5")), file["reflectance"][()])


def test_damaged_netcdf_raises(awkward, monkeypatch):
    monkeypatch.setattr("grsir.io.storage.isolation.BASE_CPU_SECONDS", 1)
    with pytest.raises(InputError, match=r"bad\.nc is incomplete or damaged"):
        open_cube(awkward / "damaged_netcdf/bad.nc")


def test_mostly_fill_cube_maps_its_valid_pixel(awkward, polar_model):
    bad, control = (grsir.map_cube(polar_model, awkward / f"mostly_fill/{name}.img") for name in ("bad", "twin"))
    assert np.isnan(bad.co2_grain_um).values.ravel().tolist() == [True, True, True, False]
    assert bad.quality.values.ravel().tolist() == [1, 1, 1, 0]
    assert_allclose(bad.to_array()[:, 1, 1], control.to_array()[:, 1, 1])


def test_envi_cube_ignores_invalid_pds_label(tmp_path):
    files.write_envi(tmp_path / "a.img", np.full((3, 2, 2), 0.5, "float32"), [1, 1.5, 2])
    (tmp_path / "a.LBL").write_text("PDS_VERSION_ID = PDS3\nOBJECT = = (\n")
    assert_allclose(decode_cube(open_cube(tmp_path / "a.img")), 0.5)


@pytest.mark.parametrize(("name", "cause"), [("wrong_byte_order/bad.img", "byte order"), ("isis2/bad.cub", "qube")])
def test_unreadable_cube_names_cause(awkward, name, cause):
    with pytest.raises(InputError, match=cause):
        open_cube(awkward / name)
