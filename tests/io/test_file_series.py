"""A series of files must give what each file gives alone."""

import numpy as np
import pytest
from numpy.testing import assert_equal

from grsir.core.errors import InputError
from grsir.io.tables import file_series
from grsir.io.tables.database_layout import ReadOptions
from grsir.io.tables.spectra import read_spectra

HEADER = "Date: 2024-05-{day}\nChannel\tWvl (nm)\tReflect. %\n"
CHANGES = {
    "nothing": lambda text: text,
    "fill": lambda text: text.replace("\t1100\t", "\t1100\t-9999\n#"),
    "empty cell": lambda text: text.replace("\t1100\t", "\t1100\t\n#"),
    "fill in place": lambda text: text.rpartition("\t")[0] + "\t-9999\n",
    "wavelength": lambda text: text.replace("\t1100\t", "\t1101\t"),
    "decimal point moved": lambda text: text.rpartition("\t")[0] + "\t1.2345\n",
    "exponent": lambda text: text.rpartition("\t")[0] + "\t1.2e+1\n",
    "longer wavelength": lambda text: text.replace("\t1100\t", "\t1100.5\t"),
    "unit": lambda text: text.replace("(nm)", "(cm-1)"),
    "quantity": lambda text: text.replace("Reflect. %", "Albedo %"),
    "decimal comma": lambda text: HEADER.format(day=1) + text.split("\n", 2)[2].replace(".", ",1"),
    "further row": lambda text: text + "9\t1900\t50.5\n",
    "fewer rows": lambda text: text[:-1].rpartition("\n")[0] + "\n",
    "further title": lambda text: "Snow\n" + text,
}


@pytest.fixture
def paths(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{day}.sed" for day in range(8, 13)]
    for path in paths:
        rows = "".join(f"{row}\t{1000 + 100 * row}\t{rng.uniform(10, 99):.3f}\n" for row in range(8))
        path.write_text(HEADER.format(day=path.stem) + rows)
    return paths


def read_series(paths):
    return [parts[0] for parts in file_series.iter_series(paths, None, None, ReadOptions())]


def get_fields(spectra):
    return spectra.values, vars(spectra.bands), spectra.files, spectra.quantity


@pytest.mark.parametrize("change", CHANGES)
def test_series_equals_the_single_files(paths, change):
    paths[3].write_text(CHANGES[change](paths[3].read_text()))
    assert_equal([*map(get_fields, read_series(paths))], [get_fields(read_spectra(path)) for path in paths])


def test_only_the_first_two_files_are_read_in_full(paths, monkeypatch):
    sources, read = [], file_series.read_spectra_by_bands
    monkeypatch.setattr(file_series, "read_spectra_by_bands", lambda *args: sources.append(args[0]) or read(*args))
    read_series(paths)
    assert sources == paths[:2]


@pytest.mark.parametrize(("cell", "message"), [("5O.1", "line 10, column 'Reflect"), ("1\t2", "line 10: 4 values")])
def test_malformed_file_in_a_series_is_reported(paths, cell, message):
    paths[3].write_text(paths[3].read_text().rpartition("\t")[0] + f"\t{cell}\n")
    with pytest.raises(InputError, match=rf"11\.sed, {message}"):
        read_series(paths)
