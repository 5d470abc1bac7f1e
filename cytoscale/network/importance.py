"""Scores with one marker's values shuffled among the cells of all samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.dense import Replacements, Stack
from cytoscale.kernels.transform import Cells
from cytoscale.network.inference import Context, Ensemble, PartialPool, Pooling, cell_stack, scores

SHUFFLES_AT_ONCE = 8  # they share one pass over the cells, and each holds a marker's values


class ScoredBags(NamedTuple):
    """Some samples' cells, and all else that their scores depend on."""

    ensemble: Ensemble
    cells: list[Cells]
    scored_by: NDArray[np.bool_]  # (samples, members)
    covariates: NDArray[np.float64]
    visits: NDArray[np.int64]  # as `Context.of` takes them

    def scores(self) -> NDArray[np.float64]:
        return self._scores_with([Replacements.unchanged(bag) for bag in self.cells])[0]

    def shuffled_scores(self, marker: int, repeats: int, rng: np.random.Generator) -> NDArray:
        """Return (repeats, samples)."""
        parts = []
        for done in range(0, repeats, SHUFFLES_AT_ONCE):
            n_shuffles = min(SHUFFLES_AT_ONCE, repeats - done)
            parts.append(self._scores_with(shuffles(self.cells, marker, n_shuffles, rng)))
        return np.concatenate(parts)

    def _scores_with(self, replacements: list[Replacements]) -> NDArray[np.float64]:
        """Return (versions, samples), given each sample's replacements."""
        first = self.ensemble[0]
        pools = np.zeros((len(replacements[0].values), *self.scored_by.shape, first.n_filters))
        for is_scoring in np.unique(self.scored_by, axis=0):
            members = np.flatnonzero(is_scoring).tolist()
            stack = cell_stack([self.ensemble[member] for member in members])
            for row in np.flatnonzero((self.scored_by == is_scoring).all(axis=1)):
                found = pools_of_versions(stack, first.pooling, self.cells[row], replacements[row])
                pools[:, row, members] = found
        return np.array([self._scores_of(version) for version in pools])

    def _scores_of(self, pools: NDArray[np.float64]) -> NDArray[np.float64]:
        context = Context.of(pools, self.covariates, self.visits)
        by_member = [
            scores([network], pools[:, [member]], context.member(member))
            for member, network in enumerate(self.ensemble)
        ]
        return np.average(by_member, axis=0, weights=self.scored_by.T)


def pools_of_versions(
    stack: Stack, pooling: Pooling, bag: Cells, replacements: Replacements
) -> NDArray[np.float64]:
    """Return a bag's pools, (versions, members, filters)."""
    is_max = pooling == "max"
    return PartialPool(stack.pooled_versions(bag, is_max, replacements), len(bag), is_max).pools


def shuffles(
    bags: list[Cells], marker: int, n_shuffles: int, rng: np.random.Generator
) -> list[Replacements]:
    """Return each bag's values of a marker, after each shuffle of it among all the bags."""
    column = np.concatenate([bag[:, marker] for bag in bags])
    rng.shuffle(column)
    # Rotating the shuffled values gives each cell a new one at random, and is much quicker.
    starts = rng.integers(len(column), size=n_shuffles)
    versions = np.stack([np.roll(column, start) for start in starts])
    ends = np.cumsum([len(bag) for bag in bags])
    return [Replacements(marker, values) for values in np.split(versions, ends[:-1], axis=1)]
