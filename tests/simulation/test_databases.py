import numpy as np
import pytest

import grsir
from forward_models import revise, shipped_recipe


def test_shared_target_belongs_to_no_terrain():
    recipe = revise(shipped_recipe("mars_ices"), geometry={"azimuth": {"min": 0, "max": 180, "role": "target"}})
    database = grsir.simulate(recipe, samples=9, wavelengths=(1.2, 1.3))
    assert np.isfinite(database.azimuth).all() and "terrain" not in database.azimuth.attrs
    assert database.co2_slab_um.attrs["terrain"] == "co2_slab"


def test_empty_constants_name_is_rejected(tmp_path):
    (path := tmp_path / "own.toml").write_text('[materials.a]\nconstants = ""\ngrain_um = [1, 9]\n')
    with pytest.raises(grsir.InputError, match=r"materials\.a\.constants: there is no file"):
        grsir.simulate(path)
