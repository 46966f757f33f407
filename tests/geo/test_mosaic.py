import tracemalloc

import numpy as np
import pytest
import xarray as xr
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS

import grsir
from grsir.core.cube import Grid
from grsir.core.flags import POOR_FIT
from grsir.io.maps.files import read_layout
from synthetic_maps import (
    LONLAT,
    RADIUS,
    SOUTH,
    compute_centres,
    compute_south_lonlat,
    compute_swath_xy,
    make_polar_grid,
    read_layers,
    write_synthetic_map,
)

ONES = np.ones((4, 4))
GRID = make_polar_grid(4, 1000)


def make_numbered_image(shape):
    return np.arange(1, np.prod(shape) + 1).reshape(shape)


@settings(max_examples=12)
@given(
    heading=st.floats(0, 360),
    samples=st.sampled_from([2, 16, 40]),
    centre=st.sampled_from([(0, 0), (0, 3e5), (1e3, -3e5)]),
    bend=st.sampled_from([0, 0.2]),
)
def test_every_swath_pixel_keeps_its_position(tmp_path_factory, heading, samples, centre, bend):
    """Over the pole, across 0/360 and across 180."""
    directory = tmp_path_factory.mktemp("swath")
    x, y = compute_swath_xy(150, samples, 2000, heading, centre, bend)
    write_synthetic_map(directory / "swath.nc", make_numbered_image(x.shape), lonlat=compute_south_lonlat(x, y))
    layout = grsir.mosaic(directory / "swath.nc", directory / "mosaic.tif", resolution=900)

    assert CRS.from_wkt(layout.grid.crs_wkt) == CRS.from_wkt(SOUTH)
    number, count, east, north = read_layers(directory / "mosaic.tif", "grain_um", "count")
    filled = np.isfinite(number)
    source = number[filled].round().astype(int) - 1
    assert np.unique(source).size == x.size
    assert np.hypot(east[filled] - x.flat[source], north[filled] - y.flat[source]).max() < 0.8 * 2000
    assert filled.sum() * 900**2 == pytest.approx(x.size * 2000**2, rel=0.12 if samples == 2 else 0.015)
    np.testing.assert_array_equal(count, filled)


def test_uneven_scans_leave_no_holes(tmp_path):
    x, y = compute_swath_xy(60, 20, 1000, 0)
    y = y + np.random.default_rng(0).uniform(-200, 200, (60, 1))
    write_synthetic_map(tmp_path / "swath.tif", np.ones(x.shape), lonlat=compute_south_lonlat(x, y))
    grsir.mosaic(tmp_path / "swath.tif", tmp_path / "mosaic.tif", resolution=300)
    assert read_layers(tmp_path / "mosaic.tif", "count")[0][2:-2, 1:-1].mean() > 0.995


def test_gaps_stay_empty(tmp_path):
    x, y = (np.delete(values, np.s_[40:50], axis=0) for values in compute_swath_xy(120, 20, 1000, 30, bend=0.1))
    lonlat, value = np.array(compute_south_lonlat(x, y)), np.ones(x.shape)
    lonlat[:, 70:76] = lonlat[:, 10:15, 5:12] = lonlat[:, 95:, :6] = np.nan
    value[20:26, 8:14] = np.nan
    grsir.mosaic(write_synthetic_map(tmp_path / "swath.tif", value, lonlat=lonlat), tmp_path / "mosaic.tif")

    result, quality, east, north = read_layers(tmp_path / "mosaic.tif", "grain_um", "quality")
    valid = np.isfinite(value + lonlat[0])
    distance = np.hypot(east[..., None] - x[valid], north[..., None] - y[valid]).min(axis=-1)
    assert np.isnan(result[distance > 1100]).all()
    assert np.isfinite(result[distance < 450]).all()
    assert set(np.unique(quality)) == {0, 1, 2}


