"""The demo: a synthetic polar cap through the whole pipeline, by four methods, scored against its truth."""

import logging
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from grsir.apply.mapping import write_map
from grsir.apply.planning import select_pixels
from grsir.apply.summary import get_verdict
from grsir.comparison import summarize_fit
from grsir.core.provenance import build_provenance
from grsir.figures.diagnostics import model_figure
from grsir.figures.maps import maps_figure, plot_terrain
from grsir.figures.report import write_report
from grsir.figures.saving import save_figure
from grsir.figures.scales import assign_terrain_colours
from grsir.io.maps.files import open_map
from grsir.io.storage.output import PathLike, check_output
from grsir.learn.scores import compute_scores
from grsir.model.model import Model
from grsir.model.parameter import SUFFIXES
from grsir.scene import CUBE_NAME, GRANULAR, TERRAINS, write_scene
from grsir.workflows.cube_groups import InputGroup, survey_cube
from grsir.workflows.group_training import simulate_group_database, train_group_model
from grsir.workflows.run_assumptions import list_training_assumptions
from grsir.workflows.worker import open_worker

logger = logging.getLogger(__name__)

TARGET = "co2_grain_um"
_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "sir": ("Plain SIR", {"prior": "none"}),
    "linear": ("GRSIR, linear index", {"linear": True}),
    "grsir": ("GRSIR, default", {}),
    "indices": ("GRSIR, --indices auto", {"indices": "auto"}),
}
_WORKER_METHODS = "sir", "indices"  # about half of the work
_REPORTED_METHODS = "grsir", "indices"
_COMPARISON_NAME, _TERRAINS_NAME, _LINK_NAME, _REPORT_NAME = "comparison.png", "terrains.png", "link.png", "report.html"
_SYNTHETIC_NOTE = (
    "The scene is synthetic. Its optical constants, scattering, size distribution and channel widths differ from the "
    "database's, and the models are not given its haze."
)


def run_demo(
    directory: PathLike, *, seed: int = 0, overwrite: bool = False, format_message: Callable[[str], str] = str
) -> dict[str, Any]:
    """Write the scene, a model and a map for each method, the figures and the report. Return the methods' scores.

    Parameters
    ----------
    directory
        The output directory. The files of an earlier demo are replaced.
    seed
        The seed of the scene and of the training.
    overwrite
        Also replace files that are not an earlier demo's.
    format_message
        As for `run`.
    """
    directory = Path(directory)
    maps, model_paths = ({name: directory / (name + suffix) for name in _METHODS} for suffix in (".tif", ".npz"))
    figure_paths = [directory / name for name in (_COMPARISON_NAME, _TERRAINS_NAME, _LINK_NAME, _REPORT_NAME)]
    comparison_path, terrains_path, link_path, report_path = figure_paths
    for path in (*figure_paths, *maps.values(), *model_paths.values()):
        check_output(path, overwrite=overwrite or (directory / CUBE_NAME).exists())
    # Training holds the GIL for half of its time, so a second process shares it. Both give the same models.
    with open_worker() as executor:
        executor.submit(int)  # starts the worker, whose imports then overlap with the simulation
        logger.info("Making a synthetic OMEGA-style scene of the south polar cap.")
        cube, truth = write_scene(directory, seed)
        group = InputGroup(survey_cube(select_pixels(cube, {})))
        database = simulate_group_database(group, None, None, {"seed": seed})
        logger.info("Training and mapping: %s.", "; ".join(title for title, _ in _METHODS.values()))
        train_method = partial(_train_method, group, database, seed)
        futures = {name: executor.submit(train_method, name) for name in _WORKER_METHODS}
        models, records, scores = {}, {}, {}
        provenance = build_provenance([cube], {"demo": True}, seed)
        for name in sorted(_METHODS, key=futures.__contains__):
            models[name] = futures[name].result() if name in futures else train_method(name)
            models[name].save(model_paths[name], overwrite=True)
            records[name] = write_map(models[name], cube, maps[name], overwrite=True)
            scores[name] = {"method": _METHODS[name][0], **_score_map(models[name], maps[name], truth)}
            if name == "grsir":  # drawn while the worker is still training
                titles = ["Truth (synthetic)", f"GRSIR, default\naccuracy {scores[name]['named_rightly']:.1%}"]
                save_figure(maps_figure([truth, maps[name]], titles, "terrain"), terrains_path, provenance)
                save_figure(model_figure(models[name]), link_path, provenance)

    scores = {name: scores[name] for name in _METHODS}
    save_figure(_draw_comparison(truth, maps, scores), comparison_path, provenance)
    write_report(
        report_path,
        title="A synthetic south polar cap",
        maps=[maps[name] for name in _REPORTED_METHODS],
        models=[models[name] for name in _REPORTED_METHODS],
        verdicts={maps[name]: get_verdict(records[name]).translate(format_message) for name in _REPORTED_METHODS},
        figures={
            "The scene's truth, and each method's estimates": comparison_path,
            "The true and the classified terrains": terrains_path,
        },
        links=[link_path, model_figure(models["indices"])],
        fits=[summarize_fit(models["grsir"], group.sample)],
        assumptions=map(format_message, [_SYNTHETIC_NOTE, *list_training_assumptions(group, models["grsir"], {})]),
        command=f"grsir demo {shlex.quote(str(directory))} --seed {seed}",
    )
    return {"scores": list(scores.values()), "figure": str(comparison_path), "report": str(report_path)}


