"""The rules, the tree and the checks on ΔY, as a dataset."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.models import coverage_attrs, outcome_attrs
from cytoscale.errors import InputError
from cytoscale.kernels.transform import Cells
from cytoscale.network.population import DIRECTIONS
from cytoscale.network.rules import in_words, population
from cytoscale.network.tree import DEEPEST, Rule, elbow, fit_by_depth, fit_tree, leaves
from cytoscale.verbs.explain.confirmation import RuleFit
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.explain.subsample import Subsample

CHECKED_SHARE = 0.01
TREE_CELLS = 200_000
CORRELATED_CELLS = 50_000
PERPLEXITY = 30


def findings_dataset(
    inputs: ExplainInputs,
    subsample: Subsample,
    fits: list[RuleFit],
    counts: xr.Dataset,
    options: Explain,
) -> xr.Dataset:
    ensemble_fit = fits[0]
    markers = inputs.values.markers
    samples = inputs.samples
    count = counts["in_population"].isel(trial=0).T
    variables = {
        "count": count,
        "share": count / counts["usable"],
        "batch_of": ("sample", samples["batch"].to_numpy(str)),
        "subject_of": ("sample", samples["subject"].to_numpy(float)),
        "outcome": ("sample", samples["outcome"].to_numpy()),
        **_rules(subsample, ensemble_fit.rules, markers),
        **_tree(subsample, ensemble_fit, markers, options.depth),
        **_figure_cells(inputs, subsample, fits),
    }
    if options.tsne:
        (embedding,) = inputs.executor.map("t-SNE", _embed, [subsample.figure_cells])
        variables["tsne"] = ("drawn", "axis"), embedding
    rising, falling = ensemble_fit.rules
    return xr.Dataset(
        variables,
        coords={
            "sample": samples.index.to_numpy(),
            "direction": list(DIRECTIONS),
            "batch": list(subsample.corrections),
            "marker": markers,
            "depth": range(1, DEEPEST + 1),
        },
        attrs={
            **outcome_attrs(inputs.model),
            **coverage_attrs(inputs.store, inputs.model, inputs.values),
            "visit": inputs.model.attrs["visit"],
            "values": inputs.values.provenance(),
            "rule": in_words(rising, markers),
            "falling_rule": in_words(falling, markers),
        },
    )


def _rules(subsample: Subsample, rules: list[Rule], markers: list[str]) -> dict[str, Any]:
    rising, falling = rules
    terms = rising + falling
    thresholds = []
    for batch in subsample.corrections:
        moved = subsample.in_batch(rising, batch) + subsample.in_batch(falling, batch)
        thresholds.append([term.cutoff for term in moved])
    gains = [1 / correction.gain for correction in subsample.corrections.values()]

    cells = subsample.evidence.cells
    correlations = []
    for rule in rules:
        rows = np.flatnonzero(population(rule, cells))
        step = len(rows) // CORRELATED_CELLS + 1
        correlations.append(_correlations(cells[rows[::step]].T))
    return {
        "term_direction": ("term", np.repeat(list(DIRECTIONS), [len(rising), len(falling)])),
        "term_marker": ("term", np.array([markers[term.marker] for term in terms], str)),
        "above": ("term", np.array([term.above for term in terms], bool)),
        "common_cutoff": ("term", np.array([term.cutoff for term in terms], float)),
        "cutoff": (("batch", "term"), np.array(thresholds, float)),
        "gain": (("batch", "marker"), gains),
        "marker_correlation": (("direction", "marker", "other_marker"), correlations),
    }


def _tree(
    subsample: Subsample, fit: RuleFit, markers: list[str], depth: int | None
) -> dict[str, Any]:
    """Return each node with the last step of its path. The root has none."""
    discovery = subsample.evidence.of(fit.split.members, fit.split.discovery, TREE_CELLS)
    delta_y = discovery.delta_y(fit.host)
    tree = fit_tree(discovery.binned.codes, delta_y, DEEPEST)
    tree_fit = fit_by_depth(tree, delta_y)
    depth = depth or elbow(tree_fit)
    nodes = [node for node in tree if len(node.path) <= depth]
    leaf_nodes = leaves(tree, depth)
    places = {node.path: place for place, node in enumerate(nodes)}
    parents = [places[node.path[:-1]] for node in nodes[1:]]
    steps = [discovery.binned.in_values(node.path)[-1] for node in nodes[1:]]
    return {
        "tree_fit": ("depth", tree_fit),
        "tree_depth": depth,
        "node_parent": ("node", [-1, *parents]),
        "node_marker": ("node", ["", *(markers[step.marker] for step in steps)]),
        "node_above": ("node", [False, *(step.above for step in steps)]),
        "node_cutoff": ("node", [np.nan, *(step.cutoff for step in steps)]),
        "node_share": ("node", [node.share for node in nodes]),
        "node_delta_y": ("node", [node.mean for node in nodes]),
        "node_is_leaf": ("node", [node in leaf_nodes for node in nodes]),
    }


def _figure_cells(
    inputs: ExplainInputs, subsample: Subsample, fits: list[RuleFit]
) -> dict[str, Any]:
    """Return the cells kept for figures, and how far their ΔY depends on share and network."""
    cells = subsample.figure_cells
    sample_of_cell = subsample.evidence.owner[subsample.figure_rows]
    batch_of_cell = inputs.samples["batch"].to_numpy(str)[sample_of_cell]
    as_read = np.empty_like(cells)
    for batch in set(batch_of_cell):
        rows = batch_of_cell == batch
        as_read[rows] = subsample.corrections[batch].to_batch(cells[rows])
    delta_y = np.array([fit.host.delta_y(cells) for fit in fits])
    at_low_share = fits[0].host.delta_y(cells, CHECKED_SHARE)
    return {
        "drawn_batch": ("drawn", batch_of_cell),
        "drawn_value": (("drawn", "marker"), as_read),
        "drawn_common_value": (("drawn", "marker"), cells),
        "drawn_delta_y": ("drawn", delta_y[0]),
        "drawn_delta_y_1pct": ("drawn", at_low_share),
        "check_correlation": _correlations(np.stack([delta_y[0], at_low_share]))[0, 1],
        "stability": (("trial", "other_trial"), _correlations(delta_y)),
    }


def _correlations(rows: NDArray) -> NDArray[np.float64]:
    """Return Pearson's r between rows; NaN for one that is constant."""
    if rows.shape[1] < 2:
        return np.full((len(rows), len(rows)), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.atleast_2d(np.corrcoef(rows))


def _embed(cells: Cells) -> NDArray[np.float32]:
    from sklearn.manifold import TSNE

    if len(cells) <= PERPLEXITY or cells.shape[1] < 2:
        raise InputError(
            f"t-SNE needs two markers and over {PERPLEXITY} cells, and there are "
            f"{cells.shape[1]} and {len(cells)}. Leave out --tsne."
        )
    return TSNE(perplexity=PERPLEXITY, random_state=0).fit_transform(cells)
