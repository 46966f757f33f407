"""Printing the scores of a model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import click

from grsir.cli.printing import print_table

if TYPE_CHECKING:
    from grsir.model.model import Model


def print_scores(scores: list[dict[str, Any]], label: str = "parameter") -> None:
    """Print a row for each score, and a legend. Those of training have a baseline, a precision and a contrast."""
    print_table([_format_score(score, label) for score in scores])
    click.echo("error: RMS error over the parameter's standard deviation (0 is perfect, 1 is no better than a guess)")
    if "knn_error" in scores[0]:
        click.echo("neighbours: that error for the k nearest neighbours in the database, on the same spectra")
        click.echo("bias, flagged: under randomised physics, which is skewed and far worse than good data")
        click.echo("precision: the standard deviation from noise alone")
        click.echo("contrast: 90 % of the differences between two pixels of a scene are right to within this")
        click.echo("          A feature of a map is real if it is clearly larger")


def _format_score(score: dict[str, Any], label: str) -> dict[str, Any]:
    is_log = score["scale"] == "log"
    size = ".1%" if is_log else ".3g"
    row = {label: score[label], "error": score["error"]}
    if "knn_error" in score:
        row["neighbours"] = score["knn_error"]
    else:
        row |= {"RMSE": score["rmse"], "R2": score["r2"]}
    row |= {"median error": format(score["median_error"], size), "bias": format(score["bias"], "+" + size)}
    if "contrast" in score:
        row["precision"] = format(score["precision"], size)
        row["contrast"] = f"x{math.exp(score['contrast']):.2f}" if is_log else format(score["contrast"], size)
    return row | {"90% interval covers": f"{score['coverage']:.1%}", "flagged": f"{score['flagged']:.1%}"}


def describe_model(model: Model) -> str:
    count = model.index_count
    method = "one index and its link g" if count == 1 else f"{count} indices and a network"
    return f"Trained on {len(model.bands.wavelength)} bands, with {method}. On augmented held-out spectra:"
