"""What a test returns, and the false discovery rate over many of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Findings(NamedTuple):
    """One entry for each measurement. All but `n` are NaN where no test is possible."""

    effect: NDArray[np.float64]  # group minus reference, or the slope
    margin: NDArray[np.float64]  # half the width of the 95% interval
    p: NDArray[np.float64]
    n: NDArray[np.int64]  # units that were used

    @classmethod
    def none(cls, size: int) -> "Findings":
        effect, margin, p = np.full((3, size), np.nan)
        return cls(effect, margin, p, np.zeros(size, np.int64))

    def fill(self, places: NDArray, found: "Findings") -> None:
        """Put some measurements' findings in their places."""
        for whole, part in zip(self, found, strict=True):
            whole[places] = part

    def scaled(self, factors: NDArray) -> "Findings":
        """Return the same tests, with effects in other units."""
        return self._replace(effect=self.effect * factors, margin=self.margin * factors)


def benjamini_hochberg(p: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return for each p-value the lowest false discovery rate at which it is a discovery."""
    falling = np.argsort(-p)
    q = np.empty(len(p))
    q[falling] = np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))
    return q
