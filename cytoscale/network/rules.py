"""From the tree's highest leaves to one rule of marker cutoffs.

A leaf is often only part of a population, whose other cells lie in the leaves next to it. So a
leaf's path is only the start: cutoffs move, and terms come and go, for as long as the rule gains.

Two things are asked of a rule. Its cells should raise the score, which ΔY shows. And they should
be commoner in samples that score high, which places the edges: a network responds most to a
population's extreme cells, but all of its cells rise and fall together.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import jit
from cytoscale.network.bin_sums import bin_sums
from cytoscale.network.tree import (
    Rule,
    Threshold,
    fit_tree,
    leaves,
    middle_of_best,
    smallest_leaf,
)

START_DEPTH = 4  # of the tree whose leaves the search starts from
LEAVES_TRIED = 3
MOST_TERMS = 6
SWEEPS = 3  # over all of a rule's cutoffs, at most
# A term is kept only if it multiplies the merit by this much.
LEAST_GAIN = 1.05
# Enrichment is a squared z score. Below about this it may be chance, and ΔY alone decides.
CHANCE = 25.0
# Enrichment's weight in the merit, which is a geometric mean. The rest is ΔY's.
ENRICHMENT = 0.6
ROWS_IN_CACHE = 128


def inside(rule: Rule, cells: NDArray) -> NDArray[np.bool_]:
    """Return which of (cells, markers) meet every term."""
    chosen = np.ones(len(cells), bool)
    for term in rule:
        chosen &= term.holds(cells)
    return chosen


def population(rule: Rule, cells: NDArray) -> NDArray[np.bool_]:
    """Like `inside`, but a search that found no rule has found no cell."""
    return inside(rule, cells) if rule else np.zeros(len(cells), bool)


def populations(rules: Sequence[Rule], cells: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return each rule's `population`, (rules, cells), in one pass over the cells' rows."""
    markers = np.array(sorted({term.marker for rule in rules for term in rule}), np.uint64)
    columns = np.empty(cells.shape[::-1], cells.dtype)
    _copy_columns(cells, markers, columns)
    return np.array([population(rule, columns.T) for rule in rules])


@jit
def _copy_columns(cells: NDArray, markers: NDArray, columns: NDArray) -> None:
    # Few enough rows at a time to stay in the cache from one marker to the next.
    for start in range(0, len(cells), ROWS_IN_CACHE):
        for marker in markers:
            for row in range(np.uint64(start), np.uint64(min(start + ROWS_IN_CACHE, len(cells)))):
                columns[marker, row] = cells[row, marker]


def overlap(first: Rule, second: Rule, cells: NDArray) -> float:
    """Return how well two populations match, as F1."""
    one, other = populations([first, second], cells)
    return float(2 * (one & other).sum() / max(one.sum() + other.sum(), 1))


def in_words(rule: Rule, markers: Sequence[str]) -> str:
    """Return a rule such as "CD7+ CD16-". A marker with a cutoff on both sides is "mid"."""
    signs: dict[int, str] = {}
    for term in rule:
        sign = "+" if term.above else "-"
        signs[term.marker] = sign if signs.get(term.marker, sign) == sign else "mid"
    return " ".join(markers[marker] + sign for marker, sign in signs.items())


def _standardised(values: NDArray) -> NDArray:
    return (values - values.mean()) / (values.std() or 1)


