"""A grain-size estimate must not follow the other parameters."""

import numpy as np
import pytest

import grsir
from grsir.simulation import spectra_at

SIZE = "co2_grain_um"


def estimate_fixed_size(model, polar):
    """Return the estimates for 10 mm grains, over the ranges of dust and water."""
    dust, water = (grid.ravel() for grid in np.meshgrid(np.geomspace(4e-5, 1e-3, 5), np.geomspace(2e-4, 3e-3, 5)))
    spectra = spectra_at(polar, {SIZE: 10_000, "dust_fraction": dust, "h2o_fraction": water, "h2o_grain_um": 150})
    return model.predict(spectra)[SIZE].to_numpy()


def test_size_is_independent_of_dust_and_water(polar_model, polar):
    assert estimate_fixed_size(polar_model, polar) == pytest.approx(10_000, rel=0.15)  # 5.9 to 10.7 mm uncorrected


def test_size_is_unbiased_on_recipe_spectra(polar_model, unseen):
    assert abs(np.log(polar_model.predict(unseen)[SIZE] / unseen[SIZE].values).mean()) < 0.03


def test_single_target_is_corrected_by_auxiliary_parameters(polar):
    model = grsir.train(polar, SIZE)
    assert model.names == [SIZE] and len(model.link.curves) == 4
    assert estimate_fixed_size(model, polar) == pytest.approx(10_000, rel=0.15)


def test_selecting_a_target_leaves_its_estimate_unchanged(polar_model, unseen):
    selected, complete = (polar_model.predict(unseen, targets=x) for x in ("dust_fraction", None))
    np.testing.assert_allclose(selected.dust_fraction, complete.dust_fraction, rtol=1e-5)


@pytest.mark.parametrize("options", [{"linear": True}, {"prior": "none"}])
def test_published_method_has_no_correction(polar, options):
    link = grsir.train(polar.isel(sample=slice(100)), SIZE, ideal=True, **options).link
    assert not link.cross_talk and len(link.directions) == 1
