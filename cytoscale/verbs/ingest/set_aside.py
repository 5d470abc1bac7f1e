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
    store: Store, draft: Draft, holdings: StoredSamples, contents: xr.Dataset, executor: Executor
) -> None:
    """Set aside the cells that are in neither the new cube nor a file."""
    staying = set(contents["checksum"].to_numpy())
    leaving = {
        held.checksum: held
        for held in holdings.cube.values()
        if held.n_cells and held.checksum not in staying
    }
    safe = still_in_files(leaving, executor)
    only_copies = [held for checksum, held in leaving.items() if checksum not in safe]
    for turn, held in enumerate(only_copies, max(holdings.set_aside, default=0) + 1):
        draft.set_aside(held, turn)
    if only_copies:
        log.warning(
            "The earlier cells of %s are no longer in their files, so the store sets them aside. "
            "`cytoscale info` says how to get them back.",
            listing(held.name for held in only_copies),
        )
    for turn, held in holdings.set_aside.items():
        if held.checksum in staying:
            draft.obsolete.append(held.home)
        elif held != store.set_aside[turn]:
            draft.describe_set_aside(held, turn)
    if store.root.records and not store.records:
        _keep_unlisted_cube(store, draft, contents)


def _keep_unlisted_cube(store: Store, draft: Draft, contents: xr.Dataset) -> None:
    """With the list of samples lost, nothing tells which cells are in files. Keep them all."""
    recorded = store.root.records[INGEST].files[bundle_of(INGEST)]
    if file_hash(encode_bundle(contents)) != recorded:
        draft.saved[RAW_ARRAY] = f"{SET_ASIDE}/unlisted-{recorded}"
        log.warning(
            "The earlier cells may not all be in these files, so they stay as the Zarr array %s.",
            store.path / draft.saved[RAW_ARRAY],
        )
