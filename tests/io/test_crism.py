"""CRISM's wavelength files, spectral smile and product conventions."""

import numpy as np
import pyproj
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cube_files as files
import grsir
from grsir.core.errors import InputError
from grsir.io.cubes.opening import describe_raster, open_cube
from grsir.io.cubes.smile import measure_smile
from grsir.io.formats.crism import compute_typical_smile

VALUES, CENTRES = files.make_random_cube()
COLUMNS = CENTRES[:, None] + 0.002 * (np.arange(5) - 2) ** 2  # (band, sample); the central column has CENTRES
CHANNELS = 1.05 + 0.00655 * np.arange(120)
CRISM = "INSTRUMENT_ID = CRISM\n"
FLOAT32_UM = 4 * np.finfo("f4").eps  # the rounding of a wavelength of up to 4 um


@pytest.fixture
def awkward(shared):
    return shared / "data" / "awkward"


@pytest.fixture
def trr3(shared):
    return shared / "data/real/crism_archive/frs00031442_01_if168l_trr3.lbl"


def read_real_wa(trr3):
    """Return the WA file's wavelengths in micrometres, for detector columns 260-379."""
    stored = np.fromfile(trr3.with_name("cdr490947778566_wa0000000l_3.img"), "<f4", 438 * 120).reshape(438, 120)
    return np.where(stored == 65535, np.nan, stored / 1000.0)


def write_wa(directory, columns):
    """Write a WA image and its label, and return the line with which a cube's label names it."""
    files.write_pds3(directory / "wa.img", (columns[:, None] * 1000).astype("f4"), interleave="bil", image="UNIT = NM")
    return CRISM + 'MRO:WAVELENGTH_FILE_NAME = "WA.IMG"'


def write_scene(directory, shifts, *, depth=0.4, top=""):
    """Write a noisy synthetic CRISM cube with absorption bands, whose columns have wavelengths `CHANNELS + shifts`."""
    wavelength = CHANNELS[:, None] + shifts
    absorption = sum(np.exp(-0.5 * ((wavelength - centre) / 0.006) ** 2) for centre in (1.21, 1.435, 1.58, 1.61))
    noise = np.random.default_rng(0).normal(0, 0.002, (len(CHANNELS), 4, len(shifts)))
    values = (0.5 * np.exp(-depth * absorption)[:, None] + noise).astype("f4")
    return files.write_pds3(directory / "scene.img", values, CHANNELS, top=CRISM + top)


def get_smile(cube):
    return cube.column_wavelengths - cube.bands.wavelength[:, None]


def test_wa_file_named_by_label_is_read(trr3):
    cube = open_cube(trr3)
    assert_allclose(cube.column_wavelengths, read_real_wa(trr3), atol=FLOAT32_UM)
    assert cube.bands.good.tolist() == [False] + [True] * 437
    assert "cdr490947778566_wa0000000l_3.img" in [file.name for file in cube.files]


def test_wv_table_is_matched_by_detector_row(trr3):
    cube = open_cube(trr3, wavelengths=trr3.with_name("frt00005850_07_wv167j_mtr3.tab"))
    good = cube.bands.good
    # The table lists the means over detector columns 270-369.
    assert_allclose(cube.bands.wavelength[good], read_real_wa(trr3)[good, 10:110].mean(axis=1), atol=2e-5)
    assert np.interp(2.0, cube.bands.wavelength[good][::-1], cube.bands.fwhm[good][::-1]) == pytest.approx(0.0131, 0.01)


def test_sw_table_is_matched_by_detector_row(awkward):
    cube = open_cube(awkward / "crism_sw_table/cube.lbl", wavelengths=awkward / "crism_sw_table/sw.tab")
    assert_allclose(cube.bands.wavelength, np.linspace(2.615, 2.54295, 12))


def test_table_without_the_cubes_detector_rows_is_rejected(awkward, tmp_path):
    np.savetxt(tmp_path / "sw.tab", np.c_[np.arange(12), CENTRES * 1000], fmt="%g", delimiter=",")
    with pytest.raises(InputError, match="none of the detector rows"):
        open_cube(awkward / "crism_sw_table/cube.lbl", wavelengths=tmp_path / "sw.tab")


def test_wv_table_needs_no_label(awkward):
    cube = open_cube(awkward / "crism_wv_unlabelled/cube.lbl", wavelengths=awkward / "crism_wv_unlabelled/wv.tab")
    assert_allclose(cube.bands.wavelength, np.linspace(0.98, 1.05205, 12))
    assert_allclose(cube.bands.fwhm, 0.0097)


