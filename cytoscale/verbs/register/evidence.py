"""What a registration did to cells that it was not fitted on."""

from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.registration.anchors import BETWEEN_PANELS, CONSENSUS, REFERENCE, is_control
from cytoscale.data.registration.corrections import Correction
from cytoscale.kernels.agreement import Agreement, measure, share_beyond
from cytoscale.kernels.imputation import completed, present
from cytoscale.kernels.mixture import Mixture, posteriors, prepare
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.transform import Cells
from cytoscale.verbs.register.design import PanelDesign
from cytoscale.verbs.register.quantile import correct
from cytoscale.verbs.register.request import ABSENT, Request
from cytoscale.verbs.register.subsampling import Anchors
from cytoscale.wording import listing

MEASURES = list(Agreement._fields)
NOISE = 0.3  # of a change in distance, times the root of the number of cells
UNEXPRESSED = 0.02  # a control misses a marker if this share of the study's cells is brighter
CONTROL_CELLS = 4_000  # enough to place a control's brightest 0.1%
FEWEST_CELLS = 5  # of a sample in a population, for its mean level there
NO_STAIN = "No stain was found, so these markers are uncorrected, and out of later fits and tests"


def gather(
    request: Request,
    design: PanelDesign,
    anchors: Anchors,
    corrections: dict[str, Correction],
    saved: dict[str, Cells],
    each: Each,
) -> xr.Dataset:
    """Measure each batch on the held-out cells of its anchor, and on those of its study samples."""
    batches = pd.Index(list(request.members()))
    markers = design.own.columns
    materials = {b: own for b, own in design.materials().items() if b != REFERENCE}
    figures = np.full((len(MEASURES), 2, len(batches), len(markers)), np.nan)
    counts = np.zeros(len(batches), int)
    levels = np.full((2, len(request.store.sheet), 0, len(markers)), np.nan, np.float32)
    for material in sorted({CONSENSUS}.union(*materials.values()) & set(anchors)):
        pool = {
            batch: own
            for batch, own in anchors[material].items()
            if batch != REFERENCE and present(own.held_out).any()
        }
        if not pool or (len(pool) < 2 and material not in saved):
            continue
        raw = [own.held_out for own in pool.values()]
        corrected = correct(corrections, dict(zip(pool, raw, strict=True)), each)
        # A marker that no batch has comes from the target, or the cells would all look unlike it.
        target = [saved[material]] if material in saved else []
        before, after = (completed(own + target)[: len(pool)] for own in (raw, corrected))
        rng = stream(request.options.seed, "evidence")
        agreement, populations = measure(before, after, saved.get(material), rng, each)
        has_marker = np.array(list(map(present, raw)))
        found = np.where(has_marker, agreement, np.nan)
        for index, batch in enumerate(pool):
            row = batches.get_loc(batch)
            if material == CONSENSUS:
                figures[:, 1, row] = found[:, index]
            if material in materials.get(batch, ()):
                earlier = np.nan_to_num(figures[:, 0, row])
                figures[:, 0, row] = earlier + found[:, index] / len(materials[batch])
                counts[row] += len(raw[index])
        if material == CONSENSUS:
            samples = [own.samples for own in pool.values()]
            levels = _levels(request, populations, samples, has_marker, before, after)

    def flags(name: str) -> NDArray[np.bool_]:
        none = np.zeros(len(markers), bool)
        rows = [getattr(corrections[b], name) if b in corrections else none for b in batches]
        is_own = design.own.groupby(request.batches).any().reindex(batches, fill_value=False)
        return np.array(rows) & is_own.to_numpy()

    beyond = [_beyond_control(anchors, b, materials.get(b, ()), len(markers)) for b in batches]
    dims = ("cells", "batch", "marker")
    return xr.Dataset(
        {name: (dims, values) for name, values in zip(MEASURES, figures, strict=True)}
        | {
            "anchor": ("batch", [" + ".join(materials.get(batch, ())) for batch in batches]),
            "held_out": ("batch", counts),
            "beyond_control": (dims[1:], beyond),
            "corrected": (dims[1:], flags("corrected")),
            "unstained": (dims[1:], flags("unstained")),
            "level_before": (("sample", "population", "marker"), levels[0]),
            "level_after": (("sample", "population", "marker"), levels[1]),
        },
        coords={"cells": ["anchor", "study"], "batch": batches, "marker": list(markers)},
    )


def _levels(
    request: Request,
    populations: Mixture,
    samples: list[NDArray],
    has_marker: NDArray[np.bool_],
    before: list[Cells],
    after: list[Cells],
) -> NDArray[np.float32]:
    """Return (before or after, sample, population, marker): the mean value of held-out cells."""
    ids = request.store.sheet.index
    scorer = prepare(populations)
    levels = np.full((2, len(ids), *populations.means.shape), np.nan, np.float32)
    for names, markers, *pair in zip(samples, has_marker, before, after, strict=True):
        memberships = posteriors(scorer, pair[1])
        for sample in np.unique(names):
            shares = memberships[names == sample]
            sizes = shares.sum(axis=0)[:, None]
            means = [shares.T @ cells[names == sample] / sizes.clip(1) for cells in pair]
            is_known = markers & (sizes >= FEWEST_CELLS)
            levels[:, ids.get_loc(sample)] = np.where(is_known, means, np.nan)
    return levels


