"""The options of training, shared by train and run."""

from typing import Any

import click

from forward_models.perturbations import Perturbation
from grsir.cli import options
from grsir.cli.cube_options import NumbersOrFile
from grsir.core.allowances import NOISE_ONLY, OPTION_PERTURBATIONS, Errors


def _build_option(perturbation: Perturbation) -> Any:
    default = "{:g}:{:g}".format(*perturbation.default) if perturbation.is_range else perturbation.default
    return click.option(
        f"--{perturbation.key}",
        type=options.Span() if perturbation.is_range else float,
        help=f"{perturbation.description}  [default: {default}]",
    )


train_options = options.group(
    "training",
    prior=click.option(
        "--prior",
        default="pca-ridge",
        show_default=True,
        metavar="NAME",
        help="none (plain SIR), ridge, pca-sir, pca-ridge, tikhonov or pca-tikhonov.",
    ),
    indices=click.option(
        "--indices",
        default="1",
        show_default=True,
        metavar="N|auto",
        type=lambda text: int(text) if str(text).isdecimal() else text.lower(),
        help="Several feed a neural network: steadier under haze and frost, but slower.",
    ),
    linear=click.option("--linear", is_flag=True, help="Use the published linear index, not the scale-free one."),
    physics=click.option(
        "--physics",
        type=float,
        metavar="SCALE",
        help="Scale the randomised physics and the artefacts.  [default: 1; for measured spectra, 0]",
    ),
    haze=click.option("--haze", type=options.Span(), help="Optical depth of the airborne dust, if you know it."),
    noise=click.option(
        "--noise",
        metavar="SD|FILE",
        type=NumbersOrFile(several=False),
        help="The noise's standard deviation, or a table of it by wavelength.",
    ),
    ideal=click.option("--ideal", is_flag=True, help="Augment with noise only, and with any error set below."),
    **{perturbation.key: _build_option(perturbation) for perturbation in OPTION_PERTURBATIONS},
    wavelengths=options.wavelengths,
    seed=options.seed,
)


def build_train_arguments(training: dict[str, Any]) -> dict[str, Any]:
    """Turn the options' values into arguments of `grsir.train`."""
    arguments = dict(training)
    errors = Errors(**{name: arguments.pop(name) for name in vars(NOISE_ONLY)})
    if arguments.pop("ideal"):
        return arguments | {"errors": errors.fill_missing(NOISE_ONLY), "physics": arguments["physics"] or 0.0}
    return arguments | {"errors": errors}
