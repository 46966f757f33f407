"""grsir simulate: recipe to database."""

import logging
from pathlib import Path
from typing import Any

import click

from grsir.cli import options

logger = logging.getLogger(__name__)


@click.command("simulate", short_help="Simulate a database of spectra from a recipe.")
@click.argument("recipe", required=False)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The database to write (.nc or .csv).")
@options.like
@options.wavelengths
@click.option("--incidence", type=options.Span(), help="Incidence in degrees: one angle, or a range.")
@click.option("--emergence", type=options.Span(), help="Emergence in degrees: one angle, or a range.")
@click.option(
    "--quantity",
    type=click.Choice(["iof", "reflectance", "albedo"], case_sensitive=False),
    help="albedo: the plane albedo at --incidence, or under a diffuse sky without it. Else, reflectance factors.",
)
@options.samples
@options.seed
@options.overwrite
def command(recipe: str | None, output: Path, like: Path | None, seed: int, overwrite: bool, **settings: Any) -> None:
    """Simulate spectra of known parameters, to train on.

    RECIPE is a TOML file, or one of polar_cap (the default), mars_ices, water_ice, dirty_ice and snow.
    grsir recipe prints any of those to start from.

    \b
      grsir simulate -o polar.nc
      grsir simulate my_soil.toml --like cube.hdr --incidence 20:60 -o soil.nc
    """
    from grsir.io.tables.database_writing import write_database
    from grsir.simulation import simulate_arrays

    if output.suffix.lower() not in (".nc", ".csv"):
        raise click.BadParameter(f"{output.name} must end in .nc, or in .csv for a table.", param_hint="-o")
    database = simulate_arrays(recipe, like, settings, seed)
    write_database(database, output, overwrite=overwrite)
    spectra, wavelength = (database.variables[name][1] for name in ("spectra", "wavelength"))
    logger.info("Wrote %s: %d spectra of %d bands, %.3g-%.3g um.", output, *spectra.shape, *wavelength[[0, -1]])