def _beyond_control(
    anchors: Anchors, batch: str, materials: tuple[str, ...], n_markers: int
) -> NDArray[np.float64]:
    """Return the share of a batch's study cells that are brighter than all of its controls."""
    controls = [anchors[m][batch].fitting[:CONTROL_CELLS] for m in materials if is_control(m)]
    if not controls or batch not in anchors.get(CONSENSUS, {}):
        return np.zeros(n_markers)
    study = np.nan_to_num(anchors[CONSENSUS][batch].held_out)
    return np.min([share_beyond(np.nan_to_num(cells), study) for cells in controls], axis=0)


def combined(request: Request, panels: list[xr.Dataset]) -> xr.Dataset:
    """Join the panels' evidence. Where two have a marker, the first one's distances are kept."""
    markers = list(compress(request.values.markers, np.array(request.values.columns) != ABSENT))
    flags = ["corrected", "unstained", "made_worse"]
    blanks = dict.fromkeys([*flags, "beyond_control"], False)
    panels = [panel.reindex(marker=markers, fill_value=blanks) for panel in panels]
    result = panels[0].drop_dims("population")
    for panel in panels[1:]:
        result.update(result[MEASURES].fillna(panel[MEASURES]))
        result.update(result[flags] | panel[flags])
        result["beyond_control"] = np.maximum(result["beyond_control"], panel["beyond_control"])
        result["held_out"] = result["held_out"] + panel["held_out"]
    by_batch = zip(*(panel["anchor"].to_numpy() for panel in panels), strict=True)
    distinct = (dict.fromkeys(filter(None, own)) for own in by_batch)
    result["anchor"] = "batch", list(map(BETWEEN_PANELS.join, distinct))
    for name in ("level_before", "level_after"):
        levels = np.concatenate([panel[name] for panel in panels], axis=1)
        result[name] = panels[0][name].dims, levels
    return result


def made_worse(evidence: xr.Dataset) -> NDArray[np.bool_]:
    """Return the markers whose anchors are further apart after correction, beyond noise."""
    change = (evidence["distance_after"] - evidence["distance_before"]).sel(cells="anchor")
    change = change.where(evidence["corrected"])
    noise = NOISE / np.sqrt(max(1, int(evidence["held_out"].sum())))
    return (change.fillna(0).sum("batch") > noise * max(1, change.sizes["batch"])).to_numpy()


def findings(evidence: xr.Dataset) -> list[str]:
    """Put the evidence in words: the overall distances, then whatever needs a look."""
    lines = []
    for cells, what in [("anchor", "the anchors"), ("study", "the study's samples")]:
        part = evidence.sel(cells=cells)
        repeated = cells == "study" and set(evidence["anchor"].to_numpy()) <= {CONSENSUS, ""}
        if part["distance_before"].notnull().any() and not repeated:
            before, after = (float(part[f"distance_{when}"].mean()) for when in ("before", "after"))
            lines.append(
                f"On held-out cells of {what}, the distance to the target goes from "
                f"{before:.3f} to {after:.3f} sd{beside_floor(part)}."
            )
    return lines + concerns(evidence)


def beside_floor(evidence: xr.Dataset) -> str:
    """Return words to follow a mean distance. Results of format 1 have no floor."""
    if "distance_floor" not in evidence:
        return ""
    return f", where sampling alone would leave {float(evidence['distance_floor'].mean()):.3f}"


def concerns(evidence: xr.Dataset) -> list[str]:
    """Name the markers that need a look, and say why."""
    markers = evidence["marker"].to_numpy()
    measures = [name for name in MEASURES if name in evidence]  # 0.1.0 wrote fewer
    study = evidence[measures].sel(cells="study").fillna(0).mean("batch")
    corrected = evidence["corrected"]
    worse = evidence.get("made_worse", ~corrected.any("batch"))
    unstained = evidence.get("unstained", xr.zeros_like(corrected))
    by_batch = {
        NO_STAIN: unstained,
        "These markers are uncorrected where a batch lacks them, or has far more or less of them": (
            ~(corrected | unstained | worse) & (evidence["anchor"] != "")
        ),
    }
    notes = {
        "These markers are uncorrected, because correction made them worse": worse,
        "After correction, the batches' populations are further apart in these markers": (
            study["distance_after"] > 1.1 * study["distance_before"] + 0.01
        ),
        "After correction, the batches differ more over all cells in these markers, perhaps "
        "because their populations differ in size": (
            study["overall_after"] > 1.5 * study["overall_before"] + 0.05
        ),
        "Correction gave these markers a new peak, in a quarter of the batches or more": (
            study["new_modes"] >= 0.25
        ),
        "The controls do not express these markers, so bright cells are corrected like dim ones": (
            evidence["beyond_control"].mean("batch") > UNEXPRESSED
        ),
    }
    flagged = {note: markers_in_batches(flags) for note, flags in by_batch.items()}
    failed = evidence.attrs.get("failed_stains", {})
    flagged[NO_STAIN] += [f"{m} (in {listing(samples, 4)})" for m, samples in failed.items()]
    flagged |= {note: list(markers[flags.to_numpy()]) for note, flags in notes.items()}
    return [f"{note}: {listing(names, 20)}." for note, names in flagged.items() if len(names)]


def markers_in_batches(flags: xr.DataArray) -> list[str]:
    """Return words such as "CD19 (in day1, day2)" for each marker that is flagged anywhere."""
    table = flags.to_series().unstack("marker", sort=False).rename(index={"": "all"})
    return [f"{m} (in {listing(table.index[own], 4)})" for m, own in table.items() if own.any()]
