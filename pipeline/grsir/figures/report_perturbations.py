"""The report's description of the perturbations that a model was trained with, and that its intervals cover."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from forward_models.perturbations import Group, list_perturbations
from forward_models.randomization import resolve_physics_perturbations
from grsir.comparison.against_recipe import get_recorded_perturbations
from grsir.core.errors import InputError
from grsir.model.model import Model
from grsir.simulation import load_recorded_recipe

Lines = list[tuple[str, str]]
"""The key of each perturbation, with its description."""

_SCENE_CURVES = {"ground": "background", "atmosphere": "atmosphere"}  # the spectra that these perturbations need


def describe_perturbations(model: Model) -> dict[str, Lines]:
    """Return, under each heading, every perturbation that was applied."""
    magnitudes, recipe = get_recorded_perturbations(model), None
    with suppress(InputError):
        recipe = load_recorded_recipe(model.recipe)
    settings = model.provenance["settings"]
    physics, haze = magnitudes.get("physics", 0), settings.get("haze")
    if recipe:
        magnitudes |= {key: 0 for key, curves in _SCENE_CURVES.items() if not getattr(recipe.scene, curves)}
    observation = [("noise", f"noise of {settings['noise']:.2g} in a typical band")]
    for key, text in _format_lines(magnitudes, "observation"):
        is_conditional = recipe is None and key in _SCENE_CURVES
        observation.append((key, text + ", if the database has a spectrum of it" * is_conditional))
    if haze:
        observation.append(("haze", f"airborne dust with an optical depth of {haze[0]:g} to {haze[1]:g}"))
    sections = {"The observation": observation}
    if not physics:
        return sections

    suffix = "" if physics == 1 else f", all scaled by {physics:g}"
    sections[f"Artefacts of the data{suffix}"] = _format_lines(magnitudes, "artefact")
    if recipe is None or recipe.model.name == "python":
        generic = [("physics", "errors in the strengths of absorption and in the widths of the channels")]
        return sections | {f"The physics{suffix}": generic}
    # A known haze replaces the allowance for it, and models before format 3 were not trained with other dusts.
    unused = ({"haze": 0} if haze else {}) | ({} if "augmentation" in settings else {"dust": 0})
    main = resolve_physics_perturbations(recipe) | unused
    sections[f"The physics{suffix}"] = _format_lines(main, "physics")
    grounds = dict(zip(model.terrains, magnitudes.get("ground_by_terrain", ()), strict=False))
    for name in dict.fromkeys(str(target.terrain) for target in model.parameters if target.terrain in recipe.terrains):
        terrain = recipe.select_terrain(name)
        differences = {
            key: value
            for key, value in (resolve_physics_perturbations(terrain) | unused).items()
            if value != main[key] and key in terrain.allowances.model_fields_set
        }
        if grounds.get(name, magnitudes["ground"]) != magnitudes["ground"]:
            differences["ground"] = grounds[name]
        lines = _format_lines(differences, "observation", "physics")
        lines += [(key, f"no allowance for {key.replace('_', ' ')}") for key, value in differences.items() if not value]
        if lines:
            sections[f"But on {name}"] = lines
    return sections


def _format_lines(magnitudes: Mapping[str, Any], *groups: Group) -> Lines:
    """Describe each perturbation of these groups whose magnitude is not zero."""
    lines = []
    for perturbation in list_perturbations(*groups):
        value = magnitudes.get(perturbation.key)
        numbers = value if isinstance(value, list | tuple) else [value]
        if any(numbers):
            lines.append((perturbation.key, perturbation.template.format(*numbers).replace("%", "\N{NO-BREAK SPACE}%")))
    return lines
