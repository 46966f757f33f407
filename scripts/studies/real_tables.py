"""Score GRSIR on the gasoline spectra, and SPCR on the Canadian weather curves, from ../shared/data/real/tables.

Usage: PYTHONPATH=scripts python scripts/studies/real_tables.py
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

from grsir import GRSIR, SPCR
from grsir.cli.printing import print_table
from studies.spcr_simulation import make_tuned_pcr

TABLES = Path(__file__).resolve().parents[3] / "shared/data/real/tables"


def score_gasoline():
    X = pd.read_csv(TABLES / "gasoline.csv")
    y = X.pop("octane")
    for name, model in {"GRSIR": GRSIR(), "PLS, 3 components": PLSRegression(3, scale=False)}.items():
        predicted = model.fit(X[:50], y[:50]).predict(X[50:])
        yield {"gasoline": name, "RMSE on the last 10 rows": root_mean_squared_error(y[50:], predicted)}


def score_weather():
    X = pd.read_csv(TABLES / "canadian_weather_temperature_c.csv", index_col=0)
    Y = np.log(pd.read_csv(TABLES / "canadian_weather_precipitation_mm.csv", index_col=0).clip(lower=0.05))
    # The stations are listed by region, so the inner folds are shuffled, as SPCR's are.
    pcr = make_tuned_pcr(range(1, 11)).set_params(cv=KFold(shuffle=True, random_state=0))
    for name, model in {"mean curve": DummyRegressor(), "PCR": pcr, "SPCR": SPCR()}.items():
        errors = ((cross_val_predict(model, X, Y, cv=LeaveOneOut()) - Y) ** 2).mean(axis=1)
        yield {"weather": name, "leave-one-out MSE": errors.mean(), "standard error": errors.sem()}


@click.command(help=__doc__)
def main():
    if not TABLES.is_dir():
        raise click.ClickException(f"The tables are not in {TABLES}.")
    for rows in score_gasoline(), score_weather():
        print_table(list(rows))
        click.echo()


if __name__ == "__main__":
    main()
