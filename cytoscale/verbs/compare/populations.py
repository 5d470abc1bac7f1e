"""What `compare` tests: the cell types, the clusters, rules on them, and the store's gates."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.cell_columns import CellColumn, is_current, variable_column, variable_names
from cytoscale.data.cell_types import TypeTree
from cytoscale.data.cluster_names import load_result
from cytoscale.data.cluster_rules import ClusterGate, gate_clusters
from cytoscale.data.gates import (
    Mask,
    choose_gate,
    current_masks,
    find_mask,
    gate_paths,
    gates_to_test,
    match_path,
    type_names,
)
from cytoscale.data.layers import choose_layer
from cytoscale.data.marker_classes import state_markers
from cytoscale.data.metadata.selection import choose_samples
from cytoscale.data.populations import (
    STATISTICS,
    MarkerReader,
    MedianTable,
    PopulationCounter,
    by_population,
    labelled,
)
from cytoscale.data.rules import looks_like_rule
from cytoscale.data.saved_fits import load_fit
from cytoscale.data.values import (
    Values,
    common_markers,
    find_markers,
    lacking,
    transform_of,
    values_of,
)
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.store import Store
from cytoscale.verbs.compare.cell_types import ComparedTypes
from cytoscale.verbs.compare.options import Compare
from cytoscale.wording import listing, suggestion

log = logging.getLogger(__name__)

KINDS = ("types", "clusters", "gates")


class WantedPopulations(NamedTuple):
    """What --populations and --gates ask for. Left to itself, `compare` takes what there is."""

    annotation: str  # the id of the result of `annotate`, or "" if no type is wanted
    types: list[str] | None  # None for all
    all_clusters: bool
    numbers: list[str]  # of single clusters
    rules: list[str]
    all_gates: bool
    gates: list[str]
    variables: list[str]  # the user's own, whose labels are populations

    @classmethod
    def of(cls, store: Store, options: Compare) -> "WantedPopulations":
        paths = gate_paths(store, options.name)
        terms = list(dict.fromkeys(options.populations or []))
        variables = [term for term in terms if term in variable_names(store)]
        singles = [term for term in terms if term not in (*KINDS, *variables)]
        numbers = [term for term in singles if term.isdecimal() and term not in paths]
        gates = [term for term in singles if term not in numbers and match_path(term, paths)]
        others = [term for term in singles if term not in (*numbers, *gates)]
        types = [_type_called(store, term, options.name) for term in others]
        texts = list(dict.fromkeys(options.gates or []))
        rules = [text for text in texts if looks_like_rule(text) and not match_path(text, paths)]
        gates += [text for text in texts if text not in rules]
        if not terms:
            found = store.find("annotate", options.name)
            annotation = found if found and is_current(store, found) else ""
            has_clusters = rules or not (paths or annotation) or store.find("assign", options.name)
            return cls(annotation, None, bool(has_clusters), [], rules, not gates, gates, [])
        return cls(
            store.require("annotate", options.name) if types or "types" in terms else "",
            None if "types" in terms else types,
            "clusters" in terms,
            numbers,
            rules,
            "gates" in terms and not gates,
            gates,
            variables,
        )

    @property
    def needs_clusters(self) -> bool:
        return bool(self.all_clusters or self.numbers or self.rules)


class ComparedPopulations(NamedTuple):
    values: Values
    samples: list[str]  # that are chosen, and have cells to compare
    markers: list[str]  # whose medians are tested
    types: ComparedTypes | None
    assigned: str  # the id of the result of `assign`, or "" if no cluster is compared
    clusters: xr.Dataset
    numbers: list[str]  # of the clusters that are tested
    cluster_gates: list[ClusterGate]
    gates: list[Mask]
    parents: list[Mask | None]
    variables: list[CellColumn]

    @classmethod
    def of(cls, store: Store, options: Compare) -> "ComparedPopulations":
        wanted = WantedPopulations.of(store, options)
        samples = choose_samples(store, options.samples)
        if wanted.needs_clusters:
            assigned = store.require("assign", options.name, otherwise="add gates to compare")
            clusters = load_result(store, assigned)
            values = _values_of_clusters(store, clusters, options)
            has_cells = (values.n_cells(store) > 0) & clusters["count"].any("cluster").to_series()
        else:
            assigned = ""
            clusters = xr.Dataset()
            values = _values_of_gates(store, options, samples, wanted.annotation)
            has_cells = values.n_cells(store) > 0

        chosen = {m.path: m for m in (find_mask(store, n, options.name) for n in wanted.gates)}
        every = gates_to_test(store, values.gate, options.name) if wanted.all_gates else []
        gates = [*chosen.values(), *every]
        variables = [_labels_of(store, name) for name in wanted.variables]
        types = None
        if wanted.annotation:
            types = ComparedTypes.of(store, wanted.annotation, wanted.types, values.gate)
        if not (types or gates or assigned or variables):
            raise InputError(
                "No current gate can be compared among these cells. Run `cytoscale gate` to add or "
                "refresh some, `cytoscale annotate` for cell types, or `cytoscale template` and "
                "`cytoscale assign` for clusters."
            )
        masks = current_masks(store, options.name) | chosen
        cluster_gates = [gate_clusters(text, clusters) for text in wanted.rules]
        numbers = _cluster_numbers(clusters, wanted)
        _check_labels([*numbers, *(g.label for g in cluster_gates), *(g.path for g in gates)])
        samples = [sample for sample in samples if has_cells[sample]]
        return cls(
            values,
            samples,
            _markers_to_test(store, values.kind, samples, options.markers),
            types,
            assigned,
            clusters,
            numbers,
            cluster_gates,
            gates,
            [masks.get(gate.parent) for gate in gates],
            variables,
        )

    @property
    def inputs(self) -> list[str]:
        masks = filter(None, [*self.gates, *self.parents])
        own = [*self.values.inputs, *(name for mask in masks for name in mask.inputs)]
        own += [column.array.result for column in self.variables]
        own += [self.types.array.result] if self.types else []
        own += [self.assigned, *self.clusters.attrs.get("named_by", [])] if self.assigned else []
        return own

    def measure(
        self, store: Store, samples: pd.Index, table: MedianTable, executor: Executor
    ) -> xr.Dataset:
        """Return every population in these samples, the cell types first, and fill the table."""
        reader = MarkerReader.of(store, self.values, self.markers)
        counter = PopulationCounter(store, reader, list(samples), executor, table)
        kinds = self._of_clusters(counter) if self.assigned else []
        if self.gates:
            kinds.append(counter.cell_gates(self.gates, self.parents))
        kinds += map(counter.labels, self.variables)
        if self.types:
            taken = {label for kind in kinds for label in kind.indexes["population"]}
            kinds.insert(0, self.types.measure(counter, taken))
        kinds = [kind.sel(sample=samples) for kind in kinds]
        return xr.concat(kinds, "population").assign_coords(marker=np.array(self.markers, str))

    def gated_clusters(self) -> xr.Dataset:
        numbers = np.asarray(self.clusters.get("cluster", np.zeros(0, int)))
        labels = np.array([gate.label for gate in self.cluster_gates], str)
        members = np.array([gate.members for gate in self.cluster_gates], bool)
        return xr.Dataset(
            {"in_gate": (("gate", "cluster"), members.reshape(len(labels), len(numbers)))},
            coords={"gate": labels, "cluster": numbers},
        )

    def _of_clusters(self, counter: PopulationCounter) -> list[xr.Dataset]:
        clusters = self.clusters
        labels = counter.store.array("cluster", self.assigned)
        is_measured = (
            self.values.provenance()["gate"] == clusters.attrs["values"]["gate"]
            and set(STATISTICS) <= set(clusters)
            and set(self.markers) <= set(clusters["marker"].to_numpy())
        )
        if is_measured:
            rows = counter.table.add_stored(clusters)
            found = by_population(counter.store.sheet.index, clusters["count"].to_numpy(), rows)
        else:
            found = counter.clusters(labels, clusters.sizes["cluster"])
        numbers = clusters["cluster"].to_numpy().astype(str).tolist()
        found = labelled(found, "cluster", numbers, clusters["name"].to_numpy().tolist())
        kinds = [found.sel(population=self.numbers)]
        if self.cluster_gates:
            kinds.append(counter.cluster_gates(labels, self.cluster_gates))
        whole = found["count"].sum("population")
        return [kind.assign(whole=whole.broadcast_like(kind["count"])) for kind in kinds]


def _type_called(store: Store, term: str, name: str | None) -> str:
    result = store.find("annotate", name)
    if result and (found := TypeTree.of(store.load(result)).find(term)):
        return found
    known = [*KINDS, *gate_paths(store, name), *type_names(store, name)]
    raise InputError(
        f"There is no population {term!r}.{suggestion(term, known)} Give --populations the word "
        "types, clusters or gates, a cluster's number, or the name of a cell type, of a gate or of "
        "your own labels."
    )


def _labels_of(store: Store, name: str) -> CellColumn:
    column = variable_column(store, name)
    if not column.labels:
        raise InputError(
            f"{name} holds numbers, and so no populations. Add a gate such as {name}>0.5, and "
            "compare that."
        )
    return column


def _values_of_clusters(store: Store, clusters: xr.Dataset, options: Compare) -> Values:
    kind = clusters.attrs["values"]["kind"]
    if options.values not in (None, kind):
        raise InputError(
            f"The clusters were assigned on {kind} values. Run `cytoscale assign --values "
            f"{options.values} --name NAME`, and compare with the same --name."
        )
    return load_fit(store, "assign", None, options.model_copy(update={"values": kind})).values


def _values_of_gates(store: Store, options: Compare, samples: list[str], annotation: str) -> Values:
    """Return the markers that all the samples have. A cell must have those to be counted."""
    kind = choose_layer(store, options.values)
    markers = common_markers(store, samples, kind)
    values = values_of(store, kind, markers, transform_of(store.panel.loc[markers]))
    gate = options.gate
    if annotation and not gate and (annotated := store.load(annotation).attrs["values"]["gate"]):
        gate = annotated["path"]  # as with clusters, the other cells have no part
    return values.within(choose_gate(store, gate, options.name, in_every_sample=False))


def _markers_to_test(
    store: Store, kind: str, samples: list[str], wanted: list[str] | None
) -> list[str]:
    """Return those that some of the samples have. Each is tested in the samples that have it."""
    markers = find_markers(store, wanted or state_markers(store), samples=[])
    is_lacking = lacking(store, kind, samples)[markers]
    absent = [marker for marker in markers if samples and is_lacking[marker].all()]
    if wanted and absent:
        raise InputError(
            f"None of the samples to compare is stained for {listing(absent)}. "
            "Choose other --markers or --samples."
        )
    markers = [marker for marker in markers if marker not in absent]
    if partly := [marker for marker in markers if is_lacking[marker].any()]:
        log.warning("Some samples lack %s, and are left out of those tests.", listing(partly, 20))
    return markers


def _cluster_numbers(clusters: xr.Dataset, wanted: WantedPopulations) -> list[str]:
    numbers = np.asarray(clusters.get("cluster", [])).astype(str).tolist()
    if unknown := [number for number in wanted.numbers if number not in numbers]:
        raise InputError(
            f"There is no cluster {listing(unknown)}. Give --populations numbers from 1 to "
            f"{len(numbers)}."
        )
    return [number for number in numbers if wanted.all_clusters or number in wanted.numbers]


def _check_labels(labels: list[str]) -> None:
    if repeated := sorted({label for label in labels if labels.count(label) > 1}):
        raise InputError(
            f"Several populations are called {listing(repeated)}. Give each gate a label of its "
            "own that is not a cluster's number."
        )
