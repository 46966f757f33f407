import json
import subprocess
import sys
from dataclasses import replace

import dask.array
import numpy as np
import pytest
import rasterio
import xarray as xr
from affine import Affine
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import grsir
from cube_files import MARS_POLAR, write_envi, write_geotiff
from grsir.apply.tiles import choose_tile_shape, split_span
from grsir.core.flags import IMPUTED, NO_DATA
from grsir.io.cubes.opening import describe_raster
from grsir.io.cubes.survey import PixelReader
from grsir.model.predictor import BlockPredictor
from rounding import estimate_rounding_tolerance

SIZE = "co2_grain_um"
GRID = Affine(1000, 0, -5000, 0, -1000, 8000)
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def scene(unseen):
    """(band, 20 lines, 30 samples), with one empty pixel and one that lacks a band."""
    values = unseen.spectra.values.T.reshape(184, 20, 30).copy()
    values[:, 0, 1], values[50, 0, 2] = 65535, np.nan
    return values


@pytest.fixture(scope="module")
def centres(unseen):
    return unseen.wavelength.values


@pytest.fixture
def cube(scene, centres, tmp_path):
    return write_geotiff(tmp_path / "cube.tif", scene, centres, crs=MARS_POLAR, transform=GRID)


@pytest.fixture
def model(polar_model, tmp_path):
    polar_model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.fixture(scope="module")
def tolerance(polar_model, unseen):
    return estimate_rounding_tolerance(polar_model, unseen.spectra)


def read_layers(path):
    with rasterio.open(path) as file:
        return file.read()


def compute_layers(model, values, wavelengths, **options):
    """Return the size, the ends of its interval and the quality, as (layer, line, sample)."""
    result = grsir.map_cube(model, values, wavelengths=wavelengths, targets=SIZE, **options).compute()
    return np.array([result[name] for name in (SIZE, f"{SIZE}_low", f"{SIZE}_high", "quality")])


def compute_median_error(estimate, unseen):
    return np.nanmedian(np.abs(np.log(estimate.ravel() / unseen[SIZE].values)))


@given(st.integers(1, 300), st.tuples(st.integers(1, 64), st.integers(1, 400)), st.integers(1, 2000))
def test_tile_size_is_bounded(samples, block, pixel_count):
    lines, width = choose_tile_shape(samples, block, pixel_count, 2 * pixel_count)
    assert 0 < lines * width <= 2 * pixel_count


@given(st.integers(0, 40), st.integers(1, 300), st.integers(1, 400))
def test_split_span_covers_each_index_once(start, length, step):
    spans = split_span(slice(start, start + length), step)
    assert [index for span in spans for index in range(span.start, span.stop)] == list(range(start, start + length))


def test_map_holds_synthetic_truth_on_cube_grid(cli, model, cube, unseen, tmp_path):
    cli("map", model, cube, "-o", tmp_path / "map.tif", "--target", SIZE)
    with rasterio.open(tmp_path / "map.tif") as file, rasterio.open(cube) as source:
        assert file.descriptions == (
            SIZE,
            f"{SIZE}_low",
            f"{SIZE}_high",
            "quality",
            "misfit",
            "terrain",
            "reduced_chi2",
        )
        assert (file.crs, file.transform) == (source.crs, GRID)
        assert compute_median_error(file.read(1), unseen) < 0.2


def test_map_flags_and_counts_empty_and_incomplete_pixels(cli, model, cube, tmp_path):
    result = cli("map", model, cube, "-o", tmp_path / "map.tif", "--target", SIZE, "--json")
    (summary,) = json.loads(result.stdout)["maps"]
    assert (summary["total"], summary["no_data"], summary["bands_bridged"]) == (600, 1, 1)
    assert read_layers(tmp_path / "map.tif")[3, 0, :3].tolist() == [0, NO_DATA, IMPUTED]


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize(("tile", "workers"), [(None, 1), ((7, 11), 3), ((1, 30), 2)])
def test_map_equals_predict_for_any_layout_and_tiling(polar_network, unseen, tmp_path, interleave, tile, workers):
    order = np.random.default_rng(0).permutation(186)
    values = np.vstack([unseen.spectra.values.T, np.full((2, 600), np.nan, "float32")]).reshape(186, 20, 30)
    wavelength = np.append(unseen.wavelength, [0.5, 2.7]) * 1000
    cube = write_envi(tmp_path / "cube.img", values[order], wavelength[order], interleave=interleave)
    grsir.write_map(polar_network, cube, tmp_path / "map.tif", tile=tile, workers=workers, quantity="reflectance")
    table = grsir.predict(polar_network, unseen)
    table["terrain"] = table["terrain"].map({name: code for code, name in enumerate(polar_network.terrains, 1)})
    with rasterio.open(tmp_path / "map.tif") as file:
        actual, expected = file.read().reshape(-1, 600), table[list(file.descriptions)].T.astype(float)
    assert_allclose(actual, expected, rtol=estimate_rounding_tolerance(polar_network, unseen.spectra))


