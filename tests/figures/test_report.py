"""The HTML report, read as its text."""

from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import grsir
from grsir.apply.verdict import Verdict
from grsir.comparison import summarize_fit
from grsir.figures.report import MAX_ROWS, write_report
from synthetic_maps import make_polar_grid, write_synthetic_map

FORMAT_1_MODEL = Path(__file__).parents[1] / "released" / "format_1" / "one_index.npz"
MARKUP = "<img src=x onerror=alert(1)> $a^$ {{ 7 * 7 }}"
PYTHON_RECIPE = '[model]\nname = "python"\nfunction = "absent.py:f"\n[parameters]\nco2_grain_um = [1, 2]'
GOOD, BAD = Verdict("good", "It fits."), Verdict("bad", "Do not trust it.", ["A finding."], ["Give `noise=`."])


class Page(HTMLParser):
    """The links, the text nodes and the table rows of a report."""

    def __init__(self, html):
        super().__init__()
        self.sources, self.nodes, self.rows, self._label = [], [], [], None
        self.feed(html)
        self.text = " ".join(" ".join(self.nodes).split())

    def handle_starttag(self, tag, attrs):
        self.sources += [value for key, value in attrs if key in ("src", "href")]
        if tag == "tr":
            self.rows.append({})
        elif tag in ("td", "th"):
            self._label = dict(attrs).get("data-label", "name")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._label = None

    def handle_data(self, data):
        self.nodes.append(data.strip())
        if self._label:
            self.rows[-1][self._label] = " ".join(f"{self.rows[-1].get(self._label, '')} {data}".split())

    def get_column(self, label):
        return {row["name"]: row[label] for row in self.rows if label in row}


