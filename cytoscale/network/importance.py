"""Scores with one marker's values shuffled among the cells of all samples."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.transform import Cells
from cytoscale.network.inference import Context, Ensemble, pool_cells, scores


class ScoredBags(NamedTuple):
    """Some samples' cells, and all else that their scores depend on."""

    ensemble: Ensemble
    cells: list[Cells]
    scored_by: NDArray[np.bool_]  # (samples, members)
    covariates: NDArray[np.float64]
    visits: NDArray[np.int64]  # as `Context.of` takes them

    def scores(self, cells: Iterable[Cells] | None = None) -> NDArray[np.float64]:
        """Score the samples, or other `cells` in their place."""
        pools = np.zeros((*self.scored_by.shape, self.ensemble[0].n_filters))
        for row, bag in enumerate(cells or self.cells):
            members = np.flatnonzero(self.scored_by[row]).tolist()
            networks = [self.ensemble[member] for member in members]
            pools[row, members] = pool_cells(networks, bag).pools
        context = Context.of(pools, self.covariates, self.visits)
        by_member = [
            scores([network], pools[:, [member]], context.member(member))
            for member, network in enumerate(self.ensemble)
        ]
        return np.average(by_member, axis=0, weights=self.scored_by.T)

    def shuffled_scores(self, marker: int, repeats: int, rng: np.random.Generator) -> NDArray:
        """Return (repeats, samples)."""
        versions = islice(shuffles(self.cells, marker, rng), repeats)
        return np.array([self.scores(cells) for cells in versions])


def shuffles(bags: list[Cells], marker: int, rng: np.random.Generator) -> Iterator[Iterator[Cells]]:
    """Yield the bags again and again, each time with this marker shuffled anew among them all.

    Only one bag at a time is copied. Use each version up before asking for the next.
    """

    def with_values(bag: Cells, values: NDArray[np.float32]) -> Cells:
        changed = bag.copy()
        changed[:, marker] = values
        return changed

    column = np.concatenate([bag[:, marker] for bag in bags])
    parts = np.split(column, np.cumsum([len(bag) for bag in bags])[:-1])
    while True:
        rng.shuffle(column)
        yield map(with_values, bags, parts)
