"""Loading a recipe, and embedding the tables that it names so that it is self-contained."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from forward_models import Recipe, RecipeError, ReflectanceModel, parse_recipe
from forward_models.recipe.schema import read_shipped_recipe_text
from forward_models.recipe.sections import PythonModel
from forward_models.recipe.text import SHIPPED, rebuild_recipe
from grsir.core.errors import InputError
from grsir.io.storage.output import PathLike
from grsir.io.storage.text import read_text
from grsir.simulation.recipe_tables import read_channels, read_constants, read_curves

_RECORD_SUFFIXES = (".nc", ".npz")  # a database and a model
NO_RECIPE = "no recipe is recorded in it. Only databases from `grsir.simulate()`, and models trained on them, have one."


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Re-raise an error as an `InputError` that names the recipe, or the key of it, that caused it."""
    try:
        yield
    except (RecipeError, InputError) as error:
        raise InputError(f"{'The recipe' if isinstance(source, Recipe) else source}: {error}") from error


def is_shipped_recipe(source: object) -> bool:
    """Return whether `source` names a shipped recipe. No file can shadow one: "./snow" names the file."""
    return not isinstance(source, Recipe) and str(source) in SHIPPED


def load_recipe(source: PathLike | Recipe) -> Recipe:
    """Return a recipe with its tables embedded, from a TOML file, a shipped name or a `Recipe`.

    A recipe file that names a Python function runs that function's file. Nothing else in grsir runs code.
    """
    recipe, directory = _parse_source(source)
    with prefix_errors(source):
        if isinstance(recipe.model, PythonModel) and not isinstance(source, Recipe):
            with prefix_errors("model.function"):
                recipe = recipe.with_function(_import_function(recipe.model.function, directory))
        return _embed_tables(recipe, directory)


def list_recipe_inputs(source: PathLike | Recipe | None) -> list[Path]:
    """List a recipe's file, and the tables and the Python file that it names. A shipped recipe has none."""
    if source is None or is_shipped_recipe(source):
        return []
    recipe, directory = _parse_source(source)
    code = recipe.model.function.rpartition(":")[0] if isinstance(recipe.model, PythonModel) else None
    names = [*(file for _, file, _ in _iter_tables(recipe)), recipe.instrument.table, recipe.instrument.like, code]
    paths = [_resolve_path(directory, name) for name in names if name]
    return paths if isinstance(source, Recipe) else [*paths, Path(source)]


def read_recipe_text(source: PathLike) -> str:
    """Return the text of a shipped recipe, of a recipe file, or of the recipe that a database or model records."""
    if is_shipped_recipe(source):
        return read_shipped_recipe_text(str(source))
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{source} is neither a file nor a shipped recipe. Choose from {', '.join(SHIPPED)}.")
    if path.suffix.lower() not in _RECORD_SUFFIXES:
        return read_text(path)
    from grsir.io.tables.database import load_database
    from grsir.model.storage import load_model

    text = load_model(path).recipe if path.suffix.lower() == ".npz" else load_database(path).attrs.get("recipe")
    if not text:
        raise InputError(f"{source}: {NO_RECIPE}")
    return text


def _parse_source(source: PathLike | Recipe) -> tuple[Recipe, Path]:
    """Return the recipe as written, and the directory to which its paths are relative."""
    if isinstance(source, Recipe):
        return source, Path()
    if Path(source).suffix.lower() in _RECORD_SUFFIXES:
        raise InputError(
            f"{source} is not a recipe, but a database or a model. Save the recipe that it records as a TOML file, "
            "with the recipe command or from its attribute `recipe`, and pass that."
        )
    text = read_recipe_text(source)
    with prefix_errors(source):
        return parse_recipe(text), Path(source).parent


def _resolve_path(directory: Path, name: str) -> Path:
    return directory / Path(name).expanduser()


def _require_file(directory: Path, name: str) -> Path:
    path = _resolve_path(directory, name)
    if not path.is_file():
        raise InputError(f"there is no file {path}. Give a path relative to the recipe, or a built-in name.")
    return path


def _iter_tables(recipe: Recipe) -> Iterator[tuple[list[Any], str, Callable[[Path], dict[str, Any]]]]:
    """Yield each table of constants or of the scene: its key path in the recipe, its file, and its reader."""
    for terrain_name, terrain in [(None, recipe), *recipe.terrains.items()]:
        prefix = ["terrains", terrain_name] if terrain_name else []
        for name, substance in terrain.substances.items():
            keys = [*prefix, "layers" if name in terrain.layers else "materials", name, "constants"]
            for index, source in enumerate(substance.constants):
                if not (source.built_in or source.wavelength_um):
                    file = source.file or source.reflectance or ""
                    yield [*keys, index], file, partial(read_constants, source=source, terrain=terrain)
    for kind in ("background", "atmosphere"):
        if (curves := getattr(recipe.scene, kind)) and curves.file:
            yield ["scene", kind], curves.file, read_curves


def _embed_tables(recipe: Recipe, directory: Path) -> Recipe:
    """Replace the name of each table by its values."""
    keys, instrument = recipe.to_keys(), recipe.instrument
    for key_path, file, read in _iter_tables(recipe):
        with prefix_errors(".".join(key for key in key_path if isinstance(key, str))):
            reduce(getitem, key_path[:-1], keys)[key_path[-1]] = read(_require_file(directory, file))
    if instrument.table:
        with prefix_errors("instrument.table"):
            channels = read_channels(_require_file(directory, keys["instrument"].pop("table")))
        keys["instrument"] = channels | keys["instrument"]
    if instrument.like:
        keys["instrument"]["like"] = str(_resolve_path(directory, instrument.like))
    return rebuild_recipe(recipe, keys)


def _import_function(reference: str, directory: Path) -> ReflectanceModel:
    file, _, name = reference.rpartition(":")
    spec = importlib.util.spec_from_file_location("grsir_recipe_model", _require_file(directory, file))
    assert spec and spec.loader  # any name ending in .py has both
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{file} failed with {error!r}. Run it with python to see where.") from error
    if not callable(getattr(module, name, None)):
        raise InputError(f"{file} has no function {name}. Define it as: def {name}(surface)")
    return getattr(module, name)
