import subprocess
import sys
from dataclasses import replace

import dask.array
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import xarray as xr
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from rasterio.crs import CRS

import grsir
from grsir import InputError
from grsir.core.cube import Grid
from grsir.io.maps.cf import to_dataset
from grsir.io.maps.files import list_map_sources, open_map, open_map_writer, read_layout
from grsir.io.maps.layout import Layer, MapLayout, build_layers
from synthetic_maps import LONLAT, SOUTH, compute_centres, make_polar_grid, write_synthetic_map, write_terrain_map

for_each_format = pytest.mark.parametrize("suffix", [".tif", ".nc"])
ROTATED = Grid(Affine(86.6, 50.0, -1234.5678901234, 50.0, -86.6, 1 / 3), SOUTH)
WESTWARD = Grid(Affine(1000, 0, 5e5, 0, -1000, 0), CRS.from_user_input("IAU_2015:49911").to_wkt())
LOCAL = CRS.from_proj4("+proj=eqc +lat_ts=-5 +lon_0=137.4 +R=3396036.8").to_wkt()
GRIDS = [
    make_polar_grid(5, 1000 / 3),
    ROTATED,
    Grid(Affine(0.1, 0, 35, 0, -0.1, -80), LONLAT),
    Grid(Affine(18, 0, 5, 0, -18, 7), LOCAL),
]
VALUES = np.where(np.eye(4, 5), np.nan, np.arange(20).reshape(4, 5) + 1)


@for_each_format
@pytest.mark.parametrize("grid", GRIDS)
def test_map_round_trips_names_units_and_georeferencing(tmp_path, suffix, grid):
    path = write_synthetic_map(tmp_path / f"carte été{suffix}", VALUES, grid=grid, ls=231.5, orbit="0041_1")

    layout = read_layout(path)
    assert layout.grid.transform == grid.transform
    assert CRS.from_wkt(layout.grid.crs_wkt) == CRS.from_wkt(grid.crs_wkt)
    assert layout.layers[0] == Layer("grain_um", "um", "log")
    assert layout.parameters == ["grain_um"]
    assert layout.observation == {"ls": 231.5, "orbit": "0041_1"}

    name = path if suffix == ".tif" else f'netcdf:"{path}":grain_um'
    with rasterio.open(name) as raster:
        assert raster.crs == CRS.from_wkt(grid.crs_wkt)
        assert raster.transform.almost_equals(grid.transform, 1e-9)
        assert raster.units[0] == "um"
        assert np.isnan(raster.nodata)
        np.testing.assert_array_equal(raster.read(1), VALUES)
    with xr.open_dataset(path) if suffix == ".nc" else rioxarray.open_rasterio(path, band_as_variable=True) as data:
        first = data[next(iter(data.data_vars))]
        assert first.attrs["long_name"] == "grain_um"
        assert first.rio.crs == CRS.from_wkt(grid.crs_wkt)
        assert first.rio.transform().almost_equals(grid.transform, 1e-9)
        np.testing.assert_array_equal(first, VALUES)
    assert list(tmp_path.iterdir()) == [path]


