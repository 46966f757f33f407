"""Text tables and workbooks, as users and instruments save them."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl import Workbook

from cube_files import write_envi
from grsir.core.cube import Bands
from grsir.core.errors import InputError
from grsir.io.tables.angles import read_angles
from grsir.io.tables.curve_tables import read_curve_sample
from grsir.io.tables.spectra import read_band_list, read_noise, read_spectra
from grsir.io.tables.text import read_table, split_stacked_tables
from grsir.io.tables.writing import write_table


@pytest.fixture
def write_text(tmp_path):
    def write(text, name="a.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "wavelength_um,a,b\n1.0,0.25,0.5\n1.5,0.125,\n2.0,0.75,1\n",
        "\ufeffWAVELENGTH_UM;a;b\r\n1,0;0,25;0,5\r\n;;\r\n1,5;0,125;#N/A\r\n2,0;0,75;1\r\n",
        "sep=;\nwavelength;a;b;;\n1;0,25;0,5;;\n1,5;0,125;;;\n2;0,75;1;;\n",
        'Ice, run 3,,\n\nwavelength (µm),a,b\n"1,0","0,25","0,5"\n"1,5","0,125",NA\n2,"0,75",1\nend of data,,\n',
        "Date: 2024-01-02\nWavelength (nm)   a   b\n 1000  0,25  0,5\n 1500  0,125  nan\n 2000  0,75  1\n",
        "Wavelength\ta\tb\nnm\t\t\n1000\t2.5E-1\t0.5\n# pause\n1500\t0.125\t-1.23e34\n2000\t.75\t1.",
        "# made by a script\n# wavelength a b\n1.0 0.25 0.5\n1.5 0.125 65535\n2.0 0.75 1\n",
        ",wavelength,a,b\n0,1.0,0.25,0.5\n1,1.5,0.125,\n2,2.0,0.75,1\n",
        "a,b,lambda_nm,noise\r25%,0.5,1000,0.1\r12.5%,,1500,0.1\r75%,1,2000,0.1\r",
        "wavenumber (cm-1),a,b\n10000,0.25,0.5\n6666.66667,0.125,\n5000,0.75,1\n",
        '"Wavelength\n(nm)",a,b\n1000,0.25,0.5\n1500,0.125,\n2000,0.75,1\n',
        "wavelength,a,a_sd,b,Std. Dev. (b)\n1.0,0.25,0.1,0.5,0.1\n1.5,0.125,0.1,,0.1\n2.0,0.75,0.1,1,0.1\n",
        "Y Units: Reflectance (percent)\nX Units: cm-1\nx a b\n10000 25 50\n6666.66667 12.5 nan\n5000 75 100",
        "Column 1: Wavelength\nColumn 2: a~~1\nColumn 3: b~~2\n 1.0 0.25 0.5\n 1.5 0.125 NaN\n 2.0 0.75 1\n",
        "w a b\n1.0 0.25 0.5\n1.5 0.125 nan\n2.0 0.75 1\n\n C1XX01.ASC\n 30\n Source: 30.0  0.0\n Test frost\n",
        "wavelength,wavenumber,a,b\n1.0,10000,0.25,0.5\n1.5,6667,0.125,\n2.0,5000,0.75,1\n",
        "nm,a,nm,b\n1000,0.25,1000,0.5\n1500,0.125,2000,1\n2000,0.75,,\n",
        "name,X1,X1.5,X2\na,0.25,0.125,0.75\nb,0.5,,1\n",
        "remark\tname\twl_1000\twl_1500\twl_2000\nsite 1\ta\t0,25\t0,125\t0,75\nsite 2\tb\t0,5\t\t1\n",
        "name,1.0,1.5,2.0\na,0.25,0.125,0.75\nb,0.5,,1\n",
        '"wavelength" "a" "b\n"\n1.0 0.25 0.5\n1.5 0.125 NA\n2.0 0.75 1\n',
        '"Wavelength ""air""\n(nm)", "a", "b"\n1000, 0.25, 0.5\n1500, 0.125,\n2000, 0.75, 1\n',
        "X1,a,X2,b\n1000,0.25,1000,0.5\n1500,0.125,2000,1\n2000,0.75,,\n",
        ",1,2\nwavelength,a,b\n1.0,0.25,0.5\n1.5,0.125,\n2.0,0.75,1\n",
        "name;1 000;1 500;2 000\na;0,25;0,125;0,75\nb;0,5;;1\n",
        "wavelength,a,b\n1.0,0.25,0.5\n1.5,0.125,\n2.0,0.75,1\n\nScans,25,25\n",
        b"Mesur\xe9 \xe0 20\xb0C\nlongueur (\xb5m);a;b\n1;0,25;0,5\n1,5;0,125;\n2;0,75;1\n",
    ],
)
def test_read_spectra_accepts_common_layouts(write_text, text):
    spectra = read_spectra(write_text(text))
    assert spectra.names == ("a", "b")
    assert_allclose(spectra.bands.wavelength, [1, 1.5, 2])
    assert_array_equal(spectra.values, [[0.25, 0.125, 0.75], [0.5, np.nan, 1]])


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(2, 30), st.integers(1, 6)),
    style=st.sampled_from(
        [(",", "."), (", ", "."), *((delimiter, mark) for delimiter in (";", "\t", " ", "   ") for mark in ".,")]
    ),
    title=st.sampled_from(["", "# note, 2\n", "Run 7 of the day; 12 K, dry, as it was found\n\n"]),
    has_header=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    seed=st.integers(0, 99),
)
@example(shape=(2, 1), style=(";", ","), title="Run 7; 12 K, dry, as found\n\n", has_header=True, newline="\n", seed=0)
def test_random_table_round_trips(tmp_path_factory, shape, style, title, has_header, newline, seed):
    values = np.random.default_rng(seed).normal(0, 50, shape).round(4)
    names = [f"c{index}" for index in range(shape[1])]
    rows = [names] * has_header + [[f"{value:.4f}".replace(".", style[1]) for value in row] for row in values]
    path = tmp_path_factory.mktemp("table") / "a.txt"
    title = title if has_header else title.replace(",", "").replace(";", "")
    path.write_bytes((title + newline.join(map(style[0].join, rows))).encode())
    table = read_table(path)
    assert_array_equal(table.numbers(), values)
    assert not has_header or list(table.names) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("w,a\n1.0,0.2\n1.1,0.3x\n1.2,0.4\n", "line 3, column 'a': '0.3x' is not a number"),
        ("w,a\n1.0,O.2\n1.1,0.3\n1.2,0.4\n", "line 2, column 'a'"),
        ("w,a,b\n1.0,sat,sat\n1.1,0.3,0.5\n1.2,0.4,0.5\n", "line 2, column 'a'"),
        ("1.0,#DIV/0!,#DIV/0!\n1.1,0.3,0.5\n1.2,0.4,0.5\n", "line 1, column 'column [12]': '#DIV/0!'"),
        ("w\n1.0 1.05\n1.1\n1.2\n1.3\n1.4\n", "line 2: 2 values"),
        ("1.0,1.05\n1.1\n1.2\n1.3\n1.4\n", "line 1, column 'column 0'"),
        ("w\n1.0\n1.1\n1.2\n1.3\n1.4;1.5\n", "line 6, column 'w'"),
        ("w\n1.0\n1.1\n1.2\n1.3\n#REF!\n", "line 6, column 'w'"),
        ("w,a\nl.0,0.2\n1.1,0.3\n1.2,0.4\n", "line 2, column 'w'"),
        ("grain,1.0,1.1\nfine,0.2,0.3\n20,0.2,0.3\n30,0.2,0.3\n", "line 2, column 'grain'"),
        ("w,a\n#DIV/0!,0.2\n1.1,0.3\n1.2,0.4\n", "line 2, column 'w'"),
        ("w,a,b\nn/a,0.2,0.5\n1.1,0.3,0.5\n1.2,0.4,0.5\n", "no wavelength on lines 2"),
        ("grain,1.0,,1.2\n1,0.2,0.3,0.4\n2,0.2,0.3,0.4\n", "column 2 is named neither"),
        ("w,a,b\n1.0,0.2,0.1\n1.1,0.3,0.1\n1.2,0.4\n", "line 4: 2 values"),
        ("w,a\n1,0,0,2\n1,1,0,3\n", "decimal mark"),
        ("w;a\n1.000;0,2\n1.100;0,3\n", "decimal mark or a thousands separator"),
        ("w,a\n1.0,0.2\n,0.3\n1.2,0.4\n", "no wavelength on lines 3"),
        ("w,a\n1.0,2000\n1.1,3000\n", "does not hold reflectances"),
        ("w,a\n1.0,0.2\n1.1,0.3\n1.2\n", "line 4: 1 values"),
        ("w,a\n1.0,0.2\n1.1,0.3\nl.2,0.4\n", "line 4, column 'w'"),
        ("w,Radiance\n1.0,0.2\n1.1,0.3\n", "does not hold reflectance: it says 'Radiance'"),
        ("Spectrum file is radiance data\nWavelength\ta.asd\n350\t0.2\n351\t0.3\n", "does not hold reflectance"),
        ("wavelength,r,id\n1.0,0.2,a\n1.1,0.3,a\n1.0,0.4,b\n1.1,0.5,b\n", "repeats wavelengths"),
        (b"w,N\xe9v\xe9,N\xe9v\xe8\n1.0,0.2,0.1\n1.1,0.3,0.1\n", "Save it as UTF-8"),
        ("w\n1.0\n1.1\n", "no spectrum"),
        ('w,"a\nb"\n1.0,0.2\n1.1,0.3x\n1.2,0.4\n', "line 4, column 'a b'"),
        ("w,clay 10 %\n1.0,20\n1.1,30\n", "does not hold reflectances"),
        ("1.0,0.2,1.01,0.3\n1.1,0.2,1.11,0.3\n1.2,0.2,1.21,0.3\n1.3,0.2,1.31,0.3\n", "wavelengths or a spectrum"),
        ("##TITLE=a\n##JCAMP-DX=4.24\n##YFACTOR=0.1\n##XYPOINTS=(XY..XY)\n900,1\n901,1\n##END=\n", "JCAMP-DX"),
        ("4000\t0.5\n3998\t0.5\n3996\t0.5\n3994\t0.5\n", "wavenumbers or nanometres"),
        ("".join(f"0.{row * 7 % 17 + 10},0.5\n" for row in range(16)), "is not in order"),
        ("wavelength,a\n", "no rows of numbers"),
        ("w,a\n1.0,0.2\n".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_read_spectra_error_names_the_cause(write_text, text, message):
    with pytest.raises(InputError, match=message):
        read_spectra(write_text(text))


def test_sample_names_are_not_taken_for_units_or_axes(write_text):
    spectra = read_spectra(
        write_text("wavelength,clay 10 %,centre,dark,SD_1\n1.0,0.1,0.2,0.3,0.4\n1.1,0.1,0.2,0.3,0.4\n")
    )
    assert spectra.names == ("clay 10 %", "centre", "dark", "SD_1")
    assert_allclose(spectra.values[:, 0], [0.1, 0.2, 0.3, 0.4])


def test_workbook_is_read_from_its_first_numeric_sheet(tmp_path):
    book = Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("scans")
    for row in (["Run 3"], [], ["Wavelength\n(nm)", "a (%)", "b"], [1000, 0.25, 0.5], [1500, 0.125], [2000, 0.75, 1]):
        sheet.append(row)
    for cell in sheet["B"]:
        cell.number_format = "0.0%"
    book.save(tmp_path / "a.xlsx")
    assert_array_equal(read_spectra(tmp_path / "a.xlsx").values, [[0.25, 0.125, 0.75], [0.5, np.nan, 1]])


def test_truncated_workbook_is_rejected(tmp_path):
    Workbook().save(tmp_path / "a.xlsx")
    (tmp_path / "a.xlsx").write_bytes((tmp_path / "a.xlsx").read_bytes()[:900])
    with pytest.raises(InputError, match="not a valid"):
        read_spectra(tmp_path / "a.xlsx")


def test_band_names_accept_spaces_as_thousands_separators(write_text):
    spectra = read_spectra(write_text("grain_um;1\u202f026;1\u00a0443\n10;0,5;0,25\n20;0,75;1\n"))
    assert_allclose(spectra.bands.wavelength, [1.026, 1.443])
    assert_array_equal(spectra.values, [[0.5, 0.25], [0.75, 1]])


def test_read_angles_normalizes_unicode_names(write_text):
    path = write_text("file,incidence\npit\u00a01,50\nn\u00e9v\u00e9,60\n")
    assert_array_equal(read_angles(path, "incidence", ["ne\u0301ve\u0301.sed", "pit 1.sed"]), [60, 50])


def test_centres_apply_to_numbered_columns(write_text):
    spectra = read_spectra(
        write_text("name,B1,B2,B3\na,10,20,30\nb,40,50,60\n"), wavelengths=[400, 500, 600], scale=0.01
    )
    assert_allclose(spectra.bands.wavelength, [0.4, 0.5, 0.6])
    assert_allclose(spectra.values, [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]], rtol=1e-6)


def test_centres_must_be_as_many_as_the_bands(write_text):
    with pytest.raises(InputError, match=r"has 2 bands, but .* gives 3"):
        read_spectra(write_text("0.1\n0.2\n"), wavelengths=[400, 500, 600])


@settings(max_examples=25)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=4))
def test_write_table_round_trips_text(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("written") / "a.csv"
    write_table({"name": np.array(names, object), "value": np.arange(len(names), dtype="f4") / 4}, path)
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert [float(value) for _, value in rows] == [index / 4 for index in range(len(names))]
    assert all(cell in (name, f"'{name}") for (cell, _), name in zip(rows, names, strict=True))


def test_last_row_is_kept_if_all_missing(write_text):
    assert read_spectra(write_text("name,1.0,1.5\na,0.1,0.2\nb,0.1,0.2\nc,nan,nan\n")).names == ("a", "b", "c")


def test_fill_is_masked_before_scaling(write_text):
    spectra = read_spectra(write_text("name,1.0,1.5\na,10,-9999\nb,30,40\n"), scale=0.01)
    assert_allclose(spectra.values, [[0.1, np.nan], [0.3, 0.4]], rtol=1e-6)


def test_numeric_first_row_is_a_header_only_on_request(write_text):
    assert read_table(write_text("0,0.5,1\n3,4,5\n6,7,8\n"), header=True).names == ("0", "0.5", "1")
    assert len(read_table(write_text("0,0.5,1\n3,4,5\n6,7,8\n"))) == 3


def test_spectra_may_have_numeric_names(write_text):
    assert read_spectra(write_text("wavelength,101,102\n1.0,0.1,0.2\n1.1,0.1,0.2\n")).names == ("101", "102")


@pytest.fixture
def pds_table(write_text):
    columns = [("WAVELENGTH", 'UNIT = "NANOMETERS"'), ("RATIO", ""), ("I/F", "INVALID_CONSTANT = -1.0")]
    objects = "".join(f'OBJECT = COLUMN\n NAME = "{name}"\n {more}\nEND_OBJECT = COLUMN\n' for name, more in columns)
    write_text(f"PDS_VERSION_ID = PDS3\nROWS = 2\n{objects}END\n", "a.lbl")
    return write_text("1000, 1.8, 0.25\r\n1100, 1.7, -1.0\r\n", "a.tab")


def test_pds_label_names_the_columns(pds_table):
    assert read_spectra(pds_table).names == ("RATIO", "I/F")


@pytest.mark.parametrize("column", [2, "2", "i/f"])
def test_column_is_selected_by_index_or_name(pds_table, column):
    assert_array_equal(read_spectra(pds_table.with_suffix(".lbl"), column=column).values, [[0.25, np.nan]])


def test_wavelength_column_is_not_a_spectrum(pds_table):
    with pytest.raises(InputError, match=r"1 \(RATIO\), 2 \(I/F\)"):
        read_spectra(pds_table, column=0)


def test_pds_table_must_have_the_rows_of_its_label(pds_table, write_text):
    with pytest.raises(InputError, match="label says 2"):
        read_spectra(write_text("1000, 1.8, 0.25\r\n", "a.tab"))


def test_read_spectra_reads_an_envi_library(tmp_path):
    entries = {"file_type": "ENVI Spectral Library", "spectra_names": ["a", "b"], "reflectance_scale_factor": 100}
    path = write_envi(
        tmp_path / "a.sli", np.array([[[10, 20, 30], [40, -9999, 60]]], ">i2"), [400, 500, 600], **entries
    )
    assert_allclose(read_spectra(path).values, [[0.1, 0.2, 0.3], [0.4, np.nan, 0.6]], rtol=1e-6)
    assert read_spectra(path, column="b").names == ("b",)


def test_read_noise_interpolates(write_text):
    path = write_text("wavelength_nm,fwhm,noise\n2000,10,0.006\n1000,10,0.002\n")
    assert_allclose(read_noise(path, Bands(np.array([1, 1.25]), None, np.ones(2, bool))), [0.002, 0.003], rtol=1e-6)


def test_read_noise_does_not_extrapolate(write_text):
    path = write_text("wavelength_nm,noise\n2000,0.006\n1000,0.002\n")
    with pytest.raises(InputError, match=r"no noise at 2\.5 um"):
        read_noise(path, Bands(np.array([1, 2.5]), None, np.ones(2, bool)))


def test_write_table_escapes_formulas(tmp_path):
    frame = pd.DataFrame({"name": ["=1+1", "-x", "a,b"], "@value": [-1.5, np.nan, np.inf]})
    write_table(frame, tmp_path / "a.csv", {"seed": 1})
    assert (tmp_path / "a.csv").read_text() == "name,'@value\n'=1+1,-1.5\n'-x,nan\n\"a,b\",inf\n"
    assert json.loads((tmp_path / "a.csv.json").read_text()) == {"seed": 1}
    assert frame["name"][0] == "=1+1"


def test_dark_unnamed_column_is_a_spectrum(write_text):
    spectra = read_spectra(write_text("1.0 0.9 0.01\n1.1 0.9 0.02\n1.2 0.9 0.01\n"))
    assert_allclose(spectra.values, [[0.9, 0.9, 0.9], [0.01, 0.02, 0.01]])


def test_unnamed_ratio_of_two_columns_is_a_spectrum_like_them(write_text):
    assert read_spectra(write_text("1.0 0.8 0.4 0.5\n1.1 0.6 0.3 0.5\n1.2 0.4 0.2 0.5\n")).values.shape == (3, 3)


@settings(max_examples=150)
@given(
    row=st.sampled_from([0, 1, -1]),
    column=st.integers(0, 2),
    position=st.integers(0, 4),
    letter=st.sampled_from("Olxq/'"),
    shape=st.tuples(st.sampled_from([5, 30]), st.integers(1, 3)),
    delimiter=st.sampled_from([",", "\t", " ", ";"]),
    start=st.sampled_from([0.95, 950]),
)
def test_typo_in_a_table_with_no_header_is_reported(
    tmp_path_factory, row, column, position, letter, shape, delimiter, start
):
    values = np.random.default_rng(0).uniform(0.1, 0.9, shape)
    values[:, 0] = start * (1 + 0.01 * np.arange(shape[0]))
    cells = [[f"{value:.4f}" for value in values_row] for values_row in values]
    cell = cells[row][column % shape[1]]
    cells[row][column % shape[1]] = cell[:position] + letter + cell[position + 1 :]
    path = tmp_path_factory.mktemp("typo") / "a.txt"
    path.write_text("\n".join(map(delimiter.join, cells)))
    with pytest.raises(InputError, match=f"line {row % shape[0] + 1}[,:]"):
        read_table(path).numbers()


@pytest.mark.parametrize("first_line", ["1.0,saturated", "about 1.0,0.2", ",0.2", "1.0;0.2", "O.9,O.2", "x.90,0.2"])
def test_malformed_first_row_is_not_a_header_or_title(write_text, first_line):
    with pytest.raises(InputError, match=r"lines? 1[,:.]"):
        read_spectra(write_text(f"{first_line}\n1.1,0.3\n1.2,0.4\n1.3,0.4\n1.4,0.4\n"))


@pytest.mark.parametrize("first_line", ["x.9500", "x50.0000"])
def test_typo_in_first_digit_of_single_column_is_not_a_header(write_text, first_line):
    with pytest.raises(InputError, match=r"line 1[,:]"):
        read_table(write_text(f"{first_line}\n959.5\n969.0\n978.5\n988.0\n")).numbers()


def test_first_row_with_a_remark_is_data(write_text):
    spectra = read_spectra(write_text("1.0,0.25,ok\n1.1,0.5,ok\n1.2,0.5,noisy\n1.3,0.75,ok\n"))
    assert_array_equal(spectra.values, [[0.25, 0.5, 0.5, 0.75]])


def test_commented_row_is_not_a_header(write_text):
    spectra = read_spectra(write_text("# 1.0 0.2 0.3\n1.1 0.25 0.5\n1.2 0.25 0.5\n1.3 0.25 0.5\n"))
    assert_allclose(spectra.bands.wavelength, [1.1, 1.2, 1.3])


def test_first_row_of_wavelengths_is_a_header(write_text):
    spectra = read_spectra(write_text("400,500,600,700\n0.5,0.25,0.5,1\n0.25,0.5,0.5,1\n0.75,0.5,0.5,1\n"))
    assert_allclose(spectra.bands.wavelength, [0.4, 0.5, 0.6, 0.7])
    assert_array_equal(spectra.values[:, 0], [0.5, 0.25, 0.75])


@pytest.mark.parametrize(
    ("first_column", "spectrum_count"),
    [("0.1 0.2 0.3 0.4", 2), ("0.4 0.5 0.61 0.7", 1), ("1 2 3 4", 1), ("9 20 30 40", 1)],
)
def test_centres_replace_a_first_column_only_if_it_is_no_spectrum(write_text, first_column, spectrum_count):
    path = write_text("".join(f"{value},0.5\n" for value in first_column.split()))
    assert len(read_spectra(path, wavelengths=[400, 500, 600, 700]).names) == spectrum_count


def test_first_spectrum_that_only_rises_is_not_a_header(write_text):
    path = write_text("0.1,0.2,0.3,0.4\n0.5,0.25,0.5,1\n0.25,0.5,0.5,1\n")
    assert len(read_spectra(path, wavelengths=[400, 500, 600, 700]).names) == 3


@pytest.mark.parametrize(
    ("header", "quantity"),
    [
        ("nm,Albedo", "albedo"),
        ("Y Units: spectral albedo\nnm,snow", "albedo"),
        ("nm,I/F", "iof"),
        ("nm,Reflect. %", "reflectance"),
        ("nm,Lambert albedo", "reflectance"),
        ("nm,snow", None),
        ("nm,high_albedo", None),
        ("nm,single scattering albedo", None),
    ],
)
def test_header_declares_the_quantity(write_text, header, quantity):
    assert read_spectra(write_text(f"{header}\n1000,0.5\n1100,0.5\n")).quantity == quantity


@pytest.mark.parametrize(
    "text",
    [
        "980\n987\n994\n",
        "0.980,0.987,0.994\n",
        "1 980\n2 987\n3 994\n",
        "1 200 980 9.7\n1 201 987 9.7\n1 202 994 9.7\n",
    ],
)
def test_band_list_skips_band_and_detector_numbers(write_text, text):
    assert_allclose(read_band_list(write_text(text, "a.txt")).wavelength, [0.98, 0.987, 0.994])


def test_stacked_tables_are_split_at_each_header(write_text):
    blocks = split_stacked_tables(read_table(write_text("wl,n\n1,1.5\n2,1.4\n3,1.3\n\nwl,k\n1,0.1\n3,0.2\n")))
    assert [(block.names, list(block.lines)) for block in blocks] == [(("wl", "n"), [2, 3, 4]), (("wl", "k"), [7, 8])]
    assert_array_equal(blocks[1].numbers(), [[1, 0.1], [3, 0.2]])


def test_read_angles_accepts_the_names_and_units_of_a_cube(write_text):
    assert_allclose(read_angles(write_text("file,Sun elevation\na,30\nb,40\n"), "incidence", ["b", "a"]), [50, 60])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("jcamp/bad.jdx", "is a JCAMP-DX file"),
        ("bare_wavenumbers/bad.dpt", "may hold wavenumbers"),
        ("encodings/bad_cp1252.csv", "Save it as UTF-8"),
        ("encodings/bad_utf16.txt", "Save it as UTF-8"),
    ],
)
def test_awkward_file_is_rejected_with_its_cause(shared, name, message):
    with pytest.raises(InputError, match=message):
        read_spectra(shared / "data/awkward" / name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("encodings/twin.csv", ("Névé", "Névè")),
        ("envi_ascii_plot/bad_names.txt", ("frost", "slab")),
        ("envi_ascii_plot/bad_refused.txt", ("X:10 Y:20", "X:11 Y:21")),
    ],
)
def test_awkward_file_keeps_its_names(shared, name, expected):
    assert read_spectra(shared / "data/awkward" / name).names == expected


def test_awkward_r_column_names_are_wavelengths(shared):
    spectra = read_spectra(shared / "data/awkward/r_column_names/bad.csv")
    assert_allclose(spectra.bands.wavelength, [1.026, 1.443, 1.814])
    assert_allclose(spectra.values[0], [0.8164, 0.6713, 0.7902])


@pytest.mark.parametrize(
    ("name", "first_centre"),
    [("crism_wavelengths/sw.tab", 2.6), ("crism_wavelengths/wv.tab", 0.98), ("crism_wv_unlabelled/wv.tab", 0.98)],
)
def test_awkward_crism_table_gives_its_centres(shared, name, first_centre):
    assert read_band_list(shared / "data/awkward" / name).wavelength[0] == pytest.approx(first_centre)


def test_awkward_remarks_column_is_ignored_and_reported(shared, caplog):
    directory = shared / "data/awkward/remarks_column"
    actual, expected = (
        read_curve_sample(directory / name, directory / "curves.csv") for name in ("bad.csv", "twin.csv")
    )
    assert_array_equal(actual.X, expected.X)
    assert actual.predictors == ["rain", "wind"] and "'Remarks'" in caplog.text
