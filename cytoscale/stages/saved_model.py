"""A model as a file to share, which says nothing of any one sample but that it was seen.

In place of the record of samples it holds `seen`, the sorted checksums of their events, and
`seen_subject`, the sorted aliases of their subjects. Which network saw which sample is left out:
folds are dealt by outcome, from a known seed, so they would give outcomes away.
"""

import re

import numpy as np
import xarray as xr

from cytoscale.errors import InputError
from cytoscale.locations import Location
from cytoscale.schema import Analysis, Train
from cytoscale.stages.fitted import Fitted, load_fitted, save_fitted
from cytoscale.stages.handling import handling_columns
from cytoscale.stages.model import samples_behind, subject_aliases
from cytoscale.stages.values import Values
from cytoscale.store import Store, fingerprint
from cytoscale.wording import listing

LAYERS = re.compile(r"(weights|bias)_\d+")
FIGURES = ("threshold", "estimate", "low", "high", "sd", "p_value", "within_batches")
SAMPLE_RECORD = ("subject", "checksum", "trained", "part", "held_out", "inherited")
# arcsinh(x / 5) of any count is below this, and the brightest raw count of a panel far above it.
HIGHEST_TRANSFORMED = 15


def check_shareable(store: Store, options: Train) -> None:
    """Refuse to save a model that cannot work without the names of batches or subjects."""
    if not options.out or options.keep_samples:
        return
    read = [options.outcome, options.visits, *(options.covariates or [])]
    naming = {"sample", "file", store.column_or_blank("subject").name, *handling_columns(store)}
    if exposed := sorted(naming & {store.column(name).name for name in read if name}):
        raise InputError(
            f"The model reads the column {listing(exposed)}, so {options.out} would hold its "
            "values, and a saved model names no sample, subject, batch or site. Leave out the "
            "column or --out, or add --keep-samples for a file that is not to be shared."
        )


def save_model(store: Store, model: xr.Dataset, options: Train) -> None:
    saved = model if options.keep_samples else _without_samples(model, bool(options.test))
    save_fitted(store, saved, options.out)


def _without_samples(model: xr.Dataset, test_was_named: bool) -> xr.Dataset:
    # A test part that was dealt by outcome would show by its absence, so it counts as seen.
    if test_was_named:
        is_used = model["part"].isin(["train", "validation"]).any("member")
        model = model.isel(sample=is_used.to_numpy())
    seen = samples_behind(model)
    subjects = subject_aliases(set(model["subject"].to_numpy()) - {""}, seen)
    return model[[*_layer_names(model), *FIGURES]].assign(
        seen=("file", seen), seen_subject=("person", np.sort(subjects))
    )


def _layer_names(model: xr.Dataset) -> list[str]:
    return sorted(name for name in map(str, model.data_vars) if LAYERS.fullmatch(name))


def load_model(store: Store, file: Location | None, options: Analysis) -> Fitted:
    """Return the store's model or a saved one. The store that trained it knows its samples."""
    fitted = load_fitted(store, "train", file, options)
    if fitted.dataset.attrs["values"].get("reads_counts"):
        _check_counts(store, file, fitted.values)
    if "seen" not in fitted.dataset:
        return fitted
    for result in sorted(store.records):
        if result.partition(".")[0] != "train":
            continue
        own = store.load(result)
        if own[_layer_names(own)].equals(fitted.dataset[_layer_names(fitted.dataset)]):
            record = own[[name for name in SAMPLE_RECORD if name in own]]
            model = fitted.dataset.drop_vars(["seen", "seen_subject"]).assign(record)
            settings = fitted.settings | {"fitted": fingerprint(model)}
            return fitted._replace(dataset=model, settings=settings)
    return fitted


def check_outcome_balance(store: Store, model: xr.Dataset, values: Values) -> list[str]:
    """Refuse values from which a consensus took part of the outcome. Return the inputs added."""
    outcome = model.attrs["outcome"]
    if "register" not in values.inputs or outcome not in store.sheet:
        return []
    from cytoscale.stages.register.consensus import check_balance  # slow, as it loads numba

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
