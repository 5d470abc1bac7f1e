"""Which examples train and which test, and the recipes to try."""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cytoscale.data.metadata.selection import choose_samples
from cytoscale.errors import InputError
from cytoscale.kernels.random_streams import stream
from cytoscale.network.examples import Examples
from cytoscale.network.inference import Network
from cytoscale.network.recipe import Recipe, paper_recipe, robust_recipe, steps_of
from cytoscale.stats.folds import NO_ROWS, Grouping, Rows, Split
from cytoscale.store import Store
from cytoscale.verbs.train.options import SEARCHABLE, Train
from cytoscale.verbs.train.training_samples import TrainingSamples

STUDY_COLUMNS = ("study", "batch")
# By default, studies stay whole only if that leaves each network this share of the examples.
LEAST_TRAINING_SHARE = 0.45
FINE_TUNING = 0.01


class SplitPlan(NamedTuple):
    by: str  # the column that the splits keep whole
    grouping: Grouping
    repeats: list[list[Split]]
    trial: Split | None  # for the grid search and the curves

    @property
    def splits(self) -> list[Split]:
        return [split for splits in self.repeats for split in splits]


def choose_plan(store: Store, labelled: TrainingSamples, options: Train) -> SplitPlan:
    """Split by study if every network still gets enough to learn from, or else by subject."""
    given = [_chosen(store, labelled, terms) for terms in (options.validation, options.test)]
    subject_column = store.column_or_blank("subject")
    subjects = _codes(subject_column[labelled.names])
    n_free = len(subjects) - sum(map(len, given))

    def plan_by(name: str) -> SplitPlan:
        groups = subjects if name == "subject" else _codes(store.column(name)[labelled.names])
        return _plan(name, Grouping(groups, subjects, labelled.examples.strata), options, *given)

    if not options.split:
        for plan in (plan_by(name) for name in STUDY_COLUMNS if name in store.sheet):
            if _is_usable(plan, labelled.examples) and _trains_on_enough(plan, n_free):
                return plan
    wanted = str(store.column_or_blank(options.split or "subject").name)
    plan = plan_by("subject" if wanted.lower() == subject_column.name else wanted)
    if not _is_usable(plan, labelled.examples):
        raise InputError(
            f"The samples cannot be split by {wanted} so that every network trains on two "
            f"subjects of each kind of {labelled.outcome.column!r}, and is tested on all kinds. "
            "Add subjects, or change --split, --test or --validation."
        )
    return plan


def _trains_on_enough(plan: SplitPlan, n_examples: int) -> bool:
    """Tell whether every network gets two groups or more, and enough of the examples."""
    return all(
        len(split.train) >= LEAST_TRAINING_SHARE * n_examples
        and len(set(plan.grouping.groups[split.train])) > 1
        for split in plan.splits
    )


def _codes(column: pd.Series) -> Rows:
    """Number a column's values. Each blank is a value of its own."""
    codes = pd.factorize(column, sort=True)[0]
    return np.where(column == "", len(column) + np.arange(len(column)), codes)


def _chosen(store: Store, labelled: TrainingSamples, terms: list[str] | None) -> Rows:
    if terms is None:
        return NO_ROWS
    places = np.flatnonzero(labelled.samples.isin(choose_samples(store, terms)))
    if not len(places):
        raise InputError(
            f"No sample of {', '.join(terms)} has an outcome, so none can judge the network. "
            "Fill in their outcomes, or just score them with `cytoscale predict`."
        )
    return np.flatnonzero(np.isin(labelled.examples.samples, places).any(axis=1))


def _plan(by: str, grouping: Grouping, options: Train, validation: Rows, test: Rows) -> SplitPlan:
    searching = len(grid(options)) > 1
    trial = None
    if searching or options.curves:
        trial = grouping.single_split(
            options.folds, stream(options.seed, "trial"), validation, test
        )
        # The grid's winner was chosen with all the other examples, so only these can test it.
        test = trial.test if searching else test
    streams = [stream(options.seed, "splits", repeat) for repeat in range(options.repeats)]
    if options.recipe == "paper" or len(validation):
        repeats = [[grouping.single_split(options.folds, rng, validation, test)] for rng in streams]
    else:
        repeats = [grouping.cross_validation(options.folds, rng, test) for rng in streams]
    return SplitPlan(by, grouping, repeats, trial)


def _is_usable(plan: SplitPlan, examples: Examples) -> bool:
    _, subjects, strata = plan.grouping
    classes = np.zeros_like(strata) if examples.kind == "continuous" else strata

    def fewest_subjects(*parts: Rows) -> int:
        rows = np.concatenate(parts)
        return min(len(set(subjects[rows[classes[rows] == each]])) for each in set(classes))

    return all(
        all(fewest_subjects(split.train) >= 2 for split in splits)
        and fewest_subjects(*(split.test for split in splits)) >= 1
        and (len(splits) > 1 or fewest_subjects(splits[0].validation) >= 1)
        for splits in [*plan.repeats, *([[plan.trial]] if plan.trial else [])]
    )


def grid(options: Train) -> list[dict[str, Any]]:
    """Return each combination of the values given for the network's options."""
    given = {name: dict.fromkeys(vs) for name in SEARCHABLE if (vs := getattr(options, name))}
    return [dict(zip(given, values, strict=True)) for values in product(*given.values())]


def recipe_for(
    examples: Examples, options: Train, choice: dict[str, Any], pretrained: list[Network]
) -> Recipe:
    """Return the recipe for these training examples, with one combination of the grid."""
    make = paper_recipe if options.recipe == "paper" else robust_recipe
    recipe = make(len(examples), int(np.median(examples.n_cells[examples.present])))
    cells = recipe.cell_widths
    head = recipe.head_widths
    head_depth = choice.get("head_depth", len(head) or int("head_width" in choice))
    recipe = replace(
        recipe,
        cell_widths=(choice.get("width", cells[0]),) * choice.get("depth", len(cells)),
        head_widths=(choice.get("head_width", cells[0]),) * head_depth,
        pooling=choice.get("pooling", recipe.pooling),
        learning_rate=choice.get("learning_rate", recipe.learning_rate),
    )
    if options.epochs:
        recipe = replace(recipe, steps=steps_of(options.epochs, len(examples), recipe.batch_size))
    if pretrained:
        recipe = replace(
            recipe,
            cell_widths=tuple(len(layer.bias) for layer in pretrained[0].cell_layers),
            pooling=pretrained[0].pooling,
            fine_tuning=FINE_TUNING * options.fine_tune,
        )
    return recipe
