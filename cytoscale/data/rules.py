"""Rules that users write, such as "NK: CD3- CD56>2.5"."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cytoscale.errors import InputError
from cytoscale.inputs.channel_names import folded
from cytoscale.wording import listing, suggestion

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
CONDITION = re.compile(rf"(?P<sign>[+-])|(?P<relation>[<>]=?)\s*(?P<bound>{NUMBER})")
BETWEEN = re.compile(rf"(?<![^\s,&])({NUMBER})\s*<(=?)\s*([^<>]+?)(?=\s*<)")
SEPARATORS = re.compile(r"(?:[\s,;&/]|\band\s)*", re.IGNORECASE)
RELATIONS = {
    "+": operator.gt,
    ">": operator.gt,
    ">=": operator.ge,
    "-": operator.le,
    "<": operator.lt,
    "<=": operator.le,
}


class Term(NamedTuple):
    marker: str
    relation: str
    bound: float | None  # None stands for the marker's cutoff


def signed_markers(terms: Iterable[Term]) -> list[str]:
    """Return the markers whose cutoffs these terms need, each once."""
    return list(dict.fromkeys(term.marker for term in terms if term.bound is None))


def plain(text: str) -> str:
    """Undo what word processors do to signs and spaces."""
    signs = str.maketrans({"−": "-", "–": "-", "—": "-", "\u2010": "-", "≥": ">=", "≤": "<="})
    return " ".join(unicodedata.normalize("NFKC", text).translate(signs).split())


def looks_like_rule(text: str) -> bool:
    return bool(set("+-<>(:=") & set(plain(text)))


def split_label(text: str, markers: Iterable[str] = (":",)) -> tuple[str, str]:
    """Return the label and the rule of "LABEL: RULE". A bare rule is its own label.

    The space may be left out if no marker has a colon in its name.
    """
    colon = ": " if any(":" in marker for marker in markers) else ":"
    label, _, rule = (part.strip() for part in plain(text).rpartition(colon))
    return label or rule, rule


def parse_rule(rule: str, markers: Sequence[str], owner: str = "template") -> list[Term]:
    """Read terms such as CD4+, HLA-DR- and 1<CD3<2.5. The markers' names tell hyphen from minus."""
    spellings = {folded(marker): marker for marker in markers}
    unread = [plain(rule)]

    def read(text: str) -> list[Term] | None:
        text = SEPARATORS.sub("", text, count=1)
        if not text:
            return []
        unread.append(text)
        for match in CONDITION.finditer(text):
            name = text[: match.start()].strip()
            marker = _marker_called(name, markers, spellings)
            rest = read(text[match.end() :]) if marker else None
            if marker and rest is not None:
                bound = float(match["bound"]) if match["bound"] else None
                return [Term(marker, match["sign"] or match["relation"], bound), *rest]
        return None

    # The second reading writes 1<CD3<2.5 as CD3>1 CD3<2.5.
    if terms := read(plain(rule)) or read(BETWEEN.sub(r"\3>\2\1 \3", plain(rule))):
        return terms
    rest = min(unread, key=len)
    word = re.split(r"[\s+<>=]", rest)[0].rstrip("-")
    hint = "" if word in markers else suggestion(word, markers)
    raise InputError(
        f"Cannot read the gate {rule!r} from {rest!r} on.{hint} Follow each marker with +, - or "
        f"a bound such as >2.5. The {owner} has {listing(markers, 60)}."
    )


def _marker_called(name: str, markers: Sequence[str], spellings: dict[str, str]) -> str | None:
    if name in markers:
        return name
    # Folding drops signs, and would let the name swallow a term.
    if re.search(r"[+<>]|-$", name):
        return None
    return spellings.get(folded(name))
