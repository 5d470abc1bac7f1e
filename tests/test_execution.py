import os
import platform
import resource
import socket
from operator import attrgetter

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from cytoscale import CytoscaleError
from cytoscale.execution import Executor, add, connect, connection, graphs
from cytoscale.execution.graphs import Graph, plan_total
from cytoscale.store.arrays import blocks_of


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # Dask lets the environment ask for more BLAS threads, as a careless job script might.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENBLAS_NUM_THREADS", "2")
        with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
            yield cluster


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=6))
def test_every_row_is_visited_once_and_in_order(counts):
    n_cells = pd.Series(counts, [f"s{index}" for index in range(len(counts))])
    with connect() as on_threads:
        spans = on_threads.per_sample("", lambda b: [(b.start, b.stop)], blocks_of(n_cells))
    assert spans.keys() == set(n_cells.index[n_cells > 0])
    for sample, found in spans.items():
        starts, stops = zip(*found, strict=True)
        assert (*starts, n_cells[sample]) == (0, *stops)


def test_graphs_grow_with_the_cells_and_not_with_the_padded_cube():
    graph = Graph("ragged")
    plan_total(graph, len, blocks_of(pd.Series([50_000_000] + [100] * 2000).rename(str)))
    assert len(graph.ticks) < 110
    assert sum(graph.ticks.values()) == 50_200_000


def test_threads_open_no_port_and_run_blas_on_one_thread():
    def observe(_):
        ports = [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        return ports, {library["num_threads"] for library in threadpool_info()}

    ports, threads = observe(None)
    with connect() as on_threads:
        assert on_threads.map("", observe, [0, 1]) == [(ports, {1})] * 2
    assert observe(None)[1] == threads


def test_workers_run_blas_on_one_thread(cluster):
    with connect(scheduler=cluster.scheduler_address) as remote:
        found = remote.map("", lambda _: [i["num_threads"] for i in threadpool_info()], range(4))
        after = remote.client.run(lambda: [i["num_threads"] for i in threadpool_info()])
    assert {count for counts in found for count in counts} == {1}
    assert all(max(counts) == min(2, os.cpu_count()) for counts in after.values())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's allocator")
def test_a_nannys_worker_reuses_the_memory_of_earlier_blocks(cluster):
    def page_faults(_):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            np.ones(250 * 4096, np.uint8)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with connect(scheduler=cluster.scheduler_address) as remote:
        assert remote.map("", page_faults, [0])[0] < 10 * 250


def test_the_current_client_is_used_and_left_open(cluster, cohort):
    with Client(cluster) as client:
        tasks_before = cluster.scheduler.n_tasks
        cohort.template(components=3, cells=1000)
        assert cluster.scheduler.n_tasks > tasks_before
        assert client.status == "running"


def test_an_error_on_a_worker_reaches_the_user_as_it_is(cluster, cohort):
    (cohort.path / "intensity/c/1/0/0").unlink()
    with pytest.raises(CytoscaleError, match="damaged at sample 'donor002'"):
        cohort.template(scheduler=cluster.scheduler_address)


def test_an_absent_scheduler_is_a_clear_error(cohort, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(CytoscaleError, match="Cannot reach a Dask scheduler"):
            cohort.template(scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_streamed_results_are_those_that_would_be_returned(cluster):
    blocks = blocks_of(pd.Series({"large": 200_000, "empty": 0, "small": 5, "tiny": 1}))
    for scheduler in (None, cluster.scheduler_address):
        received = []
        with connect(scheduler=scheduler) as executor:
            executor.stream_per_sample(
                "",
                lambda block: block.n_cells,
                blocks,
                add,
                lambda _, total: total,
                lambda *pair, into=received: into.append(pair),
            )
        assert sorted(received) == [("large", 200_000), ("small", 5), ("tiny", 1)]


@pytest.mark.parametrize(("most_unsaved", "n_saved"), [(10**6, 1), (10**5, 4)])
def test_only_a_large_sample_is_saved_in_parts(tmp_path, monkeypatch, most_unsaved, n_saved):
    monkeypatch.setattr(graphs, "MOST_UNSAVED_CELLS", most_unsaved)
    blocks = blocks_of(pd.Series({"sample": 200_000}))
    for work in (attrgetter("n_cells"), None):  # the second time, nothing may be computed
        graph = Graph("counting", tmp_path)
        outputs = graphs.plan_per_sample(graph, work, add, lambda _, total: total, blocks)
        assert Executor(1)._run("", graph, outputs) == [{"sample": 200_000}]
        assert sum(graph.ticks.values()) == 200_000
    assert len(list(tmp_path.iterdir())) == n_saved
