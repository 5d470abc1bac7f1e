import numpy as np
import pytest

from cytoscale import CytoscaleError
from cytoscale.data import phenotypes
from cytoscale.data.rules import parse_rule
from cytoscale.kernels.transform import Scale, Transform

MARKERS = ["CD3", "CD4", "CD19", "rare", "unstained"]
CENTRES = np.array([[4, 3, 0, 0, 0], [4, 0, 0, 0, 0], [0, 0, 3, 0, 0], [4, 3, 0, 3, 0]])
SHARES = np.array([0.6, 0.3, 0.09999, 0.00001])


def describe_clusters(cells, labels, shares, markers, cofactor=None):
    scale = Scale("arcsinh", (cofactor,)) if cofactor else Scale("none", ())
    transform = Transform([scale] * len(markers))
    return phenotypes.describe_clusters(cells, labels, shares, markers, transform)


def described(centres=CENTRES, shares=SHARES, change=lambda cells: cells):
    labels = np.arange(200 * len(centres)) % len(centres)
    cells = change(np.random.default_rng(0).normal(centres[labels], 0.4)).astype("f4")
    found = {k: v[1] for k, v in describe_clusters(cells, labels, shares, MARKERS).items()}
    np.testing.assert_allclose(found["median"][1], np.median(cells[labels == 1], axis=0), 1e-5)
    return found


@pytest.mark.parametrize(
    "change",
    [lambda c: c, lambda c: c.clip(0), lambda c: 700 * c + 900],
    ids=["flow", "mass", "scaled"],
)
def test_cutoffs_and_names_find_even_a_very_rare_positive(change):
    found = described(change=change)
    assert ((found["cutoff"] > change(np.ones(1))) & (found["cutoff"] < change(np.full(1, 2.5))))[
        :4
    ].all()
    assert np.isnan(found["cutoff"][4])
    assert found["name"].tolist() == ["CD3+ CD4+ rare-", "CD3+ CD4-", "CD19+", "CD3+ CD4+ rare+"]


def test_a_cluster_far_below_zero_moves_no_cutoff():
    found = described(np.vstack([CENTRES, [4, -30, 0, 0, -30]]), np.append(SHARES, 0.002))
    assert 1 < found["cutoff"][1] < 2
    assert np.isnan(found["cutoff"][4])


def test_zeros_and_their_background_are_not_two_sides():
    cells = np.abs(np.random.default_rng(0).normal(size=(400, 1))) * (np.arange(400) % 2)[:, None]
    found = describe_clusters(cells, np.arange(400) % 2, np.array([0.5, 0.5]), ["CD3"])
    assert np.isnan(found["cutoff"][1]).all()


@pytest.mark.parametrize("edges", [[2.5, 3, 3.5], [2.2, 2.6], np.arange(1.5, 4.6, 0.25)])
def test_slices_of_one_peak_are_not_two_sides(edges):
    cells = np.random.default_rng(0).normal(3, 0.6, (20_000, 1))
    labels = np.digitize(cells[:, 0], edges)
    found = describe_clusters(cells, labels, np.bincount(labels) / len(labels), ["CD45"])
    assert np.isnan(found["cutoff"][1]).all()


@pytest.mark.parametrize(("counts", "name"), [(6, "unmarked (more CD3)"), (20, "CD3+")])
def test_a_few_ion_counts_are_not_positive(counts, name):
    labels = np.arange(4000) % 2
    cells = np.arcsinh(np.random.default_rng(0).poisson(counts * labels[:, None]) / 5)
    assert describe_clusters(cells, labels, np.array([0.8, 0.2]), ["CD3"], 5)["name"][1][1] == name


def test_a_cluster_on_a_cutoff_gets_no_sign_for_it():
    for level in (1.45, 1.6):
        found = described(np.vstack([CENTRES, [4, level, 3, 0, 0]]), np.append(SHARES, 1e-5))
        assert found["name"][-1] == "CD3+ CD19+"


def test_clusters_of_one_phenotype_still_get_distinct_names():
    centres = np.vstack([CENTRES[1:3], [0, 0, 4, 0, 0], [0, 0, 4, 0, 0]])
    names = described(centres, np.array([0.5, 0.3, 0.15, 0.05]))["name"]
    assert names.tolist() == ["CD3+", "CD19+", "CD19+ (more CD19)", "CD19+ (more CD19) #2"]


def test_one_constant_cluster_is_unmarked():
    found = describe_clusters(np.zeros((1, 2)), np.zeros(1, int), np.ones(1), ["a", "b"])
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
