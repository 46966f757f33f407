"""Many small bounded least-squares problems at once. One call of SciPy's solver for each pixel is far too slow."""

from collections.abc import Callable

import numpy as np

from grsir.estimators.levenberg_marquardt import solve_damped_step, update_damping

_MAX_ITERATIONS = 10
_FINITE_DIFFERENCE_STEP = 0.005  # well above float32 rounding
_CONVERGENCE_TOLERANCE = 0.02  # the relative change of a sum of squares
_MAX_UNCONVERGED_FRACTION = 0.05
_RELATIVE_FLOOR = 1e-3  # of the damping: an unknown may have no effect yet

VectorFunction = Callable[[np.ndarray], np.ndarray]


def solve_least_squares(compute_residuals: VectorFunction, initial_values: np.ndarray) -> np.ndarray:
    """Return the unknowns (problem, unknown), each from 0 to 1, that minimise each problem's sum of squares.

    `compute_residuals` maps unknowns (..., problem, unknown) to an array (..., problem, residual). The method is
    Levenberg-Marquardt with an active set, and a step that gives NaN is rejected.

    >>> solve_least_squares(lambda x: x - np.array([[0.2, 1.5]]), np.full((1, 2), 0.5)).round(3).tolist()
    [[0.2, 1.0]]
    """
    solution, (problem_count, unknown_count) = initial_values.copy(), initial_values.shape
    if not unknown_count:
        return solution
    residuals, damping = compute_residuals(solution), np.full(problem_count, 1e-2)
    for _ in range(_MAX_ITERATIONS):
        jacobian = estimate_jacobian(compute_residuals, solution, residuals)
        negative_gradient = -(jacobian @ np.nan_to_num(residuals)[..., None])[..., 0]
        is_active = np.where(negative_gradient > 0, solution >= 1, solution <= 0)
        jacobian[is_active], negative_gradient[is_active] = 0, 0
        step = solve_damped_step(jacobian @ jacobian.mT, negative_gradient, damping, _RELATIVE_FLOOR)
        candidate = np.clip(solution + step, 0, 1)
        candidate_residuals = compute_residuals(candidate)
        cost, candidate_cost = np.square(residuals).sum(axis=1), np.square(candidate_residuals).sum(axis=1)
        is_improved = candidate_cost < cost
        solution[is_improved], residuals[is_improved] = candidate[is_improved], candidate_residuals[is_improved]
        damping = update_damping(damping, is_improved)
        if np.mean(np.abs(candidate_cost - cost) > _CONVERGENCE_TOLERANCE * cost) < _MAX_UNCONVERGED_FRACTION:
            break
    return solution


def estimate_jacobian(function: VectorFunction, unknowns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the derivatives (problem, unknown, value) of a `function` that has these `values` at these `unknowns`."""
    steps = np.where(unknowns > 0.5, -_FINITE_DIFFERENCE_STEP, _FINITE_DIFFERENCE_STEP)
    changes = function(unknowns + steps * np.eye(unknowns.shape[1])[:, None]) - values  # all the steps in one call
    return np.nan_to_num(changes.swapaxes(0, 1) / steps[..., None])
