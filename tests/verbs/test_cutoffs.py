"""`CD3+` means the same in every verb."""

import numpy as np
import pandas as pd
import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.data.cutoffs import CutoffFinder
from cytoscale.execution import Executor
from cytoscale.kernels.cutoffs import marker_cutoff
from cytoscale.kernels.transform import Scale
from cytoscale.store import Store
from cytoscale.verbs.explain.summary import describe, tables
from tests.network.networks import gate_network, ingest_arrays, save_model

QUICK = {"method": "gmm", "components": 12, "cells": 5000, "passes": 0}
NETWORK = [gate_network([1, 1, -1, 1, 0, 0, 0, 0])]
FLOW = Scale("arcsinh", (150,))
MASS = Scale("arcsinh", (5,))


def peaks(levels, shares, sd=0.45, n_cells=40_000):
    rng = np.random.default_rng(0)
    return rng.normal(rng.choice(levels, n_cells, p=shares), sd).astype(np.float32)


@pytest.mark.parametrize("share", [0.001, 0.005, 0.05, 0.5, 0.97])
def test_a_cutoff_parts_two_peaks_of_any_sizes_and_never_one(share):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.45, 200_000).astype(np.float32)
    bright = rng.random(len(noise)) < share
    values = noise + np.float32(3.5) * bright
    called = values > marker_cutoff([values], FLOW)
    assert (called != bright).sum() < 0.05 * min(bright.sum(), (~bright).sum())
    assert np.isnan(marker_cutoff([noise + 7 * share], FLOW))


@pytest.mark.parametrize(
    "change", [lambda v: v.clip(0), lambda v: 700 * v + 900], ids=["zeros", "scaled"]
)
def test_a_cutoff_needs_no_particular_scale(change):
    cutoff = marker_cutoff([change(peaks([0, 3], [0.9, 0.1]))], Scale("none"))
    assert change(np.float32(1)) < cutoff < change(np.float32(2.2))


def test_of_three_peaks_the_deeper_valley_is_taken():
    values = peaks([0.2, 2, 3.6], [0.3, 0.57, 0.13], sd=0.5)
    assert 0.8 < marker_cutoff([values], FLOW) < 1.2


def test_cells_far_below_zero_make_no_cutoff():
    assert np.isnan(marker_cutoff([peaks([0, -30], [0.998, 0.002])], FLOW))


@pytest.mark.parametrize(("counts", "has_cutoff"), [(2, False), (20, True)])
def test_a_few_ion_counts_are_not_positive(counts, has_cutoff):
    ions = np.random.default_rng(0).poisson(counts * (np.arange(4000) % 2))
    assert np.isnan(marker_cutoff([np.arcsinh(ions / 5, dtype="f4")], MASS)) != has_cutoff


@pytest.mark.parametrize("mean", [4, 6, 12, 30])
def test_the_gaps_between_ion_counts_are_no_valleys(mean):
    ions = np.random.default_rng(0).poisson(mean, 4000)
    assert np.isnan(marker_cutoff([np.arcsinh(ions / 5, dtype="f4")], MASS))


def cutoffs_of_gate(cohort, gates, path):
    """Return (sample, marker) cutoffs."""
    rows = gates[["cutoff_gate", "cutoff_marker", "cutoff_batch", "cutoff_value"]].to_pandas()
    rows = rows[rows["cutoff_gate"] == path]
    by_batch = rows.pivot_table("cutoff_value", "cutoff_batch", "cutoff_marker")
    return by_batch.loc[cohort.samples["batch"]].set_axis(cohort.samples.index)


@pytest.mark.parametrize("parent", [None, "T"])
def test_every_verb_uses_the_cutoffs_of_gate(cohort, tmp_path, parent):
    rule, path = "CD8+ CD27- CD19-", f"{parent}/x" if parent else "x"
    gates = cohort.gate(["T: CD3+", f"{path}: {rule}"])
    expected = cutoffs_of_gate(cohort, gates, path)
    assert expected["CD27"].nunique() == 3

    template = cohort.template(**QUICK, gate=parent, markers=["CD27", "CD19", "CD8"], seed=5)
    np.testing.assert_array_equal(template["cutoff"], expected.median()[template["marker"].values])

    cohort.assign()
    cohort.compare("status", gates=[rule])
    members = Store(cohort.path).load("compare")["in_gate"].sel(gate=rule)
    positive = template["median"].to_pandas() > expected.median()[template["marker"].values]
    np.testing.assert_array_equal(members, positive["CD8"] & ~positive["CD27"] & ~positive["CD19"])

    model = save_model(NETWORK, cohort, tmp_path / "model.npz")
    explained = cohort.explain(model=model, gate=parent, populations=[rule], seed=9)
    np.testing.assert_array_equal(explained["named_cutoff"], expected[["CD8", "CD27", "CD19"]])
    whole = gates["count"].sel(gate=parent) if parent else gates["n_cells"]
    counts = explained["named_share"].sel(named=rule) * whole
    np.testing.assert_allclose(counts, gates["count"].sel(gate=path), atol=1e-6)
    assert list(tables(explained)["named_cutoffs"]) == ["sample", "marker", "cutoff"]
    assert "not the markers' cutoffs" in describe(explained)


