"""A network's layer over many cells, in one pass. BLAS is slow on so thin a product."""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit
from cytoscale.kernels.simd import BAND, LANES, padded, product, store

__all__ = ["LANES", "packed", "padded", "rectified"]


def packed(weights: NDArray, bias: NDArray) -> NDArray[np.float32]:
    """Return a row of weights and a bias for each unit, and silent units up to a whole band."""
    units = np.c_[weights.T, bias].astype(np.float32, order="C")
    return np.pad(units, [(0, -len(units) % BAND), (0, 0)])


def rectified(units: NDArray[np.float32], inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the ReLU of packed units, (units, cells), for `padded` (inputs, cells)."""
    if len(inputs) < units.shape[1] - 1 or inputs.shape[1] % LANES:
        raise ValueError(f"Inputs of shape {inputs.shape} do not fit units of {units.shape}.")
    outputs = np.empty((len(units), inputs.shape[1]), np.float32)
    _rectified(units, inputs, outputs)
    return outputs


@jit
def _rectified(units: NDArray, inputs: NDArray, outputs: NDArray) -> None:
    depth = units.shape[1] - 1
    for start in range(0, inputs.shape[1], LANES):
        for row in range(0, len(units), BAND):
            a, b, c, d = product(units, row, inputs, start, depth)
            store(outputs, (row, start), max(0, a + units[row, depth]))
            store(outputs, (row + 1, start), max(0, b + units[row + 1, depth]))
            store(outputs, (row + 2, start), max(0, c + units[row + 2, depth]))
            store(outputs, (row + 3, start), max(0, d + units[row + 3, depth]))
