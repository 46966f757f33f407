"""Inversion of tabular spectra."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from grsir.apply.summary import Summary
from grsir.apply.table_input import Targets, broadcast_angles, invert_spectra, prepare_spectra, resolve_quantity
from grsir.core.bands import format_band_ranges
from grsir.core.cube import Bands, Quantity
from grsir.core.errors import InputError
from grsir.core.flags import FLAG_MEANINGS, NO_DATA
from grsir.core.provenance import build_provenance
from grsir.core.spectra import Spectra
from grsir.io.storage.output import PathLike, check_output
from grsir.io.tables.angles import read_angles
from grsir.io.tables.band_lists import Wavelengths, resolve_bands
from grsir.io.tables.database_layout import ReadOptions
from grsir.io.tables.file_series import iter_series
from grsir.io.tables.joining import iter_batches
from grsir.io.tables.spectra import SpectraSource
from grsir.io.tables.writing import write_table
from grsir.model.model import Model
from grsir.model.storage import load_model

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

Angles = float | Sequence[float] | np.ndarray | PathLike | None
SpectraSources: TypeAlias = "SpectraSource | Iterable[SpectraSource] | Sequence[float] | Sequence[Sequence[float]]"

# A file's only spectrum is named after the file if its column has one of these names.
_GENERIC_NAME = re.compile(r"column \d+|(reflect\w*|albedo|i/f|tgt\./ref)[\W\d]*", re.IGNORECASE)


class Predictions(NamedTuple):
    columns: dict[str, np.ndarray]  # those of `predict`'s DataFrame
    summary: dict[str, Any]  # the count of each flag, and the verdict
    spectra: list[Spectra]  # the result of `prepare_spectra` for each batch
    rows: list[np.ndarray]  # the row of each batch's spectra in `columns`


def predict(
    model: Model | PathLike,
    spectra: SpectraSources,
    *,
    targets: Targets = None,
    keep_flagged: bool = False,
    column: str | int | None = None,
    quantity: Quantity | None = None,
    incidence: Angles = None,
    emergence: Angles = None,
    scale: float | None = None,
    wavelengths: Wavelengths | None = None,
    variable: str | None = None,
) -> pd.DataFrame:
    """Estimate the parameters of spectra, and return one row for each, in order. ``attrs["summary"]`` counts the flags.

    The columns are ``spectrum`` (its name); NAME, NAME_low and NAME_high for each target; ``quality`` and the same
    in words, ``flags``; and ``misfit``, ``terrain`` and ``reduced_chi2`` if the model gives them.

    Parameters
    ----------
    spectra
        A path, an array indexed (spectrum, band), a DataFrame with wavelengths as column names, a DataArray, a Dataset,
        or a list of files, whose rows are named by file. An array with no `wavelengths` is on the model's bands.
    targets
        The parameters to estimate. By default, all.
    keep_flagged
        Whether to keep the values of spectra that are out of distribution, out of range or poorly fitted.
    column, scale, wavelengths, variable
        As for `read_spectra`. They apply to every file.
    quantity
        "reflectance", "albedo", or "iof" to divide by the cosine of the incidence. It overrides the file's header.
    incidence, emergence
        In degrees: one number, one for each spectrum, or a table of names and angles.
    """
    import pandas as pd

    predictions = compute_predictions(
        model,
        spectra,
        targets=targets,
        keep_flagged=keep_flagged,
        quantity=quantity,
        incidence=incidence,
        emergence=emergence,
        column=column,
        scale=scale,
        wavelengths=wavelengths,
        variable=variable,
    )
    frame = pd.DataFrame(predictions.columns)
    frame.attrs["summary"] = predictions.summary
    return frame


def write_predictions(
    model: Model | PathLike, spectra: SpectraSources, path: PathLike, *, overwrite: bool = False, **options: Any
) -> Predictions:
    """Write the table of `predict`, whose `options` this takes, to the CSV `path`, and its provenance to PATH.json."""
    trained_model = load_model(model)
    read_options = {key: options.get(key) for key in ("column", "scale", "wavelengths", "variable")}
    parts = read_sources(spectra, default_bands=trained_model.bands, **read_options)
    arguments = (model, *(options.get(key) for key in ("wavelengths", "incidence", "emergence")))
    inputs = [argument for argument in arguments if isinstance(argument, str | os.PathLike)]
    inputs += dict.fromkeys(file for part in parts for file in part.files)
    check_output(path, overwrite=overwrite, inputs=inputs)
    predictions = invert_parts(trained_model, parts, **{key: options[key] for key in options.keys() - read_options})
    record = build_provenance(inputs, options, trained_model.provenance["seed"])
    write_table(predictions.columns, path, record, overwrite=overwrite)
    return predictions


def compute_predictions(
    model: Model | PathLike,
    spectra: SpectraSources,
    *,
    column: str | int | None = None,
    scale: float | None = None,
    wavelengths: Wavelengths | None = None,
    variable: str | None = None,
    **options: Any,
) -> Predictions:
    """Do what `predict` does, without pandas. `options` are those of `invert_parts`."""
    model = load_model(model)
    parts = read_sources(
        spectra, column=column, scale=scale, wavelengths=wavelengths, variable=variable, default_bands=model.bands
    )
    return invert_parts(model, parts, **options)


def read_sources(
    sources: SpectraSources,
    *,
    column: str | int | None = None,
    scale: float | None = None,
    wavelengths: Wavelengths | None = None,
    variable: str | None = None,
    default_bands: Bands | None = None,
) -> list[Spectra]:
    """Read one source, or a list of them, whose spectra are then named by file.

    `default_bands` apply to an array that has no wavelengths. The other arguments are those of `read_spectra`.
    """
    items: Any = list(sources) if isinstance(sources, Iterator) else sources
    if isinstance(items, list | tuple) and not items:
        raise InputError("The list of spectra is empty. Check the directory, and the pattern of the names.")
    is_list = isinstance(items, list | tuple) and not isinstance(items[0], Real | list | tuple | np.ndarray)
    options = ReadOptions(resolve_bands(wavelengths), variable, default_bands)
    parts_by_source = list(iter_series(items if is_list else [items], column, scale, options))
    name_counts = Counter(parts[0].files[0].name for parts in parts_by_source if parts[0].files)
    all_parts = []
    for parts in parts_by_source:
        is_single = sum(len(part.names) for part in parts) == 1
        if parts[0].files and (is_list or (is_single and _GENERIC_NAME.fullmatch(parts[0].names[0]))):
            file = parts[0].files[0]
            label = file.name if name_counts[file.name] == 1 else str(file)
            parts = [
                replace(part, names=tuple(label if is_single else f"{label}: {name}" for name in part.names))
                for part in parts
            ]
        all_parts += parts
    # Each assumption is logged once, for the first source that needed it.
    for note, origin in {note: part.origin for part in reversed(all_parts) for note in part.assumptions}.items():
        logger.info("%s: %s", origin, note)
    return all_parts


def resolve_angles(names: Sequence[str], **angles: Angles) -> dict[str, np.ndarray]:
    """Return each of the `angles` that is not None in degrees, with one value for each of the spectra `names`."""
    values = {
        angle: read_angles(value, angle, names) if isinstance(value, str | os.PathLike) else value
        for angle, value in angles.items()
    }
    return broadcast_angles(values, len(names))


def invert_parts(
    model: Model,
    parts: Sequence[Spectra],
    *,
    targets: Targets = None,
    keep_flagged: bool = False,
    quantity: Quantity | None = None,
    incidence: Angles = None,
    emergence: Angles = None,
) -> Predictions:
    """Invert the result of `read_sources`, in batches that share their bands. The options are those of `predict`."""
    names = [name for part in parts for name in part.names]
    angles = resolve_angles(names, incidence=incidence, emergence=emergence)
    summary = Summary(model, model.get_target_indices(targets))
    layers: dict[str, np.ndarray] = {}
    batches, batch_rows = [], []
    for rows, batch in iter_batches(parts):
        used_angles = {*model.angles, *["incidence"] * (resolve_quantity(model, batch, quantity) == "iof")}
        for angle in sorted(batch.geometry.keys() - used_angles):
            logger.warning("%s gives the %s, but the model was trained without that angle.", batch.origin, angle)
        batch = prepare_spectra(model, batch, {name: angles[name][rows] for name in angles}, quantity, targets)
        batch_layers = invert_spectra(model, batch, targets=targets, keep_flagged=keep_flagged)
        _log_missing_bands(batch, batch_layers["quality"])
        summary.add(batch_layers, batch.geometry)
        for name, values in batch_layers.items():
            layers.setdefault(name, np.empty(len(names), values.dtype))[rows] = values
        batches.append(batch)
        batch_rows.append(rows)
    source_name = parts[0].origin if parts[0].files == parts[-1].files else "these files"
    return Predictions(_build_columns(model, names, layers), summary.report(source_name), batches, batch_rows)


def _log_missing_bands(spectra: Spectra, quality: np.ndarray) -> None:
    """Name the bands that left incomplete spectra without a value."""
    is_missing = np.isnan(spectra.values[quality.astype(np.uint8) & NO_DATA > 0])
    is_missing = is_missing[is_missing.any(axis=1) & ~is_missing.all(axis=1)]
    if len(is_missing):
        is_often_missing = is_missing.sum(axis=0) * 2 >= is_missing.sum(axis=0).max()
        logger.warning(
            "%s: %d spectra have no value, because the bands that they lack cannot be imputed from the rest: most "
            "often those at %s. Train a model without those bands, with `grsir.train()` and `wavelengths=`.",
            spectra.origin,
            len(is_missing),
            format_band_ranges(spectra.bands.wavelength, is_often_missing),
        )


def _build_columns(model: Model, names: list[str], layers: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    if conflicts := layers.keys() & {"spectrum", "flags"}:
        raise InputError(f"The parameter {min(conflicts)!r} has the name of another column. Rename it, and retrain.")
    columns = {"spectrum": np.array(names, dtype=object)}
    for name, values in layers.items():
        columns[name] = values
        if name == "quality":
            descriptions = np.array([_describe_flags(code) for code in range(2 * max(FLAG_MEANINGS))], dtype=object)
            columns[name] = values.astype(np.uint8)
            columns["flags"] = descriptions[columns[name]]
        elif name == "terrain" and model.terrains:
            columns[name] = np.array([np.nan, *model.terrains], dtype=object)[np.nan_to_num(values).astype(int)]
    return columns


def _describe_flags(quality: int) -> str:
    # pandas and R would read an empty cell as a missing value.
    return "; ".join(meaning for bit, meaning in FLAG_MEANINGS.items() if quality & bit) or "none"
