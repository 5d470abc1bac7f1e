"""What was read: the samples, the panel and the markers' distributions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.raw_samples import unfinished_steps
from cytoscale.data.store_summary import fitted_cofactors
from cytoscale.inputs.matrices import NONNEGATIVE, method_of
from cytoscale.reporting.distributions import MOST_CURVES, marker_distributions
from cytoscale.reporting.references import cite
from cytoscale.reporting.sections import (
    EVERYTHING,
    FEW_EVENTS,
    MOST_MARKERS,
    Chart,
    Finding,
    Section,
    Study,
    Table,
    caution,
)
from cytoscale.store import Store
from cytoscale.verbs.ingest.figures import cell_counts
from cytoscale.wording import counted, joined


def section(study: Study, contents: xr.Dataset, _: dict[str, Any]) -> Section:
    store = study.store
    files = _files(store)
    return Section(
        "Samples",
        _findings(study, contents, files),
        _charts(study),
        _tables(store, files),
        _methods(store, files),
        study_title=f"Cytometry of {counted(len(store.sheet), 'sample')}",
    )


def _files(store: Store) -> pd.DataFrame:
    """Return a few facts of each sample's file."""
    facts = {
        sample: (bool(origin.applied), method_of(origin.applied), origin.keywords.get("$CYT", ""))
        for sample, origin in store.origins.items()
    }
    return pd.DataFrame.from_dict(facts, "index", columns=["compensated", "method", "instrument"])


def _findings(study: Study, contents: xr.Dataset, files: pd.DataFrame) -> Iterator[Finding]:
    store = study.store
    counts = study.store.n_cells
    text = f"The study has {study.in_brief}"
    if controls := int(store.sheet["control"].sum()):
        text += f", with {counted(controls, 'control')} among them"
    if counts.nunique() > 1:
        text += f". A sample has {counts.min():,} to {counts.max():,} events"
    yield Finding(
        f"{text}. The panel has {counted(store.panel['modelled'].sum(), 'marker')} to analyse, "
        f"of {counted(len(store.panel), 'channel')}."
    )
    for text in unfinished_steps(contents):
        yield caution(text, EVERYTHING)
    small = counts[counts < FEW_EVENTS].sort_values(kind="stable")
    if len(small):
        listed = joined(f"{sample} ({count})" for sample, count in small.items())
        text = f"These samples have under {FEW_EVENTS} events, too few for reliable proportions"
        yield caution(f"{text}: {listed}.", EVERYTHING)
    lacking = _lacking(store)[store.panel["modelled"]].loc[lambda n: n > 0]
    if len(lacking):
        listed = joined(f"{marker} (absent from {n:,})" for marker, n in lacking.items())
        text = f"Some samples lack a marker, and are left out of its tests: {listed}."
        yield caution(text, list(lacking.index))
    if broken := int(contents["n_broken"].sum()):
        yield caution(
            f"A value is NaN or infinite in {counted(broken, 'event')}. Such an event is left out "
            "wherever that value is needed."
        )
    applied = files["compensated"]
    if applied.nunique() > 1:
        listed = joined(applied.index[~applied])
        yield caution(
            f"Unlike the other samples, these were not compensated: {listed}.", EVERYTHING
        )
    if not contents.attrs["panel"]:
        yield caution("The markers and their transforms were inferred from the files.")
    registered = store.find("register") and not store.why_stale("register")
    if study.batches is not None and not registered:
        text = "The batches have not been corrected, so any batch effect remains."
        yield caution(text, EVERYTHING)


def _charts(study: Study) -> Iterator[Chart]:
    store = study.store
    if len(store.sheet) > 1:
        yield Chart(
            "Events in each sample",
            "" if study.batches is None else "The shade changes with the batch.",
            partial(cell_counts, store.sheet.assign(n_cells=store.n_cells)),
            diagnostic=store.n_cells.nunique() == 1,
        )
    if store.panel["modelled"].any():
        shown = study.histograms.sizes["sample"]
        total = int((store.n_cells > 0).sum())
        caption = (
            "Values are transformed, and neither gated nor corrected. Exact zeros are left out."
        )
        if shown > MOST_CURVES:
            order = "" if study.batches is None else ", in order of batch"
            caption = (
                f"A row is a sample{order}. Yellow is its peak, on a square-root scale; "
                f"grey means that it has no such values. {caption}"
            )
        if shown < total:
            caption += f" {shown:,} of the {total:,} samples are shown."
        yield Chart(
            "Marker distributions", caption, partial(marker_distributions, study.histograms)
        )


def _tables(store: Store, files: pd.DataFrame) -> Iterator[Table]:
    # Other columns stay out: reports get passed around, and sheets hold clinical details.
    samples = store.sheet.filter(["batch", "control"]).assign(
        events=store.n_cells,
        compensated=files["compensated"],
        instrument=files["instrument"],
        checksum=store.checksums.to_numpy(),
    )
    yield Table("Samples", samples.reset_index())
    panel = store.panel.assign(**{"samples without it": _lacking(store)})
    yield Table("Channels", panel.dropna(axis=1, how="all").reset_index())


def _lacking(store: Store) -> pd.Series:
    """Count, for each channel, the samples that have events but not that channel."""
    return store.contents["lowest"].to_pandas()[store.n_cells > 0].isna().sum()


def _compensation(method: str, n_samples: int, total: int) -> str:
    samples = f"{n_samples:,} of {counted(total, 'sample')}"
    if not method:
        return f"A spillover matrix was applied to {samples}."
    if method == NONNEGATIVE:
        return f"Spillover was removed from {samples} by {method}."
    return f"The raw detectors of {samples} were unmixed by {method}."


def _methods(store: Store, files: pd.DataFrame) -> str:
    modelled = store.panel[store.panel["modelled"]]
    uses = files["method"][files["compensated"]].value_counts().sort_index()
    text = " ".join(_compensation(method, n, len(files)) for method, n in uses.items())
    text = text or "Values were used as stored, with no further compensation."
    for transform, group in modelled.groupby("transform"):
        low, high = group["cofactor"].agg(["min", "max"])
        cofactors = f"cofactor {low:g}" if low == high else f"cofactors from {low:g} to {high:g}"
        how = {
            "arcsinh": f"transformed by arcsinh with {cofactors}",
            "logicle": f"put on the logicle scale {cite('logicle')}",
            "none": "taken as already transformed",
        }[transform]
        text += (
            f" {joined(group.index, MOST_MARKERS)} {'was' if len(group) == 1 else 'were'} {how}."
        )
    if fitted := modelled.index.intersection(fitted_cofactors(store.contents)).size:
        text += (
            f" The cofactors of {counted(fitted, 'marker')} were fitted to the spread of the "
            "negative cells."
        )
    return text
