"""grsir compare, on synthetic data with known parameters."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy.optimize import lsq_linear

import grsir
from forward_models import shipped_recipe
from forward_models.observation.instruments import curves_at
from grsir.comparison import compare_scene, compare_spectrum, pixel_spectrum, scattered_spectra, summarize_fit
from grsir.comparison.adjustment import fit_nuisance_parameters
from grsir.comparison.least_squares import estimate_jacobian, solve_least_squares
from grsir.core.allowances import DEFAULT_ERRORS
from grsir.core.flags import OUT_OF_DISTRIBUTION, OUT_OF_RANGE, POOR_FIT
from grsir.core.spectra import Spectra
from grsir.figures.comparison import plot_index_space, plot_residual
from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.planes import open_mask
from grsir.io.tables.database import get_database_bands
from grsir.simulation import spectra_at

FORMAT_2 = Path(__file__).parents[1] / "released" / "format_2"
SNOW_SIZES = np.geomspace(60, 1500, 12).reshape(3, 4)
POLAR_TRUTH = {"co2_grain_um": 2e4, "h2o_fraction": 1e-3, "h2o_grain_um": 150, "dust_fraction": 2e-4}


@pytest.fixture(scope="module")
def snow_directory(tmp_path_factory):
    """A model of snow, a table, and a cube of I/F whose last line is another surface."""
    directory, database = tmp_path_factory.mktemp("snow"), grsir.simulate("snow", incidence=60, samples=2400)
    uncovered = database.isel(sample=(database.ground_share == 0).values)  # the cube has no rock or vegetation
    grsir.train(uncovered, ideal=True).save(directory / "model.npz")
    snow = spectra_at(database, {"ice_grain_um": SNOW_SIZES}).reshape(3, 4, -1)
    other_surface = np.broadcast_to(0.4 + 0.1 * np.sin(60 * database.wavelength.values), snow[:1].shape)
    iof = 0.5 * np.concatenate([snow, other_surface]).astype(np.float32)
    iof[0, 0] = np.nan
    cube = xr.DataArray(iof, {"wavelength": database.wavelength}, ("y", "x", "wavelength"), name="cube")
    cube.to_netcdf(directory / "cube.nc")
    for name, scale in [("table.csv", 1), ("counts.csv", 10_000)]:
        table = np.column_stack([database.wavelength, *scale * snow[1, :2]])
        np.savetxt(directory / name, table, delimiter=",", header="wavelength_um,$a_$,b", comments="")
    return directory


@pytest.fixture
def run_compare(cli, snow_directory, tmp_path):
    def run(name, *options, fails=False):
        quantity = ["iof", "--incidence", 60] if name == "cube.nc" else ["reflectance"]
        output = tmp_path / "figure.png"
        arguments = [snow_directory / "model.npz", snow_directory / name, "-o", output, "--quantity", *quantity]
        result = cli("compare", *arguments, *options, fails=fails)
        assert output.exists() != fails
        return json.loads(result.stdout) if "--json" in options else result.output

    return run


@pytest.fixture(scope="module")
def partial_model():
    """A model of two of the polar cap's four parameters, and a spectrum at `POLAR_TRUTH`."""
    database = grsir.simulate(samples=1200, wavelengths=(1.1, 1.8))
    model = grsir.train(database, ["co2_grain_um", "h2o_fraction"], ideal=True)
    return model, to_spectra(model, spectra_at(database, POLAR_TRUTH))


@pytest.fixture(scope="module")
def absorbed_spectra(polar_model, unseen):
    """Polar spectra, every second one with an absorption band that the recipe lacks, of increasing depth."""
    depths = np.where(np.arange(40) % 2, np.linspace(0.1, 0.5, 40), 0)[:, None]
    absorption = 1 - depths * np.exp(-np.square((polar_model.bands.wavelength - 1.75) / 0.15))
    return to_spectra(polar_model, unseen.spectra.values[:40] * absorption)


@pytest.fixture(scope="module")
def absorbed_scene(polar_model, absorbed_spectra):
    return compare_scene(polar_model, absorbed_spectra)


def to_spectra(model, values):
    names = tuple(map(str, range(len(values))))
    return Spectra(names, values.astype("float32"), model.bands, quantity="reflectance")


def test_compare_simulates_pixel_from_its_estimates(run_compare):
    report = run_compare("cube.nc", "--pixel", "2,1", "--json")
    assert report["ice_grain_um"] == pytest.approx(SNOW_SIZES[2, 1], rel=0.03)
    assert report["simulated"] == pytest.approx(report["observed"], abs=0.005)


def test_compare_selects_column_whose_name_looks_like_mathtext(run_compare):
    report = run_compare("table.csv", "--column", "$a_$", "--json")
    assert report["ice_grain_um"] == pytest.approx(SNOW_SIZES[1, 0], rel=0.03)


