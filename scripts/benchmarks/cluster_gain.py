"""Time an archive of small synthetic swaths on a local cluster of one worker process, and of two.

Usage: python scripts/benchmarks/cluster_gain.py [--cubes N] [--lines N] [--rounds N] [--model MODEL.npz]

The swaths are 128 samples wide, with OMEGA's 184 channels, in compressed netCDF. Both clusters are started and warmed
up before any timing, the runs alternate, and the medians are reported. Run it on an otherwise idle machine.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import xarray as xr
from distributed import LocalCluster

import grsir


def write_swaths(directory, swath_count, lines):
    database, rng = grsir.simulate(samples=2000, seed=1), np.random.default_rng(0)
    values = database.spectra.values[rng.integers(2000, size=(lines, 128))]
    values = (values + rng.normal(size=values.shape) * database.noise.values).astype("float32")
    swath = xr.DataArray(values, {"wavelength": database.wavelength}, ("y", "x", "wavelength"), name="reflectance")
    paths = [directory / f"orbit{index}.nc" for index in range(swath_count)]
    swath.to_netcdf(paths[0], encoding={"reflectance": {"zlib": True, "chunksizes": (32, 128, 184)}})
    for path in paths[1:]:
        shutil.copy(paths[0], path)
    return paths


def start_local_cluster(processes):
    return LocalCluster(n_workers=processes, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")


def time_archive(model, cubes, cluster):
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        records = grsir.map_archive(
            model, cubes, directory, quantity="reflectance", scheduler=cluster.scheduler_address
        )
        assert all(record["status"] == "mapped" for record in records), records
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cubes", type=int, default=40)
    parser.add_argument("--lines", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", help="a model for OMEGA's channels; by default one is trained")
    options = parser.parse_args()
    model = grsir.load_model(options.model or grsir.train(grsir.simulate()))
    with (
        tempfile.TemporaryDirectory() as directory,
        start_local_cluster(1) as one_worker,
        start_local_cluster(2) as two_workers,
    ):
        cubes = write_swaths(Path(directory), options.cubes, options.lines)
        for cluster in (one_worker, two_workers):
            time_archive(model, cubes[:8], cluster)
        rounds = [
            [time_archive(model, cubes, cluster) for cluster in (one_worker, two_workers)]
            for _ in range(options.rounds)
        ]
    one_worker_seconds, two_worker_seconds = map(median, zip(*rounds, strict=True))
    print(f"{options.cubes} swaths of {options.lines} x 128 x 184")
    print(f"one worker {one_worker_seconds:.2f} s, two {two_worker_seconds:.2f} s")
    print(f"speed-up: {one_worker_seconds / two_worker_seconds:.2f}")


if __name__ == "__main__":
    main()
