"""Which samples a store holds after an ingest: those listed now, and those it keeps."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import pandas as pd

from cytoscale.errors import InputError, raise_problems
from cytoscale.execution import Executor
from cytoscale.fcs import Channel
from cytoscale.file_keywords import Keywords
from cytoscale.inputs.checked_study import CheckedStudy, read_study
from cytoscale.inputs.csv_layout import holds_events
from cytoscale.inputs.matrices import Matrix, Spectra, as_record
from cytoscale.inputs.sources import Source
from cytoscale.inputs.spellings import respell
from cytoscale.inputs.tables import TABLE_SUFFIXES
from cytoscale.locations import each, location, spelling, stamp_of, version_of
from cytoscale.store import Store
from cytoscale.store.origins import Origin
from cytoscale.store.set_aside import StoredSample
from cytoscale.store.sheet import as_text, coordinate_name
from cytoscale.verbs.ingest.options import Ingest
from cytoscale.verbs.ingest.readers import FromFile, checksums_of
from cytoscale.verbs.ingest.stored_samples import StoredSamples
from cytoscale.wording import counted, listing

log = logging.getLogger(__name__)


@dataclass
class Listing:
    """The samples that the inputs list, by their ids."""

    sheets: list[pd.DataFrame] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    spillovers: dict[str, Matrix | None] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)  # whose files are no longer there
    notes: list[str] = field(default_factory=list)
    matrices: list[str] = field(default_factory=list)  # the matrix tables that were read

    def add(self, study: CheckedStudy, listed_in: str, stored_samples: StoredSamples) -> None:
        """Add an input's samples. A file that is listed again takes its later row."""
        # Files share their matrices, and so the records, which are several times as large.
        matrices = {id(matrix): matrix for matrix in study.spillovers.values() if matrix}
        records = {key: as_record(matrix) for key, matrix in matrices.items()}
        origins = {
            name: _origin(
                study, name, records.get(id(study.spillovers[name])), listed_in, stored_samples
            )
            for name in study.sources
        }
        addresses = {origin.address for origin in origins.values()}
        earlier = {
            name: origin for name, origin in self.origins.items() if origin.address not in addresses
        }
        _check_ids(earlier, origins)
        self.origins = earlier | origins
        self.sheets.append(_stored_columns(study.samples))
        self.sources |= study.sources
        self.spillovers |= study.spillovers
        self.gone |= {name for name, origin in origins.items() if origin.path not in study.stamps}
        self.notes += study.notes
        self.matrices += study.matrices


def input_path(request: Ingest) -> str:
    """Return the path by which a store knows an input; "" for a DataFrame."""
    return "" if isinstance(request.input, pd.DataFrame) else str(location(request.input).resolve())


def plan_samples(
    requests: Sequence[Ingest],
    keeps_others: bool,
    stored_samples: StoredSamples,
    executor: Executor,
) -> tuple[Listing, dict[str, Origin]]:
    """Return the samples that the inputs list, and the stored ones that stay although unlisted."""
    # Deleting a sheet's row drops its sample. Deleting a folder's file must not, since the store
    # may hold the only copy.
    folders = {input_path(request) for request in requests if _keeps_deleted_files(request)}
    gone = {
        name: stored
        for name, stored in stored_samples.cube.items()
        if stored.origin.listed_in in folders and not stamp_of(stored.origin.path)
    }
    listed = _read_inputs(requests, gone.values(), stored_samples)
    inputs = {input_path(request) for request in requests} - {""}
    addresses = {origin.address for origin in listed.origins.values()}
    others = {
        name: stored
        for name, stored in stored_samples.cube.items()
        if keeps_others and stored.origin.listed_in not in inputs
    }
    stamps = _present_stamps({name: stored.origin for name, stored in others.items()})
    # A sheet's sample may have moved to another sheet, and its file to another name.
    displaced = {
        name: stored
        for name, stored in others.items()
        if stored.origin.address not in addresses and (name in listed.origins or not stamps[name])
    }
    renamed = _renamed_samples(gone | displaced, listed, stored_samples, executor)
    if renamed & gone.keys():
        gone = {name: stored for name, stored in gone.items() if name not in renamed}
        listed = _read_inputs(requests, gone.values(), stored_samples)
    kept = {
        name: stored.origin
        for name, stored in (gone | others).items()
        if name not in renamed and stored.origin.address not in addresses
    }
    _check_ids(kept, listed.origins)
    kept = {name: origin for name, origin in kept.items() if name not in listed.origins}
    _note_unread(listed, kept, stamps)
    return listed, kept


def _present_stamps(origins: Mapping[str, Origin]) -> dict[str, list[int]]:
    """Return the stamp that each sample's file has now; an empty one if it is gone."""

    def present_stamp(origin: Origin) -> list[int]:
        try:
            return stamp_of(origin.path)
        except InputError:  # adding samples must not need the keys to an earlier input's bucket
            return origin.stamp[:2]

    near = location(max((origin.path for origin in origins.values()), default=""))
    return dict(zip(origins, each(near, present_stamp, origins.values()), strict=True))


def _keeps_deleted_files(request: Ingest) -> bool:
    path = input_path(request)
    if not path or request.replace:
        return False
    given = location(path)
    return given.is_dir() or given.suffix.lower() not in TABLE_SUFFIXES or holds_events(given)


