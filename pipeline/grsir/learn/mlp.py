"""Fitting a multilayer perceptron. scikit-learn's have neither these losses nor this activation."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from grsir.learn.config import NetworkConfig
from grsir.model.mlp import compute_squareplus_root

# One minus Adam's beta1 and beta2. Training is short, so the second moments must adapt quickly.
_MOMENTUM_RATE, _SECOND_MOMENT_RATE = 0.1, 0.03

LossGradient = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the outputs and the targets, each (row, batch), and returns the gradient of the loss by the outputs."""


def fit_network(
    sample_batch: Callable[[], tuple[np.ndarray, np.ndarray]],
    input_count: int,
    output_count: int,
    loss_gradient: LossGradient,
    config: NetworkConfig,
    sample_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """Return layers for `evaluate_network`.

    `sample_batch` gives fresh inputs and targets, each (row, `config.batch_size`). `sample_count` is the number of
    independent samples behind them, which sets the weight decay.
    """
    sizes = (input_count, *config.hidden_sizes, output_count)
    layers = [np.zeros((after, before + 1), np.float32) for before, after in pairwise(sizes)]
    for layer in layers:
        layer[:, :-1] = rng.normal(0, 1 / np.sqrt(layer.shape[1]), layer[:, :-1].shape)
    layers[-1] *= 0.1  # the first outputs are then near zero
    optimizers = [_Soap(layer.shape) for layer in layers]
    activations = [np.ones((size + 1, config.batch_size), np.float32) for size in sizes[:-1]]
    for step in range(config.step_count):
        activations[0][:-1], targets = sample_batch()
        gradients = backpropagate(layers, activations, targets, loss_gradient)
        # Normalised, so that one extreme spectrum cannot undo the fit.
        scale = 1 / (float(sum(np.vdot(gradient, gradient) for gradient in gradients)) ** 0.5 + 1e-12)
        rate = config.learning_rate * min(1, (step + 1) / config.warmup_steps) * (1 - step / config.step_count)
        for layer, optimizer, gradient in zip(layers, optimizers, gradients, strict=True):
            direction = optimizer.compute_direction(scale * gradient, step % config.preconditioner_interval == 0)
            layer *= 1 - rate * config.weight_decay / sample_count
            layer -= rate * direction
    for layer in layers[1:]:  # from the centred activation used here to the plain one of `evaluate_network`
        layer[:, :-1] /= 2
        layer[:, -1] -= layer[:, :-1].sum(axis=1)
    return tuple(layers)


class _Soap:
    """SOAP (Vyas et al. 2024) for one layer: Adam in the eigenbases of the gradient's row and column covariances.

    On networks this small it needs several times fewer steps than Adam, at little cost for each.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.covariances = [np.zeros((size, size), np.float32) for size in shape]
        self.momentum, self.second_moment = np.zeros((2, *shape), np.float32)

    def compute_direction(self, gradient: np.ndarray, update_bases: bool) -> np.ndarray:
        for covariance, factor in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance *= 1 - _SECOND_MOMENT_RATE
            covariance += factor @ factor.T
        if update_bases:
            self.left, self.right = (np.linalg.eigh(covariance)[1] for covariance in self.covariances)
        self.momentum += _MOMENTUM_RATE * (gradient - self.momentum)
        rotated = self.left.T @ gradient @ self.right
        self.second_moment += _SECOND_MOMENT_RATE * (rotated * rotated + 1e-14 - self.second_moment)
        direction = self.left.T @ self.momentum @ self.right / np.sqrt(self.second_moment)
        # Just after the bases change, the second moment may be far too small along some axis.
        return self.left @ direction.clip(-1, 1, out=direction) @ self.right.T


def backpropagate(
    layers: list[np.ndarray], activations: list[np.ndarray], targets: np.ndarray, loss_gradient: LossGradient
) -> list[np.ndarray]:
    """Return each layer's gradient, for the inputs in `activations[0]`. Each activation ends in a row of ones."""
    derivatives = []
    for layer, source, target in zip(layers, activations, activations[1:], strict=False):
        hidden = layer @ source
        root = compute_squareplus_root(hidden)
        hidden += root
        hidden *= 0.5
        np.subtract(hidden, 0.5, out=target[:-1])  # (a + root - 1) / 2 is zero at zero, which conditions the fit
        derivatives.append(np.divide(hidden, root, out=hidden))
    delta = loss_gradient(layers[-1] @ activations[-1], targets)
    gradients = [delta @ activations[-1].T]
    for depth in reversed(range(1, len(layers))):
        delta = layers[depth][:, :-1].T @ delta
        delta *= derivatives[depth - 1]
        gradients.insert(0, delta @ activations[depth - 1].T)
    return gradients


class InputWhitener:
    """An affine map that centres the inputs, decorrelates them and partly equalises their variances.

    Full whitening would amplify the faint, noisy ones. `sample` is (input, draw), with rows in like units; the
    `unrelated_rows` are not, and are only standardised.
    """

    def __init__(self, sample: np.ndarray, unrelated_rows: Sequence[int]) -> None:
        low, self.centre, high = np.quantile(sample, [0.002, 0.5, 0.998], axis=1, keepdims=True).astype(np.float32)
        sample = np.clip(sample, low, high)
        self.matrix = np.diag(1 / (sample.std(axis=1) + 1e-2)).astype(np.float32)
        rows = np.delete(np.arange(len(sample)), unrelated_rows)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample[rows])))
        deviations = np.sqrt(np.maximum(variances[::-1], 1e-14))
        # The third axis gets unit deviation, and the others the square root of their ratio to it.
        target_deviations = np.minimum(np.sqrt(deviations / deviations[min(2, len(deviations) - 1)]), 1.5)
        self.matrix[np.ix_(rows, rows)] = axes.T[::-1] * (target_deviations / deviations)[:, None]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.matrix @ (inputs - self.centre)

    def fold_into(self, layers: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Return layers that take the inputs unwhitened."""
        weights = layers[0][:, :-1] @ self.matrix
        return np.hstack([weights, layers[0][:, -1:] - weights @ self.centre]), *layers[1:]
