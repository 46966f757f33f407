"""Measured samples of known truth, through the public commands: the cases of scripts/validation/measured_samples.py."""

import pytest
from matplotlib.figure import Figure

from validation.measured_samples import validate_hypersthene, validate_snow, validate_ternary


@pytest.mark.parametrize("validate_sample", [validate_ternary, validate_hypersthene, validate_snow])
def test_measured_sample_is_estimated_within_tolerance(validate_sample, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, checks = validate_sample(Figure().subplots())
    assert [name for name, is_met in checks.items() if not is_met] == [], table
