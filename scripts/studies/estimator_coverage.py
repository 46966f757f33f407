"""Measure the coverage of GRSIR's 90 % intervals, on synthetic data with known directions.

Usage: python scripts/studies/estimator_coverage.py [REPLICATES]
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np

from grsir import GRSIR


class Design(NamedTuple):
    """Normal predictors of correlation `rho` ** |j - k|, and y = link(b'X) + noise, for `n` independent samples."""

    n: int
    p: int
    rho: float = 0.0
    kind: str = "tanh"
    scans: int = 1  # rows for each sample, which differ by a little noise in X

    @property
    def directions(self):
        b = np.zeros((2, self.p))
        b[0, :3], b[1, 3:5] = np.array([2, -2, 1]) / 3, [0.6, 0.8]
        return b[: 1 + (self.kind == "two indices")]

    def draw_sample(self, rng, n):
        lags = np.abs(np.subtract.outer(np.arange(self.p), np.arange(self.p)))
        X = rng.normal(size=(n, self.p)) @ np.linalg.cholesky(self.rho**lags).T
        first, last, noise = X @ self.directions[0], X @ self.directions[-1], rng.normal(size=n)
        y = {
            "linear": first + 0.5 * noise,
            "tanh": np.tanh(first) + 0.15 * noise,
            "growing noise": np.exp(0.6 * first + 0.2 * noise),
            "heavy tails": first + first**3 / 5 + 0.3 * rng.standard_t(3, n),
            "two indices": first / (0.5 + (last + 1.5) ** 2) + 0.1 * noise,
        }[self.kind]
        groups = np.repeat(np.arange(n), self.scans)
        return X[groups] + (self.scans > 1) * rng.normal(0, 0.05, (len(groups), self.p)), y[groups], groups


DESIGNS = [
    Design(50, 5, kind="linear"),
    Design(200, 8),
    Design(1000, 10, 0.5),
    Design(300, 20, 0.8),
    Design(300, 8, kind="growing noise"),
    Design(300, 8, 0.5, "heavy tails"),
    Design(60, 6, scans=4),
    Design(500, 6, kind="two indices"),
    Design(100, 30, 0.5),
    Design(60, 100, 0.5, "linear"),
]


def measure_coverage(design, replicates, resamples=200, **settings):
    """Return the intervals' coverage of new responses, of the true coefficients, and of the nonzero ones."""
    coverages = []
    for seed in range(replicates):
        rng, truth = np.random.default_rng(seed), design.directions
        (X, y, groups), (new_X, new_y, _) = design.draw_sample(rng, design.n), design.draw_sample(rng, 500)
        model = GRSIR(len(truth), **settings).fit(X, y, groups if design.scans > 1 else None)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            (low, high), table = model.predict_interval(new_X).T, model.summary(resamples=resamples)
        truth = (truth * np.sign((truth * model.directions_).sum(axis=1, keepdims=True))).ravel()
        is_covered = ((table["low"] <= truth) & (truth <= table["high"])).to_numpy()
        coverages.append([np.mean((low <= new_y) & (new_y <= high)), is_covered.mean(), is_covered[truth != 0].mean()])
    return np.mean(coverages, axis=0)


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    print("| Design | n | p | Correlation | New y | Coefficients | Nonzero coefficients |\n" + "| --- " * 7 + "|")
    for design in DESIGNS:
        name = design.kind + (f", {design.scans} scans of each sample" if design.scans > 1 else "")
        cells = " | ".join(f"{100 * value:.0f} %" for value in measure_coverage(design, replicates))
        print(f"| {name} | {design.n} | {design.p} | {design.rho} | {cells} |", flush=True)