def render_page(directory, **arguments):
    defaults = {"title": "A run", "links": [Figure((1, 1))] * 4, "command": "grsir run"}
    write_report(directory / "report.html", **defaults | arguments)
    return Page((directory / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def markup_page(tmp_path_factory):
    """A report in which every name that the user gives is markup."""
    directory, model = tmp_path_factory.mktemp("markup"), grsir.load_model(FORMAT_1_MODEL)
    model = replace(
        model,
        parameters=(replace(model.parameters[0], name=MARKUP), *model.parameters[1:]),
        scores=[model.scores[0] | {"parameter": MARKUP}, *model.scores[1:]],
    )
    quality = np.repeat([0, 1, 2, 10, 4], [40, 10, 20, 5, 25]).reshape(10, 10)
    value, grid = np.where(quality, np.nan, 5.0), make_polar_grid(10, 1000)
    path = write_synthetic_map(directory / "R&D $^$.tif", value, grid=grid, quality=quality, name=MARKUP)
    texts = {"title": MARKUP, "assumptions": [f"Assumed {MARKUP}"], "command": f"grsir run '{MARKUP}'"}
    return render_page(directory, maps=[path], models=[model], links=(), figures={"A caption": Figure()}, **texts)


@pytest.fixture(scope="module")
def spectra(unseen):
    return grsir.read_spectra(unseen.isel(sample=slice(50)))


@pytest.fixture(scope="module")
def map_page(tmp_path_factory, polar_model, unseen, spectra):
    """A report on a map in which only the CO2 grain size varies."""
    directory = tmp_path_factory.mktemp("map")
    truth = {
        "co2_grain_um": np.geomspace(3e3, 5e4, 36),
        "h2o_fraction": 7e-4,
        "h2o_grain_um": 150,
        "dust_fraction": 2e-4,
    }
    values = grsir.simulation.spectra_at(unseen, truth).reshape(6, 6, -1)
    cube = xr.DataArray(values, {"wavelength": polar_model.bands.wavelength}, ("y", "x", "wavelength"))
    grsir.write_map(polar_model, cube, directory / "map.tif", quantity="reflectance")
    fits = [summarize_fit(polar_model, spectra)]
    return render_page(directory, maps=[directory / "map.tif"], models=[polar_model], fits=fits)


def test_report_loads_no_other_file(markup_page):
    assert all(source.startswith(("data:image/png;base64,", "#")) for source in markup_page.sources)
    # The further figure, three panels, the band importance and the link.
    assert sum(source.startswith("data:") for source in markup_page.sources) == 6


def test_report_escapes_user_text(markup_page):
    assert {MARKUP, "R&D $^$.tif", "A caption", f"Assumed {MARKUP}", f"grsir run '{MARKUP}'"} <= set(markup_page.nodes)


def test_report_counts_flags(markup_page):
    expected = {"no data": 10, "foreign surface": 25, "beyond trained range": 25, "bands bridged": 5}
    assert {label: markup_page.rows[-1][label] for label in expected} == {
        label: f"{count} ({count} %)" for label, count in expected.items()
    }


def test_report_says_that_older_model_cannot_check_fit(markup_page, map_page):
    assert "The fit was not checked" in markup_page.text
    assert "The fit was not checked" not in map_page.text


@pytest.mark.parametrize("label", ["precision", "contrast", "neighbours"])
def test_report_marks_scores_that_older_model_lacks(markup_page, label):
    assert set(markup_page.get_column(label).values()) == {"not recorded"}


@pytest.mark.parametrize(("label", "key"), [("error", "error"), ("neighbours", "knn_error")])
def test_report_gives_normalised_errors(polar_model, map_page, label, key):
    assert map_page.get_column(label) == {score["parameter"]: f"{score[key]:.3f}" for score in polar_model.scores}


def test_report_gives_precision_in_percent(polar_model, map_page):
    percent = float(map_page.get_column("precision")["co2_grain_um"].removesuffix(" %"))
    assert percent == pytest.approx(100 * polar_model.scores[0]["precision"], rel=0.05)  # two significant figures


def test_report_gives_contrast_as_factor(polar_model, map_page):
    factor = float(map_page.get_column("contrast")["co2_grain_um"].removeprefix("\N{MULTIPLICATION SIGN}"))
    assert factor == pytest.approx(np.exp(polar_model.scores[0]["contrast"]), abs=0.005)


def test_report_calls_only_true_variation_real(map_page):
    significance = map_page.get_column("that variation is")
    assert significance.pop("co2_grain_um") == "real"
    assert set(significance.values()) == {"not significant"}


def test_report_draws_simulations(map_page):
    assert "Typical: reduced χ²" in map_page.text
    assert "Simulated at co2_grain_um" in map_page.text


def test_report_lists_augmentation(polar_model, map_page):
    assert polar_model.provenance["settings"]["augmentation"] in map_page.nodes
    assert "a gain error of about 10 %" in map_page.text


def test_report_ranks_bands(polar_model, map_page):
    wavelength = polar_model.compute_band_importance()["h2o_fraction"].idxmax()
    assert f"h2o_fraction: {wavelength:.3f}," in map_page.text


@pytest.mark.parametrize(
    ("recipe", "has_database", "expected"),
    [
        (None, True, "The entry has co2_grain_um"),
        (None, False, "No spectra could be simulated"),
        (PYTHON_RECIPE, False, "your own Python"),
    ],
    ids=["table", "no table", "python recipe"],
)
def test_report_without_runnable_recipe(polar_model, polar, spectra, tmp_path, recipe, has_database, expected):
    model = replace(polar_model, recipe=recipe)
    fit = summarize_fit(model, spectra, polar if has_database else None)
    assert expected in render_page(tmp_path, models=[model], fits=[fit]).text


def test_report_lists_estimates_of_table(polar_model, spectra, tmp_path):
    table, path = grsir.predict(polar_model, spectra), tmp_path / "spectra.csv"
    table.loc[0, ["co2_grain_um", "co2_grain_um_low", "co2_grain_um_high"]] = 12_345, 9000, np.inf
    table.loc[1, ["co2_grain_um", "co2_grain_um_low", "co2_grain_um_high"]] = np.nan, 0, np.inf
    table.loc[2, ["co2_grain_um", "co2_grain_um_low", "co2_grain_um_high"]] = np.nan
    page = render_page(tmp_path, tables={path: table}, verdicts={path: GOOD}, models=[polar_model])
    cells = list(page.get_column("co2_grain_um").values())
    assert cells[:3] == ["12,300 (9,000 to ∞)", "unconstrained", "\N{EN DASH}"]
    assert len(cells) == MAX_ROWS


def test_report_shows_worst_of_many_inputs_first(tmp_path, monkeypatch):
    monkeypatch.setattr("grsir.figures.report.MAX_MAPS_DRAWN", 1)
    paths = [tmp_path / f"{number}.tif" for number in range(200)]
    write_synthetic_map(paths[150], np.full((4, 4), 5.0))
    verdicts = dict.fromkeys(paths, GOOD) | {paths[150]: BAD}
    page = render_page(tmp_path, maps=paths, verdicts=verdicts, models=[])
    assert page.text.split("A run ")[-1].startswith(BAD.headline)
    assert list(page.get_column("verdict").items())[:2] == [("150.tif", BAD.headline), ("0.tif", GOOD.headline)]
    assert len(page.get_column("verdict")) == MAX_ROWS


def test_report_truncates_failures_of_empty_run(tmp_path):
    path = write_synthetic_map(tmp_path / "empty.tif", np.full((4, 4), np.nan), quality=np.ones((4, 4)))
    page = render_page(tmp_path, maps=[path], models=[], failures=["A cube was not mapped."] * 100)
    assert "Nothing was mapped" in page.text
    assert "100 of 101 inputs" in page.text
    assert page.text.count("A cube was not mapped") == MAX_ROWS
