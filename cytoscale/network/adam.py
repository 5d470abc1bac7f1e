"""The Adam optimiser, with decoupled weight decay, on one vector of weights."""

import numpy as np
from numpy.typing import NDArray

MEAN_MEMORY, SQUARE_MEMORY, EPSILON = 0.9, 0.999, 1e-7


class Adam:
    def __init__(self, weights: NDArray[np.floating], decay: float | NDArray = 0.0) -> None:
        self.weights, self.decay = weights, decay
        self.mean, self.square, self.steps = np.zeros_like(weights), np.zeros_like(weights), 0

    def step(self, gradient: NDArray[np.floating], rate: float | NDArray) -> None:
        """Move the weights, in place."""
        self.steps += 1
        self.mean += (1 - MEAN_MEMORY) * (gradient - self.mean)
        self.square += (1 - SQUARE_MEMORY) * (gradient**2 - self.square)
        unbiased = np.sqrt(1 - SQUARE_MEMORY**self.steps) / (1 - MEAN_MEMORY**self.steps)
        direction = unbiased * self.mean / (np.sqrt(self.square) + EPSILON)
        self.weights -= rate * (direction + self.decay * self.weights)
