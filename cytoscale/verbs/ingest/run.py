"""`ingest`: a study's files into the cube. Samples that the store already holds are not reread."""

import logging
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.file_steps import adopt_steps
from cytoscale.data.raw_samples import unfinished_steps
from cytoscale.data.source_files import channels_of
from cytoscale.data.store_summary import describe_panel
from cytoscale.data.variables.labels import follow_samples
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.fcs.exported_keywords import PANEL
from cytoscale.inputs.matrices import details
from cytoscale.inputs.panel import Panel, harmonise
from cytoscale.inputs.tables import with_index_as_columns
from cytoscale.inputs.transforms import Basis
from cytoscale.locations import location
from cytoscale.store import Draft, Store, fingerprint
from cytoscale.store.origins import ORIGINS, Origin, encode_origins
from cytoscale.store.sheet import KEEP_POOLED, NAMED_STAINS
from cytoscale.verbs.ingest.cofactors import settle_cofactors
from cytoscale.verbs.ingest.cube import add_fingerprints, describe_cube, fill_cube
from cytoscale.verbs.ingest.obs_labels import keep_obs_labels, without_label_columns
from cytoscale.verbs.ingest.options import Ingest, StudyInputs
from cytoscale.verbs.ingest.raw_samples import raw_samples
from cytoscale.verbs.ingest.sample_list import input_path, joint_sheet, plan_samples
from cytoscale.verbs.ingest.set_aside import keep_only_copies
from cytoscale.verbs.ingest.stored_samples import StoredSamples
from cytoscale.wording import listing

log = logging.getLogger(__name__)


