"""Populations with names: the user's own, or those of the HIPC panels."""

import re
from collections import Counter
from contextlib import suppress

from cytoscale.data.rules import Term, parse_rule, split_label
from cytoscale.errors import InputError
from cytoscale.inputs.channel_names import folded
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
    **{f"{kind} T": f"CD3+ {kind}+" for kind in ("CD4", "CD8")},
    **{
        f"{stage} {kind} T": f"CD3+ {kind}+ {rule}"
        for kind in ("CD4", "CD8")
        for stage, rule in _STAGES.items()
    },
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


def named_rules(texts: list[str] | None, markers: list[str]) -> dict[str, list[Term]]:
    if not texts:
        return _hipc_rules(markers)
    labelled = [split_label(text) for text in texts]
    if twice := [label for label, n in Counter(label for label, _ in labelled).items() if n > 1]:
        raise InputError(f"--populations names {listing(twice)} twice. Give each its own label.")
    return {label: parse_rule(rule, markers, "model") for label, rule in labelled}


def _hipc_rules(markers: list[str]) -> dict[str, list[Term]]:
    known, found = set(map(folded, markers)), {}
    lymphocytes = " ".join(f"{marker}-" for marker in NOT_MYELOID if folded(marker) in known)
    respelt = {name: other for name, other in OTHER_NAMES.items() if folded(name) not in known}
    rules = {label: f"{lymphocytes} {rule}" for label, rule in LYMPHOID.items()} | MYELOID
    for label, rule in rules.items():
        with suppress(InputError):  # the panel lacks one of its markers
            found[label] = parse_rule(
                re.sub(r"\w+", lambda m: respelt.get(m[0], m[0]), rule), markers
            )
    return found
