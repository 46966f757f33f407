import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grsir.io.cubes.opening import open_cube
from grsir.io.cubes.survey import PixelReader, sample_spectra

CENTRES = np.linspace(1, 2.5, 40)


def make_scene(seed, shape=(30, 50)):
    """Return synthetic (line, sample, band) with varying illumination, band depth and noise."""
    rng = np.random.default_rng(seed)
    brightness, depth = rng.uniform(0.3, 1, (2, *shape, 1))
    spectra = brightness * (1.2 - 0.3 * CENTRES) * (1 - 0.6 * depth * np.exp(-(((CENTRES - 2) / 0.1) ** 2)))
    return (spectra + rng.normal(0, 0.003, spectra.shape)).astype("float32")


def find_saturated_bands(values, **options):
    return PixelReader(open_cube(values, wavelengths=CENTRES, **options)).is_saturated


@given(st.integers(0, 999), st.sampled_from([0.5, 0.85, 0.99]), st.sampled_from([None, 1e-4]))
def test_values_at_each_bands_ceiling_are_masked(seed, quantile, scale):
    values = make_scene(seed) if scale is None else np.round(make_scene(seed) / scale).astype("int16")
    ceilings = np.where(CENTRES < 1.4, np.quantile(values, quantile, axis=(0, 1)), values.max() + 1).astype(
        values.dtype
    )
    sample = sample_spectra(open_cube(np.minimum(values, ceilings), wavelengths=CENTRES, scale=scale))
    assert (np.isnan(sample) == (values >= ceilings).reshape(-1, 40)).all()


def test_small_saturated_patch_is_found():
    values = make_scene(0, (150, 200))
    values[70:73, 20:23] = 1.5 * values[70:73, 20:23] / values[70:73, 20:23, :1]
    assert find_saturated_bands(np.minimum(values, np.float32(1.3)))[:5].all()


@given(st.integers(0, 999), st.sampled_from([30, 255, 1000, 10_000]))
def test_quantisation_is_not_saturation(seed, level_count):
    values = np.round(make_scene(seed) * level_count).astype("int16")
    assert not find_saturated_bands(values, scale=1 / level_count).any()


@pytest.mark.parametrize("spectrum_count", [1, 2, 30])
def test_repeated_spectra_are_not_saturation(spectrum_count):
    rng = np.random.default_rng(0)
    values = make_scene(0)[0, rng.integers(spectrum_count, size=(30, 50))]
    values[rng.random(values.shape) < 0.002] = 0.01  # spikes make some of the copies differ
    reader = PixelReader(open_cube(values, wavelengths=CENTRES))
    assert not reader.is_saturated.any()


def test_constant_scene_has_no_dead_band():
    assert PixelReader(open_cube(np.tile(make_scene(0)[0, 0], (20, 20, 1)), wavelengths=CENTRES)).bands.good.all()


@pytest.mark.parametrize(
    "name",
    [
        "icy_moons/C1711573513_1_ir.cub",
        "icy_moons/C1597180162_1_ir.cub",
        "icy_moons/ganymede_nims.img",
        "icy_moons/europa_nims.nc",
        "crism_archive/frs00031442_01_if168l_trr3.lbl",
        "cubes/frt0000932c_07_if164j_mtr3_subsampled.tif",
    ],
)
def test_real_cube_is_not_saturated(shared, name):
    assert not PixelReader(open_cube(shared / "data/real" / name)).is_saturated.any()
