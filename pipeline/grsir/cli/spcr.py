"""grsir spcr"""

from pathlib import Path
from typing import Any

import click

from grsir.cli import options


@click.command("spcr")
@click.argument("predictors", type=options.INPUT_FILE)
@click.argument("curves", type=options.INPUT_FILE)
@click.option(
    "-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="Output directory."
)
@click.option("--components", type=click.IntRange(min=1), help="Number of directions.  [default: cross-validated]")
@click.option("--alpha", type=click.FloatRange(min=0), help="The lasso's penalty.  [default: by extended BIC]")
@click.option("--scale", is_flag=True, help="Standardise the predictors first. Use it when their units differ.")
@click.option("--label", metavar="NAME", help="The column that names the samples in both files.  [default: detected]")
@options.seed
@options.overwrite
@options.as_json
def command(predictors: Path, curves: Path, output: Path, overwrite: bool, as_json: bool, **settings: Any) -> None:
    """Regress curves on many predictors, by supervised principal component regression.

    Both files have a header and one row for each sample. The header of CURVES gives the times. Rows are paired by
    their labels if both files have a column of them, and otherwise in order.

    \b
    Example:
      grsir spcr temperature.csv precipitation.csv -o fit
    """
    from grsir.cli.printing import print_json, print_table
    from grsir.core.errors import format_list
    from grsir.core.provenance import build_provenance
    from grsir.estimators.spcr import SPCR
    from grsir.io.storage.output import check_output
    from grsir.io.tables.curve_tables import read_curve_sample
    from grsir.workflows.spcr_report import FIGURE, TABLES, report_spcr

    for name in (*TABLES, FIGURE):
        check_output(output / name, overwrite=overwrite, inputs=[predictors, curves])
    sample = read_curve_sample(predictors, curves, settings["label"])
    seed, alpha = settings.pop("seed"), "auto" if settings["alpha"] is None else settings["alpha"]
    model = SPCR(settings["components"] or "auto", alpha, scale=settings["scale"], random_state=seed)
    summary = report_spcr(
        model, sample, output, build_provenance([predictors, curves], settings, seed), overwrite=overwrite
    )
    if as_json:
        print_json(summary)
    else:
        print_table([summary | {"selected": len(summary["selected"])}])
        click.echo(f"Selected, strongest first: {format_list(summary['selected']) or 'none'}")
    click.echo(f"Wrote the tables and the figure in {output}", err=True)
