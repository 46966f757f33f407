"""grsir compare: a model against data."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from grsir.cli import options
from grsir.cli.cube_options import add_cube_options
from grsir.cli.printing import print_json, print_table
from grsir.cli.spectrum_selection import column_option, format_settings, is_table_input, pixel_option

if TYPE_CHECKING:
    from grsir.comparison import SceneComparison, SpectrumComparison
    from grsir.core.spectra import Spectra
    from grsir.model.model import Model

_UNCHECKED_FIT = "The fit was not checked: a model of an older format has no reduced_chi2. Train it again."


@click.command("compare", short_help="Draw data against what the model's recipe simulates.")
@click.argument("model_path", metavar="MODEL", type=options.INPUT_FILE)
@click.argument("file", type=options.INPUT_FILE)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The figure to write (.png, .pdf or .svg).")
@pixel_option
@column_option
@click.option("--recipe", type=options.INPUT_FILE, help="Simulate with this recipe file, as a Python model needs.")
@add_cube_options
@options.as_json
@options.overwrite
def command(
    model_path: Path,
    file: Path,
    output: Path,
    pixel: tuple[int, int] | None,
    column: str | None,
    recipe: Path | None,
    reading: dict[str, Any],
    as_json: bool,
    overwrite: bool,
) -> None:
    """See whether a model's recipe describes your data.

    For one spectrum or pixel: the observation, the spectrum simulated from its estimates, and the residual.
    For a cube or many spectra: where they fall among the database's spectra, and how many are poorly fitted.
    A poor fit is the map's quality bit 16. miss_over_noise is the noise-normalised residual that is left after
    fitting gain, tilt, bare ground and atmosphere.

    \b
      grsir compare model.npz cube.img -o scene.png
      grsir compare model.npz cube.img --pixel 120,45 -o pixel.png
      grsir compare model.npz spectra.csv --column site_3 -o site_3.png
    """
    from grsir.comparison import compare_scene, compare_spectrum
    from grsir.core.provenance import build_provenance
    from grsir.figures.comparison import draw_scene_figure, draw_spectrum_figure
    from grsir.figures.saving import check_figure_name, save_figure
    from grsir.model.storage import load_model
    from grsir.simulation.recipe_files import load_recipe

    check_figure_name(output)
    model = load_model(model_path)
    spectra = _read_spectra(model, file, pixel, column, reading)
    settings = format_settings(reading | {"pixel": pixel, "column": column})
    record = build_provenance(filter(None, [model_path, file, recipe]), settings)
    loaded_recipe = load_recipe(recipe) if recipe else None
    if len(spectra.names) == 1:
        comparison = compare_spectrum(model, spectra, recipe=loaded_recipe)
        save_figure(draw_spectrum_figure(comparison), output, record, overwrite=overwrite)
        _print_spectrum(comparison, as_json)
    else:
        scene = compare_scene(model, spectra, loaded_recipe)
        save_figure(draw_scene_figure(scene), output, record, overwrite=overwrite)
        _print_scene(scene, as_json)
    if not model.fit_tests:
        click.echo(_UNCHECKED_FIT, err=True)


def _read_spectra(
    model: Model, file: Path, pixel: tuple[int, int] | None, column: str | None, reading: dict[str, Any]
) -> Spectra:
    from grsir.apply.table_input import prepare_spectra
    from grsir.comparison import pixel_spectrum, scattered_spectra
    from grsir.io.cubes.opening import open_cube
    from grsir.io.tables.spectra import read_spectra

    if is_table_input(file, column, reading, pixel=pixel):
        table_options = {name: reading.get(name) for name in ("scale", "wavelengths", "variable")}
        spectra = read_spectra(file, column=column, **table_options)
        angles = {name: reading.get(name) for name in ("incidence", "emergence")}
        return prepare_spectra(model, spectra, angles, reading.get("quantity"))
    cube = open_cube(file, **reading)
    return pixel_spectrum(cube, *pixel) if pixel else scattered_spectra(cube)


def _print_spectrum(comparison: SpectrumComparison, as_json: bool) -> None:
    summary = {"spectrum": comparison.name, **comparison.estimates, "quality": comparison.quality}
    summary |= {"rms_residual": comparison.rms(comparison.simulated)}
    summary |= {"rms_adjusted": comparison.rms(comparison.adjusted)} if comparison.adjustments else {}
    summary |= {"miss_over_noise": comparison.miss, "reduced_chi2": comparison.reduced_chi2}
    if not as_json:
        print_table([summary])
        return
    curves = {name: getattr(comparison, name).tolist() for name in ("observed", "simulated", "adjusted")}
    fitted = {"matched": comparison.matched, "adjustments": comparison.adjustments}
    print_json(summary | fitted | {"wavelength_um": comparison.wavelength.tolist()} | curves)


def _print_scene(scene: SceneComparison, as_json: bool) -> None:
    rows = [
        {
            "group": name,
            "spectra": int(is_member.sum()),
            "share": float(is_member.mean()),
            "miss_over_noise": scene.typical_miss(name),
            "reduced_chi2": scene.compute_median(scene.reduced_chi2, name),
        }
        for name, is_member in scene.groups.items()
    ]
    if as_json:
        print_json(rows)
        return
    print_table([row for row in rows if row["spectra"]])
    reference = "the simulations" if scene.simulated else "the training spectra (there is no recipe to simulate with)"
    click.echo(
        f"The median noise-normalised residual is {scene.typical_miss():.1f}, against {reference}, "
        f"for a noise of {scene.noise:.2g}."
    )