@pytest.mark.parametrize("kind", ["array", "nm", "transposed", "nested list", "npy", "label", "image", "envi"])
def test_column_wavelengths_from_argument(tmp_path, kind):
    np.save(tmp_path / "wa.npy", COLUMNS)
    write_wa(tmp_path, COLUMNS)
    sources = {
        "array": COLUMNS,
        "nm": COLUMNS * 1000,
        "transposed": COLUMNS.T,
        "nested list": COLUMNS.tolist(),
        "npy": tmp_path / "wa.npy",
        "label": tmp_path / "wa.lbl",
        "image": tmp_path / "wa.img",
        "envi": files.write_envi(tmp_path / "converted.img", COLUMNS[None]),
    }
    cube = open_cube(files.write_envi(tmp_path / "a.img", VALUES), wavelengths=sources[kind])
    assert_allclose(cube.column_wavelengths, COLUMNS, atol=FLOAT32_UM)
    assert_allclose(cube.bands.wavelength, CENTRES, atol=FLOAT32_UM)


def test_column_wavelengths_from_netcdf_variable():
    variables = {"reflectance": (("band", "y", "x"), VALUES), "wavelength": (("x", "band"), COLUMNS.T * 1000)}
    assert_allclose(open_cube(xr.Dataset(variables)).column_wavelengths, COLUMNS)


@pytest.mark.parametrize(
    ("wavelengths", "message"),
    [
        (COLUMNS[:, :4], r"shape \(12, 4\).* 12 bands and 5 samples"),
        (COLUMNS * np.arange(1, 6), "too much for spectral smile"),
        (VALUES, r"indexed \(band\) or \(band, sample\)"),
        (np.broadcast_to(1.0, (5000, 5000)), "over the limit"),
    ],
)
def test_invalid_column_wavelengths_are_rejected(tmp_path, wavelengths, message):
    with pytest.raises(InputError, match=message):
        open_cube(files.write_envi(tmp_path / "a.img", VALUES), wavelengths=wavelengths)


def test_fill_column_of_wa_file_takes_its_neighbours_wavelengths(tmp_path):
    top = write_wa(tmp_path, np.where(np.arange(5) == 0, 65.535, COLUMNS))
    cube = open_cube(files.write_pds3(tmp_path / "a.img", VALUES, top=top))
    assert_allclose(cube.column_wavelengths, COLUMNS[:, [1, 1, 2, 3, 4]], atol=FLOAT32_UM)


def test_centres_argument_keeps_smile_of_wa_file(tmp_path):
    label = files.write_pds3(tmp_path / "a.img", VALUES, top=write_wa(tmp_path, COLUMNS))
    assert_allclose(open_cube(label, wavelengths=CENTRES + 0.001).column_wavelengths, COLUMNS + 0.001, atol=FLOAT32_UM)


def test_wa_file_follows_band_order_of_header(tmp_path):
    files.write_pds3(tmp_path / "a.img", VALUES, interleave="bil", top=write_wa(tmp_path, COLUMNS[::-1]))
    cube = open_cube(files.write_envi(tmp_path / "a.img", VALUES, CENTRES))
    assert_allclose(cube.column_wavelengths, COLUMNS, atol=FLOAT32_UM)


def test_wa_file_of_other_columns_is_reported_as_unused(tmp_path):
    cube = open_cube(files.write_pds3(tmp_path / "a.img", VALUES, CENTRES, top=write_wa(tmp_path, COLUMNS[:, :3])))
    assert cube.column_wavelengths is None
    assert any("wa.img, which the label names, was not used" in note for note in cube.assumptions)


