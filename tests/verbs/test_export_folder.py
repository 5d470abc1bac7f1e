"""An export replaces and removes only what it wrote, and nobody has edited."""

import shutil

import numpy as np
import pandas as pd
import pytest

import cytoscale
from cytoscale.errors import InputError
from cytoscale.locations import location, receipts, remove
from cytoscale.locations.receipts import Claim
from cytoscale.store import load_bundle
from tests.faults import contents
from tests.fcs.files import put

FIRST_FILES = {"fcs": "a.fcs", "csv": "a.csv", "h5ad": "s.h5ad", "tables": "channels.csv"}


def ingest(folder, names, events=20):
    """Return the store `s` in a folder, with a sample for each letter."""
    for name in names:
        if not (folder / f"in/{name}.fcs").exists():
            put(folder / f"in/{name}.fcs", events=events + ord(name))
    (folder / "in/sheet.csv").write_text("\n".join(["file", *(f"{name}.fcs" for name in names)]))
    return cytoscale.ingest(folder / "in/sheet.csv", folder / "s", replace=True)


def visible(folder):
    return sorted(path.name for path in folder.glob("*") if not path.name.startswith("."))


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    on_s3 = request.param == "s3"
    return location(request.getfixturevalue("bucket")) / "out" if on_s3 else tmp_path / "out"


@pytest.mark.parametrize("format", FIRST_FILES)
def test_a_users_file_or_edit_stops_the_export_before_it_writes(tmp_path, out, format):
    cohort, path = ingest(tmp_path, "ba"), out / FIRST_FILES[format]
    out.mkdir(parents=True)
    path.write_bytes(b"my own work")
    with pytest.raises(InputError, match=f"{path.name} is not on record"):
        cohort.export(out, format=format)
    assert list(contents(out)) == [path.name]
    assert path.read_bytes() == b"my own work"

    remove(path)
    cohort.export(out, format=format)
    first = contents(out)
    cohort.export(out, format=format)
    assert contents(out) == first

    edited = path.read_bytes()[:-1] + b"?"
    path.write_bytes(edited)
    with pytest.raises(InputError, match=f"{path.name} has been edited"):
        cohort.export(out, format=format)
    assert path.read_bytes() == edited


def test_only_unedited_files_of_samples_that_are_gone_are_removed(tmp_path, out, caplog):
    cohort = ingest(tmp_path, "abcd")
    cohort.export(out)
    cohort.export(out, format="csv", samples=["a", "c"])
    (out / "d.fcs").write_bytes(b"annotated")
    (out / "e.fcs").write_bytes(b"mine")
    ingest(tmp_path, "ab").export(out, samples=["a"])
    assert visible(out) == ["a.csv", "a.fcs", "b.fcs", "c.csv", "d.fcs", "e.fcs"]
    assert f"edited and so kept in {out}: d.fcs" in caplog.text
    cytoscale.open(tmp_path / "s").export(out, format="csv", samples=["b"])
    assert visible(out) == ["a.csv", "a.fcs", "b.csv", "b.fcs", "d.fcs", "e.fcs"]


def test_tables_go_when_their_result_does_but_not_for_another_name(tmp_path):
    cohort, out = ingest(tmp_path, "ab"), tmp_path / "out"
    cohort.gate("T: CD3>1", name="one")
    cohort.export(out, format="tables", name="one")
    cohort.export(out, format="tables")
    assert "gate_counts.csv" in visible(out)
    ingest(tmp_path, "abc").export(out, format="tables")
    assert visible(out) == ["channels.csv", "provenance.csv", "sample_summary.csv"]


def test_two_stores_share_a_folder_without_harm(tmp_path):
    out = tmp_path / "out"
    ingest(tmp_path / "1", "ab").export(out)
    before = contents(out)
    other = ingest(tmp_path / "2", "bc", events=30)
    with pytest.raises(InputError, match=r"b\.fcs was exported from another store"):
        other.export(out)
    other.export(out, samples=["c"])
    assert visible(out) == ["a.fcs", "b.fcs", "c.fcs"]
    assert before.items() < contents(out).items()


