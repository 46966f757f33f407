"""The `[allowances]` section of a recipe: the magnitude of each perturbation, generated from their table."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, create_model

from forward_models.perturbations import PERTURBATIONS, Perturbation
from forward_models.values import Section


def _build_field(perturbation: Perturbation) -> Any:
    def validate(value: Any) -> Any:
        if value is not None:
            perturbation.validate(value)
        return value

    default = perturbation.default
    if perturbation.is_range:
        return Annotated[list[float], AfterValidator(validate)], Field(default=list(default))
    return Annotated[float | None if default is None else float, AfterValidator(validate)], Field(default=default)


if TYPE_CHECKING:

    class Allowances(Section):
        def __getattr__(self, key: str) -> Any: ...

else:
    Allowances = create_model(
        "Allowances",
        __base__=Section,
        __module__=__name__,
        **{key: _build_field(perturbation) for key, perturbation in PERTURBATIONS.items()},
    )
