"""Automatic cutoffs: found once on a gate's parent, and then moved with each batch's gain."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.phenotypes import cell_cutoff
from cytoscale.data.subsampling import equal_counts
from cytoscale.data.values import Values, common_markers, samples_with, transform_of, values_of
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.gains import GainCorrection, match_batches
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.store import Block, Store, by_sample
from cytoscale.verbs.gate.steps import Steps, apply

CELLS_PER_PARENT = 200_000
MOST_BLOCKS = 4  # of a sample
# Gates draw with one seed, so that adding one never moves another.
SEED = 0


@dataclass
class Cutoffs:
    store: Store
    executor: Executor
    _drawn: dict[tuple, dict[str, Cells]] = field(default_factory=dict)
    _matched: dict[tuple, dict[str, GainCorrection]] = field(default_factory=dict)

    def find(self, marker: str, kind: str, parent: str, steps: dict[str, Steps]) -> pd.Series:
        """Return a marker's cutoff in each batch. `steps` gives the parent in each sample."""
        common = common_markers(self.store, kind=kind)
        markers = common if marker in common else [marker]
        values = values_of(self.store, kind, markers, transform_of(self.store.panel.loc[markers]))
        column, everything = markers.index(marker), self._draw(values, "", {})
        if (key := (kind, *markers)) not in self._matched and everything:
            self._matched[key] = match_batches(everything, values.transform)
        corrections = self._matched.get(key, {})

        # A parent's cells may all lie on one side, and then the whole samples show the other.
        for cells in (self._draw(values, parent, steps), everything):
            alike = [corrections[b].to_common(own)[:, column] for b, own in cells.items()]
            pooled = np.concatenate([np.zeros(0, np.float32), *alike])
            if not np.isnan(cutoff := cell_cutoff(pooled, values.transform.scales[column])):
                row = np.full((1, len(markers)), cutoff, np.float32)
                return pd.Series({b: c.to_batch(row)[0, column] for b, c in corrections.items()})
        low, middle, high = np.quantile(pooled if len(pooled) else [np.nan], [0.01, 0.5, 0.99])
        raise InputError(
            f"{marker} has no separate positive and negative cells, so {marker}+ and {marker}- "
            f"have no cutoff. Its values run from {low:.3g} to {high:.3g}. "
            f"Give a bound, as in {marker}>{middle:.3g}."
        )

    def _draw(self, values: Values, parent: str, steps: dict[str, Steps]) -> dict[str, Cells]:
        """Return each batch's cells within a gate, in random order."""
        if (key := (values.kind, parent, *values.markers)) in self._drawn:
            return self._drawn[key]
        stained = samples_with(self.store, values.kind, values.markers)
        samples = [sample for sample in stained if not parent or parent in steps[sample]]
        groups = by_sample(self.store.blocks(samples))
        blocks = [b for own in groups.values() for b in own[:: -(-len(own) // MOST_BLOCKS)]]
        sizes = pd.Series([block.n_cells for block in blocks], dtype=int)
        most = max(equal_counts(sizes, CELLS_PER_PARENT).values(), default=0)
        work = partial(_draw_block, values, parent, steps if parent else {}, most)
        drawn = self.executor.per_sample("Seeking cutoffs", work, blocks)
        batches: dict[str, list[Cells]] = {}
        for sample, batch in self.store.batches().sort_index().items():
            batches[batch] = batches.get(batch, []) + drawn.get(sample, [])
        self._drawn[key] = {
            batch: stream(SEED, "order").permutation(np.concatenate(parts))
            for batch, parts in sorted(batches.items())
            if sum(map(len, parts))
        }
        return self._drawn[key]


def _draw_block(
    values: Values, parent: str, steps: dict[str, Steps], most: int, block: Block
) -> list[NDArray]:
    view = apply(steps.get(block.sample, {}), block)
    rows = np.flatnonzero(view.within(parent))
    rows = stream(SEED, "cutoffs", block.sample, block.start).permutation(rows)[:most]
    return [values.cells_of(view.events(values.array)[rows])[0]]
