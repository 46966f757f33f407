"""The package imports its public names lazily, and lists them again for type checkers."""

import ast
from pathlib import Path
from pkgutil import resolve_name

import grsir


def test_type_checkers_see_the_objects_that_are_imported_at_run_time():
    tree = ast.parse(Path(grsir.__file__).read_text(encoding="utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("grsir.")]
    declared = {alias.name: resolve_name(f"{node.module}:{alias.name}") for node in imports for alias in node.names}
    assert declared == {name: getattr(grsir, name) for name in grsir.__all__}
