import shutil
import tracemalloc

import flowio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cytoscale
from cytoscale.errors import InputError, StoreError
from cytoscale.fcs import open_fcs
from cytoscale.locations.receipts import receipt_path
from cytoscale.store import BLOCK_CELLS
from tests.fcs.files import PANEL, SPILL, compensated, put, sheet, snapshot, stored


def read(path):
    """Return a file's keywords and events, as FlowIO sees them."""
    data = flowio.FlowData(str(path))
    return data.text, np.array(data.events, np.float32).reshape(-1, data.channel_count)


def test_uncompensated_files_come_back_bit_for_bit(tmp_path):
    kept = {"$CYT": "LSR", "$TIMESTEP": "0.01", "$DATE": "01-MAY-2024", "$P2V": "450"}
    odd = [[-0.0, 1e-42, -3e38], [0.1, 1 / 3, 262143.99]]
    events = {
        "a.fcs": put(tmp_path / "a.fcs", PANEL, kept | SPILL | {"GUID": "1", "$FIL": "x"}, odd),
        "b.fcs": put(tmp_path / "b.fcs", ["Time", *PANEL[::-1]], events=BLOCK_CELLS + 1),
        "empty.fcs": put(tmp_path / "empty.fcs", events=0),
    }
    cytoscale.ingest(tmp_path, tmp_path / "s", compensation="none").export(tmp_path / "out")
    for name in ("a.fcs", "b.fcs"):
        assert read(tmp_path / "out" / name)[1].tobytes() == events[name].tobytes()
    for name in events:
        assert open_fcs(tmp_path / "out" / name).channels == open_fcs(tmp_path / name).channels
    assert open_fcs(tmp_path / "out/empty.fcs").n_events == 0
    keywords = open_fcs(tmp_path / "out/a.fcs").keywords
    assert (kept | {"$FIL": "a.fcs", "$ORIGINALITY": "DataModified"}).items() <= keywords.items()
    assert keywords["$SPILLOVER"] == "2,FITC-A,PE-A,1.0,0.25,0.03,1.0"
    assert "GUID" not in keywords


def test_nothing_compensates_an_export_again(tmp_path):
    events = put(tmp_path / "a.fcs", keywords=SPILL)
    cytoscale.ingest(tmp_path / "a.fcs", tmp_path / "s").export(tmp_path / "out")
    assert not {"spill", "spillover"} & read(tmp_path / "out/a.fcs")[0].keys()
    matrix = sheet(tmp_path, "FITC-A,PE-A\n1,0.5\n0,1\n", "m.csv")
    cytoscale.ingest(tmp_path / "out", tmp_path / "t", compensation=matrix).export(tmp_path / "2")
    again = cytoscale.ingest(tmp_path / "2", tmp_path / "u", compensation=matrix)
    assert_allclose(stored(again, "a"), compensated(events), rtol=1e-7)


def test_a_range_is_raised_alike_in_every_file(tmp_path, caplog):
    put(tmp_path / "a.fcs", events=[[1, 300_000.5, np.inf], [np.nan, 2, 3]])
    put(tmp_path / "b.fcs", PANEL[::-1])
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s")
    for name in "ab":
        cohort.export(tmp_path / "out", samples=[name])
        keywords = read(tmp_path / f"out/{name}.fcs")[0]
        assert [keywords[f"p{n}r"] for n in (1, 2, 3)] == ["262144", "300001", "262144"]
    assert read(tmp_path / "out/a.fcs")[1].tolist() == [[1, 300_000.5, 0], [0, 2, 3]]
    assert "which FCS files get as 0" in caplog.text


def test_results_are_written_while_they_are_current(cohort, study, tmp_path, caplog):
    cohort.register()
    cohort.template(method="gmm", components=3)
    cohort.assign()
    name, n_cells = next(cohort.samples["n_cells"].items())
    dataset = cohort.dataset.sel(sample=name, cell=slice(n_cells)).compute()

    def export(**options):
        return read(cohort.export(tmp_path / "out", samples=[name], **options)["path"].iloc[0])

    keywords, events = export()
    assert_array_equal(events, np.c_[dataset["registered"], dataset["cluster"]])
    assert keywords[f"p{events.shape[1]}n"] == "cluster"
    assert int(keywords[f"p{events.shape[1]}r"]) > cohort.dataset["cluster"].max()
    names = pd.read_csv(tmp_path / "out/cluster_names.csv", index_col="cluster")["name"]
    assert names.to_dict() == cohort.result("assign")["name"].to_series().to_dict()
    assert_array_equal(export(values="raw")[1][:, :-1], dataset["intensity"])

    samples = cohort.samples.drop(columns="n_cells").assign(batch="one")
    cytoscale.ingest(samples, cohort.path, panel=study / "panel.csv")
    with pytest.raises(StoreError, match="stale"):
        export()
    assert_array_equal(export(values="raw")[1], dataset["intensity"])
    assert "Leaving out the result of assign" in caplog.text


