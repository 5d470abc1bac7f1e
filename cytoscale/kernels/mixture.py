"""Posteriors under a mixture of Gaussians, as one matrix product.

A Gaussian's log density is linear in the features [1, x, upper triangle of xxᵀ], so one float32
product scores a tile of cells against all components. Where float32 could move a posterior, as
for narrow components far from the centre, the few scores that matter are redone in float64.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit

TILE_CELLS = 512  # keeps a tile's features and scores in cache
NEGLIGIBLE = 16.0  # a component this far below the best log density gets posterior 0
TOLERANCE = 4e-5  # a score is redone if its rounding could move a posterior by this much
ROUNDING = 2.0**-24


class Mixture(NamedTuple):
    """Weights (components,), means (components, markers) and full covariances, in float64."""

    weights: NDArray[np.float64]
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]


class Scorer(NamedTuple):
    """A mixture prepared for `tiles`."""

    centre: NDArray[np.float32]  # (markers,), subtracted before cells are expanded
    packed: NDArray[np.float32]  # (components, features)
    cluster_of: NDArray[np.int64]  # the cluster that each component's posterior is added to
    means: NDArray[np.float64]
    whiteners: NDArray[np.float64]  # inverse Cholesky factors
    peaks: NDArray[np.float64]  # weighted log density at each mean
    errors: NDArray[np.float32]  # (components, 2): see `_errors`

    @property
    def n_clusters(self) -> int:
        return int(self.cluster_of.max()) + 1


class Tile(NamedTuple):
    """Results for a run of cells. The arrays are reused for the next tile."""

    rows: slice
    posteriors: NDArray[np.float32]  # (clusters, cells)
    log_density: NDArray[np.float32]  # (cells,)
    distance: NDArray[np.float32]  # (cells,) squared Mahalanobis distance to the nearest component


def prepare(mixture: Mixture, cluster_of: NDArray[np.integer] | None = None) -> Scorer:
    """Pack a mixture's coefficients. By default each component is a cluster of its own."""
    weights, means, covariances = mixture
    n_components, n_markers = means.shape
    centre = np.average(means, axis=0, weights=weights).astype(np.float32)
    factors = np.linalg.cholesky(covariances)
    whiteners = _invert_lower(factors)
    precisions = whiteners.mT @ whiteners
    log_determinants = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    peaks = np.log(weights) - log_determinants - n_markers / 2 * np.log(2 * np.pi)

    offsets = means - centre
    linear = np.einsum("kij,kj->ki", precisions, offsets)
    constant = peaks - 0.5 * (linear * offsets).sum(axis=1)
    i, j = np.triu_indices(n_markers)
    quadratic = precisions[:, i, j] * np.where(i == j, -0.5, -1.0)
    packed = np.column_stack([constant, linear, quadratic]).astype(np.float32, order="C")
    clusters = np.array(range(n_components) if cluster_of is None else cluster_of, np.int64)
    errors = _errors(precisions, offsets, covariances)
    return Scorer(centre, packed, clusters, np.array(means, order="C"), whiteners, peaks, errors)


def tiles(scorer: Scorer, cells: NDArray[np.float32], length: int = TILE_CELLS) -> Iterator[Tile]:
    """Yield the posteriors of finite (cells, markers), a tile at a time, exact to 1e-4."""
    cells = np.require(cells, np.float32, ["C", "W"])
    centre, packed, cluster_of, means, whiteners, peaks, errors = scorer
    heights, size = (*packed.shape, len(packed), 3), 0
    for start in range(0, len(cells), length):
        tile = cells[start : start + length]
        if len(tile) != size:
            size = len(tile)
            scores, features, shares, rest = (np.empty((n, size), np.float32) for n in heights)
            (top, total, distance), result = rest, scores[: scorer.n_clusters]
        _expand(tile, centre, features)
        np.matmul(packed, features, out=scores)
        _exponentiate(scores, peaks, shares, top, total, distance)
        _redo_doubtful(tile, scores, shares, top, total, means, whiteners, peaks, errors)
        _normalise(shares, cluster_of, total, result)
        yield Tile(slice(start, start + size), result, top + np.log(total), distance)


