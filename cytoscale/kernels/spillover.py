"""Undoing the spillover that one batch has beyond the others, as where compensation differed.

A leak adds a share of one marker's signal to another's, on the linear scale. That moves the
populations that are bright in the source, and it also tilts the cells within them. Biology and
other batch effects seldom do both in proportion, so a leak counts only if both are seen.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import affine, curves, em, quantile
from cytoscale.kernels.middle import middle
from cytoscale.kernels.missing_markers import Fit, widen
from cytoscale.kernels.mixture import Mixture, posteriors, prepare
from cytoscale.kernels.shifts import FINITE, Each, Step, replay
from cytoscale.kernels.transform import WIDEST, Cells

CELLS = 8_000
ROUNDS = 3
FEWEST_CELLS = 5  # of a population, for its level
# How far a population's level and its correlations differ between batches for other reasons.
LEVEL_STRAY, CORRELATION_STRAY = 0.03, 0.05
MOST_SOURCES = 3  # that leak into one marker
LARGEST_LEAK = 0.2
LEAST_GAIN = 0.02  # of a marker in which the populations hardly differ, the fitted one may be 0
# A leak must explain this much of the levels' misfit, and this much chi-square.
LEAST_EXPLAINED, LEAST_LEVEL_EVIDENCE = 0.5, 20
# The correlations must call for this much of the leak, with this much chi-square.
LEAST_CONFIRMED, LEAST_TILT_EVIDENCE = 0.7, 5


def fit_after_unmixing(
    fit: Fit,
    anchors: Sequence[Cells],
    weights: NDArray[np.float64],
    floors: NDArray[np.float32],
    rng: np.random.Generator,
    each: Each,
) -> list[list[Step]]:
    """Return each anchor's steps: one that undoes its leaks, if it has any, and then `fit`'s."""
    subsamples = [cells[:CELLS] for cells in anchors]
    # Compensation leaves negative values. Larger ones than a detector spans are on another scale.
    extents = np.max([np.quantile(np.abs(cells), 0.99, axis=0) for cells in subsamples], axis=0)
    compensated = (floors < 0) & (extents < WIDEST)
    if compensated.sum() < 2:
        return fit(anchors, weights, floors)
    leaks = find([cells.compress(compensated, axis=1) for cells in subsamples], weights, rng, each)
    first = [[widen(_undoing(own), compensated)] if own.any() else [] for own in leaks]
    unmixed = each(partial(replay, floors), list(zip(first, anchors, strict=True)))
    return [a + b for a, b in zip(first, fit(unmixed, weights, floors), strict=True)]


def find(
    anchors: Sequence[Cells], weights: NDArray, rng: np.random.Generator, each: Each
) -> NDArray[np.float64]:
    """Return (anchors, from marker, to marker): the share that leaks, beyond the usual one."""
    units = np.average([em.spread(cells) for cells in anchors], axis=0, weights=weights)
    aligned = curves.with_peaks_matched(anchors, units, weights)
    mixture = quantile.populations(aligned, quantile.COMPONENTS, rng, each)
    into = partial(_leaks_into, anchors, aligned, mixture, weights)
    return np.stack(each(into, range(len(units))), axis=-1)


def _undoing(leaks: NDArray) -> Step:
    nothing = np.zeros((1, len(leaks), 2), np.float32)
    slopes = -leaks[None].astype(np.float32)
    return Step(quantile.all_cells(len(leaks)), nothing, nothing, slopes, unmixes=True)


def _leaks_into(
    anchors: Sequence[Cells],
    aligned: Sequence[Cells],
    mixture: Mixture,
    weights: NDArray,
    marker: int,
) -> NDArray[np.float64]:
    """Return (anchors, from marker)."""
    # The marker has no say in its own populations, or cells with a leak would form new ones.
    others = np.arange(anchors[0].shape[1]) != marker
    scorer = prepare(mixture.marginal(others))
    memberships = [posteriors(scorer, cells.compress(others, axis=1)) for cells in aligned]
    pairs = list(zip(anchors, memberships, strict=True))
    found = [_levels(*pair, marker) for pair in pairs]
    sizes, levels, precisions = map(np.array, zip(*found, strict=True))
    votes = weights[:, None] * affine.trust_of(sizes, weights) + 1e-9

    leaks = _by_levels(levels, precisions, votes, marker)
    if not leaks.any():
        return leaks
    before = np.array([_correlations(*pair, pair[0][:, marker]) for pair in pairs])
    after = np.array(
        [
            _correlations(cells, shares, _without(own, cells, marker))
            for (cells, shares), own in zip(pairs, leaks, strict=True)
        ]
    )
    return leaks * _is_confirmed(before, after, sizes, votes)


def _levels(cells: Cells, memberships: NDArray, marker: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return the populations' sizes, their linear levels, and 1 / the error of the marker's."""
    quantiles, sizes = curves.quantiles_of(cells[:, [marker]], memberships)
    centres = memberships.T @ cells / (sizes[:, None] + 1e-6)
    # The populations are not parted by the marker, so some hold a minority of positive cells.
    centres[:, marker] = quantiles[:, 0, curves.CENTRAL].mean(axis=-1)
    centres = centres.clip(-FINITE, FINITE)
    variances = quantiles[:, 0, curves.EVEN].var(axis=-1) + 0.01
    errors = np.sqrt(1.5 * variances / (sizes + 1e-6) + LEVEL_STRAY**2)
    precisions = (sizes >= FEWEST_CELLS) / (errors * np.cosh(centres[:, marker]))
    return sizes, np.sinh(centres), precisions


