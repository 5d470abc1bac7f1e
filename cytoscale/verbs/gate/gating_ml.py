"""Gating-ML 2.0: one set of gates, for every sample."""

from bisect import bisect
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from cytoscale.errors import InputError
from cytoscale.verbs.gate.shapes import (
    add_matrix,
    attribute,
    axis_of,
    bounds,
    checked_scale,
    number,
    numbers,
    region,
    shape_or_reason,
    tag_of,
    vertices,
)
from cytoscale.verbs.gate.tree import DrawnGate, Shape, join_path, unsupported

ROOT = "{http://www.isac-net.org/std/Gating-ML/v2.0/gating}Gating-ML"
# FlowKit's transform for each of the standard's, and the attributes that are its parameters.
SCALES = {
    "flin": ("LinearTransform", "T", "A"),
    "flog": ("LogTransform", "T", "M"),
    "fasinh": ("AsinhTransform", "T", "M", "A"),
    "logicle": ("LogicleTransform", "T", "W", "M", "A"),
    "hyperlog": ("HyperlogTransform", "T", "W", "M", "A"),
}
TRUE = ("true", "1")


class GateEntry(NamedTuple):
    """One gate of the file, or one quadrant. Its parent and its shape's `refs` are ids."""

    element: Any
    name: str
    parent: str
    shape: Shape
    quadrant: int | None = None  # its place in the quadrant gate that `element` is


class GatingMlFile:
    """`entries` has the gates by id, and `matrices` those that they use."""

    def __init__(self, root: Any) -> None:
        self.matrices: dict[str, Any] = {}
        self.entries: dict[str, GateEntry] = {}
        self._elements = {attribute(element, "id", ""): element for element in root}
        self._matrix_key = cache(self._add_matrix)
        for element in root:
            for key, entry in self._entries(element):
                if key in self.entries:
                    entry = entry._replace(shape=unsupported("several gates have its id"))
                self.entries[key] = entry
        if not self.entries:
            raise InputError("It holds no gate. Export it again, with the gates.")

    def _entries(self, element: Any) -> Iterator[tuple[str, GateEntry]]:
        parent = attribute(element, "parent_id", "")
        # A quadrant gate is no population, so its quadrants lie directly beneath its parent.
        if tag_of(element) == "QuadrantGate":
            for place, quadrant in enumerate(element.iterfind("{*}Quadrant")):
                key = attribute(quadrant, "id")
                shape = shape_or_reason(self._quadrant, element, quadrant)
                yield key, GateEntry(element, key, parent, shape, place)
        elif tag_of(element).endswith("Gate"):
            key = attribute(element, "id")
            yield key, GateEntry(element, key, parent, shape_or_reason(self._shape, element))

    def _shape(self, gate: Any) -> Shape:
        kind = tag_of(gate)
        if kind == "BooleanGate":
            return _boolean(gate)
        dimensions = gate.findall("{*}dimension")
        axes = [self._axis(dimension) for dimension in dimensions]
        if kind == "RectangleGate":
            return region("range", axes, [bounds(dimension) for dimension in dimensions])
        if kind == "PolygonGate":
            return region("polygon", axes, vertices(gate))
        if kind == "EllipsoidGate":
            centre = numbers(gate, "{*}mean/{*}coordinate")
            rows = [numbers(row, "{*}entry") for row in gate.iterfind("{*}covarianceMatrix/{*}row")]
            (radius_squared,) = numbers(gate, "{*}distanceSquare")
            return region("ellipsoid", axes, [centre, rows, radius_squared])
        raise InputError(f"a {kind} is not supported")

    def _quadrant(self, gate: Any, quadrant: Any) -> Shape:
        dividers = {attribute(divider, "id"): divider for divider in gate.iterfind("{*}divider")}
        axes = []
        ranges = []
        for position in quadrant.iterfind("{*}position"):
            divider = dividers[attribute(position, "divider_ref")]
            cuts = sorted(float(value.text) for value in divider.iterfind("{*}value"))
            below = bisect(cuts, number(position, "location"))
            axes.append(self._axis(divider))
            ranges.append([None, *cuts, None][below : below + 2])
        return region("range", axes, ranges)

    def _axis(self, dimension: Any) -> dict[str, Any]:
        matrix = self._matrix_key(attribute(dimension, "compensation-ref"))
        derived = dimension.find("{*}new-dimension")
        if derived is None:
            (channel,) = _channels(dimension)
            axis = axis_of([channel], matrix)
        else:
            transformation = self._element(attribute(derived, "transformation-ref"))
            (ratio,) = transformation.findall("{*}fratio")
            numerator, denominator = _channels(ratio)
            axis = axis_of([numerator, denominator], matrix)
            axis["ratio"] = [number(ratio, name) for name in "ABC"]
            if _ends(transformation) != [None, None]:
                raise InputError("a ratio with boundMin or boundMax is not supported")
        if key := attribute(dimension, "transformation-ref", ""):
            transformation = self._element(key)
            (function,) = (each for each in transformation if tag_of(each) != "custom_info")
            if tag_of(function) not in SCALES:
                raise InputError(f"a {tag_of(function)} scale is not supported")
            transform, *names = SCALES[tag_of(function)]
            axis["scale"] = checked_scale(transform, *(number(function, name) for name in names))
            axis["ends"] = _ends(transformation)
        return axis

    def _add_matrix(self, name: str) -> str:
        if name == "uncompensated":
            return ""
        if name == "FCS":
            return name
        matrix = self._element(name)
        if attribute(matrix, "matrix-inverted-already", "") in TRUE:
            raise InputError("a matrix with matrix-inverted-already is not supported")
        dyes = _channels(matrix, "{*}fluorochromes/")
        detectors = _channels(matrix, "{*}detectors/")
        rows = [numbers(row, "{*}coefficient") for row in matrix.iterfind("{*}spectrum")]
        return add_matrix(self.matrices, name, dyes, detectors, rows)

    def _element(self, key: str) -> Any:
        if key not in self._elements:
            raise InputError(f"it refers to {key}, which the file does not have")
        return self._elements[key]


