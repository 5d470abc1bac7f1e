"""Which columns of the sheet may hold biology."""

import re
from collections.abc import Iterator

import pandas as pd

from cytoscale.data.metadata.numbers import as_numbers, stray_words
from cytoscale.store import Store
from cytoscale.store.sheet import IDENTIFIERS

# A header that ends in one of these names an individual, or how a sample was measured.
NOT_GROUPS = re.compile(
    r"(^|[^a-z])(id|donor|patient|participant|individual|subject|mouse|animal|sample|file|filename"
    r"|path|tube|well|barcode|replicate|batch|run|acquisition|experiment|plate|pool|panel|lot|kit"
    r"|cent(re|er)|site|lab|laboratory|facility|hospital|clinic|institut(e|ion)|study|dataset"
    r"|instrument|cytometer|machine|device|operator|technician|user|date|notes?|comments?)"
    r"[ _.-]*(name|no|nr|num|number|code|day|week|month|year|time|order|#)?[ _.]*$|^date\b"
    r"|(^|[^a-z])(order|index|row|events|cells|viability)$"
)
# These look like the above, but are a visit or a tissue.
GROUPS_AFTER_ALL = re.compile(
    r"study[ _.-]*(day|week|month|year|time)"
    r"|(tumou?r|biopsy|tissue|body|anatomic(al)?|disease|injection|infection)[ _.-]*site"
)
DATE = r"\d{4}[-/.]\d\d?([-/.]\d\d?.*)?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,})[-/. ]\d{2,4}.*|(19|20)\d{6}"
MOST_NUMBERS, MOST_LABELS = 8, 20  # distinct values of a column that holds groups


def group_columns(store: Store, samples: list[str]) -> Iterator[tuple[pd.Series, bool]]:
    """Yield the filled-in values of each column that may hold biology, and if it is continuous."""
    for name in store.sheet:
        technical = NOT_GROUPS.search(name) and not GROUPS_AFTER_ALL.search(name)
        if name in IDENTIFIERS | {"control"} or technical:
            continue
        values = filled_values(store, name, samples)
        numeric = is_numeric(values)
        few = has_few(values, MOST_NUMBERS if numeric else MOST_LABELS)
        if (few or numeric) and not values.str.fullmatch(DATE).all():
            yield values, not few


def filled_values(store: Store, name: str, samples: list[str]) -> pd.Series:
    """Return a column's text without blanks, and without the stray words among measurements."""
    values = store.column(name)[samples].loc[lambda text: text != ""]
    return values.drop(stray_words(values).index)


def is_numeric(values: pd.Series) -> bool:
    return bool(as_numbers(values).notna().all())


def has_few(values: pd.Series, most: int) -> bool:
    return values.nunique() <= min(most, max(2, len(values) / 2))
