"""Stages that are limited to a gate, and gates as populations."""

import shutil

import numpy as np
import pandas as pd
import pytest
from flowio import FlowData
from scipy.stats import gmean

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.simulate import PLANTED_RULE
from cytoscale.store import Store
from tests.gating.files import (
    OTHER_SPILL,
    box,
    cohort_of,
    measured,
    members,
    population,
    sample,
    workspace,
)

GATES = ["T: CD3>2", "T/CD8 T: CD8>2", "B: CD19>2"]
SMALL = {"method": "gmm", "components": 5, "cells": 5000}


@pytest.fixture(scope="module")
def clustered_once(ingested, tmp_path_factory):
    cohort = cytoscale.open(shutil.copytree(ingested, tmp_path_factory.mktemp("gated") / "s"))
    cohort.gate(GATES)
    cohort.template(gate="T", **SMALL)
    cohort.assign()
    return cohort.path


@pytest.fixture
def clustered(clustered_once, tmp_path):
    return cytoscale.open(shutil.copytree(clustered_once, tmp_path / "clustered.zarr"))


def _stale(cohort):
    store = Store(cohort.path)
    return {result for result in store.records if store.why_stale(result)}


def test_assign_follows_the_templates_gate_or_one_beneath_it(clustered):
    assert (clustered.result("template")["mean"].sel(marker="CD3") > 2).all()
    np.testing.assert_array_equal(clustered.dataset["cluster"] > 0, clustered.in_gate("T"))
    clustered.assign(gate="CD8 T")
    np.testing.assert_array_equal(clustered.dataset["cluster"] > 0, clustered.in_gate("CD8 T"))
    with pytest.raises(CytoscaleError, match="not that gate or one beneath it"):
        clustered.assign(gate="B")


def test_only_what_rests_on_a_changed_gate_goes_stale(clustered):
    clustered.compare("status", gates=["B"])
    clustered.gate(["T/CD8 T: CD8>2.5", "quality"], replace=False)
    assert not _stale(clustered)
    clustered.gate("B: CD19>2.5")
    assert _stale(clustered) == {"compare"}
    clustered.gate("T: CD3>2.5")
    assert _stale(clustered) == {"template", "assign", "compare"}
    with pytest.raises(CytoscaleError, match="the gate 'T' has changed"):
        clustered.assign()
    clustered.gate(GATES)
    assert not _stale(clustered)


def test_a_saved_template_gets_the_same_gate_or_refuses(clustered, cohort, tmp_path):
    clustered.template(gate="T", out=tmp_path / "t.npz", **SMALL)
    with pytest.raises(CytoscaleError, match=r"fitted in the gate 'T' \(CD3>2.*lacks"):
        cohort.assign(template=tmp_path / "t.npz")
    cohort.gate(["T: CD3>1", "mine: cd3 > 2.0"])
    with pytest.raises(CytoscaleError, match="is not that gate"):
        cohort.assign(template=tmp_path / "t.npz")
    counts = cohort.assign(template=tmp_path / "t.npz", gate="mine")["count"]
    np.testing.assert_array_equal(counts, clustered.result("assign")["count"])


def test_registration_is_fitted_in_the_gate_and_moves_every_cell(tmp_path, caplog):
    # The cells in the gate are alike in both batches but for a gain. The debris is not.
    rng, names = np.random.default_rng(0), ["FSC-A", "FL1-A", "FL2-A"]
    samples = {}
    for name, gain, debris in [("a", 1, 3000), ("b", 2, 30)]:
        size = np.repeat([1e5, 1e3], 3000)
        light = np.repeat([3000 * gain, debris], 3000)[:, None] * rng.lognormal(0, 0.3, (6000, 2))
        samples[name] = np.column_stack([size, light]).astype("f4")
    cohort_of(tmp_path, samples, names=names, spill=None)
    sheet = pd.DataFrame({"file": sorted((tmp_path / "data").iterdir()), "batch": ["1", "2"]})
    cohort, other = (cytoscale.ingest(sheet, tmp_path / name) for name in ("s", "other"))
    cohort.gate("cells: FSC-A>1e4")
    cohort.register(gate="cells", reference="2", out=tmp_path / "r.npz")
    moved = cohort.dataset["registered"].to_numpy()
    np.testing.assert_allclose(np.median(moved[:, :3000, 1:], axis=1), 6000, rtol=0.04)
    np.testing.assert_allclose(np.median(moved[0, 3000:, 1:]), 6000, rtol=0.04)
    assert np.isfinite(moved).all()
    with pytest.raises(CytoscaleError, match="fitted in the gate 'cells'"):
        other.register(target=tmp_path / "r.npz")

    cohort.gate("bright: FL1-A>4")
    with pytest.raises(CytoscaleError, match="registration cannot use it"):
        cohort.register(gate="bright")
    cohort.gate("cells: FSC-A>2e4")
    assert "register" in _stale(cohort)
    assert "So are the gates that read it: bright. Run `cytoscale register`" in caplog.text
    cohort.register(gate="cells")
    with pytest.raises(CytoscaleError, match=r"The gate 'bright' .* is stale"):
        cohort.in_gate("bright")
    cohort.gate()
    assert not _stale(cohort)


