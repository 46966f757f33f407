"""No input of any kind is an output of any command, under any of its names."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import grsir
from cube_files import write_envi, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
RECIPE = """
[model]
name = "shkuratov"
[materials.ice]
constants = "h2o_ice"
grain_um = [30, 3000]
[instrument]
centres_um = { min = 1, max = 2, step = 0.1 }
fwhm_um = 0.01
[scene]
background = "rock.csv"
"""


@pytest.fixture(scope="module")
def directory(polar_model, unseen, cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_envi(directory / "cap.img", unseen.spectra.values[:20].T.reshape(184, 4, 5), unseen.wavelength.values)
    write_geotiff(directory / "cap.tif", np.ones((1, 4, 5), "float32"))
    polar_model.save(directory / "model.npz")
    cli("simulate", "--samples", 20, "-o", directory / "cap.nc")
    grsir.write_map(polar_model, directory / "cap.img", directory / "map.tif", quantity="reflectance")
    for name in ("channels.csv", "report.html", "model.png"):
        np.savetxt(directory / name, unseen.wavelength.values, header="wavelength_um", comments="")
    np.savetxt(
        directory / "rock.csv", [[0.5, 0.3], [5.5, 0.3]], header="wavelength_um,rock", delimiter=",", comments=""
    )
    (directory / "sheet.csv").write_text("file,size\nrock.csv,1\n")
    (directory / "own.toml").write_text(RECIPE)
    (directory / "stats.csv.json").write_text("{}")
    (directory / "soft.csv").symlink_to("cap.hdr")
    (directory / "hard.tif").hardlink_to(directory / "cap.img")
    return directory


@pytest.mark.parametrize(
    "command",
    [
        "run cap.img --database cap.nc -o . --format nc",
        "run cap.img --mask cap.tif -o .",
        "run cap.img --noise model.png -o . --format nc",
        "run cap.img --centres report.html -o .",
        "run rock.csv -o .",
        "predict model.npz rock.csv sheet.csv -o rock.csv",
        "map model.npz cap.hdr -o hard.tif",
        "map model.npz cap.img -o . --incidence cap.tif --quantity reflectance",
        "map model.npz cap.img -o ../{directory}/cap.tif --mask cap.tif",
        "simulate --like cap.img -o soft.csv",
        "simulate own.toml -o rock.csv",
        "recipe own.toml -o rock.csv",
        "train cap.nc --like cap.img -o cap.hdr",
        "train cap.nc --like cap.hdr -o cap.img",
        "train cap.nc --noise channels.csv -o channels.csv",
        "train sheet.csv -o rock.csv",
        "predict model.npz cap.nc -o model.npz",
        "compare model.npz cap.img --centres model.png -o model.png",
        "mosaic map.tif -o map.tif",
        "stats map.tif --regions stats.csv.json -o stats.csv",
    ],
)
def test_input_is_rejected_as_an_output_before_any_work(cli, directory, monkeypatch, command):
    monkeypatch.chdir(directory)
    before = {path: path.read_bytes() for path in directory.iterdir()}
    result = cli(*command.format(directory=directory.name).split(), "--overwrite", fails=True)
    assert "also an input" in result.stderr and "Simulating" not in result.stderr and "Training" not in result.stderr
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


def test_two_outputs_cannot_share_a_name(cli, directory, monkeypatch):
    monkeypatch.chdir(directory)
    assert "two outputs" in cli("stats", "map.tif", "-o", "a.png", "--plot", "./a.png", fails=True).stderr


def test_unwritable_directory_is_rejected(cli, directory, monkeypatch):
    monkeypatch.chdir(directory)
    assert "not a writable directory" in cli("train", "cap.nc", "-o", "cap.img/model.npz", fails=True).stderr


@pytest.mark.parametrize(
    "command",
    [
        "recipe -o {output}.toml",
        "simulate --samples 20 -o {output}.nc",
        "predict model.npz cap.nc --quantity reflectance -o {output}.csv",
        "map model.npz cap.img --quantity reflectance -o {output}.tif",
        "plot map.tif -o {output}.png",
        "stats map.tif -o {output}.csv",
    ],
)
def test_output_that_appears_during_a_command_is_kept(cli, directory, tmp_path, monkeypatch, command):
    arguments = command.format(output=tmp_path / "output").split()

    def write_output_first(**settings):
        Path(arguments[-1]).write_text("another process")
        return TemporaryDirectory(**settings)

    monkeypatch.chdir(directory)
    monkeypatch.setattr("grsir.io.storage.output.TemporaryDirectory", write_output_first)
    assert "Another process wrote" in cli(*arguments, fails=True).stderr
    assert Path(arguments[-1]).read_text() == "another process"
