"""The stored keys of a model file, for every format version.

Keys are listed explicitly, so classes and attributes can be renamed freely. Their spelling and order are frozen: both
enter the fingerprint by which an archive recognises its finished maps.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from grsir.core.cube import Bands
from grsir.model.calibration import Calibration
from grsir.model.classifier import SurfaceClassifier
from grsir.model.curve import Curve
from grsir.model.goodness_of_fit import FitTest
from grsir.model.imputer import FactorImputer, GaussianImputer
from grsir.model.links import CurveLink, NetworkLink, PhotometricCorrection
from grsir.model.parameter import Parameter
from grsir.model.polynomial import Polynomial
from grsir.model.residual_energy import ResidualEnergyTest

FORMAT_VERSION = 3
METADATA_KEYS = ("recipe", "provenance", "scores", "tuning", "held_out")  # they change no prediction
# Keys of format 3. They are stored only when set, so that a model of an earlier format keeps its fingerprint.
_OPTIONAL_KEYS = (
    "quantity",
    "brightness_targets",
    "fit_tests",
    "cross_talk",
    "target_rows",
    "bounds",
    "systematic_margin",
    "min_inflation",
)


def _parse_keys(text: str) -> dict[str, str]:
    """Map stored keys to attribute names. An entry is KEY, or KEY:ATTRIBUTE where the two differ."""
    return {entry.split(":")[0]: entry.split(":")[-1] for entry in text.split()}


_MODEL_KEYS = _parse_keys(
    "bands parameters link reach:interval_multipliers reliance:imputation_variance bridge:imputer screen:classifier "
    "angles recipe provenance scores tuning held_out body terrains calibration quantity "
    "brightness_targets fit_tests"
)
_COMPONENT_KEYS: dict[type, dict[str, str]] = {
    Bands: _parse_keys("wavelength fwhm good"),
    Parameter: _parse_keys("name units scale low high fraction_of terrain bounds systematic_margin"),
    Curve: _parse_keys("start stop values"),
    PhotometricCorrection: _parse_keys("angle coefficients spread:error_scale"),
    CurveLink: _parse_keys(
        "directions offsets curves spreads:error_scales lighting:photometric_corrections cross_talk target_rows"
    ),
    NetworkLink: _parse_keys(
        "directions offsets layers angles guide:fallback least_spread:min_scale scale_free guided:fallback_targets"
    ),
    Polynomial: _parse_keys("input_rows degree coefficients"),
    FitTest: _parse_keys("terrain axes emulator model_variances noise_variance birge_threshold"),
    FactorImputer: _parse_keys("mean deviation noise_deviation factors sensitivities"),
    GaussianImputer: _parse_keys("mean precision deviation"),
    SurfaceClassifier: _parse_keys(
        "probes:projection layers terrains:terrain_count margins:logit_thresholds usual_misfit:typical_misfit "
        "worst_misfit:max_misfit "
        "gate:outlier_threshold min_inflation"
    ),
    ResidualEnergyTest: _parse_keys(
        "features probes:projection components:component_count floor:min_explained_energy allowance:noise_energy "
        "gate:outlier_threshold"
    ),
    Calibration: _parse_keys(
        "weights powers closed:is_closed spreads:error_scales centres levers:leverage_slopes richest:max_fractions"
    ),
}
_NESTED_TYPES: dict[str, type] = {
    "curves": Curve,
    "spreads": Curve,
    "lighting": PhotometricCorrection,
    "cross_talk": Polynomial,
    "emulator": Polynomial,
    "guide": CurveLink,
}


def serialize_model(model: object, excluded_keys: Collection[str] = ()) -> tuple[bytes, dict[str, Any]]:
    """Return a `Model` as JSON, and the arrays that the JSON refers to by name."""
    arrays: dict[str, Any] = {}

    def encode(value: object) -> dict[str, Any]:
        if not isinstance(value, np.ndarray):
            return _to_stored(value, _COMPONENT_KEYS[type(value)])
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}

    stored = {key: value for key, value in _to_stored(model, _MODEL_KEYS).items() if key not in excluded_keys}
    return json.dumps(stored, default=encode).encode(), arrays


def deserialize_model(text: str | bytes, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the keyword arguments of a `Model`, from the result of `serialize_model` in any format version."""
    stored = json.loads(text, object_hook=lambda value: arrays[value["array"]] if list(value) == ["array"] else value)
    if len({array.shape for array in stored["bands"].values() if array is not None}) > 1:
        raise ValueError("The band arrays differ in length.")
    classifier = stored.pop("surface", None) or stored["screen"]  # "surface" in format 1
    stored |= {
        "bands": _build(Bands, stored["bands"]),
        "parameters": _build_all(Parameter, stored["parameters"]),
        "link": _build(NetworkLink if "layers" in stored["link"] else CurveLink, stored["link"]),
        "bridge": _build(FactorImputer if "factors" in stored["bridge"] else GaussianImputer, stored["bridge"]),
        "screen": _build(ResidualEnergyTest if "features" in classifier else SurfaceClassifier, classifier),
        "terrains": tuple(stored.get("terrains", ())),
        "brightness_targets": tuple(stored.get("brightness_targets", ())),
        "fit_tests": _build_all(FitTest, stored.get("fit_tests", ())),
    }
    if calibration := stored.get("calibration"):
        defaults = {"richest": np.full(len(stored["parameters"]), np.nan)}  # optional in format 2
        stored["calibration"] = _build(Calibration, defaults | calibration)
    return {_MODEL_KEYS[key]: value for key, value in stored.items()}


def _to_stored(component: object, keys: Mapping[str, str]) -> dict[str, Any]:
    stored = {key: getattr(component, attribute) for key, attribute in keys.items()}
    return {key: value for key, value in stored.items() if key not in _OPTIONAL_KEYS or value}


def _build(component_type: type, stored: Mapping[str, Any]) -> Any:
    """Build a component and those nested in it. JSON's lists become tuples."""
    fields = {}
    for key, value in stored.items():
        if isinstance(value, dict):
            value = _build(_NESTED_TYPES[key], value)
        elif isinstance(value, list):
            value = _build_all(_NESTED_TYPES[key], value) if key in _NESTED_TYPES else tuple(value)
        fields[_COMPONENT_KEYS[component_type][key]] = value
    return component_type(**fields)


def _build_all(component_type: type, stored: Iterable[Mapping[str, Any]]) -> tuple[Any, ...]:
    return tuple(_build(component_type, component) for component in stored)
