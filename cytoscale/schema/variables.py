"""Results that have a value for every cell."""

from typing import NamedTuple


class CellVariable(NamedTuple):
    """One declaration, from which the store, `cells`, the exports and the docs all follow.

    A cell without a value holds NaN if the type is a float, and otherwise -1.
    """

    name: str
    dtype: str
    meaning: str
    axis_end: float = 1  # where an FCS viewer's axis should end
    names: str = ""  # the result's variable that names the values 1, 2 and so on
