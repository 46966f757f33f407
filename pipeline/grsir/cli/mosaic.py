"""grsir mosaic"""

import logging
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.printing import print_table

logger = logging.getLogger(__name__)

_MAX_PRINTED_ROWS = 28  # for each parameter: every pair among eight maps


@click.command("mosaic")
@click.argument("maps", nargs=-1, required=True, type=options.INPUT_FILE)
@click.option("-o", "--output", required=True, type=options.OUTPUT, help="The mosaic to write: .tif or .nc.")
@click.option("--ls", type=options.Span(), help="Use only the maps in this range of solar longitude, in degrees.")
@click.option("--crs", help="A code, PROJ string or WKT. Default: the maps' own, or one that suits the swaths.")
@click.option("--resolution", type=float, help="Pixel size in the units of the CRS. Default: the finest map's.")
@click.option("--target", "targets", multiple=True, metavar="NAME", help="Combine only this parameter. Repeatable.")
@click.option("--equalize", is_flag=True, help="Remove the offsets between overlapping maps by least squares.")
@options.swath_body
@options.overwrite
def command(maps: tuple[Path, ...], output: Path, **settings: Any) -> None:
    """Put maps, swaths or projected, on one grid.

    Where maps overlap they vote on the terrain, and estimates with narrow intervals have more weight. The ratio
    between each overlapping pair is printed, or the difference for a parameter on a linear scale.

    \b
    grsir mosaic maps/*.tif -o spring.tif --ls 220:240 --resolution 2000
    """
    from grsir.geo.mosaic import mosaic

    layout = mosaic(maps, output, **settings)
    _print_offsets("Each map relative to the one that it overlaps:", layout.provenance["overlaps"])
    if settings["equalize"]:
        _print_offsets("Corrections applied to each map:", layout.provenance["equalization"])
    elif layout.provenance["overlaps"]:
        logger.info("An offset between maps looks like a boundary in the mosaic. --equalize removes it.")
    logger.info("Wrote %s: %d x %d pixels.", output, layout.lines, layout.samples)


def _print_offsets(title: str, records: list[dict[str, Any]]) -> None:
    if not records:
        return
    columns = list(dict.fromkeys(key for record in records for key in record))
    by_parameter = groupby(records, key=itemgetter("parameter"))
    printed = [record for _, group in by_parameter for record in islice(group, _MAX_PRINTED_ROWS)]
    click.echo(title)
    print_table([{column: record.get(column) for column in columns} for record in printed])
    if len(printed) < len(records):
        click.echo(f"{len(records) - len(printed)} more are in the mosaic's provenance.")
