"""What each channel of one file measures, judged from the file's names and labels alone."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from cytoscale.sheets import names

ROLES = ("marker", "scatter", "time", "bead", "barcode", "dna", "viability", "other")

Names = tuple[tuple[str, str], ...]  # a file's ($PnN, $PnS), in order

_TIME = re.compile(r"time\b|hdr-t$", re.I)
_SCATTER = re.compile(
    r"(?<![a-z])([vb]?[fs]sc([ahw]|area|height|width)?(?![a-z])|(forward|side).?scatter)"
    r"|^[fs]s(?![a-z])",
    re.I,
)
_BOOKKEEPING = re.compile(
    r"(event|cell).?(length|num(ber)?|id|count|#)?|center|offset|(pulse.?)?width|residual|amplitude"
    r"|hdr-.*|doublet|ev|af(-[ahw])?|autofluor.*|unused.*|index|id|label|batch|bc_.*|bead.?dist"
    r"|(sample|file).?(id|num(ber)?|no|name)?|.*_dist|cluster.*|population|delta_y|sort.*"
    r"|(t-?sne|umap|opt-?sne|flowsom).*|original.?id",
    re.I,
)
_ROLE_WORDS = {
    "viability": re.compile(
        r"viab|(?<![a-z])live|dead|cisplatin|zombie|7-?aad|sytox|ghost|propidium"
        r"|(?<![a-z0-9])(l/?d|pi|dapi|fv[sd]\d*|cispt)(?![a-z0-9])",
        re.I,
    ),
    "dna": re.compile(r"(?<![a-z])dna(?![a-z])|intercalator|iridium|hoechst|draq5", re.I),
    "bead": re.compile(r"(?<![a-z])(beads?|eq\d?)(?![a-z])", re.I),
    "barcode": re.compile(r"barcod|(?<![a-z])(bc|mcb)[-_ ]?\d*(?![a-z])", re.I),
    "other": re.compile(r"bckg|background|environ", re.I),
}
_BARE_METAL_ROLES = {
    "Ce": "bead",
    "Pd": "barcode",
    "Ir": "dna",
    "Pt": "viability",
    "Rh": "viability",
}
_CONTAMINANTS = {"Ar", "Sr", "Sn", "I", "Xe", "Cs", "Ba", "Os", "Pb", "BCKG"}


class Column(NamedTuple):
    """One channel of a file."""

    name: str
    label: str
    channel: str  # key shared by the spellings of `name`
    metal: str
    signal: str
    antigen: str  # as spelt here; "" if none is named
    key: str  # shared by the spellings and aliases of `antigen`
    role: str
    secondary: bool = False  # the same detector gives a better signal
    repeated: bool = False  # another detector of this file names the same antigen
    idle: bool = False  # unlabelled among labelled channels, so presumably unstained

    @property
    def labelled(self) -> bool:
        """Whether someone typed the antigen, as opposed to its being read off the name."""
        return bool(self.key) and self.label not in ("", self.name)


def _role(name: str, label: str, antigen: str, metal: str) -> str:
    if _TIME.match(name):
        return "time"
    if _SCATTER.search(name):
        return "scatter"
    if _BOOKKEEPING.fullmatch(name):
        return "other"
    for role, words in _ROLE_WORDS.items():
        # A detector called DAPI or PI may well be used for an antibody.
        if words.search(antigen or label or name):
            return role
    if metal and not antigen:
        element = metal.rstrip("0123456789")
        return "other" if element in _CONTAMINANTS else _BARE_METAL_ROLES.get(element, "marker")
    return "marker"


@functools.lru_cache(maxsize=4096)
def _column(name: str, label: str) -> Column:
    metal = names.metal(name)
    antigen = names.antigen(label, name) or names.antigen(name, name)
    role = _role(name, label, antigen, metal)
    if role in ("time", "scatter") or _BOOKKEEPING.fullmatch(name):
        antigen = ""
    signal = "" if metal else names.split_signal(name)[1]
    key = names.folded(antigen)
    return Column(name, label, names.channel_key(name), metal, signal, antigen, key, role)


def _aliased(column: Column, aliases: Mapping[str, str]) -> Column:
    """Apply an alias of the whole label, of the antigen in it, or of an unlabelled channel."""
    for key in (names.folded(column.label), column.key or column.channel):
        if marker := aliases.get(key):
            role = _role(column.name, marker, marker, column.metal)
            return column._replace(antigen=marker, key=names.folded(marker), role=role)
    return column


def has_labels(columns: Iterable[Column]) -> bool:
    return any(column.labelled and column.role == "marker" for column in columns)


def _with_signals_ranked(columns: list[Column], logarithmic: Set[int]) -> list[Column]:
    """Mark all but the best signal of each detector, and let them share its antigen."""
    compensated = {column.channel for column in columns if names.is_compensated(column.name)}
    by_detector = defaultdict(list)
    for place, column in enumerate(columns):
        if column.channel in compensated and not names.is_compensated(column.name):
            signal = f"{column.signal}-raw".lstrip("-")
            columns[place] = column._replace(channel=f"{column.channel} raw", signal=signal)
        if not column.metal and column.role not in ("scatter", "time", "other"):
            by_detector[names.folded(names.split_signal(column.name)[0])].append(place)
    for places in by_detector.values():
        # An analogue instrument amplifies the stain logarithmically; its area is for doublets.
        best, *others = sorted(
            places, key=lambda i: (i not in logarithmic, names.signal_rank(columns[i].signal))
        )
        lead = columns[best]
        for place in others:
            column = columns[place]
            # HLA-A and HLA-H are not two signals of one detector.
            if column.signal != lead.signal and not column.antigen == column.name != lead.antigen:
                if lead.key:
                    column = column._replace(antigen=lead.antigen, key=lead.key, role=lead.role)
                columns[place] = column._replace(secondary=True)
    return columns


def describe(layout: Names, aliases: Mapping[str, str], logarithmic: Set[int]) -> list[Column]:
    """Describe a file's channels, given aliases by folded spelling and log-amplified positions."""
    columns = [_aliased(_column(name, label), aliases) for name, label in layout]
    columns = _with_signals_ranked(columns, logarithmic)
    uses = Counter(column.key for column in columns if column.key and not column.secondary)
    labelled = has_labels(columns)
    for place, column in enumerate(columns):
        # Live-cell barcoding puts one antibody, usually CD45, on several metals.
        barcode = column.metal and uses[column.key] > 2 and column.key == "cd45"
        columns[place] = column._replace(
            role="barcode" if barcode and column.metal != "Y89" else column.role,
            repeated=uses[column.key] > 1,
            idle=labelled and not column.key and column.role == "marker",
        )
    return columns
