import io
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cytoscale
from cytoscale import plots
from cytoscale.errors import InputError
from cytoscale.verbs.assign.figures import relative_errors


@pytest.fixture(scope="module")
def cohort(ingested, tmp_path_factory):
    cohort = cytoscale.open(shutil.copytree(ingested, tmp_path_factory.mktemp("plots") / "s"))
    cohort.register()
    cohort.template(method="gmm", components=8, cells=3000, passes=0)
    return cohort


@pytest.fixture(scope="module")
def assigned(cohort):
    return cohort.assign(values="raw", name="before"), cohort.assign()


def test_correlations_are_pearsons_in_the_groups_order(cohort, assigned):
    batches = cohort.samples["batch"]
    ax = plots.correlation_heatmap(assigned[0], groups=batches)
    sizes = assigned[0]["size"].sel(sample=batches.sort_values(kind="stable").index)
    assert_allclose(ax.images[0].get_array(), np.corrcoef(sizes))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["batch1", "batch2", "batch3"]


def test_relative_rmse_is_a_ratio_of_distances_to_the_reference(assigned):
    before = assigned[0]
    halfway = (before["median"] + before["median"].sel(sample="control1", drop=True)) / 2
    assert_allclose(
        relative_errors(before, before.assign(median=halfway), "control1") / [0.5, 1], 1, 1e-4
    )


def test_a_gates_shares_are_counted_on_both_kinds_of_values(cohort):
    cubes = [cohort.transformed(kind).sel(sample=["donor002"]) for kind in ("raw", "registered")]
    figure = plots.gate_comparison(*cubes, {"CD3": (3.5, np.inf), "CD4": (2, np.inf)})
    inside = [((c.sel(marker="CD3") >= 3.5) & (c.sel(marker="CD4") >= 2)).sum() for c in cubes]
    assert_allclose(figure.axes[2].collections[0].get_offsets()[0], np.array(inside) / 26)


def test_the_other_figures_render_and_refuse_unknown_names(cohort, assigned):
    pair = "donor002", "control1"
    drawn = [
        plots.evidence_heatmap(cohort.result("register"), "study"),
        plots.qc_dots(assigned[0], ["CD3", "CD4"], standard=["control1"]),
        plots.movement(*assigned, "CD3", *pair, curve=True),
        plots.relative_rmse(*assigned, "control1"),
        plots.cluster_gating(assigned[1], "CD3", "CD4", ["$T$: CD3>2"]),
        plots.stacked_histograms(cohort.transformed("raw"), cohort.cube, "CD3"),
    ]
    for drawing in drawn:
        drawing.figure.savefig(io.BytesIO(), dpi=20)
    with pytest.raises(InputError, match="Did you mean 'CD3'"):
        plots.movement(*assigned, "cd3", *pair)
