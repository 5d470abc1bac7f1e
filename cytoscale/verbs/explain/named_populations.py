"""Populations with names: the user's own, or those of the HIPC panels."""

import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from cytoscale.data.cutoffs import sample_cutoffs
from cytoscale.data.rules import Term, parse_rule, signed_markers, split_label
from cytoscale.data.values import Values
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.inputs.channel_names import folded
from cytoscale.network.tree import Rule, Threshold
from cytoscale.store import Store
from cytoscale.wording import listing

# These set lymphocytes apart from monocytes. A panel that lacks one makes do without it.
NOT_MYELOID = ("CD14", "CD33")
_STAGES = {
    "naive": "CCR7+ CD45RA+",
    "central memory": "CCR7+ CD45RA-",
    "effector": "CCR7- CD45RA+",
    "effector memory": "CCR7- CD45RA-",
}
LYMPHOID = {
    "lymphocytes": "",
    "T": "CD3+",
    "CD4 T": "CD3+ CD4+",
    "CD8 T": "CD3+ CD8+",
    **{f"{stage} CD4 T": f"CD3+ CD4+ {rule}" for stage, rule in _STAGES.items()},
    **{f"{stage} CD8 T": f"CD3+ CD8+ {rule}" for stage, rule in _STAGES.items()},
    "Treg": "CD3+ CD4+ CD25+ CD127-",
    "γδ T": "TCRgd+",
    "NK": "CD3- CD16+ CD56+",
    "NKT": "CD3+ CD56+",
    "B": "CD3- CD19+ CD20+",
    "naive B": "CD3- CD19+ CD20+ CD24- CD38+",
    "memory B": "CD3- CD19+ CD20+ CD24+ CD38-",
    "transitional B": "CD3- CD19+ CD20+ CD24+ CD38+",
    "plasmablasts": "CD3- CD20- CD27+ CD38+",
}
MYELOID = {
    "monocytes": "CD14+ CD33+",
    "CD16+ monocytes": "CD14+ CD33+ CD16+",
    "CD16- monocytes": "CD14+ CD33+ CD16-",
}
OTHER_NAMES = {"CCR7": "CD197", "TCRgd": "gdTCR", "CD3": "CD3e", "CD8": "CD8a"}


class NamedPopulations(NamedTuple):
    rules: dict[str, list[Term]]  # by label
    cutoffs: pd.DataFrame  # (sample, marker), of the markers that have a sign in a rule
    without_cutoff: list[str]  # markers for whose sake HIPC populations were left out or widened

    def in_sample(self, sample: str, markers: list[str]) -> list[Rule]:
        """Return the rules as thresholds on the columns of `markers`."""
        cutoffs = self.cutoffs.loc[sample]
        rules = []
        for terms in self.rules.values():
            rules.append(tuple(_threshold(term, markers, cutoffs) for term in terms))
        return rules


def user_rules(texts: list[str] | None, markers: list[str]) -> dict[str, list[Term]]:
    labelled = [split_label(text) for text in texts or []]
    uses = Counter(label for label, _ in labelled)
    if twice := [label for label, count in uses.items() if count > 1]:
        raise InputError(f"--populations names {listing(twice)} twice. Give each its own label.")
    return {label: parse_rule(rule, markers, "model") for label, rule in labelled}


def hipc_rules(markers: list[str]) -> dict[str, list[Term]]:
    """Return the HIPC populations that these markers allow."""
    known = set(map(folded, markers))
    lymphocytes = " ".join(f"{marker}-" for marker in NOT_MYELOID if folded(marker) in known)
    respelt = {name: other for name, other in OTHER_NAMES.items() if folded(name) not in known}
    texts = {label: f"{lymphocytes} {text}" for label, text in LYMPHOID.items()} | MYELOID
    rules = {}
    for label, text in texts.items():
        text = re.sub(r"\w+", lambda word: respelt.get(word[0], word[0]), text)
        with suppress(InputError):  # the panel lacks one of its markers
            rules[label] = parse_rule(text, markers)
    return rules


def named_populations(
    store: Store, values: Values, executor: Executor, given: dict[str, list[Term]]
) -> NamedPopulations:
    """Return the user's populations, or else the HIPC ones whose markers have cutoffs."""
    rules = given or hipc_rules(values.markers)
    markers = signed_markers(chain(*rules.values()))
    cutoffs = sample_cutoffs(store, values, executor, markers, required=bool(given))
    without_cutoff = [marker for marker in markers if cutoffs[marker].isna().all()]
    if without_cutoff:
        rules = hipc_rules([marker for marker in markers if marker not in without_cutoff])
    return NamedPopulations(rules, cutoffs[signed_markers(chain(*rules.values()))], without_cutoff)


def _threshold(term: Term, markers: list[str], cutoffs: pd.Series) -> Threshold:
    bound = cutoffs[term.marker] if term.bound is None else term.bound
    if term.relation in (">=", "<"):
        # To take in the bound itself, or to leave it out, cut just below it.
        bound = np.nextafter(np.float32(bound), np.float32(-np.inf))
    is_above = term.relation in ("+", ">", ">=")
    return Threshold(markers.index(term.marker), is_above, float(bound))
