import json

import numpy as np
import pandas as pd
import pytest

import cytoscale
from tests.gating import files
from tests.gating.files import (
    OTHER_SPILL,
    cohort_of,
    gating_ml,
    measured,
    members,
    operation,
    standard_axis,
    standard_gate,
    transformation,
)

pytest.importorskip("flowkit")

EVENTS = measured(2000)
FSC, FL1, FL2, _, TIME = EVENTS.T.astype(float)
# Cytobank's log scale is log10(x) + 1, and its arcsinh scale is arcsinh(x / cofactor).
SCALES = [
    transformation("Tr_Log_1", "flog", T=1, M=1),
    transformation("Tr_Arcsinh_150", "fasinh", T=150 * np.sinh(1), M=1 / np.log(10), A=0),
]


def info(name, definition=None, **fields):
    fields = {"name": name, "fcs_file_filename": "", **fields}
    fields["definition"] = json.dumps(definition or {})
    listed = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
    return f"<data-type:custom_info><cytobank>{listed}</cytobank></data-type:custom_info>"


def gate(key, number, *axes, parent="", **fields):
    about = info(f"gate {number}", gate_id=number, **fields)
    return standard_gate("RectangleGate", key, about, *axes, parent=parent)


def gate_set(number, name, *refs, form="and", expression=""):
    about = info(name, {"booleanExpression": expression}, gate_set_id=number)
    refs = refs * 2 if len(refs) == 1 else refs
    return standard_gate("BooleanGate", f"GateSet_{number}", about, operation(form, *refs))


def over(low):
    return standard_axis("FSC-A", low, 3e5)


LARGE = gate("G1", 1, over(5e4), tailored="false", fcs_file_id=7)
BRIGHT = gate("G2", 2, standard_axis("FL1-A", 2, 9, "Tr_Arcsinh_150"))
EARLY = gate("G3", 3, standard_axis("Time", 0, 500))
IS_LARGE, IS_BRIGHT, IS_EARLY = FSC >= 5e4, np.arcsinh(FL1 / 150) >= 2, TIME < 500


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    return cohort_of(folder, dict.fromkeys("abc", EVENTS), TIMESTEP="0.01")


def check(cohort, folder, elements, expected):
    result = cohort.gate(gating_ml(folder / "g.xml", *SCALES, *elements), replace=True)
    assert set(result["gate"].to_numpy()) == set(expected)
    for path, inside in expected.items():
        assert inside.any()
        np.testing.assert_array_equal(members(cohort, path, "a"), inside, path)
    return result


def test_populations_keep_their_names_and_form_a_tree(three, tmp_path, caplog):
    split = files.split("S", "FL2-A", 4, "Tr_Log_1")
    elements = [
        *(LARGE, BRIGHT, EARLY, gate("G9", 9, over(0))),
        standard_gate("QuadrantGate", "G4", info("CD4", gate_id=6), split),
        gate_set(4, "CD4-", "S_low", "G1", "G2"),
        gate_set(1, "Cells", "G1"),
        gate_set(2, "T cells", "G2", "G1"),
        gate_set(3, "Others", "G1", "!G2"),
        gate_set(5, "Early CD4+", "G1", "G2", "G3", "S_high"),
        gate_set(6, "Early", "G3", expression="pop_3 AND gate_3"),
        gate_set(7, "Either", "G2", "GateSet_6", form="or"),
    ]
    t_cells = IS_LARGE & IS_BRIGHT
    expected = {
        "Cells": IS_LARGE,
        "Cells/T cells": t_cells,
        "Cells/T cells/CD4-": t_cells & (FL2 < 1e3),
        "Cells/T cells/Early CD4+": t_cells & IS_EARLY & (FL2 >= 1e3),
        "Cells/Others": IS_LARGE & ~IS_BRIGHT,
        "Cells/Others/Early": IS_LARGE & ~IS_BRIGHT & IS_EARLY,
        "Either": IS_BRIGHT | (IS_LARGE & IS_EARLY),
    }
    check(three, tmp_path, elements, expected)
    assert "no Cytobank population uses: gate 9." in caplog.text


def test_gates_without_populations_keep_their_names_and_parents(three, tmp_path):
    elements = [
        LARGE,
        gate("G2", 2, over(0), parent="G1"),
        gate("G2a", 2, over(1e5), parent="G1", fcs_file_filename="a.fcs"),
    ]
    check(three, tmp_path, elements, {"gate 1": IS_LARGE, "gate 1/gate 2": FSC >= 1e5})


