"""The demo on real data: the ice grain size of Enceladus, from two Cassini VIMS cubes."""

import shlex
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from grsir.core.errors import InputError
from grsir.core.provenance import build_provenance
from grsir.datasets import fetch_enceladus
from grsir.figures.maps import map_figure
from grsir.figures.saving import save_figure
from grsir.geo.mosaic import mosaic
from grsir.io.storage.output import PathLike, check_output
from grsir.workflows.run import run


def run_real_demo(
    directory: PathLike, *, seed: int = 0, overwrite: bool = False, format_message: Callable[[str], str] = str
) -> dict[str, Any]:
    """Fetch the cubes, `run` on them and mosaic the maps. Return their records, and the paths of the other outputs.

    The arguments are those of `run_demo`.
    """
    if find_spec("pyvims") is None:
        raise InputError("The angles of VIMS cubes are computed with pyvims. Install it with: pip install pyvims")
    mosaic_path, figure_path = Path(directory, "enceladus.tif"), Path(directory, "enceladus.png")
    cubes = fetch_enceladus()
    # These two files mark an earlier demo, whose files are replaced.
    overwrite = overwrite or (mosaic_path.exists() and Path(directory, f"{cubes[0].stem}.tif").exists())
    for path in (mosaic_path, figure_path):
        check_output(path, overwrite=overwrite)
    result = run(
        cubes,
        directory,
        recipe="water_ice",
        training={"seed": seed},
        command=f"grsir demo {shlex.quote(str(directory))} --real --seed {seed}",
        format_message=format_message,
        overwrite=overwrite,
    )
    maps = [record["map"] for record in result.maps if "map" in record]
    mosaic(maps, mosaic_path, overwrite=overwrite)
    save_figure(map_figure(mosaic_path), figure_path, build_provenance([mosaic_path], {}), overwrite=overwrite)
    return {"maps": result.maps, "mosaic": str(mosaic_path), "figure": str(figure_path), "report": str(result.report)}
