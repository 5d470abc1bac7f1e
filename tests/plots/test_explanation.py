import io

import numpy as np
import pytest
import xarray as xr

from cytoscale import plots
from cytoscale.errors import InputError
from tests.verbs.test_explain import A_NOT_B, N, explained, small_cohort


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    cohort = small_cohort(tmp_path_factory.mktemp("cohort"), batch=["$_a$", "$\\b^$"] * (N // 2))
    options = {"populations": ["A+", "$\\c^$: C+"], "tsne": True, "cells": 300}
    return explained(cohort, [A_NOT_B] * 2, options=options)


@pytest.mark.parametrize(
    "name",
    [
        *("composition", "confirmation", "forest", "gate_sequence", "gating_tree", "tsne"),
        *("cell_pca", "delta_y_check", "filter_activation", "heterogeneity", "stability"),
        *("marker_correlations", "marker_importance", "tree_elbow", "variance_decomposition"),
    ],
)
def test_each_figure_draws_with_awkward_names(result, name):
    drawn = getattr(plots, name)(result)

    drawn.figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert all(ax.has_data() for ax in drawn.figure.axes)


def test_the_hierarchy_marks_the_highest_leaf(result):
    bold = [t.get_text() for t in plots.gating_tree(result).texts if t.get_weight() == "bold"]

    top = result.isel(node=result["node_delta_y"].argmax("node"))
    assert bold[0].startswith(top["node_marker"].item())
    assert bold[2] == f"{top['node_share'].item():.2%}"


def test_box_plots_show_just_the_confirming_samples(result):
    shown = [dots.get_offsets()[:, 1] for dots in plots.confirmation(result).collections]

    share = 100 * result["share"].sel(direction="rising")[24:]
    np.testing.assert_allclose(np.sort(shown[1]), np.sort(share[result["outcome"][24:] == 1]))
    assert sum(len(d.get_offsets()) for d in plots.named_share(result, "A+").collections) == N
    assert len(plots.named_share(result, "A+", "rising").collections[0].get_offsets()) == 12


def test_a_figure_that_lacks_its_data_says_what_to_run(result):
    with pytest.raises(InputError, match="tsne=True"):
        plots.tsne(result.drop_vars("tsne"))
    with pytest.raises(InputError, match="no confirmation"):
        plots.confirmation(result.assign_attrs(confirmation=""))
    with pytest.raises(InputError, match="no population 'Z'"):
        plots.named_share(result, "Z")


def test_a_deep_tree_is_cut_to_a_page_that_still_leads_to_its_highest_leaf():
    nodes = np.arange(255)
    delta_y = np.where(nodes == 200, 1.1, np.random.default_rng(0).random(255))
    columns = {
        "parent": (nodes - 1) // 2,
        "marker": [f"M{node}" for node in nodes],
        "above": nodes > 0,
        "cutoff": np.ones(255),
        "share": 0.5 ** np.floor(np.log2(nodes + 1)),
        "delta_y": delta_y,
        "is_leaf": nodes > 126,
    }
    tree = xr.Dataset({f"node_{name}": ("node", column) for name, column in columns.items()})
    texts = plots.gating_tree(tree.assign(tree_depth=7)).texts
    shown = {
        text.get_text().split()[0]: text.get_weight() for text in texts if " > " in text.get_text()
    }
    assert len(shown) == 40
    assert {"M2", "M5", "M11", "M24", "M49", "M99"} <= set(shown)
    assert [name for name, weight in shown.items() if weight == "bold"] == ["M200"]
