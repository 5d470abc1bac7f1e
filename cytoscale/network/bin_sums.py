"""Sums over binned cells, from which the tree and the rules choose their cutoffs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit

BINS = 256  # so that a code is one byte


def bin_sums(
    codes: NDArray[np.uint8], rows: NDArray[np.intp], markers: Sequence[int], targets: NDArray
) -> NDArray[np.float64]:
    """Return (markers, BINS, 3): two targets' sums over some rows in each bin, and their number.

    `codes` is (cells, markers), a column at a time in memory, and `targets` is (cells, 2).
    """
    sums = np.zeros((len(markers), BINS, 3))
    _add_up(np.ascontiguousarray(codes.T), rows, np.array(markers, np.uint64), targets, sums)
    return sums


@jit
def _add_up(
    codes: NDArray, rows: NDArray, markers: NDArray, targets: NDArray, sums: NDArray
) -> None:
    for signed_row in rows:
        row = np.uint64(signed_row)
        first = targets[row, 0]
        second = targets[row, 1]
        # Markers take turns, as a run of additions to one bin would wait for each other.
        for place in range(np.uint64(len(markers))):
            code = codes[markers[place], row]
            sums[place, code, 0] += first
            sums[place, code, 1] += second
            sums[place, code, 2] += 1
