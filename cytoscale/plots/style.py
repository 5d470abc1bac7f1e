"""The look that all figures share. Nothing here touches pyplot or matplotlib's settings."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY = "#CC79A7", "#56B4E9"
CATEGORICAL = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
LOWER, HIGHER, MUTED, INK = BLUE, VERMILION, "#B0B0B0", "#222222"
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"
SHAPES = "os^Dv"
SMALL = 8  # points


def axes(ax: Axes | None, width: float = 6.0, height: float = 4.5) -> Axes:
    """Return `ax`, or else the axes of a new figure of this size in inches, lightly framed."""
    if ax is None:
        ax = Figure((width, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def category(index: int) -> dict[str, Any]:
    """Return a colour and a marker shape; the first thirty pairs all differ."""
    return {"color": CATEGORICAL[index % len(CATEGORICAL)], "marker": SHAPES[index % len(SHAPES)]}


def literal(text: object, most: int = 70) -> str:
    """Return a user's text, cut to `most` characters, so that $ is not read as mathematics."""
    whole = str(text)
    return (whole if len(whole) <= most else whole[: most - 1] + "…").replace("$", r"\$")
