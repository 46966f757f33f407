"""A scattering layer of finite optical depth, such as frost or haze, tabulated by the doubling method."""

import math
from functools import lru_cache
from itertools import product
from threading import Lock
from typing import NamedTuple

import numpy as np

from forward_models.optics.hapke import compute_henyey_greenstein
from forward_models.optics.surface import Surface, build_gauss_rule
from forward_models.values import PerSample

# The axes of the tables. The directions are Gauss nodes, plus the vertical with zero weight.
_COSINES, _WEIGHTS = (np.r_[axis, vertical] for axis, vertical in zip(build_gauss_rule(20), (1, 0), strict=True))
_INITIAL_DEPTHS = 2.0 ** (-12 + np.arange(4) / 4)
_THIN_DOUBLINGS, _MAX_DOUBLINGS = 15, 24  # tables up to an optical depth of 6.7, or of 3,400
_DEPTHS = np.r_[0, np.outer(2.0 ** np.arange(_MAX_DOUBLINGS), _INITIAL_DEPTHS).ravel()]
_ALBEDO_STEPS = 32  # uniform in (1 - albedo)^(1/4), because a deep layer darkens fastest near an albedo of 1
_ASYMMETRIES = tuple(np.linspace(0, 0.8, 9).tolist())  # used only if the asymmetry varies
_FOURIER_TOLERANCE = 0.005

Stencil = list[tuple[np.ndarray, np.ndarray]]
"""The indices along one axis of a table that contribute to each sample, with their weights as columns."""

_HEMISPHERE: Stencil = [
    (np.array([index]), np.array([[weight]], np.float32)) for index, weight in enumerate(2 * _WEIGHTS * _COSINES)
]
_TABLE_LOCK = Lock()  # so that concurrent threads do not each compute the same table


class LayerOptics(NamedTuple):
    """A layer's own reflectance factor, its total transmissions down and up, and its spherical albedo."""

    reflectance: np.ndarray
    down: np.ndarray
    up: np.ndarray
    spherical: np.ndarray

    def add_substrate(self, substrate: np.ndarray) -> np.ndarray:
        """Return R = Rp + Td Tu A / (1 - S A), for a Lambertian substrate of reflectance A."""
        return self.reflectance + self.down * self.up * substrate / (1 - self.spherical * np.minimum(substrate, 0.9999))


def compute_layer_optics(
    depth: PerSample,
    albedo: np.ndarray,
    asymmetry: PerSample,
    geometry: Surface,
    albedo_range: tuple[float, float] = (0, 1),
) -> LayerOptics:
    """Return the optics (sample, wavelength) of a layer of optical `depth`, at the angles of `geometry`.

    `albedo` is that of single scattering at each wavelength, and `asymmetry` that of a Henyey-Greenstein phase
    function. Single scattering is exact, and multiple scattering is a Fourier series in the azimuth. A narrower
    `albedo_range`, which must contain `albedo`, makes the tables cheaper.
    """
    mu0, mu = geometry.cosines
    asymmetries = (float(np.max(asymmetry)),) if np.ptp(asymmetry) == 0 else _ASYMMETRIES
    doublings = _THIN_DOUBLINGS if np.max(depth) <= _DEPTHS[_THIN_DOUBLINGS * _INITIAL_DEPTHS.size] else _MAX_DOUBLINGS
    table_steps = _find_albedo_steps(_locate_albedo(np.array(albedo_range)))
    position = _locate_albedo(np.atleast_2d(albedo))
    steps = _find_albedo_steps(position)

    def get_tables(order: int) -> list[np.ndarray]:
        with _TABLE_LOCK:
            tables = _tabulate(asymmetries, order, doublings, table_steps)
        return [table[..., steps.start - table_steps.start : steps.stop - table_steps.start] for table in tables]

    layer = [_locate(asymmetry, np.array(asymmetries)), _locate(depth, _DEPTHS)]
    sun = _HEMISPHERE if geometry.quantity == "spherical_albedo" else _locate(mu0, _COSINES)
    observer = _HEMISPHERE if geometry.is_albedo else _locate(mu, _COSINES)
    multiple, transmitted, spherical = get_tables(0)
    scattered = _interpolate(multiple, [*layer, sun, observer])
    for order in range(1, _find_max_order(asymmetries[-1], geometry) + 1):
        harmonic = _interpolate(get_tables(order)[0], [*layer, sun, observer])
        scattered = scattered + harmonic * (2 * np.cos(order * np.radians(180 - geometry.azimuth)))
    curves = [
        scattered,
        _interpolate(transmitted, [*layer, sun]),
        _interpolate(transmitted, [*layer, observer]),
        _interpolate(spherical, layer),
    ]
    reflectance, down, up, spherical_albedo = _interpolate_albedo(curves, position - steps.start)

    def compute_single(direction: Surface) -> np.ndarray:
        phase_function = compute_henyey_greenstein(asymmetry, -np.cos(np.radians(direction.phase)))
        return _compute_single_scattering(depth, phase_function, *direction.cosines)

    return LayerOptics(reflectance + albedo * geometry.average(compute_single), down, up, spherical_albedo)


def _find_max_order(asymmetry: float, geometry: Surface) -> int:
    """Return the last Fourier order needed: the terms decay about as (asymmetry sin i sin e)^order."""
    ratio = asymmetry * np.max(np.sin(np.radians(geometry.incidence)) * np.sin(np.radians(geometry.emergence)))
    return int(np.log(_FOURIER_TOLERANCE) / np.log(ratio)) if ratio > 0 and not geometry.is_albedo else 0


