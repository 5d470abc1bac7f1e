"""One set of columns for a cohort whose files differ in order, spelling and content."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from cytoscale.errors import raise_problems
from cytoscale.fcs import Channel
from cytoscale.sheets import matching, transforms
from cytoscale.sheets.cells import commonest
from cytoscale.sheets.layout import Column, Names, describe, has_labels
from cytoscale.sheets.panel_sheet import LOGICLE, NUMBERS, Entry, read_aliases, read_panel
from cytoscale.sheets.tables import Table, title
from cytoscale.wording import listing

TABLE_COLUMNS = ("marker", "channel", "role", "transform", *NUMBERS, "modelled", "marker_class")


@dataclass(frozen=True)
class Panel:
    """The cohort's columns, and where each file's channels go.

    `table` has a row for every channel of any file, modelled or not. `columns` gives, per sample,
    the table row of each of its channels. `notes` is what the user should be told once.
    """

    table: pd.DataFrame
    columns: dict[str, tuple[int, ...]]
    notes: tuple[str, ...]


@dataclass
class _Layout:
    """The samples that share one list of names and labels, so that work is done once for all."""

    samples: list[str]
    columns: list[Column]
    scales: Counter[transforms.Scale]
    matched: dict[int, matching.Wanted] = field(default_factory=dict)


@dataclass
class _Row:
    """A column of the cohort, and the channels that feed it."""

    number: int
    wanted: matching.Wanted | None
    members: list[tuple[Column, _Layout]] = field(default_factory=list)

    def tally(self, attribute: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for column, layout in self.members:
            if value := getattr(column, attribute):
                counts[value] += len(layout.samples)
        return counts


def _layouts(
    samples: Mapping[str, Sequence[Channel]],
    aliases: Mapping[str, str],
    keywords: Mapping[str, Mapping[str, str]],
) -> list[_Layout]:
    groups: dict[Names, list[str]] = defaultdict(list)
    for sample in sorted(samples):
        groups[tuple((channel.name, channel.label) for channel in samples[sample])].append(sample)
    layouts = []
    for listed, members in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
        header = keywords.get(members[0], {})
        columns = describe(listed, aliases, transforms.log_amplified(len(listed), header))
        places = [i for i, c in enumerate(columns) if c.role == "marker" and not c.secondary]
        mass = transforms.is_mass(samples[members[0]], header)
        scales = Counter(
            transforms.default_scale(
                [samples[sample][place].range for place in places], mass, keywords.get(sample, {})
            )
            for sample in members
        )
        layouts.append(_Layout(members, columns, scales))
    # A height must not stand in for the area just because one file lacks the area.
    secondary = {c.channel for layout in layouts for c in layout.columns if c.secondary}
    for layout in layouts:
        layout.columns = [
            c._replace(secondary=True) if c.channel in secondary else c for c in layout.columns
        ]
    return layouts


def _lend_labels(layouts: Sequence[_Layout]) -> None:
    """Let files with no labels at all take them from files with the very same channels."""
    groups = defaultdict(list)
    for layout in layouts:
        groups[frozenset(column.channel for column in layout.columns)].append(layout)
    for alike in groups.values():
        lenders = [layout for layout in alike if has_labels(layout.columns)]
        lent = {column.channel: column for lender in lenders for column in lender.columns}
        if lent and all(lent[c.channel].key == c.key for one in lenders for c in one.columns):
            for layout in alike:
                if not has_labels(layout.columns):
                    layout.columns = [
                        lent[c.channel]._replace(name=c.name, label="") for c in layout.columns
                    ]


def _match_panel(panel: Table, layouts: Sequence[_Layout], aliases: Mapping[str, str]) -> None:
    entries, problems = read_panel(panel)
    columns = list(dict.fromkeys(column for layout in layouts for column in layout.columns))
    markers, conflicts = matching.wanted_markers(entries, columns, aliases)
    fits = {column: matching.fits(markers, column) for column in columns}
    undecided: dict[str, str] = {}
    for layout in layouts:
        layout.matched, doubts = matching.match_file(
            markers, fits, layout.columns, layout.samples[0]
        )
        for doubt in doubts:
            undecided.setdefault(doubt.partition(":")[0], doubt)
    found = {marker.name for layout in layouts for marker in layout.matched.values()}
    absent = [matching.unmatched(marker, columns) for marker in markers if marker.name not in found]
    problems += [*conflicts, *(undecided.values() or absent)]
    raise_problems(f"Cannot use {title(panel, 'panel')}:", problems)


def _gather(layouts: Sequence[_Layout]) -> tuple[list[_Row], dict[str, tuple[int, ...]]]:
    """Give channels that measure the same thing the same row."""
    repeated = {c.key for layout in layouts for c in layout.columns if c.repeated}
    rows: dict[tuple[object, ...], _Row] = {}
    places = {}
    for layout in layouts:
        seen: Counter[tuple[str, ...]] = Counter()
        numbers = []
        for place, column in enumerate(layout.columns):
            identity: tuple[str, ...]
            if wanted := layout.matched.get(place):
                identity = ("panel", wanted.name)
            elif column.key and column.key not in repeated:
                identity = ("antigen", column.key, column.signal if column.secondary else "")
            else:
                identity = ("channel", column.channel, column.key)
            seen[identity] += 1
            row = rows.setdefault((*identity, seen[identity]), _Row(len(rows), wanted))
            row.members.append((column, layout))
            numbers.append(row.number)
        places.update(dict.fromkeys(layout.samples, tuple(numbers)))
    return list(rows.values()), places


def _marker_names(rows: Sequence[_Row]) -> list[str]:
    """Name each row. Where names collide, the panel's stands and others gain their channel."""

    def plain(row: _Row) -> str:
        column = row.members[0][0]
        if row.wanted:
            return row.wanted.name
        if not column.key:
            return commonest(row.tally("name"))
        return commonest(row.tally("antigen")) + (f"-{column.signal}" if column.secondary else "")

    markers = [plain(row) for row in rows]
    uses = Counter(markers)
    taken = {row.wanted.name for row in rows if row.wanted}
    for row in rows:
        if not row.wanted:
            name = markers[row.number]
            while name in taken or (name == markers[row.number] and uses[name] > 1):
                name += f" ({commonest(row.tally('name'))})"
            taken.add(name)
            markers[row.number] = name
    return markers


