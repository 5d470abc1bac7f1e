"""Each method's predictions for unseen examples, and the figures that follow from them."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.metadata.batches import handling_columns
from cytoscale.data.verdict import CONFOUNDERS
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.network.examples import Examples
from cytoscale.stats.folds import NO_ROWS, Split
from cytoscale.stats.performance import (
    best_threshold,
    bootstrap_weights,
    main_measure,
    measures,
    paired_p,
)
from cytoscale.store import Store
from cytoscale.verbs.train.fitting import among_all_examples, run_baseline
from cytoscale.verbs.train.options import Train
from cytoscale.verbs.train.splits import SplitPlan
from cytoscale.verbs.train.training_samples import TrainingSamples

BASELINES = {"cytodx": "CytoDx", "cellcnn": "CellCnn", "flowsom": "FlowSOM + forest"}
RESAMPLE_GROUPS = 10  # measured in turn, since all at once take 60 kB for each sample
BySplit = NDArray[np.float64]  # (splits, examples, outputs), NaN where a split predicts nothing


def rivals(
    store: Store, labelled: TrainingSamples, plan: SplitPlan, options: Train, executor: Executor
) -> dict[str, BySplit]:
    """Return the predictions of what reads no cell, and of the baselines."""
    examples = labelled.examples
    found = {CONFOUNDERS: _by_handling(store, labelled, plan, options)}
    if examples.covariates.size:
        each = [_regressed(examples, split, examples.covariates) for split in plan.splits]
        found["covariates"] = np.stack(each)
    work = partial(run_baseline, examples, plan.grouping, options.seed)
    for method in dict.fromkeys(options.baselines or []):
        jobs = [(method, index, split) for index, split in enumerate(plan.splits)]
        found[BASELINES[method]] = np.stack(executor.map(BASELINES[method], work, jobs))
    return found


def _by_handling(
    store: Store, labelled: TrainingSamples, plan: SplitPlan, options: Train
) -> BySplit:
    """Predict from batch, study, site and cell count.

    These have folds of their own, by subject: an unseen batch would tell them nothing.
    """
    examples = labelled.examples
    names = handling_columns(store, labelled.outcome.column)
    batches = [pd.get_dummies(store.column(name)[labelled.names], dtype=float) for name in names]
    features = np.column_stack([*batches, np.log(examples.n_cells[examples.last])])
    by_subject = plan.grouping._replace(groups=plan.grouping.subjects)
    folds = by_subject.cross_validation(options.folds, stream(options.seed, "handling"), NO_ROWS)
    held_out = np.nansum([_regressed(examples, fold, features) for fold in folds], axis=0)
    return np.stack([held_out] * len(plan.splits))


def _regressed(examples: Examples, split: Split, features: NDArray) -> NDArray[np.float64]:
    from cytoscale.baselines.common import linear_model

    predict = linear_model(examples.kind, features[split.train], examples.targets[split.train], 1)
    return among_all_examples(
        examples, split, predict(features[np.r_[split.validation, split.test]])
    )


def mean_over(predicted: BySplit, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Average each example over the splits, (splits, examples), that count for it; else NaN."""
    total = np.where(counted[:, :, None], predicted, 0).sum(axis=0)
    return total / np.where(counted.any(axis=0), counted.sum(axis=0), np.nan)[:, None]


def part_masks(plan: SplitPlan) -> NDArray[np.bool_]:
    """Return (train, validation and test; splits; examples)."""
    rows = plan.grouping.rows
    by_split = np.array([[np.isin(rows, part) for part in split] for split in plan.splits])
    return by_split.swapaxes(0, 1)


def evaluate(
    labelled: TrainingSamples, plan: SplitPlan, methods: dict[str, BySplit], seed: int
) -> xr.Dataset:
    """Judge all methods on the same test examples, and the same resamples of those."""
    kind = labelled.examples.kind
    targets = labelled.examples.targets
    _, validated, tested = part_masks(plan)
    rows = np.flatnonzero(tested.any(axis=0))
    resampled = bootstrap_weights(plan.grouping.subjects[rows], stream(seed, "bootstrap"))
    if plan.by not in ("subject", "sample"):
        resampled *= bootstrap_weights(plan.grouping.groups[rows], stream(seed, "whole groups"))
    weights = [np.ones((1, len(rows))), *np.array_split(resampled, RESAMPLE_GROUPS)]

    predictions, figures, thresholds, by_repeat = [], [], [], []
    for predicted in methods.values():
        held_out = mean_over(predicted, tested)[rows]
        predictions.append(held_out)
        calls = held_out.argmax(axis=1)
        threshold = np.nan
        if kind == "binary":
            for_example, threshold = _thresholds(targets == 1, predicted, validated, tested)
            calls = held_out[:, 0] > for_example[rows]
        by_group = [measures(kind, group, targets[rows], held_out, calls) for group in weights]
        figures.append(pd.concat(map(pd.DataFrame, by_group), ignore_index=True))
        thresholds.append(threshold)
        by_repeat.append(_by_repeat(labelled.examples, len(plan.repeats), predicted, tested))
    bounds = np.array([each[1:].quantile([0.025, 0.975]) for each in figures])
    network, *others = (each.iloc[1:, 0].to_numpy() for each in figures)
    by_measure = "predictor", "measure"
    return xr.Dataset(
        {
            "truth": ("tested", targets[rows]),
            "prediction": (("predictor", "tested", "output"), predictions),
            "estimate": (by_measure, [each.iloc[0] for each in figures]),
            "low": (by_measure, bounds[:, 0]),
            "high": (by_measure, bounds[:, 1]),
            "sd": (by_measure, [each[1:].std() for each in figures]),
            "p_value": ("predictor", [np.nan, *(paired_p(network, rival) for rival in others)]),
            "threshold": ("predictor", thresholds),
            "by_repeat": (("predictor", "repeat"), by_repeat),
        },
        coords={
            "predictor": list(methods),
            "measure": list(figures[0]),
            "tested": labelled.names[rows].to_numpy(),
        },
    )


def _thresholds(
    is_case: NDArray[np.bool_], predicted: BySplit, validated: NDArray, tested: NDArray
) -> tuple[NDArray[np.float64], float]:
    """Return the threshold that judges each test example, and the one for new samples.

    In plain cross-validation, the other folds serve as a fold's validation data.
    """
    usable = validated if validated.any() else tested
    scores = mean_over(predicted, usable)[:, 0]
    known = usable.any(axis=0)
    for_example = np.full(len(is_case), np.nan)
    for test in tested:
        for_example[test] = best_threshold(is_case[known & ~test], scores[known & ~test])
    # New samples get the mean of the networks' scores, so they get the mean of their thresholds.
    own = [
        best_threshold(is_case[rows], each[rows, 0])
        for each, rows in zip(predicted, usable, strict=True)
        if 0 < is_case[rows].sum() < rows.sum()
    ]
    if len(own) < len(usable):
        return for_example, best_threshold(is_case[known], scores[known])
    return for_example, sum(own) / len(own)


def _by_repeat(
    examples: Examples, repeats: int, predicted: BySplit, tested: NDArray
) -> list[float]:
    found = []
    for splits in np.array_split(np.arange(len(tested)), repeats):
        rows = tested[splits].any(axis=0)
        held_out = mean_over(predicted[splits], tested[splits])[rows]
        found.append(main_measure(examples.kind, examples.targets[rows], held_out))
    return found
