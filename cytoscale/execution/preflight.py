"""Checks, before any work, that a cluster's workers can do it."""

import asyncio
import os
import platform
import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cytoscale.errors import ClusterError, CytoscaleError, InputError, StoreError
from cytoscale.execution.connection import workers_of
from cytoscale.execution.executor import Executor
from cytoscale.execution.memory import UNKNOWN, Size, check_memory
from cytoscale.locations import Location, location, remove, stamp_of
from cytoscale.registry import Verb
from cytoscale.store import Store
from cytoscale.store.layout import METADATA, PRIVATE
from cytoscale.wording import listing

MOST_FOLDERS = 16  # of input files, that the workers are asked to read from
CHECKED_BYTES = 1 << 16  # at the start of a file
USE_SHARED_STORAGE = "Use S3, or a file system that every machine mounts at the same path."
GET_TENSORFLOW = (
    "Install it with: pip install tensorflow. Intel Macs have no such package: there, train on "
    "another machine, and give its saved model to predict and explain."
)


def check_stage(executor: Executor, store: Store, verb: Verb) -> None:
    """Refuse workers that cannot run a verb on a store, which need not exist yet."""
    if executor.client is None:
        check_workers(executor, [verb])
        return
    # Ingest must be able to replace a store whose panel is lost.
    size = UNKNOWN if verb.name == "ingest" else Size(len(store.panel), int(store.n_cells.sum()))
    check_workers(executor, [verb], size)
    if verb.only_reads or not check_shared(executor, store.path / PRIVATE, "the store"):
        check_files(executor, [store.path / METADATA], "the store")


def check_workers(executor: Executor, verbs: Sequence[Verb], size: Size = UNKNOWN) -> None:
    """Wait for a worker. Refuse any that has not the software, or the memory, for the verbs."""
    needs_tensorflow = any(verb.needs_tensorflow for verb in verbs)
    client = executor.client
    if client is None:
        if needs_tensorflow and not _has_tensorflow():
            raise InputError(f"train needs TensorFlow, which is not installed. {GET_TENSORFLOW}")
        return
    # Only a waiting task makes an adaptive cluster grow. This one needs no cytoscale.
    client.submit(os.getpid, pure=False).result()
    _check_python(client)
    _check_cytoscale(client)
    if needs_tensorflow:
        answers = client.run(_has_tensorflow, on_error="return")
        if lacking := [where for where, has in answers.items() if has is False]:
            raise ClusterError(
                f"train needs TensorFlow, which is not installed on {listing(lacking, 3)}. "
                f"{GET_TENSORFLOW}"
            )
    for worker in workers_of(client).values():
        check_memory(worker["memory_limit"], worker["nthreads"], verbs, size)


def _has_tensorflow() -> bool:
    return find_spec("tensorflow") is not None


def _check_python(client: Any) -> None:
    """Tasks may hold bytecode, which can crash a Python of another minor version."""
    ours = platform.python_version_tuple()[:2]
    answers = _ask_all(client, platform.python_version_tuple)
    others = [
        f"{'.'.join(theirs[:2])} on {where}"
        for where, theirs in answers.items()
        if not isinstance(theirs, Exception) and tuple(theirs[:2]) != ours
    ]
    if others:
        raise ClusterError(
            f"This is Python {'.'.join(ours)}, but it is {listing(others, 3)}. "
            "Use one version of Python here and in the environment or image that they run."
        )


def _check_cytoscale(client: Any) -> None:
    ours = version("cytoscale")
    answers = _ask_all(client, version, "cytoscale")
    cure = f"Install cytoscale {ours} in the Python environment or image that they run."
    if lacking := [where for where, theirs in answers.items() if isinstance(theirs, ImportError)]:
        raise ClusterError(f"cytoscale is not installed on {listing(lacking, 3)}. {cure}")
    versions = {where: theirs for where, theirs in answers.items() if isinstance(theirs, str)}
    if others := [f"{theirs} on {where}" for where, theirs in versions.items() if theirs != ours]:
        raise ClusterError(f"This is cytoscale {ours}, but it is {listing(others, 3)}. {cure}")


