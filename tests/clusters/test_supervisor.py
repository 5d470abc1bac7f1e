"""The supervisor's decisions, on a queue that is only a list."""

import itertools
from contextlib import suppress

import pytest

from cytoscale.errors import ClusterError
from cytoscale.execution.clusters import supervisor
from cytoscale.execution.connection import Place
from cytoscale.options.cluster import Cluster


class Queue:
    """Takes four jobs at most."""

    hint = ""

    def __init__(self):
        self.client, self.states, self.names = self, {}, map(str, itertools.count())

    def members(self):
        return set(self.states)

    def grow(self, count):
        for _ in range(count):
            if len(self.states) == 4:
                raise ClusterError("QOSMaxSubmitJobPerUserLimit")
            self.states[next(self.names)] = "waiting"

    def ended(self, absent):
        return {name: "It died." for name in absent if self.states[name] == "ended"}

    def drop(self, names):
        for name in names:
            del self.states[name]

    def connected(self):
        return {name: {"name": name} for name, state in self.states.items() if state == "running"}


@pytest.fixture(autouse=True)
def without_a_scheduler(monkeypatch):
    monkeypatch.setattr(supervisor, "workers_of", Queue.connected)


class Steps(list):
    """Stands in for the event that paces a supervisor, and ends it after five steps."""

    wait = list.append

    def is_set(self):
        return len(self) == 5


def supervise(workers):
    queue, place = Queue(), Place()
    boss = supervisor.Supervisor(queue, Cluster(kind="slurm", workers=workers), place)
    return queue, place, lambda: boss.run(Steps())


def test_jobs_that_fill_a_quota_are_replaced_when_all_run_out_of_time(caplog):
    queue, place, run = supervise(workers=10)
    for state in ("waiting", "running", "ended"):
        queue.states = dict.fromkeys(queue.states, state)
        run()
    assert not place.failure
    assert queue.members() == set("4567")
    assert caplog.text.count("Going on with 4 of 10 workers. QOSMax") == 1


def test_jobs_that_fail_one_by_one_in_a_slow_queue_are_not_replaced_for_ever(monkeypatch):
    monkeypatch.setattr(supervisor, "RETRY_SECONDS", 0)
    queue, place, run = supervise(workers=4)
    for _ in range(10):
        run()
        with suppress(StopIteration):
            queue.states[next(iter(queue.states))] = "ended"
    assert "ended before it connected. It died." in place.failure
