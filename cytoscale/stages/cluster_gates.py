"""Cluster gating: a rule on the template's medians picks whole clusters."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.errors import InputError, listing, suggestion
from cytoscale.sheets.names import folded

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
CONDITION = re.compile(rf"(?P<sign>[+-])|(?P<relation>[<>]=?)\s*(?P<bound>{NUMBER})")
RELATIONS = {
    **{"+": operator.gt, ">": operator.gt, ">=": operator.ge},
    **{"-": operator.le, "<": operator.lt, "<=": operator.le},
}


class Term(NamedTuple):
    marker: str
    relation: str
    bound: float | None  # None stands for the marker's cutoff


class ClusterGate(NamedTuple):
    label: str
    rule: str
    members: NDArray[np.bool_]  # (clusters,)


def gate_clusters(text: str, clusters: xr.Dataset) -> ClusterGate:
    """Apply "RULE" or "LABEL: RULE" to the result of `assign`."""
    label, _, rule = (part.strip() for part in text.rpartition(": "))
    members = np.ones(clusters.sizes["cluster"], bool)
    for marker, relation, bound in parse_rule(rule, clusters["marker"].to_numpy().tolist()):
        medians = clusters["template_median"].sel(marker=marker).to_numpy()
        bound = float(clusters["cutoff"].sel(marker=marker)) if bound is None else bound
        if np.isnan(bound):
            raise InputError(
                f"{marker} has no separate positive and negative clusters, so the gate {rule!r} "
                f"has no cutoff for it. Its medians run from {medians.min():.3g} to "
                f"{medians.max():.3g}. Drop it, or give a value, as in "
                f"{marker}>{np.median(medians):.3g}."
            )
        members &= RELATIONS[relation](medians, bound)
        if not members.any():
            raise InputError(
                f"No cluster meets the gate {rule!r}: none is left after {marker} at {bound:.3g}. "
                "Loosen the rule. `cytoscale export --format tables` lists the clusters' medians."
            )
    return ClusterGate(label or rule, rule, members)


def parse_rule(rule: str, markers: Sequence[str]) -> list[Term]:
    """Read terms such as CD4+, HLA-DR- and CD3>2.5. The markers' names tell hyphen from minus."""
    plain = rule.replace("−", "-").replace("–", "-")
    spellings = {folded(marker): marker for marker in markers}
    unread = [plain]

    def read(text: str) -> list[Term] | None:
        if not (text := text.lstrip(" \t,&")):
            return []
        unread.append(text)
        for match in CONDITION.finditer(text):
            name = text[: match.start()].strip()
            respelt = None if re.search(r"[+<>]|-$", name) else spellings.get(folded(name))
            marker = name if name in markers else respelt
            if marker and (rest := read(text[match.end() :])) is not None:
                bound = float(match["bound"]) if match["bound"] else None
                return [Term(marker, match["sign"] or match["relation"], bound), *rest]
        return None

    if terms := read(plain):
        return terms
    rest = min(unread, key=len)
    word = re.split(r"[\s+<>=]", rest)[0].rstrip("-")
    raise InputError(
        f"Cannot read the gate {rule!r} from {rest!r} on."
        f"{'' if word in markers else suggestion(word, markers)} Follow each marker with +, - or "
        f"a bound such as >2.5. The template has {listing(markers, 60)}."
    )
