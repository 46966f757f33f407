"""The polynomial correction of the cross-talk between parameters, and of the bias that randomised physics leaves.

One index cannot ignore the other parameters, but their own indices measure them. So each estimate's residual is
regressed on a polynomial of all the estimates of its terrain, mainly on the forward model's own spectra.
"""

from dataclasses import replace
from math import comb

import numpy as np

from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import TrainingSet
from grsir.learn.single_index import estimate_error_scale
from grsir.model.links import CurveLink
from grsir.model.polynomial import Polynomial, centre_estimates, expand_monomials


def add_cross_talk_correction(
    link: CurveLink, basis: np.ndarray, nominal: TrainingSet, randomized: TrainingSet, rng: np.random.Generator
) -> CurveLink:
    """Return `link`, which reads scores on `basis`, with the correction and with error scales to match it.

    `nominal` has the forward model's own spectra, and `randomized` those that `link` was fitted on.
    """
    config, polynomials, error_scales = randomized.config, [], list(link.error_scales)
    for parameters in randomized.group_parameters().values():
        subsets = [dataset.select_labelled(parameters[0]) for dataset in (nominal, randomized)]
        batches = [subset.sample_batch(subset.limit_draws(config.polynomial_draws), rng) for subset in subsets]
        estimates = np.hstack(
            [link(link.project(batch.spectra @ basis.T), batch.geometry).estimate for batch in batches]
        )
        residuals = np.vstack([batch.truth for batch in batches]).T[parameters] - estimates[parameters]
        nominal_count, randomized_count = (len(batch.truth) for batch in batches)
        weights = np.repeat(
            [1, config.randomized_weight * nominal_count / randomized_count], [nominal_count, randomized_count]
        )
        sample_count = subsets[0].sample_count
        polynomials.append(fit_polynomial(estimates, parameters, residuals, weights, sample_count, config, robust=True))

        residuals = (residuals - polynomials[-1](estimates))[:, nominal_count:]
        for parameter, errors in zip(parameters, residuals, strict=True):
            error_scales[parameter] = estimate_error_scale(errors)
    return replace(link, cross_talk=tuple(polynomials), error_scales=tuple(error_scales))


def fit_polynomial(
    estimates: np.ndarray,
    input_rows: list[int],
    targets: np.ndarray,
    weights: np.ndarray,
    sample_count: int,
    config: TrainingConfig,
    *,
    robust: bool = False,
) -> Polynomial:
    """Regress `targets` (output, draw) on a polynomial of `estimates[input_rows]`, by weighted ridge regression.

    The degree is the highest that `sample_count` independent samples support. With `robust`, each output minimises a
    pseudo-Huber loss, by iteratively reweighted least squares.
    """
    max_monomials = min(config.max_monomials, sample_count / config.min_samples_per_monomial)
    degrees = range(config.max_polynomial_degree, 1, -1)
    degree = next((degree for degree in degrees if comb(len(input_rows) + degree, degree) <= max_monomials), 1)
    monomials = expand_monomials(centre_estimates(estimates[input_rows]).astype(float), degree)

    def solve(y: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        weighted = monomials * row_weights
        ridge = config.polynomial_ridge * row_weights.sum() / sample_count * np.eye(len(monomials))
        return np.linalg.solve(weighted @ monomials.T + ridge, weighted @ y.T).T

    coefficients = solve(targets, weights)
    for _ in range(config.robust_iterations if robust else 0):
        for row, residuals in enumerate(targets - coefficients @ monomials):
            scale = np.median(np.abs(residuals)) + 1e-12
            coefficients[row] = solve(targets[row], weights / np.sqrt(1 + np.square(residuals / scale)))
    return Polynomial(tuple(input_rows), degree, coefficients.astype(np.float32))
