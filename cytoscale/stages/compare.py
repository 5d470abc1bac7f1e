"""`compare`: test each population's abundance and marker medians between groups of subjects."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.errors import InputError, listing
from cytoscale.execution import Executor
from cytoscale.schema import Compare
from cytoscale.stages import populations
from cytoscale.stages.cluster_gates import gate_clusters
from cytoscale.stages.fitted import load_fitted
from cytoscale.stages.groups import read_design
from cytoscale.stats.design import Design
from cytoscale.stats.findings import benjamini_hochberg
from cytoscale.stats.measures import log_shares, trusted_medians
from cytoscale.store import Draft, Store, column_input, result_id

log = logging.getLogger(__name__)

FINDINGS_SHOWN = 5
DIRECTIONS = np.array(["lower", "level", "higher"])


def run(store: Store, options: Compare, executor: Executor) -> xr.Dataset:
    assigned = store.require("assign", options.name)
    clusters = store.load(assigned)
    kind = clusters.attrs["values"]["kind"]
    if options.values not in (None, kind):
        raise InputError(
            f"The clusters were assigned on {kind} values. Run `cytoscale assign --values "
            f"{options.values} --name NAME`, and compare with the same --name."
        )
    totals = clusters["count"].sum("cluster").to_series()
    design = read_design(store, options, totals > 0)
    gates = [gate_clusters(text, clusters) for text in dict.fromkeys(options.gates or [])]
    _check_labels([*map(str, clusters["cluster"].to_numpy()), *(gate.label for gate in gates)])
    if design.best_p > options.fdr:
        log.warning("With so few subjects, no p-value can fall below %.2g.", design.best_p)

    def compute(_: Draft) -> xr.Dataset:
        kinds = [populations.of_clusters(clusters)]
        if gates:
            values = load_fitted(store, "assign", None, options.model_copy(update={"values": kind}))
            labels = store.array("cluster", assigned)
            kinds.append(
                populations.of_cluster_gates(store, values.values, labels, gates, executor)
            )
        found = xr.concat(kinds, "population").assign_coords(
            sample=totals.index, marker=clusters["marker"]
        )
        units = _by_unit(found.sel(sample=design.by.index), totals, design, options)
        members = np.array([gate.members for gate in gates], bool).reshape(
            -1, clusters.sizes["cluster"]
        )
        return (
            units.assign(_tests(units, design, options))
            .assign(in_gate=(("gate", "cluster"), members))
            .assign_coords(
                gate=np.array([g.label for g in gates], str), cluster=clusters["cluster"]
            )
            .assign_attrs(_about(design, options) | {"values": clusters.attrs["values"]})
        )

    named = [options.by, options.paired, *(options.adjust or [])]
    columns = {"subject", "batch", "control", *(store.column(name).name for name in named if name)}
    inputs = [assigned, *map(column_input, columns)]
    return store.produce(result_id("compare", options.name), options.settings(), inputs, compute)


def describe(result: xr.Dataset) -> str:
    about, table = result.attrs, tables(result)["comparisons"]
    sizes = result["by"].to_series().value_counts().sort_index()
    who = listing(f"{n} {group}" for group, n in sizes.items()) if about["reference"] else ""
    details = [f"paired by {about['paired']}"] if about["paired"] else []
    details += [f"allowing for {listing(about['adjusted'])}"] if about["adjusted"] else []
    found = table[table["significant"]]
    summary = (
        f"Compared {len(set(result['subject'].to_numpy()))} "
        f"{'pairs' if about['paired'] else 'subjects'} by {about['by']}{who and f' ({who})'} with "
        f"a {', '.join([about['method'], *details])}. {len(found):,} of {len(table):,} tests are "
        f"discoveries at a false discovery rate of {about['fdr']:g}: "
        f"{(found['measure'] == 'abundance').sum():,} in abundance and "
        f"{(found['measure'] == 'median').sum():,} in medians."
    )
    shown = found.head(FINDINGS_SHOWN).itertuples()
    return "\n  ".join([summary, *(f"{row.finding}; q = {row.q:.2g}" for row in shown)])


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Return one row per test, the strongest first, and the clusters of each gate."""
    tests = {str(k): v.to_numpy() for k, v in result.items() if v.dims == ("test",)}
    about, which = result.attrs, tests["which_population"]
    is_median = tests["which_marker"] >= 0
    table = pd.DataFrame(
        {
            **{name: result[name].to_numpy()[which] for name in ("population", "name", "kind")},
            "measure": np.where(is_median, "median", "abundance"),
            "marker": np.where(is_median, result["marker"].to_numpy()[tests["which_marker"]], ""),
            "by": about["by"],
            "group": tests["group"],
            "reference": about["reference"],
            "direction": tests["direction"],
            "effect": tests["effect"],
            "fold": 2 ** np.where(is_median, np.nan, tests["effect"].clip(-1000, 1000)),
            **{name: tests[name] for name in ("n", "p", "q")},
            "significant": tests["q"] <= about["fdr"],
        }
    )
    table["finding"] = [_in_words(row) for row in table.itertuples()]
    table.attrs["fdr"] = about["fdr"]
    if not result.sizes["gate"]:
        return {"comparisons": table}
    members = result["in_gate"].to_series()
    return {"comparisons": table, "gated_clusters": members[members].index.to_frame(index=False)}


