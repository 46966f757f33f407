"""The estimator's links from indices to the response."""

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV

from grsir.model.curve import Curve

_MAX_LANDMARKS = 200
_MAX_SEARCH_ROWS = 2000
_PENALTIES = np.geomspace(1e-7, 100, 19)


def extrapolate_curve(curve: Curve) -> Curve:
    """Extend a curve by a tenth at each end, along the mean slope of its outer quarter.

    Two in n + 1 new samples fall outside the training range, so a constant link there is costly for small n.
    """
    values, cells = curve.values, len(curve.values) - 1
    quarter, steps = max(1, cells // 4), np.arange(1, cells // 10 + 1)
    before = values[0] + (values[0] - values[quarter]) / quarter * steps[::-1]
    after = values[-1] + (values[-1] - values[-1 - quarter]) / quarter * steps
    margin = (curve.stop - curve.start) * len(steps) / cells
    return Curve(curve.start - margin, curve.stop + margin, np.concatenate([before, values, after]))


class KernelRidgeLink:
    """A plane plus Gaussian-kernel ridge regression, with the kernel's width and the penalty chosen by leave-one-out.

    It is constant outside the range of the training indices.
    """

    def __init__(self, indices: np.ndarray, y: np.ndarray) -> None:
        self.low, self.high, self.scale = indices.min(axis=0), indices.max(axis=0), indices.std(axis=0)
        self.limits = y.min(), y.max()
        subsample = slice(None, None, -(-len(y) // _MAX_SEARCH_ROWS))
        gammas = np.geomspace(0.03, 3, 5) / indices.shape[1]
        self._fit_ridge(
            indices, y, max(gammas, key=lambda gamma: self._fit_ridge(indices[subsample], y[subsample], gamma))
        )

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        return np.clip(self.ridge.predict(self._build_features(np.clip(indices, self.low, self.high))), *self.limits)

    def _fit_ridge(self, indices: np.ndarray, y: np.ndarray, gamma: float) -> float:
        self.kernel = Nystroem(gamma=gamma, n_components=min(_MAX_LANDMARKS, len(y)), random_state=0)
        self.kernel.set_output(transform="default").fit(indices / self.scale)
        self.ridge = RidgeCV(_PENALTIES).fit(self._build_features(indices), y)
        return self.ridge.best_score_

    def _build_features(self, indices: np.ndarray) -> np.ndarray:
        standardised = indices / self.scale
        return np.hstack([standardised, self.kernel.transform(standardised)])
