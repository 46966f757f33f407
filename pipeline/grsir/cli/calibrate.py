"""grsir calibrate"""

from pathlib import Path

import click

from grsir.cli import options
from grsir.cli.printing import print_json, print_table


@click.command("calibrate", short_help="Correct a model with a few samples of known truth.")
@click.argument("model", type=options.INPUT_FILE)
@click.argument("samples", type=options.INPUT_FILE)
@click.option("-o", "--output", type=options.OUTPUT, required=True, metavar="MODEL.npz", help="The model to write.")
@options.overwrite
@options.as_json
def command(model: Path, samples: Path, output: Path, overwrite: bool, as_json: bool) -> None:
    """Correct a model, and reset its intervals, from five or more measured samples.

    SAMPLES is a database: a table of true values, with each spectrum in its row or in a file that the row names.
    The errors printed are those of samples left out of the correction.

    \b
    grsir calibrate model.npz weights.csv -o calibrated.npz
    """
    from grsir.learn.calibration import calibrate

    calibrated = calibrate(model, samples)
    calibrated.save(output, overwrite=overwrite)
    scores = calibrated.provenance["calibration"]["scores"]
    if as_json:
        print_json({"model": str(output), "scores": scores})
        return
    rows = [score | {"corrected": "yes" if score["corrected"] else "no"} for score in scores]
    print_table([{key.replace("_", " "): value for key, value in row.items()} for row in rows])
    click.echo("error: mean absolute error on held-out samples; on a log scale, that of the natural logarithm")
