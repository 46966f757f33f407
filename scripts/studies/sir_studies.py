"""Repeat the three simulation studies of Bernard-Michel, Gardes & Girard (2008), and draw their four figures.

Usage: python scripts/studies/sir_studies.py docs/images
"""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ortho_group

from grsir import GRSIR
from grsir.cli.printing import print_table
from grsir.estimators.bases import Slices
from grsir.estimators.covariance import decompose
from grsir.estimators.directions import solve_directions

N, P, SLICES, THETA, CUTOFF = 100, 50, 10, 2.0, 20
LOG_TAUS = np.arange(-5.0, 26.0)
THETAS = np.arange(0, 3.01, 0.25)
CUTOFFS = [1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 35, 40, 45, 50]
STYLES = {
    "none": ("SIR", "black", "-"),
    "pca-sir": ("PCA+SIR", "black", "--"),
    "ridge": ("ridge", "#0072B2", "-"),
    "pca-ridge": ("PCA+ridge", "#0072B2", "--"),
    "tikhonov": ("Tikhonov", "#D55E00", "-"),
    "pca-tikhonov": ("PCA+Tikhonov", "#D55E00", "--"),
}


def draw_sample(seed, theta=THETA):
    """Return X, y and the true direction. The index is scaled to unit variance, or the sine would oscillate."""
    rng = np.random.default_rng(seed)
    axes = ortho_group.rvs(P, random_state=rng)
    variances = np.arange(P, 0, -1.0) ** theta
    X = (rng.normal(size=(N, P)) * np.sqrt(variances)) @ axes.T
    direction = axes[:, :5].sum(axis=1) / np.sqrt(5)
    index = X @ direction / np.sqrt(variances[:5].mean())
    return X, np.sin(np.pi * index / 2) + rng.normal(0, 0.03, N), direction


def compute_mean_scores(replications, theta=THETA, cutoff=CUTOFF):
    """Return, for each prior, the mean squared cosine with the true direction at each of LOG_TAUS."""
    scores = {prior: np.zeros(len(LOG_TAUS)) for prior in STYLES}
    for seed in range(replications):
        X, y, truth = draw_sample(seed, theta)
        problem = decompose(X), Slices(SLICES).fit(y).compute_factor(X, y)
        for prior in STYLES:
            estimate = np.array([solve_directions(*problem, prior, tau, cutoff).vectors[0] for tau in np.exp(LOG_TAUS)])
            scores[prior] += (estimate @ truth) ** 2 / replications
    return scores


def select_best_scores(runs):
    return {prior: np.array([run[prior].max() for run in runs]) for prior in STYLES}


def draw_study_figure(x, scores, label, title):
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for prior, (name, colour, line_style) in STYLES.items():
        axes.plot(x, scores[prior], line_style, color=colour, label=name)
    axes.set(xlabel=label, ylabel="mean squared cosine with the truth", ylim=(0, 1), title=title)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def draw_failure_figure():
    X, y, truth = draw_sample(0)
    estimate = GRSIR(prior="none", slices=SLICES).fit(X, y).directions_[0]
    true, estimated = ("true index", X @ truth), ("index from plain SIR", X @ estimate)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    pairs = [(true, ("Y", y)), (estimated, ("Y", y)), (true, estimated)]
    for axes, (horizontal, vertical) in zip(figure.subplots(1, 3), pairs, strict=True):
        axes.plot(horizontal[1], vertical[1], ".", color="#0072B2")
        axes.set(xlabel=horizontal[0], ylabel=vertical[0])
    figure.suptitle(f"Plain SIR on one synthetic sample: squared cosine with the truth {(estimate @ truth) ** 2:.3f}")
    return figure


def compute_default_score(replications):
    samples = map(draw_sample, range(replications))
    return np.mean([(GRSIR().fit(X, y).directions_[0] @ truth) ** 2 for X, y, truth in samples])


@click.command(help=__doc__)
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--replications", type=click.IntRange(min=1), default=100, show_default=True)
def main(output_directory, replications):
    output_directory.mkdir(parents=True, exist_ok=True)
    by_tau = compute_mean_scores(replications)
    by_theta = select_best_scores([compute_mean_scores(replications, theta=theta) for theta in THETAS])
    by_cutoff = select_best_scores([compute_mean_scores(replications, cutoff=cutoff) for cutoff in CUTOFFS])
    studies = [
        (LOG_TAUS, by_tau, "ln tau", "Study 1: strength of the prior (d = 20, theta = 2)"),
        (THETAS, by_theta, "theta", "Study 2: conditioning (d = 20, best tau)"),
        (CUTOFFS, by_cutoff, "cut-off d", "Study 3: cut-off (theta = 2, best tau)"),
    ]
    for number, (x, scores, label, title) in enumerate(studies, 1):
        draw_study_figure(x, scores, label, title).savefig(output_directory / f"sir-study-{number}.png", dpi=100)
        click.echo(f"\n{title}")
        print_table(
            [{label: value} | {STYLES[prior][0]: scores[prior][i] for prior in STYLES} for i, value in enumerate(x)]
        )
    draw_failure_figure().savefig(output_directory / "sir-failure.png", dpi=100)
    click.echo(f"\nGRSIR() with every setting automatic: {compute_default_score(replications):.3f}")


if __name__ == "__main__":
    main()
