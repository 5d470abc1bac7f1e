"""Rules that users write, such as "NK: CD3- CD56>2.5"."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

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


def split_label(text: str) -> tuple[str, str]:
    """Return the label and the rule of "LABEL: RULE". A bare rule is its own label."""
    label, _, rule = (part.strip() for part in text.rpartition(": "))
    return label or rule, rule


def parse_rule(rule: str, markers: Sequence[str], owner: str = "template") -> list[Term]:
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
        f"a bound such as >2.5. The {owner} has {listing(markers, 60)}."
    )
