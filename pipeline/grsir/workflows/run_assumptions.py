"""What a run assumed about its inputs, in sentences for the terminal and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from grsir.core.cube import ANGLES
from grsir.core.errors import format_list
from grsir.model.model import Model
from grsir.workflows.cube_groups import InputGroup, InputSummary


def list_input_assumptions(inputs: Sequence[InputSummary]) -> list[str]:
    """Return each assumption of the readers once, with the inputs that it was made for unless that is all."""
    names_by_note: dict[str, list[str]] = {}
    for summary in inputs:
        for note in summary.sample.assumptions:
            names_by_note.setdefault(note, []).append(Path(summary.name).name)
    return [
        note if len(names) == len(inputs) else f"{format_list(names, 3)}: {note}"
        for note, names in names_by_note.items()
    ]


def list_training_assumptions(group: InputGroup, model: Model, training: Mapping[str, Any]) -> list[str]:
    """Return how the noise, the quantity and the angles of a group entered its model."""
    notes = []
    if training.get("noise") is None:
        noise = group.estimate_noise(model.bands)
        notes.append(
            "There are too few spectra to estimate the noise, so the database's was used."
            if noise is None
            else f"The noise was estimated on the data: {np.median(noise):.2g} in a typical band."
        )
    quantity, angles = group.members[0].quantity, group.angles
    if quantity == "albedo":
        illumination = "a direct Sun" if "incidence" in model.angles else "a diffuse sky"
        notes.append(f"The values were taken as albedos under {illumination}.")
    elif quantity == "iof":
        notes.append("The values were taken as I/F, and divided by the cosine of the incidence.")
    elif quantity is None:
        notes.append("The values were taken as reflectance factors, since no quantity or incidence angle was given.")
    for name in ANGLES:
        if name in model.angles:
            trained_range = " to ".join(dict.fromkeys(f"{bound:.0f}" for bound in model.angles[name]))
            reason = "" if name in angles else f", since none was given (see `{name}=` and `geometry=`)"
            notes.append(f"The model is for an {name} of {trained_range} degrees{reason}.")
        elif name in angles:
            notes.append(f"The spectra of the database do not depend on the {name}, so the model ignores it.")
    if group.bands.fwhm is None and model.bands.fwhm is not None:
        notes.append(
            f"The bands state no widths, so the model is for about {1000 * np.median(model.bands.fwhm):.0f} nm."
        )
    return notes
