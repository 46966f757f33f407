"""Recipes of several terrains, and the roles of their parameters."""

import re

import numpy as np
import pytest
import xarray as xr

import grsir
from forward_models import RecipeError, parse_recipe, revise, shipped_recipe
from forward_models.recipe.schema import read_shipped_recipe_text
from grsir.simulation import load_recorded_recipe, spectra_at

MARS = ["co2_granular", "co2_slab", "water_ice", "ground"]


def get_target_terrains(database):
    return {name: array.attrs.get("terrain") for name, array in database.data_vars.items() if array.dims == ("sample",)}


def simulate_edited(tmp_path, name, old, new, **settings):
    assert old in read_shipped_recipe_text(name)
    (tmp_path / "r.toml").write_text(read_shipped_recipe_text(name).replace(old, new, 1))
    return grsir.simulate(tmp_path / "r.toml", samples=6, **settings)


@pytest.fixture(scope="module")
def ices():
    return grsir.simulate("mars_ices", samples=61)


def test_command_writes_terrains(ices, cli, tmp_path):
    cli("simulate", "mars_ices", "--samples", 61, "-o", tmp_path / "db.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "db.nc"), ices)


def test_targets_have_values_only_in_their_terrain(ices):
    assert np.unique(ices.terrain, return_counts=True)[1].tolist() == [21, 20, 20]
    assert (
        get_target_terrains(ices).items()
        >= {"co2_grain_um": MARS[0], "co2_slab_um": MARS[1], "ice_grain_um": MARS[2]}.items()
    )
    for name, terrain in get_target_terrains(ices).items():
        assert (ices[name].notnull() == (ices.terrain == terrain)).all()
    assert ices.dust_fraction.fraction_of != ices.ice_dust_fraction.fraction_of
    assert ices.body == "Mars"


@pytest.mark.parametrize("terrain", MARS[:3])
def test_recorded_recipe_reproduces_each_terrain(ices, terrain):
    rows = ices.isel(sample=ices.terrain == terrain)
    values = {
        name: rows[name].values
        for name in [*get_target_terrains(ices), "ground_mix", "ground_slope", "ground_brightness"]
    }
    values = {name: column for name, column in values.items() if terrain == "co2_slab" or "ground" not in name}
    assert spectra_at(ices, values, terrain=terrain) == pytest.approx(rows.spectra.values, abs=1e-6)


def test_polar_cap_look_alikes_have_no_get_target_terrains(polar):
    recipe = load_recorded_recipe(polar)
    assert recipe.terrain_names == MARS
    assert [len(recipe.select_terrain(name).targets) for name in MARS] == [4, 0, 0, 0]
    assert set(get_target_terrains(polar).values()) == {"co2_granular"}
    assert spectra_at(polar, {"co2_slab_um": 1e5}, terrain="co2_slab").max() < 0.3


def test_unknown_terrain_is_rejected(polar):
    with pytest.raises(grsir.InputError, match=r"no terrain 'slab'\. Choose from co2_granular, co2_slab"):
        spectra_at(polar, {}, terrain="slab")


@pytest.mark.parametrize(
    ("old", "new", "settings", "expected"),
    [
        ("max = 150000", "max = 300000", {}, MARS),
        ('[materials.co2]\nconstants = "co2_ice"', '[materials.ice]\nconstants = "h2o_ice"', {}, []),
        ("max = 5e-3", "max = 0.9", {}, []),
        ('background = "mars"', "", {}, ["co2_granular", "water_ice"]),
        ("[scene] ", "[scene]\nground_share = [0, 1]\n", {}, []),
        ("[scene]", "[scene]", {"wavelengths": (0.5, 2)}, ["co2_granular", "water_ice"]),
    ],
)
def test_edited_template_keeps_applicable_look_alikes(tmp_path, old, new, settings, expected):
    assert load_recorded_recipe(simulate_edited(tmp_path, "polar_cap", old, new, **settings)).terrain_names == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("materials.ice]", "materials.co2]", "terrains.water_ice: co2_grain_um is in another terrain too"),
        ("slab_um = {", "frost_um = {", "terrains.co2_slab.layers.co2: give slab_um alone"),
        ("[160, 300]", "[-100, 20]", "terrains.ground.ground.temperature_k: -100 is outside 20 to 1000. Give kelvin"),
        ("[terrains.ground.ground]", "[terrains.co2_granular.ground]", "a name is used twice"),
        ("[terrains.ground.ground]", "[terrains.soil.ground]", "terrains.ground.materials: there are none"),
    ],
)
def test_invalid_terrain_error_names_terrain(old, new, message):
    with pytest.raises(RecipeError, match=re.escape(message)):
        parse_recipe(read_shipped_recipe_text("mars_ices").replace(old, new, 1))