def _check_labels(labels: list[str]) -> None:
    if repeated := sorted({label for label in labels if labels.count(label) > 1}):
        raise InputError(
            f"Several populations are called {listing(repeated)}. Give each gate a label of its "
            "own that is not a cluster's number."
        )


def _by_unit(found: xr.Dataset, totals: pd.Series, design: Design, options: Compare) -> xr.Dataset:
    """Return what is tested: each unit's log2 shares and medians."""
    counts = found["count"].to_numpy()
    shares = log_shares(counts, totals[design.by.index].to_numpy())
    medians = trusted_medians(found["median"].to_numpy(), counts, options.min_cells)
    pooled = design.pool(medians.reshape(len(medians), -1)).reshape(-1, *medians.shape[1:])
    labels = {name: ("unit", column.tolist()) for name, column in design.units.items()}
    return (
        found.drop_dims("sample")
        .assign(labels)
        .assign(
            log2_share=(("unit", "population"), design.pool(shares)),
            median=(("unit", "population", "marker"), pooled.astype(np.float32)),
        )
    )


def _tests(units: xr.Dataset, design: Design, options: Compare) -> dict[str, tuple[str, NDArray]]:
    # Abundance is marker -1.
    values = np.dstack([units["log2_share"].to_numpy(), units["median"].to_numpy()])
    markers = np.arange(-1, units.sizes["marker"])
    wanted = {"both": slice(None), "abundance": slice(1), "medians": slice(1, None)}[
        options.measure
    ]
    values, markers = values[..., wanted], markers[wanted]
    findings = design.test(values.reshape(len(values), -1))

    p, effect = findings.p.ravel(), findings.effect.ravel()
    population, marker = np.indices((len(design.contrasts), *values.shape[1:]))[1:].reshape(2, -1)
    order = np.lexsort([-np.abs(effect), markers[marker] >= 0, p])[: np.isfinite(p).sum()]
    columns = {
        "which_population": population[order],
        "which_marker": markers[marker][order],
        "group": np.repeat(design.contrasts, findings.p.shape[1])[order],
        "direction": DIRECTIONS[findings.direction.ravel()[order].astype(int) + 1],
        "effect": effect[order],
        "n": findings.n.ravel()[order],
        "p": p[order],
        "q": benjamini_hochberg(p[order]),
    }
    return {name: ("test", column) for name, column in columns.items()}


def _about(design: Design, options: Compare) -> dict[str, Any]:
    adjusted = [column for column in (design.batches, *design.covariates) if column is not None]
    return {
        "by": design.by.name,
        "reference": design.reference,
        "method": design.method,
        "paired": "" if design.pairs is None else design.pairs.name,
        "adjusted": [column.name for column in adjusted if column.nunique() > 1],
        "fdr": options.fdr,
    }


def _in_words(row: Any) -> str:
    who = f"cluster {row.population}" if row.kind == "cluster" else row.population
    who += f" ({row.name})" if row.name != row.population else ""
    what = f"Median {row.marker} of {who}" if row.marker else f"The share of {who}"
    size = f"{row.effect:+.3g}" if row.marker else f"×{row.fold:.4g}"
    if not row.reference:
        return f"{what} is {row.direction} at higher {row.by}: {size} per unit"
    link = "and" if row.direction == "level" else "than"
    return f"{what} is {row.direction} for {row.by} {row.group} {link} for {row.reference}: {size}"
