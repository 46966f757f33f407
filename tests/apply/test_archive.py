"""Archives: sidecars, duplicate names, moves, concurrent processes, failures and non-UTF-8 names."""

import json
import os
import shutil
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import grsir
from cube_files import write_envi, write_geotiff
from grsir.apply import archive, archive_directory, planning
from grsir.io.maps.files import open_map, read_layout

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
RELEASED = Path(__file__).parents[1] / "released" / "format_2"


@pytest.fixture
def write_cube(unseen, tmp_path, monkeypatch):
    """Write a cube in a temporary working directory. Its line count identifies it."""
    monkeypatch.chdir(tmp_path)

    def write(name, line_count, writer=write_envi):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        values = unseen.spectra.values[: 4 * line_count].T.reshape(184, line_count, 4)
        quantity = (
            {"data_units": "reflectance factor"}
            if writer is write_envi
            else {"tags": {"quantity": "reflectance factor"}}
        )
        return writer(Path(name), values, unseen.wavelength.values, **quantity)

    return write


def get_statuses(records):
    return [record["status"] for record in records]


def read_line_counts(directory):
    return sorted(read_layout(path).lines for path in Path(directory).iterdir())


def map_tree(model, root, directory="maps", **options):
    return get_statuses(grsir.map_archive(model, sorted(Path(root).rglob("*.img")), directory, **options))


def test_wildcard_maps_each_cube_once(polar_model, write_cube):
    for name, line_count in {"a.img": 2, "C.IMG": 4, "d_rfl": 5, "e.img": 6, "f.odd": 7}.items():
        write_cube(f"in/{name}", line_count)
    write_cube("in/b.v1.tif", 3, write_geotiff)
    Path("in/e.hdr").rename("in/e.img.hdr")
    shutil.copy("in/b.v1.tif", "in/b.v1.tif.ovr")
    for name in ("a.sta", "a.img.enp", "preview.png", "d_rfl.sta"):
        Path("in", name).write_bytes(bytes(range(256)))
    for name in ("a.img.aux.xml", "a.prj", "b.v1.tfw", "README", "index.csv", "metadata.xml"):
        Path("in", name).write_text("<PAMDataset/>\n")
    Path("in/C.LBL").write_text("PDS_VERSION_ID = PDS3\nEND\n")
    Path("in/browse").mkdir()
    polar_model.save("in/model.npz")
    for status in ("mapped", "skipped"):  # the second time, the wildcard matches the maps too
        records = grsir.map_archive("in/model.npz", sorted(Path("in").iterdir()), "in", suffix=".nc")
        assert get_statuses(records) == [status] * 6, records
        assert sorted(read_layout(record["map"]).lines for record in records) == [2, 3, 4, 5, 6, 7]


def test_header_and_data_name_the_same_cube(polar_model, write_cube):
    cubes = [write_cube("a.img", 2), write_cube("b.img", 3)]
    Path("b.hdr").rename("b.img.hdr")
    grsir.map_archive(polar_model, cubes, "maps")
    assert get_statuses(grsir.map_archive(polar_model, ["a.hdr", "b.img.hdr"], "maps")) == ["skipped"] * 2


def test_label_is_mapped_instead_of_data_with_another_name(polar_model, unseen, write_cube):
    write_cube("in/values.img", 2)
    Path("in/values.hdr").unlink()
    Path("in/orbit.lbl").write_text(
        'PDS_VERSION_ID = PDS3\nRECORD_TYPE = FIXED_LENGTH\nRECORD_BYTES = 16\n^IMAGE = "values.img"\nOBJECT = IMAGE\n'
        "LINES = 2\nLINE_SAMPLES = 4\nBANDS = 184\nSAMPLE_TYPE = PC_REAL\nSAMPLE_BITS = 32\n"
        "BAND_STORAGE_TYPE = BAND_SEQUENTIAL\nEND_OBJECT = IMAGE\nEND\n"
    )
    (record,) = grsir.map_archive(
        polar_model, list(Path("in").iterdir()), "maps", wavelengths=unseen.wavelength.values, quantity="reflectance"
    )
    assert (record["status"], record["map"]) == ("mapped", "maps/orbit.tif")


def test_wildcard_ignores_mission_geometry_and_calibration_files(polar_model, write_cube):
    write_cube("in/cube.img", 2)
    for name in ("frs00031442_01_de168l_ddr1", "cdr490947778566_wa0000000l_3"):
        Path("in", f"{name}.img").write_bytes(bytes(64))
        Path("in", f"{name}.lbl").write_text("PDS_VERSION_ID = PDS3\nEND\n")
    records = grsir.map_archive(polar_model, sorted(Path("in").iterdir()), "maps")
    assert [(record["cube"], record["status"]) for record in records] == [("in/cube.img", "mapped")]


