"""A checksum that shows whether a database is still exactly what its recipe gave."""

import zlib
from collections.abc import Mapping

import numpy as np

from forward_models import Recipe

CHECKSUM_ATTRIBUTE = "checksum"


def compute_checksum(recipe_text: str, recipe: Recipe, arrays: Mapping[str, np.ndarray]) -> str:
    """Return the CRC-32 of a recipe's text, and of a database's spectra and the variables that determine them."""
    parameters = {parameter.name for terrain in recipe.terrain_recipes for parameter in terrain.varying}
    checksum = zlib.crc32(recipe_text.encode())
    for name in sorted(arrays.keys() & {"spectra", "wavelength", "fwhm", "terrain", *parameters}):
        values = arrays[name]
        data = "\n".join(map(str, values.flat)).encode() if values.dtype.kind in "OUS" else np.ascontiguousarray(values)
        checksum = zlib.crc32(data, zlib.crc32(f"{name}{values.shape}".encode(), checksum))  # type: ignore[arg-type]
    return f"crc32:{checksum:08x}"
