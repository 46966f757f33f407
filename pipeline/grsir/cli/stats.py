"""grsir stats"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from grsir.cli import options
from grsir.cli.printing import print_json, print_table

if TYPE_CHECKING:
    import pandas as pd


@click.command("stats")
@click.argument("maps", nargs=-1, required=True, type=options.INPUT_FILE)
@click.option("--regions", type=options.INPUT_FILE, help="GeoJSON polygons, in east longitude and latitude.")
@click.option("--target", "targets", multiple=True, metavar="NAME", help="Report only this parameter. Repeatable.")
@click.option("-o", "--output", type=options.OUTPUT, callback=options.csv_name, help="Also write the table as CSV.")
@click.option("--plot", type=options.OUTPUT, help="Draw the areas and medians against Ls: .png, .pdf or .svg.")
@options.swath_body
@options.as_json
@options.overwrite
def command(
    maps: tuple[Path, ...],
    regions: Path | None,
    targets: tuple[str, ...],
    output: Path | None,
    plot: Path | None,
    body: str | None,
    as_json: bool,
    overwrite: bool,
) -> None:
    """Summarise maps by region, and plot the season.

    Each row gives the valid area, median, quartiles, typical interval and fraction flagged for one map, region and
    parameter. The area of each terrain follows.

    \b
    grsir stats maps/*.tif --regions cap.geojson -o cap.csv --plot seasons.png
    """
    from grsir.core.provenance import build_provenance
    from grsir.figures.saving import check_figure_name, save_figure
    from grsir.geo.statistics import region_stats
    from grsir.io.tables.writing import write_table

    if plot:
        check_figure_name(plot)
    table = region_stats(maps, regions, targets=targets, body=body)
    provenance = build_provenance([*maps, *([regions] if regions else [])], {"targets": list(targets), "body": body})
    if plot:
        from grsir.figures.seasons import draw_seasons_figure

        save_figure(draw_seasons_figure(table), plot, provenance, overwrite=overwrite)
    if output:
        write_table(table, output, provenance, overwrite=overwrite)
    if as_json:
        print_json(table.to_dict("records"))
    else:
        _print_tables(table)


def _print_tables(table: "pd.DataFrame") -> None:
    """Print the parameters and then, once for each map and region, the areas of the terrains."""
    from grsir.geo.statistics import TERRAIN_AREA, list_terrain_names

    optional = ["orbit", "time", "ls", "verdict"]
    table = table.drop(columns=[key for key in optional if table[key].isna().all()])
    if not table["unconstrained"].any():
        table = table.drop(columns="unconstrained")
    areas = {TERRAIN_AREA + name: f"{name} km2" for name in list_terrain_names(table)}
    print_table(table.drop(columns=["observed_km2", *areas]).to_dict("records"))
    if areas:
        click.echo()
        terrains = table.drop_duplicates(["map", "region"]).filter(["map", "region", "ls", "observed_km2", *areas])
        print_table(terrains.rename(columns=areas | {"observed_km2": "observed km2"}).to_dict("records"))
