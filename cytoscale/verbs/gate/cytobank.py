"""What Cytobank adds to Gating-ML, under `custom_info/cytobank`.

Its gates have no parents. A population is a Boolean gate, with a `gate_set_id`, that joins all the
gates above it. A gate that was tailored to a file or a population appears once more for each, with
the same `gate_id`.
"""

import json
import logging
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from cytoscale.errors import InputError
from cytoscale.verbs.gate.gating_ml import GateEntry
from cytoscale.verbs.gate.shapes import plot_edges, shape_or_reason
from cytoscale.verbs.gate.steps import on_scale
from cytoscale.verbs.gate.tree import Shape, unsupported
from cytoscale.wording import listing

log = logging.getLogger(__name__)

INFO = "{*}custom_info/{*}cytobank"
POPULATION_ID = "tailored_per_population_gateset_id"


class Condition(NamedTuple):
    """One of the conditions that all cells of a population meet."""

    key: str  # the id of a gate; of its first version, if it has several
    negated: bool


def populations(entries: dict[str, GateEntry]) -> dict[str, GateEntry]:
    """Return Cytobank's populations, with their names, parents and tailored gates."""
    experiment = Experiment(entries)
    if not experiment.population_ids:
        return {
            key: entries[key]._replace(name=_name(entries[key]), shape=experiment.shape(key, set()))
            for key in experiment.versions
        }
    by_population = {key: experiment.conditions(key) for key in experiment.population_ids.values()}
    found = {}
    for key, conditions in by_population.items():
        # The parent has most of the population's gates and no other. The order settles a tie.
        above = [other for other in by_population if set(by_population[other]) < set(conditions)]
        parent = max(
            above,
            key=lambda other: (
                len(by_population[other]),
                _starts_with(conditions, by_population[other]),
            ),
            default="",
        )
        shape = shape_or_reason(
            experiment.population, key, conditions, by_population.get(parent, [])
        )
        found[key] = GateEntry(entries[key].element, _name(entries[key]), parent, shape)
    if unused := experiment.unused():
        log.warning("Leaving out gates that no Cytobank population uses: %s.", listing(unused))
    return found


class Experiment:
    """`population_ids` is by number. `versions` has each gate's ids, under the first of them."""

    def __init__(self, entries: dict[str, GateEntry]) -> None:
        self.entries = entries
        self.population_ids = {_info(entry, "gate_set_id"): key for key, entry in entries.items()}
        self.population_ids.pop("", None)
        alike = defaultdict(list)
        for key, entry in entries.items():
            number = "" if "refs" in entry.shape else _info(entry, "gate_id")
            alike[(number, entry.quadrant) if number else key].append(key)
        self.versions: dict[str, list[str]] = {}
        for keys in alike.values():
            tailored = [key for key in keys if self._is_tailored(key)]
            untailored = [key for key in keys if key not in tailored]
            for key in untailored or tailored[:1]:
                self.versions[key] = list(dict.fromkeys([key, *tailored]))
        self._first = {key: first for first, keys in self.versions.items() for key in keys}

    def conditions(self, key: str, within: tuple[str, ...] = ()) -> list[Condition]:
        """Return the conditions of a gate or population, with those of its parents first."""
        entry = self.entries.get(key)
        if entry is None or key in within:
            return [Condition(key, False)]
        within += (key,)
        parents = [entry.parent] if entry.parent else []
        parents += [
            self.population_ids.get(number, f"pop_{number}") for number in _named_parents(entry)
        ]
        found = [condition for parent in parents for condition in self.conditions(parent, within)]
        if entry.shape["form"] != "and":
            return [*found, Condition(self._first[key], False)]
        for ref, negated in entry.shape["refs"]:
            if negated:
                found.append(Condition(self._first.get(ref, ref), True))
            else:
                found += self.conditions(ref, within)
        return list(dict.fromkeys(found))

    def population(
        self, key: str, conditions: list[Condition], inherited: list[Condition]
    ) -> Shape:
        """Return what a population adds to its parent, whose conditions are `inherited`."""
        entry = self.entries[key]
        number = _info(entry, "gate_set_id")
        if any(self._tailored_to(condition.key, {number}) for condition in inherited):
            raise InputError("it has its own version of a gate of its parent")
        if _is_misstated(entry, conditions, self.entries):
            raise InputError(f"the export leaves out part of {_expression(entry)!r}")
        # It may also refer to a version that was tailored to another population.
        refs = (self.entries[ref] for ref, _ in entry.shape.get("refs", []) if ref in self.entries)
        numbers = {number, *(_info(ref, POPULATION_ID) for ref in refs)} - {""}
        return self._all_of(
            [condition for condition in conditions if condition not in inherited], numbers, ()
        )

    def shape(self, key: str, population: set[str]) -> Shape:
        """Return a gate, with its versions for single files.

        A version that was tailored to one of the numbers in `population` comes before the usual.
        """
        for_all = [
            version
            for version in self.versions[key]
            if not _info(self.entries[version], POPULATION_ID)
        ]
        by_file = {
            _file(self.entries[version]): shape_or_reason(_as_plotted, self.entries[version])
            for version in self._tailored_to(key, population) or for_all
        }
        usual = by_file.pop("", unsupported("it was drawn only for other files or populations"))
        return usual | {"tailored": by_file} if by_file else usual

    def unused(self) -> list[str]:
        """Return the names of the gates that no population is made from."""
        used = {ref for entry in self.entries.values() for ref, _ in entry.shape.get("refs", [])}
        used |= {entry.parent for entry in self.entries.values()}
        used |= set(self.population_ids.values())
        elements = {self.entries[self._first[key]].element for key in used & self.entries.keys()}
        gates = (self.entries[key] for key in self.versions)
        names = (
            _info(entry, "name") or entry.name for entry in gates if entry.element not in elements
        )
        return list(dict.fromkeys(names))

    def _all_of(
        self, conditions: list[Condition], population: set[str], within: tuple[str, ...]
    ) -> Shape:
        if len(conditions) == 1 and not conditions[0].negated:
            return self._inlined(conditions[0].key, population, within)
        parts = [[self._inlined(key, population, within), negated] for key, negated in conditions]
        return {"form": "and", "parts": parts}

    def _inlined(self, key: str, population: set[str], within: tuple[str, ...]) -> Shape:
        """Return a gate with shapes in place of the gates that it refers to."""
        if key not in self.entries:
            raise InputError(f"it refers to {key}, which the file does not have")
        if key in within:
            raise InputError("it is defined by itself")
        shape = self.entries[key].shape
        if "refs" not in shape:
            return self.shape(key, population)
        within += (key,)
        if shape["form"] == "and":
            return self._all_of(self.conditions(key), population, within)
        parts = [
            [self._all_of(self.conditions(ref), population, within), negated]
            for ref, negated in shape["refs"]
        ]
        return {"form": shape["form"], "parts": parts}

    def _is_tailored(self, key: str) -> bool:
        return bool(_file(self.entries[key]) or _info(self.entries[key], POPULATION_ID))

    def _tailored_to(self, key: str, population: set[str]) -> list[str]:
        keys = self.versions.get(key, [])
        return [
            version for version in keys if _info(self.entries[version], POPULATION_ID) in population
        ]


