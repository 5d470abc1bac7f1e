"""The report's section on the steadiness of each acquisition."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.reporting.sections import (
    Chart,
    Finding,
    Section,
    Study,
    Table,
    caution,
    percent,
)
from cytoscale.verbs.gate.quality import summary as quality
from cytoscale.verbs.gate.quality.figures import (
    TRACES_SHOWN,
    quality_overview,
    quality_traces,
    worst_first,
)
from cytoscale.wording import counted, joined


def section(study: Study, result: xr.Dataset, settings: dict[str, Any]) -> Section:
    rows = quality.tables(result)["quality"].set_index("sample")
    rows = rows.sort_values("share", ascending=False, kind="stable")
    methods = ""
    if (rows["unjudged"] == "").any():
        methods = (
            "Spans of an acquisition whose event rate or signal left the sample's usual level were "
            "flagged, and left out of the automatic gates."
        )
    table = Table(
        "Each sample, the most affected first",
        rows.rename(columns={"share": "proportion"}).reset_index(),
    )
    charts = _charts(study, result)
    return Section("Acquisition", _findings(rows), charts, [table] if methods else [], methods)


def _findings(rows: pd.DataFrame) -> Iterator[Finding]:
    judged = rows[rows["unjudged"] == ""]
    if len(judged):
        share = judged["flagged"].sum() / judged["events"].sum()
        yield Finding(
            f"Clogs, bursts and drift affect {percent(share) if share else 'none'} of the events "
            f"in {counted(len(judged), 'sample')}."
        )
    worst = judged[judged["share"] >= quality.NOTED]
    if len(worst):
        listed = joined(
            f"{name} ({row.share:.0%}, {row.reasons})" for name, row in worst.iterrows()
        )
        yield caution(
            f"The most affected samples are {listed}. The gates clean and quality leave those "
            "events out."
        )
    for why, samples in rows[rows["unjudged"] != ""].groupby("unjudged"):
        yield Finding(f"{counted(len(samples), 'sample')} could not be checked for clogs: {why}.")
    outliers = rows["outlier"][rows["outlier"] != ""]
    if len(outliers):
        listed = joined(f"{name} ({how})" for name, how in outliers.items())
        yield caution(
            f"Some samples stand out from the rest, perhaps for biological reasons: {listed}."
        )


def _charts(study: Study, result: xr.Dataset) -> Iterator[Chart]:
    if not (result["unjudged"] == "").any():
        return
    is_steady = (result["flagged"] < quality.NOTED * result["events"]).all().item()
    caption = "A row is a sample, with the proportion of its events that are flagged."
    draw = partial(quality_overview, result)
    yield Chart("When events were flagged", caption, draw, diagnostic=is_steady)
    if study.diagnostics:
        caption = "The most affected samples. Shaded stretches are flagged."
        shown = worst_first(result)[:TRACES_SHOWN]
        worst = study.store.load(result.attrs["id"]).sel(sample=shown).load()
        traces = partial(quality_traces, worst)
        yield Chart("Rate and signal over time", caption, traces, diagnostic=True)
