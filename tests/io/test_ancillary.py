"""Each cube finds its own geometry: by its mission's naming, by a pattern, or from VIMS's pointing tables."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cube_files as files
import grsir
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube
from grsir.io.formats.ancillary import is_ancillary_file
from grsir.io.inputs import iter_input_files
from grsir.io.maps.files import read_layout

VALUES, CENTRES = files.make_random_cube()
CORNER = slice(0, 1), slice(0, 1)
DDR_BANDS = 'BAND_NAME = ("INA at areoid, deg")'


def write_incidence(path, degrees):
    path.parent.mkdir(exist_ok=True)
    return files.write_envi(path, np.full((1, 7, 5), degrees, "f4"), band_names=["incidence"])


def read_incidence(cube):
    return cube.geometry["incidence"].read(CORNER).item()


def test_real_crism_cube_finds_its_ddr(shared):
    cube = open_cube(shared / "data/real/crism_archive/frs00031442_01_if168l_trr3.lbl")
    corner = [cube.geometry[name].read(CORNER).item() for name in ("latitude", "longitude", "incidence")]
    assert_allclose(corner, [18.5, 77.4, 55], atol=0.5)


@pytest.mark.parametrize(
    ("cube_name", "geometry_name"),
    [
        ("frt00003e25_07_if166l_trr3.img", "frt00003e25_07_de166l_ddr1.img"),
        ("FRT00003E25_07_IF166L_TRR3.img", "frt00003e25_07_de166l_ddr1.img"),
        ("t0897_mrral_05s113_0256_3.img", "t0897_mrrdl_05s113_0256_3.img"),
        ("t0897_mrrif_05s113_0256_3.img", "t0897_mrrde_05s113_0256_3.img"),
    ],
)
def test_crism_geometry_is_found_by_name(tmp_path, cube_name, geometry_name):
    files.write_pds3(tmp_path / geometry_name, np.full((1, 7, 5), 40, "f4"), image=DDR_BANDS)
    cube = open_cube(files.write_envi(tmp_path / cube_name, VALUES, CENTRES))
    assert read_incidence(cube) == 40
    assert tmp_path / geometry_name in cube.files
    assert is_ancillary_file(Path(geometry_name)) and not is_ancillary_file(Path(cube_name))


def test_emit_geometry_is_found_by_name(tmp_path):
    path = files.write_netcdf(tmp_path / "EMIT_L2A_RFL_001_20220815T042838_2222703_003.nc", VALUES, CENTRES)
    geometry = tmp_path / "EMIT_L1B_OBS_001_20220815T042838_2222703_003.nc"
    xr.Dataset({"to_sun_zenith": (("y", "x"), np.full((7, 5), 40.0))}).to_netcdf(geometry)
    assert read_incidence(open_cube(path)) == 40
    assert geometry in iter_input_files(path)


def test_m3_positions_are_found_by_name(tmp_path):
    loc = tmp_path / "M3G20081118T222604_V03_LOC.IMG"
    files.write_envi(loc, VALUES[:2], band_names=["Longitude", "Latitude"], header=loc.with_suffix(".HDR"))
    cube = open_cube(files.write_envi(tmp_path / "M3G20081118T222604_V01_RFL.IMG", VALUES, CENTRES))
    assert list(cube.geometry) == ["latitude", "longitude"]


def test_geometry_argument_replaces_mission_file(tmp_path):
    files.write_pds3(tmp_path / "frt00003e25_07_de166l_ddr1.img", np.full((1, 7, 5), 40, "f4"), image=DDR_BANDS)
    path = files.write_envi(tmp_path / "frt00003e25_07_if166l_trr3.img", VALUES, CENTRES)
    assert read_incidence(open_cube(path, geometry=write_incidence(tmp_path / "other.img", 50))) == 50


def test_mission_file_of_other_size_is_reported_as_unused(tmp_path):
    files.write_pds3(tmp_path / "frt00003e25_07_de166l_ddr1.img", np.full((1, 9, 5), 40, "f4"), image=DDR_BANDS)
    cube = open_cube(files.write_envi(tmp_path / "frt00003e25_07_if166l_trr3.img", VALUES, CENTRES))
    assert not cube.geometry
    assert "geometry was not used" in cube.assumptions[-1] and "9 lines" in cube.assumptions[-1]


@pytest.mark.parametrize(
    ("pattern", "geometry_name", "cube_name"),
    [
        ("*_geometry.img", "orbit{}_geometry.img", "orbit{}_ir.img"),
        ("angles/geo_*_v?.img", "angles/geo_{}_v2.img", "orbit{}.img"),
        ("*/geometry.img", "orbit{}/geometry.img", "orbit{}/cube.img"),
        ("[a]*.img", "[a]{}.img", "orbit{}.img"),
    ],
)
def test_pattern_gives_each_cube_its_geometry(tmp_path, pattern, geometry_name, cube_name):
    for orbit in (1, 10, 41):
        write_incidence(tmp_path / geometry_name.format(orbit), orbit)
    for orbit in (1, 10, 41):
        path = files.write_envi(tmp_path / cube_name.format(orbit), VALUES, CENTRES)
        cube = open_cube(path, geometry=str(tmp_path / pattern))
        assert read_incidence(cube) == orbit
        assert tmp_path / geometry_name.format(orbit) in cube.files


@pytest.mark.parametrize(
    ("cube_name", "pattern", "message"),
    [
        ("orbit10_ir.img", "*_geo_a.img", "none for"),
        ("orbit1_ir.img", "*_geo_?.img", "several files"),
        ("orbit1_ir.img", "*_geo_*.img", r"one \*"),
    ],
)
def test_pattern_without_unique_match_is_rejected(tmp_path, cube_name, pattern, message):
    for name in ("orbit1_geo_a.img", "orbit1_geo_b.img"):
        write_incidence(tmp_path / name, 30)
    with pytest.raises(InputError, match=message):
        open_cube(files.write_envi(tmp_path / cube_name, VALUES, CENTRES), geometry=tmp_path / pattern)


def test_pattern_matches_count_as_inputs(tmp_path):
    geometry = write_incidence(tmp_path / "a_geometry.img", 30)
    options = {"geometry": (tmp_path / "*_geometry.img",)}
    assert {geometry, geometry.with_suffix(".hdr")} <= set(iter_input_files(options))
    assert not list(iter_input_files(options, expand_patterns=False))


def test_geometry_option_takes_pattern(cli, tmp_path):
    write_incidence(tmp_path / "a_geometry.img", 30)
    path = files.write_envi(tmp_path / "a_cube.img", VALUES, CENTRES)
    report = json.loads(cli("inspect", path, "--geometry", tmp_path / "*_geometry.img", "--json").stdout)
    assert report["geometry"] == {"incidence": 30}


@pytest.mark.parametrize("image_id", ["C1711573513_1", "C1597180162_1"])
def test_vims_geometry_matches_geometry_file(shared, image_id):
    pytest.importorskip("pyvims")
    directory = shared / "data/real/icy_moons"
    cube = pickle.loads(pickle.dumps(open_cube(directory / f"{image_id}_ir.cub")))
    bands = np.fromfile(directory / f"{image_id}_geometry.img", "<f4").reshape(-1, cube.lines, cube.samples)
    expected = {"incidence": bands[0], "emergence": bands[1], "latitude": bands[3], "longitude": -bands[4] % 360}
    for name, values in expected.items():
        actual = cube.geometry[name].read((slice(0, cube.lines), slice(0, cube.samples)))
        assert_allclose(actual % 360 if name == "longitude" else actual, values, atol=0.1)


@pytest.fixture
def renamed_vims_cube(shared, tmp_path):
    """A copy, whose geometry is not cached."""
    return Path(shutil.copyfile(shared / "data/real/formats/C1540484434_1_001_ir.cub", tmp_path / "titan.cub"))


def test_vims_geometry_needs_no_image_number_in_file_name(renamed_vims_cube):
    pytest.importorskip("pyvims")
    assert 0 < read_incidence(open_cube(renamed_vims_cube)) < 90


def test_missing_pyvims_names_the_extra(renamed_vims_cube, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvims", None)
    cube = open_cube(renamed_vims_cube)
    with pytest.raises(InputError, match=r"pip install pyvims"):
        read_incidence(cube)


def test_incidence_argument_needs_no_pyvims(renamed_vims_cube, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvims", None)
    assert read_incidence(open_cube(renamed_vims_cube, incidence=60)) == 60


def test_vims_cube_with_incomplete_tables_gives_input_error(renamed_vims_cube):
    pytest.importorskip("pyvims")
    renamed_vims_cube.write_bytes(renamed_vims_cube.read_bytes().replace(b"_COMPUTED", b"_XXXXXXXX"))
    with pytest.raises(InputError, match=r"pyvims cannot compute.*geometry="):
        read_incidence(open_cube(renamed_vims_cube))


def test_archive_with_pattern_maps_only_new_cubes(tmp_path, polar, polar_model):
    values = polar.spectra.values[:35].T.reshape(-1, 7, 5)

    def add_orbit_and_map(orbit):
        write_incidence(tmp_path / f"orbit{orbit}_geometry.img", orbit)
        files.write_envi(tmp_path / f"orbit{orbit}_ir.img", values, polar.wavelength.values)
        options = {"geometry": str(tmp_path / "*_geometry.img"), "quantity": "reflectance"}
        return grsir.map_archive(polar_model, sorted(tmp_path.glob("orbit*")), tmp_path / "maps", **options)

    add_orbit_and_map(60)
    records = add_orbit_and_map(65)
    assert [record["status"] for record in records] == ["skipped", "mapped"]
    inputs = read_layout(records[1]["map"]).provenance["inputs"]
    assert "orbit65_geometry.img" in [Path(name).name for name in inputs]
