"""Templates, maps and models: the values to fit one on or apply it to, and saving one."""

import logging
from typing import Any, NamedTuple

import xarray as xr

from cytoscale.data.gates import Mask, choose_gate, find_mask, gate_like
from cytoscale.data.layers import RAW, REGISTERED
from cytoscale.data.marker_classes import has_classes, type_markers
from cytoscale.data.values import Values, choose_values, samples_with, values_like
from cytoscale.errors import InputError
from cytoscale.locations import Location
from cytoscale.options.base import Analysis
from cytoscale.store import Store, fingerprint, load_bundle, save_bundle
from cytoscale.store.store import bulky_variables

log = logging.getLogger(__name__)


class LoadedFit(NamedTuple):
    """A template or model, with the values to apply it to and what to record about both."""

    dataset: xr.Dataset
    values: Values
    settings: dict[str, Any]
    inputs: list[str]


def values_to_fit(
    store: Store, options: Analysis, markers: list[str] | None, samples: list[str]
) -> Values:
    """Return the values that tell these samples' cells apart: by default, the type markers."""
    if has_classes(store) and not markers:
        markers = _type_markers(store, options, samples)
    values = choose_values(store, options.values, markers, samples)
    return values.within(_gate(store, options, samples))


def load_fit(store: Store, verb: str, file: Location | None, options: Analysis) -> LoadedFit:
    """Return the result of `verb`, from a file or the store, with values like those it saw.

    Markers are matched by name and transformed as they were for the fit, in the same gate.
    """
    inputs = [] if file else [store.require(verb, options.name)]
    dataset = load_bundle(file) if file else store.load(inputs[0])
    if dataset.attrs.get("verb") != verb:
        raise InputError(f"{file} was not saved by {verb}. Save one with `cytoscale {verb} --out`.")
    fitted_on = dataset.attrs["values"]
    layer = options.values or fitted_on["kind"]
    samples = samples_with(store, layer, fitted_on["markers"])
    # If no sample has them all, the error names the markers.
    values = values_like(store, file, fitted_on, layer, samples or None)
    # The store's own result was fitted in a gate of its own name.
    name = options.name if file or options.gate else inputs[0].partition(".")[2]
    source = file or f"The {verb} result"
    gate = gate_like(store, source, fitted_on["gate"], options.gate, name, in_every_sample=False)
    values = values.within(gate)
    if verb == "train" and options.gate and values.provenance()["gate"] != fitted_on["gate"]:
        log.warning("The model was trained on other cells than those of %s.", options.gate)
    if file:
        _check_alike(store, file, fitted_on, values)
    if values.kind == RAW and not options.values and store.find("register"):
        log.warning("Reading raw values, because the %s result was fitted on raw values.", verb)
    fitted = fingerprint(dataset.drop_vars(bulky_variables(verb), errors="ignore"))
    settings = options.settings() | {"values": values.kind, "fitted": fitted}
    return LoadedFit(dataset, values, settings, inputs + values.inputs)


def save_fit(store: Store, dataset: xr.Dataset, file: Location | None) -> None:
    """Save a template or model of this store for use on others, if a file was asked for."""
    if not file:
        return
    if dataset.attrs["values"]["kind"] == REGISTERED:
        from cytoscale.data.registration.saved import portable

        registration = portable(store, store.load("register"))
        dataset = dataset.assign(registration).assign_attrs(registration.attrs)
    save_bundle(dataset, file)


def _check_alike(store: Store, file: Location, fitted_on: dict[str, Any], values: Values) -> None:
    if fitted_on["kind"] != values.kind:
        raise InputError(
            f"{file} was fitted on {fitted_on['kind']} values, not {values.kind} ones. "
            "Leave out --values."
        )
    if fitted_on["target"] != values.target:
        raise InputError(
            f"{file} was fitted on values registered to another target than this store's. Run "
            f"`cytoscale register {store.path} --target {file}`, which replaces its registration."
        )


def _gate(store: Store, options: Analysis, samples: list[str]) -> Mask | None:
    """Return the gate to fit in. Only the chosen samples need have it."""
    if options.gate is None:
        return None
    lacking = find_mask(store, options.gate, options.name).lacking
    is_needed = not set(lacking).isdisjoint(samples)
    return choose_gate(store, options.gate, options.name, in_every_sample=is_needed)


def _type_markers(store: Store, options: Analysis, samples: list[str]) -> list[str]:
    """Return the type markers that all of the samples have."""
    common = choose_values(store, options.values, None, samples).markers
    markers = [marker for marker in type_markers(store) if marker in common]
    if not markers:
        raise InputError(
            "No marker of class type is measured in all of these samples. Name some with "
            "--markers, or set their class in the panel and ingest again."
        )
    return markers
