import numpy as np
import pandas as pd
import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.fcs import open_fcs, write_fcs
from cytoscale.simulate import POPULATIONS, Simulation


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
    with pytest.raises(CytoscaleError, match="`cells`"):
        cohort.template(method="gmm", components=500, cells=100)


def test_a_rare_population_in_one_file_gets_a_cluster_of_its_own(tmp_path):
    Simulation(samples=4, cells=100_000, controls=False, instrument="mass").write(tmp_path)
    source = open_fcs(tmp_path / "donor003.fcs")
    events, rows = source.read(0, 100_000), np.arange(70_000, 70_040)
    events[rows] = 5 * np.sinh(np.random.default_rng(0).normal([3, 0.8] * 6, 0.3, (40, 12)))
    write_fcs(tmp_path / "donor003.fcs", [events], len(events), source.channels)
    cohort = cytoscale.ingest(tmp_path / "samples.csv", tmp_path / "store")

    cohort.template(components=15, cells=10_000)
    counts = cohort.assign()["count"].sum("sample")

    (label,) = np.unique(cohort.dataset["cluster"].sel(sample="donor003")[rows])
    assert counts.sel(cluster=label) == 40


def test_a_template_is_fitted_on_the_chosen_samples_only(cohort):
    template = cohort.template(samples=["batch=batch2"], components=5)
    chosen = cohort.cube.sel(sample=cohort.cube["batch"] == "batch2").mean(["sample", "cell"])
    np.testing.assert_allclose(template["mean"].dot(template["weight"]), chosen, atol=0.01)
    assert abs(chosen - cohort.cube.mean(["sample", "cell"])).max() > 0.1


@pytest.mark.parametrize("cells", [15, 40, 300])
def test_a_tiny_cohort_gives_a_usable_template(tmp_path, cells):
    sheet = Simulation(samples=1, cells=cells, controls=False, instrument="mass").write(tmp_path)
    cohort = cytoscale.ingest(sheet, tmp_path / "store")
    cohort.template()
    assert cohort.assign()["size"].sum() == pytest.approx(cells)


@pytest.mark.parametrize("components", [1, 60])
def test_the_clusters_do_not_depend_on_how_many_components_start(tmp_path, components):
    sheet = Simulation(samples=3, cells=3000, batches=1, controls=False).write(tmp_path)
    template = cytoscale.ingest(sheet, tmp_path / "store").template(components=components)
    assert template.sizes["cluster"] == len(POPULATIONS)
