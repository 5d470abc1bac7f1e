"""What leaves the store is made to be passed on."""

import pandas as pd
import pytest

import cytoscale
from cytoscale.errors import InputError
from tests.fcs.files import put, sheet

anndata = pytest.importorskip("anndata")
FORMATS = ["fcs", "csv", "h5ad", "tables"]
GATING_ML = """<g:Gating-ML xmlns:g="http://www.isac-net.org/std/Gating-ML/v2.0/gating"
xmlns:d="http://www.isac-net.org/std/Gating-ML/v2.0/datatypes">
<g:RectangleGate g:id="bright"><g:dimension g:compensation-ref="FCS" g:min="1">
<d:fcs-dimension d:name="FSC-A"/></g:dimension></g:RectangleGate>
<g:RectangleGate g:id="absent"><g:dimension g:compensation-ref="FCS" g:min="1">
<d:fcs-dimension d:name="V9-A"/></g:dimension></g:RectangleGate>
</g:Gating-ML>"""


def write_everything(cohort, folder):
    """Return the content of every file that the cohort's exports and report consist of."""
    for format in FORMATS:
        cohort.export(folder / format, format=format)
    cohort.report(folder / "report.html")
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def shared(analysed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    for format in FORMATS:
        analysed.export(folder / format, format=format, samples=[analysed.samples.index[-1]])
    return folder


def test_no_result_brings_a_local_path_along(analysed, shared, report):
    files = [path for path in shared.rglob("*") if path.is_file()]
    assert len(files) > 40
    secret = shared.parent.name.encode()
    assert secret in bytes(analysed.path)
    files.append(analysed.path.parent / "report.html")
    assert [path.name for path in files if secret in path.read_bytes()] == []


def test_no_input_brings_a_local_path_along(tmp_path):
    home = tmp_path / "top-secret"
    put(home / "a.fcs", events=300)
    matrix = sheet(home, "FITC-A,PE-A\n1,0.5\n0,1\n", "m.csv")
    scan = r"C:\Users\top-secret\slide.tif"
    listed = sheet(home, f"file,compensation,scan,dose\n{home}/a.fcs,{matrix},{scan},~5/ml\n")
    panel = sheet(home, "marker\nCD3\nCD4\n", "panel.csv")
    cohort = cytoscale.ingest(listed, home / "s", panel=panel)
    cohort.gate(sheet(home, GATING_ML, "gates.xml"))
    cohort.template(method="gmm", components=2, out=home / "template.npz")
    cohort.assign(template=home / "template.npz")

    written = write_everything(cohort, home / "out")
    assert [path.name for path, content in written.items() if b"top-secret" in content] == []
    summary = pd.read_csv(home / "out/tables/sample_summary.csv").iloc[0]
    assert summary[["file", "compensation", "scan", "dose"]].tolist() == [
        *("a.fcs", "m.csv", "slide.tif", "~5/ml")
    ]


def test_a_population_that_is_not_confirmed_is_marked(analysed, shared):
    confirmed = analysed.result("explain")["confirmed"].to_series()
    columns = {"population": confirmed["rising"], "falling_population": confirmed["falling"]}
    labels = {name: f"{name} (not confirmed)" for name, sure in columns.items() if not sure}
    assert labels
    assert anndata.read_h5ad(shared / "h5ad/study.h5ad").uns["column_labels"] == labels
    assert (shared / "csv/populations.txt").read_text().splitlines() == [
        labels.get(name, f"{name} (confirmed)") for name in columns
    ]


def test_predictions_replace_only_their_own_file(analysed, tmp_path):
    path = tmp_path / "scores.csv"
    analysed.predict(out=path)
    scores = path.read_text()
    for content in (scores + "my note\n", "my own work"):
        path.write_text(content)
        with pytest.raises(InputError, match=r"scores\.csv is kept"):
            analysed.predict(out=path)
        assert path.read_text() == content
    path.unlink()
    analysed.predict(out=path)
    assert path.read_text() == scores
