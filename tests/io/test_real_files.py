"""Real files from public archives, against the reference values recorded with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.crs import CRS
from rasterio.warp import transform

from cube_files import decode_cube
from grsir.core.errors import InputError
from grsir.io.cubes.opening import describe_raster, open_cube
from grsir.io.cubes.survey import find_usable_bands
from grsir.io.tables.spectra import read_spectra

CRISM = "cubes/frt0000932c_07_if164j_mtr3_subsampled.tif"
TRR3 = "cubes/hsp00017ba0_01_ra218s_trr3_truncated"


@pytest.fixture
def real(shared):
    return shared / "data" / "real"


def read_stored(raster):
    bands, lines, samples = (slice(0, size) for size in raster.shape)
    return raster.source.read((lines, samples), bands)


@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        *((f"envi_rgbsmall_{name}", (3, 49, 50), 448487) for name in ("bsq.img", "bil.hdr", "bip.img")),
        ("uint16_envi_bigendian.dat", (1, 20, 20), 50706),
        ("rotation.img", (1, 1, 1), 88),
        ("aea.hdr", (1, 3, 434), 195997),
        ("prm20231110t071521_rdn_two_px", (246, 2, 1), 1251.715),
        ("isis3_detached.lbl", (1, 30, 317), 943580),
        ("isis3_detached.cub", (1, 30, 317), 943580),
        ("mc02_truncated.img", (1, 1, 3840), 395420),
        ("byte_pds4_cart_1700.xml", (1, 20, 20), 50706),
        ("byte_pds4_cart_1700.img", (1, 20, 20), 50706),
    ],
)
def test_stored_values(real, name, shape, total):
    values = read_stored(describe_raster(real / "formats" / name))
    assert values.shape == shape
    assert values.sum(dtype=float) == pytest.approx(total, abs=1e-3)


def test_bil_axis_order(real):
    assert read_stored(describe_raster(real / "formats/envi_rgbsmall_bil.img"))[:, 25, 25].tolist() == [89, 123, 37]


def test_isis_scale_and_wavelength(real):
    isis = describe_raster(real / "formats/isis3_unit_test.cub")
    assert isis.build_encoding().decode(read_stored(isis)[:, 0])[0, 0] == pytest.approx(474.123, abs=2e-3)
    assert_allclose(isis.build_bands()[0].wavelength, [0.7])


def test_pds4_special_constants_are_fill(real):
    assert {74, 255} <= set(describe_raster(real / "formats/byte_pds4_cart_1700.xml").build_encoding().fill.ravel())


def test_rotated_envi_grid(real):
    rotated = describe_raster(real / "formats/rotation.img").grid.transform
    assert_allclose(rotated[:6], [1.0982, -2.4666, 736600.089, -2.4666, -1.0982, 4078126.75], atol=1e-4)


def test_undeclared_crism_fill_is_masked(real):
    radiance = describe_raster(real / f"{TRR3}.img")
    assert read_stored(radiance)[50, 0, 30] == pytest.approx(24.2529, abs=1e-4)
    assert np.isnan(radiance.build_encoding().decode(read_stored(radiance).reshape(107, -1))).sum() == 1070


def test_westward_longitudes_become_eastward(real):
    grid = describe_raster(real / "formats/isis3_detached.lbl").grid
    crs = CRS.from_wkt(grid.crs_wkt)
    lonlat = CRS.from_dict(proj="longlat", R=crs.to_dict()["R"])
    assert transform(crs, lonlat, [grid.transform.c], [grid.transform.f])[0][0] == pytest.approx(175.50, abs=0.01)


def test_crism_geotiff_values_and_bands(real):
    cube = open_cube(real / CRISM)
    values = decode_cube(cube)
    assert values[200, 10, 10] == pytest.approx(0.19148, abs=1e-5)
    assert np.isnan(values).all(axis=0).sum() == 113
    assert_allclose(cube.bands.wavelength[[0, -1]], [0.43613, 3.89676])
    assert_allclose(np.setdiff1d(cube.bands.wavelength, find_usable_bands(cube).wavelength), [2.80035])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{TRR3}.lbl", "radiance or counts"),
        ("formats/prm20231110t071521_rdn_two_px.hdr", "radiances or counts"),
        ("formats/LDEM_4.LBL", "holds 10000 bytes but its header implies 2073600"),
    ],
)
def test_unusable_file_is_rejected(real, name, message):
    with pytest.raises(InputError, match=message):
        open_cube(real / name)


def test_spectral_library(real):
    spectra = read_spectra(real / "formats/vegSpec.sli")
    assert spectra.names == ("veg_stressed", "veg_vital")
    assert_allclose(spectra.values[:, 450], [0.35801, 0.38344], atol=1e-5)
    assert spectra.bands.wavelength[np.isnan(spectra.values[0])][0] == pytest.approx(2.429)


def test_crism_type_spectrum(real):
    path = real / "crism/crism_typespec_h2o_ice.tab"
    truth = np.loadtxt(path, delimiter=",")[:, 3].astype("f4")
    for source, column in [(path, 3), (path, "3"), (path.with_suffix(".lbl"), "crism i/f numerator corrected")]:
        spectra = read_spectra(source, column=column)
        assert spectra.names == ("CRISM I/F NUMERATOR CORRECTED",)
        assert_array_equal(spectra.values[0], np.where(truth == 65535, np.nan, truth))
    assert len(find_usable_bands(path).wavelength) == 480 - 15


def test_vims_cube_with_geometry_file(real):
    cube = open_cube(real / "icy_moons/C1711573513_1_ir.cub", geometry=real / "icy_moons/C1711573513_1_geometry.img")
    assert (cube.body, cube.quantity, cube.bands.wavelength[0]) == ("Enceladus", "iof", 0.89191)
    planes = np.fromfile(real / "icy_moons/C1711573513_1_geometry.img", "<f4").reshape(6, 26, 50)
    east, incidence = (cube.geometry[name].read((slice(0, 26), slice(0, 50))) for name in ("longitude", "incidence"))
    assert_allclose(-east % 360, planes[4], atol=1e-4)
    assert_array_equal(incidence, planes[0])


def test_isis_label_with_numbers_split_across_lines(real):
    titan = open_cube(real / "formats/C1540484434_1_001_ir.cub", geometry={})
    assert (titan.body, titan.quantity, len(titan.bands.wavelength)) == ("Titan", "iof", 256)
    assert 1.69029 in titan.bands.wavelength


def test_ganymede_body_from_crs(real):
    assert open_cube(real / "icy_moons/ganymede_nims.img").body == "Ganymede"
