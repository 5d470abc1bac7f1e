import itertools
from contextlib import suppress

import pytest
import xarray as xr

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.cli import main
from cytoscale.store import CELLS, Store
from tests.store.test_store import QUICK, Killed, dying_after, fill_with, snapshot, stored_value


def test_a_removed_result_leaves_the_store_as_it_was_before(cohort, capsys):
    cohort.template(**QUICK)
    cohort.assign()
    before = snapshot(cohort.path)
    cohort.assign(name="try")
    assert main(["remove", str(cohort.path), "assign.try"]) == 0
    assert "Removed assign.try." in capsys.readouterr().out
    assert snapshot(cohort.path) == before


def test_what_rested_on_a_result_is_stale_until_it_is_made_again(cohort):
    cohort.template(**QUICK)
    cohort.assign()
    cohort.remove("template")
    with pytest.raises(CytoscaleError, match="template has been removed"):
        cohort.result("assign")
    cohort.template(**QUICK)
    assert "stale" not in cohort.info()


@pytest.mark.parametrize(
    ("result", "words"),
    [("ingest", "cannot be removed"), ("gates", "Did you mean 'gate'"), ("..", "no result")],
)
def test_refusals_change_nothing(cohort, result, words):
    cohort.gate("T: CD3>2")
    before = snapshot(cohort.path)
    with pytest.raises(CytoscaleError, match=words):
        cohort.remove(result)
    assert snapshot(cohort.path) == before


def test_unfinished_work_can_be_removed(cohort):
    def killed(draft):
        fill_with(1)(draft)
        raise Killed

    with pytest.raises(Killed):
        Store(cohort.path).produce("assign", {}, [CELLS], killed)
    cohort.remove("assign")
    assert "Unfinished" not in cohort.info()


def test_a_killed_removal_leaves_the_result_whole_or_gone(cohort, monkeypatch):
    for steps in itertools.count():
        Store(cohort.path).produce("assign", {"value": 1}, [CELLS], fill_with(1))
        with monkeypatch.context() as patch, suppress(Killed):
            dying_after(steps, patch)
            cohort.remove("assign")
            break
        if "assign" in Store(cohort.path).records:
            assert stored_value(cohort.path) == 1
        else:
            assert "cluster" not in xr.open_zarr(cohort.path)
            assert not (cohort.path / "cluster").exists()
    assert steps > 5


def test_a_study_may_remove_a_result_on_every_run(cohort, tmp_path):
    cohort.gate("T: CD3>2", name="try")
    (tmp_path / "study.toml").write_text('store = "study.zarr"\n[remove]\nresult = "gate.try"\n')
    for _ in range(2):
        assert "gate.try" not in cytoscale.run(tmp_path / "study.toml").info()
