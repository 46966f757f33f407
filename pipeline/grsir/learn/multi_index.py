"""The multi-index model: several indices, read together by one multilayer perceptron.

The indices are the leading principal components, the space to which the PCA priors confine a direction. They let the
network separate gain, tilt, ground and atmosphere from the parameters.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from forward_models.sampling import RandomSampler
from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import TrainingSet
from grsir.learn.mlp import InputWhitener, fit_network
from grsir.model.links import CurveLink, NetworkLink, encode_angles
from grsir.model.mlp import LOG_SCALE_RANGE, build_shape_features

MAX_INDICES = 64
_CHUNK_COUNT = 10  # spectra are augmented in chunks and kept only as scores, which bounds the memory
_SAMPLE_SIZE = 8192  # for the whitener
_UNIFORM_DEVIATION = 0.29  # the standard deviation of a uniform, min-max normalised parameter
_MAX_SQUARED_ERROR = 21.0  # in error scales; it clips the gradient of a gross error


def build_index_directions(link: CurveLink, count: int) -> np.ndarray:
    """Return `count` orthonormal rows of scores: the brightness, the link's directions, and then components."""
    components = np.eye(link.directions.shape[1], dtype=np.float32)
    rows = np.linalg.qr(np.vstack([components[0], link.directions, components[1:]]).T)[0].T[:count]
    rows[0] = components[0]  # QR may have flipped its sign
    return rows


def fit_network_link(
    dataset: TrainingSet, basis: np.ndarray, fallback: CurveLink, rng: np.random.Generator
) -> NetworkLink:
    """Fit a network on the scores `basis @ spectrum`, for the targets of `fallback`, which reads the same scores."""
    config, target_count = dataset.config, len(fallback.target_rows or fallback.curves)
    dataset = dataset.select_targets(target_count).select_labelled()
    sampler = _BatchSampler(dataset, basis, fallback, rng)
    features = sampler.sample(_SAMPLE_SIZE)[0]
    whitener = InputWhitener(features, unrelated_rows=[0, *range(len(basis), len(features))])

    def sample_batch() -> tuple[np.ndarray, np.ndarray]:
        inputs, truth = sampler.sample(config.link_network.batch_size)
        return whitener(inputs), (truth - 0.5) / _UNIFORM_DEVIATION

    step_count = int(np.clip(len(dataset) // 2, config.link_network.step_count // 10, config.link_network.step_count))
    network = replace(config.link_network, step_count=step_count)
    gradient = partial(compute_likelihood_gradient, config=config, has_pairs=dataset.hazy_spectra is not None)
    sample_count = max(dataset.sample_count, config.min_decay_samples)
    layers = fit_network(sample_batch, len(features), 2 * target_count, gradient, network, sample_count, rng)
    layers = whitener.fold_into(layers)
    estimate_weights, log_scale_weights = np.split(layers[-1], 2)  # undo the standardisation of the targets
    estimate_weights *= _UNIFORM_DEVIATION
    estimate_weights[:, -1] += 0.5
    log_scale_weights[:, -1] += np.log(_UNIFORM_DEVIATION)

    offsets, min_scale = np.zeros(len(basis), np.float32), np.zeros(target_count, np.float32)
    return NetworkLink(basis, offsets, layers, (), fallback, min_scale, scale_free=True)


def add_min_error_scale(link: NetworkLink, dataset: TrainingSet, rng: np.random.Generator) -> NetworkLink:
    """Return `link` with a floor on its error scales: a quantile of those that it gives on `dataset`."""
    batch = (
        dataset.select_targets(len(link.min_scale)).select_labelled().sample_batch(dataset.config.selection_draws, rng)
    )
    scales = np.where(np.isnan(batch.truth.T), np.nan, link(link.project(batch.spectra), batch.geometry).error_scale)
    return replace(link, min_scale=np.nanquantile(scales, dataset.config.min_scale_quantile, axis=1).astype(np.float32))


class _BatchSampler:
    """Holds the scores of augmented spectra, and adds fresh noise to every batch.

    If the training set has haze pairs, those make the second half of each batch, with the same errors and noise.
    """

    def __init__(self, dataset: TrainingSet, basis: np.ndarray, fallback: CurveLink, rng: np.random.Generator) -> None:
        config = dataset.config
        self.copy_count, self.target_count = 1 if dataset.hazy_spectra is None else 2, dataset.truth.shape[1]
        size = min(
            config.network_draws * len(dataset.group_parameters()), config.max_network_draws_per_row * len(dataset)
        )
        count, chunks = size // _CHUNK_COUNT, []
        for chunk in range(_CHUNK_COUNT):
            heavy = chunk < config.network_heavy_fraction * _CHUNK_COUNT
            batch = dataset.sample_batch(count, rng, noise=False, heavy=heavy, haze_pair_count=count)
            scores = [spectra @ basis.T for spectra in (batch.spectra, batch.hazy_spectra) if len(spectra)]
            angles = [
                np.where(rng.random(count) < config.hidden_angle_fraction, np.nan, batch.geometry[correction.angle])
                for correction in fallback.photometric_corrections
            ]
            noise_factors = dataset.sample_noise_factors(batch.geometry, RandomSampler(count, rng))
            chunks.append(np.column_stack([*scores, noise_factors, *encode_angles(angles), batch.truth]))
        table, self.rng = np.vstack(chunks).astype(np.float32), rng
        self.table = table[table[:, 0] > config.min_network_brightness]
        self.noise_factor = np.linalg.qr((basis * dataset.added_noise).T).R.T.astype(np.float32)  # Cholesky's

    def sample(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's inputs and the truth, each (row, size)."""
        index_count, count = len(self.noise_factor), size // self.copy_count
        rows = self.table.take(self.rng.integers(len(self.table), size=count), axis=0).T
        end = self.copy_count * index_count
        noise = rows[end] * (self.noise_factor @ self.rng.standard_normal((index_count, count), dtype=np.float32))
        scores = np.hstack(rows[:end].reshape(self.copy_count, index_count, count) + noise)
        shared = np.tile(rows[end + 1 :], self.copy_count)
        return build_shape_features(scores, *shared[: -self.target_count]), shared[-self.target_count :]


def compute_likelihood_gradient(
    outputs: np.ndarray, targets: np.ndarray, *, config: TrainingConfig, has_pairs: bool = False
) -> np.ndarray:
    """Return the gradient of the beta-NLL loss (Seitzer et al. 2022), which does not give up on hard spectra.

    `outputs` has the estimates and then their log error scales. A target that is NaN has no gradient. With `has_pairs`,
    the loss is pseudo-Huber, and also penalises the difference from the estimate half a batch away.
    """
    estimate, log_scale = outputs[: len(targets)], outputs[len(targets) :].clip(*LOG_SCALE_RANGE)
    inverse_scale, is_known = np.exp(-log_scale), np.isfinite(targets)
    errors = (estimate - targets) * inverse_scale
    known_count = is_known.sum(axis=1, keepdims=True, dtype=np.float32) + 1e-9
    estimate_gradient = errors / np.exp((log_scale * is_known).sum(axis=1, keepdims=True) / known_count)
    if has_pairs:
        estimate_gradient /= np.sqrt(1 + np.square(errors / config.huber_threshold))
        differences = estimate - np.roll(estimate, estimate.shape[1] // 2, axis=1)
        estimate_gradient += config.network_consistency_weight * differences * inverse_scale
    gradient = np.concatenate([estimate_gradient, 1 - np.minimum(errors * errors, _MAX_SQUARED_ERROR)])
    gradient[np.isnan(gradient)] = 0
    return gradient