def test_map_cube_is_lazy_and_equals_netcdf_map(model, cube, scene, centres, tolerance, tmp_path):
    grsir.write_map(model, cube, tmp_path / "map.nc")
    array = xr.DataArray(scene, {"wavelength": centres}, ("wavelength", "y", "x"))
    for source in (cube, array, array.chunk(y=6).transpose("y", "x", "wavelength")):
        lazy = grsir.map_cube(model, source, tile=(8, 16))
        assert isinstance(lazy[SIZE].data, dask.array.Array)
        with xr.open_dataset(tmp_path / "map.nc") as written:
            for name in (SIZE, "dust_fraction_low", "quality"):
                assert_allclose(lazy[name], written[name], rtol=tolerance)


@pytest.mark.parametrize("dims", [("row", "col"), ("latitude", "longitude"), ("scan", "pixel")])
def test_map_cube_keeps_dimension_names_and_coordinates(polar_model, scene, centres, dims):
    coords = {"wavelength": centres, dims[0]: np.geomspace(60, 80, 20), dims[1]: np.arange(30.0), "orbit_name": "a"}
    array = xr.DataArray(scene, coords, ("wavelength", *dims))
    result = grsir.map_cube(polar_model, array, window=(slice(2, 9), slice(5, None)))
    assert result[SIZE].dims == dims and "wavelength" not in result.coords
    for name in (*dims, "orbit_name"):
        xr.testing.assert_equal(result[name].variable, array[0, 2:9, 5:][name].variable)


def test_map_cube_maps_each_slice_of_further_dimensions(polar_model, scene, centres, tolerance):
    values = np.stack([np.roll(scene, shift, axis=1) for shift in range(6)]).reshape(3, 2, *scene.shape)
    times = np.array(["2004-01-01", "2004-02-01", "2004-03-01"], "datetime64[ns]")
    array = xr.DataArray(values, {"time": times, "wavelength": centres}, ("time", "member", "wavelength", "y", "x"))
    result = grsir.map_cube(polar_model, array.chunk(time=1).transpose("y", "time", "x", "member", "wavelength"))
    assert isinstance(result[SIZE].data, dask.array.Array) and (result.time.values == times).all()
    expected = compute_layers(polar_model, scene, centres)[0]
    expected = np.reshape([np.roll(expected, shift, axis=0) for shift in range(6)], (3, 2, 20, 30))
    assert_allclose(result[SIZE].transpose("time", "member", "y", "x"), expected, rtol=tolerance)


def test_map_cube_takes_an_angle_for_each_slice(polar_model, unseen, centres, tolerance):
    incidence = xr.DataArray([62.0, 67.0], dims="time")
    reflectance = xr.DataArray(unseen.spectra.values.reshape(20, 30, 184), {"band": centres}, ("y", "x", "band"))
    iof = (reflectance * np.cos(np.radians(incidence))).rename(band="wavelength")
    result = grsir.map_cube(polar_model, iof, incidence=incidence, quantity="iof")
    expected = compute_layers(polar_model, reflectance.values, centres, incidence=67, quantity="reflectance")[0]
    assert_allclose(result[SIZE].isel(time=1), expected, rtol=tolerance)


def test_mistyped_keyword_names_map_cube(polar_model, cube):
    with pytest.raises(TypeError, match=r"map_cube\(\) got an unexpected keyword argument 'target'.*'targets'"):
        grsir.map_cube(polar_model, cube, target=SIZE)


