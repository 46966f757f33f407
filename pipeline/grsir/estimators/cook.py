"""Maximum-likelihood estimates in Cook's model X = mu + c(Y) V b + e, with e ~ N(0, V) and c(y) = s(y)'c."""

from typing import NamedTuple

import numpy as np

from grsir.estimators.bases import compute_whitener
from grsir.estimators.covariance import Decomposition


class CookModel(NamedTuple):
    mean: np.ndarray
    coefficients: np.ndarray
    signal_to_noise: float
    total: Decomposition  # of S
    signal: np.ndarray  # V = S - signal signal', which is p x p and so is formed only on request

    def compute_covariance(self) -> np.ndarray:
        variances, axes = self.total
        return (axes * variances) @ axes.T - np.outer(self.signal, self.signal)


def fit_cook_model(
    X: np.ndarray, functions: np.ndarray, total: Decomposition, direction: np.ndarray, eigenvalue: float
) -> CookModel:
    """Complete the model from its direction b and eigenvalue lambda, estimated with any prior or none."""
    mean = X.mean(axis=0)
    index = X @ direction - mean @ direction
    variance = index.var()  # b'Sb
    Sb = total.axes @ (total.variances * (direction @ total.axes))
    whitener = compute_whitener(functions)
    explained = whitener.T @ ((functions - functions.mean(axis=0)).T @ index) / len(X)  # its squared length is b'Gb
    # lambda = b'Gb / ((1 + eta) b'Sb), which gives the prior's shrinkage 1 / (1 + eta) without inverting O.
    shrinkage = eigenvalue * variance / (explained @ explained) if explained.any() else 1.0
    unexplained = max(1 - eigenvalue, float(np.finfo(float).eps))  # V b = (1 - lambda) S b
    coefficients = shrinkage * (whitener @ explained) / (unexplained * variance)
    mean = mean - (functions.mean(axis=0) @ coefficients) * unexplained * Sb
    return CookModel(mean, coefficients, float(eigenvalue / unexplained), total, np.sqrt(eigenvalue / variance) * Sb)
