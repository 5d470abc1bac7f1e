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
TOLERANCE = 2e-5  # a score is redone if its rounding could move a posterior by this much
ROUNDING = 2.0**-24


class Mixture(NamedTuple):
    """Weights (components,), means (components, markers) and full covariances, in float64."""

    weights: NDArray[np.float64]
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]


class Scorer(NamedTuple):
    """A mixture prepared for `tiles`."""

    centre: NDArray[np.float32]  # (markers,), subtracted before cells are expanded
    packed: NDArray[np.float32]  # (features, components)
    means: NDArray[np.float64]
    whiteners: NDArray[np.float64]  # inverse Cholesky factors
    peaks: NDArray[np.float64]  # weighted log density at each mean
    magnitudes: NDArray[np.float64]  # (components, 2): see `_magnitudes`
    cluster_of: NDArray[np.int64]  # the column that each component's posterior is added to

    @property
    def n_clusters(self) -> int:
        return int(self.cluster_of.max()) + 1


class Tile(NamedTuple):
    """Results for a run of cells. The arrays are reused for the next tile."""

    rows: slice
    features: NDArray[np.float32]  # (features, cells)
    posteriors: NDArray[np.float32]  # (cells, clusters)
    log_density: NDArray[np.float64]  # (cells,)
    distance: NDArray[np.float32]  # (cells,) squared Mahalanobis distance to the best component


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
    packed = np.column_stack([constant, linear, quadratic]).T.astype(np.float32, order="C")
    columns = np.arange(n_components) if cluster_of is None else cluster_of
    magnitudes = _magnitudes(precisions, offsets, covariances)
    return Scorer(
        centre, packed, np.array(means), whiteners, peaks, magnitudes, columns.astype(np.int64)
    )


def tiles(scorer: Scorer, cells: NDArray[np.float32]) -> Iterator[Tile]:
    """Yield the posteriors of finite (cells, markers), a tile at a time, exact to 1e-4."""
    cells = np.require(cells, np.float32, ["C", "W"])
    n_features, n_components = scorer.packed.shape
    n_clusters, size = scorer.n_clusters, 0
    for start in range(0, len(cells), TILE_CELLS):
        tile = cells[start : start + TILE_CELLS]
        if len(tile) != size:
            size = len(tile)
            features = np.empty((n_features, size), np.float32)
            scores = np.empty((size, n_components), np.float32)
            log_density, distance = np.empty(size), np.empty(size, np.float32)
        _expand(tile, scorer.centre, features)
        np.matmul(features.T, scorer.packed, out=scores)
        _normalise(tile, scores, log_density, distance, *scorer[2:])
        rows = slice(start, start + size)
        yield Tile(rows, features, scores[:, :n_clusters], log_density, distance)


def posteriors(scorer: Scorer, cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return all posteriors at once, as (cells, clusters)."""
    result = np.empty((len(cells), scorer.n_clusters), np.float32)
    for tile in tiles(scorer, cells):
        result[tile.rows] = tile.posteriors
    return result


def _magnitudes(precisions: NDArray, offsets: NDArray, covariances: NDArray) -> NDArray:
    """Return (a, b): at squared distance d, the terms of a score sum to under a + b·d in size.

    Each coordinate of such a cell lies within |offset| + √d·sd of the centre.
    """
    reach = np.stack([2 * np.abs(offsets), np.sqrt(np.diagonal(covariances, 0, 1, 2))], axis=2)
    return ((np.abs(precisions) @ reach) * reach).sum(axis=1)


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
def _squared_distance(cell: NDArray, mean: NDArray, whitener: NDArray, gap: NDArray) -> float:
    total = 0.0
    for i in range(len(cell)):
        gap[i] = cell[i] - mean[i]
    for i in range(len(cell)):
        whitened = 0.0
        for j in range(i + 1):
            whitened += whitener[i, j] * gap[j]
        total += whitened * whitened
    return total


@jit
def _normalise(
    cells: NDArray,
    scores: NDArray,
    log_density: NDArray,
    distance: NDArray,
    means: NDArray,
    whiteners: NDArray,
    peaks: NDArray,
    magnitudes: NDArray,
    cluster_of: NDArray,
) -> None:
    """Turn each row of log densities into posteriors, in place, touching only near components."""
    n_components = scores.shape[1]
    near = np.empty(n_components + 1, np.uint32)
    score, share = np.empty(n_components), np.empty(n_components, np.float32)
    gap = np.empty(cells.shape[1])
    bits = scores.view(np.int32)
    top_bits = np.empty(1, np.int32)
    top_value = top_bits.view(np.float32)
    for cell in range(len(cells)):
        # An integer maximum vectorises where a float one does not; the xor keeps the order.
        ordered = np.int32(-(2**31))
        for k in range(n_components):
            pattern = bits[cell, k]
            ordered = max(ordered, np.int32(pattern ^ ((pattern >> 31) & 0x7FFFFFFF)))
        top_bits[0] = ordered ^ ((ordered >> 31) & 0x7FFFFFFF)
        top = np.float64(top_value[0])
        floor = np.float32(top - NEGLIGIBLE - 1e-3 * abs(top))
        count = 0
        for k in range(n_components):
            near[np.uint32(count)] = k
            count += not scores[cell, k] < floor

        total = np.float32(0)
        for n in range(count):
            score[n] = scores[cell, near[n]]
            share[n] = np.exp(np.float32(score[n] - top))
            total += share[n]

        redone, best = False, 0
        for n in range(count):
            k = near[n]
            error = ROUNDING * (magnitudes[k, 0] + magnitudes[k, 1] * 2 * abs(peaks[k] - score[n]))
            # A posterior r moves by r(1 - r) times its score's error, while that error is small.
            swing = share[n] * (total - share[n]) / (total * total)
            if not (error * swing < TOLERANCE and error < 0.1):
                squared = _squared_distance(cells[cell], means[k], whiteners[k], gap)
                score[n], redone = peaks[k] - 0.5 * squared, True
            if score[n] > score[best]:
                best = n
        if redone:
            top, total = score[best], np.float32(0)
            for n in range(count):
                share[n] = np.exp(np.float32(score[n] - top))
                total += share[n]

        for k in range(n_components):
            scores[cell, k] = 0
        for n in range(count):
            # Dropping tiny shares keeps denormal numbers, which are slow, out of later products.
            if share[n] > 1e-7:
                scores[cell, cluster_of[near[n]]] += share[n] / total
        log_density[cell] = top + np.log(total)
        distance[cell] = 2 * (peaks[near[best]] - score[best])
