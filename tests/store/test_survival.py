"""A store outlives other programs' writes, a lost root and a power cut."""

import itertools
import os
import shutil
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import cytoscale
from cytoscale import CytoscaleError
from tests.fcs.files import put, sheet, stored
from tests.store.test_store import Killed, dying_after

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def append(cohort, name):
    values = np.arange(len(cohort.samples), dtype=float)
    xr.Dataset({name: ("sample", values)}, attrs={"lab": "ours"}).to_zarr(cohort.path, mode="a")
    return values


def test_xarray_and_cytoscale_keep_each_others_arrays(cohort):
    counts = cohort.gate("T: CD3>2")["count"]
    values = append(cohort, "score")
    assert_array_equal(cohort.result("gate")["count"], counts)
    cohort.gate("B: CD19>2")
    plain = xr.open_zarr(cohort.path)
    assert_array_equal(plain["score"], values)
    assert (plain.attrs["lab"], "batch" in plain.coords) == ("ours", True)
    assert "Verified" in cohort.info(verify=True)


def test_an_old_copy_of_the_attributes_does_not_undo_later_results(cohort):
    earlier = xr.open_zarr(cohort.path)
    cohort.gate("T: CD3>2")
    xr.Dataset(attrs=earlier.attrs).to_zarr(cohort.path, mode="a")
    assert cohort.result("gate").sizes["gate"] == 1


def test_a_result_does_not_replace_the_users_array(cohort):
    values = append(cohort, "gates1")
    with pytest.raises(CytoscaleError, match="Another program has put gates1"):
        cohort.gate("T: CD3>2")
    assert_array_equal(xr.open_zarr(cohort.path)["gates1"], values)


def test_an_array_for_other_cells_is_kept_out_of_xarrays_way(cohort, study, caplog):
    append(cohort, "score")
    cytoscale.ingest(study / "donor001.fcs", cohort.path, replace=True)
    assert "Another program added score" in caplog.text
    assert "score" not in xr.open_zarr(cohort.path)
    assert (cohort.path / "score/zarr.json").is_file()


@pytest.mark.parametrize("content", [None, b"", b"{}", b"\0" * 50])
@pytest.mark.parametrize(
    "files",
    [["zarr.json"], ["cytoscale/catalogue.json"], ["zarr.json", "cytoscale/catalogue.json"]],
)
def test_a_lost_root_loses_no_cell(cohort, files, content):
    counts, cells = cohort.gate("T: CD3>2")["count"], cohort.dataset["intensity"].to_numpy()
    for file in (cohort.path / file for file in files):
        file.unlink() if content is None else file.write_bytes(content)
    assert ("gate " in cohort.info(verify=True)) == (len(files) == 1)
    assert_array_equal(xr.open_zarr(cohort.path)["intensity"], cells)
    assert_array_equal(cohort.gate("T: CD3>2")["count"], counts)


class Disk:
    """Knows which files have been flushed, and empties the others when the power fails."""

    def __init__(self, monkeypatch):
        self.flushed = set()
        monkeypatch.setattr(
            os, "fsync", lambda file: self.flushed.add(self.version(os.fstat(file)))
        )

    @staticmethod
    def version(status):
        return status.st_ino, status.st_size, status.st_mtime_ns

    def lose_power(self, folder):
        for file in folder.rglob("*"):
            if file.is_file() and self.version(file.stat()) not in self.flushed:
                file.write_bytes(b"")


def test_a_power_cut_at_any_step_of_an_ingest_loses_no_cell(tmp_path, monkeypatch):
    disk, store = Disk(monkeypatch), tmp_path / "store"
    for steps in itertools.count(0, 4):
        shutil.rmtree(store, ignore_errors=True)
        events = {name: put(tmp_path / f"{name}.fcs") for name in "abc"}
        cytoscale.ingest(sheet(tmp_path, "file\na.fcs\nb.fcs\n"), store)
        for name in "ab":
            (tmp_path / f"{name}.fcs").unlink()
        finished = False
        with monkeypatch.context() as patch, suppress(Killed):
            dying_after(steps, patch)
            cytoscale.ingest(sheet(tmp_path, "file\nb.fcs\nc.fcs\n"), store)
            finished = True
            (tmp_path / "c.fcs").unlink()
        disk.lose_power(store)

        cohort = cytoscale.ingest(sheet(tmp_path, "file\na.fcs\nb.fcs\nc.fcs\n"), store)
        for name, values in events.items():
            assert_array_equal(stored(cohort, name), values)
        assert "Verified" in cohort.info(verify=True)
        if finished:
            break
    assert steps > 30