@pytest.mark.parametrize("binning", [1, 2, 5, 10])
def test_typical_smile_matches_real_wa_file(trr3, tmp_path, binning):
    real = read_real_wa(trr3)[1:]
    centres = real[:, 10:110].mean(axis=1)
    label = files.write_pds3(tmp_path / "a.img", np.ones((1, 1, 640 // binning), "f4"), top=CRISM)
    smile = compute_typical_smile(describe_raster(label), centres)[:, 260 // binning : 380 // binning]
    expected = (real - centres[:, None]).reshape(437, -1, binning).mean(axis=2)
    assert np.ptp(expected) > 1e-3
    assert_allclose(smile, expected, atol=1e-4)


def test_featureless_full_width_cube_gets_typical_smile(tmp_path):
    cube = open_cube(write_scene(tmp_path, np.zeros(64), depth=0))
    assert_allclose(get_smile(cube)[:, [0, -1]].mean(axis=0), [0.012, 0.007], atol=5e-4)
    assert "typical spectral smile" in cube.assumptions[-1]


def test_typical_smile_is_kept_if_scene_agrees(tmp_path):
    typical = get_smile(open_cube(write_scene(tmp_path, np.zeros(64), depth=0)))
    cube = open_cube(write_scene(tmp_path, typical.mean(axis=0)))
    assert_array_equal(get_smile(cube), typical)


@pytest.mark.parametrize(("samples", "top"), [(50, ""), (64, "PIXEL_AVERAGING_WIDTH = 1"), (64, 'MRO:SENSOR_ID = "S"')])
def test_unknown_detector_columns_are_reported(tmp_path, samples, top):
    cube = open_cube(write_scene(tmp_path, np.zeros(samples), depth=0, top=top))
    assert cube.column_wavelengths is None
    assert "smile was not corrected" in cube.assumptions[-1]


@pytest.mark.parametrize("top", ["PRODUCT_ID = FRT00003E12_07_IF166J_TER3", 'MRO:SPECTRAL_RESAMPLING_FLAG = "ON"'])
def test_corrected_product_has_no_smile(tmp_path, top):
    cube = open_cube(write_scene(tmp_path, np.zeros(64), depth=0, top=top))
    assert (cube.column_wavelengths, cube.assumptions) == (None, ())


def test_identical_columns_disable_typical_smile(tmp_path):
    cube = open_cube(write_scene(tmp_path, np.zeros(64), depth=0), wavelengths=np.tile(CHANNELS[:, None], 64))
    assert cube.column_wavelengths is None


@given(amplitude=st.floats(0.003, 0.012), vertex=st.floats(-0.3, 0.3), samples=st.sampled_from([50, 90]))
def test_smile_is_measured_despite_gradient_in_band_depth(tmp_path_factory, amplitude, vertex, samples):
    shifts = amplitude * (np.linspace(-1, 1, samples) - vertex) ** 2
    cube = open_cube(write_scene(tmp_path_factory.mktemp("cube"), shifts, depth=np.linspace(0.2, 0.8, samples)))
    errors = get_smile(cube)[0] - shifts
    assert np.ptp(errors) < 5e-4  # the offset common to all columns cannot be measured


@pytest.mark.parametrize(("recipe", "target"), [("polar_cap", "co2_grain_um"), ("water_ice", "ice_grain_um")])
def test_gradient_in_grain_size_is_not_taken_for_smile(tmp_path, recipe, target):
    centres = 1.05 + 0.00655 * np.arange(235)
    database = grsir.simulate(recipe, like=open_cube(np.full((235, 1, 1), 0.5), wavelengths=centres), samples=300)
    columns = database.spectra.values[np.argsort(database[target].values)].reshape(50, 6, -1).mean(axis=1)
    label = files.write_pds3(tmp_path / "a.img", columns.T[:, None], database.wavelength.values, top=CRISM)
    assert open_cube(label).column_wavelengths is None


def test_scene_without_smile_overrides_typical_smile(tmp_path):
    cube = open_cube(write_scene(tmp_path, np.zeros(64)))
    assert cube.column_wavelengths is None or np.abs(get_smile(cube)).max() < 3e-4
    assert "measured" in cube.assumptions[-1]


def test_measured_smile_matches_real_wa_file(trr3):
    cube = open_cube(trr3)
    measured = measure_smile(describe_raster(trr3), cube.bands, cube.encoding)
    expected = get_smile(cube)[np.nanargmin(np.abs(cube.bands.wavelength - 2))]
    assert np.ptp(expected) > 8e-4
    assert_allclose(measured, expected, atol=2e-4)


def test_measured_smile_matches_synthetic_cubes_wavelengths(awkward):
    cube = open_cube(awkward / "crism_smile/cube.lbl", wavelengths=awkward / "crism_smile/centres.txt")
    assert_allclose(cube.column_wavelengths, np.load(awkward / "crism_smile/wa.npy"), atol=3e-4)


def test_grain_size_is_uniform_across_smile(awkward):
    options = {"wavelengths": awkward / "crism_smile/centres.txt", "incidence": 65, "quantity": "reflectance"}
    cube = open_cube(awkward / "crism_smile/cube.lbl", **options)
    model = grsir.train(grsir.simulate(like=cube, incidence=65, samples=3000), targets=["co2_grain_um"])
    sizes = np.median(grsir.map_cube(model, cube).co2_grain_um, axis=0)
    assert_allclose(sizes, sizes[28:36].mean(), rtol=0.04)
    assert_allclose(sizes, 20_000, rtol=0.1)


def test_lambert_albedo_is_reflectance_factor(awkward):
    directory = awkward / "crism_lambert_albedo"
    cube = open_cube(directory / "mrral.lbl", wavelengths=directory / "centres.txt", geometry=directory / "mrrdl.lbl")
    assert (cube.quantity, list(cube.geometry)) == ("reflectance", ["incidence", "emergence"])


def test_map_tile_starts_at_its_declared_corner(awkward):
    grid = describe_raster(awkward / "crism_lambert_albedo/mrral.lbl").grid
    corner = pyproj.Proj(grid.crs_wkt)(grid.transform.c, grid.transform.f, inverse=True)
    assert_allclose(corner, (110, -2.5), rtol=0, atol=1e-6)
