"""What `run` takes from its survey of the inputs, and what it says that it assumed."""

from dataclasses import replace

import numpy as np
import pytest

from cube_files import write_envi
from grsir.apply.planning import select_pixels
from grsir.core.spectra import Spectra
from grsir.workflows.cube_groups import InputGroup, InputSummary, add_to_groups, survey_cube, survey_table
from grsir.workflows.group_training import simulate_group_database
from grsir.workflows.run_assumptions import list_training_assumptions


def make_group(model, quantity="iof", **angles):
    sample = Spectra((), np.empty((0, 184), "float32"), model.bands)
    return InputGroup(InputSummary("cube", quantity, angles, sample, None))


def test_only_a_varying_angle_is_simulated_over_its_range(polar_model):
    database = simulate_group_database(make_group(polar_model, incidence=(40, 70), emergence=(9.5, 10.5)), None, 50, {})
    assert np.ptp(database.incidence.values) == pytest.approx(30, abs=2)
    assert np.unique(database.emergence).tolist() == [10]


def test_albedo_is_simulated_as_albedo(polar_model):
    assert simulate_group_database(make_group(polar_model, "albedo"), "snow", 20, {}).attrs["quantity"] == "albedo"


def test_assumed_angle_is_named_with_its_value(polar_model):
    model = replace(polar_model, angles={"incidence": (40, 70), "emergence": (0, 0)})
    quantity, incidence, emergence = list_training_assumptions(
        make_group(model, incidence=(40, 70)), model, {"noise": 1}
    )
    assert "I/F" in quantity
    assert incidence.endswith("40 to 70 degrees.")
    assert "0 degrees, since none was given" in emergence


def test_survey_ignores_pixels_outside_the_window(unseen, tmp_path):
    values = unseen.spectra.values.T.reshape(184, 30, 20).copy()
    values[:, 10:] += np.random.default_rng(0).normal(0, 0.03, (184, 20, 20)).astype("float32")
    values[50:70, 10:] = np.nan
    cube = write_envi(tmp_path / "cube.img", values, unseen.wavelength.values)
    summary = survey_cube(select_pixels(cube, {"window": (slice(0, 10), slice(None))}))
    assert len(summary.bands.wavelength) == 184
    assert np.median(summary.noise) == pytest.approx(np.median(unseen.noise), rel=0.15)


def test_survey_samples_iof_as_reflectance_factor(unseen, tmp_path):
    values = unseen.spectra.values.T.reshape(184, 30, 20)
    cube = write_envi(tmp_path / "cube.img", values / 2, unseen.wavelength.values)
    summary = survey_cube(select_pixels(cube, {"quantity": "iof", "incidence": 60}))
    assert summary.sample.values.mean() == pytest.approx(values.mean(), rel=0.01)


def test_files_of_one_spectrum_pool_their_noise(polar_model, unseen):
    groups = []
    for spectrum in unseen.spectra.values[:100]:
        add_to_groups(groups, survey_table(Spectra(("scan",), spectrum[None], polar_model.bands), "scan", None))
    (group,) = groups
    assert np.median(group.estimate_noise(group.bands)) == pytest.approx(np.median(unseen.noise), rel=0.15)
