"""Recipes as TOML: parsing with readable errors, and formatting."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import tomli_w
from pydantic import ValidationError

from forward_models.errors import RecipeError
from forward_models.recipe.schema import Recipe, read_shipped_recipe_text
from forward_models.values import Section

SHIPPED = ("polar_cap", "snow", "mars_ices", "water_ice", "dirty_ice")

_MESSAGES = {
    "missing": "it is missing. Add it",
    "float_type": "{value} is not a number. Write one without quotes or units",
    "int_type": "{value} is not a whole number. Write one without quotes, a decimal point or an exponent",
    "model_type": "{value} has the wrong form. Write a section, or a table such as {{ min = 1, max = 2 }}",
    "dict_type": "{value} has the wrong form. Write one named section for each, such as [materials.ice]",
}


def shipped_recipe(name: str = "polar_cap") -> Recipe:
    """Return one of the recipes in `SHIPPED`."""
    return parse_recipe(read_shipped_recipe_text(name))


def parse_recipe(text: str) -> Recipe:
    """Validate the text of a recipe. No file that it names is opened."""
    try:
        return build_recipe(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise RecipeError(
            f"this is not valid TOML: {error}. Write each key once, as key = value, with a point in decimals, "
            "straight quotes around text, and / in paths."
        ) from error


def build_recipe(keys: Mapping[str, Any]) -> Recipe:
    """Validate a recipe given as nested dictionaries."""
    with _translate_errors(""):
        recipe = Recipe.model_validate(keys)
    declared, shared = {parameter.name: parameter for parameter in recipe.varying}, recipe.shared_names
    for name, terrain in recipe.terrains.items():
        if terrain.model.name == "python":
            raise RecipeError(
                f"terrains.{name}.model: only the main terrain can have a Python model. Choose a built-in one."
            )
        with _translate_errors(f"terrains.{name}."):
            ranges = {parameter.name: parameter for parameter in recipe.select_terrain(name).varying}
        for key in (ranges.keys() & declared.keys()) - shared:
            if "target" in (ranges[key].role, declared[key].role):
                raise RecipeError(f"terrains.{name}: {key} is in another terrain too. Rename its material or layer.")
        declared |= ranges
    return recipe


@contextmanager
def _translate_errors(section: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the spelling is the cause.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise RecipeError(section + _format_error(details[0])) from error


def revise(recipe: Recipe, **sections: Mapping[str, Any]) -> Recipe:
    """Return the recipe with keys of the named sections replaced. None removes a key."""
    keys = recipe.to_keys()
    for name, changes in sections.items():
        keys[name] = {key: value for key, value in {**keys.get(name, {}), **changes}.items() if value is not None}
    return rebuild_recipe(recipe, keys)


def rebuild_recipe(recipe: Recipe, keys: Mapping[str, Any]) -> Recipe:
    """Validate the changed keys of a recipe, and keep its function."""
    revised = build_recipe(keys)
    return revised.with_function(recipe.function) if recipe.function else revised


def format_recipe(recipe: Recipe) -> str:
    """Return TOML that gives the same recipe."""
    return tomli_w.dumps(recipe.to_keys())


def _format_error(detail: Mapping[str, Any]) -> str:
    # Pydantic's path also holds list positions and the tags of a key's forms, which the user never wrote.
    path = [part for part in detail["loc"] if isinstance(part, str) and not re.search(r"[<\[]|constrained-", part)]
    value = repr(detail["input"])[:60]
    if detail["type"] == "extra_forbidden":
        message = _describe_unknown_key(path[-1])
    elif detail["type"] in _MESSAGES:
        message = _MESSAGES[detail["type"]].format(value=value)
    else:
        message = detail["msg"].removeprefix("Value error, ").replace("Input should", f"{value} should")
    return f"{'.'.join(path)}: {message}." if path else f"{message}."


def _describe_unknown_key(key: str) -> str:
    valid_keys = set(_iter_keys(Section))
    if key in valid_keys:
        return "this key does not belong here, or not with this name. Move it to its own section, or remove it"
    matches = get_close_matches(key.lower(), sorted(valid_keys), n=1, cutoff=0.55)
    return "there is no such key. " + (
        f"Write {matches[0]} if you meant that, or remove it" if matches else "Remove it"
    )


def _iter_keys(section: type[Section]) -> Iterator[str]:
    yield from section.model_fields
    for subclass in section.__subclasses__():
        yield from _iter_keys(subclass)
