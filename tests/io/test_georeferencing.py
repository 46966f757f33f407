"""The georeferencing and angles of a synthetic cube are used, or else reported as unused."""

import pickle

import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
from affine import Affine
from numpy.testing import assert_allclose
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import cube_files as files
import grsir
from grsir.io.cubes.opening import open_cube

VALUES, CENTRES = files.make_random_cube()
DIMS = ("wavelength", "y", "x")
LINES, SAMPLES = np.mgrid[:7, :5] + 0.5
TRANSFORM = Affine(30, 0, 500000, 0, -30, 4200000)
COORDS = {"wavelength": CENTRES, "x": 500015.0 + 30 * np.arange(5), "y": 4199985.0 - 30 * np.arange(7)}
UTM = pyproj.CRS(32611)
POSITION_TOLERANCE = 180 * np.finfo("f4").eps  # degrees


def write_control_points(path, locate, crs, pixels, values=VALUES, centres=CENTRES):
    gcps = [GroundControlPoint(line, sample, *locate(sample, line)) for sample, line in pixels]
    return files.write_geotiff(path, values, centres, gcps=gcps, crs=crs)


def read_lonlat(cube):
    return [
        cube.geometry[name].read((slice(0, cube.lines), slice(0, cube.samples))) for name in ("longitude", "latitude")
    ]


def has_note(cube, text):
    return any(text in note for note in cube.assumptions)


@pytest.mark.parametrize("seed", range(5))
def test_affine_control_points_give_grid(tmp_path, seed):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([rng.normal(0, 30, (2, 2)), [500000, 4200000]])
    path = write_control_points(tmp_path / "a.tif", lambda *pixel: matrix @ [*pixel, 1], UTM, rng.uniform(0, 5, (6, 2)))
    grid = open_cube(path).grid
    assert_allclose(grid.transform[:6], matrix.ravel(), rtol=0, atol=1e-6)
    assert pyproj.CRS(grid.crs_wkt) == UTM


def test_control_points_around_pole_give_positions(tmp_path):
    projection = pyproj.Proj(files.MARS_POLAR)

    def locate(sample, line):
        return projection(1000 * (sample - 2.2), 1000 * (3.1 - line), inverse=True)

    corners = [(0, 0), (5, 0), (0, 7), (5, 7)]
    cube = open_cube(write_control_points(tmp_path / "a.tif", locate, "+proj=longlat +R=3376200", corners))
    positions = projection(*read_lonlat(pickle.loads(pickle.dumps(cube))))
    # A float32 latitude near 90 degrees is rounded to 0.2 m.
    assert_allclose(positions, [1000 * (SAMPLES - 2.2), 1000 * (3.1 - LINES)], atol=0.5)
    assert (cube.grid, cube.body) == (None, "Mars")


def test_map_of_curved_control_points_is_mosaicked(tmp_path, polar_model, unseen):
    def locate(sample, line):
        return 1e5 + 1000 * sample + 20 * line**2, 2e5 - 1000 * line

    values, pixels = unseen.spectra.values[:35].T.reshape(-1, 7, 5), np.mgrid[:6, :8].reshape(2, -1).T
    path = write_control_points(tmp_path / "a.tif", locate, files.MARS_POLAR, pixels, values, unseen.wavelength.values)
    grsir.write_map(polar_model, path, tmp_path / "map.tif")
    grsir.mosaic([tmp_path / "map.tif"], tmp_path / "mosaic.nc", crs=files.MARS_POLAR, resolution=250)
    mosaic = xr.load_dataset(tmp_path / "mosaic.nc")
    expected = grsir.map_cube(polar_model, path).co2_grain_um.values
    x, y = (xr.DataArray(coordinate) for coordinate in locate(SAMPLES, LINES))
    assert_allclose(mosaic.co2_grain_um.sel(x=x, y=y, method="nearest"), expected, rtol=1e-3)
    assert np.isfinite(expected).sum() > 25


