"""The pass over every cell, which writes the `registered` array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.registration.corrections import Correction, Flags, PanelRegistration
from cytoscale.data.values import Values
from cytoscale.execution import Executor
from cytoscale.kernels.events import Extent
from cytoscale.kernels.shifts import overwrite
from cytoscale.kernels.transform import Cells
from cytoscale.store import Block, CellArray, Draft
from cytoscale.store.layout import REGISTERED_ARRAY
from cytoscale.verbs.register.panels import shares_of
from cytoscale.verbs.register.request import Request

ROWS_IN_CACHE = 8192


@dataclass(frozen=True, eq=False)
class Part:
    """What one panel does to one sample."""

    values: Values  # of the markers that are read
    correction: Correction
    kept: Flags  # which of the panel's markers those are

    @property
    def corrected(self) -> NDArray[np.intp]:
        """The cube's columns that are changed."""
        return np.array(self.values.columns)[self.correction.corrected[self.kept]]


def parts_of(request: Request, panels: list[PanelRegistration]) -> dict[str, list[Part]]:
    """Return what is done to each sample. Samples that are treated alike share their parts."""
    measured = request.measured()
    parts: dict[str, list[Part]] = {sample: [] for sample in measured.index}
    for panel, own in zip(panels, shares_of(measured, [p.markers for p in panels]), strict=True):
        values = request.values.only(panel.markers)
        made = {}
        has = measured.loc[own.index, panel.markers].to_numpy()
        failed = request.failed_stains(panel)
        for sample, has_marker, is_own in zip(own.index, has, own.to_numpy(), strict=True):
            if sample in failed:
                has_marker = has_marker & ~failed[sample]
                is_own = is_own & ~failed[sample]
            batch = request.batches[sample]
            correction = panel.corrections.get(batch)
            if not correction or not (correction.corrected & is_own).any():
                continue
            if (key := (batch, has_marker.tobytes(), is_own.tobytes())) not in made:
                kept = correction.fitted & has_marker
                correction = correction._replace(corrected=correction.corrected & is_own)
                made[key] = Part(values.only(kept), correction, kept)
            parts[sample].append(made[key])
    return parts


def correct_cells(
    request: Request, panels: list[PanelRegistration], draft: Draft, executor: Executor
) -> dict[str, tuple]:
    """Write every cell. Returns each sample's range in each channel, and if that was corrected."""
    store = request.store
    parts = parts_of(request, panels)
    registered = draft.cell_array(REGISTERED_ARRAY, "float32", per_marker=True)
    work = partial(_register_block, request.values.array, parts, registered)
    # By batch, so that a worker seldom has to prepare another correction.
    batches = request.batches.to_dict()
    blocks = sorted(store.blocks(), key=lambda block: batches[block.sample])
    extents = executor.per_sample("Registering", work, blocks, Extent.join)
    lowest, highest = (store.contents[end].to_numpy().copy() for end in ("lowest", "highest"))
    is_corrected = np.zeros(lowest.shape, bool)
    for sample, extent in extents.items():
        row = store.sheet.index.get_loc(sample)
        lowest[row], highest[row] = extent[:2]
        for part in parts[sample]:
            is_corrected[row, part.corrected] = True
    found = {"lowest": lowest, "highest": highest, "channel_corrected": is_corrected}
    return {name: (("sample", "channel"), array) for name, array in found.items()}


@lru_cache(maxsize=16)
def _prepared(part: Part) -> Callable[[Cells], Cells]:
    return part.correction.prepared(part.kept)


def _register_block(
    raw: CellArray, parts: dict[str, list[Part]], registered: CellArray, block: Block
) -> Extent:
    events = np.require(raw.read(block), requirements="W")
    own = parts[block.sample]
    for start in range(0, len(events), ROWS_IN_CACHE):
        rows = events[start : start + ROWS_IN_CACHE]
        # Every panel reads raw values, before any is overwritten.
        read = [part.values.cells_of(rows) for part in own]
        for part, (cells, valid) in zip(own, read, strict=True):
            moved = _prepared(part)(cells)
            restored = part.values.transform.inverse(moved)
            columns = np.array(part.values.columns)
            overwrite(rows, np.flatnonzero(valid), columns, restored, moved != cells)
    registered.write(block, events)
    return Extent.of(events)
