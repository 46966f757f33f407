"""The damped Gauss-Newton step of Levenberg (1944) and Marquardt (1963)."""

import numpy as np
from numpy.typing import ArrayLike

MAX_DAMPING = 10.0  # steps are then too short to lower the loss


def solve_damped_step(
    normal_matrix: np.ndarray, negative_gradient: np.ndarray, damping: ArrayLike, relative_floor: float = 0.0
) -> np.ndarray:
    """Solve (J'J + damping D) step = -J'r, where D is the diagonal of J'J. Leading axes are independent problems.

    `relative_floor` adds that fraction of D's mean to D, which limits the step of an unknown that has no effect yet.

    >>> solve_damped_step(np.diag([2.0, 4.0]), np.array([2.0, 2.0]), 1.0).round(6).tolist()
    [0.5, 0.25]
    """
    diagonal = normal_matrix.diagonal(axis1=-2, axis2=-1)
    diagonal = diagonal + relative_floor * diagonal.mean(axis=-1, keepdims=True)
    ridge = np.asarray(damping)[..., None] * diagonal + 1e-12  # the constant keeps a zero column solvable
    damped = normal_matrix + ridge[..., None] * np.eye(diagonal.shape[-1])
    return np.linalg.solve(damped, negative_gradient[..., None])[..., 0]


def update_damping(damping: ArrayLike, is_improved: ArrayLike) -> np.ndarray:
    """Return less damping after a step that lowered the loss, and more after one that did not."""
    return np.asarray(damping) * np.where(is_improved, 0.1, 10.0)
