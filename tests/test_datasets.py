"""The example data. Downloads go only to a loopback server."""

import re
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest

import grsir
from grsir import datasets
from grsir.io.maps.files import open_map


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serve an empty directory on loopback as the mirror, and use an empty cache."""
    (directory := tmp_path / "mirror").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        monkeypatch.setenv("GRSIR_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GRSIR_DATA_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory
        server.shutdown()


@pytest.fixture
def real_mirror(mirror, shared):
    for name in datasets.REGISTRY:
        (mirror / name).symlink_to(next((shared / "data/real").rglob(name)))
    return mirror


@pytest.fixture
def served_file(mirror, monkeypatch):
    (path := mirror / "example.bin").write_bytes(b"example")
    monkeypatch.setitem(datasets.REGISTRY, path.name, sha256(b"example").hexdigest())
    return path


def test_every_url_is_pinned_to_a_commit():
    for name, url in datasets.URLS.items():
        assert re.fullmatch(rf"https://github\.com/[\w-]+/[\w-]+/raw/[0-9a-f]{{40}}/([\w/]+/)?{re.escape(name)}", url)


def test_cached_file_is_not_downloaded_again(served_file):
    path = datasets.fetch_file(served_file.name)
    served_file.unlink()
    assert datasets.fetch_file(served_file.name) == path
    assert path.read_bytes() == b"example"


def test_damaged_cache_is_replaced(served_file):
    datasets.fetch_file(served_file.name).write_bytes(b"damaged")
    assert datasets.fetch_file(served_file.name).read_bytes() == b"example"


def test_wrong_hash_is_rejected_and_not_cached(served_file, tmp_path):
    served_file.write_bytes(b"another file")
    with pytest.raises(grsir.InputError, match="SHA256"):
        datasets.fetch_file(served_file.name)
    assert not list((tmp_path / "cache").iterdir())


def test_failed_download_names_the_cache(mirror, tmp_path):
    with pytest.raises(
        grsir.InputError, match=f"404.*put a copy of C1711573513_1_ir.cub in {re.escape(str(tmp_path))}"
    ):
        datasets.fetch_enceladus()


def test_crism_observation_opens_with_its_geometry(real_mirror):
    cube = grsir.open_cube(datasets.fetch_crism_observation())
    assert np.median(cube.geometry["incidence"].read((slice(0, 16), slice(0, 120)))) == pytest.approx(55, abs=1)


def test_crism_projected_cube_has_wavelengths(real_mirror):
    assert grsir.open_cube(datasets.fetch_crism_projected_cube()).bands.wavelength[0] == pytest.approx(0.43613)


@pytest.mark.parametrize("name", ["co2_ice", "h2o_ice", "gypsum", "lcp", "hcp", "plagioclase"])
def test_type_spectrum_matches_its_hash(real_mirror, name):
    assert np.loadtxt(datasets.fetch_crism_type_spectrum(name), delimiter=",").shape == (480, 7)


def test_real_demo_maps_enceladus(cli, real_mirror, tmp_path):
    pytest.importorskip("pyvims")
    assert "Enceladus" in cli("demo", tmp_path / "out", "--real").stdout
    with open_map(tmp_path / "out/enceladus.tif") as reader:
        grain_um = reader.read("ice_grain_um", reader.layout.full_window)
    # Jaumann et al. (2008) find tens of micrometres over most of the moon, and about 200 at the south pole.
    assert 10 < np.nanmedian(grain_um) < 200
    assert (tmp_path / "out/enceladus.png").exists()
