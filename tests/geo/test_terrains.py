"""Terrains through mosaics, statistics and the seasonal curves."""

import numpy as np
import pytest

import grsir
from grsir.figures.seasons import draw_seasons_figure
from grsir.io.maps.files import read_layout
from synthetic_maps import (
    RADIUS,
    TERRAINS,
    compute_south_lonlat,
    compute_swath_xy,
    make_polar_grid,
    read_layers,
    write_synthetic_map,
    write_terrain_map,
)

GRID = make_polar_grid(8, 1000)
GROUND, ICE, SLAB, NONE = 1, 2, 3, np.nan


def test_only_maps_with_the_winning_terrain_are_blended(tmp_path):
    #          agree  outvoted  tie     foreign  in range  nothing
    votes = [
        ([ICE, ICE, ICE, ICE, ICE, NONE], 100, 0.02),
        ([ICE, GROUND, SLAB, NONE, ICE, NONE], 400, 0.01),
        ([ICE, GROUND, GROUND, NONE, GROUND, NONE], 200, 0.03),
    ]
    out_of_range = np.array([[0, 0, 0, 0, 4, 0]])
    maps = [
        write_terrain_map(
            tmp_path / f"{size}.tif", [codes], size, grid=GRID, misfit=misfit, flags=out_of_range * (size != 200)
        )
        for codes, size, misfit in votes
    ]
    for order in (maps, maps[::-1]):
        grsir.mosaic(order, tmp_path / "mosaic.nc", overwrite=True)
        names = "terrain", "grain_um", "quality", "count", "misfit", "disagreement"
        terrain, size, quality, count, misfit, disagreement = read_layers(tmp_path / "mosaic.nc", *names)[:6]
        np.testing.assert_array_equal(terrain, [[ICE, GROUND, SLAB, ICE, GROUND, NONE]])
        np.testing.assert_allclose(size, [[200, np.nan, np.nan, 100, np.nan, np.nan]], rtol=1e-5)
        assert quality.tolist() == [[0, 2, 2, 0, 2, 2]]
        assert count.tolist() == [[3, 2, 1, 1, 1, 0]]
        np.testing.assert_allclose(misfit, [[0.03, 0.03, 0.01, 0.02, 0.03, 0.03]], rtol=1e-6)
        np.testing.assert_allclose(disagreement * 3, [[0, 1, 2, 2, 2, 0]], rtol=1e-6)


def test_terrains_are_matched_by_name(tmp_path):
    first = write_terrain_map(tmp_path / "a.tif", [[GROUND, ICE]], 5, grid=GRID)
    other_codes = {"terrain": [[3, 1, 2]], "terrains": ("ice", "frost", "ground")}
    second = write_synthetic_map(tmp_path / "b.nc", [[np.nan, 5, np.nan]], grid=GRID, **other_codes)
    assert grsir.mosaic([first, second], tmp_path / "mosaic.tif").terrains == (*TERRAINS, "frost")
    assert read_layout(tmp_path / "mosaic.tif").get_layer("grain_um").terrain == "ice"
    terrain, disagreement, _, _ = read_layers(tmp_path / "mosaic.tif", "terrain", "disagreement")
    assert terrain.tolist() == [[GROUND, ICE, 4]]
    assert not disagreement.any()


def test_disagreement_is_reported_without_terrains(tmp_path, cli):
    maps = [write_synthetic_map(tmp_path / f"{n}.tif", [[5, other]], grid=GRID) for n, other in enumerate([5, np.nan])]
    assert "disagree on the surface in 1 pixels" in cli("mosaic", *maps, "-o", tmp_path / "mosaic.tif").output
    assert read_layers(tmp_path / "mosaic.tif", "disagreement")[0].tolist() == [[0, 0.5]]


def test_statistics_exclude_flagged_pixels(tmp_path, cli):
    codes, flags = [[ICE, ICE, ICE, ICE, GROUND, GROUND, SLAB, NONE]], np.array([[0, 8, 4, 4, 0, 0, 4, 0]])
    path = write_terrain_map(tmp_path / "map.tif", codes, [[10, 10, 900, 900, 0, 0, 0, 0]], grid=GRID, flags=flags)
    (row,) = grsir.region_stats(path).to_dict("records")
    expected = {"area_km2": 2, "median": 10, "q75": 10, "typical_low": 10 / 1.2, "typical_high": 12, "observed_km2": 8}
    expected |= {"area_km2_ice": 2, "area_km2_ground": 2, "area_km2_slab": 0, "flagged": 4 / 8}
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert "slab km2" in cli("stats", path).stdout


def write_retreating_cap(directory):
    """Write ten swaths of a cap that retreats from 80 to 87 degrees south. Return them and the cap's areas in km²."""
    rng, maps, edges = np.random.default_rng(0), [], np.linspace(-80, -87, 10)
    for number, edge in enumerate(edges):
        lonlat = np.array(
            compute_south_lonlat(*compute_swath_xy(130, 110, 14_000, rng.uniform(0, 360), rng.normal(0, 2e4, 2), 0.1))
        )
        codes = np.select([lonlat[1] < edge - 1, lonlat[1] < edge], [ICE, SLAB], GROUND).astype(float)
        lonlat[:, 50 + number], codes[50 + number] = 0, np.nan  # a dropped scan
        size, flags = rng.lognormal(9 - number / 10, 0.2, codes.shape), np.isnan(codes)
        path, ls = directory / f"swath{number}.tif", (310 + 8 * number) % 360
        maps.append(write_terrain_map(path, codes, size, lonlat=lonlat, flags=flags, misfit=0.01, factor=1.6, ls=ls))
    return maps, 2 * np.pi * (RADIUS / 1000) ** 2 * (1 + np.sin(np.radians(edges)))


def test_seasonal_curve_recovers_the_retreat(tmp_path):
    maps, cap = write_retreating_cap(tmp_path)
    table = grsir.region_stats(maps[::-1])
    curves = {line.get_label(): line.get_xydata().T for line in draw_seasons_figure(table).axes[0].lines}
    np.testing.assert_array_equal(curves["ice"][0], 310 + 8 * np.arange(10))
    assert np.abs(curves["all but ground"][1] - cap).max() < 0.03 * cap.max()
