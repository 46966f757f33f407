"""Every documented plot function works with an Axes and without one."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib.figure import Figure

import grsir
from grsir.comparison import compare_scene, compare_spectrum
from grsir.figures import comparison, diagnostics, maps, seasons

FORMAT_2 = Path(__file__).parents[1] / "released" / "format_2"
MAP = FORMAT_2 / "projected.tif"
FUNCTIONS = {
    "map": [maps.plot_value, maps.plot_uncertainty, maps.plot_quality, maps.plot_terrain, maps.plot_misfit],
    "model": [
        diagnostics.plot_link,
        diagnostics.plot_predictions,
        diagnostics.plot_direction,
        diagnostics.plot_tuning,
        diagnostics.plot_band_importance,
    ],
    "table": [seasons.plot_seasons, seasons.plot_retreat],
    "spectrum": [comparison.plot_spectra, comparison.plot_residual],
    "scene": [comparison.plot_index_space, comparison.plot_index_histogram, comparison.plot_misses],
}


@pytest.fixture(scope="module")
def inputs():
    model, spectra = grsir.load_model(FORMAT_2 / "one_index.npz"), grsir.read_spectra(FORMAT_2 / "spectra.nc")
    return {
        "map": MAP,
        "model": model,
        "table": pd.read_csv(FORMAT_2 / "stats.csv").assign(ls=200),
        "spectrum": compare_spectrum(model, spectra, row=20),
        "scene": compare_scene(model, spectra),
    }


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("kind", "function"), [(kind, function) for kind, functions in FUNCTIONS.items() for function in functions]
)
def test_plot_function_creates_figure_without_axes(inputs, kind, function):
    result = function(inputs[kind])
    assert plt.get_fignums() == [result.figure.number]
    assert result.axes.has_data()


@pytest.mark.parametrize("form", ["first", "keyword last", "all keywords"])
def test_plot_function_draws_on_passed_axes(form):
    ax = Figure().subplots()
    args, kwargs = {
        "first": ((ax, MAP), {}),
        "keyword last": ((MAP,), {"ax": ax}),
        "all keywords": ((), {"ax": ax, "source": MAP}),
    }[form]
    assert maps.plot_value(*args, **kwargs).axes is ax
    assert not plt.get_fignums()


def test_plot_quality_adds_legend_to_new_figure():
    (legend,) = maps.plot_quality(MAP).figure.legends
    assert "good" in [text.get_text() for text in legend.get_texts()]


def test_plot_function_closes_new_figure_on_error():
    with pytest.raises(grsir.InputError, match="no parameter 'salt'"):
        maps.plot_value(MAP, "salt")
    assert not plt.get_fignums()
