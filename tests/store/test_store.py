import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.store import CELLS, Store, load_bundle, save_bundle

QUICK = {"method": "gmm", "components": 4, "cells": 1000, "passes": 0}


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def fill_with(value):
    """Return a stage's `compute` that writes `value` for the first sample's cells."""

    def compute(draft):
        array, block = (
            draft.cell_array("cluster", "int32"),
            Store(draft.folder.parents[2]).blocks()[0],
        )
        array.write(block, np.full(block.n_cells, value, np.int32))
        return xr.Dataset({"value": value})

    return compute


def stored_value(path):
    store = Store(path)
    (value,) = np.unique(store.array("cluster").read(store.blocks()[0]))
    assert store.load("assign")["value"] == value
    assert store.records["assign"].settings == {"value": value}
    return value


def test_plain_xarray_opens_the_store(cohort, simulation):
    cohort.template(**QUICK)
    cohort.assign()
    script = (
        "import sys, json, xarray; cube = xarray.open_zarr(sys.argv[1]); "
        "one = cube.sel(sample='donor002'); assert 'cytoscale' not in sys.modules; "
        "print(json.dumps([cube.intensity.dims, sorted(cube.coords), str(one.batch.values), "
        "int(one.n_cells), int(one.intensity.count().compute()), int((one.cluster > 0).sum())]))"
    )
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", script, cohort.path])
    dims, coords, *facts = json.loads(output)
    assert dims == ["sample", "cell", "marker"]
    assert {"sample", "batch", "status", "marker", "channel", "cofactor"} <= set(coords)
    assert facts == ["batch2", 2600, 2600 * simulation.markers, 2600]


def test_finished_work_is_skipped_and_changed_settings_are_not(cohort):
    first = cohort.template(**QUICK)
    before = snapshot(cohort.path)
    assert cohort.template(**QUICK, workers=1).identical(first)
    assert snapshot(cohort.path) == before
    assert not cohort.template(**QUICK, seed=1).equals(first)


def test_redoing_a_stage_makes_all_that_follows_stale(cohort):
    cohort.register()
    cohort.template(**QUICK)
    cohort.assign()
    cohort.register(anchor="consensus")

    assert cohort.info().count("stale (`cytoscale register` has been redone)") == 2
    assert "cluster" not in cohort.dataset
    with pytest.raises(CytoscaleError, match=r"stale.*Run `cytoscale template` again"):
        cohort.assign()
    cohort.template(**QUICK)
    cohort.assign()
    assert "stale" not in cohort.info()


def test_a_failed_rerun_leaves_the_earlier_result(cohort):
    Store(cohort.path).produce("assign", {"value": 1}, [CELLS], fill_with(1))
    before = snapshot(cohort.path)

    def failing(draft):
        fill_with(2)(draft)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(cohort.path).produce("assign", {"value": 2}, [CELLS], failing)
    assert snapshot(cohort.path) == before


KILLED_WRITER = """
import os, sys, pathlib
from cytoscale.store import CELLS, Store
from tests.store.test_store import fill_with

left, rename = int(sys.argv[2]), pathlib.Path.rename
def dying(self, target):
    global left
    if not left:
        os._exit(9)
    left -= 1
    return rename(self, target)
pathlib.Path.rename = dying

def compute(draft):
    result = fill_with(2)(draft)
    return os._exit(9) if left < 0 else result
Store(sys.argv[1]).produce("assign", {"value": 2}, [CELLS], compute)
"""


@pytest.mark.parametrize(("renames", "expected"), [(-1, 1), (0, 2), (1, 2), (3, 2)])
def test_a_killed_writer_leaves_the_old_result_or_the_new(cohort, renames, expected):
    Store(cohort.path).produce("assign", {"value": 1}, [CELLS], fill_with(1))
    command = [sys.executable, "-c", KILLED_WRITER, cohort.path, str(renames)]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 9

    assert stored_value(cohort.path) == expected
    Store(cohort.path).produce("assign", {"value": 3}, [CELLS], fill_with(3))
    assert stored_value(cohort.path) == 3


def test_a_second_writer_is_refused(cohort):
    def compute(draft):
        with pytest.raises(CytoscaleError, match="Another process is writing"):
            cohort.template(**QUICK)
        return fill_with(1)(draft)

    Store(cohort.path).produce("assign", {"value": 1}, [CELLS], compute)
    assert stored_value(cohort.path) == 1


@pytest.mark.parametrize("harm", [Path.unlink, lambda p: p.write_bytes(p.read_bytes()[::-1])])
def test_a_lost_or_corrupt_chunk_is_an_error(cohort, harm):
    harm(cohort.path / "intensity/c/1/0/0")
    with pytest.raises(CytoscaleError, match="damaged at sample 'donor002'"):
        cohort.template(**QUICK)


def test_a_later_format_asks_for_an_upgrade(cohort):
    root = json.loads((cohort.path / "zarr.json").read_text())
    root["attributes"]["cytoscale"]["format"] += 1
    (cohort.path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(CytoscaleError, match="Upgrade cytoscale"):
        cytoscale.open(cohort.path)


def test_a_folder_of_other_files_is_not_made_a_store(study, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CytoscaleError, match="not a store"):
        cytoscale.ingest(study / "samples.csv", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_bundles_keep_everything_and_never_unpickle(tmp_path):
    dataset = xr.Dataset(
        {"odd/name": (("a", "b"), np.eye(2, dtype="f4")), "flag": ("a", [True, False])},
        {"a": np.array(["007", "ΔY"], object)},
        {"nested": {"list": [1, "two"]}},
    )
    save_bundle(dataset, tmp_path / "bundle")
    assert load_bundle(tmp_path / "bundle").identical(dataset)

    np.savez(tmp_path / "pickled.npz", header=np.array({"format": 1}, object))
    with pytest.raises(CytoscaleError, match="not written by cytoscale"):
        load_bundle(tmp_path / "pickled.npz")
