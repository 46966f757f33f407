"""Finding sidecar files, such as the header of an image."""

from pathlib import Path


def find_sibling(path: Path, name: str) -> Path | None:
    """Return the file called `name` in the directory of `path`, in lower or upper case."""
    variants = (name, Path(name).stem + Path(name).suffix.upper(), name.lower(), name.upper())
    return next(
        (candidate for variant in variants if (candidate := path.parent / variant) != path and candidate.is_file()),
        None,
    )


def find_sidecar(path: Path, *suffixes: str) -> Path | None:
    """Return the file whose name is that of `path` with one of `suffixes` added or swapped in."""
    names = (stem + suffix for stem in (path.name, path.stem) for suffix in suffixes)
    return next((candidate for name in names if (candidate := find_sibling(path, name))), None)
