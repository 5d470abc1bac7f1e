"""The one draw of cells that rules, cutoffs, importance and figures all come from."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.cnn.population import Evidence
from cytoscale.cnn.tree import Binned, Rule
from cytoscale.kernels.cutoffs import silhouette_cutoff
from cytoscale.kernels.gains import Correction, match_batches
from cytoscale.kernels.streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.schema import Explain
from cytoscale.stages.draws import draw_cells, equal_shares
from cytoscale.stages.explain.setting import Setting

DRAWN_CELLS = 500_000
SILHOUETTE_CELLS = 2000


class Drawn(NamedTuple):
    evidence: Evidence
    shown: NDArray[np.intp]  # the rows of `evidence.cells` that figures get
    bags: dict[str, Cells]  # as read, of the samples whose markers are shuffled
    corrections: dict[str, Correction]  # by batch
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


def draw(setting: Setting, shuffled: list[str], options: Explain) -> Drawn:
    store, samples, seed = setting.store, setting.samples, setting.seed
    shares, larger = (
        equal_shares(store.n_cells[ids], DRAWN_CELLS) for ids in (samples.index, shuffled)
    )
    parts = draw_cells(store, setting.values, setting.executor, shares | larger, seed)
    # A draw can miss every usable cell of a sample that has few.
    nothing = np.zeros((0, len(setting.values.markers)), np.float32)
    parts = {
        name: stream(seed, "order", name).permutation(parts.get(name, nothing)) for name in shares
    }
    cells = np.concatenate([parts[name][:share] for name, share in shares.items()])
    owner = np.repeat(range(len(shares)), [len(parts[name][:n]) for name, n in shares.items()])

    batch, names = pd.factorize(samples["batch"], sort=True)
    order = stream(seed, "order").permutation(len(cells))
    rows_of = {
        names[code]: order[at]
        for code, at in pd.Series(order).groupby(batch[owner[order]]).indices.items()
    }
    draws = {name: cells[rows] for name, rows in rows_of.items()}
    corrections = match_batches(draws, setting.values.transform)
    for name, rows in rows_of.items():
        cells[rows] = corrections[name].to_common(draws[name])
    own = {name: _own_cutoffs(each, options.cutoffs) for name, each in draws.items()}

    evidence = Evidence(
        setting.ensemble, setting.pools, setting.context, batch, cells, Binned.of(cells), owner
    )
    shown = order[samples["eligible"].to_numpy()[owner[order]]][: options.cells]
    return Drawn(evidence, shown, {name: parts[name] for name in shuffled}, corrections, own)


def _own_cutoffs(cells: Cells, method: str) -> NDArray[np.float64]:
    if method == "matched":
        return np.full(cells.shape[1], np.nan)
    return np.array([silhouette_cutoff(values) for values in cells[:SILHOUETTE_CELLS].T])
