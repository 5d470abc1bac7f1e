"""What the linear models share."""

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-8


def within(columns: NDArray, blocks: NDArray) -> NDArray[np.float64]:
    """Subtract each block's mean, which equals fitting one indicator column per block."""
    _, first, index, sizes = np.unique(
        blocks, return_index=True, return_inverse=True, return_counts=True
    )
    # Measured from a member of its block, what is constant there becomes exactly zero.
    shifted = columns - columns[first][index]
    totals = np.zeros((len(sizes), columns.shape[1]))
    np.add.at(totals, index, shifted)
    return shifted - (totals / sizes[:, None])[index]
