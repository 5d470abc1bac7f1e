"""What becomes of the samples that an ingest takes out of the cube."""

import logging

import xarray as xr

from cytoscale.execution import Executor
from cytoscale.store import Draft, Store
from cytoscale.store.bundles import encode_bundle
from cytoscale.store.damage import file_hash
from cytoscale.store.layout import RAW_ARRAY, SET_ASIDE, bundle_of
from cytoscale.store.records import INGEST
from cytoscale.verbs.ingest.readers import still_in_files
from cytoscale.verbs.ingest.stored_samples import StoredSamples
from cytoscale.wording import listing

log = logging.getLogger(__name__)


def keep_only_copies(
    store: Store,
    draft: Draft,
    stored_samples: StoredSamples,
    contents: xr.Dataset,
    executor: Executor,
) -> None:
    """Set aside the cells that are in neither the new cube nor a file."""
    staying = set(contents["checksum"].to_numpy())
    leaving = {
        stored.checksum: stored
        for stored in stored_samples.cube.values()
        if stored.n_cells and stored.checksum not in staying
    }
    in_files = still_in_files(leaving, executor)
    only_copies = [stored for checksum, stored in leaving.items() if checksum not in in_files]
    for turn, stored in enumerate(only_copies, max(stored_samples.set_aside, default=0) + 1):
        draft.set_aside(stored, turn)
    if only_copies:
        log.warning(
            "The earlier cells of %s are no longer in their files, so the store sets them aside. "
            "`cytoscale info` says how to get them back.",
            listing(stored.name for stored in only_copies),
        )
    for turn, stored in stored_samples.set_aside.items():
        if stored.checksum in staying:
            draft.obsolete.append(stored.set_aside_folder)
        elif stored != store.set_aside[turn]:
            draft.describe_set_aside(stored, turn)
    if store.root.records and not store.records:
        _keep_unlisted_cube(store, draft, contents)


def _keep_unlisted_cube(store: Store, draft: Draft, contents: xr.Dataset) -> None:
    """With the list of samples lost, nothing tells which cells are in files. Keep them all."""
    recorded = store.root.records[INGEST].files[bundle_of(INGEST)]
    if file_hash(encode_bundle(contents, compress=True)) != recorded:
        draft.saved[RAW_ARRAY] = f"{SET_ASIDE}/unlisted-{recorded}"
        log.warning(
            "The earlier cells may not all be in these files, so they stay as the Zarr array %s.",
            store.path / draft.saved[RAW_ARRAY],
        )
