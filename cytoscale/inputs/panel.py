"""One set of columns for a cohort whose files differ in order, spelling and content."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from cytoscale.errors import raise_problems
from cytoscale.fcs import Channel
from cytoscale.fcs.exported_keywords import PANEL, TRANSFORMED
from cytoscale.fcs.keywords import whole_number
from cytoscale.inputs import channel_names, panel_matching, row_scales, transforms
from cytoscale.inputs.channel_roles import DescribedChannel, Names, describe, has_labels
from cytoscale.inputs.earlier_processing import FEWEST_EVENTS, marked_transforms
from cytoscale.inputs.panel_sheet import NUMBERS, IsReal, PanelRow, naming, read_aliases, read_panel
from cytoscale.inputs.recorded_panel import Recorded, recorded_panel
from cytoscale.inputs.tables import Table, title
from cytoscale.inputs.typed_text import commonest
from cytoscale.wording import listing

TABLE_COLUMNS = ("marker", "channel", "role", "transform", *NUMBERS, "modelled", "marker_class")


@dataclass(frozen=True)
class Panel:
    """The cohort's columns, and where each file's channels go.

    `table` has a row for every channel of any file, modelled or not. `columns` gives, per sample,
    the table row of each of its channels. `notes` is what the user should be told once.
    `conflicts` are the markers whose files are on different scales.
    """

    table: pd.DataFrame
    columns: dict[str, tuple[int, ...]]
    notes: tuple[str, ...]
    conflicts: tuple[str, ...]


@dataclass
class _Layout:
    """The samples that share their names, labels and history, so that work is done once for all."""

    samples: list[str]
    columns: list[DescribedChannel]
    scales: list[transforms.DefaultScale]  # by sample
    transformed: dict[str, float]  # by channel name, the top of values that are transformed already
    recorded: dict[str, Recorded]  # by channel name, if these samples are exports
    matched: dict[int, panel_matching.WantedMarker] = field(default_factory=dict)


@dataclass
class _Row:
    """A column of the cohort, and the channels that feed it."""

    number: int
    wanted: panel_matching.WantedMarker | None
    members: list[tuple[DescribedChannel, _Layout]] = field(default_factory=list)

    def tally(self, attribute: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for column, layout in self.members:
            if value := getattr(column, attribute):
                counts[value] += len(layout.samples)
        return counts

    @property
    def entry(self) -> PanelRow:
        """The panel's row; a blank one if it has none."""
        return self.wanted.entries[0] if self.wanted else PanelRow(0, "", "", "", "", {})

    def feeds(self) -> list[row_scales.Feed]:
        return [
            row_scales.Feed(
                sample, scale, layout.transformed.get(column.name), layout.recorded.get(column.name)
            )
            for column, layout in self.members
            for sample, scale in zip(layout.samples, layout.scales, strict=True)
        ]


def _renamed(
    column: DescribedChannel, recorded: Recorded | None, aliases: Mapping[str, str]
) -> DescribedChannel:
    """An export keeps its source's labels, so give a channel the name that it was analysed by."""
    if recorded is None or not recorded.modelled or recorded.marker == column.name:
        return column
    marker = aliases.get(channel_names.folded(recorded.marker), recorded.marker)
    key = channel_names.folded(marker)
    return column if key == column.key else column._replace(antigen=marker, key=key, idle=False)


def _if_it_holds(
    recorded: dict[str, Recorded], columns: Sequence[DescribedChannel]
) -> dict[str, Recorded]:
    """FlowJo and R pass an export's keywords on, even as they compensate or rename its markers."""
    present = {column.name for column in columns}
    has_markers = any(row.modelled and name in present for name, row in recorded.items())
    compensated_since = any(map(channel_names.is_compensated, present - recorded.keys()))
    return recorded if has_markers and not compensated_since else {}


def _layouts(
    samples: Mapping[str, Sequence[Channel]],
    aliases: Mapping[str, str],
    keywords: Mapping[str, Mapping[str, str]],
) -> list[_Layout]:
    groups: dict[tuple[Names, str, str], list[str]] = defaultdict(list)
    for sample in sorted(samples):
        listed = tuple((channel.name, channel.label) for channel in samples[sample])
        header = keywords.get(sample, {})
        groups[listed, header.get(TRANSFORMED, ""), header.get(PANEL, "")].append(sample)
    layouts = []
    for (listed, *_), members in sorted(
        groups.items(), key=lambda group: (-len(group[1]), group[0])
    ):
        header = keywords.get(members[0], {})
        columns = describe(listed, aliases, transforms.log_amplified(len(listed), header))
        recorded = _if_it_holds(recorded_panel(header, members[0]), columns)
        columns = [_renamed(column, recorded.get(column.name), aliases) for column in columns]
        places = [i for i, c in enumerate(columns) if c.role == "marker" and not c.secondary]
        mass = transforms.is_mass(samples[members[0]], header)
        scales = [
            transforms.default_scale(
                [samples[sample][place].range for place in places], mass, keywords.get(sample, {})
            )
            for sample in members
        ]
        layouts.append(_Layout(members, columns, scales, marked_transforms(header), recorded))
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


