"""A sheet column as an outcome to train on."""

from typing import Any, NamedTuple

import pandas as pd

from cytoscale.data.metadata.numbers import as_numbers, holds_numbers
from cytoscale.data.metadata.selection import find_value
from cytoscale.errors import InputError
from cytoscale.network.inference import Kind
from cytoscale.wording import listing

FEWEST_PER_CLASS = 3
MOST_NUMBERED_CLASSES = 5  # a column with more distinct numbers is a continuous outcome
POSITIVE_WORDS = {
    *("1", "yes", "y", "true", "positive", "pos", "+"),
    *("case", "patient", "disease", "diseased", "infected"),
}
NEGATIVE_WORDS = {
    *("0", "no", "n", "false", "negative", "neg", "-"),
    *("control", "healthy", "normal", "uninfected", "mock"),
}


class Outcome(NamedTuple):
    """A column's classes, the positive one last, and each sample's place in them or its number."""

    column: str
    kind: Kind
    classes: list[str]
    labels: pd.Series

    def attrs(self) -> dict[str, Any]:
        *others, positive = self.classes or ["low", "high"]
        about = {"outcome": self.column, "kind": self.kind, "classes": self.classes}
        return about | {"positive": positive, "negative": " or ".join(others)}


def read_outcome(column: pd.Series, positive: str | None, kind: str | None = None) -> Outcome:
    """Read a column of text as classes or numbers. Blanks are left out, and ids are sorted."""
    known = column[column != ""].sort_index()
    classes = sorted(set(known))
    numbers = as_numbers(known)
    if len(classes) < 2:
        held = f"only {classes[0]!r}" if classes else "none"
        raise InputError(
            f"An outcome needs two values or more, and column {column.name!r} has {held} outside "
            "the controls. Fill it in, leave samples without one blank, and ingest again."
        )
    if kind is None and holds_numbers(known, "give --kind classes"):
        kind = "continuous" if numbers.nunique() > MOST_NUMBERED_CLASSES else "classes"
    if kind == "continuous":
        return _continuous(known, positive)
    if positive:
        positive = find_value(known, positive, "--positive")
    elif len(classes) == 2:
        positive = _infer_positive(column, classes)
    classes.sort(key=lambda name: name == positive)
    counts = known.value_counts()
    if counts.min() < FEWEST_PER_CLASS:
        raise InputError(
            f"Training needs at least {FEWEST_PER_CLASS} samples of each class, and column "
            f"{column.name!r} has {counts.min()} of {counts.idxmin()!r}. Add samples, or correct "
            "or blank that value. Controls and samples without cells do not count."
        )
    labels = known.map(classes.index).astype(float)
    return Outcome(str(column.name), "binary" if len(classes) == 2 else "classes", classes, labels)


def measurements(column: pd.Series) -> pd.Series:
    """Return a column that must hold numbers, with NaN for blanks."""
    numbers = as_numbers(column)
    words = column[numbers.isna() & (column != "")]
    if len(words):
        strays = listing(f"{word!r} for {sample}" for sample, word in words.items())
        raise InputError(
            f"Column {column.name!r} is read as numbers, but holds {strays}. "
            "Put a number or a blank there, and ingest again."
        )
    return numbers


def _continuous(known: pd.Series, positive: str | None) -> Outcome:
    numbers = measurements(known)
    if positive:
        raise InputError(
            f"Column {known.name!r} is read as a continuous outcome, which has no positive class. "
            "Leave out --positive, or give --kind classes."
        )
    return Outcome(str(known.name), "continuous", [], numbers)


def _infer_positive(column: pd.Series, classes: list[str]) -> str:
    for positive, negative in (classes, classes[::-1]):
        if positive.casefold() in POSITIVE_WORDS and negative.casefold() in NEGATIVE_WORDS:
            return positive
    raise InputError(
        f"Column {column.name!r} holds {classes[0]!r} and {classes[1]!r}. "
        "Say with --positive which of them a high score should stand for."
    )
