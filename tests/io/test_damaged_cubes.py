"""A damaged cube gives a result or one InputError: never another exception, a crash or a hang.

Set GRSIR_DAMAGE_SEEDS to try more seeds for each format.
"""

import os
import runpy
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import cube_files as files
import grsir
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube
from grsir.io.storage import isolation

SEED_COUNT = int(os.environ.get("GRSIR_DAMAGE_SEEDS", "4"))
VALUES, CENTRES = files.make_random_cube(12, 20, 18)
GRID = {"crs": files.MARS_POLAR, "transform": (100, 0, 0, 0, -100, 0)}
WRITERS = {
    "envi.img": partial(files.write_envi, map_info="{UTM, 1, 1, 500000, 4200000, 30, 30, 11, North, WGS-84}"),
    "gzip.img": partial(files.write_envi, compress=True),
    "strips.tif": partial(files.write_geotiff, **GRID),
    "tiles.tif": partial(files.write_geotiff, compress="deflate", tiled=True, blockxsize=16, blockysize=16, **GRID),
    "contiguous.nc": files.write_netcdf,
    "deflate.nc": partial(files.write_netcdf, zlib=True, chunksizes=(4, 8, 8)),
    "checksum.nc": partial(files.write_netcdf, fletcher32=True, chunksizes=(4, 8, 8)),
    "classic.nc": partial(files.write_netcdf, format="NETCDF3_CLASSIC"),
    "plain.h5": partial(files.write_hdf5, compression="gzip", chunks=(4, 8, 8)),
    "v2.zarr": partial(files.write_zarr, version=2),
    "v3.zarr": files.write_zarr,
    "cube.fits": partial(files.write_fits, header={"CTYPE3": "WAVE", "CDELT3": 1, "BUNIT": "I/F"}),
    "cube.mat": files.write_matlab,
    "pds3.img": files.write_pds3,
    "pds4.img": files.write_pds4,
    "isis.cub": files.write_isis,
    "idl.sav": lambda path, values, centres: files.write_idl(path, ldat_j=values, wvl=centres),
}


@pytest.fixture(autouse=True)
def short_time_limit(monkeypatch):
    monkeypatch.setattr(isolation, "BASE_CPU_SECONDS", 1.5)  # enough to import the libraries


def corrupt_random_block(directory, rng):
    """Overwrite a block of one file with zeros, ones or noise. Offsets favour both ends, where metadata is."""
    path = rng.choice(sorted(path for path in directory.rglob("*") if path.is_file()))
    content = bytearray(path.read_bytes())
    distance = int(len(content) * rng.random() ** 3)
    offset = distance if rng.random() < 0.75 else len(content) - 1 - distance
    size = min(2 ** int(rng.integers(0, 10)), len(content) - offset)
    content[offset : offset + size] = [bytes(size), b"\xff" * size, rng.bytes(size), rng.bytes(size)][rng.integers(4)]
    path.write_bytes(content)


@pytest.mark.parametrize("name", WRITERS)
def test_damaged_cube_is_read_or_raises_input_error(tmp_path, name):
    (tmp_path / "original").mkdir()
    path = WRITERS[name](tmp_path / "original" / name, VALUES, CENTRES)
    np.testing.assert_array_equal(files.decode_cube(open_cube(path)), VALUES)
    for seed in range(SEED_COUNT):
        directory = shutil.copytree(path.parent, tmp_path / f"seed{seed}")
        corrupt_random_block(directory, np.random.default_rng([seed, *name.encode()]))
        try:
            cube = open_cube(directory / path.name)
            # A damaged size may be large yet valid, since chunks that were never written take no space.
            cube.source.read((slice(0, min(cube.lines, 64)), slice(0, min(cube.samples, 64))), slice(0, 12))
        except InputError as error:
            assert directory.name in str(error)
        shutil.rmtree(directory)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_non_utf8_gdal_message_prints_no_traceback(tmp_path, capsys):
    path = files.write_pds4(tmp_path / "a.img", VALUES, CENTRES)
    path.write_bytes(path.read_bytes().replace(b"<axes>", b"<axes\xff>"))
    with pytest.raises(InputError, match=r"a\.xml"):
        open_cube(path)
    assert "Traceback" not in capsys.readouterr().err


def test_label_with_damaged_signature_is_not_taken_for_table(tmp_path):
    path = files.write_pds3(tmp_path / "a.img", VALUES, CENTRES)
    path.write_bytes(path.read_bytes().replace(b"VERSION", b"VE##ION"))
    with pytest.raises(InputError, match=r"a\.lbl is damaged"):
        open_cube(path)


def test_archive_is_mapped_around_damaged_cubes(tmp_path, polar_model, unseen):
    values, centres = unseen.spectra.values[:64].T.reshape(-1, 8, 8), unseen.wavelength.values
    paths = []
    for name, write in WRITERS.items():
        (tmp_path / name).mkdir()
        paths.append(write(tmp_path / name / name, values, centres))
        corrupt_random_block(tmp_path / name, np.random.default_rng([SEED_COUNT, *name.encode()]))
    paths += [write_looping_netcdf(tmp_path / "loop.nc"), files.write_netcdf(tmp_path / "intact.nc", values, centres)]
    records = grsir.map_archive(polar_model, paths, tmp_path / "maps")
    statuses = {Path(record["cube"]).name: record["status"] for record in records}
    assert (statuses["loop.nc"], statuses["intact.nc"]) == ("failed", "mapped")
    assert len(records) == len(paths)
    assert set(statuses.values()) == {"failed", "mapped"}


def write_looping_netcdf(path):
    """Zero the first object of the global heap, whose size of 0 stops HDF5's parser from advancing."""
    content = bytearray(files.write_netcdf(path, VALUES, CENTRES).read_bytes())
    start = content.index(b"GCOL") + 16
    content[start : start + 64] = bytes(64)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("code", ["sum(range(10**15))", "import ctypes; ctypes.string_at(0)"])
def test_child_process_is_replaced_after_hang_or_crash(tmp_path, monkeypatch, code):
    monkeypatch.setattr(isolation, "BASE_CPU_SECONDS", 0.2)
    (tmp_path / "script.py").write_text(code)
    with pytest.raises(InputError, match=r"script\.py is incomplete or damaged .* crashed, or did not finish"):
        isolation.call_isolated(runpy.run_path, tmp_path / "script.py")
    assert isolation.call_isolated(Path.read_text, tmp_path / "script.py") == code


def test_slow_read_does_not_count_towards_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "BASE_CPU_SECONDS", 0.1)
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(isolation.call_isolated, Path.read_text, tmp_path / "pipe")
        with (tmp_path / "pipe").open("w") as pipe:
            time.sleep(0.3)
            pipe.write("late")
    assert future.result() == "late"


@pytest.mark.parametrize(("name", "is_started"), [("a.NC", True), ("a.tif", False)])
def test_child_process_starts_early_only_for_hdf5(tmp_path, name, is_started):
    isolation._child.stop()
    isolation.start_hdf5_reader([tmp_path / name])
    assert (isolation._child._process is not None) == is_started
    assert isolation.call_isolated(Path.is_dir, tmp_path)


def test_file_is_read_in_process_without_python_executable(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    monkeypatch.setattr(isolation, "_child", isolation._ChildProcess())
    cube = open_cube(files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES))
    np.testing.assert_array_equal(files.decode_cube(cube), VALUES)
