"""The one draw of cells that rules, thresholds, importance and figures all come from."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.subsampling import equal_counts, subsample_cells
from cytoscale.kernels.cutoffs import silhouette_cutoff
from cytoscale.kernels.gains import FITTED_CELLS, GainCorrection, match_batches
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.network.population import Evidence
from cytoscale.network.tree import Binned, Rule
from cytoscale.store import BLOCK_CELLS
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.options import Explain

DRAWN_CELLS = 500_000
SILHOUETTE_CELLS = 2000


class Subsample(NamedTuple):
    evidence: Evidence
    shown: NDArray[np.intp]  # the rows of `evidence.cells` that figures get
    bags: dict[str, Cells]  # as read, of the samples whose markers are shuffled
    corrections: dict[str, GainCorrection]  # by batch
    own_cutoffs: dict[str, NDArray[np.float64]]  # by batch, for each marker; NaN to use the rule's

    def in_batch(self, rule: Rule, batch: str) -> Rule:
        """Move a rule's cutoffs from the common scale to a batch's."""
        own, sides = self.own_cutoffs[batch], Counter(term.marker for term in rule)
        cutoffs = np.zeros((2, len(own)), np.float32)
        for marker, above, cutoff in rule:
            cutoffs[int(above), marker] = cutoff
        moved = self.corrections[batch].to_batch(cutoffs)
        # One cutoff of its own cannot stand in for a marker's two.
        moved[:] = np.where(np.isnan(own) | [sides[m] > 1 for m in range(len(own))], moved, own)
        return tuple(t._replace(cutoff=float(moved[int(t.above), t.marker])) for t in rule)


def draw(setting: ExplainInputs, shuffled: list[str], options: Explain) -> Subsample:
    samples, n_cells = setting.samples, setting.values.n_cells(setting.store)
    shares = equal_counts(n_cells[samples.index], DRAWN_CELLS)
    parts = _in_random_order(setting, shares | equal_counts(n_cells[shuffled], DRAWN_CELLS))
    pooled = [parts[name][:share] for name, share in shares.items()]
    cells, owner = np.concatenate(pooled), np.repeat(range(len(pooled)), list(map(len, pooled)))

    bags = {name: parts[name] for name in shuffled}
    del parts, pooled  # as large as `cells`

    batch, names = pd.factorize(samples["batch"], sort=True)
    order = stream(setting.seed, "order").permutation(len(cells))
    places = pd.Series(order).groupby(batch[owner[order]]).indices
    most = max(FITTED_CELLS // len(names), SILHOUETTE_CELLS)
    draws = {name: cells[order[places[code][:most]]] for code, name in enumerate(names)}
    corrections = match_batches(draws, setting.values.transform)
    for code, name in enumerate(names):
        for rows in np.array_split(order[places[code]], len(places[code]) // BLOCK_CELLS + 1):
            cells[rows] = corrections[name].to_common(cells[rows])

    return Subsample(
        Evidence(
            setting.ensemble, setting.pools, setting.context, batch, cells, Binned.of(cells), owner
        ),
        order[samples["eligible"].to_numpy()[owner[order]]][: options.cells],
        bags,
        corrections,
        {name: _own_cutoffs(each, options.cutoffs) for name, each in draws.items()},
    )


def _in_random_order(setting: ExplainInputs, counts: dict[str, int]) -> dict[str, Cells]:
    take = partial(
        subsample_cells, setting.store, setting.values, setting.executor, seed=setting.seed
    )
    parts = take(counts)
    # A draw can miss every usable cell of a sample that has very few.
    parts |= take({name: setting.store.n_cells[name] for name in counts if name not in parts})
    return {
        name: stream(setting.seed, "order", name).permutation(parts.pop(name)) for name in counts
    }


def _own_cutoffs(cells: Cells, method: str) -> NDArray[np.float64]:
    if method == "matched":
        return np.full(cells.shape[1], np.nan)
    return np.array([silhouette_cutoff(values) for values in cells[:SILHOUETTE_CELLS].T])
