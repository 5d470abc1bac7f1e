"""Each batch's gain and background on each marker, so that one cutoff can follow the batches.

They are fitted to the centres of cell types, never to their sizes: a population that merely grows
moves no cutoff. Unlike a marker's own peaks, cell types also locate a marker that only tails off.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.levels import levels_near, marker_levels
from cytoscale.kernels.neighbours import nearest
from cytoscale.kernels.transform import Cells, Transform

FITTED_CELLS = 90_000
TYPES = 16
ROUNDS = 8
# In a marker's standard deviations: how far a type's centre strays for reasons of its own.
STRAY = 0.05
# Prior standard deviations of the log gain, and of the background in its units.
PRIOR = np.array([0.5, 0.5])
NUDGE = 0.05  # the step of the finite differences
TAIL = 0.001  # share of values at either end that is pulled in
FEWEST_PER_BATCH = 500  # cells that a batch is fitted on, however many batches there are


class GainCorrection(NamedTuple):
    """The map gain × x + background, on the linear scale, from a batch's values to the cohort's."""

    transform: Transform
    gain: NDArray[np.float32]  # (markers,)
    background: NDArray[np.float32]

    def to_common(self, cells: Cells) -> Cells:
        return self.transform.forward(self.transform.inverse(cells) * self.gain + self.background)

    def to_batch(self, cells: Cells) -> Cells:
        return self.transform.forward((self.transform.inverse(cells) - self.background) / self.gain)


def match_batches(by_batch: Mapping[str, Cells], transform: Transform) -> dict[str, GainCorrection]:
    """Return each batch's correction, given its transformed (cells, markers) in random order."""
    if len(by_batch) == 1:  # it has no other to match
        gain = np.ones(len(transform.scales), np.float32)
        return dict.fromkeys(by_batch, GainCorrection(transform, gain, np.zeros_like(gain)))
    per_batch = max(FEWEST_PER_BATCH, FITTED_CELLS // len(by_batch))
    parts = [cells[:per_batch] for cells in by_batch.values()]
    pooled = np.concatenate(parts)
    low, quartile, high = np.quantile(pooled, [TAIL, 0.25, 1 - TAIL], axis=0).astype(np.float32)
    spread = pooled.clip(low, high).std(axis=0)
    spread[spread == 0] = 1
    # A background is measured in what moves dim cells by a standard deviation.
    unit = np.diff(transform.inverse(np.stack([quartile, quartile + spread])), axis=0)[0]
    linear = [transform.inverse(part.clip(low, high)) for part in parts]

    def corrected(events: Cells, fit: NDArray) -> Cells:
        log_gain, background = fit.astype(np.float32)
        return transform.forward(events * np.exp(log_gain) + background * unit) / spread

    # Matching the bright levels first keeps cell types from forming around single batches.
    levels = marker_levels(pooled)
    brights = np.array([levels_near(part, levels)[1] for part in parts], np.float32)
    brights = transform.inverse(brights)
    fits = np.zeros((len(parts), 2, len(spread)))  # each batch's log gains and backgrounds
    fits[:, 0] = -np.log(np.where((brights > 0).all(axis=0), brights, 1))
    fits -= fits.mean(axis=0)
    centres = pooled[np.linspace(0, len(pooled) - 1, TYPES).astype(int)] / spread
    nudges = NUDGE * np.eye(2)[:, :, None]
    for _ in range(ROUNDS):
        moved = [corrected(events, fit) for events, fit in zip(linear, fits, strict=True)]
        centres = _cell_types(np.concatenate(moved), centres)
        for events, cells, fit in zip(linear, moved, fits, strict=True):
            slopes = [(corrected(events, fit + nudge) - cells) / NUDGE for nudge in nudges]
            fit += _step(cells, slopes, centres, fit)
        fits -= np.average(fits, axis=0, weights=[len(part) for part in parts])
    return {
        batch: GainCorrection(transform, np.exp(log_gain), background * unit)
        for batch, (log_gain, background) in zip(by_batch, fits.astype(np.float32), strict=True)
    }


def _members(cells: Cells, centres: Cells) -> NDArray[np.float32]:
    """Return (types, cells): 1 where the centre is the cell's nearest."""
    types = np.arange(len(centres), dtype=np.int16)
    return (nearest(cells, centres) == types[:, None]).astype(np.float32)


def _cell_types(cells: Cells, centres: Cells) -> Cells:
    """Return the centres after a few more rounds of k-means."""
    for _ in range(3):
        members = _members(cells, centres)
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ cells / sizes.clip(1), centres)
    return centres


def _step(cells: Cells, slopes: list[Cells], centres: Cells, fit: NDArray) -> NDArray[np.float64]:
    """Return the Gauss-Newton step, (2, markers), that brings a batch's types to the centres."""
    members = _members(cells, centres)
    sizes = members.sum(axis=1, keepdims=True)
    weights = sizes / (1 + sizes * STRAY**2)
    residuals = centres - members @ cells / sizes.clip(1)
    jacobian = np.stack([members @ slope / sizes.clip(1) for slope in slopes]).astype(float)
    curvature = np.einsum("atm,btm->mab", weights * jacobian, jacobian) + np.diag(PRIOR**-2)
    gradient = np.einsum("atm,tm->ma", weights * jacobian, residuals) - fit.T / PRIOR**2
    return np.linalg.solve(curvature, gradient[:, :, None])[:, :, 0].T.clip(-1, 1)
