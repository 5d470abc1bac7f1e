import os
import shutil

import pytest

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.cli import main
from tests.store.test_store import QUICK, snapshot


def lose(path):
    path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def rot(path):
    """Flip a bit as a failing disk does, leaving the file's time alone."""
    before = path.stat()
    flip(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def misplace(path):
    """Put another sample of the same size here, as a copy that goes by sizes and times may."""
    shutil.copytree(path.with_name("0"), path, dirs_exist_ok=True)


def run_all(study, path):
    cohort = cytoscale.ingest(study / "samples.csv", path, panel=study / "panel.csv", replace=True)
    cohort.register()
    cohort.template(**QUICK)
    cohort.assign()
    return cohort


@pytest.fixture(scope="module")
def finished(study, tmp_path_factory):
    return run_all(study, tmp_path_factory.mktemp("finished") / "study.zarr").path


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study.zarr")


@pytest.mark.parametrize(
    ("file", "harm", "verb"),
    [
        ("intensity/c/1/0/0", lose, "ingest"),
        ("intensity/c/2/0/0", rot, "ingest"),
        ("intensity/zarr.json", lose, "ingest"),
        ("batch/c/0", lose, "ingest"),
        ("registered/c/3/0/0", truncate, "register"),
        ("cluster/c/0/0", rot, "assign"),
        ("cytoscale/results/template.npz", flip, "template"),
        ("cytoscale/results/assign.npz", lose, "assign"),
        ("cytoscale/results/ingest.npz", truncate, "ingest"),
        ("cytoscale/results/ingest.origins.json", lose, "ingest"),
        ("intensity/c/3", misplace, "ingest"),
    ],
)
def test_verify_finds_damage_and_a_rerun_repairs_it(study, store, capsys, file, harm, verb):
    before = snapshot(store)
    harm(store / file)
    assert main(["info", str(store), "--verify"]) == 1
    error = capsys.readouterr().err
    assert file in error
    assert f"cytoscale {verb}" in error

    run_all(study, store)
    assert snapshot(store) == before
    assert main(["info", str(store), "--verify"]) == 0
    assert "match their checksums" in capsys.readouterr().out


@pytest.mark.parametrize("harm", [lose, truncate, flip])
def test_a_rerun_finds_most_damage_unaided(store, harm):
    before = snapshot(store)
    harm(store / "cluster/c/5/0")
    cytoscale.open(store).assign()
    assert snapshot(store) == before


@pytest.mark.parametrize("harm", [lose, rot])
def test_no_reader_takes_a_damaged_chunk_for_data(store, harm, tmp_path):
    harm(store / "registered/c/1/0/0")
    cohort = cytoscale.open(store)
    readers = [
        cohort.cube.compute,
        lambda: cohort.export(tmp_path),
        lambda: cohort.assign(name="b"),
    ]
    for read in readers:
        with pytest.raises(
            CytoscaleError, match=r"sample 'donor002'.*`cohort\.register\(\)` again"
        ):
            read()
    cohort.register()
    assert "stale" not in cohort.info(verify=True)


def test_a_file_that_still_parses_is_not_taken_for_sound(store, study, tmp_path):
    origins = store / "cytoscale/results/ingest.origins.json"
    origins.write_text(origins.read_text().replace('"columns": [0, 1,', '"columns": [1, 0,'))
    cohort = cytoscale.open(store)
    for use in (lambda: cohort.export(tmp_path / "out"), lambda: cytoscale.ingest(study, store)):
        with pytest.raises(CytoscaleError, match=r"origins\.json is missing or corrupt"):
            use()

    results = store / "cytoscale/results"
    shutil.copy(results / "template.npz", results / "assign.npz")
    with pytest.raises(CytoscaleError, match=r"assign\.npz is missing or corrupt"):
        cohort.result("assign")


def test_results_outlive_the_list_of_samples_if_the_cells_are_the_same(store, study):
    before, panel = snapshot(store), study / "panel.csv"
    lose(store / "cytoscale/results/ingest.npz")
    cytoscale.ingest(study / "samples.csv", store, panel=panel, replace=True)
    assert snapshot(store) == before

    lose(store / "cytoscale/results/ingest.npz")
    cohort = cytoscale.ingest(study / "donor002.fcs", store, panel=panel, replace=True)
    assert cohort.info(verify=True).count("stale") == 3
    assert not (store / "registered").exists()


def test_a_sample_from_another_input_is_repaired_while_its_file_lasts(study, tmp_path):
    first, second = (shutil.copy(study / f"donor00{n}.fcs", tmp_path) for n in (1, 2))
    cytoscale.ingest(first, tmp_path / "store")
    cohort = cytoscale.ingest(second, tmp_path / "store")
    lose(cohort.path / "intensity/c/0/0/0")
    assert "Verified" in cytoscale.ingest(second, cohort.path).info(verify=True)

    lose(cohort.path / "intensity/c/0/0/0")
    lose(tmp_path / "donor001.fcs")
    with pytest.raises(CytoscaleError, match=r"donor001\.fcs is damaged, and that file is gone"):
        cytoscale.ingest(second, cohort.path)
