"""A result's way into the store: drafted under the lock, then put in place by a journal."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

from cytoscale.errors import InputError, StoreError
from cytoscale.locations import Location, files_under, remove, sync, write_whole
from cytoscale.store import journal
from cytoscale.store.checkpoints import recall, remember
from cytoscale.store.draft import Draft
from cytoscale.store.journal import Phase
from cytoscale.store.layout import CATALOGUE, DAMAGED, DRAFTS, JOURNAL, METADATA, RESULTS
from cytoscale.store.locks import Confirm, locked
from cytoscale.store.records import Record
from cytoscale.store.root import Additions, Root, read_document
from cytoscale.wording import listing

log = logging.getLogger(__name__)

# Tells a draft from what a dead run's workers wrote after it was published. It names the release,
# so that an upgrade cannot mix two releases' blocks.
BEGUN = "begun"


def settled_root(store: Location) -> Root:
    """Return the store's root, once what is being published is in place."""
    root = Root.read(store)
    if root.is_interim or journal.is_pending(store):
        with locked(store, timeout=30) as confirm:
            journal.finish(store, confirm)
            root = Root.read(store)
    if root.is_interim:
        raise StoreError(
            f"{store} was left or copied while a result was being put in place, and has lost "
            f"{JOURNAL}. Copy it again, or ingest into a new store."
        )
    if root.records and not read_document(store / METADATA):
        _restore_metadata(store, root)
    return root


def _restore_metadata(store: Location, root: Root) -> None:
    """Let plain Zarr readers open the store again, unless it is read-only or busy."""
    with suppress(OSError, StoreError), locked(store):
        check_unchanged(store, root)
        journal.replace_durably(store, METADATA, root.encoded())


def check_unchanged(store: Location, seen: Root) -> None:
    if journal.is_pending(store) or Root.read(store) != seen:
        raise StoreError(f"Another process has just changed {store}. Run this again.")


@contextmanager
def drafting(draft: Draft, seen: Root) -> Iterator[Confirm]:
    """Lock the store, and resume an earlier draft with the same key if there is one."""
    store = draft.store
    folder = draft.store / draft.place
    with locked(store) as confirm:
        journal.finish(store, confirm)
        check_unchanged(store, seen)
        result_folder = store / draft.result_folder
        release = version("cytoscale")
        if recall(result_folder / BEGUN) != [release]:
            _discard(result_folder)
            remember(result_folder / BEGUN, release)
        if not recall(folder / BEGUN) or files_under(folder / DAMAGED):
            entries: list[Location] = [*result_folder.glob("*")]
            for earlier in entries:
                if earlier not in (draft.reusable_folder, result_folder / BEGUN):
                    _discard(earlier)
            remember(folder / BEGUN, release)
        try:
            yield confirm
        except InputError:
            # The cure is other input, and so another key.
            _discard(folder)
            if not draft.reusable_folder.exists():
                remove(result_folder)
            raise


def _discard(folder: Location) -> None:
    remove(folder / BEGUN)  # first, so that what a kill leaves is never resumed
    remove(folder)


def publish(draft: Draft, old: Root, new: Root, confirm: Confirm, new_events: bool) -> None:
    """Put the draft's arrays and files in place. `new_events` also deletes other drafts."""
    store = draft.store
    folder = draft.store / draft.place
    outgoing = [name for name in old.arrays if name in draft.arrays or name not in new.arrays]
    # Plain Zarr readers get no array that is changing, rather than one with chunks missing.
    interim = old._replace(arrays={name: old.arrays[name] for name in old.arrays.keys() - outgoing})
    added = _kept_additions(draft, old, new_events)
    for stage, root in {"interim": interim, "final": new}.items():
        write_whole(folder / stage / CATALOGUE, [root.encoded()])
        write_whole(folder / stage / METADATA, [root.encoded(added)])

    def arrivals(paths: Iterable[str]) -> Phase:
        return [(f"{draft.place}/{path}", path) for path in paths]

    def roots(stage: str) -> Phase:
        return [(f"{draft.place}/{stage}/{path}", path) for path in (CATALOGUE, METADATA)]

    written_whole = [name for name in draft.arrays if name not in draft.gathered]
    damage_notes = [f"{DAMAGED}/{name}" for name in outgoing if files_under(store / DAMAGED / name)]
    staged, vacated, placed = _rearrangement(draft, old)
    removed = [*({*outgoing, *written_whole} - draft.gathered.keys()), *vacated, *damage_notes]
    files = [path for path in draft.files if path.startswith(RESULTS)]
    files += [f"{name}/{METADATA}" for name in draft.gathered]
    outdated = _bundles(old.records.get(draft.result)).keys() - draft.files.keys()
    used_drafts = DRAFTS if new_events else draft.result_folder
    phases: list[Phase] = [
        roots("interim") if outgoing else [],
        [*staged, *draft.saved.items()],
        [(path, None) for path in removed],
        arrivals(written_whole) + placed,
        # Files follow chunks, so that a chunk newer than its result is one that has been touched.
        arrivals(files),
        roots("final"),
        [(path, None) for path in [*sorted(outdated), *draft.obsolete, used_drafts]],
    ]
    # The events may be the only copy. Other chunks can be computed again, so are not waited for.
    events = [store / source for source, _ in placed if source.startswith(DRAFTS)]
    small_files = [*draft.saved, *(source for source, _ in roots("interim") + roots("final"))]
    small_files += [f"{draft.place}/{path}" for path in draft.files]
    sync([*(store / path for path in small_files), *_files_in(events)], store.parent)
    journal.commit(store, phases, confirm)


