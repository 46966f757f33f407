"""Recipe files as users write them, with the tables and functions that they name."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import grsir
from forward_models import format_recipe, parse_recipe, shipped_recipe
from forward_models.recipe.schema import read_shipped_recipe_text
from forward_models.recipe.text import SHIPPED
from grsir.simulation import spectra_at
from grsir.simulation.recipe_files import load_recipe

WAVELENGTH = np.linspace(0.8, 2.4, 81)
N, K = 1.7 - 0.05 * WAVELENGTH, 1e-5 + 5e-4 * np.exp(-(((WAVELENGTH - 1.3) / 0.25) ** 2))
SOIL = """
[materials.soil]
constants = {constants}
grain_um = [10, 300]

[instrument]
{instrument}

[sampling]
samples = 20
"""
EVEN = "centres_um = { min = 0.8, max = 2.4, step = 0.05 }\nfwhm_um = 0.03"
PYTHON_MODEL = """
[model]
name = "python"
function = "band.py:reflectance"

[parameters]
depth = { min = 0.1, max = 0.5 }

[instrument]
centres_um = [1.0, 1.5, 2.0]
fwhm_um = 0.002

[sampling]
samples = 30
"""
BAND = """
import pathlib
import numpy as np

pathlib.Path(__file__).with_name("ran").touch()

def reflectance(surface):
    return 0.6 - surface.parameters["depth"] * np.exp(-(((surface.wavelength_um - 1.5) / 0.1) ** 2))
