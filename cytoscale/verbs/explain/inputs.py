"""What every part of `explain` starts from: the model, and what is known of each sample."""

import logging
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.metadata.batches import handled_together, handling_inputs
from cytoscale.data.metadata.outcomes import measurements
from cytoscale.data.models import (
    context_inputs,
    context_of,
    ensemble_of,
    known_pools,
    pool_samples,
    seen_by,
)
from cytoscale.data.values import Values
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.network.inference import Context, Ensemble
from cytoscale.stats.anova import Effect, two_way_anova
from cytoscale.store import Store, column_input
from cytoscale.verbs.explain.options import Explain
from cytoscale.wording import listing, suggestion

log = logging.getLogger(__name__)


class ExplainInputs(NamedTuple):
    """Arrays have a row for each sample with usable cells, by sorted id, as `samples` has."""

    store: Store
    model: xr.Dataset
    values: Values
    executor: Executor
    seed: int
    ensemble: Ensemble
    # batch; subject, as a code in random order; outcome, as a number or NaN; and `eligible`,
    # which leaves out controls and other visits.
    samples: pd.DataFrame
    pools: NDArray[np.float64]  # (samples, members, filters)
    context: Context
    seen: NDArray[np.bool_]  # (samples, members)

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return self.samples["outcome"].notna().to_numpy()

    def same_subjects(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return all samples of the chosen samples' subjects."""
        subjects = self.samples["subject"].to_numpy()
        return np.isin(subjects, subjects[chosen])

    def limit_subjects(self, n_subjects: int, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return the chosen samples of a random few of their subjects."""
        subjects = self.samples["subject"].to_numpy()
        return chosen & np.isin(subjects, np.unique(subjects[chosen])[:n_subjects])

    def test_shares(self, shares: NDArray[np.float64], among: NDArray[np.bool_]) -> Effect:
        """Test whether a population's share of each sample depends on the outcome."""
        rows = self.samples[among]
        return two_way_anova(
            shares[among],
            rows["outcome"].to_numpy(),
            rows["batch"].to_numpy(),
            rows["subject"].to_numpy(),
        )


def with_class_and_visit(model: xr.Dataset, options: Explain) -> xr.Dataset:
    """Return the model with the class and the visit to explain among its attributes."""
    about = model.attrs
    visits = about["visits"]["order"] if about["visits"] else []
    has_many_classes = about["kind"] == "classes"
    classes = about["classes"] if has_many_classes else [about["positive"]]
    _check("visit", options.visit, visits)
    _check("positive", options.positive, classes)
    positive = options.positive or about["positive"]
    negative = "the rest" if has_many_classes else about["negative"]
    visit = options.visit or (visits[-1] if visits else "")
    return model.assign_attrs(positive=positive, negative=negative, visit=visit)


def _check(option: str, wanted: str | None, known: list[str]) -> None:
    if wanted is not None and wanted not in known:
        cure = f"Give {listing(map(repr, known), 20)}, or leave it out" if known else "Leave it out"
        raise InputError(
            f"--{option} {wanted!r} does not fit this model.{suggestion(wanted, known)} {cure}."
        )


def sheet_inputs(store: Store, model: xr.Dataset) -> list[str]:
    columns = ["control", model.attrs["outcome"]]
    return [*context_inputs(model), *handling_inputs(store), *map(column_input, columns)]


def gather_inputs(
    store: Store, model: xr.Dataset, values: Values, executor: Executor, seed: int
) -> ExplainInputs:
    ensemble = ensemble_of(model)
    if model.attrs["kind"] == "classes":
        positive = model.attrs["classes"].index(model.attrs["positive"])
        ensemble = [replace(network, positive=positive) for network in ensemble]
    pools = known_pools(store, values, ensemble) or pool_samples(store, values, ensemble, executor)
    used = model
    if "part" in model:
        # A validation sample may have chosen the network's shape, even if it fitted no weight.
        used = model.assign(trained=model["trained"] | (model["part"] == "validation"))
    return ExplainInputs(
        store,
        model,
        values,
        executor,
        seed,
        ensemble,
        _samples(store, model, list(pools), seed),
        np.stack(list(pools.values())),
        context_of(store, model, pools),
        seen_by(store, used).loc[list(pools)].to_numpy(),
    )


def _samples(store: Store, model: xr.Dataset, ids: list[str], seed: int) -> pd.DataFrame:
    about = model.attrs

    def column(name: str) -> pd.Series:
        return store.column_or_blank(name)[ids]

    eligible = ~store.sheet["control"][ids]
    if about["visits"]:
        eligible &= column(about["visits"]["column"]) == about["visit"]
    if not eligible.any():
        wanted = f"at visit {about['visit']!r}" if about["visits"] else "but controls"
        raise InputError(
            f"{store.path} has no sample with usable cells {wanted}, so there is nothing to "
            "explain. Check the sheet's control and visit columns, or name another --visit."
        )
    text = column(about["outcome"])
    subject = column("subject")
    if about["visits"]:
        # The outcome is the subject's, on whichever row it stands.
        shared = text.where((text != "") & (subject != "")).groupby(subject).transform("first")
        text = text.where(text != "", shared.fillna(""))
    donor = ("subject " + subject).where(subject != "", "sample " + subject.index)
    # Copies of a file are one subject's, whatever the sheet says.
    checksums = store.checksums[ids]
    codes, names = pd.factorize(donor.groupby(checksums).transform("first"))
    return pd.DataFrame(
        {
            "batch": handled_together(store, subject.index, about["outcome"]),
            "subject": stream(seed, "subjects").permutation(len(names))[codes],
            "outcome": _outcome(text.where(eligible, "").rename(about["outcome"]), about),
            "eligible": eligible,
        }
    )


def _outcome(text: pd.Series, about: dict[Hashable, Any]) -> pd.Series:
    """Return a continuous outcome, or 1 for the positive class and 0 for the others; else NaN."""
    if about["kind"] == "continuous":
        return measurements(text)
    is_known = text.isin(about["classes"])
    if len(unknown := text[~is_known & (text != "")]):
        log.warning(
            "Column %r holds %s, and the model knows only %s. Those samples confirm nothing.",
            text.name,
            listing(map(repr, sorted(set(unknown)))),
            listing(map(repr, about["classes"])),
        )
    return (text == about["positive"]).astype(float).where(is_known)