@pytest.mark.parametrize("centre", [(0, 0), (0, 2e5), (0, -2e5)])
@pytest.mark.parametrize("kind", ["swath", "grid"])
def test_geographic_mosaic_is_complete_across_pole_and_seam(tmp_path, centre, kind):
    grid = Grid(Affine(2000, 0, centre[0] - 5e4, 0, -2000, centre[1] + 5e4), SOUTH)
    x, y = compute_centres(grid, (50, 50))
    georeferencing = {"grid": grid} if kind == "grid" else {"lonlat": compute_south_lonlat(x, y)}
    write_synthetic_map(tmp_path / "a.tif", make_numbered_image(x.shape), **georeferencing)
    grsir.mosaic(tmp_path / "a.tif", tmp_path / "mosaic.tif", crs="IAU_2015:49900", resolution=0.1)

    number, lon, lat = read_layers(tmp_path / "mosaic.tif", "grain_um")
    east, north = 2 * RADIUS * np.tan(np.radians(90 + lat) / 2) * [np.sin(np.radians(lon)), np.cos(np.radians(lon))]
    outside = np.maximum(abs(east - centre[0]), abs(north - centre[1])) - 5e4
    assert np.isfinite(number[outside < -500]).all()
    assert np.isnan(number[outside > 500]).all()
    source = number[outside < -500].round().astype(int) - 1
    assert np.hypot(east[outside < -500] - x.flat[source], north[outside < -500] - y.flat[source]).max() < 1700


@pytest.mark.parametrize("crs", [None, "IAU_2015:49935"])
def test_longitudes_wrap_at_360(tmp_path, crs):
    west = write_synthetic_map(
        tmp_path / "w.tif", np.full((10, 20), 2), grid=Grid(Affine(0.5, 0, 350, 0, -0.5, -70), LONLAT)
    )
    east = write_synthetic_map(
        tmp_path / "e.tif", np.full((10, 20), 3), grid=Grid(Affine(0.5, 0, 0, 0, -0.5, -70), LONLAT)
    )
    grsir.mosaic([west, east], tmp_path / "mosaic.nc", crs=crs)
    value, x, y = read_layers(tmp_path / "mosaic.nc", "grain_um")
    lon, lat = compute_south_lonlat(x, y) if crs else (x, y)
    inside = (abs((lon + 180) % 360 - 180) < 9.8) & (abs(lat + 72.5) < 2.4)
    assert inside.mean() > 0.6
    np.testing.assert_allclose(value[inside], np.where(x < 0, 2, 3)[inside], rtol=1e-6)


@pytest.mark.parametrize(("lon", "lat", "code"), [(180, 10, 49915), (0, -20, 49910), (40, 80, 49930)])
def test_default_crs_suits_the_swath(tmp_path, lon, lat, code):
    line, sample = np.indices((20, 20)) * 0.05 - 0.5
    write_synthetic_map(
        tmp_path / "a.tif", np.ones((20, 20)), lonlat=((lon + sample / np.cos(np.radians(lat))) % 360, lat + line)
    )
    layout = grsir.mosaic(tmp_path / "a.tif", tmp_path / "mosaic.tif")
    assert CRS.from_wkt(layout.grid.crs_wkt) == CRS.from_wkt(CRS.from_user_input(f"IAU_2015:{code}").to_wkt())
    assert max(layout.lines, layout.samples) < 32
    assert read_layers(tmp_path / "mosaic.tif", "count")[0].sum() == pytest.approx(400, rel=0.1)


def test_default_crs_suits_a_swath_with_few_positions(tmp_path):
    lonlat = np.array(compute_south_lonlat(*compute_swath_xy(64, 10, 1000, 20, (1e5, 2e5))))
    lonlat[:, ::2] = np.nan
    layout = grsir.mosaic(
        write_synthetic_map(tmp_path / "a.tif", lonlat[0] * 0 + 1, lonlat=lonlat), tmp_path / "mosaic.tif"
    )
    assert CRS.from_wkt(layout.grid.crs_wkt) == CRS.from_wkt(SOUTH)


