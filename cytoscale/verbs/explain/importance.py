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

# With more, each sample's share of the drawn cells would be too small to score.
MOST_SAMPLES = 200


def _held_out(setting: ExplainInputs) -> NDArray[np.bool_]:
    """Return the samples with an outcome that some member never saw, if their outcomes vary."""
    rows = setting.labelled & ~setting.seen.all(axis=1)
    return rows & (setting.samples["outcome"][rows].nunique() > 1)


def choose_samples(setting: ExplainInputs) -> list[str]:
    held_out, subjects = _held_out(setting), setting.samples["subject"]
    rows = held_out if held_out.any() else setting.samples["eligible"].to_numpy()
    rows = setting.kin(rows) if setting.model.attrs["visits"] else rows
    room = int(np.ceil(MOST_SAMPLES * subjects[rows].nunique() / rows.sum()))
    return list(setting.samples.index[setting.at_most(room, rows)])


def measure(setting: ExplainInputs, drawn: dict[str, Cells], repeats: int) -> xr.Dataset:
    rows = setting.samples.index.get_indexer(list(drawn))
    unseen, about = ~setting.seen[rows], setting.model.attrs
    bags = ScoredBags(
        setting.ensemble,
        list(drawn.values()),
        unseen | ~unseen.any(axis=1, keepdims=True),
        setting.context.covariates[rows],
        visit_table(setting.store, about["visits"], list(drawn)),
    )
    work = partial(_shuffle, bags, repeats, setting.seed)
    before = bags.scores()
    after = np.array(
        setting.executor.map("Shuffling markers", work, range(len(setting.values.markers)))
    )

    judged = _held_out(setting)[rows]
    outcome = setting.samples["outcome"].to_numpy()[rows][judged]
    kind, name = ("continuous", "R²") if about["kind"] == "continuous" else ("binary", "AUROC")

    def merit(scores: NDArray[np.float64]) -> float:
        return main_measure(kind, outcome, scores[judged, None]) if judged.any() else np.nan

    return xr.Dataset(
        {
            "importance": (
                ("marker", "repeat"),
                merit(before) - np.apply_along_axis(merit, 2, after),
            ),
            "score_change": (("marker", "repeat"), np.abs(after - before).mean(axis=2)),
        },
        attrs={"importance_measure": "" if np.isnan(merit(before)) else name},
    )


def _shuffle(bags: ScoredBags, repeats: int, seed: int, marker: int) -> NDArray[np.float64]:
    return bags.shuffled_scores(marker, repeats, stream(seed, "shuffle", marker))