def _by_levels(levels: NDArray, precisions: NDArray, votes: NDArray, marker: int) -> NDArray:
    """Return the leaks that (anchors, populations, markers) levels suggest, refining the target."""
    target = middle(levels[..., marker], votes)
    for _ in range(ROUNDS):
        found = [_regress(*own, target, marker) for own in zip(levels, precisions, strict=True)]
        leaks, gains, backgrounds = map(np.array, zip(*found, strict=True))
        leaks -= middle(leaks, votes.sum(axis=1, keepdims=True))
        unmixed = levels[..., marker] - np.einsum("akm,am->ak", levels, leaks)
        target = middle((unmixed - backgrounds[:, None]) / gains[:, None].clip(LEAST_GAIN), votes)
    return leaks


def _regress(
    levels: NDArray, precisions: NDArray, target: NDArray, marker: int
) -> tuple[NDArray, float, float]:
    """Return the leaks, gain and background behind an anchor's levels. Leaks join one by one."""
    weighted = levels * precisions[:, None]
    sources: list[int] = []
    while True:
        design = np.c_[target * precisions, precisions, weighted[:, sources]]
        coefficients = np.linalg.lstsq(design, weighted)[0]
        rest = weighted - design @ coefficients
        source = _next_source(rest, marker)
        if source is None or len(sources) == MOST_SOURCES:
            break
        sources.append(source)
    gain, background, *shares = coefficients[:, marker]
    leaks = np.zeros(levels.shape[1])
    leaks[sources] = shares
    return leaks, gain, background


def _next_source(rest: NDArray, marker: int) -> int | None:
    """Return the marker that best explains the `rest` of this one's levels, if any does."""
    products = rest.T @ rest[:, marker]
    shares = products / ((rest**2).sum(axis=0) + 1e-9)
    explained = np.where(np.abs(shares) < LARGEST_LEAK, shares * products, 0)
    least = max(LEAST_EXPLAINED * products[marker], LEAST_LEVEL_EVIDENCE)
    return int(explained.argmax()) if explained.max() > least else None


def _without(leaks: NDArray, cells: Cells, marker: int) -> NDArray:
    linear = np.sinh(cells.clip(-WIDEST, WIDEST))
    return np.arcsinh(linear[:, marker] - linear @ leaks)


def _correlations(cells: Cells, memberships: NDArray, values: NDArray) -> NDArray:
    """Return (populations, markers): how the values follow each marker within each population."""
    averaging = memberships.T / (memberships.sum(axis=0)[:, None] + 1e-6)
    columns = np.c_[cells, values].astype(float)
    means = averaging @ columns
    widths = np.sqrt(averaging @ columns**2 - means**2 + 1e-3)
    covariances = averaging @ (columns * columns[:, -1:]) - means * means[:, -1:]
    return (covariances / (widths * widths[:, -1:]))[:, :-1]


def _is_confirmed(before: NDArray, after: NDArray, sizes: NDArray, votes: NDArray) -> NDArray:
    """Return (anchors, markers): whether undoing a leak brings its correlations to the usual."""
    precisions = (sizes / (1 + sizes * CORRELATION_STRAY**2))[..., None]
    made = after - before
    needed = middle(after, votes[..., None]) - before
    agreement = (precisions * made * needed).sum(axis=1)
    size = (precisions * made**2).sum(axis=1)
    return (agreement > LEAST_CONFIRMED * size) & (2 * agreement - size > LEAST_TILT_EVIDENCE)
