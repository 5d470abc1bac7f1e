"""A store: what it holds, whether each result is current, and how a result is added."""

import logging
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, BinaryIO

import pandas as pd
import xarray as xr

from cytoscale.errors import InputError, StoreError
from cytoscale.locations import Location, location, replacing
from cytoscale.registry import verbs
from cytoscale.store.arrays import Block, CellArray, blocks_of
from cytoscale.store.bundles import fingerprint, read_bundle, write_bundle
from cytoscale.store.damage import Damage, damaged_files, hash_of_open, open_whole, suspected_damage
from cytoscale.store.draft import Draft
from cytoscale.store.layout import DRAFTS, PRIVATE, RAW_ARRAY, array_suffix, bundle_of
from cytoscale.store.origins import ORIGINS, Origin, decode_origins
from cytoscale.store.publishing import (
    BEGUN,
    check_unchanged,
    drafting,
    publish,
    settled_root,
    with_result,
)
from cytoscale.store.records import (
    CELLS,
    COLUMN_PREFIX,
    EVENTS,
    INGEST,
    ROLES,
    VARIABLE,
    Record,
    command,
    library_versions,
    result_id,
)
from cytoscale.store.set_aside import StoredSample, read_set_aside
from cytoscale.store.sheet import (
    LOGICLE_COLUMNS,
    MARKER_CLASS,
    NAMED_STAINS,
    PANEL_COLUMNS,
    as_text,
    coordinate_name,
    coordinates_attribute,
)
from cytoscale.store.subjects import subject_column
from cytoscale.wording import listing, suggestion

log = logging.getLogger(__name__)


