"""Large tiles, which grsir inflates itself, read as GDAL wrote them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cube_files as files
import grsir
from grsir.core.errors import InputError
from grsir.io.cubes.opening import describe_raster, open_cube
from grsir.io.storage.tiff_tiles import TileSource

TILES = {"tiled": True, "blockxsize": 16, "blockysize": 32}


@pytest.fixture(autouse=True, scope="module")
def stream_small_tiles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("grsir.io.formats.geotiff._MIN_STREAMED_BYTES", 0)
        patch.setattr("grsir.io.storage.tiff_tiles._STRIP_BYTES", 5 * 16 * 184 * 4)
        patch.setattr("grsir.io.storage.tiff_tiles._READ_BYTES", 500)
        yield


@settings(max_examples=60)
@given(
    dtype=st.sampled_from(["f4", "f8", "i2", "u2"]),
    predictor=st.sampled_from([None, 1, 2, 3]),
    endianness=st.sampled_from(["little", "big"]),
    tiled=st.booleans(),
    data=st.data(),
)
def test_tile_source_reads_windows_in_any_order(tmp_path_factory, dtype, predictor, endianness, tiled, data):
    stored = (files.make_random_cube(5, 45, 37)[0] * 1e4).astype(dtype)
    predictor = predictor and min(predictor, 3 if "f" in dtype else 2)
    profile = {"compress": "deflate", "predictor": predictor} if predictor else {}
    profile |= TILES if tiled or not predictor else {"blockysize": 20}
    path = files.write_geotiff(tmp_path_factory.mktemp("cube") / "a.tif", stored, endianness=endianness, **profile)
    source = pickle.loads(pickle.dumps(describe_raster(path).source))
    assert isinstance(source, TileSource)
    for _ in range(4):
        bounds = [data.draw(st.sets(st.integers(0, size), min_size=2, max_size=2)) for size in stored.shape]
        bands, lines, samples = (slice(*sorted(pair)) for pair in bounds)
        assert_array_equal(source.read((lines, samples), bands), stored[bands, lines, samples])


def test_streamed_tiles_map_like_array_with_angles_and_mask(tmp_path, polar_model, unseen):
    incidence = np.linspace(10, 70, 600).reshape(25, 24)
    values = (unseen.spectra.values.T.reshape(-1, 25, 24) * np.cos(np.radians(incidence))).astype("f4")
    values[:, :7] = np.nan  # so that the first strips hold no data to validate
    path = files.write_geotiff(tmp_path / "a.tif", values, unseen.wavelength.values, compress="deflate", **TILES)
    options = {"incidence": incidence, "quantity": "iof", "keep_flagged": True, "mask": values[9] > 0.3}
    expected = grsir.map_cube(polar_model, values, wavelengths=unseen.wavelength.values, **options)
    assert np.isfinite(expected.co2_grain_um).sum() > 100
    assert_allclose(grsir.map_cube(polar_model, path, **options).to_array(), expected.to_array(), rtol=2e-3)


def test_streamed_tiles_are_checked_for_scale(tmp_path):
    values, centres = files.make_random_cube(184, 25, 24)
    values[:, :7] = np.nan
    path = files.write_geotiff(tmp_path / "a.tif", values, centres, compress="deflate", **TILES)
    with pytest.raises(InputError, match=r"scale.0\.0001"):
        open_cube(path, scale=1e4)


def test_damaged_tile_raises(tmp_path):
    path = files.write_geotiff(tmp_path / "a.tif", files.make_random_cube(5, 20, 16)[0], compress="deflate", **TILES)
    source, content = describe_raster(path).source, bytearray(path.read_bytes())
    content[source.extents[0, 0, 0] + 2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        source.read((slice(0, 20), slice(0, 16)), slice(0, 5))
