"""Each marker's cutoff: the one meaning of `CD3+` and `CD3-`, for every verb.

A cutoff is found on the pooled cells of a gate, with the batches on a common scale, and is then
moved back with each batch's gain. It depends on the store, the layer and the gate. A verb's
markers, samples and seed have no say in it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.layers import layer_array
from cytoscale.data.subsampling import equal_counts
from cytoscale.data.values import Values, common_markers, lacking, transform_of, values_of
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.cutoffs import marker_cutoff
from cytoscale.kernels.gains import GainCorrection, match_batches
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells, Transform
from cytoscale.store import Block, CellArray, Store, by_sample, column_input, random_rows

# What a cutoff depends on, besides the layer and the gate.
CUTOFF_INPUTS = [column_input("batch")]

# These bound the memory that a subsample takes, and the time to read a large sample.
SUBSAMPLE_CELLS = 200_000
MOST_BLOCKS_PER_SAMPLE = 4
SEED = 0


class GatedCells(Protocol):
    """The cells of a gate: a stored `Mask`, or one that `gate` is still working out."""

    @property
    def lacking(self) -> Collection[str]:
        """The samples that do not have the gate."""

    def read(self, block: Block) -> NDArray[np.bool_]: ...


class CommonScale(NamedTuple):
    corrections: dict[str, GainCorrection]  # by batch
    cells: Cells  # the subsample of all cells, corrected


def sample_cutoffs(
    store: Store, values: Values, executor: Executor, markers: Sequence[str], *, required: bool
) -> pd.DataFrame:
    """Return (sample, marker) cutoffs in the layer and gate of `values`, and on their scale.

    `markers` are some of those of `values`. One without a cutoff is NaN, or an error if `required`.
    """
    finder = CutoffFinder(store, executor)
    by_batch = finder.find(markers, values.kind, values.gate, required=required)
    for marker in markers:
        # A saved model brings its own transforms, which need not be the panel's.
        ours = transform_of(store.panel.loc[[marker]])
        theirs = Transform([values.transform.scales[values.markers.index(marker)]])
        if ours != theirs:
            linear = ours.inverse(by_batch[[marker]].to_numpy(np.float32))
            by_batch[marker] = theirs.forward(linear)[:, 0].astype(float)
    batches = store.batches()
    return by_batch.loc[batches].set_axis(batches.index)


@dataclass
class CutoffFinder:
    """Finds cutoffs. Between calls it keeps the subsample of all cells, and the batches' gains."""

    store: Store
    executor: Executor
    # By layer and samples: each batch's events.
    _ungated: dict[tuple, dict[str, pd.DataFrame]] = field(default_factory=dict)
    # By layer and markers.
    _common_scales: dict[tuple, CommonScale] = field(default_factory=dict)

    def find(
        self, markers: Sequence[str], layer: str, gate: GatedCells | None, *, required: bool
    ) -> pd.DataFrame:
        """Return (batch, marker) cutoffs among a gate's cells, in the panel's transformed values.

        A marker without a cutoff is NaN, or an error if `required`. A batch in which no sample is
        stained for the marker is NaN too.
        """
        batches = self.store.batches()
        table = pd.DataFrame(np.nan, sorted(set(batches)), list(markers))
        # Markers that the same samples have, such as those of one tube, are read in one pass.
        for samples, channels in _markers_by_samples(self.store, layer).items():
            wanted = [marker for marker in markers if marker in channels]
            if not wanted:
                continue
            cutoffs = self._find_in(samples, channels, wanted, layer, gate, required)
            # A batch whose samples hold no usable cell takes the others' median.
            cutoffs = cutoffs.reindex(batches[list(samples)].unique()).fillna(cutoffs.median())
            table.loc[cutoffs.index, wanted] = cutoffs
        return table

    def _find_in(
        self,
        samples: tuple[str, ...],
        channels: list[str],
        markers: list[str],
        layer: str,
        gate: GatedCells | None,
        required: bool,
    ) -> pd.DataFrame:
        """Return the cutoffs of some of the `channels`, all of which these samples have."""
        subsample = partial(_subsample, self.store, self.executor, layer, samples, channels)
        if (layer, samples) not in self._ungated:
            self._ungated[layer, samples] = subsample(None)
        gated = subsample(gate) if gate else {}

        cutoffs = {}
        for values in _matched_together(self.store, layer, markers):
            corrections, all_cells = self._common_scale(values, self._ungated[layer, samples])
            gate_cells = _pooled(_usable_cells(gated, values), corrections, len(values.markers))
            for column, marker in enumerate(values.markers):
                if marker not in markers:
                    continue
                # A gate's cells may all lie on one side, and then all cells show the other.
                sources = [gate_cells[:, column], all_cells[:, column]]
                cutoff = marker_cutoff(sources, values.transform.scales[column])
                if not np.isnan(cutoff):
                    cutoffs[marker] = _in_each_batch(cutoff, column, corrections)
                elif required:
                    raise _no_cutoff(marker, all_cells[:, column])
        return pd.DataFrame(cutoffs, columns=markers, dtype=float)

    def _common_scale(self, values: Values, ungated: dict[str, pd.DataFrame]) -> CommonScale:
        key = (values.kind, *values.markers)
        if key not in self._common_scales:
            cells = _usable_cells(ungated, values)
            corrections = match_batches(cells, values.transform) if cells else {}
            pooled = _pooled(cells, corrections, len(values.markers))
            self._common_scales[key] = CommonScale(corrections, pooled)
        return self._common_scales[key]


