"""Databases as netCDF, CSV and sheets that name files: their validation and their metadata."""

import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from grsir.core.errors import InputError
from grsir.io.tables.database import list_parameter_names, read_database
from grsir.io.tables.database_writing import write_database
from grsir.io.tables.spectra import read_spectra


@pytest.fixture
def database():
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "grain_um": ("sample", 10 ** rng.uniform(1, 4, 200), {"units": "um", "scale": "log"}),
            "ice_fraction": ("sample", rng.uniform(0, 0.9, 200), {"scale": "linear", "fraction_of": "mixture"}),
            "spectra": (("sample", "wavelength"), rng.uniform(0.1, 0.9, (200, 4)).astype("f4")),
            "fwhm": ("wavelength", np.full(4, 0.01)),
        },
        {"wavelength": [1.0, 1.1, 1.2, 1.3], "incidence": ("sample", rng.uniform(50, 80, 200)), "emergence": 0.0},
        {"recipe": "text"},
    )


def test_netcdf_is_converted_to_standard_units_and_order(tmp_path, database):
    in_nanometres = database.assign(fwhm=database["fwhm"] * 1000).assign_coords(
        wavelength=database["wavelength"] * 1000
    )
    write_database(in_nanometres.isel(wavelength=[2, 0, 3, 1]).transpose().rename(sample="row"), tmp_path / "a.nc")
    result = read_database(tmp_path / "a.nc")
    xr.testing.assert_allclose(result, database)
    assert (result.attrs, result["grain_um"].attrs) == (database.attrs, database["grain_um"].attrs)


def test_read_database_does_not_modify_its_argument(database):
    before = database.copy(deep=True)
    read_database(database)
    xr.testing.assert_identical(database, before)


def test_csv_scales_are_inferred_and_logged(tmp_path, database, caplog):
    write_database(database, tmp_path / "a.csv")
    with caplog.at_level(logging.INFO, "grsir"):
        result = read_database(tmp_path / "a.csv")
    assert list(result.data_vars) == ["spectra", "grain_um", "ice_fraction"]
    assert_allclose(result["spectra"], database["spectra"])
    assert result["grain_um"].attrs == {"scale": "log", "units": "um"}
    assert result["ice_fraction"].attrs == {"scale": "linear", "units": "1", "fraction_of": "mixture"}
    assert "taken as log" in caplog.text


def test_csv_keeps_the_angles(tmp_path, database):
    write_database(database, tmp_path / "a.csv")
    assert_allclose(read_spectra(tmp_path / "a.csv").geometry["incidence"], database["incidence"])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table.assign(depth=table["grain_um"] * 0 + 3), "depth is 3 in every row"),
        (lambda table: table.isel(sample=slice(5)), "5 spectra, too few"),
        (
            lambda table: table.assign(spectra=table["spectra"].where(table["sample"] % 100 != 7)),
            r"rows 7, 107 \(from 0\)",
        ),
        (
            lambda table: table.assign(grain_um=table["grain_um"].where(table["sample"] != 3, -9999)),
            "grain_um in the rows 3",
        ),
        (lambda table: table.drop_vars(["grain_um", "ice_fraction"]), "no parameter"),
        (lambda table: table.drop_vars("spectra"), "not a database"),
        (lambda table: table.assign(spectra=table["spectra"] * 100), "does not hold reflectances"),
        (
            lambda table: table.assign(grain_um=table["grain_um"].copy(data=np.arange(200))),
            "'log' if every value is positive",
        ),
        (lambda table: table.assign(noise=table["fwhm"] * 0), "noise"),
    ],
)
def test_invalid_database_is_rejected(database, corrupt, message):
    with pytest.raises(InputError, match=message):
        read_database(corrupt(database))


def test_missing_values_in_a_table_are_named_by_line(tmp_path, database):
    database["spectra"][4, 1] = np.nan
    write_database(database, tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"lines 6\. Complete"):
        read_database(tmp_path / "a.csv")
    assert np.isnan(read_spectra(tmp_path / "a.csv").values[4, 1])


def test_repeat_scans_are_grouped(tmp_path, database):
    samples = [f"mix {row // 4}" for row in range(200)]
    database.assign_coords(sample=samples).to_netcdf(tmp_path / "a.nc")
    result = read_database(tmp_path / "a.nc")
    assert result["group"].values.tolist() == samples
    for name in ("b.nc", "b.csv"):
        write_database(result, tmp_path / name)
        assert read_database(tmp_path / name).coords["group"].values.tolist() == samples


def test_unique_sample_names_are_not_groups(database):
    assert "group" not in read_database(database.assign_coords(sample=np.arange(200))).coords


