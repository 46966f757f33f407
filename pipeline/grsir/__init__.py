"""Maps of physical parameters from hyperspectral cubes, by regularised sliced inverse regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from grsir.core.errors import InputError
from grsir.version import __version__

# Type checkers and editors see these imports. At run time each name is imported on first use, because importing
# scikit-learn or xarray takes about as long as mapping a cube.
if TYPE_CHECKING:
    from grsir import datasets as datasets
    from grsir.apply.archive import map_archive
    from grsir.apply.band_importance import compute_band_importance
    from grsir.apply.lazy import map_cube
    from grsir.apply.mapping import write_map
    from grsir.apply.posterior import sample_posterior
    from grsir.apply.prediction import predict
    from grsir.core.allowances import Errors
    from grsir.estimators.grsir import GRSIR
    from grsir.estimators.spcr import SPCR
    from grsir.geo.mosaic import mosaic
    from grsir.geo.statistics import region_stats
    from grsir.io.cubes.opening import open_cube
    from grsir.io.tables.database import make_database, read_database
    from grsir.io.tables.spectra import read_spectra
    from grsir.learn.calibration import calibrate
    from grsir.learn.scores import evaluate
    from grsir.learn.training import train
    from grsir.model.model import Model
    from grsir.model.storage import load_model
    from grsir.simulation import simulate
    from grsir.workflows.run import run

_MODULES = {
    "GRSIR": "estimators.grsir",
    "SPCR": "estimators.spcr",
    "simulate": "simulation",
    "make_database": "io.tables.database",
    "train": "learn.training",
    "Errors": "core.allowances",
    "calibrate": "learn.calibration",
    "evaluate": "learn.scores",
    "Model": "model.model",
    "load_model": "model.storage",
    "open_cube": "io.cubes.opening",
    "read_spectra": "io.tables.spectra",
    "read_database": "io.tables.database",
    "map_cube": "apply.lazy",
    "write_map": "apply.mapping",
    "map_archive": "apply.archive",
    "predict": "apply.prediction",
    "sample_posterior": "apply.posterior",
    "compute_band_importance": "apply.band_importance",
    "mosaic": "geo.mosaic",
    "region_stats": "geo.statistics",
    "run": "workflows.run",
}
__all__ = [
    "GRSIR",
    "SPCR",
    "Errors",
    "InputError",
    "Model",
    "__version__",
    "calibrate",
    "compute_band_importance",
    "evaluate",
    "load_model",
    "make_database",
    "map_archive",
    "map_cube",
    "mosaic",
    "open_cube",
    "predict",
    "read_database",
    "read_spectra",
    "region_stats",
    "run",
    "sample_posterior",
    "simulate",
    "train",
    "write_map",
]

if not TYPE_CHECKING:  # hidden from type checkers, so that they report a mistyped name

    def __getattr__(name: str) -> Any:
        if name == "datasets":
            return import_module("grsir.datasets")
        if name not in _MODULES:
            raise AttributeError(f"module 'grsir' has no attribute {name!r}")
        return getattr(import_module(f"grsir.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
