"""How much memory a verb needs of a worker, and how a worker reuses what it frees."""

import ctypes
import os
import platform
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from cytoscale.errors import ClusterError
from cytoscale.registry import Verb

USABLE = 0.8  # Dask pauses a worker beyond this fraction of its limit
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class Size(NamedTuple):
    """Of a cohort. Before ingest it is unknown, and only the least needs can be checked."""

    channels: int = 0
    cells: int = 0


UNKNOWN = Size()


def bytes_needed(verb: Verb, threads: int, size: Size) -> float:
    need = verb.memory  # in MB
    cohort_size = 4e-6 * size.channels * size.cells  # as float32
    held = min(need.task_holds, cohort_size)
    task = need.task + need.task_per_channel * size.channels + held
    return 1e6 * (need.process + threads * task)


def check_memory(limit: int, threads: int, verbs: Iterable[Verb], size: Size = UNKNOWN) -> None:
    """Refuse a worker's limit, in bytes, if it is too low for a task on each of its threads."""
    needs = {verb.name: bytes_needed(verb, threads, size) / USABLE for verb in verbs}
    if not limit or not needs:
        return
    neediest = max(needs, key=needs.__getitem__)
    if limit < needs[neediest]:
        fewer = f", or fewer than {threads} threads" if threads > 1 else ""
        raise ClusterError(
            f"A worker has {limit / 1e9:.2f} GB of memory, and {neediest} needs at least "
            f"{needs[neediest] / 1e9:.2f} GB. Give each worker more memory{fewer}."
        )


@cache
def reuse_freed_memory() -> None:
    """Undo the default of Dask's nanny, under which each block's arrays come fresh from the system.

    That doubles the time of a pass over the cells. These are the limits that glibc would settle on.
    """
    if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "65536" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 64 << 20)
