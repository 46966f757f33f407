import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from affine import Affine
from rasterio.crs import CRS

import grsir
from grsir.core.cube import Grid
from synthetic_maps import LONLAT, RADIUS, compute_south_lonlat, compute_swath_xy, make_polar_grid, write_synthetic_map


def make_box(west, east, south, north):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def make_feature(name, *polygons):
    geometry = {"type": "MultiPolygon", "coordinates": list(polygons)}
    return {"type": "Feature", "properties": {"Name": name}, "geometry": geometry}


def make_collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


def compute_zone_km2(degrees, south, north):
    return (RADIUS / 1000) ** 2 * np.radians(degrees) * (np.sin(np.radians(north)) - np.sin(np.radians(south)))


CAP, WEDGE = compute_zone_km2(360, -90, -75), compute_zone_km2(50, -80, -68)
RING = [[lon, -75] for lon in range(-180, 181, 10)]
SHAPES = [
    ([[make_box(-180, 180, -90, -75)]], CAP),
    ([[make_box(0, 360, -90, -75)]], CAP),
    ([[RING]], CAP),
    ([[[[lon, -75] for lon in (270, 180, 90, 0, 270)]]], CAP),
    ([[[*RING, [180, -90], [-180, -90]]]], CAP),
    ([[[*RING, [180, -80], [-180, -80]]]], compute_zone_km2(360, -80, -75)),
    ([[RING, make_box(10, 60, -85, -78)]], CAP - compute_zone_km2(50, -85, -78)),
    ([[[[-100, -80], [100, -80], [100, -70], [0, -70], [-100, -70], [-100, -80]]]], compute_zone_km2(200, -80, -70)),
    ([[[[-170, -80], [170, -80], [170, -70], [0, -70], [-170, -70]]]], compute_zone_km2(340, -80, -70)),
    ([[[[-100, -80], [100, -80], [99.9, -70], [0, -70], [-99.9, -70]]]], compute_zone_km2(200, -80, -70)),
    ([[[[lon, -75 + 0.01 * np.cos(np.radians(lon))] for lon in range(-175, 180, 10)]]], CAP),
    ([[make_box(-20, 30, -80, -68)]], WEDGE),
    ([[make_box(340, 30, -80, -68)]], WEDGE),
    ([[make_box(340, 390, -80, -68)]], WEDGE),
    ([[make_box(160, -150, -80, -68)]], WEDGE),
    ([[make_box(160, 180, -80, -68)], [make_box(-180, -150, -80, -68)]], WEDGE),
]


@pytest.mark.parametrize("kind", ["stereographic", "swath", "geographic"])
def test_areas_match_analytic_values(tmp_path, kind):
    shape, georeferencing = {
        "stereographic": ((281, 281), {"grid": make_polar_grid(281, 10_000)}),
        "swath": ((340, 340), {"lonlat": compute_south_lonlat(*compute_swath_xy(340, 340, 9000, 25, bend=0.1))}),
        "geographic": ((60, 360), {"grid": Grid(Affine(1, 0, 0, 0, -0.5, -60), LONLAT)}),
    }[kind]
    regions = make_collection(*(make_feature(number, *polygons) for number, (polygons, _) in enumerate(SHAPES)))
    table = grsir.region_stats(write_synthetic_map(tmp_path / "map.tif", np.ones(shape), **georeferencing), regions)
    np.testing.assert_allclose(table["area_km2"], [area for _, area in SHAPES], rtol=0.01)


def test_duplicate_region_names_are_numbered(tmp_path):
    shapes = [make_feature(name, [make_box(0, 10 * n, -90, -80)]) for n, name in enumerate(["A", "A", "A (1)"], 1)]
    regions = make_collection(*shapes, {"type": "Feature", "properties": None, "geometry": None})
    grid = Grid(Affine(1, 0, 0, 0, -1, -80), LONLAT)
    table = grsir.region_stats(write_synthetic_map(tmp_path / "map.tif", np.ones((10, 40)), grid=grid), regions)
    assert dict(zip(table["region"], table["pixels"], strict=True)) == {"A (1) (1)": 100, "A (2)": 200, "A (1)": 300}