def run(store: Store, options: Ingest | StudyInputs, executor: Executor) -> xr.Dataset:
    is_study = isinstance(options, StudyInputs)
    requests = options.inputs if isinstance(options, StudyInputs) else [options]
    if options.replace:
        store.forget_if_unreadable()
    stored_samples = StoredSamples(store, [input_path(request) for request in requests], executor)
    listed, kept = plan_samples(requests, not options.replace, stored_samples, executor)
    sheet = without_label_columns(joint_sheet(store, listed, kept), store, listed.sources, kept)
    # Stored samples keep their order, so that sorting a sheet leaves every result current. Once
    # the samples change, a study's order is that of its inputs, as in a fresh store.
    if not is_study or set(sheet.index) == set(store.stored_samples):
        stored = [name for name in store.stored_samples if name in sheet.index]
        sheet = sheet.loc[[*stored, *sheet.index.difference(stored, sort=False)]]
    origins = {name: kept.get(name) or listed.origins[name] for name in sheet.index}

    tables = {}
    for name in ("panel", "aliases"):
        given = [store.contents.attrs[name]] if kept and not options.replace else []
        given = [
            stored_samples.follow(table) if isinstance(table, str) else table for table in given
        ]
        given += [_portable(getattr(request, name)) for request in requests]
        tables[name] = next(filter(None, reversed(given)), None)
    panel = _harmonise(origins, tables)
    lists = {columns: list(columns) for columns in panel.columns.values()}  # which files share
    origins = {
        name: origin._replace(columns=lists[panel.columns[name]])
        for name, origin in origins.items()
    }

    read = [*tables.values(), *listed.matrices, *(origin.listed_in for origin in origins.values())]
    if kept:
        read += store.contents.attrs["tables_read"]
    tables_read = sorted({path for path in read if path and isinstance(path, str)})
    counts = [
        store.n_cells[name] if name in kept else listed.sources[name].n_events for name in origins
    ]
    if not any(counts):
        raise InputError("None of the files holds an event. Check that they are the right ones.")
    refit = any(request.refit_cofactors for request in requests)
    keep_pooled = any(request.keep_pooled for request in requests)

    def compute(draft: Draft) -> xr.Dataset:
        for note in (*listed.notes, *panel.notes):
            log.warning("%s", note)
        if dropped := [name for name in store.origins if name not in origins]:
            log.warning("Dropping %s, which this input does not list.", listing(dropped))
        contents = describe_cube(sheet, panel, counts).assign_attrs(tables, tables_read=tables_read)
        contents.attrs[NAMED_STAINS] = panel.named_stains
        contents.attrs |= raw_samples(store, listed, origins)
        if keep_pooled:
            contents.attrs[KEEP_POOLED] = True
        for note in unfinished_steps(contents):
            log.warning("%s", note)
        cube = fill_cube(store, draft, executor, stored_samples, listed.sources, origins, contents)
        settle_cofactors(store, panel, contents, cube, executor, refit)
        add_fingerprints(contents, origins, draft)
        # The summary shows the panel, but by default Python shows nothing below a warning.
        are_exports = all(PANEL in origin.keywords for origin in origins.values())
        if not (tables["panel"] or are_exports) and not log.isEnabledFor(logging.INFO):
            log.warning("No panel was given, so it is inferred.\n%s", describe_panel(contents))
        keep_only_copies(store, draft, stored_samples, contents, executor)
        for name in [*map(str, contents.coords), "n_cells"]:
            draft.add_variable(name, contents[name])
        draft.add_files({ORIGINS: encode_origins(origins)})
        return contents

    # Hash each file's stamp, not its keywords, and a matrix as bytes: text is slow to encode.
    matrices = {
        name: fingerprint(
            [spillover.channels, spillover.matrix.tobytes().hex(), details(spillover)]
        )
        if spillover
        else None
        for name, spillover in listed.spillovers.items()
    }
    files = {
        name: (origin.address, origin.stamp, origin.listed_in, origin.columns)
        for name, origin in origins.items()
    }
    described = [sheet.to_json(), panel.table.to_json(double_precision=15), tables]
    # Stating the very number that the header suggests still overrules a fitted one.
    stated = [marker for marker, basis in panel.cofactor_bases.items() if basis == Basis.PANEL]
    settings: dict[str, Any] = {"study": fingerprint([described, files, matrices, stated])}
    if panel.named_stains:
        settings[NAMED_STAINS] = panel.named_stains
    if refit:
        settings["refit_cofactors"] = True
    if keep_pooled:
        settings[KEEP_POOLED] = True
    in_same_files = _checksums_of_unchanged_files(store, origins)
    result = store.produce("ingest", settings, [], compute)
    keep_obs_labels(store.reopened(), listed.sources, kept, executor)
    whole = Store(store.path)  # with the labels that a study does not see
    present = set(whole.checksums)
    recompensated = {
        old: whole.checksums[name] for name, old in in_same_files.items() if old not in present
    }
    follow_samples(whole, recompensated, executor)
    listed_files = [origin.path for origin in listed.origins.values()]
    adopt_steps(store.reopened(), {*listed_files, *listed.matrices})
    return result


def _checksums_of_unchanged_files(store: Store, origins: dict[str, Origin]) -> dict[str, str]:
    """Return the stored checksum of each sample whose file is as it was, by its new id."""
    stored = {
        (sample.origin.address, *sample.origin.stamp): sample.checksum
        for sample in store.stored_samples.values()
    }
    files = {name: (origin.address, *origin.stamp) for name, origin in origins.items()}
    return {name: stored[file] for name, file in files.items() if file in stored}


def _harmonise(origins: dict[str, Origin], tables: dict[str, Any]) -> Panel:
    panel, aliases = (
        pd.DataFrame(table) if isinstance(table, dict) else table for table in tables.values()
    )
    channels = {name: channels_of(origin) for name, origin in origins.items()}
    return harmonise(
        channels, panel, aliases, {name: origin.keywords for name, origin in origins.items()}
    )


def _portable(table: Any) -> Any:
    """Return a path or a DataFrame as JSON can hold it."""
    if not isinstance(table, pd.DataFrame):
        return table and str(location(table).resolve())
    frame = with_index_as_columns(table).astype(object)
    return frame.where(frame.notna(), "").astype(str).rename(columns=str).to_dict("list")
