"""FlowJo 10 workspaces: each sample's own gates, transforms and matrix."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cytoscale.errors import InputError
from cytoscale.store import Store
from cytoscale.verbs.gate.sample_matching import match_samples
from cytoscale.verbs.gate.shapes import shape_or_reason, tag_of
from cytoscale.verbs.gate.tree import DrawnGate, Imported, Shape, join_path
from cytoscale.verbs.gate.workspace_regions import RegionReader
from cytoscale.wording import listing

BOOLEANS = {"AndNode": "and", "OrNode": "or", "NotNode": "not"}
OLDEST_VERSION = 10  # earlier ones save gates in other units


def read(store: Store, root: Any) -> Imported:
    if int(root.get("flowJoVersion", "0").split(".")[0]) < OLDEST_VERSION:
        raise InputError("It is from before FlowJo 10. Open it in FlowJo 10, and save it again.")
    matrices: dict[str, Any] = {}
    # FlowJo copies a matrix into each of its samples. FlowKit's exports only list it.
    copied = root.find("SampleList/Sample/{*}spilloverMatrix") is not None
    listed = None if copied else root.find("Matrices/{*}spilloverMatrix")
    gates = {}
    for sample, entry in match_samples(store, root.findall("SampleList/Sample")).items():
        matrix = entry.find("{*}spilloverMatrix") if copied else listed
        gates[sample] = list(_drawn_gates(entry, RegionReader(entry, matrix, matrices)))
    if not any(gates.values()):
        raise InputError(f"It has no gate for {listing(gates)}. Apply the group's gates, and save.")
    return Imported(gates, matrices)


def _drawn_gates(entry: Any, regions: RegionReader) -> Iterator[DrawnGate]:
    tree = list(_walk(entry.find("SampleNode"), ""))
    paths = Counter(path for path, *_ in tree)
    for path, parent, element in tree:
        count = element.get("count", "")
        shape = shape_or_reason(_shape, path, element, paths, regions)
        yield DrawnGate(path, parent, shape, int(count) if count.isdecimal() else None)


def _walk(node: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """Yield the path, the parent and the element of each population beneath a node."""
    for child in node.iterfind("Subpopulations/*"):
        if child.tag != "Statistic":
            child_path = join_path(path, child.get("name") or "unnamed")
            yield child_path, path, child
            yield from _walk(child, child_path)


def _shape(path: str, element: Any, paths: Counter[str], regions: RegionReader) -> Shape:
    if paths[path] > 1:
        raise InputError(f"it is the name of {paths[path]} gates")
    if element.tag in BOOLEANS:
        refs = [ref.get("name", "").lstrip("/") for ref in element.iterfind("Dependents/Dependent")]
        if absent := [ref for ref in refs if ref not in paths]:
            raise InputError(f"it refers to {listing(absent)}, which the sample does not have")
        if not refs or (element.tag == "NotNode" and len(refs) > 1):
            raise InputError(f"it is a {element.tag} of {len(refs)} gates")
        return {"form": BOOLEANS[element.tag], "refs": [[ref, False] for ref in refs]}
    drawn = element.findall("Gate/*")
    if element.tag != "Population" or len(drawn) != 1:
        raise InputError(f"a {tag_of(element)} with {len(drawn)} regions is not supported")
    return regions.read(drawn[0])
