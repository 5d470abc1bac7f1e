"""The regression tree from a cell's markers to its ΔY.

Values are binned once. A tree of any depth, and every later search for cutoffs, then only counts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit
from cytoscale.network.bin_sums import BINS, bin_sums

DEEPEST = 10
SMALLEST_LEAF_SHARE = 0.002  # of all cells
FEWEST_LEAF_CELLS = 10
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
        _encode(cells, low.astype(float), width.astype(float), codes.T)
        return cls(codes, low[:, None] + width[:, None] * np.arange(1, BINS))

    def take(self, rows: NDArray[np.intp]) -> "Binned":
        return Binned(self.codes.T.take(rows, axis=1).T, self.edges)

    def in_values(self, rule: Rule) -> Rule:
        """Turn a rule on codes into the same rule on values."""
        return tuple(
            Threshold(marker, above, float(self.edges[marker, int(code)]))
            for marker, above, code in rule
        )


@jit
def _encode(cells: NDArray, low: NDArray, width: NDArray, codes: NDArray) -> None:
    for row in range(len(cells)):
        for marker in range(len(low)):
            code = np.ceil((cells[row, marker] - low[marker]) / width[marker]) - 1
            codes[marker, row] = min(max(code, 0), BINS - 1)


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
    markers = range(codes.shape[1])
    targets = np.zeros((len(codes), 2))
    targets[:, 0] = delta_y

    def grow(rows: NDArray[np.intp], path: Rule, sums: NDArray | None) -> list[Node]:
        values = delta_y.take(rows)
        node = Node(path, len(rows) / len(codes), float(values.mean(dtype=np.float64)))
        if sums is None or len(rows) < 2 * least or np.ptp(values) == 0:
            return [node]
        gains = _gains(sums, node.mean, least)
        if not gains.any():
            return [node]
        marker = int(gains.max(axis=1).argmax())
        code = middle_of_best(gains[marker])
        is_above = codes[:, marker].take(rows) > code
        below = rows.compress(~is_above)
        above = rows.compress(is_above)
        # The larger side's sums are what the smaller one leaves of the node's.
        if len(path) + 1 == depth:
            sums_below = sums_above = None
        elif len(below) < len(above):
            sums_below = bin_sums(codes, below, markers, targets)
            sums_above = sums - sums_below
        else:
            sums_above = bin_sums(codes, above, markers, targets)
            sums_below = sums - sums_above
        return [
            node,
            *grow(below, (*path, Threshold(marker, False, code)), sums_below),
            *grow(above, (*path, Threshold(marker, True, code)), sums_above),
        ]

    all_rows = np.arange(len(codes))
    return grow(all_rows, (), bin_sums(codes, all_rows, markers, targets))


def _gains(sums: NDArray[np.float64], mean: float, least: int) -> NDArray[np.float64]:
    """Return, for a split after each marker's each bin, a measure of the squared error removed."""
    counts = sums[:, :, 2]
    # Subtraction can leave rounding error in an empty bin, which would break a tie across a gap.
    centred = np.where(counts > 0, sums[:, :, 0] - mean * counts, 0)
    n_below = counts.cumsum(axis=1)[:, :-1]
    n_above = counts[0].sum() - n_below
    gains = centred.cumsum(axis=1)[:, :-1] ** 2 / np.maximum(n_below * n_above, 1)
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
