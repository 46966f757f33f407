"""`run` on cubes and tables: grouping, verdicts, resuming and early errors."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import grsir
from cube_files import write_envi, write_psup
from grsir.io.maps.files import read_layout
from grsir.io.tables.database_writing import write_database
from grsir.workflows import group_training

SIZE = "co2_grain_um"


def compute_median_error(estimates, truth):
    return np.nanmedian(np.abs(np.log(np.ravel(estimates) / truth)))


@pytest.fixture(scope="module")
def batch(cli, unseen, polar, tmp_path_factory):
    """A run on two similar cubes, one of another surface, one with fewer bands, a missing one and a table."""
    directory = tmp_path_factory.mktemp("batch")
    values, wavelength = unseen.spectra.values.T.reshape(184, 20, 30), unseen.wavelength.values
    first, second = values.copy(), values.copy()
    first[10], second[20] = 0, 65535
    other_surface = values - 0.4 * values.mean(axis=(1, 2), keepdims=True) * np.sin(9 * wavelength)[:, None, None] ** 2
    cubes = {"first": first, "second": second, "other": other_surface.astype("float32"), "short": values[:100]}
    inputs = [write_envi(directory / f"{name}.img", cube, wavelength[: len(cube)]) for name, cube in cubes.items()]
    table = pd.DataFrame(unseen.spectra.values[:200].T, pd.Index(wavelength, name="wavelength_um")).add_prefix("site")
    table.to_csv(directory / "sites.csv")
    (directory / "README.txt").write_text("These cubes are synthetic.\n")
    write_database(polar.assign(noise=polar.noise * 5), directory / "db.nc")
    inputs += [directory / name for name in ("absent.img", "sites.csv", "README.txt")]
    options = "--database", directory / "db.nc", "--target", SIZE, "--ideal", "--quantity", "reflectance"
    arguments = "run", *inputs, *options, "--format", "nc"
    result = cli(*arguments, "-o", directory / "out", "--json", fails=True)
    return SimpleNamespace(
        arguments=arguments, output=directory / "out", stderr=result.stderr, **json.loads(result.stdout)
    )


@pytest.fixture
def output_copy(batch, tmp_path):
    return shutil.copytree(batch.output, tmp_path / "out")


@pytest.fixture
def forbid_training(monkeypatch):
    monkeypatch.setattr(group_training, "train", None)


def test_similar_inputs_share_a_model_on_their_usable_bands(batch):
    models = [grsir.load_model(record["model"]) for record in batch.models]
    assert [len(model.bands.wavelength) for model in models] == [182, 100]


def test_noise_is_estimated_on_the_data(batch):
    model = grsir.load_model(batch.models[1]["model"])
    assert model.provenance["settings"]["noise"] == pytest.approx(0.003, rel=0.1)


@pytest.mark.parametrize("name", ["first", "second", "short"])
def test_each_cube_gets_a_map_and_a_figure(batch, unseen, name):
    assert compute_median_error(xr.load_dataset(batch.output / f"{name}.nc")[SIZE], unseen[SIZE].values) < 0.25
    assert (batch.output / f"{name}-map.png").exists()


def test_table_gets_a_csv(batch, unseen):
    table = pd.read_csv(batch.output / "sites.csv")
    assert [record["table"] for record in batch.tables] == [str(batch.output / "sites.csv")]
    assert compute_median_error(table[SIZE], unseen[SIZE].values[:200]) < 0.25


def test_missing_cube_fails_alone(batch):
    assert "1 of 6 inputs failed" in batch.stderr


def test_one_cube_of_another_surface_makes_the_run_bad(batch):
    levels = {Path(record["map"]).stem: record["verdict"]["level"] for record in batch.maps if "map" in record}
    assert (levels["first"], levels["other"], batch.verdict["level"]) == ("good", "bad", "bad")
    assert read_layout(batch.output / "other.nc").verdict["level"] == "bad"


def test_report_speaks_in_options(batch):
    page = (batch.output / "report.html").read_text()
    assert "--format nc" in page and "--keep-flagged" in page and "keep_flagged=" not in page


def test_finished_run_changes_nothing(cli, batch, output_copy, forbid_training):
    times = {path: path.stat().st_mtime_ns for path in output_copy.iterdir()}
    stdout = cli(*batch.arguments, "-o", output_copy, fails=True).stdout
    assert "Skipped 5" in stdout and "other.nc: bad." in stdout
    assert {path: path.stat().st_mtime_ns for path in output_copy.iterdir()} == times


def test_interrupted_run_resumes_with_its_models(cli, batch, output_copy, forbid_training):
    for name in ("second.nc", "second-map.png", "sites.csv", "report.html"):
        (output_copy / name).unlink()
    result = json.loads(cli(*batch.arguments, "-o", output_copy, "--json", fails=True).stdout)
    statuses = [record["status"] for record in result["maps"] + result["tables"]]
    assert statuses == ["skipped", "mapped", "skipped", "skipped", "failed", "mapped"]
    assert {path.name for path in output_copy.iterdir()} == {path.name for path in batch.output.iterdir()}


@pytest.mark.parametrize("option", [("--seed", 1), ("--keep-flagged",), ("--wavelengths", "1:2.5")], ids=str)
def test_other_settings_do_not_reuse_a_model(cli, batch, output_copy, forbid_training, option):
    stderr = cli(*batch.arguments, *option, "-o", output_copy, fails=True).stderr
    assert "not from a run with these inputs and settings" in stderr and "--overwrite" in stderr


@pytest.fixture(scope="module")
def swath(tmp_path_factory):
    """A run on I/F whose incidence varies from pixel to pixel."""
    directory = tmp_path_factory.mktemp("swath")
    truth = grsir.simulate(samples=400, seed=5, incidence=(50, 80))
    incidence = truth.incidence.values.reshape(20, 20).copy()
    noise = np.random.default_rng(0).normal(0, 0.001, (184, 20, 20))
    iof = truth.spectra.values.T.reshape(184, 20, 20) * np.cos(np.radians(incidence)) + noise
    incidence[0, 0] = 95
    planes = {"latitude": -incidence, "longitude": incidence, "incidence": incidence, "emergence": 0 * incidence}
    cube = write_psup(directory / "swath.nc", iof.astype("float32"), truth.wavelength.values, **planes)
    settings = {"samples": 3000, "targets": SIZE, "training": {"indices": 8, "ideal": True}, "quantity": "iof"}
    result = grsir.run(cube, directory / "out", suffix=".nc", **settings)
    (model,) = result.models.values()
    return SimpleNamespace(truth=truth, latitude=-incidence, model=model, map=xr.load_dataset(result.maps[0]["map"]))


def test_run_trains_over_the_range_of_incidence(swath):
    assert swath.model.angles["incidence"] == pytest.approx((50, 80), abs=0.5)
    assert compute_median_error(swath.map[SIZE], swath.truth[SIZE].values) < 0.05


def test_swath_keeps_its_geometry_and_flags_the_night_side(swath):
    assert swath.map.quality.values[0, 0] == 5
    np.testing.assert_allclose(swath.map.latitude, swath.latitude, rtol=np.finfo(np.float32).eps)


def test_intervals_widen_without_the_incidence(swath):
    truth = swath.truth
    known, unknown = (
        grsir.predict(swath.model, data, quantity="reflectance") for data in (truth, truth.drop_vars("incidence"))
    )
    widths = [np.log(table[f"{SIZE}_high"] / table[SIZE]) for table in (known, unknown)]
    assert np.nanmedian(widths[1] / widths[0]) > 2
    assert (
        np.mean((unknown[f"{SIZE}_low"] < truth[SIZE].values) & (truth[SIZE].values < unknown[f"{SIZE}_high"])) > 0.85
    )


@pytest.mark.parametrize(
    "option",
    [("--incidence", 60), ("--target", "size"), ("--window", "0:99,:"), ("--indices", 0), ("--column", 1)],
    ids=str,
)
def test_rejected_run_writes_nothing(cli, unseen, tmp_path, option):
    cube = write_envi(tmp_path / "cube.img", unseen.spectra.values.T.reshape(184, 20, 30), unseen.wavelength.values)
    cli("run", cube, "-o", tmp_path / "out", "--samples", 100, *option, fails=True)
    assert not (tmp_path / "out").exists()


def test_too_many_bands_are_rejected_before_the_simulation(tmp_path, monkeypatch, forbid_training):
    def simulate(*arguments, samples, **settings):
        assert samples == 1
        return grsir.simulate(*arguments, samples=samples, **settings)

    monkeypatch.setattr(group_training, "simulate", simulate)
    values = np.random.default_rng(0).uniform(0.4, 0.5, (4800, 4, 4)).astype("float32")
    cube = write_envi(tmp_path / "cube.img", values, np.linspace(1, 2.5, 4800))
    with pytest.raises(grsir.InputError, match="at most 4096"):
        grsir.run(cube, tmp_path / "out")


def test_cube_options_are_rejected_for_tables(cli, batch, tmp_path):
    stderr = cli("run", batch.output.parent / "sites.csv", "-o", tmp_path, "--window", "0:1,:", fails=True).stderr
    assert "leave out --window" in stderr


def test_run_takes_inputs_in_memory_and_continues_past_failures(unseen, polar, tmp_path):
    values, wavelength = unseen.spectra.values.reshape(20, 30, 184), unseen.wavelength.values
    array = xr.DataArray(values, {"wavelength": wavelength}, ("y", "x", "wavelength"), name="array")
    omega = SimpleNamespace(name="ORB0041_1", cube_rf=values[:10], lam=wavelength)
    visible = write_envi(tmp_path / "visible.img", values.T[:20], np.linspace(0.4, 0.7, 20))
    frame = pd.DataFrame(unseen.spectra.values, columns=wavelength)
    settings = {"database": polar.isel(sample=slice(500)), "targets": SIZE, "training": {"ideal": True}}
    result = grsir.run(
        [visible, array, omega, values, frame], tmp_path, suffix=".nc", quantity="reflectance", **settings
    )
    assert [record["status"] for record in result.maps] == ["failed", "mapped", "mapped", "failed"]
    assert "wavelength" in result.maps[3]["error"]
    assert "visible.img was not mapped" in result.report.read_text()
    for name in ("array", "ORB0041_1"):
        estimates = xr.load_dataset(tmp_path / f"{name}.nc")[SIZE].values
        assert compute_median_error(estimates, unseen[SIZE].values[: estimates.size]) < 0.25
    assert compute_median_error(pd.read_csv(tmp_path / "spectra.csv")[SIZE], unseen[SIZE].values) < 0.25


def test_single_cube_in_memory_is_not_taken_for_a_list(unseen, tmp_path):
    values, wavelength = unseen.spectra.values.reshape(20, 30, 184), unseen.wavelength.values
    array = xr.DataArray(values, {"wavelength": wavelength}, ("y", "x", "wavelength"))
    for cube in (array, SimpleNamespace(name="ORB0041_1", cube_rf=values, lam=wavelength)):
        with pytest.raises(grsir.InputError, match="0:20"):
            grsir.run(cube, tmp_path, window=(slice(0, 99), slice(None)))
