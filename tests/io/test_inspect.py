"""The report of `grsir inspect`, and the equality of maps from the same cube in different formats."""

import json

import numpy as np
import pytest
import rasterio
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal

import cube_files as files
import grsir

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

QUANTITY = "--quantity", "reflectance"
QUALITY = 3  # the layer after the one target's estimate and interval


@pytest.fixture(scope="module")
def model_path(tmp_path_factory, polar_model):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    polar_model.save(path)
    return path


@pytest.fixture(scope="module")
def counts(polar):
    """A cube of synthetic spectra, in integer multiples of 0.0001."""
    return np.round(polar["spectra"].values[:126].T.reshape(-1, 7, 18) * 1e4).astype("i2")


@pytest.fixture(scope="module")
def centres(polar):
    return polar["wavelength"].values


@pytest.fixture
def geotiff(tmp_path, counts, centres):
    """A projected cube with wavelengths in nm and no unit, whose band 5 is all fill."""
    counts = counts.copy()
    counts[5] = -1
    grid = {"crs": files.MARS_POLAR, "transform": Affine(100, 0, 0, 0, -100, 0)}
    return files.write_geotiff(tmp_path / "a.tif", counts, centres * 1000, scale=1e-4, nodata=-1, **grid)


def insert_fill(array, fill):
    """Return a copy with one missing pixel, and one missing band in another pixel."""
    array = array.copy()
    array[:, 0, 0] = array[40, 3, 3] = fill
    return array


def map_grain_size(model, path):
    output = path.with_name(f"{path.name}.map.tif")
    grsir.write_map(model, path, output, targets=["co2_grain_um"])
    with rasterio.open(output) as file:
        assert file.descriptions[QUALITY] == "quality"
        return file.read()


def test_map_does_not_depend_on_format(tmp_path, polar_model, counts, centres):
    values = (counts / 1e4).astype("f4")
    expected = map_grain_size(polar_model, files.write_envi(tmp_path / "0.img", insert_fill(values, np.nan), centres))
    assert np.isfinite(expected[0]).mean() > 0.7
    assert (expected[QUALITY, 0, 0], int(expected[QUALITY, 3, 3]) & 8) == (1, 8)
    order = np.random.default_rng(0).permutation(len(centres) + 1)
    shuffled = np.concatenate([insert_fill(values, 65535), np.full((1, 7, 18), 1e20, "f4")])[order]
    big_endian, reversed_values = insert_fill(counts, -9999).astype(">i2"), insert_fill(values, -1.23e34)[::-1]
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
    packed, packing = insert_fill(counts - 1000, -5000), {"scale_factor": 1e-4, "add_offset": 0.1, "_FillValue": -5000}
    paths = [
        files.write_envi(tmp_path / "a.img", big_endian, centres * 1e3, offset=3, reflectance_scale_factor=1e4),
        files.write_envi(
            tmp_path / "b.img", shuffled, np.append(centres, 1.5)[order], bbl=(order < len(centres)) * 1.0
        ),
        files.write_envi(tmp_path / "c.img", reversed_values, centres[::-1], interleave="bip", compress=True),
        files.write_geotiff(tmp_path / "d.tif", insert_fill(counts, -1), centres, scale=1e-4, nodata=-1, **tiles),
        files.write_netcdf(tmp_path / "e.nc", packed, centres, order=(2, 0, 1), attrs=packing, zlib=True),
        files.write_isis(tmp_path / "f.cub", insert_fill(counts, -32768), centres, tile=4, scale=1e-4),
        files.write_pds3(tmp_path / "g.img", insert_fill(values, 65535), centres, interleave="bip"),
        files.write_pds4(tmp_path / "h.img", insert_fill(values, -1).astype(">f4"), centres),
        files.write_idl(tmp_path / "i.sav", ldat_j=insert_fill(values, np.nan).transpose(1, 0, 2), wvl=centres),
    ]
    for path in paths:
        layers = map_grain_size(polar_model, path)
        # Each format rounds its float32 sums differently, and cancellation in an index amplifies eps up to 8,000 times.
        assert_allclose(layers, expected, rtol=2**13 * np.finfo("f4").eps, err_msg=path.name)
        assert_array_equal(layers[QUALITY], expected[QUALITY])


