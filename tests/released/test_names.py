"""Every command, option and Python name that the manual of version 0.1 gives still exists."""

import inspect
from pkgutil import resolve_name

import pytest

from grsir.cli import main

OUTPUT = "-o --output --overwrite"
CUBE = (
    "--centres --fwhm --scale --fill --variable --quantity --geometry --incidence --emergence --orbit --time --ls "
    "--corrections"
)
TRAIN = (
    "--target --prior --indices --noise --ideal --gain --tilt --shift --constants --ground --atmosphere "
    "--wavelengths --seed"
)
MAP = f"--target --keep-flagged --window --mask --workers --scheduler --format {CUBE}"
COMMANDS = {
    "demo": "--seed --overwrite --json",
    "run": f"{OUTPUT} --json --recipe --database --samples {TRAIN} {MAP}",
    "recipe": OUTPUT,
    "simulate": f"{OUTPUT} --like --wavelengths --incidence --emergence --samples --seed",
    "train": f"{OUTPUT} --json --like {TRAIN}",
    "map": f"{OUTPUT} --json {MAP}",
    "predict": f"{OUTPUT} --json --target --keep-flagged --column --quantity --incidence --emergence",
    "evaluate": "--json",
    "inspect": f"--json --model --column {CUBE}",
    "plot": f"{OUTPUT} --target --limits --title",
    "compare": f"{OUTPUT} --json --pixel --column --recipe {CUBE}",
    "mosaic": f"{OUTPUT} --ls --crs --resolution --target",
    "stats": f"{OUTPUT} --json --regions --target --plot",
    "spcr": f"{OUTPUT} --json --components --alpha --scale --label --seed",
}

# Each name, with its arguments. Those before the star can also be given by position, in this order.
SIGNATURES = {
    "grsir:GRSIR": "n_components * prior tau cutoff slices basis degree knots cv random_state",
    "grsir:SPCR": "n_components alpha * solver refit scale cv random_state",
    "grsir:simulate": "recipe * like wavelengths incidence emergence samples seed",
    "grsir:train": "database targets * prior indices ideal errors noise like wavelengths seed",
    "grsir:Errors": "gain tilt shift constants ground atmosphere",
    "grsir:evaluate": "model database",
    "grsir:load_model": "path",
    "grsir:Model.save": "self path * overwrite",
    "grsir:open_cube": "source * wavelengths fwhm scale fill variable quantity geometry incidence emergence "
    "orbit time ls corrections",
    "grsir:read_spectra": "source * column",
    "grsir:read_database": "source",
    "grsir:map_cube": "model cube * targets keep_flagged window mask tile",
    "grsir:write_map": "model cube path * overwrite workers scheduler progress",
    "grsir:map_archive": "model cubes folder * suffix overwrite workers scheduler progress",
    "grsir:predict": "model spectra * targets keep_flagged column quantity incidence emergence",
    "grsir:mosaic": "maps path * crs resolution ls targets overwrite",
    "grsir:region_stats": "maps regions * targets",
    "grsir:run": "cubes folder * recipe database samples training overwrite command",
    "grsir.figures.maps:plot_value": "ax * limits",
    "grsir.figures.seasons:plot_seasons": "ax table",
    "grsir.figures.diagnostics:model_figure": "model",
    **{
        f"grsir.figures.diagnostics:plot_{name}": "ax model name"
        for name in ("link", "predictions", "direction", "tuning")
    },
}
NAMES = {
    "grsir": "InputError Model.names GRSIR.dimension_test GRSIR.outside __version__",
    "grsir.scene": "write_scene",
    "grsir.simulation": "spectra_at",
    "grsir.comparison": "compare_scene compare_spectrum pixel_spectrum scattered_spectra",
    "grsir.figures.maps": "add_legend plot_quality plot_uncertainty map_figure maps_figure",
    "grsir.figures.comparison": "plot_spectra plot_residual plot_index_space plot_index_histogram",
    "forward_models": "Surface Hapke Shkuratov Recipe.with_function",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_options(name):
    options = {flag for parameter in main.get_command(None, name).params for flag in parameter.opts}
    assert set(COMMANDS[name].split()) - options == set()


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_arguments(name):
    positional, _, keywords = (part.split() for part in SIGNATURES[name].partition("*"))
    parameters = inspect.signature(resolve_name(name)).parameters
    by_position = [key for key, parameter in parameters.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    assert by_position[: len(positional)] == positional
    assert set(keywords) - set(parameters) == set()


@pytest.mark.parametrize("name", [f"{module}:{name}" for module, names in NAMES.items() for name in names.split()])
def test_a_name_can_be_imported(name):
    assert resolve_name(name) is not None
