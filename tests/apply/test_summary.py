"""Counts of flags, and the verdict that follows from them."""

from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import grsir
from grsir.apply.summary import Summary, assess_map
from grsir.apply.verdict import PixelCounts, Verdict, assess_counts, combine_verdicts
from grsir.io.maps.files import read_layout
from grsir.model.parameter import Parameter

NAN, INF = np.nan, np.inf
# (estimate, low, high)
VALUE, WITHHELD, UNCONSTRAINED, LOWER_LIMIT = (5, 4, 6), (NAN, NAN, NAN), (NAN, -INF, INF), (5, 4, INF)
NAMES = [name + suffix for name in ("size", "dust") for suffix in ("", "_low", "_high")] + ["quality", "terrain"]


def summarize(rows, terrains=(), settings=None, **angles):
    """Count, in two blocks, rows of (count, size, dust, quality, terrain)."""
    terrain = terrains[-1] if terrains else None
    parameters = [Parameter(name, "1", "linear", 1, 9, terrain=terrain) for name in ("size", "dust")]
    model = SimpleNamespace(parameters=parameters, terrains=terrains, angles={"incidence": (60, 70)})
    pixels = np.array([[*size, *dust, *rest] for count, size, dust, *rest in rows for _ in range(count)])
    summary = Summary(model, [0, 1], settings or {})
    for block in np.array_split(pixels.T, 2, axis=1):
        summary.add(dict(zip(NAMES, block, strict=True)) | {"reduced_chi2": np.ones(block.shape[1])}, angles)
    return summary.report("cube")


@pytest.fixture
def get_log(caplog):
    caplog.set_level("INFO", "grsir")
    return lambda: [(record.levelname, record.getMessage()) for record in caplog.records]


def test_warning_names_the_parameter_and_ignores_fill(get_log):
    record = summarize([(60, WITHHELD, WITHHELD, 1, 0), (30, VALUE, WITHHELD, 4, 0), (10, VALUE, VALUE, 0, 0)])
    assert (record["total"], record["valid"], record["beyond_trained_range"]) == (100, 10, 30)
    ((level, message),) = get_log()
    assert level == "WARNING"
    assert "75 %" in message and "dust (1 to 9)" in message and "size" not in message


def test_angle_out_of_range_is_not_attributed_to_a_parameter(get_log):
    summarize([(10, WITHHELD, WITHHELD, 4, 0)], incidence=20)
    ((_, message),) = get_log()
    assert "the incidence (60 to 70 degrees)" in message and "dust" not in message


def test_known_ground_is_named_without_a_warning(get_log):
    rows = [(90, WITHHELD, WITHHELD, 2, 1), (6, WITHHELD, WITHHELD, 2, NAN), (4, VALUE, VALUE, 0, 2)]
    record = summarize(rows, ("ground", "ice"))
    assert record["terrains"] == {"ground": 90, "ice": 4}
    assert (record["valid"], record["foreign_surface"]) == (4, 6)
    ((level, message),) = get_log()
    assert level == "INFO" and message.startswith("90 %") and "are ground" in message


def test_unknown_surface_gets_advice(get_log):
    summarize([(20, WITHHELD, WITHHELD, 2, 1), (80, WITHHELD, WITHHELD, 2, NAN)], ("ground", "ice"))
    ((level, message),) = get_log()
    assert level == "WARNING" and "80 %" in message and "recipe" in message


@pytest.mark.parametrize(("poor_count", "expected"), [(10, "good"), (35, "care"), (60, "bad"), (100, "bad")])
def test_level_follows_the_fraction_of_poor_fits(poor_count, expected):
    record = summarize([(poor_count, WITHHELD, WITHHELD, 16, 0), (100 - poor_count, VALUE, VALUE, 0, 0)])
    assert (record["poor_fit"], record["valid"]) == (poor_count, 100 - poor_count)
    assert record["verdict"]["level"] == expected


def test_unconstrained_pixel_is_valid_only_with_another_value():
    record = summarize(
        [(7, VALUE, UNCONSTRAINED, 0, 0), (2, UNCONSTRAINED, UNCONSTRAINED, 0, 0), (91, VALUE, VALUE, 0, 0)]
    )
    assert (record["unconstrained"], record["valid"]) == (9, 98)
    assert "Unconstrained: 9 % dust, 2 % size." in record["verdict"]["findings"]


def test_mostly_open_intervals_need_care():
    verdict = summarize([(80, LOWER_LIMIT, VALUE, 0, 0), (20, VALUE, VALUE, 0, 0)])["verdict"]
    assert verdict["level"] == "care" and "only limits" in verdict["headline"] and "Widen" in verdict["advice"][0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "good"), ({"incomplete_fraction": 0.7}, "care"), ({"saturated_fraction": 0.4}, "care")],
)
def test_fill_is_harmless_but_missing_or_saturated_bands_are_not(settings, expected):
    record = summarize([(70, WITHHELD, WITHHELD, 1, 0), (30, VALUE, VALUE, 0, 0)], settings=settings)
    assert record["verdict"]["level"] == expected


@given(st.lists(st.integers(0, 1000), min_size=7, max_size=7))
def test_good_verdict_needs_values_for_four_fifths_of_the_observed_pixels(counts):
    valid, *withheld, _empty = counts
    is_good = assess_counts(PixelCounts(*counts)).level == "good"
    assert is_good == (valid > 0 and valid >= 0.8 * (valid + sum(withheld)))


def test_run_takes_its_worst_verdict():
    verdicts = {f"ice{index}": Verdict("good", "Fits.") for index in range(6)} | {
        "salt": Verdict("bad", "Do not trust.")
    }
    overall = combine_verdicts(verdicts)
    assert (overall.level, overall.headline) == ("bad", "Do not trust.")
    assert "salt" in overall.findings[0]


def write_test_map(model, spectra, path):
    cube = xr.DataArray(spectra.reshape(20, -1, 184), {"wavelength": model.bands.wavelength}, ("y", "x", "wavelength"))
    return grsir.write_map(model, cube, path, quantity="reflectance")


@pytest.mark.parametrize(("altered_count", "expected"), [(0, "good"), (140, "care"), (400, "bad")])
def test_stored_verdict_follows_the_fraction_with_an_unknown_band(
    polar_model, unseen, tmp_path, altered_count, expected
):
    spectra = unseen.spectra.values[:400].copy()
    spectra[:altered_count] *= 1 - 0.4 * np.exp(-np.square((polar_model.bands.wavelength - 1.75) / 0.15))
    record = write_test_map(polar_model, spectra, path := tmp_path / "map.tif")
    assert record["verdict"]["level"] == expected
    assert read_layout(path).verdict == record["verdict"]
    assert assess_map(path).findings == record["verdict"]["findings"]


def test_saturated_cube_is_not_good(polar_model, unseen, tmp_path):
    spectra = unseen.spectra.values[:400]
    clipped = np.minimum(spectra, np.quantile(spectra.max(axis=1), 0.4))
    assert write_test_map(polar_model, clipped, tmp_path / "map.tif")["verdict"]["level"] != "good"


def test_cube_that_mostly_lacks_bands_is_not_good(polar_model, unseen, tmp_path):
    spectra = unseen.spectra.values[:400].copy()
    spectra[:280, 10:170] = NAN
    record = write_test_map(polar_model, spectra, tmp_path / "map.tif")
    assert record["no_data"] == 280
    assert "lack too many bands" in record["verdict"]["headline"]
