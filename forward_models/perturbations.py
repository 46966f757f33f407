"""The table of perturbations: every way in which training makes its spectra differ from the recipe's.

The `[allowances]` section of a recipe, `grsir.Errors`, the augmentation, the command line, `compare` and the report
all read it. It imports only the standard library, because the command line loads it at start-up.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Group = Literal["observation", "artefact", "physics"]


class Perturbation(NamedTuple):
    """One kind of perturbation. Its magnitude is a number, or a (min, max) pair if `default` is one.

    The "observation" group has options of its own. `physics=` scales the other two groups.
    """

    key: str
    group: Group
    default: Any  # None: it depends on the material or the body
    limits: tuple[float, float]
    description: str  # of the magnitude
    template: str  # the report's phrase, formatted with the magnitude

    @property
    def is_range(self) -> bool:
        return isinstance(self.default, tuple)

    def validate(self, value: float | Sequence[float]) -> None:
        """Raise ValueError unless `value` has the right form and lies within the limits."""
        low, high = self.limits
        if not self.is_range:
            if isinstance(value, Sequence) or not low <= value <= high:
                raise ValueError(f"{self.key} must be in [{low:g}, {high:g}], got {value}")
        elif not (isinstance(value, Sequence) and len(value) == 2 and low <= value[0] <= value[1] <= high):
            raise ValueError(f"{self.key} must be a pair (min, max) within [{low:g}, {high:g}], got {value}")


# fmt: off
_TABLE = (
    Perturbation(
        "gain", "observation", 0.1, (0, 1),
        "Standard deviation of the logarithm of the gain.",
        "a gain error of about {0:.0%}"),
    Perturbation(
        "tilt", "observation", 0.04, (0, 1),
        "Standard deviation of the spectral slope error, per micrometre.",
        "a spectral slope error of about {0:.0%} per µm"),
    Perturbation(
        "shift", "observation", 1.2, (0, 50),
        "Standard deviation of the wavelength shift, in nanometres.",
        "a wavelength shift of about {0:g} nm"),
    Perturbation(
        "constants", "observation", 0.015, (0, 0.3),
        "Standard deviation of each band's independent relative error.",
        "an independent error of about {0:.1%} in each band"),
    Perturbation(
        "ground", "observation", 0.6, (0, 0.95),
        "Maximum areal fraction of background (bare ground) in a pixel.",
        "bare ground in up to {0:.0%} of a pixel"),
    Perturbation(
        "atmosphere", "observation", (-2.0, 1.5), (-5, 5),
        "Exponents of the atmospheric transmission: 1 is uncorrected, below 0 over-corrected.",
        "residual atmospheric bands of {0:g} to {1:g} times their depth (below 0 is an over-correction)"),

    Perturbation(
        "shade", "artefact", 0.6, (0, 1),
        "Maximum fraction of the light lost to shadow.",
        "shadow that removes up to {0:.0%} of the light, in some pixels"),
    Perturbation(
        "offset", "artefact", 0.015, (0, 1),
        "Standard deviation of an additive offset, in reflectance.",
        "an offset of about {0:g} in reflectance, in some pixels"),
    Perturbation(
        "stripes", "artefact", 0.02, (0, 1),
        "Standard deviation of each band's gain, in striped pixels.",
        "stripes of about {0:.0%}, in some pixels"),
    Perturbation(
        "step", "artefact", 0.06, (0, 1),
        "Standard deviation of the step in gain between two detectors.",
        "a step of about {0:.0%} between two detectors, in some pixels"),
    Perturbation(
        "smooth", "artefact", 0.015, (0, 1),
        "Standard deviation of a relative model error that is correlated over 0.1 µm.",
        "a correlated model error of about {0:.1%}"),
    Perturbation(
        "vapour", "artefact", 0.0, (0, 1),
        "Standard deviation of the residual in each band of Earth's water vapour.",
        "residual bands of Earth's water vapour, of about {0:.0%}"),

    Perturbation(
        "absorption", "physics", 1.0, (0, 5),
        "Factor on the typical error of ln k.",
        "errors in the optical constants ({0:g} times the typical error of k)"),
    Perturbation(
        "dust", "physics", 10.0, (1, 100),
        "Maximum factor by which the k of the actual dust exceeds that of the built-in one.",
        "another dust, with another spectrum of k and up to {0:g} times its level"),
    Perturbation(
        "asymmetry", "physics", (-0.2, 0.6), (-0.9, 0.9),
        "Change in the asymmetry parameter of the grains.",
        "grains that scatter more backward or forward, with an asymmetry changed by {0:g} to {1:g}"),
    Perturbation(
        "other_law", "physics", 0.2, (0, 1),
        "Probability that Shkuratov's model replaces Hapke's.",
        "Shkuratov's model instead of Hapke's, in {0:.0%} of the training spectra"),
    Perturbation(
        "size_spread", "physics", 0.9, (0, 2),
        "Maximum standard deviation of ln D in a log-normal size distribution.",
        "a distribution of grain sizes, with a standard deviation of ln D of up to {0:g}"),
    Perturbation(
        "fines", "physics", None, (0, 0.9),
        "Maximum fraction of the cross-section in fine grains that adhere to the others.",
        "fine grains that adhere to larger ones, as up to {0:.0%} of the cross-section"),
    Perturbation(
        "effective_size", "physics", 2.0, (1, 10),
        "Uncertainty factor on the size of a material whose k is derived from a spectrum.",
        "an error of a factor of {0:g} in the effective size of derived materials"),
    Perturbation(
        "slope", "physics", 6.0, (0, 45),
        "Maximum surface slope toward or away from the Sun, in degrees.",
        "ground that slopes by up to {0:g}° toward or away from the Sun"),
    Perturbation(
        "roughness", "physics", 1.0, (0, 1),
        "Maximum fraction of the way by which the local angles move toward 30-55°.",
        "rough ground, which moves the local angles up to {0:.0%} of the way to moderate ones"),
    Perturbation(
        "widths", "physics", (0.85, 1.45), (0.3, 3),
        "Factor on the widths of the channels.",
        "channels {0:g} to {1:g} times as wide as stated"),
    Perturbation(
        "haze", "physics", None, (0, 5),
        "Maximum optical depth of Mars' dust aerosol at 1 µm.",
        "airborne dust with an optical depth of up to {0:g}"),
    Perturbation(
        "ice_temperature", "physics", None, (0, 1),
        "Fraction of the span between the cold and the warm table of water ice.",
        "water ice of unknown temperature, over {0:.0%} of the span between the cold and the warm table"),
    Perturbation(
        "frost", "physics", 0.0, (0, 10),
        "Maximum optical depth of a layer of water frost.",
        "a layer of water frost, with an optical depth of up to {0:g}"),
    Perturbation(
        "frost_share", "physics", 0.15, (0, 1),
        "Probability of that frost.",
        "that frost on {0:.0%} of the pixels"),
    Perturbation(
        "warm_ground", "physics", 0.0, (0, 400),
        "Maximum temperature of ground that emits in the pixel, in K.",
        "thermal emission from ground in the pixel, at up to {0:g} K"),
)
# fmt: on

PERTURBATIONS = {perturbation.key: perturbation for perturbation in _TABLE}


def list_perturbations(*groups: Group) -> list[Perturbation]:
    """Return the perturbations of the given groups, in the order of the table."""
    return [perturbation for perturbation in _TABLE if perturbation.group in groups]


def get_default(key: str) -> Any:
    return PERTURBATIONS[key].default
