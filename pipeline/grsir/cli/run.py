"""grsir run: cubes or tables of spectra to results and a report, in one step."""

import shlex
from pathlib import Path
from typing import Any

import click

from grsir.cli import options
from grsir.cli.cube_options import add_cube_options
from grsir.cli.database_options import add_run_database_options
from grsir.cli.map_options import add_map_options, print_results, raise_failures, translate_records, translate_verdict
from grsir.cli.printing import print_json, translate_message
from grsir.cli.scores import describe_model, print_scores
from grsir.cli.train_options import build_train_arguments, train_options


class _RecordingCommand(click.Command):
    """Records its arguments as typed, for the report."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command_line"] = shlex.join(["grsir", "run", *args])
        return super().parse_args(ctx, args)


@click.command("run", cls=_RecordingCommand)
@click.argument("cubes", metavar="CUBE_OR_SPECTRA...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", "folder", required=True, metavar="DIR", type=options.FOLDER, help="The directory to write."
)
@click.option("--recipe", metavar="RECIPE", help="A recipe's file, or a shipped one's name.  [default: polar_cap]")
@click.option("--database", type=options.INPUT_FILE, help="Train on this look-up table, and simulate nothing.")
@add_run_database_options
@options.samples
@train_options
@add_map_options
@add_cube_options
@click.option("--column", help="Of a table, invert only this column: its name, or its number counted from 0.")
@options.overwrite
@options.as_json
def command(
    training: dict[str, Any],
    reading: dict[str, Any],
    database_reading: dict[str, Any],
    map_format: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Simulate, train, map and plot, in one step.

    It trains for the inputs' usable bands, angles and noise, once for each group of similar inputs. A cube gives a map,
    and a table of spectra gives NAME.csv. The same command resumes an interrupted run.

    \b
    grsir run cube.img -o out
    grsir run orbit*.nc -o out --indices auto
    grsir run leaves.csv --database table.nc -o out
    """
    from grsir.io.storage.isolation import start_hdf5_reader

    start_hdf5_reader(settings["cubes"])
    from grsir.workflows.run import run
    from grsir.workflows.worker import open_worker

    if database_reading:
        from grsir.io.tables.database import read_database

        if settings["database"] is None:
            raise click.UsageError("The options that describe a database need --database.")
        settings["database"] = read_database(settings["database"], **database_reading)
    with open_worker() as executor:
        result = run(
            training=build_train_arguments(training),
            command=click.get_current_context().meta["command_line"],
            format_message=translate_message,
            executor=executor,
            suffix=f".{map_format or 'tif'}",
            **settings,
            **reading,
        )
    records = result.maps + result.tables
    if as_json:
        models = [{"model": str(path), "scores": model.scores} for path, model in result.models.items()]
        outputs = {"maps": translate_records(result.maps), "tables": translate_records(result.tables)}
        verdict = translate_verdict(result.verdict)
        print_json({"models": models, **outputs, "verdict": verdict, "report": str(result.report)})
    else:
        for path, model in result.models.items():
            click.echo(f"{path}: {describe_model(model)}")
            print_scores(model.scores)
        print_results(records)
        if len(records) > 1:
            click.echo(f"Verdict on the run: {result.verdict['level']}. {result.verdict['headline']}")
        click.echo(f"See {result.report}")
    raise_failures(records)