def withdraw(store: Location, old: Root, result: str, also: Iterable[str] = ()) -> None:
    """Take a result out of the store, with its arrays, its files, its drafts and `also`."""
    records = {
        result_id: record for result_id, record in old.records.items() if result_id != result
    }
    arrays = {name: old.arrays[name] for record in records.values() for name in record.arrays}
    draft = Draft(store, result, "withdrawal", (), 0, obsolete=list(also))
    with drafting(draft, old) as confirm:
        publish(draft, old, Root(records, arrays, old.coordinates), confirm, new_events=False)


def _bundles(record: Record | None) -> dict[str, str]:
    """Return the hashes of a result's files that are no part of an array."""
    files = record.files if record else {}
    return {path: digest for path, digest in files.items() if path.startswith(RESULTS)}


def _files_in(folders: Iterable[Location]) -> Iterator[Location]:
    return (folder / name for folder in folders for name in files_under(folder))


def _kept_additions(draft: Draft, old: Root, new_events: bool) -> Additions:
    """Return what other programs have added to the root and that still fits the cube."""
    if taken := [name for name in draft.arrays if old.is_taken(draft.store, name)]:
        raise InputError(
            f"Another program has put {listing(taken)} in {draft.store}, and {draft.result} would "
            "replace that. Move it out of the store, or rename it."
        )
    added = old.additions(draft.store)
    if new_events and added.arrays:
        log.warning(
            "Another program added %s to the store, for other cells than it now holds. "
            "They stay on disk, but xarray no longer lists them.",
            listing(added.arrays),
        )
        return added._replace(arrays={})
    return added


def _rearrangement(draft: Draft, old: Root) -> tuple[Phase, list[str], Phase]:
    """Plan the gathered arrays: samples to stage in the draft, places to empty, and final moves."""
    staged: Phase = []
    vacated: list[str] = []
    placed: Phase = []
    for name, sources in draft.gathered.items():
        n_stored = old.arrays[name]["shape"][0] if name in old.arrays else 0
        for position in range(max(n_stored, draft.shape[0])):
            target = f"{name}/c/{position}"
            source = sources.get(position)
            if source == target:
                continue
            if position < n_stored:
                vacated.append(target)
            if source and source.startswith(DRAFTS):
                placed.append((source, target))
            elif source:  # by way of the draft, since its own place may be another's target
                staged.append((source, f"{draft.place}/{target}"))
                placed.append((f"{draft.place}/{target}", target))
    return staged, vacated, placed


def with_result(old: Root, draft: Draft, record: Record, new_events: bool) -> Root:
    """Return the root as it will be once the draft is published."""
    records = old.records | {draft.result: record}
    if new_events:
        # These arrays no longer line up with the cube, and would break xarray.open_zarr.
        outdated = {
            result_id
            for result_id, other in records.items()
            if other.arrays and result_id != draft.result
        }
        for result_id in outdated:
            records[result_id] = records[result_id]._replace(
                key="", arrays=[], files=_bundles(records[result_id])
            )
    kept = [array for record in records.values() for array in record.arrays]
    if clashes := {array for array in kept if kept.count(array) > 1}:
        raise InputError(
            f"{listing(clashes)} would be both a sheet column and a result. "
            "Rename the column, or choose another --name."
        )
    metadata = old.arrays | draft.arrays
    return Root(records, {name: metadata[name] for name in kept}, old.coordinates)
