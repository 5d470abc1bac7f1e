"""Marker importance: what shuffling a marker does to the scores, without retraining."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.metadata.covariates import visit_table
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.network.importance import ScoredBags
from cytoscale.stats.performance import main_measure
from cytoscale.verbs.explain.inputs import ExplainInputs

# With more, each sample's share of the subsample would be too small to score.
MOST_SAMPLES = 200


def _held_out(inputs: ExplainInputs) -> NDArray[np.bool_]:
    """Return the samples with an outcome that some member never saw, if their outcomes vary."""
    rows = inputs.labelled & ~inputs.seen.all(axis=1)
    return rows & (inputs.samples["outcome"][rows].nunique() > 1)


def choose_samples(inputs: ExplainInputs) -> list[str]:
    """Return the samples to shuffle markers in: held-out ones, if there are any."""
    held_out = _held_out(inputs)
    subjects = inputs.samples["subject"]
    rows = held_out if held_out.any() else inputs.samples["eligible"].to_numpy()
    if inputs.model.attrs["visits"]:
        rows = inputs.same_subjects(rows)
    n_subjects = int(np.ceil(MOST_SAMPLES * subjects[rows].nunique() / rows.sum()))
    return list(inputs.samples.index[inputs.limit_subjects(n_subjects, rows)])


def measure(inputs: ExplainInputs, cells: dict[str, Cells], repeats: int) -> xr.Dataset:
    rows = inputs.samples.index.get_indexer(list(cells))
    about = inputs.model.attrs
    unseen = ~inputs.seen[rows]
    # A sample is scored by the networks that never saw it, or by all if there is none.
    is_scored_by = unseen | ~unseen.any(axis=1, keepdims=True)
    bags = ScoredBags(
        inputs.ensemble,
        list(cells.values()),
        is_scored_by,
        inputs.context.covariates[rows],
        visit_table(inputs.store, about["visits"], list(cells)),
    )
    work = partial(_shuffle, bags, repeats, inputs.seed)
    before = bags.scores()
    markers = range(len(inputs.values.markers))
    after = np.array(inputs.executor.map("Shuffling markers", work, markers))

    is_held_out = _held_out(inputs)[rows]
    outcome = inputs.samples["outcome"].to_numpy()[rows][is_held_out]
    kind = "continuous" if about["kind"] == "continuous" else "binary"
    measure_name = "R²" if kind == "continuous" else "AUROC"

    def performance(scores: NDArray[np.float64]) -> float:
        if not is_held_out.any():
            return np.nan
        return main_measure(kind, outcome, scores[is_held_out, None])

    baseline = performance(before)
    loss = baseline - np.apply_along_axis(performance, 2, after)
    return xr.Dataset(
        {
            "importance": (("marker", "repeat"), loss),
            "score_change": (("marker", "repeat"), np.abs(after - before).mean(axis=2)),
        },
        attrs={"importance_measure": "" if np.isnan(baseline) else measure_name},
    )


def _shuffle(bags: ScoredBags, repeats: int, seed: int, marker: int) -> NDArray[np.float64]:
    return bags.shuffled_scores(marker, repeats, stream(seed, "shuffle", marker))
