"""What workspaces and Gating-ML have in common: axes, regions and matrices, as plain data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from lxml import etree

from cytoscale.errors import InputError
from cytoscale.store import fingerprint
from cytoscale.verbs.gate.steps import on_scale
from cytoscale.verbs.gate.tree import Shape, unsupported

# Cells beyond a plot's edge are put this far inside it, relative to the edge's value. A gate drawn
# along the edge then holds them, even if its coordinates were saved to six digits.
INSET = 1e-6


def tag_of(element: Any) -> str:
    return etree.QName(element).localname


def attribute(element: Any, name: str, default: str | None = None) -> str:
    """Return an attribute in any namespace. Without a default, it must be there."""
    for key, value in element.items():
        if key.rpartition("}")[2] == name:
            return value
    if default is None:
        raise InputError(f"the {tag_of(element)} on line {element.sourceline} has no {name}")
    return default


def number(element: Any, name: str = "value") -> float:
    value = float(attribute(element, name))
    if not math.isfinite(value):
        raise InputError(f"the {tag_of(element)} on line {element.sourceline} has {value}")
    return value


def numbers(element: Any, path: str) -> list[float]:
    return [number(each) for each in element.iterfind(path)]


def vertices(element: Any) -> list[list[float]]:
    return [numbers(vertex, "{*}coordinate") for vertex in element.iterfind("{*}vertex")]


def bounds(dimension: Any) -> list[float | None]:
    """Return the lower and the upper bound, with None for an open side."""
    sides: list[float | None] = []
    for end, infinite in (("min", "-inf"), ("max", "inf")):
        is_open = float(attribute(dimension, end, infinite)) == float(infinite)
        sides.append(None if is_open else number(dimension, end))
    return sides


def shape_or_reason(read: Callable[..., Shape], *arguments: Any) -> Shape:
    """Read one gate. If that fails, keep the reason, so that the file's other gates are spared."""
    try:
        return read(*arguments)
    except InputError as error:
        return unsupported(str(error))
    except (ValueError, LookupError, TypeError) as error:
        return unsupported(f"its definition is malformed ({type(error).__name__}: {error})")


def axis_of(channels: list[str], matrix: str) -> dict[str, Any]:
    """Return an axis with untransformed values. `tree.Shape` describes the entries."""
    return {
        "channels": channels,
        "matrix": matrix,
        "ratio": None,
        "time_gain": None,
        "scale": None,
        "ends": [None, None],
    }


def checked_scale(name: str, *parameters: float) -> list:
    scale = [name, *parameters]
    try:
        low, high = on_scale(scale, np.array([1e-6, 1e9]))
    except ArithmeticError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(f"its scale has impossible parameters {parameters}")
    return scale


def plot_edges(bottom: float, top: float) -> list[float | None]:
    """Return an axis's `ends`, given the edges of its plot on its scale."""
    return [
        bottom + INSET * max(1, abs(bottom)) if math.isfinite(bottom) else None,
        top - INSET * max(1, abs(top)),
    ]


def add_matrix(
    matrices: dict[str, Any], name: str, dyes: list[str], detectors: list[str], rows: list
) -> str:
    """Keep a spillover or spectral matrix, and return its key."""
    fits = len(rows) == len(dyes) and all(len(row) == len(detectors) for row in rows)
    if not (rows and fits) or np.linalg.matrix_rank(rows) < len(rows):
        raise InputError(f"the matrix {name!r} is incomplete or singular")
    key = fingerprint([dyes, detectors, rows])
    matrices[key] = [dyes, detectors, rows]
    return key


def region(form: str, axes: list[dict[str, Any]], extent: list, outside: bool = False) -> Shape:
    """`extent` is in the form that `kernels.regions` takes, on the axes' scales."""
    if form == "polygon":
        is_valid = len(axes) == 2 and len(extent) > 2 and all(len(corner) == 2 for corner in extent)
    elif form == "ellipsoid":
        centre, covariance, _ = extent
        square = np.shape(covariance) == (len(axes), len(axes)) and len(centre) == len(axes)
        is_valid = square and np.linalg.det(covariance) > 0
    else:
        is_valid = True
    if not (is_valid and axes):
        raise InputError("it has no extent that can be worked out")
    return {"form": form, "axes": axes, "numbers": extent, "outside": outside}