class _Search:
    """Improves rules on binned cells by their merit."""

    def __init__(self, codes: NDArray[np.uint8], delta_y: NDArray, score_excess: NDArray) -> None:
        self.codes = codes
        # Cells that lower the score are no more outside the population than neutral ones.
        rise = np.maximum(delta_y, 0, dtype=np.float64)
        self.targets = np.column_stack([_standardised(rise), _standardised(score_excess)])
        # The search comes back to the same terms again and again, in one order or another.
        self._known: dict[tuple[frozenset[Threshold], tuple[int, ...]], NDArray] = {}

    def merit(self, rule: Rule) -> float:
        if not rule:
            return 0.0
        marker, above, code = rule[-1]
        return float(self._merits_of_cutoffs(rule[:-1], (marker,))[0, int(above), int(code)])

    def tuned(self, rule: Rule) -> Rule:
        """Move each cutoff in turn to its best place."""
        for _ in range(SWEEPS):
            before = rule
            for marker, above, _ in before:
                merits = self._merits_of_cutoffs(rule[1:], (marker,))[0, int(above)]
                rule = (*rule[1:], Threshold(marker, above, middle_of_best(merits)))
            if rule == before:
                break
        return rule

    def extended(self, rule: Rule) -> Rule:
        """Add terms while each raises the merit by `LEAST_GAIN`."""
        while len(rule) < MOST_TERMS:
            longer = self.tuned((*rule, self._best_term(rule)))
            if self.merit(longer) <= LEAST_GAIN * self.merit(rule):
                break
            rule = longer
        return rule

    def pruned(self, rule: Rule) -> Rule:
        """Drop the terms that raise the merit by less than `LEAST_GAIN`."""
        while len(rule) > 1:
            candidates = (self.tuned(rule[:i] + rule[i + 1 :]) for i in range(len(rule)))
            shorter = max(candidates, key=self.merit)
            if self.merit(rule) > LEAST_GAIN * self.merit(shorter):
                break
            rule = shorter
        return rule

    def _merits(self, totals: NDArray[np.float64], counts: NDArray[np.integer]) -> NDArray:
        n_cells = len(self.codes)
        squared_z = totals.clip(0) ** 2 * n_cells / np.maximum(counts * (n_cells - counts), 1)
        response, enrichment = squared_z
        merits = response ** (1 - ENRICHMENT) * (CHANCE + enrichment) ** ENRICHMENT
        is_allowed = (counts >= smallest_leaf(n_cells)) & (counts < n_cells)
        return np.where(is_allowed, merits, 0)

    def _best_term(self, rule: Rule) -> Threshold:
        """Return the best term to add, on either side of any marker."""
        merits = self._merits_of_cutoffs(rule, tuple(range(self.codes.shape[1])))
        highest = merits.max(axis=2)
        marker, side = np.argwhere(highest == highest.max())[-1].tolist()
        return Threshold(marker, bool(side), middle_of_best(merits[marker, side]))

    def _merits_of_cutoffs(self, rule: Rule, markers: tuple[int, ...]) -> NDArray[np.float64]:
        """Return the rule's merit with one more term: (markers, below and above, cutoffs)."""
        key = frozenset(rule), markers
        if key not in self._known:
            rows = np.flatnonzero(inside(rule, self.codes))
            by_bin = bin_sums(self.codes, rows, markers, self.targets)
            below = by_bin.transpose(2, 0, 1).cumsum(axis=2)
            sums = np.stack([below, below[:, :, -1:] - below], axis=2)[..., :-1]
            self._known[key] = self._merits(sums[:2], sums[2])
        return self._known[key]


def find_rule(codes: NDArray[np.uint8], delta_y: NDArray, score_excess: NDArray) -> Rule:
    """Return the rule, on codes, of the cells that raise the score, or () if none do.

    `score_excess` says for each cell how high its sample scores.
    """
    search = _Search(codes, delta_y, score_excess)
    tree = fit_tree(codes, delta_y, START_DEPTH)
    rising = [leaf for leaf in leaves(tree, START_DEPTH) if leaf.mean > max(tree[0].mean, 0)]
    starts = sorted(rising, key=lambda leaf: -leaf.mean)[:LEAVES_TRIED]
    rules = [search.pruned(search.extended(search.tuned(leaf.path))) for leaf in starts]
    best = max(rules, key=lambda rule: search.merit(rule) / LEAST_GAIN ** len(rule), default=())
    if not search.merit(best):
        return ()
    return tuple(sorted(best, key=lambda term: (not term.above, term.marker)))
