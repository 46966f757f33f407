"""Fitting the link that the user asked for, on each fold: one index, several, or the better of the two."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from forward_models.observation.errors import perturb_physics
from grsir.learn.components import Components
from grsir.learn.conformal import Folds
from grsir.learn.cross_talk import add_cross_talk_correction
from grsir.learn.dataset import TrainingSet
from grsir.learn.multi_index import add_min_error_scale, build_index_directions, fit_network_link
from grsir.learn.single_index import SingleIndexFitter
from grsir.model.links import Link, NetworkLink


class Method(NamedTuple):
    prior: str
    indices: int | str
    is_linear: bool  # the published method: a linear index, with no cross-talk correction
    target_count: int  # the first parameters of the training set; the others only inform the correction


def fit_link(
    method: Method,
    dataset: TrainingSet,
    nominal: TrainingSet,
    splits: list[tuple[TrainingSet, TrainingSet]],
    components: Components,
    rng: np.random.Generator,
) -> tuple[Link, Folds, list[dict[str, Any]]]:
    """Return the link fitted on `dataset`, one for each of the `splits`, and each target's tuning.

    `nominal` has the forward model's own spectra, for the cross-talk correction.
    """
    # On real sieve series the network did worse: it trusts a shape that one measured spectrum cannot give.
    indices = 1 if method.indices == "auto" and dataset.augmentation.derived else method.indices
    index_count = components.count if indices in (1, "auto") else int(indices)
    basis_size = len(components.axes) if method.is_linear and indices == 1 else max(index_count, components.count)
    # A derived k takes the whole slope of one powder for absorption, so it predicts brightness better than shape.
    fitter = SingleIndexFitter(
        components.get_basis(basis_size),
        method.prior,
        is_ratio=not method.is_linear,
        needs_brightness=dataset.augmentation.derived,
        angles=dataset.trusted_angles,
    )
    tuning = fitter.tune(dataset, rng.spawn(1)[0])

    def fit(train: TrainingSet) -> Link:
        direction_rng, index_rng, cross_talk_rng, network_rng = rng.spawn(4)
        fold_fitter, settings = fitter, tuning
        if indices != 1 and index_count < basis_size:  # the first few components would say less than one index does
            # Only a ratio's directions withstand other physics. With known physics, the linear ones say more.
            is_ratio = fitter.is_ratio and train.augmentation.physics > 0
            first = replace(fitter, is_ratio=is_ratio).fit(train, tuning, direction_rng)
            fold_fitter = replace(fitter, basis=build_index_directions(first, index_count) @ fitter.basis)
            settings = [choice | {"cutoff": choice["cutoff"] and index_count} for choice in tuning]
        basis, train_nominal, config = fold_fitter.basis, nominal.select_samples(train), train.config
        index_set = train if method.is_linear else _add_nominal(train, train_nominal, config.nominal_ratio, index_rng)
        link = fold_fitter.fit(index_set, settings, index_rng)
        if not method.is_linear:
            link = add_cross_talk_correction(link, basis, train_nominal, train, cross_talk_rng)
        link = link.select(range(method.target_count))
        if indices == 1:
            return link.compose(basis)
        network_set = _add_nominal(train, train_nominal, config.network_nominal_ratio, network_rng)
        return add_min_error_scale(fit_network_link(network_set, basis, link, network_rng), train, network_rng)

    folds = [
        (fit(train), validation.select_targets(method.target_count).select_labelled()) for train, validation in splits
    ]
    link, target_tuning = folds[0][0] if len(splits) == 1 else fit(dataset), tuning[: method.target_count]
    if indices != "auto":
        return link, folds, target_tuning
    single_errors, network_errors = _compare_under_other_physics(folds, rng)
    for choice, single, network in zip(target_tuning, single_errors, network_errors, strict=True):
        choice["error_by_indices"] = [(1, float(single)), (len(fitter.basis), float(network))]
    rows = tuple(np.flatnonzero(network_errors > dataset.config.max_network_error_ratio * single_errors).tolist())
    folds = [(_use_fallback(fold_link, rows), validation) for fold_link, validation in folds]
    return _use_fallback(link, rows), folds, target_tuning


def _add_nominal(dataset: TrainingSet, nominal: TrainingSet, ratio: float, rng: np.random.Generator) -> TrainingSet:
    """Append `ratio` spectra of `nominal` for each randomised one, if the physics is randomised."""
    if not dataset.augmentation.physics:
        return dataset
    rows = np.resize(rng.permutation(nominal.rows), int(ratio * len(dataset.select_labelled())))
    return dataset.append(replace(nominal, rows=rows))


def _compare_under_other_physics(folds: Folds, rng: np.random.Generator) -> np.ndarray:
    """Return the mean absolute errors (method, parameter) of one index and of the network, on perturbed physics."""
    errors = []
    for link, validation in folds:
        assert isinstance(link, NetworkLink)
        validation = validation.take(validation.rows)
        strength = np.full(len(validation), validation.augmentation.physics / 2)
        spectra = perturb_physics(validation.spectra, validation.wavelength, strength, rng)
        batch = replace(validation, spectra=spectra).sample_batch(validation.config.selection_draws, rng)
        candidates = (link.fallback.compose(link.directions), link)
        estimates = [candidate(candidate.project(batch.spectra), batch.geometry).estimate for candidate in candidates]
        errors.append(np.abs(np.clip(estimates, 0, 1) - batch.truth.T))
    return np.nanmean(np.concatenate(errors, axis=-1), axis=-1)


def _use_fallback(link: Link, rows: tuple[int, ...]) -> Link:
    """Leave the parameters `rows` of a network link to its single-index fallback."""
    assert isinstance(link, NetworkLink)
    if len(rows) == len(link.min_scale):
        return link.fallback.compose(link.directions)
    return replace(link, fallback_targets=rows)
