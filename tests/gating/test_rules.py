import logging
import subprocess
import sys

import numpy as np
import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.cli import main
from cytoscale.runner import run_verb
from cytoscale.simulate import PLANTED, PLANTED_RULE, POPULATIONS
from cytoscale.store import Store
from cytoscale.study_file import read_study_file
from cytoscale.verbs.gate.rules import read_rule
from tests.gating.files import cohort_of, measured, members


def _values(cohort, sample, kind="raw"):
    cells = cohort.transformed(kind).sel(sample=sample).to_pandas()
    return cells[: cohort.samples.loc[sample, "n_cells"]]


def test_automatic_cutoffs_find_the_true_populations(cohort, simulation):
    cohort.gate(["T: CD3+", "T/helper: CD4+ CD8-", PLANTED_RULE])
    helpers = [index for index, name in enumerate(POPULATIONS) if "CD4 T" in name]
    labels = np.concatenate([simulation.labels(sample) for sample in cohort.samples.index])
    valid = np.arange(cohort.samples["n_cells"].max()) < cohort.samples[["n_cells"]].to_numpy()
    for gate, truth in [("helper", np.isin(labels, helpers)), (PLANTED_RULE, labels == PLANTED)]:
        found = cohort.in_gate(gate).to_numpy()[valid]
        assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.99


def test_cutoffs_agree_with_the_hipc_teams_gates(real_data, tmp_path):
    folder = real_data / "cohorts/hipc_tcell"
    cohort = cytoscale.ingest(folder / "samples.csv", tmp_path / "s", panel=folder / "panel.csv")
    cohort.gate(["a: CD4- CD8+", "b: CD4+ CD8-"])
    for sample in cohort.samples.index:
        # Five gates are of CD8 T cells, and five of CD4 T cells.
        first = np.load(folder / f"gates/{sample}.npy") <= 5
        halves = [members(cohort, gate, sample) for gate in "ab"]
        assert max(np.mean(half == first) for half in halves) > 0.95


def test_a_parent_with_one_side_takes_the_cutoff_of_all_cells(cohort):
    counts = cohort.gate(["T: CD3+", "T/again: CD3+", "T/B: CD19+"])["count"].sum("sample")
    assert counts[1] > 0.999 * counts[0]
    assert counts[2] < 0.001 * counts[0]


def test_ranges_and_polygons_hold_exactly_their_cells(cohort):
    rules = {"mid": "1 < CD3 <= 3.5, CD4>=0.3", "mid/corner": "CD3, CD8 in (0, 0) (4, 0) (0, 4)"}
    result = cohort.gate(rules=rules)
    cells = _values(cohort, "donor002")
    mid = (cells["CD3"] > 1) & (cells["CD3"] <= 3.5) & (cells["CD4"] >= 0.3)
    corner = mid & (cells["CD8"] > 0) & (cells["CD3"] + cells["CD8"] < 4)
    np.testing.assert_array_equal(members(cohort, "mid", "donor002"), mid)
    np.testing.assert_array_equal(members(cohort, "Corner", "donor002"), corner)
    assert list(result["count"].sel(sample="donor002")) == [mid.sum(), corner.sum()]


@pytest.mark.parametrize(
    "rule",
    [
        "cd3+cd4-",
        "CD3⁺ CD4⁻",
        "CD3 +\xa0CD4 –",
        "CD3+/CD4-",
        "CD3+ and CD4-",
        " CD4−; CD3+ ",
        "FL1-A+ FL5-A-",
    ],
)
def test_rules_read_alike_however_they_are_typed(ingested, rule):
    store = Store(ingested)
    assert read_rule(store, rule).in_words(store) == "CD3+ CD4-"


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ("CD33+", "Did you mean 'CD3'"),
        ("CD3>2,5", "Cannot read"),
        ("CD3>1000", r"write 2\.596"),
        ("CD3, CD4 in (0, 0) (1, 1) (2, 2)", "not in line"),
        ("CD3, CD5 in (0, 0) (1, 1) (2, 0)", "no marker 'CD5'"),
        ("lymphs/T: CD3+", "no gate 'lymphs'"),
        ("qualty", "or quality"),
        ("my-gates.wspt", "not a .wsp or .xml file"),
        ([], "no gates yet"),
        (["a: CD3>1", "b: CD3>2", "a/x: CD4>1", "b/x: CD4>1", "x/y: CD8>1"], "one of a/x, b/x"),
    ],
)
def test_mistakes_are_explained(cohort, gates, message):
    with pytest.raises(CytoscaleError, match=message):
        cohort.gate(gates)


