"""What every case shares: where the data are, and how estimates are evaluated."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import grsir

SHARED = Path(__file__).resolve().parents[3] / "shared"
REAL = SHARED / "data" / "real"
SIZE = "co2_grain_um"
SETTINGS = SimpleNamespace(seed=0)  # of every training, which `validate.py --seed` sets


class Result(NamedTuple):
    """One measured figure, with its limits. `spread` is its measured range over seeds, if that reaches a limit."""

    name: str
    value: float
    minimum: float | None = None
    maximum: float | None = None
    form: str = ".2f"
    spread: float = 0.0

    @property
    def is_met(self):
        return self._is_within(0)

    @property
    def is_met_within_spread(self):
        """Another processor rounds differently, which acts like another seed. Tests must pass on any."""
        return self._is_within(self.spread)

    def _is_within(self, margin):
        low, high = (
            (-np.inf if self.minimum is None else self.minimum),
            (np.inf if self.maximum is None else self.maximum),
        )
        return not self.target or bool(low - margin <= self.value <= high + margin)  # NaN meets no limit

    @property
    def target(self):
        limits = {"≥": self.minimum, "≤": self.maximum}
        return " and ".join(f"{sign} {limit:{self.form}}" for sign, limit in limits.items() if limit is not None)


def measure_fraction(name, marked, minimum=None, maximum=None, spread=0.0):
    return Result(name, float(np.mean(marked)), minimum, maximum, ".0%", spread)


class Evaluation:
    """A table's or a map's estimates of one parameter, against the truth."""

    def __init__(self, predictions, name, truth):
        self.estimate, self.low, self.high = (
            np.asarray(predictions[name + end], float).ravel() for end in ("", "_low", "_high")
        )
        self.truth = np.broadcast_to(np.asarray(truth, float), self.estimate.shape)
        self.has_value = np.isfinite(self.estimate)
        self.is_covered = (self.low <= self.truth) & (self.truth <= self.high)
        self.is_safe = self.is_covered | ~self.has_value

    @property
    def coverage(self):
        """The fraction of the values kept whose interval covers the truth."""
        return float(self.is_covered[self.has_value].mean())

    @property
    def log_errors(self):
        """ln(estimate / truth) of the values kept."""
        return np.log(self.estimate / self.truth)[self.has_value]

    @property
    def error(self):
        """The median of |ln(estimate / truth)|."""
        return float(np.median(np.abs(self.log_errors)))

    @property
    def width(self):
        """The median of ln(high / low) / 2. An open interval counts as infinite."""
        with np.errstate(divide="ignore"):
            return float(np.median(np.log(self.high / self.low)[self.has_value]) / 2)


def train_shipped_model(recipe, indices, **simulation_options):
    """Train on a shipped recipe, with default settings and the current seed."""
    return _train_model(recipe, indices, SETTINGS.seed, **simulation_options)


@cache
def _train_model(recipe, indices, seed, **simulation_options):
    return grsir.train(grsir.simulate(recipe, seed=seed, **simulation_options), indices=indices, seed=seed)


def to_table(database, spectra):
    """Return `spectra` in a form that `grsir.predict` takes, on the bands of `database`."""
    bands = database[["fwhm"]].reset_coords(drop=True)
    return bands.assign(spectra=(("sample", "wavelength"), np.asarray(spectra, "float32")))
