"""Validate grsir on real and independent data, with default settings. It prints the table of docs/validation.md.

    python scripts/validate.py [CASE]... [--indices 1|auto] [--seed N]... [--directory DIR]

It needs ../shared. With several seeds, each figure is their range. The exit status is 1 if a limit is exceeded.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

from validation import crism, dust, icy_moons, laboratory, lookup_tables, mars, posterior, season, snow
from validation.measures import SETTINGS

CASES = {
    "enceladus": icy_moons.validate_enceladus,
    "enceladus-phase": icy_moons.validate_enceladus_phase,
    "enceladus-saturated": icy_moons.validate_saturated_enceladus,
    "ganymede": icy_moons.validate_ganymede,
    "europa": icy_moons.validate_europa,
    "hexahydrite": icy_moons.validate_hexahydrite,
    "crism": crism.validate_type_spectra,
    "crism-archive": crism.validate_archive_cube,
    "crism-smile": crism.validate_smile,
    "sieves": laboratory.validate_sieves,
    "hypersthene": laboratory.validate_hypersthene,
    "ternary": laboratory.validate_ternary,
    "nontronite": laboratory.validate_nontronite,
    "chlorite": laboratory.validate_chlorite,
    "field-snow": laboratory.validate_field_snow,
    "covered-snow": snow.validate_covered_snow,
    "mosaic-albedo": snow.validate_mosaic_albedo,
    "snowoptics": snow.validate_snowoptics,
    "leaves": lookup_tables.validate_leaves,
    "own-table": lookup_tables.validate_polar_table,
    "recipe": mars.validate_recipe_spectra,
    "worlds": mars.validate_worlds,
    "posterior": posterior.validate_posterior,
    "other-dust": dust.validate_other_dust,
    "artefacts": mars.validate_artefacts,
    "terrains": mars.validate_terrains,
    "haze": mars.validate_haze,
    "season": season.validate_season,
}


def run_case(case, indices, seeds, directory):
    """Return each figure's results, one for each seed."""
    results = {}
    for seed in seeds:
        SETTINGS.seed = seed
        (seed_directory := directory / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
        for result in CASES[case](indices, seed_directory):
            results.setdefault(result.name, []).append(result)
    return results


def format_cell(results):
    ordered = sorted(results, key=lambda result: result.value)
    ends = dict.fromkeys(format(result.value, result.form) for result in ordered[:1] + ordered[-1:])
    limits = [result.target for result in results if not result.is_met]
    return " to ".join(ends) + (f" (limit {limits[0]})" if limits else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default, all")
    parser.add_argument("--indices", choices=["1", "auto"], help="by default, both")
    parser.add_argument("--directory", "--folder", type=Path, help="for maps and tables; by default, a temporary one")
    parser.add_argument("--seed", type=int, action="append", help="of every training; repeat for more; by default, 0")
    arguments = parser.parse_args()
    methods = [indices for indices in (1, "auto") if arguments.indices in (None, str(indices))]
    directory = arguments.directory or Path(tempfile.mkdtemp(prefix="grsir-validation-"))
    logging.disable(logging.WARNING)  # many cases hold out-of-distribution spectra on purpose
    warnings.filterwarnings("ignore", "All-NaN slice")

    titles = ["case", "figure", *("default" if indices == 1 else "`--indices auto`" for indices in methods)]
    print(f"| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")
    has_failed = False
    for case in arguments.cases or CASES:
        columns = [run_case(case, indices, arguments.seed or [0], directory) for indices in methods]
        for row, name in enumerate({name: None for column in columns for name in column}):
            cells = [column.get(name, []) for column in columns]
            print(f"| {' | '.join(['' if row else case, name, *map(format_cell, cells)])} |", flush=True)
            has_failed |= not all(result.is_met for results in cells for result in results)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
