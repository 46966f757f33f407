"""The SPCR workflow: fit a sample of curves, cross-validate the fit, and write the results."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_random_state

from grsir.estimators.spcr import SPCR, compute_quadrature_weights
from grsir.estimators.validation import split_groups
from grsir.figures.curves import draw_curves_figure
from grsir.figures.saving import save_figure
from grsir.io.tables.curve_tables import CurveSample
from grsir.io.tables.writing import write_table

logger = logging.getLogger(__name__)

TABLES = ("coefficients.csv", "fitted_curves.csv", "selected_predictors.csv", "cross_validation.csv")
FIGURE = "spcr.png"


def report_spcr(
    model: SPCR, sample: CurveSample, output_directory: Path, provenance: dict[str, Any], *, overwrite: bool = True
) -> dict[str, Any]:
    """Fit `model`, write TABLES and FIGURE in `output_directory`, and return a summary."""
    _, names, X, times, Y = sample
    deviations = X.std(axis=0)
    if not model.scale and deviations.max() > 30 * deviations[np.ptp(X, axis=0) > 0].min(initial=np.inf):
        logger.warning("The predictors' standard deviations differ over 30-fold, which favours some. See `scale=True`.")
    model.fit(X, Y, times)
    weights = compute_quadrature_weights(times)
    effects = deviations * np.sqrt(np.average(model.coef_**2, axis=0, weights=weights))
    ranked = [index for index in np.argsort(-effects, kind="stable") if model.support_[index]]
    selected = [names[index] for index in ranked]
    coefficients = pd.DataFrame(model.coef_[:, ranked], index=times, columns=selected)
    by_time = _compute_nested_cv_errors(model, sample)
    errors = {name: float(np.average(by_time[name], weights=weights)) for name in by_time}
    if errors["SPCR"] >= errors["mean curve"]:
        logger.warning("On held-out samples the fit does no better than the mean curve. Do not rely on its selection.")
    by_count = {f"SPCR, K = {count}": error for count, error in enumerate(model.cv_errors_, 1)}
    curves = pd.DataFrame({"time": times, "intercept": model.intercept_})
    tables = [
        pd.concat([curves, coefficients.reset_index(drop=True)], axis=1),
        pd.DataFrame(model.predict(X), index=sample.labels, columns=times).reset_index(names="sample"),
        pd.DataFrame({"predictor": selected, "effect": effects[ranked]}),
        pd.DataFrame((errors | by_count).items(), columns=["model", "mean_squared_error"]),
    ]
    figure = draw_curves_figure(coefficients, by_time)
    for name, table in zip(TABLES, tables, strict=True):
        write_table(table, output_directory / name, provenance, overwrite=overwrite)
    save_figure(figure, output_directory / FIGURE, provenance, overwrite=overwrite)
    return {
        "samples": len(X),
        "predictors": len(names),
        "times": len(times),
        "components": model.n_components_,
        "alpha": model.alpha_,
        "selected": selected,
        "cv_error": errors["SPCR"],
        "mean_curve_cv_error": errors["mean curve"],
    }


def _compute_nested_cv_errors(model: SPCR, sample: CurveSample) -> pd.DataFrame:
    """Return the mean squared error at each time. K and the penalty are tuned in each fold, so it is unbiased."""
    _, _, X, times, Y = sample
    residuals: dict[str, list[np.ndarray]] = {"mean curve": [], "SPCR": []}
    # Not cross_val_predict, which would split the times too whenever there are as many of them as samples.
    for train, test in split_groups(np.arange(len(X)), model.cv, check_random_state(model.random_state)):
        residuals["mean curve"].append(Y[train].mean(axis=0) - Y[test])
        residuals["SPCR"].append(clone(model).fit(X[train], Y[train], times).predict(X[test]) - Y[test])
    return pd.DataFrame(
        {name: (np.concatenate(parts) ** 2).mean(axis=0) for name, parts in residuals.items()}, index=times
    )
