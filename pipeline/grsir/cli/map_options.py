"""The options of mapping and the printing of its results, shared by map, run and predict."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import click

from grsir.cli import options
from grsir.cli.printing import print_table, translate_message
from grsir.core.errors import format_list

Record = dict[str, Any]

_NON_COUNT_KEYS = ("cube", "spectra", "status", "terrains", "verdict")


def _parse_window(text: str) -> tuple[slice, slice]:
    if not (match := re.fullmatch(r"(\d*):(\d*),(\d*):(\d*)", text.replace(" ", ""))):
        raise click.BadParameter(f"{text!r} is not a window. Write lines, then samples, such as 100:200,0:64.")
    bounds = [int(bound) if bound else None for bound in match.groups()]
    return slice(*bounds[:2]), slice(*bounds[2:])


_OPTIONS = [
    options.targets,
    options.keep_flagged,
    click.option(
        "--window",
        type=_parse_window,
        metavar="L0:L1,S0:S1",
        help="Map only these lines and samples (from 0, end excluded).",
    ),
    click.option("--mask", type=options.INPUT_FILE, help="Map only where this raster is not zero."),
    click.option("--workers", type=click.IntRange(1, 1024), metavar="N", help="Threads.  [default: one for each core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Map on this dask.distributed cluster."),
    click.option(
        "--format", "map_format", type=click.Choice(["tif", "nc"]), help="Of maps in a directory.  [default: tif]"
    ),
]


def add_map_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of mapping to a command."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def translate_records(records: list[Record]) -> list[Record]:
    """Return the records with the Python arguments in their errors and advice spelt as options."""

    return [
        record | {"error": translate_message(record["error"])}
        if "error" in record
        else record | {"verdict": translate_verdict(record["verdict"])}
        for record in records
    ]


def translate_verdict(verdict: Record) -> Record:
    """Return a verdict's record with the Python arguments in its advice spelt as options."""
    return verdict | {"advice": list(map(translate_message, verdict.get("advice", ())))}


def print_results(records: list[Record]) -> None:
    """Print the counts of flags and terrains in each new map or table, and then every verdict."""
    rows_by_columns: dict[tuple[str, ...], list[Record]] = defaultdict(list)  # models may differ in their terrains
    names_by_verdict: dict[tuple[str, str], list[str]] = defaultdict(list)
    for record in records:
        if "total" in record:
            row = {key.replace("_", " "): record[key] for key in record if key not in _NON_COUNT_KEYS}
            row |= record.get("terrains", {})
            rows_by_columns[tuple(row)].append(row | {"verdict": record["verdict"]["level"]})
        if verdict := record.get("verdict"):
            names_by_verdict[verdict["level"], verdict["headline"]].append(record.get("map") or record["table"])
    for rows in rows_by_columns.values():
        print_table(rows)
    if skipped_count := sum(record.get("status") == "skipped" for record in records):
        click.echo(f"Skipped {skipped_count} already up to date.")
    for (level, headline), names in names_by_verdict.items():
        # An output that is not to be trusted is always named.
        click.echo(f"Verdict on {format_list(names, len(names) if level == 'bad' else 5)}: {level}. {headline}")


def raise_failures(records: list[Record]) -> None:
    """End with one message that lists the inputs that failed, if any did."""
    failures = translate_records([record for record in records if "error" in record])
    if failures and len(records) == 1:
        raise click.ClickException(failures[0]["error"])
    if failures:
        lines = "".join(f"\n  {record.get('cube') or record['spectra']}: {record['error']}" for record in failures)
        noun = "cubes" if all("cube" in record for record in records) else "inputs"
        raise click.ClickException(f"{len(failures)} of {len(records)} {noun} failed:{lines}")
