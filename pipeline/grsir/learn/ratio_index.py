"""Refining a ratio index t = b'x / a'x by Levenberg-Marquardt steps on the error of its link g."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from grsir.estimators.levenberg_marquardt import MAX_DAMPING, solve_damped_step, update_damping
from grsir.learn.config import TrainingConfig
from grsir.learn.dataset import AugmentedBatch
from grsir.model.curve import fit_curve
from grsir.model.links import MIN_DENOMINATOR

# In units of the standardised index, whose middle 68 % run from -1 to 1.
_MAX_INDEX, _BANDWIDTH, _DERIVATIVE_STEP = 6.0, 0.6, 0.1
_LINK_TERMS = 5  # a quartic stands in for g in the normal equations


class IndexProblem(NamedTuple):
    """The data of one parameter. Each array has a column for each augmented spectrum."""

    design: np.ndarray  # the scores, and then a row of ones
    hazy_design: np.ndarray  # the first columns of `design` under more haze; there may be none
    angle_terms: np.ndarray  # the cosine of each angle, and its square
    y: np.ndarray
    config: TrainingConfig

    @classmethod
    def from_batch(
        cls, scores: AugmentedBatch, parameter: int, angles: tuple[str, ...], config: TrainingConfig
    ) -> IndexProblem:
        design, hazy_design = (np.vstack([X.T, np.ones(len(X))]).copy() for X in (scores.spectra, scores.hazy_spectra))
        cosines = np.cos(np.radians([scores.geometry[name] for name in angles])).reshape(-1, design.shape[1])
        angle_terms = np.stack([cosines, cosines**2], axis=1).reshape(-1, design.shape[1])
        return cls(design, hazy_design, angle_terms, scores.truth[:, parameter], config)

    def drop_intercept(self) -> IndexProblem:
        """Return the problem of a scale-invariant index, which has no offsets."""
        return self._replace(design=self.design[:-1], hazy_design=self.hazy_design[:-1])

    def build_nuisance_terms(self, index: np.ndarray) -> np.ndarray:
        """Return rows that span what g and the photometric corrections can explain."""
        return np.vstack([np.polynomial.polynomial.polyvander(np.tanh(index / 2), _LINK_TERMS - 1).T, self.angle_terms])

    def remove_angle_effects(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of `angle_terms`, and y less their centred effect."""
        if not self.angle_terms.size:
            return np.empty(0), self.y
        terms = self.build_nuisance_terms(index)
        slopes = np.linalg.lstsq(terms @ terms.T, terms @ self.y)[0][_LINK_TERMS:]
        effects = slopes @ self.angle_terms
        return slopes, self.y - (effects - effects.mean())


