"""The recipe, `Errors`, the augmentation, the command line, the report and the manual follow one table."""

import re
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest

import grsir
from forward_models import RecipeError, format_recipe, parse_recipe, revise, shipped_recipe
from forward_models.perturbations import PERTURBATIONS, list_perturbations
from grsir.figures.report_perturbations import describe_perturbations
from grsir.learn.physics import resolve_augmentation


def list_report_lines(model):
    return {key: text for lines in describe_perturbations(model).values() for key, text in lines}


def test_errors_has_a_field_for_each_observation_perturbation():
    assert [field.name for field in fields(grsir.Errors)] == [entry.key for entry in list_perturbations("observation")]


@pytest.mark.parametrize("perturbation", list_perturbations("observation", "artefact"), ids=lambda entry: entry.key)
def test_augmentation_takes_recipe_value_over_default(perturbation):
    value = (0.1, 0.2) if perturbation.is_range else 0.123
    recipe = revise(
        shipped_recipe("water_ice"), allowances={perturbation.key: list(value) if perturbation.is_range else value}
    )
    assert getattr(resolve_augmentation(grsir.Errors(), 1, None), perturbation.key) == perturbation.default
    assert getattr(resolve_augmentation(grsir.Errors(), 1, recipe), perturbation.key) == value


def test_augmentation_takes_user_value_over_recipe():
    assert resolve_augmentation(grsir.Errors(gain=0.2), 1, shipped_recipe("dirty_ice")).gain == 0.2


@pytest.mark.parametrize("key", PERTURBATIONS)
def test_recipe_rejects_magnitude_over_limit(key):
    low, high = PERTURBATIONS[key].limits
    with pytest.raises(RecipeError, match=rf"allowances\.{key}: .*\[{low:g}, {high:g}\], got"):
        revise(
            shipped_recipe("water_ice"), allowances={key: [low, high + 1] if PERTURBATIONS[key].is_range else high + 1}
        )


@pytest.mark.parametrize("arguments", [{"gain": -1}, {"tilt": float("nan")}, {"atmosphere": (1, 0)}, {"atmosphere": 1}])
def test_errors_rejects_invalid_magnitude(arguments):
    with pytest.raises(grsir.InputError, match=f"{next(iter(arguments))} must be"):
        grsir.Errors(**arguments)


def test_help_shows_each_option_with_its_default(cli):
    text = " ".join(cli("train", "--help").output.split())
    assert "in nanometres. [default: 1.2]" in text and "[default: -2:1.5]" in text


def test_table_imports_neither_numpy_nor_pydantic():
    code = "import sys, forward_models.perturbations; print(*{'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_report_omits_perturbations_that_were_not_applied(polar_network):
    assert list_report_lines(polar_network).keys() == {"noise", "gain", "tilt", "shift", "constants", "atmosphere"}


def test_report_describes_recipe_magnitudes(polar_model):
    recipe = revise(parse_recipe(polar_model.recipe), allowances={"slope": 17, "size_spread": 0})
    lines = list_report_lines(replace(polar_model, recipe=format_recipe(recipe)))
    assert "17°" in lines["slope"] and "0.7" in lines["haze"] and "size_spread" not in lines


def test_manual_lists_every_perturbation_with_its_default():
    manual = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", manual.partition("## Allowances")[2], re.MULTILINE))
    for key, perturbation in PERTURBATIONS.items():
        if perturbation.default is None:
            assert key in rows
        else:
            template = "`[{:g}, {:g}]`" if perturbation.is_range else "{:g}"
            assert rows[key] == template.format(
                *perturbation.default if perturbation.is_range else [perturbation.default]
            )
