"""docs/laboratory.md, followed on synthetic files: its recipe, sheets and commands are read from the page itself."""

import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import grsir
from forward_models import compute_spectra, recipe_channels, revise, shipped_recipe

PAGE = (Path(__file__).parents[2] / "docs" / "laboratory.md").read_text(encoding="utf-8")
NANOMETRES = np.arange(400, 2450, 4)
UNKNOWN = np.array([[0.15, 0.35, 0.5], [0.5, 0.3, 0.2], [0.25, 0.5, 0.25]])


def get_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def save_scan(name, reflectance, nanometres=NANOMETRES):
    Path(name).parent.mkdir(exist_ok=True)
    rows = "".join(f"{nm:.1f}\t{100 * value:.3f}\n" for nm, value in zip(nanometres, reflectance, strict=True))
    Path(name).write_text("Comment: synthetic\nVersion: 2.3\nColumns [2]:\nData:\nWvl\tReflect. %\n" + rows)


def simulate_powder(fractions, rng):
    """Hapke's 1981 model of three synthetic powders, of which the clay is the finest and so shows most."""

    def make_band(centre, width):
        return np.exp(-(((NANOMETRES - centre) / width) ** 2))

    albedos = [
        0.93 - 0.3 * make_band(450, 200) - 0.1 * make_band(1420, 40) - 0.12 * make_band(2290, 40),
        0.98 - 0.15 * make_band(1500, 130) - 0.3 * make_band(2000, 160),
        0.7 - 0.12 * make_band(1020, 200),
    ]
    areas = np.multiply(fractions, [2.5, 0.8, 1])
    albedo, mu0 = areas @ albedos / areas.sum(), np.cos(np.radians(30))
    down, up = ((1 + 2 * mu) / (1 + 2 * mu * np.sqrt(1 - albedo)) for mu in (mu0, 1))
    return rng.normal(albedo / (4 * (mu0 + 1)) * down * up, 0.001)


def run_script(cli, script):
    """Run each line as a shell would, but simulate fewer spectra."""
    for line in script.splitlines():
        words = [path for word in line.split()[1:] for path in (sorted(Path().glob(word)) if "*" in word else [word])]
        cli(*words, *(["--samples", 2000] if words[0] == "simulate" else []))


def test_calibration_recovers_abundances_from_spectrometer_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    Path("mixture.toml").write_text(get_code_blocks("toml")[0])
    Path("weights.csv").write_text(get_code_blocks("csv")[0])
    for name, fractions in zip(("clay", "salt", "basalt"), np.eye(3), strict=True):
        save_scan(f"pure/{name}.sed", simulate_powder(fractions, rng))
    weights = pd.read_csv("weights.csv", index_col=0)
    for pattern, fractions in weights.iterrows():
        for scan in "12":
            save_scan(pattern.replace("*", scan), simulate_powder(fractions.values, rng))
    for number, fractions in enumerate(UNKNOWN):
        save_scan(f"unknown/soil{number}.sed", simulate_powder(fractions, rng))

    run_script(cli, "".join(get_code_blocks("sh")[:3]) + "grsir predict model.npz unknown/*.sed -o before.csv")
    before, after = (pd.read_csv(name)[weights.columns].values for name in ("before.csv", "abundances.csv"))
    assert np.abs(before - UNKNOWN).mean() > 0.08 and np.abs(after - UNKNOWN).mean() < 0.025
    np.testing.assert_allclose(after.sum(axis=1), 1, atol=1e-3)
    # The sheet's scans are inputs too.
    scan = Path("known/mix1_1.sed").read_bytes()
    cli("calibrate", "model.npz", "weights.csv", "-o", "known/mix1_1.sed", "--overwrite", fails=True)
    assert Path("known/mix1_1.sed").read_bytes() == scan


@pytest.fixture(scope="module")
def snow_directory(cli, tmp_path_factory):
    """The directory in which the page's commands for snow have run, on snow of 400 um under each of its two suns."""
    directory = tmp_path_factory.mktemp("snow")
    with chdir(directory):
        Path("sun.csv").write_text(get_code_blocks("csv")[1])
        recipe = revise(shipped_recipe("snow"), instrument={"centres_um": {"min": 0.8, "max": 1.7, "step": 0.002}})
        channels = recipe_channels(recipe)
        for name, incidence in pd.read_csv("sun.csv").values:
            (spectrum,) = compute_spectra(recipe, {"ice_grain_um": 400, "incidence": incidence}, channels)
            save_scan(f"pits/{name}", spectrum, 1000 * channels.centre)
        run_script(cli, get_code_blocks("sh")[3])
    return directory


def test_snow_grain_size_is_independent_of_the_incidence(snow_directory):
    np.testing.assert_allclose(pd.read_csv(snow_directory / "snow.csv").ice_grain_um, 400, rtol=0.15)


def test_calibration_narrows_snow_intervals_and_keeps_their_coverage(snow_directory):
    snow = grsir.simulate("snow", samples=500, seed=1, incidence=(20, 75))
    snow = snow.assign(ice_grain_um=0.7 * snow.ice_grain_um).isel(sample=snow.ground_share.values == 0)
    pits, unknown = snow.isel(sample=slice(10)), snow.isel(sample=slice(10, None))
    model, truth = grsir.calibrate(snow_directory / "snow.npz", pits), unknown.ice_grain_um.values
    with_angle, without_angle = (grsir.predict(model, table) for table in (unknown, unknown.drop_vars("incidence")))
    for result in (with_angle, without_angle):
        assert ((result.ice_grain_um_low <= truth) & (truth <= result.ice_grain_um_high)).mean() > 0.8
    assert np.median(with_angle.ice_grain_um_high / with_angle.ice_grain_um) < 1.2
