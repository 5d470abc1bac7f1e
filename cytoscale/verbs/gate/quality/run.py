"""Acquisition quality: clogs, bursts and drift within samples, and samples unlike their batch.

`assess` reads the cells once and keeps its result, which the `quality` gate and the report share.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.layers import RAW
from cytoscale.data.values import Values, transform_of, values_of
from cytoscale.execution import Executor, add
from cytoscale.fcs.keywords import real_number
from cytoscale.kernels import acquisition
from cytoscale.kernels.acquisition import Bins
from cytoscale.store import BLOCK_CELLS, CELLS, Block, Draft, Store, column_input
from cytoscale.store.large_arrays import RowFile
from cytoscale.verbs.gate.quality.summary import span_table
from cytoscale.wording import listing

METHOD = "by time or by event order"
TRACE_POINTS = 100
FEWEST_PEERS = 6  # samples, for one to stand out
FEW_EVENTS = 0.05  # of the median sample's


class _Job(NamedTuple):
    values: Values
    stains: NDArray[np.bool_]
    modelled: NDArray[np.bool_]
    sd_bounds: NDArray[np.float64]
    time_columns: dict[str, int]  # the column of each sample's time channel, if it has one
    bin_sizes: dict[str, int]  # in events, by sample

    @property
    def names(self) -> list[str]:
        return [*self.values.markers, "mean of stains"]


class _Assessment(NamedTuple):
    unjudged: str  # why the sample could not be checked; "" if it was
    spans: list[tuple[int, int, str, bool]]  # start, stop, reason, and whether it is only slow
    ticks: float  # that the acquisition took
    pause: float  # the longest, as a share of that
    trace: NDArray[np.float32] | None  # (points, 2 + markers): rate, flagged share and shifts
    levels: NDArray[np.float64]  # (2, markers)
    by_order: bool = False  # it has no clock, so that a tick is an event


class _Collector:
    """Takes the samples' assessments as they come, and keeps their shifts out of memory."""

    def __init__(self, samples: pd.Index, n_markers: int) -> None:
        self._samples = samples
        self.assessments: dict[str, _Assessment] = {}  # without their traces
        self.rates = np.full((len(samples), TRACE_POINTS), np.nan, np.float32)
        self.flagged_shares = self.rates.copy()
        self.shifts = RowFile(len(samples), (TRACE_POINTS, n_markers))

    def add(self, sample: str, assessment: _Assessment) -> None:
        self.assessments[sample] = assessment._replace(trace=None)
        if assessment.trace is not None:
            row = self._samples.get_loc(sample)
            self.rates[row] = assessment.trace[:, 0]
            self.flagged_shares[row] = assessment.trace[:, 1]
            self.shifts[row] = assessment.trace[:, 2:]


def assess(store: Store, executor: Executor) -> xr.Dataset:
    """Return each sample's flagged spans and traces. Open the store again before writing to it."""

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        panel = store.panel[store.panel["modelled"] | (store.panel["role"] == "scatter")]
        values = values_of(store, RAW, list(panel.index), transform_of(panel))
        stains = (panel["transform"] != "none").to_numpy()
        modelled = np.append(panel["modelled"], False)
        sd_bounds = np.where(
            [*stains, True], np.vstack(acquisition.SD_BOUNDS), np.vstack([0, np.inf])
        )
        bin_sizes = {
            sample: acquisition.bin_size(int(n_cells), BLOCK_CELLS)
            for sample, n_cells in store.n_cells.items()
        }
        job = _Job(values, stains, modelled, sd_bounds, _time_columns(store), bin_sizes)
        found = _Collector(store.sheet.index, len(job.names))
        work = partial(_bin_block, job)
        finish = partial(_judge, job)
        blocks = store.blocks()
        resumable.stream_per_sample("Checking quality", work, blocks, add, finish, found.add)
        return _dataset(store, job, found)

    return store.produce("quality", {"method": METHOD}, [CELLS, column_input("batch")], compute)


def flagged_rows(result: xr.Dataset) -> dict[str, list[tuple[int, int]]]:
    """Return each sample's flagged rows, as (start, stop)."""
    rows: dict[str, list[tuple[int, int]]] = {}
    for sample, start, stop, _ in span_table(result).itertuples(index=False):
        rows.setdefault(sample, []).append((start, stop))
    return rows


def _time_columns(store: Store) -> dict[str, int]:
    """Return each sample's first time channel that runs."""
    runs = (store.contents["highest"] > store.contents["lowest"]).to_numpy()
    runs = runs & (store.panel["role"] == "time").to_numpy()
    return {
        sample: int(row.argmax())
        for sample, row in zip(store.sheet.index, runs, strict=True)
        if row.any()
    }


