"""Cell types as populations: each as a proportion of all cells, and of its parent."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cell_types import TypeTree
from cytoscale.data.gates import Mask
from cytoscale.data.populations import PopulationCounter, labelled
from cytoscale.store import CellArray, Store

TYPE = "type"  # their `kind` of population
# In the whole cohort. A test of fewer can show nothing, and costs the others power.
FEWEST_CELLS = 10


class ComparedTypes(NamedTuple):
    tree: TypeTree
    array: CellArray
    rows: list[int]  # of the tested types, in the tree
    whole: int | None  # the row of the type that the comparison is limited to
    told: NDArray[np.bool_]  # (samples, types): whether a sample's markers can tell a type

    @classmethod
    def of(
        cls, store: Store, result: str, names: Collection[str] | None, limit: Mask | None
    ) -> "ComparedTypes":
        """Choose the named types, or all that have enough cells and lie within `limit`."""
        annotation = store.load(result)
        tree = TypeTree.of(annotation)
        array = store.array("cell_type", result)
        is_wanted = annotation["count"].sum("sample").to_numpy() >= FEWEST_CELLS
        whole = tree.names.index(limit.path) if limit and limit.array == array else None
        if names is not None:
            is_wanted = np.isin(tree.names, list(names))
        elif whole is not None:
            is_wanted &= tree.members()[whole]
        return cls(
            tree, array, np.flatnonzero(is_wanted).tolist(), whole, annotation["told"].to_numpy()
        )

    def measure(self, counter: PopulationCounter, taken: Collection[str]) -> xr.Dataset:
        """`taken` has the labels of other populations, such as a gate that is called T cells."""
        members = self.tree.members()
        parents = [self.tree.parents[row] - 1 for row in self.rows]
        # Within a type, a proportion of that type is a proportion of all cells already.
        children = [
            place
            for place, (row, parent) in enumerate(zip(self.rows, parents, strict=True))
            if parent >= 0 and self.whole not in (row, parent)
        ]
        wholes = [*(members[parents[place]] for place in children), np.ones(len(members), bool)]
        found, totals = counter.cell_types(self.array, members[self.rows], np.array(wholes))

        def unique(label: str) -> str:
            return f"{label} (type)" if label in taken else label

        names = [self.tree.names[row] for row in self.rows]
        of_all = labelled(found, TYPE, list(map(unique, names)), names)
        told = self.told[:, self.rows]  # elsewhere, a count of zero is no measurement
        of_all["whole"] = of_all["count"].copy(data=totals[:, -1:] * told)

        parent_names = [self.tree.names[parents[place]] for place in children]
        labels = [
            unique(f"{names[place]} of {parent}")
            for place, parent in zip(children, parent_names, strict=True)
        ]
        of_parent = of_all.isel(population=children).assign_coords(population=np.array(labels, str))
        of_parent["parent"] = "population", np.array(parent_names, str)
        both_told = told[:, children] & self.told[:, [parents[place] for place in children]]
        of_parent["whole"] = of_parent["count"].copy(data=totals[:, :-1] * both_told)
        of_parent["row"] = xr.zeros_like(of_parent["row"])  # the same medians are tested once
        return xr.concat([of_all, of_parent], "population")
