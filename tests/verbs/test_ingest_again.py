"""Ingesting into a store that already holds samples."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cytoscale
from cytoscale.errors import InputError, StoreError
from cytoscale.fcs import FcsFile
from cytoscale.verbs.ingest.readers import FromFile
from tests.fcs.builder import EVENTS, build
from tests.fcs.files import PANEL, SPILL, compensated, put, sheet, snapshot, stored


@pytest.fixture
def events(tmp_path):
    sizes = {"a": 20, "b": 3000, "c": 9000}
    return {name: put(tmp_path / f"{name}.fcs", events=size) for name, size in sizes.items()}


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    """Ingest a sheet of these files. Return the cohort, and the files whose events were read."""
    read, original = set(), FromFile.read

    def spy(self, block):
        read.add(Path(self.source.path).stem)
        return original(self, block)

    def ingest(names, sheet_name="samples.csv", **options):
        read.clear()
        listed = sheet(tmp_path, "file\n" + "".join(f"{n}.fcs\n" for n in names), sheet_name)
        return cytoscale.ingest(listed, tmp_path / "s", **options), "".join(sorted(read))

    monkeypatch.setattr(FromFile, "read", spy)
    return ingest


def assert_holds(cohort, events, names):
    assert "".join(xr.open_zarr(cohort.path)["sample"].values) == names
    for name in names:
        assert_array_equal(stored(cohort, name), events[name])


@pytest.mark.parametrize("old_files", ["present", "deleted"])
@pytest.mark.parametrize(
    ("names", "sheet_name", "options", "held", "new"),
    [
        ("cab", "samples.csv", {}, "abc", "c"),
        ("ba", "samples.csv", {}, "ab", ""),
        ("bc", "samples.csv", {}, "bc", "c"),
        ("c", "more.csv", {}, "abc", "c"),
        ("cb", "more.csv", {"replace": True}, "bc", "c"),
    ],
)
def test_only_new_files_are_read(
    ingest, events, tmp_path, old_files, names, sheet_name, options, held, new
):
    ingest("ab")
    for name in "ab" if old_files == "deleted" else "":
        (tmp_path / f"{name}.fcs").unlink()
    cohort, read = ingest(names, sheet_name, **options)
    assert read == new
    assert_holds(cohort, events, held)


def test_a_folder_keeps_the_samples_whose_files_left_it(events, tmp_path):
    cytoscale.ingest(tmp_path, tmp_path / "s")
    (tmp_path / "a.fcs").unlink()
    assert_holds(cytoscale.ingest(tmp_path, tmp_path / "s"), events, "abc")
    assert_holds(cytoscale.ingest(tmp_path, tmp_path / "s", replace=True), events, "bc")


def test_a_new_channel_widens_the_stored_samples(ingest, events, tmp_path):
    ingest("a")
    (tmp_path / "a.fcs").unlink()
    for name in "de":
        events[name] = put(tmp_path / f"{name}.fcs", ["APC-A=CD8", *PANEL[::-1]])[:, :0:-1]
    cohort, read = ingest("de", "more.csv")
    assert read == "de"
    assert_holds(cohort, events, "ade")
    assert np.isnan(stored(cohort, "a", ["CD8"])).all()


def test_a_changed_file_is_reread(ingest, events, tmp_path):
    ingest("ab")
    events["a"] = put(tmp_path / "a.fcs", events=events["a"] + 1)
    os.utime(tmp_path / "a.fcs", (0, 0))
    cohort, read = ingest("ab")
    assert read == "a"
    assert_holds(cohort, events, "ab")


def test_samples_may_swap_names_without_their_files(events, tmp_path):
    cytoscale.ingest(sheet(tmp_path, "file\na.fcs\nb.fcs\n"), tmp_path / "s")
    (tmp_path / "a.fcs").unlink()
    cohort = cytoscale.ingest(sheet(tmp_path, "file,sample\na.fcs,b\nb.fcs,a\n"), tmp_path / "s")
    assert_holds(cohort, {"a": events["b"], "b": events["a"]}, "ab")


def test_other_compensation_needs_the_file_again(ingest, tmp_path):
    events = put(tmp_path / "a.fcs", keywords=SPILL)
    ingest("a", compensation="none")
    assert_allclose(stored(ingest("a")[0], "a"), compensated(events), rtol=1e-7)
    (tmp_path / "a.fcs").unlink()
    assert_allclose(stored(ingest("a")[0], "a"), compensated(events), rtol=1e-7)
    with pytest.raises(InputError, match=r"a\.fcs is gone.*compensation has changed"):
        ingest("a", compensation="none")


def test_another_data_set_in_the_sheet_is_reread(tmp_path):
    (tmp_path / "a.lmd").write_bytes(build(linked=True) + build(EVENTS * 10))
    for number, expected in [(1, EVENTS), (2, EVENTS * 10)]:
        listed = sheet(tmp_path, f"file,data_set\na.lmd,{number}\n")
        cohort = cytoscale.ingest(listed, tmp_path / "s")
        assert_array_equal(stored(cohort, "a", ["FL1", "FL2"]), expected)


def test_a_second_input_keeps_the_sheet_and_the_panel(events, tmp_path):
    panel = pd.DataFrame({"marker": ["CD3"], "cofactor": [42]})
    listed = sheet(tmp_path, "file,age,control\na.fcs,30,yes\n")
    cytoscale.ingest(listed, tmp_path / "s", panel=panel)
    cohort = cytoscale.ingest(tmp_path / "b.fcs", tmp_path / "s")
    assert_array_equal(cohort.samples["age"], [30, np.nan])
    assert cohort.samples["control"].tolist() == [True, False]
    assert cohort.panel.query("modelled")["cofactor"].to_dict() == {"CD3": 42}
    put(tmp_path / "other/a.fcs", events=21)
    with pytest.raises(InputError, match="already holds other files under these sample ids"):
        cytoscale.ingest(tmp_path / "other", tmp_path / "s")


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(("size", "cause"), [(100, "shrank"), (9500, "changed while")])
def test_a_file_that_changes_after_its_header_leaves_the_store_as_it_was(
    ingest, events, tmp_path, monkeypatch, first, size, cause
):
    if not first:
        ingest("ab")
    before, read = snapshot(tmp_path / "s"), FcsFile.read

    def overtaken(self, start, stop):
        if self.path.endswith("c.fcs"):
            events["c"] = put(tmp_path / "c.fcs", events=size)
        return read(self, start, stop)

    with monkeypatch.context() as patch:
        patch.setattr(FcsFile, "read", overtaken)
        with pytest.raises(InputError, match=cause) as error:
            ingest("bc")
    assert "c.fcs" in str(error.value)
    after = {p: data for p, data in snapshot(tmp_path / "s").items() if "drafts" not in p.parts}
    assert {p: data for p, data in after.items() if data} == {p: d for p, d in before.items() if d}
    assert_holds(ingest("bc")[0], events, "bc")


def test_results_go_stale_only_with_what_they_read(cohort, study):
    samples = cohort.samples.drop(columns="n_cells")
    registered = cohort.register()

    def ingest(samples):
        cytoscale.ingest(samples, cohort.path, panel=study / "panel.csv", replace=True)

    ingest(samples.assign(status="unknown", age=40)[::-1])
    xr.testing.assert_equal(cohort.result("register"), registered)
    assert "registered" in cohort.dataset
    ingest(samples.assign(batch=np.roll(samples["batch"], 1)))
    with pytest.raises(StoreError, match="column 'batch' has changed"):
        cohort.result("register")
    ingest(samples[1:])
    with pytest.raises(StoreError, match="stale"):
        cohort.result("register")
    assert "registered" not in xr.open_zarr(cohort.path)
