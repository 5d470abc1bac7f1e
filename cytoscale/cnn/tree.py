"""The regression tree from a cell's markers to its ΔY."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeRegressor

DEPTH = 4
SMALLEST_LEAF_SHARE = 0.002
FEWEST_LEAF_CELLS = 10


class Term(NamedTuple):
    """One side of a cutoff on the marker in column `marker`."""

    marker: int
    above: bool
    cutoff: float

    def holds(self, cells: NDArray[np.floating]) -> NDArray[np.bool_]:
        return (cells[:, self.marker] > np.float64(self.cutoff)) == self.above


class Node(NamedTuple):
    """The cells that meet every term of `path`: their share of all cells and their mean ΔY."""

    path: tuple[Term, ...]
    share: float
    mean: float
    is_leaf: bool


def smallest_leaf(n_cells: int) -> int:
    return max(FEWEST_LEAF_CELLS, int(SMALLEST_LEAF_SHARE * n_cells))


def fit_tree(cells: NDArray[np.float32], delta_y: NDArray[np.floating]) -> list[Node]:
    """Return the tree's nodes, root first and each parent before its children."""
    # scikit-learn takes a tiny variance for none at all, and would not split a faint ΔY.
    unit = float(np.abs(delta_y).max()) or 1.0
    regressor = DecisionTreeRegressor(
        max_depth=DEPTH, min_samples_leaf=smallest_leaf(len(cells)), random_state=0
    )
    tree = regressor.fit(cells, delta_y / unit).tree_

    def descend(index: int, path: tuple[Term, ...]) -> list[Node]:
        below, above = tree.children_left[index], tree.children_right[index]
        share = float(tree.n_node_samples[index] / len(cells))
        node = Node(path, share, unit * tree.value[index].item(), is_leaf=bool(below < 0))
        if node.is_leaf:
            return [node]
        marker, cutoff = int(tree.feature[index]), float(tree.threshold[index])
        return [
            node,
            *descend(below, (*path, Term(marker, False, cutoff))),
            *descend(above, (*path, Term(marker, True, cutoff))),
        ]

    return descend(0, ())
