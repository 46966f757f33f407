"""`Errors`: the magnitudes of the perturbations that have options of their own."""

from dataclasses import dataclass, replace

from forward_models.perturbations import list_perturbations
from grsir.core.errors import InputError

OPTION_PERTURBATIONS = list_perturbations("observation")


@dataclass(frozen=True)
class Errors:
    """The magnitudes of the data augmentation. One that is omitted takes the recipe's value, or else the default.

    Parameters
    ----------
    """

    gain: float | None = None
    tilt: float | None = None
    shift: float | None = None
    constants: float | None = None
    ground: float | None = None
    atmosphere: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        for perturbation in OPTION_PERTURBATIONS:
            if (value := getattr(self, perturbation.key)) is not None:
                try:
                    perturbation.validate(value)
                except ValueError as error:
                    raise InputError(f"{error}.") from None

    def fill_missing(self, fallback: "Errors") -> "Errors":
        """Return these magnitudes, with those of `fallback` for any that are omitted."""
        return replace(fallback, **{key: value for key, value in vars(self).items() if value is not None})


Errors.__doc__ = (Errors.__doc__ or "") + "".join(
    f"{entry.key}\n        {entry.description} By default, {entry.default}.\n    " for entry in OPTION_PERTURBATIONS
)

DEFAULT_ERRORS = Errors(**{entry.key: entry.default for entry in OPTION_PERTURBATIONS})
NOISE_ONLY = Errors(gain=0, tilt=0, shift=0, constants=0, ground=0, atmosphere=(0, 0))
