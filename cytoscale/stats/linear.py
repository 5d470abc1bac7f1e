"""What the linear models share."""

import numpy as np
from numpy.typing import NDArray

FEWEST_DEGREES = 2
TOLERANCE = 1e-8


def within(columns: NDArray, blocks: NDArray) -> NDArray[np.float64]:
    """Subtract each block's mean, which stands in for one indicator column per block."""
    _, first, index, sizes = np.unique(blocks, True, True, True)
    # Measured from a member of its block, what is constant there becomes exactly zero.
    shifted = columns - columns[first][index]
    totals = np.zeros((len(sizes), columns.shape[1]))
    np.add.at(totals, index, shifted)
    return shifted - (totals / sizes[:, None])[index]
