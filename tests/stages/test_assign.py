import numpy as np
import pytest
from scipy.special import softmax

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.kernels.mixture import Mixture
from cytoscale.simulate import Simulation
from tests.kernels.test_mixture import log_densities

QUICK = {"method": "gmm", "components": 12, "cells": 5000, "passes": 1}


def test_labels_sizes_and_medians_match_scipy_on_a_sample_of_several_blocks(tmp_path):
    sheet = Simulation(samples=3, cells=[140_000, 50, 0], markers=8, controls=False).write(tmp_path)
    cohort = cytoscale.ingest(sheet, tmp_path / "store")
    template, result = cohort.template(**QUICK), cohort.assign()
    mixture = Mixture(*(template[name].to_numpy() for name in ("weight", "mean", "covariance")))

    for sample, n_cells in [("donor001", 140_000), ("donor002", 50)]:
        cells = cohort.cube.sel(sample=sample, marker=template["marker"])[:n_cells].to_numpy()
        expected = softmax(log_densities(mixture, cells), axis=1)
        labels = cohort.dataset["cluster"].sel(sample=sample).to_numpy()
        labels, padding, found = labels[:n_cells], labels[n_cells:], result.sel(sample=sample)

        assert (expected[range(n_cells), labels - 1] > expected.max(axis=1) - 2e-4).all()
        assert (padding == -1).all()
        np.testing.assert_allclose(found["size"], expected.sum(axis=0), rtol=1e-4, atol=1e-3)
        for cluster in np.unique(labels):
            members, summary = cells[labels == cluster], found.sel(cluster=cluster)
            assert summary["count"] == len(members)
            np.testing.assert_allclose(summary["median"], np.median(members, axis=0), atol=0.02)
    assert not result["size"].sel(sample="donor003").any()


def test_a_saved_template_labels_another_store_by_marker_name(cohort, study, simulation, tmp_path):
    cohort.template(**QUICK, out=tmp_path / "template.npz")
    cohort.assign()
    panel = simulation.panel[::-1].assign(cofactor=300, marker=lambda p: p["marker"].str.lower())
    other = cytoscale.ingest(study / "donor002.fcs", tmp_path / "other", panel=panel)

    other.assign(template=tmp_path / "template.npz")

    ours = cohort.dataset["cluster"].sel(sample="donor002")[:2600]
    np.testing.assert_array_equal(other.dataset["cluster"][0], ours)


def test_a_template_refuses_values_of_another_kind(cohort, study, tmp_path):
    cohort.register()
    cohort.template(**QUICK, out=tmp_path / "template.npz")
    other = cytoscale.ingest(study / "samples.csv", tmp_path / "other")
    with pytest.raises(CytoscaleError, match="cytoscale register"):
        other.assign(template=tmp_path / "template.npz")
    other.register(anchor="consensus")
    with pytest.raises(CytoscaleError, match="another target"):
        other.assign(template=tmp_path / "template.npz")


def test_results_before_and_after_registration_sit_side_by_side(cohort):
    cohort.register()
    cohort.template(**QUICK)
    after, before = cohort.assign(), cohort.assign(values="raw", name="before")

    def drift(result):
        largest = result.sel(cluster=result["count"].min("sample").idxmax())
        return largest["median"].std("sample").mean()

    assert drift(after) < drift(before) / 2
    assert {"cluster", "cluster_before"} <= set(cohort.dataset)
    assert cohort.result("assign", "before").identical(before)
