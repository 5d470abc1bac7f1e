"""Steps from files to files, such as `beads`: skipped when done, resumed, and safe for other files.

A step leaves its result in a hidden folder beside its files. `ingest` copies it into the store.
"""

import json
import logging
import posixpath
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from cytoscale.data.output_files import identity
from cytoscale.errors import InputError, raise_problems
from cytoscale.execution import Executor
from cytoscale.execution.preflight import check_files, check_shared
from cytoscale.inputs.sources import DATA_SUFFIXES
from cytoscale.inputs.tables import write_table
from cytoscale.locations import Location, absolute, each, location, remove, stamp_of, write_whole
from cytoscale.locations.receipts import Claim, read_receipt, receipt_path, why_kept
from cytoscale.registry import verbs
from cytoscale.store import Store, fingerprint, load_bundle, result_id, save_bundle
from cytoscale.store.checkpoints import Checkpoints, recall, remember
from cytoscale.store.publishing import withdraw
from cytoscale.store.records import EVENTS
from cytoscale.wording import listing

log = logging.getLogger(__name__)

STEPS = ".cytoscale-steps"


class _Done(NamedTuple):
    """A finished step, as the JSON file beside its result has it."""

    key: str = ""
    settings: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    inputs: Sequence[str] = ()  # from the step's folder
    stamps: dict[str, list[int]] = {}  # noqa: RUF012 (of its files, by name)

    @classmethod
    def read(cls, path: Location) -> "_Done":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return cls()


class Outputs:
    """The files of one step. It replaces only what cytoscale wrote and nobody has edited since."""

    def __init__(
        self,
        folder: Location,
        inputs: Sequence[Location],
        earlier: _Done,
        unfinished: Location,
        executor: Executor,
    ) -> None:
        self.folder = folder
        self.inputs = inputs
        self._earlier = earlier
        self.unfinished = unfinished
        self.names: list[str] = []
        self._executor = executor
        # A rerun is spared the tasks of this one that had finished.
        self.executor = Executor(executor.workers, executor.client, Checkpoints(unfinished))

    def claim(self, names: Iterable[str]) -> dict[str, Claim]:
        """Check that these files can be written, all before any is."""
        paths = {name: self.folder / name for name in names}
        if any(map(_is_data, paths.values())):
            self._check_apart_from_inputs()
            self._check_apart_from_other_runs(paths)
        inputs = set(map(identity, self.inputs)) - {None}

        def obstacle(path: Location) -> str:
            reason = "is an input" if identity(path) in inputs else _why_kept(path)
            return reason and f"{path.name} {reason}."

        raise_problems(
            f"This would overwrite files in {self.folder}. Move or delete them, or write "
            "somewhere else:",
            list(filter(None, each(self.folder, obstacle, paths.values()))),
        )
        self.names += paths
        return {
            name: Claim(path, checked=stamp_of(path), scratch=self.unfinished)
            for name, path in paths.items()
        }

    def write_each(
        self, label: str, write: Callable[[Any], None], jobs: Sequence[tuple[list[Claim], Any]]
    ) -> None:
        """Call `write` with each job, as a task, unless the files that it claims are finished."""
        self._executor.map(label, partial(_write_once, write, self.unfinished), jobs)

    def _check_apart_from_inputs(self) -> None:
        originals = [
            absolute(path, record.parent.parent)
            for record, done in _steps_behind(map(absolute, self.inputs)).items()
            for path in done.inputs
        ]
        data = (path for path in [*self.inputs, *originals] if _is_data(path))
        if self.folder.resolve() in {path.parent.resolve() for path in data}:
            raise InputError(
                f"{self.folder} holds the input files, so new ones would pass for more samples. "
                "Write to another folder, such as a subfolder."
            )

    def _check_apart_from_other_runs(self, names: Iterable[str]) -> None:
        """In a loop over runs with one folder, each run would remove the files of the last."""
        written = [self.folder / name for name in self._earlier.stamps]
        written = [path for path in written if _is_data(path) and path.is_file()]
        if not written or {path.name for path in written}.intersection(names):
            return
        earlier = [absolute(path, self.folder) for path in self._earlier.inputs]
        others = {identity(path) for path in earlier if path.is_file()}
        if others and others.isdisjoint(map(identity, self.inputs)):
            raise InputError(
                f"{self.folder} holds the files that were made from "
                f"{listing([path.name for path in earlier], 3)}, which these would replace. Give "
                "all the runs at once, as a folder or a sheet, or write to another folder."
            )


def _is_data(path: Location) -> bool:
    return path.suffix.lower() in DATA_SUFFIXES


def _why_kept(path: Location) -> str:
    return why_kept(path, read_receipt(path))


def _write_once(
    write: Callable[[Any], None], unfinished: Location, job: tuple[list[Claim], Any]
) -> None:
    claims, content = job
    note = unfinished / f"{claims[0].path.name}.done"
    if recall(note) != [[stamp_of(claim.path) for claim in claims]]:
        write(content)
        remember(note, [stamp_of(claim.path) for claim in claims])


def write_claimed_table(claim: Claim, table: pd.DataFrame) -> None:
    with claim.writing() as path:
        write_table(table, Path(path))


