"""Default settings, on real data and on physics that is not the recipe's. scripts/validate.py runs every case."""

import numpy as np
import pytest
import rasterio

import grsir
from grsir.simulation import spectra_at
from validate import CASES
from validation import crism
from validation.measures import SIZE, Evaluation, Result, to_table, train_shipped_model
from validation.swaths import build_measured_recipe

pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice")
# They take minutes, need the extra `validation`, or have no limit.
LONG_CASES = {"sieves", "season", "snowoptics", "chlorite", "enceladus-phase"}


@pytest.mark.parametrize("case", [name for name in CASES if name not in LONG_CASES])
def test_default_meets_limits(shared, case, tmp_path):
    results = list(CASES[case](1, tmp_path))
    assert any(result.target for result in results)
    assert [result for result in results if not result.is_met_within_spread] == []


@pytest.mark.parametrize("case", ["terrains", "haze"])
def test_several_indices_meet_limits(shared, case, tmp_path):
    assert [result for result in CASES[case]("auto", tmp_path) if not result.is_met_within_spread] == []


def test_a_model_that_rejects_everything_meets_no_target():
    with pytest.warns(RuntimeWarning):
        nothing = Evaluation({SIZE + end: [np.nan] * 3 for end in ("", "_low", "_high")}, SIZE, 1000)
        results = Result("", nothing.coverage, minimum=0.85), Result("", nothing.error, maximum=0.2)
    assert not any(result.is_met for result in results)


def test_run_keeps_the_real_cubes_grid_and_finds_no_ice(cli, shared, tmp_path):
    cube = crism.ICE_FREE_CUBE
    assert "ground" in cli("run", cube, "-o", tmp_path, "--target", SIZE, "--samples", 3000).stderr
    with rasterio.open(cube) as source, rasterio.open(tmp_path / cube.name) as result:
        assert (result.shape, result.transform, result.crs) == (source.shape, source.transform, source.crs)
        assert np.isnan(result.read(1)).all()
        assert np.bincount(result.read(4).astype(int).ravel() & 3).tolist() == [0, 113, 287]


def test_gain_hardly_changes_size(unseen):
    model = train_shipped_model("polar_cap", 1)
    dim, bright = (grsir.predict(model, to_table(unseen, gain * unseen.spectra.values))[SIZE] for gain in (0.7, 1.1))
    assert bright.notna().mean() > 0.98 and dim.notna().mean() > 0.95
    # The size's index is scale-invariant, but its correction reads that of the dust, which is not.
    assert abs(np.log(dim / bright).median()) < 0.12


@pytest.mark.parametrize("indices", [1, "auto"])
def test_a_wrong_value_does_not_pass_silently(shared, indices):
    database, recipe = grsir.simulate(), build_measured_recipe()
    model = (
        train_shipped_model("polar_cap", 1) if indices == 1 else grsir.train(database, SIZE, indices=indices, physics=0)
    )
    parameters = {
        name: array.values for name, array in grsir.simulate(samples=400, seed=3).items() if array.dims == ("sample",)
    }
    ice, rng = spectra_at(recipe, parameters), np.random.default_rng(0)

    def evaluate(spectra, size):
        return Evaluation(grsir.predict(model, to_table(database, rng.normal(spectra, database.noise))), SIZE, size)

    scenes = [
        (1 - fraction) * ice + fraction * ground
        for ground in database.background.values
        for fraction in (0.1, 0.3, 0.5)
    ]
    for spectra in scenes + [ice * database.atmosphere.values**power for power in (1, -1, -2)]:
        evaluation = evaluate(spectra, parameters[SIZE])
        assert evaluation.has_value.mean() >= 0.9 and evaluation.coverage >= 0.8 and evaluation.width < 1.1
        assert evaluation.error < (0.5 if indices == 1 else 0.14)
    for size in (250, 600_000):  # far outside the trained range, where only a flag or an open interval is right
        assert evaluate(spectra_at(recipe, parameters | {SIZE: size}), size).is_safe.mean() >= 0.8
