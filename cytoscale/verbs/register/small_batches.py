"""Letting a small batch that a consensus registered keep its samples' own levels."""

import numpy as np

from cytoscale.data.registration.anchors import CONSENSUS
from cytoscale.data.registration.corrections import Correction
from cytoscale.kernels import small_batches
from cytoscale.kernels.agreement import COMPONENTS
from cytoscale.kernels.missing_markers import widen
from cytoscale.kernels.quantile import populations
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.transform import Cells
from cytoscale.verbs.register.design import PanelDesign
from cytoscale.verbs.register.subsampling import Anchors

SMALL = 2 / 3  # of the largest batch's samples, which may be of one group only by chance
MOST_SAMPLES = 8  # more of one group are refused as unbalanced
ALL_CELLS = 200_000  # of all samples together, which bounds the time


def with_own_levels(
    design: PanelDesign, anchors: Anchors, corrections: dict[str, Correction], seed: int, each: Each
) -> dict[str, Correction]:
    """Return the corrections of the small batches in the rounds, each with one more step."""
    sizes = {b: design.weights[b] for b in anchors.get(CONSENSUS, {}) if b in corrections}
    limit = min(SMALL * max(sizes.values(), default=0), MOST_SAMPLES)
    averaged = [b for r in design.rounds if r.materials == (CONSENSUS,) for b in r.batches]
    small = [batch for batch in averaged if sizes[batch] <= limit]
    large = [batch for batch in sizes if sizes[batch] > limit]
    markers = np.logical_and.reduce([corrections[batch].fitted for batch in small + large])
    if not small or markers.sum() < 2:
        return {}

    def samples_of(batch: str, is_registered: bool = True) -> list[Cells]:
        anchor = anchors[CONSENSUS][batch]
        count = ALL_CELLS * sizes[batch] // sum(sizes.values()) + 1
        cells = anchor.fitting[:count]
        if is_registered:
            cells = corrections[batch].applied(cells)
        some = anchor._replace(fitting=cells[:, markers], owners=anchor.owners[:count])
        return list(some.by_sample().values())

    samples = [samples_of(batch) for batch in large]
    every_sample = [cells for own in samples for cells in own]
    mixture = populations(every_sample, COMPONENTS, stream(seed, "small batches"), each)
    usual = small_batches.variation(mixture, samples)
    found = {}
    for batch in small:
        correction = corrections[batch]
        raw = samples_of(batch, is_registered=False)
        step = small_batches.restoring(mixture, usual, raw, samples_of(batch))
        steps = [*correction.steps, widen(step, markers[correction.fitted])]
        found[batch] = correction._replace(steps=steps)
    return found
