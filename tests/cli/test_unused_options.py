"""An option that would change nothing is rejected."""

import re

import numpy as np
import pytest

from cube_files import write_envi
from synthetic_maps import write_terrain_map


@pytest.fixture(autouse=True)
def inputs(tmp_path, polar_model, unseen, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spectra, centres = unseen.spectra.values[:6].T, unseen.wavelength.values
    polar_model.save("model.npz")
    np.savetxt("a.txt", np.column_stack([centres, spectra]))
    write_envi("a.img", spectra.reshape(-1, 2, 3), centres, data_units="reflectance factor")
    write_terrain_map(tmp_path / "terrains.tif", np.full((2, 2), 2), 5)


@pytest.mark.parametrize(
    "command",
    [
        "map model.npz a.img -o a.tif --format nc",
        "inspect a.txt --centres 1,2",
        "inspect terrains.tif --ls 200",
        "inspect a.img --column 1",
        "compare model.npz a.txt -o a.png --fill 0",
        "plot terrains.tif -o a.png --target terrain --limits 0:1",
    ],
)
def test_unused_option_is_rejected(cli, tmp_path, command):
    arguments = command.split()
    assert re.search(f"(leave out|omit) {arguments[-2]}", cli(*arguments, fails=True).stderr, re.IGNORECASE)
    assert not {"a.tif", "a.png"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("command", ["predict model.npz a.txt", "stats terrains.tif"])
def test_workbook_name_is_rejected_for_a_csv(cli, command):
    assert "call it a.csv" in cli(*command.split(), "-o", "a.xlsx", fails=True).stderr


def test_format_that_agrees_with_the_name_is_accepted(cli, tmp_path):
    assert "Verdict on a.tif" in cli("map", "model.npz", "a.img", "-o", "a.tif", "--format", "tif").stdout
    assert (tmp_path / "a.tif").exists()
