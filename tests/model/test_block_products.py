import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from grsir.model.block_products import gather_pixels, project, project_columns

UNUSED_BAND = 2


@st.composite
def draw_block(draw):
    """Draw small integers (band, line, sample), and the same values in any data type and memory layout."""
    order, margin = draw(st.permutations([0, 1, 2])), draw(st.integers(0, 2))
    dtype = draw(st.sampled_from(["<f4", ">f4", "<f8", "<i2", ">u2"]))
    line_count, sample_count = draw(st.sampled_from([1, 2, 5, 40])), draw(st.sampled_from([1, 3, 300, 2500]))
    values = np.random.default_rng(0).integers(0, 100, (7, line_count, sample_count + margin))
    stored = np.ascontiguousarray(values.transpose(order), dtype).transpose(np.argsort(order))[..., margin:]
    if "f" in dtype and margin:
        stored[UNUSED_BAND] = np.nan
    return values[..., margin:], stored


def make_matrices(count):
    matrices = np.random.default_rng(1).integers(-3, 3, (count, 7, 4)).astype("float32")
    matrices[:, UNUSED_BAND] = 0
    return matrices


@given(draw_block())
def test_project_equals_plain_product(block):
    (values, stored), matrix = block, make_matrices(1)[0].T
    expected = np.einsum("kb,bls->kls", matrix, values).reshape(4, -1)
    assert_array_equal(project(matrix, stored, np.array([UNUSED_BAND])), expected)


@given(draw_block())
def test_project_columns_equals_plain_product(block):
    values, stored = block
    matrices = make_matrices(values.shape[2])
    expected = np.einsum("sbk,bls->kls", matrices, values).reshape(4, -1)
    assert_array_equal(project_columns(matrices, stored, np.array([UNUSED_BAND])), expected)


@given(draw_block(), st.sampled_from([0, 0.02, 0.5, 1]))
def test_gather_pixels_equals_plain_indexing(block, density):
    stored = block[1]
    pixels = np.flatnonzero(np.random.default_rng(2).random(stored[0].size) < density)[1:]
    assert_array_equal(gather_pixels(stored, pixels), stored.reshape(7, -1).T[pixels])
