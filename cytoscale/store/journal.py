"""Changing many files as one: what a killed process leaves undone, the next one finishes."""

import json

from cytoscale.errors import StoreError
from cytoscale.locations import Location, S3Path, each, is_inside, move, remove, sync, write_whole
from cytoscale.store.layout import JOURNAL, PRIVATE
from cytoscale.store.locks import Confirm

# (source, target) below the store, where no target means removal. A phase's steps are
# independent, and can be repeated until the next phase begins.
Phase = list[tuple[str, str | None]]


def is_pending(store: Location) -> bool:
    return (store / JOURNAL).is_file()


def commit(store: Location, phases: list[Phase], confirm: Confirm) -> None:
    """Carry out the phases in order, for as long as the caller holds the lock."""

    def carry_out(step: tuple[str, str | None]) -> None:
        # A writer that wakes after another has finished its journal must not repeat it.
        confirm(quickly=True)
        source, target = step
        if target:
            move(store / source, store / target)
        else:
            remove(store / source)

    phases = [phase for phase in phases if phase]
    for number, phase in enumerate(phases):
        confirm()
        replace_durably(store, JOURNAL, json.dumps(phases[number:]).encode())
        each(store, carry_out, phase)
        # Repeating a later phase is safe, and an earlier one is not.
        sync({(store / path).parent for path in _paths_in(phase) if path}, store)
    for leftover in (store / PRIVATE).glob(".*.partial"):  # of a journal, by a killed writer
        remove(leftover)
    remove(store / JOURNAL)
    sync([store / PRIVATE], store)


def _paths_in(phase: Phase) -> list[str]:
    return [path for step in phase for path in step if path is not None]


def replace_durably(store: Location, path: str, content: bytes) -> None:
    """Write a file so that even a power cut leaves the old one or the new one."""
    if isinstance(store, S3Path):
        write_whole(store / path, [content])
        return
    staged = store / PRIVATE / ".staged.partial"
    write_whole(staged, [content])
    sync([staged], staged)
    move(staged, store / path)
    sync([(store / path).parent], store)


def finish(store: Location, confirm: Confirm) -> None:
    """Finish what a dead writer had committed to."""
    try:
        phases = json.loads((store / JOURNAL).read_bytes())
        paths = [path for phase in phases for path in _paths_in(phase)]
        # A store that someone else wrote must not be able to touch files outside it.
        if not all(is_inside((store / path).resolve().parent, store) for path in paths):
            raise ValueError
    except FileNotFoundError:
        return
    except (ValueError, TypeError):
        raise StoreError(
            f"{store / JOURNAL} is damaged. Restore it, or ingest into a new store."
        ) from None
    commit(store, phases, confirm)