def _bin_block(job: _Job, block: Block) -> list[Bins]:
    events = job.values.array.read(block)
    time_column = job.time_columns.get(block.sample)
    time = np.zeros(len(events)) if time_column is None else events[:, time_column]
    cells = job.values.transform.forward(events.take(job.values.columns, axis=1))
    return [
        Bins.of(time, acquisition.with_brightness(cells, job.stains), job.bin_sizes[block.sample])
    ]


def _judge(job: _Job, sample: str, parts: list[Bins]) -> _Assessment:
    bins = Bins(*map(np.concatenate, zip(*parts, strict=True)))
    levels = np.where(bins.usable.any(axis=0), bins.levels(), np.nan)
    by_order = not bins.has_clock
    if by_order:
        bins = bins.by_event_order()
    if unjudged := bins.why_unjudged():
        return _unjudged(unjudged, levels)
    flags = acquisition.flag_bins(bins, job.sd_bounds)
    if by_order:
        faults = acquisition.faults_without_clock(bins, flags, job.sd_bounds, job.modelled)
        if faults is None:
            return _unjudged("no time channel, and events that seem sorted or joined", levels)
        flags = faults
    rows = np.append(0, bins.events.cumsum())
    are_only_slow = acquisition.are_only_slow(bins, flags, job.sd_bounds)
    spans = [
        (int(rows[start]), int(rows[stop]), acquisition.REASONS[flags[start]], is_only_slow)
        for (start, stop), is_only_slow in zip(acquisition.runs(flags), are_only_slow, strict=True)
    ]
    ticks = bins.duration.sum()
    trace = acquisition.trace(bins, flags, job.sd_bounds, TRACE_POINTS)
    pause = (bins.wait.max() - bins.tick.min()) / ticks
    return _Assessment("", spans, float(ticks), float(pause), trace, levels, by_order)


def _unjudged(why: str, levels: NDArray[np.float64]) -> _Assessment:
    return _Assessment(why, [], np.nan, np.nan, None, levels)


def _dataset(store: Store, job: _Job, found: _Collector) -> xr.Dataset:
    assessments = found.assessments
    samples = store.sheet.index
    markers = job.names
    empty = _unjudged("too few events", np.full((2, len(markers)), np.nan))
    rows = [assessments.get(sample, empty) for sample in samples]
    listed = [
        (sample, *span) for sample in sorted(assessments) for span in assessments[sample].spans
    ]
    table = pd.DataFrame(listed, columns=["sample", "start", "stop", "reason", "is_only_slow"])
    ticks = [real_number(store.origins[sample].keywords.get("$TIMESTEP", "")) for sample in samples]
    return xr.Dataset(
        {
            "events": ("sample", store.n_cells.to_numpy()),
            "flagged": (
                "sample",
                [sum(stop - start for start, stop, *_ in row.spans) for row in rows],
            ),
            "unjudged": ("sample", [row.unjudged for row in rows]),
            "longest_pause": ("sample", [row.pause for row in rows]),
            "outlier": ("sample", _outliers(store, job, np.stack([row.levels for row in rows]))),
            "by_order": ("sample", [row.by_order for row in rows]),
            "ticks": ("sample", [row.ticks for row in rows]),
            "seconds_per_tick": ("sample", np.array(ticks, float)),
            "rate": (("sample", "point"), found.rates),
            "flagged_share": (("sample", "point"), found.flagged_shares),
            "shift": (("sample", "point", "marker"), found.shifts.as_array()),
            "span_sample": ("span", table["sample"].to_numpy(str)),
            "span_start": ("span", table["start"].to_numpy(int)),
            "span_stop": ("span", table["stop"].to_numpy(int)),
            "span_reason": ("span", table["reason"].to_numpy(str)),
            "span_is_only_slow": ("span", table["is_only_slow"].to_numpy(bool)),
        },
        coords={"sample": samples, "marker": np.array(markers, str)},
    )


def _outliers(store: Store, job: _Job, levels: NDArray[np.float64]) -> list[str]:
    """Say how each sample stands out, if it does. That may be biology, so no cell is dropped."""
    few = (store.n_cells < FEW_EVENTS * store.n_cells.median()).to_numpy()
    notes = ["few events" if small else "" for small in few]
    peers = np.flatnonzero(~few & np.isfinite(levels).any(axis=(1, 2)))
    shared = np.flatnonzero(np.isfinite(levels[peers, 0]).all(axis=0))
    if len(peers) >= FEWEST_PEERS and len(shared):
        means, sds = levels[peers][:, :, shared].transpose(1, 0, 2)
        usual = np.maximum(np.median(sds, axis=0), job.sd_bounds[0, shared])
        offsets = acquisition.outlying(means, usual, store.batches().to_numpy(str)[peers])
        for row, offset in zip(peers, offsets, strict=True):
            order = np.argsort(-np.abs(offset), kind="stable")[: np.count_nonzero(offset)]
            words = (f"{'high' if offset[i] > 0 else 'low'} {job.names[shared[i]]}" for i in order)
            notes[row] = listing(words, 3)
    return notes
