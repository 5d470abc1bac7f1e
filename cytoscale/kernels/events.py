"""Operations on events at the instrument's scale."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLD = 256


class Extent(NamedTuple):
    """The finite range of each column (NaN if it has none), and how many rows are not finite."""

    lowest: NDArray[np.float32]
    highest: NDArray[np.float32]
    broken: int

    @classmethod
    def of(cls, events: NDArray[np.float32]) -> "Extent":
        lowest, highest = _by_column(np.minimum, events), _by_column(np.maximum, events)
        if np.isfinite([lowest, highest]).all():
            return cls(lowest, highest, 0)
        finite = np.isfinite(events)
        known = np.where(finite, events, np.nan)
        measured = finite.any(axis=0)
        broken = int((~finite[:, measured]).any(axis=1).sum()) if measured.any() else len(events)
        return cls(_by_column(np.fmin, known), _by_column(np.fmax, known), broken)

    def join(self, other: "Extent") -> "Extent":
        lowest, highest = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return Extent(lowest, highest, self.broken + other.broken)


def _by_column(reducer: np.ufunc, events: NDArray[np.float32]) -> NDArray[np.float32]:
    # NumPy reduces narrow rows slowly, so many are first laid side by side.
    whole = len(events) - len(events) % FOLD
    if whole:
        folded = reducer.reduce(events[:whole].reshape(-1, FOLD * events.shape[1]))
        events = np.vstack([folded.reshape(FOLD, -1), events[whole:]])
    return reducer.reduce(events)


def compensate(events: NDArray[np.float32], columns: list[int], spillover: NDArray) -> None:
    """Undo spillover among the columns, in place. The matrix has one row per fluorochrome."""
    # float64, because a bright dye's spill is subtracted from a dim one's signal.
    with np.errstate(all="ignore"):
        events[:, columns] = events.take(columns, axis=1).astype(float) @ np.linalg.inv(spillover)
