"""The joint posterior, against the model's intervals and against synthetic truth."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from scipy.stats import spearmanr

import grsir
from grsir.apply.posterior import compute_rank_correlations, sample_from_intervals, sample_posterior
from grsir.figures.posterior import draw_corner_figure
from grsir.model.parameter import Parameter
from synthetic_maps import make_polar_grid

RELEASED = Path(__file__).parents[1] / "released"
RELEASED_MODELS = sorted(path for path in RELEASED.glob("format_*/*.npz") if path.with_suffix(".csv").exists())
# A quantile is interpolated between two draws on the physical scale, and pinned on the logarithmic one.
QUANTILE_TOLERANCE = 1e-3


def assert_marginals_match(model, posterior, table):
    """Closed ends and estimates are quantiles of the draws. An open end lies at or past the trained range."""
    in_composition = any(parameter.fraction_of and parameter.high > 0.5 for parameter in model.parameters)
    closed_count = 0
    for parameter in model.parameters:
        draws = posterior.sel(parameter=parameter.name).values
        expected = table[[parameter.name + suffix for suffix in ("_low", "", "_high")]].to_numpy().T
        np.testing.assert_array_equal(np.isnan(draws).all(axis=1), np.isnan(expected[0]))
        assert not ((draws < parameter.limits[0]) | (draws > parameter.limits[1]) | np.isinf(draws)).any()
        with np.errstate(divide="ignore"):
            actual, expected = (
                parameter.to_unit(np.quantile(draws, [0.05, 0.5, 0.95], axis=1)),
                parameter.to_unit(expected),
            )
        is_closed = (expected > 0) & (expected < 1)
        # Fractions are rescaled where their sum exceeds 1, which moves their quantiles a little.
        tolerance = 0.05 if in_composition and parameter.fraction_of else QUANTILE_TOLERANCE
        np.testing.assert_allclose(actual[is_closed], expected[is_closed], atol=tolerance)
        assert (actual[0, expected[0] <= 0] < tolerance).all()
        assert (actual[2, expected[2] >= 1] > 1 - tolerance).all()
        closed_count += is_closed.sum()
    assert closed_count > 0


def make_model(template, parameters, truth, estimate):
    """Return a model that has only what `sample_from_intervals` reads."""
    return replace(template, parameters=tuple(parameters), held_out={"truth": truth, "estimate": estimate})


@pytest.fixture(scope="module")
def posterior(polar_model, unseen):
    return sample_posterior(polar_model, unseen)


@pytest.fixture(scope="module")
def directory(tmp_path_factory, polar_model, unseen):
    """A model, a table, regions, and a projected cube of one surface with noise, whose pixel 0,0 has no data."""
    directory, wavelength = tmp_path_factory.mktemp("posterior"), polar_model.bands.wavelength
    polar_model.save(directory / "model.npz")
    table = np.column_stack([wavelength, *unseen.spectra.values[:2]])
    np.savetxt(directory / "table.csv", table, delimiter=",", header="wavelength_um,=$a_$,b", comments="")

    truth = {"co2_grain_um": 1e4, "h2o_fraction": 7e-4, "h2o_grain_um": 150, "dust_fraction": 2e-4}
    noise = np.random.default_rng(0).normal(size=(20, 20, len(wavelength))) * unseen.noise.values
    values = (grsir.simulation.spectra_at(unseen, truth) + noise).astype(np.float32).transpose(2, 0, 1)
    values[:, 0, 0] = np.nan
    grid = make_polar_grid(20, 20_000)
    profile = {"count": len(values), "height": 20, "width": 20, "dtype": "float32", "transform": grid.transform}
    with rasterio.open(directory / "cube.tif", "w", crs=grid.crs_wkt, **profile) as file:
        file.write(values)
    np.savetxt(directory / "centres.txt", wavelength)

    def make_region(name, west, east, south, north):
        ring = [[west, south], [east, south], [east, north], [west, north], [west, south]]
        return {"type": "Feature", "properties": {"name": name}, "geometry": {"type": "Polygon", "coordinates": [ring]}}

    regions = [make_region("large", 0, 170, -90, -80), make_region("empty", 0, 10, 0, 10)]
    (directory / "regions.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": regions}))
    return directory


@pytest.fixture
def run_posterior(cli, directory, tmp_path):
    def run(name, *options, fails=False):
        centres = ["--centres", directory / "centres.txt"] if name == "cube.tif" else []
        output = tmp_path / "corner.png"
        arguments = [
            directory / "model.npz",
            directory / name,
            "-o",
            output,
            "--overwrite",
            "--quantity",
            "reflectance",
        ]
        result = cli("posterior", *arguments, *centres, *options, fails=fails)
        assert output.exists() != fails
        return json.loads(result.stdout) if "--json" in options else result.output

    return run


@pytest.fixture(scope="module")
def cube_map(directory, polar_model):
    options = {"wavelengths": polar_model.bands.wavelength, "quantity": "reflectance"}
    return grsir.map_cube(polar_model, directory / "cube.tif", **options).compute()


def test_posterior_has_documented_dimensions(polar_model, posterior):
    assert posterior.sizes == {"spectrum": 600, "draw": 1000, "parameter": 4}
    assert posterior.dims == ("spectrum", "draw", "parameter")
    assert posterior["parameter"].values.tolist() == polar_model.names


def test_marginals_match_intervals(polar_model, unseen, posterior):
    assert_marginals_match(polar_model, posterior, grsir.predict(polar_model, unseen))


def test_marginals_match_intervals_with_imputed_bands(polar_model, unseen):
    spectra = unseen.isel(sample=slice(40)).copy(deep=True)
    spectra.spectra[:, 36:46] = np.nan
    table = grsir.predict(polar_model, spectra)
    assert table["flags"].str.contains("bridged").all()
    assert_marginals_match(polar_model, sample_posterior(polar_model, spectra), table)


@pytest.mark.parametrize("path", RELEASED_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.parametrize("keep_flagged", [False, True])
def test_marginals_match_intervals_of_released_models(path, keep_flagged):
    model, spectra = grsir.load_model(path), path.with_name("spectra.nc")
    table = grsir.predict(model, spectra, keep_flagged=keep_flagged)
    assert_marginals_match(model, sample_posterior(model, spectra, keep_flagged=keep_flagged), table)


def test_ratio_interval_covers_truth(unseen, posterior):
    ratios = (posterior.sel(parameter="h2o_fraction") / posterior.sel(parameter="h2o_grain_um")).values
    has_draws = np.isfinite(ratios[:, 0])
    low, high = np.quantile(ratios[has_draws], [0.05, 0.95], axis=1)
    truth = (unseen.h2o_fraction / unseen.h2o_grain_um).values[has_draws]
    assert has_draws.mean() > 0.95
    assert np.mean((low <= truth) & (truth <= high)) > 0.85


def test_correlation_follows_local_error_correlation(polar_model):
    rng = np.random.default_rng(0)
    estimate, (shared, independent) = rng.uniform(0, 1, (2, 6000)), rng.normal(0, 0.03, (2, 6000))
    correlation = np.where(estimate[0] < 0.5, -0.8, 0.6)
    errors = np.array([shared, correlation * shared + np.sqrt(1 - correlation**2) * independent])
    parameters = [Parameter(name, "1", "linear", 0, 1) for name in "ab"]
    # The linear dependence of the truth on the estimates must be regressed out.
    model = make_model(polar_model, parameters, np.array([[1, 0], [2, 1]]) @ estimate + errors, estimate)
    centres = np.array([[0.25, 0.75], [0.5, 0.5]])
    draws = sample_from_intervals(model, np.stack([centres, centres - 0.05, centres + 0.05], axis=1), ["x", "y"]).values
    # The standard error from 300 neighbours and 1000 draws is under 0.05.
    assert [np.corrcoef(spectrum.T)[0, 1] for spectrum in draws] == pytest.approx([-0.8, 0.6], abs=0.12)


@pytest.mark.parametrize("is_closed", [True, False])
def test_fractions_sum_to_at_most_one(polar_model, is_closed):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(3 if is_closed else 4), 1000).T[:3]
    parameters = [Parameter(name, "1", "linear", 0, 1, fraction_of="mass") for name in "abc"]
    model = make_model(polar_model, parameters, truth, np.clip(truth + rng.normal(0, 0.05, truth.shape), 0, 1))
    intervals = np.array([[0.6, 0.5, 0.7], [0.35, 0.25, 0.45], [0.05, 0, 0.15]])[..., None]
    posterior = sample_from_intervals(model, intervals, ["x"])[0]
    assert not posterior.is_low_open.any()  # 0 is a physical bound
    draws = posterior.values
    rounding = 4 * np.finfo(np.float32).eps
    assert draws.min() == 0
    assert draws.sum(axis=1).max() <= 1 + rounding
    assert (draws.sum(axis=1).min() >= 1 - rounding) == is_closed


def test_unconstrained_parameter_spans_trained_range(polar_model):
    intervals = np.array([[1e4, 7e3, 1.4e4], [1e-3, 7e-4, 1.4e-3], [np.nan, 0, np.inf], [2e-4, 1e-4, 4e-4]])
    posterior = sample_from_intervals(polar_model, intervals[..., None], ["x"])[0]
    draws = posterior.values
    low, high = polar_model.parameters[2].to_unit(np.quantile(draws[:, 2], [0.05, 0.95]))
    assert np.isfinite(draws).all()
    assert (posterior.is_low_open & posterior.is_high_open).values.tolist() == [False, False, True, False]
    assert low < QUANTILE_TOLERANCE
    assert high > 1 - QUANTILE_TOLERANCE


def test_average_over_spectra_keeps_systematic_error(posterior):
    logarithms = np.log(posterior.sel(parameter="co2_grain_um"))
    assert logarithms.mean("spectrum").std() > 0.9 * logarithms.std("draw").mean()


def test_draws_do_not_depend_on_other_spectra(polar_model, unseen, posterior):
    alone = sample_posterior(polar_model, unseen.isel(sample=[17]))
    np.testing.assert_allclose(alone[0], posterior[17], rtol=1e-3)  # the estimates differ by float32 rounding


def test_seed_determines_draws(polar_model, unseen):
    first, repeated, other = (sample_posterior(polar_model, unseen.isel(sample=[1]), seed=seed) for seed in (3, 3, 4))
    xr.testing.assert_identical(first, repeated)
    assert not np.allclose(first, other)


def test_withheld_spectrum_has_nan_draws_and_warning(polar_model, unseen, caplog):
    spectra = unseen.isel(sample=[1, 2]).copy(deep=True)
    spectra.spectra[1] = np.nan
    draws = sample_posterior(polar_model, spectra, targets="h2o_fraction")
    assert draws.isnull().all(["draw", "parameter"]).values.tolist() == [False, True]
    assert draws["flags"].values.tolist() == ["none", "no data"]
    assert "1 of 2 spectra are NaN" in caplog.text


@pytest.mark.parametrize(("draws", "message"), [(0, "at least 20"), (100.5, "an integer"), (10**9, "the limit is")])
def test_sample_posterior_rejects_invalid_draw_count(polar_model, unseen, draws, message):
    with pytest.raises(grsir.InputError, match=message):
        sample_posterior(polar_model, unseen.isel(sample=[0]), draws=draws)


def test_rank_correlations_match_scipy_with_ties():
    draws = np.maximum(np.random.default_rng(0).normal(size=(200, 3)) @ np.tri(3), 0)
    np.testing.assert_allclose(compute_rank_correlations(draws), spearmanr(draws).statistic, atol=1e-9)


def test_corner_figure_draws_pairs_of_draws(posterior):
    figure = draw_corner_figure(posterior[1, :, :2])
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_xydata(), posterior[1, :, :2])


@pytest.mark.parametrize(("parameter_count", "panel_count"), [(1, 1), (4, 10)])
def test_corner_figure_clips_nothing(posterior, parameter_count, panel_count):
    figure = draw_corner_figure(posterior[:, :, :parameter_count])
    extent = figure.get_tightbbox()
    assert len(figure.axes) == panel_count
    assert (extent.min >= 0).all()
    assert (extent.max <= figure.get_size_inches()).all()


def test_command_matches_map_at_pixel(run_posterior, cube_map):
    (report,) = run_posterior("cube.tif", "--pixel", "3,5", "--json")
    size = report["parameters"]["co2_grain_um"]
    expected = [float(cube_map[f"co2_grain_um{suffix}"][3, 5]) for suffix in ("", "_low", "_high")]
    assert [size["median"], size["low"], size["high"]] == pytest.approx(expected, rel=QUANTILE_TOLERANCE)
    assert size["correlations"]["co2_grain_um"] == pytest.approx(1)


def test_command_gives_region_the_interval_of_one_pixel(run_posterior, directory, cube_map):
    large, empty = run_posterior("cube.tif", "--regions", directory / "regions.geojson", "--json")
    size = large["parameters"]["co2_grain_um"]
    pixel_ratio = float((cube_map.co2_grain_um_high / cube_map.co2_grain_um_low).median())
    assert size["high"] / size["low"] == pytest.approx(pixel_ratio, rel=0.03)
    assert size["low"] < 1e4 < size["high"]
    assert empty == {"spectrum": "empty", "flags": "no pixel with a value", "parameters": {}}


def test_command_writes_draws_of_column(run_posterior, tmp_path, posterior):
    output = run_posterior("table.csv", "--column", "=$a_$", "--draws", tmp_path / "draws.csv")
    table = pd.read_csv(tmp_path / "draws.csv")
    assert "r(h2o_fraction)" in output
    assert set(table["spectrum"]) == {"'=$a_$"}
    np.testing.assert_allclose(table[posterior["parameter"].values], posterior[0], rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cube.tif", "--pixel", "0,0"], "flags: no data"),
        (["cube.tif", "--pixel", "20,0"], "Lines run from 0 to 19"),
        (["cube.tif", "--pixel", "1,1", "--regions", __file__], "not both"),
        (["cube.tif", "--regions", __file__], "not valid GeoJSON"),
        (["cube.tif", "--keep-flagged"], "unflagged pixels"),
        (["table.csv", "--regions", __file__], "--column"),
        (["table.csv", "--target", "salt"], "no parameter 'salt'"),
    ],
)
def test_command_rejects_invalid_selection(run_posterior, arguments, message):
    assert message in run_posterior(*arguments, fails=True)
