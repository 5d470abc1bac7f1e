import numpy as np
import pytest

from cytoscale.cnn.network import tally
from cytoscale.cnn.population import find_population
from cytoscale.cnn.rules import find_rule, in_words, inside
from cytoscale.cnn.tree import Term, fit_tree
from tests.cnn.networks import gate_network

MARKERS = list("ABCDEF")
FAR = np.full(6, -1.0)  # boundaries that no cutoff can move to


@pytest.fixture
def cells():
    return np.random.default_rng(0).random((8000, 6), np.float32)


def rule_of(cells, delta_y, boundaries=FAR):
    return find_rule(fit_tree(cells, delta_y), cells, delta_y, boundaries)


@pytest.mark.parametrize("size", [1, 1e-12])
def test_each_node_describes_the_cells_on_its_path(cells, size):
    delta_y = size * cells[:, 0] * cells[:, 1]

    tree = fit_tree(cells, delta_y)

    assert sum(node.is_leaf for node in tree) == 16
    for node in tree:
        chosen = inside(node.path, cells)
        assert node.share == pytest.approx(chosen.mean())
        assert node.mean / size == pytest.approx(delta_y[chosen].mean() / size, rel=1e-4)


def test_the_rule_joins_leaves_that_divide_one_population(cells):
    truth = (cells[:, 1] > 0.7) & (cells[:, 3] < 0.2)
    delta_y = truth * (1 + 0.5 * cells[:, 5])
    top = max(fit_tree(cells, delta_y), key=lambda node: node.mean)
    assert top.share < truth.mean() / 2

    rule = rule_of(cells, delta_y)

    assert in_words(rule, MARKERS) == "B+ D-"
    np.testing.assert_array_equal(inside(rule, cells), truth)


def test_the_rule_can_have_more_terms_than_the_tree_has_levels(cells):
    truth = (cells[:, :5] > 0.5).all(axis=1)

    assert in_words(rule_of(cells, truth * 1.0), MARKERS) == "A+ B+ C+ D+ E+"


def test_a_marker_bounded_on_both_sides_is_mid(cells):
    truth = (cells[:, 2] > 0.4) & (cells[:, 2] < 0.6)

    assert in_words(rule_of(cells, truth * 1.0), MARKERS) == "Cmid"


def test_a_cutoff_moves_to_a_near_boundary_but_not_to_a_far_one(cells):
    truth = (cells[:, 0] > 0.52) & (cells[:, 1] > 0.9)

    near, far = rule_of(cells, truth * 1.0, np.full(6, 0.5))

    assert near == Term(0, True, 0.5)
    assert far.cutoff == pytest.approx(0.9, abs=0.002)


def test_there_is_no_rule_when_no_cell_raises_the_score(cells):
    assert rule_of(cells, np.zeros(len(cells))) == ()
    assert rule_of(cells, -cells[:, 0]) == ()


def test_cutoffs_follow_each_batch_even_where_scores_are_saturated():
    rng = np.random.default_rng(0)
    ensemble = [gate_network([1, -1, 0], usual_share=1e-3)]
    draws, truths = {}, {}
    for batch, shift, share in [("dim", -0.8, 0.1), ("usual", 0, 0.2), ("bright", 0.8, 0.4)]:
        bright = rng.random((4000, 3)) < [share, 0.7, 0.5]
        draws[batch] = rng.normal(0.7 + 2.4 * bright + shift, 0.35).astype(np.float32)
        truths[batch] = bright[:, 0] & ~bright[:, 1]
    pools = np.stack([tally(ensemble, draw).pools for draw in draws.values()])

    found = find_population(ensemble, pools, draws)

    assert in_words(found.rule, MARKERS) == "A+ B-"
    for batch, draw in draws.items():
        assert (inside(found.rule_of_batch[batch], draw) != truths[batch]).sum() < 10
    assert (inside(found.rule, draws["bright"]) != truths["bright"]).sum() > 30
