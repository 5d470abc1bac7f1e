"""Clusters that are the user's own, with real workers that are wrong in one way each."""

import errno
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import cytoscale
from cytoscale import CytoscaleError
from cytoscale.execution import connect, connection, preflight
from cytoscale.execution.connection import workers_of
from tests.clusters.servers import require, running, until
from tests.clusters.studies import QUICK, write_study
from tests.s3 import free_ports

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **loopback) as cluster, Client(cluster) as client:
        yield client


@contextmanager
def worker(client, folder, *arguments, python=(sys.executable,), **variables):
    command = [*python, "-m", "distributed.cli.dask_worker", client.scheduler.address, *LOOPBACK]
    command += ["--no-nanny", "--nthreads=1", *arguments]
    with running(command, folder / "worker.log", cwd=folder, env=os.environ | variables):
        until(lambda: workers_of(client))
        yield


def test_workers_without_cytoscale_are_refused(client, cohort, tmp_path):
    (packages := tmp_path / "packages").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "cytoscale" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    with (
        worker(client, tmp_path, python=[sys.executable, "-S"], PYTHONPATH=str(packages)),
        pytest.raises(CytoscaleError, match=r"cytoscale is not installed on tcp://127\.0\.0\.1"),
    ):
        cohort.template()


def test_workers_with_another_version_are_refused(client, cohort, tmp_path):
    (record := tmp_path / "cytoscale-0.0.7.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: cytoscale\nVersion: 0.0.7\n")
    with worker(client, tmp_path), pytest.raises(CytoscaleError, match=r"it is 0\.0\.7 on tcp"):
        cohort.template()


def test_workers_with_another_python_are_refused(client, cohort, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import platform\nplatform.python_version = lambda: '3.99.1'\n"
        "platform.python_version_tuple = lambda: ('3', '99', '1')"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    with (
        worker(client, tmp_path, PYTHONPATH=path),
        pytest.raises(CytoscaleError, match=r"This is Python 3\.\d+, but it is 3\.99 on tcp"),
    ):
        cohort.template()


def test_workers_without_tensorflow_do_all_but_train(client, data, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['tensorflow'] = None")
    study = write_study(tmp_path, data, "[train]\noutcome = 'status'")
    with worker(client, tmp_path, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])):
        with pytest.raises(CytoscaleError, match="TensorFlow, which is not installed on tcp"):
            cytoscale.run(study)
        assert not (tmp_path / "study.zarr").exists()
        assert len(cytoscale.run(write_study(tmp_path, data, "")).samples)


def test_too_little_memory_for_the_last_stage_stops_the_first(client, data, tmp_path):
    study = write_study(tmp_path, data, f"{QUICK}[train]\noutcome = 'status'")
    with worker(client, tmp_path, "--memory-limit=800MB"):
        with pytest.raises(CytoscaleError, match=r"has 0\.80 GB of memory, and train needs"):
            cytoscale.run(study)
        assert not (tmp_path / "study.zarr").exists()
        cytoscale.ingest(data / "samples.csv", tmp_path / "study.zarr")


def test_too_little_memory_is_refused_before_any_job_is_submitted(data, tmp_path):
    study = write_study(tmp_path, data, cluster="kind = 'moab'\nmemory = '1GB'\ncores = 64")
    with pytest.raises(CytoscaleError, match="more memory, or fewer than 64 threads"):
        cytoscale.run(study)


def test_places_that_are_not_shared_are_refused(client, data, cohort, tmp_path):
    require("unshare")
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    # The worker has a disk of its own at this path, which starts with a copy of the store.
    (own := tmp_path / "own").mkdir()
    subprocess.run(["cp", "-r", cohort.path, own / "copied"], check=True)
    subprocess.run(["cp", "-r", data, own / "fcs"], check=True)
    mount = shlex.join(["mount", "-t", "tmpfs", "none", str(own)])
    copy = shlex.join(["cp", "-r", str(cohort.path), str(own / "copied")])
    python = [*unshare, "sh", "-c", f'{mount} && {copy} && exec "$@"', "sh", sys.executable]
    before = set(own.rglob("*"))

    with worker(client, tmp_path, python=python):
        with pytest.raises(CytoscaleError, match="cannot use the store"):
            cytoscale.ingest(data / "samples.csv", own / "new/study.zarr")
        with pytest.raises(CytoscaleError, match="cannot use the store"):
            cytoscale.open(own / "copied").template()
        with pytest.raises(CytoscaleError, match=r"cannot read the input files.*own/fcs/"):
            cytoscale.ingest(own / "fcs/samples.csv", tmp_path / "shared.zarr")
        with pytest.raises(CytoscaleError, match="cannot use the export folder"):
            cohort.export(own / "exported")
        assert list(client.run(os.listdir, own).values()) == [["copied"]]
        cohort.export(tmp_path / "exported")
    assert set(own.rglob("*")) - {own / "exported"} == before
    assert not list(tmp_path.rglob(".cytoscale-check*"))


def test_a_read_only_store_gives_its_finished_results(cohort, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    expected = cohort.template(method="gmm", components=3, cells=2000)
    monkeypatch.setattr(Path, "write_bytes", refuse)  # permissions would not bind root
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, memory_limit="16GiB", threads_per_worker=1, **loopback):
        assert cohort.template(method="gmm", components=3, cells=2000).equals(expected)


def test_a_file_system_that_remembers_absent_files_is_not_refused(tmp_path, monkeypatch):
    """Like NFS, it sees what is new in a folder only once that is opened."""
    (token := tmp_path / "new/token").parent.mkdir()
    token.write_bytes(b"new")
    expected, opened, real_open, real_stat = preflight._signature(token), set(), os.open, Path.stat

    def stat(path, **options):
        if not opened >= {tmp_path, token.parent}:
            raise FileNotFoundError(errno.ENOENT, "Not seen yet")
        return real_stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda path, *rest: opened.add(path) or real_open(path, *rest))
        patch.setattr(Path, "stat", stat)
        problems = [preflight._try_reading({token: expected})]
        opened.clear()
        problems += [preflight._try_writing(token)]
    assert problems == ["", ""]


def test_sigterm_stops_a_study_on_an_existing_scheduler(client):
    with cytoscale.cluster(scheduler=client.scheduler.address):
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_workers_take_s3_credentials_from_their_own_environment(client, data, bucket, tmp_path):
    with (
        worker(client, tmp_path, AWS_SECRET_ACCESS_KEY="a-wrong-one"),
        pytest.raises(CytoscaleError, match=r"cannot use the store\. S3 refused access"),
    ):
        cytoscale.ingest(data / "samples.csv", f"{bucket}/study.zarr")
    assert not cytoscale.locations.location(bucket).exists()


def test_a_scheduler_with_no_workers_is_not_waited_on_for_ever(client, cohort, monkeypatch):
    monkeypatch.setattr(connection, "WAIT_SECONDS", 0.5)
    with pytest.raises(CytoscaleError, match="No worker has been available"):
        cohort.template(scheduler=client.scheduler.address)


def test_a_lost_scheduler_is_a_clear_error(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    (port,), log = free_ports(1), tmp_path / "log"
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", f"--port={port}", *LOOPBACK]
    with running(command, log) as scheduler:
        until(lambda: "Scheduler at" in log.read_text())

        def work():
            with connect(scheduler=f"tcp://127.0.0.1:{port}") as executor:
                threading.Timer(0.5, scheduler.kill).start()
                executor.map("", abs, [1, 2])

        with pytest.raises(CytoscaleError, match=f"Lost the Dask scheduler at .*:{port}"):
            work()
    assert "Traceback" not in capfd.readouterr().err
