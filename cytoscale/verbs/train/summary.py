"""A trained model's evaluation, in words and as tables."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.models import subject_notes
from cytoscale.data.verdict import CONFOUNDERS, NETWORK, beats_chance, grounds, with_verdict
from cytoscale.stats.performance import calibration
from cytoscale.wording import counted

# An AUROC or R² above this, from batch and cell count alone, deserves a warning.
TELLING = {"AUROC": 0.7, "R²": 0.2}
# Hu et al. found that their recipe does worse with fewer training samples.
PAPER_NEEDS = 200


def describe(result: xr.Dataset) -> str:
    result = with_verdict(result)
    lines = [_trained(result), *subject_notes(result), *_figures(result), _verdict(result)]
    return "\n  ".join([*lines, *cautions(result)])


def _trained(result: xr.Dataset) -> str:
    about = result.attrs
    members = result.sizes["member"]
    labels = result["label"].to_numpy()
    trained = (
        f"Trained {counted(members, 'network')} on {about['values']['kind']} values of "
        f"{result.sizes['marker']} markers, with {result.sizes['sample']} samples of known "
        f"{about['outcome']}"
    )
    if not about["classes"]:
        return f"{trained}. Scores estimate it."
    sizes = ", ".join(f"{(labels == i).sum()} {name}" for i, name in enumerate(about["classes"]))
    return f"{trained} ({sizes}). High scores stand for {about['positive']!r}."


def _figures(result: xr.Dataset) -> list[str]:
    about = result.attrs
    network = result.sel(predictor=NETWORK)
    main = result.isel(measure=0)
    unit = "subjects" if about["visits"] else "samples"
    lines = [
        f"{main['measure'].item()} on {result.sizes['tested']} {unit} unseen in training, split by "
        f"{about['split']}, with 95% intervals:"
    ]
    width = max(map(len, result.indexes["predictor"]))
    for method, row in main[["estimate", "low", "high", "p_value"]].to_dataframe().iterrows():
        line = f"  {method:{width}}  {row.estimate:.3f} ({row.low:.3f} to {row.high:.3f})"
        if method != NETWORK:
            line += f", p = {row.p_value:.2g} against the network"
        lines.append(line)
    others = network["estimate"].to_series().iloc[1:]
    line = "The network's " + ", ".join(f"{name} {value:.3g}" for name, value in others.items())
    threshold = network["threshold"].item()
    if not np.isnan(threshold):
        line += f". New samples are called above {threshold:.3g}"
    lines.append(f"{line}.")
    if result.sizes["repeat"] > 1:
        each = network["by_repeat"].to_numpy()
        lines.append(f"The {len(each)} repeats gave {each.min():.3f} to {each.max():.3f}.")
    if "grid" in result.dims:
        chosen = ", ".join(f"{name} {value}" for name, value in about["chosen"].items())
        lines.append(f"Of {result.sizes['grid']} combinations, validation chose {chosen}.")
    return lines


def _verdict(result: xr.Dataset) -> str:
    if beats_chance(result):
        return f"The network predicts the outcome better than chance. {grounds(result)}"
    return f"The network does not predict the outcome clearly better than chance. {grounds(result)}"


def cautions(result: xr.Dataset) -> list[str]:
    about = result.attrs
    main = result["estimate"].isel(measure=0)
    measure = main["measure"].item()
    lines = []
    if (alone := main.loc[CONFOUNDERS].item()) > TELLING[measure]:
        lines.append(
            f"Batch and cell count alone predict the outcome, with an {measure} of {alone:.2f}, so "
            "the network may have learnt how the samples were handled."
        )
    if about.get("ignore_batch"):
        lines.append("With --ignore-batch, a difference between batches can pass for a prediction.")
    if measure == "R²" and main.loc[NETWORK] <= 0 and beats_chance(result):
        lines.append("It ranks the samples, but its estimates are no closer than their mean is.")
    n_trained = int((result["part"] == "train").sum("sample").min())
    return lines + paper_cautions(about["recipe"], n_trained)


def paper_cautions(recipe: dict[str, Any], n_trained: int) -> list[str]:
    """Say so if the paper's recipe starts from scratch with too few samples."""
    if recipe["name"] != "paper" or recipe["pretrained"] or n_trained >= PAPER_NEEDS:
        return []
    return [
        f"The paper recipe needs about {PAPER_NEEDS} training samples, and has {n_trained}. "
        "Leave out --recipe paper, or start from a model with --pretrained."
    ]


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    result = with_verdict(result)
    about = result.attrs
    figures = result[["estimate", "low", "high", "sd", "p_value"]].to_dataframe(
        ["predictor", "measure"]
    )
    # The comparison is of the main measure only.
    figures["p_value"] = figures["p_value"].where(figures.groupby("predictor").cumcount() == 0)
    outputs = about["classes"][-result.sizes["output"] :] or [about["outcome"]]
    tested = result[["truth", "prediction"]].assign_coords(output=outputs)
    if about["classes"]:
        tested["truth"] = "tested", np.array(about["classes"])[result["truth"].astype(int)]
    found = {
        "evaluation": figures,
        "within_batches": result["within_batches"].to_pandas(),
        "test_predictions": tested.rename(tested="sample").to_dataframe(
            ["predictor", "sample", "output"]
        ),
        "repeats": result["by_repeat"].to_dataframe(result.indexes["measure"][0]),
        "splits": result["part"].to_dataframe(),
        "losses": result[["loss", "validation_loss"]].to_dataframe(["member", "step"]),
    }
    found = {name: table.reset_index() for name, table in found.items()}
    if about["classes"]:
        found["calibration"] = calibration_table(result)
    searches = [name for name in ("grid", "sample_curve", "marker_curve") if name in result.dims]
    return found | {name: search_table(result, name) for name in searches}


def calibration_table(result: xr.Dataset) -> pd.DataFrame:
    """Return the network's mean score and the share of the positive class, by bin of scores."""
    is_case = result["truth"].to_numpy() == len(result.attrs["classes"]) - 1
    scores = result["prediction"].sel(predictor=NETWORK).to_numpy()[:, -1]
    return pd.DataFrame(calibration(is_case, scores), columns=["score", "observed", "samples"])


def search_table(result: xr.Dataset, name: str) -> pd.DataFrame:
    """Return the "grid", "sample_curve" or "marker_curve"."""
    columns = {str(key): column for key, column in result.items() if column.dims == (name,)}
    return pd.DataFrame({key.removeprefix(f"{name}_"): c.to_numpy() for key, c in columns.items()})