class Store:
    """A view of a store as it was when opened. Reopen it to see what a verb has added.

    The view lacks the `hidden` results. Producing one takes it out of that set, which is shared.
    """

    def __init__(
        self, given: str | Location, may_be_new: bool = False, hidden: set[str] | None = None
    ) -> None:
        self.path = location(given).resolve()
        self.root = settled_root(self.path)
        self.hidden = set() if hidden is None else hidden
        self.records = {
            result: record
            for result, record in self.root.records.items()
            if result not in self.hidden
        }
        if self.root.records:
            return
        if not may_be_new:
            raise StoreError(
                f"There is no store at {self.path}. Check the path, "
                "or create it with `cytoscale ingest INPUT STORE`."
            )
        others = (path for path in self.path.glob("*") if path.name != PRIVATE)
        if self.path.is_file() or any(path.exists() for path in others):
            raise StoreError(f"{self.path} exists and is not a store. Name a new or empty folder.")

    def reopened(self) -> "Store":
        return Store(self.path, hidden=self.hidden)

    @cached_property
    def contents(self) -> xr.Dataset:
        """The result of `ingest`: the sheet, the panel, and each sample's count and range."""
        return self.load(INGEST)

    @cached_property
    def sheet(self) -> pd.DataFrame:
        """The sample sheet, indexed by sample id, in the cube's order."""
        columns = {name: self.contents[name].to_numpy() for name in self.contents.attrs["sheet"]}
        return pd.DataFrame(columns, index=self.contents.indexes["sample"])

    @cached_property
    def panel(self) -> pd.DataFrame:
        """Every channel, indexed by marker name, in the cube's order."""
        columns = {name: self.contents[name].to_numpy() for name in PANEL_COLUMNS + LOGICLE_COLUMNS}
        panel = pd.DataFrame(columns, index=self.contents.indexes["marker"])
        has_classes = MARKER_CLASS in self.contents and MARKER_CLASS not in self.sheet
        panel["class"] = self.contents[MARKER_CLASS].to_numpy() if has_classes else ""
        return panel

    @cached_property
    def n_cells(self) -> pd.Series:
        return self.contents["n_cells"].to_series()

    @cached_property
    def checksums(self) -> pd.Series:
        """A hash of each sample's events, by which copies and renamed files are known."""
        return self.contents["checksum"].to_series()

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Each sample's source file: its keywords, channels and applied spillover matrix."""
        return decode_origins(self.read_file(ORIGINS, INGEST)) if self.records else {}

    @cached_property
    def stored_samples(self) -> dict[str, StoredSample]:
        """The cube's samples, in its order."""
        if not self.records:
            return {}
        cube = self.array(RAW_ARRAY)
        rows = zip(self.origins.items(), self.n_cells, self.checksums, strict=True)
        return {
            name: StoredSample(name, origin, n_cells, checksum, cube, position)
            for position, ((name, origin), n_cells, checksum) in enumerate(rows)
        }

    @cached_property
    def set_aside(self) -> dict[int, StoredSample]:
        """The samples that have left the cube and have no file, by their turn."""
        return read_set_aside(self.path)

    def unfinished(self) -> list[str]:
        """Return the results that have been begun, or are being computed now."""
        return sorted(
            path.name for path in (self.path / DRAFTS).glob("*") if (path / BEGUN).is_file()
        )

    def column(self, name: str) -> pd.Series:
        """Return a sheet column as text, with "" for blanks. Its `name` is the stored spelling."""
        stored = self._stored_name(name)
        columns = self.sheet.assign(sample=self.sheet.index)
        if stored not in columns:
            raise InputError(
                f"The sample sheet has no column {name!r}.{suggestion(stored, columns)} "
                f"Name one of {listing(columns, 20)}, or add it to the sheet and ingest again."
            )
        return as_text(columns[stored])

    def column_or_blank(self, name: str) -> pd.Series:
        """Return a column that a sheet need not have; "" throughout if it has none."""
        if self._stored_name(name) in self.sheet:
            return self.column(name)
        return pd.Series("", self.sheet.index, name=name)

    def _stored_name(self, name: str) -> str:
        """Return a header's spelling in the store. "subject" finds patient_id and the like."""
        stored = coordinate_name(name)
        if stored not in self.sheet:  # the store may be older than a result called cell_type
            stored = next((own for own in self.sheet if coordinate_name(own) == stored), stored)
        return subject_column(self.sheet) if stored == "subject" else stored

    def batches(self) -> pd.Series:
        return self.column_or_blank("batch")

    def subjects(self) -> pd.Series:
        """Return each sample's subject. A sample that names none is its own."""
        named = self.column_or_blank("subject")
        return named.where(named != "", self.column("sample"))

    def blocks(self, samples: Iterable[str] | None = None) -> list[Block]:
        """Return the blocks that hold cells, by sample id, so that sheet order cannot matter."""
        return blocks_of(self.n_cells, samples)

    def array(self, name: str, result: str = "") -> CellArray:
        """Return one of the cube's arrays; `result` is the id of the result that holds it."""
        name += array_suffix(result)
        (owner,) = (
            candidate for candidate, record in self.records.items() if name in record.arrays
        )
        return CellArray.from_metadata(self.path / name, self.root.arrays[name], owner)

    def cell_arrays(self, result: str) -> list[CellArray]:
        """Return those of a result's arrays that have a value per cell."""
        names = self.records[result].arrays
        return [
            self.array(name)
            for name in names
            if "cell" in self.root.arrays[name]["dimension_names"]
        ]

    def load(self, result: str) -> xr.Dataset:
        """Return a result. Its verb's bulky variables are read only when they are used."""
        file = self._open(bundle_of(result), result)
        return read_bundle(file, self.path, bulky_variables(result))

    def read_file(self, path: str, result: str) -> bytes:
        with self._open(path, result) as file:
            return file.read()

    def _open(self, path: str, result: str) -> BinaryIO:
        """Open one of a result's files, if it is the one that the record describes."""
        with suppress(FileNotFoundError):
            file = open_whole(self.path / path)
            if hash_of_open(file) == self.records[result].files.get(path):
                return file
            file.close()
        self.check_unchanged()
        cure = command(result)
        verb = verbs().get(result.partition(".")[0])
        if verb and verb.extends_its_result:
            cure += " with --replace"
        raise StoreError(
            f"{self.path / path} is missing or corrupt. Run {cure} again, which repairs it."
        )

    def damage(self, result: str) -> list[Damage]:
        """Return what a quick look finds lost or corrupt in a result."""
        found = damaged_files(self.path, self.records[result].files)
        if all(damage.path != bundle_of(result) for damage in found):
            written = (self.path / bundle_of(result)).stat().st_mtime_ns
            for array in self.cell_arrays(result):
                found += suspected_damage(array, self.blocks(), written)
        return found

    def forget_if_unreadable(self) -> None:
        """Have `ingest` start afresh if the list of the store's samples is lost."""
        hashes = self.records[INGEST].files if self.records else {}
        lost = damaged_files(self.path, hashes)
        if any(damage.path in (ORIGINS, bundle_of(INGEST)) for damage in lost):
            log.warning("The list of samples in %s is damaged, so it is made afresh.", self.path)
            self.records = {}

    def find(self, verb: str, name: str | None = None) -> str | None:
        """Return the id of a verb's result of this name, else of its unnamed one, if any.

        Fall back to the unnamed result, unless one of its inputs also exists under `name`.
        """
        named = result_id(verb, name)
        if named in self.records:
            return named
        if verb in self.records and not self._has_input_named(verb, name):
            return verb
        return None

    def _has_input_named(self, result: str, name: str | None) -> bool:
        """Tell whether an input of the result, direct or not, also exists under `name`."""
        return any(
            result_id(earlier, name) in self.records or self._has_input_named(earlier, name)
            for earlier in self.records[result].inputs
            if earlier in self.records
        )

    def check_name(self, name: str | None) -> None:
        """Refuse a name that no result has, rather than quietly read the unnamed ones."""
        ids = (result.partition(".") for result in self.records)
        names = {result_name for verb, _, result_name in ids if result_name and verb != VARIABLE}
        if name and name not in names:
            raise InputError(
                f"No result in {self.path} is named {name!r}.{suggestion(name, names)} "
                "`cytoscale info` lists the results."
            )

    def require(self, verb: str, name: str | None = None, otherwise: str = "") -> str:
        """Like `find`, but the result must exist and be current. `otherwise` is a second cure."""
        result = self.find(verb, name)
        cure = f", or {otherwise}." if otherwise else "."
        if result is None:
            wanted = result_id(verb, name) if verb in (*self.records, VARIABLE) else verb
            raise StoreError(
                f"{self.path} has no {wanted} result yet. Run {command(wanted)} first{cure}"
            )
        if reason := self.why_stale(result):
            raise StoreError(
                f"The {verb} result in {self.path} is stale: {reason}. "
                f"Run {command(result)} again{cure}"
            )
        return result

    def why_stale(self, result: str, among: Collection[str] | None = None) -> str:
        """Return what has changed under a result, or `among` some of its inputs; "" if nothing."""
        record = self.records[result]
        for name, recorded in record.inputs.items():
            if among is not None and name not in among:
                continue
            if name in self.records and (reason := self.why_stale(name)):
                return reason
            if self._fingerprint(name) != recorded or (name in (CELLS, EVENTS) and not record.key):
                if name in (CELLS, EVENTS, ROLES):
                    return "the samples or the panel have changed"
                if name.startswith(COLUMN_PREFIX):
                    return f"the sheet's column {name.removeprefix(COLUMN_PREFIX)!r} has changed"
                if ":" in name:
                    return f"the gate {name.partition(':')[2]!r} has changed"
                if name not in self.records:
                    return f"{name} has been removed"
                return f"{command(name)} has been redone"
        return ""

    def produce(
        self,
        result: str,
        settings: dict[str, Any],
        inputs: Iterable[str],
        compute: Callable[[Draft], xr.Dataset],
    ) -> xr.Dataset:
        """Return a result, calling `compute` only if the store does not hold it already.

        `inputs` names all that `compute` reads: `CELLS`, sheet columns and other results. The
        store changes only when `compute` has returned. If it does not, the next call with the
        same settings is spared the tasks that had finished.
        """
        fingerprints = {name: self._fingerprint(name) for name in sorted(inputs)}
        if self._depends_on(fingerprints, result):
            raise InputError(
                f"{result} cannot be made from these cells, as they were chosen by its own earlier "
                "result. Choose another gate, or another name."
            )
        key = fingerprint([settings, fingerprints])
        earlier = self.root.records.get(result)
        if result in self.hidden and earlier and earlier.key == key:
            self.hidden.remove(result)
            self.records[result] = earlier
        if result in self.records and self.records[result].key == key:
            damage = self.damage(result)
            if not damage:
                dataset = self.load(result)
                dataset.encoding["reused"] = True  # unlike an attribute, never saved with it
                return dataset
            log.warning(
                "Repairing %s in %s.", listing((each.path for each in damage), 3), self.path
            )
        layout = self.contents.attrs if self.records else {}
        draft = Draft(
            self.path, result, key, tuple(layout.get("shape", ())), layout.get("chunk", 0)
        )
        with drafting(draft, self.root) as confirm:
            dataset, content = _add_bundle(draft, compute)
            record = Record(
                key=key,
                settings=settings,
                inputs=fingerprints,
                arrays=list(draft.arrays),
                version=version("cytoscale"),
                libraries=library_versions(),
                files=draft.files,
                content=content,
            )
            new_events = result == INGEST and self._has_new_events(dataset)
            root = with_result(self.root, draft, record, new_events)
            if result == INGEST:
                root = root._replace(coordinates=coordinates_attribute(dataset))
            publish(draft, self.root, root, confirm, new_events)
        self.hidden.discard(result)
        return dataset

    def _depends_on(self, inputs: Collection[str], result: str) -> bool:
        earlier = (self.records[name].inputs for name in inputs if name in self.records)
        return result in inputs or any(self._depends_on(each, result) for each in earlier)

    def _has_new_events(self, contents: xr.Dataset) -> bool:
        if self.records:
            return contents.attrs["events"] != self.contents.attrs["events"]
        # With the list of samples lost, only the results still tell what the cells were.
        return any(
            record.inputs[name] != contents.attrs[name]
            for record in self.root.records.values()
            for name in record.inputs.keys() & {CELLS, EVENTS}
        )

    def check_unchanged(self) -> None:
        """Fail if another process has published since this view was opened."""
        check_unchanged(self.path, self.root)

    @cached_property
    def _part_fingerprints(self) -> Callable[[str], dict[str, str]]:
        return cache(lambda result: self.load(result).attrs["parts"])

    def _fingerprint(self, name: str) -> str:
        if name in (CELLS, EVENTS):
            return self.contents.attrs[name]
        if name == ROLES:
            named = self.contents.attrs.get(NAMED_STAINS, [])
            return fingerprint([*self.panel["role"], *named])
        if name.startswith(COLUMN_PREFIX):
            column = self.sheet.get(self._stored_name(name.removeprefix(COLUMN_PREFIX)))
            return "" if column is None else fingerprint(as_text(column).tolist())
        result, _, part = name.partition(":")
        if part:  # one gate, so that a change to another leaves its dependants current
            return self._part_fingerprints(result).get(part, "") if result in self.records else ""
        record = self.records.get(name)
        if not record:
            return ""
        # With its content: a repair on another processor need not give the same result.
        return record.key + (record.content or record.files.get(bundle_of(name), ""))


def bulky_variables(result: str) -> tuple[str, ...]:
    verb = verbs().get(result.partition(".")[0])
    return verb.bulky if verb else ()


def _add_bundle(draft: Draft, compute: Callable[[Draft], xr.Dataset]) -> tuple[xr.Dataset, str]:
    """Compute a result into its draft. Return it, and the hash of what its bundle holds."""
    dataset = compute(draft)
    path = bundle_of(draft.result)
    place = draft.store / draft.place / path
    with replacing(place) as local, local.open("wb") as file:
        content = write_bundle(dataset, file, compress=True)
    del dataset  # or it would be held twice
    written = open_whole(place)
    draft.files[path] = hash_of_open(written)
    # As a rerun would return it, so that nothing made from it depends on which run it was.
    return read_bundle(written, draft.store, bulky_variables(draft.result)), content
