"""The samples that have an outcome, as examples whose cells a task reads from the store."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cytoscale.data.metadata.covariates import (
    covariate_coding,
    covariate_matrix,
    visit_coding,
    visit_table,
)
from cytoscale.data.metadata.outcomes import Outcome, read_outcome
from cytoscale.data.metadata.selection import choose_samples
from cytoscale.data.values import Values
from cytoscale.errors import InputError, raise_problems
from cytoscale.execution import Executor
from cytoscale.network.examples import Examples, last_visits
from cytoscale.store import Store
from cytoscale.verbs.train.options import Train
from cytoscale.verbs.train.sample_cells import SampleCells, count_usable
from cytoscale.wording import listing


class TrainingSamples(NamedTuple):
    """`examples` counts samples by their place in `samples`, which is sorted by id."""

    outcome: Outcome
    samples: pd.Index
    examples: Examples
    cells: SampleCells
    codings: dict[str, Any]  # of covariates and visits, as a model's attributes

    @property
    def names(self) -> pd.Index:
        """The sample that stands for each example."""
        return self.samples[self.examples.last]


def eligible_outcome(store: Store, options: Train, samples: pd.Index) -> Outcome:
    column = store.column(options.outcome)[choose_samples(store, options.samples)]
    column = column[~store.sheet["control"][column.index] & column.index.isin(samples)]
    if options.visits:
        column = _shared_by_visits(column, store.column("subject"), store.column(options.visits))
    return read_outcome(column, options.positive, options.kind)


def _shared_by_visits(column: pd.Series, subject: pd.Series, visit: pd.Series) -> pd.Series:
    """Give each visit its subject's outcome, on whichever row that stands."""
    column = column[(subject[column.index] != "") & (visit[column.index] != "")]
    by_subject = column.where(column != "").groupby(subject)
    counts = by_subject.nunique()
    if len(mixed := counts.index[counts > 1]):
        raise InputError(
            f"With --visits the outcome belongs to the subject, but {column.name!r} differs "
            f"between the visits of {listing(mixed)}. Give each subject one value."
        )
    return by_subject.transform("first").fillna("")


def read_training_samples(
    store: Store, values: Values, options: Train, executor: Executor
) -> TrainingSamples:
    with_outcome = eligible_outcome(
        store, options, store.sheet.index[store.n_cells > 0]
    ).labels.index
    _reject_duplicates(store, with_outcome)
    found = count_usable(store, values, with_outcome, executor)
    # Only now is it known which samples have a usable cell.
    outcome = eligible_outcome(store, options, pd.Index([s for s in found if found[s]]))
    samples = outcome.labels.index

    covariates = [covariate_coding(store.column(c)[samples]) for c in options.covariates or []]
    if any(coding["column"] == outcome.column for coding in covariates):
        raise InputError(f"{outcome.column!r} is the outcome, so it cannot be a covariate too.")
    visits = None
    table = np.arange(len(samples))[:, None]
    if options.visits:
        visits = visit_coding(store.column(options.visits)[samples], options.visit_order)
        table = np.unique(visit_table(store, visits, list(samples)), axis=0)
    last = last_visits(table)
    cells = SampleCells(values, [found[sample] for sample in samples])
    examples = Examples(
        read=cells.draw,
        n_cells=cells.n_cells,
        n_markers=len(values.markers),
        kind=outcome.kind,
        n_outputs=len(outcome.classes) if outcome.kind == "classes" else 1,
        samples=table,
        covariates=covariate_matrix(store, covariates, list(samples[last])),
        targets=outcome.labels.to_numpy()[last],
    )
    codings = {"covariates": covariates, "visits": visits}
    return TrainingSamples(outcome, samples, examples, cells, codings)


def _reject_duplicates(store: Store, samples: pd.Index) -> None:
    checksums = store.checksums[samples]
    repeated = checksums[checksums.duplicated(keep=False)]
    raise_problems(
        "These samples hold the same events, so a network could be tested on what it was trained "
        "on. Blank the outcome of all but one, or remove them, and ingest again.",
        [listing(same.index) for _, same in repeated.groupby(repeated)],
    )
