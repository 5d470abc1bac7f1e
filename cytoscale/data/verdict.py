"""Whether a model predicts its outcome, and not merely the batch."""

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.stats.ranking import RankAgreement, rank_agreement

NETWORK = "network"
CONFOUNDERS = "batch and cell count"
CHANCE = {"AUROC": 0.5, "R²": 0, "Spearman r": 0}


def with_verdict(model: xr.Dataset) -> xr.Dataset:
    """Add each predictor's ranking within batches, unless the model has it.

    It follows from the held-out scores alone, so a result of an earlier release gets it too.
    """
    if "within_batches" in model:
        return model
    units = _units(model)
    within = _rankings(model, units)
    judged = model.assign(within_batches=within).assign_attrs(n_batches=units["batch"].nunique())

    # Out of sample, batch can score far below chance, which takes no skill to beat.
    against_chance = within.sel(predictor=NETWORK, statistic="p").fillna(1).item()
    judged["p_value"] = model["p_value"].copy()
    judged["p_value"].loc[CONFOUNDERS] = max(model["p_value"].loc[CONFOUNDERS], against_chance)

    if model.attrs["classes"]:
        # Resampling alone gives too narrow an interval for few cases or few studies.
        overall = _rankings(model, units.assign(batch=""))
        for end, wider in ("low", np.fmin), ("high", np.fmax):
            judged[end] = model[end].copy()
            judged[end][:, 0] = wider(model[end][:, 0], overall.sel(statistic=end).to_numpy())
    return judged


def _units(model: xr.Dataset) -> pd.DataFrame:
    """Return the batch, the subject and the split's group of each tested sample."""
    tested = model.sel(sample=model["tested"].to_numpy())
    subject, study = (tested[name].to_series() for name in ("subject", "study"))
    subject = ("subject " + subject).where(subject != "", "sample " + subject.index)
    split = model.attrs["split"]
    group = subject if split in ("subject", "sample") else study.where(study != "", subject)
    # Earlier releases kept only `study`: the column of the split, or else the study or batch.
    batch = study if split in ("subject", "sample", "study", "batch") else ""
    if "batch" in model:
        batch = tested["batch"].to_series()
    return pd.DataFrame({"batch": batch, "subject": subject, "group": group})


def _rankings(model: xr.Dataset, units: pd.DataFrame) -> xr.DataArray:
    outcomes = model["truth"].to_numpy()[:, None]
    if model.attrs["kind"] == "classes":
        outcomes = (outcomes == np.arange(model.sizes["output"])).astype(float)
    cross_validated = bool((model["part"].sel(sample=units.index) == "train").any())
    table = pd.DataFrame(
        rank_agreement(outcomes, scores, units, cross_validated)
        for scores in model["prediction"].to_numpy()
    )
    if model.attrs["classes"]:
        as_auroc = table.columns.drop("p")
        table[as_auroc] = (1 + table[as_auroc]) / 2
    coords = {"predictor": model["predictor"].to_numpy(), "statistic": list(RankAgreement._fields)}
    return xr.DataArray(table.to_numpy(), coords)


def ranking_of(model: xr.Dataset) -> tuple[str, pd.Series]:
    """Return the verdict's measure, and the network's `RankAgreement` in its units."""
    figures = with_verdict(model)["within_batches"].sel(predictor=NETWORK).to_series()
    return "AUROC" if model.attrs["classes"] else "Spearman r", figures


def beats_chance(model: xr.Dataset) -> bool:
    measure, figures = ranking_of(model)
    return bool(figures["low"] > CHANCE[measure])


def grounds(model: xr.Dataset) -> str:
    """Put the ranking that the verdict rests on in words."""
    model = with_verdict(model)
    measure, figures = ranking_of(model)
    if np.isnan(figures["estimate"]):
        return "No batch has tested samples of two outcomes, so nothing tells skill from batch."
    scope = "Within batches" if model.attrs["n_batches"] > 1 else "Over all subjects"
    text = (
        f"{scope}, the network's {measure} is {figures['estimate']:.2f} (95% interval "
        f"{figures['low']:.2f} to {figures['high']:.2f}; one-sided p = {figures['p']:.2g})."
    )
    if figures["luck"] < 1:
        return text
    split = model.attrs["split"]
    few = "subjects" if split in ("subject", "sample") else f"subjects, or values of {split!r},"
    return f"{text} With so few {few} of each outcome, even a perfect ranking could be luck."
