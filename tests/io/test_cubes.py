"""Each way of storing a cube reads back as the values that were written."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.warp import transform

import cube_files as files
from cube_files import MARS_POLAR, decode_cube, make_random_cube
from grsir.io.cubes.opening import open_cube
from grsir.io.storage import unpacked
from grsir.io.storage.hdf5 import LibraryArray
from grsir.io.storage.netcdf_lock import NETCDF_LOCK
from grsir.io.storage.raw import RawSource

VALUES, CENTRES = make_random_cube()
COUNTS = np.round(VALUES * 1e4).astype("i2")
ROTATED = Affine(240.0, 70.0, -1.5e5, 70.0, -240.0, 2.25e5)


def assert_cube_equal(cube, values=VALUES, centres=CENTRES):
    assert_allclose(cube.bands.wavelength, centres, rtol=1e-6)
    assert_allclose(decode_cube(cube), values, atol=2 * np.finfo(np.float32).eps)  # scale and offset round once each


@st.composite
def sample_writer(draw):
    """Return a function that writes stored values, with their scale, in some layout."""
    interleave = draw(st.sampled_from(["bsq", "bil", "bip"]))
    flag, number, order = draw(st.booleans()), draw(st.integers(0, 9)), draw(st.permutations([0, 1, 2]))
    tiles = draw(st.sampled_from([{}, {"blockysize": 2}, {"tiled": True, "blockxsize": 16, "blockysize": 16}]))
    chunks = draw(st.tuples(*[st.integers(1, 9)] * 3))

    def write_envi(directory, stored, centres, scale):
        entries = {"interleave": interleave, "offset": number, "compress": flag, "reflectance_scale_factor": 1 / scale}
        return files.write_envi(directory / "a.img", stored, centres, **entries)

    def write_geotiff(directory, stored, centres, scale):
        profile = {"interleave": "pixel" if interleave == "bip" else "band", "compress": "deflate" if flag else None}
        profile["endianness"] = "big" if number % 2 else "little"
        return files.write_geotiff(directory / "a.tif", stored, centres, scale=scale, **profile, **tiles)

    def write_netcdf(directory, stored, centres, scale):
        sizes = np.minimum(chunks, [stored.shape[axis] for axis in order]).tolist()
        storage = (
            {"chunksizes": sizes, "zlib": flag, "shuffle": number % 2, "fletcher32": number == 9} if number > 2 else {}
        )
        return files.write_netcdf(
            directory / "a.nc", stored, centres, order=order, attrs={"scale_factor": scale}, **storage
        )

    def write_pds3(directory, stored, centres, scale):
        entries = {"interleave": interleave, "attached": flag, "suffix": 0 if interleave == "bil" else number}
        return files.write_pds3(directory / "a.img", stored, centres, image=f"SCALING_FACTOR = {scale}", **entries)

    def write_pds4(directory, stored, centres, scale):
        return files.write_pds4(directory / "a.img", stored, centres, interleave=interleave, scale=scale)

    def write_isis(directory, stored, centres, scale):
        return files.write_isis(directory / "a.cub", stored, centres, tile=number, scale=scale)

    return draw(st.sampled_from([write_envi, write_geotiff, write_netcdf, write_pds3, write_pds4, write_isis]))


@settings(max_examples=200)
@given(
    write=sample_writer(),
    shape=st.tuples(st.integers(2, 9), st.integers(1, 20), st.integers(1, 20)),
    dtype=st.sampled_from(["<f4", ">f4", "<i2", ">i2", "<u2", ">u2"]),
    data=st.data(),
)
def test_random_cube_round_trips_in_any_layout(tmp_path_factory, write, shape, dtype, data):
    values, centres = make_random_cube(*shape)
    scale = 1.0 if "f" in dtype else 1e-4
    stored = (values if "f" in dtype else np.round(values * 1e4)).astype(dtype)
    cube = pickle.loads(pickle.dumps(open_cube(write(tmp_path_factory.mktemp("cube"), stored, centres, scale))))
    assert_cube_equal(cube, values, centres)
    starts = [data.draw(st.integers(0, size - 1)) for size in shape]
    selection = [
        slice(start, data.draw(st.integers(start + 1, size))) for start, size in zip(starts, shape, strict=True)
    ]
    assert_array_equal(cube.source.read((selection[1], selection[2]), selection[0]), stored[tuple(selection)])


GAINS = 1e-4 * (1 + np.arange(12) % 2)
VARIANTS = {
    "envi gains": lambda directory: files.write_envi(
        directory / "a.img",
        (np.round(VALUES * 1e4) - 1000).astype("i2"),
        CENTRES,
        data_gain_values=[1e-4] * 12,
        data_offset_values=[0.1] * 12,
    ),
    "envi gains by band": lambda directory: files.write_envi(
        directory / "a.img", (VALUES / GAINS[:, None, None]).astype("f8"), CENTRES, data_gain_values=GAINS
    ),
    "envi scale stated twice": lambda directory: files.write_envi(
        directory / "a.img", COUNTS, CENTRES, data_gain_values=[1e-4] * 12, reflectance_scale_factor=10000
    ),
    "envi by its header": lambda directory: files.write_envi(directory / "a.dat", VALUES, CENTRES).with_suffix(".hdr"),
    "envi a.img.hdr": lambda directory: files.write_envi(
        directory / "a.img", VALUES, CENTRES, header=directory / "a.img.hdr"
    ),
    "envi by a.img.hdr": lambda directory: (
        files.write_envi(directory / "a.img", VALUES, CENTRES, header=directory / "a.img.hdr")
        and directory / "a.img.hdr"
    ),
    "envi a.img.gz": lambda directory: files.write_envi(
        directory / "a.img.gz", VALUES, CENTRES, compress=True, header=directory / "a.hdr"
    ),
    "envi no extension": lambda directory: files.write_envi(directory / "a", VALUES, CENTRES),
    "envi spaces and accents": lambda directory: files.write_envi(directory / "pôle sud 1.2.img", VALUES, CENTRES),
    "envi centres in names": lambda directory: files.write_envi(
        directory / "a.img", VALUES, band_names=[f"Band ({1000 * centre:.1f} Nanometers)" for centre in CENTRES]
    ),
    "geotiff offset": lambda directory: files.write_geotiff(
        directory / "é a.tif", COUNTS - 1000, CENTRES, scale=1e-4, offset=0.1
    ),
    "geotiff names": lambda directory: files.write_geotiff(
        directory / "a.tif", VALUES, names=[f"{centre} um" for centre in CENTRES]
    ),
    "isis offset": lambda directory: files.write_isis(
        directory / "a.cub", COUNTS - 1000, CENTRES, scale=1e-4, offset=0.1
    ),
    "pds3 by its data": lambda directory: files.write_pds3(directory / "a.img", VALUES, CENTRES).with_suffix(".img"),
    "pds4 by its data": lambda directory: files.write_pds4(directory / "a.img", VALUES, CENTRES).with_suffix(".img"),
    "netcdf packed": lambda directory: files.write_netcdf(
        directory / "é a.nc", COUNTS - 1000, CENTRES * 1000, attrs={"scale_factor": 1e-4, "add_offset": 0.1}
    ),
    "netcdf classic": lambda directory: files.write_netcdf(
        directory / "a.nc", VALUES, CENTRES, format="NETCDF3_CLASSIC"
    ),
    "netcdf unsigned": lambda directory: files.write_netcdf(
        directory / "a.nc",
        (COUNTS.astype("u2") * 5).view("i2"),
        CENTRES,
        attrs={"scale_factor": 2e-5, "_Unsigned": "true"},
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_is_read_without_writing_files(tmp_path, name):
    path = VARIANTS[name](tmp_path)
    before = set(tmp_path.iterdir())
    assert_cube_equal(open_cube(path))
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("factor", "unit"),
    [
        (1, "Micrometers"),
        (1, "µm"),
        (1, "microns"),
        (1, None),
        (1e3, "Nanometers"),
        (1e3, "nm"),
        (1e3, "Unknown"),
        (1e-6, "m"),
    ],
)
def test_wavelengths_are_converted_to_micrometres(tmp_path, factor, unit):
    path = files.write_envi(
        tmp_path / "a.img", VALUES, CENTRES * factor, wavelength_units=unit, fwhm=[0.01 * factor] * 12
    )
    cube = open_cube(path)
    assert_cube_equal(cube)
    assert_allclose(cube.bands.fwhm, 0.01)
    assert bool(cube.assumptions) == (unit in (None, "Unknown"))


def test_envi_header_allows_comments_case_and_bom(tmp_path):
    values = VALUES.copy()
    values[:5] = 1e9
    path = files.write_envi(
        tmp_path / "a.img", values, CENTRES, bbl=[0.0] * 5 + [1.0] * 7, description="{a = b\nlines = 2}"
    )
    text = path.with_suffix(".hdr").read_text().upper().replace(", ", ",\n ; a note\n ").replace("\n", "\r\n")
    path.with_suffix(".hdr").write_bytes(b"\xef\xbb\xbf" + (text + "; samples = 99\n").encode())
    cube = open_cube(path)
    assert cube.bands.good.tolist() == [False] * 5 + [True] * 7
    assert_cube_equal(cube, values)


def insert_fill(values, fills, dtype):
    stored, expected = values.astype(dtype), VALUES.copy()
    for band, fill in enumerate(fills):
        stored[band, band, 1], expected[band, band, 1] = fill, np.nan
    return stored, expected


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_undeclared_fill_may_differ_by_band(tmp_path, dtype):
    stored, expected = insert_fill(VALUES, [65535, -9999, -32768, -1.23e34, np.inf], dtype)
    assert_cube_equal(open_cube(files.write_envi(tmp_path / "a.img", stored, CENTRES)), expected)


def test_declared_fill_is_masked_before_scaling(tmp_path):
    stored, expected = insert_fill(COUNTS, [7, 7], "i2")
    paths = [
        files.write_envi(tmp_path / "a.img", stored, CENTRES, data_ignore_value=7, reflectance_scale_factor=1e4),
        files.write_geotiff(tmp_path / "b.tif", stored, CENTRES, nodata=7, scale=1e-4),
        files.write_netcdf(tmp_path / "c.nc", stored, CENTRES, attrs={"_FillValue": 7, "scale_factor": 1e-4}),
        files.write_pds3(tmp_path / "d.img", stored, CENTRES, image="MISSING_CONSTANT = 7\nSCALING_FACTOR = 0.0001"),
        files.write_pds4(tmp_path / "e.img", stored, CENTRES, missing=7, scale=1e-4),
    ]
    for path in paths:
        assert_cube_equal(open_cube(path), expected)
    for unpack in (True, False):  # whether or not xarray has applied the packing, it is applied once
        assert_cube_equal(open_cube(xr.load_dataset(paths[2], mask_and_scale=unpack)["cube"]), expected)


def test_fill_declared_for_each_band_masks_only_that_band(tmp_path):
    stored, expected = insert_fill(VALUES, [-1, -2], "f4")
    stored[2, 0, 0] = expected[2, 0, 0] = -1
    assert_cube_equal(
        open_cube(files.write_envi(tmp_path / "a.img", stored, CENTRES, data_ignore_value=-1 - np.arange(12))), expected
    )


def test_isis_saturation_is_missing(tmp_path):
    stored, expected = insert_fill(COUNTS, range(-32768, -32763), "i2")
    assert_cube_equal(open_cube(files.write_isis(tmp_path / "a.cub", stored, CENTRES, scale=1e-4)), expected)


def test_arguments_supply_missing_metadata(tmp_path):
    stored, expected = insert_fill(COUNTS, [7], "i2")
    path = files.write_envi(tmp_path / "a.img", stored)
    np.savetxt(tmp_path / "centres.txt", CENTRES * 1000)
    cube = open_cube(path, wavelengths=tmp_path / "centres.txt", fwhm=13.5, scale=1e-4, fill=7)
    assert_cube_equal(cube, expected)
    assert_allclose(cube.bands.fwhm, 0.0135)
    assert tmp_path / "centres.txt" in cube.files


def test_band_without_wavelength_is_marked_bad():
    cube = open_cube(VALUES, wavelengths=[65535, *CENTRES[1:] * 1000])
    assert cube.bands.good.tolist() == [False] + [True] * 11


def test_rotated_mars_grid_is_preserved(tmp_path):
    crs = CRS.from_string(MARS_POLAR)
    for name, driver in [("a.tif", "GTiff"), ("a.img", "ENVI")]:
        path = files.write_geotiff(tmp_path / name, VALUES, driver=driver, crs=crs, transform=ROTATED)
        grid = open_cube(path, wavelengths=CENTRES).grid
        assert_allclose(grid.transform[:6], ROTATED[:6], rtol=1e-12)
        assert_allclose(transform(grid.crs_wkt, crs, [1e5], [2e5]), [[1e5], [2e5]])


def test_unknown_envi_datum_uses_declared_radii(tmp_path):
    georeferencing = {"map_info": "{Mars Polar, 1, 1, 0, 0, 100, 100, D_Mars, units=Meters}"}
    projection = "{31, 3396190.0, 3376200.0, -90.0, 0.0, 0.0, 0.0, D_Mars, Mars Polar, units=Meters}"
    grid = open_cube(
        files.write_envi(tmp_path / "a.img", VALUES, CENTRES, **georeferencing, projection_info=projection)
    ).grid
    assert CRS.from_wkt(grid.crs_wkt).to_dict()["a"] == 3396190


def test_unknown_envi_datum_without_radii_has_no_crs(tmp_path):
    georeferencing = {"map_info": "{Geographic Lat/Lon, 1, 1, 10, -80, 0.1, 0.1, D_Mars_2000, units=Degrees}"}
    grid = open_cube(files.write_envi(tmp_path / "b.img", VALUES, CENTRES, **georeferencing)).grid
    assert (grid.crs_wkt, grid.transform.f) == (None, -80)


def write_sidecar(path, centres, extra=""):
    bands = "".join(
        f'<PAMRasterBand band="{band}">{extra}<Metadata><MDI key="wavelength">{centre}</MDI></Metadata></PAMRasterBand>'
        for band, centre in enumerate(centres, 1)
    )
    text = f"<PAMDataset><GeoTransform>1, 2, 0, 3, 0, -2</GeoTransform>{bands}</PAMDataset>"
    path.with_name(path.name + ".aux.xml").write_text(text)
    return path


def test_stale_sidecar_is_ignored(tmp_path):
    stale = f"<Scale>0.5</Scale><NoDataValue>{VALUES[0, 0, 0]}</NoDataValue>"
    tiff = files.write_geotiff(tmp_path / "a.tif", VALUES, CENTRES, transform=ROTATED, compress="lzw")
    others = [
        files.write_envi(tmp_path / "b.img", VALUES, CENTRES),
        files.write_isis(tmp_path / "c.cub", VALUES, CENTRES),
    ]
    for path in [tiff, *others]:
        cube = open_cube(write_sidecar(path, CENTRES + 1, stale))
        assert_cube_equal(cube)
        assert (cube.grid and cube.grid.transform) == (ROTATED if path == tiff else None)


def test_sidecar_supplies_missing_wavelengths(tmp_path):
    cube = open_cube(write_sidecar(files.write_geotiff(tmp_path / "a.tif", VALUES, transform=ROTATED), CENTRES))
    assert_cube_equal(cube)
    assert cube.grid.transform == ROTATED
    assert "a.tif.aux.xml" in cube.assumptions[0]


def test_unordered_strips_are_read_correctly(tmp_path):
    import rasterio

    profile = {"count": 12, "height": 7, "width": 5, "dtype": "float32", "blockysize": 1, "transform": ROTATED}
    with rasterio.open(tmp_path / "a.tif", "w", sparse_ok=True, **profile):
        pass
    for line in [0, 1, 3, 2, 4, 5, 6]:
        with rasterio.open(tmp_path / "a.tif", "r+") as file:
            file.write(VALUES[:, line : line + 1], window=((line, line + 1), (0, 5)))
    assert_cube_equal(open_cube(tmp_path / "a.tif", wavelengths=CENTRES))


def test_ordered_strips_are_memory_mapped(tmp_path):
    assert isinstance(open_cube(files.write_geotiff(tmp_path / "b.tif", VALUES, CENTRES)).source, RawSource)


@pytest.mark.parametrize("direct", [True, False])
def test_one_band_per_chunk_is_unpacked_once(tmp_path, monkeypatch, direct):
    monkeypatch.setattr(unpacked, "MAX_BLOCK_BYTES", 100)
    if not direct:
        monkeypatch.setattr(LibraryArray, "bypass_library", lambda *_: None)
    path = files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES, chunksizes=(1, 7, 5), zlib=True)
    cube = open_cube(path)
    assert cube.source.block == (1, 5)
    assert len({cube.source, pickle.loads(pickle.dumps(cube.source)), open_cube(path).source}) == 1
    assert_cube_equal(cube)


def test_window_of_distant_segments_is_read_correctly(tmp_path):
    values, centres = files.make_random_cube(lines=200, samples=200)
    path = files.write_envi(tmp_path / "a.img", values.astype(">f4"), centres, interleave="bsq", offset=3)
    selection = open_cube(path).source.read((slice(197, 200), slice(1, 200)), slice(2, 12, 3))
    assert_array_equal(selection, values[2::3, 197:, 1:])


def test_netcdf_chunks_never_written_are_missing(tmp_path):
    import netCDF4

    path = files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES)
    with netCDF4.Dataset(path, "a") as file:
        file.createVariable("part", "f4", ("wavelength", "y", "x"), chunksizes=(5, 2, 5), zlib=True)[:, :3] = VALUES[
            :, :3
        ]
    assert_cube_equal(open_cube(path, variable="part"), np.where(np.arange(7)[:, None] < 3, VALUES, np.nan))


def test_netcdf4_is_read_without_library_lock(tmp_path):
    for name, storage in [("a.nc", {}), ("b.nc", {"zlib": True})]:
        source = open_cube(files.write_netcdf(tmp_path / name, VALUES, CENTRES, **storage)).source
        with NETCDF_LOCK, ThreadPoolExecutor(1) as pool:
            assert not isinstance(source.array, LibraryArray)
            assert_array_equal(pool.submit(source.read, (slice(0, 7), slice(0, 5)), slice(0, 12)).result(), VALUES)


def test_threads_share_a_source(tmp_path):
    values, centres = make_random_cube(6, 64, 32)
    tiles = {"compress": "deflate", "tiled": True, "blockxsize": 16, "blockysize": 16}
    paths = [
        files.write_geotiff(tmp_path / "a.tif", values, centres, **tiles),
        files.write_netcdf(tmp_path / "a.nc", values, centres, zlib=True, chunksizes=(2, 8, 8)),
        files.write_netcdf(tmp_path / "b.nc", values, centres, format="NETCDF3_CLASSIC"),
        files.write_envi(tmp_path / "a.img", values, centres, compress=True),
    ]
    jobs = [(open_cube(path).source, slice(top, top + 4)) for path in paths for top in range(0, 64, 4)]
    with ThreadPoolExecutor(4) as pool:
        same = pool.map(lambda job: (job[0].read((job[1], slice(0, 32)), slice(0, 6)) == values[:, job[1]]).all(), jobs)
        assert all(same)


def test_replaced_file_is_read_again(tmp_path):
    for values in (VALUES, VALUES[:, ::-1] / 2):
        assert_cube_equal(open_cube(files.write_geotiff(tmp_path / "a.tif", values, CENTRES, compress="lzw")), values)
        assert_cube_equal(open_cube(files.write_envi(tmp_path / "a.img", values, CENTRES, compress=True)), values)


@pytest.mark.parametrize("order", [("band", "y", "x"), ("x", "band", "y"), ("y", "x", "band")])
def test_data_array_axes_are_found_by_name(order):
    coords = {"wavelength": ("band", CENTRES * 1000, {"units": "nm"}), "band": np.arange(1, 13)}
    array = xr.DataArray(VALUES, coords, ("band", "y", "x")).transpose(*order)
    assert_cube_equal(open_cube(array))
    assert_cube_equal(open_cube(array.chunk({"y": 3}).expand_dims("time")))


def test_sliced_data_array_keeps_georeferencing(tmp_path):
    rioxarray = pytest.importorskip("rioxarray")
    corner = Affine(100, 0, 5000, 0, -100, 9000)
    path = files.write_geotiff(tmp_path / "a.tif", COUNTS, CENTRES, scale=1e-4, crs=MARS_POLAR, transform=corner)
    with rioxarray.open_rasterio(path) as array:
        cube = open_cube(array[:, 2:, 1:], wavelengths=CENTRES)
        assert_cube_equal(cube, VALUES[:, 2:, 1:])
    assert cube.grid.transform == Affine(100, 0, 5100, 0, -100, 8800)
    assert CRS.from_wkt(cube.grid.crs_wkt).to_dict()["R"] == 3376200


def test_rioxarray_envi_cube_keeps_header(tmp_path):
    rioxarray = pytest.importorskip("rioxarray")
    entries = {"data_gain_values": [0.5] * 12, "reflectance_scale_factor": 5000, "bbl": [0] + [1] * 11}
    entries["wavelength_units"] = "Micrometers"
    path = files.write_envi(tmp_path / "a.img", COUNTS, CENTRES, map_info="{Arbitrary, 1, 1, 5, 5, 2, 2}", **entries)
    for unpack in (True, False):
        with rioxarray.open_rasterio(path, mask_and_scale=unpack) as array:
            cube = open_cube(array)
            assert_cube_equal(cube)
            subset = open_cube(array.drop_vars("wavelength").isel(band=[3, 0]))
        assert cube.bands.good[:2].tolist() == [False, True]
        assert (subset.bands.good.tolist(), subset.bands.wavelength.tolist()) == ([True, False], [CENTRES[3], 1])


def test_numpy_array_is_read():
    assert_cube_equal(open_cube(VALUES, wavelengths=CENTRES))
    assert_cube_equal(open_cube(VALUES.transpose(1, 2, 0), wavelengths=CENTRES))


def test_masked_array_values_are_missing():
    assert_cube_equal(
        open_cube(np.ma.masked_less(VALUES, 0.2), wavelengths=CENTRES), np.where(VALUES < 0.2, np.nan, VALUES)
    )


def test_omegapy_attributes_are_read():
    plane, start_time = VALUES[0] * 80, datetime(2004, 1, 18, 9, 30)
    metadata = {"orbit": 41, "utc": start_time, "ls": 337.9, "atm_corr": True, "therm_corr": False}
    omega = SimpleNamespace(
        cube_rf=VALUES.transpose(1, 2, 0), lam=CENTRES, lat=-plane, lon=plane, inci=plane, emer=plane, **metadata
    )
    cube = open_cube(omega)
    assert_cube_equal(cube)
    assert cube.quantity == "reflectance"
    assert cube.observation == {"orbit": 41, "time": "2004-01-18T09:30:00", "ls": 337.9, "corrections": "atmosphere"}
    assert_array_equal(cube.geometry["latitude"].read((slice(0, 7), slice(0, 5))), -plane)


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 1, 2), (1, 2, 0)])
def test_idl_save_file_is_read_in_any_axis_order(tmp_path, order):
    saved = {"ldat_j": VALUES.transpose(order), "wvl": CENTRES, "lat": -VALUES[0], "lon": VALUES[1], "solarlong": 330}
    cube = open_cube(files.write_idl(tmp_path / "a.sav", **saved))
    assert_cube_equal(cube)
    assert (list(cube.geometry), cube.observation) == (["latitude", "longitude"], {"ls": 330})


def test_opening_a_cube_imports_no_heavy_library(tmp_path):
    paths = [
        files.write_envi(tmp_path / "a.img", VALUES, CENTRES),
        files.write_netcdf(tmp_path / "a.nc", VALUES, CENTRES),
    ]
    script = "import sys, grsir.io.cubes.survey as survey; survey.find_usable_bands(sys.argv[1]); print(*sys.modules)"
    heavy = {"xarray", "pandas", "scipy", "rasterio", "dask", "pvl", "pyproj", "grsir.io.tables"}
    for path, excluded in zip(paths, [heavy | {"h5py", "netCDF4", "affine"}, heavy], strict=True):
        imported = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True, text=True)
        assert not excluded & set(imported.stdout.split())


def test_packed_value_is_not_customary_fill(tmp_path):
    stored = np.array([-9999, -999, 0, -32768], "int16").repeat(3).reshape(4, 3, 1).transpose(1, 0, 2)
    attrs = {"scale_factor": 1e-5, "add_offset": 0.4}
    cube = open_cube(files.write_netcdf(tmp_path / "a.nc", stored, [1.0, 1.1, 1.2], attrs=attrs))
    np.testing.assert_allclose(files.decode_cube(cube)[0, :, 0], [0.30001, 0.39001, 0.4, np.nan], rtol=1e-5)


def test_geotiff_with_huge_tiles_is_unpacked_once(tmp_path, monkeypatch):
    monkeypatch.setattr("grsir.io.formats.geotiff._MAX_TILE_BYTES", 1000)
    values, centres = make_random_cube(6, 40, 37)
    tiles = {"compress": "deflate", "tiled": True, "blockxsize": 16, "blockysize": 16}
    cube = open_cube(files.write_geotiff(tmp_path / "a.tif", values, centres, **tiles))
    assert cube.source.block == (1, 37)
    assert_array_equal(files.decode_cube(cube), values)
