"""Options of `map_cells` and `add_labels`."""

from collections.abc import Callable, Mapping
from typing import Any

from cytoscale.options.base import Computing, option
from cytoscale.options.cells import OfCells

VARIABLE_NAME = "The variable's name. An earlier variable of that name is replaced."


class MapCells(OfCells):
    """Run a function on every block of cells, and store the value that it gives each cell."""

    verb = "map_cells"
    stored_as = "variable"

    function: Callable[[Any], Any] = option(
        ...,
        "Takes an array (cells, markers) of transformed values, and returns a number, a label, "
        "or true or false, for each cell.",
    )
    name: str = option(..., VARIABLE_NAME)


class AddLabels(Computing):
    """Store your own label, or number, for each cell of some samples."""

    verb = "add_labels"
    stored_as = "variable"

    name: str = option(..., VARIABLE_NAME)
    labels: Mapping[str, Any] = option(
        ..., "By sample id, an array with a value for every event of the file, in its order."
    )