def _match_recorded(layout: _Layout, aliases: Mapping[str, str]) -> None:
    """Give an export's channels the rows that they had."""
    for place, column in enumerate(layout.columns):
        recorded = layout.recorded.get(column.name)
        if recorded is None or recorded.was_left_out:
            continue
        name = aliases.get(channel_names.folded(recorded.marker), recorded.marker)
        if all(name != other.name for other in layout.matched.values()):
            entry = recorded.entry(column.name)
            layout.matched[place] = panel_matching.WantedMarker(
                name, channel_names.folded(name), True, [entry]
            )


def _match_panel(
    panel: Table,
    layouts: Sequence[_Layout],
    aliases: Mapping[str, str],
    is_real: IsReal,
) -> list[str]:
    """Match every file to the panel, and return notes on the rows that went unused."""
    entries, problems = read_panel(panel, is_real)
    columns = list(dict.fromkeys(column for layout in layouts for column in layout.columns))
    markers, conflicts = panel_matching.wanted_markers(entries, columns, aliases)
    fits = {column: panel_matching.fits(markers, column) for column in columns}
    undecided: dict[str, str] = {}
    for layout in layouts:
        layout.matched, doubts = panel_matching.match_file(
            markers, fits, layout.columns, layout.samples[0]
        )
        for doubt in doubts:
            undecided.setdefault(doubt.partition(":")[0], doubt)
    found = {marker.name for layout in layouts for marker in layout.matched.values()}
    absent = [
        panel_matching.unmatched(marker, columns) for marker in markers if marker.name not in found
    ]
    problems += [*conflicts, *(undecided.values() or absent)]
    raise_problems(f"Cannot use {title(panel, 'panel')}:", problems)
    used = {
        (marker.name, layout.columns[place].channel)
        for layout in layouts
        for place, marker in layout.matched.items()
    }
    return [
        note for marker in markers for note in panel_matching.unused_rows(marker, used, columns)
    ]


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
    """Return a row's role and class: the panel's where it gives them, else inferred."""
    columns = [column for column, _ in row.members]
    entry = row.entry
    measured = commonest(row.tally("role"))
    if row.wanted:
        role = entry.role or ("marker" if _is_stain(row) else measured)
        modelled = entry.role == "marker" or (not entry.role and entry.marker_class != "none")
    else:
        spare = columns[0].secondary or any(column.idle for column in columns)
        role = "other" if spare and measured == "marker" else measured
        modelled = role == "marker" and not has_panel
    return {"role": role, "modelled": modelled, "marker_class": entry.marker_class}


def _is_stain(row: _Row) -> bool:
    return row.members[0][0]._replace(role=commonest(row.tally("role"))).is_stain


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


def line_up(
    samples: Mapping[str, Sequence[Channel]],
    panel: Table | None,
    aliases: Table | None,
    keywords: Mapping[str, Mapping[str, str]],
) -> Panel:
    """Line up the channels of all samples. The result does not depend on the samples' order."""
    is_real = naming({channel for channels in samples.values() for channel in channels})
    meanings: dict[str, str] = {} if aliases is None else read_aliases(aliases, is_real)
    layouts = _layouts(samples, meanings, keywords)
    _lend_labels(layouts)
    notes = []
    are_exports = all(layout.recorded for layout in layouts)
    if panel is not None:
        notes += _match_panel(panel, layouts, meanings, is_real)
    elif are_exports:
        for layout in layouts:
            _match_recorded(layout, meanings)
    rows, places = _gather(layouts)

    counts = {sample: whole_number(header.get("$TOT", "")) for sample, header in keywords.items()}
    tiny = {sample for sample, n in counts.items() if n is not None and n < FEWEST_EVENTS}
    records = []
    remarks = defaultdict(list)
    conflicts = defaultdict(list)
    for row, marker in zip(rows, _marker_names(rows), strict=True):
        settings = _settings(row, has_panel=panel is not None or are_exports)
        feeds = row.feeds()
        scale, remark = row_scales.choose(feeds, row.entry, _is_stain(row))
        records.append(
            {"marker": marker, "channel": commonest(row.tally("name"))} | settings | scale
        )
        if settings["modelled"]:
            remarks[remark].append(marker)
            conflicts[row_scales.conflict(feeds, tiny)].append(marker)
    table = pd.DataFrame(records, columns=list(TABLE_COLUMNS))
    notes += [*_by_markers(remarks), *_notes(rows, table, set(samples))]
    columns = {sample: places[sample] for sample in samples}
    return Panel(table, columns, tuple(notes), tuple(_by_markers(conflicts)))


def harmonise(
    samples: Mapping[str, Sequence[Channel]],
    panel: Table | None,
    aliases: Table | None,
    keywords: Mapping[str, Mapping[str, str]],
) -> Panel:
    """Line up the channels of all samples, and refuse a marker whose files differ in scale."""
    found = line_up(samples, panel, aliases, keywords)
    raise_problems("These files cannot be analysed together:", found.conflicts)
    return found


def _by_markers(markers_by_remark: Mapping[str, list[str]]) -> list[str]:
    return [f"{listing(group)}: {remark}" for remark, group in markers_by_remark.items() if remark]
