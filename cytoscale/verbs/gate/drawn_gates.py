"""From the shapes that gate files drew to tests of each sample's cells."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.layers import RAW, layer_array
from cytoscale.errors import InputError
from cytoscale.inputs.sources import Source, open_source
from cytoscale.locations import stamp_of
from cytoscale.store import Block, Store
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


@dataclass(frozen=True, eq=False)
class _FileEvents:
    """A sample's events as they were measured."""

    source: Source

    def read(self, block: Block) -> NDArray[np.float32]:
        return self.source.read(block.start, block.stop)


class _TestBuilder:
    """Makes one sample's tests."""

    def __init__(self, store: Store, tree: Tree, sample: str, files: dict[str, list[str]]) -> None:
        self.array = layer_array(store, RAW)
        time_columns = np.flatnonzero(store.panel["role"] == "time").tolist()
        self.origin = store.origins[sample]
        self.markers = store.panel.index
        self.channels = Channels(self.origin, tree.matrices, time_columns)
        self.files = files

    @cached_property
    def _measured(self) -> Channels:
        return Channels(self.origin.as_measured(), self.channels.matrices, [])

    @cached_property
    def _file(self) -> "_FileEvents":
        if stamp_of(self.origin.path) != self.origin.stamp[:2]:
            raise InputError(
                "it needs the values from before compensation, and the FCS file is gone or has "
                "changed (restore it and ingest again, or draw the gate on an export)"
            )
        return _FileEvents(open_source(*self.origin.address))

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
        return Region(axes, shape["form"], shape["numbers"], outside)

    def _axis(self, axis: dict) -> Axis:
        if axis["scale"]:
            flowkit_scale(*axis["scale"])  # FlowKit loads once, before threads ask for it
        # Release 0.1.0 kept neither a time gain nor ends.
        gain = axis.get("time_gain")
        is_stored = all(self.channels.is_stored(name, axis["matrix"]) for name in axis["channels"])
        channels = self.channels if is_stored else self._measured
        mixes = tuple(channels.mix(name, axis["matrix"], gain) for name in axis["channels"])
        columns = [mix.columns[int(np.argmax(np.abs(mix.weights)))] for mix in mixes]
        if is_stored:
            labels = self.markers[columns]
        else:
            markers = dict(zip(self.channels.names, self.markers[self.origin.columns], strict=True))
            labels = [markers.get(channels.names[at], channels.names[at]) for at in columns]
        return Axis(
            self.array if is_stored else self._file,
            " / ".join(labels),
            mixes,
            tuple(axis["ratio"] or ()),
            tuple(axis["scale"] or ()),
            tuple(axis.get("ends", (None, None))),
        )