def _settings(row: _Row, has_panel: bool) -> dict[str, object]:
    """Return a row's role and transform: the panel's where it gives them, else inferred."""
    columns = [column for column, _ in row.members]
    entry = row.wanted.entries[0] if row.wanted else Entry(0, "", "", "", "", {})
    measured = commonest(row.tally("role"))
    is_stain = measured not in ("scatter", "time", "other") or bool(columns[0].metal)
    if row.wanted:
        role = entry.role or ("marker" if is_stain else measured)
        modelled = entry.role == "marker" or (not entry.role and entry.marker_class != "none")
    else:
        spare = columns[0].secondary or any(column.idle for column in columns)
        role = "other" if spare and measured == "marker" else measured
        modelled = role == "marker" and not has_panel
    scales = [scale for _, layout in row.members for scale in layout.scales.elements()]
    cofactor = statistics.median_high(scale.cofactor for scale in scales)
    transform = entry.transform or ("arcsinh" if is_stain and cofactor else "none")
    numbers = dict.fromkeys(NUMBERS, math.nan)
    if transform == "arcsinh":
        numbers["cofactor"] = entry.numbers.get("cofactor", cofactor or transforms.MASS_COFACTOR)
    elif transform == "logicle":
        top = statistics.median_high(scale.top for scale in scales)
        given = {"logicle_t": top} | transforms.LOGICLE_DEFAULTS | entry.numbers
        numbers |= {name: given[name] for name in LOGICLE}
    settings = {"role": role, "transform": transform, **numbers, "modelled": modelled}
    return settings | {"marker_class": entry.marker_class}


def _notes(rows: Sequence[_Row], table: pd.DataFrame, samples: set[str]) -> list[str]:
    notes = []
    lacking = defaultdict(list)
    for row, marker, modelled in zip(rows, table["marker"], table["modelled"], strict=True):
        if not modelled:
            continue
        spellings, channels = row.tally("antigen"), row.tally("name")
        if set(spellings) - {marker} and any(column.labelled for column, _ in row.members):
            notes.append(f"{listing(sorted(set(spellings) - {marker}))} is read as {marker}.")
        used = {column.channel for column, _ in row.members}
        listed = row.wanted.channels - {""} if row.wanted else set()
        if len(used) > 1 or (listed and not used & listed):
            counts = listing(f"{name} in {count}" for name, count in sorted(channels.items()))
            notes.append(f"{marker} is on {counts} of {len(samples)} files.")
        blind = [s for column, layout in row.members if not column.label for s in layout.samples]
        if blind and any(column.labelled for column, _ in row.members):
            notes.append(
                f"{marker} has no label in {listing(sorted(blind), 3)}; matched by channel."
            )
        having = {sample for _, layout in row.members for sample in layout.samples}
        if having != samples:
            lacking[tuple(sorted(samples - having))].append(marker)
    for without, markers in lacking.items():
        notes.append(
            f"{listing(markers, 50)}: missing from {len(without)} of {len(samples)} files "
            f"({listing(without, 3)}). If a marker goes by another name there, add an alias."
        )
    return notes


def harmonise(
    samples: Mapping[str, Sequence[Channel]],
    panel: Table | None,
    aliases: Table | None,
    keywords: Mapping[str, Mapping[str, str]],
) -> Panel:
    """Line up the channels of all samples. The result does not depend on the samples' order."""
    meanings: dict[str, str] = {} if aliases is None else read_aliases(aliases)
    layouts = _layouts(samples, meanings, keywords)
    _lend_labels(layouts)
    if panel is not None:
        _match_panel(panel, layouts, meanings)
    rows, places = _gather(layouts)
    records = [
        {"marker": marker, "channel": commonest(row.tally("name"))}
        | _settings(row, has_panel=panel is not None)
        for row, marker in zip(rows, _marker_names(rows), strict=True)
    ]
    table = pd.DataFrame(records, columns=list(TABLE_COLUMNS))
    notes = _notes(rows, table, set(samples))
    return Panel(table, {sample: places[sample] for sample in samples}, tuple(notes))
