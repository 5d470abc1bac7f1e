"""How much subjects vary, beyond the noise of counting cells, and what that makes of an estimate.

A few subjects tell this variance poorly, so the measurements of a family share a prior for it,
as in limma. Because each row also has a known counting variance, the posterior has no closed
form. It is held on a grid, and a p-value is the normal tail averaged over it. With one
measurement and no counting noise, that is close to Student's t test.

The rows come in two sides, usually the groups, whose variances may differ.
The unit of a variance is a share's logarithm, or for a median the spread of the cells.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax

from cytoscale.kernels.jit import jit

# Subjects are taken to differ by at least 1% of a unit, since no assay repeats better.
LEAST_VARIANCE, MOST_VARIANCE = 1e-4, 100.0
# The centre of a family's prior lies higher, so that a lone test does not presume on the floor.
LEAST_TYPICAL_VARIANCE = 1e-3
MOST_RATIO = 50  # between the two sides' variances
# Widths of a prior in log variance, from nearly one value for all measurements to no likeness.
WIDTHS = np.array([0.1, 0.2, 0.4, 0.7, 1.1, 1.7, 2.5])
# A prior is Student's t in log variance. Its heavy tails let an erratic measurement stand apart.
PRIOR_DEGREES = 4
# A few measurements cannot show how alike their variances are, so up to the first of these numbers
# wide priors are favoured. From the second on, narrow ones are, until the family shows otherwise.
SMALL_FAMILY, LARGE_FAMILY = 10, 50
NEGLIGIBLE = 1e-20  # of the posterior's peak
COUNTING_BINS = np.arange(-14, 10, 0.25)  # log counting variance
MIXTURE_STEP = 0.1
MIXTURE_BINS = np.arange(-6, 10, MIXTURE_STEP)  # log variance of an estimate, relative to a guess


class VarianceEvidence(NamedTuple):
    """What fits tell about variance. The first axis is the measurement."""

    degrees: NDArray[np.float64]  # (.., side, counting bin): residual degrees of freedom
    squares: NDArray[np.float64]  # likewise, the sum of squared residuals
    counting: NDArray[np.float64]  # the estimate's variance from counting alone
    exposure: NDArray[np.float64]  # (.., side): its variance per unit of that side's variance
    guess: NDArray[np.float64]  # its variance as the weights had it


class Errors(NamedTuple):
    """Each estimate's error, as a mixture of normal distributions."""

    scale: NDArray[np.float64]  # (measurements,)
    masses: NDArray[np.float64]  # (measurements, MIXTURE_BINS)

    def p(self, distance: NDArray) -> NDArray[np.float64]:
        """Return the chance of an error beyond `distance`, on either side."""
        scores = np.outer(np.abs(distance) / self.scale, np.exp(-MIXTURE_BINS / 2))
        return np.minimum(1, 2 * (self.masses * ndtr(-scores)).sum(axis=1))

    def margin(self) -> NDArray[np.float64]:
        """Return half the width of the 95% interval: the distance whose p-value is 0.05."""
        margins = np.empty(len(self.scale))
        _solve_tails(self.masses, np.exp(-MIXTURE_BINS / 2), margins)
        return margins * self.scale

    def at_least(self, variance: NDArray, chance: NDArray | float = 1.0) -> "Errors":
        """Return errors whose variance, with this chance, is no less than the one given."""
        relative = np.log((variance / self.scale**2).clip(1e-300))
        floors = np.searchsorted(MIXTURE_BINS[:-1] + MIXTURE_STEP / 2, relative)
        is_below = np.arange(len(MIXTURE_BINS)) < floors[:, None]
        moved = self.masses * is_below * np.reshape(chance, (-1, 1))
        masses = self.masses - moved
        masses[np.arange(len(masses)), floors] += moved.sum(axis=1)
        return self._replace(masses=masses)


def rough_variance(
    residuals: NDArray, freedom: NDArray, weights: NDArray, counting: NDArray
) -> NDArray[np.float64]:
    """Return each measurement's variance between rows by moments: good enough to weigh them.

    Arrays are (rows, measurements), and `freedom` is one minus the leverage.
    """
    squared = weights**2
    excess = (squared * (residuals**2 - freedom * counting)).sum(axis=0)
    return (excess / (squared * freedom).sum(axis=0).clip(1e-12)).clip(0, MOST_VARIANCE)


