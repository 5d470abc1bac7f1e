"""Acquisition quality in words, and as tables."""

import pandas as pd
import xarray as xr

from cytoscale.kernels import acquisition
from cytoscale.wording import listing

NOTED = 0.01  # share of a sample, from which its loss is named


def describe(result: xr.Dataset) -> str:
    table = tables(result)["quality"].set_index("sample")
    judged, sentences = table[table["unjudged"] == ""], []
    if len(judged):
        share = judged["flagged"].sum() / judged["events"].sum()
        who = f" in the samples checked ({len(judged)})" * (len(judged) < len(table))
        sentences.append(f"Clogs, bursts and drift affect {share:.2%} of the events{who}.")
    worst = judged[judged["share"] >= NOTED].sort_values("share", ascending=False, kind="stable")
    outliers = table["outlier"][table["outlier"] != ""]
    notes = {
        "Most affected": [f"{s} ({row.share:.0%}, {row.reasons})" for s, row in worst.iterrows()],
        "Paused": list(judged.index[judged["longest_pause"] > acquisition.PAUSE]),
        "Unlike the rest, but kept": [f"{sample} ({why})" for sample, why in outliers.items()],
    }
    sentences += [f"{note}: {listing(names, 5)}." for note, names in notes.items() if names]
    for why, own in table[table["unjudged"] != ""].groupby("unjudged"):
        who = "every sample" if len(own) == len(table) else listing(own.index, 3)
        sentences.append(f"Passed unchecked, with {why}: {who}.")
    return " ".join(sentences)


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    columns = ["events", "flagged", "longest_pause", "unjudged", "outlier"]
    table, found = result[columns].to_dataframe(), span_table(result)
    table.insert(2, "share", table["flagged"] / table["events"].clip(lower=1))
    reasons = found.groupby("sample")["reason"].agg(lambda own: " and ".join(sorted(set(own))))
    table.insert(3, "reasons", reasons.reindex(table.index, fill_value=""))
    return {"quality": table.reset_index(), "quality_spans": found}


def span_table(result: xr.Dataset) -> pd.DataFrame:
    names = ("sample", "start", "stop", "reason")
    return pd.DataFrame({name: result[f"span_{name}"].to_numpy() for name in names})
