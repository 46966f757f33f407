"""Offsets between overlapping synthetic maps, and their removal."""

import numpy as np
import pytest
from affine import Affine

import grsir
from grsir.core.cube import Grid
from grsir.io.maps.files import open_map_writer, read_layout
from grsir.io.maps.layout import Layer, MapLayout, build_layers
from synthetic_maps import SOUTH, read_layers

SIZE, FRACTION = Layer("grain_um", "um", "log"), Layer("ice_fraction")
TRUTH = np.random.default_rng(0).lognormal(5, 0.5, (6, 50))


def write_strip(directory, start, estimates, layer=SIZE, level="good"):
    """Write values, lower and upper bounds as a map whose first column is column `start` of a common grid."""
    grid, path = Grid(Affine(1000, 0, 1000 * start, 0, -1000, 0), SOUTH), directory / f"from{start}.tif"
    assessment = {"level": level, "headline": ""}
    layout = MapLayout(*np.shape(estimates)[1:], build_layers([layer], []), grid, {"ls": 0}, verdict=assessment)
    with open_map_writer(path, layout) as write:
        write(layout.full_window, np.array(estimates, np.float32))
    return path


def write_biased_strip(directory, start, stop, bias, **options):
    """Write part of the `TRUTH` times `bias`, with intervals of a factor of 1.3 either way."""
    value = TRUTH[:, start:stop] * bias
    return write_strip(directory, start, [value, value / 1.3, value * 1.3], **options)


def test_command_prints_the_ratio_of_each_overlapping_pair(tmp_path, cli):
    maps = [write_biased_strip(tmp_path, *strip) for strip in [(0, 20, 1), (15, 35, 1.5), (30, 50, 1.2)]]
    lines = cli("mosaic", *maps, "-o", tmp_path / "mosaic.tif").stdout.splitlines()
    assert [line.split()[1:] for line in lines[2:]] == [
        [str(maps[1]), str(maps[0]), "30", "1.5"],
        [str(maps[2]), str(maps[1]), "30", "0.8"],
    ]


def test_ratio_is_measured_across_tiles_despite_outliers(tmp_path):
    rng = np.random.default_rng(0)
    first = rng.lognormal(5, 1, (300, 400))
    second = first[:, 300:] * rng.lognormal(np.log(1.4), 0.1, (300, 100)) * rng.choice([1, 1e3, 1e-3], (300, 100))
    maps = [write_strip(tmp_path, start, [value] * 3) for start, value in [(0, first), (300, second)]]
    (overlap,) = grsir.mosaic(maps, tmp_path / "mosaic.nc").provenance["overlaps"]
    assert overlap["ratio"] == pytest.approx(1.4, rel=0.01)
    assert overlap["pixels"] == pytest.approx(30_000, rel=0.03)


def test_equalize_removes_and_records_the_offsets(tmp_path, cli):
    biases = np.array([1, 1.5, 0.8])
    maps = [
        write_biased_strip(tmp_path, start, start + 20, bias) for start, bias in zip((0, 15, 30), biases, strict=True)
    ]
    cli("mosaic", *maps, "-o", tmp_path / "mosaic.tif", "--equalize")
    mean_bias = biases.prod() ** (1 / 3)
    np.testing.assert_allclose(read_layers(tmp_path / "mosaic.tif", "grain_um")[0], mean_bias * TRUTH, rtol=1e-5)
    records = read_layout(tmp_path / "mosaic.tif").provenance["equalization"]
    np.testing.assert_allclose([record["ratio"] for record in records], mean_bias / biases, rtol=1e-5)


def test_equalized_interval_still_covers_the_truth_of_a_correct_map(tmp_path):
    maps = [write_biased_strip(tmp_path, 0, 30, 1), write_biased_strip(tmp_path, 20, 50, 4)]
    grsir.mosaic(maps, tmp_path / "mosaic.tif", equalize=True)
    low, high = read_layers(tmp_path / "mosaic.tif", "grain_um_low", "grain_um_high")[:2]
    assert ((low < TRUTH) & (high > TRUTH))[:, :20].all()  # although the values there were doubled


def test_disconnected_groups_are_equalized_separately(tmp_path, caplog):
    strips = [(0, 10, 1), (5, 15, 4), (20, 30, 9), (25, 35, 1), (34, 50, 7)]  # the last overlap is too small to use
    maps = [write_biased_strip(tmp_path, *strip) for strip in strips]
    records = grsir.mosaic(maps, tmp_path / "mosaic.tif", equalize=True).provenance["equalization"]
    np.testing.assert_allclose([record["ratio"] for record in records], [2, 1 / 2, 1 / 3, 3, 1], rtol=1e-5)
    assert [record["group"] for record in records] == [1, 1, 2, 2, 3]
    assert "3 groups" in caplog.text


def test_untrusted_map_does_not_shift_trusted_ones(tmp_path):
    maps = [write_biased_strip(tmp_path, 0, 30, 1), write_biased_strip(tmp_path, 20, 50, 4, level="bad")]
    grsir.mosaic(maps, tmp_path / "mosaic.tif", equalize=True)
    np.testing.assert_allclose(read_layers(tmp_path / "mosaic.tif", "grain_um")[0], TRUTH, rtol=1e-5)


def test_equalized_fractions_stay_between_0_and_1(tmp_path):
    first, second = np.tile([[[0.95, 0.6, 0.3, 0.3]], [[0.7, 0.7, 0.5, 0.05]]], (1, 6, 1))
    maps = [
        write_strip(tmp_path, start, np.clip([value, value - 0.1, value + 0.1], 0, 1), FRACTION)
        for start, value in [(0, first), (2, second)]
    ]
    layout = grsir.mosaic(maps, tmp_path / "mosaic.tif", equalize=True)
    assert layout.provenance["overlaps"][0]["difference"] == pytest.approx(0.4)
    value, low, high = read_layers(tmp_path / "mosaic.tif", *layout.names[:3])[:3]
    np.testing.assert_allclose(value[0], [1, 0.8, 0.5, 0.5, 0.3, 0], atol=1e-6)
    assert ((low >= 0) & (low <= value) & (value <= high) & (high <= 1)).all()
