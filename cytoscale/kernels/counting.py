"""Counting sorted values, which needs no pass over them."""

import numpy as np
from numpy.typing import NDArray


def sorted_histogram(
    values: NDArray, n_bins: int, ends: tuple[float, float] | None = None
) -> tuple[NDArray[np.intp], NDArray]:
    """Return what `np.histogram` does, for values in rising order."""
    edges = np.histogram_bin_edges(values[[0, -1]], n_bins, ends)
    bounds = np.append(values.searchsorted(edges[:-1]), values.searchsorted(edges[-1], "right"))
    return np.diff(bounds), edges
