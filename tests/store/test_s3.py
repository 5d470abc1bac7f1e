import os
import random
import subprocess
import sys
import time
from pathlib import Path

import cloudpickle
import pandas as pd
import pytest
import xarray as xr
from obstore.store import S3Store
from zarr.storage import ObjectStore

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.cli import main
from cytoscale.locations import files_under, location, remove
from cytoscale.store import CELLS, Store, journal, locks
from tests import s3
from tests.faults import contents
from tests.store.test_store import QUICK, assert_refuses_a_second_writer, fill_with, stored_value

STUDY = """
store = "study.zarr"
[ingest]
input = "in put/samples.csv"
panel = "in put/panel.csv"
[gate]
gates = ["CD3+"]
[register]
[template]
components = 8
out = "template.npz"
[assign]
template = "template.npz"
[compare]
by = "status"
[train]
outcome = "status"
folds = 2
epochs = 5
[predict]
out = "scores.csv"
[explain]
[[export]]
dir = "fcs"
[[export]]
dir = "tables"
format = "tables"
[[export]]
dir = "h5ad"
format = "h5ad"
"""


def copy_study(study, folder):
    (folder / "in put").mkdir(parents=True)
    for file in study.iterdir():
        (folder / "in put" / file.name).write_bytes(file.read_bytes())
    (folder / "study.toml").write_bytes(STUDY.encode())
    return str(folder / "study.toml")


def test_a_study_on_s3_gives_the_local_results(study, bucket, tmp_path, capsys):
    remote = location(bucket)
    for folder in (tmp_path, remote):
        assert main(["run", copy_study(study, folder)]) == 0
    here, there = (cytoscale.open(folder / "study.zarr") for folder in (tmp_path, remote))

    # Only the files' own addresses may differ.
    ours, theirs = contents(tmp_path), contents(remote)
    assert ours.keys() == theirs.keys()
    assert {name.rpartition("/")[2] for name in ours if ours[name] != theirs[name]} <= {
        *("zarr.json", "catalogue.json", "ingest.npz", "ingest.origins.json", "0"),
        *("sample_summary.csv", "provenance.csv", "study.h5ad", "report.html"),
        *("provenance.csv.json", "study.h5ad.json"),
    }
    assert there.dataset.drop_vars("file").equals(here.dataset.drop_vars("file"))
    plain = ObjectStore(S3Store.from_url(str(there.path), client_options={"allow_http": True}))
    assert xr.open_zarr(plain).registered.equals(there.dataset.registered)
    again = cytoscale.ingest(f"{bucket}/h5ad/study.h5ad", tmp_path / "again")
    assert again.samples.n_cells.equals(here.samples.n_cells)

    assert main(["run", f"{bucket}/study.toml"]) == main(["info", str(there.path), "--verify"]) == 0
    printed = capsys.readouterr()
    assert printed.out.count("(already done)") == 10
    everything = [(remote / name).read_bytes() for name in theirs]
    everything += [cloudpickle.dumps(there.cube), (printed.out + printed.err).encode()]
    for secret in (s3.SECRET_KEY, s3.ACCESS_KEY):
        assert not any(secret.encode() in content for content in everything)


@pytest.fixture
def remote(study, bucket):
    return cytoscale.ingest(study / "donor001.fcs", f"{bucket}/store")


def test_a_folder_on_s3_is_scanned_ingested_and_never_overwritten(study, bucket):
    folder = location(bucket)
    for name in ("a/one.fcs", "b/one.fcs", "ü #2?.fcs"):
        (folder / name).write_bytes((study / "donor001.fcs").read_bytes())
    cytoscale.scan(bucket)
    cohort = cytoscale.ingest(f"{bucket}/samples.csv", f"{bucket}/store")
    assert list(cohort.samples.index) == ["a_one", "b_one", "ü #2?"]
    with pytest.raises(CytoscaleError, match="overwrite the study's own"):
        cohort.export(bucket)
    with pytest.raises(CytoscaleError, match="not a store"):
        cytoscale.ingest(bucket, f"{bucket}/a")
    (folder / "typo.csv").write_bytes(b"file\na/on.fcs\n")
    with pytest.raises(CytoscaleError, match=r"no file 'a/on\.fcs'. Did you mean 'a/one\.fcs'"):
        cytoscale.ingest(f"{bucket}/typo.csv", f"{bucket}/other")


def test_adding_a_sample_leaves_the_stored_chunks_in_place(remote, study):
    before = files_under(remote.path / "intensity/c/0")
    time.sleep(1)  # S3's times have whole seconds
    cytoscale.ingest(pd.DataFrame({"file": [study / "donor002.fcs"]}), remote.path)
    assert files_under(remote.path / "intensity/c/0") == before
    assert len(remote.samples) == 2


def test_a_lost_object_is_found_and_repaired(remote, study):
    before = contents(remote.path)
    remove(remote.path / "intensity/c/0/0/0")
    for read in (lambda: remote.info(verify=True), lambda: remote.template(**QUICK)):
        with pytest.raises(CytoscaleError, match="c/0/0/0 is missing"):
            read()
    cytoscale.ingest(study / "donor001.fcs", remote.path)
    remove(remote.path / "cytoscale/drafts")
    assert contents(remote.path) == before


