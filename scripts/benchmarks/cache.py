"""A cache of benchmark inputs, with one directory for each, shared between cases and between runs."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

GENERATOR = Path(__file__).with_name("inputs.py")


class Input(NamedTuple):
    """The files that one call of a function in inputs.py writes."""

    function: str
    arguments: dict
    dependencies: tuple["Input", ...] = ()
    version: str = ""  # a change of version makes the cached files stale

    @property
    def key(self):
        return f"{self.function}-{hashlib.sha256(json.dumps(self, sort_keys=True).encode()).hexdigest()[:12]}"


def link_inputs(inputs, cache, directory):
    """Link the files of the `inputs` into `directory`, after generating those that `cache` lacks."""
    for source in inputs:
        if not (cache / source.key).exists():
            generate_input(source, cache)
        for path in (cache / source.key).iterdir():
            if not path.is_symlink():  # a link belongs to a dependency
                (directory / path.name).symlink_to(path)


def generate_input(source, cache):
    partial_directory = cache / f"{source.key}.partial"
    shutil.rmtree(partial_directory, ignore_errors=True)
    partial_directory.mkdir()
    link_inputs(source.dependencies, cache, partial_directory)
    # A separate process, because the peak memory that a child reports starts from its parent's.
    command = [sys.executable, GENERATOR, source.function, json.dumps(source.arguments)]
    process = subprocess.run(command, cwd=partial_directory, capture_output=True, text=True)
    if process.returncode:
        raise ChildProcessError(f"{source.function}(**{source.arguments}) failed:\n{process.stderr}")
    partial_directory.rename(cache / source.key)