def test_geometry_pattern_gives_each_cube_its_own_file(polar_model, write_cube):
    def write_swath(name, line_count, latitude):
        write_cube(f"in/{name}.img", line_count)
        planes = np.array([latitude, 10], "<f4")[:, None, None] * np.ones((line_count, 4), "<f4")
        planes.tofile(f"in/{name}_geometry.img")
        Path(f"in/{name}_geometry.hdr").write_text(
            f"ENVI\nsamples = 4\nlines = {line_count}\nbands = 2\ndata type = 4\ninterleave = bsq\nbyte order = 0\n"
            "band names = {latitude, longitude}\n"
        )

    def map_swaths():
        return grsir.map_archive(polar_model, sorted(Path("in").iterdir()), "maps", geometry="in/*_geometry.img")

    write_swath("first", 2, -80)
    write_swath("second", 2, -85)
    for record, latitude in zip(map_swaths(), (-80, -85), strict=True):
        with open_map(record["map"]) as reader:
            assert (reader.read("latitude", reader.layout.full_window) == latitude).all()
    write_swath("third", 3, -88)
    assert get_statuses(map_swaths()) == ["skipped", "skipped", "mapped"]


def test_broken_cube_is_a_failure_and_not_a_sidecar(polar_model, write_cube):
    for name in "abc":
        write_cube(f"in/{name}.img", 2)
    Path("in/b.hdr").unlink()
    Path("in/c.img").unlink()
    Path("in/a.tif").write_bytes(b"II*\0broken")
    records = grsir.map_archive(polar_model, sorted(Path("in").iterdir()), "maps")
    assert {record["cube"] for record in records if "error" in record} == {"in/a.tif", "in/b.img", "in/c.hdr"}


def test_unexpected_error_fails_only_its_cube(polar_model, write_cube, monkeypatch):
    cubes, open_cube = [write_cube(f"{name}.img", 2) for name in "abc"], planning.open_cube

    def open_or_raise(source, **options):
        if source.name == "b.img":
            raise RuntimeError("NetCDF: HDF error")
        return open_cube(source, **options)

    monkeypatch.setattr(planning, "open_cube", open_or_raise)
    records = grsir.map_archive(polar_model, cubes, "maps")
    assert get_statuses(records) == ["mapped", "failed", "mapped"]
    assert "RuntimeError (NetCDF: HDF error)" in records[1]["error"]


def test_mistyped_keyword_is_named_by_the_function(polar_model, write_cube):
    with pytest.raises(TypeError, match=r"map_archive\(\).*'windw'"):
        grsir.map_archive(polar_model, [write_cube("a.img", 2)], "maps", windw=None)


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_cubes_of_one_name_both_keep_their_maps(polar_model, write_cube, overwrite):
    cubes, concurrent_cubes = [write_cube("a/cube.img", 2)], [write_cube("b/cube.img", 3)]

    def map_concurrent_cube(_fraction):
        while concurrent_cubes:
            assert get_statuses(grsir.map_archive(polar_model, [concurrent_cubes.pop()], "maps")) == ["mapped"]

    (record,) = grsir.map_archive(polar_model, cubes, "maps", overwrite=overwrite, progress=map_concurrent_cube)
    assert read_layout(record["map"]).lines == 2
    assert read_line_counts("maps") == [2, 3]


def test_output_that_appears_during_mapping_is_kept(polar_model, write_cube):
    cube, path = write_cube("cube.img", 2), Path("map.tif")
    Path("map.tif.aux.xml").write_text("its sidecar")
    with pytest.raises(grsir.InputError, match="overwrite=True"):
        grsir.write_map(polar_model, cube, path, progress=lambda _: path.write_text("mine"))
    assert path.read_text() == "mine"
    assert Path("map.tif.aux.xml").exists()
    assert not list(Path().glob(".grsir*"))


@pytest.fixture
def mapped_tree(polar_model, write_cube):
    """Three cubes under old/, of which two share a name, and their maps."""
    for name, line_count in {"a/cube.img": 2, "b/cube.img": 3, "single.img": 4}.items():
        write_cube(f"old/{name}", line_count)
    assert map_tree(polar_model, "old") == ["mapped"] * 3


def test_moved_cubes_are_skipped(polar_model, mapped_tree):
    Path("old").rename("new")
    assert map_tree(polar_model, "new") == ["skipped"] * 3


def test_moved_cubes_with_new_times_replace_their_maps(polar_model, mapped_tree):
    shutil.copytree("old", "new", copy_function=shutil.copy)  # this changes the modification times
    shutil.rmtree("old")
    assert map_tree(polar_model, "new", overwrite=True) == ["mapped"] * 3
    assert read_line_counts("maps") == [2, 3, 4]


def test_cubes_copied_with_their_maps_are_skipped(polar_model, mapped_tree):
    for name in ("old", "maps"):
        shutil.copytree(name, f"backup/{name}")
    assert map_tree(polar_model, "backup/old", "backup/maps") == ["skipped"] * 3