def _ask_all(client: Any, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Return the answer, or the error, of each worker and of the scheduler."""
    answers = client.run(question, *arguments, on_error="return")
    try:
        answers["the scheduler"] = client.run_on_scheduler(question, *arguments)
    except ImportError as error:
        answers["the scheduler"] = error
    return answers


def check_shared(executor: Executor, folder: Location, what: str) -> bool:
    """Refuse a folder unless the workers can see, and write, a file that is put in it here.

    A copy of the folder, or a place to make one, would pass any lesser test. It need not exist.
    Return False if it is read-only here too, which is no fault as long as no work needs it.
    """
    if executor.client is None:
        return True
    token = folder / f".cytoscale-check-{uuid.uuid4().hex}"
    with ExitStack() as tidy:
        # S3 has no folders to make.
        lineage = [*reversed(folder.parents), folder] if isinstance(folder, Path) else []
        try:
            for new in [path for path in lineage if not path.exists()]:
                new.mkdir(exist_ok=True)
                tidy.callback(_remove_if_empty, new)
            token.write_bytes(b"")
        except (OSError, StoreError):
            return False
        tidy.callback(remove, token)
        _probe_workers(executor, f"cannot use {what}", _try_writing, token)
        for leftover in folder.glob(".cytoscale-check-*"):  # by a run that was killed just here
            remove(leftover)
    return True


def check_files(executor: Executor, files: Iterable[Any], what: str = "the input files") -> None:
    """Refuse files that the workers do not see as they are here. One of each folder is tried."""
    if executor.client is None:
        return
    by_folder = {path.parent: path for path in map(location, files)}
    chosen = list(by_folder.values())[:MOST_FOLDERS]
    signatures = {path: _signature(path) for path in chosen}
    _probe_workers(executor, f"cannot read {what}", _try_reading, signatures)


def _probe_workers(
    executor: Executor, failing: str, probe: Callable[[Any], str], subject: Any
) -> None:
    answers = executor.client.run(_in_thread, probe, subject, on_error="return")
    # A worker that has just left is no reason to stop.
    problems = {
        worker: answer
        for worker, answer in answers.items()
        if answer and not isinstance(answer, OSError)
    }
    if problems:
        first = next(iter(problems.values()))
        raise ClusterError(f"The workers on {listing(problems, 3)} {failing}. {first}")


async def _in_thread(probe: Callable[[Any], str], subject: Any) -> str:
    # A slow disk must not hold up the worker's heartbeat.
    try:
        return await asyncio.to_thread(probe, subject)
    except CytoscaleError as error:
        return str(error)
    except OSError as error:
        return f"{error}. Check the permissions of the user that they run as."


def _try_writing(token: Location) -> str:
    _refresh_nfs_cache(token)
    if not token.is_file():
        return f"They do not see a file just written to {token.parent}. {USE_SHARED_STORAGE}"
    token.write_bytes(b"")
    return ""


def _try_reading(signatures: dict[Location, list[int]]) -> str:
    unlike = [path for path, signature in signatures.items() if _signature(path) != signature]
    if not unlike:
        return ""
    return f"They have no {unlike[0]}, or another file by that name. {USE_SHARED_STORAGE}"


def _signature(path: Location) -> list[int]:
    """Return a file's size and a checksum of its start."""
    _refresh_nfs_cache(path)
    stamp = stamp_of(path)
    if not stamp:
        return []
    with path.open("rb") as file:
        return [stamp[0], zlib.crc32(file.read(CHECKED_BYTES))]


def _refresh_nfs_cache(path: Location) -> None:
    """NFS answers from what it saw up to a minute ago, until a folder or a file is opened."""
    if not isinstance(path, Path):
        return
    for step in [*reversed(path.parents), path]:
        with suppress(OSError):
            os.close(os.open(step, os.O_RDONLY))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