def test_compare_scales_table(run_compare):
    report = run_compare("counts.csv", "--scale", 1e-4, "--column", "b", "--json")
    assert report["ice_grain_um"] == pytest.approx(SNOW_SIZES[1, 1], rel=0.03)


def test_compare_groups_scene_into_covered_and_foreign(run_compare):
    counts = {row["group"]: row["spectra"] for row in run_compare("cube.nc", "--json") if row["spectra"]}
    assert counts == {"covered": 11, "foreign": 4}


def test_compare_prints_median_residual(run_compare):
    assert float(run_compare("table.csv").split("residual is ")[1].split(",")[0]) < 1  # the spectra have no noise


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cube.nc", "--pixel", "4,0"], "Lines run from 0 to 3"),
        (["cube.nc", "--pixel", "0,0"], "no usable data"),
        (["cube.nc", "--pixel", "1"], "LINE,SAMPLE"),
        (["cube.nc", "--column", "1"], "--pixel"),
        (["table.csv", "--pixel", "1,1"], "--column"),
    ],
)
def test_compare_rejects_invalid_selection(run_compare, arguments, message):
    assert message in run_compare(*arguments, fails=True)


def test_compare_says_that_older_model_cannot_check_fit(cli, tmp_path):
    arguments = FORMAT_2 / "one_index.npz", FORMAT_2 / "spectra.nc", "-o", tmp_path / "figure.png", "--json"
    result = cli("compare", *arguments)
    rows = {row["group"]: row for row in json.loads(result.stdout)}
    assert "The fit was not checked" in result.stderr
    assert rows["poorly fitted"]["spectra"] == 0
    assert rows["covered"]["spectra"] > 0
    assert rows["covered"]["reduced_chi2"] is None


def test_compare_spectrum_fits_parameters_without_estimates(partial_model):
    comparison = compare_spectrum(*partial_model)
    assert list(comparison.matched) == ["h2o_grain_um", "dust_fraction"]
    assert comparison.matched["dust_fraction"] == pytest.approx(POLAR_TRUTH["dust_fraction"], rel=0.3)


def test_plot_residual_draws_observed_less_simulated(partial_model):
    comparison = compare_spectrum(*partial_model)
    axes = plot_residual(comparison, Figure().subplots())
    assert axes.lines[-1].get_ydata() == pytest.approx(comparison.observed - comparison.simulated)


def test_plot_index_space_draws_spectrum_at_its_indices(partial_model):
    model, spectra = partial_model
    axes = plot_index_space(compare_scene(model, spectra), Figure().subplots())
    expected = model.link.indices(model.link.project(spectra.values))[:, 0]
    assert np.ravel(axes.collections[1].get_offsets()).tolist() == pytest.approx(expected)


def test_nuisance_fit_recovers_ground_gain_and_atmosphere():
    recipe, database = shipped_recipe(), grsir.simulate(samples=1, wavelengths=(1, 2.6))
    ice, wavelength = database.spectra.values[0], database.wavelength.values
    soil = curves_at(recipe.scene.background, "background", wavelength)["bright"]
    observed = (0.7 * ice + 0.3 * soil) * database.atmosphere.values**0.5 * np.exp(0.05)
    fixed = {name: database[name].values for name in recipe.targets}
    perturbations = vars(replace(DEFAULT_ERRORS, shift=0))
    fit = fit_nuisance_parameters(recipe, fixed, observed[None], get_database_bands(database), perturbations)
    adjustments = {name: values[0] for name, values in fit.adjustments.items()}
    assert adjustments == pytest.approx({"gain": 0.05, "tilt": 0, "ground": 0.3, "atmosphere": 0.5}, abs=0.01)
    assert fit.adjusted[0] == pytest.approx(observed, abs=1e-3)


def test_solve_least_squares_matches_scipy():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 30, 4))
    response = np.einsum("pvu,pu->pv", design, rng.uniform(-0.5, 1.5, (40, 4))) + rng.normal(0, 0.1, (40, 30))
    solution = solve_least_squares(lambda x: np.einsum("pvu,...pu->...pv", design, x) - response, np.full((40, 4), 0.5))
    expected = [lsq_linear(*problem, bounds=(0, 1)).x for problem in zip(design, response, strict=True)]
    np.testing.assert_allclose(solution, expected, atol=0.01)


def test_estimate_jacobian_matches_analytic_derivative():
    unknowns = np.random.default_rng(0).uniform(size=(5, 3))
    expected = np.cos(unknowns)[:, :, None] * np.eye(3)
    # A forward difference errs by at most half its step, 0.005, times the second derivative.
    np.testing.assert_allclose(estimate_jacobian(np.sin, unknowns, np.sin(unknowns)), expected, atol=0.0025)


