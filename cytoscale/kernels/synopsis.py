"""A summary of many cells that holds none of them, and from which similar cells can be drawn."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.em import spread
from cytoscale.kernels.transform import Cells

FEWEST_CELLS = 30  # behind a group's mean and covariance
MOST_GROUPS = 250
FEWEST_AVERAGED = 5  # values behind a point of a marker's curve
CURVE_POINTS = 400  # which resolves the outermost quantiles that registration matches
MOST_DRAWN = 24_000
DRAWS_PER_CELL = 4  # so that drawing adds little to the noise that the real cells had


class Synopsis(NamedTuple):
    """Groups of similar cells as Gaussians, and each marker's distribution over all of them."""

    sizes: NDArray  # (groups,)
    means: NDArray  # (groups, markers)
    covariances: NDArray  # (groups, markers, markers)
    curves: NDArray  # (markers, points): means of equally many sorted values

    @classmethod
    def of(cls, cells: Cells) -> "Synopsis":
        fewest = max(FEWEST_CELLS, len(cells) // MOST_GROUPS)
        groups = [_without_extremes(cells[rows]) for rows in _groups(cells / spread(cells), fewest)]
        n_points = np.clip(len(cells) // FEWEST_AVERAGED, 1, CURVE_POINTS)
        runs = np.array_split(np.sort(cells, axis=0), n_points)
        return cls(
            np.array([len(group) for group in groups]),
            np.array([group.mean(axis=0) for group in groups]),
            np.array([np.atleast_2d(np.cov(group.T, bias=True)) for group in groups]),
            np.array([run.mean(axis=0) for run in runs]).T,
        )

    def draw(self, rng: np.random.Generator) -> Cells:
        """Return made-up cells in random order, with the real ones' marginals and exact zeros."""
        counts = self.sizes * min(DRAWS_PER_CELL, MOST_DRAWN / self.sizes.sum())
        variances, axes = np.linalg.eigh(self.covariances.astype(float))
        roots = axes * np.sqrt(variances.clip(0))[:, None, :]
        parts = []
        for count, mean, root in zip(counts, self.means, roots, strict=True):
            offsets = rng.standard_normal((round(count / 2), len(mean))) @ root.T
            parts += [mean + offsets, mean - offsets]
        ranks = np.concatenate(parts).T.argsort(axis=1).argsort(axis=1)
        n_points = self.curves.shape[1]
        places = (ranks + 0.5) / ranks.shape[1] * n_points - 0.5
        pairs = zip(places, self.curves, strict=True)
        columns = [np.interp(place, np.arange(n_points), curve) for place, curve in pairs]
        return rng.permutation(np.column_stack(columns).astype(np.float32))


def _groups(points: NDArray, fewest: int) -> list[NDArray[np.intp]]:
    """Cut the rows in two across their longest axis, until a further cut would leave too few."""
    waiting = [np.arange(len(points))]
    groups = []
    while waiting:
        rows = waiting.pop()
        if len(rows) < 2 * fewest:
            groups.append(rows)
            continue
        centred = points[rows] - points[rows].mean(axis=0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        order = np.argsort(along, kind="stable")
        # The cut that leaves the least variance within its sides, which finds a valley.
        left = np.arange(fewest, len(rows) - fewest + 1)
        between = np.cumsum(along[order])[left - 1] ** 2 / (left * (len(rows) - left))
        waiting += np.split(rows[order], [left[between.argmax()]])
    return groups


def _without_extremes(cells: Cells) -> NDArray[np.float64]:
    """Pull in each marker's two ends. A lone outlier could be read off the covariance."""
    ranked = np.sort(cells, axis=0)
    return cells.clip(ranked[1], ranked[-2]).astype(float)
