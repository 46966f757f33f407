"""Accuracy on spectra from an independent implementation."""

import numpy as np
import pytest
import xarray as xr

import grsir

SIZE = "co2_grain_um"


def evaluate_on(model, shared, name):
    return {score["parameter"]: score for score in grsir.evaluate(model, shared / f"bench/polar_test_{name}.nc")}


@pytest.mark.parametrize(
    ("indices", "limits"),
    [(1, {SIZE: 0.15}), ("auto", {SIZE: 0.016, "h2o_fraction": 0.075, "dust_fraction": 0.022, "h2o_grain_um": 0.155})],
)
def test_errors_with_noise_alone(shared, indices, limits):
    scores = evaluate_on(grsir.train(shared / "bench/polar_train.nc", indices=indices, ideal=True), shared, "ideal")
    for name, limit in limits.items():
        assert scores[name]["error"] <= limit


@pytest.mark.parametrize(("indices", "limit"), [(1, 0.21), ("auto", 0.025)])
def test_errors_and_intervals_with_a_miscalibrated_instrument(shared, indices, limit):
    model = grsir.train(shared / "bench/polar_train.nc", indices=indices, physics=0)
    scores = evaluate_on(model, shared, "miscalibrated")
    assert scores[SIZE]["error"] <= limit
    assert all(0.87 <= score["coverage"] <= 0.97 for score in scores.values())

    test = xr.load_dataset(shared / "bench/polar_test_miscalibrated.nc")
    assert grsir.predict(model, test)[model.names].isna().any(axis=1).mean() <= 0.01

    def mark_covered(name):
        table = grsir.predict(model, test, keep_flagged=True)
        return ((table[f"{name}_low"] <= test[name].values) & (test[name].values <= table[f"{name}_high"])).to_numpy()

    if indices == "auto":
        assert evaluate_on(model, shared, "other_ice")[SIZE]["error"] <= 0.080
        assert min(fifth.mean() for fifth in np.split(mark_covered(SIZE)[test[SIZE].values.argsort()], 5)) >= 0.83
    dead = np.random.default_rng(0).random(test.spectra.shape).argsort(axis=1)[:, :18]
    np.put_along_axis(test.spectra.values, dead, np.nan, axis=1)
    assert min(mark_covered(name).mean() for name in model.names) >= 0.85
