"""The benchmark's cases: the inputs of each, its grsir processes and its baseline."""

import hashlib
import shlex
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.cache import Input

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT.parent / "shared/bench/peer_map.py"
PLAIN_HAPKE = Path(__file__).with_name("plain_hapke.py")
TARGET = "--target co2_grain_um"
QUANTITY = "--quantity reflectance"
MAIN_CASES = [
    *("run-release", "demo-release", "map-bsq", "map-bil", "map-bip", "map-multi-index", "map-missing-band"),
    *("map-smile", "map-real", "map-out-of-distribution", "predict-files", "run-table", "posterior"),
]


class Case(NamedTuple):
    name: str
    description: str
    inputs: list[Input]
    interfaces: dict[str, list]  # Python's arguments for the command, the Python API or both
    baseline_name: str
    baselines: list[list]  # Python's arguments for each setting of the baseline; the fastest is used
    needs_release: bool = False  # whether the baseline runs the code of an earlier version


def build_interfaces(command=None, python=None):
    interfaces = {"command": ["-m", "grsir", *shlex.split(command)]} if command else {}
    return interfaces | ({"Python": ["-c", f"import grsir; {python}"]} if python else {})


def build_baseline(function, *arguments):
    return [Path(__file__).with_name("baselines.py"), function, *arguments]


def build_case(name, description, inputs, baseline_name, baseline, *, command=None, python=None):
    return Case(name, description, inputs, build_interfaces(command, python), baseline_name, [baseline])


@cache
def hash_source_code():
    patterns = "pipeline/**/*.py", "forward_models/**/*.py", "forward_models/**/*.toml"
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def define_model(function="write_model", **arguments):
    """Return the Input of model.npz, which is trained again whenever the source code changes."""
    return Input(function, arguments, version=hash_source_code())


def define_cube(lines, samples, **arguments):
    return Input("write_cube", {"lines": lines, "samples": samples, **arguments})


def define_database(samples=12_000):
    return Input("write_database", {"samples": samples})


def build_map_case(name, description, cube, *, model=None, options=TARGET, output="map.tif", rows=(16, 64), inputs=()):
    """Return the case of one map. The peer is tried with each number of `rows` in a chunk."""
    path = cube.arguments.get("path", "cube.img")
    if path.endswith(".nc"):
        peer_name, peers = "xarray + dask", [build_baseline("map_netcdf", path, row_count) for row_count in rows]
    else:
        peer_name, peers = "rioxarray + dask", [[PEER, path, "peer.tif", row_count] for row_count in rows]
    interfaces = build_interfaces(f"map model.npz {path} -o {output} {QUANTITY} {options}")
    return Case(f"map-{name}", description, [model or define_model(), cube, *inputs], interfaces, peer_name, peers)