def _compute_single_scattering(
    depth: PerSample, phase_function: PerSample, mu0: PerSample, mu: PerSample
) -> np.ndarray:
    return phase_function * -np.expm1(-depth * (1 / mu0 + 1 / mu)) / (4 * (mu0 + mu))


def _locate_albedo(albedo: np.ndarray) -> np.ndarray:
    return np.sqrt(np.sqrt(np.clip(1 - albedo, 0, 1))) * _ALBEDO_STEPS


def _find_albedo_steps(position: np.ndarray) -> range:
    """Return the indices of the albedo axis that bracket every position."""
    return range(min(int(position.min()), _ALBEDO_STEPS - 1), min(int(position.max()) + 1, _ALBEDO_STEPS) + 1)


def _locate(values: PerSample, axis: np.ndarray) -> Stencil:
    """Return the stencil of linear interpolation, with one row only if all the values are equal."""
    values = np.ravel(values)
    position = np.interp(values if np.ptp(values) else values[:1], axis, np.arange(axis.size)).astype(np.float32)
    lower = np.floor(position)
    weight = (position - lower)[:, None]
    stencil = [(lower.astype(int), 1 - weight), (np.ceil(position).astype(int), weight)]
    return stencil if weight.any() else stencil[:1]


def _interpolate(table: np.ndarray, stencils: list[Stencil]) -> np.ndarray:
    """Apply a stencil to each axis but the last, which is the albedo's. Return (sample or 1, albedo)."""
    varying: list[Stencil] = []
    for stencil in stencils:
        if stencil[0][0].size > 1:
            varying.append(stencil)
            continue
        # An axis that is the same for all samples is reduced once.
        leading = (slice(None),) * len(varying)
        slices = (table[*leading, index[0]] * weight.item() for index, weight in stencil)
        table = sum(slices, start=next(slices))
    total = np.zeros((1, 1), np.float32)
    for corner in product(*varying):
        total = total + table[tuple(index for index, _ in corner)] * math.prod(weight for _, weight in corner)
    return total


def _interpolate_albedo(curves: list[np.ndarray], position: np.ndarray) -> list[np.ndarray]:
    """Interpolate each sample's curves (sample or 1, albedo) at its positions (sample or 1, wavelength)."""
    curves = list(np.broadcast_arrays(*curves))
    row_count, step_count = curves[0].shape
    lower = np.minimum(np.floor(position), step_count - 2)
    indices, weight = lower.astype(int) + step_count * np.arange(row_count)[:, None], position - lower
    return [curve.take(indices) + weight * np.diff(curve.ravel()).take(indices) for curve in curves]


@lru_cache(maxsize=64)
def _tabulate(asymmetries: tuple[float, ...], order: int, doublings: int, albedo_steps: range) -> list[np.ndarray]:
    """Return multiple scattering, transmission and spherical albedo, on (asymmetry, depth, cosines..., albedo).

    `order` is that of the Fourier series. Above 0, only the first table is meaningful.
    """
    albedo = 1 - (np.array(albedo_steps) / _ALBEDO_STEPS) ** 4
    tables = zip(*(_run_doubling(asymmetry, order, doublings, albedo) for asymmetry in asymmetries), strict=True)
    return [np.ascontiguousarray(np.moveaxis(np.array(table, np.float32), 2, -1)) for table in tables]


def _run_doubling(asymmetry: float, order: int, doublings: int, albedo: np.ndarray) -> list[np.ndarray]:
    """Start from layers thin enough to scatter only once, and repeatedly add each to a copy of itself.

    The matrices map the incident flux along each direction (column) to the emergent flux along each (row).
    """
    albedo = albedo[:, None, None]
    backward, forward = _compute_phase_terms(asymmetry, order)
    # The vertical needs a non-zero weight to be observed, but one too small to carry any flux.
    weights = np.maximum(_WEIGHTS, 1e-12)[:, None]
    identity = np.eye(_COSINES.size)
    # The part of the forward peak that the quadrature omits is transmitted directly, which conserves energy.
    truncated = 1 - (weights * sum(_compute_phase_terms(asymmetry, 0))).sum(axis=0) / 2
    extinction = _INITIAL_DEPTHS[:, None, None, None] / _COSINES
    r = extinction * albedo * weights * backward / 2
    t = identity * (1 - extinction) + extinction * albedo * (weights * forward / 2 + identity * truncated)
    rows = [(0 * r[:1].astype(np.float32), np.ones_like(t[:1, :, 0]), 0 * t[:1, :, 0, 0])]  # zero depth
    for doubling in range(doublings):
        if doubling:
            inward = np.linalg.solve(identity - r @ r, t)
            r, t = r + t @ r @ inward, t @ inward
        depth = 2.0**doubling * _INITIAL_DEPTHS[:, None, None, None]
        single = albedo * _compute_single_scattering(depth, backward, _COSINES, _COSINES[:, None])
        multiple = r / (2 * weights * _COSINES[:, None]) - single
        rows.append((multiple.astype(np.float32), t.sum(axis=-2), r.sum(axis=-2) @ (2 * _WEIGHTS * _COSINES)))
    return [np.concatenate(table) for table in zip(*rows, strict=True)]


def _compute_phase_terms(asymmetry: float, order: int) -> list[np.ndarray]:
    """Return a Fourier term of the phase function between all pairs of directions, for reflection and transmission."""
    sines, azimuths = np.sqrt(1 - _COSINES**2), (np.arange(48)[:, None, None] + 0.5) * np.pi / 48
    vertical, horizontal = np.outer(_COSINES, _COSINES), np.outer(sines, sines) * np.cos(azimuths)
    return [
        np.mean(compute_henyey_greenstein(asymmetry, horizontal + sign * vertical) * np.cos(order * azimuths), axis=0)
        for sign in (-1, 1)
    ]
