"""The clean-up: fit its cuts on a draw of each sample, and give every event a reason."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.layers import RAW, layer_array
from cytoscale.data.losses import ACQUISITION, REASONS, REMOVED
from cytoscale.data.values import LARGEST_VALUE
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.store import (
    CELLS,
    ROLES,
    Block,
    CellArray,
    Draft,
    Store,
    by_sample,
    random_rows,
    result_id,
)
from cytoscale.verbs.gate.clean import REASON, unlabelled_stain
from cytoscale.verbs.gate.clean.channels import Channels, Trust, channels_of
from cytoscale.verbs.gate.clean.cuts import Given
from cytoscale.verbs.gate.clean.cuts import by_sample as cuts_by_sample
from cytoscale.verbs.gate.clean.proposals import CURVE_POINTS, Fit, Proposal, is_removed
from cytoscale.verbs.gate.clean.settling import Cut, settled
from cytoscale.verbs.gate.clean.unsteady import harmful_rows
from cytoscale.verbs.gate.quality.run import METHOD as QUALITY_METHOD

METHOD = "valleys, signs of death, and sums of pairs"
KEPT_NUMBER = 1
DRAWN_EVENTS = 16_000  # of each sample
DRAWN_BLOCKS = 4


class _Labelling(NamedTuple):
    array: CellArray
    channels: dict[str, Channels]
    cuts: dict[str, list[Cut]]
    spans: dict[str, list[tuple[int, int]]]
    reasons: CellArray


def clean(
    store: Store,
    definition: str,
    quality: xr.Dataset,
    name: str | None,
    executor: Executor,
) -> xr.Dataset:
    """`definition` has the user's cuts, and `quality` is the result of the acquisition check.

    Open the store again before writing to it.
    """

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        array = layer_array(store, RAW)
        channels = channels_of(store)
        given = cuts_by_sample(definition, channels)
        drawn = {sample: _spread(own) for sample, own in by_sample(store.blocks()).items()}
        fractions = {
            sample: min(1, DRAWN_EVENTS / sum(block.n_cells for block in own))
            for sample, own in drawn.items()
        }
        blocks = [block for own in drawn.values() for block in own]
        draw_block = partial(_draw_block, array, fractions)
        chosen = unlabelled_stain.samples_to_look_at(
            channels, store.contents["checksum"].to_series()
        )
        if chosen:
            evidence = resumable.per_sample(
                "Looking for a viability stain",
                draw_block,
                [block for block in blocks if block.sample in chosen],
                finish=partial(_look_for_stain, channels, given),
            )
            channels = unlabelled_stain.with_stains_found(channels, evidence)
        proposals = resumable.per_sample(
            "Fitting the clean-up", draw_block, blocks, finish=partial(_propose, channels, given)
        )
        cuts = settled(proposals, channels, given)
        spans, on_spans_kept = harmful_rows(quality)
        flagged = {key: rows for key, rows in spans.items() if ACQUISITION not in given[key]}
        labelling = _Labelling(array, channels, cuts, flagged, draft.cell_variable(REASON))
        counts = resumable.per_sample("Cleaning", partial(_label_block, labelling), store.blocks())
        result = _dataset(store, counts, cuts, channels)
        return result.assign_attrs(given=definition.splitlines(), unsteady=on_spans_kept)

    settings = {"method": METHOD, "acquisition": QUALITY_METHOD, "cuts": definition.splitlines()}
    return store.produce(result_id("clean", name), settings, [CELLS, ROLES], compute)


def _spread(blocks: list[Block]) -> list[Block]:
    """Return a few blocks from all over an acquisition."""
    n_drawn = min(DRAWN_BLOCKS, len(blocks))
    return [blocks[(2 * part + 1) * len(blocks) // (2 * n_drawn)] for part in range(n_drawn)]


def _draw_block(array: CellArray, fractions: Mapping[str, float], block: Block) -> list[Cells]:
    size = round(fractions[block.sample] * block.n_cells)
    rows = random_rows(block, stream(0, "clean", block.start))[:size]
    return [array.read_rows(block, np.sort(rows))]


def _usable(channels: Channels, parts: list[Cells]) -> Cells:
    events = channels.measured(np.concatenate(parts))
    is_number = np.abs(events) < LARGEST_VALUE
    events[:, ~is_number.any(axis=0)] = 0  # channels that the sample lacks
    return events[is_number[:, is_number.any(axis=0)].all(axis=1)]


@np.errstate(all="ignore")
def _look_for_stain(
    channels: Mapping[str, Channels], given: Given, sample: str, parts: list[Cells]
) -> unlabelled_stain.Evidence:
    events = _usable(channels[sample], parts)
    return unlabelled_stain.evidence(Fit(channels[sample], given[sample]), events)


@np.errstate(all="ignore")
def _propose(
    channels: Mapping[str, Channels], given: Given, sample: str, parts: list[Cells]
) -> list[Proposal]:
    events = _usable(channels[sample], parts)
    if not len(events):
        return []
    return Fit(channels[sample], given[sample]).propose(events, stream(0, "doublets"))


def _label_block(job: _Labelling, block: Block) -> NDArray[np.int64]:
    """Give each event the first reason that applies to it, and count the reasons."""
    reasons = np.full(block.n_cells, KEPT_NUMBER, np.int8)
    if cuts := [cut for cut in job.cuts[block.sample] if not np.isnan(cut.value)]:
        with np.errstate(all="ignore"):
            events = job.channels[block.sample].measured(job.array.read(block))
            for proposal, value, _ in reversed(cuts):
                removed = is_removed(proposal.step, proposal.measure(events), value)
                reasons[removed] = REASONS.index(proposal.step) + 1
    for start, stop in job.spans.get(block.sample, []):
        rows = slice(max(0, start - block.start), max(0, stop - block.start))
        reasons[rows] = REASONS.index(ACQUISITION) + 1
    job.reasons.write(block, reasons)
    return np.bincount(reasons, minlength=len(REASONS) + 1)[1:]


def _is_guessed(channels: Channels | None) -> bool:
    return channels is not None and any(trust != Trust.NAMED for _, trust in channels.viability)


def _dataset(
    store: Store,
    counts: dict[str, NDArray],
    cuts: dict[str, list[Cut]],
    channels: dict[str, Channels],
) -> xr.Dataset:
    samples = store.sheet.index
    shape = len(samples), len(REMOVED)
    values = np.full(shape, np.nan)
    cofactors = np.full(shape, np.nan)
    is_given = np.zeros(shape, bool)
    labels = np.full(shape, "", object)
    curves = np.full((*shape, 2, CURVE_POINTS), np.nan, np.float32)
    for row, sample in enumerate(samples):
        for cut in cuts.get(sample, []):
            place = row, REMOVED.index(cut.proposal.step)
            values[place] = cut.value
            is_given[place] = cut.is_given
            labels[place] = cut.proposal.label
            cofactors[place] = cut.proposal.cofactor
            curves[place] = cut.proposal.curve
    none = np.zeros(len(REASONS), np.int64)
    by_step = "sample", "step"
    return xr.Dataset(
        {
            "count": (("sample", "reason"), [counts.get(sample, none) for sample in samples]),
            "is_mass": (
                "sample",
                [each in channels and channels[each].is_mass for each in samples],
            ),
            "is_stain_guessed": ("sample", [_is_guessed(channels.get(each)) for each in samples]),
            "measure": (by_step, labels.astype(str)),
            "cut": (by_step, values),
            "is_given": (by_step, is_given),
            "cofactor": (by_step, cofactors),
            "level": ((*by_step, "point"), curves[:, :, 0]),
            "drawn_events": ((*by_step, "point"), curves[:, :, 1]),
        },
        coords={"sample": samples, "reason": list(REASONS), "step": list(REMOVED)},
    )
