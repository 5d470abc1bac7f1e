"""One spelling for each value of a column, be it a word, a number or a date."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from cytoscale.id_columns import holds_ids
from cytoscale.inputs import typed_text
from cytoscale.inputs.dates import possible_days
from cytoscale.wording import listing

# AA, Aa and aa are three genotypes, not three spellings.
_GENOTYPE = re.compile(r"((\w)/?\2)+")


@dataclass
class Respelt:
    """A column's values, with what the user should know of the changes."""

    column: str
    values: list[str]
    notes: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # by the value at fault

    @property
    def distinct(self) -> list[str]:
        return sorted(set(self.values) - {""})

    def merge(self, groups: Iterable[list[str]]) -> None:
        """Give each group of spellings its commonest one."""
        counts = Counter(self.values)
        chosen: dict[str, str] = {}
        for group in groups:
            usual = typed_text.commonest(Counter({value: counts[value] for value in group}))
            chosen |= dict.fromkeys(group, usual)
            others = listing(repr(value) for value in group if value != usual)
            self.notes.append(f"In {self.column}, {others} is read as {usual!r}.")
        self.values = [chosen.get(value, value) for value in self.values]


def respell(column: str, values: list[str]) -> Respelt:
    """Give each value one spelling. Blanks are ""."""
    respelt = Respelt(column, values)
    if all(typed_text.is_number(typed_text.bare(value)) for value in respelt.distinct):
        _respell_numbers(respelt)
    else:
        _respell_words(respelt)
        if not holds_ids(column):  # 1-12-10 may be a site, a family and a child
            _respell_dates(respelt)
    return respelt


def _alike(values: Iterable[str], meaning: Callable[[str], Hashable]) -> list[list[str]]:
    """Return the groups of several values that mean the same."""
    groups = defaultdict(list)
    for value in sorted(values):
        groups[meaning(value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _respell_numbers(respelt: Respelt) -> None:
    column = respelt.column
    typed = respelt.distinct
    plain = typed_text.plain_numbers([typed_text.bare(value) for value in typed])
    numbers = dict(zip(typed, plain, strict=True))
    if unclear := [value for value, number in numbers.items() if number is None]:
        respelt.notes.append(f"{column} is kept as text: {typed_text.not_a_number(unclear[0])}")
        return
    respelt.values = [numbers.get(value) or "" for value in respelt.values]
    # Programs add .0 to a whole number, in a name too.
    respelt.merge(_alike(respelt.distinct, lambda value: re.sub(r"\.0+$", "", value)))
    equal = _alike(respelt.distinct, float)
    zero_padded = any(re.match(r"0\d", value) for value in respelt.distinct)
    if column == "batch" or holds_ids(column) or zero_padded:
        for group in equal:
            respelt.notes.append(f"In {column}, {listing(group)} are kept apart. Check them.")
    else:
        respelt.merge(equal)


def _folded(value: str) -> str:
    return typed_text.bare(value).casefold()


def _respell_words(respelt: Respelt) -> None:
    column = respelt.column
    groups = _alike(respelt.distinct, _folded)
    if column != "batch":
        groups = [group for group in groups if not _GENOTYPE.fullmatch(_folded(group[0]))]
    respelt.merge(groups)
    known = set(map(_folded, respelt.distinct))
    for value in respelt.distinct:
        # Such a mark may be a doubt or a footnote, which only the user can judge.
        plain = _folded(value).rstrip("?* ")
        if plain != _folded(value) and plain in known:
            respelt.notes.append(f"In {column}, {value!r} is a value of its own. Check it.")


def _respell_dates(respelt: Respelt) -> None:
    readings = [_alike(days, days.__getitem__) for days in possible_days(respelt.distinct)]
    certain = [group for group in readings[0] if group in readings[-1]]
    doubtful = [group for reading in readings for group in reading if group not in certain]
    for group in doubtful:
        respelt.problems[group[0]] = (
            f"{' and '.join(map(repr, group))} in {respelt.column} may be one day, depending on "
            "whether the day or the month comes first. Write them as YYYY-MM-DD."
        )
    respelt.merge(certain)
