"""From the tree's highest leaves to one rule of marker cutoffs.

A leaf is often only part of a population, whose other cells lie in the leaves next to it. So a
leaf's path is only the start: cutoffs move, and terms come and go, for as long as the rule
explains more of the rise in ΔY.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cytoscale.cnn.tree import Node, Term, smallest_leaf

Rule = tuple[Term, ...]

LEAVES_TRIED = 3
MOST_TERMS = 6
SWEEPS = 3
# A term earns its place by multiplying the explained variance by this much.
LEAST_GAIN = 1.05
# Cutoffs move to the markers' own boundaries while the rule keeps this much of its merit.
KEPT_AT_BOUNDARIES = 0.75


def inside(rule: Rule, cells: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return which of (cells, markers) meet every term."""
    chosen = np.ones(len(cells), bool)
    for term in rule:
        chosen &= term.holds(cells)
    return chosen


def in_words(rule: Rule, markers: Sequence[str]) -> str:
    """Return a rule such as "CD7+ CD16-". A marker with a cutoff on both sides is "mid"."""
    signs: dict[int, str] = {}
    for term in rule:
        sign = "+" if term.above else "-"
        signs[term.marker] = sign if signs.get(term.marker, sign) == sign else "mid"
    return " ".join(markers[marker] + sign for marker, sign in signs.items())


class _Search:
    """Improves rules by their merit: the variance of the rise that inside and outside explain."""

    def __init__(self, cells: NDArray[np.float32], delta_y: NDArray[np.floating]) -> None:
        self.cells = np.asfortranarray(cells)
        # Cells that lower the score are no more outside the population than neutral ones.
        rise = np.maximum(delta_y, 0, dtype=np.float64)
        self.excess = rise - rise.mean()

    def merit(self, rule: Rule) -> float:
        chosen = inside(rule, self.cells)
        return float(self._merits(self.excess[chosen].sum(), chosen.sum()))

    def tuned(self, rule: Rule) -> Rule:
        """Move each cutoff in turn to its best place."""
        for _ in range(SWEEPS * len(rule)):
            first, rest = rule[0], rule[1:]
            rule = (*rest, self._best_term(rest, first.marker, first.above))
        return rule

    def extended(self, rule: Rule) -> Rule:
        """Add the terms that earn their place."""
        sides = [
            (marker, above) for marker in range(self.cells.shape[1]) for above in (True, False)
        ]
        while len(rule) < MOST_TERMS:
            candidates = ((*rule, self._best_term(rule, *side)) for side in sides)
            longer = self.tuned(max(candidates, key=self.merit))
            if self.merit(longer) <= LEAST_GAIN * self.merit(rule):
                break
            rule = longer
        return rule

    def pruned(self, rule: Rule) -> Rule:
        """Drop the terms that do not earn their place."""
        while len(rule) > 1:
            candidates = (self.tuned(rule[:i] + rule[i + 1 :]) for i in range(len(rule)))
            shorter = max(candidates, key=self.merit)
            if self.merit(rule) > LEAST_GAIN * self.merit(shorter):
                break
            rule = shorter
        return rule

    def at_boundaries(self, rule: Rule, boundaries: NDArray[np.float64]) -> Rule:
        """Move cutoffs to where dim cells meet bright ones, the cheapest moves first.

        A network's response is a ramp, which places a cutoff only roughly.
        """
        least = KEPT_AT_BOUNDARIES * self.merit(rule)
        while candidates := [
            (*rule[:i], term._replace(cutoff=float(boundaries[term.marker])), *rule[i + 1 :])
            for i, term in enumerate(rule)
            if term.cutoff != boundaries[term.marker]
        ]:
            moved = max(candidates, key=self.merit)
            if self.merit(moved) < least:
                break
            rule = moved
        return rule

    def _merits(self, totals: NDArray[np.float64], counts: NDArray[np.integer]) -> NDArray:
        n = len(self.cells)
        allowed = (counts >= smallest_leaf(n)) & (counts < n) & (totals > 0)
        return allowed * totals**2 * n / np.maximum(counts * (n - counts), 1)

    def _best_term(self, rule: Rule, marker: int, above: bool) -> Term:
        chosen = inside(rule, self.cells)
        values = self.cells[chosen, marker].astype(np.float64)
        order = np.argsort(-values if above else values, kind="stable")
        values = values[order]
        # A cutoff can only fall between two different values.
        gaps = np.flatnonzero(values[1:] != values[:-1])
        if not len(gaps):
            return Term(marker, above, -np.inf if above else np.inf)
        totals = np.cumsum(self.excess[chosen][order])
        last = gaps[np.argmax(self._merits(totals[gaps], gaps + 1))]
        return Term(marker, above, float(values[last : last + 2].mean()))


def find_rule(
    tree: Sequence[Node],
    cells: NDArray[np.float32],
    delta_y: NDArray[np.floating],
    boundaries: NDArray[np.float64],
) -> Rule:
    """Return the rule of the cells that raise the score, or () if the tree shows none.

    `boundaries`, (markers,), divide each marker's dim cells from its bright ones.
    """
    search = _Search(cells, delta_y)
    rising = [node for node in tree if node.is_leaf and node.mean > max(tree[0].mean, 0)]
    starts = sorted(rising, key=lambda leaf: -leaf.mean)[:LEAVES_TRIED]
    rules = [search.pruned(search.extended(search.tuned(leaf.path))) for leaf in starts]
    best = max(rules, key=lambda rule: search.merit(rule) / LEAST_GAIN ** len(rule), default=())
    if not search.merit(best):
        return ()
    terms = search.at_boundaries(best, boundaries)
    return tuple(sorted(terms, key=lambda term: (not term.above, term.marker)))
