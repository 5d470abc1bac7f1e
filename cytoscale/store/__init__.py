"""The cohort on disk: a Zarr cube, results, and the records of what is finished."""

from cytoscale.store.arrays import BLOCK_CELLS, Block, CellArray, by_sample, random_rows
from cytoscale.store.bundles import fingerprint, load_bundle, save_bundle
from cytoscale.store.draft import Draft
from cytoscale.store.records import CELLS, ROLES, Record, column_input, result_id
from cytoscale.store.store import Store

__all__ = [
    "BLOCK_CELLS",
    "CELLS",
    "ROLES",
    "Block",
    "CellArray",
    "Draft",
    "Record",
    "Store",
    "by_sample",
    "column_input",
    "fingerprint",
    "load_bundle",
    "random_rows",
    "result_id",
    "save_bundle",
]