def test_single_projected_map_is_unchanged(tmp_path):
    grid = Grid(Affine(333.3, 0, 17, 0, -333.3, -5), SOUTH)
    path = write_synthetic_map(tmp_path / "a.tif", np.random.default_rng(0).uniform(1, 9, (700, 30)), grid=grid)
    layout = grsir.mosaic([path, path], tmp_path / "mosaic.tif")
    assert layout.grid.transform.almost_equals(grid.transform)
    names = "grain_um", "grain_um_low", "grain_um_high", "quality"
    np.testing.assert_allclose(read_layers(tmp_path / "mosaic.tif", *names), read_layers(path, *names), rtol=1e-6)
    assert (read_layers(tmp_path / "mosaic.tif", "count")[0] == 1).all()


def test_overlaps_are_blended_by_inverse_variance(tmp_path):
    #                   both     agree   open    flagged  only open  neither
    first = np.array([[100.0, 100.0, 100.0, 100.0, np.nan, np.nan]])
    second = np.array([[200.0, 100.0, 900.0, 900.0, 900.0, np.nan]])
    with np.errstate(divide="ignore"):
        factor = np.exp([[0.2, 0.1, np.inf, 0.01, np.inf, 1]])
    maps = [
        write_synthetic_map(tmp_path / "a.tif", first, grid=GRID, factor=np.exp(0.1), quality=[[0, 8, 0, 0, 1, 1]]),
        write_synthetic_map(tmp_path / "b.nc", second, grid=GRID, factor=factor, quality=[[0, 0, 0, 2, 0, 2]]),
    ]
    for order in (maps, maps[::-1]):
        grsir.mosaic(order, tmp_path / "mosaic.tif", overwrite=True)
        names = "grain_um", "grain_um_low", "grain_um_high", "quality", "count"
        value, low, high, quality, count, _, _ = (layer[0] for layer in read_layers(tmp_path / "mosaic.tif", *names))
        np.testing.assert_allclose(value, [100 * 2**0.2, 100, 100, 100, 900, np.nan], rtol=1e-5)
        side = np.sqrt(0.8 * 0.1**2 + 0.2 * 0.2**2 + 1.645**2 * 0.8 * 0.2 * np.log(2) ** 2)
        np.testing.assert_allclose(high[:5], [value[0] * np.exp(side), *[100 * np.exp(0.1)] * 3, np.inf], rtol=1e-5)
        np.testing.assert_allclose(low[:5], [*[100 * np.exp(-0.1)] * 4, 0], rtol=1e-5)
        assert quality.tolist() == [0, 8, 0, 0, 0, 2]
        assert count.tolist() == [2, 2, 1, 1, 1, 0]


@pytest.fixture
def maps(tmp_path):
    """Maps of Mars at three solar longitudes."""
    return [write_synthetic_map(tmp_path / f"{ls}.tif", ONES * ls, grid=GRID, ls=ls) for ls in (355, 5, 200)]


def test_mixed_or_empty_seasons_are_refused(tmp_path, cli, maps):
    output = tmp_path / "mosaic.tif"
    assert "--ls" in cli("mosaic", *maps, "-o", output, fails=True).output
    assert "widen --ls" in cli("mosaic", *maps, "-o", output, "--ls", "20:30", fails=True).output
    assert not output.exists()


def test_ls_selects_the_maps(tmp_path, cli, maps):
    output = tmp_path / "mosaic.tif"
    for arguments, count in [((*maps, "--ls", "0:360"), 3), ((*maps, "--ls", "350:10"), 2), (maps[:2], 2)]:
        cli("mosaic", *arguments, "-o", output, "--overwrite")
        assert (read_layers(output, "count")[0] == count).all()
    assert read_layout(output).observation == {"ls": 0, "ls_range": [355, 5]}


def test_season_is_not_checked_on_other_bodies(tmp_path, caplog):
    lonlat = np.indices((4, 4)) + 10.0
    flybys = [
        write_synthetic_map(tmp_path / f"{ls}.tif", ONES, lonlat=lonlat, body="Enceladus", ls=ls)
        for ls in (348, 32, None)
    ]
    grsir.mosaic(flybys, tmp_path / "mosaic.tif")
    assert read_layers(tmp_path / "mosaic.tif", "count")[0].max() == 3
    assert "solar longitude" not in caplog.text


