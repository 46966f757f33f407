"""grsir demo: a synthetic polar cap against its truth, or real cubes of Enceladus."""

from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.map_options import print_results, raise_failures, translate_records
from grsir.cli.printing import print_json, print_table, translate_message
from grsir.cli.scores import print_scores

_TERRAIN_COLUMNS = {
    "named_rightly": "terrain accuracy",
    "slab_mapped": "slab given a size",
    "water_ice_mapped": "water ice given a size",
    "bare_ground_mapped": "ground given a size",
}


@click.command("demo")
@click.argument("directory", metavar="DIR", type=options.FOLDER)
@click.option("--real", is_flag=True, help="Download two Cassini VIMS cubes (2 MB), and map Enceladus.")
@options.seed
@options.overwrite
@options.as_json
def command(directory: Path, real: bool, as_json: bool, **settings: Any) -> None:
    """Map a synthetic polar cap, and compare with its truth.

    Without --real it needs no download. It replaces the files of an earlier demo in DIR.

    \b
    grsir demo out
    grsir demo enceladus --real
    """
    (_show_real_demo if real else _show_synthetic_demo)(directory, as_json, **settings)


def _show_synthetic_demo(directory: Path, as_json: bool, **settings: Any) -> None:
    from grsir.workflows.demo import TARGET, run_demo

    result = run_demo(directory, format_message=translate_message, **settings)
    if as_json:
        print_json(result)
        return
    click.echo(f"{TARGET} against the synthetic scene's truth:")
    print_scores(result["scores"], "method")
    click.echo("\nOnly granular CO2 should get a grain size:")
    print_table(
        [
            {"method": scores["method"], **{title: f"{scores[key]:.1%}" for key, title in _TERRAIN_COLUMNS.items()}}
            for scores in result["scores"]
        ]
    )
    click.echo(f"\nSee {result['figure']} and {result['report']}")


def _show_real_demo(directory: Path, as_json: bool, **settings: Any) -> None:
    from grsir.workflows.real_demo import run_real_demo

    result = run_real_demo(directory, format_message=translate_message, **settings)
    if as_json:
        print_json(result | {"maps": translate_records(result["maps"])})
    else:
        print_results(result["maps"])
        click.echo(f"The mosaic of Enceladus is {result['mosaic']}. See {result['figure']} and {result['report']}")
    raise_failures(result["maps"])
