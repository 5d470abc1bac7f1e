"""Tests of marker medians.

The plain median of few cells is biased wherever a marker is skewed or often zero, and is tied
wherever values are counts. What is tested is therefore the smoothed median of `kernels.medians`,
whose expectation is the same for any number of cells.

Small files bias a comparison in a second way. Only subjects who are rich in a population have
enough of its cells there, and those subjects may also express other levels. A group of larger
files is therefore weighted as it would be, on average, if its files were as small.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from cytoscale.kernels.medians import SUBSET, Medians
from cytoscale.stats.contrast import Contrast, Measured
from cytoscale.stats.findings import Findings

# A sample that would hardly ever have enough cells still tells how much subjects vary.
LEAST_PRESENCE = 1e-3
# Of each group. Where a marker has two levels among subjects, two share the rarer one too often.
FEWEST_SUBJECTS = 3
# Staining moves a bright marker but not a dim one, so only those of like brightness share a prior.
MOST_BANDS = 3
FEWEST_IN_BAND = 20


def compare_medians(
    contrast: Contrast, cells: Medians, totals: NDArray, min_cells: int, workers: int
) -> Findings:
    """Test each (population, marker), flattened. Arrays start with (samples, populations)."""
    n_cells = cells.count[contrast.samples]
    kept = _thinning(totals[contrast.samples], contrast.groups)
    has_enough = bdtrc(np.minimum(min_cells - 1, n_cells), n_cells, kept).clip(LEAST_PRESENCE)
    counts, presence, thinned = (
        array.astype(np.float32).repeat(cells.median.shape[2], axis=1)
        for array in (n_cells, has_enough, np.maximum(n_cells * kept, min_cells))
    )
    medians, values, spreads = (a[contrast.samples].reshape(counts.shape) for a in cells[1:])
    values[counts < min_cells] = np.nan
    is_known = ~np.isnan(values)
    # Medians that never vary are most often all zero, for a marker that the cells lack.
    highest = medians.max(axis=0, where=is_known, initial=-np.inf)
    values[:, highest <= medians.min(axis=0, where=is_known, initial=np.inf)] = np.nan

    # By Hoeffding's bound, n cells' smoothed median has a variance of at most `per_cell` / n.
    observed = (counts * spreads**2).sum(axis=0, where=is_known, dtype=float)
    per_cell = SUBSET * observed / (counts - SUBSET).clip(0).sum(axis=0, where=is_known).clip(1)
    # Markers share a prior, so each is measured in the spread of the population's cells. Cells
    # that hardly spread must not push the variance between subjects off that prior's grid.
    span = np.fmax.reduce(values, axis=0) - np.fmin.reduce(values, axis=0)
    scale = np.sqrt(np.fmax(per_cell, (span / 10) ** 2)).clip(1e-30)
    values /= scale
    of_one_cell = (per_cell / scale**2).astype(np.float32)
    variance = of_one_cell / counts.clip(1)
    nominal = of_one_cell / thinned
    measured = Measured(values, variance, np.broadcast_to(0.0, values.shape), nominal, presence)
    findings = Findings.none(len(scale))
    for band in _bands(values):
        found = contrast.test(measured.take(band), FEWEST_SUBJECTS, workers=workers)
        findings.fill(band, found)
    return findings.scaled(scale)


def _bands(values: NDArray) -> list[NDArray[np.intp]]:
    """Split the measurements by how far they lie from zero, in spreads of their cells."""
    n_known = (~np.isnan(values)).sum(axis=0)
    testable = np.flatnonzero(n_known >= FEWEST_SUBJECTS)
    levels = np.nansum(np.abs(values), axis=0)[testable] / n_known[testable]
    n_bands = np.clip(len(testable) // FEWEST_IN_BAND, 1, MOST_BANDS)
    return np.array_split(testable[np.argsort(levels)], n_bands) if len(testable) else []


def _thinning(totals: NDArray, groups: NDArray) -> NDArray[np.float64]:
    """Return the share of each sample's cells that would bring its group down to the smallest."""
    usual = np.ones(totals.shape)
    for group in np.unique(groups):
        own = np.ma.masked_equal(totals[groups == group], 0)
        usual[groups == group] = np.ma.median(own, axis=0).filled(totals.max(initial=1))
    return usual.min(axis=0) / usual.clip(1)
