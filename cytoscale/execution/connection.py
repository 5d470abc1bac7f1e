"""Reaching the place where work runs, and saying in plain words when it fails."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import dask.config
from dask.system import CPU_COUNT

from cytoscale.errors import ClusterError
from cytoscale.execution.blas import one_thread
from cytoscale.execution.executor import Executor

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
POD_SECONDS = 600  # a DaskJob's runner may start before its scheduler's image is pulled
WAIT_SECONDS = 120  # for a first worker on someone else's scheduler
NOTE_SECONDS = 15  # before the user is told of a wait
LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"


@dataclass
class Place:
    """A cluster, or without `client` this machine's threads."""

    client: Any = None  # a distributed.Client
    threads: int | None = None
    wait: float | None = None  # for how many seconds work may wait with no worker
    hint: str = "Start some, unless they are queued."  # what to do when it does
    failure: str = ""  # why the cluster will do no more work


CHOSEN_PLACE: ContextVar[Place | None] = ContextVar("place", default=None)


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Executor]:
    """Yield an executor on `scheduler`, the chosen place, the current Dask client, or threads."""
    with ExitStack() as stack:
        stack.enter_context(one_thread())
        if scheduler:
            place = stack.enter_context(existing_cluster(scheduler))
        else:
            place = CHOSEN_PLACE.get() or Place(current_client())
        if place.client:
            # Users cannot act on Dask's advice against large graphs, and ours are bounded.
            stack.enter_context(dask.config.set({LARGE_GRAPH: "100GB"}))
            stack.enter_context(_plain_errors(place))
            stack.enter_context(_watched(place))
        yield Executor(workers or place.threads or CPU_COUNT, place.client)


@contextmanager
def existing_cluster(
    address: str, wait: float | None = None, cure: str = "", **options: Any
) -> Iterator[Place]:
    """Connect to a scheduler that is someone else's to stop."""
    from distributed import Client

    in_pod = address == os.environ.get("DASK_SCHEDULER_ADDRESS")
    seconds = (wait or POD_SECONDS) if in_pod else CONNECT_SECONDS
    note = threading.Timer(NOTE_SECONDS, log.warning, ["Waiting for the scheduler %s.", address])
    with quiet_dask():
        try:
            note.start()
            client = Client(address, timeout=seconds, **{"set_as_default": False} | options)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            if address.startswith("tls://"):
                cure = cure or "Check the address, and Dask's settings under distributed.comm.tls."
            cure = cure or "Check the address, or leave it out to run on this machine."
            raise ClusterError(
                f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. {cure}"
            ) from None
        finally:
            note.cancel()
        with client:
            if in_pod:
                hint = "See why with `kubectl get pods,events`, if they are Pods."
                yield Place(client, wait=wait or None, hint=hint)
            else:
                hint = "Start some, or allow more seconds with `wait` under [cluster]."
                yield Place(client, wait=wait or WAIT_SECONDS, hint=hint)


def current_client() -> Any:
    # No client can exist unless its module is loaded, and loading it is slow.
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None


@contextmanager
def quiet_dask() -> Iterator[None]:
    """Hide Dask's tracebacks of faults that it recovers from, or that we report ourselves."""
    import_module("distributed")  # which sets up its logger
    # Where the user has set up logging, Dask has no handler of its own, and passes on everything.
    logger = logging.getLogger("distributed")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before


def workers_of(client: Any) -> dict[str, dict[str, Any]]:
    """Return the scheduler's description of each worker, by address."""
    return client.sync(client.scheduler.identity, n_workers=-1)["workers"]


@contextmanager
def _plain_errors(place: Place) -> Iterator[None]:
    from distributed import KilledWorker

    address = place.client.scheduler and place.client.scheduler.address
    try:
        yield
    except KilledWorker as error:
        task = str(error.task[0] if isinstance(error.task, tuple) else error.task)
        raise ClusterError(
            f"A task ({task.rpartition('-')[0].replace('_', ' ')}) was running on each of "
            f"{error.allowed_failures + 1} workers when it died, last on "
            f"{error.last_worker.address}. The usual cause is too little memory, or too short a "
            "time limit. Raise it and run this again; the workers' logs say more."
        ) from None
    except Exception as error:
        if place.failure:
            raise ClusterError(place.failure) from None
        if place.client.status == "running" and not _is_lost_connection(error):
            raise
        raise ClusterError(
            f"Lost the Dask scheduler at {address}. Start it again, or check the network, "
            "then run this again. Finished work is kept."
        ) from None


def _is_lost_connection(error: Exception) -> bool:
    from distributed.comm import CommClosedError

    return isinstance(error, CancelledError | CommClosedError)


@contextmanager
def _watched(place: Place) -> Iterator[None]:
    done = threading.Event()
    threading.Thread(target=_watch, args=(place, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(place: Place, done: threading.Event) -> None:
    """Warn while work waits with no worker, and end the wait if none will come."""
    from distributed import Future

    client = place.client
    since = time.monotonic()
    note_after = NOTE_SECONDS
    while not done.wait(1):
        # The thread that runs the work hears of a lost scheduler too, and reports it.
        with suppress(Exception):
            if place.failure:
                client.cancel([Future(key, client) for key in list(client.futures)])
                continue
            states = {worker["status"] for worker in workers_of(client).values()}
            if "running" in states or not client.futures:
                since = time.monotonic()
                note_after = NOTE_SECONDS
            waited = time.monotonic() - since
            hint = "They are paused for want of memory." if "paused" in states else place.hint
            problem = f"No worker has been available for {waited:.0f} s. {hint}"
            if place.wait and waited > place.wait:
                place.failure = problem
            elif waited > note_after:
                log.warning("%s Still waiting.", problem)
                note_after *= 3