def test_window_and_mask_select_pixels(cli, model, cube, tolerance, tmp_path):
    is_selected = np.indices((20, 30)).sum(axis=0) % 3 > 0
    mask = write_geotiff(tmp_path / "mask.tif", is_selected[None].astype("uint8"))
    cli("map", model, cube, "-o", tmp_path / "all.tif")
    cli("map", model, cube, "-o", tmp_path / "part.tif", "--window", "5:12,20:", "--mask", mask)
    with rasterio.open(tmp_path / "part.tif") as file:
        masked = np.where(np.array(file.descriptions) == "quality", NO_DATA, np.nan)[:, None, None]
        expected = np.where(is_selected, read_layers(tmp_path / "all.tif"), masked)
        assert_allclose(file.read(), expected[:, 5:12, 20:], rtol=tolerance)
        assert file.transform == Affine(1000, 0, 15_000, 0, -1000, 3000)


@example(129, "missing")
@given(st.integers(0, 999), st.sampled_from(["noise", "saturation", "garbage", "missing", "zeros"]))
def test_window_does_not_depend_on_pixels_outside_it(polar_model, unseen, centres, tolerance, seed, artefact):
    rng = np.random.default_rng(seed)
    clean = np.tile(unseen.spectra.values.T.reshape(184, 20, 30), (1, 4, 1))
    top, left = rng.integers(77), rng.integers(27)
    window, bands = (slice(top, top + 3), slice(left, left + 3)), rng.random((184, 1, 1)) < rng.choice([0.03, 0.7])
    corrupted = {
        "noise": clean + rng.normal(0, 0.05, clean.shape),
        "saturation": np.where(bands, 3.2767, clean),
        "garbage": np.where(bands, rng.uniform(-100, 100, clean.shape), clean),
        "missing": np.where(bands, np.nan, clean),
        "zeros": np.where(bands, 0, clean),
    }[artefact]
    is_corrupted = rng.random((80, 30)) < rng.choice([0.14, 1])
    is_corrupted[window] = False
    values = np.where(is_corrupted, corrupted, clean).astype("float32")
    # The check on opening, that the values can be reflectances at all, is about the whole file.
    clean_cube = grsir.open_cube(clean, wavelengths=centres)
    cube = replace(clean_cube, source=describe_raster(values, centres).source)
    actual, expected = (compute_layers(polar_model, source, None, window=window) for source in (cube, clean_cube))
    assert_allclose(actual, expected, rtol=tolerance)


@settings(max_examples=8)
@given(st.integers(0, 999))
def test_window_and_mask_equal_whole_map(polar_model, unseen, centres, seed):
    rng = np.random.default_rng(seed)
    values = unseen.spectra.values.T.reshape(184, 20, 30) + rng.normal(size=(184, 20, 30)) * rng.choice(
        [0, 0.02], (20, 1)
    )
    values += rng.choice([0, 0.6, np.nan], values.shape, p=[0.998, 0.001, 0.001])
    values[:20] = np.minimum(values[:20], np.nanquantile(values[:20], 0.8))
    values[60, :, 1:] = np.nan
    tolerance = estimate_rounding_tolerance(polar_model, values.reshape(184, -1).T)
    window, mask = (slice(rng.integers(10), 20), slice(0, rng.integers(1, 30))), rng.random((20, 30)) < 0.5
    whole = compute_layers(polar_model, values.astype("float32"), centres)
    part = compute_layers(polar_model, values.astype("float32"), centres, window=window, mask=mask, tile=(4, 7))
    assert_allclose(part[:, mask[window]], whole[:, *window][:, mask[window]], rtol=tolerance)


@pytest.fixture(scope="module")
def smile_scene(polar_model, unseen, centres):
    """Synthetic (band, 8 lines, 40 samples) with 0.4 bands of smile, its wavelengths, and the same with no smile.

    The spectra are band-limited by a Gaussian kernel, so that their value is defined at every wavelength.
    """
    spacing = np.gradient(centres).clip(max=0.021)
    wavelengths = centres[:, None] + 0.4 * spacing[:, None] * (np.linspace(-1, 1, 40) ** 2 - 0.0085)

    def convolve(wavelength):
        weights = np.exp(-0.5 * ((wavelength[..., None] - centres) / (0.9 * spacing)) ** 2)
        return np.einsum("bsk,lk->bls", weights / weights.sum(axis=2, keepdims=True), unseen.spectra.values[:8])

    return convolve(wavelengths).astype("f4"), wavelengths, convolve(np.tile(centres[:, None], 40)).astype("f4")


def compute_smile_error(model, values, wavelengths, expected):
    """Return the largest relative error of a column, at the median line."""
    return np.max(np.median(np.abs(compute_layers(model, values, wavelengths, keep_flagged=True)[0] / expected - 1), 0))


