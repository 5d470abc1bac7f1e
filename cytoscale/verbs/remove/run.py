"""`remove`: delete a result, with its arrays and any unfinished work on it."""

import xarray as xr

from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.locations import files_under
from cytoscale.store import Store
from cytoscale.store.layout import SET_ASIDE
from cytoscale.store.publishing import withdraw
from cytoscale.store.records import INGEST
from cytoscale.verbs.remove.options import Remove
from cytoscale.wording import listing, suggestion

SAMPLES_SET_ASIDE = "set-aside"


def removable(store: Store) -> list[str]:
    names = [name for name in (*store.root.records, *store.unfinished()) if name != INGEST]
    if files_under(store.path / SET_ASIDE):
        names.append(SAMPLES_SET_ASIDE)
    return list(dict.fromkeys(names))


def run(store: Store, options: Remove, executor: Executor) -> xr.Dataset:
    result = options.result
    choices = removable(store)
    if result == INGEST:
        raise InputError(
            "The cells cannot be removed from their store. To drop samples, delete their rows "
            f"and ingest again. To drop everything, delete the folder {store.path}."
        )
    if result not in choices:
        cure = f"Name one of {listing(choices, 30)}." if choices else "It holds only its cells."
        raise InputError(
            f"{store.path} has no result {result!r}.{suggestion(result, choices)} {cure}"
        )
    withdraw(store.path, store.root, result, [SET_ASIDE] if result == SAMPLES_SET_ASIDE else [])
    after = store.reopened()
    stale = [name for name in after.records if after.why_stale(name) and not store.why_stale(name)]
    return xr.Dataset(attrs={"removed": result, "stale": stale})