@for_each_format
@given(
    lines=st.integers(1, 40),
    samples=st.sampled_from([1, 7, 1000]),
    height=st.integers(3, 40),
    columns=st.integers(1, 3),
)
def test_windows_in_any_order_give_the_same_map(tmp_path_factory, suffix, lines, samples, height, columns):
    rng = np.random.default_rng(0)
    values = rng.random((2, lines, samples), np.float32)
    width = -(-samples // columns)
    windows = [
        (slice(top, min(top + height, lines)), slice(left, min(left + width, samples)))
        for top in range(0, lines, height)
        for left in range(0, samples, width)
    ]
    path = tmp_path_factory.mktemp("windows") / f"map{suffix}"
    with open_map_writer(path, MapLayout(lines, samples, [Layer("a"), Layer("b")])) as write:
        for index in rng.permutation(len(windows)):
            write(windows[index], values[:, *windows[index]])
    with open_map(path) as reader:
        assert reader.layout.grid is None
        np.testing.assert_array_equal([reader.read(name, reader.layout.full_window) for name in "ab"], values)
        np.testing.assert_array_equal(reader.read("b", np.s_[0:lines:3, 0:samples:2]), values[1, ::3, ::2])


@for_each_format
def test_parameters_may_have_reserved_layer_names(tmp_path, suffix):
    names = ["count", "misfit", "latitude", "quality", "terrain", "x1", "x1_low"]
    layers = build_layers([Layer(name, terrain="ice") for name in names], ["quality", "misfit", "terrain"])
    layout = MapLayout(2, 2, layers, GRIDS[0], {}, {}, "Mars", ("bare ground", "ice"))
    values = np.array([*range(10, 31), 0, 0.5, 2], np.float32)  # each layer holds a distinct value
    with open_map_writer(tmp_path / f"map{suffix}", layout) as write:
        write(layout.full_window, np.tile(values[:, None, None], (2, 2)))
    stored = read_layout(tmp_path / f"map{suffix}")
    assert (stored.layers, stored.body, stored.terrains) == (layout.layers, "Mars", layout.terrains)
    assert (stored.parameters, stored.get_interval_names("x1")) == (names, ["x1_low_", "x1_high"])

    grsir.mosaic(tmp_path / f"map{suffix}", tmp_path / f"mosaic{suffix}")
    table = grsir.region_stats(tmp_path / f"mosaic{suffix}")
    assert table["parameter"].tolist() == names
    np.testing.assert_allclose(table["median"], values[:21:3], rtol=1e-6)
    assert (table["area_km2_ice"] > 0).all()


def test_roles_are_inferred_from_names_in_version_0_1():
    names = ["count", "count_low", "count_high", "a_low", "quality", "latitude", "longitude"]
    released = xr.Dataset({name: (("y", "x"), VALUES) for name in names}, attrs={"provenance": "{}"})
    layout = read_layout(released)
    assert [layer.role for layer in layout.layers] == ["estimate", "low", "high", "estimate", *names[4:]]
    assert (layout.get_interval_names("count"), layout.body) == (names[1:3], "Mars")
    assert read_layout(released.drop_attrs()).body is None


@pytest.mark.parametrize("crs", ["IAU_2015:49935", "IAU_2015:49980", "IAU_2015:50300", "EPSG:3413", "EPSG:32622"])
def test_cf_grid_mapping_matches_crs(tmp_path, crs):
    grid = Grid(GRIDS[0].transform, CRS.from_user_input(crs).to_wkt())
    with xr.open_dataset(write_synthetic_map(tmp_path / "map.nc", VALUES, grid=grid)) as dataset:
        assert dataset.attrs["Conventions"] == "CF-1.9"
        mapping = {key: value for key, value in dataset["spatial_ref"].attrs.items() if "[" not in str(value)}
    if mapping["grid_mapping_name"] == "polar_stereographic":
        assert abs(mapping["latitude_of_projection_origin"]) == 90
    np.testing.assert_allclose(*(pyproj.Proj(system)(-48, 60) for system in (pyproj.CRS.from_cf(mapping), crs)))


@pytest.mark.parametrize("grid", [ROTATED, GRIDS[3]])
def test_non_cf_grid_has_no_conventions_attribute(tmp_path, grid):
    with xr.open_dataset(write_synthetic_map(tmp_path / "map.nc", VALUES, grid=grid)) as dataset:
        assert "Conventions" not in dataset.attrs


@for_each_format
def test_map_whose_x_runs_west_is_not_mirrored(tmp_path, suffix):
    west = {"type": "Polygon", "coordinates": [[[-10, -1], [-5, -1], [-5, 1], [-10, 1]]]}
    path = write_synthetic_map(tmp_path / f"map{suffix}", VALUES, grid=WESTWARD)
    assert grsir.region_stats(path, west)["pixels"][0] == 16


def test_large_geotiff_keeps_its_metadata(tmp_path):
    values = np.random.default_rng(0).uniform(1, 2, (801, 700)).astype(np.float32)
    with rasterio.open(write_synthetic_map(tmp_path / "large.tif", values, grid=ROTATED)) as raster:
        assert np.isnan(raster.nodata)
        assert raster.descriptions == ("grain_um", "grain_um_low", "grain_um_high", "quality")
        assert (raster.transform, raster.crs) == (ROTATED.transform, CRS.from_wkt(SOUTH))
        np.testing.assert_array_equal(raster.read(1), values)
        np.testing.assert_allclose(raster.read(3), values * 1.2, rtol=1e-6)


def test_dataset_is_lazy_and_matches_the_file(tmp_path):
    path = write_synthetic_map(tmp_path / "map.nc", VALUES, grid=GRIDS[0], lonlat=(VALUES, -VALUES))
    with open_map(path) as reader:
        layout = reader.layout
        array = np.array([reader.read(name, layout.full_window) for name in layout.names])
    lazy = to_dataset(layout, dask.array.from_array(array))
    assert lazy["grain_um"].chunks
    assert lazy["latitude"].attrs["units"] == "degrees_north"
    with xr.open_dataset(path) as written:
        xr.testing.assert_identical(lazy.compute(), written)


def make_dataset(grid, dims=("y", "x"), coords=None, values=VALUES):
    return to_dataset(MapLayout(4, 5, [Layer("a")], grid), values[None], dims, coords)


KILOMETRES = {"row": 7 - 0.25 * np.arange(4), "column": 100 + 0.25 * np.arange(5)}


@pytest.mark.parametrize(
    ("grid", "dims", "coords"),
    [
        (GRIDS[0], ("y", "x"), None),
        (GRIDS[0], ("row", "column"), None),
        (GRIDS[0], ("row", "column"), KILOMETRES),
        (GRIDS[0], ("y", "x"), {"y": np.arange(4), "x": np.arange(5)}),
        (ROTATED, ("row", "column"), KILOMETRES),
    ],
)
def test_sliced_dataset_keeps_each_pixel_position(grid, dims, coords):
    dataset = make_dataset(grid, dims, coords)
    assert read_layout(dataset).grid.transform == grid.transform
    sliced = dataset.isel({dims[0]: slice(None, 0, -1), dims[1]: slice(2, None, 2)}).transpose()
    with open_map(sliced) as reader:
        np.testing.assert_array_equal(reader.read("a", reader.layout.full_window), VALUES[:0:-1, 2::2])
        expected = np.array(compute_centres(grid, VALUES.shape))[:, :0:-1, 2::2]
        np.testing.assert_allclose(compute_centres(reader.layout.grid, (3, 2)), expected, atol=1e-9)


def test_unevenly_selected_dataset_is_refused():
    with pytest.raises(InputError, match="not evenly spaced"):
        read_layout(make_dataset(GRIDS[0]).isel(x=[0, 4, 1]))


def test_dataset_with_time_gives_one_map_for_each_time():
    stack = make_dataset(GRIDS[0], ("time", "row", "column"), {"time": [3, 8]}, np.array([VALUES, 2 * VALUES]))
    sources = list_map_sources(stack.transpose("column", "time", "row"))
    assert [name for _, name in sources] == ["map (time=3)", "map (time=8)"]
    with open_map(*sources[1]) as reader:
        np.testing.assert_array_equal(reader.read("a", reader.layout.full_window), 2 * VALUES)
    with pytest.raises(InputError, match=r"isel\(time=0\)"):
        read_layout(stack)


@for_each_format
@pytest.mark.parametrize("grid", [None, ROTATED, WESTWARD])
def test_verdict_is_stored_after_the_last_block(tmp_path, suffix, grid):
    assessment = {"level": "bad", "headline": 'Do not trust <b>"été"</b> & 5 %.'}
    plain = write_synthetic_map(tmp_path / f"plain{suffix}", VALUES, grid=grid)
    with open_map(plain) as reader, open_map_writer(tmp_path / f"map{suffix}", reader.layout) as write:
        layout = reader.layout
        values = np.array([reader.read(name, layout.full_window) for name in layout.names])
        write(layout.full_window, values)
        write.set_verdict(assessment)
    assert layout.verdict is None
    with open_map(tmp_path / f"map{suffix}") as reader:
        assert reader.layout == replace(layout, verdict=assessment)
        np.testing.assert_array_equal([reader.read(name, layout.full_window) for name in layout.names], values)
        assert read_layout(to_dataset(reader.layout, values)).verdict == assessment


def test_unknown_verdict_level_is_refused():
    with pytest.raises(InputError, match="level in"):
        MapLayout(1, 1, [Layer("a")], verdict={"level": "green", "headline": ""})


def test_terrain_without_targets_is_not_classified_as_foreign(tmp_path):
    with open_map(write_terrain_map(tmp_path / "map.tif", np.array([[1, 2, 3, np.nan]]), 5.0)) as reader:
        flags, codes = reader.read_classification(reader.layout.full_window)
        assert reader.read_flags(reader.layout.full_window).tolist() == [[2, 0, 2, 2]]
    assert (flags.tolist(), codes.tolist()) == ([[0, 0, 0, 2]], [[1, 2, 3, 0]])
    assert reader.layout.unmeasured_terrains == ["ground", "slab"]


def test_stale_sidecar_of_an_overwritten_map_is_removed(tmp_path):
    path = write_synthetic_map(tmp_path / "map.tif", VALUES, grid=GRIDS[0])
    (tmp_path / "map.tif.aux.xml").write_text("<PAMDataset><GeoTransform>1,2,0,3,0,-2</GeoTransform></PAMDataset>")
    write_synthetic_map(path, VALUES, grid=ROTATED)
    assert read_layout(path).grid.transform == ROTATED.transform


FULL_DISK_SCRIPT = """
import resource, sys
from pathlib import Path
import numpy as np
from grsir.io.maps.files import open_map_writer
from grsir.io.maps.layout import Layer, MapLayout

def write_map(path, size):
    layout = MapLayout(size, size, [Layer("a")])
    with open_map_writer(path, layout) as write:
        write(layout.full_window, np.ones((1, size, size), np.float32))
        write.set_verdict({"level": "good", "headline": "The recipe fits."})

path = Path(sys.argv[1])
for size in (60, 1500):
    trial = path.with_stem("trial")
    write_map(trial, size)
    required_bytes = trial.stat().st_size
    trial.unlink()
    for limit in (100, required_bytes // 2, required_bytes - 10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            write_map(path, size)
        except OSError as error:
            print(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
heavy = {"pyproj", "shapely", "scipy", "pandas", "xarray", "matplotlib", "netCDF4", "rasterio"}
print(sorted(heavy & set(sys.modules)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize(("suffix", "library"), [(".tif", "rasterio"), (".nc", "netCDF4")])
def test_full_disk_is_reported_and_keeps_the_earlier_map(tmp_path, suffix, library):
    path = write_synthetic_map(tmp_path / f"map{suffix}", VALUES)
    before = path.read_bytes()
    result = subprocess.run(
        [sys.executable, "-B", "-c", FULL_DISK_SCRIPT, path], capture_output=True, text=True, check=True
    )
    assert result.stdout.count("Could not write") == 6
    assert f"['{library}']" in result.stdout
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@for_each_format
def test_unfinished_map_leaves_no_file(tmp_path, suffix):
    layout = MapLayout(2, 2, [Layer("a")])
    with pytest.raises(ValueError, match="never written"), open_map_writer(tmp_path / f"map{suffix}", layout) as write:
        write(np.s_[0:1, 0:2], np.ones((1, 1, 2), np.float32))
    assert not list(tmp_path.iterdir())


@for_each_format
def test_truncated_map_is_refused(tmp_path, suffix):
    path = write_synthetic_map(tmp_path / f"map{suffix}", np.ones((100, 100)), grid=ROTATED)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="Could not read"):
        read_layout(path)


def test_files_that_are_not_maps_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"ends in \.tif"):
        write_synthetic_map(tmp_path / "map.png", VALUES)
    for name in ("text.tif", "text.nc"):
        (tmp_path / name).write_text("not a map")
        with pytest.raises(InputError, match="Could not read"):
            read_layout(tmp_path / name)
    xr.Dataset({"spectra": (("sample", "wavelength"), VALUES)}).to_netcdf(tmp_path / "database.nc")
    with pytest.raises(InputError, match="not a map"):
        read_layout(tmp_path / "database.nc")
