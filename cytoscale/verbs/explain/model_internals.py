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
from cytoscale.verbs.explain.confirmation import Found
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.named_populations import NamedPopulations
from cytoscale.verbs.explain.subsample import Subsample

USUAL_FACTORS = ("age", "sex", "race")
# A named population is a found one's parent if it holds this much of it.
HELD_BY_PARENT = 0.9


def choose_factors(store: Store, model: xr.Dataset, given: list[str] | None) -> list[str]:
    """Return the sheet columns that stand before batch and outcome in the decomposition."""
    usual = [*USUAL_FACTORS, *(coding["column"] for coding in model.attrs["covariates"])]
    names = [
        str(store.column(name).name) for name in given or usual if given or name in store.sheet
    ]
    return [name for name in dict.fromkeys(names) if name not in ("batch", model.attrs["outcome"])]


def look(
    setting: ExplainInputs,
    drawn: Subsample,
    whole: Found,
    named: NamedPopulations,
    factors: list[str],
) -> xr.Dataset:
    rules = _rules_by_sample(setting, drawn, whole, named)
    work = partial(_look_at_block, setting.values, setting.ensemble, rules)
    sums = setting.executor.per_sample("Looking inside", work, setting.store.blocks(rules))
    together, levels, responses = map(np.array, zip(*(sums[name] for name in rules), strict=True))

    heads = head_levels(setting.ensemble, setting.pools, setting.context)
    levels = np.concatenate([levels / together[:, :1, :1], heads], axis=2)
    sizes = together[:, 0].sum(axis=0)
    with np.errstate(invalid="ignore"):
        return xr.Dataset(
            {
                **_layers(setting, levels, factors),
                **_activation(setting, (responses.sum(axis=0) / sizes)[..., 3:]),
                **_composition(setting, whole, together, list(named.rules)),
                "named_cutoff": (("sample", "named_marker"), named.cutoffs.loc[list(rules)]),
            },
            coords={
                "layer": layer_names(setting.ensemble[0]),
                "named": np.array(list(named.rules), str),
                "named_marker": np.array(named.cutoffs.columns, str),
            },
            attrs={"without_cutoff": named.without_cutoff},
        )


def _rules_by_sample(
    setting: ExplainInputs, drawn: Subsample, whole: Found, named: NamedPopulations
) -> dict[str, list[Rule]]:
    """Return the rules found, then the named ones."""
    rules = {}
    for sample, batch in setting.samples["batch"].items():
        rules[sample] = [drawn.in_batch(rule, batch) for rule in whole.rules]
        rules[sample] += named.in_sample(sample, setting.values.markers)
    return rules


def _look_at_block(
    values: Values, ensemble: Ensemble, rules: dict[str, list[Rule]], block: Block
) -> tuple[NDArray, ...]:
    """Return the cells shared by each two of (all, rising, falling, named...), and `cell_sums`."""
    cells = values.read(block)[0]
    members = np.array(
        [np.ones(len(cells), bool), *(population(rule, cells) for rule in rules[block.sample])]
    )
    weights = members.astype(np.float32)  # exact for a block's counts
    return (weights @ weights.T).astype(np.float64), *cell_sums(ensemble, cells, members)


def _layers(
    setting: ExplainInputs, levels: NDArray[np.float64], factors: list[str]
) -> dict[str, Any]:
    from scipy.stats import kruskal

    samples, before, after = setting.samples, levels[:, 0], levels[:, 1]
    eligible = samples["eligible"].to_numpy()
    groups = [
        after[eligible & (samples["batch"] == b)] for b in sorted(set(samples["batch"][eligible]))
    ]
    p = kruskal(*groups).pvalue if len(groups) > 1 else np.full(after.shape[1], np.nan)

    rows = setting.labelled if setting.labelled.any() else eligible
    ids, terms = list(samples.index[rows]), {}
    for name in factors:
        column = setting.store.column(name)[ids]
        codings = [covariate_coding(column)] if len(set(column) - {""}) > 1 else []
        terms[name] = covariate_matrix(setting.store, codings, ids)
    terms["batch"] = pd.get_dummies(samples["batch"][rows]).to_numpy(float)
    if setting.labelled.any():
        terms[setting.model.attrs["outcome"]] = samples[["outcome"]][rows].to_numpy()
    return {
        "layer_level": (("sample", "layer"), np.where(eligible[:, None], after, np.nan)),
        "heterogeneity_p": ("layer", np.minimum(1, p * len(p))),
        "factor": ("factor", [*terms, "residual"]),
        "variance_share": (
            ("factor", "layer"),
            variance_shares(before[rows], list(terms.values())),
        ),
    }


def _activation(setting: ExplainInputs, means: NDArray[np.float64]) -> dict[str, Any]:
    widths = [len(layer.bias) for layer in setting.ensemble[0].cell_layers]
    highest = np.fmax.reduce(means, axis=2, keepdims=True, initial=0)
    return {
        "activation": (("member", "filter", "named"), means / np.where(highest > 0, highest, 1)),
        "filter_layer": ("filter", np.repeat(range(1, len(widths) + 1), widths)),
    }


def _composition(
    setting: ExplainInputs, whole: Found, together: NDArray, labels: list[str]
) -> dict[str, Any]:
    """`together` is (samples, populations, populations), as `_look_at_block` orders them."""
    shares = together[:, 0, 3:] / together[:, 0, :1]
    within = together[:, 1:3, 3:] / together[:, :1, 3:]
    # Named rules owe nothing to the outcomes, so all samples may test them. The found ones do.
    slope, _, p, _ = np.reshape(
        [setting.test(each, setting.labelled) for each in shares.T], (-1, 4)
    ).T
    inner = [
        setting.test(each, whole.trial.confirming) for each in within.reshape(len(within), -1).T
    ]
    inner_slope, _, inner_p, _ = np.reshape(inner, (len(DIRECTIONS), len(labels), 4)).transpose(
        2, 0, 1
    )

    total = together[setting.samples["eligible"].to_numpy()].sum(axis=0)
    parts = total / total[0][:, None]  # of each population, the share that lies in each
    holds = parts[1:3] >= HELD_BY_PARENT
    holds[:, 1:3] = False
    parents = np.where(holds, total[0], np.inf).argmin(axis=1)
    pair = ("direction", "named")
    return {
        "named_share": (("sample", "named"), shares),
        "named_effect": ("named", slope),
        "named_p": ("named", p),
        "named_q": (
            "named",
            np.where(np.isnan(p), np.nan, benjamini_hochberg(np.nan_to_num(p, nan=1))),
        ),
        "composition": (pair, parts[1:3, 3:]),
        "parent": ("direction", np.array(["all cells", *DIRECTIONS, *labels])[parents]),
        "parent_composition": (pair, parts[parents, 3:]),
        "share_within": (("sample", *pair), within),
        "within_effect": (pair, inner_slope),
        "within_p": (pair, inner_p),
    }