def produce_files(
    folder: Location,
    result: str,
    settings: dict[str, Any],
    inputs: Sequence[Location],
    compute: Callable[[Outputs], xr.Dataset],
    executor: Executor,
) -> xr.Dataset:
    """Return a step's result, calling `compute` only if its files are not there already.

    `result` is the verb, or VERB.NAME if several may share a folder. `inputs` are all the files
    that `compute` reads. Files of an earlier run that it does not claim again are removed.
    """
    folder = absolute(folder)
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    record = folder / STEPS / f"{result}.json"
    bundle = folder / STEPS / f"{result}.npz"
    sources = [_from_folder(path, folder) for path in inputs]
    key = fingerprint([settings, sources, each(folder, stamp_of, inputs), version("cytoscale")])
    earlier = _Done.read(record)
    if (
        earlier.key == key
        and bundle.is_file()
        and _stamps(folder, earlier.stamps) == earlier.stamps
    ):
        dataset = load_bundle(bundle)
        dataset.encoding["reused"] = True
        return dataset

    check_files(executor, inputs)
    check_shared(executor, folder, "the output folder")
    drafts = folder / STEPS / result
    for draft in {*drafts.glob("*")} - {drafts / key}:
        remove(draft)
    outputs = Outputs(folder, inputs, earlier, drafts / key, executor)
    dataset = compute(outputs)
    _remove_outdated(folder, earlier.stamps.keys() - outputs.names, outputs.names)
    save_bundle(dataset, bundle)
    done = _Done(key, settings, sources, _stamps(folder, outputs.names))
    write_whole(record, [json.dumps(done._asdict()).encode()])
    remove(drafts)
    return load_bundle(bundle)


def _from_folder(path: Location, folder: Location) -> str:
    """A relative path stays the same when a study is moved."""
    path = absolute(path)
    if isinstance(path, Path) and isinstance(folder, Path) and path.anchor == folder.anchor:
        return posixpath.relpath(path.as_posix(), folder.as_posix())
    return str(path)


def _stamps(folder: Location, names: Iterable[str]) -> dict[str, list[int]]:
    paths = {name: folder / name for name in names}
    return dict(zip(paths, each(folder, stamp_of, paths.values()), strict=True))


def _remove_outdated(folder: Location, outdated: Iterable[str], current: list[str]) -> None:
    """Left in place, they would be ingested with the new files."""
    # By identity, as A.fcs may be the a.fcs that was just written.
    spared = {identity(folder / name) for name in current}
    paths = [folder / name for name in sorted(outdated) if posixpath.basename(name) == name]
    paths = [path for path in paths if path.is_file() and identity(path) not in spared]
    edited = [path for path in paths if _why_kept(path)]
    if samples := [path.name for path in edited if _is_data(path)]:
        raise InputError(
            f"Outdated, but edited since they were written: {listing(samples)} in {folder}. Move "
            "or delete them."
        )
    if samples := [path.name for path in paths if _is_data(path)]:
        log.warning("Removed from %s, as outdated: %s.", folder, listing(samples, 5))
    for path in set(paths).difference(edited):
        remove(path)
        remove(receipt_path(path))


def adopt_steps(store: Store, just_read: Container[str]) -> None:
    """Copy into a store the results of the steps that made its files and matrices."""

    def within_reach(paths: Iterable[str]) -> list[Location]:
        """A store that holds files from S3 must grow without the credentials for them."""
        found = {path: location(path) for path in paths}
        return [own for path, own in found.items() if isinstance(own, Path) or path in just_read]

    tables = within_reach(store.contents.attrs["tables_read"])
    files = within_reach(origin.path for origin in store.origins.values())
    adopted: list[str] = []
    for record, done in _steps_behind([*files, *filter(_is_unedited, tables)]).items():
        verb = record.name.partition(".")[0]
        earlier = sum(name.partition(".")[0] == verb for name in adopted)
        result = result_id(verb, str(earlier + 1) if earlier else None)
        adopted.append(result)
        load = partial(_load_result, record.parent / f"{record.stem}.npz")
        store.reopened().produce(result, done.settings | {"fitted": done.key}, [EVENTS], load)
    steps = {name for name, verb in verbs().items() if verb.makes_files}
    for result in {name for name in store.root.records if name.partition(".")[0] in steps}:
        whole = Store(store.path)
        if result not in adopted and whole.why_stale(result):
            withdraw(whole.path, whole.root, result)


def _is_unedited(table: Location) -> bool:
    return (table.parent / STEPS).is_dir() and not _why_kept(table)


def _load_result(bundle: Location, _draft: Any) -> xr.Dataset:
    return load_bundle(bundle)


def _steps_behind(files: Iterable[Location]) -> dict[Location, _Done]:
    """Return the steps that made these files, and those that made their inputs in turn."""
    found: dict[Location, _Done] = {}
    waiting = set(files)
    while waiting:
        folders = {file.parent for file in waiting}
        records: list[Location] = [path for top in folders for path in (top / STEPS).glob("*.json")]
        inputs = set()
        for record in sorted(records, key=str):
            done = _Done.read(record)
            folder = record.parent.parent
            is_behind = any(folder / name in waiting for name in done.stamps)
            is_whole = (record.parent / f"{record.stem}.npz").is_file()
            if is_behind and is_whole and record not in found:
                found[record] = done
                inputs |= {absolute(path, folder) for path in done.inputs}
        waiting = inputs
    return found