def test_column_wavelengths_remove_smile(polar_model, smile_scene, centres):
    values, wavelengths, reference = smile_scene
    expected = compute_layers(polar_model, reference, centres, keep_flagged=True)[0]
    uncorrected = compute_smile_error(polar_model, values, centres, expected)
    assert compute_smile_error(polar_model, values, wavelengths, expected) < min(0.03, uncorrected / 3)


@pytest.mark.parametrize("interleave", ["bsq", "bip"])
def test_map_with_smile_equals_predict_on_sampled_pixels(polar_model, smile_scene, tolerance, tmp_path, interleave):
    values, wavelengths, _ = smile_scene
    stored = np.round((values - 0.1) * 1e4).astype("int16")
    stored[30, 2, 35] = stored[:, 3, 20] = -9999
    entries = {"data_ignore_value": -9999, "data_gain_values": [1e-4] * 184, "data_offset_values": [0.1] * 184}
    cube = grsir.open_cube(
        write_envi(tmp_path / "a.img", stored, interleave=interleave, **entries), wavelengths=wavelengths
    )
    window = slice(1, 6), slice(11, 38)
    actual = compute_layers(polar_model, cube, None, window=window, tile=(3, 16), keep_flagged=True).reshape(4, -1)
    reader = PixelReader(cube)
    spectra = np.where(reader.bands.good, reader.read(window, *np.indices((5, 27)).reshape(2, -1)), np.nan)
    expected = BlockPredictor(polar_model, targets=SIZE, keep_flagged=True).invert(spectra, {})[:4]
    assert_allclose(actual, expected, rtol=tolerance)
    assert np.flatnonzero(np.isnan(actual[0])).tolist() == [2 * 27 + 9]


@pytest.fixture
def iof_cube(scene, centres, tmp_path):
    values = np.where(scene < 2, scene * np.float32(np.cos(np.radians(65))), scene)
    return write_envi(tmp_path / "iof.img", values, centres)


@pytest.mark.parametrize(("options", "hint"), [("--incidence 65", "--quantity iof"), ("--quantity iof", "--incidence")])
def test_iof_needs_both_quantity_and_incidence(cli, model, iof_cube, tmp_path, options, hint):
    assert hint in cli("map", model, iof_cube, "-o", tmp_path / "map.tif", *options.split(), fails=True).stderr


def test_map_asks_for_quantity_only_for_brightness_target(cli, polar_model, cube, tmp_path):
    replace(polar_model, brightness_targets=("dust_fraction",)).save(tmp_path / "model.npz")
    arguments = "map", tmp_path / "model.npz", cube, "-o", tmp_path / "map.tif"
    assert "--quantity reflectance" in cli(*arguments, fails=True).stderr
    cli(*arguments, "--target", SIZE)


def test_iof_cube_equals_reflectance_cube(cli, model, cube, iof_cube, tolerance, tmp_path):
    cli("map", model, iof_cube, "-o", tmp_path / "iof.tif", "--incidence", 65, "--quantity", "iof")
    cli("map", model, cube, "-o", tmp_path / "map.tif", "--incidence", 65, "--quantity", "reflectance")
    assert_allclose(read_layers(tmp_path / "iof.tif"), read_layers(tmp_path / "map.tif"), rtol=tolerance)


@pytest.mark.parametrize("value", [0, 0.3, np.nan], ids=["zero", "stuck", "missing"])
def test_dead_bands_are_imputed_with_a_message(cli, model, scene, centres, unseen, tmp_path, value):
    scene[5:180:7] = value
    scene[:, 0, 1] = 65535
    cube = write_envi(tmp_path / "dead.img", scene, centres)
    assert f"{centres[5]:.3f}"[:4] in cli("map", model, cube, "-o", tmp_path / "map.tif").stderr
    assert compute_median_error(read_layers(tmp_path / "map.tif")[0], unseen) < 0.2


def test_too_many_dead_bands_are_refused_with_a_hint(cli, model, scene, centres, tmp_path):
    scene[:93] = 0
    cube = write_envi(tmp_path / "dead.img", scene, centres)
    assert "--like to grsir" in cli("map", model, cube, "-o", tmp_path / "map.tif", fails=True).stderr


