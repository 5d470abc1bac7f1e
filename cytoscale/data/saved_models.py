"""Loading a model, and the checks before it is applied to a store."""

import re

import xarray as xr

from cytoscale.data.saved_fits import LoadedFit, load_fit
from cytoscale.data.values import Values
from cytoscale.errors import InputError
from cytoscale.locations import Location
from cytoscale.options.base import Analysis
from cytoscale.store import Store, fingerprint
from cytoscale.wording import listing

LAYERS = re.compile(r"(weights|bias)_\d+")
SAMPLE_RECORD = ("subject", "checksum", "trained", "part", "held_out", "inherited")
# arcsinh(x / 5) of any count is below this, and the brightest raw count of a panel far above it.
HIGHEST_TRANSFORMED = 15


def layer_names(model: xr.Dataset) -> list[str]:
    return sorted(name for name in map(str, model.data_vars) if LAYERS.fullmatch(name))


def load_model(store: Store, file: Location | None, options: Analysis) -> LoadedFit:
    """Return the store's model or a saved one. The store that trained it knows its samples."""
    loaded = load_fit(store, "train", file, options)
    if loaded.dataset.attrs["values"].get("reads_counts"):
        _check_counts(store, file, loaded.values)
    if "seen" not in loaded.dataset:
        return loaded
    for result in sorted(store.records):
        if result.partition(".")[0] != "train":
            continue
        own = store.load(result)
        if own[layer_names(own)].equals(loaded.dataset[layer_names(loaded.dataset)]):
            record = own[[name for name in SAMPLE_RECORD if name in own]]
            model = loaded.dataset.drop_vars(["seen", "seen_subject"]).assign(record)
            settings = loaded.settings | {"fitted": fingerprint(model)}
            return loaded._replace(dataset=model, settings=settings)
    return loaded


def check_outcome_balance(store: Store, model: xr.Dataset, values: Values) -> list[str]:
    """Refuse values from which a consensus took part of the outcome. Return the inputs added."""
    outcome = model.attrs["outcome"]
    if "register" not in values.inputs or outcome not in store.sheet:
        return []
    from cytoscale.data.registration.consensus import check_balance  # slow, as it loads numba

    return check_balance(store, values.inputs, [outcome])


def _check_counts(store: Store, file: Location | None, values: Values) -> None:
    """Refuse to transform again what the files hold already transformed."""
    panel = store.panel.loc[values.markers]
    as_stored = panel.index[(panel["transform"] == "none") & panel["modelled"]]
    highest = store.contents["highest"].to_pandas()[as_stored].max()
    if len(transformed := highest.index[highest < HIGHEST_TRANSFORMED]):
        raise InputError(
            f"{file} reads raw counts, but {listing(transformed)} in {store.path} came already "
            "transformed. Ingest files with the counts that the instrument recorded."
        )
