import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.cli import main
from cytoscale.data.gates import find_mask, gates_to_test
from cytoscale.kernels.regions import in_polygon
from cytoscale.store import Store
from tests.gating import files
from tests.gating.files import (
    OTHER_SPILL,
    SPILL,
    boolean,
    box,
    cohort_of,
    ellipse,
    gating_ml,
    measured,
    members,
    polygon,
    population,
    sample,
    workspace,
)

flowkit = pytest.importorskip("flowkit")

EVENTS = measured(3000)
LARGE = population("large", box(("FSC-A", 5e4)))


@pytest.fixture
def one(tmp_path):
    return cohort_of(tmp_path, {"a": EVENTS}, TIMESTEP="0.01")


def test_every_gating_ml_compliance_result_matches(real_data, tmp_path):
    folder, matched = real_data / "fcs/gatingml", set()
    cohort = cytoscale.ingest(folder / "data1.fcs", tmp_path / "store.zarr")
    for file in sorted((folder / "gates").glob("*.xml")):
        for path in cohort.gate(file, replace=True)["gate"].to_numpy():
            name = path.rpartition("/")[2].replace("ParRectangle1", "ParQuadRect")
            truth = np.loadtxt(folder / f"truth/Results_{name}.txt", dtype=int)
            np.testing.assert_array_equal(members(cohort, path, "data1"), truth, file.name)
            matched.add(name)
    assert len(matched) == 51


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("simple_diamond_example_quad_gate", [49_671, 50_596, 50_330, 49_403]),
        ("test_data_diamond_biex_rect", [50_605]),
        ("test_data_diamond_asinh_rect", [50_559]),
        ("single_ellipse_51_events", [51]),
    ],
)
def test_real_workspaces_give_flowjos_counts(real_data, tmp_path, name, counts):
    store, folder = str(tmp_path / "store.zarr"), real_data / "fcs/flowjo"
    assert main(["ingest", str(folder), store]) == 0
    assert main(["gate", store, str(folder / f"{name}.wsp")]) == 0
    assert main(["export", store, str(tmp_path / "out"), "--format", "tables"]) == 0
    table = pd.read_csv(tmp_path / "out/gate_counts.csv")
    assert list(table) == ["sample", "gate", "count"]
    assert list(table["count"]) == counts
    assert list(pd.read_csv(tmp_path / "out/gate_statistics.csv")["flowjo_count"]) == counts


def _tree(shift):
    corners = [(500 + shift, -300), (4e4, -300), (4e4, 3e3), (2e3, 900)]
    return population(
        "cells",
        box(("FSC-A", 2e4, 1.9e5)),
        population(
            "one",
            polygon("Comp-FL1-A", "Comp-FL2-A", corners),
            population("dim", box(("Comp-FL3-A", 700), inside=0)),
        ),
        population("round", ellipse("Comp-FL2-A", "Comp-FL3-A")),
        population("early", box(("Time", 2.005, 500))),
        boolean("OrNode", "either", ["cells/one/dim", "cells/round"]),
        boolean("AndNode", "both", ["cells/one", "cells/early"]),
        boolean("NotNode", "rest", ["cells/one"], population("two", box(("Comp-FL2-A", 1e3)))),
    )


@pytest.mark.parametrize("ingested_with", ["file", "none", "an export"])
def test_a_workspaces_own_matrices_give_flowkits_cells(tmp_path, ingested_with):
    sizes, matrices = {"a": 70_000, "b": 2000}, {"a": SPILL, "b": OTHER_SPILL}
    paths = [
        files.fcs(tmp_path / f"data/{name}.fcs", measured(n, n), TIMESTEP="0.01")
        for name, n in sizes.items()
    ]
    entries = [sample(f"{s}.fcs", n, _tree(n / 100), matrix=matrices[s]) for s, n in sizes.items()]
    file = workspace(tmp_path / "w.wsp", *entries)
    compensation = ingested_with.replace("an export", "file")
    cohort = cytoscale.ingest(tmp_path / "data", tmp_path / "s.zarr", compensation=compensation)
    if ingested_with == "an export":
        cohort.export(tmp_path / "out")
        cohort = cytoscale.ingest(tmp_path / "out", tmp_path / "again.zarr")
    result = cohort.gate(file)

    theirs = flowkit.Workspace(str(file), [str(path) for path in paths])
    theirs.analyze_samples(use_mp=False)
    assert result.sizes["gate"] == 9
    for name in sizes:
        for path in result["gate"].to_numpy():
            expected = theirs.get_gate_membership(f"{name}.fcs", path.rpartition("/")[2])
            assert 0 < expected.sum() == result["count"].sel(sample=name, gate=path)
            np.testing.assert_array_equal(members(cohort, path, name), expected)


