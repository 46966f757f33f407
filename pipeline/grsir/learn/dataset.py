"""The training set: a database as plain arrays, its grouped splits, and augmented batches of its spectra."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from forward_models.observation.errors import apply_instrument_effects, mix_background, perturb_physics
from forward_models.sampling import RandomSampler
from grsir.estimators.validation import split_groups
from grsir.learn.augmentation import AugmentationConfig, add_artefacts, sample_scene_effects
from grsir.learn.config import RANDOMIZED_PHYSICS, TrainingConfig
from grsir.learn.parallel import map_in_threads

_ROW_FIELDS = ("spectra", "truth", "terrain", "group")
_CHUNK_VALUES = 300_000  # augmented at a time by one thread


class AugmentedBatch(NamedTuple):
    spectra: np.ndarray  # (draw, band)
    truth: np.ndarray  # (draw, parameter), min-max normalised; NaN for the parameters of other terrains
    geometry: dict[str, np.ndarray]
    terrain: np.ndarray
    is_mixed_pixel: np.ndarray  # part of the pixel is another terrain, other than bare ground
    hazy_spectra: np.ndarray  # the first spectra again, with the same errors but more haze; it may have no rows


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows `rows` of a database. A subset shares the arrays, so a large database is never copied."""

    wavelength: np.ndarray
    spectra: np.ndarray
    truth: np.ndarray
    geometry: Mapping[str, np.ndarray]  # the angles that vary
    terrain: np.ndarray  # of each row, from 0
    group: np.ndarray  # rows of one group show one sample, so no split separates them
    rows: np.ndarray
    noise: np.ndarray  # of the spectra to be inverted
    added_noise: np.ndarray  # the part of it that the database's spectra lack
    background: np.ndarray | None
    atmosphere: np.ndarray | None
    augmentation: AugmentationConfig
    hazy_spectra: np.ndarray | None = None  # `spectra` again, under more haze
    residual_factor: np.ndarray | None = None  # (rank, band): F'F is the covariance of an empirical model error
    config: TrainingConfig = RANDOMIZED_PHYSICS

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sample_count(self) -> int:
        """The number of independent samples."""
        return int(np.count_nonzero(np.bincount(self.group[self.rows])))

    @property
    def trusted_angles(self) -> tuple[str, ...]:
        """The angles that estimates may use. On rough ground they would map the lighting, and not the surface."""
        is_smooth = self.augmentation.physics * self.augmentation.roughness < self.config.max_trusted_roughness
        return tuple(self.geometry) if is_smooth else ()

    def take(self, rows: np.ndarray) -> TrainingSet:
        """Return a set with arrays of its own, which hold only these rows."""
        arrays = {name: getattr(self, name)[rows] for name in _ROW_FIELDS}
        geometry = {name: angle[rows] for name, angle in self.geometry.items()}
        return replace(self, **arrays, geometry=geometry, rows=np.arange(len(rows)), hazy_spectra=None)

    @staticmethod
    def concatenate(parts: list[TrainingSet]) -> TrainingSet:
        """Concatenate sets that hold only their own rows."""
        arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ROW_FIELDS}
        geometry = {name: np.concatenate([part.geometry[name] for part in parts]) for name in parts[0].geometry}
        return replace(parts[0], **arrays, geometry=geometry, rows=np.arange(sum(map(len, parts))))

    def append(self, other: TrainingSet) -> TrainingSet:
        """Return the rows of both sets, with this one's augmentation. Those of `other` are their own haze pairs."""
        result = TrainingSet.concatenate([self.take(self.rows), other.take(other.rows)])
        if self.hazy_spectra is None:
            return result
        return replace(result, hazy_spectra=np.vstack([self.hazy_spectra[self.rows], other.spectra[other.rows]]))

    def select_labelled(self, parameter: int | None = None) -> TrainingSet:
        """Keep the rows that have a value of this parameter, or of any."""
        is_finite = np.isfinite(self.truth[self.rows])
        return replace(self, rows=self.rows[is_finite.any(axis=1) if parameter is None else is_finite[:, parameter]])

    def select_targets(self, count: int) -> TrainingSet:
        """Keep the first `count` parameters."""
        return replace(self, truth=self.truth[:, :count])

    def select_samples(self, other: TrainingSet) -> TrainingSet:
        """Keep the rows of the samples that `other` has values for."""
        return replace(self, rows=self.rows[np.isin(self.group[self.rows], other.group[other.select_labelled().rows])])

    def select_nominal_augmentation(self) -> TrainingSet:
        """Keep only the gain, the tilt, the wavelength shift and the noise, which any observation has."""
        return replace(
            self, augmentation=replace(self.augmentation, physics=0, ground=0, atmosphere=(0, 0), constants=0)
        )

    def group_parameters(self) -> dict[int, list[int]]:
        """Return the parameters of each terrain that has any."""
        parameters: dict[int, list[int]] = {}
        for parameter in range(self.truth.shape[1]):
            parameters.setdefault(int(self.terrain[self.select_labelled(parameter).rows[0]]), []).append(parameter)
        return parameters

    def split(self, rng: np.random.Generator) -> list[tuple[TrainingSet, TrainingSet]]:
        """Return (training, validation) pairs: one for a large database, and every fold of a small one."""
        config, groups = self.config, self.group[self.rows]
        if self.select_labelled().sample_count < config.min_holdout_samples:
            folds = split_groups(groups, config.fold_count, rng)
        else:
            fold_count = max(config.holdout_divisor, self.sample_count // config.max_holdout_samples)
            folds = split_groups(groups, fold_count, rng)[:1]
        return [(replace(self, rows=self.rows[train]), replace(self, rows=self.rows[test])) for train, test in folds]

    def compute_band_error(self) -> np.ndarray:
        """Return the typical error of each band that is independent of the other bands."""
        power = np.square(self.spectra[self.rows[:: 1 + len(self) // 2000]]).mean(axis=0)
        return np.sqrt(self.noise**2 + self.augmentation.constants**2 * power)

    def limit_draws(self, count: int) -> int:
        """Return `count`, or fewer for a small set."""
        return min(count, self.config.max_draws_per_row * len(self))

    def sample_batch(
        self,
        count: int,
        rng: np.random.Generator,
        *,
        band_error_scale: float = 1,
        noise: bool = True,
        heavy: bool = False,
        haze_pair_count: int = 0,
        shuffle: bool = True,
        **fixed_effects: Any,
    ) -> AugmentedBatch:
        """Return `count` augmented spectra, using every row about equally often.

        `band_error_scale` scales the independent error of each band. `heavy` augmentation is far worse than expected,
        and teaches the classifier when to inflate an interval. At least `haze_pair_count` spectra get a hazy pair, if
        the set has them. `fixed_effects` sets fields of `InstrumentEffects` that would otherwise be random.
        """
        rows = np.resize(rng.permutation(self.rows) if shuffle else self.rows, count)
        augment: Callable[..., tuple[np.ndarray, np.ndarray]] = partial(
            self._augment, band_error_scale=band_error_scale, noise=noise, heavy=heavy, **fixed_effects
        )
        spectra, is_mixed_pixel = np.empty((count, len(self.wavelength)), np.float32), np.empty(count, bool)
        chunk_size = max(256, _CHUNK_VALUES // len(self.wavelength))
        starts = range(0, count, chunk_size)
        pair_count = 0 if self.hazy_spectra is None else min(count, -(-haze_pair_count // chunk_size) * chunk_size)
        hazy_spectra = np.empty_like(spectra[:pair_count])

        def fill_chunk(start: int, chunk_rng: np.random.Generator) -> None:
            chunk = slice(start, start + chunk_size)
            if self.hazy_spectra is not None and start < pair_count:
                hazy_spectra[chunk] = augment(self.hazy_spectra, rows[chunk], deepcopy(chunk_rng))[0]
            spectra[chunk], is_mixed_pixel[chunk] = augment(self.spectra, rows[chunk], chunk_rng)

        map_in_threads(fill_chunk, starts, rng.spawn(len(starts)))
        geometry = {name: angle[rows] for name, angle in self.geometry.items()}
        return AugmentedBatch(spectra, self.truth[rows], geometry, self.terrain[rows], is_mixed_pixel, hazy_spectra)

    def _augment(
        self,
        source: np.ndarray,
        rows: np.ndarray,
        rng: np.random.Generator,
        *,
        band_error_scale: float,
        noise: bool,
        heavy: bool,
        **fixed_effects: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        config, spectra, sampler = self.config, source[rows], RandomSampler(len(rows), rng)
        effects = sample_scene_effects(self.augmentation, self.background, self.atmosphere, self.terrain[rows], sampler)
        add_artefacts(effects, self.augmentation, self.wavelength, sampler, constants=band_error_scale, heavy=heavy)
        is_mixed_pixel = np.zeros(len(rows), bool)
        if heavy:
            strength = sampler.sample_sparse_uniform(config.heavy_physics_fraction, 0, 1)[:, 0]
            spectra = perturb_physics(spectra, self.wavelength, strength, rng)
            spectra, is_mixed_pixel = self._mix_terrains(spectra, rows, sampler)
        spectra = apply_instrument_effects(spectra, self.wavelength, replace(effects, **fixed_effects))
        if self.residual_factor is not None:
            spectra += sampler.sample_normal(1, len(self.residual_factor)) @ self.residual_factor
        if noise:
            factor = self.sample_noise_factors({name: angle[rows] for name, angle in self.geometry.items()}, sampler)
            if heavy:
                factor *= np.exp(
                    sampler.sample_sparse_uniform(config.heavy_noise_fraction, 0, np.log(config.max_heavy_noise_factor))
                )
            total, present = (
                value.astype(np.float32) for value in (self.noise**2, self.noise**2 - self.added_noise**2)
            )
            spectra += sampler.sample_normal(1, len(self.wavelength)) * np.sqrt(
                np.maximum(factor**2 * total - present, 0)
            )
        return spectra, is_mixed_pixel

    def _mix_terrains(
        self, spectra: np.ndarray, rows: np.ndarray, sampler: RandomSampler
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give part of some pixels to another terrain. Also mark those where that is not just bare ground."""
        if not np.ptp(self.terrain):
            return spectra, np.zeros(len(rows), bool)
        weights = 1 / np.bincount(self.terrain)[self.terrain]
        others = sampler.rng.choice(len(self.terrain), len(rows), p=weights / weights.sum())
        is_labelled, is_other_labelled = (np.isfinite(self.truth[index]).any(axis=1) for index in (rows, others))
        is_bare, is_other_bare = (np.isin(self.terrain[index], self.augmentation.bare) for index in (rows, others))
        # A mixture of two confuser classes must not pass for a terrain with parameters.
        can_mix = is_labelled | ~(is_other_labelled | is_bare | is_other_bare)
        can_mix &= self.terrain[others] != self.terrain[rows]
        fraction = sampler.sample_uniform(*self.config.mixed_pixel_range)
        fraction *= sampler.sample_bernoulli(self.config.mixed_pixel_fraction) * can_mix[:, None]
        return mix_background(spectra, self.spectra[others], fraction), (fraction[:, 0] > 0) & ~is_other_bare

    def sample_noise_factors(self, geometry: Mapping[str, np.ndarray], sampler: RandomSampler) -> np.ndarray:
        """Return a column of factors on the noise. Dividing I/F by cos i amplifies the noise at a high incidence."""
        log_factor = sampler.sample_normal(self.config.noise_scatter)
        if "incidence" in geometry:
            cos_incidence = np.maximum(np.cos(np.radians(geometry["incidence"])), self.config.min_cos_incidence)
            log_factor += np.log(np.median(cos_incidence) / cos_incidence)[:, None]
        return np.exp(np.float32(min(self.augmentation.physics, 1)) * log_factor)
