"""Whether weighted cells have more than one mode along some direction."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.em import spread
from cytoscale.kernels.jit import jit
from cytoscale.kernels.transform import Transform

DEPTH = 0.9  # a valley must lie below this fraction of the lower peak
# In standard errors. Each population is tested along dozens of directions, so 3 is too few.
SIGNIFICANCE = 4.0
# In log density per sd. A skewed population's tail falls faster than this, and so stays a tail
# when the density is tilted; a plateau turns into a second peak.
TILT = 0.5
BINS_PER_BANDWIDTH = 3
MOST_BINS = 2048
MOST_PROJECTED = 1_000_000  # values at a time
PILE_NOISE = 0.25  # in arcsinh units, about one ion count at the usual cofactor


class Resolution(NamedTuple):
    """What each marker can resolve, and where its values pile up, as zeros and saturation do."""

    noise: NDArray[np.float64]  # (markers,) sd below which detail means nothing
    piles: NDArray[np.float32]  # (2, markers): the lowest and highest value, or NaN if no pile


def resolution_of(cells: NDArray[np.float32], transform: Transform) -> Resolution:
    """Find each marker's piles and the finest detail that is not an artefact of counting."""
    ends = np.stack([cells.min(axis=0), cells.max(axis=0)])
    counts = np.stack([(cells == end).sum(axis=0) for end in ends])
    piles = np.where(counts > max(5, len(cells) / 1000), ends, np.float32(np.nan))
    spreads = spread(cells)
    noise = np.maximum(spreads / 100, [_lattice_step(column) for column in cells.T])
    units = np.where([scale.kind == "none" for scale in transform.scales], spreads, 1)
    piled = np.isfinite(piles).any(axis=0)
    return Resolution(np.maximum(noise, PILE_NOISE * units * piled), piles)


def _lattice_step(values: NDArray[np.float32]) -> float:
    """Return the spacing of values that are counts, where it is wide; near 0 for other values."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 8:
        return 0
    return float(
        np.quantile(np.diff(levels)[1:], 0.95, method="inverted_cdf", weights=counts[1:-1])
    )


def strongest_valley(
    cells: NDArray[np.float32],
    weights: NDArray[np.floating],
    resolution: Resolution,
    rng: np.random.Generator,
    towards: NDArray[np.float64] | None = None,
    shoulders: bool = False,
) -> NDArray[np.bool_] | None:
    """Return which cells lie beyond the most significant valley, or None if there is one mode.

    It looks along each marker, each principal component, and the discriminant direction to each
    of the points `towards`. With `shoulders`, the dip before a plateau on a slope counts too.
    """
    weights = weights / weights.sum(dtype=float)
    values = _uncensored(cells, weights, resolution, rng)
    centre = values @ weights
    values -= centre[:, None]
    values /= resolution.noise[:, None]
    covariance = (values * weights) @ values.T + np.eye(len(centre))
    scales = np.sqrt(np.diag(covariance))
    principal = np.linalg.eigh(covariance / np.outer(scales, scales))[1].T / scales
    directions = [np.eye(len(centre)), principal]
    if towards is not None:
        directions.append(np.linalg.solve(covariance, ((towards - centre) / resolution.noise).T).T)
    stacked = np.concatenate(directions)
    stacked /= np.linalg.norm(stacked, axis=1, keepdims=True) + 1e-30

    scratch = np.empty((4, MOST_BINS + 2)), np.empty(MOST_BINS + 2, int)
    tilts = (0.0, TILT, -TILT) if shoulders else (0.0,)
    step = MOST_PROJECTED // len(cells) + 1
    valleys = []
    for first in range(0, len(stacked), step):
        projections = stacked[first : first + step] @ values
        deviations = np.sqrt(projections**2 @ weights) + 1e-30
        # Silverman's rule for the effective number of cells, but no finer than the noise allows.
        bandwidths = np.maximum(1.06 * deviations * (weights @ weights) ** 0.2, 0.7)
        for row, along in enumerate(projections):
            for tilt in tilts:
                valley = _valley(along, weights, bandwidths[row], tilt, deviations[row], *scratch)
                valleys.append((*valley, first + row))
    significance, place, best = max(valleys)
    return stacked[best] @ values > place if significance > SIGNIFICANCE else None


def _uncensored(
    cells: NDArray[np.float32], weights: NDArray, resolution: Resolution, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return (markers, cells), with each pile spread as a tail that continues the density.

    A pile then makes a mode only if a real valley parts it from the other cells.
    """
    values = cells.T.astype(float, order="C")
    columns = values.astype(np.float32)
    for end, marker in zip(*np.nonzero(np.isfinite(resolution.piles)), strict=True):
        inwards = np.abs(columns[marker] - resolution.piles[end, marker])
        piled = np.flatnonzero(inwards == 0)
        noise = resolution.noise[marker]
        if len(piled):
            beside = weights @ ((inwards > 0) & (inwards < 2 * noise)) / (2 * noise)
            width = min(max(weights[piled].sum() / (beside + 1e-30), noise / 2), 4 * noise)
            outwards = 1 if end else -1
            values[marker][piled] += outwards * rng.exponential(width, len(piled))
    return values


@jit
def _valley(
    values: NDArray,
    weights: NDArray,
    bandwidth: float,
    tilt: float,
    sd: float,
    sums: NDArray,
    right_peaks: NDArray,
) -> tuple[float, float]:
    """Return the significance and the place of the best valley in a Gaussian density estimate
    of centred values, tilted within three sd of the centre."""
    lowest = highest = values[0]
    for value in values:
        lowest, highest = min(lowest, value), max(highest, value)
    step = max(bandwidth / BINS_PER_BANDWIDTH, (highest - lowest) / MOST_BINS)
    n_bins, reach = int((highest - lowest) / step) + 2, 4 * BINS_PER_BANDWIDTH
    mass, squares, density, variance = sums[0], sums[1], sums[2], sums[3]
    for index in range(n_bins):
        mass[index] = squares[index] = density[index] = variance[index] = 0
    for cell in range(len(values)):
        index = int((values[cell] - lowest) / step + 0.5)
        mass[index] += weights[cell]
        squares[index] += weights[cell] * weights[cell]
    for offset in range(-reach, reach + 1):
        kernel = np.exp(-0.5 * (offset / BINS_PER_BANDWIDTH) ** 2)
        for index in range(max(0, -offset), min(n_bins, n_bins - offset)):
            density[index] += kernel * mass[index + offset]
            variance[index] += kernel * kernel * squares[index + offset]

    for index in range(n_bins):
        lift = np.exp(tilt * min(max((lowest + index * step) / sd, -3.0), 3.0))
        density[index] *= lift
        variance[index] *= lift * lift

    left = right = n_bins - 1
    for index in range(n_bins - 1, -1, -1):
        right = index if density[index] > density[right] else right
        right_peaks[index] = right
    best, place, left = 0.0, 0.0, 0
    for index in range(n_bins):
        left = index if density[index] > density[left] else left
        right = right_peaks[index]
        peak = left if density[left] < density[right] else right
        if density[index] < DEPTH * density[peak]:
            error = np.sqrt(variance[peak] + variance[index])
            if (density[peak] - density[index]) / error > best:
                best, place = (density[peak] - density[index]) / error, lowest + index * step
    return best, place
