"""Reading a model file: one .npz of plain arrays and JSON text. Loading it never runs code."""

import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np

from grsir.core.errors import InputError
from grsir.io.storage.output import PathLike
from grsir.model.model import Model
from grsir.model.predictor import BlockPredictor
from grsir.model.serialization import FORMAT_VERSION, deserialize_model

MAX_BYTES = 2**30
_READ_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
    MemoryError,
    ArithmeticError,
    OSError,
    # NumPy parses an array's header as a Python literal.
    SyntaxError,
    TokenError,
)


def load_model(path: Model | PathLike) -> Model:
    """Read a model file. A `Model` is returned as it is."""
    if isinstance(path, Model):
        return path
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}. Check the name, or make one with `grsir.train()`.")
    try:
        model = _read_model(path)
        BlockPredictor(model)(
            model.imputer.mean[:, None, None], dict.fromkeys(model.angles, np.zeros(1))
        )  # checks that the shapes agree
    except (InputError, PermissionError):
        raise
    except _READ_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not a grsir model. Copy it again, or retrain it.") from error
    return model


def _read_model(path: PathLike) -> Model:
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to more than 1 GiB, which no model does. Use `grsir.train()`.")
    with np.load(path, allow_pickle=False) as arrays:
        if (version := int(arrays["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{path} is a model of format {version}, and this grsir reads up to {FORMAT_VERSION}. Upgrade grsir."
            )
        return Model(**deserialize_model(arrays["model"].item(), arrays))
