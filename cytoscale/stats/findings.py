"""What a test returns, and the false discovery rate over many of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FEWEST_PER_GROUP = 2


class Findings(NamedTuple):
    """One entry for each (contrast, measurement). `p` is NaN where no test is possible."""

    effect: NDArray[np.float64]  # group minus reference, or the slope
    direction: NDArray[np.float64]  # the sign of the test's statistic
    p: NDArray[np.float64]
    n: NDArray[np.int64]  # units with a value


def benjamini_hochberg(p: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return for each p-value the lowest false discovery rate at which it is a discovery."""
    falling, q = np.argsort(-p), np.empty(len(p))
    q[falling] = np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))
    return q