def test_terrain_table_is_embedded(tmp_path):
    (tmp_path / "clear.csv").write_text("wavelength_um,n,k\n0.5,1.4,0\n5,1.4,0\n")
    database = simulate_edited(
        tmp_path, "mars_ices", 'constants = "co2_ice"\nslab_um', 'constants = "clear.csv"\nslab_um'
    )
    (tmp_path / "clear.csv").unlink()
    thin, thick = spectra_at(database, {"co2_slab_um": [1, 1e6]}, terrain="co2_slab")
    assert thin == pytest.approx(thick)


@pytest.mark.parametrize(
    ("old", "new", "name", "values"),
    [
        ("asymmetry = 0.0", "asymmetry = [0, 0.5]", "asymmetry", [0, 0.5]),
        ("opposition = 0.0", "opposition = [0, 1]", "opposition", [0, 1]),
        ("density = 2.5", "density = [2, 3]", "dust_density", [2, 3]),
        ("[scene] ", "[scene]\nhaze = [0.1, 0.6]\n", "haze", [0.1, 0.6]),
    ],
)
def test_any_quantity_can_be_nuisance_or_target(tmp_path, old, new, name, values):
    database = simulate_edited(tmp_path, "polar_cap", old, new)
    assert name in database.coords and len(get_target_terrains(database)) == 4
    row = database.isel(sample=3)
    fixed = parse_recipe(
        read_shipped_recipe_text("polar_cap").replace(old, new.replace(str(values), str(float(row[name]))), 1)
    )
    assert spectra_at(fixed, {target: row[target] for target in get_target_terrains(database)})[0] == pytest.approx(
        row.spectra, abs=1e-5
    )
    as_target = new.replace(str(values), f'{{ min = {values[0]}, max = {values[1]}, role = "target" }}')
    assert name in get_target_terrains(simulate_edited(tmp_path, "polar_cap", old, as_target))


def test_size_can_be_nuisance(tmp_path):
    assert (
        "h2o_grain_um" in simulate_edited(tmp_path, "polar_cap", "max = 500,", 'max = 500, role = "nuisance",').coords
    )


def test_recipe_without_target_is_rejected(tmp_path):
    with pytest.raises(grsir.InputError, match="nothing varies that is to be estimated"):
        simulate_edited(tmp_path, "snow", "max = 6000,", 'max = 6000, role = "nuisance",')


def test_dirty_ice_without_hydrate_is_mixed_with_flat_ground():
    database = grsir.simulate("dirty_ice", samples=40)
    database = database.isel(sample=database.ground_hydrate_share == 0)
    assert database.sizes["sample"] == pytest.approx(12, abs=3)
    assert list(get_target_terrains(database)) == ["ice_grain_um", "ice_share"]
    ice = spectra_at(database, {"ice_grain_um": database.ice_grain_um.values, "ice_share": 1})
    ground = database.ground_brightness * np.exp(database.ground_slope * (database.wavelength - 1.5))
    mixed = database.ice_share.values[:, None] * ice + ((1 - database.ice_share) * ground).values
    assert database.spectra.values == pytest.approx(mixed, abs=1e-6)


def test_body_defaults_to_mars_only_with_martian_settings():
    assert [shipped_recipe(name).body for name in ("polar_cap", "snow", "water_ice")] == ["Mars", "Earth", None]
    assert revise(shipped_recipe("water_ice"), scene={"atmosphere": "mars"}).body == "Mars"
    assert (
        parse_recipe('body = "Phobos"\n' + read_shipped_recipe_text("polar_cap")).select_terrain("ground").body
        == "Phobos"
    )