def test_many_regions_partition_the_pixels_in_bounded_memory(tmp_path):
    """Every edge runs through pixels' centres."""
    path = write_synthetic_map(
        tmp_path / "map.tif", np.ones((200, 300)), grid=Grid(Affine(0.25, 0, -0.125, 0, -0.25, 0.125), LONLAT)
    )
    corners = [(lon, lat) for lon in range(-3, 78, 3) for lat in range(-54, 3, 3)]
    regions = make_collection(*(make_feature(None, [make_box(lon, lon + 3, lat, lat + 3)]) for lon, lat in corners))
    tracemalloc.start()
    table = grsir.region_stats(path, regions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (table["pixels"].sum(), table["pixels"].max()) == (200 * 300, 144)
    assert peak < len(corners) * 200 * 300  # less than a mask for each


def test_ellipsoid_area_matches_wgs84(tmp_path):
    grid = Grid(Affine(0.5, 0, -180, 0, -0.5, 90), CRS.from_epsg(4326).to_wkt())
    table = grsir.region_stats(write_synthetic_map(tmp_path / "earth.tif", np.ones((360, 720)), grid=grid))
    assert table["area_km2"][0] == pytest.approx(510_065_622, rel=1e-4)  # the surface of WGS 84


def test_quantiles_of_a_large_map_are_close_to_the_exact_ones(tmp_path):
    value = np.sort(np.random.default_rng(0).lognormal(8, 1, 400_000)).reshape(800, 500)
    row = grsir.region_stats(write_synthetic_map(tmp_path / "map.tif", value)).iloc[0]
    assert row["pixels"] == value.size
    assert [row["q25"], row["median"], row["q75"]] == pytest.approx(np.percentile(value, [25, 50, 75]), rel=1e-3)


def test_dropped_scans_add_no_area(tmp_path):
    x, y = (np.delete(values, np.s_[5:15], axis=0) for values in compute_swath_xy(20, 10, 1000, 40))
    table = grsir.region_stats(
        write_synthetic_map(tmp_path / "swath.nc", np.ones(x.shape), lonlat=compute_south_lonlat(x, y))
    )
    assert table["area_km2"][0] == pytest.approx(100, rel=0.002)


def test_unflagged_pixels_are_weighted_by_area(tmp_path):
    # Three zones of 30 degrees, whose areas are as 0.5 : 0.366 : 0.134.
    value = np.repeat([[1.0, 1, 1, 1, 1000, np.nan], [2, 2, 2, 2, 1000, np.nan], [3, 3, 3, 3, 1000, np.nan]], 30, 0)
    quality = np.broadcast_to([0, 0, 0, 8, 2, 1], value.shape)
    path = write_synthetic_map(
        tmp_path / "map.nc", value, quality=quality, grid=Grid(Affine(1, 0, 0, 0, -1, 0), LONLAT), ls=10
    )
    with xr.open_dataset(path) as dataset:
        row = grsir.region_stats(dataset).iloc[0]
    assert (row["pixels"], row["q25"], row["q75"], row["ls"]) == (360, 1, 2, 10)
    assert row["flagged"] == pytest.approx(0.2)
    assert row["area_km2"] == pytest.approx(compute_zone_km2(4, -90, 0), rel=1e-3)


def test_command_writes_the_table_and_the_seasonal_curve(tmp_path, cli):
    maps = [
        write_synthetic_map(
            tmp_path / f"{ls}.tif", np.full((20, 20), ls), grid=make_polar_grid(20, 1e4), ls=ls, time="2005-03-01T10:00"
        )
        for ls in (350, 10)
    ]
    regions = tmp_path / "regions.geojson"
    shapes = make_collection(make_feature("=1+1 $é^$", [RING]), make_feature("_north", [make_box(0, 10, 70, 80)]))
    regions.write_text(json.dumps(shapes, ensure_ascii=False), encoding="utf-8-sig")
    result = cli("stats", *maps, "--regions", regions, "--json", "-o", tmp_path / "t.csv", "--plot", tmp_path / "s.svg")

    assert [row["median"] for row in json.loads(result.stdout)] == [350, None, 10, None]
    table = pd.read_csv(tmp_path / "t.csv")
    assert table["pixels"].tolist() == [400, 0, 400, 0]
    assert not table["region"][0].startswith("=")
    assert "_north" in (tmp_path / "s.svg").read_text(encoding="utf-8")
    assert "2005-03-01" in cli("stats", *maps).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not valid GeoJSON"),
        ("[1]", "not valid GeoJSON"),
        (json.dumps(make_collection()), "no regions"),
        (json.dumps({"type": "Point", "coordinates": [0, 0]}), "no area"),
        (json.dumps(make_feature("metres", [make_box(-1e5, 1e5, -1e5, 1e5)])), "geographic CRS"),
        (json.dumps(make_feature("wide", [make_box(0, 200, -80, -70)])), "either way round"),
    ],
)
def test_unusable_regions_are_refused(tmp_path, cli, content, cause):
    (tmp_path / "regions.json").write_text(content)
    path = write_synthetic_map(tmp_path / "map.tif", np.ones((2, 2)), grid=make_polar_grid(2, 1000))
    assert cause in cli("stats", path, "--regions", tmp_path / "regions.json", fails=True).output


@pytest.mark.parametrize("grid", [None, Grid(Affine(2, 0, 0, 0, -2, 0), 'LOCAL_CS["Arbitrary",UNIT["metre",1]]')])
def test_map_without_georeferencing_has_no_area(tmp_path, grid):
    path = write_synthetic_map(tmp_path / "map.tif", [[1, 2, 9]], grid=grid)
    row = grsir.region_stats(path).iloc[0]
    assert row["median"] == 2
    assert np.isnan(row["area_km2"])
    with pytest.raises(grsir.InputError, match="`geometry=`"):
        grsir.region_stats(path, make_feature("cap", [RING]))


@pytest.mark.parametrize(("north", "south"), [(90, 87), (-87, -90)])
def test_row_centred_on_a_pole_has_half_its_area(tmp_path, caplog, north, south):
    grid = Grid(Affine(1, 0, -180, 0, -1, north + 0.5), LONLAT)
    value = np.where(abs(np.arange(north, south - 1, -1)) == 90, 1, np.nan)[:, None].repeat(360, axis=1)
    path, cap = write_synthetic_map(tmp_path / "a.tif", value, grid=grid), compute_zone_km2(360, 89.5, 90)
    assert grsir.region_stats(path)["area_km2"][0] == pytest.approx(cap, rel=1e-3)
    everywhere = make_collection(make_feature("all", [make_box(-180, 180, -90, 90)]))
    assert grsir.region_stats(path, everywhere)["area_km2"][0] == pytest.approx(cap, rel=1e-3)
    grsir.mosaic(path, tmp_path / "m.tif", crs="IAU_2015:49930" if north > 0 else "IAU_2015:49935", resolution=2000)
    assert grsir.region_stats(tmp_path / "m.tif")["area_km2"][0] == pytest.approx(cap, rel=0.03)
    assert "no position" not in caplog.text
