"""The sample sheet as the design of a comparison."""

import logging
import re

import pandas as pd

from cytoscale.data.metadata.batches import handling_columns
from cytoscale.data.metadata.numbers import as_numbers, holds_numbers
from cytoscale.data.metadata.outcomes import NEGATIVE_WORDS
from cytoscale.data.metadata.selection import find_value
from cytoscale.errors import InputError
from cytoscale.inputs.typed_text import zero_padded
from cytoscale.stats.design import Design, Factor
from cytoscale.store import Store
from cytoscale.verbs.compare.options import Compare
from cytoscale.wording import listing

log = logging.getLogger(__name__)

# These mark a reference even as one word of several, as in "healthy donor" or "DMSO_4h".
REFERENCE_WORDS = {
    *("ref", "reference", "control", "controls", "ctrl", "ctl", "healthy", "hc", "hd", "hv"),
    *("baseline", "basal", "before", "pre", "pretreatment", "resting", "naive", "naïve"),
    *("untreated", "unstimulated", "unstim", "uninfected", "unvaccinated", "unexposed"),
    *("placebo", "vehicle", "veh", "dmso", "pbs", "saline", "mock", "sham", "wt", "wildtype"),
}
REFERENCE_NAMES = NEGATIVE_WORDS | {
    *("wild type", "none", "nil", "media", "medium only", "no stim", "non stimulated"),
    *("un stimulated", "non treated", "no treatment", "us", "ut"),
}


def read_design(store: Store, options: Compare, samples: list[str]) -> Design:
    """Return a checked design over those of the samples that can be compared, sorted by id."""
    by = store.column(options.by)[sorted(samples)]
    by = by[~store.sheet["control"][by.index] & (by != "")]
    if options.groups:
        by = by[by.isin([find_value(by, group, "--groups") for group in options.groups])]
    crossed = store.column(options.interaction) if options.interaction else None
    covariates = {column.name: column for column in map(store.column, options.adjust or [])}
    tested = [by.name] if crossed is None else [by.name, crossed.name]
    _check_roles(tested, list(covariates))

    handling = handling_columns(store, *tested)
    # Whoever compares the batches themselves asks how the samples were handled.
    if options.ignore_batch or "batch" in tested:
        handling = [name for name in handling if name in covariates]
    covariates = {name: column for name, column in covariates.items() if name not in handling}
    pairs = store.column(options.paired) if options.paired else None
    for column in (crossed, *covariates.values(), pairs):
        if column is not None:
            by = _keep(by, column[by.index] != "", f"have no {column.name!r}")
    subjects = _subjects(store, by.index, tested)
    factors = [by] if crossed is None else [by, crossed[by.index]]
    for column in factors:
        _check_varies(column)
    if pairs is None and crossed is not None and _has_partner(factors, subjects).any():
        pairs = subjects
    if pairs is not None:
        by = _partnered(factors, pairs[by.index])

    labels = {store.column(name).name for name in options.categorical or []}
    labels |= {"batch", "sample", subjects.name}
    if options.groups or options.reference:
        labels.add(by.name)

    def typed(column: pd.Series) -> pd.Series:
        text = column[by.index]
        cure = f"name it in --categorical if {column.name!r} holds labels"
        is_number = column.name not in labels and holds_numbers(text, cure) and text.nunique() > 2
        return text.astype(float) if is_number else text

    handled = [store.column(name)[by.index] for name in handling]
    design = Design(
        by=_factor(typed(by), options.reference, all_pairs=not options.reference),
        subjects=subjects[by.index],
        batches=handled[0] if handled else None,
        sites=tuple(handled[1:]),
        covariates=tuple(map(typed, covariates.values())),
        pairs=None if pairs is None else pairs[by.index],
        interaction=None if crossed is None else _factor(typed(crossed), None, all_pairs=False),
    )
    design.check()
    return design


def _check_roles(tested: list, adjusted: list) -> None:
    if len(set(tested)) < len(tested):
        raise InputError("--interaction needs another column than --by, such as a visit.")
    for name in tested:
        if name in adjusted:
            raise InputError(f"Column {name!r} is being compared. Leave it out of --adjust.")


def _check_varies(column: pd.Series) -> None:
    if column.nunique() < 2:
        has = f"only {column.iloc[0]!r}" if len(column) else "no value"
        raise InputError(
            f"Column {column.name!r} has {has} among the samples that can be compared. Controls "
            "and samples without cells do not count. Choose another column, or fill it in and "
            "ingest again."
        )


def _subjects(store: Store, samples: pd.Index, tested: list) -> pd.Series:
    """Return each sample's subject, under the column's name; "sample" if the sheet has none."""
    own = samples.to_series(name="sample")
    named = store.column_or_blank("subject")[samples]
    # Whoever compares the values of a column such as `mouse` takes them for groups.
    if (named == "").all() or (named.name != "subject" and named.name in tested):
        return own
    return named.where(named != "", own)


def _has_partner(factors: list[pd.Series], pairs: pd.Series) -> pd.Series:
    return pd.concat(factors, axis=1).groupby(pairs).transform("nunique").max(axis=1) > 1


def _partnered(factors: list[pd.Series], pairs: pd.Series) -> pd.Series:
    has_partner = _has_partner(factors, pairs)
    if not has_partner.any():
        names = " or ".join(repr(column.name) for column in factors)
        raise InputError(
            f"No value of {pairs.name!r} occurs with two values of {names}, so nothing is "
            "paired. Leave out --paired, or name the column that the two sides share."
        )
    return _keep(factors[0], has_partner, f"have no partner in {pairs.name!r}")


def _keep(by: pd.Series, kept: pd.Series, reason: str) -> pd.Series:
    if not kept.all():
        log.warning("Leaving out samples that %s: %s.", reason, listing(by.index[~kept]))
    return by[kept]


def _factor(column: pd.Series, reference: str | None, all_pairs: bool) -> Factor:
    if column.dtype == float:
        return Factor(column)
    if as_numbers(column).notna().all():
        groups = sorted(set(column), key=lambda group: (float(group), group))
    else:
        groups = sorted(set(column), key=_reference_first)
    if reference:
        first = find_value(column, reference, "--reference")
        groups.sort(key=lambda group: group != first)
    return Factor(column, tuple(groups), all_pairs)


def _reference_first(group: str) -> tuple[bool, bool, str, str]:
    """Order groups by how much their names sound like a reference, then as a person would."""
    words = re.findall(r"[^\W_]+", group.casefold())
    is_one = bool({group.casefold(), " ".join(words)} & (REFERENCE_NAMES | REFERENCE_WORDS))
    has_one = bool(REFERENCE_WORDS.intersection(words)) and not {"non", "not"} & set(words)
    return not is_one, not has_one, zero_padded(group.casefold()), group