def test_envi_geo_points_across_antimeridian_give_positions(tmp_path):
    points = [1, 1, 10, 179.8, 6, 1, 10, -179.7, 1, 8, 9.3, 179.8, 6, 8, 9.3, -179.7]
    cube = open_cube(files.write_envi(tmp_path / "a.img", VALUES, CENTRES, geo_points=points))
    expected = [(179.8 + 0.1 * SAMPLES + 180) % 360 - 180, 10 - 0.1 * LINES]
    assert_allclose(read_lonlat(cube), expected, atol=POSITION_TOLERANCE)
    assert cube.body is None


def test_envi_geo_points_around_body_give_positions(tmp_path):
    points = [1.5, 1.5, 50, -100, 5.5, 1.5, 50, 100, 1.5, 3.5, -50, -100, 5.5, 3.5, -50, 100]
    cube = open_cube(files.write_envi(tmp_path / "a.img", VALUES[:, :3], CENTRES, geo_points=points))
    expected = [50 * SAMPLES[:3] - 125, 75 - 50 * LINES[:3]]
    assert_allclose(read_lonlat(cube), expected, atol=POSITION_TOLERANCE)


def test_envi_geo_points_with_crs_give_grid(tmp_path):
    entries = {"geo_points": [1.5, 1.5, 10, 20, 5.5, 1.5, 10, 24, 1.5, 7.5, 4, 20]}
    entries["coordinate_system_string"] = f"{{{pyproj.CRS(4326).to_wkt('WKT1_ESRI')}}}"
    cube = open_cube(files.write_envi(tmp_path / "a.img", VALUES, CENTRES, **entries))
    assert (cube.grid.transform[:6], cube.body) == ((1, 0, 19.5, 0, -1, 10.5), "Earth")


def test_collinear_control_points_are_reported(tmp_path):
    cube = open_cube(write_control_points(tmp_path / "a.tif", lambda *pixel: pixel, UTM, [(0, 0), (1, 1), (3, 3)]))
    assert cube.grid is None
    assert has_note(cube, "3 ground control points were not used")


def test_rational_polynomials_are_reported(tmp_path):
    terms = {f"{axis}_{term}": 1 for axis in ("height", "lat", "long", "line", "samp") for term in ("off", "scale")}
    terms |= {f"{axis}_{part}_coeff": [1] * 20 for axis in ("line", "samp") for part in ("num", "den")}
    cube = open_cube(files.write_geotiff(tmp_path / "a.tif", VALUES, CENTRES, rpcs=RPC(**terms)))
    assert has_note(cube, "coefficients were not used")


@pytest.mark.parametrize(
    ("attrs", "mappings"),
    [
        ({"grid_mapping": "sphere: lat lon utm: x y"}, {"sphere": pyproj.CRS(4326).to_cf(), "utm": UTM.to_cf()}),
        ({}, {"projection": UTM.to_cf()}),
        ({}, {"crs": {key: value for key, value in UTM.to_cf().items() if not key.startswith(("semi", "crs_wkt"))}}),
        ({}, {"crs": {"spatial_ref": "EPSG:32611"}}),
        ({"_CRS": {"wkt": UTM.to_wkt()}}, {}),
        ({"proj:epsg": 32611}, {}),
        ({"crs": "EPSG:32611"}, {}),
    ],
)
def test_crs_is_found_in_each_convention(attrs, mappings):
    variables = {"cube": (DIMS, VALUES, attrs)} | {name: ((), 0, mapping) for name, mapping in mappings.items()}
    grid = open_cube(xr.Dataset(variables, COORDS)).grid
    assert_allclose(pyproj.Proj(grid.crs_wkt)(-116, 38), pyproj.Proj(UTM)(-116, 38))
    assert grid.transform == TRANSFORM


def test_grid_mapping_without_radius_is_reported():
    mapping = {"grid_mapping_name": "sinusoidal", "horizontal_datum_name": "D_Mars"}
    cube = open_cube(xr.DataArray(VALUES, COORDS | {"crs": ((), 0, mapping)}, DIMS))
    assert (cube.grid.crs_wkt, cube.body) == (None, None)
    assert has_note(cube, "grid mapping was not used")


