"""Time commands and public functions beside a peer or a baseline, and print the tables of docs/performance.md.

    python scripts/benchmark.py [PATTERN]... [--release CHECKOUT] [--directory DIR] [--avx2]

A pattern, such as map-bil or 'train-*', selects cases by name, and --list prints the names. With no pattern, the main
cases run. Whole processes run alternately, after one warm-up each, and the median is reported. The ratio is the
baseline's time over grsir's. The map cases need the peer and the real spectra in ../shared.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.cache import link_inputs
from benchmarks.cases import MAIN_CASES, ROOT, list_cases

COLUMNS = ("case", "interface", "seconds", "peak MB", "baseline", "its seconds", "its peak MB", "ratio")


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float


def configure_environment(directory, avx2_only):
    """Give every child process the default thread counts and a bytecode cache, as an installed package has."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(directory / "bytecode"))
    os.environ["PYTHONPATH"] = build_python_path(ROOT)
    if avx2_only:
        features = np.show_config(mode="dicts")["SIMD Extensions"]["found"]
        os.environ["NPY_DISABLE_CPU_FEATURES"] = " ".join(name for name in features if "512" in name or "V4" in name)
        os.environ["OPENBLAS_CORETYPE"] = "Haswell"


def build_python_path(checkout):
    return os.pathsep.join(map(str, (checkout / "pipeline", checkout, checkout / "scripts")))


def measure_process(arguments, checkout, inputs):
    """Run Python with `arguments` and the code of `checkout`, in a new directory that holds links to the `inputs`."""
    environment = os.environ | {"PYTHONPATH": build_python_path(checkout)}
    with tempfile.TemporaryDirectory(dir=inputs.parent) as working_directory, tempfile.TemporaryFile() as log:
        for path in inputs.iterdir():
            Path(working_directory, path.name).symlink_to(path.resolve())
        command = [sys.executable, *map(str, arguments)]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=working_directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise ChildProcessError(f"{' '.join(command)[:300]} failed:\n{log.read().decode()}")
    return Measurement(seconds, usage.ru_maxrss / 1024)


def measure_case(case, inputs, release, rounds):
    """Return the Measurement of the baseline, and then that of each of the case's interfaces."""
    checkout = release if case.needs_release else ROOT
    if len(case.baselines) > 1:  # the first run fills the caches, so it must not take part in the comparison
        measure_process(case.baselines[0], checkout, inputs)
    baseline = min(case.baselines, key=lambda arguments: measure_process(arguments, checkout, inputs).seconds)
    for arguments in case.interfaces.values():
        measure_process(arguments, ROOT, inputs)

    processes = [(baseline, checkout), *((arguments, ROOT) for arguments in case.interfaces.values())]
    samples = [[measure_process(*process, inputs) for process in processes] for _ in range(rounds)]
    return [
        Measurement(median(run.seconds for run in runs), max(run.peak_megabytes for run in runs))
        for runs in zip(*samples, strict=True)
    ]


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def format_measurement(measurement):
    return f"{measurement.seconds:.2f}", f"{measurement.peak_megabytes:.0f}"


def run_cases(cases, cache, options):
    """Print a row for each interface of each case, and return the number of cases that failed."""
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    failure_count = 0
    for index, case in enumerate(cases):
        try:
            with tempfile.TemporaryDirectory(dir=cache) as inputs:
                link_inputs(case.inputs, cache, Path(inputs))
                os.sync()  # write-back of a new cube would slow the first runs
                baseline, *results = measure_case(case, Path(inputs), options.release, options.rounds)
        except ChildProcessError as error:
            print(f"{case.name}: {error}", file=sys.stderr)
            failure_count += 1
            continue
        for interface, result in zip(case.interfaces, results, strict=True):
            cells = *format_measurement(result), case.baseline_name, *format_measurement(baseline)
            print_row(case.name, interface, *cells, f"{baseline.seconds / result.seconds:.1f}")
        if not options.directory:
            pending_keys = {source.key for later_case in cases[index + 1 :] for source in later_case.inputs}
            for key in {source.key for source in case.inputs} - pending_keys:
                shutil.rmtree(cache / key)
    return failure_count


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=MAIN_CASES)
    parser.add_argument("--list", action="store_true", help="print the name and description of every case")
    parser.add_argument("--release", type=lambda text: Path(text).resolve(), help="a checkout of an earlier version")
    parser.add_argument("--directory", type=Path, help="keep the inputs here for later runs: 3 GB for each large cube")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each process (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiply the sizes of the inputs, for a quick trial")
    parser.add_argument("--avx2", action="store_true", help="disable AVX-512 in NumPy and OpenBLAS")
    options = parser.parse_args()
    if options.release and not (options.release / "pipeline" / "grsir").is_dir():
        parser.error(f"--release must be a checkout of grsir, but {options.release} has no pipeline/grsir")
    return options


def main():
    options = parse_options()
    cases = list_cases(options.scale)
    if options.list:
        print(*(f"{case.name:26}{case.description}" for case in cases), sep="\n")
        return 0
    for pattern in options.patterns:
        if not any(fnmatch(case.name, pattern) for case in cases):
            return f"No case matches {pattern!r}. Use --list to see the names."
    cases = [case for case in cases if any(fnmatch(case.name, pattern) for pattern in options.patterns)]
    if not options.release and (skipped := [case.name for case in cases if case.needs_release]):
        print(f"Skipping {', '.join(skipped)}: give --release.", file=sys.stderr)
        cases = [case for case in cases if not case.needs_release]

    with tempfile.TemporaryDirectory() as temporary_directory:
        cache = Path(options.directory or temporary_directory).resolve()
        cache.mkdir(parents=True, exist_ok=True)
        configure_environment(cache, options.avx2)
        return int(run_cases(cases, cache, options) > 0)


if __name__ == "__main__":
    sys.exit(main())
