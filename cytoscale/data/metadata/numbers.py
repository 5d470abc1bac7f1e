"""Whether a sheet column holds numbers or labels."""

import numpy as np
import pandas as pd

from cytoscale.errors import InputError
from cytoscale.wording import listing

# Labels such as the stages 1, 2, 3 and 3b are fewer than this. Measurements are more.
FEWEST_MEASURED_VALUES = 6


def as_numbers(text: pd.Series) -> pd.Series:
    """Return a column's finite numbers, and NaN for all else."""
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))


def stray_words(column: pd.Series) -> pd.Series:
    """Return the few words in a column of measurements. A column of labels has none."""
    filled = column[column != ""]
    numbers = as_numbers(filled)
    words = filled[numbers.isna()]
    mostly_numbers = len(words) < len(filled) / 2
    is_measured = numbers.nunique() >= FEWEST_MEASURED_VALUES
    return words if mostly_numbers and is_measured else words[:0]


def name_strays(column: pd.Series) -> str:
    """Return a sentence that names a column's stray words, if it has any."""
    strays = listing(f"{word!r} for {sample}" for sample, word in stray_words(column).items())
    return f"Column {column.name!r} holds numbers, but also {strays}." if strays else ""


def holds_numbers(column: pd.Series, otherwise: str = "") -> bool:
    """Tell whether every filled cell is a number. Refuse measurements with stray words in them.

    `otherwise` is a second cure, for a column that really holds labels.
    """
    if problem := name_strays(column):
        ending = f", or {otherwise}." if otherwise else "."
        raise InputError(f"{problem} Put a number or a blank there and ingest again{ending}")
    return bool(as_numbers(column[column != ""]).notna().all())
