"""Invert measured spectra of known samples through the public commands, and draw the results.

    python scripts/validation/measured_samples.py [DIR]

It needs ../shared. Recipes, models, tables and laboratory.png are written to DIR (default: out/laboratory). The exit
status is 1 if a check fails.
"""

import json
import shlex
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from grsir.cli import main as grsir_command
from grsir.core.flags import OUT_OF_DISTRIBUTION

ROOT = Path(__file__).resolve().parents[2]
REAL = ROOT.parent / "shared" / "data" / "real"
LABORATORY = REAL / "laboratory"

# Calibrated spectra keep their brightness; each band may still be 3 % from what the constants and the model give.
CALIBRATED = "--ideal --constants 0.03"
MINERALS = {"olivine": 3.32, "enstatite": 3.20, "anorthite": 2.73}
SNOW_DIAMETER_UM, CRISM_BAND_DEPTH = 245, 0.24
CURVES = {"observed": "black", "simulated": "#D55E00", "adjusted": "#0072B2"}

MINERAL = """
[materials.{name}]
constants = {table}
density = {density}
fraction = [0, 1]
grain_um = 60
"""
HYPERSTHENE = """
[materials.hypersthene]
constants = {{ reflectance = {table}, column = "PYX02.e", grain_um = 34, n = 1.69 }}
grain_um = [3, 600]
"""
LABORATORY_SECTIONS = """
[geometry]
incidence = 30
emergence = 0

[instrument]
wavelengths_um = [0.8, 2.5]
noise = 0.005

[sampling]
samples = 4000
"""


def run_command(line):
    """Run one command line, and return what it prints."""
    print(f"$ grsir {line}", file=sys.stderr)
    with redirect_stdout(StringIO()) as stdout:
        grsir_command([*shlex.split(line), "--overwrite"], standalone_mode=False)
    return stdout.getvalue()


def invert_spectra(name, spectra, training, column=""):
    """Simulate and train from `name`.toml, and return the estimates for a table of `spectra`."""
    spectra = shlex.quote(str(spectra))
    run_command(f"simulate {name}.toml --like {spectra} -o {name}.nc")
    run_command(f"train {name}.nc {training} -o {name}.npz")
    run_command(f"predict {name}.npz {spectra} {column} --quantity reflectance --keep-flagged -o {name}.csv")
    return pd.read_csv(f"{name}.csv", index_col=0)


def quote_path(name):
    return json.dumps(str(LABORATORY / name), ensure_ascii=False)


def get_interval(table, parameter):
    return table[[parameter, f"{parameter}_low", f"{parameter}_high"]].to_numpy().T


def is_in_distribution(table):
    return not (table.quality & OUT_OF_DISTRIBUTION).any()


def validate_ternary(axes):
    sections = [MINERAL.format(name=n, table=quote_path(f"ternary_nk_{n}.csv"), density=d) for n, d in MINERALS.items()]
    Path("ternary.toml").write_text("".join(sections) + LABORATORY_SECTIONS, encoding="utf-8")
    table = invert_spectra("ternary", LABORATORY / "ternary_mixture_spectrum.csv", CALIBRATED)
    values = np.hstack([get_interval(table, f"{name}_fraction") for name in MINERALS])
    draw_estimates(axes, list(MINERALS), values, 1 / 3, 0.05)
    axes.set(title="Mineral mixture", ylabel="mass fraction", ylim=(0, 0.6), xlim=(-0.5, 2.5))
    return table, {
        "fractions within 0.05": (abs(values[0] - 1 / 3) <= 0.05).all(),
        "not foreign": is_in_distribution(table),
    }


def validate_hypersthene(axes):
    recipe = HYPERSTHENE.format(table=quote_path("hypersthene_spectra.csv")) + LABORATORY_SECTIONS
    Path("hypersthene.toml").write_text(recipe, encoding="utf-8")
    table = invert_spectra("hypersthene", LABORATORY / "hypersthene_spectra.csv", CALIBRATED)
    truth = pd.read_csv(LABORATORY / "hypersthene_truth.csv", index_col=0).loc[table.index]
    reference_size, values = (
        truth.grain_size_um.fillna(truth.sieve_min_um).to_numpy(),
        get_interval(table, table.columns[0]),
    )
    line = np.array([5, 400])
    axes.fill_between(line, 0.7 * line, 1.3 * line, color="0.88")
    axes.plot(line, line, color="0.5", lw=0.8)
    axes.errorbar(reference_size, values[0], abs(values[1:] - values[0]), fmt="o", ms=4)
    axes.annotate(
        ">250", (reference_size[-1], values[0, -1]), (-6, 4), textcoords="offset points", ha="right", size="small"
    )
    axes.set(title="Hypersthene", xscale="log", yscale="log", xlabel="stated size (µm)", ylabel="diameter (µm)")
    is_close = abs(values[0] / reference_size - 1)[(reference_size >= 23) & (reference_size <= 180)] <= 0.3
    is_ordered = (np.diff(values[0][reference_size.argsort()]) > 0).all()
    return table, {
        "in order": is_ordered,
        "23-180 um within 30 %": is_close.all(),
        "not foreign": is_in_distribution(table),
    }