def shrunk_variances(variances: NDArray, degrees: NDArray) -> NDArray[np.float64]:
    """Draw rough variances towards the family's median, lest weights follow chance."""
    typical = max(np.median(variances), LEAST_TYPICAL_VARIANCE)
    return (degrees * variances + PRIOR_DEGREES * typical) / (degrees + PRIOR_DEGREES)


def tabulate(
    squares: NDArray, degrees: NDArray, counting: NDArray, between: NDArray, sides: NDArray
) -> tuple[NDArray, NDArray]:
    """Sum (rows, measurements) by side and counting variance, for `VarianceEvidence`."""
    step = COUNTING_BINS[1] - COUNTING_BINS[0]
    places = (np.log(counting) - COUNTING_BINS[0]) / step + 0.5
    bins = places.clip(0, len(COUNTING_BINS) - 1).astype(np.intp)
    # Rescaled to its bin's variance, a residual is as surprising as it was.
    squares = squares * (np.exp(COUNTING_BINS)[bins] + between) / (counting + between)
    shape = (counting.shape[1], 2, len(COUNTING_BINS))
    index = (bins + shape[2] * (sides[:, None] + 2 * np.arange(shape[0]))).ravel()
    size = int(np.prod(shape))
    return (
        np.bincount(index, degrees.ravel(), size).reshape(shape),
        np.bincount(index, squares.ravel(), size).reshape(shape),
    )


def effective_size(residuals: NDArray, degrees: NDArray, size: int) -> float:
    """Return how many independent measurements a family of `size` is worth, for a variance.

    Its measurements come from the same subjects, who may happen to be alike in all of them.
    `residuals` are (rows, some measurements) and standardised, with these degrees of freedom.
    """
    lengths = np.linalg.norm(residuals, axis=0)
    is_usable = (lengths > 0) & (degrees.round() >= 2)
    if is_usable.sum() < 3:
        return 1  # too little to show that they do not all go together
    unit = residuals[:, is_usable] / lengths[is_usable]
    degrees = degrees[is_usable]
    pairs = np.triu_indices(len(degrees), 1)
    by_chance = 1 / np.maximum.outer(degrees, degrees)[pairs]
    # Two variances correlate as the square of their residuals' correlation.
    shared = ((unit.T @ unit)[pairs] ** 2 - by_chance) / (1 - by_chance)
    beyond_doubt = shared.mean() - 2 * shared.std() / np.sqrt(len(shared))
    return size / (1 + (size - 1) * max(beyond_doubt, 0))


def moderate(evidence: VarianceEvidence, n_effective: float) -> Errors:
    """Return the errors of a family's estimates, given its `effective_size`."""
    # The grids are about as fine as the likelihood is narrow.
    degrees = evidence.degrees.sum(axis=2).max(axis=0)
    step = float(np.clip(2 / np.sqrt(degrees.sum()), 0.08, 0.4))
    stride = max(1, round(min(0.4, 1 / np.sqrt(degrees.min() + 1)) / step))
    reach = int(np.log(MOST_RATIO) / (2 * step * stride)) if degrees.min() > 0 else 0
    shifts = stride * np.arange(-reach, reach + 1)
    centres = np.arange(np.log(LEAST_VARIANCE), np.log(MOST_VARIANCE), step)
    # Each side's grid runs further, since one side lies above the centre and the other below.
    grid = np.exp(centres[0] + step * np.arange(shifts[0], len(centres) + shifts[-1]))
    first = shifts[-1] + np.arange(len(centres)) - shifts[:, None]
    second = first[::-1]

    totals = np.exp(COUNTING_BINS)[:, None] + grid
    deviance = evidence.degrees @ np.log(totals) + evidence.squares @ (1 / totals)
    # The floor keeps a pair of sides possible when they differ by more than MOST_RATIO.
    likelihood = softmax(-deviance / 2, axis=2) + 1e-100

    def joint(ratio: int) -> NDArray[np.float64]:
        return likelihood[:, 0, first[ratio]] * likelihood[:, 1, second[ratio]]

    # Until the family shows otherwise, the sides are probably alike. Their ratio is learnt first,
    # since a prior on the variance that presumed them alike would hide a difference.
    ratios = 2 * step * shifts
    alike = _priors(ratios, np.zeros(1))[1]
    by_ratio = np.column_stack([joint(ratio).sum(axis=1) for ratio in range(len(ratios))])
    ratio_prior = _empirical_prior(by_ratio, ratios, ratios, alike, n_effective)
    by_variance = np.zeros((len(likelihood), len(centres)))
    for ratio in range(len(ratios)):
        by_variance += ratio_prior[:, [ratio]] * joint(ratio)
    typical = centres[centres >= np.log(LEAST_TYPICAL_VARIANCE)][:: int(np.ceil(0.15 / step))]
    prior = _empirical_prior(by_variance, centres, typical, np.ones(len(typical)), n_effective)

    masses = np.zeros((len(prior), len(MIXTURE_BINS)))
    by_side = evidence.degrees.sum(axis=2)
    if_pooled = by_side * (evidence.exposure.sum(axis=1) / by_side.sum(axis=1))[:, None]
    parts = np.column_stack([evidence.counting, evidence.exposure, if_pooled])
    _mix(likelihood, prior, ratio_prior, grid, first, parts / evidence.guess[:, None], masses)
    return Errors(np.sqrt(evidence.guess), masses / masses.sum(axis=1, keepdims=True))