def posteriors(scorer: Scorer, cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return all posteriors at once, as (cells, clusters)."""
    result = np.empty((len(cells), scorer.n_clusters), np.float32)
    for tile in tiles(scorer, cells):
        result[tile.rows] = tile.posteriors.T
    return result


def log_densities(scorer: Scorer, cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the mixture's log density at each cell."""
    result = np.empty(len(cells), np.float32)
    for tile in tiles(scorer, cells):
        result[tile.rows] = tile.log_density
    return result


def _errors(precisions: NDArray, offsets: NDArray, covariances: NDArray) -> NDArray[np.float32]:
    """Return (a, b): at squared distance d, rounding moves a score by about a + b·d at most.

    It scales with the summed sizes of the score's terms, and each coordinate of such a cell
    lies within |offset| + √d·sd of the centre.
    """
    reach = np.stack([2 * np.abs(offsets), np.sqrt(np.diagonal(covariances, 0, 1, 2))], axis=2)
    return (ROUNDING * ((np.abs(precisions) @ reach) * reach).sum(axis=1)).astype(np.float32)


@jit
def _invert_lower(factors: NDArray) -> NDArray:
    inverses = np.zeros(factors.shape)
    for k in range(len(factors)):
        factor, inverse = factors[k], inverses[k]
        for i in range(len(factor)):
            inverse[i, i] = 1.0
            for j in range(i):
                for column in range(j + 1):
                    inverse[i, column] -= factor[i, j] * inverse[j, column]
            for column in range(i + 1):
                inverse[i, column] /= factor[i, i]
    return inverses


@jit
def _expand(cells: NDArray, centre: NDArray, features: NDArray) -> None:
    n_cells, n_markers = cells.shape
    for cell in range(n_cells):
        features[0, cell] = 1
    for i in range(n_markers):
        for cell in range(n_cells):
            features[1 + i, cell] = cells[cell, i] - centre[i]
    row = 1 + n_markers
    for i in range(n_markers):
        for j in range(i, n_markers):
            first, second, product = features[1 + i], features[1 + j], features[row]
            for cell in range(n_cells):
                product[cell] = first[cell] * second[cell]
            row += 1


@jit
def _exact_score(
    cells: NDArray, cell: int, means: NDArray, whiteners: NDArray, k: int, gap: NDArray
) -> float:
    """Return minus half the squared distance of a cell to component k, in float64."""
    total = 0.0
    for i in range(len(gap)):
        gap[i] = cells[cell, i] - means[k, i]
    for i in range(len(gap)):
        whitened = 0.0
        for j in range(i + 1):
            whitened += whiteners[k, i, j] * gap[j]
        total += whitened * whitened
    return -0.5 * total


# From here on, inner loops run along cells and stay in float32, so that they vectorise.
@jit
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, within 2e-6, and 0 where negligible. The library's does not vectorise."""
    y = x * np.float32(1 / 16)
    power = np.float32(1 / 24) + y * (np.float32(1 / 120) + y * np.float32(1 / 720))
    power = np.float32(1 / 2) + y * (np.float32(1 / 6) + y * power)
    power = np.float32(1) + y * (np.float32(1) + y * power)
    power *= power
    power *= power
    power *= power
    return power * power if x > np.float32(-NEGLIGIBLE) else np.float32(0)


@jit
def _exponentiate(
    scores: NDArray,
    peaks: NDArray,
    shares: NDArray,
    top: NDArray,
    total: NDArray,
    distance: NDArray,
) -> None:
    """Fill `shares` with exp(score - top), and `top`, `total` and `distance` for each cell."""
    for cell in range(len(top)):
        top[cell], total[cell], distance[cell] = -np.inf, 0, np.inf
    for k in range(len(scores)):
        row, peak = scores[k], np.float32(peaks[k])
        for cell in range(len(top)):
            score, best, nearest = row[cell], top[cell], distance[cell]
            squared = np.float32(2) * abs(peak - score)
            top[cell] = score if score > best else best
            distance[cell] = squared if squared < nearest else nearest
    for k in range(len(scores)):
        row, out = scores[k], shares[k]
        for cell in range(len(top)):
            out[cell] = share = _exp(row[cell] - top[cell])
            total[cell] += share


@jit
def _redo_doubtful(
    cells: NDArray,
    scores: NDArray,
    shares: NDArray,
    top: NDArray,
    total: NDArray,
    means: NDArray,
    whiteners: NDArray,
    peaks: NDArray,
    errors: NDArray,
) -> None:
    """Replace each share that rounding could have spoilt. `total` is left out of date."""
    n_cells, gap = len(cells), np.empty(cells.shape[1])
    eights = np.zeros((n_cells + 7) // 8, np.uint64)
    doubted, wild = eights.view(np.uint8), np.zeros(n_cells, np.uint8)
    for k in range(len(scores)):
        row, out, peak = scores[k], shares[k], np.float32(peaks[k])
        base, slope = errors[k, 0], np.float32(2) * errors[k, 1]
        for cell in range(n_cells):
            error, share, whole = base + slope * abs(peak - row[cell]), out[cell], total[cell]
            # A posterior r moves by r(1 - r) times its score's error, while that error is small.
            shows = error * share * (whole - share) > np.float32(TOLERANCE) * whole * whole
            close = top[cell] - row[cell] < np.float32(NEGLIGIBLE) + np.float32(2) * error
            doubted[cell] = shows | (close & (error > np.float32(0.05)))
        for eight in range(len(eights)):
            if eights[eight]:
                for cell in range(8 * eight, 8 * eight + 8):
                    if doubted[cell]:
                        exact = peaks[k] + _exact_score(cells, cell, means, whiteners, k, gap)
                        out[cell] = np.exp(np.float32(max(exact - top[cell], -60)))
                        wild[cell] |= abs(exact - row[cell]) > 2
    # Where a score was far out, even the best component may be another.
    exacts = np.empty(len(scores))
    for cell in range(n_cells):
        if wild[cell]:
            best = -np.inf
            for k in range(len(scores)):
                exacts[k] = peaks[k] + _exact_score(cells, cell, means, whiteners, k, gap)
                best = max(best, exacts[k])
            for k in range(len(scores)):
                shares[k, cell] = _exp(np.float32(exacts[k] - best))
            top[cell] = best


@jit
def _normalise(shares: NDArray, cluster_of: NDArray, total: NDArray, result: NDArray) -> None:
    """Fill `total` with the sum of each cell's shares, and `result` with each cluster's part."""
    for cell in range(len(total)):
        total[cell] = 0
    for k in range(len(shares)):
        row = shares[k]
        for cell in range(len(total)):
            total[cell] += row[cell]
    inverse, begun = np.float32(1) / total, np.zeros(len(result), np.uint8)
    for k in range(len(shares)):
        row, out = shares[k], result[cluster_of[k]]
        if begun[cluster_of[k]]:
            for cell in range(len(total)):
                out[cell] += row[cell] * inverse[cell]
        else:
            for cell in range(len(total)):
                out[cell] = row[cell] * inverse[cell]
        begun[cluster_of[k]] = 1