@pytest.mark.parametrize("matrix", [None, OTHER_SPILL])
def test_a_bare_detector_means_uncompensated_values_to_the_last_event(one, tmp_path, matrix):
    # The bounds are values that many events have, so that rounding would move some across.
    gates = [population(str(low), box(("FL2-A", low, low + 50))) for low in range(0, 100, 10)]
    entry = sample("a.fcs", 3000, *gates, matrix=matrix)
    counts = one.gate(workspace(tmp_path / "w.wsp", entry))["count"][0]
    raw = EVENTS[:, 2]
    assert list(counts) == [((raw >= low) & (raw < low + 50)).sum() for low in range(0, 100, 10)]


@pytest.mark.parametrize("low", [0, -1024])
def test_an_ellipse_lies_on_the_scale_of_its_compensated_axis(one, tmp_path, low):
    linear = ("linear", {"minRange": low, "maxRange": 8192 + low})
    scales = files.SCALES | {"Comp-FL2-A": linear, "Comp-FL3-A": linear}
    gate = population("e", ellipse("Comp-FL2-A", "Comp-FL3-A"))
    one.gate(
        workspace(tmp_path / "w.wsp", sample("a.fcs", 3000, gate, matrix=SPILL, scales=scales))
    )
    x, y = ((EVENTS[:, 1:4] @ np.linalg.inv(SPILL))[:, 1:].T - low) / 32
    expected = np.hypot((x - 150) / 50, (y - 120) / 30) < 1
    assert expected.sum() > 30
    assert (members(one, "e", "a") != expected).sum() <= 1


def test_a_workspace_that_flowkit_exports_gives_flowkits_cells(one, tmp_path, caplog):
    strategy, source = flowkit.GatingStrategy(), flowkit.Sample(str(tmp_path / "data/a.fcs"))
    strategy.add_comp_matrix("m", flowkit.Matrix(OTHER_SPILL, files.DETECTORS))
    strategy.add_transform("t", flowkit.transforms.LogicleTransform(262144, 1, 4.5, 0))
    axes = [flowkit.Dimension(name, "m", "t") for name in files.DETECTORS[:2]]
    corners = [(0.1, 0.1), (0.9, 0.2), (0.6, 0.7)]
    strategy.add_gate(flowkit.gates.PolygonGate("p", axes, corners), ("root",))
    with (tmp_path / "w.wsp").open("wb") as file:
        flowkit._utils.wsp_utils.export_flowjo_wsp(strategy, "all", [source], file)
    one.gate(tmp_path / "w.wsp")
    expected = strategy.gate_sample(source).get_gate_membership("p")
    assert expected.sum() > 300
    np.testing.assert_array_equal(members(one, "p", "a"), expected)
    assert "another number of events" not in caplog.text


@pytest.mark.parametrize("in_matrix", ["PE/Cy7-A", "PE_Cy7-A"])
def test_a_channel_with_a_slash_is_compensated_on_a_log_scale(tmp_path, in_matrix):
    names = [name.replace("FL2-A", "PE/Cy7-A") for name in files.NAMES]
    cohort = cohort_of(tmp_path, {"a": EVENTS}, names=names)
    log = ("log", {"offset": 1, "decades": 5})
    corners = [(10, 10), (1e5, 10), (1e5, 1e5)]
    gate = population("g", polygon("Comp-FL1-A", "Comp-PE_Cy7-A", corners))
    entry = sample("a.fcs", 3000, gate, matrix=OTHER_SPILL, scales={"FL1-A": log, "PE_Cy7-A": log})
    cohort.gate(workspace(tmp_path / "w.wsp", entry.replace("FL2-A", in_matrix)))
    x, y, _ = np.linalg.solve(OTHER_SPILL.T, EVENTS[:, 1:4].T)
    np.testing.assert_array_equal(members(cohort, "g", "a"), (y > 10) & (y < x))


