"""Areal mixing, residual atmospheric bands and instrument errors, applied to finished spectra."""

from dataclasses import dataclass

import numpy as np

from forward_models.sampling import GaussianProcess, RandomSampler
from forward_models.values import PerSample

_MIN_TRANSMISSION = 0.2  # a correction of a more opaque band is meaningless, so it is not amplified further
_LN_K_STD = 0.3  # about the difference between two laboratories' tables of one ice
_CONTINUUM_FACTOR = 1.05  # R0, the level with no absorption, over a spectrum's maximum
_BROADENING = (-0.02, 0.1)  # the multiples of the second difference that widths of 0.85 to 1.45 times nominal add
_VAPOUR_BANDS_UM = ((0.94, 0.02), (1.13, 0.022), (1.38, 0.035), (1.87, 0.045))  # centres and standard deviations
_MAX_BASIS_SIZE = 200


def mix_background(spectra: np.ndarray, background: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Return the areal mixtures (1 - fraction) spectra + fraction background.

    `spectra` is (sample, channel). `background` is one spectrum or one for each sample, and likewise `fraction`.
    """
    fraction = np.asarray(fraction, spectra.dtype).reshape(-1, 1)
    mixed = (1 - fraction) * spectra
    mixed += fraction * np.asarray(background, spectra.dtype)
    return mixed


def compute_transmittance(transmission: np.ndarray, power: PerSample) -> np.ndarray:
    """Return transmission^power: a power of 1 is an uncorrected atmosphere, and below 0 an over-correction."""
    exponent = power * np.log(np.maximum(transmission, _MIN_TRANSMISSION))
    return np.exp(exponent, out=exponent)


@dataclass
class InstrumentEffects:
    """Everything that separates a surface's spectrum from the recorded one, except noise.

    Each field is a scalar, a column with a value for each sample, or None for no effect. `ground` and `transmission`
    are spectra, and `ripple`, the logarithm of any other multiplicative error, has a value for each channel.
    """

    ground: np.ndarray | None = None
    ground_share: PerSample | None = None
    transmission: np.ndarray | None = None
    power: PerSample | None = None
    shift_um: PerSample | None = None
    gain: PerSample = 0.0  # a logarithm
    tilt: PerSample = 0.0  # the slope of that logarithm, per micrometre
    ripple: np.ndarray | None = None
    offset: PerSample = 0.0


def apply_instrument_effects(spectra: np.ndarray, wavelength: np.ndarray, effects: InstrumentEffects) -> np.ndarray:
    """Return spectra (sample, channel) as they are recorded. Training and `compare` share this function.

    With R' = ((1 - share) R + share ground) transmission^power, the record is
    (R' + shift dR'/dL) exp(gain + tilt (L - mean L) + ripple) + offset.
    """
    wavelength = wavelength.astype(spectra.dtype)
    if effects.ground is not None and effects.ground_share is not None:
        recorded = mix_background(spectra, effects.ground, np.asarray(effects.ground_share))
    else:
        recorded = spectra.copy()
    # Training passes large batches, so the remaining steps work in place and share one buffer.
    buffer = np.empty_like(recorded)
    if effects.transmission is not None and effects.power is not None:
        recorded *= compute_transmittance(effects.transmission, effects.power)
    if effects.shift_um is not None:
        np.subtract(recorded[:, 2:], recorded[:, :-2], out=buffer[:, 1:-1])
        buffer[:, [0, -1]] = 2 * (recorded[:, [1, -1]] - recorded[:, [0, -2]])
        buffer *= 0.5 / np.gradient(wavelength)
        buffer *= effects.shift_um
        recorded += buffer
    np.multiply(effects.tilt, wavelength - wavelength.mean(), out=buffer)
    buffer += effects.gain
    if effects.ripple is not None:
        buffer += effects.ripple
    recorded *= np.exp(buffer, out=buffer)
    recorded += effects.offset
    return recorded


def sample_smooth_functions(
    wavelength: np.ndarray, scale_um: float, count: int, rng: np.random.Generator, std: PerSample = 1.0
) -> np.ndarray:
    """Return `count` random functions of wavelength, with a correlation length of about `scale_um`."""
    scale_um = max(scale_um, np.ptp(wavelength) / _MAX_BASIS_SIZE)
    return GaussianProcess(wavelength, {scale_um: 1}).sample(RandomSampler(count, rng), std)


def scale_absorption(spectra: np.ndarray, log_error: PerSample) -> np.ndarray:
    """Return spectra (sample, channel) as they would be if k were multiplied by exp(`log_error`).

    For weak absorption R = R0 exp(-c sqrt(k D)), so an error d in ln k turns R into R0 (R / R0)^exp(d / 2).
    """
    continuum = _CONTINUUM_FACTOR * np.maximum(spectra.max(axis=1, keepdims=True), 1e-4)
    exponent = np.log(np.maximum(spectra / continuum, 1e-4))
    exponent *= np.exp(np.asarray(log_error, spectra.dtype) / 2)
    return continuum * np.exp(exponent, out=exponent)


def perturb_physics(
    spectra: np.ndarray, wavelength: np.ndarray, strength: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Randomise the physics of spectra (sample, channel) that have no recipe. `strength` has a value for each.

    Each gets a random error in ln k, and an error in the widths of the channels, which adds a multiple of the
    spectrum's second difference.
    """
    rows, result = np.flatnonzero(strength), spectra.copy()
    sampler, strength = RandomSampler(rows.size, rng), strength[rows, None].astype(np.float32)
    scales = np.ptp(wavelength) * np.array([0.02, 0.1, 0.5, np.inf])
    process = GaussianProcess(wavelength, dict.fromkeys(scales.tolist(), 1 / scales.size))
    selected = scale_absorption(spectra[rows], process.sample(sampler, strength * _LN_K_STD))
    selected[:, 1:-1] += strength * sampler.sample_uniform(*_BROADENING) * np.diff(selected, 2)
    result[rows] = selected
    return result


def compute_vapour_bands(wavelength: np.ndarray) -> np.ndarray:
    """Return (band, channel): the shapes, each of height 1, of the residual bands of Earth's water vapour."""
    centres, widths = np.array(_VAPOUR_BANDS_UM).T[..., None]
    return np.exp(-np.minimum(0.5 * np.square((wavelength - centres) / widths), 30)).astype(np.float32)
