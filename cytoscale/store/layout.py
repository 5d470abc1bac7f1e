"""Where things are in a store."""

from cytoscale.store.records import VARIABLE

RAW_ARRAY = "intensity"
REGISTERED_ARRAY = "registered"
METADATA = "zarr.json"
PRIVATE = "cytoscale"  # the one folder of a store that is not Zarr
CATALOGUE = f"{PRIVATE}/catalogue.json"
SET_ASIDE = f"{PRIVATE}/set_aside"
RESULTS = f"{PRIVATE}/results"
DRAFTS = f"{PRIVATE}/drafts"
DAMAGED = f"{PRIVATE}/damaged"
JOURNAL = f"{PRIVATE}/journal.json"
LOCK = f"{PRIVATE}/lock"


def bundle_of(result: str) -> str:
    return f"{RESULTS}/{result}.npz"


def array_suffix(result: str) -> str:
    """Return what a named result adds to the names of its arrays."""
    verb, _, name = result.partition(".")
    return f"_{name}" if name and verb != VARIABLE else ""