def test_a_gate_on_the_edge_of_its_plot_keeps_the_cells_beyond(three, tmp_path):
    plot = {"scale": {"x": {"min": 1.0, "max": 1e4}, "y": {"min": -20.0, "max": 5e3}}}
    bottom = np.arcsinh(-20 / 150)
    axes = standard_axis("FL1-A", scale="Tr_Log_1"), standard_axis("FL2-A", scale="Tr_Arcsinh_150")
    corners = files.vertices([(1, bottom), (3.9999, bottom), (3.9999, 5), (1, 5)])
    elements = [
        standard_gate("PolygonGate", "P", info("p", plot, gate_id=1), *axes, corners),
        gate(
            "R", 2, standard_axis("FSC-A", 5e4, 1e5), definition={"scale": {"min": 1, "max": 1e5}}
        ),
        gate_set(1, "Dim", "P"),
        gate_set(2, "Large", "R"),
    ]
    check(three, tmp_path, elements, {"Dim": FL1 < 1e3, "Large": IS_LARGE})


def test_a_custom_matrix_names_its_channels_with_comp(three, tmp_path):
    elements = [
        files.spectrum(OTHER_SPILL, [f"Comp_{name}" for name in files.DETECTORS]),
        gate("G", 1, standard_axis("Comp_FL2-A", 1e3, matrix="M")),
        gate_set(1, "Bright", "G"),
    ]
    bright = np.linalg.solve(OTHER_SPILL.T, EVENTS[:, 1:4].T)[1] >= 1e3
    check(three, tmp_path, elements, {"Bright": bright})


def test_a_gate_may_be_tailored_to_a_population(three, tmp_path):
    elements = [
        *(LARGE, BRIGHT, EARLY),
        gate("G1p", 1, over(1e5), tailored_per_population_gateset_id=4),
        gate_set(1, "Bright", "G2"),
        gate_set(2, "Early", "G3"),
        gate_set(3, "Large", "G2", "G1"),
        gate_set(4, "Large", "G3", "G1"),
    ]
    expected = {
        "Bright": IS_BRIGHT,
        "Early": IS_EARLY,
        "Bright/Large": IS_BRIGHT & IS_LARGE,
        "Early/Large": IS_EARLY & (FSC >= 1e5),
    }
    check(three, tmp_path, elements, expected)


def test_a_population_that_cannot_be_read_spares_the_others(three, tmp_path, caplog):
    elements = [
        *(LARGE, BRIGHT, EARLY, gate("G4", 4, standard_axis("tSNE1", 0))),
        gate_set(1, "Cells", "G1"),
        gate_set(2, "Island", "G1", "G4"),
        gate_set(3, "Shore", "G1", "G4", "G2"),
        gate_set(4, "Dangling", "G1", "G8"),
        gate_set(5, "Either", "G2", "G3", expression="gate_2 OR gate_3"),
        gate_set(6, "Circular", "GateSet_6"),
    ]
    check(three, tmp_path, elements, {"Cells": IS_LARGE})
    for words in ("need it: Cells/Island/Shore", "refers to G8", "part of 'gate_2 OR", "by itself"):
        assert words in caplog.text


def test_each_file_gets_its_tailored_gates_even_if_ingested_later(tmp_path, caplog):
    paths = {"usual": "a.fcs", "own": "B.fcs", "p1": "1/A1.fcs", "p2": "2/A1.fcs", "late": "z.fcs"}
    for path in paths.values():
        files.fcs(tmp_path / path, EVENTS)
    files.fcs(tmp_path / "old.fcs", EVENTS).replace(tmp_path / "z.fcs")
    sheet = pd.DataFrame({"sample": list(paths), "file": [tmp_path / p for p in paths.values()]})
    cohort = cytoscale.ingest(sheet[:-1], tmp_path / "store.zarr")
    lows = {"b.fcs": 1e5, "A1.fcs": 0, "old.fcs": 15e4}
    elements = [
        *(gate(f"T{low}", 1, over(low), fcs_file_filename=name) for name, low in lows.items()),
        *(LARGE, BRIGHT, gate_set(1, "Cells", "G1"), gate_set(2, "T", "G1", "G2")),
    ]
    cohort.gate(gating_ml(tmp_path / "g.xml", *SCALES, *elements))
    assert "tailored to files that are not in the store: old.fcs" in caplog.text
    assert "Cells is not counted in p1, p2: it is tailored to A1.fcs" in caplog.text
    counts = cytoscale.ingest(sheet, tmp_path / "store.zarr").gate()["count"]
    for name, low in {"usual": 5e4, "own": 1e5, "late": 15e4}.items():
        assert list(counts.sel(sample=name)) == [(low <= FSC).sum(), IS_BRIGHT[low <= FSC].sum()]
    assert counts.sel(sample=["p1", "p2"]).isnull().all()
