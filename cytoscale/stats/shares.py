"""Tests of a population's share of the cells.

Subjects differ by factors, so shares are compared as logarithms. But the logarithm of a small
count is biased, by more in a small sample. Each sample therefore gives the average, over all
subsets of its cells of one common size, of the count's harmonic number, which is log(count + 0.56)
near enough. That has the same expectation for any number of cells, however subjects vary, and it
wastes no cell. As a function of the share p it is log p + E1(size × p), where E1 is the
exponential integral: the logarithm for common populations, and a straight line for rare ones.

That curve is straightened around the fit without the tested effect, as in a score test.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, digamma, exp1

from cytoscale.kernels.jit import jit
from cytoscale.stats.chunks import in_chunks
from cytoscale.stats.contrast import USUAL_VARIANCE, Contrast, Measured
from cytoscale.stats.findings import Findings
from cytoscale.stats.moderation import rough_variance, shrunk_variances
from cytoscale.stats.patchy import chance_of_patchy
from cytoscale.stats.weighted import Projection

# The common size is reached by all but this share of any group. A smaller sample is taken whole,
# so that one failed file does not set the size for all.
SMALL_SAMPLES = 0.1
MOST_STEPS = 5
# In log share. A step from the curve's straight part can overshoot, and a short one ends the fit.
LONGEST_STEP, SHORTEST_STEP = 2.0, 0.05
MANY_CELLS = 20.0  # beyond this, the curve is the logarithm to nine digits
# The curve, by log of the cells expected in a subset.
LOWEST, SPACING = -16.0, 0.005
LOG_CELLS = np.arange(LOWEST, np.log(MANY_CELLS) + 2 * SPACING, SPACING)
CURVE = LOG_CELLS + exp1(np.exp(LOG_CELLS))


class Straightened(NamedTuple):
    """Log shares, read off the tangent to the curve at a fit without the tested effect.

    Arrays are (samples, populations).
    """

    values: NDArray[np.floating]
    variance: NDArray[np.floating]
    third: NDArray[np.floating]
    log_cells: NDArray[np.floating]  # that this fit expects in a subset
    weights: NDArray[np.floating]
    kept: NDArray[np.floating]  # the share of a sample's cells that are in a subset


def compare_shares(
    contrast: Contrast, counts: NDArray, totals: NDArray, workers: int = 1
) -> Findings:
    """Test counts out of totals, both (samples, populations). Effects are in log2 share."""
    counts, totals = counts[contrast.samples], totals[contrast.samples]
    findings = Findings.none(counts.shape[1])
    varies = in_chunks(
        lambda chunk: _varies(counts[:, chunk], totals[:, chunk]), counts.shape, workers
    )
    varying = np.flatnonzero(np.hstack(varies))
    if not len(varying):
        return findings
    stacked = np.empty((len(Straightened._fields), len(counts), len(varying)), np.float32)

    def straighten(chunk: slice) -> None:
        columns = (array.take(varying[chunk], axis=1).astype(float) for array in (counts, totals))
        for whole, part in zip(stacked, _straighten(contrast, *columns), strict=True):
            whole[:, chunk] = part

    in_chunks(straighten, stacked[0].shape, workers)
    straightened = Straightened(*stacked)

    # Populations share a prior, and a share near 100% has little room to vary.
    room = 1 - counts.sum(axis=0)[varying] / totals.sum(axis=0)[varying]
    for power, cumulant in enumerate(straightened[:3], start=1):
        cumulant /= room**power
    values, variance, third, _, weights, _ = straightened
    measured = Measured(values, variance, third, variance, weights > 0)
    patchy = chance_of_patchy(contrast, counts, totals, workers)[varying]
    found = contrast.test(measured, patchy=patchy, workers=workers).scaled(room)

    def stretch(chunk: slice) -> NDArray:
        own = Straightened(*stacked[..., chunk].astype(float))
        return _stretch(contrast, own, found.effect[chunk])

    factors = np.hstack(in_chunks(stretch, stacked[0].shape, workers))
    findings.fill(varying, found.scaled(factors / np.log(2)))
    return findings


def subset_harmonics(counts: NDArray, totals: NDArray, sizes: NDArray) -> NDArray[np.float64]:
    """Return an unbiased estimate of log(size × share) + E1(size × share)."""
    # About totals + 1/2. A count of zero then lies exactly at the foot of the curve; any offset
    # there would be taken for evidence where far less than a cell is expected.
    kept = sizes / np.exp(digamma(totals + 1))
    result = digamma(counts + 1) - digamma(totals + 1) + np.log(sizes)
    # The sum of (1 - kept)**k / k over k > count is a limit of the incomplete beta function.
    few = counts * kept < MANY_CELLS
    result[few] += betainc(counts[few] + 1, 1e-12, 1 - kept[few]) / 1e-12
    return result


def _common_size(totals: NDArray, groups: NDArray) -> NDArray[np.float64]:
    sizes = np.full(totals.shape[1], np.inf)
    for group in np.unique(groups):
        ordered = np.sort(totals[groups == group], axis=0)
        n_empty = (ordered == 0).sum(axis=0)
        place = (n_empty + SMALL_SAMPLES * (len(ordered) - n_empty)).clip(0, len(ordered) - 1)
        size = np.take_along_axis(ordered, place[None].astype(int), axis=0)[0]
        sizes = np.minimum(sizes, np.where(size > 0, size, np.inf))
    return sizes


def _varies(counts: NDArray, totals: NDArray) -> NDArray[np.bool_]:
    shares = counts / np.where(totals > 0, totals, np.nan)
    return np.fmax.reduce(shares, axis=0) > np.fmin.reduce(shares, axis=0)


def _straighten(contrast: Contrast, counts: NDArray, totals: NDArray) -> Straightened:
    is_known = totals > 0
    pooled = counts.sum(axis=0) / totals.sum(axis=0)
    sizes = np.minimum(totals, _common_size(totals, contrast.groups)).clip(1)
    totals = totals.clip(1)
    observed = subset_harmonics(counts, totals, sizes)
    log_sizes = np.log(sizes)
    log_cells = np.log(pooled) + log_sizes
    between = np.full(len(pooled), USUAL_VARIANCE)

    tangents = np.empty((3, *counts.shape))
    values, variance, third = tangents
    _read_tangents(observed, log_cells, sizes, totals, pooled, tangents)
    for _ in range(MOST_STEPS):
        weights = is_known / (variance + between)
        projection = Projection(contrast.of_samples.terms, weights)
        residuals = projection.residuals(values - log_sizes)
        leverage = projection.leverage()
        between = rough_variance(residuals, 1 - leverage, weights, variance)
        between = shrunk_variances(between, (is_known - leverage).sum(axis=0))
        # The whole value is fitted anew, since a shortened step leaves the model's form.
        steps = (values - residuals - log_cells).clip(-LONGEST_STEP, LONGEST_STEP)
        log_cells = (log_cells + steps).clip(LOWEST, log_sizes)
        _read_tangents(observed, log_cells, sizes, totals, pooled, tangents)
        if np.abs(steps).max() < SHORTEST_STEP:
            break
    log_shares = np.where(is_known, values - log_sizes, np.nan)
    weights = is_known / (variance + between)
    return Straightened(log_shares, variance, third, log_cells, weights, sizes / totals)


@jit
def _read_tangents(
    observed: NDArray,
    log_cells: NDArray,
    sizes: NDArray,
    totals: NDArray,
    pooled: NDArray,
    found: NDArray,
) -> None:
    """Fill in each value on the tangent at `log_cells`, its variance, and its third cumulant."""
    for row in range(len(observed)):
        for column in range(len(pooled)):
            height = point = log_cells[row, column]
            cells = math.exp(point)
            slope = 1.0
            bend = 1.0
            if cells < MANY_CELLS:
                place = (point - LOWEST) / SPACING
                below = int(place)
                height = CURVE[below] + (place - below) * (CURVE[below + 1] - CURVE[below])
                slope = -math.expm1(-cells)
                bend = 1 - cells * (1 - slope) / slope
            size = sizes[row, column]
            rest = max(1 - cells / size, (1 - pooled[column]) / 2)
            # The variance of a Poisson count, over its square.
            relative = size / (totals[row, column] * cells)
            found[0, row, column] = point + (observed[row, column] - height) / slope
            # The binomial's cumulants, passed through the curve to second order.
            found[1, row, column] = rest * relative * (1 + rest * relative * bend**2 / 2)
            found[2, row, column] = rest * relative**2 * (2 * rest - 1 - 3 * rest * bend)


def _stretch(contrast: Contrast, straightened: Straightened, effects: NDArray) -> NDArray:
    """Return the factor that turns an effect along the straightened curve into a log ratio."""
    *_, log_cells, weights, kept = straightened
    model = contrast.of_samples
    tested = Projection(model.terms, weights).residuals(model.tested[:, None])
    moves = tested * np.where(np.abs(effects) > 1e-3, effects, 1e-3)
    heights = _followed(log_cells, LOG_CELLS, CURVE) - np.expm1(-np.exp(log_cells)) * moves
    # A group without any such cell is credited with half of one, so that the ratio is finite.
    floor = np.minimum(np.log(kept / len(kept)), log_cells - np.log(2))
    exact = np.maximum(_followed(heights, CURVE, LOG_CELLS), floor) - log_cells
    return (weights * moves * exact).sum(axis=0) / (weights * moves**2).sum(axis=0).clip(1e-300)


def _followed(points: NDArray, across: NDArray, up: NDArray) -> NDArray[np.float64]:
    """Look points up on the curve, or on its inverse. Beyond the table, both are the identity."""
    return np.where(points < across[-1], np.interp(points, across, up), points)
