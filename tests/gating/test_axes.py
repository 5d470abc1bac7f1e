"""Gates lie on the axes that they were drawn on, with their gain, scale and edges."""

from itertools import product

import numpy as np
import pytest

from cytoscale.verbs.gate import request
from tests.gating import files
from tests.gating.files import (
    SPILL,
    box,
    cohort_of,
    ellipse,
    gating_ml,
    measured,
    members,
    polygon,
    population,
    sample,
    standard_axis,
    standard_gate,
    transformation,
    workspace,
)

pytest.importorskip("flowkit")

TOP = 262144
SCALES = {
    "linear": {"minRange": 0, "maxRange": TOP},
    "log": {"offset": 1, "decades": np.log10(TOP)},
    "biex": {"length": 256, "maxRange": TOP, "neg": 0, "width": -10, "pos": 4.418539922},
    "logicle": {"T": TOP, "W": 0.5, "M": 4.5, "A": 0},
    "fasinh": {"T": TOP, "M": 4.5, "A": 0.5},
}
BELOW = -500  # is off the bottom of each scale
LEVELS = np.array([-9e4, -2e3, 0, 40, 3e3, 1e5, TOP - 1, TOP, 3e5, 9e5])


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """A cell for each pair of levels in FL1-A and FL2-A."""
    events = measured(len(LEVELS) ** 2)
    events[:, 1:3] = np.reshape(np.meshgrid(LEVELS, LEVELS), (2, -1)).T
    return cohort_of(tmp_path_factory.mktemp("grid"), {"a": events}, spill=None), *events.T[1:3]


def _as_polygon(left, right):
    corners = [(left, BELOW), (right, BELOW), (right, TOP), (left, TOP)]
    return polygon("FL1-A", "FL2-A", corners)


@pytest.mark.parametrize("kind", SCALES)
def test_a_gate_keeps_the_cells_beyond_each_edge_that_it_reaches(grid, tmp_path, kind):
    cohort, x, y = grid
    cases = {
        "to the top": (box(("FL1-A", 1e3, TOP)), x > 1e3),
        "past the top": (box(("FL1-A", 1e3, 5e5)), x > 1e3),
        "short of the top": (box(("FL1-A", 1e3, 2e5)), (x > 1e3) & (x < 2e5)),
        "past the bottom": (box(("FL1-A", BELOW, 1e3)), x < 1e3),
        "short of the bottom": (box(("FL1-A", 20, 1e3)), x == 40),
        "outside": (box(("FL1-A", 1e3, TOP), inside=0), x < 1e3),
        "corner": (box(("FL1-A", 1e3, TOP), ("FL2-A", BELOW, 1e3)), (x > 1e3) & (y < 1e3)),
        "quadrant": (box(("FL1-A", None, 1e3), ("FL2-A", 1e3)), (x < 1e3) & (y > 1e3)),
        "left polygon": (_as_polygon(BELOW, 1e3), x < 1e3),
        "right polygon": (_as_polygon(1e3, TOP), x > 1e3),
        "middle polygon": (_as_polygon(20, 2e5), (x > 20) & (x < 2e5)),
    }
    gates = [population(name, region) for name, (region, _) in cases.items()]
    gates += [population(f"at {at}", ellipse("FL1-A", "FL2-A", (at, at))) for at in (0, 256)]
    scales = dict.fromkeys(["FL1-A", "FL2-A"], (kind, SCALES[kind]))
    file = workspace(tmp_path / "w.wsp", sample("a.fcs", len(x), *gates, scales=scales))
    cohort.gate(file, replace=True)
    for name, (_, expected) in cases.items():
        np.testing.assert_array_equal(members(cohort, name, "a"), expected, name)
    for name, piled in [("at 0", (x < BELOW) & (y < BELOW)), ("at 256", (x > 2e5) & (y > 2e5))]:
        inside = members(cohort, name, "a")
        assert inside[piled].all()
        assert not inside[(x == 1e5) & (y == 3e3)].any()


@pytest.mark.parametrize("kind", SCALES)
def test_quadrants_share_out_every_cell_wherever_they_cross(grid, tmp_path, kind):
    cohort, x, _ = grid
    crossings = np.random.default_rng(0).choice([*LEVELS, 1, 1e7], (12, 2))
    gates = [
        population(f"{number} {place}", box(("FL1-A", *across), ("FL2-A", *up)))
        for number, (a, b) in enumerate(crossings)
        for place, (across, up) in enumerate(
            product([(None, a), (a, None)], [(None, b), (b, None)])
        )
    ]
    scales = dict.fromkeys(["FL1-A", "FL2-A"], (kind, SCALES[kind]))
    file = workspace(tmp_path / "w.wsp", sample("a.fcs", len(x), *gates, scales=scales))
    counts = cohort.gate(file, replace=True)["count"].to_numpy()
    np.testing.assert_array_equal(counts.reshape(-1, 4).sum(axis=1), len(x))


