"""The sample sheet as the design of a comparison."""

import logging

import pandas as pd

from cytoscale.errors import InputError
from cytoscale.schema import Compare
from cytoscale.sheets.cells import zero_padded
from cytoscale.stages.numbers import as_numbers
from cytoscale.stages.outcomes import NEGATIVE_WORDS
from cytoscale.stages.selection import find_value
from cytoscale.stats.design import Design
from cytoscale.store import Store
from cytoscale.wording import listing

log = logging.getLogger(__name__)

REFERENCE_WORDS = NEGATIVE_WORDS | {
    *("baseline", "before", "pre", "untreated", "unstimulated", "unstim", "placebo", "vehicle"),
    *("ctrl", "reference", "wt", "wild type", "hc", "hd"),
}


def read_design(store: Store, options: Compare, has_cells: pd.Series) -> Design:
    """Return a checked design over the samples that can be compared, sorted by id."""
    categorical = {store.column(name).name for name in options.categorical or []}
    by = store.column(options.by).sort_index()
    by = by[~store.sheet["control"][by.index] & has_cells[by.index]]
    by = by[by != ""]
    if options.groups:
        by = by[by.isin([find_value(by, group, "--groups") for group in options.groups])]

    covariates = {column.name: column for column in map(store.column, options.adjust or [])}
    if by.name in covariates:
        raise InputError(f"Column {by.name!r} is being compared. Leave it out of --adjust.")
    # The batch is a stratum rather than a covariate, unless it is the very thing compared.
    asked = covariates.pop("batch", None) is not None
    by_batch = "batch" in store.sheet and by.name != "batch" and (asked or not options.ignore_batch)
    pairs = store.column(options.paired) if options.paired else None
    by = _complete(by, list(covariates.values()), pairs)
    if by.nunique() < 2:
        raise InputError(
            f"Column {by.name!r} has {f'only {by.iloc[0]!r}' if len(by) else 'no value'} among "
            "the samples that can be compared. Controls and samples without cells do not count. "
            "Choose another column, or fill it in and ingest again."
        )

    def typed(column: pd.Series) -> pd.Series:
        text = column[by.index]
        is_label = column.name in categorical | {"batch", "subject", "sample"}
        return (
            text.astype(float) if _numeric(text) and text.nunique() > 2 and not is_label else text
        )

    subjects = store.column_or_blank("subject")[by.index]
    outcome = by if options.groups or options.reference else typed(by)
    design = Design(
        by=outcome,
        reference="" if outcome.dtype == float else _reference(by, options.reference),
        subjects=subjects.where(subjects != "", by.index.to_series()),
        batches=store.batches()[by.index] if by_batch else None,
        covariates=tuple(map(typed, covariates.values())),
        pairs=None if pairs is None else pairs[by.index],
    )
    design.check()
    return design


def _numeric(column: pd.Series) -> bool:
    return bool(as_numbers(column).notna().all())


def _complete(by: pd.Series, covariates: list[pd.Series], pairs: pd.Series | None) -> pd.Series:
    """Leave out the samples that lack a covariate or a partner."""
    for column in covariates if pairs is None else [*covariates, pairs]:
        by = _keep(by, column[by.index] != "", f"have no {column.name!r}")
    if pairs is None or by.nunique() < 2:
        return by
    partnered = by.groupby(pairs[by.index]).transform("nunique") > 1
    if not partnered.any():
        raise InputError(
            f"No value of {pairs.name!r} occurs with two values of {by.name!r}, so nothing is "
            "paired. Leave out --paired, or name the column that the two sides share."
        )
    return _keep(by, partnered, f"have no partner in {pairs.name!r}")


def _keep(by: pd.Series, kept: pd.Series, reason: str) -> pd.Series:
    if not kept.all():
        log.warning("Leaving out samples that %s: %s.", reason, listing(by.index[~kept]))
    return by[kept]


def _reference(by: pd.Series, wanted: str | None) -> str:
    if wanted:
        return find_value(by, wanted, "--reference")
    groups = sorted(set(by), key=float if _numeric(by) else _natural_order)
    usual = [] if _numeric(by) else [g for g in groups if g.casefold() in REFERENCE_WORDS]
    return (usual or groups)[0]


def _natural_order(group: str) -> tuple[str, str]:
    return zero_padded(group.casefold()), group