def test_map_without_ls_is_reported(tmp_path, cli, maps):
    output = tmp_path / "mosaic.tif"
    undated = write_synthetic_map(tmp_path / "undated.tif", ONES, grid=GRID)
    assert "may be mixed" in cli("mosaic", maps[0], undated, "-o", output, "--overwrite").output
    assert (
        "undated.tif" in cli("mosaic", maps[0], undated, "-o", output, "--overwrite", "--ls", "1:9", fails=True).output
    )


def test_bad_requests_are_refused(tmp_path, cli):
    valid, output = write_synthetic_map(tmp_path / "a.tif", ONES, grid=GRID), tmp_path / "out.tif"
    for arguments, cause in [
        ((write_synthetic_map(tmp_path / "nowhere.tif", ONES),), "--geometry"),
        ((write_synthetic_map(tmp_path / "lost.tif", ONES, lonlat=(ONES * np.nan, ONES)),), "no usable latitudes"),
        ((valid, write_synthetic_map(tmp_path / "other.tif", ONES, grid=GRID, name="dust")), "They share: none"),
        ((valid, "--crs", "mars"), "not a CRS"),
        ((valid, "--crs", "EPSG:3031"), "on its planet"),
        ((valid, "--resolution", "0.01"), "coarser"),
        ((valid, "--resolution", "0"), "above zero"),
    ]:
        assert cause in cli("mosaic", *arguments, "-o", output, fails=True).output
    assert "also an input" in cli("mosaic", valid, "-o", valid, "--overwrite", fails=True).output
    assert not output.exists()


def test_memory_does_not_grow_with_the_number_of_maps(tmp_path):
    maps = [
        write_synthetic_map(tmp_path / f"{n}.tif", np.ones((150, 150)), grid=make_polar_grid(150, 1000))
        for n in range(20)
    ]
    peaks = []
    for count in (2, 20):
        tracemalloc.start()
        grsir.mosaic(maps[:count], tmp_path / f"mosaic{count}.tif")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_poor_fit_loses_to_a_good_fit_or_keeps_its_flag(tmp_path):
    poor = write_synthetic_map(tmp_path / "a.tif", [[900, 900]], grid=GRID, quality=POOR_FIT, reduced_chi2=40)
    good = write_synthetic_map(tmp_path / "b.nc", [[100, np.nan]], grid=GRID, quality=[[0, 1]], reduced_chi2=1.5)
    layout = grsir.mosaic([poor, good], tmp_path / "mosaic.tif")
    assert layout.names[3:] == ["quality", "count", "reduced_chi2", "disagreement"]
    layers = read_layers(tmp_path / "mosaic.tif", "grain_um", "quality", "reduced_chi2")[:3]
    np.testing.assert_allclose(layers, [[[100, 900]], [[0, POOR_FIT]], [[1.5, 40]]], rtol=1e-6)
    row = grsir.region_stats(tmp_path / "mosaic.tif").iloc[0]
    assert (row["pixels"], row["median"], row["flagged"]) == pytest.approx((1, 100, 0.5), rel=1e-6)


def test_unconstrained_estimate_keeps_its_interval(tmp_path):
    with xr.open_dataset(write_synthetic_map(tmp_path / "a.nc", [[np.nan, np.nan]], grid=GRID, quality=0)) as dataset:
        unconstrained = dataset.load()
    unconstrained["grain_um_low"][:], unconstrained["grain_um_high"][:] = 0, np.inf
    measured = write_synthetic_map(tmp_path / "b.tif", [[120, np.nan]], grid=GRID, quality=[[0, 1]])
    grsir.mosaic([unconstrained, measured], tmp_path / "mosaic.tif")
    layers = read_layers(tmp_path / "mosaic.tif", "grain_um", "grain_um_low", "grain_um_high", "quality")[:4]
    np.testing.assert_allclose(layers, [[[120, np.nan]], [[100, 0]], [[144, np.inf]], [[0, 0]]], rtol=1e-6)
    row = grsir.region_stats(tmp_path / "mosaic.tif").iloc[0]
    assert (row["pixels"], row["flagged"], row["unconstrained"]) == pytest.approx((1, 0, 0.5), rel=1e-6)


