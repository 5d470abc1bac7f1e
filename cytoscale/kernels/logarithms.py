"""Logarithmic functions of float32 arrays, several times as fast as NumPy's without AVX-512."""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.simd import LANES, Lanes, if_above, load, split, sqrt, store

LOG_2 = float(np.log(2))


def arcsinh(values: NDArray, cofactors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return arcsinh(values / cofactors) for (cells, markers), exact to float32 on that scale."""
    flat, result = _flat_copy(values)
    _arcsinh(flat, np.resize(cofactors, len(cofactors) + LANES))
    return result


def log1p(values: NDArray) -> NDArray[np.float32]:
    """Return log(1 + values), for values above -1."""
    flat, result = _flat_copy(values)
    _log1p(flat)
    return result


def _flat_copy(values: NDArray) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return a copy that runs on to a whole number of lanes, and its view in the old shape."""
    flat = np.empty(values.size + -values.size % LANES, np.float32)
    shaped = flat[: values.size].reshape(values.shape)
    shaped[:], flat[values.size :] = values, 0
    return flat, shaped


@inlined
def log(x: Lanes) -> Lanes:
    """Return the logarithm of positive values. Infinity and NaN stay as they are."""
    fraction, power = split(x)
    s = (fraction - 1) / (fraction + 1)
    t = s * s
    series = s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * (2 / 9)))))
    return if_above(np.inf, x, series + power * LOG_2, x)


@jit
def _arcsinh(values: NDArray, cofactors: NDArray) -> None:
    n_markers, marker = len(cofactors) - LANES, 0
    for start in range(0, len(values), LANES):
        x = load(values, (start,)) / load(cofactors, (marker,))
        y = log(max(x, 0 - x) + sqrt(x * x + 1))
        store(values, (start,), if_above(0, x, 0 - y, y))
        marker += LANES
        while marker >= n_markers:
            marker -= n_markers


@jit
def _log1p(values: NDArray) -> None:
    for start in range(0, len(values), LANES):
        x = load(values, (start,))
        rounded = 1 + x
        store(values, (start,), log(rounded) + (x - (rounded - 1)) / rounded)
