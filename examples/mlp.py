"""A small neural network in NumPy alone, shared by the examples. Use PyTorch or JAX for anything larger."""

from itertools import pairwise

import numpy as np


class MLP:
    """A ReLU regressor, trained with Adam on standardised inputs and targets."""

    def __init__(self, inputs, targets, *, hidden=(64, 64), updates=4000, batch=256, rate=5e-3, huber=0.3, seed=0):
        self.huber = huber
        rng = np.random.default_rng(seed)
        self.input_mean, self.input_scale = inputs.mean(axis=0), inputs.std(axis=0) + 1e-8
        self.target_mean, self.target_scale = targets.mean(axis=0), targets.std(axis=0) + 1e-8
        self.layers = [
            [rng.normal(0, (2 / size) ** 0.5, (size, width)).astype(np.float32), np.zeros(width, np.float32)]
            for size, width in pairwise([inputs.shape[1], *hidden, targets.shape[1]])
        ]
        wanted = ((targets - self.target_mean) / self.target_scale).astype(np.float32)
        parameters = [parameter for layer in self.layers for parameter in layer]
        moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
        for update in range(1, updates + 1):
            rows = rng.integers(len(inputs), size=batch)
            step = rate * (1 - update / (updates + 1)) * (1 - 0.999**update) ** 0.5 / (1 - 0.9**update)
            gradients = self._gradients(inputs[rows], wanted[rows])
            for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient * gradient - square)
                parameter -= step * mean / (np.sqrt(square) + 1e-8)

    def _activations(self, inputs):
        activations = [((inputs - self.input_mean) / self.input_scale).astype(np.float32)]
        for weights, bias in self.layers[:-1]:
            activations.append(np.maximum(activations[-1] @ weights + bias, 0))
        return [*activations, activations[-1] @ self.layers[-1][0] + self.layers[-1][1]]

    def _gradients(self, inputs, wanted):
        *activations, output = self._activations(inputs)
        # The Huber loss: contact makes targets jump, and a squared loss would smear the jump over its surroundings.
        error, gradients = np.clip(output - wanted, -self.huber, self.huber) / len(inputs), []
        for activation, (weights, _) in zip(activations[::-1], self.layers[::-1], strict=True):
            gradients = [activation.T @ error, error.sum(axis=0), *gradients]
            error = (error @ weights.T) * (activation > 0)
        return gradients

    def __call__(self, inputs):
        return self._activations(inputs)[-1] * self.target_scale + self.target_mean