@pytest.mark.parametrize("name", ["a.nc", "a.csv"])
def test_target_is_missing_outside_its_terrain(tmp_path, database, name):
    is_ice = np.arange(200) >= 120
    database = database.assign_coords(terrain=("sample", np.where(is_ice, "ice", "ground")), haze=database["incidence"])
    database["grain_um"] = database["grain_um"].where(is_ice).assign_attrs(terrain="ice")
    write_database(database, tmp_path / name)
    result = read_database(tmp_path / name)
    assert list_parameter_names(result) == ["grain_um", "ice_fraction"]
    assert (result["grain_um"].attrs["terrain"], result["grain_um"].attrs["scale"]) == ("ice", "log")
    assert_allclose(result["grain_um"], database["grain_um"])
    database["grain_um"][150] = np.nan
    with pytest.raises(InputError, match="grain_um in the rows 150"):
        read_database(database)


def test_calibration_samples_may_be_few_and_constant(database):
    few = database.isel(sample=slice(5)).assign(depth=("sample", np.full(5, 3.0)))
    assert read_database(few, least_rows=5, constants=True).sizes["sample"] == 5


def write_random_table(tmp_path, header):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (20, header.count(",") + 1))
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header=header, comments="")
    return tmp_path / "a.csv"


@pytest.mark.parametrize(
    ("typo", "index"),
    [("l.00", 0), ("1.O1", 1), ("102", 2), ("1.02.1", 2), ("about 1.03", 3), ("1.04x", 4), ("10.4", 4)],
)
def test_mistyped_wavelength_is_rejected(tmp_path, typo, index):
    names = ["1.00", "1.01", "1.02", "1.03", "1.04"]
    names[index] = typo
    with pytest.raises(InputError, match=f"column {index + 1} is named neither"):
        read_database(write_random_table(tmp_path, ",".join(["grain", *names])))


def test_numbered_columns_are_not_wavelengths(tmp_path):
    with pytest.raises(InputError, match="numbered, not named by wavelength"):
        read_database(write_random_table(tmp_path, "grain,0,1,2,3,4"))


def test_parameter_name_may_have_digits(tmp_path):
    result = read_database(write_random_table(tmp_path, "Incidence (deg),d50,1.00,1.01,1.02,Fe2O3"))
    assert (list_parameter_names(result), "incidence" in result.coords) == (["d50", "Fe2O3"], True)


@pytest.fixture
def sheet(tmp_path):
    (tmp_path / "scans").mkdir()
    for name, level, step in ("a.asd.txt", 10, 2), ("b_1.txt", 20, 2), ("b_2.txt", 30, 2), ("c.txt", 40, 0.5):
        wavelength = np.arange(400, 501, step)
        np.savetxt(tmp_path / "scans" / name, np.column_stack([wavelength, level + wavelength / 100]))
    rows = {"File name": ["a", "scans/b_*.txt", "scans\\c.txt"], "clay_fraction": [0.1, 0.2, 0.3], "scale": 0.01}
    pd.DataFrame(rows).to_excel(tmp_path / "truth.xlsx", index=False)
    return tmp_path / "truth.xlsx"


def test_sheet_reads_the_files_that_it_names(sheet):
    result = read_database(sheet, least_rows=4)
    assert (list_parameter_names(result), result["clay_fraction"].values.tolist()) == (
        ["clay_fraction"],
        [0.1, 0.2, 0.2, 0.3],
    )
    assert pd.factorize(result["group"].values)[0].tolist() == [0, 1, 1, 2]
    assert_allclose(result["spectra"].sel(wavelength=0.45, method="nearest"), [0.145, 0.245, 0.345, 0.445], rtol=1e-5)
    assert len(result.encoding["files"]) == 5


def test_sheet_names_the_line_of_a_missing_file(sheet):
    (sheet.parent / "scans" / "c.txt").unlink()
    with pytest.raises(InputError, match=r"line 4: .* is not a file"):
        read_database(sheet)


def test_netcdf_fast_path_equals_the_dataset_path(tmp_path, database):
    database["spectra"][3, 1], database["spectra"][4, 2] = np.nan, -9999
    for name in ("wavelength", "fwhm"):
        database[name].attrs["units"] = "um"
    write_database(database, tmp_path / "a.nc")
    actual, expected = read_spectra(tmp_path / "a.nc", scale=0.5), read_spectra(database, scale=0.5)
    assert np.isnan(actual.values).sum() == 2
    for get_fields in (lambda s: (s.names, s.values, s.geometry), lambda s: vars(s.bands)):
        np.testing.assert_equal(get_fields(actual), get_fields(expected))


@pytest.mark.parametrize("form", ["NETCDF3_64BIT", "NETCDF4"])
def test_truncated_netcdf_is_rejected(database, tmp_path, form):
    path = tmp_path / "a.nc"
    database[["wavelength", "grain_um", "spectra"]].to_netcdf(path, format=form)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match=r"a\.nc is incomplete"):
        read_database(path)


def test_checksum_failure_is_rejected(database, tmp_path):
    path = tmp_path / "a.nc"
    database.to_netcdf(path, encoding={"spectra": {"fletcher32": True}})
    path.write_bytes(path.read_bytes().replace(database.spectra.values[5].tobytes(), bytes(16)))
    with pytest.raises(InputError, match=r"a\.nc is incomplete or damaged"):
        read_database(path)
