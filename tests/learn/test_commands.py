"""The commands train and evaluate."""

import json

import numpy as np
import pandas as pd
import pytest

import grsir
from grsir.io.tables.database_writing import write_database

SIZE = "co2_grain_um"


@pytest.fixture(scope="module")
def directory(polar, unseen, tmp_path_factory):
    directory = tmp_path_factory.mktemp("commands")
    for name, database in {"db": polar, "small": polar.isel(sample=slice(60)), "test": unseen}.items():
        write_database(database, directory / f"{name}.nc")
    return directory


@pytest.fixture(scope="module")
def training_result(cli, directory):
    return cli(
        "train", directory / "db.nc", "-o", directory / "model.npz", "--target", SIZE, "--ideal", "--gain", "0.02"
    )


def test_train_prints_scores_baseline_and_augmentation(training_result):
    assert all(word in training_result.stdout for word in (SIZE, "neighbours", "contrast"))
    assert "Augmentation: noise 0.003, gain 0.02." in training_result.stderr


def test_train_records_perturbations(training_result, directory):
    errors = grsir.load_model(directory / "model.npz").provenance["settings"]["errors"]
    assert errors.items() >= {"gain": 0.02, "tilt": 0}.items()


def test_evaluate_agrees_with_predict(cli, training_result, directory, unseen):
    arguments = directory / "model.npz", directory / "test.nc"
    (score,) = json.loads(cli("evaluate", *arguments, "--json").stdout)["scores"]
    cli("predict", *arguments, "-o", directory / "out.csv", "--keep-flagged")
    table, truth = pd.read_csv(directory / "out.csv"), unseen[SIZE].values
    layers = [SIZE, f"{SIZE}_low", f"{SIZE}_high", "quality", "flags", "misfit", "terrain", "reduced_chi2"]
    assert list(table) == ["spectrum", *layers]
    assert score["error"] == pytest.approx(
        np.sqrt(np.mean(np.log(table[SIZE] / truth) ** 2)) / np.log(truth).std(), rel=1e-4
    )
    assert score["rmse"] == pytest.approx(np.sqrt(np.mean((table[SIZE] - truth) ** 2)), rel=1e-4)
    assert score["error"] < 0.15


def test_plot_draws_trained_model(cli, training_result, directory):
    cli("plot", directory / "model.npz", "-o", directory / "link.svg")
    assert "Held-out error" in (directory / "link.svg").read_text()


def test_train_reads_arrays_from_separate_files(cli, polar, tmp_path):
    table = polar.isel(sample=slice(60))
    np.save(tmp_path / "spectra.npy", table.spectra.values)
    np.savetxt(tmp_path / "centres.txt", table.wavelength.values)
    table[[SIZE]].to_dataframe()[[SIZE]].to_csv(tmp_path / "parameters.csv", index=False)
    options = "--parameters", tmp_path / "parameters.csv", "--centres", tmp_path / "centres.txt", "--linear-scale", SIZE
    cli("train", tmp_path / "spectra.npy", *options, "--ideal", "-o", tmp_path / "model.npz")
    (parameter,) = grsir.load_model(tmp_path / "model.npz").parameters
    assert (parameter.scale, parameter.high) == ("linear", pytest.approx(float(table[SIZE].max())))


def test_train_keeps_every_wavelength_range(cli, polar, directory, tmp_path):
    ranges = "--wavelengths", "1.1:1.5", "--wavelengths", "2.2:2.5"
    cli("train", directory / "small.nc", "-o", tmp_path / "model.npz", "--ideal", "--target", SIZE, *ranges)
    centres = polar.wavelength.values
    expected = centres[((centres >= 1.1) & (centres <= 1.5)) | ((centres >= 2.2) & (centres <= 2.5))]
    np.testing.assert_array_equal(grsir.load_model(tmp_path / "model.npz").bands.wavelength, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "size"], "Choose from co2_grain_um"),
        (["--prior", "lasso"], "--prior must be one of none, ridge"),
        (["--indices", "0"], "from 1 to 64"),
        (["--indices", "many"], "'auto'"),
        (["--noise", "-1"], "positive"),
        (["--noise", "absent.csv"], "absent.csv"),
        (["--physics", "-1"], "--physics must be from 0 to 3, got -1"),
        (["--haze", "0.7:0.1"], "optical depth"),
        (["--gain", "8"], "gain must be in [0, 1], got 8"),
        (["--wavelengths", "1050:2600"], "micrometres"),
    ],
)
def test_train_names_invalid_option(cli, directory, tmp_path, options, message):
    assert message in cli("train", directory / "small.nc", "-o", tmp_path / "model.npz", *options, fails=True).stderr
    assert not (tmp_path / "model.npz").exists()


def test_python_error_names_keyword_and_no_option(polar):
    with pytest.raises(grsir.InputError, match=r"^`physics=` must be from 0 to 3, got 5\.$"):
        grsir.train(polar, physics=5)
