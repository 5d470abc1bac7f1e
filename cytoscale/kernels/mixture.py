"""Posteriors under a mixture of Gaussians.

Cells are sorted by their likely component, so that `distances` can drop the far components for
many cells at once. No result depends on that order. Where float32 could move a posterior, as for
narrow components far from the centre, the cell is redone in float64.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import distances
from cytoscale.kernels.jit import jit
from cytoscale.kernels.simd import LANES, filled, if_above, load, padded, store

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TILE_VALUES = 100_000  # posteriors; they stay in cache
MOST_TILE_CELLS = 2048
ROUNDING = 2.0**-24  # of float32
LEAST_SHARE = 1e-5  # the posterior from which a cell counts as a member of a component
# Bounds on a posterior's error. The second is for sums and blends.
EXACT, ROUGH = 1e-4, 1e-3


class Mixture(NamedTuple):
    """Weights (components,), means (components, markers) and full covariances, in float64."""

    weights: NDArray[np.float64]
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]

    def marginal(self, kept: NDArray[np.bool_]) -> "Mixture":
        """Return the mixture over some of its markers."""
        return Mixture(self.weights, self.means[:, kept], self.covariances[:, kept][:, :, kept])

    def spreads(self) -> NDArray[np.float64]:
        """Return each marker's standard deviation over all of the components."""
        gaps = self.means - np.average(self.means, 0, self.weights)
        variances = gaps**2 + np.diagonal(self.covariances, 0, 1, 2)
        return np.sqrt(np.average(variances, 0, self.weights))


