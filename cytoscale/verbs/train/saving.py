"""A model as a file to share, which says nothing of any one sample but that it was seen."""

import numpy as np
import xarray as xr

from cytoscale.data.metadata.batches import handling_headers
from cytoscale.data.models import samples_behind, subject_aliases
from cytoscale.data.saved_fits import save_fit
from cytoscale.data.saved_models import layer_names
from cytoscale.errors import InputError
from cytoscale.store import Store
from cytoscale.verbs.train.options import Train
from cytoscale.wording import listing

FIGURES = ("threshold", "estimate", "low", "high", "sd", "p_value", "within_batches")


def check_shareable(store: Store, options: Train) -> None:
    """Refuse to save a model that cannot work without the names of batches or subjects."""
    if not options.out or options.keep_samples:
        return
    read = [options.outcome, options.visits, *(options.covariates or [])]
    naming = {"sample", "file", store.column_or_blank("subject").name, *handling_headers(store)}
    if exposed := sorted(naming & {store.column(name).name for name in read if name}):
        raise InputError(
            f"The model reads the column {listing(exposed)}, so {options.out} would hold its "
            "values, and a saved model names no sample, subject, batch or site. Leave out the "
            "column or --out, or add --keep-samples for a file that is not to be shared."
        )


def save_model(store: Store, model: xr.Dataset, options: Train) -> None:
    saved = model if options.keep_samples else _without_samples(model, bool(options.test))
    save_fit(store, saved, options.out)


def _without_samples(model: xr.Dataset, test_was_named: bool) -> xr.Dataset:
    # A test part that was dealt by outcome would show by its absence, so it counts as seen.
    if test_was_named:
        is_used = model["part"].isin(["train", "validation"]).any("member")
        model = model.isel(sample=is_used.to_numpy())
    seen = samples_behind(model)
    subjects = subject_aliases(set(model["subject"].to_numpy()) - {""}, seen)
    return model[[*layer_names(model), *FIGURES]].assign(
        seen=("file", seen), seen_subject=("person", np.sort(subjects))
    )