class RatioIndex:
    """A standardised ratio index with a quick g, its residuals, and its differences between haze pairs.

    The loss is a pseudo-Huber one, so that the few spectra with gross errors do not steer the index.
    """

    def __init__(self, weights: np.ndarray, problem: IndexProblem) -> None:
        self.problem, self.weights, config = problem, standardize_index(weights, problem.design), problem.config
        denominator, brightness = self.weights[1] @ problem.design, problem.design[0]
        # How far each denominator falls short of a safe one, as a fraction of that.
        self.safe_denominator = config.safe_denominator * np.clip(brightness, config.min_denominator, 1)
        self.shortfalls = np.maximum(1 - denominator / self.safe_denominator, 0)
        self.index, hazy_index = (self._compute_index(design)[0] for design in (problem.design, problem.hazy_design))
        y = problem.remove_angle_effects(self.index)[1]
        self.curve = fit_curve(self.index, y, _BANDWIDTH)
        estimate = self.curve(self.index)
        self.residuals, self.differences = y - estimate, self.curve(hazy_index) - estimate[: len(hazy_index)]
        self.scale = np.abs(self.residuals).mean() + 1e-9
        self.pair_weight = config.consistency_weight / max(len(hazy_index), 1)
        inconsistency = np.sum(self._compute_loss(self.differences) - self.scale)
        barrier = config.barrier_weight * self.scale * np.square(self.shortfalls).mean() / 2
        self.loss = self._compute_loss(self.residuals).mean() + self.pair_weight * inconsistency + barrier

    def build_normal_equations(self, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal matrix and the negative gradient. Their first unknowns are the index's weights."""
        robust_weights, pair_weights = (self.scale / self._compute_loss(x) for x in (self.residuals, self.differences))
        gain, jacobian = self.compute_jacobian(self.problem.design)
        # Without the changes that g can absorb, the steps would be needlessly short.
        weighted = np.vstack([jacobian, self.problem.build_nuisance_terms(self.index)]) * np.sqrt(robust_weights)
        normal_matrix, negative_gradient = weighted @ weighted.T, weighted @ (np.sqrt(robust_weights) * self.residuals)

        unknowns, prior = slice(self.weights.size), precisions * (robust_weights @ gain**2)
        pair_jacobian = self.compute_jacobian(self.problem.hazy_design)[1] - jacobian[:, : len(self.differences)]
        weighted = pair_jacobian * (self.pair_weight * len(robust_weights) * pair_weights)
        normal_matrix[unknowns, unknowns] += weighted @ pair_jacobian.T + np.diag(prior)
        negative_gradient[unknowns] -= weighted @ self.differences + prior * self.weights.ravel()

        columns, unknowns = np.flatnonzero(self.shortfalls), slice(self.weights.shape[1], self.weights.size)
        barrier_jacobian = self.problem.design[:, columns] / self.safe_denominator[columns]
        weighted = barrier_jacobian * (self.problem.config.barrier_weight * self.scale**2)
        normal_matrix[unknowns, unknowns] += weighted @ barrier_jacobian.T
        negative_gradient[unknowns] += weighted @ self.shortfalls[columns]
        return normal_matrix, negative_gradient

    def compute_jacobian(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivative of each estimate by its numerator, and by each of `weights.ravel()`."""
        index, denominator = self._compute_index(design)
        slope = (self.curve(index + _DERIVATIVE_STEP) - self.curve(index - _DERIVATIVE_STEP)) / (2 * _DERIVATIVE_STEP)
        gain = slope / denominator
        return gain, (np.array([gain, -gain * index])[:, None] * design).reshape(self.weights.size, -1)

    def _compute_index(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numerator, denominator = self.weights @ design
        denominator = np.maximum(denominator, self.problem.config.min_denominator)
        return np.clip(numerator / denominator, -_MAX_INDEX, _MAX_INDEX), denominator

    def _compute_loss(self, residuals: np.ndarray) -> np.ndarray:
        return np.sqrt(residuals * residuals + self.scale**2)


def refine_index(weights: np.ndarray, problem: IndexProblem, precision: float) -> RatioIndex:
    """Lower the loss from the starting `weights` (b, a), refitting g after each step.

    `precision` is that of the Gaussian prior on each weight, other than those of the brightness and the intercept.
    """
    best, damping, config = RatioIndex(weights, problem), np.array(problem.config.initial_damping), problem.config
    is_penalized = (np.ptp(problem.design, axis=1) > 0) & (np.arange(len(problem.design)) > 0)
    for _ in range(config.max_refinement_steps):
        normal_matrix, negative_gradient = best.build_normal_equations(np.tile(precision * is_penalized, 2))
        is_improved = False
        while not is_improved and damping < MAX_DAMPING:
            step = solve_damped_step(normal_matrix, negative_gradient, damping)
            candidate = RatioIndex(best.weights + step[: weights.size].reshape(2, -1), problem)
            is_improved = bool(candidate.loss < best.loss)
            damping = update_damping(damping, is_improved)
        if not is_improved:
            break
        best, previous_loss = candidate, best.loss
        if best.loss > (1 - config.refinement_tolerance) * previous_loss:
            break
    return best


def standardize_index(weights: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Rescale an index so that its middle 68 % run from -1 to 1, and the median of any denominator is 1."""
    weights = weights / np.median(weights[1] @ design) if len(weights) > 1 else weights.copy()
    denominator = weights[1] if len(weights) > 1 else np.eye(len(design))[-1]
    low, high = np.quantile(weights[0] @ design / np.maximum(denominator @ design, MIN_DENOMINATOR), [0.16, 0.84])
    weights[0] = (weights[0] - (low + high) / 2 * denominator) / max((high - low) / 2, 1e-30)
    return weights
