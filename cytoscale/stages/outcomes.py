"""A sheet column as an outcome to train on."""

from typing import NamedTuple

import pandas as pd

from cytoscale.errors import InputError, listing, suggestion

FEWEST_PER_CLASS = 3
POSITIVE_WORDS = {
    *("1", "yes", "y", "true", "positive", "pos", "+"),
    *("case", "patient", "disease", "diseased", "infected"),
}
NEGATIVE_WORDS = {
    *("0", "no", "n", "false", "negative", "neg", "-"),
    *("control", "healthy", "normal", "uninfected", "mock"),
}


class Outcome(NamedTuple):
    """The two classes of a column, and each sample's class: 1 for `positive`."""

    column: str
    positive: str
    negative: str
    labels: pd.Series


def binary_outcome(column: pd.Series, positive: str | None) -> Outcome:
    """Read a column of text as two classes. Blanks are left out, and samples sorted by id."""
    known = column[column != ""].sort_index()
    classes = sorted(set(known))
    if len(classes) != 2:
        found = f"{len(classes)} ({listing(classes)})" if classes else "none"
        raise InputError(
            f"An outcome needs two values, and column {column.name!r} has {found} outside the "
            "controls. Fill in two classes, leave the other samples blank, and ingest again."
        )
    positive = _find_class(column, classes, positive) if positive else _infer(column, classes)
    counts = known.value_counts()
    if counts.min() < FEWEST_PER_CLASS:
        raise InputError(
            f"Training needs at least {FEWEST_PER_CLASS} samples of each class, and column "
            f"{column.name!r} has {counts.min()} of {counts.idxmin()!r}. Add samples, or fill in "
            "blank outcomes. Controls and samples without cells do not count."
        )
    (negative,) = set(classes) - {positive}
    return Outcome(str(column.name), positive, negative, (known == positive).astype(int))


def _find_class(column: pd.Series, classes: list[str], wanted: str) -> str:
    if wanted in classes:
        return wanted
    alike = [value for value in classes if value.casefold() == wanted.casefold()]
    if len(alike) != 1:
        raise InputError(
            f"Column {column.name!r} has no value {wanted!r}.{suggestion(wanted, classes)} "
            f"Give {classes[0]!r} or {classes[1]!r} to --positive."
        )
    return alike[0]


def _infer(column: pd.Series, classes: list[str]) -> str:
    for positive, negative in (classes, classes[::-1]):
        if positive.casefold() in POSITIVE_WORDS and negative.casefold() in NEGATIVE_WORDS:
            return positive
    raise InputError(
        f"Column {column.name!r} holds {classes[0]!r} and {classes[1]!r}. "
        "Say with --positive which of them a high score should stand for."
    )
