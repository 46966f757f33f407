"""grsir plot: figures of maps and models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from grsir.cli import options
from grsir.cli.printing import print_table
from grsir.core.errors import InputError

if TYPE_CHECKING:
    from grsir.model.model import Model


@click.command("plot")
@click.argument("files", nargs=-1, required=True, type=options.INPUT_FILE)
@click.option("-o", "--output", required=True, type=options.OUTPUT, help="The figure to write: .png, .pdf or .svg.")
@click.option(
    "--target", metavar="NAME", help="A parameter, terrain, reduced_chi2 or misfit. Default: the first parameter."
)
@click.option("--limits", type=options.Span(), help="The ends of the colour scale, in the parameter's units.")
@click.option("--title", "titles", multiple=True, help="A title in place of the file's name. Give one for each file.")
@options.overwrite
def command(
    files: tuple[Path, ...],
    output: Path,
    target: str | None,
    limits: tuple[float, float] | None,
    titles: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Draw maps, or a model's link and band importance.

    One map gets panels for its value, uncertainty, quality, terrain, reduced chi-square and misfit. Several go side by
    side on one colour scale. For a model, the most important bands of each parameter are printed too.

    \b
    grsir plot map.tif -o map.png
    grsir plot spring.tif summer.tif -o seasons.pdf --target terrain
    grsir plot model.npz -o link.png
    """
    from grsir.core.provenance import build_provenance
    from grsir.figures.maps import map_figure, maps_figure
    from grsir.figures.saving import check_figure_name, save_figure

    check_figure_name(output)
    if titles and len(titles) != len(files):
        raise InputError(f"There are {len(titles)} titles for {len(files)} files. Give one --title for each.")
    model, title = None, titles[0] if titles else None
    if any(file.suffix.lower() == ".npz" for file in files):
        if len(files) > 1 or target or limits:
            raise InputError("A model is drawn whole and by itself. Give it alone, without --target or --limits.")
        from grsir.figures.diagnostics import model_figure
        from grsir.model.storage import load_model

        model = load_model(files[0])
        figure = model_figure(model, title=title)
    elif len(files) == 1:
        figure = map_figure(files[0], target, limits=limits, title=title)
    else:
        figure = maps_figure(files, titles, target, limits=limits)
    save_figure(figure, output, build_provenance(files, {"target": target, "limits": limits}), overwrite=overwrite)
    if model:
        _print_ranked_bands(model)


def _print_ranked_bands(model: Model) -> None:
    from grsir.apply.band_importance import rank_bands

    heading = "most important bands (um)"
    rankings = rank_bands(model).items()
    print_table([{"parameter": name, heading: "  ".join(f"{um:.3f}" for um in bands)} for name, bands in rankings])
