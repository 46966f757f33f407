"""FITS cubes: synthetic ones written by astropy, and a real output of PlanetMapper."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cube_files as files
from cube_files import decode_cube
from grsir.core.errors import InputError
from grsir.io.cubes.opening import describe_raster, open_cube

fits = pytest.importorskip("astropy.io.fits")

VALUES, CENTRES = files.make_random_cube()
COUNTS = np.round(VALUES * 1e4).astype("i2")
INDICES = np.arange(12)
EPSILON = np.finfo("f4").eps


def make_wcs(axis=3, **cards):
    return {key.replace("n", str(axis)): value for key, value in {"CRPIXn": 1, **cards}.items()}


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"CTYPEn": "WAVE", "CUNITn": "um", "CRVALn": 1, "CDELTn": 0.0135}, CENTRES),
        ({"CTYPEn": "AWAV", "CUNITn": "Angstrom", "CRVALn": 10270, "CRPIXn": 3, "CDn_n": 135}, CENTRES),
        ({"CTYPEn": "WAVE", "CRVALn": 1e-6, "CDELTn": 1.35e-8}, CENTRES),
        ({"CTYPEn": "WAVE", "CRVALn": 1, "CDELTn": 0.0135}, CENTRES),
        ({"CTYPEn": "Wavelength", "CUNITn": "MICRONS", "CRVALn": 1, "CDELTn": 0.027, "PCn_n": 0.5}, CENTRES),
        ({"CTYPEn": "WAVE-LOG", "CUNITn": "nm", "CRVALn": 1000, "CDELTn": 20}, np.exp(0.02 * INDICES)),
        ({"CTYPEn": "WAVN", "CUNITn": "cm-1", "CRVALn": 5000, "CDELTn": 100}, 1e4 / (5000 + 100 * INDICES)),
        ({"CTYPEn": "FREQ", "CUNITn": "GHz", "CRVALn": 2e5, "CDELTn": 1e3}, 299.792458 / (200 + INDICES)),
    ],
)
def test_wavelengths_come_from_wcs(tmp_path, cards, expected):
    cube = open_cube(files.write_fits(tmp_path / "a.fits", VALUES, header=make_wcs(**cards)))
    assert_allclose(cube.bands.wavelength, expected)


def test_wavelengths_come_from_tabular_wcs(tmp_path):
    table = np.array([(CENTRES[:, None] ** 2,)], [("wavelength", "f8", (12, 1))])
    extension = fits.BinTableHDU(table, name="WCS-TABLE")
    header = make_wcs(CTYPEn="WAVE-TAB", CUNITn="um", CRVALn=1, CDELTn=1, PSn_0="WCS-TABLE", PSn_1="wavelength")
    cube = open_cube(files.write_fits(tmp_path / "a.fits", VALUES, header=header, extensions=[extension]))
    assert_allclose(cube.bands.wavelength, CENTRES**2)


def test_wavelength_table_overrides_wcs(tmp_path):
    columns = [
        fits.Column("WAVELENGTH", "D", "nm", array=CENTRES * 1000),
        fits.Column("FWHM", "D", "nm", array=[9] * 12),
    ]
    extension = fits.BinTableHDU.from_columns(columns, name="WAVELENGTH")
    header = make_wcs(CTYPEn="WAVE", CUNITn="um", CRVALn=2, CDELTn=0.1)
    bands = open_cube(files.write_fits(tmp_path / "a.fits", VALUES, header=header, extensions=[extension])).bands
    assert_allclose([bands.wavelength, bands.fwhm], [CENTRES, [0.009] * 12])


def test_spectral_axis_may_be_first(tmp_path):
    header = make_wcs(1, CTYPEn="WAVE", CUNITn="um", CRVALn=1, CDELTn=0.0135)
    cube = open_cube(files.write_fits(tmp_path / "a.fits", VALUES.transpose(1, 2, 0), header=header))
    assert_array_equal(decode_cube(cube), VALUES)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_bscale_bzero_and_blank_are_applied(tmp_path, name):
    stored = np.where(COUNTS < 1000, 7777, COUNTS - 9000).astype("i2")
    path = files.write_fits(tmp_path / name, stored, CENTRES, header={"BSCALE": 1e-4, "BZERO": 0.9, "BLANK": 7777})
    cube = pickle.loads(pickle.dumps(open_cube(path)))
    assert_allclose(decode_cube(cube), np.where(COUNTS < 1000, np.nan, VALUES), atol=2 * EPSILON)


def test_unsigned_integers_take_user_scale(tmp_path):
    path = files.write_fits(tmp_path / "a.fits", COUNTS.astype("u2") * 5, CENTRES)
    assert_allclose(decode_cube(open_cube(path, scale=2e-5)), VALUES, atol=EPSILON)


def test_tile_compressed_cube_is_read(tmp_path):
    path = files.write_fits(tmp_path / "a.fits", None, CENTRES, extensions=[fits.CompImageHDU(COUNTS, name="SCI")])
    assert_allclose(decode_cube(open_cube(path, scale=1e-4)), VALUES, atol=EPSILON)


@pytest.mark.parametrize(("variable", "expected"), [(None, VALUES), ("err", VALUES / 2)])
def test_variable_selects_extension(tmp_path, variable, expected):
    extensions = [fits.ImageHDU(VALUES / 2, name="ERR"), fits.ImageHDU(VALUES[None], name="SCI")]
    path = files.write_fits(tmp_path / "a.fits", None, CENTRES, extensions=extensions)
    assert_array_equal(decode_cube(open_cube(path, variable=variable)), expected)


@pytest.mark.parametrize("unit", ["MJy/sr", "10**(-20)*erg/s/cm**2/Angstrom", "W m-2 um-1", "ELECTRONS/S", "DN"])
def test_flux_unit_raises(tmp_path, unit):
    with pytest.raises(InputError, match=r"radiance or counts.*I/F"):
        open_cube(files.write_fits(tmp_path / "a.fits", VALUES, CENTRES, header={"BUNIT": unit}))


def test_bunit_gives_quantity(tmp_path):
    assert open_cube(files.write_fits(tmp_path / "a.fits", VALUES, CENTRES, header={"BUNIT": "I/F"})).quantity == "iof"


def test_sky_wcs_is_reported(tmp_path):
    header = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"} | make_wcs(CTYPEn="WAVE", CUNITn="um", CRVALn=1, CDELTn=0.1)
    cube = open_cube(files.write_fits(tmp_path / "a.fits", VALUES, header=header))
    assert "spatial WCS was not used" in " ".join(cube.assumptions)


def test_missing_astropy_names_extra(tmp_path, monkeypatch):
    path = files.write_fits(tmp_path / "a.fits", VALUES, CENTRES)
    monkeypatch.setitem(sys.modules, "astropy.io", None)
    with pytest.raises(InputError, match=r"pip install astropy"):
        open_cube(path)


@pytest.mark.parametrize("removed", [[], ["LAT-CENTRIC", "LON-CENTRIC"]])
def test_planetmapper_backplanes_are_planetocentric(shared, tmp_path, removed):
    names = {"latitude": "LAT-CENTRIC", "longitude": "LON-CENTRIC", "incidence": "INCIDENCE", "emergence": "EMISSION"}
    with fits.open(shared / "data/real/formats/planetmapper_backplanes.fits") as hdus:
        expected = {name: hdus[extension].data.copy() for name, extension in names.items()}
        hdus[0].data = files.make_random_cube(10, 10, 7)[0]  # the test image holds no reflectances
        fits.HDUList([hdu for hdu in hdus if hdu.name not in removed]).writeto(tmp_path / "a.fits")
    cube = open_cube(tmp_path / "a.fits", wavelengths=CENTRES[:10])
    for name, plane in expected.items():
        assert_allclose(cube.geometry[name].read((slice(0, 10), slice(0, 7))), plane, atol=360 * EPSILON)
    assert (cube.body, cube.observation["time"]) == ("Jupiter", "2005-01-01T00:00:00")


def test_planetmapper_file_is_described_as_downloaded(shared):
    raster = describe_raster(shared / "data/real/formats/planetmapper_backplanes.fits")
    assert (raster.shape, raster.wavelength, len(raster.geometry)) == ((10, 10, 7), None, 4)
