"""Data augmentation: random effects of the scene and the instrument, and artefacts of the data."""

from dataclasses import dataclass

import numpy as np

from forward_models.observation.errors import InstrumentEffects, compute_vapour_bands, sample_smooth_functions
from forward_models.perturbations import get_default
from forward_models.sampling import RandomSampler

_BACKGROUND_PROBABILITY, _ATMOSPHERE_PROBABILITY, _VAPOUR_PROBABILITY = 0.25, 0.5, 0.5
# The probability of each of shade, an offset, stripes and a step, under normal and under heavy augmentation.
_ARTEFACT_PROBABILITY, _HEAVY_ARTEFACT_PROBABILITY = 0.08, 0.25
_HEAVY_SCALE = 2.5  # the factor on the artefacts in half of the heavily augmented samples
_MAX_SHADE_SCALE, _MAX_SHADE = 1.3, 0.9  # some light always remains
_SMOOTH_SCALE_UM = 0.1


@dataclass(frozen=True)
class AugmentationConfig:
    """The resolved magnitudes of `forward_models.perturbations`. `physics` scales those after it."""

    gain: float
    tilt: float
    shift: float
    constants: float
    ground: float
    atmosphere: tuple[float, float]
    physics: float
    ground_by_terrain: tuple[float, ...] = ()  # replaces `ground` if the recipe has several terrains
    shade: float = get_default("shade")
    offset: float = get_default("offset")
    stripes: float = get_default("stripes")
    step: float = get_default("step")
    smooth: float = get_default("smooth")
    vapour: float = get_default("vapour")
    # Properties of the recipe, if there is one.
    bare: tuple[int, ...] = ()  # the terrains that consist of ground alone, which any pixel may contain
    derived: bool = False  # whether a material's k is derived from a measured spectrum
    roughness: float = 0.0  # how far the local angles may be from the nominal ones


def sample_scene_effects(
    config: AugmentationConfig,
    background: np.ndarray | None,
    atmosphere: np.ndarray | None,
    terrain: np.ndarray,
    sampler: RandomSampler,
) -> InstrumentEffects:
    """Sample the gain, tilt, background, atmosphere and shift. `terrain` has the code of each sample."""
    effects = InstrumentEffects(gain=sampler.sample_normal(config.gain), tilt=sampler.sample_normal(config.tilt))
    if config.ground and background is not None:
        effects.ground = sampler.rng.dirichlet(np.ones(len(background)), sampler.count).astype(np.float32) @ background
        by_terrain = np.array(config.ground_by_terrain, np.float32)
        max_fraction = by_terrain[terrain, None] if by_terrain.size else config.ground
        effects.ground_share = max_fraction * sampler.sample_sparse_uniform(_BACKGROUND_PROBABILITY, 0, 1)
    if any(config.atmosphere) and atmosphere is not None:
        effects.transmission = atmosphere
        effects.power = sampler.sample_sparse_uniform(_ATMOSPHERE_PROBABILITY, *config.atmosphere)
    if config.shift:
        effects.shift_um = sampler.sample_normal(config.shift / 1000)
    return effects


def add_artefacts(
    effects: InstrumentEffects,
    config: AugmentationConfig,
    wavelength: np.ndarray,
    sampler: RandomSampler,
    *,
    constants: float,
    heavy: bool,
) -> None:
    """Add per-band errors (times `constants`), shade, an offset and the correlated errors to `effects`."""
    # Only half of the heavy samples have larger artefacts, or the classifier would take any clean spectrum for normal.
    is_amplified = sampler.sample_bernoulli(0.5 * heavy)
    scale = np.where(is_amplified, _HEAVY_SCALE * max(config.physics, 1), config.physics).astype(np.float32)
    probability = _HEAVY_ARTEFACT_PROBABILITY if heavy else _ARTEFACT_PROBABILITY
    stripes = scale * config.stripes * sampler.sample_sparse_uniform(probability, 0, 1.5)
    band_std = constants * np.hypot(config.constants, stripes)
    effects.ripple = sampler.sample_normal(band_std, len(wavelength)) if band_std.any() else None
    if not scale.any():
        return
    max_shade = np.minimum(np.minimum(scale, _MAX_SHADE_SCALE) * config.shade, _MAX_SHADE)
    effects.gain += np.log1p(-sampler.sample_sparse_uniform(probability, 0, 1) * max_shade)
    effects.offset = sampler.sample_normal(scale * config.offset) * sampler.sample_bernoulli(probability)
    ripple = _sample_correlated_errors(config, wavelength, sampler, scale, probability)
    effects.ripple = ripple if effects.ripple is None else np.add(ripple, effects.ripple, out=ripple)


def _sample_correlated_errors(
    config: AugmentationConfig, wavelength: np.ndarray, sampler: RandomSampler, scale: np.ndarray, probability: float
) -> np.ndarray:
    """Return the logarithm of the smooth model error, a step between detectors, and residual water vapour bands."""
    std = sampler.sample_uniform(0, 2) * scale * config.smooth
    errors = sample_smooth_functions(wavelength, _SMOOTH_SCALE_UM, sampler.count, sampler.rng, std)
    # Detectors are most likely to meet at a wide gap between channels.
    rows, gaps = np.flatnonzero(sampler.sample_bernoulli(probability)), np.diff(wavelength) ** 3
    boundaries = sampler.rng.choice(wavelength[1:], (rows.size, 1), p=0.5 * gaps / gaps.sum() + 0.5 / len(gaps))
    errors[rows] += (wavelength >= boundaries) * sampler.sample_normal(scale * config.step)[rows]
    if config.vapour:
        shapes = compute_vapour_bands(wavelength)
        std = scale * config.vapour / np.sqrt(2)  # half of the variance is common to the bands
        depths = sampler.sample_normal(std, len(shapes)) + sampler.sample_normal(std)
        errors += (depths * sampler.sample_bernoulli(_VAPOUR_PROBABILITY)) @ shapes
    return errors
