"""The report's section on the gates."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.gates import why_uncounted
from cytoscale.data.layers import RAW
from cytoscale.reporting.distributions import gate_cutoffs
from cytoscale.reporting.references import cite
from cytoscale.reporting.sections import (
    Chart,
    Finding,
    Section,
    Study,
    Table,
    caution,
    percent,
    range_table,
)
from cytoscale.store import Store
from cytoscale.verbs.gate.figures import flowjo_counts, gate_shares, gates_before_after
from cytoscale.verbs.gate.summary import BINNING_SHARE, far_from_flowjo, shares_of_parents, tables
from cytoscale.wording import counted, joined

NAMED = 6
TITLES = {"gate_statistics": "Each sample's counts", "gate_cutoffs": "Automatic cutoffs"}


def section(study: Study, result: xr.Dataset, settings: dict[str, Any]) -> Section:
    shares = 100 * shares_of_parents(result)
    rows = result[["definition"]].to_dataframe()
    rows["cells"] = result["count"].sum("sample").astype(int)
    if not result["drawn"].all():
        rows["samples counted"] = result["drawn"].sum("sample")
    if result["saved_count"].notnull().any():
        rows["FlowJo's count"] = result["saved_count"].sum("sample", min_count=1)
    rows = rows.join(range_table(shares, "of parent"))
    # The quality gate has a section of its own, where a sample that was not checked does not pass.
    more = (result["kind"] != "quality").any()
    found = [Table("Gates", rows.reset_index())]
    found += [Table(TITLES[stem], each) for stem, each in tables(result).items() if stem in TITLES]
    return Section(
        "Gates",
        _findings(result, shares) if more else [],
        _charts(study, result) if more else [],
        found,
        _methods(result),
    )


def _findings(result: xr.Dataset, shares: pd.DataFrame) -> Iterator[Finding]:
    counts, parents = result["count"].sum("sample").to_series(), result["parent"].to_series()
    examples = [
        f"{path}: {counted(counts[path], 'cell')}, a median {percent(share / 100)} of "
        f"{'its parent' if parents[path] else 'a sample'}"
        for path, share in shares.median().dropna().head(NAMED).items()
    ]
    ending = ". The first:" if len(counts) > NAMED else ":" if examples else "."
    yield Finding(f"Counted {counted(len(counts), 'gate')}{ending}", examples=examples)
    for note in why_uncounted(result):
        yield caution(note)
    drawn = result["drawn"].to_pandas()
    if len(partly := drawn.columns[~drawn.all()]):
        yield caution(
            f"Some samples lack {joined(partly)}: {joined(drawn.index[~drawn.all(axis=1)])}. "
            "They are left out of those gates' shares and tests."
        )
    if len(empty := counts.index[(counts == 0) & drawn.any()]):
        yield caution(f"No cell lies in {joined(empty)}.")
    if apart := far_from_flowjo(result):
        yield caution(
            f"Counts differ from FlowJo's by over {BINNING_SHARE:.0%}: {joined(apart, 5)}."
        )


def _charts(study: Study, result: xr.Dataset) -> Iterator[Chart]:
    draw = partial(gate_shares, result, study.batches)
    yield Chart("Each gate's share", "A dot is a sample, and a bar is the median.", draw)
    reads = result["reads"].to_series()
    for kind in reads[result["cutoff_gate"].to_numpy()].unique():
        own = result.isel(cutoff=(reads[result["cutoff_gate"].to_numpy()] == kind).to_numpy())
        if own["cutoff_marker"].isin(study.histograms["marker"].to_numpy()).any():
            yield Chart(
                f"Automatic cutoffs, on {study.values({'kind': kind})}",
                "A curve is a batch, ungated, on a square-root scale. A line is a cutoff.",
                partial(gate_cutoffs, study.histograms.sel(values=kind), own),
            )
    if result["saved_count"].notnull().any():
        caption = "A dot is one gate of one sample. FlowJo bins its gates, so expect small gaps."
        yield Chart("Against FlowJo", caption, partial(flowjo_counts, result))
    if (before := _on_raw_values(study.store, result)) is not None:
        draw = partial(gates_before_after, before, result)
        yield Chart("Before and after registration", "The same gates on both values.", draw)


def _on_raw_values(store: Store, result: xr.Dataset) -> xr.Dataset | None:
    """Return a result that has on raw values the gates that this one has on registered ones."""
    if (result["reads"] == RAW).all():
        return None
    ids = [id_ for id_ in store.records if id_.startswith("gate") and not store.why_stale(id_)]
    alike = (
        other
        for other in map(store.load, sorted(ids))
        if other["gate"].equals(result["gate"]) and (other["reads"] == RAW).all()
    )
    return next(alike, None)


def _methods(result: xr.Dataset) -> str:
    gates = result[["kind", "definition"]].to_dataframe()
    rules = gates["definition"][gates["kind"] == "rule"]
    sentences = []
    if drawn := (~gates["kind"].isin(["rule", "quality"])).sum():
        sentences.append(
            f"FlowJo workspaces or Gating-ML {cite('gatingml')} supplied {counted(drawn, 'gate')}, "
            f"applied with the transforms of FlowKit {cite('flowkit')}."
        )
    if len(rules):
        listed = joined((f"{path} ({rule})" for path, rule in rules.items()), 20)
        sentences.append(f"Gates were defined by rule: {listed}.")
    if result.sizes["cutoff"]:
        sentences.append("Cutoffs that a rule leaves open were placed automatically.")
    return " ".join(sentences)
