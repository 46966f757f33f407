"""grsir recipe: print a recipe to start from."""

from pathlib import Path

import click

from grsir.cli import options


@click.command("recipe", short_help="Print a recipe to edit, or the one that a file records.")
@click.argument("source", metavar="[NAME|DATABASE|MODEL]", default="polar_cap", type=click.Path())
@click.option("-o", "--output", type=options.OUTPUT, help="Write to this file, not to standard output.")
@options.overwrite
def command(source: str, output: Path | None, overwrite: bool) -> None:
    """Print a shipped recipe as a template: polar_cap (the default), mars_ices, water_ice, dirty_ice or snow.

    Given a database or a model, print the recipe that it records, with its tables included.

    \b
      grsir recipe -o my_cap.toml
      grsir simulate my_cap.toml -o my_cap.nc
    """
    from grsir.io.storage.output import write_atomically
    from grsir.simulation.recipe_files import read_recipe_text

    text = read_recipe_text(source)
    if output is None:
        click.echo(text, nl=False)
        return
    with write_atomically(output, overwrite=overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
