"""Whether correction helped, and what it made worse."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.registration.anchors import CONSENSUS, is_control, materials_of
from cytoscale.data.registration.corrections import KEY
from cytoscale.data.values import in_gate
from cytoscale.reporting.distributions import batch_distributions
from cytoscale.reporting.references import cite
from cytoscale.reporting.sections import (
    EVERYTHING,
    Chart,
    Finding,
    Section,
    Study,
    Table,
    caution,
    named_in,
)
from cytoscale.verbs.register.consensus import FEWEST_SAMPLES
from cytoscale.verbs.register.differences import group_differences, one_group_batches, shrunken
from cytoscale.verbs.register.evidence import beside_floor, concerns, markers_in_batches
from cytoscale.verbs.register.figures import evidence_heatmap, marker_distances
from cytoscale.wording import counted, joined

CLEAR_CHANGE = 0.1  # of the distance
# One batch's distance in one marker is noisy, so it is worse only by both a factor and a gap in sd.
WORSE_FACTOR, WORSE_GAP = 1.25, 0.05


def section(study: Study, result: xr.Dataset, settings: dict[str, Any]) -> Section:
    unit = "sample" if settings.get("anchor") == "sample" else "batch"
    with_levels = study.store.load(result.attrs["id"])
    differences = group_differences(study.store, with_levels, study.named_columns)
    return Section(
        "Batch correction",
        [*_findings(result, unit), *_kept(differences), *_weak_consensus(study, result, unit)],
        _charts(study, result),
        [*_tables(study, result, unit), *_differences_table(differences)],
        _methods(result, settings, unit),
    )


def _measured_cells(result: xr.Dataset) -> dict[str, str]:
    """Return the kinds of cells that were measured, the most telling first, and their names."""
    by_controls = any(map(is_control, materials_of(result)))
    kinds = {
        "study": "held-out cells of the study's samples",
        "anchor": "held-out cells of the controls" if by_controls else "",
    }
    measured = result["distance_before"].notnull().any(["batch", "marker"]).to_series()
    found = {cells: name for cells, name in kinds.items() if name and measured[cells]}
    return found or ({"anchor": "held-out cells of the anchors"} if measured["anchor"] else {})


def _findings(result: xr.Dataset, unit: str) -> Iterator[Finding]:
    kinds = _measured_cells(result)
    if not kinds:
        yield caution("The correction was applied, but there were no cells to judge it on.")
    for place, (cells, name) in enumerate(kinds.items()):
        part = result.sel(cells=cells)
        before, after = (float(part[f"distance_{when}"].mean()) for when in ("before", "after"))
        change = after / before - 1 if before else 0
        text = (
            f"On {name}, the mean distance of a {unit} from the target went from {before:.3f} to "
            f"{after:.3f} sd, or {abs(change):.0%} {'less' if change < 0 else 'more'}"
            f"{beside_floor(part)}."
        )
        if place == 0:
            text = f"Correction {_verdict(change)}. {text}"
        is_worse = change > CLEAR_CHANGE
        yield Finding(text, is_worse, affects=EVERYTHING if is_worse and place == 0 else ())
    notes = concerns(result)
    if kinds and (worse := _worse(result.sel(cells=next(iter(kinds))))):
        notes.append(
            f"Correction took some markers further from the target, in sd: {joined(worse, 6)}."
        )
    for note in notes:
        yield caution(note, named_in(note, result.indexes["marker"]))
    if kinds and not notes:
        yield Finding(f"No marker got clearly worse in any {unit}.")
    anchors = result["anchor"].to_series()
    if len(alone := anchors.index[anchors == ""]):
        yield caution(f"There was no anchor to judge the correction of {joined(alone)} by.")
    if unit == "sample":
        text = "Each sample was corrected by itself, so real differences in intensity are gone."
        yield caution(text, EVERYTHING)


def _verdict(change: float) -> str:
    if abs(change) <= CLEAR_CHANGE:
        return "made little difference"
    return "helped" if change < 0 else "made matters worse"


def _kept(differences: pd.DataFrame) -> Iterator[Finding]:
    if problem := shrunken(differences):
        yield caution(problem, named_in(problem, differences["marker"]))
    elif differences["clear"].any():
        columns = joined(differences.loc[differences["clear"], "column"].unique())
        yield Finding(f"Within batches, the clear differences by {columns} are still there.")


def _differences_table(differences: pd.DataFrame) -> Iterator[Table]:
    if len(differences):
        rows = differences.rename(columns={"level": "in cells at"})
        yield Table("Each marker's clearest difference between groups, within batches", rows)


def _weak_consensus(study: Study, result: xr.Dataset, unit: str) -> Iterator[Finding]:
    store = study.store
    anchors = materials_of(result)
    if problem := one_group_batches(store, result, study.named_columns):
        yield caution(problem, EVERYTHING)
    sizes = store.batches()[~store.sheet["control"]].value_counts()
    sizes = sizes.reindex(anchors.index[anchors == CONSENSUS], fill_value=0)
    few = [batch or "all" for batch in sizes.index[sizes < FEWEST_SAMPLES]]
    if few and unit == "batch":
        yield caution(
            f"A batch with no control and under {FEWEST_SAMPLES} samples loses their real "
            f"differences in intensity too: {joined(few)}.",
            EVERYTHING,
        )


def _worse(part: xr.Dataset) -> list[str]:
    rows = part[["distance_before", "distance_after"]].to_dataframe(["batch", "marker"])
    before, after = rows["distance_before"], rows["distance_after"]
    gaps = (after - before)[after > WORSE_FACTOR * before + WORSE_GAP]
    return [
        f"{marker} in {batch or 'all'} ({before[batch, marker]:.2f} to {after[batch, marker]:.2f})"
        for batch, marker in gaps.sort_values(ascending=False, kind="stable").index
    ]


def _charts(study: Study, result: xr.Dataset) -> Iterator[Chart]:
    for place, (cells, name) in enumerate(_measured_cells(result).items()):
        yield Chart(
            f"Distance before and after, on {name}",
            "Measured within populations, and averaged over the batches. Lower is better, down "
            "to what sampling alone would leave.",
            partial(marker_distances, result, cells),
            diagnostic=place > 0,
        )
        if cells == "study":
            yield Chart(
                "Distance before and after, over all cells",
                "Here a real difference in abundance counts too, and should remain.",
                partial(marker_distances, result, cells, overall=True),
                diagnostic=True,
            )
        yield Chart(
            f"Distance left in each batch, on {name}",
            "Blue is better than before, and red is worse. A cross was left uncorrected.",
            partial(evidence_heatmap, result, cells),
            diagnostic=True,
        )
    histograms = study.histograms
    histograms = histograms.sel(marker=histograms["marker"].isin(result["marker"].to_numpy()))
    if not histograms["control"].all():
        histograms = histograms.sel(sample=~histograms["control"])
    if histograms.sizes["marker"]:
        yield Chart(
            "Distributions before and after",
            f"A curve pools {'a sample' if study.batches is None else 'the samples of a batch'}, "
            "on a square-root scale. "
            "Peaks should line up afterwards; their heights may differ, as abundance does. "
            "Controls and exact zeros are left out.",
            partial(batch_distributions, histograms),
        )


def _tables(study: Study, result: xr.Dataset, unit: str) -> Iterator[Table]:
    sheet = study.store.sheet
    controls = sheet.index.to_series()[sheet["control"]].groupby(study.store.batches()).agg(joined)
    rows = pd.DataFrame({"anchored by": result["anchor"].to_series()}).rename_axis(unit)
    if len(controls) and unit == "batch":
        rows["controls"] = controls
    for cells in _measured_cells(result):
        for when in ("before", "after"):
            distances = result[f"distance_{when}"].sel(cells=cells).mean("marker")
            rows[f"{cells} cells {when} (sd)"] = distances.to_numpy()
        if "distance_floor" in result:
            floors = result["distance_floor"].sel(cells=cells).mean("marker")
            rows[f"{cells} cells noise floor (sd)"] = floors.to_numpy()
    yield Table(f"What each {unit} was anchored by", rows.reset_index())


def _method(settings: dict[str, Any]) -> str:
    if settings["method"] == "swiftreg":
        iterations = ", ".join(settings["schedule"]).upper()
        steps = settings["steps"]
        return f"swiftReg {cite('swiftreg')}, with the iterations {iterations} in {steps} steps"
    matching = "matching quantiles, first channel-wide and then within Gaussian populations"
    if settings.get("version", 1) > 1:
        return f"undoing any differences in spillover and {matching}"
    return matching


def _methods(result: xr.Dataset, settings: dict[str, Any], unit: str) -> str:
    how = _method(settings)
    default_target = "a saved target" if settings.get("target") else "a common target"
    target = result.attrs["reference"] or default_target
    corrected = result["corrected"].any("batch")
    markers = result["marker"].to_numpy()
    moved = counted(corrected.sum(), "marker")
    if "markers" in settings:
        moved += f" ({joined(markers[corrected], 100)})"
    text = f"To correct batch effects, each {unit} was registered to {target} in {moved} by {how}"

    anchors = result["anchor"].to_series().loc[lambda by: by != ""].value_counts()
    if anchored := joined(f"{material} ({counted(n, unit)})" for material, n in anchors.items()):
        text += f", anchored by {anchored}"
    text += f"{in_gate(result.attrs[KEY]['about']['values'])}. "
    if uncorrected := joined(markers[~corrected], 100):
        text += f"{uncorrected} stayed uncorrected. "
    if "unstained" in result and (unstained := markers_in_batches(result["unstained"])):
        text += f"{joined(unstained, 100)} had no stain, and counted as missing. "
    return (
        f"{text}Agreement was measured as the Wasserstein-1 distance within populations, on cells "
        "left out of the fit."
    )
