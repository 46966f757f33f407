from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.database_options import add_database_options
from grsir.cli.printing import print_json
from grsir.cli.scores import describe_model, print_scores
from grsir.cli.train_options import build_train_arguments, train_options


@click.command("train")
@click.argument("database", type=options.INPUT_FILE)
@click.option("-o", "--output", type=options.OUTPUT, required=True, metavar="MODEL.npz", help="The model to write.")
@add_database_options
@options.targets
@options.like
@train_options
@options.overwrite
@options.as_json
def command(
    database: Path,
    database_reading: dict[str, Any],
    output: Path,
    training: dict[str, Any],
    overwrite: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a model on a database (a look-up table), and print its held-out errors.

    \b
    grsir train db.nc -o model.npz
    grsir train db.nc -o model.npz --indices auto --like cube.img
    grsir train spectra.npy --parameters parameters.csv --centres centres.txt -o model.npz
    """
    from grsir.io.tables.database import read_database
    from grsir.learn.training import train

    model = train(read_database(database, **database_reading), **settings, **build_train_arguments(training))
    model.save(output, overwrite=overwrite)
    if as_json:
        print_json({"model": str(output), "indices": model.index_count, "scores": model.scores, "tuning": model.tuning})
    else:
        click.echo(describe_model(model))
        print_scores(model.scores)