def test_a_second_writer_is_refused(remote):
    assert_refuses_a_second_writer(remote)


def test_a_dead_writers_lock_does_not_block(remote, monkeypatch):
    script = "import os, sys; from cytoscale.store import Store; "
    script += "Store(sys.argv[1]).produce('assign', {}, [], lambda _: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", script, str(remote.path)]).returncode == 9
    assert (remote.path / "cytoscale/lock").exists()
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    Store(remote.path).produce("assign", {"value": 1}, [CELLS], fill_with(1))
    assert stored_value(remote.path) == 1


def test_a_writer_that_lost_its_lock_publishes_nothing(remote):
    def compute(draft):
        (remote.path / "cytoscale/lock").write_bytes(b"another writer")
        return fill_with(1)(draft)

    with pytest.raises(CytoscaleError, match="took over"):
        Store(remote.path).produce("assign", {"value": 1}, [CELLS], compute)
    assert list(Store(remote.path).records) == ["ingest"]


def test_a_writer_that_wakes_without_its_lock_stops_within_a_phase(bucket, monkeypatch):
    def overtaken(path):
        removed.append(path.name)
        (store / "cytoscale/lock").write_bytes(b"another writer")

    store, removed = location(bucket), []
    monkeypatch.setattr(journal, "remove", overtaken)
    monkeypatch.setattr("cytoscale.locations.files.PARALLEL_REQUESTS", 1)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0)  # so that any pause is too long
    monkeypatch.setattr(locks, "RENEW_SECONDS", 60)
    with locks.locked(store) as confirm, pytest.raises(CytoscaleError, match="took over"):
        journal.commit(store, [[("a", None), ("b", None)]], confirm)
    assert removed == ["a"]


def test_a_store_of_files_on_s3_grows_without_credentials(study, bucket, tmp_path, monkeypatch):
    (location(bucket) / "a.fcs").write_bytes((study / "donor001.fcs").read_bytes())
    cytoscale.ingest(bucket, tmp_path / "store")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setattr("obstore.store.S3Store", None)
    cohort = cytoscale.ingest(study / "donor002.fcs", tmp_path / "store")
    assert list(cohort.samples.index) == ["a", "donor002"]
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "b.fcs").write_bytes((study / "donor003.fcs").read_bytes())
    cohort = cytoscale.ingest(tmp_path / "more", tmp_path / "store")
    assert list(cohort.samples.index) == ["a", "donor002", "b"]
    cohort = cytoscale.ingest(tmp_path / "more", tmp_path / "store", replace=True)
    assert list(cohort.samples.index) == ["b"]
    assert "  a (" in cohort.info().partition("Set aside")[2]


@pytest.mark.parametrize(
    ("url", "settings", "message"),
    [
        ("s3://cyto/x", {"AWS_SECRET_ACCESS_KEY": "hunter2"}, "refused access"),
        ("s3://cyto/x", {"AWS_SECRET_ACCESS_KEY": ""}, "no credentials"),
        ("s3://cyto/x", {"AWS_SECRET_ACCESS_KEY": "hunter2\n"}, "a line break"),
        ("s3://cyto/x", {"AWS_SESSION_TOKEN": "hunter2\n"}, "AWS_SESSION_TOKEN holds"),
        ("s3://cyto/x", {"AWS_ENDPOINT_URL": "{address}"}, "must be like https://"),
        ("s3://cyto/x", {"AWS_ENDPOINT_URL": "http://{address} "}, "must be like https://"),
        ("s3://cyto/a\tb", {}, "cannot hold"),
        ("s3://absent/x", {}, "no bucket 'absent'"),
        ("s3://me:hunter2@cyto/x", {}, "s3://BUCKET/PATH"),
        ("gs://me:hunter2@cyto/x", {}, "Cannot open a gs:// URL"),
    ],
)
def test_mistakes_are_explained_without_secrets(
    study, bucket, monkeypatch, capsys, url, settings, message
):
    address = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    for name, value in settings.items():
        monkeypatch.setenv(name, value.format(address=address))
    assert main(["ingest", str(study / "donor001.fcs"), url]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "hunter2" not in error
    assert s3.ACCESS_KEY not in error
    assert not list(Path().glob("?s:"))


def test_a_folder_with_a_name_that_is_not_ascii_is_listed(bucket):
    folder = location(bucket) / "Köln γδ"
    (folder / "ü/a.fcs").write_bytes(b"cells")
    assert folder.is_dir()
    assert list(folder.objects()) == ["ü/a.fcs"]
    assert folder.glob("*/*.fcs") == [folder / "ü/a.fcs"]


def test_parts_grow_so_that_a_large_file_needs_no_more_than_s3_allows(
    bucket, tmp_path, monkeypatch
):
    monkeypatch.setattr("cytoscale.locations.s3.PART_BYTES", 5 << 20)
    monkeypatch.setattr("cytoscale.locations.s3.MOST_PARTS", 2)
    content = random.Random(0).randbytes((11 << 20) + 1)
    (tmp_path / "large").write_bytes(content)
    location(f"{bucket}/large").upload(tmp_path / "large")
    stored, tag = location(f"{bucket}/large").read_tagged()
    assert stored == content
    assert tag.strip('"').endswith("-2")  # the number of its parts
