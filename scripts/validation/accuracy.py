"""Compare grsir with other regressors on ../shared/bench. Print a table of docs/validation.md.

python scripts/validation/accuracy.py
"""

import time
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

import grsir

BENCHMARK_DIRECTORY = Path(__file__).resolve().parents[3] / "shared/bench"
GRAIN_SIZE = "co2_grain_um"
PARAMETERS = (GRAIN_SIZE, "h2o_fraction", "dust_fraction", "h2o_grain_um")
PEERS = {
    "5 nearest neighbours": KNeighborsRegressor,
    "PCA + gradient boosting": lambda: make_pipeline(
        PCA(10), HistGradientBoostingRegressor(max_iter=500, random_state=0)
    ),
    "PCA + support vector regression": lambda: make_pipeline(PCA(10, whiten=True), SVR(C=30, epsilon=0.02, gamma=0.03)),
}


def fit_peer(make_estimator, train, ideal):
    """Fit a regressor on spectra augmented with the test sets' noise, gain, tilt and shift, and scaled by the noise."""
    rng, spectra, wavelength = np.random.default_rng(0), train.spectra.values, train.wavelength.values
    if not ideal:
        gain, tilt, shift = rng.normal(0, [[[0.08]], [[0.03]], [[0.001]]], (3, len(spectra), 1))
        spectra = (spectra + shift * np.gradient(spectra, wavelength, axis=1)) * np.exp(
            gain + tilt * (wavelength - 1.8)
        )
    inputs = spectra / train.noise.values + rng.normal(size=spectra.shape)
    logs = {name: np.log(train[name].values) for name in PARAMETERS}
    fits = {name: make_estimator().fit(inputs, (y - y.mean()) / y.std()) for name, y in logs.items()}

    def predict_logarithm(test, name):
        return fits[name].predict(test.spectra.values / train.noise.values) * logs[name].std() + logs[name].mean()

    return predict_logarithm


def fit_grsir(indices, train, ideal):
    model = grsir.train(train, indices=indices, ideal=ideal, physics=0)
    if not ideal:
        for name in ("miscalibrated", "other_ice"):
            scores = grsir.evaluate(model, BENCHMARK_DIRECTORY / f"polar_test_{name}.nc")
            cells = (f"{score['parameter']} {score['coverage']:.1%} ({score['flagged']:.1%})" for score in scores)
            COVERAGE_LINES.append(f"indices={indices}, {name}: " + ", ".join(cells))
    options = {"keep_flagged": True, "quantity": "reflectance"}
    return lambda test, name: np.log(grsir.predict(model, test, targets=name, **options)[name].to_numpy())


def print_row(title, fit, setting, train, tests):
    def format_nrmse(predict_logarithm, test, name):
        truth = np.log(tests[test][name].values)
        return f"{np.sqrt(np.mean((predict_logarithm(tests[test], name) - truth) ** 2)) / truth.std():.4f}"

    start = time.perf_counter()
    ideal = fit(setting, train, True)
    middle = time.perf_counter()
    robust = fit(setting, train, False)
    seconds = f"{middle - start:.1f}, {time.perf_counter() - middle:.1f}"
    sizes = (
        format_nrmse(ideal, "ideal", GRAIN_SIZE),
        format_nrmse(robust, "miscalibrated", GRAIN_SIZE),
        format_nrmse(robust, "other_ice", GRAIN_SIZE),
    )
    print(
        "|",
        " | ".join([title, *sizes, *(format_nrmse(ideal, "ideal", name) for name in PARAMETERS[1:]), seconds]),
        "|",
        flush=True,
    )


COVERAGE_LINES = []

if __name__ == "__main__":
    train = xr.load_dataset(BENCHMARK_DIRECTORY / "polar_train.nc")
    tests = {
        name: xr.load_dataset(BENCHMARK_DIRECTORY / f"polar_test_{name}.nc")
        for name in ("ideal", "miscalibrated", "other_ice")
    }
    print("| method |", " | ".join([*tests, *PARAMETERS[1:]]), "| seconds to train |\n" + "| --- " * 8 + "|")
    print_row("grsir, single index", fit_grsir, 1, train, tests)
    print_row("grsir, `--indices auto`", fit_grsir, "auto", train, tests)
    for title, make_estimator in PEERS.items():
        print_row(title, fit_peer, make_estimator, train, tests)
    print("\nCoverage of the 90 % intervals (and fraction flagged):", *COVERAGE_LINES, sep="\n")