@pytest.mark.parametrize(
    "georeferencing", [{"grid": GRID}, {"lonlat": compute_south_lonlat(*compute_centres(GRID, (4, 4)))}]
)
def test_datasets_give_the_same_results_as_files(tmp_path, georeferencing):
    paths = [
        write_synthetic_map(tmp_path / f"{n}.nc", n * make_numbered_image((4, 4)), **georeferencing) for n in (1, 2)
    ]
    grsir.mosaic(paths, tmp_path / "files.tif")
    datasets = [xr.load_dataset(path).rename(y="row", x="column").chunk(row=2) for path in paths]
    stack = xr.concat([xr.load_dataset(path) for path in paths], "time")
    for maps in (datasets, stack):
        grsir.mosaic(maps, tmp_path / "datasets.tif", overwrite=True)
        np.testing.assert_array_equal(
            *(read_layers(tmp_path / f"{name}.tif", "grain_um") for name in ("files", "datasets"))
        )
        table = grsir.region_stats(maps)
        assert table["map"].is_unique
        assert table.drop(columns="map").equals(grsir.region_stats(paths).drop(columns="map"))


def test_dataset_without_a_verdict_is_assessed(tmp_path, caplog):
    path = write_synthetic_map(tmp_path / "a.nc", ONES, grid=GRID, quality=POOR_FIT, reduced_chi2=40)
    assert grsir.mosaic(xr.load_dataset(path).chunk(), tmp_path / "mosaic.tif").verdict["level"] == "bad"
    assert grsir.region_stats(xr.load_dataset(path))["verdict"].tolist() == ["bad"]
    assert caplog.text.count("map is not to be trusted") == 2


def test_map_of_a_cube_with_control_points_is_mosaicked_like_its_gridded_copy(tmp_path, shared, polar_model):
    layouts = []
    for name in ("bad", "twin"):
        dataset = grsir.map_cube(
            polar_model, shared / f"data/awkward/control_points/{name}.tif", quantity="reflectance"
        )
        layouts.append(grsir.mosaic(dataset, tmp_path / f"{name}.tif"))
    assert layouts[0].grid.transform.almost_equals(Affine(30, 0, 500_000, 0, -30, 4_200_000))
    assert CRS.from_wkt(layouts[0].grid.crs_wkt).to_epsg() == 32611
    np.testing.assert_array_equal(
        *(read_layers(tmp_path / f"{name}.tif", *layouts[0].names) for name in ("bad", "twin"))
    )


def write_assessed_map(directory, level):
    assessment = level and {"level": level, "headline": f"Headline for {level}."}
    return write_synthetic_map(directory / f"{level}.tif", ONES, grid=GRID, ls=10, assessment=assessment)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [(["good"], "good"), (["good", "care"], "care"), (["care", "bad", None], "bad"), (["good", None], None)],
)
def test_mosaic_stores_the_worst_verdict(tmp_path, levels, expected):
    grsir.mosaic([write_assessed_map(tmp_path, level) for level in levels], tmp_path / "mosaic.nc")
    assert grsir.region_stats(tmp_path / "mosaic.nc")["verdict"].tolist() == [expected]


@pytest.mark.parametrize(("command", "output"), [("mosaic", "out.tif"), ("stats", "out.csv")])
def test_commands_name_untrusted_inputs(tmp_path, cli, command, output):
    paths = [write_assessed_map(tmp_path, level) for level in ("good", "bad")]
    messages = cli(command, *paths, "-o", tmp_path / output).stderr
    assert "bad.tif is not to be trusted. Its verdict is: Headline for bad." in messages
    assert "good.tif" not in messages
