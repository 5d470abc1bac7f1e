"""`train`: fit a network on each split, judge them on what they did not see, and keep them all."""

import logging
from dataclasses import asdict

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.metadata.batches import handled_together, handling_inputs
from cytoscale.data.metadata.selection import choosing_columns
from cytoscale.data.models import networks_dataset, subject_attrs
from cytoscale.data.registration.consensus import check_balance
from cytoscale.data.verdict import NETWORK, with_verdict
from cytoscale.execution import Executor
from cytoscale.store import Draft, Store, column_input, result_id
from cytoscale.verbs.train.confounding import refuse_confounded
from cytoscale.verbs.train.evaluation import evaluate, mean_over, part_masks, rivals
from cytoscale.verbs.train.fitting import Job, Trained
from cytoscale.verbs.train.grid_search import Trainer, marker_curve, sample_curve, search_grid
from cytoscale.verbs.train.inputs import check_options, starting_point
from cytoscale.verbs.train.options import Train
from cytoscale.verbs.train.saving import check_shareable, save_model
from cytoscale.verbs.train.splits import SplitPlan, choose_plan, grid
from cytoscale.verbs.train.summary import paper_cautions
from cytoscale.verbs.train.training_samples import (
    TrainingSamples,
    eligible_outcome,
    read_training_samples,
)

log = logging.getLogger(__name__)

# Raised when the same cells and options would give another result.
METHOD = 3


def run(store: Store, options: Train, executor: Executor) -> xr.Dataset:
    check_options(options)
    check_shareable(store, options)
    outcome = eligible_outcome(store, options, store.sheet.index[store.n_cells > 0])
    start = starting_point(store, options, outcome)
    values = start.values

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        labelled = read_training_samples(store, values, options, resumable)
        if not options.ignore_batch:
            refuse_confounded(store, labelled)
        plan = choose_plan(store, labelled, options)
        origin = {"name": options.recipe, "pretrained": start.fingerprint}
        for caution in paper_cautions(origin, min(len(split.train) for split in plan.splits)):
            log.warning("%s", caution)
        trainer = Trainer(labelled.examples, labelled.cells, options, start.networks, resumable)
        parts = []
        choice, *other_choices = grid(options)
        if plan.trial and other_choices:
            choice, searched = search_grid(trainer, plan.trial)
            parts.append(searched)
        if plan.trial and "samples" in (options.curves or []):
            parts.append(sample_curve(trainer, plan.grouping, plan.trial, choice))
        if plan.trial and "markers" in (options.curves or []):
            parts.append(marker_curve(trainer, values.markers, plan.trial, choice))

        splits = [split for split in plan.splits for _ in range(options.members)]
        # One recipe for all, so that their loss curves line up.
        recipe = trainer.job("member", 0, splits[0], choice).recipe
        jobs = [
            trainer.job("member", index, split, choice)._replace(recipe=recipe)
            for index, split in enumerate(splits)
        ]
        found = trainer.train("Training", jobs)
        predicted = np.stack([each.predicted for each in found])
        by_split = predicted.reshape(len(plan.splits), options.members, *predicted.shape[1:])
        methods = {NETWORK: by_split.mean(axis=1)} | rivals(
            store, labelled, plan, options, resumable
        )
        model = networks_dataset([each.fit.network for each in found])
        parts += [model.assign(start.variables()), _record(store, labelled, plan, jobs, found)]
        parts.append(_batches(store, labelled, options))
        parts.append(evaluate(labelled, plan, methods, options.seed))
        result = xr.merge(parts, compat="identical", join="exact")
        result.attrs = (
            model.attrs | labelled.outcome.attrs() | labelled.codings | subject_attrs(store)
        )
        result = result.assign_coords(marker=values.markers).assign_attrs(
            verb="train",
            recipe=asdict(recipe) | origin,
            chosen=choice,
            split=plan.by,
            values=start.provenance(),
            ignore_batch=options.ignore_batch,
        )
        return with_verdict(result)

    named = [options.outcome, options.visits, options.split, *(options.covariates or [])]
    columns = [store.column(name).name for name in named if name and name.lower() != "subject"]
    chosen = [*(options.samples or []), *(options.test or []), *(options.validation or [])]
    inputs = [
        *values.inputs,
        *map(column_input, [*columns, "control", "subject"]),
        *handling_inputs(store),
        *choosing_columns(store, chosen),
        *check_balance(store, values.inputs, [outcome.column]),
    ]
    settings = options.settings() | outcome.attrs()
    settings |= {"values": values.kind, "pretrained": start.fingerprint, "method": METHOD}
    result = store.produce(result_id("train", options.name), settings, inputs, compute)
    save_model(store, result, options)
    return result


def _record(
    store: Store, labelled: TrainingSamples, plan: SplitPlan, jobs: list[Job], found: list[Trained]
) -> xr.Dataset:
    """Return each sample's outcome and held-out score, its part in each split, and the losses."""
    samples = labelled.samples
    table = labelled.examples.samples
    recipe = jobs[0].recipe
    example_of = np.empty(len(samples), int)
    example_of[table[table >= 0]] = np.nonzero(table >= 0)[0]
    in_train, validated, tested = part_masks(plan).repeat(len(jobs) // len(plan.splits), axis=1)
    trained = in_train | (validated & (not recipe.anneal))
    predicted = np.stack([each.predicted for each in found])
    held_out = mean_over(predicted, (validated | tested) & ~trained)[:, -1]
    part = np.select([in_train, validated, tested], ["train", "validation", "test"], "")
    spans = np.array_split(np.arange(recipe.steps), len(found[0].fit.losses))
    return xr.Dataset(
        {
            "label": ("sample", labelled.outcome.labels.to_numpy()),
            "subject": ("sample", store.column_or_blank("subject")[samples].to_numpy()),
            "study": ("sample", _studies(store, plan)[samples].to_numpy()),
            "checksum": ("sample", store.checksums[samples].to_numpy()),
            "trained": (("member", "sample"), trained[:, example_of]),
            "part": (("member", "sample"), part[:, example_of]),
            "held_out": ("sample", held_out[example_of]),
            "loss": (("member", "step"), [each.fit.losses for each in found]),
            "validation_loss": (("member", "step"), [each.fit.validation_losses for each in found]),
        },
        coords={"sample": samples.to_numpy(), "step": [span[-1] + 1 for span in spans]},
    )


def _batches(store: Store, labelled: TrainingSamples, options: Train) -> xr.Dataset:
    """Return the batches that the verdict ranks samples within."""
    batches = handled_together(store, labelled.samples, labelled.outcome.column)
    if options.ignore_batch:
        batches = pd.Series("", labelled.samples)
    return xr.Dataset({"batch": ("sample", batches.to_numpy())})


def _studies(store: Store, plan: SplitPlan) -> pd.Series:
    if plan.by not in ("subject", "sample"):
        return store.column(plan.by)
    return store.column("study") if "study" in store.sheet else store.batches()