def _read_inputs(
    requests: Sequence[Ingest], gone: Collection[StoredSample], stored_samples: StoredSamples
) -> Listing:
    listed = Listing()
    headers = stored_samples.headers()
    for request in requests:
        path = input_path(request)
        origins = [stored.origin for stored in gone if stored.origin.listed_in == path]
        unlisted = [origin.path for origin in origins if origin.address in headers]
        study = read_study(
            request.input,
            request.compensation,
            request.data_set,
            headers,
            unlisted,
            keep_control_tubes=request.keep_control_tubes,
            split=not request.no_split,
        )
        listed.add(study, path, stored_samples)
    return listed


def _origin(
    study: CheckedStudy,
    name: str,
    applied: list | None,
    listed_in: str,
    stored_samples: StoredSamples,
) -> Origin:
    source = study.sources[name]
    part = study.parts[name]
    spillover = study.spillovers[name]
    path = str(source.path)
    if path in study.stamps:
        # Size and time are from before the header was read, so that a change since then shows.
        stamp = study.stamps[path] + version_of(path)[2:]
    else:
        stored = stored_samples.by_address[path, part].origin
        stamp = stored.stamp
        if applied and stored.applied == applied[:2]:  # inverted by an earlier release
            applied = stored.applied
    origin = Origin(
        path=path,
        part=part,
        stamp=stamp,
        listed_in=listed_in,
        keywords=Keywords.of(source.keywords),
        channels=_as_lists(tuple(source.channels)),
        columns=[],
        applied=applied,
        repairs=list(source.repairs),
    )
    if not isinstance(spillover, Spectra):
        return origin
    keywords, channels = spillover.unmixed_header(source.keywords, source.channels)
    return origin._replace(
        keywords=Keywords.of(keywords),
        channels=_as_lists(tuple(channels)),
        raw_header=[origin.keywords, origin.channels],
    )


@lru_cache(maxsize=256)  # so that files with the same channels share the lists
def _as_lists(channels: tuple[Channel, ...]) -> list[list]:
    return [[channel.name, channel.label, channel.range] for channel in channels]


def _renamed_samples(
    lost: Mapping[str, StoredSample],
    listed: Listing,
    stored_samples: StoredSamples,
    executor: Executor,
) -> set[str]:
    """Return those of the samples whose cells are in a listed file of another name."""
    sizes = {stored.n_cells for stored in lost.values()} - {0}
    checksums = set()
    unknown = {}
    for name, origin in listed.origins.items():
        if name in listed.gone or listed.sources[name].n_events not in sizes:
            continue
        stored = stored_samples.by_address.get(origin.address)
        if stored and stored.origin.reads_as(origin):
            checksums.add(stored.checksum)
        else:
            unknown[name] = FromFile(listed.sources[name], origin.applied)
    checksums.update(checksums_of(unknown, executor).values())
    return {name for name, stored in lost.items() if stored.checksum in checksums}


def _check_ids(earlier: Mapping[str, Origin], later: Mapping[str, Origin]) -> None:
    raise_problems(
        "The store already holds other files under these sample ids. Give the new files other "
        "ids in the sheet's `sample` column, or start the store afresh with --replace.",
        [
            f"{name} is {origin.path}, not {later[name].path}."
            for name, origin in earlier.items()
            if name in later and later[name].path != origin.path
        ],
    )


def _note_unread(
    listed: Listing, kept: Mapping[str, Origin], stamps: Mapping[str, list[int]]
) -> None:
    """Say on every run which samples come from the store, as nothing else would show it."""
    if gone := [name for name in listed.origins if name in listed.gone]:
        log.warning(
            "The files of %s are gone, so the store's copy is kept. To leave one out, delete its "
            "row; for a folder, ingest once with --replace.",
            listing(gone),
        )
    if kept:
        log.warning(
            "Keeping %s that this input does not list (%s). --replace drops them.",
            counted(len(kept), "sample"),
            listing(kept),
        )
    changed = [name for name in kept if stamps.get(name) and stamps[name] != kept[name].stamp[:2]]
    if changed:
        log.warning(
            "The files of %s have changed since they were read. Ingest them again to use the "
            "new contents.",
            listing(changed),
        )


def _stored_columns(samples: pd.DataFrame) -> pd.DataFrame:
    sheet = samples.set_index("sample").rename(columns=coordinate_name)
    if sheet.columns.has_duplicates:
        repeated = sheet.columns[sheet.columns.duplicated()]
        raise InputError(f"Several sheet columns are named like {listing(repeated)}. Rename one.")
    return sheet


def joint_sheet(store: Store, listed: Listing, kept: Mapping[str, Origin]) -> pd.DataFrame:
    """Return the rows of the kept and the listed samples, as text under their stored names."""
    sheets = listed.sheets
    if kept:
        earlier = store.sheet.loc[list(kept)].rename(columns=coordinate_name)
        files = [spelling.as_text(origin.path) for origin in kept.values()]
        sheets = [earlier.apply(as_text).assign(control=earlier["control"], file=files), *sheets]
    sheet = pd.concat(sheets).fillna("")
    sheet = sheet[~sheet.index.duplicated(keep="last")].loc[[*kept, *listed.origins]]
    if len(sheets) > 1:
        _spell_alike(sheet, listed.notes)
    if "batch" in sheet and (sheet["batch"] == "").any():
        blank = sheet.index[sheet["batch"] == ""]
        log.warning("%s: no batch is given, so they count as one batch.", listing(blank))
    return sheet


def _spell_alike(sheet: pd.DataFrame, notes: list[str]) -> None:
    """Give one spelling to a value that two inputs write differently."""
    for column in sheet.columns.difference(["file", "compensation", "control"], sort=False):
        respelt = respell(column, list(sheet[column]))
        raise_problems("The inputs' sheets disagree:", list(respelt.problems.values()))
        if respelt.values != list(sheet[column]):
            notes += respelt.notes
            sheet[column] = respelt.values
