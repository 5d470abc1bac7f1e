"""`embed`: fit a map or load one, and place every cell on it."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cell_map import MARKER_BINS, bin_numbers, map_coordinates
from cytoscale.data.marker_classes import modelled_markers
from cytoscale.data.metadata.selection import choose_samples, choosing_columns
from cytoscale.data.populations import MarkerReader
from cytoscale.data.saved_fits import load_fit, save_fit, values_to_fit
from cytoscale.data.values import Values, lacking, samples_with
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.placement import Placer, SparseRows, add_to_bins
from cytoscale.store import Block, CellArray, Draft, Store, result_id
from cytoscale.verbs.embed import UMAP_1, UMAP_2
from cytoscale.verbs.embed.fitting import fit_map
from cytoscale.verbs.embed.options import Embed
from cytoscale.wording import joined, listing

log = logging.getLogger(__name__)

# Raised when the same cells would give another map.
METHOD = 2
FITTING_OPTIONS = ("markers", "samples", "cells", "neighbours", "min_dist")
LANDMARKS = ["centre", "position"]  # all that a saved map holds

# Cells placed by sample. Then by bin: its cells, and for each marker the sum of the known values
# and the number of the others. Checkpoints hold these, so they are kept small.
PlacedSums = tuple[list[tuple[str, int]], SparseRows, SparseRows, SparseRows]


def run(store: Store, options: Embed, executor: Executor) -> xr.Dataset:
    if options.map:
        _refuse_fitting_options(options)
        saved, values, settings, inputs = load_fit(store, "embed", options.map, options)
    else:
        samples = sorted(choose_samples(store, options.samples))
        values = values_to_fit(store, options, options.markers, samples)
        settings = options.settings() | {"values": values.kind, "markers": values.markers}
        settings |= {"method": METHOD}
        inputs = [*values.inputs, *choosing_columns(store, options.samples)]
    reader = MarkerReader.of(store, values, modelled_markers(store))

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        if options.map:
            landmarks = saved[LANDMARKS]
        else:
            landmarks = fit_map(store, values, samples, options, resumable)
        placed = _place_all(store, reader, landmarks, draft, resumable)
        about = {name: landmarks.attrs[name] for name in ("verb", "neighbours", "min_dist")}
        return placed.assign(landmarks).assign_attrs(about, values=values.provenance())

    settings |= {"means": reader.markers}
    result = store.produce(result_id("embed", options.name), settings, inputs, compute)
    save_fit(store, result[LANDMARKS], options.out)
    return result


def _refuse_fitting_options(options: Embed) -> None:
    usual = Embed()
    given = [name for name in FITTING_OPTIONS if getattr(options, name) != getattr(usual, name)]
    if given:
        flags = joined([f"--{name.replace('_', '-')}" for name in given])
        raise InputError(f"A saved map is not fitted again. Leave out {flags}, or --map.")


@dataclass(frozen=True)
class _Placement:
    """What a task needs to place its blocks. Workers get this."""

    reader: MarkerReader
    placer: Placer
    left_out: frozenset[str]
    lacking: dict[str, NDArray[np.bool_]]  # by sample: the markers that it has no values of
    axes: tuple[CellArray, CellArray]


def _place_all(
    store: Store, reader: MarkerReader, landmarks: xr.Dataset, draft: Draft, executor: Executor
) -> xr.Dataset:
    is_lacking = lacking(store, reader.values.kind)[reader.markers]
    is_lacking = is_lacking[is_lacking.any(axis=1)]
    placement = _Placement(
        reader,
        Placer.of(landmarks["centre"].to_numpy(), landmarks["position"].to_numpy()),
        _left_out(store, reader.values),
        dict(zip(is_lacking.index, is_lacking.to_numpy(bool), strict=True)),
        (draft.cell_variable(UMAP_1), draft.cell_variable(UMAP_2)),
    )
    work = partial(_place, placement)
    counts, *by_bin = executor.total_of_runs("Placing", work, store.blocks())
    n_cells, sums, unknown = (each.whole(MARKER_BINS**2) for each in by_bin)
    known = n_cells - unknown
    n_placed: Counter[str] = Counter()
    for sample, count in counts:
        n_placed[sample] += count
    means = (sums / np.where(known > 0, known, np.nan)).reshape(MARKER_BINS, MARKER_BINS, -1)
    return xr.Dataset(
        {
            "n_placed": ("sample", [n_placed[sample] for sample in store.sheet.index]),
            "count": (("y", "x"), n_cells.reshape(means.shape[:2]).astype(np.int64)),
            "mean": (("marker", "y", "x"), np.moveaxis(means, -1, 0)),
        },
        coords={"sample": store.sheet.index, "marker": reader.markers}
        | map_coordinates(MARKER_BINS),
    )


def _left_out(store: Store, values: Values) -> frozenset[str]:
    samples = store.sheet.index.drop(samples_with(store, values.kind, values.markers))
    if len(samples):
        log.warning("Leaving out samples that lack the map's markers: %s.", listing(samples))
    return frozenset(samples)


def _place(placement: _Placement, blocks: list[Block]) -> PlacedSums:
    sums, known = np.zeros((2, MARKER_BINS**2, len(placement.reader.markers)), np.float32)
    counts = []
    for block in blocks:
        cells, measured, usable = placement.reader.read(block)
        if block.sample in placement.left_out:
            cells = measured = cells[:0]
            usable = np.zeros_like(usable)
        elif block.sample in placement.lacking:
            measured = np.where(placement.lacking[block.sample], np.nan, measured)
        x, y = placement.placer.place(cells)
        for axis, values in zip(placement.axes, (x, y), strict=True):
            axis.write(block, values, usable)
        add_to_bins(bin_numbers(x, y, MARKER_BINS), measured, sums, known)
        counts.append((block.sample, len(cells)))
    n_cells = known[:, :1]  # every placed cell has the map's own markers, which come first
    return counts, SparseRows.of(n_cells), SparseRows.of(sums), SparseRows.of(n_cells - known)
