"""From the shapes that gate files drew to tests of each sample's cells."""

import logging
from collections import defaultdict

import numpy as np

from cytoscale.data.layers import RAW, layer_array
from cytoscale.errors import InputError
from cytoscale.store import Store
from cytoscale.verbs.gate.channels import Channels
from cytoscale.verbs.gate.files import require_flowkit
from cytoscale.verbs.gate.sample_matching import match_files
from cytoscale.verbs.gate.steps import Axis, Boolean, Earlier, Region, Test, flowkit_scale
from cytoscale.verbs.gate.tree import Shape, Tree
from cytoscale.wording import listing

log = logging.getLogger(__name__)


def drawn_tests(store: Store, tree: Tree) -> dict[str, dict[str, Test | str]]:
    """Return, by path and sample, each drawn gate's test or the reason that it has none."""
    tests: dict[str, dict[str, Test | str]] = {
        path: {} for path, gate in tree.gates.items() if gate.drawings
    }
    if not tests:
        return tests
    require_flowkit("Applying the store's gate files")
    files = _tailored_files(store, tree)
    for sample in store.sheet.index:
        builder = _TestBuilder(store, tree, sample, files[sample])
        for path in tests:
            drawing = tree.gates[path].drawing(sample)
            if not drawing:
                continue
            _, shape_key, _ = drawing
            try:
                tests[path][sample] = builder.test(tree.shapes[shape_key])
            except InputError as error:
                tests[path][sample] = str(error)
    return tests


def _tailored_files(store: Store, tree: Tree) -> dict[str, dict[str, list[str]]]:
    """Return, by sample, the tailored files that it matches, each with all of its matches."""
    shapes = (shape for path in tree.gates for shape in tree.shapes_of(path))
    tailored_to = {file for shape in shapes for file in shape.get("tailored", {})}
    matches = match_files(store, sorted(tailored_to))
    if unknown := [file for file, samples in matches.items() if not samples]:
        log.warning(
            "Gates were tailored to files that are not in the store: %s. "
            "If one was renamed, its sample gets the untailored gates.",
            listing(unknown),
        )
    files: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for file, samples in matches.items():
        for sample in samples:
            files[sample][file] = samples
    return files


class _TestBuilder:
    """Makes one sample's tests."""

    def __init__(self, store: Store, tree: Tree, sample: str, files: dict[str, list[str]]) -> None:
        self.array = layer_array(store, RAW)
        time_columns = np.flatnonzero(store.panel["role"] == "time").tolist()
        self.channels = Channels(store.origins[sample], tree.matrices, time_columns)
        self.files = files

    def test(self, shape: Shape) -> Test:
        if files := sorted(self.files.keys() & shape.get("tailored", {}).keys()):
            if len(files) > 1 or len(self.files[files[0]]) > 1:
                raise InputError(f"it is tailored to {listing(files)}, and the names are ambiguous")
            shape = shape["tailored"][files[0]]
        if "reason" in shape:
            raise InputError(shape["reason"])
        if "refs" in shape:
            return Boolean(
                shape["form"], [(Earlier(path), negated) for path, negated in shape["refs"]]
            )
        if "parts" in shape:
            return Boolean(
                shape["form"], [(self.test(part), negated) for part, negated in shape["parts"]]
            )
        axes = [self._axis(axis) for axis in shape["axes"]]
        outside = shape.get("outside", False)
        return Region(self.array, axes, shape["form"], shape["numbers"], outside)

    def _axis(self, axis: dict) -> Axis:
        if axis["scale"]:
            flowkit_scale(*axis["scale"])  # FlowKit loads once, before threads ask for it
        # Release 0.1.0 kept neither a time gain nor ends.
        gain = axis.get("time_gain")
        return Axis(
            tuple(self.channels.mix(name, axis["matrix"], gain) for name in axis["channels"]),
            tuple(axis["ratio"] or ()),
            tuple(axis["scale"] or ()),
            tuple(axis.get("ends", (None, None))),
        )