def _priors(grid: NDArray, centres: NDArray) -> NDArray[np.float64]:
    """Return (centres × WIDTHS, grid): a distribution for each centre and width."""
    scores = (grid - centres[:, None, None]) / WIDTHS[:, None]
    densities = (1 + scores**2 / PRIOR_DEGREES) ** (-(PRIOR_DEGREES + 1) / 2)
    return (densities / densities.sum(axis=2, keepdims=True)).reshape(-1, len(grid))


def _empirical_prior(
    likelihood: NDArray, grid: NDArray, centres: NDArray, credence: NDArray, n_effective: float
) -> NDArray[np.float64]:
    """Return each measurement's prior on the grid, as learnt from all of the others.

    Candidate priors are averaged, not chosen among, so a small family borrows little.
    """
    priors = _priors(grid, centres)
    fits = np.log(likelihood @ priors.T)
    leaning = np.interp(n_effective, [SMALL_FAMILY, LARGE_FAMILY], [1, -1])
    believed = np.log(np.outer(credence, WIDTHS**leaning).ravel())
    weight = (n_effective - 1) / max(len(fits) - 1, 1)
    return softmax(believed + weight * (fits.sum(axis=0) - fits), axis=1) @ priors


@jit
def _mix(
    likelihood: NDArray,
    prior: NDArray,
    ratio_prior: NDArray,
    grid: NDArray,
    first: NDArray,
    per_guess: NDArray,
    masses: NDArray,
) -> None:
    """Add the posterior of each pair of variances to the two nearest of MIXTURE_BINS.

    An error is never less than with the sides' variances pooled: a few subjects often look alike.
    """
    n_ratios, n_centres = first.shape
    for test in range(len(masses)):
        counting = per_guess[test, 0]
        of_first = per_guess[test, 1]
        of_second = per_guess[test, 2]
        pooled_first, pooled_second = per_guess[test, 3], per_guess[test, 4]
        largest = 0.0
        for ratio in range(n_ratios):
            for centre in range(n_centres):
                one, other = first[ratio, centre], first[n_ratios - 1 - ratio, centre]
                mass = likelihood[test, 0, one] * likelihood[test, 1, other]
                mass *= prior[test, centre] * ratio_prior[test, ratio]
                largest = max(largest, mass)
                if mass < NEGLIGIBLE * largest:
                    continue
                apart = of_first * grid[one] + of_second * grid[other]
                pooled = pooled_first * grid[one] + pooled_second * grid[other]
                relative = counting + max(apart, pooled)
                place = (math.log(relative) - MIXTURE_BINS[0]) / MIXTURE_STEP
                place = min(max(place, 0.0), len(MIXTURE_BINS) - 1.001)
                below = int(place)
                masses[test, below] += mass * (below + 1 - place)
                masses[test, below + 1] += mass * (place - below)


@jit
def _solve_tails(masses: NDArray, precisions: NDArray, distances: NDArray) -> None:
    for test in range(len(masses)):
        # The tail is convex, so Newton's method climbs to the answer from any start below it.
        mean_precision = 0.0
        for part in range(len(precisions)):
            mean_precision += masses[test, part] * precisions[part]
        distance = 1.9 / mean_precision
        excess = 1.0
        while abs(excess) > 1e-6:
            excess = -0.05
            density = 0.0
            for part in range(len(precisions)):
                mass = masses[test, part]
                if mass > 1e-9:
                    score = distance * precisions[part] / math.sqrt(2)
                    excess += mass * math.erfc(score)
                    density += mass * precisions[part] * math.exp(-score * score)
            distance += excess / (density * math.sqrt(2 / math.pi))
        distances[test] = distance
