"""Evaluating a multilayer perceptron (MLP): the surface classifier, or the link of a multi-index model."""

from collections.abc import Sequence

import numpy as np

LOG_SCALE_RANGE = (-8.0, 1.0)  # of a predicted error scale
_CHUNK_PIXELS = 4096  # their hidden layers fit in a core's cache


def build_shape_features(scores: np.ndarray, *extra_rows: np.ndarray) -> np.ndarray:
    """Split scores (component, pixel), of which the first is the brightness, into its log and a scale-invariant shape.

    >>> build_shape_features(np.array([[1.0, 2.0], [0.5, 1.0]])).round(2).tolist()
    [[0.0, 0.69], [0.5, 0.5]]
    """
    features = np.empty((len(scores) + len(extra_rows), scores.shape[1]), scores.dtype)
    brightness = np.maximum(scores[0], 1e-4)
    np.log(brightness, out=features[0])
    np.multiply(scores[1:], 1 / brightness, out=features[1 : len(scores)])
    for row, values in enumerate(extra_rows, len(scores)):
        features[row] = values
    return features


def compute_squareplus_root(a: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return sqrt(a^2 + 1), several times as fast as `np.hypot`."""
    out = np.square(a, out=out)
    out += 1
    return np.sqrt(out, out=out)


def evaluate_network(layers: Sequence[np.ndarray], inputs: np.ndarray) -> np.ndarray:
    """Return the outputs for `inputs` (input, pixel). Each layer is (out, in + 1), with its biases in the last column.

    The activation is squareplus, a + sqrt(a^2 + 1) (Barron 2021). It fits as well as tanh, for much less arithmetic.

    >>> layers = [np.array([[1.0, -1.0]]), np.array([[2.0, 0.5]])]
    >>> evaluate_network(layers, np.array([[1.0, 1.75]])).tolist()
    [[2.5, 4.5]]
    """
    pixel_count = inputs.shape[1]
    outputs = np.empty((len(layers[-1]), pixel_count), np.float32)
    for start in range(0, pixel_count, _CHUNK_PIXELS):
        size = min(_CHUNK_PIXELS, pixel_count - start)
        if start == 0 or size < _CHUNK_PIXELS:
            # Each buffer ends in a row of ones, so that the product adds the biases.
            buffers = [np.ones((layer.shape[1], size), np.float32) for layer in layers]
            roots = np.empty((max(map(len, layers)), size), np.float32)
        buffers[0][:-1] = inputs[:, start : start + size]
        for layer, source, target in zip(layers, buffers, buffers[1:], strict=False):
            hidden = np.matmul(layer, source, out=target[:-1])
            hidden += compute_squareplus_root(hidden, roots[: len(hidden)])
        np.matmul(layers[-1], buffers[-1], out=outputs[:, start : start + size])
    return outputs
