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
from cytoscale.network.tree import DEEPEST, Threshold, elbow, fit_by_depth, fit_tree, leaves
from cytoscale.verbs.explain.confirmation import Found
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.explain.subsample import Subsample

CHECKED_SHARE = 0.01
TREE_CELLS = 200_000
CORRELATED_CELLS = 50_000
PERPLEXITY = 30


def findings_dataset(
    setting: ExplainInputs,
    drawn: Subsample,
    found: list[Found],
    counts: xr.Dataset,
    options: Explain,
) -> xr.Dataset:
    whole, markers, samples = found[0], setting.values.markers, setting.samples
    count = counts["inside"].isel(trial=0).T
    rising, falling = (in_words(rule, markers) for rule in whole.rules)
    variables = {
        "count": count,
        "share": count / counts["usable"],
        "batch_of": ("sample", samples["batch"].to_numpy(str)),
        "subject_of": ("sample", samples["subject"].to_numpy(float)),
        "outcome": ("sample", samples["outcome"].to_numpy()),
        **_rules(drawn, whole, markers),
        **_tree(drawn, whole, markers, options.depth),
        **_cells(setting, drawn, found),
    }
    if options.tsne:
        (embedding,) = setting.executor.map("t-SNE", _embed, [drawn.evidence.cells[drawn.shown]])
        variables["tsne"] = ("drawn", "axis"), embedding
    return xr.Dataset(
        variables,
        coords={
            "sample": samples.index.to_numpy(),
            "direction": list(DIRECTIONS),
            "batch": list(drawn.corrections),
            "marker": markers,
            "depth": range(1, DEEPEST + 1),
        },
        attrs=outcome_attrs(setting.model)
        | coverage_attrs(setting.store, setting.model, setting.values)
        | {"visit": setting.model.attrs["visit"], "values": setting.values.provenance()}
        | {"rule": rising, "falling_rule": falling},
    )


def _rules(drawn: Subsample, whole: Found, markers: list[str]) -> dict[str, Any]:
    terms, cells = sum(whole.rules, ()), drawn.evidence.cells
    cutoffs = [
        [term.cutoff for rule in whole.rules for term in drawn.in_batch(rule, batch)]
        for batch in drawn.corrections
    ]
    members = [np.flatnonzero(population(rule, cells)) for rule in whole.rules]
    within = [_correlations(cells[at[:: len(at) // CORRELATED_CELLS + 1]].T) for at in members]
    return {
        "term_direction": (
            "term",
            np.repeat(list(DIRECTIONS), [len(rule) for rule in whole.rules]),
        ),
        "term_marker": ("term", np.array([markers[term.marker] for term in terms], str)),
        "above": ("term", np.array([term.above for term in terms], bool)),
        "common_cutoff": ("term", np.array([term.cutoff for term in terms], float)),
        "cutoff": (("batch", "term"), np.array(cutoffs, float)),
        "gain": (("batch", "marker"), [1 / each.gain for each in drawn.corrections.values()]),
        "marker_correlation": (("direction", "marker", "other_marker"), within),
    }


def _tree(drawn: Subsample, whole: Found, markers: list[str], depth: int | None) -> dict[str, Any]:
    """Return each node with the last step of its path. The root has none."""
    own = drawn.evidence.of(whole.trial.members, whole.trial.choosing, TREE_CELLS)
    binned, delta_y = own.binned, own.delta_y(whole.host)
    tree = fit_tree(binned.codes, delta_y, DEEPEST)
    fit = fit_by_depth(tree, delta_y)
    depth = depth or elbow(fit)
    nodes, ends = [node for node in tree if len(node.path) <= depth], leaves(tree, depth)
    places = {node.path: place for place, node in enumerate(nodes)}
    steps = [Threshold(-1, False, np.nan), *(binned.in_values(node.path)[-1] for node in nodes[1:])]
    return {
        "tree_fit": ("depth", fit),
        "tree_depth": depth,
        "node_parent": ("node", [-1, *(places[node.path[:-1]] for node in nodes[1:])]),
        "node_marker": ("node", ["", *(markers[step.marker] for step in steps[1:])]),
        "node_above": ("node", [step.above for step in steps]),
        "node_cutoff": ("node", [step.cutoff for step in steps]),
        "node_share": ("node", [node.share for node in nodes]),
        "node_delta_y": ("node", [node.mean for node in nodes]),
        "node_is_leaf": ("node", [node in ends for node in nodes]),
    }


def _cells(setting: ExplainInputs, drawn: Subsample, found: list[Found]) -> dict[str, Any]:
    """Return the cells kept for figures, and how far their ΔY depends on share and network."""
    cells = drawn.evidence.cells[drawn.shown]
    batch = setting.samples["batch"].to_numpy(str)[drawn.evidence.owner[drawn.shown]]
    as_read = np.empty_like(cells)
    for name in set(batch):
        as_read[batch == name] = drawn.corrections[name].to_batch(cells[batch == name])
    delta_y = np.array([each.host.delta_y(cells) for each in found])
    checked = found[0].host.delta_y(cells, CHECKED_SHARE)
    return {
        "drawn_batch": ("drawn", batch),
        "drawn_value": (("drawn", "marker"), as_read),
        "drawn_common_value": (("drawn", "marker"), cells),
        "drawn_delta_y": ("drawn", delta_y[0]),
        "drawn_delta_y_1pct": ("drawn", checked),
        "check_correlation": _correlations(np.stack([delta_y[0], checked]))[0, 1],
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
