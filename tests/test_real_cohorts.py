"""Each public cohort goes through every stage that its sheet allows, from one study file."""

import flowio
import pytest

import cytoscale

STUDY = """
store = "store"
[ingest]
input = '{folder}/samples.csv'
panel = '{folder}/panel.csv'
[register]
[template]
[assign]
[export]
dir = "out"
"""
PREDICTION = "[train]\noutcome = '{}'\npositive = '{}'\n[predict]\n[explain]\n"


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("hipc_tcell", None),
        ("multicenter_cytof", None),
        ("pd1_melanoma", ("melanoma", "yes")),
        ("wnv_mouse", ("infection", "virus")),
    ],
)
def test_a_cohort_runs_from_end_to_end(real_data, tmp_path, name, outcome):
    folder = real_data / "cohorts" / name
    text = STUDY.format(folder=folder) + (PREDICTION.format(*outcome) if outcome else "")
    (tmp_path / "study.toml").write_text(text)

    cohort = cytoscale.run(tmp_path / "study.toml")

    n_cells = cohort.samples["n_cells"].sum()
    added = ["cluster"] + ["delta_y", "population", "falling_population"] * bool(outcome)
    assert cohort.result("assign")["count"].sum() == n_cells
    if outcome:
        assert cohort.dataset["delta_y"].count() == n_cells
    for path in folder.glob("*.fcs"):
        source, exported = (flowio.FlowData(str(p)) for p in (path, tmp_path / "out" / path.name))
        assert exported.pnn_labels == source.pnn_labels + added
        assert exported.event_count == source.event_count
