"""The report's section on the clean-up."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.cell_types import current_annotation
from cytoscale.data.losses import (
    ACQUISITION,
    IN_WORDS,
    KEPT,
    lost_shares,
    uneven_by,
    uneven_losses,
)
from cytoscale.data.metadata.selection import choose_samples
from cytoscale.reporting.sections import (
    EVERYTHING,
    Chart,
    Finding,
    Section,
    Study,
    Table,
    caution,
)
from cytoscale.verbs.gate.clean import summary
from cytoscale.verbs.gate.clean.by_type import losses_by_type
from cytoscale.verbs.gate.clean.figures import (
    SAMPLES_SHOWN,
    clean_cuts,
    clean_losses,
    drawable_steps,
    spanning_samples,
    type_losses,
)
from cytoscale.wording import joined

FEWEST_OF_TYPE = 100  # events, for its loss to be judged
RESEMBLANCE = (
    "A removed event counts towards the type of the most similar cell that was kept. "
    "Debris and beads have no type."
)


def section(study: Study, result: xr.Dataset, settings: dict[str, Any]) -> Section:
    # The sheet's other columns stay out of a report. `gate` names them on the console.
    used = study.named_columns
    uneven = {by: text for by, text in uneven_losses(study.store, result).items() if by in used}
    compared = _compared_columns(study)
    for column, samples in compared.items():
        uneven[column] = uneven_by(study.store, result, column, samples)
    by_type = cache(partial(_by_type, study, result))  # it reads cells, so only on demand
    findings = [
        Finding(" ".join([summary.outcome(result), *summary.stain_used(result)])),
        *map(Finding, summary.gaps(result)),
        *map(caution, summary.heavy_losses(result)),
        *map(caution, result.attrs["unsteady"]),
        *(
            caution(text, EVERYTHING if column in compared else ())
            for column, text in uneven.items()
            if text
        ),
    ]
    tables = _tables(result, study.groupings, by_type)
    charts = _charts(study.store.load(result.attrs["id"]), study.groupings, by_type)
    return Section("Clean-up", findings, charts, tables, _methods(result))


def _compared_columns(study: Study) -> dict[str, list[str]]:
    """Return the columns that groups were compared by, each with the samples that took part."""
    store = study.store
    return {
        str(store.column(record.settings["by"]).name): choose_samples(
            store, record.settings.get("samples")
        )
        for id_, record in store.records.items()
        if id_.partition(".")[0] == "compare" and not store.why_stale(id_)
    }


def _by_type(study: Study, result: xr.Dataset) -> pd.DataFrame:
    id_ = result.attrs["id"]
    annotation = current_annotation(study.store, id_.partition(".")[2] or None)
    if not (annotation and lost_shares(result).any(axis=None)):
        return pd.DataFrame()
    counts = losses_by_type(study.store, id_, annotation, study.executor)
    counts = counts[counts.sum(axis=1) >= FEWEST_OF_TYPE]
    return counts.div(counts.sum(axis=1), axis=0)


def _charts(
    result: xr.Dataset, groupings: list[pd.Series], by_type: Callable[[], pd.DataFrame]
) -> Iterator[Chart]:
    shares = lost_shares(result)
    if shares.any(axis=None):
        draw = partial(clean_losses, result[["count"]], groupings[0] if groupings else None)
        is_slight = bool(shares.drop(columns=ACQUISITION).sum(axis=1).max() < 0.01)
        yield Chart("Events removed", "A bar is a sample.", draw, diagnostic=is_slight)
        if not is_slight and len(by_type()):
            caption = f"{RESEMBLANCE} A type that loses far more than others may be undercounted."
            yield Chart("Events removed, by cell type", caption, partial(type_losses, by_type()))
    if drawable_steps(result):
        caption = (
            "A curve is a sample's events at that step, on a square-root scale. A line is its cut, "
            f"and the orange part is removed. Up to {SAMPLES_SHOWN} samples are shown, from the "
            "greatest loss to the least."
        )
        samples = spanning_samples(result)
        shown = result.sel(sample=samples).load()
        yield Chart("Cuts of the clean-up", caption, partial(clean_cuts, shown, samples))


def _tables(
    result: xr.Dataset, groupings: list[pd.Series], by_type: Callable[[], pd.DataFrame]
) -> Iterator[Table]:
    shares = lost_shares(result)
    if not shares.any(axis=None):
        return
    shares = shares.loc[:, shares.any()].assign(**{KEPT: 1 - shares.sum(axis=1)})
    yield Table("Each sample's events", _percentages(shares.sort_values(KEPT, kind="stable")))
    for column in groupings:
        means = shares.groupby(column[column != ""]).mean()
        yield Table(f"The mean sample's events, by {column.name}", _percentages(means))
    if len(by_type()):
        rows = by_type().filter(shares.columns).rename_axis("cell type")
        yield Table("Each cell type's events", _percentages(rows), RESEMBLANCE)
    yield Table("Each sample's cuts", summary.tables(result)["clean_cuts"].dropna(subset="cut"))


def _percentages(shares: pd.DataFrame) -> pd.DataFrame:
    return (100 * shares).round(1).add_prefix("% ").rename_axis(columns=None).reset_index()


def _methods(result: xr.Dataset) -> str:
    is_cut = result["cut"].notnull().any("sample").to_series()
    if not is_cut.any():
        return ""
    listed = joined(IN_WORDS[step] for step in is_cut.index[is_cut])
    sentences = [
        f"The gate clean left out {listed}, with cuts that were fitted over the cohort and adapted "
        "to each file's density valleys."
    ]
    if (result["cut"].sel(step="doublet").notnull() & result["is_mass"]).any():
        sentences.append(
            "Doublets were told from single cells by a logistic regression on DNA, the markers and "
            "any barcodes, trained on sums of pairs of each file's events."
        )
    if result.attrs["given"]:
        sentences.append(f"These cuts were set by hand: {joined(result.attrs['given'], 20)}.")
    return " ".join(sentences)
