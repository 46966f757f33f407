"""Figures of a model, and its band importance."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import grsir
from grsir.apply.band_importance import compute_band_importance
from grsir.figures.diagnostics import model_figure, plot_band_importance, plot_direction

RELEASED = Path(__file__).parents[1] / "released"
RELEASED_MODELS = sorted(path for path in RELEASED.glob("format_*/*.npz") if path.with_suffix(".csv").exists())
BAND_CENTRES = {"first_depth": 1.3, "second_depth": 1.8}
BAND_WIDTH = 0.04


@pytest.fixture(scope="module")
def two_band_model():
    """A model of the depths of two synthetic absorption bands, on a continuum whose level varies."""
    rng, wavelength = np.random.default_rng(0), np.linspace(1, 2, 51)
    depths = {name: rng.uniform(0.05, 0.4, 600) for name in BAND_CENTRES}
    shapes = {name: np.exp(-np.square((wavelength - centre) / BAND_WIDTH)) for name, centre in BAND_CENTRES.items()}
    spectra = rng.uniform(0.4, 0.6, (600, 1)) * (1 - sum(np.outer(depths[name], shapes[name]) for name in depths))
    variables = {name: ("sample", values) for name, values in depths.items()}
    database = xr.Dataset({"spectra": (("sample", "wavelength"), spectra), **variables}, {"wavelength": wavelength})
    return grsir.train(database, noise=0.003, ideal=True)


def assert_nothing_clipped(figure):
    extent = figure.get_tightbbox()
    assert (extent.min >= 0).all()
    assert (extent.max <= figure.get_size_inches()).all()


def test_band_importance_lies_in_each_parameters_absorption_band(two_band_model):
    importance = compute_band_importance(two_band_model)
    for name, centre in BAND_CENTRES.items():
        assert importance[name].idxmax() == pytest.approx(centre, abs=0.021)
        assert importance[name][abs(importance.index - centre) < 2 * BAND_WIDTH].sum() > 0.75


def test_band_importance_finds_water_ice_band(polar_model):
    importance = compute_band_importance(polar_model)["h2o_fraction"]
    is_in_band = (importance.index > 1.45) & (importance.index < 1.65)
    assert importance[is_in_band].mean() > 2 * importance[~is_in_band].mean()


@pytest.mark.parametrize("path", RELEASED_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_band_importance_of_released_model_sums_to_one(path):
    model, importance = grsir.load_model(path), compute_band_importance(path)
    assert (importance.index.name, importance.columns.name) == ("wavelength", "parameter")
    assert importance.shape == (len(model.bands.wavelength), len(model.names))
    assert (importance >= 0).all(axis=None)
    np.testing.assert_allclose(importance.sum(), 1)


def test_plot_band_importance_labels_highest_peak(two_band_model):
    ax = plot_band_importance(Figure().subplots(), two_band_model, "second_depth")
    assert float(ax.texts[0].get_text()) == pytest.approx(BAND_CENTRES["second_depth"], abs=0.021)


def test_plot_direction_draws_weights_of_named_parameter(two_band_model):
    ax = plot_direction(Figure().subplots(), two_band_model, "second_depth")
    wavelength, weights = ax.lines[1].get_xydata().T
    assert wavelength[np.abs(weights).argmax()] == pytest.approx(BAND_CENTRES["second_depth"], abs=BAND_WIDTH)


@pytest.mark.parametrize("name", ["format_1/several_indices", "format_2/calibration"])
def test_model_figure_clips_nothing(name):
    assert_nothing_clipped(model_figure(grsir.load_model(RELEASED / f"{name}.npz"), title="A long title. " * 20))


def test_plot_command_draws_model_and_ranks_bands(two_band_model, cli, tmp_path):
    two_band_model.save(tmp_path / "model.npz")
    output = cli("plot", tmp_path / "model.npz", "-o", tmp_path / "link.png").stdout
    rankings = {line.split()[0]: float(line.split()[1]) for line in output.splitlines()[1:]}
    assert (tmp_path / "link.png").read_bytes().startswith(b"\x89PNG")
    assert rankings == pytest.approx(BAND_CENTRES, abs=0.021)
