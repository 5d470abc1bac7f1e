"""Populations to compare. Each kind gives `count` and `median` by sample, and they are stacked."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.execution import Executor
from cytoscale.kernels.summaries import Grid, count_members, medians
from cytoscale.stages.assign import sample_grids
from cytoscale.stages.cluster_gates import ClusterGate
from cytoscale.stages.values import Values
from cytoscale.store import Block, CellArray, Store

# Which of a block's rows belong to each population, as (populations, rows).
Membership = Callable[[Block], NDArray[np.bool_]]


def of_clusters(clusters: xr.Dataset) -> xr.Dataset:
    """Return each cluster of an `assign` result as a population."""
    labels = [str(cluster) for cluster in clusters["cluster"].to_numpy()]
    found = (clusters[name].to_numpy() for name in ("count", "median"))
    return _populations("cluster", labels, clusters["name"].to_numpy().tolist(), *found)


def of_cluster_gates(
    store: Store, values: Values, labels: CellArray, gates: list[ClusterGate], executor: Executor
) -> xr.Dataset:
    members = np.array([gate.members for gate in gates])
    found = measure(store, values, partial(_in_clusters, labels, members), len(gates), executor)
    return _populations("gate", [g.label for g in gates], [g.rule for g in gates], *found)


def measure(
    store: Store, values: Values, membership: Membership, n_populations: int, executor: Executor
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return counts (sample, population) and medians (sample, population, marker) of any cells."""
    grids = sample_grids(store, values)
    work = partial(_count_block, values, membership, grids)
    found = executor.per_sample("Gating", work, store.blocks(), finish=partial(_summarise, grids))
    count = np.zeros((len(grids), n_populations), np.int64)
    median = np.full((*count.shape, len(values.markers)), np.nan, np.float32)
    for row, sample in enumerate(store.sheet.index):
        if sample in found:
            count[row], median[row] = found[sample]
    return count, median


def _populations(
    kind: str, labels: Sequence[str], names: Sequence[str], count: NDArray, median: NDArray
) -> xr.Dataset:
    return xr.Dataset(
        {
            "count": (("sample", "population"), count),
            "median": (("sample", "population", "marker"), median),
            "name": ("population", list(names)),
            "kind": ("population", [kind] * len(labels)),
        },
        coords={"population": list(labels)},
    )


def _in_clusters(labels: CellArray, members: NDArray[np.bool_], block: Block) -> NDArray[np.bool_]:
    # Clusters count from 1, and a cell without one has -1.
    return np.pad(members, [(0, 0), (1, 0)])[:, labels.read(block).clip(0)]


def _count_block(
    values: Values, membership: Membership, grids: dict[str, Grid], block: Block
) -> tuple[NDArray, NDArray]:
    cells, valid = values.read(block)
    return count_members(cells, membership(block)[:, valid], grids[block.sample])


def _summarise(grids: dict[str, Grid], sample: str, tally: tuple) -> tuple[NDArray, NDArray]:
    counts, histograms = tally
    return counts, medians(counts, histograms, *grids[sample])