class Scorer(NamedTuple):
    """A mixture prepared for `tiles`."""

    centre: NDArray[np.float32]  # (markers,), subtracted from the cells first
    means: NDArray[np.float64]
    cluster_of: NDArray[np.int64]  # the cluster that each component's posterior is added to
    peaks: NDArray[np.float64]  # weighted log density at each mean
    orders: NDArray[np.intp]  # (components, markers), with the most telling markers first
    whiteners: NDArray[np.float64]  # inverse Cholesky factors, of the markers in that order
    steps: NDArray[np.void]  # the same, packed
    errors: NDArray[np.float32]  # (components, 2): see `_errors`
    planes: NDArray[np.float32]  # the scores if all components had one covariance

    @property
    def n_clusters(self) -> int:
        return int(self.cluster_of.max()) + 1

    @property
    def tile_cells(self) -> int:
        """An odd number of lanes: at a power of two, a tile's rows would evict each other."""
        return (min(TILE_VALUES // len(self.means), MOST_TILE_CELLS) // LANES | 1) * LANES


class Tile(NamedTuple):
    """Results for some cells that lie close together. The arrays are reused for the next tile."""

    rows: NDArray[np.intp]
    cells: NDArray[np.float32]  # a copy of those rows
    posteriors: NDArray[np.float32]  # (clusters, cells)
    log_density: NDArray[np.float32]  # (cells,)
    distance: NDArray[np.float32]  # (cells,) squared Mahalanobis distance to the nearest component


def prepare(mixture: Mixture, cluster_of: NDArray[np.integer] | None = None) -> Scorer:
    """Pack a mixture's coefficients. By default each component is a cluster of its own."""
    weights, means, covariances = mixture
    n_components, n_markers = means.shape
    proportions = weights / weights.sum()
    variances = np.diagonal(covariances, 0, 1, 2)
    centre = (proportions @ means).astype(np.float32)
    offsets = means - centre
    telling = (offsets**2 + proportions @ (offsets**2 + variances)) / variances
    orders = np.argsort(-telling, kind="stable")
    component = np.arange(n_components)[:, None]

    reordered = covariances[component[..., None], orders[..., None], orders[:, None]]
    factors = np.linalg.cholesky(reordered)
    whiteners = np.zeros(factors.shape)
    _invert_lower(factors, whiteners)
    log_determinants = np.log(np.diagonal(factors, 0, 1, 2)).sum(axis=1)
    slopes = np.linalg.solve(np.tensordot(proportions, covariances, 1), offsets.T).T
    intercepts = np.log(weights) - (offsets * slopes).sum(axis=1) / 2
    return Scorer(
        centre,
        means,
        np.array(range(n_components) if cluster_of is None else cluster_of, np.int64),
        np.log(weights) - log_determinants - n_markers / 2 * np.log(2 * np.pi),
        orders,
        whiteners,
        distances.pack(orders, offsets[component, orders], whiteners),
        _errors(whiteners, offsets[component, orders], variances[component, orders]),
        distances.planes(intercepts, slopes),
    )


def tiles(scorer: Scorer, cells: NDArray[np.float32], tolerance: float = EXACT) -> Iterator[Tile]:
    """Yield the posteriors of finite (cells, markers), a tile at a time. Rows may be padded."""
    cells = np.ascontiguousarray(cells, np.float32)
    length = scorer.tile_cells
    guesses = _guesses(scorer, cells)
    order = np.argsort(guesses, kind="stable")
    size = 0
    peaks = scorer.peaks.astype(np.float32)
    # Half of the tolerance goes to the components that are dropped, and half to rounding.
    negligible = np.float32(np.log(2 * len(peaks) / tolerance))
    model = scorer.centre, scorer.steps, scorer.cluster_of, peaks, scorer.errors, negligible
    scratch = distances.scratch(*scorer.means.shape)
    for start in range(0, len(cells), length):
        rows = order[start : start + length]
        if len(rows) != size:
            size = len(rows)
            output = np.empty((scorer.n_clusters + 4, size + -size % LANES), np.float32)
        cells_in_tile = cells.take(rows, axis=0)
        output.fill(0)
        distances.score(cells_in_tile, guesses[rows], *model, *scratch, output)
        best_score, total, distance, doubt = output[-4:, :size]
        tile_posteriors = np.ascontiguousarray(output[:-4, :size])
        log_density = best_score + np.log(np.maximum(total, 1))
        tile = Tile(rows, cells_in_tile, tile_posteriors, log_density, distance)
        is_sure = doubt < tolerance / 2
        if not is_sure.all():
            _redo_in_float64(scorer, tile, np.flatnonzero(~is_sure))
        yield tile


def posteriors(scorer: Scorer, cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return all posteriors at once, as (cells, clusters)."""
    result = np.empty((len(cells), scorer.n_clusters), np.float32)
    for tile in tiles(scorer, cells):
        result[tile.rows] = tile.posteriors.T
    return result


def memberships(scorer: Scorer, cells: NDArray[np.float32]) -> "csr_array":
    """Return the posteriors above `LEAST_SHARE`, as (clusters, cells). A cell has few."""
    from scipy.sparse import csr_array  # slow to import, and only a template needs it

    parts = []
    for tile in tiles(scorer, cells):
        found = np.flatnonzero(tile.posteriors > LEAST_SHARE)
        clusters, places = np.divmod(found, len(tile.rows))
        where = clusters.astype(np.int32), tile.rows[places].astype(np.int32)
        parts.append((tile.posteriors.take(found), *where))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((values, (rows, columns)), (scorer.n_clusters, len(cells)))


def log_densities(scorer: Scorer, cells: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the mixture's log density at each cell."""
    result = np.empty(len(cells), np.float32)
    for tile in tiles(scorer, cells):
        result[tile.rows] = tile.log_density
    return result


def least_densities(
    scorer: Scorer, cells: NDArray[np.float32]
) -> tuple[NDArray[np.uint16], NDArray[np.float32]]:
    """Return each cell's likely component, and a log density that its true one is not below.

    This takes a seventh of the time of `log_densities`, and is seldom short by more than 2.
    """
    cells = np.ascontiguousarray(cells, np.float32)
    guesses = _guesses(scorer, cells)
    order = np.argsort(guesses, kind="stable")
    group = distances.scratch(*scorer.means.shape)[0]
    model = scorer.centre, scorer.steps, scorer.peaks.astype(np.float32)
    scores = np.empty(len(cells) + LANES, np.float32)
    distances.score_guesses(cells.take(order, axis=0), guesses[order], *model, group, scores)
    densities = np.empty(len(cells), np.float32)
    densities[order] = scores[: len(cells)]
    return guesses, densities


def highest_rows(values: NDArray[np.float32], bonuses: NDArray[np.float32]) -> NDArray[np.int32]:
    """Return the first row that is highest in each column, once each row has its bonus."""
    whole = padded(values) if values.shape[1] % LANES else np.ascontiguousarray(values)
    rows = np.empty(whole.shape[1], np.float32)
    _highest_rows(whole, bonuses, rows)
    return rows[: values.shape[1]].astype(np.int32)


def _errors(whiteners: NDArray, offsets: NDArray, variances: NDArray) -> NDArray[np.float32]:
    """Return (a, b): at squared distance d, rounding moves a score by about a + b·d at most.

    It scales with √d times the summed sizes of each row's terms, and each coordinate of such a
    cell lies within |offset| + √d·sd of the centre. Below, √d is bounded by its tangent.
    """
    reach = np.stack([np.abs(offsets), np.sqrt(variances)], axis=2)
    fixed, growing = ROUNDING * np.linalg.norm(np.abs(whiteners) @ reach, axis=1).T
    usual = np.sqrt(offsets.shape[1])
    return np.stack([fixed * usual / 2, fixed / usual / 2 + growing], axis=1).astype(np.float32)


def _guesses(scorer: Scorer, cells: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Return each cell's likely component."""
    best = np.empty(len(cells) + LANES, np.float32)
    group = distances.scratch(*scorer.means.shape)[0]
    distances.guess(cells, scorer.centre, scorer.planes, group, best)
    return best[: len(cells)].astype(np.uint16)  # which NumPy sorts by counting


def _redo_in_float64(scorer: Scorer, tile: Tile, places: NDArray[np.intp]) -> None:
    gaps = tile.cells[places, : len(scorer.centre)].T - scorer.means[..., None]
    whitened = scorer.whiteners @ gaps[np.arange(len(gaps))[:, None], scorer.orders]
    squared = np.einsum("kmc,kmc->kc", whitened, whitened)
    scores = scorer.peaks[:, None] - squared / 2
    densities = np.exp(scores - scores.max(axis=0))
    tile.posteriors[:, places] = 0
    np.add.at(tile.posteriors, np.ix_(scorer.cluster_of, places), densities / densities.sum(axis=0))
    most = np.finfo(np.float32).max
    tile.log_density[places] = (scores.max(axis=0) + np.log(densities.sum(axis=0))).clip(-most)
    tile.distance[places] = squared.min(axis=0).clip(max=most)


@jit
def _highest_rows(values: NDArray, bonuses: NDArray, rows: NDArray) -> None:
    for start in range(0, len(rows), LANES):
        best, place = filled(-np.inf), filled(0)
        for row in range(len(values)):
            value = load(values, (row, start)) + bonuses[row]
            best, place = max(value, best), if_above(value, best, row, place)
        store(rows, (start,), place)


@jit
def _invert_lower(factors: NDArray, inverses: NDArray) -> None:
    for k in range(len(factors)):
        for i in range(factors.shape[1]):
            inverses[k, i, i] = 1.0
            for j in range(i):
                for column in range(j + 1):
                    inverses[k, i, column] -= factors[k, i, j] * inverses[k, j, column]
            for column in range(i + 1):
                inverses[k, i, column] /= factors[k, i, i]