def _info(entry: GateEntry, name: str) -> str:
    return entry.element.findtext(f"{INFO}/{{*}}{name}", "").strip()


def _name(entry: GateEntry) -> str:
    name = _info(entry, "name")
    if name and entry.quadrant is not None:
        return f"{name} {entry.quadrant + 1}"
    return name or entry.name


def _file(entry: GateEntry) -> str:
    """Return the file that a gate was tailored to, or "" if it is for all."""
    if _info(entry, "tailored") == "false":
        return ""
    number = _info(entry, "fcs_file_id")
    if name := _info(entry, "fcs_file_filename"):
        return name
    return f"file number {number}" if number else ""


def _definition(entry: GateEntry) -> dict[str, Any]:
    return json.loads(_info(entry, "definition") or "{}")


def _starts_with(conditions: list[Condition], first: list[Condition]) -> bool:
    return conditions[: len(first)] == first


def _expression(entry: GateEntry) -> str:
    """Return a population as Cytobank words it, such as "pop_2 AND gate_5 AND NOT gate_6"."""
    found = re.search(r'"booleanExpression"\s*:\s*"([^"]*)"', _info(entry, "definition"))
    return found[1] if found else ""


def _named_parents(entry: GateEntry) -> list[str]:
    """Return the populations that the expression requires. The Boolean gate may omit them."""
    outermost = re.sub(r"\(.*\)", "group", _expression(entry))
    if "OR" in outermost:
        return []
    return re.findall(r"(?:^|AND\s+)pop_(\d+)", outermost)


def _is_misstated(
    entry: GateEntry, conditions: list[Condition], entries: dict[str, GateEntry]
) -> bool:
    """Whether the expression has an OR or a NOT, and yet the Boolean gate is a plain AND."""
    if not re.search("OR|NOT", _expression(entry)):
        return False
    return not any(negated or "refs" in entries[key].shape for key, negated in conditions)


def _as_plotted(entry: GateEntry) -> Shape:
    """Return a gate whose axes end where its plot did, and count time in the file's ticks."""
    if "axes" not in entry.shape:
        return entry.shape
    plot = _definition(entry).get("scale", {})
    sides = [plot["x"], plot.get("y", {})] if "x" in plot else [plot, {}]
    # A quadrant's sides are open already, and need not be in the plot's order.
    limits = sides if entry.quadrant is None else []
    axes = [axis | {"time_gain": 1.0} for axis in entry.shape["axes"]]
    for axis, side in zip(axes, limits, strict=False):
        if side.get("min", np.inf) < side.get("max", -np.inf):
            edges = on_scale(axis["scale"], np.array([side["min"], side["max"]], float))
            axis["ends"] = plot_edges(*edges.tolist())
    return entry.shape | {"axes": axes}
