"""Keeping a fleet at the size that the work calls for.

Dask's `Adaptive` waits for ever on a job that dies before it connects, and only logs a refusal.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cytoscale.execution.clusters.fleet import Fleet, bounds
from cytoscale.execution.connection import Place, workers_of
from cytoscale.options.cluster import Cluster

log = logging.getLogger(__name__)

STEP_SECONDS = 0.5
MOST_AT_ONCE = 10  # so that a long series of submissions cannot delay Ctrl-C
FALSE_STARTS = 3  # in a row, before giving up; or, while other workers remain, slowing down
RETRY_SECONDS = 120
BACKLOG_SECONDS = 1  # of work for each thread, beyond which more workers are wanted


@contextmanager
def supervised(fleet: Fleet, options: Cluster) -> Iterator[Place]:
    place, done = Place(fleet.client, wait=options.wait, hint=fleet.hint), threading.Event()
    thread = threading.Thread(target=Supervisor(fleet, options, place).run, args=[done])
    thread.start()
    try:
        yield place
    finally:
        done.set()
        thread.join()


class Supervisor:
    def __init__(self, fleet: Fleet, options: Cluster, place: Place) -> None:
        self.fleet, self.place, self.idle = fleet, place, options.idle
        self.fewest, self.most = bounds(options)
        self.wanted_at: dict[int, float] = {}  # when each size was last called for
        self.joined: set[str] = set()
        self.false_starts, self.failed_at, self.reason, self.warned = 0, 0.0, "", False

    def run(self, done: threading.Event) -> None:
        while not self.place.failure and not done.is_set():
            try:
                self.step()
            except Exception as error:  # left alone, it would end this thread and hang the work
                self._failed(str(error) or repr(error))
            done.wait(STEP_SECONDS)

    def step(self) -> None:
        connected = {str(w["name"]): at for at, w in workers_of(self.fleet.client).items()}
        if connected.keys() - self.joined:
            self.joined, self.false_starts = self.joined | connected.keys(), 0
            self.place.hint = self.fleet.hint
        members = self.fleet.members()
        if ended := self.fleet.ended(members - connected.keys()):
            self.fleet.drop(ended)
            members -= ended.keys()
            if unborn := sorted(ended.keys() - self.joined):
                self._failed(f"{unborn[-1]} ended before it connected. {ended[unborn[-1]]}")
            for name in ended.keys() & self.joined:
                log.warning("Lost %s. Its work will be redone by others.", name)
                self.false_starts = 0  # a quota that refused others now has room

        if self.false_starts >= FALSE_STARTS:
            if not members:
                self.place.failure = f"Cannot start any worker. {self.reason}"
            # Without one that works, more would only keep a hopeless fleet from running out.
            if not connected or time.monotonic() < self.failed_at + RETRY_SECONDS:
                return
        if (missing := self._wanted() - len(members)) > 0:
            self.fleet.grow(min(missing, MOST_AT_ONCE))
        elif missing < 0:
            self._shrink(-missing, members - connected.keys())

    def _wanted(self) -> int:
        """Return the most that work has lately called for, as a stage is many short graphs."""
        if self.fewest == self.most:
            return self.most
        client, now = self.fleet.client, time.monotonic()
        target = client.sync(client.scheduler.adaptive_target, target_duration=BACKLOG_SECONDS)
        self.wanted_at[min(target, self.most)] = now
        lately = [size for size, then in self.wanted_at.items() if now - then <= self.idle]
        return max(self.fewest, *lately)

    def _shrink(self, count: int, waiting: set[str]) -> None:
        client, spare = self.fleet.client, sorted(waiting)[:count]
        # Only idle workers retire, and they first hand what they hold to the others.
        if count > len(spare):
            retired = client.retire_workers(n=count - len(spare), close_workers=False)
            spare += [str(worker["name"]) for worker in retired.values()]
        self.fleet.drop(spare)
        self.false_starts = 0

    def _failed(self, reason: str) -> None:
        self.false_starts, self.failed_at = self.false_starts + 1, time.monotonic()
        self.reason = reason
        if self.false_starts == FALSE_STARTS:
            self.place.hint = f"{self.fleet.hint} The last attempt to start one failed: {reason}"
            if (members := self.fleet.members()) and not self.warned:
                log.warning("Going on with %d of %d workers. %s", len(members), self.most, reason)
                self.warned = True
