"""The one subsample of cells that rules, thresholds, importance and figures all come from."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.subsampling import equal_counts, subsample_cells
from cytoscale.kernels.cutoffs import silhouette_cutoff
from cytoscale.kernels.gains import FITTED_CELLS, GainCorrection, match_batches
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.network.population import Evidence
from cytoscale.network.tree import Binned, Rule
from cytoscale.store import BLOCK_CELLS
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.options import Explain

SUBSAMPLE_CELLS = 500_000
SILHOUETTE_CELLS = 2000


class Subsample(NamedTuple):
    evidence: Evidence
    figure_rows: NDArray[np.intp]  # the rows of `evidence.cells` that figures get
    bags: dict[str, Cells]  # as read, of the samples whose markers are shuffled
    corrections: dict[str, GainCorrection]  # by batch
    # By batch, for each marker. NaN unless they were asked for, and where there is none.
    silhouette_thresholds: dict[str, NDArray[np.float64]]

    @property
    def figure_cells(self) -> Cells:
        return self.evidence.cells[self.figure_rows]

    def in_batch(self, rule: Rule, batch: str) -> Rule:
        """Move a rule's thresholds from the common scale to a batch's."""
        silhouette = self.silhouette_thresholds[batch]
        thresholds = np.zeros((2, len(silhouette)), np.float32)  # upper bounds, then lower ones
        for term in rule:
            thresholds[int(term.above), term.marker] = term.cutoff
        thresholds = self.corrections[batch].to_batch(thresholds)
        for marker, n_terms in Counter(term.marker for term in rule).items():
            # One silhouette threshold cannot replace a marker's two.
            if n_terms == 1 and not np.isnan(silhouette[marker]):
                thresholds[:, marker] = silhouette[marker]
        return tuple(
            term._replace(cutoff=float(thresholds[int(term.above), term.marker])) for term in rule
        )


def take_subsample(inputs: ExplainInputs, to_shuffle: list[str], options: Explain) -> Subsample:
    """Take cells equally from all samples, and more from those whose markers will be shuffled."""
    samples = inputs.samples
    n_cells = inputs.values.n_cells(inputs.store)
    counts = equal_counts(n_cells[samples.index], SUBSAMPLE_CELLS)
    bag_counts = equal_counts(n_cells[to_shuffle], SUBSAMPLE_CELLS)
    by_sample = _in_random_order(inputs, counts | bag_counts)
    bags = {sample: by_sample[sample] for sample in to_shuffle}
    parts = [by_sample[sample][:count] for sample, count in counts.items()]
    cells = np.concatenate(parts)
    sample_of_cell = np.repeat(range(len(parts)), [len(part) for part in parts])
    del by_sample, parts  # as large as `cells`

    batch_of_sample, batches = pd.factorize(samples["batch"], sort=True)
    order = stream(inputs.seed, "order").permutation(len(cells))
    places = pd.Series(order).groupby(batch_of_sample[sample_of_cell[order]]).indices
    rows_of = {batch: order[places[code]] for code, batch in enumerate(batches)}
    per_batch = max(FITTED_CELLS // len(batches), SILHOUETTE_CELLS)
    by_batch = {batch: cells[rows[:per_batch]] for batch, rows in rows_of.items()}
    corrections = match_batches(by_batch, inputs.values.transform)
    for batch, rows in rows_of.items():
        for part in np.array_split(rows, len(rows) // BLOCK_CELLS + 1):
            cells[part] = corrections[batch].to_common(cells[part])

    evidence = Evidence(
        inputs.ensemble,
        inputs.pools,
        inputs.context,
        batch_of_sample,
        cells,
        Binned.of(cells),
        sample_of_cell,
    )
    is_eligible = samples["eligible"].to_numpy()[sample_of_cell[order]]
    figure_rows = order[is_eligible][: options.cells]
    silhouette = {
        batch: _silhouette_thresholds(batch_cells, options.cutoffs)
        for batch, batch_cells in by_batch.items()
    }
    return Subsample(evidence, figure_rows, bags, corrections, silhouette)


def _in_random_order(inputs: ExplainInputs, counts: dict[str, int]) -> dict[str, Cells]:
    take = partial(subsample_cells, inputs.store, inputs.values, inputs.executor, seed=inputs.seed)
    by_sample = take(counts)
    # A subsample can miss every usable cell of a sample that has very few.
    missed = [sample for sample in counts if sample not in by_sample]
    by_sample |= take({sample: inputs.store.n_cells[sample] for sample in missed})
    return {
        sample: stream(inputs.seed, "order", sample).permutation(by_sample.pop(sample))
        for sample in counts
    }


def _silhouette_thresholds(cells: Cells, method: str) -> NDArray[np.float64]:
    if method == "matched":
        return np.full(cells.shape[1], np.nan)
    return np.array([silhouette_cutoff(values) for values in cells[:SILHOUETTE_CELLS].T])