def test_uneven_coordinates_are_reported():
    cube = open_cube(xr.DataArray(VALUES, COORDS | {"x": [0.0, 10, 50, 60, 200]}, DIMS))
    assert cube.grid is None
    assert has_note(cube, "not evenly spaced")


def test_angle_on_tie_points_is_reported():
    dataset = xr.Dataset({"cube": (DIMS, VALUES), "sza": (("tie_y", "tie_x"), np.full((2, 2), 40.0))}, COORDS)
    assert has_note(open_cube(dataset), "sza was not used")


def test_declared_name_or_unit_identifies_backplane():
    planes = {
        "nav_a": (DIMS[1:], LINES, {"units": "degrees_north"}),
        "nav_b": (DIMS[1:], SAMPLES, {"standard_name": "longitude"}),
        "theta": ((), np.pi / 6, {"standard_name": "solar_zenith_angle", "units": "rad"}),
    }
    cube = open_cube(xr.Dataset({"cube": (DIMS, VALUES), **planes}, {"wavelength": CENTRES}))
    assert_allclose(read_lonlat(cube), [SAMPLES, LINES])
    assert cube.geometry["incidence"].value == pytest.approx(30)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_plain_hdf5_coordinates_give_grid(tmp_path, order):
    with h5py.File(files.write_hdf5(tmp_path / "a.h5", VALUES.transpose(order), CENTRES), "a") as file:
        file["x"], file["y"], file.attrs["epsg"] = COORDS["x"], COORDS["y"], 32611
    cube = open_cube(tmp_path / "a.h5")
    assert (cube.grid.transform, pyproj.CRS(cube.grid.crs_wkt)) == (TRANSFORM, UTM)
    assert_allclose(files.decode_cube(cube), VALUES)


def write_hdfeos(path, entries):
    entries = f'GROUP=GRID_1 GridName="A" XDim=5 YDim=7 {entries} END_GROUP=GRID_1'.replace(" ", "\n\t")
    with h5py.File(path, "w") as file:
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(entries)
        for name in ("surface_reflectance", "surface_reflectance_uncertainty"):
            file.create_dataset(f"HDFEOS/GRIDS/A/Data Fields/{name}", data=VALUES).attrs["wavelengths"] = CENTRES
    return path


@pytest.mark.parametrize(
    ("projection", "crs"),
    [
        ("UTM ZoneCode=-19 SphereCode=12", "EPSG:32719"),
        ("SNSOID ProjParams=(6371007.181,0,0,0,-70030000,0,0,0,0,0,0,0,0)", "+proj=sinu +R=6371007.181 +lon_0=-70.5"),
    ],
)
def test_hdfeos_projection_is_read(tmp_path, projection, crs):
    corners = "UpperLeftPointMtrs=(500000,4200000) LowerRightMtrs=(500150,4199790)"
    grid = open_cube(write_hdfeos(tmp_path / "a.h5", f"{corners} Projection=HE5_GCTP_{projection}")).grid
    assert (grid.transform, pyproj.CRS(grid.crs_wkt)) == (TRANSFORM, pyproj.CRS(crs))


def test_hdfeos_geographic_corners_are_unpacked(tmp_path):
    entries = "UpperLeftPointMtrs=(-10030000,7000000) LowerRightMtrs=(-8000000,3030000) Projection=HE5_GCTP_GEO"
    assert open_cube(write_hdfeos(tmp_path / "a.h5", entries)).grid.transform[:6] == (0.5, 0, -10.5, 0, -0.5, 7)


def test_unknown_hdfeos_projection_is_reported(tmp_path):
    entries = "UpperLeftPointMtrs=(0,70) LowerRightMtrs=(50,0) Projection=HE5_GCTP_SOM"
    assert has_note(open_cube(write_hdfeos(tmp_path / "a.h5", entries)), "SOM on this ellipsoid is not read")
