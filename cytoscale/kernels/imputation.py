"""Imputed values for a marker that a batch lacks, where cells of all batches must be pooled.

They serve the evidence, and a target whose markers few batches have in full. No batch is fitted on
its own imputed values.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.em import spread
from cytoscale.kernels.transform import Cells

DONOR_CELLS = 1_000  # enough to hold each of the broad populations that registration works with
ROWS_AT_ONCE = 4_096


def present(cells: Cells) -> NDArray[np.bool_]:
    """Return which markers some cells have. A marker that they lack is NaN throughout."""
    return ~np.isnan(cells[0])


def completed(batches: Sequence[Cells]) -> list[Cells]:
    """Fill each missing marker from similar cells of the first batch that has it, else with 0.

    Cells must be in random order.
    """
    return [cells if present(cells).all() else _filled(cells, batches) for cells in batches]


def _filled(cells: Cells, donors: Sequence[Cells]) -> Cells:
    filled = cells.copy()
    for donor in donors:
        wanted = present(donor) & ~present(filled)
        shared = present(donor) & present(cells)
        if not (wanted.any() and shared.any()):
            continue
        nearest = _nearest(cells[:, shared], donor[:DONOR_CELLS, shared])
        # Neighbours tend to be central cells, so they give only the order of the values.
        borrowed = donor[nearest][:, wanted]
        ranks = borrowed.argsort(axis=0, kind="stable").argsort(axis=0)
        donor_ranks = ranks * len(donor) // len(cells)
        ordered = np.sort(donor[:, wanted], axis=0)
        filled[:, wanted] = np.take_along_axis(ordered, donor_ranks, axis=0)
    return np.nan_to_num(filled)


def _standardised(cells: Cells) -> Cells:
    return ((cells - cells.mean(axis=0)) / spread(cells)).astype(np.float32)


def _nearest(cells: Cells, donors: Cells) -> NDArray[np.intp]:
    """Return each cell's nearest donor, once both sets have the same means and spreads."""
    points = _standardised(cells)
    centres = _standardised(donors)
    offsets = 0.5 * (centres**2).sum(axis=1)
    parts = np.array_split(points, len(points) // ROWS_AT_ONCE + 1)
    return np.concatenate([(part @ centres.T - offsets).argmax(axis=1) for part in parts])