def _markers_by_samples(store: Store, layer: str) -> dict[tuple[str, ...], list[str]]:
    """Group the panel's markers by the samples that are stained for them."""
    groups: dict[tuple[str, ...], list[str]] = {}
    is_lacking = lacking(store, layer)
    for marker in store.panel.index:
        samples = tuple(is_lacking.index[~is_lacking[marker]])
        groups.setdefault(samples, []).append(marker)
    return groups


def _matched_together(store: Store, layer: str, markers: list[str]) -> list[Values]:
    """Return the sets of markers on which batches are matched, to cover these markers.

    The modelled markers that every sample has are matched together, since it takes all of them to
    tell cell types apart. Any other is matched alone.
    """
    common = common_markers(store, kind=layer)
    sets = [[marker] for marker in markers if marker not in common]
    if len(sets) < len(markers):
        sets.append(common)
    return [values_of(store, layer, names, transform_of(store.panel.loc[names])) for names in sets]


def _subsample(
    store: Store,
    executor: Executor,
    layer: str,
    samples: Sequence[str],
    channels: list[str],
    gate: GatedCells | None,
) -> dict[str, pd.DataFrame]:
    """Return each batch's events, untransformed, with about as many from every block."""
    without_gate = set(gate.lacking if gate else ())
    gated = [sample for sample in samples if sample not in without_gate]
    blocks = []
    for sample_blocks in by_sample(store.blocks(gated)).values():
        step = -(-len(sample_blocks) // MOST_BLOCKS_PER_SAMPLE)
        blocks += sample_blocks[::step]
    sizes = pd.Series([block.n_cells for block in blocks], dtype=int)
    per_block = max(equal_counts(sizes, SUBSAMPLE_CELLS).values(), default=0)
    columns = [store.panel.index.get_loc(channel) for channel in channels]
    work = partial(_subsample_block, layer_array(store, layer), columns, gate, per_block)
    events = executor.per_sample("Seeking cutoffs", work, blocks)

    parts: dict[str, list[NDArray]] = {}
    for sample, batch in store.batches().sort_index().items():
        parts.setdefault(batch, []).extend(events.pop(sample, []))
    return {
        batch: pd.DataFrame(np.concatenate(parts[batch]), columns=channels, copy=False)
        for batch in sorted(parts)
        if parts[batch]
    }


def _subsample_block(
    array: CellArray, columns: list[int], gate: GatedCells | None, size: int, block: Block
) -> list[NDArray[np.float32]]:
    rows = random_rows(block, stream(SEED, "cutoffs", block.sample, block.start))
    if gate:
        rows = rows[gate.read(block)[rows]]
    return [array.read_rows(block, rows[:size]).take(columns, axis=1)]


def _usable_cells(events: dict[str, pd.DataFrame], values: Values) -> dict[str, Cells]:
    """Return each batch's transformed cells in random order. A batch with none is left out."""
    as_subsampled = replace(values, columns=list(range(len(values.markers))))
    by_batch = {}
    for batch, table in events.items():
        cells, _ = as_subsampled.cells_of(np.ascontiguousarray(table[values.markers]))
        if len(cells):
            by_batch[batch] = cells[stream(SEED, "order").permutation(len(cells))]
    return by_batch


def _pooled(
    by_batch: dict[str, Cells], corrections: dict[str, GainCorrection], n_markers: int
) -> Cells:
    """Return the cells of the batches that have a correction, on the common scale."""
    pooled = [np.zeros((0, n_markers), np.float32)]
    for batch, cells in by_batch.items():
        if batch in corrections:
            pooled.append(corrections[batch].to_common(cells))
    return np.concatenate(pooled)


def _in_each_batch(
    cutoff: float, column: int, corrections: dict[str, GainCorrection]
) -> dict[str, float]:
    moved = {}
    for batch, correction in corrections.items():
        row = np.full((1, len(correction.gain)), cutoff, np.float32)
        moved[batch] = float(correction.to_batch(row)[0, column])
    return moved


def _no_cutoff(marker: str, values: NDArray[np.float32]) -> InputError:
    if not len(values):
        return InputError(
            f"No sample has cells stained for {marker}, so {marker}+ and {marker}- have no cutoff. "
            "Leave it out of the rule."
        )
    low, middle, high = np.quantile(values, [0.01, 0.5, 0.99])
    return InputError(
        f"{marker} has no separate positive and negative cells, so {marker}+ and {marker}- "
        f"have no cutoff. Its values run from {low:.3g} to {high:.3g}. "
        f"Give a bound, as in {marker}>{middle:.3g}."
    )
