"""`compare`: test each population's abundance and marker medians between groups of subjects."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.data.losses import warn_of_losses
from cytoscale.data.metadata.batches import handling_inputs
from cytoscale.data.metadata.selection import choosing_columns
from cytoscale.data.populations import MedianTable
from cytoscale.data.registration.consensus import check_balance
from cytoscale.execution import Executor
from cytoscale.kernels.medians import Medians
from cytoscale.stats.chunks import column_chunks
from cytoscale.stats.design import Design, Question
from cytoscale.stats.family import Family, compare_family
from cytoscale.store import Draft, Store, column_input, result_id
from cytoscale.store.large_arrays import Places, lazy_array
from cytoscale.verbs.compare.cell_types import TYPE
from cytoscale.verbs.compare.design import read_design
from cytoscale.verbs.compare.findings import priorities
from cytoscale.verbs.compare.options import Compare
from cytoscale.verbs.compare.populations import ComparedPopulations

METHOD = "moderated linear model"
DIRECTIONS = np.array(["lower", "level", "higher"])


def run(store: Store, options: Compare, executor: Executor) -> xr.Dataset:
    populations = ComparedPopulations.of(store, options)
    design = read_design(store, options, populations.samples)
    warn_of_losses(store, options.name, options.by, design.subjects.index)

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        table = MedianTable(populations.markers, options.min_cells)
        found = populations.measure(store, design.subjects.index, table, resumable)
        tests = _test(found, table, design, options, executor.workers)
        units = _by_unit(found, table, design)
        tests["priority"] = priorities(store, populations.values, found, units, tests)
        return (
            units.assign(_as_variables(tests, design))
            .assign(populations.gated_clusters())
            .assign_attrs(_about(design, options) | {"values": populations.values.provenance()})
        )

    tested = [name for name in (options.by, options.interaction) if name]
    named = [*tested, options.paired, *(options.adjust or [])]
    columns = {"subject", "control", *(store.column(name).name for name in named if name)}
    inputs = [
        *populations.inputs,
        *map(column_input, columns),
        *handling_inputs(store),
        *choosing_columns(store, options.samples),
        *check_balance(store, populations.inputs, tested),
    ]
    settings = options.settings() | {"method": METHOD, "markers": populations.markers}
    return store.produce(result_id("compare", options.name), settings, set(inputs), compute)


def _test(
    found: xr.Dataset, table: MedianTable, design: Design, options: Compare, workers: int
) -> pd.DataFrame:
    """Test the cell types as one family and then the rest, which would bury them, as another."""
    is_type = found["kind"].to_numpy() == TYPE
    parts = []
    for places, are_types in (np.flatnonzero(is_type), True), (np.flatnonzero(~is_type), False):
        if not len(places):
            continue
        own = found.isel(population=slice(places[0], places[-1] + 1))
        cells = table.medians(own["count"].to_numpy(), own["row"].to_numpy())
        totals = own["whole"].to_numpy()
        family = Family(cells, totals, options.measure, options.min_cells, even_measures=are_types)
        tests = compare_family(design, family, workers)
        parts.append(tests.assign(population=tests["population"] + places[0]))
    return pd.concat(parts, ignore_index=True)


def _by_unit(found: xr.Dataset, table: MedianTable, design: Design) -> xr.Dataset:
    """Return each unit's log2 shares and medians, for figures."""
    counts = found["count"].to_numpy()
    wholes = found["whole"].to_numpy()
    proportions = np.empty((len(design.units), counts.shape[1]))
    log_shares = np.empty(proportions.shape)
    for part in column_chunks(counts.shape):
        whole = pd.DataFrame(wholes[:, part]).replace(0, np.nan)
        own = counts[:, part] / whole
        proportions[:, part] = _averaged(own.to_numpy(), design.unit_of)
        # Half a cell of a typical sample gives an absent population a place on a logarithmic axis.
        shares = np.log2(own + 0.5 / whole.median())
        log_shares[:, part] = _averaged(shares.to_numpy(), design.unit_of)
    cells = table.medians(counts, found["row"].to_numpy())
    shape = (*proportions.shape, len(table.markers))
    medians = lazy_array(shape, np.float32, partial(_unit_medians, cells, design.unit_of))
    labels = {name: ("unit", column.tolist()) for name, column in design.units.items()}
    units = found.drop_dims("sample").assign(labels)
    return units.assign(
        proportion=(("unit", "population"), proportions),
        log2_share=(("unit", "population"), log_shares),
        median=(("unit", "population", "marker"), medians),
    )


def _unit_medians(
    cells: Medians, unit_of: np.ndarray, units: Places, populations: Places, markers: Places
) -> np.ndarray:
    samples = np.flatnonzero(np.isin(unit_of, units))
    means = _averaged(cells.median[np.ix_(samples, populations, markers)], unit_of[samples])
    return means[np.searchsorted(np.unique(units), units)]


def _averaged(values: np.ndarray, unit_of: np.ndarray) -> np.ndarray:
    """Return the mean of each unit's samples, in the order of the units."""
    units, first_samples = np.unique(unit_of, return_index=True)
    if len(units) == len(values):
        return values[first_samples]
    rows = pd.DataFrame(values.reshape(len(values), -1)).groupby(unit_of).mean()
    return rows.to_numpy().reshape(len(rows), *values.shape[1:])


def _as_variables(tests: pd.DataFrame, design: Design) -> dict[str, tuple[str, np.ndarray]]:
    questions = np.array(list(design.contrasts), str)[tests["question"]]
    columns = {
        "which_population": tests["population"],
        "which_marker": tests["marker"],
        **dict(zip(Question._fields, questions.T, strict=True)),
        "direction": DIRECTIONS[np.sign(tests["effect"]).astype(int) + 1],
        "effect_low": tests["effect"] - tests["margin"],
        "effect_high": tests["effect"] + tests["margin"],
        **{name: tests[name] for name in ("effect", "n", "p", "q", "priority")},
    }
    return {name: ("test", np.asarray(column)) for name, column in columns.items()}


def _about(design: Design, options: Compare) -> dict[str, Any]:
    adjusted = [c for c in (design.batches, *design.sites, *design.covariates) if c is not None]
    crossed = design.interaction
    return {
        "by": design.by.column.name,
        "reference": design.by.order[0] if design.by.order else "",
        "interaction": crossed.column.name if crossed else "",
        "levels": list(crossed.order) if crossed else [],
        "groups": list(design.by.order),
        "method": METHOD,
        "subjects": design.subjects.name,
        "paired": "" if design.pairs is None else design.pairs.name,
        "adjusted": [column.name for column in adjusted if column.nunique() > 1],
        "fdr": options.fdr,
    }