def drawn_gates_of(entries: dict[str, GateEntry]) -> list[DrawnGate]:
    """Return the gates with paths in place of ids. Of two namesakes, the second shows its id."""
    paths = {"": ""}
    taken = set()
    while ready := [key for key in entries if key not in paths and entries[key].parent in paths]:
        for key in ready:
            path = join_path(paths[entries[key].parent], entries[key].name)
            paths[key] = f"{path} ({key})" if path in taken else path
            taken.add(paths[key])
    gates = []
    for key, entry in entries.items():
        refs = entry.shape.get("refs", [])
        needs = [entry.parent, *(ref for ref, _ in refs)]
        if absent := [need for need in needs if need not in paths]:
            shape = unsupported(f"it refers to {absent[0]}, which is not in the file's tree")
        elif refs:
            shape = entry.shape | {"refs": [[paths[ref], negated] for ref, negated in refs]}
        else:
            shape = entry.shape
        gates.append(DrawnGate(paths.get(key, entry.name), paths.get(entry.parent, ""), shape))
    return gates


def _boolean(gate: Any) -> Shape:
    (operation,) = gate.iterchildren("{*}and", "{*}or", "{*}not")
    refs = [
        [attribute(ref, "ref"), attribute(ref, "use-as-complement", "") in TRUE]
        for ref in operation.iterfind("{*}gateReference")
    ]
    if not refs or (tag_of(operation) == "not" and len(refs) > 1):
        raise InputError(f"it is a Boolean {tag_of(operation)} of {len(refs)} gates")
    return {"form": tag_of(operation), "refs": refs}


def _channels(element: Any, within: str = "") -> list[str]:
    return [attribute(each, "name") for each in element.iterfind(within + "{*}fcs-dimension")]


def _ends(transformation: Any) -> list[float | None]:
    return [
        number(transformation, end) if attribute(transformation, end, "") else None
        for end in ("boundMin", "boundMax")
    ]
