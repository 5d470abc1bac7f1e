"""Registering one panel: draw its anchors, judge their stains, fit, and measure the outcome."""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from cytoscale.data.registration.anchors import CONSENSUS, REFERENCE, SHARED
from cytoscale.data.registration.corrections import Correction, Flags, PanelRegistration
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.transform import Cells
from cytoscale.verbs.register import evidence, quantile
from cytoscale.verbs.register.design import PanelDesign, plan_panel
from cytoscale.verbs.register.outside_gate import correct_outside
from cytoscale.verbs.register.request import Request
from cytoscale.verbs.register.small_batches import with_own_levels
from cytoscale.verbs.register.stains import Stains
from cytoscale.verbs.register.subsampling import Anchors, draw_anchors, markers_of
from cytoscale.verbs.register.swiftreg import SwiftReg
from cytoscale.wording import listing

log = logging.getLogger(__name__)


class PanelFit(NamedTuple):
    panel: PanelRegistration
    evidence: xr.Dataset


class _Sound(NamedTuple):
    """A panel's design and anchors without what was not stained, and what that is."""

    design: PanelDesign
    anchors: Anchors
    unstained: dict[str, Flags]  # by batch
    failed: dict[str, Flags]  # by a single sample's checksum


def fit_panel(request: Request, design: PanelDesign, executor: Executor) -> PanelFit:
    earlier = design.earlier
    seed = request.options.seed
    # Sending a quantile fit's many small steps to a cluster costs more than doing them here.
    each = partial(Executor(executor.workers).map, "")
    needed = {
        material: own for material, own in earlier.targets.items() if material in design.pools
    }
    saved = quantile.drawn_targets(request, needed)
    design, anchors, unstained, failed = _sound_anchors(request, design, saved, executor, each)

    known = dict(earlier.corrections)
    if request.reference in unstained:
        markers = markers_of(anchors, request.reference)
        if not markers.any():
            raise InputError(
                f"No stain was found in {request.reference} for {listing(design.own.columns)}. "
                "Choose another reference, or leave these markers out of --markers."
            )
        known[request.reference] = Correction.none(markers, request.floors()[earlier.markers])
    if request.settings["method"] == "quantile":
        version = request.settings["version"]
        corrections = quantile.fit_rounds(request, design, anchors, known, saved, each, version > 1)
        if version > 1:
            corrections |= with_own_levels(design, anchors, corrections, seed, each)
        template = None
    else:
        swiftreg = SwiftReg(request, design, anchors, executor)
        corrections, template = swiftreg.fit_rounds(known, saved)
    outside: dict[str, Cells] = {}
    if request.values.gate and not request.values.gate.has_every_cell_type:
        longer, outside = correct_outside(
            request, design, anchors, corrections, saved, executor, each
        )
        corrections |= longer
    new = [batch for batch in corrections if batch not in earlier.corrections]
    for batch in new:
        corrections[batch] = corrections[batch]._replace(unstained=unstained[batch])

    gather = partial(evidence.gather, request, design, anchors, saved=saved, each=each)
    found = gather(corrections)
    worse = evidence.made_worse(found.sel(batch=found["batch"].isin(new)))
    if worse.any():
        for batch in new:
            kept = corrections[batch].corrected & ~worse
            corrections[batch] = corrections[batch]._replace(corrected=kept)
        found = gather(corrections)

    targets = earlier.targets | outside
    for material in sorted(set(anchors) - {SHARED, *earlier.targets}):
        if corrections.keys() & (pool := anchors[material]).keys():
            targets[material] = quantile.target_of(design, pool, corrections, seed, each)
    corrections.pop(REFERENCE, None)
    panel = PanelRegistration(earlier.markers, corrections, targets, template, failed)
    return PanelFit(panel, found.assign(made_worse=("marker", worse)))


def _sound_anchors(
    request: Request, design: PanelDesign, saved: dict[str, Cells], executor: Executor, each: Each
) -> _Sound:
    """Draw the anchors, without the controls and the single samples whose staining failed."""
    earlier = design.earlier
    values = request.values.only(earlier.markers)

    def stains_without(samples: list[str]) -> Stains:
        own = plan_panel(request, earlier, design.own, samples) if samples else design
        return Stains(own, draw_anchors(request, own, executor), saved, values.transform, each)

    stains = stains_without([])
    left_out = []
    for (material, batch), markers in stains.failed_controls().items():
        samples = design.pools[material][batch]
        log.warning(
            "Not using the control %s: unlike its other aliquots and its batch, it is flat in %s.",
            listing(samples),
            listing(np.array(values.markers)[markers]),
        )
        left_out += samples
    if left_out:
        stains = stains_without(left_out)

    # A sample of a saved registration keeps its values, and so its verdict.
    checksums = request.checksums
    known = checksums.index[checksums.isin(set().union(*request.saved.members.values()))]
    failed = stains.failed_samples(known)
    pools = stains.design.pools.get(CONSENSUS, {}).values()
    replaceable = [s for pool in pools if set(pool) - set(failed) for s in pool if s in failed]
    if replaceable:
        stains = stains_without(left_out + replaceable)
    by_checksum = {**earlier.failed, **{checksums[s]: own for s, own in failed.items()}}
    return _Sound(stains.design, stains.anchors, _blank_odd_markers(stains), by_checksum)


def _blank_odd_markers(stains: Stains) -> dict[str, Flags]:
    """Set to NaN what cannot be matched, and return each anchored batch's unstained markers."""
    known = stains.design.earlier.corrections
    verdicts = stains.verdicts
    for batch, verdict in verdicts.items():
        odd = ~known[batch].fitted if batch in known else verdict.odd
        for pool in stains.anchors.values():
            if batch in pool:
                pool[batch].fitting[:, odd] = np.nan
                pool[batch].held_out[:, odd] = np.nan
    return {batch: verdict.unstained for batch, verdict in verdicts.items()}