def test_csv_files_and_tables_of_a_subset(tmp_path):
    events = put(tmp_path / "a.fcs", PANEL[1:], events=BLOCK_CELLS + 1)
    put(tmp_path / "b.fcs", [*PANEL[1:], "@x"])
    put(tmp_path / "c.fcs", PANEL[1:])
    listed = sheet(tmp_path, "file,arm,note\na.fcs,1,=1+1\nb.fcs,2,\nc.fcs,3,-\n")
    cohort = cytoscale.ingest(listed, tmp_path / "s")
    out = tmp_path / "out"
    assert list(cohort.export(out, format="csv", samples=["c", "Arm=1"]).index) == [
        "a.csv",
        "c.csv",
    ]
    cells = pd.read_csv(out / "a.csv", dtype=np.float32)
    assert list(cells) == ["CD3", "CD4", "'@x"]
    assert_array_equal(cells, np.c_[events, np.full(len(events), np.nan)])
    cohort.export(out, format="tables", samples=["a", "c"])
    summary = pd.read_csv(out / "sample_summary.csv")[["sample", "note", "n_cells"]]
    assert summary.to_numpy().tolist() == [["a", "'=1+1", len(events)], ["c", "'-", 20]]
    with pytest.raises(InputError, match=r"No sample has arm '4'.*Choose from 1, 2, 3"):
        cohort.export(out, samples=["arm=4"])


@pytest.mark.parametrize("format", ["fcs", "csv"])
def test_names_neither_escape_nor_collide(tmp_path, format):
    names = ["../up", str(tmp_path / "abs"), "..", "a/b", "a\\b", "A_b", "NUL", "é" * 300, "own"]
    files = [tmp_path / f"in/{n}/{'tT'[n % 2]}ube.fcs" for n in range(len(names))]
    names, files = [*names, "x", "y"], [*files, tmp_path / "in/OWN.fcs", tmp_path / "in/OWN.B08"]
    for number, file in enumerate(files):
        put(file, events=[[number] * 3])
    cohort = cytoscale.ingest(pd.DataFrame({"file": files, "sample": names}), tmp_path / "s")
    before, out = snapshot(tmp_path), tmp_path / "deep/out"
    paths = [out / name for name in cohort.export(out, format=format).index]
    assert snapshot(tmp_path).keys() - before.keys() == {*paths, *map(receipt_path, paths)}
    assert len({path.name.casefold() for path in paths}) == len(names)
    assert not any(path.name.startswith((".", "NUL")) for path in paths)
    firsts = [read(p)[1][0, 0] if format == "fcs" else pd.read_csv(p).iloc[0, 0] for p in paths]
    assert firsts == list(range(len(names)))
    if format == "fcs":
        assert [path.name for path in paths[-2:]] == ["OWN.fcs", "OWN.B08"]


@pytest.mark.parametrize(
    ("folder", "format"),
    [("in", "fcs"), ("link", "fcs"), ("links", "fcs"), ("in", "csv"), ("in", "tables")],
)
def test_inputs_are_never_overwritten(tmp_path, folder, format):
    put(tmp_path / "in/a.fcs")
    sheet(tmp_path / "in", "FITC-A,PE-A\n1,0.5\n0,1\n", "a.csv")
    listed = sheet(tmp_path / "in", "file,compensation\na.fcs,a.csv\n", "sample_summary.csv")
    (tmp_path / "link").symlink_to(tmp_path / "in")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.fcs").symlink_to(tmp_path / "in/a.fcs")
    cohort, before = cytoscale.ingest(listed, tmp_path / "s"), snapshot(tmp_path / "in")
    with pytest.raises(InputError, match="would overwrite"):
        cohort.export(tmp_path / folder, format=format)
    with pytest.raises(InputError, match="inside the store"):
        cohort.export(cohort.path / "intensity", format=format)
    assert snapshot(tmp_path / "in") == before


def test_moved_files_and_the_store_are_never_overwritten(tmp_path):
    put(tmp_path / "in/a.fcs", events=200)
    cohort = cytoscale.ingest(tmp_path / "in", tmp_path / "s")
    (tmp_path / "in").rename(tmp_path / "moved")
    cohort.template(method="gmm", components=2)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="not on record"):
        cohort.export(tmp_path / "moved")
    for out, cause in {"moved/a.fcs": "another kind", "s/zarr.json": "inside the store"}.items():
        with pytest.raises(InputError, match=cause):
            cohort.template(method="gmm", components=2, out=tmp_path / out)
    assert snapshot(tmp_path) == before
    with pytest.raises(InputError, match="another kind of file"):
        cohort.template(method="gmm", components=2, out=sheet(tmp_path, "marker\nCD3", "p.csv"))
    assert (tmp_path / "p.csv").read_text() == "marker\nCD3"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    put(tmp_path / "a.fcs", events=200)
    cytoscale.ingest("~/a.fcs", "~/s").template(method="gmm", components=2, out="~/t.npz")
    assert (tmp_path / "t.npz").is_file()


def test_an_export_does_not_pose_as_a_deleted_source(tmp_path):
    put(tmp_path / "a.fcs")
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s")
    (tmp_path / "a.fcs").unlink()
    with pytest.raises(InputError, match="take the place of"):
        cohort.export(tmp_path)
    assert cohort.export(tmp_path / "out").index.tolist() == ["a.fcs"]


@pytest.mark.parametrize("format", ["fcs", "h5ad"])
def test_the_cohort_is_never_in_memory(tmp_path, format):
    if format == "h5ad":
        pytest.importorskip("anndata")
    events = put(tmp_path / "0.fcs", [f"FL{n}-A" for n in range(16)], events=20_000)
    for number in range(1, 16):
        shutil.copy(tmp_path / "0.fcs", tmp_path / f"{number}.fcs")
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s")
    cohort.export(tmp_path / "out", format=format, samples=["0"])  # imports are not counted
    tracemalloc.start()
    cohort.export(tmp_path / "out", format=format, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * events.nbytes