def test_a_gate_that_starts_at_zero_on_a_linear_axis_keeps_negative_cells(grid, tmp_path):
    cohort, x, _ = grid
    gates = [population(str(low), box(("FL1-A", low, 1e3))) for low in (0, -1000)]
    for bottom, counted in [(0, x < 1e3), (-1000, (x >= 0) & (x < 1e3))]:
        scales = {"FL1-A": ("linear", {"minRange": bottom, "maxRange": TOP})}
        file = workspace(tmp_path / "w.wsp", sample("a.fcs", len(x), *gates, scales=scales))
        assert list(cohort.gate(file, replace=True)["count"][0]) == [counted.sum(), (x < 1e3).sum()]


def test_gating_ml_has_edges_only_where_it_states_bounds(grid, tmp_path):
    cohort, x, _ = grid
    bounds = 'transforms:boundMin="0.001" transforms:boundMax="0.9"'
    elements = [
        transformation("plain", "flin", T=TOP, A=0),
        transformation("bounded", "flin", bounds, T=TOP, A=0),
        transformation("log", "flog", T=1e4, M=4),
        standard_gate("RectangleGate", "p", standard_axis("FL1-A", 0, 1, "plain")),
        standard_gate("RectangleGate", "b", standard_axis("FL1-A", 0.001, 1, "bounded")),
        standard_gate("QuadrantGate", "q", files.split("q", "FL1-A", 0.5, "log")),
    ]
    counts = cohort.gate(gating_ml(tmp_path / "g.xml", *elements), replace=True)["count"]
    assert dict(counts[0].to_series()) == {
        "p": ((x >= 0) & (x < TOP)).sum(),
        "b": len(x),
        "q_low": (x < 100).sum(),  # with the cells that have no logarithm
        "q_high": (x > 100).sum(),
    }


def test_a_polygon_is_straight_on_the_compensated_channels_own_scale(tmp_path):
    events = measured(3000)
    cohort = cohort_of(tmp_path, {"a": events})
    scales = dict.fromkeys(["FL1-A", "FL2-A"], ("linear", SCALES["linear"]))
    scales |= dict.fromkeys(["Comp-FL1-A", "Comp-FL2-A"], ("log", SCALES["log"]))
    corners = [(10, 10), (2e4, 10), (10, 2e4)]
    gates = [
        population("comp", polygon("Comp-FL1-A", "Comp-FL2-A", corners)),
        population("bare", polygon("FL1-A", "FL2-A", np.add(corners, 0.25))),
    ]
    entry = sample("a.fcs", 3000, *gates, matrix=SPILL, scales=scales)
    cohort.gate(workspace(tmp_path / "w.wsp", entry))
    x, y, _ = np.linalg.solve(SPILL.T, events[:, 1:4].T)
    np.testing.assert_array_equal(members(cohort, "comp", "a"), (x > 10) & (y > 10) & (x * y < 2e5))
    x, y = events[:, 1:3].T
    expected = (x > 10) & (y > 10) & (x + y <= 20010)
    np.testing.assert_array_equal(members(cohort, "bare", "a"), expected)


def _timed(name, **gain):
    gates = [
        population("range", box(("Time", 1.001, 2.001))),
        population(
            "polygon",
            polygon("Time", "FSC-A", [(1.001, 0), (2.001, 0), (2.001, TOP), (1.001, TOP)]),
        ),
    ]
    scales = files.SCALES | {"Time": ("linear", {"minRange": 0, "maxRange": 10, **gain})}
    return sample(f"{name}.fcs", 1000, *gates, scales=scales)


def test_time_has_each_samples_gain_or_else_the_files_step(tmp_path):
    cohort = cohort_of(tmp_path, dict.fromkeys("abc", measured(1000)), TIMESTEP="0.01")
    entries = [_timed("a", gain=0.004), _timed("b", gain=0.005), _timed("c")]
    counts = cohort.gate(workspace(tmp_path / "w.wsp", *entries))["count"]
    np.testing.assert_array_equal(counts.T, [[250, 200, 100]] * 2)


def test_time_under_another_name_has_its_gain_too(tmp_path):
    cohort = cohort_of(tmp_path, {"a": measured(1000)}, names=[*files.NAMES[:-1], "HDR-T"])
    entry = _timed("a", gain=0.004).replace('"Time"', '"HDR-T"')
    assert list(cohort.gate(workspace(tmp_path / "w.wsp", entry))["count"][0]) == [250, 250]


def test_gates_stored_without_edges_or_gain_are_named_and_read_again(tmp_path, monkeypatch, caplog):
    cohort = cohort_of(tmp_path, {"a": measured(1000)}, TIMESTEP="0.01")
    file, read = workspace(tmp_path / "w.wsp", _timed("a", gain=0.004)), request.read_gate_file

    def read_as_first_released(*arguments):
        imported = read(*arguments)
        for node in imported.samples["a"]:
            node.shape["axes"] = [
                {key: axis[key] for key in ("channels", "matrix", "scale", "ratio")}
                for axis in node.shape["axes"]
            ]
        return imported

    with monkeypatch.context() as patch:
        patch.setattr(request, "read_gate_file", read_as_first_released)
        assert list(cohort.gate(file)["count"][0]) == [100, 100]
    caplog.clear()
    cohort.gate()
    assert "time gain of their plots: range, polygon. Give their file" in caplog.text
    caplog.clear()
    assert list(cohort.gate(file)["count"][0]) == [250, 250]
    assert "Give their file" not in caplog.text
