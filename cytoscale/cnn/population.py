"""The population behind a prediction: one rule for the cohort, with cutoffs for each batch."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.cnn.delta_y import expected_delta_y
from cytoscale.cnn.network import Ensemble, scores
from cytoscale.cnn.rules import Rule, find_rule
from cytoscale.cnn.tree import Node, fit_tree
from cytoscale.kernels.cutoffs import levels_near, marker_levels, match_levels


class Population(NamedTuple):
    """The tree and the rule on the cohort's common scale, and the rule on each batch's."""

    tree: list[Node]
    rule: Rule
    rule_of_batch: dict[str, Rule]


def typical_negative(ensemble: Ensemble, pools: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the median pool, (members, filters), of the samples that score low."""
    score = scores(ensemble, pools)
    return np.median(pools[score <= (score.min() + score.max()) / 2], axis=0)


def find_population(
    ensemble: Ensemble, pools: NDArray[np.float64], draws: Mapping[str, NDArray[np.float32]]
) -> Population:
    """Find the cells that raise the score. No outcome is needed.

    `pools` is (samples, members, filters); `draws` holds each batch's (cells, markers).
    """
    common = marker_levels(np.concatenate(list(draws.values())))
    levels = {batch: levels_near(draw, common) for batch, draw in draws.items()}
    matched = [match_levels(draw, levels[batch], common) for batch, draw in draws.items()]
    cells = np.concatenate(matched, dtype=np.float32)
    # In its own sample, a cell can hardly raise a score that is already near 1. With one host
    # sample for all cells, ΔY depends on their markers alone.
    delta_y = expected_delta_y(ensemble, cells, typical_negative(ensemble, pools))
    tree = fit_tree(cells, delta_y)
    rule = find_rule(tree, cells, delta_y, common.mean(axis=0))
    return Population(tree, rule, {batch: _moved(rule, common, levels[batch]) for batch in draws})


def _moved(rule: Rule, source: NDArray[np.float64], target: NDArray[np.float64]) -> Rule:
    columns = [term.marker for term in rule]
    cutoffs = np.array([term.cutoff for term in rule])
    moved = match_levels(cutoffs, source[:, columns], target[:, columns]).tolist()
    return tuple(term._replace(cutoff=cutoff) for term, cutoff in zip(rule, moved, strict=True))