def test_inspect_reports_cube_as_json(cli, geotiff, model_path, counts):
    report = json.loads(cli("inspect", geotiff, "--model", model_path, "--json").stdout)
    assert [report[key] for key in ("bands", "lines", "samples", "scale", "fill")] == [184, 7, 18, 1e-4, [-1]]
    assert (report["dead_bands"], report["usable_bands"], report["problem"]) == ([5], 183, None)
    assert "+R=3376200" in report["crs"]
    assert report["values"]["max"] == pytest.approx(np.delete(counts, 5, axis=0).max() / 1e4)
    assert report["model"]["matched_bands"] == 183


def test_inspect_reports_saturated_bands(cli, tmp_path, counts, centres):
    counts = counts.copy()
    counts[2] = np.minimum(counts[2], np.median(counts[2]))
    path = files.write_envi(tmp_path / "a.img", counts / 1e4, centres)
    assert json.loads(cli("inspect", path, "--json").stdout)["saturated_bands"] == [2]


def test_inspect_prints_assumptions(cli, geotiff):
    assert "taken as nm" in cli("inspect", geotiff).stdout


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_inspect_names_option_that_map_needs(cli, geotiff, model_path, options):
    text = cli("inspect", geotiff, "--model", model_path, "--incidence", 65, *options).stdout
    assert "refuse" in text
    assert "--quantity" in text


@pytest.mark.parametrize(("option_count", "hint"), [(0, "--centres"), (2, "--scale"), (4, None)])
def test_inspect_reports_problem_until_options_solve_it(cli, tmp_path, counts, centres, option_count, hint):
    options = ["--centres", ",".join(map(str, centres[:3])), "--scale", 1e-4][:option_count]
    report = json.loads(cli("inspect", files.write_envi(tmp_path / "a.img", counts[:3]), "--json", *options).stdout)
    assert hint in report["problem"] if hint else report["problem"] is None


def test_inspect_reports_smile_and_ancillary_files(cli, shared):
    report = json.loads(
        cli("inspect", shared / "data/real/crism_archive/frs00031442_01_if168l_trr3.lbl", "--json").stdout
    )
    assert 0.0005 < report["smile_um"][1] < 0.002
    assert [any(kind in name for name in report["files"]) for kind in ("_wa0", "_ddr1")] == [True, True]


def test_incidence_option_rejects_decimal_comma(cli, geotiff):
    assert "neither a number" in cli("inspect", geotiff, "--incidence", "65,5", fails=True).stderr


def test_quantity_option_accepts_albedo(cli, geotiff):
    assert json.loads(cli("inspect", geotiff, "--quantity", "albedo", "--json").stdout)["quantity"] == "albedo"


@pytest.mark.parametrize("kind", ["spectra", "database", "map", "model"])
def test_inspect_identifies_file_kind(cli, tmp_path, model_path, counts, centres, kind):
    path = model_path if kind == "model" else tmp_path / ("a.txt" if kind == "spectra" else "a.nc")
    if kind == "spectra":
        np.savetxt(path, np.column_stack([centres, counts[:, 0, :2] / 1e4]), header="wavelength_um one two")
    elif kind == "database":
        cli("simulate", "-o", path, "--samples", 200)
    elif kind == "map":
        cli("map", model_path, files.write_envi(tmp_path / "a.img", counts / 1e4, centres), "-o", path, *QUANTITY)
    assert json.loads(cli("inspect", path, "--json").stdout)["kind"] == kind
    options = QUANTITY if kind == "spectra" else ()
    assert "co2_grain_um" in cli("inspect", path, "--model", model_path, *options).stdout
