"""A drafted study gives the local results across four hosts, also when a link is cut."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr

import cytoscale
from cytoscale.simulate import Simulation
from tests.clusters.servers import require, until
from tests.clusters.studies import results_of
from tests.hosts.cluster import WORKERS, FourHosts
from tests.hosts.network import can_make_hosts

# The shortest that Dask allows. By default it takes 30 s to give up on a silent worker.
IMPATIENT = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "11s",
}
# More than a stage's checks move, and less than its first task reads.
MID_TASK_BYTES = 120_000


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    simulation = Simulation(samples=4, cells=[700, 500], markers=8, batches=2)
    return simulation.write(tmp_path_factory.mktemp("data")).parent


@pytest.fixture(scope="module")
def cluster(data, tmp_path_factory):
    require("weed", "openssl", "ip", "tc", "unshare", "nsenter")
    if not can_make_hosts():
        stop = pytest.fail if os.environ.get("CYTOSCALE_REQUIRE_SERVERS") else pytest.skip
        stop("cannot make network namespaces")
    with FourHosts(tmp_path_factory.mktemp("hosts"), data, settings=IMPATIENT) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def local_results(data, cluster, tmp_path_factory):
    """Made after the cluster, whose S3 server takes no writes in its first 15 s."""
    folder = tmp_path_factory.mktemp("local")
    cytoscale.scan(data / "samples.csv", out=folder)
    cytoscale.run(folder / "study.toml")
    return results_of(folder)[0]


def assert_local_results(cluster, wanted):
    found, _ = results_of(cluster.hosts["driver"].folder)
    assert found.keys() == wanted.keys()
    assert found.keys() >= {"gate", "register", "annotate", "template", "assign", "embed"}
    for name in wanted:
        # Only the files' addresses differ.
        pair = [each[name].drop_vars("file", errors="ignore") for each in (found, wanted)]
        xr.testing.assert_identical(*pair)


def run_through(stages, last):
    return next(stage for stage in stages if stage["stage"] == last)


def test_only_the_driver_sees_its_files(cluster, data):
    (cluster.hosts["driver"].folder / "private").touch()
    for path in (cluster.scratch / "private", data / "samples.csv"):
        seen = {
            name: host.start(["test", "-e", path]).wait() == 0
            for name, host in cluster.hosts.items()
        }
        assert seen == {"driver": True, "worker1": False, "worker2": False, "s3": False}


def test_four_hosts_give_the_local_results_through_cut_links(cluster, local_results):
    stages = cluster.run(fetch=True)
    run_through(stages, "ingest")

    # Either worker may get the task, and the first to be in the middle of one stays cut off.
    workers = [cluster.hosts[name] for name in WORKERS]
    for host in workers:
        host.link.cut(MID_TASK_BYTES)
    with ThreadPoolExecutor(1) as thread:
        gating = thread.submit(run_through, stages, "gate")
        until(lambda: gating.done() or any(host.link.lost for host in workers))
        spared, cut_off = sorted(workers, key=lambda host: host.link.lost)
        spared.link.mend()
        assert gating.result()["interrupted"]
    cut_off.link.mend()  # its task may yet write, after the result has been published
    cluster.start_worker(cut_off.name)

    s3 = cluster.hosts["s3"].link
    s3.cut(MID_TASK_BYTES, seconds=3)
    run_through(stages, "register")
    assert s3.lost

    list(stages)
    assert_local_results(cluster, local_results)
