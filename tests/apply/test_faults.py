"""Clusters, interruptions and read errors."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask
import numpy as np
import pytest
import rasterio
from distributed import Client, LocalCluster

import grsir
from cube_files import write_envi
from rounding import estimate_rounding_tolerance

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
REFLECTANCE = {"data_units": "reflectance factor"}
LOOPBACK = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def rtol(polar_model, unseen):
    return estimate_rounding_tolerance(polar_model, unseen.spectra.values)


@pytest.fixture
def cube(unseen, tmp_path):
    return write_envi(
        tmp_path / "cube.img", unseen.spectra.values.T.reshape(184, 60, 10), unseen.wavelength.values, **REFLECTANCE
    )


def read_layers(path):
    with rasterio.open(path) as file:
        return file.read()


def test_cluster_gives_the_same_map_though_a_worker_is_killed(cli, polar_model, rtol, cube, tmp_path):
    grsir.write_map(polar_model, cube, tmp_path / "threads.tif")
    polar_model.save(tmp_path / "model.npz")
    settings = {"n_workers": 2, **LOOPBACK}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        worker_pid, tasks = next(iter(client.run(os.getpid).values())), []

        def kill_worker(_fraction):
            tasks.append(len(cluster.scheduler.tasks))
            if len(tasks) == 10:
                os.kill(worker_pid, signal.SIGKILL)

        address = cluster.scheduler_address
        grsir.write_map(polar_model, cube, tmp_path / "a.tif", scheduler=address, tile=(1, 10), progress=kill_worker)
        assert len(tasks) == 60 and max(tasks) < 20
        assert worker_pid not in client.run(os.getpid).values()
        cli("map", tmp_path / "model.npz", cube, "-o", tmp_path / "b.tif", "--scheduler", address)
        lazy = grsir.map_cube(polar_model, cube, tile=(7, 10)).co2_grain_um.compute(scheduler=client)
    for name in ("a.tif", "b.tif"):
        np.testing.assert_allclose(read_layers(tmp_path / name), read_layers(tmp_path / "threads.tif"), rtol=rtol)
    np.testing.assert_allclose(lazy, read_layers(tmp_path / "threads.tif")[0], rtol=rtol)


def test_cluster_takes_small_cubes_whole_and_a_lost_scheduler_is_one_error(
    polar_model, rtol, unseen, cube, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    values = unseen.spectra.values.T.reshape(184, 60, 10)
    cubes = [
        write_envi(Path(f"{lines}.img"), values[:, :lines], unseen.wavelength.values, **REFLECTANCE)
        for lines in range(50, 60)
    ]
    os.truncate(cubes[1], 100)
    grsir.write_map(polar_model, cube, "threads.tif")
    settings = {"n_workers": 1, **LOOPBACK}
    short_timeout = dask.config.set(
        {"distributed.comm.timeouts.connect": "1s"}
    )  # or closing waits for the lost scheduler
    with short_timeout, LocalCluster(processes=False, protocol="tcp://", **settings) as cluster:
        address, worker = cluster.scheduler_address, cluster.workers[0]
        records = grsir.map_archive(polar_model, cubes[:4], "maps", scheduler=address, tile=(7, 10))
        assert [record["status"] for record in records] == ["mapped", "failed", "mapped", "mapped"]
        assert worker.state.executed_count <= 5  # one task for each cube, and one for the model
        np.testing.assert_allclose(read_layers("maps/53.tif"), read_layers("threads.tif")[:, :53], rtol=rtol)

        fractions = []

        def close_scheduler(fraction):
            fractions.append(fraction)
            if len(fractions) == 3:  # the first that is not skipped
                cluster.sync(cluster.scheduler.close)

        with pytest.raises(ConnectionError, match=f"scheduler at {address} was lost"):
            grsir.map_archive(polar_model, cubes[2:], "maps", scheduler=address, progress=close_scheduler)
    assert not list(tmp_path.glob("maps/.grsir*"))
    statuses = [record["status"] for record in grsir.map_archive(polar_model, cubes[2:], "maps")]
    assert statuses[:2] == ["skipped", "skipped"] and statuses[-1] == "mapped"


@pytest.fixture(scope="module")
def altered_cluster():
    """A cluster of one worker process, whose grsir a test may alter."""
    with LocalCluster(n_workers=1, **LOOPBACK) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def install_on_workers(client, directory):
    """Make the workers import the grsir in `directory`, or none."""

    def install():
        for name in [name for name in sys.modules if name.partition(".")[0] == "grsir"]:
            del sys.modules[name]
        if directory is None:
            sys.modules["grsir"] = None
        else:
            sys.path.insert(0, str(directory))

    client.run(install)


@pytest.fixture
def edited_source(tmp_path):
    """A copy of grsir with the same version, and one more line."""
    copy = shutil.copytree(
        Path(grsir.__file__).parent, tmp_path / "edited/grsir", ignore=shutil.ignore_patterns("*.pyc")
    )
    with (copy / "core/flags.py").open("a") as file:
        file.write("NO_DATA = 2\n")
    return copy.parent


@pytest.mark.parametrize("has_grsir", [True, False])
def test_worker_with_another_grsir_is_rejected(altered_cluster, edited_source, polar_model, cube, tmp_path, has_grsir):
    install_on_workers(altered_cluster, edited_source if has_grsir else None)
    expected = f"worker at tcp://127.0.0.1.* has {'grsir ' + grsir.__version__ if has_grsir else 'no grsir'}"
    with pytest.raises(grsir.InputError, match=expected):
        grsir.map_archive(polar_model, [cube], tmp_path / "maps", scheduler=altered_cluster.scheduler.address)
    assert not (tmp_path / "maps").exists()


def test_worker_that_escapes_the_first_check_stops_the_archive(
    altered_cluster, polar_model, cube, tmp_path, monkeypatch
):
    install_on_workers(altered_cluster, None)
    monkeypatch.setattr("grsir.apply.runners.Cluster.check_workers", lambda _: None)  # as if it joined later
    with pytest.raises(grsir.InputError, match="joined during the work has no grsir"):
        grsir.map_archive(polar_model, [cube], tmp_path / "maps", scheduler=altered_cluster.scheduler.address)
    assert not list(tmp_path.glob("maps/*"))


@pytest.mark.parametrize(
    "command", ["map model.npz cube.img other.img -o out --format nc", "simulate --samples 200 -o out/database.nc"]
)
def test_full_disk_is_one_message(cli, polar_model, cube, tmp_path, monkeypatch, command):
    resource = pytest.importorskip("resource")
    monkeypatch.chdir(tmp_path)
    polar_model.save("model.npz")
    for suffix in (".img", ".hdr"):
        Path(f"other{suffix}").write_bytes(cube.with_suffix(suffix).read_bytes())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, limits[1]))  # a write past this fails, as on a full disk
    try:
        result = cli(*command.split(), fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.stderr.count("disk has room") == 1 and not list(Path("out").iterdir())


def test_lack_of_memory_is_one_message(cli, polar_model, cube, tmp_path, monkeypatch):
    polar_model.save(tmp_path / "model.npz")
    monkeypatch.setattr("grsir.apply.tiles.Plan.tile", lambda *_: np.empty(2**59))
    for output in ("map.tif", "maps"):
        assert (
            "not enough memory" in cli("map", tmp_path / "model.npz", cube, "-o", tmp_path / output, fails=True).stderr
        )


def test_read_error_keeps_the_earlier_map(polar_model, cube, tmp_path):
    (earlier := tmp_path / "map.tif").write_bytes(b"earlier")
    with pytest.raises(OSError, match="cube"):
        grsir.write_map(
            polar_model, cube, earlier, overwrite=True, tile=(1, 10), progress=lambda _: cube.unlink(missing_ok=True)
        )
    assert earlier.read_bytes() == b"earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"map.tif", "cube.hdr"}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_an_interruption_keeps_the_earlier_map(polar_model, cube, tmp_path, signal_number):
    polar_model.save(tmp_path / "model.npz")
    # A sparse file: far more to map than can be done before the signal, and nothing on disk.
    header = cube.with_suffix(".hdr")
    header.write_text(header.read_text().replace("lines = 60", "lines = 6000000"))
    os.truncate(cube, cube.stat().st_size * 100_000)
    (earlier := tmp_path / "map.tif").write_bytes(b"earlier")
    command = [sys.executable, "-m", "grsir", "map", "model.npz", cube, "-o", earlier, "--overwrite"]
    # A shell's background jobs inherit an ignored Ctrl-C, and nohup's an ignored hang-up.
    ignored = signal.SIGINT, signal.SIGHUP
    settings = {"cwd": tmp_path, "preexec_fn": lambda: [signal.signal(number, signal.SIG_DFL) for number in ignored]}
    with subprocess.Popen([*command, "--target", "co2_grain_um"], stderr=subprocess.PIPE, **settings) as process:
        while process.poll() is None and not list(tmp_path.glob(".grsir-partial-*/map.tif")):
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert earlier.read_bytes() == b"earlier"
    assert bool(list(tmp_path.glob(".grsir-partial-*"))) == (signal_number == signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("interleave", ["bsq", "bil"])
def test_cube_far_larger_than_a_memory_cap_can_be_read(polar_model, rtol, unseen, tmp_path, interleave):
    polar_model.save(tmp_path / "model.npz")
    values = unseen.spectra.values.T.reshape(184, 1, 600)
    cube = write_envi(tmp_path / "cube.img", values, unseen.wavelength.values, interleave=interleave, **REFLECTANCE)
    header = cube.with_suffix(".hdr")
    header.write_text(header.read_text().replace("lines = 1", "lines = 100000"))
    with cube.open("wb") as file:  # sparse, 44 GB, with data in its first line
        for band, line in enumerate(values):
            file.seek(band * line.nbytes * (100_000 if interleave == "bsq" else 1))
            file.write(line.tobytes())
        file.truncate(values.nbytes * 100_000)
    command = f"ulimit -v 3000000; {sys.executable} -m grsir map model.npz cube.img -o map.tif --window 0:300,:"
    subprocess.run(["bash", "-c", command], cwd=tmp_path, check=True)
    np.testing.assert_allclose(
        read_layers(tmp_path / "map.tif")[0, 0], grsir.predict(polar_model, unseen).co2_grain_um, rtol
    )