def _train_method(group: InputGroup, database: xr.Dataset, seed: int, name: str) -> Model:
    return train_group_model(group, database, {"targets": TARGET, "seed": seed, **_METHODS[name][1]})


def _draw_comparison(truth: Path, maps: dict[str, Path], scores: dict[str, dict[str, Any]]) -> Figure:
    """Draw the true grain sizes, each method's and, in the sixth panel, the default method's terrains."""
    titles = [f"{score['method']}\nmedian error {score['median_error']:.0%}" for score in scores.values()]
    figure = maps_figure([truth, *maps.values()], ["Truth (synthetic)", *titles], TARGET)
    ax = figure.add_subplot(2, 3, 6)
    ax.set_title("Classified terrains", fontsize=11)
    if colorbar := plot_terrain(ax, maps["grsir"]).colorbar:
        colorbar.remove()  # the sizes' colour bar is there, so a legend names the terrains
    patches = [Patch(color=colour) for colour in assign_terrain_colours(TERRAINS)]
    figure.legend(patches, TERRAINS, loc="outside lower right", ncols=4, frameon=False, fontsize=9, columnspacing=1)
    figure.set_figheight(figure.get_figheight() + 0.4)  # for titles of two lines
    return figure


def _score_map(model: Model, path: Path, truth_path: Path) -> dict[str, Any]:
    """Score the sizes on granular CO2, the classification, and the fraction of each other terrain that has a size."""
    with open_map(path) as estimated, open_map(truth_path) as true:
        window = estimated.layout.full_window
        values = np.array([estimated.read(TARGET + suffix, window) for suffix in SUFFIXES])
        truth, terrain = true.read(TARGET, window), true.read("terrain", window)
        is_correct = estimated.read("terrain", window) == terrain
    is_granular, has_size = terrain == GRANULAR, np.isfinite(values[0])
    size_fractions = {name: float(has_size[terrain == code].mean()) for code, name in enumerate(TERRAINS, 1)}
    return compute_scores(model.parameters[0], truth[is_granular], values[:, is_granular], ~has_size[is_granular]) | {
        "named_rightly": float(is_correct.mean()),
        "slab_mapped": size_fractions["co2_slab"],
        "water_ice_mapped": size_fractions["water_ice"],
        "bare_ground_mapped": size_fractions["ground"],
    }
