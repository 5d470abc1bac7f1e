"""Registering one panel: draw its anchors, judge their stains, fit, and measure the outcome."""

import logging
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from cytoscale.data.registration.anchors import REFERENCE, SHARED
from cytoscale.data.registration.corrections import Correction, Flags, PanelRegistration
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.synopsis import Synopsis
from cytoscale.kernels.transform import Cells
from cytoscale.verbs.register import evidence, quantile
from cytoscale.verbs.register.design import PanelDesign, plan_panel
from cytoscale.verbs.register.request import Request
from cytoscale.verbs.register.stains import Stains
from cytoscale.verbs.register.subsampling import Anchors, draw_anchors, markers_of
from cytoscale.verbs.register.swiftreg import SwiftReg
from cytoscale.wording import listing

log = logging.getLogger(__name__)


class PanelFit(NamedTuple):
    panel: PanelRegistration
    evidence: xr.Dataset


def fit_panel(request: Request, design: PanelDesign, executor: Executor) -> PanelFit:
    earlier = design.earlier
    seed = request.options.seed
    # Sending a quantile fit's many small steps to a cluster costs more than doing them here.
    each = partial(Executor(executor.workers).map, "")
    saved = {
        material: own.draw(stream(seed, "target")) if isinstance(own, Synopsis) else own
        for material, own in earlier.targets.items()
        if material in design.pools
    }
    anchors = draw_anchors(request, design, executor)
    stains = _without_failed_controls(request, design, anchors, saved)
    design = stains.design
    unstained = _blank_odd_markers(stains, anchors)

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
        corrections = quantile.fit_rounds(request, design, anchors, known, saved, each)
        template = None
    else:
        swiftreg = SwiftReg(request, design, anchors, executor)
        corrections, template = swiftreg.fit_rounds(known, saved)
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

    targets = earlier.targets | {
        material: quantile.target_of(design, anchors[material], corrections, seed, each)
        for material in sorted(set(anchors) - {SHARED, *earlier.targets})
        if corrections.keys() & anchors[material].keys()
    }
    corrections.pop(REFERENCE, None)
    panel = PanelRegistration(earlier.markers, corrections, targets, template)
    return PanelFit(panel, found.assign(made_worse=("marker", worse)))


def _without_failed_controls(
    request: Request, design: PanelDesign, anchors: Anchors, saved: dict[str, Cells]
) -> Stains:
    """Take controls whose staining failed out of the anchors, and plan again without them."""
    values = request.values.only(design.earlier.markers)
    stains = Stains.of(design, anchors, saved, values.transform)
    failed = []
    for (material, batch), markers in stains.failed_controls().items():
        samples = design.pools[material][batch]
        log.warning(
            "Not using the control %s: unlike its other aliquots and its batch, it is flat in %s.",
            listing(samples),
            listing(np.array(values.markers)[markers]),
        )
        failed += samples
    if not failed:
        return stains
    design = plan_panel(request, design.earlier, design.own, failed)
    remaining = {m: {b: anchors[m][b] for b in pool} for m, pool in design.pools.items()}
    anchors.clear()
    anchors |= remaining
    return Stains.of(design, anchors, saved, values.transform)


def _blank_odd_markers(stains: Stains, anchors: Anchors) -> dict[str, Flags]:
    """Set to NaN what cannot be matched, and return each anchored batch's unstained markers."""
    known = stains.design.earlier.corrections
    unstained = {}
    for batch, materials in stains.design.materials().items():
        odd, unstained[batch] = stains.odd_markers(batch, materials)
        if batch in known:
            odd = ~known[batch].fitted
        for pool in anchors.values():
            if batch in pool:
                pool[batch].fitting[:, odd] = np.nan
                pool[batch].held_out[:, odd] = np.nan
    return unstained