def test_registered_values_have_cutoffs_of_their_own(cohort):
    raw = cutoffs_of_gate(cohort, cohort.gate("x: CD27+"), "x")["CD27"]
    cohort.register()
    registered = cutoffs_of_gate(cohort, cohort.gate(values="registered"), "x")["CD27"]
    assert registered.std() < raw.std() / 2
    assert cohort.template(**QUICK)["cutoff"].sel(marker="CD27") == registered.median()


def test_a_template_of_one_batch_has_its_cutoffs_and_takes_them_along(cohort, study, tmp_path):
    expected = cutoffs_of_gate(cohort, cohort.gate("x: CD27+"), "x").loc["donor002", "CD27"]
    template = cohort.template(**QUICK, samples=["batch=batch2"], out=tmp_path / "template.npz")
    assert template["cutoff"].sel(marker="CD27") == expected

    other = cytoscale.ingest(study / "donor001.fcs", tmp_path / "other")
    assigned = other.assign(template=tmp_path / "template.npz")
    assert assigned["cutoff"].sel(marker="CD27") == expected


def test_a_model_with_other_transforms_picks_the_cells_of_the_gate(
    cohort, study, simulation, tmp_path
):
    model = save_model(NETWORK, cohort, tmp_path / "model.npz")
    panel = simulation.panel.assign(cofactor=400)
    other = cytoscale.ingest(study / "samples.csv", tmp_path / "other", panel=panel)
    gates = other.gate("CD27+")
    shares = other.explain(model=model, populations=["CD27+"])["named_share"][:, 0]
    np.testing.assert_allclose(shares * gates["n_cells"], gates["count"][:, 0], atol=1e-6)


def two_tubes(folder, batches="aabb"):
    """CD4 is in the first tube and CD19 in the second. CD8 forms one peak."""
    rng = np.random.default_rng(0)
    cells = {}
    for index in range(4):
        bright = rng.random((1500, 4)) < [0.5, 0.3, 0.3, 1]
        cells[f"s{index}"] = rng.normal(0.3 + 3 * bright, 0.3)
        cells[f"s{index}"][:, 1 + index // 2 % 2] = np.nan
    return ingest_arrays(folder, cells, ["CD3", "CD19", "CD4", "CD8"], batch=list(batches))


def test_a_marker_of_one_tube_has_one_cutoff_whatever_is_asked_with_it(tmp_path):
    cohort = two_tubes(tmp_path)

    def find(markers):
        finder = CutoffFinder(Store(cohort.path), Executor(1))
        return finder.find(markers, "raw", None, required=False)

    together = find(["CD8", "CD4", "CD19", "CD3"])
    pd.testing.assert_frame_equal(together, pd.concat([find([m]) for m in together], axis=1))
    assert together.notna().to_numpy().tolist() == [[0, 1, 0, 1], [0, 0, 1, 1]]
    template = cohort.template(**QUICK, samples=["batch=a"])
    np.testing.assert_array_equal(template["cutoff"], together.loc["a", ["CD3", "CD4", "CD8"]])


def test_a_marker_without_a_cutoff_has_no_sign_in_any_verb(tmp_path):
    cohort = two_tubes(tmp_path)
    model = save_model([gate_network([1, 0])], cohort, tmp_path / "model.npz")
    assert not any("CD8+" in n or "CD8-" in n for n in cohort.template(**QUICK)["name"].values)
    cohort.assign()
    for attempt in (
        lambda: cohort.gate("CD8+"),
        lambda: cohort.compare("batch", gates=["CD8+"]),
        lambda: cohort.explain(model=model, populations=["CD8+"]),
    ):
        with pytest.raises(CytoscaleError, match="CD8 has no separate positive and negative cells"):
            attempt()

    explained = cohort.explain(model=model, inside=True)
    assert explained["named"].to_numpy().tolist() == ["T"]
    assert "no cutoff for CD8" in describe(explained)


def test_other_batches_make_the_names_stale(tmp_path):
    two_tubes(tmp_path).template(**QUICK)
    cohort = two_tubes(tmp_path, batches="abab")
    assert "'batch'" in Store(cohort.path).why_stale("template")
