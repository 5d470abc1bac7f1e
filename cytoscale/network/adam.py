"""The Adam optimiser, with decoupled weight decay, on one vector of weights."""

import numpy as np
from numpy.typing import NDArray

# Keras's defaults for beta_1, beta_2 and epsilon.
MEAN_MEMORY = 0.9
SQUARE_MEMORY = 0.999
EPSILON = 1e-7


class Adam:
    def __init__(self, weights: NDArray[np.floating], decay: float | NDArray = 0.0) -> None:
        self.weights = weights
        self.decay = decay
        self.mean = np.zeros_like(weights)
        self.square = np.zeros_like(weights)
        self.steps = 0

    def step(self, gradient: NDArray[np.floating], rate: float | NDArray) -> None:
        """Move the weights, in place."""
        self.steps += 1
        self.mean += (1 - MEAN_MEMORY) * (gradient - self.mean)
        self.square += (1 - SQUARE_MEMORY) * (gradient**2 - self.square)
        bias_correction = np.sqrt(1 - SQUARE_MEMORY**self.steps) / (1 - MEAN_MEMORY**self.steps)
        direction = bias_correction * self.mean / (np.sqrt(self.square) + EPSILON)
        self.weights -= rate * (direction + self.decay * self.weights)
