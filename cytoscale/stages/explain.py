"""`explain`: each cell's effect on its sample's score, and the population that raises it."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.cnn.delta_y import expected_delta_y
from cytoscale.cnn.network import Ensemble
from cytoscale.cnn.population import Population, find_population
from cytoscale.cnn.rules import Rule, in_words, inside
from cytoscale.cnn.tree import Node, Term
from cytoscale.execution import Executor
from cytoscale.kernels.transform import Cells
from cytoscale.schema import Explain
from cytoscale.stages.draws import draw_cells, equal_shares
from cytoscale.stages.fitted import load_fitted
from cytoscale.stages.model import ensemble_of, outcome_attrs, pool_samples
from cytoscale.stages.values import Values
from cytoscale.store import Block, CellArray, Draft, Store, column_input, result_id

TREE_CELLS = 200_000


class _Job(NamedTuple):
    """All that a worker needs to explain any block."""

    values: Values
    ensemble: Ensemble
    pools: dict[str, NDArray[np.float64]]
    rules: dict[str, Rule]
    delta_y: CellArray
    population: CellArray


def run(store: Store, options: Explain, executor: Executor) -> xr.Dataset:
    model, values, settings, inputs = load_fitted(store, "train", options.model, options)

    def compute(draft: Draft) -> xr.Dataset:
        ensemble, batches = ensemble_of(model), store.batches()
        pools = pool_samples(store, values, ensemble, executor)
        draws = _draw_batches(store, values, executor, options.seed)
        found = find_population(ensemble, np.stack(list(pools.values())), draws)

        rules = {sample: found.rule_of_batch.get(batches[sample], found.rule) for sample in pools}
        arrays = draft.cell_array("delta_y", "float32"), draft.cell_array("population", "int8")
        work = partial(_explain_block, _Job(values, ensemble, pools, rules, *arrays))
        counts = executor.per_sample("Explaining", work, store.blocks())
        tally = pd.DataFrame.from_dict(counts, "index", columns=["inside", "usable"])
        tally = tally.reindex(batches.index, fill_value=0)
        return xr.Dataset(
            {
                "count": ("sample", tally["inside"].to_numpy()),
                "share": ("sample", (tally["inside"] / tally["usable"]).to_numpy()),
                **_rule_variables(found, values.markers),
                **_tree_variables(found.tree, values.markers),
            },
            coords={"sample": batches.index, "batch": list(found.rule_of_batch)},
            attrs={
                **outcome_attrs(model),
                "rule": in_words(found.rule, values.markers),
                "values": values.provenance(),
            },
        )

    inputs = [*inputs, column_input("batch")]
    return store.produce(result_id("explain", options.name), settings, inputs, compute)


def describe(result: xr.Dataset) -> str:
    about = result.attrs
    meaning = f"{about['outcome']} = {about['positive']}"
    if not about["rule"]:
        return f"Found each cell's ΔY, but no population that raises the score for {meaning}."
    lines = [
        f"The population that raises the score for {meaning} is {about['rule']}: "
        f"{int(result['count'].sum()):,} cells, {result['share'].median().item():.2%} of the "
        f"median sample. Its cutoffs, on transformed {about['values']['kind']} values:"
    ]
    for index in range(result.sizes["term"]):
        term = result.isel(term=index)
        text = _inequality(*(term[name].item() for name in ("marker", "above", "common_cutoff")))
        if result.sizes["batch"] > 1:
            text += f" ({term['cutoff'].min():.4g} to {term['cutoff'].max():.4g} by batch)"
        lines.append(text)
    return "\n  ".join(lines)


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    cutoffs = result[["marker", "above", "cutoff"]].to_dataframe(["batch", "term"])
    tree = result[[name for name in result if str(name).startswith("node_")]].to_dataframe()
    return {
        "population_shares": result[["count", "share"]].to_dataframe().reset_index(),
        "population_cutoffs": cutoffs.droplevel("term").reset_index(),
        "delta_y_tree": tree.rename(columns=lambda name: name.removeprefix("node_")).reset_index(),
    }


def _draw_batches(store: Store, values: Values, executor: Executor, seed: int) -> dict[str, Cells]:
    drawn = draw_cells(store, values, executor, equal_shares(store.n_cells, TREE_CELLS), seed)
    batches, parts = store.batches(), defaultdict(list)
    for sample in sorted(drawn):
        parts[batches[sample]].append(drawn[sample])
    return {batch: np.concatenate(parts[batch]) for batch in sorted(parts)}


def _explain_block(job: _Job, block: Block) -> tuple[int, int]:
    cells, valid = job.values.read(block)
    delta_y, chosen = np.zeros(len(cells), np.float32), np.zeros(len(cells), bool)
    if len(cells):
        delta_y = expected_delta_y(job.ensemble, cells, job.pools[block.sample])
        if rule := job.rules[block.sample]:
            chosen = inside(rule, cells)
    job.delta_y.write(block, delta_y, valid)
    job.population.write(block, chosen.astype(np.int8), valid)
    return int(chosen.sum()), len(cells)


def _rule_variables(found: Population, markers: list[str]) -> dict[str, tuple]:
    cutoffs = [[term.cutoff for term in rule] for rule in found.rule_of_batch.values()]
    return {
        "marker": ("term", np.array([markers[term.marker] for term in found.rule], str)),
        "above": ("term", np.array([term.above for term in found.rule], bool)),
        "common_cutoff": ("term", np.array([term.cutoff for term in found.rule], float)),
        "cutoff": (("batch", "term"), np.array(cutoffs, float)),
    }


def _tree_variables(tree: list[Node], markers: list[str]) -> dict[str, tuple]:
    """Return each node with the last step of its path. The root has none."""
    places = {node.path: place for place, node in enumerate(tree)}
    steps = [Term(-1, False, np.nan), *(node.path[-1] for node in tree[1:])]
    return {
        "node_parent": ("node", [-1, *(places[node.path[:-1]] for node in tree[1:])]),
        "node_marker": ("node", ["", *(markers[step.marker] for step in steps[1:])]),
        "node_above": ("node", [step.above for step in steps]),
        "node_cutoff": ("node", [step.cutoff for step in steps]),
        "node_share": ("node", [node.share for node in tree]),
        "node_delta_y": ("node", [node.mean for node in tree]),
        "node_is_leaf": ("node", [node.is_leaf for node in tree]),
    }


def _inequality(marker: str, above: bool, cutoff: float) -> str:
    return f"{marker} {'>' if above else '<='} {cutoff:.4g}"
