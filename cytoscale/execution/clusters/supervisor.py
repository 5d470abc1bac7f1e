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
# After so many workers in a row fail to start, give up. While others run, only try less often.
MOST_FAILED_STARTS = 3
RETRY_SECONDS = 120
BACKLOG_SECONDS = 1  # of work for each thread, beyond which more workers are wanted


@contextmanager
def supervised(fleet: Fleet, options: Cluster) -> Iterator[Place]:
    place = Place(fleet.client, wait=options.wait, hint=fleet.hint)
    done = threading.Event()
    thread = threading.Thread(target=Supervisor(fleet, options, place).run, args=[done])
    thread.start()
    try:
        yield place
    finally:
        done.set()
        thread.join()


class Supervisor:
    def __init__(self, fleet: Fleet, options: Cluster, place: Place) -> None:
        self.fleet = fleet
        self.place = place
        self.idle = options.idle
        self.fewest, self.most = bounds(options)
        self.wanted_at: dict[int, float] = {}  # when each size was last called for
        self.joined: set[str] = set()
        self.failed_starts = 0  # in a row
        self.failed_at = 0.0
        self.reason = ""  # of the last failure
        self.has_warned = False

    def run(self, done: threading.Event) -> None:
        while not self.place.failure and not done.is_set():
            try:
                self.step()
            except Exception as error:  # left alone, it would end this thread and hang the work
                self._failed(str(error) or repr(error))
            done.wait(STEP_SECONDS)

    def step(self) -> None:
        connected = {str(worker["name"]) for worker in workers_of(self.fleet.client).values()}
        if connected - self.joined:
            self.joined |= connected
            self.failed_starts = 0
            self.place.hint = self.fleet.hint
        members = self.fleet.members()
        if ended := self.fleet.ended(members - connected):
            self.fleet.drop(ended)
            members -= ended.keys()
            if never_joined := ended.keys() - self.joined:
                name = max(never_joined)
                self._failed(f"{name} ended before it connected. {ended[name]}")
            for name in ended.keys() & self.joined:
                log.warning("Lost %s. Its work will be redone by others.", name)
                self.failed_starts = 0  # a quota that refused others now has room

        if self.failed_starts >= MOST_FAILED_STARTS:
            if not members:
                self.place.failure = f"Cannot start any worker. {self.reason}"
            # Without one that works, more would only keep a hopeless fleet from running out.
            if not connected or time.monotonic() < self.failed_at + RETRY_SECONDS:
                return
        missing = self._wanted() - len(members)
        if missing > 0:
            self.fleet.grow(min(missing, MOST_AT_ONCE))
        elif missing < 0:
            self._shrink(-missing, members - connected)

    def _wanted(self) -> int:
        """Return the most that work has lately called for, as a stage is many short graphs."""
        if self.fewest == self.most:
            return self.most
        client = self.fleet.client
        now = time.monotonic()
        target = client.sync(client.scheduler.adaptive_target, target_duration=BACKLOG_SECONDS)
        self.wanted_at[min(target, self.most)] = now
        lately = [size for size, then in self.wanted_at.items() if now - then <= self.idle]
        return max(self.fewest, *lately)

    def _shrink(self, count: int, waiting: set[str]) -> None:
        client = self.fleet.client
        spare = sorted(waiting)[:count]
        # Only idle workers retire, and they first hand what they hold to the others.
        if count > len(spare):
            retired = client.retire_workers(n=count - len(spare), close_workers=False)
            spare += [str(worker["name"]) for worker in retired.values()]
        self.fleet.drop(spare)
        self.failed_starts = 0

    def _failed(self, reason: str) -> None:
        self.failed_starts += 1
        self.failed_at = time.monotonic()
        self.reason = reason
        if self.failed_starts == MOST_FAILED_STARTS:
            self.place.hint = f"{self.fleet.hint} The last attempt to start one failed: {reason}"
            members = self.fleet.members()
            if members and not self.has_warned:
                log.warning("Going on with %d of %d workers. %s", len(members), self.most, reason)
                self.has_warned = True