@pytest.mark.parametrize("has_recipe", [True, False], ids=["recipe", "no recipe"])
def test_scene_residual_measures_added_ripple(polar_model, unseen, has_recipe):
    model = polar_model if has_recipe else replace(polar_model, recipe=None)
    clean, noise = unseen.spectra.values[:60], model.provenance["settings"]["noise"]
    ripple = np.sin(9 * model.bands.wavelength)  # no perturbation can imitate it
    scene = compare_scene(model, to_spectra(model, np.vstack([clean, clean + 40 * noise * ripple / ripple.std()])))
    is_covered = scene.groups["covered"]
    assert scene.simulated == has_recipe
    assert is_covered[:60].mean() > 0.9
    assert not is_covered[60:].any()
    assert 1 < np.median(scene.miss[:60]) < 5
    assert np.median(scene.miss[60:]) == pytest.approx(40, rel=0.1 if has_recipe else 0.35)  # a distance is a bound


def test_scene_groups_agree_with_quality_flags_of_predict(polar_model, absorbed_spectra, absorbed_scene):
    table = grsir.predict(polar_model, absorbed_spectra)
    flags = table["quality"].to_numpy() & (OUT_OF_DISTRIBUTION | OUT_OF_RANGE | POOR_FIT)
    assert (flags == POOR_FIT).any()
    np.testing.assert_array_equal(absorbed_scene.groups["poorly fitted"], flags == POOR_FIT)
    np.testing.assert_array_equal(absorbed_scene.groups["covered"], flags == 0)
    has_targets = table["terrain"].isna() | (table["terrain"] == polar_model.parameters[0].terrain)
    np.testing.assert_array_equal(absorbed_scene.reduced_chi2, table["reduced_chi2"].where(has_targets))


def test_spectrum_and_scene_measure_same_residual(polar_model, absorbed_spectra, absorbed_scene):
    comparison = compare_spectrum(polar_model, absorbed_spectra, 21)
    assert comparison.miss == pytest.approx(absorbed_scene.miss[21], rel=0.02)
    assert comparison.miss == pytest.approx(comparison.rms(comparison.adjusted) / absorbed_scene.noise, rel=0.02)


def test_summarize_fit_chooses_examples_by_reduced_chi2(polar_model, absorbed_spectra, absorbed_scene):
    examples = summarize_fit(polar_model, absorbed_spectra).examples
    typical, worst = (example for example in examples if example.kind == "poorly fitted")
    chi2 = np.sort(absorbed_scene.reduced_chi2[absorbed_scene.groups["poorly fitted"]])
    assert typical.reduced_chi2 == chi2[len(chi2) // 2]
    assert worst.reduced_chi2 >= np.quantile(chi2, 0.9)


def test_summarize_fit_finds_nearest_table_entry_without_recipe(polar_model, polar):
    model = replace(polar_model, recipe=None)
    noisy_entry = polar.spectra.values[[7]] + np.random.default_rng(0).normal(0, 1e-4, polar.sizes["wavelength"])
    (example,) = summarize_fit(model, to_spectra(model, noisy_entry), polar).examples
    np.testing.assert_array_equal(example.comparison.adjusted, polar.spectra.values[7])
    assert example.comparison.matched == {name: float(polar[name][7]) for name in model.names}


def test_residual_ignores_imputed_spike(polar_model, unseen):
    values = unseen.spectra.values[[0, 0]]
    values[1, 50] += 2
    clean, spiked = compare_scene(polar_model, to_spectra(polar_model, values)).miss
    assert spiked == pytest.approx(clean, rel=0.1)


def test_scattered_spectra_respects_window_and_mask(snow_directory):
    cube = open_cube(snow_directory / "cube.nc")
    mask = open_mask(np.tile([1, 0, 1, 1], (4, 1)), cube)
    spectra = scattered_spectra(cube, within=(slice(1, 3), slice(1, 3)), mask=mask)
    assert sorted(name.split(", ", 1)[1] for name in spectra.names) == ["line 1, sample 2", "line 2, sample 2"]
    expected = xr.load_dataarray(snow_directory / "cube.nc").values[1:3, 2]
    np.testing.assert_array_equal(spectra.values[np.argsort(spectra.names)], expected)


def test_pixel_spectrum_corrects_smile():
    centres = np.linspace(1, 2, 51)
    column_wavelengths = centres[:, None] + np.array([-0.008, 0, 0.008])
    values = np.broadcast_to(0.2 * column_wavelengths.T, (4, 3, 51)).astype(np.float32)  # linear in wavelength
    cube = open_cube(xr.DataArray(values, {"wavelength": centres}, ("y", "x", "wavelength")), quantity="reflectance")
    spectra = pixel_spectrum(replace(cube, column_wavelengths=column_wavelengths), 1, 2)
    np.testing.assert_allclose(spectra.values[0, 1:-1], 0.2 * centres[1:-1], rtol=8 * np.finfo(np.float32).eps)
