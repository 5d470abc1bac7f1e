"""Options of the Python methods that hand cells out and take per-cell values in."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from cytoscale.schema.base import Computing, option

VARIABLE_NAME = "The variable's name. An earlier variable of that name is replaced."


class _OfCells(Computing):
    markers: list[str] | None = option(None, "Channels to read. Default: the modelled markers.")
    samples: list[str] | None = option(None, "Samples, by id or as COLUMN=VALUE. Default: all.")
    gate: str | None = option(None, "Use only the cells in this gate, by name or path.")
    values: Literal["registered", "raw"] | None = option(
        None, "Values to read. Default: registered ones if the store has them."
    )


class Cells(_OfCells):
    """Return cells and their results as one lazy table, without padding."""

    verb = "cells"

    name: str | None = option(None, "Read the results of this name, where they exist.")


class ToAnnData(Cells):
    """Return cells and their results in memory, for scanpy."""

    verb = "to_anndata"

    cells: int | None = option(None, "Cells to draw from each sample. Default: all.", ge=1)


class MapCells(_OfCells):
    """Run a function on every block of cells, and store the value that it gives each cell."""

    verb = "map_cells"

    function: Callable[[Any], Any] = option(
        ...,
        "Takes an array (cells, markers) of transformed values, and returns a number, a label, "
        "or true or false, for each cell.",
    )
    name: str = option(..., VARIABLE_NAME)


class AddLabels(Computing):
    """Store your own label, or number, for each cell of some samples."""

    verb = "add_labels"

    name: str = option(..., VARIABLE_NAME)
    labels: Mapping[str, Any] = option(
        ..., "By sample id, an array with a value for every event of the file, in its order."
    )
