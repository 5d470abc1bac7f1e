"""Tests of marker medians.

The plain median of few cells is biased wherever a marker is skewed or often zero, and is tied
wherever values are counts. What is tested is therefore the smoothed median of `kernels.medians`,
whose expectation is the same for any number of cells.

Small files bias a comparison in a second way. Only subjects who are rich in a population have
enough of its cells there, and those subjects may also express other levels. A group of larger
files is therefore weighted as it would be, on average, if its files were as small.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from cytoscale.kernels.medians import SUBSET, Medians
from cytoscale.stats.chunks import column_chunks, in_chunks
from cytoscale.stats.contrast import Contrast, Measured
from cytoscale.stats.findings import Findings

# A sample that would hardly ever have enough cells still tells how much subjects vary.
LEAST_PRESENCE = 1e-3
# Of each group. Where a marker has two levels among subjects, two share the rarer one too often.
FEWEST_SUBJECTS = 3
# Staining moves a bright marker but not a dim one, so only those of like brightness share a prior.
MOST_BANDS = 3
FEWEST_IN_BAND = 20


@dataclass(frozen=True)
class _Medians:
    """The measurements, made a few at a time, since all of them at once would be large.

    A measurement is a (population, marker), flattened.
    """

    cells: Medians
    samples: NDArray[np.intp]
    min_cells: int
    # Of (samples, populations)
    counts: NDArray[np.float32]
    presence: NDArray[np.float32]
    thinned: NDArray[np.float32]
    # Of each measurement: its number, its unit, and the variance in that unit that one cell has
    numbers: NDArray[np.intp]
    scale: NDArray[np.float64]
    of_one_cell: NDArray[np.float32]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.samples), len(self.numbers)

    def take(self, columns: slice | NDArray) -> Measured:
        populations, markers = np.divmod(self.numbers[columns], self.cells.median.shape[2])
        counts = self.counts.take(populations, axis=1)
        values = self.cells.smoothed_median[self.samples[:, None], populations, markers]
        values[counts < self.min_cells] = np.nan
        values /= self.scale[columns]
        variance = self.of_one_cell[columns] / counts.clip(1)
        nominal = self.of_one_cell[columns] / self.thinned.take(populations, axis=1)
        presence = self.presence.take(populations, axis=1)
        return Measured(values, variance, np.broadcast_to(0.0, values.shape), nominal, presence)


def compare_medians(
    contrast: Contrast, cells: Medians, totals: NDArray, min_cells: int, workers: int
) -> Findings:
    """Test each (population, marker), flattened. Arrays start with (samples, populations)."""
    samples = contrast.samples
    _, n_populations, n_markers = cells.median.shape
    counts, presence, thinned = np.empty((3, len(samples), n_populations), np.float32)
    largest = totals[samples].max(initial=1)
    for part in column_chunks(counts.shape):
        n_cells = cells.count[samples, part]
        kept = _thinning(totals[samples, part], contrast.groups, largest)
        has_enough = bdtrc(np.minimum(min_cells - 1, n_cells), n_cells, kept)
        counts[:, part] = n_cells
        presence[:, part] = has_enough.clip(LEAST_PRESENCE)
        thinned[:, part] = np.maximum(n_cells * kept, min_cells)

    numbers = np.arange(n_populations * n_markers)
    described = in_chunks(
        lambda part: _described(cells, samples, counts, min_cells, numbers[part]),
        (len(samples), len(numbers)),
        workers,
    )
    scale, of_one_cell, n_known, sizes = map(np.concatenate, zip(*described, strict=True))
    findings = Findings.none(len(numbers))
    for band in _bands(n_known, sizes):
        measured = _Medians(
            cells,
            samples,
            min_cells,
            counts,
            presence,
            thinned,
            band,
            scale[band],
            of_one_cell[band],
        )
        findings.fill(band, contrast.test(measured, FEWEST_SUBJECTS, workers=workers))
    return findings.scaled(scale)


def _described(
    cells: Medians, samples: NDArray, all_counts: NDArray, min_cells: int, numbers: NDArray
) -> tuple[NDArray, ...]:
    """Return each measurement's unit, a cell's variance, and its values' number and total size."""
    populations, markers = np.divmod(numbers, cells.median.shape[2])
    counts = all_counts.take(populations, axis=1)
    # In a large study of small files, most samples have too few cells of any one population.
    has_enough = (counts >= min_cells).any(axis=1)
    counts = counts[has_enough]
    rows = samples[has_enough, None]
    medians, values, spreads = (array[rows, populations, markers] for array in cells[1:])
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
    span = np.fmax.reduce(values, initial=np.nan) - np.fmin.reduce(values, initial=np.nan)
    scale = np.sqrt(np.fmax(per_cell, (span / 10) ** 2)).clip(1e-30)
    values /= scale
    of_one_cell = (per_cell / scale**2).astype(np.float32)
    return scale, of_one_cell, (~np.isnan(values)).sum(axis=0), np.nansum(np.abs(values), axis=0)


def _bands(n_known: NDArray, sizes: NDArray) -> list[NDArray[np.intp]]:
    """Split the measurements by how far they lie from zero, in spreads of their cells."""
    testable = np.flatnonzero(n_known >= FEWEST_SUBJECTS)
    levels = sizes[testable] / n_known[testable]
    n_bands = np.clip(len(testable) // FEWEST_IN_BAND, 1, MOST_BANDS)
    return np.array_split(testable[np.argsort(levels)], n_bands) if len(testable) else []


def _thinning(totals: NDArray, groups: NDArray, largest: int) -> NDArray[np.float64]:
    """Return the share of each sample's cells that would bring its group down to the smallest."""
    usual = np.ones(totals.shape)
    for group in np.unique(groups):
        own = np.ma.masked_equal(totals[groups == group], 0)
        usual[groups == group] = np.ma.median(own, axis=0).filled(largest)
    return usual.min(axis=0) / usual.clip(1)
