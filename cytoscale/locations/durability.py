"""Making what has been written survive a power cut. S3 has done so by the time it answers."""

import errno
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cytoscale.locations.files import Location

# A file system commits the requests that are waiting as one.
PARALLEL_SYNCS = 16


def begin_sync(file: Location) -> None:
    """Have the system start to write a file out now, so that `sync` has less to wait for."""
    if isinstance(file, Path) and hasattr(os, "posix_fadvise"):
        with file.open("rb") as opened:
            # Linux writes such pages out, and keeps those that are not yet written.
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(paths: Iterable[Location], top: Location) -> None:
    """Flush these files and folders, and the folders above them up to `top`."""
    if not isinstance(top, Path):
        return
    # As text, and a share for each thread: a path or a task for each of many files is large.
    pending = {str(top)}
    for path in map(Path, map(str, paths)):
        while str(path) not in pending:
            pending.add(str(path))
            path = path.parent
    listed = list(pending)
    shares = [listed[first::PARALLEL_SYNCS] for first in range(PARALLEL_SYNCS)]
    with ThreadPoolExecutor(PARALLEL_SYNCS) as pool:
        list(pool.map(_flush_each, filter(None, shares)))


def _flush_each(paths: list[str]) -> None:
    for path in paths:
        _flush(Path(path))


def _flush(path: Path) -> None:
    on_windows = os.name == "nt"  # which flushes only files that are open for writing
    try:
        descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    except (FileNotFoundError, PermissionError):  # moved on, or a folder that cannot be opened
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot flush a folder
            raise
    finally:
        os.close(descriptor)