def test_a_namesake_from_another_acquisition_gets_no_gate(tmp_path):
    cohort = cohort_of(tmp_path, {"a": EVENTS, "b": EVENTS}, BTIM="09:00:00", DATE="01-JAN-1900")
    entries = [
        sample(name, 3000, LARGE, BTIM=start, DATE="02-MAY-2024")
        for name, start in [("a.fcs", "09:00:00"), ("b.fcs", "15:30:00")]
    ]
    assert list(cohort.gate(workspace(tmp_path / "w.wsp", *entries))["drawn"][:, 0]) == [1, 0]


def _range(name, matrix, channel, low, parent=""):
    dimension = files.dimension(channel, low, extra=f'gating:compensation-ref="{matrix}"')
    above = parent and f'gating:parent_id="{parent}"'
    return f'<gating:RectangleGate gating:id="{name}" {above}>{dimension}</gating:RectangleGate>'


def test_gating_ml_reads_each_kind_of_compensation_once(one, tmp_path):
    elements = [
        files.spectrum(OTHER_SPILL[:2], ["FITC", "PE"]),
        _range("bare", "uncompensated", "FL2-A", 400),
        _range("own", "FCS", "FL2-A", 400),
        _range("dye", "M", "PE", 400, parent="bare"),
    ]
    result = one.gate(gating_ml(tmp_path / "g.xml", *elements))
    assert set(result["gate"].to_numpy()) == {"bare", "own", "bare/dye"}
    light = EVENTS[:, 1:4].astype(float)
    unmixed = np.linalg.lstsq(OTHER_SPILL[:2].T, light.T)[0]
    np.testing.assert_array_equal(members(one, "bare", "a"), light[:, 1] >= 400)
    np.testing.assert_array_equal(
        members(one, "own", "a"), np.linalg.solve(SPILL.T, light.T)[1] >= 400
    )
    np.testing.assert_array_equal(
        members(one, "dye", "a"), (light[:, 1] >= 400) & (unmixed[1] >= 400)
    )


def test_names_may_hold_slashes_and_there_may_be_over_63_gates(one, tmp_path):
    steps = [population(f"{n}/k", box(("FSC-A", n * 1000))) for n in range(70)]
    top = population("Live/Dead-", box(("FSC-A", None, 1e5)), *steps, '<Statistic name="Mean"/>')
    one.gate(workspace(tmp_path / "w.wsp", sample("a.fcs", 3000, top)))
    for n in (0, 61, 62, 69):
        expected = (EVENTS[:, 0] >= n * 1000) & (EVENTS[:, 0] < 1e5)
        np.testing.assert_array_equal(members(one, f"Live/Dead-/{n}/k", "a"), expected)


def test_files_that_cannot_be_trusted_are_refused(one, tmp_path, monkeypatch):
    inverted = files.spectrum(SPILL, extra='transforms:matrix-inverted-already="true"')
    inverted += _range("g", "M", "FL1-A", 0)
    texts = {
        "DOCTYPE": '<!DOCTYPE a [<!ENTITY x SYSTEM "other.txt">]><Workspace>&x;</Workspace>',
        "not well-formed": "<Workspace>",
        "cannot be read as": "<html/>",
        "matrix-inverted-already": gating_ml(tmp_path / "g.xml", inverted).read_text(),
    }
    for message, text in texts.items():
        (tmp_path / "g.xml").write_text(text)
        with pytest.raises(CytoscaleError, match=message):
            one.gate(tmp_path / "g.xml")
    with pytest.raises(CytoscaleError, match="does not exist"):
        one.gate(tmp_path / "absent.wsp")
    monkeypatch.setattr("cytoscale.verbs.gate.files.find_spec", lambda _: None)
    with pytest.raises(CytoscaleError, match="pip install flowkit"):
        one.gate(tmp_path / "g.xml")


def _over(low, count=-1):
    return population("g", box(("FSC-A", low)), count=count)