def iter_map_cases(resize):
    def define_large_cube(lines=4000, samples=1024, **arguments):
        return define_cube(resize(lines), samples, **arguments)

    bil, mixed = define_large_cube(), define_large_cube(recipe="mars_ices", ground_fraction=0.25)
    yield build_map_case("bsq", "3 GB float32 BSQ", define_large_cube(layout="bsq"))
    yield build_map_case("bil", "3 GB float32 BIL", bil)
    yield build_map_case("bip", "3 GB float32 BIP", define_large_cube(layout="bip"))
    yield build_map_case("multi-index", "3 GB, --indices auto", bil, model=define_model(indices="auto"))
    yield build_map_case("missing-band", "3 GB, a third lack one band", define_large_cube(gap_fraction=1 / 3))
    yield build_map_case(
        "smile",
        "3 GB, wavelengths for each column",
        bil,
        options=f"{TARGET} --centres centres.npy",
        inputs=[Input("write_column_wavelengths", {"samples": 1024})],
    )
    yield build_map_case(
        "real",
        "3 GB of real spectra of Enceladus, tiled",
        Input("write_real_cube", {"lines": resize(2875), "samples": 1024}),
        model=define_model("write_real_model"),
        options="--target ice_grain_um",
    )
    cube = define_large_cube(ground_fraction=1, is_foreign=True)
    yield build_map_case("out-of-distribution", "3 GB, every pixel foreign", cube)
    for layout in ("bsq", "bil", "bip"):
        cube = define_large_cube(8000, layout=layout, dtype="int16")
        yield build_map_case(f"int16-{layout}", f"3 GB int16 {layout.upper()}", cube)
    yield build_map_case("all-targets", "3 GB, four parameters", bil, options="")
    yield build_map_case("to-netcdf", "3 GB, netCDF output", bil, output="map.nc")
    yield build_map_case("fill", "3 GB, half fill", define_large_cube(fill_fraction=0.5))
    yield build_map_case("ground", "3 GB, half bare ground", define_large_cube(ground_fraction=0.5))
    yield build_map_case("dead-band", "3 GB, a dead band", define_large_cube(has_dead_band=True))
    yield build_map_case("spikes", "3 GB, a tenth have a spike", define_large_cube(spike_fraction=0.1))
    yield build_map_case("noisy", "3 GB, three times the noise", define_large_cube(noise_scale=3))
    yield build_map_case("terrains", "3 GB, mixed terrains", mixed)
    yield build_map_case("mars-ices", "3 GB, mixed terrains, mars_ices", mixed, model=define_model(recipe="mars_ices"))
    cube = define_large_cube(2400, 640, band_count=489)
    yield build_map_case("489-bands", "3 GB, 489 bands", cube, model=define_model(band_count=489))
    for band_count in (100, 1000):
        yield build_map_case(
            f"sparse-{band_count}",
            f"100,000 pixels of {band_count} bands, 3 % of the values missing",
            define_large_cube(200, 500, band_count=band_count, missing_fraction=0.03),
            model=define_model(band_count=band_count),
        )
    yield build_map_case("medium", "0.3 GB", define_large_cube(400))
    yield build_map_case("small", "6 MB", define_cube(128, 64))
    yield build_map_case("narrow", "0.7 GB swath, 16 samples wide", define_large_cube(60_000, 16), rows=(1024, 4096))
    yield build_map_case("wide", "3 GB, 100,000 samples wide", define_large_cube(40, 100_000), rows=(1, 4))
    for name, description, lines, path, layout, rows in (
        ("geotiff-512", "3 GB deflated GeoTIFF, 512 x 512 tiles", 4096, "cube.tif", "large tiles", (512,)),
        ("geotiff-256", "1.5 GB deflated GeoTIFF, 256 x 256 tiles", 2048, "cube.tif", "tiles", (256,)),
        ("geotiff-strips", "1.5 GB deflated GeoTIFF, strips", 2048, "cube.tif", "strips", (16, 64)),
        ("netcdf", "3 GB netCDF", 4000, "cube.nc", "contiguous", (64, 256)),
        ("netcdf-deflated", "1.5 GB deflated netCDF", 2048, "cube.nc", "chunks", (64, 256)),
    ):
        yield build_map_case(name, description, define_large_cube(lines, path=path, layout=layout), rows=rows)

    keywords = "targets='co2_grain_um', quantity='reflectance'"
    for name, description, cube, call in (
        ("write-map", "3 GB, write_map", bil, f"write_map('model.npz', 'cube.img', 'map.tif', {keywords})"),
        ("lazy", "3 GB, map_cube", bil, f"map_cube('model.npz', 'cube.img', {keywords}).compute()"),
    ):
        yield build_map_case(name, description, cube)._replace(interfaces=build_interfaces(python=f"grsir.{call}"))
    paths = [f"cube{index}.img" for index in range(resize(200))]
    yield build_case(
        "map-archive",
        "200 cubes of 6 MB",
        [define_model(), Input("write_archive", {"cube_count": len(paths)})],
        "rioxarray + dask, looping",
        build_baseline("map_cubes", PEER, 128, *paths),
        command=f"map model.npz {' '.join(paths)} -o maps {TARGET} {QUANTITY}",
        python=f"grsir.map_archive('model.npz', {paths}, 'maps', {keywords})",
    )


