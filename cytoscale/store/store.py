"""A store: what it holds, whether each result is current, and how a result is added."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import xarray as xr

from cytoscale.errors import InputError, StoreError, listing, suggestion
from cytoscale.store import draft as drafts
from cytoscale.store.arrays import BLOCK_CELLS, Block, CellArray
from cytoscale.store.bundles import (
    FORMAT_VERSION,
    check_format,
    fingerprint,
    load_bundle,
    save_bundle,
)
from cytoscale.store.draft import DRAFTS, PRIVATE, RESULTS, Draft
from cytoscale.store.origins import FILE_NAME, Origin, load_origins
from cytoscale.store.records import CELLS, COLUMN_PREFIX, Record, command, result_id
from cytoscale.store.sheet import LOGICLE_COLUMNS, PANEL_COLUMNS, as_text, coordinate_name

INGEST = "ingest"


class Store:
    """A view of a store as it was when opened. Open it again to see what a stage has added."""

    def __init__(self, location: str | Path, may_be_new: bool = False) -> None:
        if "://" in str(location):
            raise InputError(f"{location} is a URL. Give a path on a file system.")
        self.path = Path(location).expanduser().resolve()
        if drafts.sealed_drafts(self.path):
            with self._locked(patience=10):
                drafts.settle(self.path)
        self.records = self._read_records()
        if self.records:
            return
        if not may_be_new:
            raise StoreError(
                f"There is no store at {self.path}. Check the path, "
                "or create it with `cytoscale ingest INPUT STORE`."
            )
        if self.path.is_file() or {path.name for path in self.path.glob("*")} - {PRIVATE}:
            raise StoreError(f"{self.path} exists and is not a store. Name a new or empty folder.")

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
        return pd.DataFrame(columns, index=self.contents.indexes["marker"])

    @cached_property
    def n_cells(self) -> pd.Series:
        return self.contents["n_cells"].to_series()

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Each sample's source file: its keywords, channels and applied spillover matrix."""
        return load_origins(self.file(FILE_NAME)) if self.records else {}

    def column(self, name: str) -> pd.Series:
        """Return a sheet column as text, with "" for blanks. Its `name` is the stored spelling."""
        stored = coordinate_name(name)
        columns = self.sheet.assign(sample=self.sheet.index)
        if stored not in columns:
            raise InputError(
                f"The sample sheet has no column {name!r}.{suggestion(stored, columns)} "
                f"Name one of {listing(columns, 20)}, or add it to the sheet and ingest again."
            )
        return as_text(columns[stored])

    def batches(self) -> pd.Series:
        """Return each sample's batch; "" throughout if the sheet has none."""
        return self.sheet.get("batch", pd.Series("", self.sheet.index, name="batch"))

    def blocks(self, samples: Iterable[str] | None = None) -> list[Block]:
        """Return the blocks that hold cells, by sample id, so that sheet order cannot matter."""
        return blocks_of(self.n_cells, samples)

    def array(self, name: str, result: str = "") -> CellArray:
        """Return one of the cube's arrays; `result` is the id of the result that holds it."""
        return CellArray(self.path / (name + _suffix(result)))

    def file(self, name: str) -> Path:
        return self.path / RESULTS / name

    def load(self, result: str) -> xr.Dataset:
        return load_bundle(self.file(f"{result}.npz"))

    def find(self, verb: str, name: str | None = None) -> str | None:
        """Return the id of a verb's result of this name, else of its unnamed one, if any.

        The unnamed one does not stand in if it rests on a result that has a rival of this name.
        """
        if (named := result_id(verb, name)) in self.records:
            return named
        return verb if verb in self.records and not self._is_rivalled(verb, name) else None

    def _is_rivalled(self, result: str, name: str | None) -> bool:
        return any(
            result_id(earlier, name) in self.records or self._is_rivalled(earlier, name)
            for earlier in self.records[result].inputs
            if earlier in self.records
        )

    def check_name(self, name: str | None) -> None:
        """Refuse a name that no result has, rather than quietly read the unnamed ones."""
        names = {result.partition(".")[2] for result in self.records} - {""}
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
            wanted = result_id(verb, name) if verb in self.records else verb
            raise StoreError(
                f"{self.path} has no {wanted} result yet. Run {command(wanted)} first{cure}"
            )
        if reason := self.why_stale(result):
            raise StoreError(
                f"The {verb} result in {self.path} is stale: {reason}. "
                f"Run {command(result)} again{cure}"
            )
        return result

    def why_stale(self, result: str) -> str:
        """Return what has changed under a result since it was made, or "" if it is current."""
        record = self.records[result]
        for name, then in record.inputs.items():
            if name in self.records and (reason := self.why_stale(name)):
                return reason
            if self._fingerprint(name) != then or (name == CELLS and not record.key):
                if name == CELLS:
                    return "the samples or the panel have changed"
                if name.startswith(COLUMN_PREFIX):
                    return f"the sheet's column {name.removeprefix(COLUMN_PREFIX)!r} has changed"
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
        store changes only when `compute` has returned.
        """
        fingerprints = {name: self._fingerprint(name) for name in sorted(inputs)}
        key = fingerprint([settings, fingerprints])
        if result in self.records and self.records[result].key == key:
            return self.load(result).assign_attrs(reused=True)
        with self._drafting(key, _suffix(result)) as draft:
            dataset = compute(draft)
            save_bundle(dataset, draft.file(f"{result}.npz"))
            record = Record(key, settings, fingerprints, draft.arrays, version("cytoscale"))
            self._seal(draft, result, record, dataset if result == INGEST else self.contents)
        return dataset

    def _seal(self, draft: Draft, result: str, record: Record, contents: xr.Dataset) -> None:
        records = self.records | {result: record}
        if (
            result == INGEST
            and self.records
            and contents.attrs["events"] != self.contents.attrs["events"]
        ):
            # These arrays no longer line up with the cube, and would break xarray.open_zarr.
            outdated = {id_ for id_, old in records.items() if old.arrays and id_ != INGEST}
            records |= {id_: records[id_]._replace(key="", arrays=[]) for id_ in outdated}
        kept = [array for new in records.values() for array in new.arrays]
        if clashes := {array for array in kept if kept.count(array) > 1}:
            raise InputError(
                f"{listing(clashes)} would be both a sheet column and a result. "
                "Rename the column, or choose another --name."
            )
        removed = [array for old in self.records.values() for array in old.arrays]
        attributes = {
            "cytoscale": {
                "format": FORMAT_VERSION,
                "results": {id_: new._asdict() for id_, new in records.items()},
            },
            "coordinates": " ".join(map(str, contents.coords)),
        }
        draft.seal(attributes, [array for array in removed if array not in kept])

    @contextmanager
    def _drafting(self, key: str, suffix: str) -> Iterator[Draft]:
        with self._locked(patience=0):
            drafts.settle(self.path)
            if self._read_records() != self.records:
                raise StoreError(f"Another process has just changed {self.path}. Run this again.")
            layout = self.contents.attrs if self.records else {}
            try:
                yield Draft(
                    self.path / DRAFTS / key,
                    tuple(layout.get("shape", ())),
                    layout.get("chunk", 0),
                    suffix,
                )
            finally:
                drafts.settle(self.path)

    @contextmanager
    def _locked(self, patience: float) -> Iterator[None]:
        # The system frees this lock when its process dies, however it dies.
        lock = filelock.FileLock(self.path / PRIVATE / "lock")
        try:
            lock.acquire(timeout=patience)
        except filelock.Timeout:
            raise StoreError(
                f"Another process is writing to {self.path}. Wait for it to finish."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def _read_records(self) -> dict[str, Record]:
        root = self.path / "zarr.json"
        if not root.is_file():
            return {}
        try:
            manifest = json.loads(root.read_bytes())["attributes"]["cytoscale"]
            check_format(manifest["format"], self.path)
            return {id_: Record(**record) for id_, record in manifest["results"].items()}
        except (KeyError, ValueError):
            raise StoreError(
                f"{root} is damaged, or belongs to another program's Zarr data. "
                "Check the path, or ingest into a new store."
            ) from None

    def _fingerprint(self, name: str) -> str:
        if name == CELLS:
            return self.contents.attrs["cells"]
        if name.startswith(COLUMN_PREFIX):
            column = self.sheet.get(name.removeprefix(COLUMN_PREFIX))
            return "" if column is None else fingerprint(as_text(column).tolist())
        return self.records[name].key if name in self.records else ""


def blocks_of(n_cells: pd.Series, samples: Iterable[str] | None = None) -> list[Block]:
    """Cut samples into blocks, given every sample's cell count in the cube's order."""
    places = {sample: place for place, sample in enumerate(n_cells.index)}
    counts = n_cells.tolist()
    return [
        Block(sample, places[sample], start, min(start + BLOCK_CELLS, counts[places[sample]]))
        for sample in sorted(places if samples is None else samples)
        for start in range(0, counts[places[sample]], BLOCK_CELLS)
    ]


def _suffix(result: str) -> str:
    name = result.partition(".")[2]
    return f"_{name}" if name else ""
