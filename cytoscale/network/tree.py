"""The regression tree from a cell's markers to its ΔY.

Values are binned once. A tree of any depth, and every later search for cutoffs, then only counts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DEEPEST = 10
SMALLEST_LEAF_SHARE = 0.002  # of all cells
FEWEST_LEAF_CELLS = 10
BINS = 256  # so that a code is one byte
RANGE_CELLS = 50_000  # enough to find the range that the bins cover
TAIL = 1e-4  # the fraction of cells beyond either end of that range


class Threshold(NamedTuple):
    """One side of a cutoff on the marker in column `marker`."""

    marker: int
    above: bool
    cutoff: float

    def holds(self, cells: NDArray) -> NDArray[np.bool_]:
        values = cells[:, self.marker]
        return values > self.cutoff if self.above else values <= self.cutoff


Rule = tuple[Threshold, ...]


class Binned(NamedTuple):
    """Cells by bin: a value exceeds `edges[marker, k]` just if its code exceeds k."""

    codes: NDArray[np.uint8]  # (cells, markers), a column at a time in memory
    edges: NDArray[np.float64]  # (markers, BINS - 1)

    @classmethod
    def of(cls, cells: NDArray[np.float32]) -> "Binned":
        """Bins are equally wide. The first and the last also hold the far tails."""
        low, high = np.quantile(cells[:: 1 + len(cells) // RANGE_CELLS], [TAIL, 1 - TAIL], axis=0)
        width = np.where(high > low, high - low, 1) / BINS
        codes = np.empty(cells.shape, np.uint8, order="F")
        for marker, values in enumerate(cells.T):
            bins = np.ceil((values - low[marker]) / width[marker]) - 1
            codes[:, marker] = bins.clip(0, BINS - 1)
        return cls(codes, low[:, None] + width[:, None] * np.arange(1, BINS))

    def take(self, rows: NDArray[np.intp]) -> "Binned":
        return Binned(self.codes.T.take(rows, axis=1).T, self.edges)

    def in_values(self, rule: Rule) -> Rule:
        """Turn a rule on codes into the same rule on values."""
        return tuple(
            Threshold(marker, above, float(self.edges[marker, int(code)]))
            for marker, above, code in rule
        )


class Node(NamedTuple):
    """The cells that meet every term of `path`: their share of all cells and their mean ΔY."""

    path: Rule
    share: float
    mean: float


def smallest_leaf(n_cells: int) -> int:
    return max(FEWEST_LEAF_CELLS, int(SMALLEST_LEAF_SHARE * n_cells))


def middle_of_best(merits: NDArray[np.float64]) -> int:
    """Return the best place. Among equals, as across a gap between cells, the middle one."""
    best = np.flatnonzero(merits == merits.max())
    return int(best[len(best) // 2])


def fit_tree(codes: NDArray[np.uint8], delta_y: NDArray[np.floating], depth: int) -> list[Node]:
    """Return the nodes of the tree of least squared error, each parent before its children."""
    least = smallest_leaf(len(codes))

    def grow(rows: NDArray[np.intp], path: Rule) -> list[Node]:
        values = delta_y[rows].astype(np.float64)
        node = Node(path, len(rows) / len(codes), float(values.mean()))
        if len(path) == depth or len(rows) < 2 * least or np.ptp(values) == 0:
            return [node]
        values -= node.mean
        gains = np.array([_gains(column.take(rows), values, least) for column in codes.T])
        if not gains.any():
            return [node]
        marker = int(gains.max(axis=1).argmax())
        code = middle_of_best(gains[marker])
        above = codes[rows, marker] > code
        return [
            node,
            *grow(rows[~above], (*path, Threshold(marker, False, code))),
            *grow(rows[above], (*path, Threshold(marker, True, code))),
        ]

    return grow(np.arange(len(codes)), ())


def _gains(codes: NDArray[np.uint8], centred: NDArray[np.float64], least: int) -> NDArray:
    """Return, for a split after each bin, a measure of the squared error that it removes."""
    places = codes.astype(np.intp)
    n_below = np.bincount(places, minlength=BINS).cumsum()[:-1]
    n_above = len(codes) - n_below
    totals = np.bincount(places, centred, BINS).cumsum()[:-1]
    gains = totals**2 / np.maximum(n_below * n_above, 1)
    return np.where(np.minimum(n_below, n_above) >= least, gains, 0)


def leaves(tree: list[Node], depth: int) -> list[Node]:
    """Return the leaves of the tree when it is cut off at `depth`."""
    nodes = [node for node in tree if len(node.path) <= depth]
    parents = {node.path[:-1] for node in nodes if node.path}
    return [node for node in nodes if node.path not in parents]


def fit_by_depth(tree: list[Node], delta_y: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the correlation of fitted with observed ΔY, at each depth from 1 to `DEEPEST`."""
    explained = [
        sum(leaf.share * (leaf.mean - tree[0].mean) ** 2 for leaf in leaves(tree, depth))
        for depth in range(1, DEEPEST + 1)
    ]
    return np.sqrt(np.array(explained) / (delta_y.var(dtype=np.float64) or 1))


def elbow(correlations: NDArray[np.float64]) -> int:
    """Return the depth at which the curve lies furthest above its chord from the origin."""
    chord = np.linspace(0, correlations[-1], len(correlations) + 1)[1:]
    return int(np.argmax(correlations - chord)) + 1
