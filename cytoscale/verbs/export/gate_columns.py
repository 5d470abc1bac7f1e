"""Gates in an export: a column for each, and the rows of one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.cell_columns import gate_column_name, gate_columns
from cytoscale.data.gates import Mask, find_mask, offered_masks
from cytoscale.store import Block, Store
from cytoscale.verbs.export.options import Export

EXACT_ROWS = 2**24  # as far as a float32 counts
ROW_SPLIT = 10**7  # beyond that, a row number takes two columns, split at a round number


@dataclass(frozen=True)
class GateColumns:
    masks: list[Mask]
    limit: Mask | None  # the gate whose cells are exported; None for all cells
    row_ranges: dict[str, int]  # the columns that give a cell's source row, with their tops

    @classmethod
    def of(cls, store: Store, options: Export) -> "GateColumns":
        limit = find_mask(store, options.gate, options.name) if options.gate else None
        most_cells = int(store.n_cells.max())
        ranges = {"source_row": most_cells} if limit and options.format != "h5ad" else {}
        if ranges and most_cells > EXACT_ROWS:
            ranges = {"source_row": ROW_SPLIT, "source_row_e7": most_cells // ROW_SPLIT + 1}
        return cls(offered_masks(store, options.name), limit, ranges)

    @property
    def names(self) -> list[str]:
        return [*map(gate_column_name, self.masks), *self.row_ranges]

    def columns(self, block: Block) -> list[NDArray]:
        """Return 1 inside each gate, 0 outside, and -1 where it was not drawn; then the rows."""
        inside = gate_columns(self.masks, block)
        rows = np.arange(block.start, block.stop)
        if not self.row_ranges:
            return list(inside)
        if len(self.row_ranges) == 1:
            return [*inside, rows]
        return [*inside, rows % ROW_SPLIT, rows // ROW_SPLIT]

    def rows(self, block: Block) -> NDArray[np.bool_] | slice:
        return self.limit.read(block) if self.limit else slice(None)

    def n_rows(self, blocks: list[Block]) -> int:
        """Count the rows that are exported, given all of some samples' blocks."""
        if self.limit:
            return int(self.limit.counts[list({block.sample for block in blocks})].sum())
        return sum(block.n_cells for block in blocks)
