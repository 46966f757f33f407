from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

import grsir
from grsir.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and benchmarks beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "bench").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return directory


@pytest.fixture(scope="session")
def cli():
    """Run a grsir command, and check that it succeeds or, with `fails`, that it is refused without a traceback."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return run


@pytest.fixture(scope="session")
def polar():
    """A small synthetic database of the built-in polar cap."""
    return grsir.simulate(samples=3000)


@pytest.fixture(scope="session")
def polar_model(polar):
    """The default model."""
    return grsir.train(polar)


@pytest.fixture(scope="session")
def polar_network(polar):
    return grsir.train(polar, indices=12, errors=grsir.Errors(ground=0), physics=0)


@pytest.fixture(scope="session")
def unseen():
    """Noisy synthetic spectra that no model was trained on."""
    database = grsir.simulate(samples=600, seed=7)
    noise = np.random.default_rng(7).normal(size=database.spectra.shape) * database.noise.values
    return database.assign(spectra=(database.spectra + noise).astype("float32"))
