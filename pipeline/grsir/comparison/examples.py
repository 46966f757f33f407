"""Example spectra for the report: of each terrain and each flag, a typical one and a badly fitted one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from grsir.apply.table_input import prepare_spectra
from grsir.comparison.against_recipe import (
    TARGETLESS_GROUP,
    VALID_GROUP,
    InvertedSpectra,
    SpectrumComparison,
    get_runnable_recipe,
)
from grsir.core.spectra import Spectra
from grsir.io.tables.database import read_database
from grsir.io.tables.spectra import read_spectra
from grsir.model.model import Model

_EXAMPLE_QUANTILES = (0.5, 0.95)  # the very worst pixel is usually a detector artefact


class Example(NamedTuple):
    """A spectrum of one `kind`, which is a terrain or a flag."""

    kind: str
    is_typical: bool
    reduced_chi2: float | None  # None if the model has none, or the terrain has no targets to test
    comparison: SpectrumComparison
    simulated: bool  # False if the reference spectrum is the nearest entry of the look-up table

    @property
    def sort_key(self) -> float:
        """Orders the examples of one kind from the best fit to the worst."""
        return self.comparison.miss if self.reduced_chi2 is None else self.reduced_chi2


@dataclass(frozen=True, eq=False)
class FitSummary:
    """The examples of one cube or table. There are none if the model has no recipe and no database was given."""

    examples: list[Example]
    simulated: bool


def summarize_fit(model: Model, spectra: Spectra, database: Any = None) -> FitSummary:
    """Choose examples among `spectra`, and compare each with its simulation.

    If the model's recipe cannot be run, each is compared with its nearest neighbour in `database`, the look-up table.
    """
    inverted, recipe = InvertedSpectra(model, spectra), get_runnable_recipe(model)
    if recipe is None and database is None:
        return FitSummary([], simulated=False)
    kinds, is_typical, chi2_values, rows = zip(*_choose_examples(inverted), strict=True)
    if recipe:
        comparisons = inverted.compare_with_recipe(recipe, np.array(rows))
    else:
        comparisons = _compare_with_nearest_entries(inverted, database, rows)
    examples = [
        Example(*fields, simulated=recipe is not None)
        for fields in zip(kinds, is_typical, chi2_values, comparisons, strict=True)
    ]
    return FitSummary([example for example in examples if np.isfinite(example.comparison.miss)], recipe is not None)


def _choose_examples(inverted: InvertedSpectra) -> Iterator[tuple[str, bool, float | None, int]]:
    """Yield the kind, typicality, reduced chi-square and row of each example: of the terrains, then of the flags."""
    is_valid, is_targetless = inverted.group == VALID_GROUP, inverted.group == TARGETLESS_GROUP
    has_terrain = is_valid | is_targetless
    kinds = np.where(has_terrain, [terrain or "spectra with values" for terrain in inverted.terrain], inverted.group)
    for kind in dict.fromkeys(
        kind for mask in (is_valid, is_targetless, ~has_terrain) for kind in np.unique(kinds[mask])
    ):
        rows = np.flatnonzero(kinds == kind)
        if inverted.reduced_chi2 is None or is_targetless[rows[0]]:
            # Nothing ranks these by their fit, so the spectrum nearest to their median is the only example.
            values = inverted.imputed_values[rows]
            yield str(kind), True, None, rows[np.square(values - np.median(values, axis=0)).sum(axis=1).argmin()]
            continue
        rows = rows[np.argsort(inverted.reduced_chi2[rows])]
        for index, row in enumerate(dict.fromkeys(rows[int(level * len(rows))] for level in _EXAMPLE_QUANTILES)):
            yield str(kind), index == 0, float(inverted.reduced_chi2[row]), row


def _compare_with_nearest_entries(
    inverted: InvertedSpectra, database: Any, rows: tuple[int, ...]
) -> list[SpectrumComparison]:
    """`matched` holds the entry's parameters. The distance is Euclidean, over the valid bands."""
    model, database = inverted.model, read_database(database)
    entries, comparisons = prepare_spectra(model, read_spectra(database)).values, []
    for row in rows:
        is_valid = np.isfinite(inverted.valid_values[row])
        distances = np.square(entries[:, is_valid] - inverted.valid_values[row, is_valid]).sum(axis=1)
        nearest = int(np.nan_to_num(distances, nan=np.inf).argmin())
        values = {name: float(database[name][nearest]) for name in model.names if name in database}
        matched = {name: value for name, value in values.items() if np.isfinite(value)}
        comparisons.append(inverted.build_comparison(row, entries[nearest], matched, entries[nearest], {}))
    return comparisons
