"""Coordinates, angles, masks and the quantity of a cube."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal

import cube_files as files
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.planes import Constant, open_mask

VALUES, CENTRES = files.make_random_cube()
PLANES = {
    "latitude": -80 - VALUES[0],
    "longitude": 300 + VALUES[1],
    "incidence": 60 + VALUES[2],
    "emergence": VALUES[3],
}
WHOLE, PART = (slice(0, 7), slice(0, 5)), (slice(2, 6), slice(1, 3))
GRID = {"crs": files.MARS_POLAR, "transform": Affine(100, 0, 0, 0, -100, 0)}


def assert_planes(cube):
    assert list(cube.geometry) == list(PLANES)
    for name, plane in PLANES.items():
        assert_allclose(
            cube.geometry[name].read(PART), plane[PART], rtol=4 * np.finfo("f4").eps
        )  # two unit conversions


def test_psup_swath_has_geometry_and_metadata(tmp_path):
    path = files.write_psup(tmp_path / "a.nc", VALUES, CENTRES, **PLANES, orbit_number=41, solar_longitude=337.9)
    for source in (path, xr.load_dataset(path)):
        cube = open_cube(source)
        assert_array_equal(files.decode_cube(cube), VALUES)
        assert_planes(cube)
        assert (cube.quantity, cube.grid, cube.observation) == ("reflectance", None, {"orbit": 41, "ls": 337.9})


def make_lonlat_cube(longitude_units="degrees_east", name="cube"):
    longitude = "longitude", 10 + np.arange(5) / 4, {"units": longitude_units}
    coords = {"wavelength": CENTRES, "latitude": -80 - np.arange(7) / 4, "longitude": longitude}
    return xr.DataArray(VALUES, coords, ("wavelength", "latitude", "longitude"), name)


def test_psup_projected_product_has_grid_on_mars(tmp_path):
    make_lonlat_cube(name="Reflectance").to_netcdf(tmp_path / "a.nc")
    cube = open_cube(tmp_path / "a.nc")
    assert cube.grid.transform == Affine(0.25, 0, 9.875, 0, -0.25, -79.875)
    assert pyproj.CRS(cube.grid.crs_wkt) == pyproj.CRS("IAU_2015:49900")
    assert cube.geometry["latitude"].read(PART)[0].tolist() == [-80.5, -80.5]
    assert cube.geometry["longitude"].read(PART)[0].tolist() == [10.25, 10.5]


@pytest.mark.parametrize(("body", "crs"), [("Europa", "IAU_2015:50200"), ("Earth", "EPSG:4326")])
def test_lonlat_grid_gets_crs_of_body(body, crs):
    cube = open_cube(make_lonlat_cube(), body=body)
    assert pyproj.CRS(cube.grid.crs_wkt) == pyproj.CRS(crs)
    assert not any("kept without" in note for note in cube.assumptions)


def test_lonlat_grid_without_body_has_no_crs():
    assert open_cube(make_lonlat_cube()).grid.crs_wkt is None


def test_westward_lonlat_grid_becomes_eastward():
    transform = open_cube(make_lonlat_cube("degrees_west"), body="Europa").grid.transform
    assert (transform.c + 0.5 * transform.a) % 360 == 350
    assert transform.a == -0.25


def test_projected_grid_gets_no_geographic_crs():
    cube = xr.DataArray(VALUES, {"wavelength": CENTRES, "y": 100.0 * np.arange(7), "x": 100.0 * np.arange(5)})
    assert open_cube(cube, geometry=PLANES, body="Mars").grid.crs_wkt is None


@pytest.mark.parametrize(
    ("name", "angle", "value"),
    [
        ("sun_zenith", "incidence", 40),
        ("SolarZenithAngle", "incidence", 40),
        ("SZA", "incidence", 40),
        ("sun_elevation", "incidence", 50),
        ("emission_angle", "emergence", 40),
        ("view_zenith", "emergence", 40),
        ("sensor_zenith_deg", "emergence", 40),
    ],
)
@pytest.mark.parametrize("kind", ["variable", "attribute"])
def test_angle_names(name, angle, value, kind):
    cube = xr.DataArray(VALUES, {"wavelength": CENTRES}, ("wavelength", "y", "x"))
    values = np.full((7, 5), float(value))
    cube = cube.assign_coords({name: (("y", "x"), values)}) if kind == "variable" else cube.assign_attrs({name: value})
    assert_allclose(open_cube(cube).geometry[angle].read(PART), 40)


@pytest.mark.parametrize("name", ["incidence_error", "sun_azimuth", "sza_uncertainty"])
def test_derived_quantity_is_not_an_angle(name):
    cube = xr.DataArray(VALUES, {"wavelength": CENTRES, name: (("y", "x"), VALUES[0])}, ("wavelength", "y", "x"))
    assert not open_cube(cube).geometry


def test_sun_zenith_matches_control_file(shared):
    cube, control = (open_cube(shared / f"data/awkward/sun_zenith/{name}.h5") for name in ("bad", "twin"))
    window = slice(0, 3), slice(0, 4)
    assert_array_equal(cube.geometry["incidence"].read(window), control.geometry["incidence"].read(window))


def test_ddr_fill_is_masked(shared):
    ddr = shared / "data/real/formats/frt00003e25_01_de156l_ddr1.lbl"
    cube = open_cube(np.full((2, 15, 64), 0.5), wavelengths=[1, 2], geometry=ddr)
    planes = [plane.read((slice(0, 15), slice(0, 64))) for plane in cube.geometry.values()]
    assert np.nanmax(np.abs(planes)) < 360


def test_crism_cube_takes_geometry_from_ddr(tmp_path):
    names = ["INA at areoid, deg", "EMA at areoid, deg", "Phase angle, deg", "Latitude, areocentric, deg N"]
    names += ["Longitude, areocentric, deg E", "INA at surface from MOLA, deg"]
    bands = [PLANES["incidence"], PLANES["emergence"], VALUES[5], PLANES["latitude"], PLANES["longitude"], VALUES[6]]
    quoted_names = ",\n".join(f'"{name}"' for name in names)
    ddr = files.write_pds3(tmp_path / "ddr.img", np.array(bands), image=f"BAND_NAME = ({quoted_names})")
    top = 'START_TIME = 2007-152T12:00:00\nSOLAR_LONGITUDE = 248.5 <DEGREES>\nORBIT_NUMBER = "NULL"'
    label = files.write_pds3(tmp_path / "if.img", VALUES, interleave="bil", image="UNIT = I_OVER_F", top=top)
    files.write_envi(tmp_path / "if.img", VALUES, CENTRES)
    for path in (label, tmp_path / "if.img"):
        cube = open_cube(path, geometry=ddr)
        assert_planes(cube)
        assert_array_equal(cube.bands.wavelength, CENTRES)
        assert (cube.quantity, cube.observation) == ("iof", {"time": "2007-06-01T12:00:00", "ls": 248.5})
        assert tmp_path / "ddr.img" in cube.files


@pytest.mark.parametrize("kind", ["envi", "geotiff", "netcdf", "mapping"])
def test_geometry_is_found_by_band_name(tmp_path, kind):
    stack = np.array(list(PLANES.values()))
    variables = {name: (("x", "y"), plane.T) for name, plane in PLANES.items()}
    variables["incidence"] = ("x", "y"), np.radians(PLANES["incidence"].T), {"units": "radians"}
    variables["longitude"] = ("x", "y"), -PLANES["longitude"].T, {"units": "degrees_west"}
    xr.Dataset(variables).to_netcdf(tmp_path / "a.nc")
    sources = {
        "envi": files.write_envi(tmp_path / "a.img", stack, band_names=list(PLANES)),
        "geotiff": files.write_geotiff(tmp_path / "b.tif", stack, names=list(PLANES)),
        "netcdf": tmp_path / "a.nc",
        "mapping": PLANES,
    }
    assert_planes(open_cube(VALUES, wavelengths=CENTRES, geometry=sources[kind]))


def test_arguments_override_file_metadata(tmp_path):
    path = files.write_psup(tmp_path / "a.nc", VALUES, CENTRES, **PLANES, orbit=41)
    image = files.write_geotiff(tmp_path / "e.tif", VALUES[:1])
    cube = open_cube(
        open_cube(path), incidence=70, emergence=image, quantity="iof", ls=0, time="2004-01-18T10:00+01:00"
    )
    assert cube.geometry["incidence"] == Constant(70)
    assert_array_equal(cube.geometry["emergence"].read(WHOLE), VALUES[0])
    assert (cube.quantity, cube.observation) == ("iof", {"orbit": 41, "ls": 0, "time": "2004-01-18T09:00:00"})


def test_open_cube_returns_open_cube_unchanged():
    cube = open_cube(VALUES, wavelengths=CENTRES)
    assert open_cube(cube) is cube


def test_cube_repr_is_short():
    cube = open_cube(VALUES, wavelengths=CENTRES, quantity="albedo", body="Earth")
    assert repr(cube) == "<Cube 'array': 7 lines x 5 samples, 12 bands from 1 to 1.15 um, albedo, Earth>"


@pytest.mark.parametrize(
    ("units", "quantity"),
    [
        ("I/F", "iof"),
        ("I/F/cos(i)", "reflectance"),
        ("reflectance", None),
        ("CORRECTED I_OVER_F", None),
        ("1", None),
        ("spectral albedo", "albedo"),
        ("plane_albedo", "albedo"),
        ("Lambert albedo", "reflectance"),
        ("single-scattering albedo", None),
        ("normal albedo", None),
    ],
)
def test_quantity_requires_unambiguous_unit(tmp_path, units, quantity):
    assert (
        open_cube(files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES, attrs={"units": units})).quantity == quantity
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"incidence": 95}, "below 90"),
        ({"incidence": VALUES[0].T}, "5 lines and 7 samples"),
        ({"geometry": VALUES}, "no band named"),
        ({"time": "18/01/2004"}, "2004-01-18"),
        ({"ls": 400}, "0 to 360"),
        ({"quantity": "radiance"}, "'iof', 'reflectance' or 'albedo', got 'radiance'"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        open_cube(VALUES, wavelengths=CENTRES, **arguments)


def test_mask_selects_nonzero_pixels(tmp_path):
    cube = open_cube(files.write_geotiff(tmp_path / "a.tif", VALUES, CENTRES, **GRID))
    inside = VALUES[0] > 0.5
    xr.DataArray(inside.T, {"lat": (("x", "y"), VALUES[0].T)}, ("x", "y"), "mask").to_netcdf(tmp_path / "m.nc")
    masks = [
        inside,
        np.where(inside, 1, np.nan),
        xr.DataArray(inside, dims=("y", "x")),
        tmp_path / "m.nc",
        files.write_geotiff(tmp_path / "m.tif", np.where(inside, 65535, 9).astype("u2")[None], nodata=9, **GRID),
        files.write_geotiff(tmp_path / "m.img", inside.astype("u1")[None], driver="ENVI", **GRID),
    ]
    for mask in masks:
        assert_array_equal(open_mask(mask, cube).read(PART), inside[PART])


@pytest.mark.parametrize(
    ("values", "grid", "message"),
    [
        (VALUES[:1, 1:], GRID, "6 lines"),
        (VALUES[:2], GRID, "2 layers"),
        (VALUES[:1], {**GRID, "transform": Affine(100, 0, 50, 0, -100, 0)}, "another grid"),
        (VALUES[:1], {**GRID, "crs": "EPSG:3031"}, "another grid"),
    ],
)
def test_misaligned_mask_is_rejected(tmp_path, values, grid, message):
    cube = open_cube(files.write_geotiff(tmp_path / "a.tif", VALUES, CENTRES, **GRID))
    with pytest.raises(InputError, match=message):
        open_mask(files.write_geotiff(tmp_path / "m.tif", values, **grid), cube)