def test_a_copied_study_owns_its_copy_and_a_moved_store_its_files(tmp_path):
    ingest(tmp_path / "1", "ab").export(tmp_path / "1/out")
    shutil.copytree(tmp_path / "1", tmp_path / "2", copy_function=shutil.copy)
    ingest(tmp_path / "2", "a").export(tmp_path / "2/out")
    assert visible(tmp_path / "2/out") == ["a.fcs"]
    (tmp_path / "1/s").rename(tmp_path / "moved")
    assert len(cytoscale.open(tmp_path / "moved").export(tmp_path / "1/out")) == 2


def test_an_export_that_has_become_an_input_is_not_removed(tmp_path):
    out = tmp_path / "out"
    ingest(tmp_path, "ab").export(out)
    listed = pd.DataFrame({"file": [tmp_path / "in/a.fcs", out / "b.fcs"], "sample": ["a", "new"]})
    cytoscale.ingest(listed, tmp_path / "s", replace=True).export(out, format="fcs", samples=["a"])
    assert visible(out) == ["a.fcs", "b.fcs"]


def test_a_study_does_not_ingest_its_own_exports(tmp_path, caplog):
    put(tmp_path / "in/a.fcs")
    cohort = cytoscale.ingest(tmp_path / "in", tmp_path / "s")
    cohort.export(tmp_path / "in/out/fcs")
    with pytest.raises(InputError, match="is the study's input"):
        cohort.export(tmp_path / "in", format="h5ad")
    assert list(cytoscale.ingest(tmp_path / "in", tmp_path / "t").samples.index) == ["a"]
    assert "Skipped cytoscale's exports" in caplog.text
    assert list(cytoscale.ingest(tmp_path / "in/out", tmp_path / "u").samples.index) == ["a"]


@pytest.mark.parametrize("format", FIRST_FILES)
@pytest.mark.parametrize("receipts_written", [1, 2])
@pytest.mark.parametrize("just_after", [False, True])
def test_a_kill_at_any_step_locks_nobody_out(
    tmp_path, monkeypatch, format, receipts_written, just_after
):
    ingest(tmp_path, "a").export(tmp_path / "out", format=format)
    put(tmp_path / "in/a.fcs", ["FITC-A=CD8", "PE-A=CD4"])
    cohort, calls, write = ingest(tmp_path, "a"), [], receipts.write_whole

    def dying(*arguments):
        calls.append(arguments)
        if just_after or len(calls) < receipts_written:
            write(*arguments)
        if len(calls) == receipts_written:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(receipts, "write_whole", dying)
        with pytest.raises(KeyboardInterrupt):
            cohort.export(tmp_path / "out", format=format, workers=1)
    cohort.export(tmp_path / "out", format=format)
    resumed = contents(tmp_path / "out")
    remove(tmp_path / "out")
    cohort.export(tmp_path / "out", format=format)
    assert resumed == contents(tmp_path / "out")


def test_a_file_that_appears_while_its_namesake_is_written_is_kept(tmp_path):
    path = tmp_path / "scores.csv"

    def write(text, meanwhile):
        with Claim(path, checked=[]).writing() as local:
            local.write_text(text)
            path.write_text(meanwhile)

    with pytest.raises(InputError, match="is kept"):
        write("ours", meanwhile="mine")
    assert path.read_text() == "mine"
    write("the same", meanwhile="the same")


def test_a_saved_file_replaces_only_a_saved_file(tmp_path):
    cohort, path = ingest(tmp_path, "a", events=200), tmp_path / "mine.npz"
    np.savez(path, weights=np.arange(3))
    with pytest.raises(InputError, match=r"mine\.npz is kept"):
        cohort.template(method="gmm", components=2, out=path)
    assert np.load(path)["weights"].tolist() == [0, 1, 2]
    path.unlink()
    for components in (2, 3):
        cohort.template(method="gmm", components=components, out=path)
    assert load_bundle(path).sizes["cluster"] == 3
