"""Georeferencing, angles and wavelengths that PDS and ISIS labels declare."""

import numpy as np
import pyproj
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.transform import xy

import cube_files as files
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube

VALUES, CENTRES = files.make_random_cube()
EQUATORIAL, POLAR = 3396190, 3376200


@pytest.fixture
def awkward(shared):
    return shared / "data" / "awkward"


def write_projected(directory, projection, *, top, resolution, latitude_type="Planetographic", centre=0):
    mapping = f"""Group = Mapping
ProjectionName = {projection}
CenterLongitude = 0.0
CenterLatitude = {centre}
TargetName = Mars
EquatorialRadius = {EQUATORIAL} <meters>
PolarRadius = {POLAR} <meters>
LatitudeType = {latitude_type}
LongitudeDirection = PositiveEast
UpperLeftCornerX = 0.0 <meters>
UpperLeftCornerY = {top} <meters>
PixelResolution = {resolution} <meters/pixel>
End_Group"""
    return files.write_isis(directory / "a.cub", VALUES, CENTRES, groups=mapping)


def read_latitudes(cube):
    """Return the latitudes of the pixel centres of the first column."""
    x, y = xy(cube.grid.transform, np.arange(7), np.zeros(7))
    return pyproj.Proj(cube.grid.crs_wkt)(x, y, inverse=True)[1]


def to_planetocentric(latitude):
    """Return the direction from the body's centre to the point whose normal has this latitude, by PROJ."""
    x, _, z = pyproj.Transformer.from_pipeline(f"+proj=cart +a={EQUATORIAL} +b={POLAR}").transform(
        0 * latitude, latitude, 0 * latitude
    )
    return np.degrees(np.arctan2(z, x))


def test_planetographic_top_edge(awkward):
    grid = open_cube(awkward / "isis_planetographic/cube.lbl").grid
    latitude = pyproj.Proj(grid.crs_wkt)(grid.transform.c, grid.transform.f, inverse=True)[1]
    assert latitude == pytest.approx(44.662, abs=5e-4)


@pytest.mark.parametrize(
    ("projection", "top", "resolution"),
    [("SimpleCylindrical", -2e6, 100), ("SimpleCylindrical", 4e6, 1e5), ("Sinusoidal", 3e6, 100)],
)
def test_planetographic_latitudes_become_planetocentric(tmp_path, projection, top, resolution):
    cube = open_cube(write_projected(tmp_path, projection, top=top, resolution=resolution))
    expected = to_planetocentric(np.degrees((top - resolution * (np.arange(7) + 0.5)) / EQUATORIAL))
    assert_allclose(read_latitudes(cube), expected, rtol=0, atol=0.25 * np.degrees(resolution / EQUATORIAL))


def test_planetographic_polar_projection(tmp_path):
    cube = open_cube(write_projected(tmp_path, "PolarStereographic", top=6e5, resolution=100, centre=-90))
    projection = pyproj.Proj(proj="stere", lat_0=-90, a=EQUATORIAL, b=POLAR)
    expected = to_planetocentric(projection(np.full(7, 50), 6e5 - 100 * (np.arange(7) + 0.5), inverse=True)[1])
    assert_allclose(read_latitudes(cube), expected, rtol=0, atol=1e-4)


def test_large_planetographic_grid_becomes_swath(tmp_path):
    path = write_projected(tmp_path, "SimpleCylindrical", top=5e6, resolution=1e4)
    label = path.read_bytes()[:65536].replace(b"Lines = 7", b"Lines = 700")[:65536]
    path.write_bytes(label + np.tile(VALUES, (1, 100, 1)).tobytes())
    cube = open_cube(path)
    expected = to_planetocentric(np.degrees((5e6 - 1e4 * (np.arange(700) + 0.5)) / EQUATORIAL))
    assert (cube.grid, cube.body) == (None, "Mars")
    assert_allclose(cube.geometry["latitude"].read((slice(0, 700), slice(2, 3)))[:, 0], expected, atol=1e-5)


def test_planetocentric_grid_is_unchanged(tmp_path):
    path = write_projected(tmp_path, "SimpleCylindrical", top=2e6, resolution=100, latitude_type="Planetocentric")
    assert open_cube(path).grid.transform[:6] == (100, 0, 0, 0, -100, 2e6)


def test_unsupported_projection_is_reported_as_unused(tmp_path):
    cube = open_cube(write_projected(tmp_path, "UpturnedEllipsoidTransverseAzimuthal", top=2e6, resolution=100))
    assert any("projection is not supported" in note for note in cube.assumptions)


@pytest.mark.parametrize(("name", "wavelengths"), [("cube.lbl", CENTRES), ("cube.nc", None)])
def test_scalar_angle_in_radians(awkward, name, wavelengths):
    cube = open_cube(awkward / "scalar_radians" / name, wavelengths=wavelengths)
    assert cube.geometry["incidence"].value == pytest.approx(60, abs=1e-3)


def test_pds4_angle_in_radians(tmp_path):
    label = files.write_pds4(tmp_path / "a.img", VALUES, CENTRES)
    angle = '<emission_angle unit="rad">0.5</emission_angle></Discipline_Area>'
    label.write_text(label.read_text().replace("</Discipline_Area>", angle))
    assert open_cube(label).geometry["emergence"].value == pytest.approx(np.degrees(0.5))


@pytest.mark.parametrize("value", ["95 <DEG>", "(40, 50)"])
def test_unusable_label_angle_is_reported(tmp_path, value):
    cube = open_cube(files.write_pds3(tmp_path / "a.img", VALUES, CENTRES, top=f"INCIDENCE_ANGLE = {value}"))
    assert not cube.geometry
    assert "incidence_angle was not used" in cube.assumptions[-1]


def test_m3_label_takes_wavelengths_from_header_of_its_image(awkward):
    bands = open_cube(awkward / "m3_label_header/X_L2.LBL").bands
    assert_allclose(bands.wavelength, np.linspace(1, 2.1, 12))
    assert bands.good.tolist() == [False] * 2 + [True] * 10


def test_label_with_common_syntax_errors_is_read(tmp_path):
    top = 'NOTE = "a\nTARGET_NAME = not this\n"\nPRODUCER = J. Doe /* or "so */\n'
    top += "PHASE = PRIMARY SCIENCE\nEMPTY =\nTARGET_NAME = MARS"
    path = files.write_pds3(tmp_path / "a.img", VALUES, CENTRES, top=top + "\nSTART_TIME = 2007-06-01 12:00:00")
    path.write_text(path.read_text().replace("END_OBJECT = IMAGE", "End_Object = Picture"))
    cube = open_cube(path)
    assert_array_equal(files.decode_cube(cube), VALUES)
    assert (cube.body, cube.observation) == ("Mars", {"time": "2007-06-01T12:00:00"})


def test_unparsable_label_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"label .* cannot be read"):
        open_cube(files.write_isis(tmp_path / "b.cub", VALUES, CENTRES, groups="Group = A\nB = 0=0\nEnd_Group"))


def test_variable_argument_is_rejected_for_single_cube(tmp_path):
    with pytest.raises(InputError, match="variable="):
        open_cube(files.write_pds3(tmp_path / "a.img", VALUES, CENTRES), variable="reflectance")
