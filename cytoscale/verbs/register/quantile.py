"""Fitting the rounds of one panel by matching quantiles, and pooling its target."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.registration.corrections import Correction
from cytoscale.kernels import quantile
from cytoscale.kernels.imputation import completed, present
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.transform import Cells
from cytoscale.verbs.register.design import PanelDesign
from cytoscale.verbs.register.request import Request
from cytoscale.verbs.register.subsampling import POOL_CELLS, Anchor, Anchors

TARGET_CELLS = 24_000


def fit_rounds(
    request: Request,
    design: PanelDesign,
    anchors: Anchors,
    known: dict[str, Correction],
    saved: dict[str, Cells],
    each: Each,
) -> dict[str, Correction]:
    """Return the corrections of the `known` batches and of those in the rounds."""
    seed = request.options.seed
    floors = request.floors()[design.earlier.markers]
    fit = partial(quantile.fit, version=request.settings["version"])
    corrections = dict(known)
    targets = dict(saved)
    for materials, batches, founding in design.rounds:
        parts = [[anchors[material][batch].fitting for material in materials] for batch in batches]
        weights = np.array([design.weights[batch] for batch in batches], float)
        if not founding:
            for material in sorted(set(materials) - set(targets)):
                targets[material] = target_of(design, anchors[material], corrections, seed, each)
            parts.append([targets[material] for material in materials])
            weights = np.append(np.zeros(len(batches)), 1)  # only the target counts
        rng = stream(seed, "register", *materials)
        cells = _mixed(parts, rng)
        has_marker = np.array([present(own) for own in cells])
        is_shared = has_marker.sum(axis=0) > 1
        fitted = fit(cells, weights, floors, rng, each)
        for batch, steps, own in zip(batches, fitted, has_marker, strict=False):
            corrections[batch] = Correction(steps, own, own & is_shared, np.zeros_like(own), floors)
    return corrections


def _mixed(parts: Sequence[Sequence[Cells]], rng: np.random.Generator) -> list[Cells]:
    """Pool each batch's materials in the same proportions, so that like is compared with like."""
    sizes: NDArray = np.array([list(map(len, own)) for own in parts])
    if sizes.shape[1] == 1:
        return [own[0] for own in parts]
    shares = sizes.min(axis=0) / sizes.min(axis=0).sum()
    totals = (sizes / shares).min(axis=1).clip(max=POOL_CELLS[1])
    counts = np.rint(np.outer(totals, shares)).astype(int)
    return [
        rng.permutation(np.concatenate([cells[:n] for cells, n in zip(own, row, strict=True)]))
        for own, row in zip(parts, counts, strict=True)
    ]


def target_of(
    design: PanelDesign,
    anchors: dict[str, Anchor],
    corrections: dict[str, Correction],
    seed: int,
    each: Each,
) -> Cells:
    """Pool the registered cells of one material, from each batch in proportion to its samples."""
    every_weight = design.weights
    weights = {batch: every_weight[batch] for batch in anchors if batch in corrections}
    shares = np.array(list(weights.values())) / sum(weights.values())
    sizes = np.array([len(anchors[batch].fitting) for batch in weights])
    # One batch with few cells may fall short of its share, rather than starve the target.
    counts = np.ceil(shares * min(TARGET_CELLS, np.median(sizes / shares))).astype(int)
    cells = {b: anchors[b].fitting[:count] for b, count in zip(weights, counts, strict=True)}
    parts = correct(corrections, cells, each)
    pooled = np.concatenate(completed(parts))
    pooled[:, ~np.any(list(map(present, parts)), axis=0)] = np.nan
    return stream(seed, "target").permutation(pooled)


def correct(corrections: dict[str, Correction], cells: dict[str, Cells], each: Each) -> list[Cells]:
    """Return each batch's cells, corrected. Those of a batch without a correction stay."""
    return each(_correct, [(corrections.get(batch), own) for batch, own in cells.items()])


def _correct(job: tuple[Correction | None, Cells]) -> Cells:
    correction, cells = job
    return correction.applied(cells) if correction else cells
