"""Draw docs/images/icy_moons.png: Enceladus and Ganymede, mapped with default settings. It needs ../shared.

PYTHONPATH=scripts python scripts/validation/draw_icy_moons.py
"""

import tempfile
from pathlib import Path

from matplotlib.figure import Figure

from grsir.figures.maps import plot_value
from validation.icy_moons import ENCELADUS, GANYMEDE, GEOMETRY, ICE, map_file

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        enceladus = map_file(ENCELADUS, Path(directory), "water_ice", 1, geometry=GEOMETRY)
        ganymede = map_file(GANYMEDE, Path(directory), "dirty_ice", 1, quantity="reflectance")
        panels = {
            "Enceladus: grain size": (enceladus, ICE),
            "Ganymede: areal fraction of ice": (ganymede, "ice_share"),
            "Ganymede: grain size": (ganymede, ICE),
        }
        figure = Figure(figsize=(14, 4), layout="compressed")
        for axes, (title, (path, parameter)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            plot_value(axes, path, parameter)
            axes.set_title(title)
        figure.savefig(Path(__file__).parents[2] / "docs/images/icy_moons.png", dpi=90, bbox_inches="tight")
