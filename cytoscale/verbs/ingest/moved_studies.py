"""Recognising that an input is an earlier one, in a folder that was moved, renamed or copied."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.inputs.folders import data_files
from cytoscale.locations import Location, is_inside, location, relative, stamp_of
from cytoscale.store import Store
from cytoscale.store.set_aside import StoredSample
from cytoscale.verbs.ingest.readers import still_in_files

FILES_COMPARED = 5  # enough that a control shared by two studies does not decide it


class Relocation(NamedTuple):
    old: Location
    new: Location
    is_certain: bool = True

    def follow(self, path: str) -> str:
        """Return where a path would now be."""
        if not (path and is_inside(location(path), self.old)):
            return path
        return str(self.new / relative(location(path), self.old))


def find_moves(store: Store, inputs: Sequence[str], executor: Executor) -> list[Relocation]:
    """Return the moves that have turned earlier inputs into these. Each is a path."""
    earlier = defaultdict(list)
    for stored in store.stored_samples.values():
        earlier[stored.origin.listed_in].append(stored)
    moves = (
        _move_between(location(old), location(new), earlier[old], store, executor)
        for old in sorted(earlier.keys() - {"", *inputs})
        for new in sorted({*inputs} - {"", *earlier})
    )
    return [move for move in moves if move]


def _move_between(
    old: Location, new: Location, samples: list[StoredSample], store: Store, executor: Executor
) -> Relocation | None:
    move = _outermost(old, new)
    if move is None:
        return None
    store_moved_too = is_inside(store.path, move.new) and not is_inside(store.path, move.old)
    try:
        is_gone = not old.exists()
    except InputError:  # a bucket that we have no keys to
        return None
    if not (store_moved_too or is_gone):
        return None
    followed = (stored.with_path(move.follow(stored.origin.path)) for stored in samples)
    present = [stored for stored in followed if stamp_of(stored.origin.path)]
    if not present:
        # With every file deleted, only the store's place suggests a move.
        is_emptied = new.is_dir() and not data_files(new)[0]
        return move._replace(is_certain=is_emptied) if store_moved_too and is_gone else None
    most_are_there = len(present) > len(samples) / 2
    if not (most_are_there or (store_moved_too and is_gone)):
        return None
    return move if _are_the_same(present[:FILES_COMPARED], executor) else None


def _outermost(old: Location, new: Location) -> Relocation | None:
    """Return the folders in which two paths first differ, counting from the end."""
    if not new.is_dir() and old.name != new.name:
        return None
    while old.name == new.name and old.name:
        old, new = old.parent, new.parent
    return Relocation(old, new)


def _are_the_same(samples: list[StoredSample], executor: Executor) -> bool:
    # A move keeps a file's size and time. A copy need not keep the time.
    with_other_time = {
        stored.name: stored
        for stored in samples
        if stamp_of(stored.origin.path) != stored.origin.stamp[:2]
    }
    differing = with_other_time.keys() - still_in_files(with_other_time, executor)
    return len(differing) < len(samples) / 2
