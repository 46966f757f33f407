"""The base class of GRSIR and SPCR, and the validation of their hyperparameters."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from grsir.core.errors import InputError


class IndexRegressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RegressorMixin, BaseEstimator):
    """A regressor that sees X only through a few linear indices."""

    # With scikit-learn's metadata routing on, its tools then pass `groups` down by default.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    directions_: np.ndarray
    x_mean_: np.ndarray

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the indices (n x components): the centred rows of X projected on `directions_`."""
        return self._project(self._validate_rows(X))

    def _validate_rows(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "directions_")
        return validate_data(self, X, reset=False)

    def _project(self, X: np.ndarray) -> np.ndarray:
        # Separate from `transform`, whose result `set_output` may turn into a DataFrame.
        return (X - self.x_mean_) @ self.directions_.T

    @property
    def _n_features_out(self) -> int:
        return len(self.directions_)


def is_auto(value: Any) -> bool:
    """Whether a hyperparameter, which may be an array, is "auto"."""
    return isinstance(value, str) and value == "auto"


def drop_auto(value: Any) -> Any:
    """Return None for "auto", and any other value unchanged."""
    return None if is_auto(value) else value


def check_number(name: str, value: Any, minimum: int, *, integer: bool = True, auto: bool = True) -> None:
    """Raise an InputError unless the hyperparameter `name` is a finite number of at least `minimum`, or "auto"."""
    if auto and is_auto(value):
        return
    number: Any = value
    if not (isinstance(value, Integral if integer else Real) and minimum <= number < np.inf):
        kind = ("'auto' or " if auto else "") + ("an integer" if integer else "a number")
        raise InputError(f"{name} must be {kind} of at least {minimum}, got {value!r}.")