def test_saturation_is_recorded_in_settings(polar_model, scene, centres):
    ceiling = np.quantile(scene[0], 0.6)
    scene[0] = np.where(scene[0] < 2, np.minimum(scene[0], ceiling), scene[0])
    record = json.loads(grsir.map_cube(polar_model, scene, wavelengths=centres).attrs["provenance"])["settings"]
    assert record["saturated_um"] == [round(centres[0], 4)]
    assert record["saturated_fraction"] == pytest.approx(0.4, abs=0.08)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.img -o map.tif", "absent.img"),
        ("unlabelled.img -o map.tif", "wavelength"),
        ("shifted.img -o map.tif", "--like to grsir simulate"),
        ("shifted.img -o maps", "--like to grsir simulate"),
        ("cube.tif -o cube.tif --overwrite", "also an input"),
        ("cube.tif -o map.png", ".tif"),
        ("cube.tif shifted.img -o map.tif", "directory"),
        ("cube.tif -o map.tif --window 0:99,0:5", "within 0:20"),
        ("cube.tif -o map.tif --target size", "co2_grain_um"),
    ],
)
@pytest.mark.usefixtures("cube")
def test_bad_input_gives_one_error_and_no_file(cli, model, scene, centres, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_envi(tmp_path / "unlabelled.img", scene)
    write_envi(tmp_path / "shifted.img", scene, centres / 3)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("map", model, *arguments.split(), fails=True)
    assert message in result.stderr and result.stderr.count("Error") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


@pytest.fixture
def archive(scene, centres, tmp_path):
    """Three cubes of 10, 11 and 12 lines. Two have the same name."""
    paths = [tmp_path / "a/orbit.img", tmp_path / "b/orbit.img", tmp_path / "a/short.img"]
    for line_count, path in enumerate(paths, 10):
        path.parent.mkdir(exist_ok=True)
        write_envi(path, scene[:, :line_count], centres)
    return paths


@pytest.fixture
def map_archive(cli, model, tmp_path):
    """Return a function that maps cubes into one directory, and returns the status of each."""

    def run(cubes, *options, fails=False):
        result = cli("map", model, *cubes, "-o", tmp_path / "maps", "--json", *options, fails=fails)
        return [record["status"] for record in json.loads(result.stdout)["maps"]]

    return run


def test_archive_continues_after_failure_and_resumes(cli, model, archive, map_archive, tmp_path):
    contents = archive[2].read_bytes()
    archive[2].write_bytes(contents[:999])
    result = cli("map", model, *archive, "-o", tmp_path / "maps", "--json", fails=True)
    assert "1 of 3 cubes failed" in result.stderr and "short.img" in result.stderr
    assert [read_layers(record["map"]).shape[1] for record in json.loads(result.stdout)["maps"][:2]] == [10, 11]
    archive[2].write_bytes(contents)
    assert map_archive(archive) == ["skipped", "skipped", "mapped"]
    assert map_archive(archive[1:2]) == ["skipped"]


def test_archive_remaps_changed_cube_only_with_overwrite(archive, map_archive, scene, centres):
    map_archive(archive)
    write_envi(archive[0], scene[:, :5], centres)
    assert map_archive(archive, fails=True) == ["failed", "skipped", "skipped"]
    assert map_archive(archive, "--overwrite") == ["mapped", "skipped", "skipped"]


def test_archive_remaps_all_after_change_of_options_or_model(archive, map_archive, model, polar_network):
    options = "--overwrite", "--quantity", "reflectance"
    map_archive(archive, *options)
    assert map_archive(archive, *options, "--keep-flagged") == ["mapped"] * 3
    polar_network.save(model, overwrite=True)
    assert map_archive(archive, *options, "--keep-flagged") == ["mapped"] * 3


def test_archive_keeps_map_of_another_cube_with_same_name(archive, map_archive, scene, centres, tmp_path):
    map_archive(archive)
    map_archive([write_envi(tmp_path / "short.img", scene[:, :2], centres)], "--overwrite")
    assert sorted(read_layers(path).shape[1] for path in (tmp_path / "maps").iterdir()) == [2, 10, 11, 12]


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "grsir", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_does_not_import_numpy():
    assert "numpy" not in list_imported_modules("--help")


def test_map_imports_no_heavy_library(model, cube, tmp_path):
    modules = list_imported_modules("map", model, cube, "-o", tmp_path / "map.tif")
    assert "rasterio" in modules
    assert not modules & {"sklearn", "scipy", "pandas", "xarray", "dask.array", "matplotlib", "grsir.learn"}
