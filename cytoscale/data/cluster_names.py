"""Naming clusters by their cell type, and by what sets them apart from its other clusters.

Either `assign` or `annotate` may run first, and may be redone without the other. So the names are
made when a result is read, and are no part of either.
"""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cell_types import TypeTree, current_annotation
from cytoscale.inputs.type_table import UNKNOWN
from cytoscale.kernels.random_streams import stream
from cytoscale.locations import each
from cytoscale.store import Block, CellArray, Store
from cytoscale.store.store import bulky_variables

MAIN_PART = 2 / 3  # of a cluster's cells, which must be of a type for it to take that name
ENOUGH_CELLS = 400  # to know such a proportion within 0.05
BLOCKS_AT_ONCE = 64  # so that no one sample decides
MOST_MARKERS = 3


def load_result(store: Store, result: str) -> xr.Dataset:
    """Return any result as users see it: that of `assign` has its clusters named by type."""
    dataset = store.load(result)
    verb, _, name = result.partition(".")
    annotation = current_annotation(store, name) if verb == "assign" else None
    if not annotation:
        return dataset
    tree = TypeTree.of(store.load(annotation))
    arrays = store.array("cluster", result), store.array("cell_type", annotation)
    counts = _types_in_clusters(store, dataset["count"].to_pandas(), *arrays, len(tree.names))
    types = [_main_type(tree, row) for row in counts @ tree.members().T]
    names = _names(dataset, np.array(types))
    named = dataset.assign(name=("cluster", names), cell_type=("cluster", types))
    return named.assign_attrs(named_by=[annotation])


def load_lean(store: Store, result: str) -> xr.Dataset:
    """Return a result without its bulky variables, which names and counts do not need."""
    return load_result(store, result).drop_vars(bulky_variables(result), errors="ignore")


def _types_in_clusters(
    store: Store, sizes: pd.DataFrame, clusters: CellArray, types: CellArray, n_types: int
) -> NDArray[np.int64]:
    """Count (clusters, types) in random blocks, until enough cells of each cluster are seen."""
    blocks = store.blocks()
    unread = [blocks[place] for place in stream(0, "cluster names").permutation(len(blocks))]
    wanted = np.minimum(sizes.sum().to_numpy(), ENOUGH_CELLS)
    counts = np.zeros((len(wanted), 1 + n_types), np.int64)  # first, the cells without a type
    count = partial(_count_block, clusters, types, counts.shape)
    while unread:
        counts += sum(each(store.path, count, unread[:BLOCKS_AT_ONCE]))
        is_short = counts.sum(axis=1) < wanted
        helpful = set(sizes.index[sizes.to_numpy()[:, is_short].any(axis=1)])
        unread = [block for block in unread[BLOCKS_AT_ONCE:] if block.sample in helpful]
    # Where most cells were not annotated, the rest do not speak for the cluster.
    is_annotated = counts[:, 0] < counts[:, 1:].sum(axis=1)
    return counts[:, 1:] * is_annotated[:, None]


def _count_block(
    clusters: CellArray, types: CellArray, shape: tuple[int, int], block: Block
) -> NDArray[np.int64]:
    cluster = clusters.read(block)
    pairs = (cluster - 1) * shape[1] + np.maximum(types.read(block), 0)
    return np.bincount(pairs[cluster > 0], minlength=shape[0] * shape[1]).reshape(shape)


def _main_type(tree: TypeTree, counts: NDArray[np.int64]) -> str:
    """Return the deepest type that holds most of a cluster, or else its two commonest lineages."""
    lineages = np.flatnonzero(np.equal(tree.parents, 0))
    total = counts[lineages].sum()
    if not total:
        return ""
    holding = np.flatnonzero(counts >= MAIN_PART * total)
    if len(holding):
        return tree.names[holding[-1]]
    first, second = np.sort(lineages[np.argsort(-counts[lineages], kind="stable")[:2]])
    if tree.names[second] == UNKNOWN:  # which comes last
        return f"partly {tree.names[first]}"
    return f"{tree.names[first]} and {tree.names[second]}"


def _names(clusters: xr.Dataset, types: NDArray[np.str_]) -> list[str]:
    names = clusters["name"].to_numpy().tolist()
    medians = clusters["template_median"].dropna("marker").to_pandas()
    cutoffs = clusters["cutoff"].to_series()[medians.columns]
    sizes = clusters["count"].sum("sample").to_numpy().clip(1)
    for cell_type in set(types.tolist()) - {""}:
        rows = np.flatnonzero(types == cell_type)
        if cell_type == UNKNOWN:
            marks = [names[row] for row in rows]
        else:
            marks = _marks(medians.iloc[rows], sizes[rows], cutoffs)
        for row, mark in zip(rows, marks, strict=True):
            names[row] = f"{cell_type}: {mark}" if mark else cell_type
    return names


def _marks(medians: pd.DataFrame, sizes: NDArray, cutoffs: pd.Series) -> list[str]:
    """Return, for each cluster of one type, as few markers as tell it from the others."""
    if len(medians) == 1:
        return [""]
    totals = medians.mul(sizes, axis=0)
    others = (totals.sum() - totals).div(sizes.sum() - sizes, axis=0)
    terms = [_terms(medians.loc[row], others.loc[row], cutoffs) for row in medians.index]
    marks = []
    for place, own in enumerate(terms):
        rivals = terms[:place] + terms[place + 1 :]
        length = 1
        while length < len(own) and any(set(own[:length]) == set(r[:length]) for r in rivals):
            length += 1
        marks.append(", ".join(own[:length]))
    seen: Counter[str] = Counter()
    for place in np.argsort(-sizes, kind="stable"):
        seen[marks[place]] += 1
        if seen[marks[place]] > 1:
            marks[place] += f" #{seen[marks[place]]}"
    return marks


def _terms(own: pd.Series, others: pd.Series, cutoffs: pd.Series) -> list[str]:
    """Describe the widest gaps: by a sign across the marker's cutoff, and in words short of it."""
    terms = []
    for marker in (own - others).abs().nlargest(MOST_MARKERS).index:
        is_higher = own[marker] > others[marker]
        if (own[marker] > cutoffs[marker]) != (others[marker] > cutoffs[marker]):
            terms.append(marker + ("+" if is_higher else "-"))
        else:
            terms.append(f"{'more' if is_higher else 'less'} {marker}")
    return terms
