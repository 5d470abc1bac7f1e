"""Whether a model predicts its outcome, and not merely the batch."""

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.errors import InputError
from cytoscale.stages.handling import handled_together, handling_columns
from cytoscale.stages.train.evaluation import CONFOUNDERS, NETWORK
from cytoscale.stages.train.roster import Roster
from cytoscale.stats.ranking import Agreement, rank_agreement
from cytoscale.store import Store
from cytoscale.wording import joined

# With less of the outcome's variance left within batches, a network learns the batches instead.
# Two batches that are 95% cases and 95% controls leave 19%; at 80%, they leave 64%.
LEAST_WITHIN_BATCHES = 0.2
CHANCE = {"AUROC": 0.5, "R²": 0, "Spearman r": 0}


def refuse_confounded(store: Store, roster: Roster) -> None:
    """Refuse an outcome, or a class of one, that batch, study or site all but determines."""
    outcome, samples = roster.outcome, roster.names
    values = pd.DataFrame({"its value": roster.examples.targets}, samples)
    if outcome.classes:
        values = pd.get_dummies(values["its value"], dtype=float)
        values.columns = [f"whether a sample is {name!r}" for name in outcome.classes]
    names = handling_columns(store, outcome.column)
    suspects = {repr(name): store.column(name)[samples] for name in names}
    suspects[joined(map(repr, names))] = handled_together(store, samples, outcome.column)
    for suspect, batches in suspects.items():
        left = (values - values.groupby(batches).transform("mean")).var() / values.var()
        if left.min() < LEAST_WITHIN_BATCHES:
            raise InputError(
                f"Column {outcome.column!r} is confounded with {suspect}, which explains "
                f"{1 - left.min():.0%} of {left[::-1].idxmin()}. A network would learn how the "
                "samples were handled. Measure different outcomes together in the same batches. "
                "If you know that the batches do not differ, add --ignore-batch."
            )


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
    coords = {"predictor": model["predictor"].to_numpy(), "statistic": list(Agreement._fields)}
    return xr.DataArray(table.to_numpy(), coords)


def ranking_of(model: xr.Dataset) -> tuple[str, pd.Series]:
    """Return the measure that the verdict rests on, and the network's `Agreement` in its units."""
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
