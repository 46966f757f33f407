"""A trained model: everything needed to turn spectra into parameters, intervals and flags."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from grsir.core.cube import Bands
from grsir.core.errors import InputError
from grsir.io.storage.output import PathLike, check_output, write_atomically
from grsir.model.calibration import Calibration
from grsir.model.classifier import SurfaceClassifier
from grsir.model.goodness_of_fit import FitTest
from grsir.model.imputer import FactorImputer, GaussianImputer
from grsir.model.links import CurveLink, Link
from grsir.model.parameter import Parameter
from grsir.model.residual_energy import ResidualEnergyTest
from grsir.model.serialization import FORMAT_VERSION, METADATA_KEYS, serialize_model

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model, which turns spectra into estimates, intervals and flags.

    Make one with `grsir.train` or `grsir.load_model`.
    """

    bands: Bands
    parameters: tuple[Parameter, ...]
    link: Link
    interval_multipliers: np.ndarray  # (parameter, 2): error scales from the estimate to the low and the high end
    imputation_variance: np.ndarray  # (parameter, band): the relative variance that imputing the band adds
    imputer: FactorImputer | GaussianImputer
    classifier: SurfaceClassifier | ResidualEnergyTest
    angles: Mapping[str, tuple[float, float]]  # trained ranges of incidence and emergence, where known
    recipe: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    scores: list[dict[str, Any]] = field(default_factory=list)  # on held-out spectra, one for each parameter
    tuning: list[dict[str, Any]] = field(default_factory=list)  # the hyperparameter search of each parameter
    held_out: Mapping[str, np.ndarray] = field(default_factory=dict)  # truth, estimate and indices of a sample
    body: str | None = None
    terrains: tuple[str, ...] = ()  # empty if there is only one
    calibration: Calibration | None = None
    quantity: str | None = None  # "albedo" if the training spectra are albedos, and not reflectance factors
    brightness_targets: tuple[str, ...] = ()  # parameters that would be wrong if I/F were taken for reflectance factor
    fit_tests: tuple[FitTest, ...] = ()  # one for each terrain with parameters; formats 1 and 2 have none

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def index_count(self) -> int:
        """The number of indices from which each parameter is estimated."""
        return 1 if isinstance(self.link, CurveLink) else len(self.link.directions)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of everything that changes the model's results."""
        text, arrays = serialize_model(self, excluded_keys=METADATA_KEYS)
        return sha256(b"".join([text, *(array.tobytes() for array in arrays.values())])).hexdigest()[:16]

    def get_target_indices(self, targets: str | Iterable[str] | None) -> list[int]:
        """Return the indices of `targets` among the parameters, or of them all."""
        return choose_targets(self.names, targets, "model")

    # These three load their work through `grsir`, on first use: it needs pandas, which mapping must not import.
    def predict(self, spectra: Any, **options: Any) -> pd.DataFrame:
        """Estimate the parameters of a path, array, DataFrame or DataArray of spectra. See `grsir.predict`."""
        return import_module("grsir").predict(self, spectra, **options)

    def sample_posterior(self, spectra: Any, **options: Any) -> xr.DataArray:
        """Return joint draws (spectrum, draw, parameter), in physical units. See `grsir.sample_posterior`."""
        return import_module("grsir").sample_posterior(self, spectra, **options)

    def compute_band_importance(self) -> pd.DataFrame:
        """Return each band's importance (wavelength, parameter). See `grsir.compute_band_importance`."""
        return import_module("grsir").compute_band_importance(self)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as one .npz file of plain arrays and JSON text. `overwrite` lets it replace a file."""
        check_output(path, overwrite=overwrite)
        text, arrays = serialize_model(self)
        with write_atomically(path, overwrite=overwrite) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, model=np.array(text), **arrays)

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.names)}: {len(self.bands.wavelength)} bands, indices={self.index_count}>"


def choose_targets(names: list[str], targets: str | Iterable[str] | None, owner: str) -> list[int]:
    """Return the positions of `targets` in `names`, or all of them if there are no targets."""
    requested = [targets] if isinstance(targets, str) else list(dict.fromkeys(targets or names))
    for name in requested:
        if name not in names:
            raise InputError(f"The {owner} has no parameter {name!r}. Choose from {', '.join(names)}.")
    return [names.index(name) for name in requested]