def test_a_marker_with_one_peak_has_no_cutoff_and_a_broken_value_no_gate(tmp_path):
    events = measured(3000)
    events[:, 0] = np.random.default_rng(0).normal(1e5, 1e4, 3000)
    events[:10, 0] = np.nan
    cohort = cohort_of(tmp_path, {"a": events, "empty": events[:0]})
    with pytest.raises(CytoscaleError, match="FSC-A has no separate positive"):
        cohort.gate("FSC-A+")
    counts = cohort.gate(["FSC-A>1e5", "FSC-A<=1e5", "FL1-A+", "quality"])["count"]
    assert counts[0, :2].sum() == 2990
    assert not counts[1].any()


def test_gates_are_added_changed_and_removed(cohort):
    cohort.gate("T: CD3+")
    cohort.gate("B: CD19+")
    assert main(["gate", str(cohort.path), "--parent", "t", "h: CD4+"]) == 0
    before = cohort.result("gate")
    assert list(before["gate"]) == ["T", "T/h", "B"]
    after = cohort.gate("T: CD3>3.6")
    assert list((after["count"] == before["count"]).all("sample")) == [False, False, True]
    assert list(cohort.gate(remove="T")["gate"]) == ["B"]
    assert not cohort.gate(remove="B").sizes["gate"]


def test_gates_are_counted_before_and_after_registration(cohort):
    before = cohort.gate("bright: CD3>3.6")
    cohort.register()
    after = cohort.gate(values="registered", name="after")
    for kind, name in [("raw", None), ("registered", "after")]:
        expected = _values(cohort, "donor001", kind)["CD3"] > 3.6
        np.testing.assert_array_equal(members(cohort, "bright", "donor001", name), expected)
    controls = cohort.samples["control"].to_numpy()
    spreads = [(r["count"][:, 0] / r["n_cells"])[controls].std() for r in (before, after)]
    assert spreads[1] < spreads[0] / 2
    assert list(cohort.gate(["bright: CD3>3.5", "new: CD4>2"])["reads"]) == ["raw", "registered"]


def test_a_study_file_keeps_names_and_is_done_the_second_time(study, tmp_path, caplog):
    file = tmp_path / "study.toml"
    text = f"""
        store = "s.zarr"
        [ingest]
        input = "{study / "samples.csv"}"
        [gate]
        gates = "quality"
        [gate.rules]
        "T cells" = "CD3+"
        "T cells/CD4-low" = "CD4<1"
        [register]
        gate = "T cells"
    """
    for name in ("CD4-low", "Rest"):
        file.write_text(text.replace("CD4-low", name))
        store, _, stages = read_study_file(file, {})
        with caplog.at_level(logging.INFO):
            _, gates, _ = (run_verb(store, stage) for stage in stages[:3])
        assert list(gates["gate"]) == ["quality", "T cells", f"T cells/{name}"]
    assert "register (already done)" in caplog.text

    file.write_text(text.replace('gates = "quality"', 'gates = ["w.wsp"]\nvalues = "registered"'))
    _, register, gate, *_ = read_study_file(file, {}).stages
    assert (register.verb, gate.gates) == ("register", [str(tmp_path / "w.wsp")])


def test_a_rule_deleted_from_one_of_several_tables_leaves_the_store(cohort, tmp_path):
    file = tmp_path / "study.toml"
    for name in ("old", "new"):
        tables = f"""
            [[gate]]
            gates = ["quality", "T: CD3>2"]
            parent = "quality"
            [[gate]]
            gates = "T/{name}: CD4>2"
        """
        file.write_text(f'store = "{cohort.path}"\n{tables}')
        store, _, stages = read_study_file(file, {})
        _, gates = (run_verb(store, stage) for stage in stages[:2])
        assert list(gates["gate"]) == ["quality", "quality/T", f"quality/T/{name}"]


def test_rules_and_quality_do_not_load_flowkit(cohort):
    code = f"cytoscale.open({str(cohort.path)!r}).gate(['CD3+', 'quality'])"
    check = "assert not {'flowkit', 'scipy.stats'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import cytoscale, sys; {code}; {check}"], check=True)
