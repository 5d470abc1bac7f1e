"""The cutoff between one marker's negative and positive cells."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.counting import sorted_histogram
from cytoscale.kernels.phenotypes import prominence, sorted_profile
from cytoscale.kernels.transform import Scale, Transform

FEWEST_CELLS = 50
FEWEST_IN_PEAK = 10  # too few cells to make a clear valley beside them
STRAY = 0.0005  # share of cells at either end that has no say in a cutoff
SLICES = 60
HISTOGRAM_BINS = 150
# On the instrument's scale: ten ion counts, or the first decade of a log amplifier.
BACKGROUND = 10
# The gap between a marker's two sides, in their pooled sd, below which it has no sides.
# Zeros against their own background noise stay under 2.
LEAST_SEPARATION = 2.25
# Between the sides, the density must dip to this share of the lower peak.
VALLEY = 0.9
# Failing that, the bright side must be a tail: past the cutoff, the density stays under this share
# of the highest peak.
SHOULDER = 0.5
# A clear valley is under this share of the lower peak, and this many standard errors deep.
CLEAR_VALLEY = 0.8
CLEAR_ERRORS = 4
# A long tail reaches this many times as far above the median as the values reach below it.
LONG_TAIL = 1.75
STEPS = np.array([0, -1, 1])  # stay, go left, go right


class Sides(NamedTuple):
    """A marker's two levels, and a first cutoff between them."""

    dim: float
    cutoff: float
    bright: float


def marker_cutoff(sources: Sequence[NDArray[np.float32]], scale: Scale) -> float:
    """Return a marker's cutoff, from the first of these sets of transformed values that has one.

    It lies in the valley between the dim and the bright cells, or at the foot of a bright tail.
    If every set forms one peak, it is NaN.
    """
    background = _background(scale)
    ordered = [np.sort(values) for values in sources if len(values) >= FEWEST_CELLS]
    for method, values in product([_between_two_sides, _deepest_valley], ordered):
        cutoff = method(values, background)
        if not np.isnan(cutoff):
            return cutoff
    return np.nan


def _between_two_sides(values: NDArray[np.float32], background: float) -> float:
    """Return the cutoff of sorted values that fall into a dim and a bright side, or NaN."""
    stray = int(STRAY * len(values))
    values = values[stray : len(values) - stray]
    sides = _two_sides(values, background)
    if sides is None or _cuts_a_peak(values, sides):
        return np.nan
    return _slide_to_valley(values, sides.cutoff)


def _deepest_valley(values: NDArray[np.float32], background: float) -> float:
    """Return the floor of the deepest clear valley above the background, or NaN.

    This finds what a split in two misses: a very small bright peak, or three peaks.
    """
    # A pile of zeros or of saturated events is no peak, and a few wild events set no range.
    values = values[(values > 0) & (values < values[-FEWEST_IN_PEAK])]
    distinct, repeats = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return np.nan
    # Each value is spread up to its neighbours, or the gaps between ion counts would be valleys.
    bounds = np.concatenate([[0], (distinct[:-1] + distinct[1:]) / 2, distinct[-1:]])
    edges = np.linspace(0, distinct[-1], HISTOGRAM_BINS + 1)
    cumulative = np.interp(edges, bounds, np.append(0, repeats.cumsum()))
    density = _smoothed(np.diff(cumulative))

    grid = (edges[:-1] + edges[1:]) / 2
    is_floor = np.zeros(len(density), bool)
    is_floor[1:-1] = density[1:-1] <= np.minimum(density[:-2], density[2:])
    places = np.flatnonzero(is_floor & _is_clear_valley(density) & (grid > background))
    if not len(places):
        return np.nan
    heights = density[places] / _lower_peak(density)[places]
    return float(grid[places[heights.argmin()]])


def _background(scale: Scale) -> float:
    if scale.kind == "none":
        return -np.inf
    return float(Transform([scale]).forward(np.full((1, 1), BACKGROUND, np.float32))[0, 0])


def _slices(values: NDArray[np.float32]) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Cut sorted values into thin slices. Return each one's share, median, mean and variance."""
    edges = np.linspace(values[0], values[-1], SLICES)[1:-1]
    sizes = np.diff(np.searchsorted(values, edges), prepend=0, append=len(values))
    sizes = sizes[sizes > 0]
    slices = np.split(values.astype(np.float64), sizes.cumsum()[:-1])
    medians, means, variances = np.transpose([sorted_profile(own) for own in slices])
    shares = sizes / len(values)

    # Compensation throws a few events far below zero. They are negatives like any other.
    floor = min(0, np.quantile(medians, 0.05, weights=shares, method="inverted_cdf"))
    usual_variance = np.quantile(variances, 0.5, weights=shares, method="inverted_cdf")
    variances = np.where(medians < floor, usual_variance, variances)
    return shares, np.maximum(medians, floor), np.maximum(means, floor), variances


