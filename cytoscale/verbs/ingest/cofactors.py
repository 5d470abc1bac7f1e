"""The cofactors that the panel leaves open: those that the store has, or else fitted ones."""

import math
import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.execution import Executor
from cytoscale.inputs.panel import Panel
from cytoscale.inputs.transforms import MASS_COFACTOR, Basis, rounded
from cytoscale.kernels.cofactors import fit_cofactors, is_not_dead, is_not_debris
from cytoscale.store import Block, Store, by_sample
from cytoscale.store.arrays import blocks_of
from cytoscale.store.sheet import COFACTOR_BASIS
from cytoscale.verbs.ingest.readers import FromStore

# These bound the draw, whatever the size of the cohort.
FILES_PER_MARKER = 32
EVENTS_PER_FILE = 8192
BLOCKS_PER_FILE = 3
# Ion counts are randomised to just under zero, and never fall this far.
LOWEST_ION_COUNT = -4 * MASS_COFACTOR

_FORWARD_SCATTER = re.compile(r"(fsc?|forward.?scatter)(?!.*w(idth)?$)", re.I)


def settle_cofactors(
    store: Store,
    panel: Panel,
    contents: xr.Dataset,
    readers: Mapping[str, FromStore],
    executor: Executor,
    refit: bool,
) -> None:
    """Put the cofactors into `contents`, with what each is based on."""
    cofactors = contents["cofactor"].to_series()
    bases = dict(panel.cofactor_bases)
    kept = {} if refit else _of_store(store, panel, contents)
    is_fluorescence = bool((contents["lowest"] < LOWEST_ION_COUNT).any())
    fittable = {Basis.HEADER, Basis.GUESS} if is_fluorescence else {Basis.HEADER}
    to_fit = [marker for marker, basis in bases.items() if basis in fittable]
    fitted = {}
    if not kept.keys() >= set(to_fit):
        fitted = _fitted(contents, to_fit, readers, executor)
    for marker, (cofactor, basis) in (fitted | kept).items():
        cofactors[marker] = cofactor
        bases[marker] = basis
    contents.coords["cofactor"] = ("marker", cofactors.to_numpy())
    contents.attrs[COFACTOR_BASIS] = {marker: str(basis) for marker, basis in bases.items()}


def _of_store(store: Store, panel: Panel, contents: xr.Dataset) -> dict[str, tuple[float, Basis]]:
    """Return the stored cofactors of the channels that stay, even under another name.

    A channel stays if any sample that has it does, with the same events.
    """
    if not store.records:
        return {}
    stored_columns = {
        stored.checksum: stored.origin.columns
        for stored in store.stored_samples.values()
        if stored.n_cells
    }
    moves = {
        move
        for sample, checksum in contents["checksum"].to_series().items()
        for move in zip(stored_columns.get(checksum, ()), panel.columns[sample], strict=False)
    }
    earlier_bases = store.contents.attrs.get(COFACTOR_BASIS, {})
    kept: dict[str, tuple[float, Basis]] = {}
    for old, new in sorted(moves):
        marker = panel.table["marker"][new]
        cofactor = store.panel["cofactor"].iloc[old]
        basis = Basis(earlier_bases.get(store.panel.index[old], Basis.HEADER))
        is_open = panel.cofactor_bases.get(marker) in (Basis.HEADER, Basis.GUESS, Basis.EXPORT)
        if is_open and basis != Basis.PANEL and math.isfinite(cofactor):
            kept[marker] = cofactor, basis
    return kept


def _fitted(
    contents: xr.Dataset, markers: list[str], readers: Mapping[str, FromStore], executor: Executor
) -> dict[str, tuple[float, Basis]]:
    panel = contents["marker"].reset_coords().to_dataframe()
    chosen = _samples_to_draw(contents, markers)
    n_cells = contents["n_cells"].to_series()
    blocks = []
    steps = {}
    for sample, own in by_sample(blocks_of(n_cells, set().union(*chosen.values()))).items():
        spread_out = own[:: math.ceil(len(own) / BLOCKS_PER_FILE)]
        steps[sample] = math.ceil(sum(block.n_cells for block in spread_out) / EVENTS_PER_FILE)
        blocks += spread_out
    work = partial(_draw, {sample: readers[sample] for sample in steps}, steps)
    cells = {}
    for sample, parts in executor.per_sample("", work, blocks).items():
        channels = panel.iloc[readers[sample].columns]
        events = pd.DataFrame(np.concatenate(parts), columns=channels.index)
        cells[sample] = _likely_cells(events, channels)
    by_marker = [
        [_finite(cells[sample][marker].to_numpy()) for sample in samples]
        for marker, samples in chosen.items()
    ]
    cofactors = fit_cofactors(by_marker, panel.loc[list(chosen), "cofactor"].tolist())
    return {
        marker: (rounded(cofactor), Basis.DATA)
        for marker, cofactor in zip(chosen, cofactors, strict=True)
        if math.isfinite(cofactor)
    }


def _samples_to_draw(contents: xr.Dataset, markers: list[str]) -> dict[str, list[str]]:
    """Choose by the events' checksums, so that neither names nor order have a say."""
    samples = contents[["n_cells", "checksum"]].reset_coords().to_dataframe()
    samples["shortfall"] = (EVENTS_PER_FILE / 8 - samples["n_cells"]).clip(lower=0)
    order = samples.sort_values(["shortfall", "checksum"]).index  # tiny files come last
    is_measured = contents["lowest"].to_pandas().loc[order, markers].notna()
    return {
        marker: list(order[is_measured[marker]][:FILES_PER_MARKER])
        for marker in markers
        if is_measured[marker].any()
    }


def _draw(
    readers: Mapping[str, FromStore], steps: Mapping[str, int], block: Block
) -> list[NDArray[np.float32]]:
    return [readers[block.sample].read(block)[:: steps[block.sample]].copy()]


def _likely_cells(events: pd.DataFrame, channels: pd.DataFrame) -> pd.DataFrame:
    """A rough clean-up. The gate `clean` comes later, and itself needs the cofactors."""
    scatter = channels[channels["role"] == "scatter"]
    forward = [name for name in scatter.index if _FORWARD_SCATTER.match(scatter["channel"][name])]
    dyes = channels.index[channels["role"] == "viability"]
    for markers, is_kept in [(forward, is_not_debris), (dyes, is_not_dead)]:
        if len(markers):
            values = events[min(markers)].to_numpy()  # FSC-A comes before FSC-H
            is_finite = np.isfinite(values)
            if is_finite.any():
                events = events[is_finite][is_kept(values[is_finite])]
    return events


def _finite(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values[np.isfinite(values)]
