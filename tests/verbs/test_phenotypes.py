import numpy as np
import pytest

from cytoscale import CytoscaleError
from cytoscale.data.phenotypes import describe_clusters
from cytoscale.data.rules import parse_rule

MARKERS = ["CD3", "CD4", "CD19", "rare", "unstained"]
CENTRES = np.array([[4, 3, 0, 0, 0], [4, 0, 0, 0, 0], [0, 0, 3, 0, 0], [4, 3, 0, 3, 0]])
SHARES = np.array([0.6, 0.3, 0.09999, 0.00001])
CUTOFFS = np.array([2, 1.5, 1.5, 1.5, np.nan])


def described(centres=CENTRES, shares=SHARES, cutoffs=CUTOFFS):
    labels = np.arange(200 * len(centres)) % len(centres)
    cells = np.random.default_rng(0).normal(centres[labels], 0.4).astype("f4")
    variables = describe_clusters(cells, labels, shares, MARKERS, cutoffs)
    found = {name: values for name, (_, values) in variables.items()}
    np.testing.assert_allclose(found["median"][1], np.median(cells[labels == 1], axis=0), 1e-5)
    return found


def test_names_find_even_a_very_rare_positive():
    names = described()["name"].tolist()
    assert names == ["CD3+ CD4+ rare-", "CD3+ CD4-", "CD19+", "CD3+ CD4+ rare+"]


def test_a_marker_without_a_cutoff_gets_no_sign_but_still_sets_a_cluster_apart():
    names = described(cutoffs=np.array([2, 1.5, 1.5, np.nan, np.nan]))["name"].tolist()
    assert names == ["CD3+ CD4+", "CD3+ CD4-", "CD19+", "CD3+ CD4+ (more rare)"]


def test_a_cluster_on_a_cutoff_gets_no_sign_for_it():
    for level in (1.45, 1.6):
        found = described(np.vstack([CENTRES, [4, level, 3, 0, 0]]), np.append(SHARES, 1e-5))
        assert found["name"][-1] == "CD3+ CD19+"


def test_clusters_of_one_phenotype_still_get_distinct_names():
    centres = np.vstack([CENTRES[1:3], [0, 0, 4, 0, 0], [0, 0, 4, 0, 0]])
    names = described(centres, np.array([0.5, 0.3, 0.15, 0.05]))["name"]
    assert names.tolist() == ["CD3+", "CD19+", "CD19+ (more CD19)", "CD19+ (more CD19) #2"]


def test_one_constant_cluster_is_unmarked():
    found = describe_clusters(
        np.zeros((1, 2)), np.zeros(1, int), np.ones(1), ["a", "b"], np.full(2, np.nan)
    )
    assert found["name"][1].tolist() == ["unmarked"]


@pytest.mark.parametrize(
    ("rule", "terms"),
    [
        ("CD16- CD16-32+", [("CD16", "-", None), ("CD16-32", "+", None)]),
        ("hla dr−, Granzyme B >= -1.5e1", [("HLA-DR", "-", None), ("Granzyme B", ">=", -15)]),
        ("CD3+HLA-DR-CD16<2", [("CD3", "+", None), ("HLA-DR", "-", None), ("CD16", "<", 2)]),
    ],
)
def test_rules_tell_hyphens_from_signs(rule, terms):
    assert parse_rule(rule, ["CD3", "CD16", "CD16-32", "HLA-DR", "Granzyme B"]) == terms


@pytest.mark.parametrize("rule", ["", "CD3", "CD3+ CD44+", "CD3+-", "CD3>", "CD3 CD4+"])
def test_a_rule_that_cannot_be_read_is_refused(rule):
    with pytest.raises(CytoscaleError, match=r"Cannot read the gate.*has CD3, CD4"):
        parse_rule(rule, ["CD3", "CD4"])
