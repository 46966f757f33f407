"""Compare SPCR with PCR, PLS and the multi-task lasso on synthetic curves, and follow its errors as n grows.

Usage: python scripts/studies/spcr_simulation.py docs/images
"""

import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.linalg import orth, toeplitz
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, MultiTaskLassoCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from grsir import SPCR
from grsir.cli.printing import print_table

P, TIMES, SIZES = 500, np.linspace(0, 1, 50), [100, 200, 400, 800, 1600]
BETA = np.zeros((P, len(TIMES)))
BETA[[0, 1]], BETA[[10, 11]], BETA[20] = 2 * np.cos(np.pi * TIMES), 2 * np.sin(2 * np.pi * TIMES), 3 * TIMES
COVARIANCE = toeplitz(0.5 ** np.arange(P))


def draw_sample(seed, n):
    rng = np.random.default_rng(seed)
    X = rng.multivariate_normal(np.zeros(P), COVARIANCE, n, method="cholesky")
    noise = rng.multivariate_normal(np.zeros(len(TIMES)), np.exp(-3 * (TIMES[:, None] - TIMES) ** 2), n, method="eigh")
    return X, X @ BETA + noise


def compute_curve_error(model):
    """Return the expected mean squared error against noiseless curves. It is exact, since every model is linear."""
    intercept = model.predict(np.zeros((1, P)))
    coefficient_error = model.predict(np.eye(P)) - intercept - BETA
    return np.mean(intercept**2 + (coefficient_error * (COVARIANCE @ coefficient_error)).sum(axis=0))


def compute_span_error(model):
    """Return the Frobenius distance between the projectors on the estimated and the true directions."""
    estimated, true = orth(model.directions_.T), orth(BETA)
    return np.linalg.norm(estimated @ estimated.T - true @ true.T)


def make_grid_search(estimator, name, values):
    return GridSearchCV(estimator, {name: values}, scoring="neg_mean_squared_error")


def make_tuned_pcr(component_counts):
    return make_grid_search(
        make_pipeline(PCA(svd_solver="full"), LinearRegression()), "pca__n_components", component_counts
    )


def compare_methods(seed_count):
    methods = {
        "SPCR": SPCR(),
        "MultiTaskLassoCV": MultiTaskLassoCV(),
        "PLS": make_grid_search(PLSRegression(scale=False), "n_components", [1, 2, 3, 5, 8, 12, 20]),
        "PCR": make_tuned_pcr([5, 10, 20, 40, 80, 120, 155]),
    }
    for seed in range(seed_count):
        X, Y = draw_sample(seed, 200)
        for name, model in methods.items():
            start = time.perf_counter()
            model.fit(X, Y)
            yield {
                "method": name,
                "seconds to fit": time.perf_counter() - start,
                "curve error": compute_curve_error(model),
            }


def measure_convergence(seed_count):
    for n in SIZES:
        for seed in range(seed_count):
            model = SPCR().fit(*draw_sample(seed, n))
            errors = {"curve error": compute_curve_error(model), "span error": compute_span_error(model)}
            yield {"n": n, **errors, "components": model.n_components_, "predictors": model.support_.sum()}


def print_means(rows, key):
    table = pd.DataFrame(rows).groupby(key, sort=False, as_index=False).mean()
    print_table(table.to_dict("records"))
    click.echo()
    return table


def draw_convergence_figure(table):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    labels = {"curve error": "mean squared error of the curves", "span error": "distance from the true span"}
    for axes, (column, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        axes.loglog(table["n"], table[column], "o-", color="#0072B2")
        axes.set(xlabel="samples n", ylabel=label)
        axes.set_xticks(SIZES, map(str, SIZES))
        axes.set_xticks([], minor=True)
    figure.suptitle(f"SPCR on synthetic curves, p = {P}")
    return figure


@click.command(help=__doc__)
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seeds", "seed_count", type=click.IntRange(min=1), default=10, show_default=True)
@click.option("--only", type=click.Choice(["comparison", "convergence"]), help="Run one of the two parts.")
def main(output_directory, seed_count, only):
    if only != "convergence":
        print_means(compare_methods(seed_count), "method")
    if only != "comparison":
        output_directory.mkdir(parents=True, exist_ok=True)
        draw_convergence_figure(print_means(measure_convergence(seed_count), "n")).savefig(
            output_directory / "spcr-convergence.png", dpi=100
        )


if __name__ == "__main__":
    main()
