"""What a release wrote opens whole, and gives the values that it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import cytoscale
from cytoscale.store import Store
from tests.archive.write import replays

RELEASED_FORMATS = [1]
RESULTS = [
    *("ingest", "quality", "gate", "register", "template", "template.before", "assign"),
    *("assign.before", "compare", "train", "predict", "explain"),
]


@pytest.fixture(params=RELEASED_FORMATS, ids="format{}".format)
def released(request, tmp_path):
    archive = Path(__file__).with_name(f"format{request.param}.tar.xz")
    shutil.unpack_archive(archive, tmp_path, filter="data")
    return tmp_path


def test_every_result_is_current_and_undamaged(released):
    lines = cytoscale.open(released / "study.zarr").info(verify=True).splitlines()
    assert [line.split()[0] for line in lines if " current" in line] == RESULTS


def test_the_cells_and_their_results_are_unchanged(released):
    cohort = cytoscale.open(released / "study.zarr")
    plain = xr.open_zarr(cohort.path)
    stored = dict(np.load(released / "stored.npz"))
    np.testing.assert_allclose(cohort.cube, stored.pop("cube"), atol=1e-6)
    assert set(cohort.dataset) == set(stored)
    for name, values in stored.items():
        np.testing.assert_array_equal(cohort.dataset[name], values)
        np.testing.assert_array_equal(plain[name], values)


@pytest.mark.parametrize("result", RESULTS)
def test_a_result_keeps_every_variable(released, result):
    with np.load(released / f"study.zarr/cytoscale/results/{result}.npz") as bundle:
        names = json.loads(bundle["header"].item())["variables"]
        written = {name: bundle[f"arr_{place}"] for place, name in enumerate(names)}
    assert len(cytoscale.open(released / "study.zarr").result(*result.split(".")))
    opened = Store(released / "study.zarr").load(result)
    for name, values in written.items():
        np.testing.assert_array_equal(opened[name], values)


def test_the_store_is_reported_and_exported_without_its_files(released):
    shutil.rmtree(released / "fcs")
    cohort = cytoscale.open(released / "study.zarr")
    page = cohort.report(released / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("T cells/helper", "AUROC", "ΔY"))
    for form in ("fcs", "csv", "tables"):
        cohort.export(released / form, format=form)
    assert len(list((released / "fcs").glob("*.fcs"))) == len(cohort.samples)
    assert (released / "tables/comparisons.csv").is_file()


def test_saved_registrations_templates_and_models_give_the_same_values(released):
    then, now = np.load(released / "replayed.npz"), replays(released)
    assert set(now) == set(then)
    for name, values in now.items():
        # Sums round differently on another processor, and a later batch is fitted anew.
        tolerance = 0.01 if name == "later_batch" else 1e-4
        np.testing.assert_allclose(values, then[name], atol=tolerance, err_msg=name)


def test_the_moved_store_takes_new_results_and_keeps_its_own(released):
    (released / "fcs/donor001.fcs").unlink()
    sheet, panel = released / "fcs/samples.csv", released / "fcs/panel.csv"
    cohort = cytoscale.ingest(sheet, released / "study.zarr", panel=panel)
    cohort.assign(name="again")
    assert "stale" not in cohort.info(verify=True)
    np.testing.assert_array_equal(cohort.dataset["cluster_again"], cohort.dataset["cluster"])


def test_released_clusters_are_compared_as_new_ones_are(released):
    cohort = cytoscale.open(released / "study.zarr")
    on_released = cohort.compare("status")
    cohort.assign()
    assert "smoothed_median" in cohort.result("assign")
    assert on_released.equals(cohort.compare("status"))


def test_a_released_template_is_named_afresh_when_it_is_run_again(released):
    settings = Store(released / "study.zarr").records["template"].settings
    cohort = cytoscale.open(released / "study.zarr")
    before = cohort.result("template")
    after = cohort.template(**settings)
    assert not after.encoding.get("reused")
    assert not after["cutoff"].equals(before["cutoff"])


def test_the_cells_outlive_an_emptied_root(released):
    (released / "study.zarr/zarr.json").write_bytes(b"")
    cohort, stored = cytoscale.open(released / "study.zarr"), np.load(released / "stored.npz")
    np.testing.assert_array_equal(cohort.dataset["intensity"], stored["intensity"])
    cohort.register()
    assert xr.open_zarr(cohort.path)["registered"].shape == stored["registered"].shape


def test_a_study_reports_only_what_it_names(released):
    study = released / "study.toml"
    study.write_text(study.read_text().partition("[gate]")[0])
    cohort = cytoscale.run(study)
    page = (released / "report.html").read_text(encoding="utf-8")
    assert not any(words in page for words in ("T cells/helper", "AUROC", "ΔY"))
    assert set(cohort.dataset) == {"n_cells", "intensity"}
    assert cytoscale.open(cohort.path).info().count(" current") == len(RESULTS)
