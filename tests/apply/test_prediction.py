"""`predict`, on synthetic spectra in memory and in the layouts of spectrometers' files."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import grsir
from grsir.apply.prediction import _build_columns, write_predictions
from grsir.apply.table_input import describe_table_match, prepare_spectra
from grsir.core.cube import Bands
from grsir.core.spectra import Spectra

SIZE = "co2_grain_um"
# The files hold 7 digits, and the inversion amplifies float32 rounding (6e-8) by up to about 1e4.
RTOL = 1e-3
# The lines above the data, a function of wavelength (nm) and reflectance that gives a row, and the lines below.
LAYOUTS = {
    "a.asd.txt": (
        "\nText conversion of header file a.asd\n------\n\0\0\0\nVNIR integration time : 17\n"
        "ymin= 0 ymax= 1.25\nSpectrum file is reflectance data\nGPS-Latitude is S0\n\nWavelength\ta.asd\n",
        lambda w, r: f"{w}\t {r:.6E} ",
        "",
    ),
    "b.sed": (
        "Version: 2.3\nUnits: W/m^2/sr/nm\nAverages: 10,10\nColumns [5]:\nData:\n"
        "Chan.#\tWvl\tNorm. DN (Ref.)\tNorm. DN (Target)\tTgt./Ref. %\n",
        lambda w, r: f"7\t{w}\t0.9\t{0.9 * r:.6E}\t{100 * r:9.5f}",
        "",
    ),
    "c.sig": (
        "/*** Spectra Vista SIG Data ***/\nname= c.sig\ntemp= 30.6, -4.8, -10.2\nmemory slot= 0, 0\n"
        "units= Radiance, Radiance\nfactors= 0.800, 0.833, 1.000 [Overlap: Preserve]\ndata= \n",
        lambda w, r: f"{w}  900.00  {900 * r:.2f}  {100 * r:.5f}",
        "",
    ),
    "d.asc": (
        "USGS Digital Spectral Library splib06a\nline 17 to end:  3-columns of data:\n"
        "     wavelength    reflectance    standard deviation\n\n(standard deviation of 0.000000 means not measured)\n"
        "(      -1.23e34  indicates a deleted number)\n------\nFrost  GDS1  AREF\ncopy of splib05a r 27\n",
        lambda w, r: f"{w / 1000:15.6f}{r:15.7f}       0.050000",
        "",
    ),
    "e.asc": (" 184\n", lambda w, r: f" {w} {r:.7f}", "\n\n C1XX01.ASC\n\n XX-ABC-001\n Test frost\n"),
    "f.csv": ("", lambda w, r: f"{w},{r:.7f}", ""),
}
OCEAN_OPTICS = (
    "SpectraSuite Data File\n++++++\nIntegration Time (usec): 20000 (USB4A)\n>>>>>Begin Processed Spectral Data<<<<<\n",
    lambda w, r: f"{w}\t{100 * r:.5f}".replace(".", ","),
    "\n>>>>>End Processed Spectral Data<<<<<\n",
)
INCIDENCES = [70, 74, 78]


def write_spectrum(path, layout, database, row):
    preamble, format_row, footer = layout
    centres = (database.wavelength.values * 1000).round(2).tolist()
    rows = map(format_row, centres, database.spectra.values[row].tolist())
    path.write_text(preamble + "\n".join(rows) + footer, newline="\r\n")
    return path


def make_spectra(wavelength, values):
    values = np.broadcast_to(values, (1, len(wavelength))).astype("f4")
    return Spectra(("a",), values, Bands(wavelength, None, wavelength > 0))


@pytest.fixture(scope="module")
def model(polar_model):
    """The default model, less its demand for the quantity, which has a test of its own."""
    return replace(polar_model, brightness_targets=())


@pytest.fixture(scope="module")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.npz"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def database(unseen):
    return unseen.isel(sample=slice(6))


@pytest.fixture(scope="module")
def expected(model, database):
    sizes = grsir.predict(model, database, keep_flagged=True)[SIZE]
    assert sizes.notna().all()
    return sizes


@pytest.fixture
def spectrometer_files(database, tmp_path):
    return [write_spectrum(tmp_path / name, LAYOUTS[name], database, row) for row, name in enumerate(LAYOUTS)]


@pytest.fixture
def iof_files(database, tmp_path):
    iof = database.isel(sample=slice(3))
    iof = iof.assign(spectra=iof.spectra * np.cos(np.radians(INCIDENCES))[:, None])
    return [write_spectrum(tmp_path / f"{row}a.txt", LAYOUTS["f.csv"], iof, row) for row in range(3)]


def test_predict_reads_every_spectrometer_layout(cli, model_file, spectrometer_files, expected, tmp_path):
    cli("predict", model_file, *spectrometer_files, "-o", tmp_path / "out.csv", "--keep-flagged")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["spectrum"].tolist() == list(LAYOUTS)
    assert_allclose(table[SIZE], expected, rtol=RTOL)


def test_write_predictions_never_overwrites_an_input(model, spectrometer_files):
    with pytest.raises(grsir.InputError, match="is also an input"):
        write_predictions(model, spectrometer_files, spectrometer_files[-1], overwrite=True)


def test_predict_needs_a_scale_for_undeclared_percent(cli, model_file, database, expected, tmp_path):
    path = write_spectrum(tmp_path / "a.txt", OCEAN_OPTICS, database, 0)
    command = "predict", model_file, path, "-o", tmp_path / "out.csv"
    assert "--scale (0.01 for percent)" in cli(*command, fails=True).output
    cli(*command, "--scale", 0.01, "--keep-flagged")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[SIZE], expected[:1], rtol=RTOL)
    assert json.loads((tmp_path / "out.csv.json").read_text())["settings"]["scale"] == 0.01


IN_MEMORY = {
    "array": lambda spectra: spectra.values,
    "transposed array": lambda spectra: spectra.values.T,
    "nested lists": lambda spectra: spectra.values.tolist(),
    "masked array": lambda spectra: np.ma.masked_less(spectra.values, -1),
    "DataFrame": lambda spectra: spectra.to_pandas(),
    "DataFrame in nm, descending": lambda spectra: spectra.to_pandas().rename(columns=lambda c: 1000 * c).iloc[:, ::-1],
    "DataFrame with numbered columns": lambda spectra: pd.DataFrame(spectra.values),
    "DataFrame indexed by wavelength": lambda spectra: spectra.to_pandas().T.add_prefix("site "),
    "DataArray": lambda spectra: spectra,
    "DataArray, descending": lambda spectra: spectra.T[::-1].rename(wavelength="band", sample="time"),
    "DataArray with no coordinates": lambda spectra: xr.DataArray(spectra.values),
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_predict_accepts_objects_in_memory(model, database, expected, kind):
    table = grsir.predict(model, IN_MEMORY[kind](database.spectra), keep_flagged=True)
    assert_allclose(table[SIZE], expected, rtol=RTOL)


@pytest.mark.parametrize("convert", [np.asarray, list, lambda spectrum: spectrum, xr.DataArray.to_pandas])
def test_predict_accepts_one_spectrum(model, database, expected, convert):
    spectrum = database.spectra[2]
    table = grsir.predict(model, spectrum.values.tolist() if convert is list else convert(spectrum))
    assert_allclose(table[SIZE], expected[2:3], rtol=RTOL)


def test_predict_matches_a_series_by_its_wavelengths(model, database, expected):
    table = grsir.predict(model, database.spectra[2].to_pandas()[::-1])
    assert_allclose(table[SIZE], expected[2:3], rtol=RTOL)


def test_predict_uses_the_wavelengths_of_an_array(model, database, expected):
    values, nanometres = database.spectra.values[:, ::-1], 1000 * database.wavelength.values[::-1]
    table = grsir.predict(model, values, wavelengths=nanometres, keep_flagged=True)
    assert_allclose(table[SIZE], expected, rtol=RTOL)


def test_predict_reads_a_npy_file(cli, model_file, database, expected, tmp_path):
    np.save(tmp_path / "a.npy", database.spectra.values)
    cli("predict", model_file, tmp_path / "a.npy", "-o", tmp_path / "out.csv", "--keep-flagged")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")[SIZE], expected, rtol=RTOL)


def test_predict_names_rows_by_the_index(model, database):
    names = list("abcdef")
    frame = database.spectra.to_pandas().set_axis(names)
    for spectra in frame, pd.DataFrame(frame.values, names), database.spectra.assign_coords(sample=names):
        assert grsir.predict(model, spectra)["spectrum"].tolist() == names


@pytest.mark.parametrize(
    ("spectra", "message"),
    [
        (np.ones((3, 100)), r"shape \(3, 100\) and no wavelengths, and the model has 184 bands"),
        (np.ones((3, 4, 184)), "map_cube"),
        (np.ones((0, 184)), "holds no spectra"),
        ([[0.1, 0.2], [0.3]], "unequal length"),
        ({"a": 1}, "needs an array of reflectance spectra"),
        (None, "holds no spectra"),
        ([], "is empty"),
    ],
)
def test_predict_rejects_unusable_objects(model, spectra, message):
    with pytest.raises(grsir.InputError, match=message):
        grsir.predict(model, spectra)


def test_predict_takes_one_angle_for_each_spectrum(model, iof_files, expected):
    table = grsir.predict(model, iof_files, incidence=INCIDENCES, quantity="iof", keep_flagged=True)
    assert_allclose(table[SIZE], expected[:3], rtol=RTOL)


def test_predict_matches_a_table_of_angles_by_name(model, iof_files, expected, tmp_path):
    (tmp_path / "sun.csv").write_text("File;Incidence (deg)\n2a;78\nscans/0a.txt;70\n1a.txt;74,0\nother;10\n")
    table = grsir.predict(model, iof_files, incidence=tmp_path / "sun.csv", quantity="iof", keep_flagged=True)
    assert_allclose(table[SIZE], expected[:3], rtol=RTOL)


def test_predict_rejects_too_few_angles(model, iof_files):
    with pytest.raises(grsir.InputError, match="one for each of the 3 spectra"):
        grsir.predict(model, iof_files, incidence=INCIDENCES[:2], quantity="iof")


def test_predict_names_the_spectrum_that_has_no_angle(model, iof_files, tmp_path):
    (tmp_path / "sun.csv").write_text("file,incidence\n0a,70\n1a,74\n")
    with pytest.raises(grsir.InputError, match=r"no incidence for '2a\.txt'"):
        grsir.predict(model, iof_files, incidence=tmp_path / "sun.csv", quantity="iof")


@pytest.fixture
def half_reflectance(model):
    return make_spectra(model.bands.wavelength, 0.5)


def test_prepare_rejects_an_angle_that_the_model_cannot_use(model, half_reflectance):
    with pytest.raises(grsir.InputError, match="`incidence=` would change nothing"):
        prepare_spectra(replace(model, angles={}), half_reflectance, {"incidence": 60}, "reflectance")


@pytest.mark.parametrize(
    ("declared", "argument", "value"), [(None, "iof", 1), ("iof", None, 1), ("iof", "reflectance", 0.5)]
)
def test_prepare_converts_iof_once(model, half_reflectance, declared, argument, value):
    variant = replace(model, angles={"incidence": (0, 80)})
    prepared = prepare_spectra(variant, replace(half_reflectance, quantity=declared), {"incidence": 60}, argument)
    assert_allclose(prepared.values, value, rtol=4 * np.finfo("f4").eps)
    assert_array_equal(prepare_spectra(variant, prepared).values, prepared.values)


def test_predict_rejects_albedo_for_a_reflectance_model(model, database):
    frame = database.spectra.to_pandas().T.add_prefix("albedo ")
    with pytest.raises(grsir.InputError, match="holds albedo"):
        grsir.predict(model, frame)


def test_predict_takes_a_declared_albedo_for_an_albedo_model(model, database, expected):
    variant, spectra = replace(model, quantity="albedo"), database.spectra.to_pandas()
    for table in (
        grsir.predict(variant, spectra.add_prefix("albedo_"), keep_flagged=True),
        grsir.predict(variant, spectra, quantity="albedo", keep_flagged=True),
    ):
        assert_allclose(table[SIZE], expected, rtol=RTOL)


def test_predict_asks_for_the_quantity_only_if_a_target_needs_it(model, database):
    variant, spectra = replace(model, brightness_targets=("dust_fraction",)), database.spectra.values
    with pytest.raises(grsir.InputError, match="dust_fraction depends on the brightness"):
        grsir.predict(variant, spectra)
    assert len(grsir.predict(variant, spectra, targets=SIZE)) == len(grsir.predict(variant, database)) == 6


@pytest.mark.parametrize("has_overlap", [False, True])
def test_prepare_averages_finer_spectra_over_each_band(model, has_overlap):
    wavelength, period = np.arange(0.85, 4.4, 0.001), 0.06
    if has_overlap:  # a second detector, which reads zero where it repeats the first
        wavelength = np.concatenate([wavelength[wavelength < 3.0], wavelength[wavelength > 2.95] + 0.0004])
    values = 0.5 + 0.1 * np.sin(2 * np.pi * wavelength / period)
    values[(wavelength < 2.99) & (np.maximum.accumulate(wavelength) > wavelength)] = 0
    prepared = prepare_spectra(model, make_spectra(wavelength, values), {}, "reflectance")
    # A Gaussian response damps a sine by its Fourier transform.
    damping = np.exp(-2 * (np.pi * model.bands.fwhm / 2.3548 / period) ** 2)
    expected = 0.5 + 0.1 * damping * np.sin(2 * np.pi * prepared.bands.wavelength / period)
    assert_allclose(prepared.values[0], expected, atol=2e-3)


def test_predict_names_the_bands_that_finer_spectra_lack(model):
    with pytest.raises(grsir.InputError, match=r"covers \d+ of the model's 184 bands.*-4\.159 um"):
        grsir.predict(model, make_spectra(np.arange(0.85, 1.2, 0.001), 0.5))


def test_describe_table_match_reports_resampling(model):
    report = describe_table_match(model, make_spectra(np.arange(0.85, 4.4, 0.001), 0.5))
    assert report["predict_would"].startswith("resample")


def test_predict_does_not_interpolate_spectra_that_are_no_finer(model, database):
    with pytest.raises(grsir.InputError, match="of the model's 184 bands"):
        grsir.predict(model, database.assign_coords(wavelength=database.wavelength + 0.006))


def test_predict_describes_flags_in_words(model, polar):
    spectra = polar.isel(sample=slice(3)).copy(deep=True)
    spectra["spectra"][1], spectra["spectra"][2, 40] = np.nan, np.nan
    table = grsir.predict(model, spectra)
    assert table["flags"].tolist() == ["none", "no data", "bands bridged"]
    assert table.columns.get_loc("flags") == table.columns.get_loc("quality") + 1


def test_predict_names_the_bands_that_cannot_be_imputed(model, database, caplog):
    table = grsir.predict(model, database.spectra.where(database.wavelength < 1.2))
    assert (table["flags"] == "no data").all()
    assert "6 spectra have no value" in caplog.text and "1.213-4.159 um" in caplog.text


@pytest.mark.parametrize(
    ("awkward", "control"),
    [
        ("axis_per_spectrum/bad.txt", "twin.txt"),
        ("radiance_columns/bad.sed", "twin.csv"),
        ("envi_ascii_plot/bad_swapped.txt", "twin.csv"),
        ("notes_below/bad.asc", "twin.asc"),
        ("unnamed_percent/bad.sig", "twin.csv"),
        ("separate_wavelengths/bad.txt", "twin.csv"),
    ],
)
def test_awkward_file_predicts_as_its_control(model, shared, awkward, control):
    path = shared / "data/awkward" / awkward
    centres = path.with_name("bad_wavelengths.txt") if "separate" in awkward else None
    actual = grsir.predict(model, path, wavelengths=centres, keep_flagged=True)
    expected = grsir.predict(model, path.with_name(control), keep_flagged=True)
    assert len(actual) == len(expected) + ("axis" in awkward)
    assert_allclose(actual[SIZE].tail(len(expected)), expected[SIZE], rtol=RTOL, equal_nan=False)
    assert len(expected) == 1 or actual["spectrum"].equals(expected["spectrum"])


def test_terrain_column_holds_names(model):
    layers = {"quality": np.array([0, 2, 1], "f4"), "misfit": np.zeros(3, "f4"), "terrain": np.array([2, 1, np.nan])}
    columns = _build_columns(replace(model, terrains=("ground", "co2_slab")), ["a", "b", "c"], layers)
    assert list(columns) == ["spectrum", "quality", "flags", "misfit", "terrain"]
    assert list(map(str, columns["terrain"])) == ["co2_slab", "ground", "nan"]
