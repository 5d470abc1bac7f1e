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


def holds_numbers(column: pd.Series, otherwise: str = "") -> bool:
    """Tell whether every filled cell is a number. Refuse measurements with stray words in them.

    `otherwise` is a second cure, for a column that really holds labels.
    """
    filled = column[column != ""]
    numbers = as_numbers(filled)
    words = filled[numbers.isna()]
    mostly_numbers = len(words) < len(filled) / 2
    is_measured = numbers.nunique() >= FEWEST_MEASURED_VALUES
    if len(words) and mostly_numbers and is_measured:
        strays = listing(f"{word!r} for {sample}" for sample, word in words.items())
        ending = f", or {otherwise}." if otherwise else "."
        raise InputError(
            f"Column {column.name!r} holds numbers, but also {strays}. "
            f"Put a number or a blank there and ingest again{ending}"
        )
    return words.empty