def test_new_cube_with_an_old_name_replaces_no_map(polar_model, mapped_tree, write_cube):
    shutil.rmtree("old")
    write_cube("next/single.img", 5)
    assert map_tree(polar_model, "next", overwrite=True) == ["mapped"]
    assert read_line_counts("maps") == [2, 3, 4, 5]


def test_damaged_map_is_remade_under_its_released_tag(polar_model, write_cube):
    cubes = [write_cube("a/cube.img", 2), write_cube("b/cube.img", 3)]
    tag = sha256(json.dumps([os.path.realpath("a/cube.img")]).encode()).hexdigest()[:8]
    Path("maps").mkdir()
    Path(f"maps/cube-{tag}.tif").write_bytes(b"II*\0truncated")
    assert get_statuses(grsir.map_archive(polar_model, cubes, "maps", overwrite=True)) == ["mapped"] * 2
    assert read_line_counts("maps") == [2, 3]


def test_map_that_records_a_header_as_origin_is_replaced(polar_model, write_cube, monkeypatch):
    write_cube("cube.img", 2)
    with monkeypatch.context() as released:
        released.setattr(archive.ArchiveEntry, "origin", os.path.realpath("cube.hdr"))
        grsir.map_archive(polar_model, ["cube.hdr"], "maps")
    write_cube("cube.img", 3)
    assert get_statuses(grsir.map_archive(polar_model, ["cube.hdr"], "maps", overwrite=True)) == ["mapped"]
    assert read_line_counts("maps") == [3]


def test_tile_shape_and_path_container_do_not_make_a_map_stale(polar_model, write_cube):
    cubes, window = [write_cube("a.img", 2), write_cube("b.img", 3)], (slice(0, 2), slice(0, 3))
    assert get_statuses(grsir.map_archive(polar_model, cubes, "maps", window=window)) == ["mapped"] * 2
    records = grsir.map_archive(polar_model, np.array(cubes), "maps", window=window, tile=(1, 1))
    assert get_statuses(records) == ["skipped"] * 2


def test_resuming_opens_no_cube_and_takes_linear_work(polar_model, write_cube, monkeypatch):
    cubes = [write_cube(f"{index}/cube.img", 1 + index % 3) for index in range(24)]
    grsir.map_archive(polar_model, cubes, "maps")
    grsir.map_archive(polar_model, cubes[:8], "few")
    monkeypatch.setattr(archive, "plan_map", None)
    opened_maps, stat_calls, read_record, stat = [], [], archive_directory.read_map_record, os.stat
    monkeypatch.setattr(
        archive_directory, "read_map_record", lambda path: opened_maps.append(path) or read_record(path)
    )
    monkeypatch.setattr(os, "stat", lambda *args, **kwargs: stat_calls.append(args) or stat(*args, **kwargs))
    assert get_statuses(grsir.map_archive(polar_model, cubes[:8], "few")) == ["skipped"] * 8
    calls_for_eight = len(stat_calls)
    assert get_statuses(grsir.map_archive(polar_model, cubes, "maps")) == ["skipped"] * 24
    assert len(opened_maps) == 8 + 24
    assert len(stat_calls) - calls_for_eight <= 3 * calls_for_eight


@pytest.mark.parametrize("suffix", [".tif", ".nc"])
def test_skipped_map_reports_its_stored_verdict(polar_model, write_cube, suffix):
    cubes = [write_cube("a.img", 5)]
    (mapped,), (skipped,) = (grsir.map_archive(polar_model, cubes, "maps", suffix=suffix) for _ in range(2))
    assert skipped["status"] == "skipped"
    assert skipped["verdict"] == mapped["verdict"] == read_layout(mapped["map"]).verdict


def test_format_2_model_never_gets_a_good_verdict(tmp_path):
    record = grsir.write_map(RELEASED / "terrains.npz", RELEASED / "archive/cubes/first.tif", tmp_path / "map.tif")
    assert record["valid"] > 0.9 * record["total"]
    assert record["verdict"]["level"] == "care"
    assert "not checked" in record["verdict"]["headline"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
@pytest.mark.parametrize("map_format", ["tif", "nc"])
def test_latin_1_names_are_mapped_resumed_and_drawn(cli, polar_model, write_cube, map_format):
    directory, name = os.fsdecode(b"\xe9t\xe9"), os.fsdecode(b"crat\xe8re")
    cubes = [
        write_cube(f"{directory}/{name}.img", 2),
        write_cube("plain.tif", 3, write_geotiff).rename(f"{directory}/{name}2.tif"),
    ]
    polar_model.save(model := f"{name}.npz")
    arguments = "map", model, *cubes, "-o", f"{directory}/maps", "--format", map_format
    assert "crat" in cli(*arguments).stdout
    assert get_statuses(json.loads(cli(*arguments, "--json").stdout)["maps"]) == ["skipped"] * 2
    assert read_line_counts(f"{directory}/maps") == [2, 3]
    cli("plot", f"{directory}/maps/{name}.{map_format}", "-o", f"{name}.png")
