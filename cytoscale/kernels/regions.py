"""Which points lie in a range, polygon or ellipsoid, with the boundaries of Gating-ML."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Axes = Sequence[NDArray[np.floating]]


def in_ranges(axes: Axes, bounds: Sequence[Sequence[float | None]]) -> NDArray[np.bool_]:
    """Each axis has a lower bound, which is inside, and an upper one, which is not."""
    inside = np.ones(len(axes[0]), bool)
    for values, (low, high) in zip(axes, bounds, strict=True):
        if low is not None:
            inside &= values >= low
        if high is not None:
            inside &= values < high
    return inside


def in_polygon(axes: Axes, vertices: Sequence[Sequence[float]]) -> NDArray[np.bool_]:
    from flowutils.gating import points_in_polygon

    corners = np.array(vertices, float)
    x, y = axes
    (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
    inside = (x >= left) & (x <= right) & (y >= bottom) & (y <= top)
    near = np.flatnonzero(inside)
    if len(near):
        inside[near] = points_in_polygon(corners, np.stack([x[near], y[near]], 1, dtype=float))
    return inside


def in_ellipsoid(axes: Axes, shape: Sequence) -> NDArray[np.bool_]:
    """`shape` is the centre, the covariance and the squared Mahalanobis radius."""
    centre, covariance, radius_squared = shape
    offsets = np.stack(axes, axis=1) - centre
    return (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) <= radius_squared


REGIONS = {"range": in_ranges, "polygon": in_polygon, "ellipsoid": in_ellipsoid}


def remix(events: NDArray[np.float32], columns: Sequence[int], weights: Sequence[float]) -> NDArray:
    """Return a weighted sum of columns, such as undoes a compensation, in float64."""
    stored = events.take(columns, axis=1)
    values = stored @ np.array(weights, float)
    if len(columns) == 1:
        return values
    # Most instruments count in whole numbers. Rounding error must not move one across a bound.
    error = np.abs(stored) @ np.abs(weights, dtype=np.float32) * 2.0**-24
    whole = np.rint(values)
    return np.where(np.abs(values - whole) <= error, whole, values)
