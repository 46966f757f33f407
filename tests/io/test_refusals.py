"""A cube that cannot be read correctly raises an InputError with the cause and the remedy."""

import numpy as np
import pytest
import xarray as xr

import cube_files as files
import grsir
from grsir.core.errors import InputError
from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.survey import find_usable_bands

VALUES, CENTRES = files.make_random_cube(12, 40, 30)
NON_NUMERIC = [["1 um"] * 12, {"a": 1}, [[1, 2], [3]]]
WRITERS = {
    "a.img": files.write_envi,
    "gzip.img": lambda *arguments: files.write_envi(*arguments, compress=True),
    "a.tif": lambda path, values, _: files.write_geotiff(path, values),
    "lzw.tif": lambda path, values, _: files.write_geotiff(path, values, compress="lzw"),
    "a.nc": files.write_netcdf,
    "classic.nc": lambda *arguments: files.write_netcdf(*arguments, format="NETCDF3_CLASSIC"),
    "pds3.img": files.write_pds3,
    "pds4.img": files.write_pds4,
    "a.cub": files.write_isis,
    "tiled.cub": lambda *arguments: files.write_isis(*arguments, tile=16),
    "a.h5": files.write_hdf5,
    "a.mat": files.write_matlab,
    "a.fits": lambda path, values, _: files.write_fits(path, values),
    "a.sav": lambda path, values, centres: files.write_idl(path, ldat_j=values, wvl=centres),
}


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_raises(tmp_path, name):
    path = WRITERS[name](tmp_path / name, VALUES, CENTRES)
    open_cube(path, wavelengths=CENTRES)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[: -3000 if name == "a.fits" else -200])
    with pytest.raises(InputError, match=r"incomplete.*again"):
        open_cube(path, wavelengths=CENTRES)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"wavelength": CENTRES[1:]}, "12 bands but 11 wavelengths"),
        ({"wavelength": None}, "no wavelengths.*wavelengths="),
        ({"wavelength": "{1.0, x}"}, "'wavelength' must hold numbers"),
        ({"wavelength": "{1.0, 1.1"}, "no closing brace"),
        ({"wavelength_units": "nm"}, "Correct the unit"),
        ({"bbl": [1, 0]}, "12 bands but 2 bad-band flags"),
        ({"fwhm": [10.0] * 12}, "wider than their wavelength"),
        ({"data_gain_values": [1, 2]}, "12 bands but 2 scales"),
        ({"bands": 10**6}, "1000000 bands.*limits"),
        ({"lines": 0}, "limits"),
        ({"samples": None}, "'samples' as a whole number"),
        ({"data_type": 6}, "data type 6"),
        ({"data_type": 2}, "implies only"),
        ({"byte_order": None}, "'byte order'"),
        ({"byte_order": 1}, "wrong byte order"),
        ({"reflectance_scale_factor": 0}, "one positive number"),
        ({"reflectance_scale_factor": 10000}, "scaled already.*scale.1"),
        ({"data_units": "W/(m2 sr um)"}, "radiance or counts"),
        ({"map_info": "{UTM, 1}"}, "six numbers"),
    ],
)
def test_invalid_envi_header_raises(tmp_path, entries, message):
    with pytest.raises(InputError, match=message):
        open_cube(files.write_envi(tmp_path / "a.img", VALUES, CENTRES, **entries))


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_missing_scale_is_detected_among_zero_margins(tmp_path, dtype):
    stored = np.zeros((12, 100, 100), dtype)
    stored[:, 5:20, 5:20] = VALUES[:, :15, :15] * 1e4
    with pytest.raises(InputError, match=r"scale.0\.0001"):
        open_cube(files.write_envi(tmp_path / "a.img", stored, CENTRES))