def test_gates_are_compared_as_shares_of_their_parents_without_clusters(cohort):
    counts = cohort.gate(["T: CD3+", "T/planted: CD8+ CD27- CD94+", "quality"])["count"].to_pandas()
    table = cohort.compare("status", measure="abundance", ignore_batch=True).set_index("population")
    assert list(table.index) == ["T/planted", "T"]
    assert list(table["significant"]) == [True, False]
    share, status = counts["T/planted"] / counts["T"], cohort.samples["status"]
    groups = [share[status == group] for group in ("case", "healthy")]
    assert table["fold"].iloc[0] == pytest.approx(gmean(groups[0]) / gmean(groups[1]), rel=0.1)
    tested = 2 ** Store(cohort.path).load("compare")["log2_share"].sel(population="T/planted")
    np.testing.assert_allclose(np.sort(tested), np.sort(np.concatenate(groups)), atol=5e-4)


def test_clusters_are_counted_again_within_a_narrower_gate(clustered):
    table = clustered.compare("status", gate="CD8 T", gates=["CD27>2"])
    narrowed = Store(clustered.path).load("compare")
    clustered.assign(gate="CD8 T")
    pd.testing.assert_frame_equal(table, clustered.compare("status", gates=["CD27>2"]))
    assert "T" not in narrowed["population"]


def test_a_model_keeps_to_its_gate_and_explain_names_the_gate_that_matters(cohort):
    gates = cohort.gate(["T: CD3+", "T/helper: CD4+", f"planted: {PLANTED_RULE}", "B: CD19+"])
    cohort.train("status", positive="case", gate="T", folds=2, members=1, epochs=60)
    assert list(cohort.predict()["n_cells"]) == list(gates["count"].sel(gate="T"))
    result = cohort.explain(repeats=1)
    delta_y = cohort.dataset["delta_y"].compute()
    np.testing.assert_array_equal(delta_y.notnull(), cohort.in_gate("T"))
    study = delta_y.where(cohort.in_gate("planted"))[~cohort.samples["control"].to_numpy()]
    assert result["gate_delta_y"].sel(gate="planted") == pytest.approx(float(study.mean()), 1e-4)
    assert result["gate_delta_y"].idxmax() == "planted"
    assert "gate nearest the rising population is planted" in result._repr_html_()


def test_a_cluster_gives_the_same_gates_as_threads(tmp_path):
    from distributed import Client

    pytest.importorskip("flowkit")
    entry = sample("a.fcs", 70_000, population("w", box(("Comp-FL2-A", 900))), matrix=OTHER_SPILL)
    gates = [workspace(tmp_path / "w.wsp", entry), "w/bright: FL1-A+", "quality"]
    cohort = cohort_of(tmp_path, {"a": measured(70_000)})
    alone = cohort.gate(gates, workers=1, name="alone")
    with Client(n_workers=2, processes=False, dashboard_address=None):
        assert cohort.gate(gates).identical(alone)


@pytest.mark.parametrize("format_", ["fcs", "csv", "h5ad"])
def test_exports_hold_membership_and_trace_each_cell_to_its_row(tmp_path, format_):
    events = measured(70_000)
    cohort = cohort_of(tmp_path, {"a": events, "b": events[:50] * 0}, spill=None)
    cohort.gate(["big: FSC-A>1.9e5", "big/odd, bright: FL1-A>3"])
    path = cohort.export(tmp_path / "out", format=format_, gate="big")["path"].iloc[0]
    if format_ == "fcs":
        data = FlowData(path)
        table = pd.DataFrame(data.as_array(preprocess=False), columns=data.pnn_labels)
    elif format_ == "csv":
        table = pd.read_csv(path)
    else:
        data = pytest.importorskip("anndata").read_h5ad(path)
        table = data.to_df("raw").join(data.obs).rename(columns={"cell": "source_row"})
    rows = np.flatnonzero(events[:, 0] > 1.9e5)
    np.testing.assert_array_equal(table["source_row"], rows)
    np.testing.assert_array_equal(table["FL2-A"], events[rows, 2])
    inner = members(cohort, "odd, bright", "a")[rows]
    np.testing.assert_array_equal(table["gate_big_odd_bright"], inner)


def test_rows_beyond_float32_take_two_columns(tmp_path, monkeypatch):
    monkeypatch.setattr("cytoscale.verbs.export.gate_columns.EXACT_ROWS", 200)
    monkeypatch.setattr("cytoscale.verbs.export.gate_columns.ROW_SPLIT", 100)
    cohort = cohort_of(tmp_path, {"a": measured(500)})
    cohort.gate("big: FSC-A>1e5")
    table = pd.read_csv(cohort.export(tmp_path / "out", format="csv", gate="big")["path"].iloc[0])
    rows = 100 * table["source_row_e7"] + table["source_row"]
    np.testing.assert_array_equal(rows, np.flatnonzero(members(cohort, "big", "a")))
