"""Matrix products and gathers on blocks indexed (band, line, sample), in any data type and memory layout."""

import numpy as np

_CHUNK_PIXELS = 2048  # converted at a time, so that they are still in the cache for the product
_MIN_DIRECT_SAMPLES = 256  # on shorter lines, one BLAS call for each line is wasteful
_CHUNK_COLUMNS = 64  # four cache lines of float32
_MIN_DENSITY = 0.2  # of the pixels, from which gathering band by band is faster than pixel by pixel


def project(matrix: np.ndarray, stored: np.ndarray, unused: np.ndarray) -> np.ndarray:
    """Return `matrix` @ `stored` as float32 (row, pixel). The bands in `unused` have zero weight, and may be NaN.

    >>> stored = np.array([[[1, 2]], [[np.nan, 0]], [[10, 20]]])
    >>> project(np.array([[1, 0, 2]], "float32"), stored, np.array([1])).tolist()
    [[21.0, 42.0]]
    """
    stored = _flatten_lines(stored)
    band_count, line_count, sample_count = stored.shape
    result = np.empty((len(matrix), line_count, sample_count), np.float32)
    if sample_count >= _MIN_DIRECT_SAMPLES and _is_blas_ready(stored, unused):
        np.matmul(matrix, stored.transpose(1, 0, 2), out=result.transpose(1, 0, 2))
        return result.reshape(len(matrix), -1)
    height = max(1, _CHUNK_PIXELS // sample_count)
    width = _CHUNK_PIXELS if sample_count > 2 * _CHUNK_PIXELS else sample_count
    scratch = np.empty(band_count * height * width, np.float32)
    for line in range(0, line_count, height):
        for sample in range(0, sample_count, width):
            index = np.s_[:, line : line + height, sample : sample + width]
            chunk = stored[index]
            buffer = scratch[: chunk.size]
            buffer = buffer.reshape(-1, band_count).T if _has_bands_last(stored) else buffer.reshape(band_count, -1)
            buffer.reshape(chunk.shape)[...] = chunk
            buffer[unused] = 0
            np.matmul(matrix, buffer, out=result[index].reshape(len(matrix), -1))
    return result.reshape(len(matrix), -1)


def project_columns(matrices: np.ndarray, stored: np.ndarray, unused: np.ndarray) -> np.ndarray:
    """Do as `project` does, with one matrix for each column. `matrices` is indexed (column, band, row)."""
    result = np.empty((matrices.shape[2], *stored.shape[1:]), np.float32)
    height = _CHUNK_PIXELS // _CHUNK_COLUMNS
    for sample in range(0, stored.shape[2], _CHUNK_COLUMNS):
        columns = slice(sample, sample + _CHUNK_COLUMNS)
        for line in range(0, stored.shape[1], height):
            index = np.s_[:, line : line + height, columns]
            chunk = stored[index].astype(np.float32)  # a compact copy is much faster to transpose than the block
            chunk[unused] = 0
            if not _has_bands_last(stored):
                chunk = np.ascontiguousarray(chunk.transpose(2, 0, 1)).transpose(1, 2, 0)
            result[index] = (chunk.T @ matrices[columns]).T
    return result.reshape(len(result), -1)


def gather_pixels(stored: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return a C-contiguous (pixel, band) copy of the ascending `pixels`, which are numbered line by line."""
    stored = _flatten_lines(stored)
    lines, samples = np.divmod(pixels, stored.shape[2])
    if _has_bands_last(stored) or not len(pixels) or len(pixels) < _MIN_DENSITY * (pixels[-1] - pixels[0]):
        return np.ascontiguousarray(stored.transpose(1, 2, 0)[lines, samples])
    if lines[0] == lines[-1]:
        chunk, first_pixel = stored[:, lines[0], samples[0] : samples[-1] + 1], pixels[0]
    else:
        chunk, first_pixel = stored[:, lines[0] : lines[-1] + 1].reshape(len(stored), -1), pixels[0] - samples[0]
    return np.ascontiguousarray(chunk.take(pixels - first_pixel, axis=1, mode="wrap").T)


def _flatten_lines(stored: np.ndarray) -> np.ndarray:
    """View the block as one long line, if that needs no copy."""
    band_count, _, sample_count = stored.shape
    is_contiguous = sample_count == 1 or stored.strides[1] == sample_count * stored.strides[2]
    return stored.reshape(band_count, 1, -1) if is_contiguous else stored


def _has_bands_last(stored: np.ndarray) -> bool:
    return abs(stored.strides[0]) == stored.itemsize


def _is_blas_ready(stored: np.ndarray, unused: np.ndarray) -> bool:
    """Return whether BLAS can read the block without a copy."""
    return bool(
        stored.dtype == np.float32
        and stored.flags.aligned
        and min(stored.strides[0], stored.strides[2]) == stored.itemsize
        and np.isfinite(stored[unused]).all()  # zero times NaN is NaN
    )
