"""Analytic derivatives against central finite differences."""

from functools import partial

import numpy as np
import pytest
from scipy.special import log_softmax

from grsir.learn.classifier import compute_loss_gradient
from grsir.learn.config import RANDOMIZED_PHYSICS
from grsir.learn.mlp import backpropagate
from grsir.learn.multi_index import compute_likelihood_gradient
from grsir.learn.ratio_index import IndexProblem, RatioIndex
from grsir.model.curve import Curve


def differentiate(function, array, step=1e-6):
    """Return the derivative of `function()` by each element of `array`, on a new first axis."""
    derivatives = []
    for index in np.ndindex(array.shape):
        values = []
        for change in (step, -2 * step):
            array[index] += change
            values.append(function())
        array[index] += step
        derivatives.append((values[0] - values[1]) / (2 * step))
    return np.array(derivatives)


def compute_outputs(layers, inputs):
    for layer in layers[:-1]:
        hidden = layer[:, :-1] @ inputs + layer[:, -1:]
        inputs = (hidden + np.sqrt(hidden**2 + 1) - 1) / 2
    return layers[-1][:, :-1] @ inputs + layers[-1][:, -1:]


def assert_gradients_match(compute_loss, loss_gradient, targets, output_count):
    rng, count = np.random.default_rng(0), targets.shape[1]
    layers = [rng.normal(0, 0.3, shape) for shape in ((3, 3), (4, 4), (output_count, 5))]
    inputs = rng.normal(size=(2, count))
    activations = [np.vstack([inputs, np.ones(count)]), np.ones((4, count)), np.ones((5, count))]
    for layer, gradient in zip(layers, backpropagate(layers, activations, targets, loss_gradient), strict=True):
        expected = differentiate(lambda: compute_loss(compute_outputs(layers, inputs)), layer)
        np.testing.assert_allclose(gradient.ravel(), expected, rtol=1e-5, atol=1e-7)


def test_classifier_gradient_matches_its_loss():
    labels, errors, weights = (
        np.eye(3)[:, [0, 2, 1, 2]],
        np.array([[0.5, 1.2, 0.1, 0.8]]),
        np.array([[0.3, 0.3, 0, 0.3]]),
    )

    def compute_loss(outputs):
        log_likelihood = -outputs[3:] - 0.5 * (errors / np.exp(outputs[3:])) ** 2
        return -np.sum(labels * log_softmax(outputs[:3], axis=0)) - np.sum(weights * log_likelihood)

    targets = np.vstack([labels, np.log(errors), weights])
    assert_gradients_match(compute_loss, partial(compute_loss_gradient, 3), targets, output_count=4)


def test_link_network_gradient_matches_gaussian_likelihood_for_one_spectrum():
    def compute_loss(outputs):
        return np.sum(outputs[1] + 0.5 * ((outputs[0] - 0.7) / np.exp(outputs[1])) ** 2)

    gradient = partial(compute_likelihood_gradient, config=RANDOMIZED_PHYSICS)
    assert_gradients_match(compute_loss, gradient, np.array([[0.7]]), output_count=2)


def test_ratio_index_jacobian_matches_its_estimates():
    rng = np.random.default_rng(0)
    design = np.vstack([rng.uniform(0.7, 1.3, 200), rng.normal(0, 0.1, (2, 200)), np.ones(200)])
    problem = IndexProblem(design, design[:, :0], np.empty((0, 200)), design[1] / design[0], RANDOMIZED_PHYSICS)
    index = RatioIndex(np.array([[0.1, 1, 0.3, 0], [1, 0.2, -0.1, 0.1]]), problem)
    grid = np.linspace(-7, 7, 200_001)
    index.curve = Curve(-7, 7, grid + 0.1 * grid**2)  # the smoothed slope of a parabola is exact

    def compute_estimates():
        numerator, denominator = index.weights @ design
        return index.curve(numerator / denominator)

    expected = differentiate(compute_estimates, index.weights, step=1e-4)
    assert index.compute_jacobian(design)[1] == pytest.approx(expected, rel=1e-3, abs=1e-4)
