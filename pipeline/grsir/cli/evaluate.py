from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.database_options import add_database_options
from grsir.cli.printing import print_json
from grsir.cli.scores import print_scores


@click.command("evaluate")
@click.argument("model", type=options.INPUT_FILE)
@click.argument("database", type=options.INPUT_FILE)
@add_database_options
@options.as_json
def command(model: Path, database: Path, database_reading: dict[str, Any], as_json: bool) -> None:
    """Score a model on spectra whose parameters are known.

    No noise is added to the spectra. Flagged ones count in every figure, if they have a value to score.

    \b
    grsir evaluate model.npz test.nc
    """
    from grsir.io.tables.database import read_database
    from grsir.learn.scores import evaluate

    scores = evaluate(model, read_database(database, **database_reading))
    if as_json:
        print_json({"model": str(model), "database": str(database), "scores": scores})
    else:
        print_scores(scores)
