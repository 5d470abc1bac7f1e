"""Rules as gates: reading one against a store's markers."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cytoscale.data.cell_columns import variable_names
from cytoscale.data.rules import NUMBER, Term, parse_rule, plain
from cytoscale.data.values import Values, transform_of, values_of
from cytoscale.errors import InputError
from cytoscale.inputs.channel_names import folded
from cytoscale.store import Store
from cytoscale.verbs.gate.variable_rules import VariableTerm, bound_term, label_term
from cytoscale.wording import suggestion

VERTEX = re.compile(rf"\(\s*({NUMBER})\s*,\s*({NUMBER})\s*\)")
POLYGON = re.compile(r"(?P<x>.+?)\s*,\s*(?P<y>.+?)\s+in\s*(?P<vertices>\(.*)", re.IGNORECASE)
BEYOND_ANY_SCALE = 25  # arcsinh units; no instrument records e to this power


class Parsed(NamedTuple):
    markers: list[str]
    terms: list[Term]
    vertices: list[list[float]]
    on_variables: Sequence[VariableTerm] = ()

    def values(self, store: Store, layer: str) -> Values:
        return values_of(store, layer, self.markers, transform_of(store.panel.loc[self.markers]))

    def in_words(self, store: Store) -> str:
        """Spell the rule one way, with the scales that give its numbers their meaning."""
        words = sorted(
            f"{marker}{relation}" if bound is None else f"{marker}{relation}{bound:.9g}"
            for marker, relation, bound in self.terms
        )
        words += sorted(term.words for term in self.on_variables)
        if self.vertices:
            corners = (f"({x:.9g}, {y:.9g})" for x, y in self.vertices)
            words = [f"{self.markers[0]}, {self.markers[1]} in", *corners]
        bounded = sorted({marker for marker, _ in self.numbers})
        scales = transform_of(store.panel.loc[bounded]).scales
        if any(scale.parameters for scale in scales):
            spelt = [
                " ".join([scale.kind, *map("{:g}".format, scale.parameters)]) for scale in scales
            ]
            return f"{' '.join(words)} [{', '.join(spelt)}]"
        return " ".join(words)

    @property
    def numbers(self) -> list[tuple[str, float]]:
        corners = [
            pair for vertex in self.vertices for pair in zip(self.markers, vertex, strict=True)
        ]
        return corners + [
            (term.marker, term.bound) for term in self.terms if term.bound is not None
        ]


def read_rule(store: Store, rule: str) -> Parsed:
    """Read "CD3+ CD4>2.5", "2<CD8<4" or "FSC-A, SSC-A in (1, 2) (3, 4) (5, 0)"."""
    if on_label := label_term(store, rule):
        return Parsed([], [], [], [on_label])
    channels = store.panel["channel"].drop_duplicates(keep=False)
    names = {channel: marker for marker, channel in channels.items() if channel}
    names |= {marker: marker for marker in store.panel.index}
    if polygon := POLYGON.fullmatch(plain(rule)):
        vertices = [[float(x), float(y)] for x, y in VERTEX.findall(polygon["vertices"])]
        unread = VERTEX.sub("", polygon["vertices"]).strip(" ,;")
        if unread or len(vertices) < 3 or np.linalg.matrix_rank(np.diff(vertices, axis=0)) < 2:
            raise InputError(
                f"Cannot read the polygon {rule!r}. Give three corners or more that are not in "
                'line, as in "FSC-A, SSC-A in (20000, 0) (90000, 0) (90000, 60000)".'
            )
        x, y = (_marker(name, names, rule) for name in polygon.group("x", "y"))
        if x == y:
            raise InputError(f"{x} is named twice in the polygon {rule!r}. Name two markers.")
        parsed = Parsed([x, y], [], vertices)
    else:
        read = parse_rule(rule, [*names, *variable_names(store)], "store")
        terms = [term._replace(marker=names[term.marker]) for term in read if term.marker in names]
        on_variables = [bound_term(store, term) for term in read if term.marker not in names]
        parsed = Parsed(list(dict.fromkeys(term.marker for term in terms)), terms, [], on_variables)
    for marker, number in parsed.numbers:
        transform = transform_of(store.panel.loc[[marker]])
        if transform.scales[0].kind != "none" and abs(number) > BEYOND_ANY_SCALE:
            meant = transform.forward(np.array([[number]], np.float32)).item()
            raise InputError(
                f"Rules are in transformed values, and {marker} never reaches {number:g} in "
                f"{rule!r}. For {number:g} on the instrument's scale, write {meant:.4g}."
            )
    return parsed


def _marker(name: str, names: dict[Any, Any], rule: str) -> str:
    spellings = {folded(known): marker for known, marker in names.items()}
    if marker := names.get(name) or spellings.get(folded(name)):
        return marker
    raise InputError(f"There is no marker {name!r} for {rule!r}.{suggestion(name, names)}")
