"""What a new model records about itself: held-out scores, a baseline, and the uncertainty of a contrast."""

from copy import deepcopy
from dataclasses import replace
from itertools import compress

import numpy as np

from grsir.learn.conformal import Folds
from grsir.learn.dataset import TrainingSet
from grsir.learn.neighbours import find_nearest_rows
from grsir.learn.scores import compute_nrmse, compute_scores, invert_for_scoring
from grsir.model.model import Model

_MAD_TO_DEVIATION = 1.48  # for a normal distribution
_CONTRAST_COVERAGE = 0.9
_MAX_NEIGHBOUR_ROWS = 20_000  # of the table, which bounds the time of the baseline


def add_scores(
    model: Model, folds: Folds, table: TrainingSet, pairs: tuple[TrainingSet, TrainingSet], rng: np.random.Generator
) -> Model:
    """Return `model` with its `scores` and its `held_out` sample.

    `table` is the database as given, and the rows of `pairs` are two surfaces under one draw of the physics.
    """
    config, results = table.config, []
    for link, validation in folds:
        count = min(config.held_out_draws // len(folds), 4 * len(validation))
        batch = validation.sample_batch(count, rng, band_error_scale=config.covered_band_error)
        values, is_flagged = invert_for_scoring(replace(model, link=link), batch.spectra, batch.geometry)
        is_scored = np.arange(count) < config.score_draws // len(folds)
        neighbours = np.full((len(model.parameters), count), np.nan)
        neighbours[:, is_scored] = _predict_by_neighbours(table, validation, batch.spectra[is_scored])
        results.append((batch.spectra.T, batch.truth.T, values, is_flagged, neighbours, is_scored))
    spectra, normalized, values, is_flagged, neighbours, is_scored = (
        np.concatenate(arrays, axis=-1) for arrays in zip(*results, strict=True)
    )
    truth = np.array([parameter.from_unit(row) for parameter, row in zip(model.parameters, normalized, strict=True)])
    precisions, contrasts = _estimate_precisions(model, table, rng), _estimate_contrasts(model, pairs, rng)
    scores = []
    for row, parameter in enumerate(model.parameters):
        columns = np.flatnonzero(is_scored & np.isfinite(truth[row]))
        score = compute_scores(parameter, truth[row, columns], values[row][:, columns], is_flagged[row, columns])
        score["knn_error"] = compute_nrmse(neighbours[row, columns], normalized[row, columns])
        scores.append(
            score | {"precision": precisions[row] * parameter.span, "contrast": contrasts[row] * parameter.span}
        )
    held_out = {
        "truth": truth,
        "estimate": values[:, 0].copy(),
        "indices": model.link.indices(model.link.project(spectra.T)),
        "spectra": spectra[:, : config.stored_spectrum_count].copy(),
    }
    return replace(model, scores=scores, held_out=held_out)


def _predict_by_neighbours(table: TrainingSet, validation: TrainingSet, queries: np.ndarray) -> np.ndarray:
    """Return (parameter, query): the mean truth of the nearest rows of `table`, with each band divided by its noise."""
    rows = table.rows[~np.isin(table.group[table.rows], validation.group[validation.rows])]
    table = replace(table, rows=rows[:: 1 + len(rows) // _MAX_NEIGHBOUR_ROWS])
    estimates, weights = np.empty((table.truth.shape[1], len(queries))), (1 / table.noise).astype(np.float32)
    for parameters in table.group_parameters().values():
        rows = table.select_labelled(parameters[0]).rows
        count = max(1, min(table.config.neighbour_count, int(np.sqrt(len(rows)) / 2)))  # fewer in a small table
        nearest = rows[find_nearest_rows(table.spectra[rows] * weights, queries * weights, count)]
        estimates[parameters] = table.truth[nearest].mean(axis=1).T[parameters]
    return estimates


def _estimate_precisions(model: Model, table: TrainingSet, rng: np.random.Generator) -> list[float]:
    """Return the standard deviation that noise alone gives a typical normalised estimate."""
    rows = np.resize(rng.permutation(table.select_labelled().rows), table.config.score_draws)
    geometry, clean = {name: angle[rows] for name, angle in table.geometry.items()}, table.spectra[rows]
    noisy = clean + rng.standard_normal(clean.shape, np.float32) * table.noise.astype(np.float32)
    first, second = (model.link(model.link.project(spectra), geometry).estimate for spectra in (clean, noisy))
    differences = np.where(np.isnan(table.truth[rows].T), np.nan, np.abs(second - first))
    return (_MAD_TO_DEVIATION * np.nanmedian(differences, axis=1)).tolist()


def _estimate_contrasts(model: Model, pairs: tuple[TrainingSet, TrainingSet], rng: np.random.Generator) -> list[float]:
    """Return the half-width of the 90 % interval of the normalised difference between two pixels of one scene.

    The two share the errors of the physics and of the calibration. Their parameters, gain, tilt, wavelength shift and
    noise are independent. Pairs with a flagged pixel are left out.
    """
    errors, shared_rng = [], rng.spawn(1)[0]
    for dataset in pairs:
        shared = replace(dataset, augmentation=replace(dataset.augmentation, gain=0, tilt=0, shift=0))
        batch = shared.sample_batch(len(dataset), deepcopy(shared_rng), band_error_scale=0, noise=False, shuffle=False)
        independent = replace(dataset.select_nominal_augmentation(), spectra=batch.spectra, residual_factor=None)
        spectra = independent.sample_batch(len(dataset), rng, shuffle=False).spectra
        values, is_flagged = invert_for_scoring(model, spectra, batch.geometry)
        estimates = np.array(
            [parameter.to_unit(row) for parameter, row in zip(model.parameters, values[:, 0], strict=True)]
        )
        errors.append(np.where(is_flagged, np.nan, estimates - batch.truth.T))
    differences = [row[np.isfinite(row)] for row in np.abs(errors[0] - errors[1])]
    return [float(np.quantile(row, _CONTRAST_COVERAGE)) if row.size else np.nan for row in differences]


def find_brightness_targets(model: Model, table: TrainingSet) -> tuple[str, ...]:
    """Return the parameters whose intervals would miss the truth if I/F were taken for reflectance factor."""
    rows = table.select_labelled().rows
    rows = rows[:: 1 + len(rows) // table.config.score_draws]
    geometry = {name: angle[rows] for name, angle in table.geometry.items()}
    truth = np.array(
        [parameter.from_unit(row) for parameter, row in zip(model.parameters, table.truth[rows].T, strict=True)]
    )
    darkening = min(table.config.darkening_factor, float(np.cos(np.radians(np.mean(model.angles["incidence"])))))
    error_rates = []
    for factor in (1, darkening):
        values, is_flagged = invert_for_scoring(model, factor * table.spectra[rows], geometry)
        is_wrong = ((truth < values[:, 1]) | (truth > values[:, 2])) & ~is_flagged
        error_rates.append(np.mean(is_wrong, axis=1, where=np.isfinite(truth)))
    is_affected = error_rates[1] - error_rates[0] > table.config.max_coverage_loss
    return tuple(compress(model.names, is_affected))
