"""Random changes of gain, made while cells are copied into a bag."""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined, jit

TANH_END = 4.97  # where the approximation of tanh reaches 1


@jit
def fill_bag(
    bags: NDArray, place: int, cells: NDArray, start: int, gains: NDArray, scale: NDArray
) -> None:
    """Fill `bags[:, place]` with a run of (markers, cells) from `start`, wrapping round at the end.

    A value y becomes y + gain × scale × tanh(y / scale). On a compressed scale, that is what gain
    does: it shifts bright values alike, and leaves zero alone.
    """
    n_to_end = min(bags.shape[2], cells.shape[1] - start)
    for marker in range(len(cells)):
        bag = bags[marker, place]
        _copy(cells[marker, start:], bag[:n_to_end], gains[marker], scale[marker])
        _copy(cells[marker], bag[n_to_end:], gains[marker], scale[marker])


@inlined
def _copy(source: NDArray, target: NDArray, gain: np.float32, scale: np.float32) -> None:
    per_scale = np.float32(1) / scale
    shift = gain * scale
    for index in range(np.uint64(len(target))):
        target[index] = source[index] + shift * _tanh(source[index] * per_scale)


@inlined
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, within 1e-4. Unlike the library's function, it vectorises."""
    x = min(max(x, np.float32(-TANH_END)), np.float32(TANH_END))
    square = x * x
    above = np.float32(135135) + square * (np.float32(17325) + square * (np.float32(378) + square))
    below = np.float32(62370) + square * (np.float32(3150) + square * np.float32(28))
    return x * above / (np.float32(135135) + square * below)