"""


def write_columns(path, header, *columns, delimiter=","):
    np.savetxt(path, np.column_stack(columns), delimiter=delimiter, header=header, comments="")


@pytest.fixture
def soil(tmp_path):
    """Write a one-material recipe in a directory that has nk.csv, and return its database."""
    write_columns(tmp_path / "nk.csv", "wavelength_um,n,k", WAVELENGTH, N, K)

    def simulate(constants='"nk.csv"', instrument=EVEN, extra=""):
        (tmp_path / "soil.toml").write_text(SOIL.format(constants=constants, instrument=instrument) + extra)
        return grsir.simulate(tmp_path / "soil.toml")

    return simulate


@pytest.mark.parametrize("name", SHIPPED)
def test_printed_template_equals_shipped_recipe(cli, tmp_path, name):
    (tmp_path / "r.toml").write_text(cli("recipe", name).output, encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(tmp_path / "r.toml") == shipped_recipe(name)
    assert parse_recipe(format_recipe(shipped_recipe(name))) == shipped_recipe(name)


@pytest.mark.parametrize("source", [None, "polar_cap", Path("polar_cap")])
def test_local_file_does_not_shadow_shipped_recipe(source, cli, tmp_path, monkeypatch):
    (tmp_path / "band.py").write_text(BAND)
    (tmp_path / "polar_cap").write_text(PYTHON_MODEL)
    monkeypatch.chdir(tmp_path)
    assert "co2_grain_um" in grsir.simulate(source, samples=2, wavelengths=(1, 1.1))
    assert cli("recipe", *filter(None, [source])).output == read_shipped_recipe_text("polar_cap")
    assert not (tmp_path / "ran").exists()


def test_explicit_path_selects_file_named_like_shipped_recipe(tmp_path, monkeypatch):
    (tmp_path / "snow").write_text(read_shipped_recipe_text("water_ice"))
    monkeypatch.chdir(tmp_path)
    assert load_recipe("./snow") == shipped_recipe("water_ice")


def test_recipes_in_manual_are_valid():
    manual = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
    recipes = [parse_recipe(block) for block in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]
    assert len(recipes) >= 3
    assert all(recipe.varying for recipe in recipes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("grain_um = 13", "grain_size = 13", "materials.dust.grain_size: there is no such key. Write grain_um"),
        ("grain_um = 13", "", "materials.dust.grain_um: it is missing"),
        ("grain_um = 13", 'grain_um = "13 um"', "materials.dust.grain_um: '13 um' is not a number"),
        ("grain_um = 13", "grain_um = nan", "materials.dust.grain_um: nan should be a finite number"),
        ("grain_um = 13", "grain_um = 1,3", "not valid TOML"),
        ("grain_um = 13", "grain_um = 13e-6", "Give the diameter in micrometres"),
        ("grain_um = 13", "grain_um = 13\nsamples = 5", "materials.dust.samples: this key does not belong here"),
        ("min = 50, max = 500", "min = 500, max = 50", "materials.h2o.grain_um: min (500) must be below max (50)"),
        ("min = 1e-4", "min = 0", "materials.h2o.fraction: a log scale cannot reach 0"),
        ("max = 5e-3", "max = 5", "Write 5 % as 0.05"),
        ('fraction = "rest"', "fraction = 0.9", "the fractions add up to at most 0.907"),
        ("density = 1.6", "density = 1600", "materials.co2.density: 1600 is outside"),
        ('"mars_dust"', '"marsdust"', "materials.dust.constants: there is no file"),
        ('name = "hapke"', 'name = "mie"', 'model: write a [model] section with name = "hapke"'),
        ('name = "hapke"', 'name = "shkuratov"', "model.asymmetry: this key does not belong here"),
        ('name = "omega"', "", "instrument: it has no channels"),
        ('name = "omega"', "centres_um = [1, 2]", "instrument: centres_um needs fwhm_um"),
        ('name = "omega"', "centres_um = [1, 2]\nfwhm_um = 10", "Give widths in micrometres"),
        ('name = "omega"', "centres_um = [1, 2]\nfwhm_um = [0.1, 0.1, 0.1]", "3 values for 2 channels"),
        ('name = "omega"', 'name = "omega"\nstep_per_cm = 0.01', "need over 100,000 wavelengths"),
        ("[geometry]", "[geometri]", "geometri: there is no such key. Write geometry"),
        ("[materials.dust]", '[materials."red dust"]', "rename 'red dust'"),
        ("samples = 12000", "samples = 1e12", "sampling.samples"),
    ],
)
def test_invalid_recipe_error_names_key_and_correction(tmp_path, old, new, message):
    (tmp_path / "r.toml").write_text(read_shipped_recipe_text("polar_cap").replace(old, new, 1))
    with pytest.raises(grsir.InputError, match=r"r\.toml: .*" + re.escape(message)):
        grsir.simulate(tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("header", "columns", "keys"),
    [
        ("Wavenumber (cm-1),n,k", (1e4 / WAVELENGTH, N, K), ""),
        ("k,Wavelength (nm),n", (K[::-1], 1000 * WAVELENGTH[::-1], N[::-1]), ""),
        ("lambda,n_real,n_imag", (WAVELENGTH, N, K), ""),
        ("", (WAVELENGTH, N, K), ""),
        ("", (1e4 / WAVELENGTH, N, K), ', axis = "cm-1"'),
    ],
)
def test_table_layout_does_not_change_spectra(soil, tmp_path, header, columns, keys):
    write_columns(tmp_path / "other.txt", header, *columns, delimiter="," if header else " ")
    assert soil(f'{{ file = "other.txt"{keys} }}').spectra.values == pytest.approx(soil().spectra.values, abs=1e-6)


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("", (1e4 / WAVELENGTH, N, K), "may be in nm or in cm-1"),
        ("", (WAVELENGTH, K, N), "seem swapped"),
        ("wavelength_um,n,alpha", (WAVELENGTH, N, K), "one named k"),
        ("wavelength_um,n,k", (WAVELENGTH, N, -K), "k is -.* at 0.8 um"),
        ("wavelength_um,n,k", (WAVELENGTH[:-4], N[:-4], K[:-4]), "do not cover 2 of the channels, from 2.35 to 2.4"),
        ("wavelength_um,n,k", (WAVELENGTH, N, np.where(abs(WAVELENGTH - 1.5) < 0.03, np.nan, K)), "do not cover"),
        ("wavelength_um,n,k", (np.tile(WAVELENGTH, 2), np.tile(N, 2), np.r_[K, 3 * K]), "repeats wavelengths"),
    ],
)
def test_invalid_constants_table_is_rejected(soil, tmp_path, header, columns, message):
    write_columns(tmp_path / "other.csv", header, *columns)
    with pytest.raises(grsir.InputError, match=f"materials.soil.constants.*{message}"):
        soil('"other.csv"')


def test_stacked_blocks_of_n_and_k_may_have_different_wavelengths(soil, tmp_path):
    with (tmp_path / "stacked.csv").open("w") as file:
        write_columns(file, "wl,n", WAVELENGTH[::10], N[::10])
        write_columns(file, "\nwl,k", WAVELENGTH, K)
    assert soil('"stacked.csv"').spectra.values == pytest.approx(soil().spectra.values, abs=1e-6)


def test_awkward_stacked_constants_equal_their_plain_table(shared):
    stacked, plain = (shared / f"data/awkward/stacked_constants/{name}.toml" for name in ("bad", "twin"))
    assert grsir.simulate(stacked).spectra.values == pytest.approx(grsir.simulate(plain).spectra.values, abs=1e-6)


def test_long_table_is_decimated_without_losing_narrow_band(soil, tmp_path):
    wavelength = np.linspace(0.8, 2.4, 103_708)
    k = np.interp(wavelength, WAVELENGTH, K) + 1e-3 * np.exp(-(((wavelength - 2) / 3e-5) ** 2))
    write_columns(tmp_path / "long.csv", "wavelength_um,n,k", wavelength, 1.6 + 0 * k, k)
    recorded = parse_recipe(soil('"long.csv"').recipe).materials["soil"].constants[0]
    assert len(recorded.k) < 5000
    assert np.abs(recorded.evaluate(wavelength)[1] / k - 1).max() <= 1e-3


def test_table_over_row_limit_is_rejected(soil, monkeypatch):
    monkeypatch.setattr("grsir.simulation.recipe_tables.MAX_ROWS", 80)
    with pytest.raises(grsir.InputError, match="81 rows, over the limit of 80"):
        soil()


def test_sources_join_at_from_um(soil):
    joined = soil('["nk.csv", { built_in = "mars_dust", from_um = 1.625 }]').spectra
    for constants, part in ('"nk.csv"', slice(0, 1.56)), ('"mars_dust"', slice(1.69, 3)):
        assert joined.sel(wavelength=part).values == pytest.approx(soil(constants).spectra.sel(wavelength=part).values)


def test_derived_k_predicts_other_sizes(soil, tmp_path):
    reference = soil(
        '{ file = "nk.csv", n = 1.6 }', "centres_um = { min = 0.8, max = 2.4, step = 0.01 }\nfwhm_um = 0.005"
    )
    write_columns(
        tmp_path / "lab.csv",
        "wavelength_um,fine,coarse",
        reference.wavelength,
        *spectra_at(reference, {"soil_grain_um": [9, 40]}),
    )
    derived = soil('{ reflectance = "lab.csv", column = "coarse", grain_um = 40, n = 1.6 }')
    assert derived.spectra.values == pytest.approx(soil('{ file = "nk.csv", n = 1.6 }').spectra.values, abs=0.002)


def test_table_of_several_spectra_needs_column(soil, tmp_path):
    write_columns(tmp_path / "lab.csv", "wavelength_um,fine,coarse", WAVELENGTH, 0.5 - 200 * K, 0.4 - 300 * K)
    with pytest.raises(grsir.InputError, match="Set column to one of: fine, coarse"):
        soil('{ reflectance = "lab.csv", grain_um = 40, n = 1.6 }')


def test_derived_endmembers_reproduce_their_spectra(tmp_path):
    measured = {"dark": 0.3 - 200 * K, "pale": 0.5 + 0.1 * WAVELENGTH}
    write_columns(tmp_path / "pure.csv", "wavelength_um,dark,pale", WAVELENGTH, *measured.values())
    section = (
        '[materials.{0}]\nconstants = {{ reflectance = "pure.csv", column = "{0}" }}\ndensity = 3\nfraction = [0, 1]\n'
    )
    text = "".join(map(section.format, measured)) + "[instrument]\ncentres_um = [1.0, 1.3, 2.0]\nfwhm_um = 0.005"
    (tmp_path / "r.toml").write_text(text)
    database = grsir.simulate(tmp_path / "r.toml", samples=2)
    expected = [np.interp([1.0, 1.3, 2.0], WAVELENGTH, spectrum) for spectrum in measured.values()]
    assert spectra_at(database, {"dark_fraction": [1, 0], "pale_fraction": [0, 1]}) == pytest.approx(
        np.array(expected), abs=1e-3
    )
    assert parse_recipe(database.recipe).materials["dark"].is_derived


def test_size_range_needs_sample_of_known_size(soil):
    with pytest.raises(grsir.InputError, match="can vary only from a sample of known size"):
        soil('{ reflectance = "lab.csv" }')


def test_channels_and_background_are_read_from_tables(soil, tmp_path):
    write_columns(
        tmp_path / "bands.csv", "wavelength_nm,fwhm_nm,noise", [2000, 1000, 1500], [30, 10, 20], [0.03, 0.01, 0.02]
    )
    write_columns(tmp_path / "ground.csv", "wavelength_um,rock", [0.5, 2.5], [0.1, 0.3])
    database = soil(instrument='table = "bands.csv"', extra='[scene]\nbackground = "ground.csv"')
    actual = np.array([database.wavelength, database.fwhm, database.noise, database.background.sel(kind="rock")])
    assert actual == pytest.approx(np.array([[1, 1.5, 2], [0.01, 0.02, 0.03], [0.01, 0.02, 0.03], [0.15, 0.2, 0.25]]))
    assert soil(instrument='like = "bands.csv"').fwhm.values == pytest.approx([0.01, 0.02, 0.03])


def test_recorded_recipe_does_not_need_its_tables(cli, soil, tmp_path, tmp_path_factory):
    expected, output_directory = soil(), tmp_path_factory.mktemp("output_directory")
    cli("simulate", tmp_path / "soil.toml", "-o", output_directory / "db.nc")
    shutil.rmtree(tmp_path)
    cli("recipe", output_directory / "db.nc", "-o", output_directory / "again.toml")
    assert grsir.simulate(output_directory / "again.toml").equals(expected)


def test_simulate_does_not_overwrite_recipe_table(cli, soil, tmp_path):
    soil()
    result = cli("simulate", tmp_path / "soil.toml", "-o", tmp_path / "nk.csv", "--overwrite", fails=True)
    assert "also an input" in result.output


def test_python_model_runs_only_from_recipe_file(tmp_path, monkeypatch):
    (tmp_path / "band.py").write_text(BAND)
    (tmp_path / "own.toml").write_text(PYTHON_MODEL)
    database = grsir.simulate(tmp_path / "own.toml")
    assert database.spectra.values == pytest.approx(0.6 - np.outer(database.depth, [0, 1, 0]), abs=1e-4)
    (tmp_path / "ran").unlink()
    monkeypatch.chdir(tmp_path)
    for attempt in lambda: spectra_at(database, {"depth": 0.2}), lambda: grsir.simulate(parse_recipe(database.recipe)):
        with pytest.raises(grsir.InputError, match="never run"):
            attempt()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import no_such_module", "band.py failed with ModuleNotFoundError"),
        ("def other(surface): pass", "has no function reflectance"),
        ("def reflectance(surface): return [1, 2]", r"shape \(samples, wavelengths\)"),
        ("def reflectance(surface): return float('nan')", "returned NaN"),
    ],
)
def test_failing_python_model_is_reported(tmp_path, code, message):
    (tmp_path / "band.py").write_text(code)
    (tmp_path / "own.toml").write_text(PYTHON_MODEL)
    with pytest.raises(grsir.InputError, match=f"model.function.*{message}"):
        grsir.simulate(tmp_path / "own.toml")
