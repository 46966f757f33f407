"""Calibration on synthetic truth. The synthetic spectra are sums of three bands, so the models are small and quick."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import grsir
from cube_files import write_envi
from grsir.figures.diagnostics import model_figure

WAVELENGTH = np.linspace(1, 2.4, 24)
BANDS = np.exp(-(((WAVELENGTH - np.array([[1.3], [1.7], [2.1]])) / 0.12) ** 2))
FRACTIONS = ["a_fraction", "b_fraction", "c_fraction"]
SIZE = "grain_um"
NOISE = 0.002


def make_database(depths, truth, seed=None):
    """With a `seed`, the spectra are noisy."""
    spectra = 0.7 - 0.3 * depths @ BANDS
    spectra += 0 if seed is None else np.random.default_rng(seed).normal(0, NOISE, spectra.shape)
    variables = {name: ("sample", values) for name, values in truth.items()}
    variables |= {"spectra": (("sample", "wavelength"), spectra), "noise": ("wavelength", np.full(24, NOISE))}
    return xr.Dataset(variables, {"wavelength": ("wavelength", WAVELENGTH, {"units": "um"})})


def make_mixtures(count, seed, weights=(3, 1, 1), alpha=(2, 2, 2)):
    """Samples in which candidate material shows `weights` times as strongly as the model expects."""
    fractions = np.random.default_rng(seed).dirichlet(alpha, count)
    apparent = fractions * weights / (fractions @ weights)[:, None]
    return make_database(apparent, dict(zip(FRACTIONS, fractions.T, strict=True)), seed)


def make_powders(sizes, seed, factor=1.6, power=0.8, scatter=0.03):
    """Samples that look `factor` times too coarse at 100 um."""
    sizes, rng = np.asarray(sizes, float), np.random.default_rng(seed)
    apparent = np.log(factor * 100 * (sizes / 100) ** power) + rng.normal(0, scatter, sizes.size)
    return make_database(np.outer(apparent / 8, [1, 0.3, 0]), {SIZE: sizes}, seed + 100)


def train_linear(dataset, targets=None):
    return grsir.train(dataset, targets, ideal=True, linear=True)


@pytest.fixture(scope="module")
def ternary():
    return make_mixtures(1000, 0, weights=(1, 1, 1), alpha=(0.7, 0.7, 0.7))


@pytest.fixture(scope="module")
def mixture_model(ternary):
    return train_linear(ternary)


@pytest.fixture(scope="module")
def size_model():
    dataset = make_powders(np.geomspace(10, 2000, 1000), 0, factor=1, power=1, scatter=0)
    return train_linear(dataset.assign_coords(incidence=("sample", np.resize([20.0, 30, 40], 1000))))


@pytest.fixture(scope="module")
def calibrated(mixture_model):
    return grsir.calibrate(mixture_model, make_mixtures(10, 1))


def evaluate_parameter(model, samples, name):
    """Return the mean error, in the logarithm for a size, and the coverage."""
    predictions, truth, scale = (
        grsir.predict(model, samples),
        samples[name].values,
        np.log if name == SIZE else np.asarray,
    )
    is_covered = (predictions[f"{name}_low"] <= truth) & (truth <= predictions[f"{name}_high"])
    return np.abs(scale(predictions[name].values) - scale(truth)).mean(), is_covered.mean()


def compute_mean_coverage(model, unknown):
    """Ten samples measure a scatter only roughly, so the intervals cover 90 % on average over such draws."""
    draws = (grsir.calibrate(model, make_mixtures(10, seed)) for seed in range(1, 16))
    return np.mean([evaluate_parameter(candidate, unknown, "a_fraction")[1] for candidate in draws])


def get_errors(model):
    return [[score["error_before"], score["error_after"]] for score in get_scores(model)]


def get_scores(model):
    return model.provenance["calibration"]["scores"]


def write_samples(samples, path, factor=1):
    table = pd.DataFrame({name: factor * samples[name].values for name in FRACTIONS})
    table.join(pd.DataFrame(samples.spectra.values, columns=WAVELENGTH.round(6))).to_csv(path, index=False)
    return path


def test_calibration_corrects_fractions(mixture_model, calibrated):
    unknown = make_mixtures(300, 2)
    before, after = (
        evaluate_parameter(candidate, unknown, "a_fraction")[0] for candidate in (mixture_model, calibrated)
    )
    assert before > 0.15 and after < 0.015 and compute_mean_coverage(mixture_model, unknown) > 0.85
    assert get_scores(calibrated)[0]["error_before"] == pytest.approx(before, rel=0.3)
    assert 0.4 < get_scores(calibrated)[0]["error_after"] / after < 2.5
    predictions = grsir.predict(calibrated, unknown)
    np.testing.assert_allclose(predictions[FRACTIONS].sum(axis=1), 1, atol=1e-3)
    assert np.median(predictions.a_fraction_high - predictions.a_fraction_low) < 0.08
    alone = grsir.predict(calibrated, unknown, targets="b_fraction")
    np.testing.assert_allclose(alone.b_fraction, predictions.b_fraction, atol=1e-5)


@pytest.mark.parametrize("count", [1, 2])
def test_calibration_corrects_open_composition(ternary, count):
    model, unknown = train_linear(ternary, FRACTIONS[:count]), make_mixtures(300, 2)
    corrected = grsir.calibrate(model, make_mixtures(10, 1))
    assert (
        evaluate_parameter(corrected, unknown, "a_fraction")[0] < 0.015 and compute_mean_coverage(model, unknown) > 0.85
    )
    assert grsir.predict(corrected, unknown)[model.names].sum(axis=1).max() <= 1


def test_calibration_names_absent_material(ternary, mixture_model):
    binaries = make_mixtures(10, 1, alpha=(2, 2, 1e-3))
    with pytest.raises(grsir.InputError, match="no sample holds any c_fraction"):
        grsir.calibrate(mixture_model, binaries)
    with pytest.raises(grsir.InputError, match="no sample holds any of the rest"):
        grsir.calibrate(train_linear(ternary, FRACTIONS[:2]), binaries)


def test_sizes_get_a_factor_and_a_slope(size_model):
    unknown = make_powders(np.geomspace(30, 700, 300), 2)
    draws = (grsir.calibrate(size_model, make_powders(np.geomspace(25, 800, 10), seed)) for seed in range(1, 31))
    error, is_covered = np.mean([evaluate_parameter(candidate, unknown, SIZE) for candidate in draws], axis=0)
    assert evaluate_parameter(size_model, unknown, SIZE)[0] > 0.3 and error < 0.06 and is_covered > 0.85


@pytest.mark.parametrize("spread", [0, 0.02])
def test_samples_of_one_size_fix_the_factor_and_admit_the_slope_is_unknown(size_model, spread):
    corrected = grsir.calibrate(
        size_model, make_powders(100 * np.exp(np.linspace(-spread, spread, 10)), 1, scatter=0.15)
    )
    assert evaluate_parameter(corrected, make_powders(np.full(50, 100), 2), SIZE)[0] < 0.12
    assert evaluate_parameter(corrected, make_powders(np.geomspace(20, 900, 50), 2, power=1), SIZE)[0] < 0.15
    assert evaluate_parameter(corrected, make_powders(np.full(50, 1200), 2), SIZE)[1] > 0.9


def test_repeat_scans_count_once(mixture_model, calibrated):
    rows = np.repeat(np.arange(10), [30, *[2] * 9])
    repeated = make_mixtures(10, 1).isel(sample=rows).assign_coords(group=("sample", [f"mix {row}" for row in rows]))
    again = grsir.calibrate(mixture_model, repeated)
    assert get_scores(again)[0]["samples"] == 10
    np.testing.assert_allclose(get_errors(again), get_errors(calibrated), rtol=1e-3)
    np.testing.assert_allclose(again.calibration.error_scales, calibrated.calibration.error_scales, rtol=1e-3)
    with pytest.raises(grsir.InputError, match=r"has 4 samples.*repeat scans"):
        grsir.calibrate(mixture_model, repeated.isel(sample=rows < 4))


def test_samples_that_do_not_help_change_nothing(size_model, caplog):
    draws = [make_powders(np.geomspace(30, 700, 10), seed, factor=1, power=1, scatter=0.1) for seed in range(1, 21)]
    unchanged = [candidate for draw in draws if not (candidate := grsir.calibrate(size_model, draw)).calibration]
    assert len(unchanged) >= 17  # now and then, scatter alone looks like a bias
    same, samples = unchanged[0], draws[0]
    assert "do not improve grain_um" in caplog.text and not get_scores(same)[0]["corrected"]
    assert same.fingerprint == size_model.fingerprint
    pd.testing.assert_frame_equal(grsir.predict(same, samples), grsir.predict(size_model, samples))


def test_the_samples_angles_are_used(size_model, caplog):
    samples = make_powders(np.geomspace(25, 800, 10), 1)
    grsir.calibrate(size_model, samples.assign_coords(incidence=("sample", np.full(10, 30.0))))
    assert "out of range" not in caplog.text
    grsir.calibrate(size_model, samples.assign_coords(incidence=("sample", [70.0, *[30] * 8, 95])))
    assert "2 of the 10 spectra" in caplog.text


def test_the_command_saves_a_model_that_maps_as_it_predicts(cli, mixture_model, calibrated, tmp_path):
    mixture_model.save(model := tmp_path / "model.npz")
    output, unknown = tmp_path / "calibrated.npz", make_mixtures(60, 2)
    printed = cli("calibrate", model, write_samples(make_mixtures(10, 1), tmp_path / "known.csv"), "-o", output).stdout
    assert "error before" in printed and printed.count("yes") == 3
    assert grsir.load_model(output).fingerprint != mixture_model.fingerprint

    cube = write_envi(tmp_path / "cube.img", unknown.spectra.values.T.reshape(24, 6, 10).astype("f4"), WAVELENGTH)
    cli("map", output, cube, "-o", tmp_path / "map.nc")
    mapped, table = xr.load_dataset(tmp_path / "map.nc"), grsir.predict(calibrated, unknown)
    for name in ("a_fraction", "b_fraction_low", "c_fraction_high"):
        np.testing.assert_allclose(mapped[name].values.ravel(), table[name], atol=1e-4)

    assert "before the calibration" in cli("inspect", output).stdout
    assert "calibrat" not in cli("inspect", model).stdout.replace(str(tmp_path), "")
    report = json.loads(cli("inspect", output, "--json").stdout)
    assert report["calibrated_on"].endswith("known.csv") and report["calibration"][0]["samples"] == 10
    assert "calibrated" in model_figure(calibrated).get_suptitle()
    assert "already" in cli("calibrate", output, tmp_path / "known.csv", "-o", tmp_path / "x.npz", fails=True).stderr


def test_percentages_give_what_fractions_give(mixture_model, calibrated, tmp_path):
    again = grsir.calibrate(mixture_model, write_samples(make_mixtures(10, 1), tmp_path / "percent.csv", 100))
    np.testing.assert_allclose(get_errors(again), get_errors(calibrated), rtol=1e-2)


def test_a_columns_capitals_and_spaces_do_not_matter(mixture_model, calibrated):
    samples = make_mixtures(10, 1).rename({"a_fraction": "A Fraction", "b_fraction": "B_FRACTION"})
    assert grsir.calibrate(mixture_model, samples).fingerprint == calibrated.fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda samples: samples.assign(a_fraction=5 * samples.a_fraction), "must be 1"),
        (lambda samples: samples.assign(a_fraction=samples.a_fraction / 2), "must be 1"),
        (lambda samples: samples.drop_vars("c_fraction"), "has no c_fraction"),
        (lambda samples: samples.rename(dict(zip(FRACTIONS, "abc", strict=True))), "Name its columns a_fraction"),
    ],
)
def test_invalid_table_of_fractions_is_refused(mixture_model, change, message):
    with pytest.raises(grsir.InputError, match=message):
        grsir.calibrate(mixture_model, change(make_mixtures(10, 1)))


@pytest.mark.parametrize(("factor", "message"), [(1e-3, "Check the unit"), (0, "cannot give 0")])
def test_invalid_table_of_sizes_is_refused(size_model, factor, message):
    samples = make_powders(np.geomspace(25, 800, 10), 1)
    with pytest.raises(grsir.InputError, match=message):
        grsir.calibrate(size_model, samples.assign({SIZE: factor * samples[SIZE]}))


def test_a_model_of_format_1_can_be_calibrated(tmp_path):
    files, size = Path(__file__).parents[1] / "released" / "format_1", "co2_grain_um"
    samples = grsir.read_database(files / "database.nc")
    samples = samples.assign({size: 1.8 * samples[size]})[["spectra", size]]
    grsir.calibrate(files / "one_index.npz", samples.isel(sample=slice(12))).save(tmp_path / "new.npz")
    old, new = (grsir.predict(candidate, samples) for candidate in (files / "one_index.npz", tmp_path / "new.npz"))
    assert np.nanmedian(new[size] / samples[size].values) == pytest.approx(1, abs=0.15)
    assert np.nanmedian(new[size] / old[size]) == pytest.approx(1.8, rel=0.15)
    np.testing.assert_array_equal(new.quality, old.quality)


def test_validation_groups_repeat_scans_together():
    """Each sample has a signature of its own, from which a model could recognise its other scans."""

    def make_scans(count, seed):
        rng = np.random.default_rng(seed)
        amount, rows = rng.uniform(0, 1, count), np.repeat(np.arange(count), 10)
        dataset = make_database(np.outer(amount[rows], [0.2, 0, 0]), {"amount": amount[rows]}, seed)
        signature = rng.normal(0, 0.02, (count, 24))[rows]
        return dataset.assign(spectra=dataset.spectra + signature).assign_coords(group=("sample", rows))

    model, leaky = train_linear(make_scans(20, 0)), train_linear(make_scans(20, 0).drop_vars("group"))
    unseen = grsir.evaluate(model, make_scans(300, 1))[0]["error"]
    assert model.scores[0]["error"] == pytest.approx(unseen, rel=0.3)
    assert leaky.scores[0]["error"] < 0.7 * unseen


def test_max_fraction_is_recorded_for_fractions_on_a_log_scale():
    dataset, samples = make_mixtures(1000, 0, weights=(1, 1, 1)), make_mixtures(10, 1)
    for name in FRACTIONS:
        dataset[name].attrs |= {"scale": "log", "fraction_of": "mass"}
    model = grsir.calibrate(train_linear(dataset), samples)
    for parameter, max_fraction in zip(model.parameters, model.calibration.max_fractions, strict=True):
        assert parameter.from_unit(np.array([max_fraction]))[0] == pytest.approx(float(samples[parameter.name].max()))