def iter_workflow_cases(resize):
    swath, run = define_cube(resize(300), 128), f"run cube.img -o run {QUANTITY}"
    for name, description, inputs, command in (
        ("run-release", "run on 300 x 128 pixels, beside --release", [swath], run),
        ("demo-release", "the demo, beside --release", [], "demo demo"),
    ):
        interfaces = build_interfaces(command)
        yield Case(name, description, inputs, interfaces, "the release", [interfaces["command"]], needs_release=True)

    baseline = "plain NumPy, PLS, peer, plot", build_baseline("run_workflow", PEER, PLAIN_HAPKE)
    large_cube = define_cube(resize(2000), 1024)
    call = "grsir.run('cube.img', 'run', quantity='reflectance')"
    yield build_case("run", "300 x 128 pixels", [swath, define_database()], *baseline, command=run, python=call)
    yield build_case(
        "run-multi-index",
        "the same, --indices auto",
        [swath, define_database()],
        *baseline,
        command=f"{run} --indices auto",
    )
    yield build_case("run-large", "1.5 GB", [large_cube, define_database()], *baseline, command=run)
    yield build_case("demo", "the demo", [swath, define_database()], *baseline, command="demo demo")
    yield build_case(
        "run-table",
        "a table of 300 spectra",
        [Input("write_spectra_table", {"spectrum_count": resize(300)}), define_database()],
        "plain NumPy, PLS, pandas, plot",
        build_baseline("run_table_workflow", PLAIN_HAPKE),
        command=f"run spectra.csv -o run {QUANTITY}",
    )


def iter_table_cases(resize):
    paths = [f"files/{index}.txt" for index in range(max(resize(1000), 10))]
    inputs = [define_model(), Input("write_spectrometer_files", {"file_count": len(paths)})]
    yield build_case(
        "predict-files",
        "1,000 spectrometer files",
        inputs,
        "pandas, looping",
        build_baseline("predict_files", *paths),
        command=f"predict model.npz {' '.join(paths)} -o x.csv {QUANTITY}",
        python=f"grsir.predict('model.npz', {paths}, quantity='reflectance')",
    )
    yield build_case(
        "calibrate",
        "ten spectrometer files",
        inputs,
        "pandas + PLS, leaving one out",
        build_baseline("calibrate_pls"),
        command="calibrate model.npz truth.csv -o x.npz",
        python="grsir.calibrate('model.npz', 'truth.csv')",
    )
    yield build_case(
        "posterior",
        "the corner plot of one pixel",
        [define_model(), define_cube(128, 64), define_database()],
        "nearest neighbours + scatter matrix",
        build_baseline("plot_neighbours"),
        command=f"posterior model.npz cube.img --pixel 5,5 -o x.png {QUANTITY}",
    )


