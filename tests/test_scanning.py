import subprocess
import sys
import tomllib
from itertools import zip_longest

import pandas as pd
import pytest

import cytoscale
from cytoscale.cli import main
from cytoscale.inputs.checked_study import read_study
from cytoscale.simulate import Simulation
from tests.fcs.files import PANEL, put, sheet


def test_the_overview_gives_counts_panels_and_problems(tmp_path, capsys):
    for name in "ab":
        put(tmp_path / f"{name}.fcs", keywords={"$CYT": "LSR"})
    put(tmp_path / "c.fcs", [*PANEL[:2], "PE-A=CD8"], events=1500)
    listed = sheet(tmp_path, "file,batch\na.fcs,x\nb.fcs,x\nc.fcs,y\nd.fcs,y\n")
    typed = listed.read_text()
    assert main(["scan", str(listed)]) == 0
    shown = capsys.readouterr().out
    for line in [
        "3 samples, 1,540 events (20 to 1,500 a sample).",
        "Instruments: LSR (2), not stated (1).",
        "Batches: x (2), y (1).",
        "Panel 1, 2 samples (a, b): CD3, CD4.",
        "Panel 2, 1 sample (c): adds CD8; lacks CD4.",
        "1 problem would stop an ingest:\n  Row 5: there is no file 'd.fcs'",
        "Drafted panel.csv",
    ]:
        assert line in shown
    assert listed.read_text() == typed


def test_drafts_written_elsewhere_are_ready_to_ingest(tmp_path):
    put(tmp_path / "data/a.fcs")
    found = cytoscale.scan(tmp_path / "data", out=tmp_path / "drafts")
    assert found.files["events"].tolist() == [20]
    samples, panel = tmp_path / "drafts/samples.csv", tmp_path / "drafts/panel.csv"
    assert pd.read_csv(panel)["marker"].tolist() == ["CD3", "CD4"]
    assert cytoscale.ingest(samples, tmp_path / "s", panel=panel).samples.index.tolist() == ["a"]


def test_a_draft_is_not_written_through_a_dangling_link(tmp_path):
    put(tmp_path / "a.fcs")
    (tmp_path / "panel.csv").symlink_to(tmp_path / "elsewhere.csv")
    cytoscale.scan(tmp_path)
    assert not (tmp_path / "elsewhere.csv").exists()


def test_a_folder_without_data_is_an_error(tmp_path):
    with pytest.raises(cytoscale.CytoscaleError, match=r"holds no \.fcs"):
        cytoscale.scan(tmp_path)


def test_scan_loads_no_array_libraries(tmp_path):
    put(tmp_path / "a.fcs")
    code = (
        "import sys, cytoscale.cli; assert not cytoscale.cli.main(['scan', sys.argv[1]]);"
        "assert not {'xarray', 'zarr', 'dask', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True, capture_output=True)


def test_the_drafted_study_reads_the_users_sheet_and_registers_its_batches(tmp_path):
    for name in "ab":
        put(tmp_path / f"{name}.fcs")
    listed = tmp_path / "Ann's list.csv"
    listed.write_text("file,batch\na.fcs,x\nb.fcs,y\n")
    cytoscale.scan(listed)
    study = tomllib.loads((tmp_path / "study.toml").read_text())
    assert study["ingest"]["input"] == listed.name
    assert "register" in study

    (tmp_path / "study.toml").write_text("mine")
    cytoscale.scan(listed)
    assert (tmp_path / "study.toml").read_text() == "mine"


def test_files_without_a_common_marker_still_get_a_report(tmp_path):
    put(tmp_path / "a.fcs", ["FITC-A=CD3"])
    put(tmp_path / "b.fcs", ["PE-A=CD4"])
    cytoscale.scan(tmp_path)
    cytoscale.run(tmp_path / "study.toml")
    assert "CD3 (absent from 1)" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("names", "dates", "expected"),
    [
        ("a b c d", "25-MAR-2024 2024-03-25 26-MAR-2024 26-Mar-2024", {"date": "2024-03-25"}),
        ("x/wt/a x/ko/b y/wt/c y/ko/d", "", {"folder": "x"}),
        ("wt/x/a ko/x/b wt/y/c ko/y/d", "", {"folder": "x"}),
        ("Data23_a Data23_b Data29_a Data29_b", "", {"name prefix": "Data23"}),
        ("a_run1 b_run1 c_run2 d_run2", "", {"name": "run1"}),
        ("x/x_a x/x_b y/y_a y/y_b", "", {"folder": "x"}),
        ("Mock_1 Mock_2 Virus_1 Virus_2", "", {}),
        ("donor1_a donor1_b donor2_a donor2_b", "", {}),
        ("a b c d", "01-MAR-2024 02-MAR-2024 03-MAR-2024 04-MAR-2024", {}),
    ],
)
def test_batches_are_suggested_but_not_applied(tmp_path, names, dates, expected):
    for name, date in zip_longest(names.split(), dates.split()):
        put(tmp_path / f"{name}.fcs", keywords={"$DATE": date})
    suggested = cytoscale.scan(tmp_path).suggested_batches
    assert suggested.min().to_dict() == expected
    assert (suggested.nunique() == 2).all()
    draft = pd.read_csv(tmp_path / "samples.csv")
    assert ("suggested_batch" in draft) == bool(expected)
    assert list(read_study(tmp_path / "samples.csv").samples) == ["file", "sample", "control"]


def test_the_drafted_study_corrects_batches_once_the_sheet_has_them(tmp_path):
    simulation = Simulation(samples=8, cells=400, markers=8, batches=2, controls=False)
    simulation.write(tmp_path / "f").unlink()
    cytoscale.scan(tmp_path / "f")
    study = tmp_path / "f/study.toml"
    study.write_text(study.read_text().partition("# Find clusters")[0])
    draft = pd.read_csv(tmp_path / "f/samples.csv")

    def is_corrected(**columns):
        draft.assign(**columns).to_csv(tmp_path / "f/samples.csv", index=False)
        return "registered" in cytoscale.run(study).dataset

    batches = simulation.sheet["batch"].to_numpy()
    assert not is_corrected()
    assert is_corrected(batch=batches)
    assert not is_corrected(batch="day1")
    with pytest.raises(cytoscale.CytoscaleError, match="difference between groups"):
        is_corrected(batch=batches, status=batches)
