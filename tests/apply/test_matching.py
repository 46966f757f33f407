from dataclasses import replace

import numpy as np
import pytest

from grsir import InputError
from grsir.apply.matching import match_source


def match(model, quantity, targets=None, bands=None):
    return match_source(model, bands or model.bands, (), quantity, "cube.img", targets)


@pytest.fixture
def brightness_model(polar_model):
    return replace(polar_model, brightness_targets=("dust_fraction",))


@pytest.mark.parametrize("targets", [None, "dust_fraction"])
def test_brightness_target_requires_quantity(brightness_model, targets):
    with pytest.raises(InputError, match=r'dust_fraction depends on the brightness\. Give `quantity="reflectance"`'):
        match(brightness_model, None, targets)


@pytest.mark.parametrize(("quantity", "targets"), [(None, "co2_grain_um"), ("reflectance", None)])
def test_other_target_or_stated_quantity_is_accepted(brightness_model, quantity, targets):
    positions, iof = match(brightness_model, quantity, targets)
    assert (positions >= 0).all() and not iof


def test_reflectance_model_rejects_albedo(polar_model):
    with pytest.raises(InputError, match=r'holds albedo.*`quantity="albedo"`'):
        match(polar_model, "albedo")


@pytest.mark.parametrize("quantity", [None, "reflectance", "iof"])
def test_albedo_model_rejects_other_quantities(polar_model, quantity):
    with pytest.raises(InputError, match="trained on albedo"):
        match(replace(polar_model, quantity="albedo"), quantity)


def test_albedo_is_not_divided_by_cosine(polar_model):
    model = replace(polar_model, quantity="albedo")
    assert not match_source(model, model.bands, ["incidence"], "albedo", "cube.img")[1]


def test_refusal_names_missing_bands(polar_model):
    wavelength = polar_model.bands.wavelength
    bands = replace(polar_model.bands, good=(np.arange(184) >= 100) & (np.arange(184) != 150))
    expected = f"{wavelength[0]:.4g}-{wavelength[99]:.4g}, {wavelength[150]:.4g} um are missing"
    with pytest.raises(InputError, match=expected):
        match(polar_model, "reflectance", bands=bands)
