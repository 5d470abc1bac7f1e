"""The smallest verb that gives each cell a value. Copy it to start a new one."""

from cytoscale.options.base import Analysis, option
from cytoscale.registry import CellVariable, Verb


class Brightness(Analysis):
    """Average each cell's markers."""

    verb = "brightness"

    power: float = option(1, "Raise the average to this power.")


BRIGHTNESS = CellVariable("brightness", "float32", "The mean of the cell's markers", axis_end=100)
VERB = Verb(__name__, Brightness, per_cell=(BRIGHTNESS,))