def iter_database_cases(resize):
    pls = "tuned PLS, four times", build_baseline("fit_pls")
    linear = "xarray + NumPy + pandas", build_baseline("predict_database")
    load = "xarray", ["-c", "import xarray; xarray.load_dataset('db.nc')"]
    fit = "import xarray; db = xarray.load_dataset('db.nc'); grsir.GRSIR().fit(db.spectra, db.co2_grain_um)"
    call = "grsir.train(grsir.simulate('mars_ices'))"
    yield build_case("train-mars-ices", "simulate and train mars_ices", [define_database()], *pls, python=call)
    for size in (12_000, 120_000):
        samples = max(resize(size), 1000)
        database, hapke = [define_database(samples)], ("plain NumPy", [PLAIN_HAPKE, samples])
        trained = [*database, define_model()]
        for name, inputs, baseline, command, python in (
            ("simulate", [], hapke, f"simulate -o x.nc --samples {samples}", f"grsir.simulate(samples={samples})"),
            ("train", database, pls, "train db.nc -o x.npz", "grsir.train('db.nc')"),
            ("train-multi-index", database, pls, "train db.nc -o x.npz --indices auto", None),
            ("predict", trained, linear, "predict model.npz db.nc -o x.csv", "grsir.predict('model.npz', 'db.nc')"),
            ("evaluate", trained, linear, "evaluate model.npz db.nc", "grsir.evaluate('model.npz', 'db.nc')"),
            ("read-database", database, load, None, "grsir.read_database('db.nc')"),
            ("read-spectra", database, load, None, "grsir.read_spectra('db.nc')"),
            ("grsir", database, ("tuned PLS", build_baseline("fit_pls", 1)), None, fit),
        ):
            yield build_case(f"{name}-{size}", f"{size:,} spectra", inputs, *baseline, command=command, python=python)


def iter_map_tool_cases(resize):
    read = "rioxarray", ["-c", "import rioxarray; print(rioxarray.open_rasterio('cube.img')[:, 0].max())"]
    plot = "rioxarray + matplotlib", build_baseline("plot_map")
    merge, quartiles = (("rioxarray", build_baseline(function)) for function in ("merge_maps", "print_quartiles"))
    for size, description, cube in (
        ("small", "a cube of 6 MB", define_cube(128, 64)),
        ("large", "a cube of 1.5 GB", define_cube(max(resize(2000), 3), 1024)),
    ):
        inputs = [define_model(), cube, Input("write_maps", {}, (define_model(), cube))]
        for name, baseline, command, python in (
            ("inspect", read, "inspect cube.img", "grsir.open_cube('cube.img')"),
            ("plot", plot, "plot a.tif -o x.png", None),
            ("compare", plot, f"compare model.npz cube.img -o x.png {QUANTITY}", None),
            ("mosaic", merge, "mosaic a.tif b.tif -o x.tif", "grsir.mosaic(['a.tif', 'b.tif'], 'x.tif')"),
            ("stats", quartiles, "stats a.tif b.tif", "grsir.region_stats(['a.tif', 'b.tif'])"),
        ):
            yield build_case(f"{name}-{size}", description, inputs, *baseline, command=command, python=python)


def iter_startup_cases():
    imports = "import numpy, rasterio", ["-c", "import numpy, rasterio"]
    yield build_case("help", "start-up", [], *imports, command="--help")
    yield build_case("recipe", "start-up", [], *imports, command="recipe")
    yield build_case("load-model", "start-up", [define_model()], *imports, python="grsir.load_model('model.npz')")


def iter_spcr_cases():
    fit = "import numpy; grsir.SPCR().fit(*(numpy.loadtxt(f'{v}.csv', delimiter=',', skiprows=1) for v in 'xy'))"
    lasso = "MultiTaskLassoCV", build_baseline("fit_lasso")
    scored_lasso = "MultiTaskLassoCV, cross-validated", build_baseline("fit_lasso", "cross-validate")
    for n, p in ((60, 100), (200, 500)):
        description, inputs = f"{n} curves, {p} predictors", [Input("write_curves", {"n": n, "p": p})]
        yield build_case(f"spcr-fit-{n}", description, inputs, *lasso, python=fit)
        yield build_case(f"spcr-{n}", description, inputs, *scored_lasso, command="spcr x.csv y.csv -o fit")


def list_cases(scale=1.0):
    """Return every case, with the lines of its large cubes and its numbers of files and spectra times `scale`."""

    def resize(count):
        return max(round(count * scale), 2)

    groups = iter_workflow_cases, iter_map_cases, iter_table_cases, iter_database_cases, iter_map_tool_cases
    return [*(case for group in groups for case in group(resize)), *iter_startup_cases(), *iter_spcr_cases()]
