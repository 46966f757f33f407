"""grsir posterior: the joint posterior of a pixel, a region or a spectrum."""

from __future__ import annotations

from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from grsir.cli import options
from grsir.cli.cube_options import add_cube_options
from grsir.cli.printing import print_json, print_table
from grsir.cli.spectrum_selection import column_option, format_settings, is_table_input, pixel_option
from grsir.core.errors import InputError, format_list

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr

    from grsir.model.model import Model

_MAX_SPECTRA_PRINTED = 10


@click.command("posterior", short_help="Draw the joint posterior of a pixel, a region or a spectrum.")
@click.argument("model_path", metavar="MODEL", type=options.INPUT_FILE)
@click.argument("file", type=options.INPUT_FILE)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The corner plot (.png, .pdf or .svg).")
@pixel_option
@click.option("--regions", metavar="GEOJSON", type=options.INPUT_FILE, help="Regions of a cube, as for grsir stats.")
@column_option
@click.option(
    "--draws", "draws_path", type=options.OUTPUT, callback=options.csv_name, help="Write the draws to this CSV table."
)
@options.targets
@options.keep_flagged
@options.seed
@add_cube_options
@options.as_json
@options.overwrite
def command(
    model_path: Path,
    file: Path,
    output: Path,
    draws_path: Path | None,
    targets: tuple[str, ...],
    reading: dict[str, Any],
    as_json: bool,
    overwrite: bool,
    **selection: Any,
) -> None:
    """Draw a corner plot of the parameters' joint posterior, and print their intervals and rank correlations.

    Each parameter's median and 90 % interval are the map's. The draws give the interval of a sum or a ratio.
    A region is as uncertain as its typical pixel, since pixels share their systematic error.
    With no selection, a cube is taken as one region, and every spectrum of a table is sampled.

    \b
      grsir posterior model.npz cube.img --pixel 120,45 -o pixel.png --draws draws.csv
      grsir posterior model.npz cube.img --regions sites.geojson -o sites.png
      grsir posterior model.npz spectra.csv --column site_3 -o site_3.png
    """
    from grsir.core.provenance import build_provenance
    from grsir.figures.posterior import draw_corner_figure
    from grsir.figures.saving import check_figure_name, save_figure
    from grsir.io.tables.writing import write_table
    from grsir.model.storage import load_model

    check_figure_name(output)
    model = load_model(model_path)
    target_indices = model.get_target_indices(targets)
    posterior = _sample_selection(model, file, reading, **selection).isel(parameter=target_indices)
    if posterior[:, 0].isnull().all():
        flags = format_list(dict.fromkeys(posterior["flags"].values.tolist()))
        subject = posterior["spectrum"].item() if len(posterior) == 1 else f"The selection from {file}"
        raise InputError(
            f"{subject} has no value of {format_list(posterior['parameter'].values.tolist())}, so no posterior "
            f"(flags: {flags}). Select another, or sample a flagged pixel or spectrum with --keep-flagged."
        )
    inputs = filter(None, [model_path, file, selection["regions"]])
    record = build_provenance(inputs, format_settings(reading | selection), selection["seed"])
    columns = _to_columns(posterior) if draws_path else {}
    save_figure(draw_corner_figure(posterior), output, record, overwrite=overwrite)
    if draws_path:
        write_table(columns, draws_path, record, overwrite=overwrite)
    if as_json:
        print_json(_summarize_posterior(posterior))
    else:
        _print_summaries(_summarize_posterior(posterior[:_MAX_SPECTRA_PRINTED]), len(posterior))


def _sample_selection(
    model: Model,
    file: Path,
    reading: dict[str, Any],
    *,
    pixel: tuple[int, int] | None,
    regions: Path | None,
    column: str | None,
    keep_flagged: bool,
    seed: int,
) -> xr.DataArray:
    if is_table_input(file, column, reading, pixel=pixel, regions=regions):
        from grsir.apply.posterior import sample_posterior

        return sample_posterior(model, file, seed=seed, column=column, keep_flagged=keep_flagged, **reading)
    if pixel and regions:
        raise click.UsageError("Give either --pixel or --regions, not both.")
    if keep_flagged and not pixel:
        raise click.UsageError(
            "A region is summarised over its unflagged pixels. Omit --keep-flagged, or give --pixel."
        )

    from grsir.comparison.regions import sample_pixel_posterior, sample_region_posterior
    from grsir.io.cubes.opening import open_cube

    cube = open_cube(file, **reading)
    if pixel:
        return sample_pixel_posterior(model, cube, *pixel, keep_flagged=keep_flagged, seed=seed)
    return sample_region_posterior(model, cube, regions, seed=seed)


def _to_columns(posterior: xr.DataArray) -> dict[str, np.ndarray]:
    """Return a table with a row for each spectrum and draw, and a column for each parameter."""
    import numpy as np

    spectrum_count, draw_count, parameter_count = posterior.shape
    columns = {
        "spectrum": posterior["spectrum"].values.astype(object).repeat(draw_count),
        "draw": np.tile(np.arange(draw_count), spectrum_count),
    }
    names = posterior["parameter"].values.tolist()
    if duplicates := columns.keys() & names:
        raise InputError(
            f"The parameter {duplicates.pop()!r} has the name of another column. Rename it, and train again."
        )
    return columns | dict(zip(names, posterior.values.reshape(-1, parameter_count).T, strict=True))


def _summarize_posterior(posterior: xr.DataArray) -> list[dict[str, Any]]:
    """Return each spectrum's flags, and the quantiles and correlations of the parameters that it has."""
    import numpy as np

    from grsir.apply.posterior import QUANTILE_LEVELS, compute_rank_correlations

    summaries, all_names = [], posterior["parameter"].values
    is_open = np.stack([posterior["is_low_open"], posterior["is_high_open"]], axis=-1)
    labels = zip(posterior["spectrum"].values, posterior["flags"].values, strict=True)
    for (name, flags), draws, open_ends in zip(labels, posterior.values, is_open, strict=True):
        has_draws = np.isfinite(draws[0])
        names, draws, open_ends = all_names[has_draws].tolist(), draws[:, has_draws], open_ends[has_draws]
        low, median, high = np.quantile(draws, QUANTILE_LEVELS, axis=0).tolist()
        parameters = {
            names[index]: {
                "median": median[index],
                "low": low[index],
                "high": high[index],
                "open_ends": list(compress(("low", "high"), open_ends[index])),
                "correlations": dict(zip(names, correlations, strict=True)),
            }
            for index, correlations in enumerate(compute_rank_correlations(draws).tolist())
        }
        summaries.append({"spectrum": str(name), "flags": str(flags), "parameters": parameters})
    return summaries


def _print_summaries(summaries: list[dict[str, Any]], total_count: int) -> None:
    for summary in summaries:
        click.echo(summary["spectrum"] + ("" if summary["flags"] == "none" else f" (flags: {summary['flags']})"))
        rows = [
            {"parameter": name, "median": row["median"], "5%": row["low"], "95%": row["high"]}
            | {"open end": ", ".join(row["open_ends"]) or "-"}
            | {f"r({other})": round(correlation, 2) for other, correlation in row["correlations"].items()}
            for name, row in summary["parameters"].items()
        ]
        if rows:
            print_table(rows)
        click.echo()
    if total_count > len(summaries):
        click.echo(f"These are the first {len(summaries)} of {total_count}. --json and --draws give them all.")
    click.echo("open end: the interval reaches the end of the trained range, and the truth may lie further out")
    click.echo("r: the rank correlation of the two parameters' errors")