def _two_sides(values: NDArray[np.float32], background: float) -> Sides | None:
    """Return the dim and the bright side of sorted values, if they are separate.

    Of the splits that leave two separate sides, this takes the one that explains most variance.
    Weighing slices rather than cells lets a few positive cells be heard.
    """
    shares, medians, means, variances = _slices(values)
    is_bright = medians > np.unique(medians)[:-1, None]
    weights = np.stack([~is_bright, is_bright]) * prominence(shares)  # (2, splits, slices)
    sizes = weights.sum(axis=2)
    levels = weights @ means / sizes
    side_variances = (weights * (variances + (means - levels[..., None]) ** 2)).sum(axis=2) / sizes
    sds = np.sqrt(side_variances)
    gaps = levels[1] - levels[0]
    is_separate = gaps > LEAST_SEPARATION * np.sqrt(side_variances.mean(axis=0))
    # Background is not positive just because other cells are at zero, or below it.
    is_separate &= (np.abs(levels[1]) > sds[1]) & (levels[1] > background)
    if not is_separate.any():
        return None
    best = np.argmax(is_separate * sizes.prod(axis=0) * gaps**2)
    # Equally many sds from both sides, within bounds: a side of exact zeros has no sd.
    total_sd = sds[:, best].sum()
    part = np.clip(sds[0, best] / total_sd, 0.35, 0.65) if total_sd else 0.5
    dim, bright = levels[:, best]
    return Sides(dim, float(dim + part * gaps[best]), bright)


def _cuts_a_peak(values: NDArray[np.float32], sides: Sides) -> bool:
    """Tell whether the two sides are only parts of one peak."""
    dim, cutoff, bright = sides
    gap = bright - dim
    heights, edges = sorted_histogram(values, HISTOGRAM_BINS, (dim - gap, bright + gap))
    grid = (edges[:-1] + edges[1:]) / 2
    density = np.exp(-0.5 * ((grid[:, None] - grid) / (gap / 10)) ** 2) @ heights
    is_dip = density < VALLEY * _lower_peak(density)
    has_valley = is_dip[(grid > dim) & (grid < bright)].any()
    return not has_valley and density[grid >= cutoff].max() > SHOULDER * density.max()


def _slide_to_valley(values: NDArray[np.float32], cutoff: float) -> float:
    """Slide a cutoff down the density to the floor of a valley.

    With none, it stays if the bright side is a long tail, and is NaN if there is just one peak.
    """
    counts, edges = sorted_histogram(values, HISTOGRAM_BINS)
    density = _smoothed(counts)
    place = int(np.digitize(cutoff, edges[1:-1]))
    while 0 < place < len(density) - 1 and (step := np.argmin(density[place + STEPS])):
        place += STEPS[step]
    if _is_clear_valley(density)[place]:
        return float(edges[place : place + 2].mean())
    low, middle, high = np.quantile(values, [0.005, 0.5, 0.995])
    return cutoff if high - middle > LONG_TAIL * (middle - low) else np.nan


def _smoothed(counts: NDArray) -> NDArray[np.float64]:
    """Sum a histogram under a Gaussian window with an sd of four bins."""
    window = np.exp(-0.5 * (np.arange(-16, 17) / 4) ** 2)
    return np.convolve(counts, window, "same")


def _lower_peak(density: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, at each place, the lower of the highest peaks to its left and to its right."""
    to_left = np.maximum.accumulate(density)
    to_right = np.maximum.accumulate(density[::-1])[::-1]
    return np.minimum(to_left, to_right)


def _is_clear_valley(density: NDArray[np.float64]) -> NDArray[np.bool_]:
    peak = _lower_peak(density)
    is_deep = density < CLEAR_VALLEY * peak
    return is_deep & (peak - density > CLEAR_ERRORS * np.sqrt(peak + density))


def silhouette_cutoff(values: NDArray[np.floating]) -> float:
    """Return the cutoff of one marker with the highest mean silhouette, as MetaCyto seeks it.

    Candidates lie above 0 and leave out sparse tails. With none, as for a constant, it is NaN.
    """
    ordered = np.sort(values).astype(np.float64)
    counts, edges = np.histogram(ordered, 99)
    dense = np.flatnonzero(counts > max(4, counts.mean() / 10))
    if not len(dense):
        return np.nan
    candidates = np.linspace(edges[dense[0]], edges[dense[-1] + 1], 100)
    candidates = candidates[
        (candidates > 0) & (candidates >= ordered[0]) & (candidates < ordered[-1])
    ]
    if not len(candidates):
        return np.nan
    n = len(ordered)
    ranks = np.arange(n)
    totals = np.append(0, ordered.cumsum())
    n_dim = np.searchsorted(ordered, candidates, side="right")[:, None]

    def distances(start: NDArray | int, stop: NDArray | int) -> NDArray[np.float64]:
        """Sum each value's distances to ordered[start:stop]."""
        pivot = ranks.clip(start, stop)
        return (
            ordered * (2 * pivot - start - stop) + totals[start] + totals[stop] - 2 * totals[pivot]
        )

    is_dim = ranks < n_dim
    to_dim = distances(0, n_dim)
    to_bright = distances(n_dim, n)
    n_own = np.where(is_dim, n_dim, n - n_dim)
    own = np.where(is_dim, to_dim, to_bright) / np.maximum(n_own - 1, 1)
    other = np.where(is_dim, to_bright, to_dim) / (n - n_own)
    silhouettes = ((n_own > 1) * (other - own) / np.maximum(own, other)).mean(axis=1)
    return float(candidates[silhouettes.argmax()])
