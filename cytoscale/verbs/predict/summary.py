"""The samples' scores in words, and as a table."""

import pandas as pd
import xarray as xr

from cytoscale.data.models import (
    coverage_notes,
    score_meaning,
    subject_notes,
)
from cytoscale.wording import listing


def describe(result: xr.Dataset) -> str:
    scored = result["score"].notnull()
    lines = [f"Scored {int(scored.sum())} samples for {score_meaning(result)}."]
    if n_seen := int(result["in_training"].sum()):
        instead = ", but those under held_out do" if result["held_out"].notnull().any() else ""
        lines.append(
            f"The model was trained on {n_seen} of them or on their subjects, marked in_training: "
            f"their scores do not show how well it predicts{instead}."
        )
        lines += subject_notes(result)
    unscored = result.indexes["sample"][~scored.to_numpy()]
    if len(empty := unscored.drop(result.attrs.get("lacking", []))):
        lines.append(f"No usable cells, and so no score: {listing(empty)}.")
    return " ".join([*lines, *coverage_notes(result)])


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    scores = result.drop_vars("pool", errors="ignore")  # results of earlier releases have none
    return {"predictions": scores.to_dataframe().reset_index()}
