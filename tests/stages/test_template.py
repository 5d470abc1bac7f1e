import numpy as np
import pandas as pd
import pytest

from cytoscale import CytoscaleError


def test_clusters_follow_the_simulated_populations(cohort, simulation):
    cohort.register()
    cohort.template(components=25, cells=20_000)
    cohort.assign()
    clusters = cohort.dataset["cluster"].to_numpy()
    truth = np.concatenate([simulation.labels(sample) for sample in cohort.samples.index])
    overlap = pd.crosstab(clusters[clusters > 0], truth)
    assert overlap.max(axis=1).sum() / len(truth) > 0.98


def test_passes_over_every_cell_reproduce_the_cohorts_moments(cohort):
    template = cohort.template(method="gmm", components=5, cells=500, passes=1)
    mean = cohort.cube.sel(marker=template["marker"]).astype(float).mean(["sample", "cell"])
    np.testing.assert_allclose(template["mean"].dot(template["weight"]), mean, atol=1e-4)


def test_markers_can_be_chosen_in_any_spelling(cohort):
    template = cohort.template(components=3, cells=1000, markers=["cd4", "CD-8"])
    assert list(template["marker"]) == ["CD4", "CD8"]
    with pytest.raises(CytoscaleError, match=r"no marker 'CD199'\. Did you mean 'CD19'"):
        cohort.template(markers=["CD199"])


def test_too_few_cells_are_refused(cohort):
    with pytest.raises(CytoscaleError, match="--cells"):
        cohort.template(method="gmm", components=500, cells=100)