def validate_snow(axes):
    run_command("recipe snow -o snow.toml")
    table = invert_spectra("snow", LABORATORY / "snow_spectra.csv", "")
    values = get_interval(table.filter(like="undisturbed", axis=0), "ice_grain_um")
    draw_estimates(axes, list("12345"), values, SNOW_DIAMETER_UM, 0.2 * SNOW_DIAMETER_UM)
    axes.set(title="Field snow", xlabel="scan", ylabel="diameter (µm)", ylim=(0, 400))
    is_close = abs(values[0] / SNOW_DIAMETER_UM - 1) <= 0.2
    return table, {"each undisturbed scan within 20 %": is_close.all(), "not foreign": is_in_distribution(table)}


def validate_crism(axes):
    """Check the last case. The others show the separate effects of the band widths and of estimating the ground."""
    rows = {}
    for width in "", "other_fwhm_um = 0.011":
        for ground in "", "ground_share = [0, 0.7]":
            recipe = run_command("recipe polar_cap").replace("[instrument]", f"[instrument]\n{width}")
            Path("crism.toml").write_text(recipe.replace("[scene]", f"[scene]\n{ground}\n"), encoding="utf-8")
            row, report = invert_crism("--indices auto" + " --ground 0" * bool(ground))
            rows[f"{width} {ground}".strip() or "defaults"] = row
    draw_spectra(axes, report)
    table = pd.DataFrame(rows).T.astype({"quality": int})
    is_close = abs(table.simulated_depth.iloc[-1] / CRISM_BAND_DEPTH - 1) <= 0.25
    return table, {"band depth within a quarter, in the last case": is_close, "not foreign": is_in_distribution(table)}


def invert_crism(training):
    spectrum = REAL / "crism" / "crism_typespec_co2_ice.tab"
    estimates = invert_spectra("crism", spectrum, training, "--column 3").iloc[0]
    row = estimates.filter(["co2_grain_um", "ground_share", "quality"]).to_dict()
    options = "--column 3 --quantity reflectance --json -o crism.png"
    report = json.loads(run_command(f"compare crism.npz {shlex.quote(str(spectrum))} {options}"))
    nearest = abs(np.subtract.outer([1.37, 1.435, 1.47], report["wavelength_um"])).argmin(axis=1)
    for kind in CURVES:
        left, centre, right = np.array(report[kind])[nearest]
        row[f"{kind}_depth"] = 1 - centre / ((left + right) / 2)
    return row | {key: report[key] for key in ("rms_residual", "rms_adjusted")}, report


def draw_spectra(axes, report):
    for kind, colour in CURVES.items():
        axes.plot(report["wavelength_um"], report[kind], color=colour, lw=0.8, label=kind)
    axes.set(title="CRISM CO$_2$ ice, 11 nm widths", xlabel="wavelength (µm)", ylabel="reflectance")
    axes.legend(frameon=False, fontsize="small")


def draw_estimates(axes, labels, values, truth, tolerance):
    axes.axhspan(truth - tolerance, truth + tolerance, color="0.88")
    axes.axhline(truth, color="0.5", lw=0.8)
    axes.errorbar(labels, values[0], abs(values[1:] - values[0]), fmt="o", ms=4)


def main(output_directory=ROOT / "out" / "laboratory"):
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    figure, passed = Figure(figsize=(8.5, 6), layout="constrained"), True
    with chdir(output_directory):
        for case, axes in zip(
            (validate_ternary, validate_hypersthene, validate_snow, validate_crism),
            figure.subplots(2, 2).flat,
            strict=True,
        ):
            table, checks = case(axes)
            print(f"\n{case.__name__.removeprefix('validate_')}")
            print((table.T if len(table) == 1 else table).round(3).to_string())
            for name, is_met in checks.items():
                print(f"{'passed' if is_met else 'FAILED'}  {name}")
            passed &= all(checks.values())
        figure.savefig("laboratory.png", dpi=100)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
