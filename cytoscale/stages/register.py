"""`register`: fit each batch's correction on its anchor, and apply it to every cell."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.errors import InputError, listing
from cytoscale.execution import Executor
from cytoscale.kernels import quantile
from cytoscale.kernels.events import Extent
from cytoscale.kernels.shifts import Move, Step, apply, overwrite
from cytoscale.kernels.streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.schema import Register
from cytoscale.stages.anchors import choose_anchors
from cytoscale.stages.draws import draw_cells, equal_shares
from cytoscale.stages.values import Values, choose_values
from cytoscale.store import Block, CellArray, Draft, Store, column_input, fingerprint

ANCHOR_CELLS = 50_000
ALL_ANCHOR_CELLS = 1_000_000
FEWEST_ANCHOR_CELLS = 200


def run(store: Store, options: Register, executor: Executor) -> xr.Dataset:
    values = choose_values(store, "raw", options.markers)
    anchor, members = choose_anchors(store, options.anchor)

    def compute(draft: Draft) -> xr.Dataset:
        lowest = store.contents["lowest"].min("sample").to_numpy()[values.columns]
        floors = np.where(lowest >= 0, 0, -np.inf).astype(np.float32)
        anchors = _draw_anchors(store, values, members, options.seed, executor)
        rng, each = stream(options.seed, "register"), partial(executor.map, "")
        fitted = quantile.fit(anchors, np.ones(len(anchors)), floors, rng, each)
        steps = dict(zip(members, fitted, strict=True))

        registered = draft.cell_array("registered", "float32", per_marker=True)
        batches = store.batches().to_dict()
        work = partial(_register_block, values, steps, batches, floors, registered)
        extents = executor.per_sample("Registering", work, store.blocks(), Extent.join)
        result = store.contents[["lowest", "highest"]].reset_coords(drop=True).copy(deep=True)
        for sample, extent in extents.items():
            row = store.sheet.index.get_loc(sample)
            result["lowest"].data[row], result["highest"].data[row] = extent[:2]
        result.attrs = {
            "method": options.method,
            "anchor": anchor,
            "batches": list(members),
            "values": values.provenance(),
            "target": fingerprint([steps[-1].knots.tolist() for steps in fitted]),
        }
        return result

    inputs = [*values.inputs, *map(column_input, ["batch", "control", "subject"])]
    return store.produce("register", options.settings(), inputs, compute)


def describe(result: xr.Dataset) -> str:
    about = result.attrs
    return (
        f"Registered {len(about['batches'])} batches by {about['method']} on their "
        f"{about['anchor']}: {listing(about['values']['markers'], 60)}."
    )


def _draw_anchors(
    store: Store, values: Values, members: dict[str, list[str]], seed: int, executor: Executor
) -> list[Cells]:
    size = min(ANCHOR_CELLS, max(ALL_ANCHOR_CELLS // len(members), 5_000))
    counts: dict[str, int] = {}
    for samples in members.values():
        counts |= equal_shares(store.n_cells[samples], size)
    drawn = draw_cells(store, values, executor, counts, seed)
    parts = {batch: [drawn[s] for s in samples if s in drawn] for batch, samples in members.items()}
    if small := [b for b, cells in parts.items() if sum(map(len, cells)) < FEWEST_ANCHOR_CELLS]:
        raise InputError(
            f"The anchors of {listing(small)} hold under {FEWEST_ANCHOR_CELLS} cells, too few to "
            "measure a batch by. Choose another --anchor, or leave these batches out."
        )
    return [np.concatenate(cells) for cells in parts.values()]


def _register_block(
    values: Values,
    steps: dict[str, list[Step]],
    batches: dict[str, str],
    floors: NDArray[np.float32],
    registered: CellArray,
    block: Block,
) -> Extent:
    events = np.require(values.array.read(block), requirements="W")
    cells, valid = values.cells_of(events)
    moved = apply([Move.of(step) for step in steps[batches[block.sample]]], cells, floors)
    rows, columns = np.flatnonzero(valid), np.array(values.columns)
    overwrite(events, rows, columns, values.transform.inverse(moved), moved != cells)
    registered.write(block, events)
    return Extent.of(events)
