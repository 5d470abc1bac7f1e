"""One writer at a time. A dead writer's lock frees itself."""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Protocol

import filelock

from cytoscale.errors import StoreError
from cytoscale.locations import Location, S3Path, remove
from cytoscale.store.layout import LOCK

# On S3, the holder rewrites the lock this often, and loses it after a silence this long.
RENEW_SECONDS = 1
LEASE_SECONDS = 10


class Confirm(Protocol):
    def __call__(self, quickly: bool = False) -> None:
        """Raise if the lock has been lost. `quickly` trusts one that was renewed just now."""


def locked(store: Location, timeout: float = 0) -> AbstractContextManager[Confirm]:
    """Hold the store's lock, waiting `timeout` seconds for a live holder."""
    return _leased(store, timeout) if isinstance(store, S3Path) else _flocked(store, timeout)


def _busy(store: Location) -> StoreError:
    return StoreError(f"Another process is writing to {store}. Wait for it to finish.")


@contextmanager
def _flocked(store: Path, timeout: float) -> Iterator[Confirm]:
    # The system frees this lock when its process dies, however it dies.
    try:
        lock = filelock.FileLock(store / LOCK).acquire(timeout=timeout)
    except filelock.Timeout:
        raise _busy(store) from None
    with lock:
        yield lambda quickly=False: None


class _Lease:
    """An object that its holder keeps rewriting. No two clocks are ever compared."""

    def __init__(self, store: S3Path) -> None:
        self.store = store
        self.file = store / LOCK
        self.holder = uuid.uuid4().hex.encode()
        self.renewing = Lock()
        self.renewed = 0.0

    def acquire(self, timeout: float) -> None:
        start = last_change = time.monotonic()
        last_tag = None
        while True:
            holder, tag = self._read()
            if holder == self.holder:
                self.renewed = time.time()
                return
            if not tag or (tag == last_tag and time.monotonic() - last_change > LEASE_SECONDS):
                self._write(over=tag)
                continue
            if tag != last_tag:
                if last_tag and time.monotonic() - start > timeout:
                    raise _busy(self.store)
                last_tag = tag
                last_change = time.monotonic()
            time.sleep(RENEW_SECONDS / 4)

    def renew(self, quickly: bool = False) -> None:
        now = time.time()  # unlike the monotonic clock, it runs on while a laptop sleeps
        if quickly and abs(now - self.renewed) < LEASE_SECONDS / 2:
            return
        with self.renewing:
            holder, tag = self._read()
            if holder == self.holder and (self._write(tag) or self._read()[0] == self.holder):
                self.renewed = now
                return
        raise StoreError(
            f"Another process took over {self.store} while this one could not reach it. "
            "Wait for it to finish, then run this again."
        )

    def renew_until(self, done: Event) -> None:
        while not done.wait(RENEW_SECONDS):
            with suppress(StoreError):
                self.renew()

    def has_run_out(self) -> bool:
        return time.time() - self.renewed > LEASE_SECONDS

    def release(self) -> None:
        with suppress(StoreError):  # unreleased, it runs out
            if self._read()[0] == self.holder:
                remove(self.file)

    def _read(self) -> tuple[bytes, str]:
        try:
            content, tag = self.file.read_tagged()
        except FileNotFoundError:
            return b"", ""
        return content.partition(b" ")[0], tag

    def _write(self, over: str) -> bool:
        try:
            self.file.write_bytes(self.holder + b" " + uuid.uuid4().hex.encode(), over)
        except FileExistsError:
            return False
        return True


@contextmanager
def _leased(store: S3Path, timeout: float) -> Iterator[Confirm]:
    lease = _Lease(store)
    done = Event()
    lease.acquire(timeout)
    renewer = Thread(target=lease.renew_until, args=[done], daemon=True)
    renewer.start()
    try:
        yield lease.renew
    finally:
        done.set()
        # With S3 out of reach, these would only hold up the error, or Ctrl-C, for minutes.
        if not lease.has_run_out():
            renewer.join()
            lease.release()
