import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

from cytoscale.network.rules import find_rule, in_words, inside, populations
from cytoscale.network.tree import Binned, Threshold, elbow, fit_by_depth, fit_tree, leaves

MARKERS = list("ABCDEF")


@pytest.fixture
def cells():
    """Values on a grid that is coarser than the bins, so that any cutoff can be met exactly."""
    return ((np.random.default_rng(0).integers(0, 100, (8000, 6)) + 0.5) / 100).astype("f4")


def rule_of(cells, delta_y, score_excess=0):
    binned = Binned.of(cells)
    return binned.in_values(find_rule(binned.codes, delta_y, score_excess + np.zeros(len(cells))))


@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=50))
def test_a_code_counts_the_edges_below_its_value(values):
    cells = np.array(values, np.float32)[:, None]

    codes, edges = Binned.of(cells)

    assert (codes[:, 0] >= (cells > edges + 1e-3).sum(axis=1)).all()
    assert (codes[:, 0] <= (cells > edges - 1e-3).sum(axis=1)).all()


@pytest.mark.parametrize("size", [1, 1e-12])
def test_the_tree_is_scikit_learns(cells, size):
    delta_y = cells[:, 0] * cells[:, 1] + np.random.default_rng(1).normal(0, 0.05, len(cells))
    binned = Binned.of(cells)

    tree = fit_tree(binned.codes, size * delta_y, 10)

    for depth in (1, 4, 10):
        expected = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=16).fit(cells, delta_y)
        fitted = np.full(len(cells), np.nan)
        for leaf in leaves(tree, depth):
            chosen = inside(binned.in_values(leaf.path), cells)
            fitted[chosen] = leaf.mean / size
            assert leaf.share == chosen.mean()
        np.testing.assert_allclose(fitted, expected.predict(cells), atol=1e-9)
        correlation = fit_by_depth(tree, size * delta_y)[depth - 1]
        assert correlation == pytest.approx(np.corrcoef(fitted, delta_y)[0, 1])


@pytest.mark.parametrize("n_terms", [1, 3, 4])
def test_the_elbow_is_where_a_box_is_complete(cells, n_terms):
    delta_y = (cells[:, :n_terms] > 0.6).all(axis=1) + 0.02 * cells[:, 5]

    assert elbow(fit_by_depth(fit_tree(Binned.of(cells).codes, delta_y, 10), delta_y)) == n_terms


def test_several_rules_are_applied_at_once(cells):
    rules = [(Threshold(4, True, 0.5), Threshold(1, False, 0.2)), (), (Threshold(4, False, 0.7),)]

    both, none, one = populations(rules, cells)

    np.testing.assert_array_equal(both, (cells[:, 4] > 0.5) & (cells[:, 1] <= 0.2))
    np.testing.assert_array_equal(one, cells[:, 4] <= 0.7)
    assert not none.any()


def test_the_rule_joins_leaves_that_divide_one_population(cells):
    truth = (cells[:, 1] > 0.7) & (cells[:, 3] < 0.2)

    rule = rule_of(cells, truth * (1 + 0.5 * cells[:, 5]))

    assert in_words(rule, MARKERS) == "B+ D-"
    np.testing.assert_array_equal(inside(rule, cells), truth)


def test_the_samples_scores_place_edges_that_delta_y_only_hints_at(cells):
    truth = (cells[:, 0] > 0.6) & (cells[:, 1] < 0.3)
    ramp = truth * (cells[:, 0] - 0.6) * (1 + cells[:, 2])
    in_case = np.random.default_rng(1).random(len(cells)) < np.where(truth, 0.9, 0.4)

    alone, helped = (inside(rule_of(cells, ramp, s), cells) for s in (0, in_case))

    assert (helped != truth).sum() < 0.6 * (alone != truth).sum()


def test_the_rule_can_have_more_terms_than_the_tree_has_levels(cells):
    truth = (cells[:, :5] > 0.5).all(axis=1)

    assert in_words(rule_of(cells, truth * 1.0), MARKERS) == "A+ B+ C+ D+ E+"


def test_a_marker_bounded_on_both_sides_is_mid(cells):
    truth = (cells[:, 2] > 0.4) & (cells[:, 2] < 0.6)

    assert in_words(rule_of(cells, truth * 1.0), MARKERS) == "Cmid"


def test_there_is_no_rule_when_no_cell_raises_the_score(cells):
    assert rule_of(cells, np.zeros(len(cells))) == ()
    assert rule_of(cells, -cells[:, 0]) == ()
