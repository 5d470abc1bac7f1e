"""Templates and models: saving one, and finding the values to apply one to."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from cytoscale.errors import InputError, listing
from cytoscale.kernels.transform import Scale, Transform
from cytoscale.schema import Analysis
from cytoscale.stages.values import Values, find_markers, values_of
from cytoscale.store import Store, fingerprint, load_bundle, save_bundle

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    """A template or model, with the values to apply it to and what to record about both."""

    dataset: xr.Dataset
    values: Values
    settings: dict[str, Any]
    inputs: list[str]


def load_fitted(store: Store, verb: str, file: Path | None, options: Analysis) -> Fitted:
    """Return the result of `verb`, from a file or the store, with values like those it saw.

    Markers are matched by name and transformed as they were for the fit.
    """
    inputs = [] if file else [store.require(verb, options.name)]
    dataset = load_bundle(file) if file else store.load(inputs[0])
    if dataset.attrs.get("verb") != verb:
        raise InputError(f"{file} was not saved by {verb}. Save one with `cytoscale {verb} --out`.")
    fitted_on = dataset.attrs["values"]
    scales = [Scale(kind, tuple(parameters)) for kind, parameters in fitted_on["scales"]]
    markers = find_markers(store, fitted_on["markers"])
    values = values_of(store, options.values or fitted_on["kind"], markers, Transform(scales))
    if file:
        _check_alike(file, fitted_on, values, store.panel.loc[markers, "transform"])
    if values.kind == "raw" and not options.values and store.find("register"):
        log.warning("Reading raw values, because the %s result was fitted on raw values.", verb)
    settings = options.settings() | {"values": values.kind, "fitted": fingerprint(dataset)}
    return Fitted(dataset, values, settings, inputs + values.inputs)


def save_fitted(store: Store, dataset: xr.Dataset, file: Path | None) -> None:
    """Save a template or model of this store for use on others, if a file was asked for."""
    if file:
        save_bundle(dataset, file)


def _check_alike(file: Path, fitted_on: dict[str, Any], values: Values, kinds: pd.Series) -> None:
    if fitted_on["kind"] != values.kind:
        raise InputError(
            f"{file} was fitted on {fitted_on['kind']} values, not {values.kind} ones. "
            "Leave out --values."
        )
    if fitted_on["target"] != values.target:
        raise InputError(
            f"{file} was fitted on values registered to another target than this store's. "
            "Ingest both cohorts into one store and register them together, or fit on raw values."
        )
    unlike = [
        marker
        for (marker, kind), scale in zip(kinds.items(), values.transform.scales, strict=True)
        if (kind == "none") != (scale.kind == "none")
    ]
    if unlike:
        raise InputError(
            f"{file} and this store disagree on whether {listing(unlike)} came already "
            "transformed. Ingest files on the same scale, with the same transforms in the panel."
        )
