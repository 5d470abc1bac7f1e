"""Refusing an outcome that a network could learn from the batches alone."""

import pandas as pd

from cytoscale.data.metadata.batches import handled_together, handling_columns
from cytoscale.errors import InputError
from cytoscale.store import Store
from cytoscale.verbs.train.training_samples import TrainingSamples
from cytoscale.wording import joined

# With less of the outcome's variance left within batches, a network learns the batches instead.
# Two batches that are 95% cases and 95% controls leave 19%; at 80%, they leave 64%.
LEAST_WITHIN_BATCHES = 0.2


def refuse_confounded(store: Store, labelled: TrainingSamples) -> None:
    """Refuse an outcome, or a class of one, that batch, study or site all but determines."""
    outcome = labelled.outcome
    samples = labelled.names
    values = pd.DataFrame({"its value": labelled.examples.targets}, samples)
    if outcome.classes:
        values = pd.get_dummies(values["its value"], dtype=float)
        values.columns = [f"whether a sample is {name!r}" for name in outcome.classes]
    names = handling_columns(store, outcome.column)
    suspects = {repr(name): store.column(name)[samples] for name in names}
    suspects[joined(map(repr, names))] = handled_together(store, samples, outcome.column)
    for suspect, batches in suspects.items():
        left = (values - values.groupby(batches).transform("mean")).var() / values.var()
        if left.min() < LEAST_WITHIN_BATCHES:
            worst = left[::-1].idxmin()  # of two classes, which tie, the positive one
            raise InputError(
                f"Column {outcome.column!r} is confounded with {suspect}, which explains "
                f"{1 - left.min():.0%} of {worst}. A network would learn how the "
                "samples were handled. Measure different outcomes together in the same batches. "
                "If you know that the batches do not differ, add --ignore-batch."
            )
