"""The layers of values that a store holds: as they were read, and after batch correction."""

import xarray as xr

from cytoscale.store import CELLS, CellArray, Store
from cytoscale.store.layout import RAW_ARRAY, REGISTERED_ARRAY

RAW = "raw"
REGISTERED = "registered"


def choose_layer(store: Store, layer: str | None) -> str:
    """Return the layer asked for, by default the registered one if there is one."""
    layer = layer or (REGISTERED if store.find("register") else RAW)
    if layer == REGISTERED:
        store.require("register", otherwise="choose --values raw")
    return layer


def current_layers(store: Store) -> list[str]:
    is_registered = store.find("register") and not store.why_stale("register")
    return [RAW, REGISTERED] if is_registered else [RAW]


def array_name(layer: str) -> str:
    return REGISTERED_ARRAY if layer == REGISTERED else RAW_ARRAY


def layer_array(store: Store, layer: str) -> CellArray:
    return store.array(array_name(layer))


def layer_result(store: Store, layer: str) -> xr.Dataset:
    """Return the result that made a layer. It has each sample's `lowest` and `highest` values."""
    return store.load("register") if layer == REGISTERED else store.contents


def layer_target(store: Store, layer: str) -> str:
    """Return the fingerprint of what the values were registered to; "" for raw ones."""
    return layer_result(store, layer).attrs.get("target", "")


def layer_inputs(layer: str) -> list[str]:
    """Return what a result made from a layer depends on."""
    return [CELLS, "register"] if layer == REGISTERED else [CELLS]
