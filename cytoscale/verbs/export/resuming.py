"""Writing one file per sample, so that a rerun after a kill skips those already written."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cytoscale.execution import Executor
from cytoscale.execution.preflight import check_shared
from cytoscale.locations import Location, stamp_of
from cytoscale.locations.receipts import Claim
from cytoscale.store.checkpoints import recall, remember
from cytoscale.verbs.export.folder import Folder

Writer = Callable[[Path, Any], None]


def write_files(
    folder: Folder, executor: Executor, write: Writer, jobs: Sequence[tuple[Claim, Any]]
) -> None:
    """Call `write(local path, job)` for each file that this same export has not finished."""
    check_shared(executor, folder.path, "the export folder")
    executor.map("Exporting", partial(_write_once, write, folder.unfinished), jobs)


def _write_once(write: Writer, unfinished: Location, job: tuple[Claim, Any]) -> None:
    claim, content = job
    note = unfinished / f"{claim.path.name}.done"
    if recall(note) != [stamp_of(claim.path)]:
        with claim.writing() as local:
            write(local, content)
        remember(note, stamp_of(claim.path))
