"""The populations behind a prediction: the cells that raise the score, and those that lower it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.transform import Cells
from cytoscale.network.delta_y import REPLACED_SHARE, expected_delta_y
from cytoscale.network.inference import Context, Ensemble, scores, slices
from cytoscale.network.rules import find_rule
from cytoscale.network.tree import Binned, Rule

# Each direction, and the sign of its cells' ΔY.
DIRECTIONS = {"rising": 1, "falling": -1}
CELLS_AT_ONCE = 30_000  # that are copied to compute their ΔY


class Host(NamedTuple):
    """One sample to put any cell into, so that ΔY depends on the cell's markers alone."""

    ensemble: Ensemble
    pools: NDArray[np.float64]  # (members, filters)
    context: Context

    def delta_y(self, cells: Cells, share: float = REPLACED_SHARE) -> NDArray[np.float32]:
        return expected_delta_y(self.ensemble, cells, self.pools, share, self.context)


class Evidence(NamedTuple):
    """An ensemble's view of some samples, and a subsample of their cells, on the common scale."""

    ensemble: Ensemble
    pools: NDArray[np.float64]  # (samples, members, filters)
    context: Context
    batch: NDArray[np.int64]  # (samples,)
    cells: Cells
    binned: Binned
    owner: NDArray[np.int64]  # (cells,): each one's sample
    # If given, `binned` and `owner` are of these rows only. Copying their cells would cost memory.
    rows: NDArray[np.intp] | None = None

    def of(self, members: Sequence[int], samples: NDArray[np.bool_], most_cells: int) -> "Evidence":
        """Return what some members see in some samples."""
        context = self.context.take(samples)
        rows = np.flatnonzero(samples[self.owner])
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most_cells)).astype(int)]
        return Evidence(
            [self.ensemble[member] for member in members],
            self.pools[samples][:, members],
            context._replace(series=context.series[:, members]),
            self.batch[samples],
            self.cells,
            self.binned.take(rows),
            (samples.cumsum() - 1)[self.owner[rows]],
            rows,
        )

    def delta_y(self, host: Host) -> NDArray[np.float32]:
        rows = np.arange(len(self.cells)) if self.rows is None else self.rows
        parts = (self.cells.take(rows[part], axis=0) for part in slices(len(rows), CELLS_AT_ONCE))
        return np.concatenate([host.delta_y(cells) for cells in parts])

    def host(self, sign: int) -> Host:
        """Return the typical sample among those whose score has room to move this way.

        In a sample that already scores near 1, no cell can raise the score.
        """
        score = sign * scores(self.ensemble, self.pools, self.context)
        rows = np.flatnonzero(score <= (score.min() + score.max()) / 2)
        middle = rows[np.argsort(score[rows], kind="stable")[len(rows) // 2]]
        return Host(self.ensemble, np.median(self.pools[rows], axis=0), self.context.take(middle))

    def score_excess(self) -> NDArray[np.float64]:
        """Return for each cell how far its sample's score lies above its batch's mean."""
        score = scores(self.ensemble, self.pools, self.context)
        # Measured from the first, equal scores give exactly zero and not rounding noise.
        score -= score[0]
        batch_means = np.bincount(self.batch, score) / np.bincount(self.batch).clip(1)
        return (score - batch_means[self.batch])[self.owner]

    def rule(self, sign: int) -> Rule:
        """Return the rule of the cells that move the score this way. No outcome is needed."""
        delta_y = self.delta_y(self.host(sign))
        on_codes = find_rule(self.binned.codes, sign * delta_y, sign * self.score_excess())
        return self.binned.in_values(on_codes)