def test_samples_match_by_name_fil_or_folder_and_the_rest_are_named(tmp_path, caplog):
    paths = {"p1": "plate1/A1.fcs", "p2": "plate2/A1.fcs", "renamed": "new.fcs", "lone": "x.fcs"}
    for index, path in enumerate(paths.values()):
        files.fcs(tmp_path / path, measured(500, index))
    files.fcs(tmp_path / "old.fcs", measured(500, 2)).replace(tmp_path / "new.fcs")
    sheet = pd.DataFrame({"sample": list(paths), "file": [tmp_path / p for p in paths.values()]})
    cohort = cytoscale.ingest(sheet, tmp_path / "store.zarr")
    entries = [
        sample("A1.fcs", 500, _over(2e4), uri="plate2/A1.fcs"),
        sample("A1.fcs", 500, _over(1e4, count=3), uri="plate1/A1.fcs"),
        sample("Tube 7", 500, _over(3e4), FIL="old.fcs"),
        sample("stranger.fcs", 500, _over(0)),
    ]
    result = cohort.gate(workspace(tmp_path / "w.wsp", *entries))
    expected = [(measured(500, i)[:, 0] >= (i + 1) * 1e4).sum() for i in range(3)]
    np.testing.assert_array_equal(result["count"][:, 0], [*expected, np.nan])
    assert "not gated by it: lone. It has no match for its own stranger.fcs" in caplog.text
    assert "differ from FlowJo's by over 5% for g in p1." in caplog.text
    with pytest.raises(CytoscaleError, match="not drawn for lone"):
        cohort.template(gate="g")

    with pytest.raises(CytoscaleError, match=r"cannot be told apart(.|\n)*p1\n  p2"):
        cohort.gate(workspace(tmp_path / "v.wsp", sample("A1.fcs", 500, _over(0))))
    with pytest.raises(CytoscaleError, match="None of its samples"):
        cohort.gate(workspace(tmp_path / "v.wsp", entries[-1]))
    # A second workspace brings the same gate for the remaining sample.
    result = cohort.gate(workspace(tmp_path / "v.wsp", sample("x.fcs", 500, _over(0))))
    assert list(result["count"][:, 0]) == [*expected, 500]


def test_an_edited_workspace_replaces_its_gates_and_keeps_rules_beneath(one, tmp_path, caplog):
    file = workspace(tmp_path / "w.wsp", sample("a.fcs", 3000, LARGE, _over(0)))
    one.gate(file)
    one.gate(["large/small: FSC-A<1e5", "g/half: FSC-A<1e5"])
    one.gate("quality")
    workspace(file, sample("a.fcs", 3000, population("large", box(("FSC-A", 8e4)))))
    assert list(one.gate(file)["gate"]) == ["large", "large/small", "quality"]
    assert "g/half (FSC-A<1e5)" in caplog.text
    file.unlink()
    one.gate("all: FSC-A>=0")
    expected = (EVENTS[:, 0] >= 8e4) & (EVENTS[:, 0] < 1e5)
    np.testing.assert_array_equal(members(one, "small", "a"), expected)


def test_an_edited_workspace_stays_beneath_its_parent(one, tmp_path):
    for low, parent in [(0, "quality"), (8e4, None)]:
        file = workspace(tmp_path / "w.wsp", sample("a.fcs", 3000, _over(low)))
        counts = one.gate(file, parent=parent)["count"][0].to_series()
        assert dict(counts) == {"quality": 3000, "quality/g": (EVENTS[:, 0] >= low).sum()}


def test_a_slash_in_a_name_makes_no_ancestor(one, tmp_path):
    gates = [population(name, box(("FSC-A", 1e4))) for name in ("CD4", "CD4/CD8")]
    one.gate(workspace(tmp_path / "w.wsp", sample("a.fcs", 3000, *gates)))
    store = Store(one.path)
    assert [m.path for m in gates_to_test(store, find_mask(store, "CD4/CD8"), None)] == ["CD4"]


@given(st.integers(0, 10**6), st.integers(3, 9))
def test_polygons_agree_with_matplotlib(seed, n_corners):
    rng = np.random.default_rng(seed)
    corners, points = rng.random((n_corners, 2)), rng.uniform(-0.2, 1.2, (300, 2))
    inside = in_polygon(list(points.T), corners.tolist())
    np.testing.assert_array_equal(inside, Outline(corners).contains_points(points))