def test_reciprocal_scale_raises():
    with pytest.raises(InputError, match=r"scale.0\.0001"):
        open_cube(VALUES * 1e4, wavelengths=CENTRES, scale=10000)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ORB0041_1.QUB", b"PDS_VERSION_ID = PDS3", "raw counts.*omegapy"),
        ("a.img", b"\0\1\2" * 50, r"needs its \.hdr"),
        ("a.img", b"", "empty"),
        ("ORB0041_1.pkl", b"\x80\x04", "never loads.*load_omega"),
        ("a.csv", b"wavelength_um,a\n1,0.2\n", r"grsir\.predict"),
        ("a.hdr", b"NROWS 3\n", "not an ENVI header"),
        ("a.hdr", b"ENVI\nbands = 3\n", "no data file"),
        ("a.lbl", b"PDS_VERSION_ID = PDS3\nEND\n", "cannot be read"),
    ],
)
def test_non_cube_file_raises(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_cube(tmp_path / name)


def test_ambiguous_array_band_axis_raises():
    with pytest.raises(InputError, match="which axis"):
        open_cube(VALUES[:, :, :12], wavelengths=CENTRES)


def test_unnamed_dimensions_raise():
    with pytest.raises(InputError, match="which of the dimensions"):
        open_cube(xr.DataArray(VALUES), wavelengths=CENTRES)


def test_several_cubes_require_variable():
    both = xr.Dataset({name: (("wavelength", "y", "x"), VALUES) for name in "ab"}, {"wavelength": CENTRES})
    with pytest.raises(InputError, match="`variable=` from: a, b"):
        open_cube(both)


@pytest.mark.parametrize("name", ["a.img", "a.tif", "pds3.img", "pds4.img", "a.cub"])
def test_variable_is_rejected_for_file_with_one_cube(tmp_path, name):
    path = WRITERS[name](tmp_path / name, VALUES, CENTRES)
    with pytest.raises(InputError, match="holds one cube, so `variable=` does not apply, got 'swir'"):
        open_cube(path, wavelengths=CENTRES, variable="swir")


def test_variable_is_rejected_for_array():
    with pytest.raises(InputError, match="holds one cube"):
        open_cube(VALUES, wavelengths=CENTRES, variable="swir")


def test_header_with_two_data_files_raises(tmp_path):
    files.write_envi(tmp_path / "a.img", VALUES, CENTRES)
    files.write_envi(tmp_path / "a.dat", VALUES, CENTRES)
    with pytest.raises(InputError, match=r"a\.img or a\.dat"):
        open_cube(tmp_path / "a.hdr")


@pytest.mark.parametrize("dtype", [">i2", ">u2", ">f8"])
def test_wrong_byte_order_raises(tmp_path, dtype):
    stored = np.round(VALUES * 1e4).astype(dtype)
    with pytest.raises(InputError, match="wrong byte order"):
        open_cube(files.write_envi(tmp_path / "a.img", stored, CENTRES, byte_order=0, reflectance_scale_factor=1e4))


@pytest.mark.parametrize("fill", [-1, 255])
def test_undeclared_fill_keeps_bands_usable(fill):
    values = np.where(np.arange(30) < 24, np.float32(fill), VALUES)
    assert len(find_usable_bands(open_cube(values, wavelengths=CENTRES)).wavelength) == 12


def test_band_mismatch_advises_training_only_for_other_widths(polar_model, unseen):
    spectra, centres = unseen.spectra.values[:30].reshape(5, 6, -1), unseen.wavelength.values
    cases = [
        ("their unit", spectra, {"wavelengths": centres + 5}),
        ("impossible values", np.where(np.arange(184) < 3, spectra, np.nan), {"wavelengths": centres}),
        ("other widths.*Train", spectra, {"wavelengths": centres, "fwhm": 40}),
    ]
    for cause, values, options in cases:
        with pytest.raises(InputError, match=cause) as error:
            grsir.map_cube(polar_model, values, **options)
        assert ("Train" in str(error.value)) == ("Train" in cause)


@pytest.mark.parametrize("name", ["wavelengths", "fwhm", "scale", "fill"])
@pytest.mark.parametrize("value", NON_NUMERIC)
def test_open_cube_rejects_non_numeric_arguments(name, value):
    with pytest.raises(InputError, match="plain numbers"):
        open_cube(VALUES, **{"wavelengths": CENTRES, name: value})


@pytest.mark.parametrize("name", ["wavelengths", "scale"])
@pytest.mark.parametrize("value", NON_NUMERIC)
def test_read_spectra_rejects_non_numeric_arguments(tmp_path, name, value):
    np.savetxt(tmp_path / "a.txt", np.column_stack([CENTRES, VALUES[:, 0, 0]]))
    with pytest.raises(InputError, match="number"):
        grsir.read_spectra(tmp_path / "a.txt", **{name: value})
