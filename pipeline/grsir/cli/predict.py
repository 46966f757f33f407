"""grsir predict: spectra to a table of estimates."""

from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.cube_options import NumbersOrFile
from grsir.cli.map_options import print_results
from grsir.cli.printing import print_json

_LIST_OR_FILE: dict[str, Any] = {"type": NumbersOrFile(several=True), "metavar": "LIST|FILE"}
_ANGLE_HELP = "angle from the vertical, in degrees: one for all, one for each spectrum, or a table of names and angles."


@click.command("predict")
@click.argument("model", type=options.INPUT_FILE)
@click.argument("spectra", type=options.INPUT_FILE, nargs=-1, required=True)
@click.option("-o", "--output", type=options.OUTPUT, required=True, callback=options.csv_name, help="The CSV to write.")
@options.targets
@options.keep_flagged
@click.option("--column", help="Invert only this column: its name, or its number counted from 0.")
@click.option("--scale", type=float, help="What to multiply the values by, such as 0.01 for percent.")
@click.option("--centres", "wavelengths", help="Band centres, in um or nm.", **_LIST_OR_FILE)
@click.option("--variable", metavar="NAME", help="The array of spectra, if a file holds several.")
@click.option(
    "--quantity",
    type=click.Choice(["iof", "reflectance", "albedo"]),
    help="What the values are.  [default: as the header says]",
)
@click.option("--incidence", help=f"The Sun's {_ANGLE_HELP}", **_LIST_OR_FILE)
@click.option("--emergence", help=f"The view's {_ANGLE_HELP}", **_LIST_OR_FILE)
@options.overwrite
@options.as_json
def command(model: Path, spectra: tuple[Path, ...], output: Path, as_json: bool, **settings: Any) -> None:
    """Invert spectra with a trained model.

    SPECTRA are tables, or files of one spectrum each as spectrometers save them. The rows of several files are
    named by file.

    \b
    grsir predict model.npz spectra.csv -o estimates.csv
    grsir predict snow.npz scans/*.sed --incidence sun.csv --quantity reflectance -o snow.csv
    grsir predict model.npz crism_typespec_co2_ice.tab --column 3 -o ice.csv
    """
    from grsir.apply.prediction import write_predictions

    predictions = write_predictions(model, spectra if len(spectra) > 1 else spectra[0], output, **settings)
    result = {"table": str(output), **predictions.summary}
    if as_json:
        print_json(result)
    else:
        print_results([result])
