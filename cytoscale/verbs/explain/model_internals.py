"""Inside the model's layers, and inside the populations that it responds to."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.metadata.covariates import covariate_coding, covariate_matrix
from cytoscale.data.values import Values
from cytoscale.network.inference import Ensemble
from cytoscale.network.layers import cell_sums, head_levels, layer_names
from cytoscale.network.population import DIRECTIONS
from cytoscale.network.rules import population
from cytoscale.network.tree import Rule
from cytoscale.stats.anova import variance_shares
from cytoscale.stats.findings import benjamini_hochberg
from cytoscale.store import Block, Store
from cytoscale.verbs.explain.confirmation import RuleFit
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.named_populations import NamedPopulations
from cytoscale.verbs.explain.subsample import Subsample

USUAL_FACTORS = ("age", "sex", "race")
# A named population is a discovered one's parent if it holds this much of it.
HELD_BY_PARENT = 0.9
# Populations are counted in this order: all cells, the rising and the falling one, the named ones.
ALL = 0
DISCOVERED = slice(1, 3)
NAMED = slice(3, None)


def choose_factors(store: Store, model: xr.Dataset, given: list[str] | None) -> list[str]:
    """Return the sheet columns that stand before batch and outcome in the decomposition."""
    usual = [*USUAL_FACTORS, *(coding["column"] for coding in model.attrs["covariates"])]
    wanted = given or [name for name in usual if name in store.sheet]
    names = dict.fromkeys(str(store.column(name).name) for name in wanted)
    return [name for name in names if name not in ("batch", model.attrs["outcome"])]


def measure(
    inputs: ExplainInputs,
    subsample: Subsample,
    ensemble_fit: RuleFit,
    populations: NamedPopulations,
    factors: list[str],
) -> xr.Dataset:
    """Pass over every cell, for each layer's levels and each named population's cells."""
    rules = {}
    for sample, batch in inputs.samples["batch"].items():
        rules[sample] = [subsample.in_batch(rule, batch) for rule in ensemble_fit.rules]
        rules[sample] += populations.in_sample(sample, inputs.values.markers)
    work = partial(_sum_block, inputs.values, inputs.ensemble, rules)
    sums = inputs.executor.per_sample("Looking inside", work, inputs.store.blocks(rules))
    rows = [sums[sample] for sample in rules]
    shared, level_sums, activation_sums = map(np.array, zip(*rows, strict=True))

    sizes = shared[:, ALL]  # (samples, populations)
    cell_levels = level_sums / sizes[:, ALL, None, None]
    heads = head_levels(inputs.ensemble, inputs.pools, inputs.context)
    levels = np.concatenate([cell_levels, heads], axis=2)
    labels = list(populations.rules)
    with np.errstate(invalid="ignore"):
        activations = activation_sums.sum(axis=0) / sizes.sum(axis=0)
        variables = {
            **_layers(inputs, levels, factors),
            **_activation(inputs, activations[..., NAMED]),
            **_composition(inputs, ensemble_fit, shared, labels),
            "named_cutoff": (("sample", "named_marker"), populations.cutoffs.loc[list(rules)]),
        }
    return xr.Dataset(
        variables,
        coords={
            "layer": layer_names(inputs.ensemble[0]),
            "named": np.array(labels, str),
            "named_marker": np.array(populations.cutoffs.columns, str),
        },
        attrs={"without_cutoff": populations.without_cutoff},
    )


def _sum_block(
    values: Values, ensemble: Ensemble, rules: dict[str, list[Rule]], block: Block
) -> tuple[NDArray, ...]:
    """Return the number of cells that each two populations share, and `cell_sums`."""
    cells, _ = values.read(block)
    in_rules = [population(rule, cells) for rule in rules[block.sample]]
    members = np.array([np.ones(len(cells), bool), *in_rules])
    weights = members.astype(np.float32)  # exact for a block's counts
    shared = (weights @ weights.T).astype(np.float64)
    return shared, *cell_sums(ensemble, cells, members)


def _layers(
    inputs: ExplainInputs, levels: NDArray[np.float64], factors: list[str]
) -> dict[str, Any]:
    """`levels` is (samples, 2, layers): before the activation, and after it."""
    from scipy.stats import kruskal

    before, after = levels[:, 0], levels[:, 1]
    batches = inputs.samples["batch"]
    eligible = inputs.samples["eligible"].to_numpy()
    groups = [after[eligible & (batches == batch)] for batch in sorted(set(batches[eligible]))]
    p = kruskal(*groups).pvalue if len(groups) > 1 else np.full(after.shape[1], np.nan)

    rows = inputs.labelled if inputs.labelled.any() else eligible
    ids = list(inputs.samples.index[rows])
    terms = {}
    for name in factors:
        column = inputs.store.column(name)[ids]
        varies = len(set(column) - {""}) > 1
        codings = [covariate_coding(column)] if varies else []
        terms[name] = covariate_matrix(inputs.store, codings, ids)
    terms["batch"] = pd.get_dummies(batches[rows]).to_numpy(float)
    if inputs.labelled.any():
        terms[inputs.model.attrs["outcome"]] = inputs.samples[["outcome"]][rows].to_numpy()
    shares = variance_shares(before[rows], list(terms.values()))
    return {
        "layer_level": (("sample", "layer"), np.where(eligible[:, None], after, np.nan)),
        "heterogeneity_p": ("layer", np.minimum(1, p * len(p))),  # Bonferroni
        "factor": ("factor", [*terms, "residual"]),
        "variance_share": (("factor", "layer"), shares),
    }


def _activation(inputs: ExplainInputs, means: NDArray[np.float64]) -> dict[str, Any]:
    widths = [len(layer.bias) for layer in inputs.ensemble[0].cell_layers]
    highest = np.fmax.reduce(means, axis=2, keepdims=True, initial=0)
    return {
        "activation": (("member", "filter", "named"), means / np.where(highest > 0, highest, 1)),
        "filter_layer": ("filter", np.repeat(range(1, len(widths) + 1), widths)),
    }


def _composition(
    inputs: ExplainInputs, ensemble_fit: RuleFit, shared: NDArray, labels: list[str]
) -> dict[str, Any]:
    """`shared` is (samples, populations, populations): the cells that each two have in common."""
    sizes = shared[:, ALL]
    shares = sizes[:, NAMED] / sizes[:, ALL, None]
    within = shared[:, DISCOVERED, NAMED] / sizes[:, None, NAMED]
    # Named rules owe nothing to the outcomes, so all samples may test them. Discovered ones do.
    slope, p = _test_each(inputs, shares, inputs.labelled)
    within_slope, within_p = _test_each(inputs, within, ensemble_fit.split.test)
    q = np.where(np.isnan(p), np.nan, benjamini_hochberg(np.nan_to_num(p, nan=1)))

    total = shared[inputs.samples["eligible"].to_numpy()].sum(axis=0)
    # Of each population, the share that lies in each.
    composition = total / total[ALL][:, None]
    could_be_parent = composition[DISCOVERED] >= HELD_BY_PARENT
    could_be_parent[:, DISCOVERED] = False
    parents = np.where(could_be_parent, total[ALL], np.inf).argmin(axis=1)
    pair = ("direction", "named")
    return {
        "named_share": (("sample", "named"), shares),
        "named_effect": ("named", slope),
        "named_p": ("named", p),
        "named_q": ("named", q),
        "composition": (pair, composition[DISCOVERED, NAMED]),
        "parent": ("direction", np.array(["all cells", *DIRECTIONS, *labels])[parents]),
        "parent_composition": (pair, composition[parents, NAMED]),
        "share_within": (("sample", *pair), within),
        "within_effect": (pair, within_slope),
        "within_p": (pair, within_p),
    }


def _test_each(
    inputs: ExplainInputs, shares: NDArray[np.float64], among: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the slope and the p-value of each of (samples, ...) shares."""
    slope = np.zeros(shares.shape[1:])
    p = np.zeros(shares.shape[1:])
    for index in np.ndindex(slope.shape):
        effect = inputs.test_shares(shares[:, *index], among)
        slope[index] = effect.slope
        p[index] = effect.p
    return slope, p
